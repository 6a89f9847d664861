"""Twins from one colour camera: real clips beside PhysTwin, and generated ones against the truth."""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import pliant
from benchmarks import videos_generated
from benchmarks.common import Options, code_version, on_two_cores
from benchmarks.result import Result, table
from pliant._util.atomic import write_folder
from pliant.data.capture.writer import write_capture, write_manifest
from pliant.twin.inputs import tracking_for

# The material is fitted on this share of the frames.
FITTED_SHARE = 0.7
# The clip that is timed is the nearest to this length.
TIMED_SECONDS = 4.0
KINDS = {"cloth": "Cloth", "solid": "Solids", "rope": "Ropes"}
_CODE = (
    "data",
    "geometry",
    "kernels",
    "solvers",
    "perception",
    "splats",
    "models",
    "tracking",
    "twin",
    "fitting",
)


def measure(options: Options) -> Result:
    """The quick form scores a generated clip alone, which needs no segmenter."""
    return videos_generated.measure(options) | (Result() if options.quick else _real(options))


def _real(options: Options) -> Result:
    clips, folder = _clips(options), _folder(options)
    with _kept_masks(options):
        scores = {
            clip.name: _cell(folder / f"{clip.name}.json", _own_clip, clip, folder, options.seed)
            for clip in clips
        }
        transfers = {
            lift.name: _cell(
                folder / f"{lift.name}-transfer.json",
                _scored,
                folder / f"{lift.name}.twin",
                fold,
                folder / f"{lift.name}-transfer.mp4",
            )
            for lift, fold in _garments(clips)
        }
        timed = min(clips, key=lambda clip: abs(scores[clip.name]["duration"] - TIMED_SECONDS))
        times = _cell(folder / "times.json", _timed, timed, folder)
    measures = ("still", "phystwin", "twin")
    rows = [
        (
            f"`{name}`",
            each["kind"],
            each["found"],
            *(f"{each[key]:.2f}" for key in measures),
        )
        for name, each in scores.items()
    ]
    by_kind = {kind: [each for each in scores.values() if each["kind"] == kind] for kind in KINDS}
    means = {
        kind: {key: float(np.mean([each[key] for each in own])) for key in measures}
        for kind, own in by_kind.items()
        if own
    }
    tables = {
        "kinds": table(
            ("IoU", "Clips", "Still", "PhysTwin", "Pliant"),
            [
                (KINDS[kind], str(len(by_kind[kind])), *(f"{value:.2f}" for value in own.values()))
                for kind, own in means.items()
            ],
        ),
        "clips": table(
            ("Clip", "Kind", "Taken for", "Still", "PhysTwin", "Pliant"),
            rows,
        ),
        "times": table(
            ("`pliant fit`, seconds", "From clicks", "With masks given"),
            [
                (
                    f"`{timed.name}`, {scores[timed.name]['duration']:.1f} s",
                    *(f"{each:.0f}" for each in times.values()),
                )
            ],
        ),
        "transfer": table(
            ("Fitted on, and scored on its fold", "Still", "Pliant"),
            [
                (f"`{name}`", f"{each['still']:.2f}", f"{each['twin']:.2f}")
                for name, each in transfers.items()
            ],
        ),
    }
    figures = {f"{kind}_iou": own["twin"] for kind, own in means.items()} | {
        "transfer_iou": float(np.mean([each["twin"] for each in transfers.values()])),
    }
    return Result(tables, figures | times)


def transfer(options: Options, model: str, minutes: float) -> Result:
    """Fits the `model` on each garment's whole lift, and scores it on that garment's fold."""
    garments = _garments(_clips(options))
    with _kept_masks(options):
        scores = on_two_cores(options, _transferred, [(model, minutes, *pair) for pair in garments])
    rows = [
        (f"`{lift.name}`", f"{each['still']:.2f}", f"{each['twin']:.2f}")
        for (lift, _), each in zip(garments, scores, strict=True)
    ]
    columns = "Fitted on, and scored on its fold", "IoU, still", f"IoU, `{model}`"
    return Result(
        {"transfer": table(columns, rows, budget=f"fits of {minutes:g} minutes", cores=1)},
        {"transfer_iou": float(np.mean([each["twin"] for each in scores]))},
    )


def _transferred(options: Options, model: str, minutes: float, lift: Path, fold: Path) -> dict[str, Any]:
    twin = _folder(options) / f"{lift.name}-{model}-{minutes:g}.twin"
    if not twin.exists():
        budget = "--minutes", str(minutes), "--seed", str(options.seed)
        _command("fit", lift, *_clicks(lift), "--model", model, *budget, "-o", twin)
    return _cell(twin.with_suffix(".json"), _scored, twin, fold, twin.with_suffix(".mp4"))


def _clips(options: Options) -> list[Path]:
    return sorted(path.parent for path in (options.data / "table-videos").glob("*/prompts.json"))


def _garments(clips: list[Path]) -> list[tuple[Path, Path]]:
    """Those that have a lift and a fold."""
    pairs = ((clip, clip.with_name(clip.name.replace("lift", "fold"))) for clip in clips)
    return [(lift, fold) for lift, fold in pairs if fold in clips and fold != lift]


def _folder(options: Options) -> Path:
    return options.cache / f"videos-{code_version(*_CODE)}-{options.seed}"


def _kept_masks(options: Options) -> Any:
    """A context in which the commands keep their masks in the cache. Those outlast a change to other code."""
    hub = os.environ.get(
        "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface"))
    )
    return patch.dict(os.environ, XDG_CACHE_HOME=str(options.cache / "videos-kept"), HF_HOME=hub)


def _cell(path: Path, work: Any, *arguments: Any) -> dict[str, Any]:
    if not path.exists():
        print(f"Measuring {path.stem}.", file=sys.stderr)
        path.write_text(json.dumps(work(*arguments)))
    return json.loads(path.read_text())


def _own_clip(clip: Path, folder: Path, seed: int) -> dict[str, Any]:
    """The fit gets a copy of the first frames, so that not even its tracking sees the scored ones."""
    capture, twin = pliant.load_capture(clip), folder / f"{clip.name}.twin"
    first_part = _with_masks(clip, folder / clip.name, round(FITTED_SHARE * len(capture)))
    _command("fit", first_part, *_clicks(clip), "--seed", str(seed), "-o", twin)
    return _scored(twin, clip, folder / f"{clip.name}.mp4") | {"duration": float(capture.time[-1])}


def _timed(clip: Path, folder: Path) -> dict[str, float]:
    """Seconds for the command on a whole clip, with nothing kept."""
    masked = _with_masks(clip, folder / "timed", len(pliant.load_capture(clip)))
    seconds = {}
    for name, source in (("fit_seconds", clip), ("fit_seconds_with_masks", masked)):
        with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, XDG_CACHE_HOME=empty):
            began = time.perf_counter()
            _command("fit", source, *_clicks(clip), "-o", Path(empty, "timed.twin"))
            seconds[name] = time.perf_counter() - began
    return seconds


def _with_masks(clip: Path, folder: Path, frames: int) -> Path:
    """The first `frames` with Pliant's own masks. No mask depends on a later frame."""
    if not folder.exists():
        prompts = json.loads((clip / "prompts.json").read_text())
        film = pliant.Film(clip, object=[prompts["object"]], hand=prompts["hands"], keep=True)
        capture = film.capture
        film.views(len(film) - 1)
        with write_folder(folder) as temporary:
            write_capture(temporary, capture.cameras, capture.fps, map(film.views, range(frames)))
            write_manifest(temporary / "capture.json", capture.fps, capture.cameras, ground=capture.ground)
    return folder


def _scored(twin: Path, clip: Path, video: Path) -> dict[str, Any]:
    """The IoU with the object's mask, without the hands' pixels, as a mean over the scored frames."""
    _command("render", twin, clip, *_clicks(clip), "--beside", "-o", video)
    prompts, loaded = json.loads((clip / "prompts.json").read_text()), pliant.load(twin)
    with np.load(clip / "score.npz") as arrays:
        frames, objects, hands, phystwin = (arrays[key] for key in ("frames", "object", "hands", "phystwin"))
    tracking = tracking_for(loaded.model)
    with warnings.catch_warnings(action="ignore", category=pliant.PliantWarning):
        film = pliant.Recording(
            clip, object=[prompts["object"]], hand=prompts["hands"], keep=True, **tracking
        )
        is_filmed = loaded.model.supports.video_start
        animation = loaded.animate(film) if is_filmed else loaded.animate(film.episode, views=film.views(1))
    last = len(animation) - 1
    drawn = [
        animation.pictures(min(frame, last), film.capture.cameras)[0].alpha.numpy() > 0.5 for frame in frames
    ]
    outlines = {"still": objects[[0] * len(frames)], "phystwin": phystwin, "twin": np.array(drawn)}
    scores = {
        name: float(
            np.mean(
                (((outline & objects) & ~hands).sum((1, 2)) / ((outline | objects) & ~hands).sum((1, 2)))[1:]
            )
        )
        for name, outline in outlines.items()
    }
    return scores | {"kind": prompts["kind"], "found": tracking["structure"]}


def _clicks(clip: Path) -> list[str]:
    prompts = json.loads((clip / "prompts.json").read_text())
    marks = [("--object", prompts["object"]), *(("--hand", hand) for hand in prompts["hands"])]
    return [f"{option}={','.join(map(str, numbers))}" for option, numbers in marks]


def _command(*arguments: str | Path) -> None:
    """A fit that loses to a baseline still writes its twin, and is scored like any other."""
    done = subprocess.run(
        [sys.executable, "-m", "pliant", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode and "The fit failed" not in done.stderr:
        raise RuntimeError(done.stderr)

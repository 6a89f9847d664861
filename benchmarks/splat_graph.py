"""`splat-graph`, from colour video alone, beside the trivial baselines and `springs` with skinned splats."""

import dataclasses
import hashlib
import json
import math
from pathlib import Path

import numpy as np
import torch

import pliant
from benchmarks import videos, without_network
from benchmarks.colour_videos import CAMERAS, ColourVideo, colour_videos
from benchmarks.common import ROOT, Options, cached_fit, code_version, generated, on_two_cores
from benchmarks.generated_video import OBSERVE, first_frames, with_true_future
from benchmarks.predictors import LaggedCarry, Ridge
from benchmarks.result import Cell, Result, table
from pliant.errors import DivergenceError
from pliant.evaluation.metrics import mean_action_position
from pliant.fitting.dataset import Dataset
from pliant.fitting.fit_model import fit_model
from pliant.fitting.recipes.splat_graph import SplatGraphRecipe
from pliant.fitting.request import FitRequest
from pliant.geometry.sampling import subsample_evenly
from pliant.models import ModelSettings, SplatGraph
from pliant.splats.scores import score_picture
from pliant.synthetic import Specimen
from pliant.twin.animation import Animation, GaussianAnimation

KINDS, ABLATED = ("shirt", "solid", "rope"), "solid"
ABLATIONS = {"no consistency term": "consistency", "no coarse stage": "coarse"}
# Settings were chosen on the training seed.
TRAINING_SEED, TEST_SEED = 0, 200
EPISODES, RESIMULATED, TEST_EPISODES, LONG_EPISODES = 10, 3, 6, 3
SECONDS, MINUTES, FRAMES, TRACKS = 4.0, 5, 12, 500
# The packages whose code decides a cached row.
_CODE = (
    "data",
    "kernels",
    "geometry",
    "solvers",
    "perception",
    "splats",
    "synthetic",
    "models",
    "twin",
    "fitting",
)
# Each score's heading and format.
_COLUMNS = {
    "whole": ("PSNR, dB", ".1f"),
    "psnr": ("Masked PSNR, dB", ".1f"),
    "ssim": ("SSIM", ".2f"),
    "iou": ("IoU", ".2f"),
    "abs_rel": ("Depth Abs Rel", ".3f"),
    "mde": ("MDE, mm", ".1f"),
}
_MODEL, _BASELINES = "splat-graph", ("still", "carried")
# These predict points and draw nothing, so they have only an MDE.
_PREDICTORS = {"lagged": LaggedCarry, "ridge": Ridge}
_LABELS = {
    "still": "Still",
    "carried": "Carried",
    "lagged": "Carried, lag removed",
    "ridge": "Ridge",
    "springs": "`springs`",
    "no network": "No network",
    "unfitted": "Pretrained",
    _MODEL: "`splat-graph`",
} | {row: row.capitalize() for row in ABLATIONS}
_CONDITIONS = {"budget": f"fits of {MINUTES} minutes", "cores": 1, "scene_seeds": (TRAINING_SEED, TEST_SEED)}
Scores = dict[str, float]


def measure(options: Options) -> Result:
    kinds = KINDS[:1] if options.quick else KINDS
    on_two_cores(options, prepare, [(kind, seed) for kind in kinds for seed in (TRAINING_SEED, TEST_SEED)])
    cells = [(kind, row) for kind in kinds for row in _LABELS if kind == ABLATED or row not in ABLATIONS]
    results = dict(zip(cells, on_two_cores(options, row_scores, cells), strict=True))
    tables = {
        part: table(
            ("Object", "Prediction", *(heading for heading, _ in _COLUMNS.values())),
            [(kind.capitalize(), _LABELS[row], *_cells(results[kind, row][part])) for kind, row in cells],
            **_CONDITIONS,
        )
        for part in ("unseen", "resimulation")
    }
    long = {kind: results[kind, _MODEL]["long"] for kind in kinds}
    ratios = {kind: (run["extent"], run["frame"], run["mde"] / run["still"]) for kind, run in long.items()}
    tables["long"] = table(
        ("Object", "Largest extent over the truth's", "The same in the worst frame", "MDE over still's"),
        [(kind.capitalize(), *(f"{ratio:.2f}" for ratio in ratios[kind])) for kind in kinds],
        **_CONDITIONS,
    )

    def unseen(kind: str, key: str, *rows: str) -> list[float]:
        return [results[kind, row]["unseen"][key] for row in rows]

    figures = {
        "psnr_gain_db": min(
            unseen(k, "psnr", _MODEL)[0] - max(unseen(k, "psnr", *_BASELINES)) for k in kinds
        ),
        "ratio_to_baseline": max(
            unseen(k, "mde", _MODEL)[0] / min(unseen(k, "mde", *_BASELINES)) for k in kinds
        ),
        "network_gain": max(unseen(k, "mde", _MODEL)[0] / unseen(k, "mde", "no network")[0] for k in kinds),
        "long_extent_ratio": _worst([extent for extent, _, _ in ratios.values()]),
        "long_ratio_to_still": max(error for _, _, error in ratios.values()),
    }
    return Result(tables, figures) | (
        Result() if options.quick else videos.transfer(options, _MODEL, MINUTES)
    )


def _cells(scores: Scores) -> list[Cell]:
    return [format(scores[key], spec) if key in scores else "" for key, (_, spec) in _COLUMNS.items()]


def prepare(options: Options, kind: str, seed: int) -> None:
    _videos(options, kind, seed)
    if seed == TEST_SEED:
        _long_truths(options, kind)


def row_scores(options: Options, kind: str, row: str) -> dict[str, Scores]:
    """One row's mean scores on training ("resimulation") and test ("unseen") videos, cached on disk."""
    training, tests = (_videos(options, kind, seed) for seed in (TRAINING_SEED, TEST_SEED))
    parts = {"resimulation": training[:RESIMULATED], "unseen": tests}
    if row in _PREDICTORS:
        predictor = _PREDICTORS[row].fit([video.truth for video in training], OBSERVE, options.seed)
        return {
            part: _mean([_point_scores(predictor, video) for video in chosen])
            for part, chosen in parts.items()
        }
    path = _cached(options, kind, row, Path(__file__).read_text()).with_suffix(".json")
    if not path.exists():
        twin = twin_for(options, kind, row)
        means = {
            part: _mean([scores(options, twin, row, video) for video in chosen])
            for part, chosen in parts.items()
        }
        if row == _MODEL:
            truths = _long_truths(options, kind)
            means["long"] = _long_rollout_scores(
                twin, [each.extended_to(truth) for each, truth in zip(tests, truths, strict=False)]
            )
        path.write_text(json.dumps(means))
    return json.loads(path.read_text())


def twin_for(options: Options, kind: str, row: str) -> pliant.Twin:
    """The twin of one row. Still and carried get an unfitted one, for its Gaussians."""
    initials = [video.initial for video in _videos(options, kind, TRAINING_SEED)]
    if row == "springs":
        return _springs(options, kind, [initial.film.capture for initial in initials])
    if row not in (_MODEL, "no network", *ABLATIONS):
        torch.manual_seed(options.seed)
        return pliant.Twin(SplatGraph.of_splats(initials[0].splats, initials[0].episode, ModelSettings()))
    path = _cached(options, kind, row).with_suffix(".twin")
    if not path.exists():
        settings = ModelSettings(leave_out=(ABLATIONS[row],) if row in ABLATIONS else ())
        checkpoint, steps = path.with_suffix(".resume"), 2 if options.quick else None
        fit_model(
            without_network.RecipeWithoutNetwork(options) if row == "no network" else SplatGraphRecipe(),
            Dataset.of_videos(initials),
            FitRequest(MINUTES, steps, options.seed, settings, checkpoint, checkpoint.exists(), None),
        ).save(path)
        checkpoint.unlink(missing_ok=True)
    return pliant.load(path)


def _cached(options: Options, kind: str, row: str, *more: str) -> Path:
    if row == "no network":
        more += tuple(
            path.read_text()
            for path in (Path(without_network.__file__), *sorted(ROOT.glob("pretraining/*.py")))
        )
    inputs = code_version(*_CODE), options.quick, options.seed, EPISODES, SECONDS, CAMERAS, MINUTES, *more
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    return options.cache / f"{kind}-{row.replace(' ', '-')}-{digest}"


def _seconds(options: Options) -> float:
    return 0.3 if options.quick else SECONDS


def _videos(options: Options, kind: str, seed: int) -> list[ColourVideo]:
    count = 1 if options.quick else EPISODES if seed == TRAINING_SEED else TEST_EPISODES
    return colour_videos(options, Specimen(kind), seed, count, _seconds(options))


def _long_truths(options: Options, kind: str) -> list[pliant.Episode]:
    """The first test episodes, simulated for three times as long."""
    count = 1 if options.quick else LONG_EPISODES
    return generated(options, Specimen(kind), TEST_SEED, count, 3 * _seconds(options))[1]


def _springs(options: Options, kind: str, captures: list[pliant.Capture]) -> pliant.Twin:
    """`springs` gets the same budget as `splat-graph`, and also depth and tracks."""
    folder = captures[0].path.parent.parent / f"tracked-{TRACKS}-{code_version('perception')}"
    paths = [folder / f"{each.name}.npz" for each in captures]
    for capture, path in zip(captures, paths, strict=True):
        if not path.exists():
            pliant.track(capture, points=TRACKS).save(path)
    episodes, settings = pliant.load_episodes(paths), {"max_nodes": 40} if options.quick else {}
    return cached_fit(options, kind, episodes, model="springs", minutes=MINUTES, **settings)


def scores(options: Options, twin: pliant.Twin, row: str, video: ColourVideo) -> Scores:
    """Every row draws the same Gaussians, those of the video's first frame."""
    initial, future = video.initial, video.future
    if row in _BASELINES:
        assert twin.model.object.gaussians
        holds = mean_action_position(future)
        body = twin.model.object.gaussians.reconstructed_model(initial.splats, initial.episode).object
        shifts = (holds - holds[0])[:, None] * (row == "carried")
        points = future.points[0] + shifts
        animation: Animation = GaussianAnimation(future.time, body.control_points + shifts, gaussians=body)
    elif twin.model.supports.video_start:
        points, animation = twin.predict(initial).points, twin.animate(initial)
    else:
        seen = first_frames(options, video.specimen, video.truth, CAMERAS, TRACKS)
        future = with_true_future(video.specimen, video.truth, seen)
        twin.add_looks(initial.splats, seen)
        points = twin.predict(seen).points
        animation = twin.animate(seen, views=initial.film.views(OBSERVE - 1))
    return _image_scores(animation, initial.film, 2 if options.quick else FRAMES) | {
        "mde": _error(points, future)
    }


def _point_scores(predictor: LaggedCarry | Ridge, video: ColourVideo) -> Scores:
    mesh = {"mesh": video.truth} if isinstance(predictor, Ridge) else {}
    return {"mde": _error(predictor.predict(video.future, OBSERVE, **mesh), video.future)}


def _error(points: np.ndarray, future: pliant.Episode) -> float:
    """The MDE in mm of `points` (T, N, 3) m."""
    return 1e3 * float(np.nanmean(np.linalg.norm(points - future.points, axis=-1)[OBSERVE:]))


def _image_scores(animation: Animation, film: pliant.Film, frames: int) -> Scores:
    rows = []
    for frame in subsample_evenly(np.arange(OBSERVE, len(film)), frames):
        pictures = animation.pictures(frame, film.capture.cameras)
        for picture, view in zip(pictures, film.views(frame), strict=True):
            on_black = dataclasses.replace(view, color=view.color * view.mask[..., None], mask=None)
            rows.append(vars(score_picture(picture, view)) | {"whole": score_picture(picture, on_black).psnr})
    return _mean(rows)


def _long_rollout_scores(twin: pliant.Twin, longer: list[ColourVideo]) -> Scores:
    """Stability over long rollouts: the diagonal of the bounding box over the true one, and the errors in mm.

    "extent" compares the largest diagonals. An object is often widest at the start, so a collapse shows only
    in "frame", the worst ratio of any one frame.
    """
    rows = []
    for video in longer:
        still = _error(video.future.points[0], video.future)
        try:
            predicted = twin.predict(video.initial).points
        except DivergenceError:
            rows.append(dict.fromkeys(("extent", "frame", "mde"), math.inf) | {"still": still})
            continue
        extent, true = (
            np.linalg.norm(np.ptp(each, axis=1), axis=1) for each in (predicted, video.future.points)
        )
        rows.append(
            {
                "extent": float(extent.max() / true.max()),
                "frame": _worst((extent / true).tolist()),
                "mde": _error(predicted, video.future),
                "still": still,
            }
        )
    return _mean(rows) | {key: _worst([each[key] for each in rows]) for key in ("extent", "frame")}


def _worst(ratios: list[float]) -> float:
    """The one that is farthest from 1."""
    return max(ratios, key=lambda ratio: abs(ratio - 1))


def _mean(rows: list[Scores]) -> Scores:
    known = {key: [each[key] for each in rows if not math.isnan(each[key])] for key in rows[0]}
    return {key: float(np.mean(values)) if values else math.nan for key, values in known.items()}

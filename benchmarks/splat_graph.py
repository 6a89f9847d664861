"""`splat-graph`, from colour video alone, beside the trivial baselines and `springs` with skinned splats."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Sequence

import numpy as np
import torch

import pliant
from benchmarks.common import Options, cached_fit, code_version, generated, on_two_cores, print_table
from benchmarks.videos import OBSERVE, first_frames, with_true_future
from pliant.data.sampling import spread
from pliant.data.schema import ACTION_KEYS
from pliant.models import ModelSettings, SplatGraph
from pliant.splats.scores import score_picture
from pliant.synthetic import Specimen
from pliant.twin.animation import Animation
from pliant.twin.fitting.filmed import fit_takes
from pliant.twin.fitting.single import Request
from pliant.twin.metrics import mean_hold
from pliant.twin.splat_twin import SplatTwin
from pliant.twin.takes import Take

KINDS, ABLATED = ("rope", "solid", "shirt"), "solid"
ABLATIONS = {"no consistency term": "consistency", "no coarse stage": "coarse"}
# Settings were chosen on the training seed.
TRAINING_SEED, TEST_SEED = 0, 200
EPISODES, RESIMULATED, TEST_EPISODES, LONG_EPISODES = 10, 3, 6, 3
SECONDS, CAMERAS, MINUTES, SPRINGS_MINUTES, FRAMES = 4.0, 3, 15, 4, 12
_CODE = ("data", "kernels", "physics", "perception", "splats", "models", "twin")
_COLUMNS = {
    "whole": "PSNR, dB",
    "psnr": "Masked PSNR, dB",
    "ssim": "SSIM",
    "iou": "IoU",
    "abs_rel": "Abs Rel",
    "mde": "3D error, mm",
}
_OURS, _BASELINES = "splat-graph", ("still", "carried")
Scores = dict[str, float]


def measure(options: Options) -> dict[str, float]:
    kinds = KINDS[2:] if options.quick else KINDS
    on_two_cores(options, _prepare, [(kind,) for kind in kinds])
    cells = [(kind, row) for row in (_OURS, "springs", "untrained", *_BASELINES) for kind in kinds]
    cells += [(ABLATED, row) for row in ABLATIONS if ABLATED in kinds]
    found = dict(zip(cells, on_two_cores(options, cell, cells), strict=True))
    for part in ("resimulation", "unseen"):
        rows = [
            (f"{kind}, {row}", *(f"{found[kind, row][part][key]:.3g}" for key in _COLUMNS))
            for kind, row in sorted(cells, key=lambda each: kinds.index(each[0]))
        ]
        print_table((part.capitalize(), *_COLUMNS.values()), rows)
    long = {kind: found[kind, _OURS]["long"] for kind in kinds}
    print_table(
        ("Three times as long", "Extent over the truth's", "3D error, mm", "Still"),
        [(kind, *(f"{own[key]:.3g}" for key in ("extent", "mde", "still"))) for kind, own in long.items()],
    )

    def unseen(kind: str, key: str, *rows: str) -> list[float]:
        return [found[kind, row]["unseen"][key] for row in rows]

    return {
        "psnr_gain_db": min(unseen(k, "psnr", _OURS)[0] - max(unseen(k, "psnr", *_BASELINES)) for k in kinds),
        "ratio_to_baseline": max(
            unseen(k, "mde", _OURS)[0] / min(unseen(k, "mde", *_BASELINES)) for k in kinds
        ),
        "long_extent_ratio": max((own["extent"] for own in long.values()), key=lambda ratio: abs(ratio - 1)),
        "long_ratio_to_still": max(own["mde"] / own["still"] for own in long.values()),
    }


def cell(options: Options, kind: str, row: str) -> dict[str, Scores]:
    """One row's mean scores, for each part of the table."""
    digest = hashlib.sha256(
        f"{code_version(*_CODE, 'synthetic')} {options.quick} {MINUTES}".encode()
    ).hexdigest()
    path = options.cache / f"{kind}-{row.replace(' ', '-')}-{digest[:12]}.json"
    if not path.exists():
        training, tests = _scenes(options, kind, TRAINING_SEED), _scenes(options, kind, TEST_SEED)
        twin = _springs(options, kind, training) if row == "springs" else _twin(options, training, row)
        parts = {"resimulation": training[: 1 if options.quick else RESIMULATED], "unseen": tests}
        found = {
            part: _mean([_scores(twin, row, kind, *each) for each in own]) for part, own in parts.items()
        }
        if row == _OURS:
            found["long"] = _long(options, twin, kind, [take for take, _ in tests[:LONG_EPISODES]])
            twin.save(path.with_suffix(".twin"))
        path.write_text(json.dumps(found))
    return json.loads(path.read_text())


def _prepare(options: Options, kind: str) -> None:
    for seed in (TRAINING_SEED, TEST_SEED):
        _scenes(options, kind, seed)


def _seconds(options: Options) -> float:
    return 0.3 if options.quick else SECONDS


def _scenes(options: Options, kind: str, seed: int) -> list[tuple[Take, pliant.Episode]]:
    """Takes that were made without depth, with their true episodes."""
    count = 1 if options.quick else EPISODES if seed == TRAINING_SEED else TEST_EPISODES
    folder, truths = generated(options, Specimen(kind), seed, count, _seconds(options), CAMERAS)
    scenes = []
    for truth in truths:
        film = pliant.Film(folder / "captures" / truth.name)
        path = folder / f"takes-{code_version('perception', 'splats')}" / f"{truth.name}.npz"
        if not path.exists():
            take = Take.of(film, depth=False, steps=4 if options.quick else None)
            pliant.save_splats(path.with_suffix(".ply"), take.splats)
            take.episode.save(path)
        splats, episode = pliant.load_splats(path.with_suffix(".ply")), pliant.load_episode(path, warn=False)
        scenes.append((Take(film, splats, episode), truth))
    return scenes


def _twin(options: Options, training: Sequence[tuple[Take, pliant.Episode]], row: str) -> SplatTwin:
    takes = [take for take, _ in training]
    if row not in (_OURS, *ABLATIONS):
        torch.manual_seed(0)
        return SplatTwin(SplatGraph.of_splats(takes[0].splats, takes[0].episode, ModelSettings()))
    settings = ModelSettings(leave_out=(ABLATIONS[row],) if row in ABLATIONS else ())
    return fit_takes(takes, Request(MINUTES, 2 if options.quick else None, 0, settings, None, False, None))


def _springs(options: Options, kind: str, training: Sequence[tuple[Take, pliant.Episode]]) -> pliant.Twin:
    """It gets what `splat-graph` does not: the depth, and tracks."""
    captures = [take.film.capture for take, _ in training]
    paths = [
        each.path.parent.parent / f"tracked-{code_version('perception')}" / f"{each.name}.npz"
        for each in captures
    ]
    for capture, path in zip(captures, paths, strict=True):
        if not path.exists():
            pliant.track(capture, points=500).save(path)
    episodes, settings = pliant.load_episodes(paths), {"max_nodes": 40} if options.quick else {}
    twin = cached_fit(options, kind, episodes, model="springs", minutes=SPRINGS_MINUTES, **settings)
    twin.add_looks(pliant.splat(captures[0], steps=4 if options.quick else None), episodes[0])
    return twin


def _scores(twin: pliant.Twin, row: str, kind: str, take: Take, truth: pliant.Episode) -> Scores:
    if not isinstance(twin, SplatTwin):
        episode = with_true_future(Specimen(kind), truth, first_frames(Specimen(kind), truth, CAMERAS, 500))
        points, animation = (
            twin.predict(episode).points,
            twin.animate(episode, views=take.film.views(OBSERVE - 1)),
        )
    else:
        episode, points, animation = (
            _with_truth(kind, take, truth),
            twin.predict(take).points,
            twin.animate(take),
        )
    if row in _BASELINES:
        holds = mean_hold(episode)
        shifts = (holds - holds[0])[:, None] * (row == "carried")
        points, animation = (
            points[0] + shifts,
            dataclasses.replace(animation, path=animation.path[0] + shifts),
        )
    return _image_scores(animation, take.film) | {"mde": _error(points, episode)}


def _with_truth(kind: str, take: Take, truth: pliant.Episode) -> pliant.Episode:
    """The take's points, each going on as the nearest place on the true surface."""
    points = take.episode.points.copy()
    points[1] = points[0]
    return with_true_future(Specimen(kind), truth, take.episode.with_points(points))


def _error(points: np.ndarray, episode: pliant.Episode) -> float:
    return 1e3 * float(np.nanmean(np.linalg.norm(points - episode.points, axis=-1)[OBSERVE:]))


def _image_scores(animation: Animation, film: pliant.Film) -> Scores:
    scores = []
    for frame in spread(np.arange(OBSERVE, len(film)), FRAMES):
        for picture, view in zip(
            animation.pictures(frame, film.capture.cameras), film.views(frame), strict=True
        ):
            on_black = dataclasses.replace(view, color=view.color * view.mask[..., None], mask=None)
            scores.append(
                vars(score_picture(picture, view)) | {"whole": score_picture(picture, on_black).psnr}
            )
    return _mean(scores)


def _long(options: Options, twin: SplatTwin, kind: str, takes: Sequence[Take]) -> Scores:
    """The same starts, and the same actions going on for three times as long."""
    truths, rows = generated(options, Specimen(kind), TEST_SEED, len(takes), 3 * _seconds(options))[1], []
    for take, truth in zip(takes, truths, strict=True):
        later = ((0, truth.frame_count - take.episode.frame_count), (0, 0), (0, 0))
        points = np.pad(take.episode.points, later, constant_values=np.nan)
        actions = {key: getattr(truth, key) for key in ACTION_KEYS}
        take = dataclasses.replace(
            take, episode=dataclasses.replace(take.episode, time=truth.time, points=points, **actions)
        )
        episode, predicted = _with_truth(kind, take, truth), twin.predict(take).points
        extents = [np.linalg.norm(np.ptp(each, axis=1), axis=1).max() for each in (predicted, episode.points)]
        rows.append(
            {
                "extent": float(extents[0] / extents[1]),
                "mde": _error(predicted, episode),
                "still": _error(points[0], episode),
            }
        )
    return _mean(rows) | {"extent": max((each["extent"] for each in rows), key=lambda ratio: abs(ratio - 1))}


def _mean(rows: Sequence[Scores]) -> Scores:
    known = {key: [each[key] for each in rows if not math.isnan(each[key])] for key in rows[0]}
    return {key: float(np.mean(own)) if own else math.nan for key, own in known.items()}

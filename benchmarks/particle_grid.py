"""`particle-grid` beside its paper's learned baselines and the other models."""

import dataclasses
import hashlib
import math
import sys
from pathlib import Path

import numpy as np
import torch

import pliant
from benchmarks import baselines, learned_baselines
from benchmarks.common import RECORDINGS, Options, cached_fit, code_version, median_seconds, on_two_cores
from benchmarks.generated_video import (
    OBSERVE,
    SECONDS,
    first_frames,
    tracked_at_half_rate,
    training_truths,
    unseen,
    with_true_future,
)
from benchmarks.result import Cell, Result, table, value_table
from pliant.synthetic import Specimen

KINDS = ("rope", "cloth", "solid")
MODELS = ("particle-grid", "no-grid", "graph", "springs", "residual")
# Settings were chosen on the training seed and on seed 1.
TRAINING_SEED, TEST_SEED = 0, 200
EPISODES, TEST_EPISODES, CAMERAS, POINTS, MINUTES = 32, 16, 4, 500, 5
# Each rope has its size and its stiffness as multiples of the default.
KNOWN_ROPES = [Specimen("rope", *each) for each in ((0.7, 1.0), (0.85, 6.0), (1.15, 0.5), (1.3, 3.0))]
NEW_ROPE = Specimen("rope", 1.0, 2.0)
REAL = ("cable1", "cloth")
_HEADINGS = ("`particle-grid`", "No grid", "Graph", "`springs`", "`residual`")
_CONDITIONS = {"budget": f"fits of {MINUTES} minutes", "cores": 1, "scene_seeds": (TRAINING_SEED, TEST_SEED)}


def measure(options: Options) -> Result:
    grid = MODELS[0]
    kinds = KINDS[:1] if options.quick else KINDS
    objects = [*kinds, *([] if options.quick else ["dough"])]
    recordings = [f"real {name}" for name in REAL[: 1 if options.quick else None]]
    cells = [(name, model) for model in MODELS[: 3 if options.quick else None] for name in kinds]
    cells += [("dough", model) for model in (grid, *MODELS[3:]) if "dough" in objects]
    cells += [(name, grid) for name in ("ropes", *recordings)]
    on_two_cores(options, _prepare, [(name,) for name in (*recordings, *objects, "ropes")])
    errors = dict(zip(cells, on_two_cores(options, _errors, cells), strict=True))
    by_set = {name: scores for (name, model), scores in errors.items() if model == grid}

    accuracy = [
        (
            f"Real `{name.split()[1]}`" if name in recordings else name.capitalize(),
            *baselines.cells(baseline_errors(options, name)),
            *(_cell(errors.get((name, model), {}), "twin") for model in MODELS),
        )
        for name in (*recordings, *objects)
    ]
    tests = [
        (f"{name.capitalize()}, one camera", name, "one camera, still", "one camera") for name in objects
    ]
    tests += [("Four known ropes", "ropes", "still", "twin"), ("A new rope", "ropes", "new, still", "new")]
    generalisation = [(label, *(_cell(by_set[name], key) for key in keys)) for label, name, *keys in tests]
    step = max(step_ms(options, kind) for kind in kinds)
    tables = {
        "accuracy": table(("MDE, mm", *baselines.BASELINES.values(), *_HEADINGS), accuracy, **_CONDITIONS),
        "generalisation": table(("MDE, mm", "Still", _HEADINGS[0]), generalisation, **_CONDITIONS),
        "step": value_table({"One step of 1,000 particles, ms": f"{step:.1f}"}),
    }
    figures = {
        "ratio_to_baseline": max(
            by_set[kind]["twin"] / min(by_set[kind]["still"], by_set[kind]["carried"]) for kind in kinds
        ),
        "ratio_to_graph": float(
            np.mean([by_set[kind]["twin"] / errors[kind, "graph"]["twin"] for kind in kinds])
        ),
        "one_view_ratio": max(by_set[kind]["one camera"] / by_set[kind]["twin"] for kind in kinds),
        "unseen_instance_ratio": by_set["ropes"]["new"] / by_set["ropes"]["twin"],
        "step_ms": step,
    }
    figures |= {
        f"{name.replace(' ', '_')}_mde_mm": 1e3 * by_set[name]["twin"] for name in (*objects, *recordings)
    }
    return Result(tables, figures)


def baseline_errors(options: Options, name: str) -> dict[str, float]:
    """The MDE in mm of each baseline on one set. The unfitted model is `springs`."""
    if name.startswith("real"):
        return baselines.on_recording(options, name.split()[1]).millimetres("mde")
    specimen = Specimen(name)
    return baselines.score_baselines(
        training_truths(options, specimen, TRAINING_SEED, EPISODES),
        _tests(options, specimen, CAMERAS),
        OBSERVE,
        baselines.unfitted_twin(_training(options, name)),
        options.seed,
        meshes=_truths(options, specimen, TEST_EPISODES),
    ).millimetres("mde")


def step_ms(options: Options, kind: str) -> float:
    """The time of a step in one rollout of 1,000 particles, drawn with some jitter from a test episode's."""
    twin, episode = _twin(options, kind, MODELS[0]), _tests(options, Specimen(kind), CAMERAS, 1)[0]
    rng = np.random.default_rng(0)
    chosen = rng.choice(np.flatnonzero(~np.isnan(episode.points[1, :, 0])), 1000)
    cloud = dataclasses.replace(episode, points=episode.points[:, chosen] + rng.normal(0, 2e-3, (1000, 3)))
    state, _, actions = twin.start(cloud)
    with torch.no_grad():
        seconds = median_seconds(
            {"all": lambda: twin.model.advance(state, actions)}, 1 if options.quick else 9
        )
    return 1e3 * seconds["all"] / actions.steps


def _prepare(options: Options, name: str) -> None:
    """Fill the cache with one set's episodes, so that two fits never generate the same ones at once."""
    _training(options, name)
    if name.startswith("real"):
        return
    for specimen in [*_known_ropes(options), NEW_ROPE] if name == "ropes" else [Specimen(name)]:
        _tests(options, specimen, CAMERAS)


def _training(options: Options, name: str) -> list[pliant.Episode]:
    """`name` is a generated kind of object, "ropes" for the `KNOWN_ROPES`, or "real RECORDING"."""
    if name.startswith("real"):
        return pliant.load_episodes(options.data / name.split()[1] / "train")
    specimens = _known_ropes(options) if name == "ropes" else [Specimen(name)]
    count = 1 if options.quick and name == "ropes" else EPISODES // len(specimens)
    return [
        episode
        for index, specimen in enumerate(specimens)
        for episode in tracked_at_half_rate(
            options, specimen, TRAINING_SEED + 10 * index, count, CAMERAS, POINTS
        )
    ]


def _twin(options: Options, name: str, model: str) -> pliant.Twin:
    learned_baselines.register()
    # The learned baselines are outside the package, so the cache key needs their source too.
    version = (
        hashlib.sha256(Path(learned_baselines.__file__).read_bytes()).hexdigest()[:6]
        if model in MODELS[1:3]
        else "builtin"
    )
    return cached_fit(
        options, f"{name.replace(' ', '-')}-{version}", _training(options, name), model=model, minutes=MINUTES
    )


def _truths(options: Options, specimen: Specimen, count: int) -> list[pliant.Episode]:
    return unseen(options, specimen, TEST_SEED, count, 0.6 if options.quick else SECONDS)


def _known_ropes(options: Options) -> list[Specimen]:
    return KNOWN_ROPES[: 2 if options.quick else None]


def _tests(
    options: Options, specimen: Specimen, cameras: int, count: int = TEST_EPISODES
) -> list[pliant.Episode]:
    """Test episodes whose first frames are tracked from video, and whose later frames are the truth."""
    truths = _truths(options, specimen, count)
    folder = f"seen-{cameras}-{POINTS}-{code_version('perception')}"
    paths = [Path(str(truth.source)).parent.parent / folder / f"{truth.name}.npz" for truth in truths]
    for truth, path in zip(truths, paths, strict=True):
        if not path.exists():
            with_true_future(specimen, truth, first_frames(specimen, truth, cameras, POINTS)).save(path)
    return [pliant.load_episode(path, warn=False) for path in paths]


def _errors(options: Options, name: str, model: str) -> dict[str, float]:
    """Metres, by row. A comparison model that fails gives NaN, so the rest of the table survives."""
    try:
        return _measured(options, name, model)
    except pliant.PliantError as error:
        if model == MODELS[0]:
            raise
        print(f"{model} fails on {name}: {error}", file=sys.stderr)
        return {"twin": math.nan}


def _measured(options: Options, name: str, model: str) -> dict[str, float]:
    twin = _twin(options, name, model)
    if name.startswith("real"):
        recording = name.split()[1]
        evaluation = twin.evaluate(
            pliant.load_episodes(options.data / recording / "test"), observe=RECORDINGS[recording]
        )
        more = {}
    elif name == "ropes":
        evaluation = twin.evaluate(
            each for rope in _known_ropes(options) for each in _tests(options, rope, CAMERAS)
        )
        more = {"new": _tests(options, NEW_ROPE, CAMERAS)}
    else:
        evaluation = twin.evaluate(_tests(options, Specimen(name), CAMERAS))
        more = {"one camera": _tests(options, Specimen(name), 1)} if model == MODELS[0] else {}
    errors = {row: evaluation.mean(row).mde for row in evaluation.errors}
    for row, other in ((row, twin.evaluate(episodes)) for row, episodes in more.items()):
        errors |= {row: other.mean("twin").mde, f"{row}, still": other.mean("still").mde}
    return errors


def _cell(errors: dict[str, float], row: str) -> Cell:
    return f"{1e3 * errors[row]:.1f}" if row in errors else None

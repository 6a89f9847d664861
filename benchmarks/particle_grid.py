"""`particle-grid` beside its paper's comparisons and the other models."""

import dataclasses
import hashlib
import math
import sys
from pathlib import Path

import numpy as np
import torch

import pliant
from benchmarks import learned_peers
from benchmarks.common import Options, cached_fit, code_version, median_seconds, on_two_cores, print_table
from benchmarks.videos import SECONDS, first_frames, tracked_at_half_rate, unseen, with_true_future
from pliant.synthetic import Specimen

KINDS = ("rope", "cloth", "solid")
MODELS = ("particle-grid", "no-grid", "graph", "springs", "residual")
# Settings were chosen on the training seed and on seed 1.
TRAINING_SEED, TEST_SEED = 0, 200
EPISODES, TEST_EPISODES, CAMERAS, POINTS, MINUTES = 32, 16, 4, 500, 5
KNOWN_ROPES = [Specimen("rope", *each) for each in ((0.7, 1.0), (0.85, 6.0), (1.15, 0.5), (1.3, 3.0))]
NEW_ROPE = Specimen("rope", 1.0, 2.0)
# The real recordings, with the frames that are observed.
REAL = {"cable1": 2, "cloth": 5}


def measure(options: Options) -> dict[str, float]:
    kinds = KINDS[:1] if options.quick else KINDS
    sets = [*kinds, "ropes", *([] if options.quick else ["dough"])]
    cells = [(name, model) for model in MODELS[: 3 if options.quick else None] for name in kinds] + [
        ("ropes", MODELS[0])
    ]
    cells += [("dough", model) for model in (MODELS[0], *MODELS[3:]) if "dough" in sets]
    cells += [(f"real {name}", MODELS[0]) for name in list(REAL)[: 1 if options.quick else None]]
    on_two_cores(options, _prepare, [(name,) for name in (*(f"real {each}" for each in REAL), *sets)])
    errors = dict(zip(cells, on_two_cores(options, _errors, cells), strict=True))

    names = [name for name in dict.fromkeys(name for name, _ in cells) if name != "ropes"]
    own = {name: errors[name, MODELS[0]] for name in (*names, "ropes")}
    print_table(
        ("MDE, mm", "Still", "Carried", *MODELS, "One camera", "Its still"),
        [
            (
                name,
                *(_text(own[name], key) for key in ("still", "carried")),
                *(_text(errors.get((name, model), {}), "twin") for model in MODELS),
                *(_text(own[name], row) for row in ("one camera", "one camera, still")),
            )
            for name in names
        ],
    )
    print_table(
        ("MDE, mm", "Known ropes", "A new rope"),
        [("ropes", _text(own["ropes"], "twin"), _text(own["ropes"], "new"))],
    )
    figures = {
        "ratio_to_baseline": max(
            own[kind]["twin"] / min(own[kind]["still"], own[kind]["carried"]) for kind in kinds
        ),
        "ratio_to_graph": float(
            np.mean([own[kind]["twin"] / errors[kind, "graph"]["twin"] for kind in kinds])
        ),
        "one_view_ratio": max(own[kind]["one camera"] / own[kind]["twin"] for kind in kinds),
        "unseen_instance_ratio": own["ropes"]["new"] / own["ropes"]["twin"],
        "step_ms": max(step_ms(options, kind) for kind in kinds),
    }
    return figures | {f"{name.replace(' ', '_')}_mde_mm": 1e3 * own[name]["twin"] for name in names}


def step_ms(options: Options, kind: str) -> float:
    """Of one rollout with 1,000 particles, drawn with some jitter from a test episode's."""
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
    _training(options, name)
    if name.startswith("real"):
        return
    for specimen in [*_known_ropes(options), NEW_ROPE] if name == "ropes" else [Specimen(name)]:
        _tests(options, specimen, CAMERAS)


def _training(options: Options, name: str) -> list[pliant.Episode]:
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
    learned_peers.register()
    peers = (
        hashlib.sha256(Path(learned_peers.__file__).read_bytes()).hexdigest()[:6]
        if model in MODELS[1:3]
        else "own"
    )
    return cached_fit(
        options, f"{name.replace(' ', '-')}-{peers}", _training(options, name), model=model, minutes=MINUTES
    )


def _truths(options: Options, specimen: Specimen, count: int) -> list[pliant.Episode]:
    return unseen(options, specimen, TEST_SEED, count, 0.6 if options.quick else SECONDS)


def _known_ropes(options: Options) -> list[Specimen]:
    return KNOWN_ROPES[: 2 if options.quick else None]


def _tests(
    options: Options, specimen: Specimen, cameras: int, count: int = TEST_EPISODES
) -> list[pliant.Episode]:
    truths = _truths(options, specimen, count)
    folder = f"seen-{cameras}-{POINTS}-{code_version('perception')}"
    paths = [Path(str(truth.source)).parent.parent / folder / f"{truth.name}.npz" for truth in truths]
    for truth, path in zip(truths, paths, strict=True):
        if not path.exists():
            with_true_future(specimen, truth, first_frames(specimen, truth, cameras, POINTS)).save(path)
    return [pliant.load_episode(path, warn=False) for path in paths]


def _errors(options: Options, name: str, model: str) -> dict[str, float]:
    """Metres, by row. A comparison that fails is NaN, and does not lose the rest of the table."""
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
            pliant.load_episodes(options.data / recording / "test"), observe=REAL[recording]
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


def _text(errors: dict[str, float], row: str) -> str:
    return f"{1e3 * errors[row]:.1f}" if row in errors else ""

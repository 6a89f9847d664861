"""The models that learn from points, on equal budgets, and `particle-grid` before it adapts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import pliant
from benchmarks import baselines, splat_graph, without_grid
from benchmarks.common import RECORDINGS, Options, cached_fit, code_version, held_out_clips, on_two_cores
from benchmarks.generated_video import (
    OBSERVE,
    SECONDS,
    first_frames,
    tracked_at_half_rate,
    training_truths,
    unseen,
    with_true_future,
)
from benchmarks.result import Result, table
from pliant.synthetic import Specimen

MODEL, KINDS, REAL = "particle-grid", ("rope", "cloth", "solid"), ("cable1", "cloth")
# Settings were chosen on the training seed and on seed 1.
TRAINING_SEED, TEST_SEED = 0, 200
EPISODES, TEST_EPISODES, CAMERAS, POINTS, MINUTES = 32, 16, 4, 500, 5
# Each has its size and its stiffness as multiples of those of the object that is fitted.
UNSEEN = {
    "rope": Specimen("rope", 1.3, 3.0),
    "cloth": Specimen("cloth", 0.75, 3.0),
    "solid": Specimen("solid", 1.3, 3.0),
}
_STAGES = {"pretrained": "`particle-grid`, pretrained", "adapted": "Adapted"}
# These describe one object, so they take no part in the tests on others.
_PHYSICAL = ("springs", "residual")
_NO_GRID = "no grid"
_CONDITIONS = {"budget": f"fits of {MINUTES} minutes", "cores": 1, "scene_seeds": (TRAINING_SEED, TEST_SEED)}
_SPLAT_GRAPH_FIGURES = ("network_gain", "psnr_gain_db", "transfer_iou")

Errors = dict[str, float]


def measure(options: Options) -> Result:
    kinds, recordings = (names[: 1 if options.quick else None] for names in (KINDS, REAL))
    # One job for each set, so that no two generate the same episodes at once.
    jobs = [(name, True) for name in recordings] + [(name, False) for name in kinds]
    without_grid.pretrained_weights(options)
    results = on_two_cores(options, errors_on, jobs)
    # It learns from images, so it has scenes and tables of its own.
    from_images = splat_graph.measure(options).figures
    headline = {key: from_images[key] for key in _SPLAT_GRAPH_FIGURES if key in from_images}
    return tables_of(recordings, kinds, results) | Result(figures=headline)


def tables_of(recordings: Sequence[str], kinds: Sequence[str], results: Sequence[Errors]) -> Result:
    """From the `results` on the `recordings` and then on the generated `kinds`."""
    real = dict(zip(recordings, results, strict=False))
    generated = dict(zip(kinds, results[len(recordings) :], strict=True))

    def shown(errors: Errors, *keys: str) -> list[str]:
        return [f"{errors[key]:.1f}" for key in keys]

    rows = {f"Real `{name}`": each for name, each in real.items()}
    rows |= {name.capitalize(): each for name, each in generated.items()}
    accuracy = [
        (label, *baselines.cells(each), *shown(each, *_PHYSICAL, *_STAGES)) for label, each in rows.items()
    ]
    other = [
        (
            f"{kind.capitalize()}, {test}",
            *shown(each, *(f"{test}, {key}" for key in ("still", "carried", *_STAGES, _NO_GRID))),
        )
        for test in ("one camera", "another size and stiffness")
        for kind, each in generated.items()
    ]
    tables = {
        "accuracy": table(
            (
                "MDE, mm",
                *baselines.BASELINES.values(),
                *(f"`{each}`" for each in _PHYSICAL),
                *_STAGES.values(),
            ),
            accuracy,
            **_CONDITIONS,
        ),
        "generalisation": table(
            ("MDE, mm", "Still", "Carried", *_STAGES.values(), "Adapted, no grid"), other, **_CONDITIONS
        ),
    }

    def worst_ratio(key: str, test: str = "") -> float:
        return max(
            each[test + key] / min(each[f"{test}still"], each[f"{test}carried"])
            for each in generated.values()
        )

    gains = [each["residual"] / each["springs"] for each in generated.values()]
    figures = {
        "residual_gain": sum(gains) / len(gains),
        "worst_residual_gain": max(gains),
        "grid_ratio_to_baseline": worst_ratio("adapted"),
        "grid_over_no_grid": float(
            np.mean(
                [each["one camera, adapted"] / each[f"one camera, {_NO_GRID}"] for each in generated.values()]
            )
        ),
        "zero_shot_ratio": worst_ratio("pretrained", "another size and stiffness, "),
    }
    return Result(
        tables,
        figures
        | {
            f"{model}_{name}_mde_mm": each[key]
            for name, each in real.items()
            for model, key in (("grid", "adapted"), ("residual", "residual"))
        },
    )


def errors_on(options: Options, name: str, is_real: bool) -> Errors:
    """The MDE in mm by baseline, model or stage, and for a further test by "TEST, that"."""
    if is_real:
        training, observe = pliant.load_episodes(options.data / name / "train"), RECORDINGS[name]
        tests, errors = (
            {"": held_out_clips(options, name)},
            baselines.on_recording(options, name).millimetres("mde"),
        )
    else:
        specimen, observe = Specimen(name), OBSERVE
        training = tracked_at_half_rate(options, specimen, TRAINING_SEED, EPISODES, CAMERAS, POINTS)
        tests = {
            "": _tests(options, specimen, CAMERAS),
            "one camera, ": _tests(options, specimen, 1),
            "another size and stiffness, ": _tests(options, UNSEEN[name], CAMERAS),
        }
        errors = baselines.score_baselines(
            training_truths(options, specimen, TRAINING_SEED, EPISODES),
            tests[""],
            OBSERVE,
            baselines.unfitted_twin(training),
            options.seed,
            meshes=_truths(options, specimen),
        ).millimetres("mde")

    def fitted(model: str) -> pliant.Twin:
        label = f"{'real' if is_real else 'generated'}-{name}"
        return cached_fit(options, label, training, model=model, minutes=MINUTES)

    errors |= {
        model: 1e3 * fitted(model).evaluate(tests[""], observe=observe).mean("twin").mde
        for model in _PHYSICAL
    }
    # Unfitted, it takes only its units of length, speed and time from the training episodes.
    twins = {"pretrained": baselines.unfitted_twin(training, MODEL), "adapted": fitted(MODEL)}
    if not is_real:
        twins[_NO_GRID] = without_grid.fitted(options, training, MINUTES)
    for test, episodes in tests.items():
        for stage, twin in twins.items():
            evaluation = twin.evaluate(episodes, observe=observe)
            rows = {stage: "twin", "still": "still", "carried": "carried"}
            errors |= {test + key: 1e3 * evaluation.mean(row).mde for key, row in rows.items()}
    return errors


def _truths(options: Options, specimen: Specimen) -> list[pliant.Episode]:
    return unseen(options, specimen, TEST_SEED, TEST_EPISODES, 0.6 if options.quick else SECONDS)


def _tests(options: Options, specimen: Specimen, cameras: int) -> list[pliant.Episode]:
    """Test episodes whose first frames are tracked from video, and whose later frames are the truth."""
    truths, folder = _truths(options, specimen), f"seen-{cameras}-{POINTS}-{code_version('perception')}"
    paths = [Path(str(truth.source)).parent.parent / folder / f"{truth.name}.npz" for truth in truths]
    for truth, path in zip(truths, paths, strict=True):
        if not path.exists():
            start = first_frames(options, specimen, truth, cameras, POINTS)
            with_true_future(specimen, truth, start).save(path)
    return [pliant.load_episode(path, warn=False) for path in paths]

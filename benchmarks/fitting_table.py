"""Fits of MuJoCo's cloth and dough from their true vertices, so that perception plays no part."""

import dataclasses

import numpy as np

import pliant
from benchmarks.common import Options, cached_fit, generated
from benchmarks.result import Result, table, value_table
from pliant.synthetic import Specimen

# Settings were chosen on the training seed and on seed 1.
TRAINING_SEED, TEST_SEED = 0, 200
SEEDS, CLOTH_MINUTES, DOUGH_MINUTES = 3, 1.0, 2.0
# Metres from the cloth up to a tool centre that closes, and then by how much it rises.
NEAR, FAR, RISE = 0.015, 0.05, 0.1


def measure(options: Options) -> Result:
    training, test = _episodes(options, "cloth")
    rows, medians, frictions, twins = [], [], [], []
    for index in range(1 if options.quick else SEEDS):
        own = dataclasses.replace(options, seed=index)
        twins.append(twin := cached_fit(own, "true-cloth", training, model="residual", minutes=CLOTH_MINUTES))
        evaluation = twin.evaluate(test)
        errors = [1e3 * each.mde for each in evaluation.errors["twin"]]
        (friction,) = (each for each in twin.material() if each.key == "friction")
        medians.append(float(np.median(errors)))
        frictions.append(friction.value)
        values = (
            1e3 * twin.summary["validation_error"],
            np.mean(errors),
            medians[-1],
            1e3 * evaluation.mean("still").mde,
        )
        rows.append((str(own.seed), *(f"{value:.1f}" for value in values), friction.text))
    truth = Specimen("cloth").friction
    columns = (
        "Seed",
        "Printed validation, mm",
        "Test MDE, mm",
        "Median, mm",
        "Still, mm",
        f"Friction (true {truth:g})",
    )
    figures = {
        "cloth_worst_median_mm": max(medians),
        "cloth_seed_spread": max(medians) / min(medians) - 1,
        "cloth_friction_error": float(np.abs(np.subtract(frictions, truth)).max()),
        "lift_near_mm": 1e3 * _lift(twins[0], test[0], NEAR),
        "lift_far_mm": 1e3 * _lift(twins[0], test[0], FAR),
    }
    training, test = _episodes(options, "dough")
    dough = cached_fit(options, "true-dough", training, model="springs", minutes=DOUGH_MINUTES).evaluate(test)
    figures["dough_over_still"] = dough.mean("twin").mde / dough.mean("still").mde
    others = {
        f"Cloth: lift by a gripper that closes {1e3 * height:g} mm above it, mm": f"{figures[key]:.0f}"
        for height, key in ((NEAR, "lift_near_mm"), (FAR, "lift_far_mm"))
    } | {
        f"Dough: MDE of {label}, mm": f"{1e3 * dough.mean(row).mde:.1f}"
        for row, label in (("twin", "`springs`"), ("still", "still"))
    }
    seeds = (TRAINING_SEED, TEST_SEED)
    tables = {
        "cloth": table(columns, rows, budget=f"fits of {CLOTH_MINUTES:g} minute", scene_seeds=seeds),
        "table": value_table(
            others, budget=f"a fit of {DOUGH_MINUTES:g} minutes for the dough", scene_seeds=seeds
        ),
    }
    return Result(tables, figures)


def _episodes(options: Options, kind: str) -> list[list[pliant.Episode]]:
    size = (2, 0.7) if options.quick else (8, 3.0)
    return [generated(options, Specimen(kind), seed, *size)[1] for seed in (TRAINING_SEED, TEST_SEED)]


def _lift(twin: pliant.Twin, example: pliant.Episode, height: float) -> float:
    """Metres that the highest point rises, when the gripper closes `height` m over the cloth's middle."""
    start, time = example.points[0], np.arange(31) / 30
    middle = start[np.linalg.norm(start - start.mean(0), axis=1).argmin()]
    path = middle + np.outer(height + RISE * np.sin(np.pi / 2 * (1.2 * time - 0.2).clip(0)) ** 2, [0, 0, 1])
    episode = dataclasses.replace(
        example.frames(0, 2),
        time=time,
        points=np.tile(start, (len(time), 1, 1)),
        gripper_time=None,
        gripper_opening=None,
        gripper_position=path[:, None],
        gripper_rotation=np.tile(example.gripper_rotation[:1], (len(time), 1, 1)),
        gripper_closed=time[:, None] > 0.1,
    )
    return float((twin.predict(episode).points[-1, :, 2] - start[:, 2]).max())

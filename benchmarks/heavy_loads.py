"""Loads that were never trained on, on a generated tendon arm, since no real recording has a heavy one.

The truth is the finite-element simulator, which shares no physics with the rod that is fitted.
"""

import dataclasses
import itertools

import numpy as np
from scipy.interpolate import CubicSpline

import pliant
from benchmarks.common import Options, cached_fit, code_version
from benchmarks.predictors import Ridge
from benchmarks.result import Result, table
from pliant.softbody import Box, Scene, Simulator

MINUTES, OBSERVE = 5, 2
TRAINING_SEEDS, TEST_SEEDS = range(8), range(200, 203)
# Metres and kg. It is thicker and heavier than a fit would assume.
LENGTH, WIDTH, MASS = 0.3, 0.04, 0.48
LOADS = (0.0, 0.1, 0.3)
_STEP, _SECONDS, _NOISE = 0.01, 8.0, 2e-4


def measure(options: Options) -> Result:
    training = [recording(options, seed, 0.0) for seed in TRAINING_SEEDS[: 2 if options.quick else None]]
    tests = [
        [recording(options, seed, load) for seed in TEST_SEEDS[: 1 if options.quick else None]]
        for load in LOADS
    ]
    ridge = Ridge.fit(training, OBSERVE, options.seed)
    assumed, weighed = (
        cached_fit(options, "tendon-arm", training, model="residual", minutes=MINUTES, mass=mass)
        for mass in (None, MASS)
    )
    predictors = {
        "Ridge": lambda clip: ridge.predict(clip, OBSERVE),
        "The default, not told of the load": lambda clip: assumed.predict(unloaded(clip)).points,
        "The default, with its assumed mass": lambda clip: assumed.predict(clip).points,
        "The default, given the arm's mass": lambda clip: weighed.predict(clip).points,
    }
    errors = {
        label: [float(np.mean([tip_error(predict(clip), clip) for clip in clips])) for clips in tests]
        for label, predict in predictors.items()
    }
    columns = "Tip error, mm", *(f"{1e3 * load:.0f} g" for load in LOADS)
    rows = [(label, *(f"{error:.1f}" for error in each)) for label, each in errors.items()]
    conditions = {
        "budget": f"fits of at most {MINUTES} minutes",
        "scene_seeds": (TRAINING_SEEDS[0], TEST_SEEDS[0]),
    }
    _, blind, _, told = (each[-1] for each in errors.values())
    return Result({"loads": table(columns, rows, **conditions)}, {"heavy_load_ratio": told / blind})


def tip_error(predicted: np.ndarray, clip: pliant.Episode) -> float:
    """The mean distance in mm of the last of the `predicted` points (T, N, 3) m."""
    return 1e3 * float(np.linalg.norm(predicted - clip.points, axis=-1)[OBSERVE:, -1].mean())


def unloaded(clip: pliant.Episode) -> pliant.Episode:
    """As a model with no physics sees it."""
    return dataclasses.replace(clip, load_position=None, load_mass=None)


def tendon_arm(load: float) -> Scene:
    """It hangs from the origin. Each of two motors pulls a pair of tendons, with `load` kg at the tip."""
    scene, half = Scene(time_step=_STEP, tolerance=0.1), WIDTH / 2
    body = Box((-half, -half, -LENGTH), (half, half, 0))
    scene.solid("arm", body, size=half, youngs=8e5, density=MASS / (LENGTH * WIDTH**2), damping=0.02)
    scene.pin(Box((-1, -1, 0), (1, 1, 0)))
    for axis, side in itertools.product(range(2), (1, -1)):
        top = 0.8 * half * side * np.eye(3)[axis]
        scene.tendon(f"motor {axis}", path=[top, top - [0, 0, LENGTH]], strength=12.0, reverse=side < 0)
    for axis in range(2):
        scene.actuator(f"motor {axis}", delay=0.08, lag=0.05, hysteresis=0.03)
    scene.marker([(0, 0, -LENGTH * share) for share in (1 / 3, 2 / 3, 1)])
    if load:
        scene.mass(load, at=(0, 0, -LENGTH))
    return scene


def recording(options: Options, seed: int, load: float) -> pliant.Episode:
    """It starts in motion, after a second of the same random commands."""
    seconds = 0.5 if options.quick else _SECONDS
    path = options.cache / f"tendon-arm-{code_version('solvers')}" / f"{seed}-{load}-{seconds}.npz"
    if not path.exists():
        rng, time = np.random.default_rng(seed), np.arange(0, 1.125 * seconds, _STEP)
        knots = np.arange(0, time[-1] + 1.2, 0.6)
        commands = CubicSpline(knots, rng.uniform(-1, 1, (len(knots), 2)) * (knots > 0)[:, None])(time)
        simulator, kept = Simulator(tendon_arm(load)), time >= seconds / 8
        points = simulator.markers(simulator.rollout(commands).positions).numpy()[kept]
        points += _NOISE * rng.standard_normal(points.shape)
        loads = {"load_position": points[0, -1:], "load_mass": [load]} if load else {}
        pliant.Episode(time=time[kept], points=points, controls=commands[kept], **loads).save(path)
    return pliant.load_episode(path)

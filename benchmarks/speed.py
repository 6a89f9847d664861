"""The kernels beside Warp, a fitted cable and cloth beside MuJoCo, and the command's start-up."""

import subprocess
import sys
from functools import partial

import numpy as np
import torch

import pliant
from benchmarks import cables, integrators, mujoco_scenes, table_speed
from benchmarks.common import Options, fitted_twin, grid_faces, median_seconds, rollout_rate
from benchmarks.pliant_springs import PliantSprings
from benchmarks.result import Result, table, value_table
from benchmarks.spring_problem import random_problem
from benchmarks.warp_springs import WarpSprings
from pliant.models import ModelSettings, Springs

BATCH = 64


def measure(options: Options) -> Result:
    # As in a fit: PyTorch's idle threads would spin on the kernels' cores.
    torch.set_num_threads(1)
    command = partial(
        subprocess.run, [sys.executable, "-m", "pliant", "--help"], capture_output=True, check=True
    )
    seconds = median_seconds({"help_seconds": command}, 1 if options.quick else 5)
    start_up = value_table({"`pliant --help`, s": f"{seconds['help_seconds']:.2f}"})
    cable = fitted_twin(options, "cable1", model="springs", minutes=cables.MINUTES)
    springs = _kernels(options.quick) | _rates(options, cable) | table_speed.residual_cost(options, cable)
    methods = integrators.compare(12 if options.quick else 32, table_speed.TRUE_STRETCH)
    return springs | table_speed.cloth_rates(options) | methods | Result({"start-up": start_up}, seconds)


def _kernels(quick: bool) -> Result:
    particles, springs, substeps = (100, 1500, 20) if quick else (1000, 15_000, 200)
    problem = random_problem(particles, springs, substeps)
    # Each solver, with the size of its job as a multiple of `problem`.
    solvers = {
        "Warp on the CPU, with graph capture": (WarpSprings(problem), 1),
        "Pliant, scalar path": (PliantSprings(problem, path="scalar"), 1),
        "Pliant, one rollout": (PliantSprings(problem), 1),
        f"Pliant, {BATCH} rollouts on all cores": (PliantSprings(problem, BATCH), BATCH),
        "Pliant, one rollout of ten times the springs": (
            PliantSprings(random_problem(10 * particles, 10 * springs, substeps)),
            10,
        ),
    }
    warp, scalar, single, batch, large = solvers
    expected = solvers[warp][0].forward_backward()
    for name in (scalar, single, batch):
        gap = np.linalg.norm(solvers[name][0].forward_backward() - expected) / np.linalg.norm(expected)
        if not gap < 0.02:
            raise RuntimeError(f"{name} is {gap:.1%} from Warp's gradient, so they solve different problems.")

    def nanoseconds(call: str) -> dict[str, float]:
        jobs = {name: getattr(solver, call) for name, (solver, _) in solvers.items()}
        seconds = median_seconds(jobs, 1 if quick else 9)
        return {
            name: 1e9 * seconds[name] / (springs * substeps * repeats)
            for name, (_, repeats) in solvers.items()
        }

    forward, both = nanoseconds("forward"), nanoseconds("forward_backward")
    times = table(
        ("ns per spring and substep", "Forward", "Forward and backward", "Speed-up"),
        [(n, f"{forward[n]:.2f}", f"{both[n]:.2f}", f"{both[warp] / both[n]:.1f}") for n in solvers],
    )
    figures = {
        "speedup_single": both[warp] / both[single],
        "speedup_batch": both[warp] / both[batch],
        "scaling": 10 * both[large] / both[single],
    }
    return Result({"kernels": times}, figures)


def _rates(options: Options, twin: pliant.Twin) -> Result:
    seconds = 0.2 if options.quick else 3.0
    clips = pliant.load_episodes(options.data / "cable1" / "test")
    rates = {
        "cable_realtime": (
            "`springs`, the fitted `cable1` of 13 nodes",
            rollout_rate(twin, clips, 1 if options.quick else 15),
        ),
        "rod_realtime": ("`springs`, 50-segment rod", _unfitted_rate(_rod(seconds))),
        "mujoco_rod_10ms_realtime": (
            "MuJoCo, 50-segment rod, 10 ms steps",
            mujoco_scenes.rod_rate(seconds, 0.01),
        ),
        "mujoco_rod_2ms_realtime": (
            "MuJoCo, 50-segment rod, 2 ms steps",
            mujoco_scenes.rod_rate(seconds, 0.002),
        ),
        "cloth_realtime": ("`springs`, 32 x 32 cloth", _unfitted_rate(_cloth(seconds))),
        "mujoco_cloth_realtime": ("MuJoCo, 32 x 32 cloth", mujoco_scenes.cloth_rate(seconds)),
    }
    rows = [(name, f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}") for name, rate in rates.values()]
    figures = {key: rate for key, (_, rate) in rates.items()}
    return Result({"rollouts": table(("One rollout", "Simulated s per s"), rows)}, figures)


def _unfitted_rate(episode: pliant.Episode) -> float:
    """With the material that a fit starts from."""
    return rollout_rate(pliant.Twin(Springs.create([episode], ModelSettings())), [episode], 3)


def _released(points: np.ndarray, seconds: float, **keys: object) -> pliant.Episode:
    """An episode at 100 Hz that starts at rest in `points` (N, 3) m."""
    time = np.arange(round(100 * seconds) + 2) / 100
    return pliant.Episode(time=time, points=np.tile(points, (len(time), 1, 1)), **keys)


def _rod(seconds: float) -> pliant.Episode:
    """1 m long, clamped at one end and let go from horizontal."""
    return _released(np.linspace([0, 0, 0], [1, 0, 0], 51), seconds, driven=[0, 1])


def _cloth(seconds: float) -> pliant.Episode:
    """0.62 m square, held by two corners and let go from horizontal."""
    return _released(
        np.mgrid[0:32, 0:32, 0:1].reshape(3, -1).T * 0.02, seconds, driven=[0, 31], faces=grid_faces(32)
    )

"""Planning in closed loop with MuJoCo as reality, and how fast the planner and the viewer are."""

import hashlib
import json
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import pliant
from benchmarks import planning_tasks as tasks
from benchmarks.common import (
    Options,
    cached_fit,
    code_version,
    generated,
    grid_faces,
    median_seconds,
    on_two_cores,
)
from benchmarks.generated_video import tracked
from benchmarks.language import accuracies
from benchmarks.result import Result, table, value_table
from pliant import planning
from pliant.errors import DivergenceError
from pliant.models import ModelSettings, Springs
from pliant.planning.objective import PlanObjective
from pliant.planning.planner import Planner, PlannerSettings
from pliant.planning.simulation import Simulation
from pliant.synthetic import Specimen
from pliant.viewer import Viewer

# Settings were chosen on seed 1.
TRAINING_SEED, TEST_SEED = 0, 200
EPISODES, TRACKS, MINUTES, TRIALS = 10, 500, 5, 10
METHODS = ("residual", "springs", "straight")
# `particle-grid` is slow to roll out, so it gets one trial of fewer tasks, with fewer samples.
LEARNED, LEARNED_TASKS, LEARNED_SAMPLES = "particle-grid", ("shape", "fold", "pose"), 32
_HEADINGS = {
    "shape": "Shape a rope",
    "slot": "Rope through a slot",
    "fold": "Fold a cloth",
    "pose": "Solid to a pose",
}
_CONDITIONS = {"budget": f"fits of {MINUTES} minutes", "cores": 1, "scene_seeds": (TRAINING_SEED, TEST_SEED)}


def measure(options: Options) -> Result:
    timings = replanning(options) | viewing(options)
    speed = value_table(
        {
            "One MPPI iteration, ms": f"{timings['replan_ms']:.0f}",
            "The viewer, frames per second": f"{timings['viewer_fps']:.0f}",
        }
    )
    return success(options) | Result({"speed": speed}, timings) | accuracies(options)


def success(options: Options) -> Result:
    names, count = (("shape",), 1) if options.quick else (tuple(tasks.KINDS), TRIALS)
    cells = [(task, method, count) for method in METHODS for task in names]
    cells += [(task, LEARNED, 1) for task in LEARNED_TASKS if task in names]
    kinds = dict.fromkeys(tasks.KINDS[task] for task in names)
    on_two_cores(options, episodes_of, [(kind,) for kind in kinds])
    on_two_cores(options, prepare, [(kind, model) for model in (*METHODS[:2], LEARNED) for kind in kinds])
    # By task and method, (trials, 3): success, and the metres from the goal at the start and at the end.
    outcomes = {
        (task, method): np.array([trial[:3] for trial in trials], float)
        for (task, method, _), trials in zip(cells, on_two_cores(options, run_trials, cells), strict=True)
    }

    def by_task(method: str, text: Callable[[np.ndarray], str]) -> list[str | None]:
        return [text(outcomes[task, method]) if (task, method) in outcomes else None for task in _HEADINGS]

    successes = []
    distances = [("At the start", *by_task("straight", lambda t: f"{1e3 * t[:, 1].mean():.0f}"))]
    for method in (*METHODS, LEARNED):
        label = "Straight" if method == "straight" else f"`{method}`"
        trials = np.vstack([rows for (_, name), rows in outcomes.items() if name == method])
        totals = f"{trials[:, 0].sum():.0f}", str(len(trials))
        successes.append((label, *by_task(method, lambda t: f"{t[:, 0].sum():.0f}"), *totals))
        distances.append((label, *by_task(method, lambda t: f"{1e3 * t[:, 2].mean():.1f}")))
    tables = {
        "successes": table(("Successes", *_HEADINGS.values(), "Total", "Trials"), successes, **_CONDITIONS),
        "distances": table(("Mean distance to the goal, mm", *_HEADINGS.values()), distances, **_CONDITIONS),
    }
    rates = {method: [float(outcomes[task, method][:, 0].mean()) for task in names] for method in METHODS}
    figures = {
        "success_rate": float(np.mean(rates["residual"])),
        "worst_task_rate": min(rates["residual"]),
        "springs_success_rate": float(np.mean(rates["springs"])),
        "straight_success_rate": float(np.mean(rates["straight"])),
    }
    return Result(tables, figures)


def episodes_of(options: Options, kind: str) -> list[pliant.Episode]:
    return tracked(options, Specimen(kind), TRAINING_SEED, EPISODES, tasks.CAMERAS, TRACKS)


def twin_for(options: Options, kind: str, model: str) -> pliant.Twin:
    return cached_fit(options, kind, episodes_of(options, kind), model=model, minutes=MINUTES)


def prepare(options: Options, kind: str, model: str) -> None:
    twin_for(options, kind, model)


def run_trials(options: Options, task: str, method: str, count: int) -> list[list]:
    """For each trial: success, the metres at the start and at the end, the moves, and the model."""
    twin = None if method == "straight" else twin_for(options, tasks.KINDS[task], method)
    settings = {"samples": LEARNED_SAMPLES} if method == LEARNED else {}
    settings |= {"samples": 8, "iterations": 1} if options.quick else {}
    # A `residual` fit that keeps its backbone may be the `springs` twin bit for bit, with the same trials.
    weights = twin and [each.numpy().tobytes() for each in twin.model.state_dict().values()]
    inputs = code_version("planning", "synthetic"), Path(tasks.__file__).read_text(), weights
    digest, rows = hashlib.sha256(repr((inputs, settings, TEST_SEED)).encode()).hexdigest()[:12], []
    for index in range(count):
        path = options.cache / f"trial-{task}-{index}-{digest}.json"
        if not path.exists():
            path.write_text(
                json.dumps(
                    [
                        *run_trial(task, twin, TEST_SEED, index, **settings),
                        twin.model.name if twin else method,
                    ]
                )
            )
        rows.append(json.loads(path.read_text()))
    return rows


def run_trial(task: str, twin: pliant.Twin | None, seed: int, index: int, **settings: int) -> list[float]:
    """Success, the metres at the start and at the end, and the moves. An error counts as a failure."""
    trial = tasks.draw_trial(task, seed, index)
    start = trial.distance
    try:
        with warnings.catch_warnings(action="ignore", category=pliant.PliantWarning):
            moves = tasks.run_controller(trial, twin, **settings) if twin else tasks.run_straight(trial)
    except (pliant.InputError, DivergenceError) as error:
        warnings.warn(f"Trial {index} of {task} failed: {error}", stacklevel=1)
        return [False, start, trial.distance, tasks.MAX_MOVES]
    return [trial.succeeded, start, trial.distance, moves]


def replanning(options: Options) -> dict[str, float]:
    """The time of one MPPI iteration on a rope of 31 nodes, with table contact and self-contact."""
    count, seconds = (2, 0.5) if options.quick else (EPISODES, 4.0)
    truths = generated(
        options, Specimen("rope"), TRAINING_SEED, count, seconds, 0 if options.quick else tasks.CAMERAS
    )[1]
    twin = cached_fit(options, "vertices", truths, model="springs", minutes=1)
    simulation, goal = Simulation.of(twin, truths[0]), planning.Command("make the rope a U")
    # A carry of 0.7 s and the 0.3 s that follow it.
    settings = PlannerSettings(samples=8 if options.quick else 256, seconds=0.7, release=False)
    with torch.no_grad():
        planner, rounds = Planner(twin, goal, settings), 1 if options.quick else 15
        # Each is timed in its first round, when its samples are the most varied.
        searches = [planner.search(simulation, PlanObjective(goal, simulation)) for _ in range(rounds + 1)]
        steps = searches[0].generator.motion(searches[0].best).steps
        assert len(simulation.particles) == 31 and steps == round(1 / twin.model.time_step)
        return {"replan_ms": 1e3 * median_seconds({"": lambda: searches.pop().iterate()}, rounds)[""]}


def viewing(options: Options) -> dict[str, float]:
    """A cloth of 32 x 32 on a table is dragged over itself. It is unfitted, and no browser is connected."""
    side = 6 if options.quick else 32
    points = np.mgrid[:side, :side, :1].reshape(3, -1).T * 0.5 / side + [0, 0, 0.002]
    start = pliant.Episode.still(points, faces=grid_faces(side), ground=0.0)
    with Viewer(pliant.Twin(Springs.create([start], ModelSettings())), start, port=0) as viewer:

        def drag() -> None:
            viewer.session.reset()
            viewer.session.grab(points[0])
            for share in np.linspace(0, 1, frames):
                viewer.session.drag(share * points[-1] * 0.9 + [0, 0, 0.2 * np.sin(np.pi * share) + 0.01])
                viewer.tick()

        frames = 3 if options.quick else 90
        return {"viewer_fps": frames / median_seconds({"": drag}, 1 if options.quick else 3)[""]}

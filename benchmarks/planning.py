"""Planning for a robot in closed loop, with MuJoCo as reality, and the planner's and the viewer's speed."""

import hashlib
import json
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pliant
from benchmarks import planning_scripts, planning_tasks, robot_world
from benchmarks.common import Options, cached_fit, code_version, grid_faces, median_seconds, on_two_cores
from benchmarks.generated_video import tracked_at_half_rate
from benchmarks.language import accuracies
from benchmarks.planning_tasks import TASKS, Trial
from benchmarks.result import Result, table, value_table
from benchmarks.robot_tasks import urdf
from pliant.models import ModelSettings, Springs
from pliant.synthetic import Specimen
from pliant.viewer import Viewer

# Settings were chosen on the seeds 1 and 200.
TRAINING_SEED, TEST_SEED = 0, 300
EPISODES, CAMERAS, TRACKS, MINUTES = 10, 4, 500, 2
# So many twins of each object, which each have so many starts of their own.
TWINS, STARTS = 3, 2
# It is reported, and takes no part in the rates.
UNRATED = "knot"
_CONDITIONS = {
    "budget": f"{TWINS} twins from fits of {MINUTES} minutes",
    "cores": 1,
    "scene_seeds": (TRAINING_SEED, TEST_SEED),
}


class Outcome(NamedTuple):
    """Whether a trial `succeeded`, its metres from the goal at the `start` and the `end`, and its `moves`."""

    succeeded: bool
    start: float
    end: float
    moves: int


def measure(options: Options) -> Result:
    return success(options) | speed(options) | accuracies(options)


def success(options: Options) -> Result:
    names, count = (["shape"], 1) if options.quick else (list(TASKS), TWINS * STARTS)
    kinds = dict.fromkeys(TASKS[name].kind for name in names)
    on_two_cores(options, episodes_of, [(kind,) for kind in kinds])
    on_two_cores(options, prepare, [(kind, index) for kind in kinds for index in range(0, count, STARTS)])
    cells = [
        (name, is_scripted, index)
        for index in range(count)
        for name in names
        for is_scripted in (False, True)
        if not (is_scripted and name == UNRATED)
    ]
    outcomes: dict[tuple[str, bool], list[Outcome]] = {}
    for (name, is_scripted, _), outcome in zip(cells, on_two_cores(options, outcome_of, cells), strict=True):
        outcomes.setdefault((name, is_scripted), []).append(outcome)
    rates = {key: float(np.mean([each.succeeded for each in trials])) for key, trials in outcomes.items()}

    def row(name: str) -> list[str]:
        own, scripted = (np.array(outcomes.get((name, each), []), float) for each in (False, True))
        cells = [TASKS[name].heading, f"{own[:, 0].sum():.0f} of {count}"]
        if name == UNRATED:
            return [*cells, "", "", "", "", f"{own[:, 3].mean():.1f}"]
        distances = (f"{1e3 * np.median(each):.0f}" for each in (own[:, 1], own[:, 2], scripted[:, 2]))
        return [*cells, f"{scripted[:, 0].sum():.0f} of {count}", *distances, f"{own[:, 3].mean():.1f}"]

    headings = "Task", "Successes", "Scripted", "Start, mm", "End, mm", "Scripted, mm", "Moves"
    own, scripted = ([rates[name, each] for name in names if name != UNRATED] for each in (False, True))
    figures = {"success_rate": float(np.mean(own)), "worst_task_rate": min(own)}
    figures |= {"scripted_success_rate": float(np.mean(scripted))}
    figures |= {"knot_rate": rates[UNRATED, False]} if UNRATED in names else {}
    return Result({"successes": table(headings, map(row, names), **_CONDITIONS)}, figures)


def episodes_of(options: Options, kind: str) -> list[pliant.Episode]:
    return tracked_at_half_rate(options, Specimen(kind), TRAINING_SEED, EPISODES, CAMERAS, TRACKS)


def twin_for(options: Options, kind: str, index: int) -> pliant.Twin:
    """That of the trial with this `index`."""
    seeded = replace(options, seed=TWINS * options.seed + index // STARTS)
    return cached_fit(seeded, kind, episodes_of(options, kind), model="springs", minutes=MINUTES)


def prepare(options: Options, kind: str, index: int) -> None:
    twin_for(options, kind, index)


def outcome_of(options: Options, name: str, is_scripted: bool, index: int) -> Outcome:
    """Kept until the code or the twin changes. An error ends a trial, which is then judged as it lies."""
    twin = None if is_scripted else twin_for(options, TASKS[name].kind, index)
    sources = [Path(each.__file__).read_text() for each in (planning_tasks, planning_scripts, robot_world)]
    weights = twin and [each.numpy().tobytes() for each in twin.model.state_dict().values()]
    code = code_version("robot", "synthetic", *(() if is_scripted else ("planning", "perception")))
    digest = hashlib.sha256(repr((sources, weights, code, options.quick, TEST_SEED)).encode()).hexdigest()
    if not (path := options.cache / f"trial-{name}-{index}-{digest[:12]}.json").exists():
        trial = Trial(name, urdf(options), TEST_SEED, index, 1 if options.quick else planning_tasks.MAX_MOVES)
        start = trial.distance
        try:
            trial.run(trial.controller(twin)) if twin else planning_scripts.run_script(trial)
        except pliant.PliantError as error:
            warnings.warn(f"Trial {index} of {name} ended: {error}", stacklevel=1)
        path.write_text(json.dumps(Outcome(bool(trial.succeeded), start, trial.distance, trial.moves)))
    return Outcome(*json.loads(path.read_text()))


def speed(options: Options) -> Result:
    """A move's time is that of `Controller.step`, from the images to the joint trajectory."""
    names, count = (["shape"], 1) if options.quick else (["fold", "one-arm"], TWINS * STARTS)
    seconds = [_first_move_seconds(options, name, index) for index in [0, *range(count)] for name in names]
    # The first of each compiles or loads the kernels.
    figures = {"move_seconds": float(np.median(seconds[len(names) :]))} | viewing(options)
    rows = {
        "The move that folds a cloth, s": f"{figures['move_seconds']:.1f}",
        "The viewer, frames per second": f"{figures['viewer_fps']:.0f}",
    }
    return Result({"speed": value_table(rows)}, figures)


def _first_move_seconds(options: Options, name: str, index: int) -> float:
    trial = Trial(name, urdf(options), TEST_SEED, index)
    controller, views = trial.controller(twin_for(options, trial.task.kind, index)), trial.views()
    began = time.perf_counter()
    controller.step(views)
    return time.perf_counter() - began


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

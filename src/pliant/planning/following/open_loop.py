"""The commands for a whole trajectory, planned ahead on the twin alone."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pliant._util.arguments import within
from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.kernels.torch_state import one_torch_thread
from pliant.planning.following.controller import TrackingController
from pliant.planning.following.reference import ReferenceTrajectory
from pliant.planning.objective import DEFAULT_TOLERANCE
from pliant.planning.result import ActiveStage, Plan
from pliant.planning.tools import Course
from pliant.twin.twin import Twin

# Seconds. A longer trajectory more likely has its times in another unit.
_LONGEST = 600.0


def follow(
    twin: Twin,
    start: Episode | None,
    trajectory: ReferenceTrajectory,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    progress: Callable[[float], None] | None = None,
    **settings: Any,
) -> Plan:
    """Plan the `controls` with which a point follows a trajectory, to send without feedback.

    Args:
        twin: A twin with `controls`.
        start: As for `TrackingController`, and likewise the `trajectory` and the `settings`.
        tolerance: The mean distance from the trajectory, in metres, that counts as reached.
        progress: Called with the fraction of the trajectory that has been planned.

    Returns:
        A plan of one move, whose `distance` is the point's mean distance from the trajectory.
    """
    within("tolerance", tolerance, 0, 100, "m")
    return open_loop_plan(TrackingController(twin, start, trajectory, **settings), tolerance, progress)


@torch.no_grad()
@one_torch_thread()
def open_loop_plan(
    controller: TrackingController, tolerance: float, progress: Callable[[float], None] | None
) -> Plan:
    """As `follow`, with a `controller` that has not been stepped."""
    trajectory = controller.trajectory
    if not 0 < trajectory.duration <= _LONGEST:
        raise InputError(
            f"The trajectory lasts {trajectory.duration:.4g} s. Give one of up to {_LONGEST:g} s."
        )
    first, count = controller.first, math.ceil(trajectory.duration / controller.period)
    scene, commands = first.scene, [first.tools.controls[0, 0].double().numpy()]
    for index in range(count):
        commands.append(controller.step())
        if progress:
            progress((index + 1) / count)
    # Ramps through the middles of the periods act like the held commands, and keep the rate limit throughout.
    middles, steps = controller.period * (np.arange(count + 1) - 0.5), scene.steps_in(trajectory.duration)
    times = scene.time_step * np.arange(steps + 1)
    ramps = np.column_stack([np.interp(times, middles, each) for each in np.transpose(commands)])
    ramps = _from_start(ramps, commands[0], controller.rate_limit * scene.time_step)
    course = Course.of(
        first, replace(first.tools.hold(steps), controls=first.tools.controls.new_tensor(ramps[None]))
    )
    path, wanted = scene.points(course.path)[0, :, controller.point], trajectory.at(times)
    distance, if_still = (float(np.linalg.norm(each - wanted, axis=1).mean()) for each in (path, path[0]))
    return Plan(
        distance=distance,
        start_distance=if_still,
        reached=distance <= tolerance,
        moves=1,
        last_stage="",
        markers=wanted,
        scene=scene,
        course=course,
        stages={0: ActiveStage(0, if_still)},
        rig=None,
    )


def _from_start(ramps: np.ndarray, first: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """The `ramps` (S, A), caught up with from the `first` (A,) command in steps of at most `largest` (A,)."""
    rows = [first]
    for row in ramps[1:]:
        rows.append(row.clip(rows[-1] - largest, rows[-1] + largest))
    return np.array(rows)

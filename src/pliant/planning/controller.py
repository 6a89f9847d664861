"""Closed-loop (model predictive) control: predict, correct with what the cameras see, and replan."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from pliant._util.arguments import within
from pliant.data.capture.reader import View
from pliant.data.episode import Episode
from pliant.planning.arms.robot_tools import Robot
from pliant.planning.costs import Costs, Goal, as_cost_list
from pliant.planning.goals import checked_points
from pliant.planning.planner import Planner
from pliant.planning.result import ActiveStage, Plan
from pliant.planning.settings import PlannerSettings
from pliant.planning.sight import Clicks, Sight, are_views
from pliant.planning.state_correction import correct_state
from pliant.twin.twin import Twin

Observation = ArrayLike | View | Sequence[View] | None


class Controller:
    """Tracks the real object with the twin, and plans the next move from each new observation.

    Args:
        twin: A twin of any model.
        start: The first observation, with the table, the obstacles and the robot's state, as from `look` or
            `Episode.still`. None is the twin at rest.
        costs: As for `plan`. Assign to `costs` between steps to change them.
        robot: As for `plan`.
        grippers: The number of bare grippers to plan for, if more than `start` has.
        clicks: As for `look`, in the first images that it is given.
        moves: The maximum number of moves in each plan.
        settings: The other settings of `plan`.
    """

    def __init__(
        self,
        twin: Twin,
        start: Episode | None,
        costs: Costs,
        *,
        robot: Robot | None = None,
        grippers: int | None = None,
        clicks: Clicks | None = None,
        moves: int = 1,
        **settings: Any,
    ) -> None:
        self._planner = Planner(twin, start, costs, PlannerSettings(moves=moves, **settings), robot, grippers)
        self.costs = self._planner.costs[:]
        self._simulation = self._planner.first
        self._stage: ActiveStage | None = None
        self._sight = Sight.of(self._simulation.scene, clicks)
        # The last plan, and the steps of it that the simulation has been through.
        self._plan: Plan | None = None
        self._executed = 0

    @property
    def particles(self) -> np.ndarray:
        """(P, 3) m, the estimated particle positions at the last update, including occluded ones."""
        return self._simulation.particles

    @property
    def masks(self) -> Mapping[str, np.ndarray]:
        """By camera, (H, W) true on the object in the last images."""
        return self._sight.masks

    @torch.no_grad()
    def update(
        self, cloud: Observation = None, *, elapsed: float | None = None, joints: ArrayLike | None = None
    ) -> None:
        """Update the state estimate, and plan nothing. The last plan goes on.

        Args:
            cloud: A `View` from each camera, or (n, 3) m, the visible points of the object. With None the
                prediction is not corrected.
            elapsed: Seconds since the last plan began. By default the robot has executed all of it.
            joints: Where a robot's `joint_names` are. By default where the plan has them.

        Raises:
            InputError: The observation does not match the object. The controller's state is then unchanged.
        """
        points = None if cloud is None or are_views(cloud) else checked_points("cloud", cloud).reshape(-1, 3)
        elapsed = None if elapsed is None else within("elapsed", elapsed, 0, np.inf, "s")
        tools, simulation, last = self._planner.tools, self._simulation, self._plan
        executed = observed = self._executed  # steps of the last plan
        if last:
            seconds = last.time[-1] if elapsed is None else elapsed
            executed = max(executed, round(min(seconds, last.time[-1]) / last.scene.time_step))
            # Observations lag the actions by `action_delay`, so predict only as far as the cloud shows.
            delayed = (seconds - max(last.scene.model.action_delay, 0)) / last.scene.time_step
            is_at_rest = executed == last.motion.steps and not last.motion.closed[0, -1].any()
            observed = executed if is_at_rest else round(np.clip(delayed, observed, executed))
            if (self._executed, observed) == (0, last.motion.steps):
                simulation = last.course.after
            elif observed > self._executed:
                simulation = tools.resumed(simulation, last.course.between(self._executed, observed)).after
        simulation = simulation if joints is None else tools.measured(simulation, joints)
        if are_views(cloud):
            points = self._sight.cloud(cloud, tools.capsules(simulation), simulation.particles)
        if points is not None:
            predicted, simulation = simulation.particles, correct_state(simulation, points)
            if last and last.moves and executed > self._executed:
                errors = np.linalg.norm(simulation.particles - predicted, axis=1)
                self._planner.prediction_error = float(errors.mean())
        if last and executed > observed:
            simulation = tools.resumed(simulation, last.course.between(observed, executed)).after
        self._simulation, self._executed = simulation, executed
        self._stage = last.stage_at(executed) if last else None

    def step(
        self, cloud: Observation = None, *, elapsed: float | None = None, joints: ArrayLike | None = None
    ) -> Plan:
        """`update` the state estimate, with the same arguments, and plan from it.

        Returns:
            The next plan. It has no `moves` once the goal is `reached`, or if no move brings it nearer.
        """
        costs = as_cost_list(self.costs)
        self.update(cloud, elapsed=elapsed, joints=joints)
        last, remaining = self._plan, None
        if last and last.moves and self._executed < last.motion.steps:
            remaining = last.course.between(self._executed, last.motion.steps)
        old, new = (
            [each for each in given if isinstance(each, Goal)] for given in (self._planner.costs, costs)
        )
        self._planner.costs, self.costs = costs, costs[:]
        self._plan = self._planner.plan(self._simulation, self._stage if old == new else None, remaining)
        self._executed = 0
        return self._plan

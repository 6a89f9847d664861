"""Planning move by move, and stage by stage: a move is added if the whole plan stays within the limits."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.errors import DivergenceError, InputError, PliantWarning
from pliant.planning.arms.robot_tools import Robot, RobotTools
from pliant.planning.costs import Costs, Rollout, as_cost_list
from pliant.planning.mppi import Mppi
from pliant.planning.objective import PlanObjective, initial_simulation
from pliant.planning.primitives import MotionPrimitives, TrajectoryGenerator
from pliant.planning.result import ActiveStage, Plan
from pliant.planning.search import ACTUATION_SECONDS, MoveSearch
from pliant.planning.settings import MOVES_PER_STAGE, PlannerSettings, control_bounds
from pliant.planning.simulation import Simulation
from pliant.planning.tools import BareTools, Course, Effectors
from pliant.twin.action_range import ActionRange
from pliant.twin.twin import Twin

# A move must reduce the goals' cost by this fraction. Lower values give longer plans with smaller moves.
_MIN_GAIN = 0.03
# Within this many tolerances of the goal, a move in closed loop must also gain the fraction of the last
# prediction error, so that the controller does not chase noise.
_NEAR_GOAL, _GAIN_PER_ERROR = 2, 0.5
# Gaining this fraction of the goals' cost is always enough. Two moves of which the first gains nothing must.
_SUFFICIENT_GAIN = 0.3
# A stage that no move improves is done with, if this share of its distance is left at most.
_GOOD_ENOUGH = 0.5


def plan(
    twin: Twin,
    start: Episode | None,
    costs: Costs,
    *,
    robot: Robot | None = None,
    grippers: int | None = None,
    observe: int | None = None,
    progress: Callable[[float], None] | None = None,
    **settings: Any,
) -> Plan:
    """Plan a robot motion that takes the object from `start` as near to the goal as possible.

    Args:
        twin: A twin of any model.
        start: An episode whose first frames give the object, the table, the obstacles and the robot's state.
            None is the twin at rest.
        costs: A goal, or a list of goals, limits and other costs.
        robot: An `Arm`, or two, in place of the start's grippers. The plan then has their joints.
        grippers: The number of bare grippers to plan for, if more than `start` has.
        observe: The number of frames of `start` that are read. By default two, or 10 ms if that is more.
        progress: Called with the fraction of the maximum number of moves that has been planned.
        settings: See `PlannerSettings`.

    Returns:
        The best plan found. It satisfies every limit; check `reached` for the goal.
    """
    planner = Planner(twin, start, costs, PlannerSettings(**settings), robot, grippers, observe)
    found = planner.plan(planner.first, progress=progress)
    episode = found.episode
    if (
        found.moves
        and twin.actions
        and (outside := twin.actions.excesses(ActionRange.of(episode, ActionTrack(episode))))
    ):
        message = "The plan is far outside what the twin was fitted on, so expect larger errors"
        warnings.warn(f"{message}: {'; '.join(outside)}.", PliantWarning, stacklevel=2)
    return found


class _PartialPlan(NamedTuple):
    """The `course` of the moves accepted so far, and the `goal_cost` in metres that the next must reduce."""

    course: Course
    goal_cost: float


class Planner:
    """Plans from any state of one twin.

    Attributes:
        first: The simulation at the start.
        prediction_error: The mean distance in m between the last move's predicted and observed result.
    """

    def __init__(
        self,
        twin: Twin,
        start: Episode | None,
        costs: Costs,
        settings: PlannerSettings,
        robot: Robot | None = None,
        grippers: int | None = None,
        observe: int | None = None,
    ) -> None:
        self.twin, self.costs, self.settings, self.prediction_error = twin, as_cost_list(costs), settings, 0.0
        self.tools: Effectors
        if robot is None:
            self.tools, self.first = (
                BareTools(),
                initial_simulation(twin, start, self.costs, grippers, observe),
            )
        elif grippers is None:
            self.tools = hands = RobotTools(robot, twin, start, observe)
            self.first = hands.first
        else:
            raise InputError("A `robot` has its own hands. Leave out `grippers`.")
        self.objective(self.first)
        self.search = MoveSearch(twin, self.first, self.tools, settings)
        self._report: Callable[[float], None] = lambda _: None

    def objective(self, simulation: Simulation) -> PlanObjective:
        """Refuses settings that contradict this start or these goals."""
        objective = PlanObjective([*self.costs, *self.tools.limits], simulation)
        control_bounds(self.twin, simulation, self.settings.controls)
        if self.settings.release and not simulation.scene.grippers:
            raise InputError("`release` is true, and there is no gripper to let go. Leave it out.")
        if self.settings.release and any(each.held for goal in objective.goals for each in goal.stages()):
            raise InputError("`release` is true, and the goal is to be `held`. Give only one of them.")
        if self.tools.rig and not objective.max_turn_rate:
            raise InputError(
                "The angular speed limit is 0, and a robot must turn its hand to grasp. Raise it."
            )
        return objective

    @torch.no_grad()
    def plan(
        self,
        simulation: Simulation,
        stage: ActiveStage | None = None,
        remaining: Course | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Plan:
        """Add moves from a `stage` on, until the goal is reached or none helps.

        `remaining` is the last plan's unused part.
        """
        whole, tolerance = self.objective(simulation), self.settings.tolerance
        whole.check_start(simulation)
        course, moves, most = (
            Course.at(simulation),
            0,
            self.settings.moves or MOVES_PER_STAGE * whole.stage_count,
        )
        self._report = lambda share: progress((moves + share) / most) if progress else None
        stages = {0: stage or _entered(whole, 0, simulation)}
        while True:
            stage = stages[max(stages)]
            objective = whole.at_stage(stage.number)
            if moves < most and (longer := self._next_move(course, objective, None if moves else remaining)):
                course, moves = longer, moves + 1
                self._report(0)
                continue
            enough = max(tolerance, _GOOD_ENOUGH * stage.distance) if moves < most else tolerance
            if stage.number + 1 == whole.stage_count or not objective.is_reached(
                course.after.positions, enough
            ):
                break
            stages[course.motion.steps], remaining = _entered(whole, stage.number + 1, course.after), None
        course = course if moves else Course.of(simulation, simulation.tools.hold(1))
        before, after = whole.distance(course.path[0, [0, -1]]).tolist()
        return Plan(
            distance=after,
            start_distance=before,
            reached=stage.number + 1 == whole.stage_count
            and bool(whole.is_reached(course.path[:, -1], tolerance)),
            moves=moves,
            last_stage=", ".join(goal.label for goal in objective.goals if goal.label),
            markers=np.vstack([goal.markers(course.path[0, -1]) for goal in objective.goals]),
            scene=simulation.scene,
            course=course,
            stages=stages,
            rig=self.tools.rig,
        )

    def _next_move(self, course: Course, objective: PlanObjective, remaining: Course | None) -> Course | None:
        """The `course` with one more move, if any helps."""
        simulation = course.after
        current = _PartialPlan(course, objective.goal_cost(_rollout(course)))
        if not (remaining or course.motion.steps) and simulation.tools.closed.any():
            # A held object may be swinging, so compare moves with the worse of now and waiting.
            still = simulation.tools.hold(simulation.scene.steps_in(ACTUATION_SECONDS))
            waited = _extended(current, objective, lambda: Course.of(simulation, still))
            current = current._replace(goal_cost=max(current.goal_cost, waited.goal_cost if waited else 0))
        is_reached = bool(objective.is_reached(simulation.positions, self.settings.tolerance))
        longer = self._resume(current, objective, remaining) if remaining else None
        if not (longer or is_reached or current.goal_cost < self.tools.precision):
            longer = self._best_move(current, objective)
        longer = longer or self._release(current, objective, is_reached=is_reached)
        return longer.course if longer else None

    def _resume(
        self, current: _PartialPlan, objective: PlanObjective, remaining: Course
    ) -> _PartialPlan | None:
        """Keep the `remaining` course unless a move clearly beats it, or replanning would never release."""
        start, tolerance = current.course.after, self.settings.tolerance
        kept = _extended(current, objective, lambda: self.tools.resumed(start, remaining))
        if kept and objective.is_reached(kept.course.after.positions, tolerance):
            return kept
        if objective.is_reached(start.positions, tolerance):
            return None
        if not kept or kept.goal_cost > (1 + _MIN_GAIN) * current.goal_cost:
            return self._best_move(current, objective, remaining if start.tools.closed.any() else None)
        to_beat = kept.goal_cost - _MIN_GAIN * current.goal_cost
        return self._best_move(current._replace(goal_cost=to_beat), objective, remaining) or kept

    def _best_move(
        self, current: _PartialPlan, objective: PlanObjective, remaining: Course | None = None
    ) -> _PartialPlan | None:
        """`current` with the search's best move, or None if no move, nor pair of them, gains enough."""
        generator = self.search.generator(current.course.after, objective)
        if not (search := self.search.begin(generator, remaining.simulated if remaining else None)):
            return None
        is_near = current.goal_cost < _NEAR_GOAL * self.settings.tolerance
        needed = np.clip(
            _GAIN_PER_ERROR * self.prediction_error * is_near,
            _MIN_GAIN * current.goal_cost,
            _SUFFICIENT_GAIN * current.goal_cost,
        ).clip(self.tools.precision)

        def gains_enough(positions: torch.Tensor) -> bool:
            # Count the distance's gain too: a cloth that is only misplaced costs less than its distance.
            before, after = objective.distance(torch.cat([generator.simulation.positions, positions]))
            gain = current.goal_cost - objective.goal_cost(
                Rollout(generator.scene, positions[:, None], generator.simulation.tools)
            )
            return gain > _MIN_GAIN * current.goal_cost and max(gain, float(before - after)) > needed

        for candidate in self.search.refine(search, self._report):
            longer = gains_enough(candidate.positions[None]) and self._with(
                current, generator, candidate.primitive
            )
            if longer and gains_enough(longer.course.after.positions):
                return longer
        return None if remaining else self._detour(current, search)

    def _detour(self, current: _PartialPlan, search: Mppi) -> _PartialPlan | None:
        """`current` with a move that gains nothing by itself, but lets the next one gain much."""
        generator = search.generator
        # So near the goal, two moves cannot be trusted to mend what is left.
        if (
            not generator.release
            or generator.simulation.tools.closed.any()
            or current.goal_cost < max(_NEAR_GOAL * self.settings.tolerance, 4 * self.tools.precision)
        ):
            return None
        for first, goal_cost in self.search.look_ahead(search):
            is_worthwhile = goal_cost < (1 - _SUFFICIENT_GAIN) * current.goal_cost
            if is_worthwhile and (longer := self._with(current, generator, first.primitive)):
                return longer
        return None

    def _release(
        self, current: _PartialPlan, objective: PlanObjective, *, is_reached: bool
    ) -> _PartialPlan | None:
        """Open the grippers if moves end with a release, or else if a regrasp then gets nearer the goal."""
        generator = self.search.generator(current.course.after, objective)
        if not generator.simulation.tools.closed[..., : generator.scene.grippers].any():
            return None
        if generator.release:
            return self._with(current, generator, None)
        if is_reached or generator.scene.ground is None or self.settings.release is False:
            return None
        released = self._with(current, generator, None)
        return released and self._best_move(released._replace(goal_cost=current.goal_cost), objective)

    def _with(
        self, current: _PartialPlan, generator: TrajectoryGenerator, primitive: MotionPrimitives | None
    ) -> _PartialPlan | None:
        return _extended(current, generator.objective, lambda: self.tools.course(generator, primitive))


def _entered(objective: PlanObjective, index: int, simulation: Simulation) -> ActiveStage:
    return ActiveStage(index, float(objective.at_stage(index).distance(simulation.positions)))


def _rollout(course: Course) -> Rollout:
    return Rollout(course.after.scene, course.path, course.motion)


def _extended(
    current: _PartialPlan, objective: PlanObjective, move: Callable[[], Course | None]
) -> _PartialPlan | None:
    """`current` and then the `move`, or None if that cannot be made or the whole plan violates a limit."""
    try:
        later = move()
    except DivergenceError:
        return None
    if later is None or objective(rollout := _rollout(course := current.course.then(later)))[1] > 0:
        return None
    return _PartialPlan(course, objective.goal_cost(rollout))

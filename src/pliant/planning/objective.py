"""The planner's objective: the user's costs and limits, together with the default ones."""

import copy
import warnings
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pliant.data.episode import Episode
from pliant.errors import InputError, PliantWarning
from pliant.planning.costs import Cost, Costs, Effort, Goal, Limit, Rollout, as_cost_list
from pliant.planning.limits import Clearance, Obstacles, Speed, Stretch, Workspace
from pliant.planning.simulation import Simulation
from pliant.twin.twin import Twin

# Metres from the goal that count as reached.
DEFAULT_TOLERANCE = 0.01
# A goal beyond both this many metres and this many object sizes is taken to be in the wrong units or frame.
_MAX_GOAL_DISTANCE = 20.0


class PlanObjective:
    """The cost J = sum_i w_i c_i and the violation sum_j max(0, g_j) of the limits, prepared for one start.

    `Speed`, `Effort` and `Stretch` are added unless given. The start's obstacles and `Clearance` always are.

    Attributes:
        low, high: (H, 3) m, the corners of the box that each tool stays in.
        floor: (H,) m, the lowest height that the table allows each tool.
        max_speed: The tools' limit in m/s.
        max_turn_rate: Their limit in rad/s.
        obstacle_top: The height of the highest obstacle in m, or minus infinity.
    """

    def __init__(self, costs: Costs, simulation: Simulation) -> None:
        scene, terms = simulation.scene, as_cost_list(costs)
        if not scene.tool_count and (
            unused := [each for each in terms if isinstance(each, Speed | Workspace)]
        ):
            raise InputError(
                f"`{type(unused[0]).__name__}` limits grippers and clamps, and the start has only actuators. "
                "Leave it out, and limit those by `controls`."
            )
        # One gripper cannot tear a solid that lies on a table, and may have to squash it.
        is_loose_solid = scene.geometry.kind == "solid" and scene.ground is not None and scene.grippers > 0
        defaults: list[Cost] = [
            Speed(),
            Effort(),
            *([Stretch()] if scene.tool_count > is_loose_solid else []),
        ]
        terms += [each for each in defaults if not any(isinstance(given, type(each)) for given in terms)]
        if scene.start.has_obstacles:
            terms.append(Obstacles.of(scene.start, touch=scene.simulates_obstacles))
        terms, clearance = [copy.copy(each) for each in terms], Clearance()
        for cost in (*terms, clearance):
            cost.prepare(simulation)
        self.goals = [each for each in terms if isinstance(each, Goal)]
        self.limits = [each for each in (*terms, clearance) if isinstance(each, Limit)]
        self._costs = [each for each in terms if not isinstance(each, Limit)]
        self._check_goal_distance(simulation)

        self.max_speed = min(each.linear for each in terms if isinstance(each, Speed))
        self.max_turn_rate = min(each.angular for each in terms if isinstance(each, Speed))
        low, high = (np.full((scene.tool_count, 3), side * np.inf) for side in (-1, 1))
        self.floor, low[:, 2] = clearance.lowest, clearance.lowest.numpy()
        for box in (each for each in terms if isinstance(each, Workspace)):
            low, high = np.maximum(low, box.low), np.minimum(high, box.high)
        self.low, self.high = map(simulation.tools.position.new_tensor, (low, high))
        self.obstacle_top = max((each.top for each in terms if isinstance(each, Obstacles)), default=-np.inf)

    @property
    def stage_count(self) -> int:
        return max(len(goal.stages()) for goal in self.goals)

    def at_stage(self, index: int) -> Self:
        """With each goal replaced by that stage of it, or by its last."""
        staged = copy.copy(self)
        staged.goals = [copy.copy(goal.stages()[: index + 1][-1]) for goal in self.goals]
        for stage, goal in zip(staged.goals, self.goals, strict=True):
            stage.weight = goal.weight
        staged._costs = [*staged.goals, *(each for each in self._costs if not isinstance(each, Goal))]
        return staged

    def _check_goal_distance(self, simulation: Simulation) -> None:
        distance = float(self.distance(simulation.positions[:1].detach())[0])
        if distance > _MAX_GOAL_DISTANCE * max(1.0, simulation.scene.geometry.size):
            centre = ", ".join(f"{each:.2f}" for each in simulation.particles.mean(0))
            raise InputError(
                f"The goal is {distance:,.0f} m from the object, which is at ({centre}). Give the goal in "
                "metres, and a start that is in the same coordinates."
            )

    def __call__(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """The cost (B,) and the violation (B,). The violation is infinite if either is not finite."""
        cost = torch.stack([each.weight * _evaluate(each, rollout) for each in self._costs]).sum(0)
        violation = torch.stack([_evaluate(each, rollout).relu() for each in self.limits]).sum(0)
        return cost, torch.where(torch.isfinite(cost + violation), violation, torch.inf)

    def check_start(self, simulation: Simulation) -> None:
        """Refuse a start that violates a limit in one step with the robot at rest."""
        motion = simulation.tools.hold(1)
        rollout = Rollout(simulation.scene, simulation.run(motion)[0], motion)
        # Stretch is relative to the start, so only the model's drift could violate it here.
        for limit in (each for each in self.limits if not isinstance(each, Stretch)):
            if not _evaluate(limit, rollout)[0] <= 0:
                raise InputError(
                    f"The start already breaks the limit `{type(limit).__name__}`, so no plan can keep it. "
                    "Move the robot or the object, or widen the limit."
                )

    def goal_cost(self, rollout: Rollout) -> float:
        """The goals' weighted part of the first rollout's cost, in m."""
        return sum(goal.weight * float(goal(rollout)[0]) for goal in self.goals)

    def distance(self, particles: Tensor) -> Tensor:
        """(B,) m from the farthest goal, for `particles` (B, P, 3) m."""
        return torch.stack([goal.distance(particles) for goal in self.goals]).amax(0)

    def is_reached(self, particles: Tensor, tolerance: float) -> Tensor:
        """(B,) whether `particles` (B, P, 3) m are within `tolerance` m of every goal.

        This is both a plan's `reached` and the environment's `is_success`.
        """
        return torch.stack(
            [goal.distance(particles).double() <= min(tolerance, goal.tolerance) for goal in self.goals]
        ).all(0)

    def target_positions(self, particles: Tensor) -> Tensor:
        """(P, 3) m, the mean of the goals' targets, each weighted by how far it moves the particle."""
        displacements = torch.stack([goal.target_positions(particles) - particles for goal in self.goals])
        weights = displacements.norm(dim=-1, keepdim=True) + 1e-9
        return particles + (displacements * weights).sum(0) / weights.sum(0)


def initial_simulation(
    twin: Twin, start: Episode | None, costs: Costs, grippers: int | None, observe: int | None = None
) -> Simulation:
    """As `Simulation.of`, with the grippers that it adds parked above the obstacles and in the workspace."""
    simulation = Simulation.of(twin, start, observe=observe, grippers=grippers)
    scene, tools = simulation.scene, simulation.tools
    if not (scene.tool_count or tools.controls.numel()):
        raise InputError("The start has no gripper, driven point or actuator. Give `grippers` as 1 or 2.")
    objective, position = PlanObjective(costs, simulation), tools.position.clone()
    if scene.start.finger_capsules is not None and objective.obstacle_top > -np.inf:
        message = "a plan keeps only a ball about each tool centre clear of obstacles, and not the fingers."
        warnings.warn(f"{scene.start.label}: {message}", PliantWarning, stacklevel=3)
    added = slice(scene.grippers - scene.added_grippers, scene.grippers)
    position[:, :, added, 2].clamp_(min=objective.obstacle_top + 2 * scene.tool_radius.max(initial=0))
    position[:, :, added] = position.maximum(objective.low).minimum(objective.high)[:, :, added]
    return replace(simulation, tools=replace(tools, position=position))


def _evaluate(cost: Cost, rollout: Rollout) -> Tensor:
    values = torch.as_tensor(cost(rollout)).to(rollout.particles)
    if values.shape != rollout.particles.shape[:1]:
        raise InputError(
            f"`{type(cost).__name__}` gave shape {tuple(values.shape)}. Give one value for each of the "
            f"{len(rollout.particles)} rollouts."
        )
    return values

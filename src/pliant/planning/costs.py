"""The base classes of a plan's costs: goals, hard limits, and other terms to minimise."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pliant._util.arguments import within
from pliant.errors import InputError
from pliant.planning.motion import ToolMotion
from pliant.planning.scene import PlanningScene
from pliant.planning.simulation import Simulation


@dataclass(frozen=True)
class Rollout:
    """A batch of B simulated futures of T steps, which costs are evaluated on.

    Positions are in the start's coordinates, and in float64 if those are far from the origin.

    Attributes:
        scene: What does not change, such as the `time_step` in s and the `ground` height in m.
        particles: (B, T + 1, P, 3) m, the twin's P particles at the start and after each step.
        motion: The robot's motion that produced them.
    """

    scene: PlanningScene
    particles: Tensor
    motion: ToolMotion


class Cost(ABC):
    """A term of the planner's objective. Subclass it and define `__call__`.

    Combine costs with `+` or in a list, and weight one with `*`.
    """

    weight = 1.0

    @abstractmethod
    def __call__(self, rollout: Rollout) -> Tensor:
        """(B,) the cost of each rollout. A value of 1 weighs as much as 1 m of distance from the goal."""

    def prepare(self, simulation: Simulation) -> None:  # noqa: B027
        """Precompute what depends on the start. It is called on a copy of the cost before each plan."""

    def __add__(self, other: "Cost | Iterable[Cost]") -> list["Cost"]:
        return [self, *([other] if isinstance(other, Cost) else other)]

    def __radd__(self, other: Iterable["Cost"]) -> list["Cost"]:
        return [*other, self]

    def __mul__(self, factor: float) -> Self:
        weighted = copy.copy(self)
        weighted.weight = self.weight * within("weight", factor, 0, 1e6)
        return weighted

    __rmul__ = __mul__


class Goal(Cost):
    """A cost on the object's final pose. Subclass it and define `distance`.

    Attributes:
        held: Whether the goal is to be met with the grippers still closed, as when lifting.
        motions: Those among "carry", "push" and "press" that may be used to meet it. None allows all.
        label: A few words that caption it in a picture.
        tolerance: The most metres that count as reached, for a goal that is finer than the planner's.
    """

    held, label, tolerance = False, "", np.inf
    motions: tuple[str, ...] | None = None

    def stages(self) -> list["Goal"]:
        """The goals that lead to this one, once it is prepared. The last of them is this one's end."""
        return [self]

    @abstractmethod
    def distance(self, particles: Tensor) -> Tensor:
        """(B,) m, the distance from the goal of each of B poses `particles` (B, P, 3) m."""

    def __call__(self, rollout: Rollout) -> Tensor:
        return self.distance(rollout.particles[:, -1])

    def target_positions(self, particles: Tensor) -> Tensor:
        """(P, 3) m, an estimate of where `particles` (P, 3) m should go, for the initial guesses.

        By default a gradient step on the distance d: x - d grad d / max_p |grad_p d|.
        """
        with torch.enable_grad():
            positions = particles.detach().clone().requires_grad_()
            distance = self.distance(positions[None])[0]
            gradient = (
                torch.autograd.grad(distance, positions)[0] if distance.requires_grad else 0 * particles
            )
        gradient = gradient.nan_to_num()
        return particles - distance.detach() * gradient / (gradient.norm(dim=-1).max() + 1e-12)

    def routes(self, particles: Tensor) -> Iterator[tuple[int, np.ndarray]]:
        """Further initial guesses: a particle to grasp, and the points (n, 3) m to carry it through."""
        return iter(())

    def markers(self, particles: Tensor) -> np.ndarray:
        """(n, 3) m, the points that show the goal in a picture."""
        return self.target_positions(particles).double().numpy()


class Limit(Cost):
    """A hard constraint: a plan that violates it is never returned. Subclass it and define `__call__`."""

    @abstractmethod
    def __call__(self, rollout: Rollout) -> Tensor:
        """(B,) each rollout's violation, usually in metres. It is zero or negative where the limit holds."""

    def __mul__(self, factor: float) -> Self:
        raise InputError(f"`{type(self).__name__}` is a hard limit, so it has no weight. Leave that out.")

    __rmul__ = __mul__


class Effort(Cost):
    """The tools' total path length: the metres that they move, plus a third of the radians that they turn.

    Every plan has this cost with a weight of 0.015, unless you give your own, such as `2 * Effort()`.
    """

    # Small, so that it mainly breaks ties: a metre of travel costs as much as 15 mm from the goal.
    weight = 0.015

    def __call__(self, rollout: Rollout) -> Tensor:
        travel, chords = (
            (each.diff(dim=1).square().sum(-1) + 1e-12).sqrt().sum((1, 2))
            for each in (rollout.motion.position, rollout.motion.rotation)
        )
        # Between unit quaternions, a small rotation's chord is half its angle.
        return travel + 2 / 3 * chords


Costs = Cost | Iterable[Cost]


def as_cost_list(costs: Costs) -> list[Cost]:
    """The costs as a new list, checked to contain a goal and nothing but costs."""
    given = list(costs) if isinstance(costs, Iterable) and not isinstance(costs, str) else [costs]
    if invalid := [each for each in given if not isinstance(each, Cost)]:
        raise InputError(
            f"Expected costs and got {type(invalid[0]).__name__}. Give such as `GoalPoints(points)`."
        )
    if not any(isinstance(each, Goal) for each in given):
        raise InputError("The costs have no goal. Add one, such as `GoalPoints(points)`.")
    return given

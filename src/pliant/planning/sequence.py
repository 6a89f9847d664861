"""A goal of several stages, which the planner takes in order."""

import copy
from collections.abc import Iterable

import numpy as np
from torch import Tensor

from pliant.errors import InputError
from pliant.planning.costs import Goal, Rollout
from pliant.planning.simulation import Simulation

MAX_STAGES = 20


class InOrder(Goal):
    """Goals to meet one after another. Its distance is that from the last.

    Args:
        goals: The stages. One may have stages of its own.
    """

    def __init__(self, goals: Iterable[Goal]) -> None:
        self.goals = list(goals) if isinstance(goals, Iterable) else []
        if not (0 < len(self.goals) <= MAX_STAGES and all(isinstance(each, Goal) for each in self.goals)):
            raise InputError(f"Give a list of 1 to {MAX_STAGES} goals, such as `GoalPoints(points)`.")

    def prepare(self, simulation: Simulation) -> None:
        self.goals = [copy.copy(each) for each in self.goals]
        self.held = self.goals[-1].held = self.held or self.goals[-1].held
        self.tolerance = min(self.tolerance, self.goals[-1].tolerance)
        for goal in self.goals:
            goal.prepare(simulation)

    def stages(self) -> list[Goal]:
        return [stage for goal in self.goals for stage in goal.stages()]

    def __call__(self, rollout: Rollout) -> Tensor:
        return self.goals[-1](rollout)

    def distance(self, particles: Tensor) -> Tensor:
        return self.goals[-1].distance(particles)

    def target_positions(self, particles: Tensor) -> Tensor:
        return self.goals[-1].target_positions(particles)

    def markers(self, particles: Tensor) -> np.ndarray:
        return self.goals[-1].markers(particles)

"""Initial guesses for MPPI, from the goals' estimate of where each particle should go."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pliant.planning.primitives import CONTACT_TOLERANCE, KNOTS, TrajectoryGenerator
from pliant.planning.tools import ContactPose, Effectors

# Each knot's fraction of the path.
KNOT_PHASES = np.arange(1, KNOTS + 1) / KNOTS


class Guess(NamedTuple):
    """The `contacts` by gripper, all of one `kind`, and the tools' `knots` (KNOTS, H, 6)."""

    kind: int
    contacts: dict[int, ContactPose]
    knots: np.ndarray


class Heuristic(ABC):
    """What is known before any move from the generator's simulation is tried.

    Attributes:
        particles, targets: (P, 3) m, where they are and where they should go.
        distances: (P,) m between the two.
        position, closed: (H, 3) m and (H,), of the tools.
        free: The indices of the open grippers.
    """

    def __init__(self, generator: TrajectoryGenerator, tools: Effectors, targets: np.ndarray) -> None:
        self.simulation = simulation = generator.simulation
        self.scene, self.objective, self.tools = generator.scene, generator.objective, tools
        self.particles, self.targets = simulation.particles, targets
        self.distances = np.linalg.norm(targets - self.particles, axis=1)
        self.position, self.closed = (
            each[0, 0].numpy() for each in (simulation.tools.position, simulation.tools.closed)
        )
        self.free = np.flatnonzero(~self.closed[: self.scene.grippers])

    @abstractmethod
    def __iter__(self) -> Iterator[Guess]:
        """The most promising first."""

    def is_in_workspace(self, gripper: int, contact: ContactPose) -> bool:
        low, high, floor = (
            each[gripper].numpy() for each in (self.objective.low, self.objective.high, self.objective.floor)
        )
        # Being raised by the table alone does not put a contact out of reach.
        lifted = max(floor - contact.position[2], 0)
        moved = np.linalg.norm(contact.position.clip(low, high) - contact.position)
        return bool(moved <= lifted + CONTACT_TOLERANCE)

    def spread_out(self, candidates: np.ndarray, priority: np.ndarray) -> Iterator[int]:
        """The `candidates` (n,) by farthest-point sampling, weighted with their `priority` (n,)."""
        rest = self.scene.geometry.rest[candidates]
        nearest = np.full(len(candidates), self.scene.geometry.size / 2)
        while nearest.max(initial=0) > 0:
            chosen = (priority * nearest).argmax()
            nearest = np.minimum(nearest, np.linalg.norm(rest - rest[chosen], axis=1))
            yield int(candidates[chosen])

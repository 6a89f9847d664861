"""The interface between a scene's mesh and an episode's points."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pliant.data.episode import Episode
from pliant.geometry.structure import Structure
from pliant.models.batch import Observation
from pliant.solvers.projective.assembly import Assembly


class InitialMotion(NamedTuple):
    """The nodes' `positions` (B, N, 3) m and `velocities` m/s, and the observed `particles` (B, P, 3) m."""

    positions: np.ndarray
    velocities: np.ndarray
    particles: np.ndarray


class StartingActuation(NamedTuple):
    """The fitted `values` of a `Simulator`, and the controls' `responses` (B, A) as a rollout starts."""

    values: dict[str, Tensor]
    responses: Tensor


@dataclass(frozen=True, eq=False)
class PointBinding(ABC):
    """Ties the N nodes of the simulated mesh to the twin's P particles, and through those to the points.

    Attributes:
        assembly: The simulated scene.
        structure: Its nodes are the particles, and it carries the points.
    """

    assembly: Assembly
    structure: Structure

    @abstractmethod
    def mismatch(self, episode: Episode, frames: slice) -> str | None:
        """As `ObjectModel.mismatch`."""

    def has_same_points(self, episode: Episode, frames: int) -> bool:
        """As `ObjectModel.has_same_points`."""
        return True

    @abstractmethod
    def rest_episode(self, table_offset: float) -> Episode:
        """As `ObjectModel.rest_episode`. A table that the scene lacks is `table_offset` m under the mesh."""

    @abstractmethod
    def start(self, observation: Observation, actuation: StartingActuation) -> InitialMotion:
        """Estimate the motion at the last observed frame."""

    def nodes_from_particles(self, particles: np.ndarray) -> np.ndarray:
        """The nodes' positions or velocities (B, N, 3) from those of the `particles` (B, P, 3)."""
        return particles

    @abstractmethod
    def particles(self, nodes: Tensor) -> Tensor:
        """(..., P, 3) m from the mesh's `nodes` (..., N, 3) m."""

    @abstractmethod
    def carriers(self, points: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The mesh's nodes (K, k) that carry these of the episode's points, and their weights (K, k)."""

"""The simulator's states, trajectories and convergence reports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pliant.solvers.projective.contact import ObstacleTensors


@dataclass(frozen=True)
class SoftState:
    """The state between two steps.

    Attributes:
        x: (N + J, 3) the nodes and the joints, with the integrator's `history` (4, N + J, 3).
        lag: Before the first step, the age in seconds of the velocities. None after it.
        forces: N, of the contacts, to warm-start the next step.
        ground: () m, or NaN.
        actuators: Their memory, as in `pliant.solvers.actuation`.
        report: The last step's iterations, and its residual over the tolerance.
    """

    x: Tensor
    history: Tensor
    node_count: int
    lag: float | None
    forces: np.ndarray
    ground: Tensor
    obstacles: ObstacleTensors
    actuators: Tensor
    report: tuple[int, float] = (0, 0.0)

    @property
    def positions(self) -> Tensor:
        """(N, 3) m."""
        return self.x[: self.node_count]

    @property
    def velocities(self) -> Tensor:
        """(N, 3) m/s."""
        return self.history[0, : self.node_count]

    @property
    def joints(self) -> Tensor:
        """(J, 3) each link's rotation vector in rad, or its translation in m, in its parent's axes."""
        return self.x[self.node_count :]


@dataclass(frozen=True)
class Convergence:
    """For each of T steps its `iterations`, and its residual over the tolerance in `residuals`."""

    iterations: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, reports: Sequence[tuple[int, float]]) -> Self:
        return cls(np.array([each[0] for each in reports], int), np.array([each[1] for each in reports]))

    @property
    def converged(self) -> np.ndarray:
        """(T,) whether each step met the tolerance."""
        return self.residuals <= 1

    def __str__(self) -> str:
        if not len(self.iterations):
            return "No steps"
        return (
            f"{self.converged.sum()} of {len(self.iterations)} steps converged, in "
            f"{self.iterations.mean():.0f} iterations on average; "
            f"the worst residual is {self.residuals.max():.2g} times the tolerance"
        )


@dataclass(frozen=True)
class Trajectory:
    """What follows each of T steps, and the last `state`.

    Attributes:
        positions: (T, N, 3) m.
        joints: (T, J, 3), as in a state.
        obstacles: (T, O, 4, 3) their poses.
    """

    positions: Tensor
    joints: Tensor
    obstacles: Tensor
    state: SoftState
    convergence: Convergence

    @classmethod
    def of(cls, states: Iterable[SoftState]) -> Self:
        """From one or more `states`, of which it keeps only the last whole."""
        path, poses, reports = [], [], []
        for state in states:
            path.append(state.x)
            poses.append(state.obstacles.poses)
            reports.append(state.report)
        positions, joints = torch.stack(path).tensor_split([state.node_count], 1)
        return cls(positions, joints, torch.stack(poses), state, Convergence.of(reports))

"""The state of the `softbody` model."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pliant.models.batch import Batched, State
from pliant.models.common.grasp_anchors import Anchors
from pliant.solvers.projective.contact import ObstacleTensors
from pliant.solvers.projective.results import SoftState


@dataclass(frozen=True)
class SoftGraspState(Batched):
    """What each of G grippers holds of the mesh's N nodes.

    Attributes:
        anchors: Those of the nodes.
        waiting: (B, G) true for one that holds something, or has not come clear of the mesh since it did or
            since the start. Its ball is then smaller, or absent.
        radius: (B, G) m as a pusher, NaN where it is not given.
    """

    anchors: Anchors
    waiting: Tensor
    radius: Tensor


@dataclass(frozen=True)
class SolverState(Batched):
    """A batch of the solver's `SoftState`, with a `lag` of NaN for None."""

    x: Tensor
    history: Tensor
    lag: Tensor
    forces: Tensor
    ground: Tensor
    actuators: Tensor
    poses: Tensor
    sizes: Tensor

    @classmethod
    def of(cls, state: SoftState) -> Self:
        """A batch of one."""
        lag = state.x.new_tensor(math.nan if state.lag is None else state.lag)
        fields = (
            state.x,
            state.history,
            lag,
            torch.from_numpy(state.forces),
            state.ground,
            state.actuators,
            *state.obstacles,
        )
        return cls(*(each[None] for each in fields))

    def first(self, node_count: int) -> SoftState:
        """The state of the first rollout, as the solver takes it."""
        x, history, lag, forces, ground, actuators, *obstacles = (each[0] for each in vars(self).values())
        age = None if lag.isnan() else lag.item()
        return SoftState(
            x, history, node_count, age, forces.numpy(), ground, ObstacleTensors(*obstacles), actuators
        )


@dataclass(frozen=True)
class SoftBodyState(State):
    """The motion of the mesh's N nodes, and the P particles that they carry.

    Attributes:
        solver_state: The solver's state.
        grasp: What the grippers hold.
        particles: (B, P, 3) m.
        offsets: (B, P, 3) m to those from their points on the mesh, fixed at the start.
        added_mass: (B, N) kg of loads.
    """

    solver_state: SolverState
    grasp: SoftGraspState
    particles: Tensor
    offsets: Tensor
    added_mass: Tensor

    @property
    def positions(self) -> Tensor:
        return self.particles

    def advanced(self, state: SoftState, grasp: SoftGraspState, particles: Tensor) -> Self:
        return replace(self, solver_state=SolverState.of(state), grasp=grasp, particles=particles)

"""The state of the `residual` model."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pliant.models.batch import Batched, State
from pliant.models.residual.network import Memory
from pliant.models.springs.state import SpringState


@dataclass(frozen=True)
class Stillness(Batched):
    """For how many `runs` (B, 1, 1) of the network the holds have stayed near `holds` (B, P, 4)."""

    holds: Tensor
    runs: Tensor

    def after(self, holds: Tensor, tolerance: float) -> Self:
        """One run later. A grasp, a release or a move of over `tolerance` metres starts the count anew."""
        moved = (holds.detach() - self.holds).abs().amax((1, 2), keepdim=True) > tolerance
        return type(self)(torch.where(moved, holds.detach(), self.holds), (self.runs + 1) * ~moved)


@dataclass(frozen=True)
class ResidualState(State):
    """Attributes:
    view: (B, 3, 3) the axes that the network sees the scene in, as rows.
    earlier: (B, P, 3) m, the backbone's nodes when the network last ran.
    push: (B, P, 3) that it gave then, as a share of the bound.
    shifts: (B, 2, P, 3) m from the nodes to the particles, then and at its next run.
    phase: The steps since then, or zero before its first run.
    period: The steps between runs.
    """

    physics: SpringState
    memory: Memory
    stillness: Stillness
    view: Tensor
    earlier: Tensor
    push: Tensor
    shifts: Tensor
    phase: int
    period: int

    @property
    def positions(self) -> Tensor:
        return self.physics.positions + self.shifts_after(self.phase - 1, 1)[:, 0]

    def shifts_after(self, done: int, steps: int) -> Tensor:
        """(B, steps, P, 3) m, after each of the steps that follow the interval's first `done`."""
        share = (
            torch.arange(done + 1, done + steps + 1, dtype=self.shifts.dtype, device=self.shifts.device)
            / self.period
        )
        return torch.lerp(self.shifts[:, :1], self.shifts[:, 1:], share[:, None, None])

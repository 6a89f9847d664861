"""The robot's motion: the poses of its tools and the controls of its actuators over time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.geometry import quaternions as q
from pliant.models.batch import Batched


@dataclass(frozen=True)
class ToolMotion(Batched):
    """A batch of B trajectories of H tools and A actuators, sampled at the T + 1 boundaries of T time steps.

    The tools are the grippers, followed by the clamps that driven points form. Clamps are always closed.

    Attributes:
        position: (B, T + 1, H, 3) m.
        rotation: (B, T + 1, H, 4) quaternions, world from tool.
        closed: (B, T + 1, H), during the step that starts at the sample.
        controls: (B, T + 1, A).
    """

    position: Tensor
    rotation: Tensor
    closed: Tensor
    controls: Tensor

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join motions in time. Each part's first sample replaces the last one of the part before."""
        fields = zip(*(vars(each).values() for each in parts), strict=True)
        return cls(
            *(torch.cat([*(each[:, :-1] for each in tensors[:-1]), tensors[-1]], 1) for tensors in fields)
        )

    @property
    def steps(self) -> int:
        return self.position.shape[1] - 1

    def between(self, start: int, stop: int) -> Self:
        """The samples from `start` to `stop`, inclusive."""
        return self.map(lambda tensor: tensor[:, start : stop + 1])

    def hold(self, steps: int = 0) -> Self:
        """The last sample, held for `steps` steps."""
        return self.map(lambda tensor: tensor[:, -1:].expand(-1, steps + 1, *tensor.shape[2:]))

    def move_linearly(self, shift: Tensor, turn: Tensor, steps: int) -> Self:
        """From the last sample at a constant rate, by `shift` (B, H, 3) m and a yaw of `turn` (B, H) rad."""
        fractions = torch.linspace(0, 1, steps + 1)[:, None].to(shift)
        shifts, turns = (
            each[:, None] * fractions[..., None] for each in (shift, pad(turn[..., None], (2, 0)))
        )
        return self.hold(steps).displaced(shifts, turns)

    def displaced(self, shifts: Tensor, turns: Tensor) -> Self:
        """Translated by `shifts` (B, T + 1, H, 3) m, and turned by rotation vectors in the world's axes."""
        rotation = q.compose(q.from_rotation_vector(turns), self.rotation)
        return replace(self, position=self.position + shifts, rotation=rotation)

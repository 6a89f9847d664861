"""Grippers and driven points as one kind of tool, and their motion during a step."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.geometry import quaternions as q
from pliant.models.batch import Actions, Batched
from pliant.models.particle_grid.scales import Scales
from pliant.models.particle_grid.state import ParticleState

# In cells. Far pushers are faded out, or the network would attribute any correlated motion to them.
_FADE_START, _FADE_END = 2.0, 4.0


@dataclass(frozen=True)
class Tools(Batched):
    """The motion of H tools during one step. A scene with none gets one that neither holds nor pushes.

    Attributes:
        position: (B, H, 3) m, at its start.
        velocity: (B, H, 3) m/s.
        spin: (B, H, 3, 3) 1/s, the angular velocity as a matrix: an offset, as a row, times it is a velocity.
        radius: (B, H) m.
        holding: (B, H) from zero for a tool that holds nothing to one for a firm grasp.
        near: (B, H) one for a gripper that is near the object, fading to zero as it leaves.
        held: (B, H) the particle that each holds most firmly. It means nothing for one that holds none.
    """

    position: Tensor
    velocity: Tensor
    spin: Tensor
    radius: Tensor
    holding: Tensor
    near: Tensor
    held: Tensor

    @property
    def pushing(self) -> Tensor:
        """(B, H) as `near`, but only for a gripper that holds nothing."""
        return (1 - self.holding) * self.near

    def in_frame(self, origin: Tensor, axes: Tensor) -> Self:
        """The same tools relative to `origin` (B, 1, 3) m, in `axes` (B, 3, 3) as rows."""
        spin = axes[:, None] @ self.spin @ axes.mT[:, None]
        return replace(
            self, position=(self.position - origin) @ axes.mT, velocity=self.velocity @ axes.mT, spin=spin
        )


def tools_during(state: ParticleState, actions: Actions, step: int, scales: Scales, radius: Tensor) -> Tools:
    """The tools during `step`. `radius` () m is that of a gripper which has none given."""
    now, driven, dt = slice(step, step + 2), len(actions.driven), scales.time_step
    positions = torch.cat([actions.gripper_position[:, now], actions.driven_position[:, now]], 2)
    before, after = positions.unbind(1)
    first, second = q.axes(actions.gripper_rotation[:, now]).unbind(1)
    spin = pad((first.mT @ second - torch.eye(3, device=first.device)) / dt, (0, 0, 0, 0, 0, driven))
    radii = pad(torch.where(state.gripper_radius.isnan(), radius, state.gripper_radius), (0, driven))
    distances = (state.particles[:, :, None] - after[:, None]).norm(dim=-1)
    gaps = (distances.where(state.present > 0, torch.inf).amin(1) - radii) / scales.cell
    near = pad(((_FADE_END - gaps) / (_FADE_END - _FADE_START)).clamp(0, 1)[:, : first.shape[1]], (0, driven))
    holding, held = state.grasp.weights.amax(2), state.grasp.weights.argmax(2)
    tools = Tools(before, (after - before) / dt, spin, radii, holding, near, held)
    return tools if before.shape[1] else tools.map(lambda part: part.new_zeros(len(part), 1, *part.shape[2:]))

"""Grippers as attachments: closing fixes a region of nodes to the tool until it opens."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pliant.models.batch import Actions
from pliant.models.springs.state import Grips, SpringState
from pliant.physics import quaternions as q


class Grippers(nn.Module):
    """Each gripper's region: an ellipsoid in its own axes, with its `centre` counted in node spacings.

    Grippers past those that the twin was fitted with take the last one's region.
    """

    def __init__(self, count: int, spacing: float) -> None:
        super().__init__()
        self.spacing = spacing
        self.centre = nn.Parameter(torch.zeros(max(count, 1), 3))
        self.log_radii = nn.Parameter(torch.full((max(count, 1), 3), float(np.log(0.75 * spacing))))

    def constrain(self) -> None:
        self.log_radii.clamp_(float(np.log(0.1 * self.spacing)), float(np.log(30 * self.spacing)))

    def regrip(self, state: SpringState, actions: Actions) -> Grips:
        """The grips for the first step of `actions`."""
        old, closed = state.grips, actions.gripper_closed[:, 0]
        if torch.equal(old.closed, closed):
            return old
        gripper_from_world = q.inverse(actions.gripper_rotation[:, 0, :, None])
        offsets = q.rotate(
            gripper_from_world, state.positions[:, None] - actions.gripper_position[:, 0, :, None]
        )
        frames = q.compose(gripper_from_world, state.frames[:, None]) if state.frames.numel() else old.frames
        closing = (closed & ~old.closed)[..., None]
        return Grips(
            closed=closed,
            held=torch.where(closing, self._region(offsets.detach()), old.held & closed[..., None]),
            offsets=torch.where(closing[..., None], offsets, old.offsets),
            frames=torch.where(closing[..., None], frames, old.frames),
        )

    def _region(self, offsets: Tensor) -> Tensor:
        """(B, G, P) which nodes at `offsets` (B, G, P, 3) m are grasped."""
        own = torch.arange(offsets.shape[1]).clamp(max=len(self.centre) - 1)
        from_centre = offsets - self.centre.detach()[own, None] * self.spacing
        radii = self.log_radii.detach()[own, None].exp()
        reach = (from_centre / radii).norm(dim=-1)
        # A grasp between two nodes takes the nearer one, and a grasp in the air takes nothing.
        within_a_step = (from_centre / (radii + self.spacing)).norm(dim=-1) <= 1
        return (reach <= 1) | (within_a_step & (reach == reach.amin(-1, keepdim=True)))


def open_grips(batch: int, grippers: int, nodes: int, dtype: torch.dtype) -> Grips:
    """Nothing held."""
    shape = (batch, grippers, nodes)
    closed, held = torch.zeros(shape[:2], dtype=torch.bool), torch.zeros(shape, dtype=torch.bool)
    return Grips(closed, held, torch.zeros((*shape, 3), dtype=dtype), torch.zeros((*shape, 4), dtype=dtype))


def grip_changes(actions: Actions) -> Sequence[int]:
    """The steps at which any gripper of any rollout has just closed or opened."""
    closed = actions.gripper_closed.numpy()[:, :-1]
    return (np.flatnonzero((closed[:, 1:] != closed[:, :-1]).any((0, 2))) + 1).tolist() if closed.size else []


def grip_targets(grips: Grips, actions: Actions, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The solver's holds (B, T, H, 4) and frame holds (B, T, H, 5) on `nodes` (H,).

    A node in two grippers follows the later one.
    """
    held = grips.held[:, :, nodes]
    holder = (held * torch.arange(1, held.shape[1] + 1)[:, None]).argmax(1)
    rollouts = torch.arange(len(held))[:, None]
    position = actions.gripper_position[rollouts, 1:, holder].transpose(1, 2)
    rotation = actions.gripper_rotation[rollouts, 1:, holder].transpose(1, 2)
    switch = held.any(1).to(position)[:, None, :, None].expand(-1, actions.steps, -1, -1)
    target = position + q.rotate(rotation, grips.offsets[rollouts, holder, nodes][:, None])
    frame = q.compose(rotation, grips.frames[rollouts, holder, nodes][:, None])
    return torch.cat([switch, target], -1), torch.cat([switch, frame], -1)

"""Where a gripper's fingers are: capsules in its own axes, interpolated by its opening."""

from typing import NamedTuple

import torch
from torch import Tensor

from pliant.geometry import quaternions as q
from pliant.models.batch import Actions


class Jaws(NamedTuple):
    """Where the fingertips of G grippers are, in the grippers' axes. All are (B, G, 3).

    Attributes:
        axis: True for the one along which they close.
        middle: Metres, midway between their outer faces, and `half_width` from there to either.
    """

    axis: Tensor
    middle: Tensor
    half_width: Tensor


def jaws_at(capsules: Tensor, openings: Tensor, opening: Tensor) -> Jaws | None:
    """At an `opening` (B, G) m, for `capsules` and `openings` as in `finger_ends`. None with no fingers."""
    if not capsules.numel() or openings.shape[2] < 2:
        return None
    ends, shut, widest = _local_ends(
        capsules, openings, torch.stack([opening, openings[..., 0], openings[..., -1]], 1)
    ).unbind(1)
    travel = (widest - shut).abs().amax(2)
    radius = capsules[:, :, 0, :, 6].amax(-1, keepdim=True)
    # The tips are the ends that are about as near to the tool centre as any, when the fingers are shut.
    distance = shut.norm(dim=-1, keepdim=True)
    is_tip = distance <= distance.amin(2, keepdim=True) + 2 * radius[..., None]
    low, high = ends.where(is_tip, torch.inf).amin(2), ends.where(is_tip, -torch.inf).amax(2)
    axis = (travel.argmax(-1, keepdim=True) == torch.arange(3)) & (travel > 0)
    return Jaws(axis, (low + high) / 2, (high - low) / 2 + radius)


def opening_at_closing(openings: Tensor, actions: Actions, was_closed: Tensor, earlier: Tensor) -> Tensor:
    """(B, G) m, the widest at which each gripper closes in `actions`, or at which it had, `earlier` (B, G).

    That counts if it `was_closed` (B, G). Fingers whose opening is not recorded close from their widest.
    """
    closed = torch.cat([was_closed[:, None], actions.gripper_closed[:, :-1]], 1)
    opening = openings[:, None, :, -1]
    if actions.gripper_opening is not None:
        opening = opening.where(actions.gripper_opening.isnan(), actions.gripper_opening)[:, :-1]
    return (opening * (closed[:, 1:] & ~closed[:, :-1])).amax(1).maximum(earlier * was_closed).detach()


def finger_ends(capsules: Tensor, openings: Tensor, actions: Actions) -> tuple[Tensor, Tensor]:
    """The capsules' ends (B, T + 1, 2 G K, 3) m in the world, and their radii (B, 2 G K) m.

    `capsules` (B, G, M, K, 7) are given at M rising `openings` (B, G, M) m. Where `actions` have no opening,
    a closed gripper has the first of those and an open one the last.
    """
    position = actions.gripper_position
    if not capsules.numel():
        return position[:, :, :0], position.new_zeros(len(position), 0)
    opening = torch.where(actions.gripper_closed, openings[:, None, :, 0], openings[:, None, :, -1])
    if actions.gripper_opening is not None:
        opening = torch.where(actions.gripper_opening.isnan(), opening, actions.gripper_opening)
    local = _local_ends(capsules, openings, opening)
    world = position[:, :, :, None] + q.rotate(actions.gripper_rotation[:, :, :, None], local)
    return world.flatten(2, 3), capsules[:, :, 0, :, 6].flatten(1).repeat_interleave(2, 1)


def _local_ends(capsules: Tensor, openings: Tensor, opening: Tensor) -> Tensor:
    """(B, T, G, 2 K, 3) m in the grippers' axes, at each `opening` (B, T, G) m."""
    # Piecewise-linear interpolation, as the first shape plus a ramp for each interval.
    lower, widths = openings[:, None, :, :-1], openings.diff()[:, None].clamp(min=1e-9)
    ramps = ((opening[..., None] - lower) / widths).clamp(0, 1)
    ends = capsules[..., :6].unflatten(-1, (2, 3)).flatten(3, 4)
    return ends[:, None, :, 0] + (ramps[..., None, None] * ends.diff(dim=2)[:, None]).sum(3)

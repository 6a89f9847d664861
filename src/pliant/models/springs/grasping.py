"""The grippers' anchors at the start of a run of the solver, which from then on keeps them itself."""

from dataclasses import replace

import torch
from torch import Tensor

from pliant.geometry import quaternions as q
from pliant.models.batch import Actions
from pliant.models.common.fingers import opening_at_closing
from pliant.models.common.grasp import GraspModel
from pliant.models.springs.state import GraspState, SpringState

# A tool whose centre starts nearer to a node than this share of its radius has the object between its
# fingers. One that is less deep may be pushing already.
_DEEP = 0.6


def empty_grasp(batch: int, grippers: int, nodes: int, dtype: torch.dtype) -> GraspState:
    """The grasp before the first step."""
    closed = torch.zeros(batch, grippers, dtype=torch.bool)
    anchors = torch.zeros(batch, grippers, nodes, 8, dtype=dtype)
    return GraspState(closed, anchors, anchors.new_zeros(batch, grippers), is_new=True)


def grasp_at_start(
    model: GraspModel, state: SpringState, actions: Actions, tool_radius: Tensor
) -> GraspState:
    """The state's grasp, with new anchors for the grippers that close in the first step of `actions`.

    `tool_radius` (B, G) m is the distance from a tool's centre at which it touches a node.
    """
    grasp, scene = state.grasp, state.surroundings
    if scene.finger_capsules.numel():
        grasp = replace(
            grasp, opening=opening_at_closing(scene.finger_openings, actions, grasp.closed, grasp.opening)
        )
    closing = actions.gripper_closed[:, 0] & ~grasp.closed
    if not (closing.any() or (grasp.is_new and closing.numel())):
        return grasp
    offsets = state.positions[:, None] - actions.gripper_position[:, 0, :, None]
    poses, is_between = grasp.anchors[..., :7], grasp.anchors[..., 7:]
    if closing.any():
        gripper_from_world = q.inverse(actions.gripper_rotation[:, 0, :, None])
        positions = model.initial_anchors(q.rotate(gripper_from_world, offsets))
        frames = (
            q.compose(gripper_from_world, state.frames[:, None]) if state.frames.numel() else poses[..., 3:]
        )
        poses = torch.where(closing[..., None, None], torch.cat([positions, frames], -1), poses)
    if grasp.is_new:
        is_deep = offsets.detach().norm(dim=-1).amin(-1) < _DEEP * tool_radius
        is_between = is_deep[..., None, None].expand_as(is_between).to(poses)
    return GraspState(grasp.closed, torch.cat([poses, is_between], -1), grasp.opening)

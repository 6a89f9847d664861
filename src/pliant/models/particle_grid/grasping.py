"""The grasp of `pliant.models.common.grasp_anchors` on particles that have velocities and no masses.

A gripper with the weight w on a particle removes that share of the particle's distance from its anchor in
each step. There are no forces, so it lets go only of material that is pulled out of its region. Driven points
go exactly where they must.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.geometry import quaternions as q
from pliant.models.batch import Actions
from pliant.models.common.grasp_anchors import Anchors, Pads, point_holds
from pliant.models.particle_grid.state import ParticleGrasp, ParticleState


def grasp_during(state: ParticleState, actions: Actions, step: int, pads: Pads) -> ParticleGrasp:
    """The grasp during `step`, with new anchors for the grippers that have just closed."""
    grippers, driven = actions.gripper_closed.shape[2], actions.driven
    closed = pad(actions.gripper_closed[:, step], (0, len(driven)), value=True)
    anchors = state.grasp.anchors.switched(closed, _in_tool_axes(state.particles, actions, step))
    of_grippers = Anchors(closed[:, :grippers], anchors.values[:, :grippers])
    weights = point_holds(pads, of_grippers, counts=state.present.mT)
    is_driven = torch.tensor(driven)[:, None] == torch.arange(weights.shape[2])
    return ParticleGrasp(anchors, torch.cat([weights, is_driven.to(weights).expand(len(weights), -1, -1)], 1))


def apply_grasp(
    state: ParticleState, actions: Actions, step: int, pads: Pads, free: Tensor
) -> tuple[Tensor, ParticleGrasp]:
    """The positions (B, P, 3) m and the grasp after `step`, from where the particles would be if `free`."""
    grasp, grippers, positions = state.grasp, actions.gripper_closed.shape[2], free
    weights = grasp.weights[:, :grippers]
    # On a GPU this shortcut would cost a wait for the device.
    if grippers and (not weights.is_cpu or weights.any()):
        anchors = Anchors(grasp.anchors.closed[:, :grippers], grasp.anchors.values[:, :grippers])
        axes = q.axes(actions.gripper_rotation[:, step + 1])
        targets = actions.gripper_position[:, step + 1, :, None] + anchors.positions @ axes
        moves = weights[..., None] * (targets - free[:, None])
        positions = free + moves.sum(1) / weights.sum(1).clamp(min=1)[..., None]
        present = _in_tool_axes(positions, actions, step + 1)[:, :grippers]
        slipped = anchors.slipped(pads, present, anchors.positions - present, weights).values
        values = torch.cat([slipped, grasp.anchors.values[:, grippers:]], 1)
        grasp = ParticleGrasp(Anchors(grasp.anchors.closed, values), grasp.weights)
    if actions.driven:
        driven = torch.tensor(actions.driven, device=free.device)
        positions = positions.index_copy(1, driven, actions.driven_position[:, step + 1])
    return positions, grasp


def _in_tool_axes(particles: Tensor, actions: Actions, sample: int) -> Tensor:
    """(B, H, P, 3) m, the `particles` (B, P, 3) m as each tool sees them at that `sample` of the actions."""
    from_grippers = particles[:, None] - actions.gripper_position[:, sample, :, None]
    from_driven = particles[:, None] - actions.driven_position[:, sample, :, None]
    return torch.cat([from_grippers @ q.axes(actions.gripper_rotation[:, sample]).mT, from_driven], 1)

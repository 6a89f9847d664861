"""Grid velocity editing: imposes the pushers, the table and the grasps on the network's velocities."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pliant.models.common.vectors import length
from pliant.models.particle_grid.features import heights
from pliant.models.particle_grid.scales import Scales
from pliant.models.particle_grid.tools import Tools

# In cells, the width over which a tool's region fades out, which gives its size a gradient.
_FADE_WIDTH = 0.15


class VelocityEditing(nn.Module):
    """Three edits of a grid node's velocity u, in this order.

        pushers   u += m n max(0, (v - u) . n)
        table     u_z += p,  u_xy *= max(0, 1 - mu p / |u_xy|),  with p = max(0, -height / dt - u_z)
        grasps    u += m (v + w x r - u)

    A tool has the velocity v and the angular velocity w. The node is at r from it, in the direction n. The
    mask m falls from one to zero at a learned distance from the tool's surface. A height under the table
    counts as zero.

    Attributes:
        log_friction: () of mu, Coulomb's coefficient on the table.
        log_grasp: () of that distance in cells, for a tool that holds something.
        log_push: () likewise, for one that pushes.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_friction = nn.Parameter(torch.tensor(math.log(0.3)))
        self.log_grasp = nn.Parameter(torch.tensor(math.log(0.5)))
        self.log_push = nn.Parameter(torch.tensor(math.log(0.5)))

    def forward(
        self, positions: Tensor, velocities: Tensor, ground: Tensor, tools: Tools, scales: Scales
    ) -> Tensor:
        """Edit `velocities` (M, 3) m/s at `positions` (M, 3) m, each with its `ground` (M,) m and `tools`."""
        offsets = positions[:, None] - tools.position
        distances = length(offsets)
        gaps, normals = (distances - tools.radius[..., None]) / scales.cell, offsets / distances
        approach = ((tools.velocity - velocities[:, None]) * normals).sum(-1, keepdim=True).relu()
        push_mask = ((self.log_push.exp() - gaps) / _FADE_WIDTH).sigmoid() * tools.near[..., None]
        velocities = velocities + (normals * (approach * push_mask)).sum(1)

        horizontal, vertical = velocities.split([2, 1], -1)
        impulse = (-heights(ground[:, None], positions[:, 2:]).relu() / scales.time_step - vertical).relu()
        kept = (1 - self.log_friction.exp() * impulse / (length(horizontal) + 1e-3)).relu()
        velocities = pad(horizontal * kept, (0, 1)) + pad(vertical + impulse, (2, 0))

        grasp_mask = ((self.log_grasp.exp() - gaps) / _FADE_WIDTH).sigmoid() * tools.holding[..., None]
        rigid = tools.velocity + (offsets[..., None] * tools.spin).sum(-2)
        return velocities + (grasp_mask * (rigid - velocities[:, None])).sum(1) / grasp_mask.sum(1).clamp(
            min=1
        )

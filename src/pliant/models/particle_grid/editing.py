"""What the table and the tools make of the field's velocities."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pliant.models.particle_grid.features import heights, length
from pliant.models.particle_grid.scales import Scales
from pliant.models.particle_grid.tools import Tools

# In cells, the width over which a tool's region fades out, which gives its size a gradient.
_EDGE = 0.15


class Editing(nn.Module):
    """Attributes:
    log_friction: () on the table.
    log_grasp: () of the cells beyond a tool's radius within which it carries nodes.
    log_push: () likewise, within which it pushes them.
    """

    def __init__(self, scales: Scales) -> None:
        super().__init__()
        self._cell, self._step = scales.cell, scales.time_step
        self.log_friction = nn.Parameter(torch.tensor(math.log(0.3)))
        self.log_grasp = nn.Parameter(torch.tensor(math.log(0.5)))
        self.log_push = nn.Parameter(torch.tensor(math.log(0.5)))

    def forward(self, places: Tensor, velocities: Tensor, ground: Tensor, tools: Tools) -> Tensor:
        """(M, 3) m/s at `places` (M, 3) m, each with its own `ground` (M,) m and `tools`."""
        offsets = places[:, None] - tools.position
        distances = length(offsets)
        beyond, outward = (distances - tools.radius[..., None]) / self._cell, offsets / distances
        closing = ((tools.velocity - velocities[:, None]) * outward).sum(-1, keepdim=True).relu()
        pushed = ((self.log_push.exp() - beyond) / _EDGE).sigmoid() * tools.pushing[..., None]
        velocities = velocities + (outward * (closing * pushed)).sum(1)

        slide, rise = velocities.split([2, 1], -1)
        stopped = (-heights(ground[:, None], places[:, 2:]).relu() / self._step - rise).relu()
        kept = (1 - self.log_friction.exp() * stopped / (length(slide) + 1e-3)).relu()
        velocities = pad(slide * kept, (0, 1)) + pad(rise + stopped, (2, 0))

        carried = ((self.log_grasp.exp() - beyond) / _EDGE).sigmoid() * tools.holding[..., None]
        rigid = tools.velocity + (offsets[..., None] * tools.turn).sum(-2)
        return velocities + (carried * (rigid - velocities[:, None])).sum(1) / carried.sum(1).clamp(min=1)

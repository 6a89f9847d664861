"""A round rope rolls sideways on the table, and all of it at once, since it resists twist.

Friction on clusters that only slide would pin the far end. So a rope has one more state, its rolling speed v.
A cluster with the ground contact c and the horizontal normal n to the rope rolls by c v n dt, and the decoder
gives only the rest of its move. That slip s is what turns the rope:

    v <- mean_i [keep_i v + drive_i c_i (s_i . n_i) / dt],

where the network gives `keep` and `drive`. With no drive the rope only slides, as a flat one does.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from pliant.geometry.neighbour_lists import at_neighbours
from pliant.models.common.vectors import length, perpendicular
from pliant.models.splat_graph.forces import ground_contact
from pliant.models.splat_graph.hierarchy import NEAR_NEIGHBOURS
from pliant.models.splat_graph.network import NODE_WIDTH
from pliant.models.splat_graph.state import SplatState

# A push makes only a few clusters slip, so their mean needs a gain of more than one.
_MAX_DRIVE = 4.0


class Wheels(NamedTuple):
    """The K clusters of a rope at the start of a step.

    Attributes:
        speed: (B, 1, 1) m/s, v.
        contact: (B, K, 1) c, from one on the table to zero in the air.
        normals: (B, K, 3) n, all to the same side of the rope.
    """

    speed: Tensor
    contact: Tensor
    normals: Tensor

    @classmethod
    def of(cls, state: SplatState) -> Self | None:
        """None for an object that does not roll."""
        if state.rolling_speed is None:
            return None
        level, centres = state.graph.fine, state.centres.detach()
        # The tangent is the slope of the position along the arc from one end, so it never flips.
        end = level.geodesics.amax(2, keepdim=True).argmax(1, keepdim=True)
        arc_lengths = level.geodesics.take_along_dim(end, 2)
        own = torch.cat([arc_lengths, centres], -1)
        to_near = at_neighbours(own, level.neighbours[..., :NEAR_NEIGHBOURS]) - own[:, :, None]
        tangents = (to_near[..., :1] * to_near[..., 1:]).sum(2)
        contact = ground_contact(centres[..., 2:] - state.graph.floor[..., None], level.spacing)
        return cls(state.rolling_speed, contact, perpendicular(tangents / length(tangents)))

    @property
    def velocities(self) -> Tensor:
        """(B, K, 3) m/s, from rolling alone."""
        return self.speed * self.contact * self.normals

    def sideways(self, velocities: Tensor) -> Tensor:
        """(B, K, 1) c (velocities . n)."""
        return self.contact * (velocities * self.normals).sum(-1, keepdim=True)


class Rolling(nn.Module):
    """The update of v, with a linear layer from the clusters' codes to the logits of `keep` and `drive`."""

    def __init__(self) -> None:
        super().__init__()
        self.gains = nn.Linear(NODE_WIDTH, 2)
        self.gains.weight.data.zero_()
        self.gains.bias.data.zero_()

    def forward(self, wheels: Wheels, codes: Tensor, velocities: Tensor) -> Tensor:
        """(B, 1, 1) m/s after a step in which the clusters had these `velocities` (B, K, 3) m/s."""
        keep, drive = self.gains(codes).sigmoid().split(1, -1)
        slip = wheels.sideways(velocities - wheels.velocities)
        speed = (keep * wheels.speed + _MAX_DRIVE * drive * slip).mean(1, keepdim=True)
        # No faster than what drives it. A rope that is held taut would otherwise rock ever harder.
        fastest = wheels.sideways(velocities).abs().amax(1, keepdim=True)
        return speed.clamp(-fastest, fastest)

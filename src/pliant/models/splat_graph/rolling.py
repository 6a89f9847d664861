"""A round rope rolls sideways on the table, and all of it at once, since it resists twist.

Friction on clusters that only slide would pin the far end. So a rope has one more state, its rolling speed v.
A cluster with the ground contact c and the horizontal normal n to the rope rolls by c v n dt, and the decoder
gives only the rest of its move. That slip, at the velocity s, is what turns the rope:

    v <- mean_i [keep_i v + drive_i c_i (s_i . n_i)],    up to the fastest cluster's sideways speed,

where the network gives `keep` and `drive`. With no drive the rope only slides, as a flat one does. This moves
the clusters' centres. How their Gaussians turn is learned apart from it, in `rotations.py`.
"""

from dataclasses import replace
from typing import NamedTuple, Self

from torch import Tensor, nn

from pliant.models.common.vectors import length, perpendicular
from pliant.models.splat_graph.forces import ground_contact
from pliant.models.splat_graph.hierarchy import Hierarchy, tangent_weights
from pliant.models.splat_graph.network import NODE_WIDTH
from pliant.models.splat_graph.state import RollingState, SplatState

# A push makes only a few clusters slip, so their mean needs a gain of more than one.
_MAX_DRIVE = 4.0


def not_yet_rolling(hierarchy: Hierarchy, like: Tensor) -> RollingState | None:
    """A batch of one, with the type and device of `like`. None for a loop, which only slides."""
    centres = hierarchy.centres
    weights = tangent_weights(centres, hierarchy.spacing)
    tangents = weights @ centres
    # The two ways round a loop meet head on, so it has no one side to roll to.
    if (tangents @ tangents.T)[weights != 0].min() < 0:
        return None
    return RollingState(like.new_zeros(1, 1, 1), like.new_tensor(weights)[None])


class Wheels(NamedTuple):
    """The K clusters of a rope at the start of a step.

    Attributes:
        rolling: With the speed v.
        contact: (B, K, 1) c, from one on the table to zero in the air.
        normals: (B, K, 3) n, all to the same side of the rope.
    """

    rolling: RollingState
    contact: Tensor
    normals: Tensor

    @classmethod
    def of(cls, state: SplatState) -> Self | None:
        """None for an object that does not roll."""
        if state.rolling is None:
            return None
        graph, centres = state.graph, state.centres.detach()
        tangents = state.rolling.tangent_weights @ centres
        contact = ground_contact(centres[..., 2:] - graph.floor[..., None], graph.fine.spacing)
        return cls(state.rolling, contact, perpendicular(tangents / length(tangents)))

    @property
    def velocities(self) -> Tensor:
        """(B, K, 3) m/s, from rolling alone."""
        return self.rolling.speed * self.contact * self.normals

    def sideways(self, velocities: Tensor) -> Tensor:
        """(B, K, 1) c (velocities . n)."""
        return self.contact * (velocities * self.normals).sum(-1, keepdim=True)


class Rolling(nn.Module):
    """The update of v, with a linear layer from the clusters' codes to the logits of `keep` and `drive`."""

    def __init__(self) -> None:
        super().__init__()
        self.gains = nn.Linear(NODE_WIDTH, 2)
        # Halfway between sliding and rolling freely, from where a fit can go either way.
        self.gains.weight.data.zero_()
        self.gains.bias.data.zero_()

    def forward(self, wheels: Wheels, codes: Tensor, velocities: Tensor) -> RollingState:
        """The state after a step in which the clusters had these `velocities` (B, K, 3) m/s."""
        keep, drive = self.gains(codes).sigmoid().split(1, -1)
        slip = wheels.sideways(velocities - wheels.velocities)
        speed = (keep * wheels.rolling.speed + _MAX_DRIVE * drive * slip).mean(1, keepdim=True)
        # Without this bound, a rope that is held in many places would rock ever harder.
        fastest = wheels.sideways(velocities).abs().amax(1, keepdim=True)
        return replace(wheels.rolling, speed=speed.clamp(-fastest, fastest))

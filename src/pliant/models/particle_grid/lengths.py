"""Keeps a cloud's lengths, by attention from each particle to its keys: the landmarks, and two for each tool.

The network's attention weights are those of `pliant.models.common.distance_projection`. So it decides which
distances matter, as for a rope, a sheet or a solid, and nothing says how stiff the object is.

    key                              a                b
    a landmark                       the geodesic     the chord
    the particle that a tool holds   the geodesic     the chord
    the centre of a pusher           not used         its radius plus a margin; it only pushes
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pliant.models.common.distance_projection import projected
from pliant.models.particle_grid.features import heights
from pliant.models.particle_grid.rest import OFF, RestLengths, picked
from pliant.models.particle_grid.scales import Scales
from pliant.models.particle_grid.state import ParticleState
from pliant.models.particle_grid.tools import Tools

_ITERATIONS, _GAIN = 10, 1.3
# One head for each weight: beyond the geodesic, short of it, beyond the chord, and short of it.
_HEADS, _HEAD_WIDTH = 4, 8
# Where the logit of idling stands among the outputs of `LengthAttention.scalars`.
IDLING = 2 * _HEADS
# Each head starts from the logit bias - decay log(distance), and the first favours a particle that is held.
_INITIAL_BIASES, _INITIAL_DECAYS, _HELD_BIAS = (0.0, -2.5, -1.5, -1.5), (1.0, 2.0, 1.5, 1.5), 3.0
# In cells, the largest margin around a pusher. It stands for the surface that no particle samples.
_MAX_MARGIN = 3.0
# Added to the logits of a held particle and of a pusher, which only pushes.
_USED = ((0, 0, 0, 0), (OFF, OFF, OFF, 0))
# Metres, beyond any distance.
_FAR = 100.0


class Constraints(NamedTuple):
    """For J keys, of which the last H are the pushers.

    Attributes:
        own: (B, J - H) the other keys, as indices of particles.
        lengths, weights: As `projected` takes them.
        creep: (B, P, 1) the share by which each particle's chords give way in one step.
    """

    own: Tensor
    lengths: Tensor
    weights: Tensor
    creep: Tensor

    def imposed(
        self, state: ParticleState, tools: Tools, dt: float, particles: Tensor
    ) -> tuple[Tensor, RestLengths]:
        """The `particles` (B, P, 3) m after a step of `dt` s, corrected, and the rest lengths then."""
        points = torch.cat([particles, tools.position + dt * tools.velocity], 1)
        pushers = torch.arange(particles.shape[1], points.shape[1], device=points.device)
        keys = torch.cat([self.own, pushers.expand(len(points), -1)], 1)
        floors = particles[..., 2] - heights(state.ground[:, None], particles[..., 2]).relu()
        gains = _GAIN * (1 - state.grasp.held[..., 0])
        particles = projected(points, keys, self.lengths, self.weights, gains, floors, _ITERATIONS)
        return particles, state.rest.crept(particles, self.creep)


class LengthAttention(nn.Module):
    """From each particle's hidden code: a query and a key for each head, and the outputs of `scalars`.

    Attributes:
        scalars: Gives each head's bias and decay, the logits of idling and of creep, and the margin's.
        tool_keys: (2, heads, width) added to the key of a held particle, and that of a pusher.
        tool_biases: (2, heads) likewise for their logits.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_and_key = nn.Linear(width, 2 * _HEADS * _HEAD_WIDTH)
        self.scalars = nn.Linear(width, 2 * _HEADS + 3)
        self.tool_keys = nn.Parameter(0.3 * torch.randn(2, _HEADS, _HEAD_WIDTH))
        self.tool_biases = nn.Parameter(_HELD_BIAS * torch.eye(1, 2 * _HEADS).view(2, _HEADS))
        self.scalars.weight.data.mul_(0.1)
        self.scalars.bias.data = torch.tensor([*_INITIAL_BIASES, *_INITIAL_DECAYS, -2.0, -4.0, -1.5])

    def forward(self, state: ParticleState, tools: Tools, scales: Scales, hidden: Tensor) -> Constraints:
        """For the coming step, from the particles' `hidden` codes (B, P, width)."""
        rest, held = state.rest, tools.held
        biases, decays, idling, creep, margin = self.scalars(hidden).split([_HEADS, _HEADS, 1, 1, 1], -1)
        geodesics, chords = rest.to_particles(held)
        reach = tools.radius[:, None] + _MAX_MARGIN * scales.cell * margin.sigmoid()
        geodesics = torch.cat([rest.geodesics, geodesics, torch.full_like(geodesics, _FAR)], 2)
        lengths = torch.stack([geodesics, torch.cat([rest.chords, chords, reach], 2)], 2)

        own = torch.cat([rest.landmarks, held], 1)
        nearness = pad(-(geodesics[:, :, None, : own.shape[1]] / scales.cell + 0.5).log(), (0, held.shape[1]))
        logits = self._affinities(hidden, rest.landmarks, held) + self._key_biases(rest.masks, tools)
        logits = (logits + biases[..., None]).addcmul(decays[..., None], nearness)
        # Idling takes a share of the attention, and moves nothing.
        weights = torch.cat([logits.flatten(2), idling], -1).softmax(-1)[..., :-1]
        return Constraints(own, lengths, weights.unflatten(-1, (_HEADS, -1)), creep.sigmoid())

    def _affinities(self, hidden: Tensor, landmarks: Tensor, held: Tensor) -> Tensor:
        """(B, P, heads, J), each query times each key. A pusher's key is only that of its role."""
        queries, keys = self.query_and_key(hidden).chunk(2, -1)
        of_landmarks, of_held = picked(keys, landmarks), picked(keys, held)
        as_held, as_pusher = self.tool_keys.flatten(1)
        keys = torch.cat([of_landmarks, of_held + as_held, as_pusher.expand_as(of_held)], 1)
        queries, keys = (each.unflatten(-1, (_HEADS, _HEAD_WIDTH)) for each in (queries, keys))
        return torch.einsum("bphd,bjhd->bphj", queries, keys / _HEAD_WIDTH**0.5)

    def _key_biases(self, masks: Tensor, tools: Tools) -> Tensor:
        """(B, 1, heads, J), which switch off a repeated landmark, and a tool in a role that it lacks."""
        of_tools = (
            (activity.detach()[:, None] + math.exp(OFF)).log() + (bias + bias.new_tensor(used))[:, None]
            for activity, bias, used in zip(
                (tools.holding, tools.pushing), self.tool_biases, _USED, strict=True
            )
        )
        return torch.cat([masks[:, None].expand(-1, _HEADS, -1), *of_tools], -1)[:, None]

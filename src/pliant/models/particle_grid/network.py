"""The networks of `particle-grid`: the point encoder, its momentum, and the velocity field on the grid."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pliant.models.common.material_code import MATERIAL_WIDTH
from pliant.models.particle_grid.features import BASE_GROUPS, BASES, FEATURES, ParticleFeatures
from pliant.models.particle_grid.rest import picked
from pliant.models.particle_grid.situation import SITUATION_FEATURES
from pliant.models.particle_grid.state import ParticleState
from pliant.solvers.springs.system import GRAVITY

CODE_WIDTH = 24
# A grid node's offset from the particles that it pools, and two measures of its height.
_NODE_INPUTS = 5
# Small enough to train on a CPU.
WIDTH, _FIELD_WIDTH = 64, 32
_BLOCKS = 2
# In cells, the distance along the object over which each head's attention falls by a factor of e.
_RANGES = (1.0, 2.5, 6.0, 100.0)
# Above one, so that free fall is within reach of a finite logit.
_MOST_FALL = 1.1


class _LandmarkAttention(nn.Module):
    """A transformer block in which each particle attends to the landmarks. It starts as the identity."""

    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.query, self.key_and_value = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.merge, self.widen, self.narrow = (
            nn.Linear(WIDTH, WIDTH),
            nn.Linear(WIDTH, 2 * WIDTH),
            nn.Linear(2 * WIDTH, WIDTH),
        )
        for parameter in (*self.merge.parameters(), *self.narrow.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, hidden: Tensor, landmarks: Tensor, biases: Tensor) -> Tensor:
        """`hidden` (B, P, WIDTH), given the `landmarks` (B, L) and the logits' `biases` (B, heads, P, L)."""
        normalised = self.norms[0](hidden)
        at_landmarks = picked(normalised, landmarks)
        query, key, value = (
            each.unflatten(-1, (len(_RANGES), -1)).transpose(1, 2)
            for each in (
                self.query(normalised) / (WIDTH / len(_RANGES)) ** 0.5,
                *self.key_and_value(at_landmarks).chunk(2, -1),
            )
        )
        # On a CPU, PyTorch's fused attention has a far slower adjoint at this size.
        attended = (query @ key.mT + biases).softmax(-1) @ value
        hidden = hidden + self.merge(attended.transpose(1, 2).flatten(2))
        return hidden + self.narrow(silu(self.widen(self.norms[1](hidden))))


class PointEncoder(nn.Module):
    """A PointNet from each particle's features f to its latent code z. Each W is a linear layer of its own.

        e = silu(W f + W [situation, material])                  64
        g = MLP([mean e, mean of e near the tools])              64, one for the cloud
        h = e + silu(W e + interpolate(W pool(e) + g))           64, through the patches
        h = blocks(h + silu(W h))                                64, by attention to the landmarks
        z = W h                                                  24

    It pools by weighted means and not by maxima, so that a sparser cloud gives the same codes.
    """

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(FEATURES, WIDTH)
        self.particle = nn.Linear(WIDTH, WIDTH)
        self.patch = nn.Linear(WIDTH, WIDTH, bias=False)
        self.cloud = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.code = nn.Linear(WIDTH, CODE_WIDTH)
        self.material = nn.Parameter(torch.zeros(MATERIAL_WIDTH))
        self.situation = nn.Linear(SITUATION_FEATURES + MATERIAL_WIDTH, WIDTH, bias=False)
        self.blocks = nn.ModuleList(_LandmarkAttention() for _ in range(_BLOCKS))

    def forward(
        self, state: ParticleState, inputs: ParticleFeatures, situation: Tensor, cell: float
    ) -> Tensor:
        """The hidden codes h (B, P, WIDTH). `code` reduces those for the grid."""
        material = (self.material + state.material)[:, None].expand(-1, situation.shape[1], -1)
        embedded = silu(self.embed(inputs.features) + self.situation(torch.cat([situation, material], -1)))
        log_present = state.present.log()
        weights = torch.cat([log_present, inputs.log_proximity + log_present], -1).softmax(1).mT
        cloud = self.cloud((weights @ embedded).flatten(1))[:, None]
        context = state.patches.interpolate @ (self.patch(state.patches.pool @ embedded) + cloud)
        hidden = embedded + silu(self.particle(embedded) + context)
        hidden = hidden + silu(self.mix(hidden))
        biases = state.rest.geodesics[:, None] / (-cell * situation.new_tensor(_RANGES)[:, None, None])
        biases = (biases.clamp(min=-20) + state.rest.masks[:, None, None]).to(hidden)
        for block in self.blocks:
            hidden = block(hidden, state.rest.landmarks, biases)
        return hidden


class Momentum(nn.Module):
    """How much of its velocity v and of gravity g a particle carries into a step: c = keep v + fall g dt.

    `keep` has one value across and one along the vertical. A third output, `flip`, is the share of its
    difference from the grid that the particle retains: zero is PIC, which damps, and one is FLIP. Neither
    can exceed one, so no step multiplies a velocity.
    """

    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.Linear(WIDTH, 4)
        self.gates.weight.data.mul_(0.1)
        self.gates.bias.data = torch.tensor([0.0, 0.0, -2.0, 0.0])

    def forward(self, hidden: Tensor, velocities: Tensor, dt: float) -> tuple[Tensor, Tensor, Tensor]:
        """c (B, P, 3) m/s, `keep` (B, P, 3) and `flip` (B, P, 1), for `velocities` (B, P, 3) m/s."""
        across, vertical, fall, flip = self.gates(hidden).sigmoid().split(1, -1)
        keep = torch.cat([across, across, vertical], -1)
        return keep * velocities + _MOST_FALL * fall * velocities.new_tensor(GRAVITY) * dt, keep, flip


class VelocityField(nn.Module):
    """An MLP (29, 32, 13) that gives the velocity at a grid node: u = sum_k gain_k b_k + speed_scale free.

    The b_k are the basis velocities there, and `free` is an unconstrained vector. The factor `speed_scale`
    is zero when nothing moves. The last layer starts at zero.
    """

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(CODE_WIDTH + _NODE_INPUTS, _FIELD_WIDTH)
        self.output = nn.Linear(_FIELD_WIDTH, BASES + 3)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(
        self, code: Tensor, offset: Tensor, height: Tensor, bases: Tensor, speed_scale: Tensor
    ) -> Tensor:
        """The velocity (..., 3), in units of the typical speed.

        Args:
            code: (..., CODE_WIDTH) pooled from the particles.
            offset: (..., 3) in cells, from their mean to the node.
            height: (..., 1) in cells above the table.
            bases: (..., BASES, 3) pooled from the particles.
            speed_scale: (..., 1) as in `ParticleFeatures`.
        """
        inputs = torch.cat([code, offset, height.clamp(-2, 2), (-height.relu() / 4).exp()], -1)
        tools, history, restoring, free = (
            self.output(silu(self.hidden(inputs))).to(bases).split([*BASE_GROUPS, 3], -1)
        )
        # The gains on the last velocity and on the strains stay below one, or a rollout could be unstable.
        local, mean = history.tanh().unbind(-1)
        history = torch.stack([local, mean * (1 - local.abs())], -1)
        gains = torch.cat([tools, history, (2 * restoring - 2).sigmoid()], -1)
        return (gains[..., None] * bases).sum(-2) + free * speed_scale

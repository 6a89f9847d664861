"""The `particle-grid` model: from the particles to the grid, through the velocity field, and back."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pliant.data.episode import Episode
from pliant.models.common.precision import reduced_precision
from pliant.models.common.pretrained import load_weights, weights_path
from pliant.models.particle_grid.base import Correction, ParticleModel
from pliant.models.particle_grid.editing import VelocityEditing
from pliant.models.particle_grid.features import BASES, heights, particle_features
from pliant.models.particle_grid.grid import Grid
from pliant.models.particle_grid.lengths import Constraints, LengthAttention
from pliant.models.particle_grid.network import CODE_WIDTH, WIDTH, Momentum, PointEncoder, VelocityField
from pliant.models.particle_grid.scales import Scales
from pliant.models.particle_grid.situation import situation_features
from pliant.models.particle_grid.state import ParticleState
from pliant.models.particle_grid.tools import Tools
from pliant.models.settings import ModelSettings


class EncodedCloud(NamedTuple):
    """What the network makes of the particles in one step. Vectors are in the step's `axes` (B, 3, 3).

    Attributes:
        in_cells: (B, P, 3) their positions from the grid's origin.
        channels: (B, P, C) what they give to the grid: a code, the bases, `in_cells`, `carried`, and a one.
        carried, flip: As `Momentum` gives them.
        speed_scale: (B, 1) as in `ParticleFeatures`.
        tools: About the grid's origin.
    """

    axes: Tensor
    in_cells: Tensor
    channels: Tensor
    carried: Tensor
    flip: Tensor
    speed_scale: Tensor
    tools: Tools
    constraints: Constraints


class ParticleGrid(ParticleModel):
    """Particle-grid neural dynamics: particles are encoded, pooled to a grid, and moved by a field on it."""

    name = "particle-grid"

    def __init__(self, scales: Scales) -> None:
        super().__init__(scales)
        self.encoder, self.field, self.editing = PointEncoder(), VelocityField(), VelocityEditing()
        self.momentum, self.lengths = Momentum(), LengthAttention(WIDTH)

    @classmethod
    def create(cls, episodes: Sequence[Episode], settings: ModelSettings) -> Self:
        """The pretrained network, in the units of the `episodes`."""
        model = super().create(episodes, settings)
        load_weights(model, weights_path(ParticleGrid.name))
        return model

    def velocities(self, state: ParticleState, tools: Tools) -> tuple[Tensor, Correction]:
        cloud = self.encoded(state, tools)
        after, before = self.through_grid(state, cloud).chunk(2, -1)
        return (after + cloud.flip * (cloud.carried - before)) @ cloud.axes, cloud.constraints.imposed

    def encoded(self, state: ParticleState, tools: Tools) -> EncodedCloud:
        scales, inputs = self.scales, particle_features(state, tools, self.scales)
        situation, axes = situation_features(state, tools, scales), inputs.axes
        with reduced_precision(state.particles, training=self.training):
            hidden = self.encoder(state, inputs, situation, scales.cell)
            hidden, codes = hidden.to(axes), self.encoder.code(hidden).to(axes)
        carried, flip = self.momentum(hidden, state.velocities[:, :, 0] @ axes.mT, scales.time_step)
        in_cells = (state.particles - state.origin) @ axes.mT / scales.cell
        channels = torch.cat([codes, inputs.bases.flatten(-2), in_cells, carried, torch.ones_like(flip)], -1)
        return EncodedCloud(
            axes,
            in_cells,
            channels * state.present,
            carried,
            flip,
            inputs.speed_scale[:, 0],
            tools.in_frame(state.origin, axes),
            self.lengths(state, tools, scales, hidden),
        )

    def through_grid(self, state: ParticleState, cloud: EncodedCloud) -> Tensor:
        """(B, P, 6) m/s, `at_nodes` as each particle sees it."""
        grid, ground = Grid(cloud.in_cells), state.ground - state.origin[:, 0, 2]
        sums = grid.to_nodes(cloud.channels)
        return grid.to_particles(
            self.at_nodes(sums, grid.nodes, grid.sample, ground, cloud.speed_scale, cloud.tools)
        )

    def at_nodes(
        self, sums: Tensor, nodes: Tensor, sample: Tensor, ground: Tensor, speed_scale: Tensor, tools: Tools
    ) -> Tensor:
        """(M, 6) m/s: the velocity of each of the `nodes` (M, 3) cells, and the part that was carried to it.

        `sums` (M, C) are of the particles' channels. `sample` (M,) indexes the batch of the other arguments.
        """
        scales, ground, positions = self.scales, ground[sample], self.scales.cell * nodes
        means = sums / (sums[:, -1:] + 1e-6)
        code, bases, centre, carried, _ = means.split([CODE_WIDTH, 3 * BASES, 3, 3, 1], -1)
        height = heights(ground[:, None], positions[:, 2:]) / scales.cell
        field = self.field(code, nodes - centre, height, bases.unflatten(-1, (BASES, 3)), speed_scale[sample])
        edited = self.editing(positions, carried + scales.speed * field, ground, tools.select(sample), scales)
        return torch.cat([edited, carried], -1)

    def describe(self) -> str:
        cell = f"{1e3 * self.scales.cell:.0f} mm"
        return f"{super().describe()}, with cells of {cell} and steps of {self.time_step:g} s"

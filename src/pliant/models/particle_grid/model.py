"""The `particle-grid` model: the start of a rollout, and its step from the particles to the grid and back."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from pliant.data.episode import Episode
from pliant.geometry import quaternions as q
from pliant.models.batch import Actions, Observation, PointMap, State
from pliant.models.capabilities import Capabilities
from pliant.models.common.device_copies import advance_on_device
from pliant.models.common.divergence import checked
from pliant.models.common.grasp import FIRM_PADS, GraspModel
from pliant.models.common.grasp_anchors import Pads
from pliant.models.common.precision import reduced_precision
from pliant.models.common.pretrained import load_weights, weights_path
from pliant.models.constants import Quantity
from pliant.models.interface import Model
from pliant.models.particle_grid.editing import VelocityEditing
from pliant.models.particle_grid.features import BASE_GROUPS, BASES, heights, particle_features
from pliant.models.particle_grid.grasping import apply_grasp, grasp_during
from pliant.models.particle_grid.grid import Grid
from pliant.models.particle_grid.lengths import Constraints, LengthAttention
from pliant.models.particle_grid.network import CODE_WIDTH, WIDTH, Momentum, PointEncoder, VelocityField
from pliant.models.particle_grid.object_model import AnyPoints
from pliant.models.particle_grid.scales import Scales, measure_scales
from pliant.models.particle_grid.situation import situation_features
from pliant.models.particle_grid.state import ParticleState, initial_state
from pliant.models.particle_grid.tools import Tools, tools_during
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


class ParticleGrid(Model):
    """Particle-grid neural dynamics: an episode's points are encoded, pooled to a grid, and moved by a field.

    Attributes:
        scales: The units that it works in.
        log_radius: () of a gripper's radius in cells, where an episode gives none.
        grippers: How they grasp, all alike.
    """

    name = "particle-grid"
    supports = Capabilities(
        any_points=True, loads=False, obstacles=False, min_points=2, max_points=20_000, max_holds=64
    )

    def __init__(self, scales: Scales) -> None:
        super().__init__()
        self.scales, self.time_step = scales, scales.time_step
        self.log_radius = nn.Parameter(torch.tensor(math.log(0.5)))
        self.grippers = GraspModel(1, 0, scales.cell)
        self.grippers.start_from(scales.reach, FIRM_PADS)
        self.encoder, self.field, self.editing = PointEncoder(), VelocityField(), VelocityEditing()
        self.momentum, self.lengths = Momentum(), LengthAttention(WIDTH)

    @classmethod
    def create(cls, episodes: Sequence[Episode], settings: ModelSettings) -> Self:
        """The pretrained network, in the units of the `episodes`."""
        model = cls(measure_scales(episodes))
        load_weights(model, weights_path(cls.name))
        return model

    def config(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return asdict(self.scales), {}

    @classmethod
    def from_config(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        return cls(Scales(**values))

    @property
    def object(self) -> AnyPoints:
        return AnyPoints(self.scales)

    @property
    def action_delay(self) -> float:
        return self.scales.delay

    def start(self, observation: Observation) -> tuple[ParticleState, PointMap]:
        scene_axes = torch.eye(3, dtype=self.log_radius.dtype).repeat(len(observation.points), 1, 1)
        if observation.augment:
            scene_axes = q.axes(
                q.about(
                    scene_axes[0, 2], 2 * math.pi * torch.rand(len(scene_axes), 1, dtype=scene_axes.dtype)
                )
            )
            scene_axes[:, 1] *= 2 * torch.randint(2, (len(scene_axes), 1)) - 1
        state = initial_state(observation, self.scales, scene_axes)
        return state, PointMap(known=state.present > 0)

    @checked
    def advance(self, state: ParticleState, actions: Actions) -> tuple[Tensor, State]:
        return advance_on_device(self, ParticleGrid._steps, state, actions)

    def _steps(self, state: ParticleState, actions: Actions) -> tuple[Tensor, ParticleState]:
        path, dt = [], self.time_step
        pads = Pads.of(self.grippers, actions.gripper_closed.shape[2])
        for step in range(actions.steps):
            state = replace(state, grasp=grasp_during(state, actions, step, pads))
            tools = tools_during(state, actions, step, self.scales, self.log_radius.exp() * self.scales.cell)
            cloud = self.encoded(state, tools)
            after, before = self.through_grid(state, cloud).chunk(2, -1)
            horizontal, vertical = ((after + cloud.flip * (cloud.carried - before)) @ cloud.axes).split(
                [2, 1], -1
            )
            to_table = -heights(state.ground[:, None, None], state.particles[..., 2:]).relu() / dt
            free = state.particles + dt * torch.cat([horizontal, vertical.maximum(to_table)], -1)
            particles, grasp = apply_grasp(state, actions, step, pads, free)
            particles, rest = cloud.constraints.imposed(state, tools, dt, particles)
            velocities = (particles - state.particles) / dt
            history = torch.cat([velocities[:, :, None], state.velocities[:, :, :-1]], 2)
            state = replace(state, particles=particles, velocities=history, grasp=grasp, rest=rest)
            path.append(state.particles)
        return torch.stack(path, 1), state

    def with_positions(self, state: ParticleState, positions: Tensor) -> ParticleState:
        return replace(state, particles=positions, grasp=state.grasp.map(torch.zeros_like))

    def encoded(self, state: ParticleState, tools: Tools) -> EncodedCloud:
        scales, shown = self.scales, replace(state, ground=self._shown(state.ground))
        inputs = particle_features(shown, tools, scales)
        situation, axes = situation_features(shown, tools, scales), inputs.axes
        with reduced_precision(state.particles, training=self.training):
            hidden = self.encoder(state, inputs, situation, scales.cell)
            hidden, codes = hidden.to(axes), self.encoder.code(hidden).to(axes)
        carried, keep, flip = self.momentum(hidden, state.velocities[:, :, 0] @ axes.mT, scales.time_step)
        in_cells = (state.particles - state.origin) @ axes.mT / scales.cell
        # The field may add only as much of the last velocity as the momentum has not kept.
        of_tools, of_history, of_strain = inputs.bases.split(BASE_GROUPS, -2)
        bases = torch.cat([of_tools, of_history * (1 - keep[:, :, None]), of_strain], -2)
        channels = torch.cat([codes, bases.flatten(-2), in_cells, carried, torch.ones_like(flip)], -1)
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
        height = heights(self._shown(ground)[:, None], positions[:, 2:]) / scales.cell
        field = self.field(code, nodes - centre, height, bases.unflatten(-1, (BASES, 3)), speed_scale[sample])
        edited = self.editing(positions, carried + scales.speed * field, ground, tools.select(sample), scales)
        return torch.cat([edited, carried], -1)

    def _shown(self, ground: Tensor) -> Tensor:
        """The table's height as the network sees it. Contact has the true one."""
        return torch.full_like(ground, math.nan) if self.scales.hangs_clear else ground

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        self.grippers.clamp_parameters()

    def describe(self) -> str:
        weights, cell = sum(value.numel() for value in self.parameters()), 1e3 * self.scales.cell
        return (
            f"{self.name}: a network of {weights:,} weights, "
            f"with cells of {cell:.0f} mm and steps of {self.time_step:g} s"
        )

    def material(self) -> list[Quantity]:
        delay = self.scales.delay
        return [Quantity("delay of the points behind the grippers", delay, "s")] if delay else []

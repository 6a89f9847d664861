"""What learned models of particles share: the start of a rollout, the grasp, and the time integration."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pliant.data.episode import Episode
from pliant.geometry import quaternions as q
from pliant.geometry.sampling import is_seen
from pliant.models.batch import Actions, Observation, PointMap, State
from pliant.models.capabilities import Capabilities
from pliant.models.common.device_copies import advance_on_device
from pliant.models.common.divergence import checked
from pliant.models.common.grasp import FIRM_PADS, GraspModel
from pliant.models.common.grasp_anchors import Pads
from pliant.models.constants import Quantity
from pliant.models.interface import Model, ObjectModel
from pliant.models.particle_grid.features import heights
from pliant.models.particle_grid.grasping import apply_grasp, grasp_during
from pliant.models.particle_grid.rest import RestLengths
from pliant.models.particle_grid.scales import Scales, measure_scales
from pliant.models.particle_grid.state import ParticleState, initial_state
from pliant.models.particle_grid.tools import Tools, tools_during
from pliant.models.settings import ModelSettings

# A cloud this many times larger or smaller than those of the fit is in other units, or of another category.
_MAX_SIZE_RATIO = 5.0

# As `Constraints.imposed`.
Correction = Callable[[ParticleState, Tools, float, Tensor], tuple[Tensor, RestLengths]]


class AnyPoints(ObjectModel):
    """The object of a particle model: any cloud of about the size of those in the fit."""

    def __init__(self, scales: Scales) -> None:
        self.scales = scales

    def mismatch(self, episode: Episode, frames: slice) -> str | None:
        points = episode.points[frames]
        cloud = points[is_seen(points).sum(1).argmax()]
        if len(cloud := cloud[is_seen(cloud)]) < 2:
            return "no observed frame shows two points or more"
        size = 2 * float(np.linalg.norm(cloud - cloud.mean(0), axis=1).max())
        if not 1 / _MAX_SIZE_RATIO < size / self.scales.size < _MAX_SIZE_RATIO:
            return f"its points span {size:.3g} m, and the fit's {self.scales.size:.3g} m; check the units"
        return None


class ParticleModel(Model):
    """A model whose particles are an episode's points, and whose subclass predicts their `velocities`.

    Attributes:
        scales: The units that it works in.
        log_radius: () of a gripper's radius in cells, where an episode gives none.
        grippers: How they grasp, all alike.
    """

    supports = Capabilities(
        any_points=True, loads_and_obstacles=False, min_points=2, max_points=20_000, max_holds=64
    )

    def __init__(self, scales: Scales) -> None:
        super().__init__()
        self.scales, self.time_step = scales, scales.time_step
        self.log_radius = nn.Parameter(torch.tensor(math.log(0.5)))
        self.grippers = GraspModel(1, 0, scales.cell)
        self.grippers.start_from(scales.reach, FIRM_PADS)

    @classmethod
    def create(cls, episodes: Sequence[Episode], settings: ModelSettings) -> Self:
        return cls(measure_scales(episodes))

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
        return advance_on_device(self, ParticleModel._steps, state, actions)

    def _steps(self, state: ParticleState, actions: Actions) -> tuple[Tensor, ParticleState]:
        path, dt = [], self.time_step
        pads = Pads.of(self.grippers, actions.gripper_closed.shape[2])
        for step in range(actions.steps):
            state = replace(state, grasp=grasp_during(state, actions, step, pads))
            tools = tools_during(state, actions, step, self.scales, self.log_radius.exp() * self.scales.cell)
            free, correct = self.velocities(state, tools)
            horizontal, vertical = free.split([2, 1], -1)
            to_table = -heights(state.ground[:, None, None], state.particles[..., 2:]).relu() / dt
            free = state.particles + dt * torch.cat([horizontal, vertical.maximum(to_table)], -1)
            particles, grasp = apply_grasp(state, actions, step, pads, free)
            particles, rest = correct(state, tools, dt, particles)
            velocities = (particles - state.particles) / dt
            history = torch.cat([velocities[:, :, None], state.velocities[:, :, :-1]], 2)
            state = replace(state, particles=particles, velocities=history, grasp=grasp, rest=rest)
            path.append(state.particles)
        return torch.stack(path, 1), state

    def with_positions(self, state: ParticleState, positions: Tensor) -> ParticleState:
        return replace(state, particles=positions, grasp=state.grasp.map(torch.zeros_like))

    @abstractmethod
    def velocities(self, state: ParticleState, tools: Tools) -> tuple[Tensor, Correction]:
        """(B, P, 3) m/s over the coming step, and what corrects its end after the table and the grasp."""

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        self.grippers.clamp_parameters()

    def describe(self) -> str:
        return f"{self.name}: a network of {sum(value.numel() for value in self.parameters()):,} weights"

    def material(self) -> list[Quantity]:
        delay = self.scales.delay
        return [Quantity("delay of the points behind the grippers", delay, "s")] if delay else []

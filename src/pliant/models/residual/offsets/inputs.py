"""The handles of a body, and the features that the network of offsets sees."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from pliant.geometry.measures import nearest_rotations
from pliant.geometry.sampling import farthest_samples
from pliant.models.batch import Actions, Batched, Observation
from pliant.models.common.actuators import TRUSTED, ActuatorConstants, past_controls
from pliant.models.interface import ObjectModel
from pliant.solvers.actuation import followed

_HANDLES = 8
# In handle spacings: the width of a handle's weights, and how far from a fixed particle the offsets are
# whole.
_WIDTH, _RAMP = 0.7, 1.5
# Seconds of the lag, and the width of the play operator, that show a signal's past.
_LAG, _PLAY = 0.2, 0.3
# Gains that bring the features to a typical size. The commands explain most of a robot's errors, so its shape
# counts for little, and so does the past.
_RESPONSE_GAIN, _SHAPE_GAIN, _SHAPE_GAIN_OF_ROBOT, _PAST_GAIN = 3.0, 0.7, 0.15, 0.6


class Handles:
    """H points that are spread over an object, and move with the particles around them.

    Attributes:
        weights: (P, H) each particle's share of the handles' offsets.
        spacing: Metres between neighbouring handles.
    """

    def __init__(self, body: ObjectModel) -> None:
        assert body.structure
        rest, fixed = body.structure.reference, body.fixed_particles
        to_fixed = cdist(rest, rest[fixed]).min(1, initial=np.inf)
        chosen = farthest_samples(rest, to_fixed**2, most=_HANDLES)
        distances = cdist(rest, rest[chosen])
        self.spacing = float(np.median(np.sort(distances[chosen])[:, 1]))
        nearness = np.exp(-0.5 * (distances / (_WIDTH * self.spacing)) ** 2) + 1e-30
        mobility = (to_fixed / (_RAMP * self.spacing)).clip(max=1)[:, None]
        self.weights = torch.from_numpy(mobility * nearness / nearness.sum(1, keepdims=True))
        self._averages, self._is_fixed = torch.from_numpy((nearness / nearness.sum(0)).T), len(fixed) > 0
        self._rest = self._averages @ torch.from_numpy(rest)

    def __len__(self) -> int:
        return len(self._rest)

    def pose(self, particles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For `particles` (..., P, 3) m, the handles (..., H, 3) m, their strain and the body's axes.

        The strain (..., H, 3) m is their displacement in those axes (..., 3, 3), which are rows. They are the
        world's if the body is fixed, and else those of its best rigid fit.
        """
        places = self._averages @ particles
        if self._is_fixed:
            return places, places - self._rest, torch.eye(3).to(places).expand(*places.shape[:-2], 3, 3)
        arms, rest = places - places.mean(-2, keepdim=True), self._rest - self._rest.mean(0)
        axes = torch.from_numpy(nearest_rotations((rest.T @ arms).numpy(force=True)))
        return places, arms @ axes.mT - rest, axes


@dataclass(frozen=True)
class FeatureMemory(Batched):
    """That of the `actuators`, and the state (B, 2, 2 S) of the `filters` on S signals."""

    actuators: Tensor
    filters: Tensor


@dataclass(frozen=True)
class OffsetFeatures:
    """The features of a backbone that takes steps of `step` s, and whose points typically move `reach` m."""

    handles: Handles
    actuators: ActuatorConstants
    step: float
    reach: float

    @property
    def count(self) -> int:
        """Each signal with its two filters, the nearness of each handle to two kinds of tool, and up."""
        return 3 * (len(self.actuators.ranges) + 3 * len(self.handles)) + 2 * len(self.handles) + 3

    def start(self, observation: Observation, particles: Tensor) -> FeatureMemory:
        """After the past commands, as if the `particles` (B, P, 3) m had been still."""
        commands = past_controls(observation, self.step, self.actuators)
        strain = self.handles.pose(particles)[1][:, None].expand(-1, commands.shape[1], -1, -1)
        signals, actuators = self._signals(
            self.actuators.settled(commands[:, 0], self.step), commands, strain
        )
        return FeatureMemory(actuators, self._filtered(signals, signals[:, :1].repeat(1, 2, 2))[1])

    def __call__(
        self, memory: FeatureMemory, path: Tensor, actions: Actions
    ) -> tuple[Tensor, Tensor, FeatureMemory]:
        """The features (B, T, F) and the body's axes (B, T, 3, 3) on the backbone's `path` (B, T, P, 3) m."""
        places, strain, axes = self.handles.pose(path)
        signals, actuators = self._signals(memory.actuators, self.actuators.commands_of(actions), strain)
        past, filters = self._filtered(signals, memory.filters)
        distances = (places[:, :, None] - actions.gripper_position[:, 1:, :, None]).norm(dim=-1)
        nearness, closed = (-distances / self.handles.spacing).exp(), actions.gripper_closed[:, :-1, :, None]
        tools = (nearness * closed).sum(2), (nearness * ~closed).sum(2)
        tilt = axes[..., 2] - axes.new_tensor([0, 0, 1])
        return torch.cat([signals, past, *tools, tilt], -1).float(), axes, FeatureMemory(actuators, filters)

    def _signals(self, memory: Tensor, commands: Tensor, strain: Tensor) -> tuple[Tensor, Tensor]:
        responses, memory = self.actuators.respond(memory, commands, self.step)
        scaled = (responses / self.actuators.ranges).clamp(-TRUSTED, TRUSTED) * self.actuators.were_moved
        gain = _SHAPE_GAIN_OF_ROBOT if responses.shape[2] else _SHAPE_GAIN
        parts = _RESPONSE_GAIN * scaled, gain / self.reach * strain.flatten(2)
        return torch.cat(parts, 2), memory

    def _filtered(self, signals: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """How far the `signals` (B, T, S) are ahead of their lag and of their play, and the next state."""
        count, doubled = signals.shape[2], signals.repeat(1, 1, 2)
        rates, plays = signals.new_tensor(
            [[self.step / (self.step + _LAG), 1], [0, _PLAY]]
        ).repeat_interleave(count, 1)
        lagged, played = followed(doubled, state, rates, plays)
        return _PAST_GAIN * (doubled - played), torch.stack([lagged[:, -1], played[:, -1]], 1)

"""The fitted constants of actuator dynamics, and the commands that came before a rollout."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn

from pliant.data.episode import Episode
from pliant.models.batch import Actions, Observation
from pliant.models.constants import Constant
from pliant.models.interface import Model
from pliant.solvers.actuation import RANGES, ActuatorDynamics

# What one unit of a coordinate is: seconds, and for the last two a share of the control's range.
_UNITS = (0.1, 0.1, 0.05, 0.05)
_LARGEST = (RANGES["delay"][1], RANGES["lag"][1], 1.0, 1.0)
# The standard deviation of a plausible coordinate.
_PRIOR = 3.0
# What was fitted to a control is extrapolated up to this multiple of its recorded range.
TRUSTED = 1.3


class ActuatorConstants(nn.Module):
    """The delay, lag, dead band and hysteresis of the controls with those `names`.

    They are not fitted as logarithms, since zero is a usual value.

    Attributes:
        coordinates: By name, (A,).
        neutral: (A,) the commands at rest, from which the responses count.
        ranges: (A,) the farthest that each control is from that in the recordings, which sets its scale.
        were_moved: (A,) false for a control that never left neutral there. Its range is one.
    """

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self._names, zeros = names, torch.zeros(len(names), dtype=torch.float64)
        self.coordinates = nn.ParameterDict({name: zeros.clone() for name in RANGES})
        self.neutral: Tensor
        self.ranges: Tensor
        self.were_moved: Tensor
        self.register_buffer("were_moved", zeros.bool())
        self.register_buffer("neutral", zeros.clone())
        self.register_buffer("ranges", zeros + 1)

    @torch.no_grad()
    def initialise(self, ranges: np.ndarray, values: np.ndarray) -> None:
        """From the `ranges` (A,) and the first `values` (A, 4), in seconds and in the controls' units."""
        self.were_moved.copy_(torch.from_numpy(ranges > 0))
        self.ranges.copy_(torch.from_numpy(np.where(ranges > 0, ranges, 1.0)))
        for name, column in zip(RANGES, values.T, strict=True):
            self.coordinates[name].copy_(torch.tensor(column) / self._unit(name))

    def extend(self, episodes: Sequence[Episode]) -> None:
        """Give the controls that these further `episodes` are the first to move their ranges."""
        given = [each.controls for each in episodes if each.controls is not None]
        if commands := [each for each in given if each.shape[1] == len(self.ranges)]:
            new = np.abs(np.vstack(commands) - self.neutral.numpy()).max(0)
            values = torch.stack(self.dynamics(), 1).numpy(force=True)
            self.initialise(np.where(self.were_moved, self.ranges, new), values)

    def value(self, name: str) -> Tensor:
        """(A,)."""
        return (self.coordinates[name] * self._unit(name)).clamp(*RANGES[name][:2])

    def dynamics(self) -> ActuatorDynamics:
        return ActuatorDynamics(*map(self.value, RANGES))

    def settled(self, commands: Tensor, step: float) -> Tensor:
        """As in `ActuatorDynamics`, and likewise `respond`."""
        return self.dynamics().settled(commands - self.neutral, step)

    def respond(self, memory: Tensor, commands: Tensor, step: float) -> tuple[Tensor, Tensor]:
        return self.dynamics().respond(memory, commands - self.neutral, step)

    def commands_of(self, actions: Actions) -> Tensor:
        """(B, T, A) at the ends of the steps. With none given, they are neutral."""
        if actions.controls is None:
            return self.neutral.expand(len(actions.driven_position), actions.steps, -1)
        return actions.controls[:, 1:].double()

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        for name, largest, unit in zip(RANGES, _LARGEST, _UNITS, strict=True):
            self.coordinates[name].clamp_(0, largest / unit)

    def constants(self, fitted: Collection[str]) -> list[Constant]:
        return [
            Constant(
                f"{name}_{control}",
                f"{name.replace('_', ' ')} of {control}",
                RANGES[name][2],
                parameter=self.coordinates[name],
                index=(index,),
                value=partial(lambda name, index: self.value(name)[index].item(), name, index),
                limits=(0.0, largest / unit),
                prior=_PRIOR,
                is_fitted=name in fitted,
                is_shown=name in fitted,
                is_positive=False,
            )
            for name, largest, unit in zip(RANGES, _LARGEST, _UNITS, strict=True)
            for index, control in enumerate(self._names)
        ]

    def _unit(self, name: str) -> Tensor | float:
        unit = _UNITS[list(RANGES).index(name)]
        return unit if RANGES[name][2] else unit * self.ranges


class HasActuators(Protocol):
    """The physics of a model that supports controls."""

    @property
    def actuators(self) -> ActuatorConstants: ...


def actuators_of(model: Model) -> ActuatorConstants | None:
    """Those of the model's physics, if it has any."""
    physics = model.object.physics
    return cast(HasActuators, physics).actuators if physics and physics.supports.controls else None


def past_controls(observation: Observation, step: float, actuators: ActuatorConstants) -> Tensor:
    """(B, H, A) the commands until now, `step` s apart. Where none are known, they were neutral."""
    if observation.controls is None:
        return actuators.neutral.expand(len(observation.points), 2, -1)
    past = observation.controls
    times = -step * np.arange(-past.clock[0] // step + 1)[::-1]
    return torch.from_numpy(past.at(times)).transpose(0, 1)

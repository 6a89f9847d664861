"""From a continuum robot's commands to its rest strains.

After the dynamics of `pliant.solvers.actuation`, a control's response is scaled to p in (-1, 1). Its effort
is

    e = p exp(growth (|p| - 1)),    f = e + creep (slow(e) - e) + friction (play(e) - e).

A chamber that balloons has a positive growth, and a material that stiffens a negative one. `slow` is a long
lag, and `play` a wide play operator: the actuator's own two hold back all of the effort, and these a share.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pliant.models.batch import Batched
from pliant.models.common.actuators import TRUSTED, ActuatorConstants
from pliant.models.continuum.body import LINKS
from pliant.solvers.actuation import followed, last_responses

# Each pattern of strain is linear between so many places along the rod.
_KNOTS = 4
# (LINKS, _KNOTS).
HATS = torch.tensor(
    np.array([np.interp(np.linspace(0, _KNOTS - 1, LINKS), range(_KNOTS), each) for each in np.eye(_KNOTS)]).T
)
# The strains of a link for a unit of a pattern, as a share of the robot's reach over its length. Arms bend
# more readily than they stretch or twist.
_STRAIN_UNITS = torch.tensor([0.2, 2 / LINKS, 2 / LINKS, 0.5 / LINKS], dtype=torch.float64)
# Seconds of the long lag, and the wide play, as a fit starts.
CREEP_TIME, WIDE_PLAY = 0.5, 0.2
# Seconds of delay and of lag as a fit starts.
_FIRST_DELAY = 0.03


@dataclass(frozen=True)
class ActuationState(Batched):
    """The `memory` of `ActuatorDynamics`, and the long lag's and the wide play's `held_back` (B, 2, 2 A)."""

    memory: Tensor
    held_back: Tensor


class Actuation(nn.Module):
    """For controls with those `names`, and steps of `step` s.

    Attributes:
        patterns: (2, A, knots, 4) B+ and B-, and `rest` (knots, 4) q_0, in the units of `strain_unit` (4,).
        growth, creep, friction: (A,).
        log_creep_time, log_play: (A,) of factors on those that a fit starts with.
    """

    def __init__(self, names: list[str], step: float) -> None:
        super().__init__()
        self._step, count = step, len(names)
        self.actuators = ActuatorConstants(names)
        self.patterns, self.rest = (
            nn.Parameter(torch.zeros(2, count, _KNOTS, 4)),
            nn.Parameter(torch.zeros(_KNOTS, 4)),
        )
        self.growth, self.creep, self.friction, self.log_creep_time, self.log_play = (
            nn.Parameter(torch.zeros(count)) for _ in range(5)
        )
        self.strain_unit: Tensor
        self.register_buffer("strain_unit", _STRAIN_UNITS.clone())
        self.double()

    @torch.no_grad()
    def initialise(self, neutral: np.ndarray, ranges: np.ndarray, relative_reach: float) -> None:
        self.actuators.neutral.copy_(torch.from_numpy(neutral))
        self.strain_unit *= relative_reach
        self.actuators.initialise(ranges, np.tile([_FIRST_DELAY, _FIRST_DELAY, 0, 0], (len(ranges), 1)))

    def start(self, commands: Tensor) -> tuple[Tensor, ActuationState]:
        """As `forward` after the past `commands` (B, H, A), with only the last rest strains (B, n, 4)."""
        memory = self.actuators.settled(commands[:, 0], self._step)
        held_back = self.efforts(last_responses(memory))[:, None].repeat(1, 2, 2)
        rest_strains, state = self(ActuationState(memory, held_back), commands)
        return rest_strains[:, -1], state

    def forward(self, state: ActuationState, commands: Tensor) -> tuple[Tensor, ActuationState]:
        """The rest strains (B, T, n, 4) under the `commands` (B, T, A) at the steps' ends."""
        responses, memory = self.actuators.respond(state.memory, commands, self._step)
        efforts, zeros = self.efforts(responses), torch.zeros_like(self.creep)
        rates = torch.cat([self._step / (self._step + CREEP_TIME * self.log_creep_time.exp()), zeros + 1])
        plays = torch.cat([zeros, WIDE_PLAY * self.log_play.exp()])
        lagged, played = followed(efforts.repeat(1, 1, 2), state.held_back, rates, plays)
        slow, stuck = played.chunk(2, -1)
        efforts = efforts + self.creep * (slow - efforts) + self.friction * (stuck - efforts)
        knots = self.rest + torch.tensordot(torch.stack([efforts, -efforts], 2).relu(), self.patterns, 2)
        held_back = torch.stack([lagged[:, -1], played[:, -1]], 1)
        return HATS @ knots * self.strain_unit, ActuationState(memory, held_back)

    def roughness(self) -> Tensor:
        """() grows with the patterns and with their change along the rod, which few markers do not show."""
        knots = torch.cat([self.patterns.flatten(0, 1), self.rest[None]])
        return knots.square().mean() + knots.diff(dim=1).square().mean()

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        self.actuators.clamp_parameters()
        for share in (self.creep, self.friction):
            share.clamp_(0, 0.9)
        for exponent in (self.log_creep_time, self.log_play):
            exponent.clamp_(-3, 3)
        # Below the lower end, the effort would fall as the control rises.
        self.growth.clamp_(-1 / TRUSTED, 4)

    def efforts(self, responses: Tensor) -> Tensor:
        """(..., A) e of the `responses` (..., A). Beyond the trusted range, it grows no faster than they."""
        scaled = responses / self.actuators.ranges
        return scaled * (self.growth * (scaled.abs().clamp(max=TRUSTED) - 1)).exp()

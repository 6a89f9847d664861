"""Actuator dynamics: how a motor or a valve follows its command u. In this order, for a time step h:

    delay         u(t - delay), interpolated between steps
    dead band     d = u - clamp(u, -dead_band, dead_band)
    lag           s <- s + h / (h + lag) (d - s), which is lag ds/dt = d - s
    hysteresis    p <- clamp(p, s - hysteresis, s + hysteresis), the play operator of backlash

With all four constants at zero, the response p is the command. Gradients reach all four.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pliant.kernels.actuators.recurrence import lag_and_play, lag_and_play_adjoint

# Seconds. The commands of so long ago are part of every state.
MAX_DELAY = 1.0
# Each constant's range and unit. Those with no unit are in the control's own.
RANGES = {
    "delay": (0.0, MAX_DELAY, "s"),
    "lag": (0.0, 100.0, "s"),
    "dead_band": (0.0, 1e9, ""),
    "hysteresis": (0.0, 1e9, ""),
}


class ActuatorDynamics(NamedTuple):
    """The constants (A,) of A actuators, in float64.

    Their *memory* (B, 2 + H, A) is the lagged command s, the response p, and the last H commands.
    """

    delay: Tensor
    lag: Tensor
    dead_band: Tensor
    hysteresis: Tensor

    def settled(self, commands: Tensor, step: float) -> Tensor:
        """The memory after `commands` (B, A) were held for long, for steps of `step` s."""
        recent = commands[:, None].expand(-1, math.ceil(MAX_DELAY / step) + 1, -1)
        return torch.cat([self._past_dead_band(recent[:, :2]), recent], 1)

    def respond(self, memory: Tensor, commands: Tensor, step: float) -> tuple[Tensor, Tensor]:
        """The responses (B, T, A) to the `commands` (B, T, A) at the ends of T steps, and the next memory."""
        known, steps_ago = torch.cat([memory[:, 2:], commands], 1), self.delay / step
        whole = steps_ago.detach().floor()
        samples = torch.arange(memory.shape[1] - 2, known.shape[1])[:, None] - whole.long()
        newer, older = (known.gather(1, (samples - back).expand_as(commands)) for back in (0, 1))
        delayed = self._past_dead_band(torch.lerp(newer, older, steps_ago - whole))
        lagged, responses = followed(delayed, memory[:, :2], step / (step + self.lag), self.hysteresis)
        return responses, torch.cat([lagged[:, -1:], responses[:, -1:], known[:, commands.shape[1] :]], 1)

    def _past_dead_band(self, commands: Tensor) -> Tensor:
        return torch.where(commands.abs() < self.dead_band, 0.0, commands - commands.sign() * self.dead_band)


def last_responses(memory: Tensor) -> Tensor:
    """(B, A)."""
    return memory[:, 1]


def followed(inputs: Tensor, start: Tensor, rates: Tensor, plays: Tensor) -> tuple[Tensor, Tensor]:
    """s and p (B, T, A) for the `inputs` d (B, T, A), from their values at the `start` (B, 2, A).

    `rates` (A,) are h / (h + lag), and `plays` (A,) the hysteresis.
    """
    return _LagAndPlay.apply(inputs, torch.stack([rates, plays]), start)[:, :, 1:].unbind(1)


class _LagAndPlay(torch.autograd.Function):
    """The kernels of `pliant.kernels.actuators`, for PyTorch."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, constants: Tensor, start: Tensor) -> Tensor:
        states = start[:, :, None].repeat(1, 1, inputs.shape[1] + 1, 1)
        ctx.save_for_backward(inputs := inputs.contiguous(), constants, states)
        lag_and_play(*(each.detach().numpy() for each in (inputs, constants, states)))
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, loss_gradient: Tensor) -> tuple[Tensor, ...]:
        inputs, constants, states = (each.detach().numpy() for each in ctx.saved_tensors)
        d_inputs, d_constants = np.zeros_like(inputs), np.zeros_like(constants)
        d_states = loss_gradient.numpy().copy()
        lag_and_play_adjoint(inputs, constants, states, d_inputs, d_constants, d_states)
        return tuple(map(torch.from_numpy, (d_inputs, d_constants, d_states[:, :, 0])))

"""Implicit two-step integrators, which all ask for the same solve: x = target + weight acceleration(x).

The second-order ones are the generalised-alpha family, as a linear multistep method with the time step h:

    x[n+1] - x[n] = c (x[n] - x[n-1]) + b h (v[n+1] + 2 rho v[n] + rho^2 v[n-1])
    c = (1 - 3 rho) / (3 - rho),    b = 2 / ((1 + rho) (3 - rho))

and likewise for v from the acceleration, so the weight is (b h)^2. rho is the spectral radius at infinity:
the share of a vibration far too fast for h that one step leaves. Zero is BDF2, and one would be the
trapezoidal rule. Implicit Euler has c = 0, b = 1 and rho = 0.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

# Each one's rho.
INTEGRATORS = {"euler": None, "bdf2": 0.0, "alpha": 0.6}
# A history has v, the acceleration, and the already known parts of the next changes of x and of v.
HISTORY = 4


@dataclass(frozen=True)
class IntegratorRule:
    """One step of an integrator, as linear maps of the history.

    Attributes:
        weight: s^2.
        ahead: (3, HISTORY) gives the offsets from the current x to the target and to two initial guesses,
            which keep the velocity and the acceleration.
        update: (HISTORY, 1 + HISTORY) takes the change of x, and the history, to the next history.
    """

    weight: float
    ahead: Tensor
    update: Tensor


@lru_cache(maxsize=64)
def rule(integrator: str, step: float, lag: float | None = None) -> IntegratorRule:
    """The rule for a `step` in seconds. A first step has no history but a velocity, which is `lag` s old."""
    rho = INTEGRATORS[integrator]
    c, b = (0, 1) if rho is None else ((1 - 3 * rho) / (3 - rho), 2 / ((1 + rho) * (3 - rho)))
    rho, b_h = rho or 0.0, b * step
    change, velocity, acceleration, known_change, known_gain = np.eye(1 + HISTORY)
    if lag is None:
        weight, target = b_h**2, known_change + b_h * (velocity + known_gain)
        new_acceleration = (change - target) / weight
        new_velocity = (change - known_change) / b_h
    else:
        # A first step assumes a constant acceleration.
        weight, target = step * ((step if b == 1 else step / 2) + lag), step * velocity
        acceleration = new_acceleration = (change - target) / weight
        velocity = velocity + lag * acceleration
        new_velocity = velocity + step * acceleration
    update = [
        new_velocity,
        new_acceleration,
        c * change + b_h * rho * (2 * new_velocity + rho * velocity),
        c * (new_velocity - velocity) + b_h * rho * (2 * new_acceleration + rho * acceleration),
    ]
    guesses = (
        [target] * 2 if lag is not None else [known_change + b_h * velocity, target + weight * acceleration]
    )
    return IntegratorRule(
        weight, torch.tensor(np.array([target, *guesses])[:, 1:]), torch.tensor(np.array(update))
    )

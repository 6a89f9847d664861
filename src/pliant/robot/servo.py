"""How a joint follows its command u: a delay d, then a first-order lag with the time constant tau.

    dq/dt = (u(t - d) - q) / tau

A command holds until the next one. The speed limit is the rig's, and is not part of this.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares
from scipy.signal import lfilter

from pliant.errors import InputError

# Seconds, the largest delay and the largest time constant.
MAX_LAG = 1.0
_MIN_SAMPLES = 20
# The log is resampled this much more finely, so that the delay can be a fraction of its period.
_OVERSAMPLING = 8


class Lag(NamedTuple):
    """A `delay` and a `time_constant`, in seconds."""

    delay: float
    time_constant: float


def fit_lag(time: ArrayLike, commanded: ArrayLike, measured: ArrayLike) -> Lag:
    """Fit a robot's delay and time constant to a log, by least squares.

    Args:
        time: (T,) s.
        commanded: (T, J) the targets that were sent at those times, in any unit.
        measured: (T, J) where the joints were then, in the same units.
    """
    time, commanded, measured = (np.asarray(each, np.float64) for each in (time, commanded, measured))
    is_finite = all(np.isfinite(each).all() for each in (time, commanded, measured))
    if not (time.ndim == 1 and commanded.ndim == 2 and commanded.shape == measured.shape and is_finite):
        raise InputError(
            f"The log has times {time.shape}, commands {commanded.shape} and positions {measured.shape}. "
            "Give finite numbers of the shapes (T,), (T, J) and (T, J)."
        )
    if len(time) != len(measured) or len(time) < _MIN_SAMPLES or (np.diff(time) <= 0).any():
        raise InputError(f"Give at least {_MIN_SAMPLES} samples, each with its time, in rising order.")
    if not (moves := (np.ptp(commanded, axis=0) > 0) & (np.ptp(measured, axis=0) > 0)).any():
        raise InputError("No joint moves in the log, so it shows no lag.")
    commanded, measured = (each[:, moves] / commanded[:, moves].std(0) for each in (commanded, measured))
    step = float(np.diff(time).mean()) / _OVERSAMPLING
    fine = time[0] + step * np.arange(_OVERSAMPLING * len(time))
    held = commanded[np.searchsorted(time, fine + step / 2, "right") - 1]

    def errors(lag: np.ndarray) -> np.ndarray:
        kept = math.exp(-step / lag[1])
        path = lfilter([0, 1 - kept], [1, -kept], held - measured[0], axis=0) + measured[0]
        misfit = np.transpose([np.interp(time - lag[0], fine, column) for column in path.T]) - measured
        # An offset, as from gravity, is no lag.
        return (misfit - np.median(misfit, 0)).ravel()

    # Robust, since a finger that stalls on an object does not follow.
    fits = (
        least_squares(errors, start, bounds=([0, 1e-3], MAX_LAG), loss="cauchy", f_scale=0.03, x_scale=0.05)
        for start in ([0.01, 0.05], [0.2, 0.1])
    )
    return Lag(*min(fits, key=lambda fit: fit.cost).x.tolist())


class Servo:
    """The law above for J joints, with a new command every `period` s and `steps` steps in between.

    Attributes:
        memory: How many commands it needs, the newest included.
        gains: (J,) the share of the way to the acting command that a joint covers in one step.
    """

    def __init__(self, delays: np.ndarray, time_constants: np.ndarray, period: float, steps: int) -> None:
        """`delays` and `time_constants` are (J,) s."""
        self.memory, step = 1 + math.ceil(delays.max() / period), period / steps
        # (steps, memory, J), the share of each step for which the command of each age is the one that acts.
        begins = (step * np.arange(steps))[:, None, None] - delays + period * np.arange(self.memory)[:, None]
        self._shares = (np.minimum(begins + step, period) - np.maximum(begins, 0)).clip(0) / step
        self.gains = 1 - np.exp(-step / np.maximum(time_constants, 1e-9))

    def acting(self, commands: np.ndarray, step: int) -> np.ndarray:
        """(B, J), the mean of u(t - d) during a `step`. `commands` (B, memory, J) have the newest first."""
        return (self._shares[step] * commands).sum(1)

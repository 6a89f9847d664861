"""A Kalman filter of what the twin gets wrong about one point: z = y + d + K (y - y_0).

An offset d alone gives offset-free control, but lags a moving reference by the actuators' delay. A load or a
slack tendon mostly changes how far the point moves, and K predicts that part ahead. The axes are independent
and share one covariance. Lengths are in units of the `reach`, so nothing depends on the robot's size.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

# Seconds in which the offset follows a change. Less would feed the robot's own ringing back to it.
_OFFSET_TIME = 0.5
# The spectral density of the point's error, in reaches^2 s: that of a ringing robot, and not of its sensor.
_NOISE = 1e-3
# The standard deviation of the first offset, and that of K's entries, which forget over so many seconds.
_OFFSET_SPREAD, _GAIN_SPREAD, _GAIN_TIME = 0.1, 0.2, 30.0
# In reaches. A larger innovation counts as only so large, since markers jump.
_LARGEST_INNOVATION = 0.2


@dataclass(frozen=True, eq=False)
class Disturbance:
    """The estimate for a point that starts at `origin` (3,) m, and that a control moves by `reach` m.

    Attributes:
        mean: (4, 3), d and then the transpose of K.
        covariance: (4, 4) of each column.
    """

    origin: np.ndarray
    reach: float
    mean: np.ndarray = field(default_factory=lambda: np.zeros((4, 3)))
    covariance: np.ndarray = field(
        default_factory=lambda: np.diag([_OFFSET_SPREAD, *[_GAIN_SPREAD] * 3]) ** 2
    )

    def corrected(self, predicted: np.ndarray) -> np.ndarray:
        """(..., 3) m, where the point is expected if the twin has it at `predicted` (..., 3) m."""
        return predicted + self.reach * self._features(predicted) @ self.mean

    def updated(self, predicted: np.ndarray, observed: np.ndarray, seconds: float) -> Self:
        """With an `observed` (3,) m point, so many `seconds` after the last."""
        kept = np.exp(-seconds / _GAIN_TIME * np.array([0, 1, 1, 1]))
        drift = _GAIN_SPREAD**2 * (1 - kept**2)
        drift[0] = _NOISE / _OFFSET_TIME**2 * seconds
        mean, covariance = kept[:, None] * self.mean, np.outer(kept, kept) * self.covariance + np.diag(drift)
        features = self._features(predicted)
        innovation = (observed - predicted) / self.reach - features @ mean
        innovation /= max(1.0, float(np.linalg.norm(innovation)) / _LARGEST_INNOVATION)
        cross = covariance @ features
        gain = cross / (features @ cross + _NOISE / seconds)
        return replace(
            self, mean=mean + np.outer(gain, innovation), covariance=covariance - np.outer(gain, cross)
        )

    def _features(self, predicted: np.ndarray) -> np.ndarray:
        return np.insert((predicted - self.origin) / self.reach, 0, 1.0, axis=-1)

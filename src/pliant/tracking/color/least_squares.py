"""Robust Levenberg-Marquardt for a simulation that is cheap in batches, and has no useful derivative.

    loss(x) = sum_i w_i c log(1 + sqrt(r_i^2 + eps^2) / c) + |prior(x)|^2 / 2

The first sum is in metres. It grows as the distances r do, until they exceed c, so that a wrong mask or track
has a bounded pull. The Jacobian comes from one batch of finite differences, and the step from a second.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

# eps and c, in metres.
_SMOOTHING, _OUTLIER_DISTANCE = 0.002, 0.03
# The step of a finite difference, and the longest step of the method, in each unknown's scale.
_DIFFERENCE, _MAX_STEP = 0.3, 2.0
# The trial steps: dampings over the mean curvature, and lengths. With x itself they fill two registers.
_DAMPINGS, _LENGTHS = (0.01, 0.1, 0.3, 1.0, 3.0), (0.6, 1.2, 2.5)
# It stops when a step gains less than this share of the loss.
_MIN_GAIN = 0.01


class Residuals(NamedTuple):
    """`values` (K, M) m for K vectors of unknowns, and their `weights` (M,)."""

    values: np.ndarray
    weights: np.ndarray

    def losses(self) -> np.ndarray:
        """(K,) m, infinite for a rollout that diverged."""
        distances = np.sqrt(np.square(self.values) + _SMOOTHING**2) - _SMOOTHING
        return np.nan_to_num(
            _OUTLIER_DISTANCE * np.log1p(distances / _OUTLIER_DISTANCE) @ self.weights, nan=np.inf
        )


def robust_weights(values: np.ndarray) -> np.ndarray:
    """1/m, the weights of iteratively reweighted least squares for residuals with these `values` in m."""
    distances = np.sqrt(np.square(values) + _SMOOTHING**2)
    return 1 / (distances * (1 + distances / _OUTLIER_DISTANCE))


@dataclass(frozen=True)
class SimulationFit:
    """A problem in n unknowns. Each function takes K vectors (K, n).

    Attributes:
        residuals: Simulates them.
        prior: (K, m) linear in them, in sqrt(m).
        allowed: The nearest vectors within their bounds.
        scales: (n,) a plausible change of each unknown, in a direction that is always allowed.
    """

    residuals: Callable[[np.ndarray], Residuals]
    prior: Callable[[np.ndarray], np.ndarray]
    allowed: Callable[[np.ndarray], np.ndarray]
    scales: np.ndarray

    def best_of(self, vectors: np.ndarray) -> tuple[np.ndarray, float]:
        """The best of `vectors` (K, n), and its loss."""
        vectors = self.allowed(vectors)
        losses = self._losses(vectors, self.residuals(vectors))
        return vectors[losses.argmin()], float(losses.min())

    def descend(self, x: np.ndarray, steps: int) -> tuple[np.ndarray, float]:
        """At most so many `steps` from `x` (n,). Returns the result and its loss."""
        loss = np.inf
        for _ in range(steps):
            vectors = x + np.vstack([0 * x, np.diag(_DIFFERENCE * self.scales)])
            residuals, prior = self.residuals(vectors), self.prior(vectors)
            if not np.isfinite(before := self._losses(vectors, residuals)[0]):
                break
            values = np.hstack([residuals.values, prior])
            weights = np.append(
                residuals.weights * robust_weights(residuals.values[0]), np.ones(prior.shape[1])
            )
            jacobian = np.nan_to_num(values[1:] - values[0]) / _DIFFERENCE
            gradient, hessian = jacobian @ (weights * values[0]), (jacobian * weights) @ jacobian.T
            identity = (np.trace(hessian) / len(x) + 1e-12) * np.eye(len(x))
            trials = np.array(
                [
                    -length * np.linalg.solve(hessian + damping * identity, gradient)
                    for damping, length in product(_DAMPINGS, _LENGTHS)
                ]
            )
            trials /= np.maximum(np.abs(trials).max(1, keepdims=True) / _MAX_STEP, 1)
            x, loss = self.best_of(np.vstack([x, x + trials * self.scales]))
            if loss > (1 - _MIN_GAIN) * before:
                break
        return x, loss

    def _losses(self, vectors: np.ndarray, residuals: Residuals) -> np.ndarray:
        return residuals.losses() + np.square(self.prior(vectors)).sum(1) / 2

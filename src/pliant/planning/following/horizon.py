"""The optimisation over one horizon: a Gauss-Newton step on the commands, within their ranges and rates."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from pliant.geometry.sampling import interpolation_weights

# The most commands that a plan holds after the first, and the instants at which it is scored.
_BLOCKS, _SAMPLES = 10, 30
# A control's step for its response, as a share of its range. It is large, to get across any backlash.
_PROBE = 0.08
# The weights against the point's error in reaches: seconds on the controls' rates, and a share of their
# distance from neutral, which only chooses among commands that are equally good. Both are in half ranges.
_SMOOTHING, _EFFORT = 0.03, 0.02


@dataclass(frozen=True, eq=False)
class Horizon:
    """Plans of K commands (K, A) over the next `seconds`. The first lasts one `period` s.

    Attributes:
        bounds: (2, A), the controls' lowest and highest values.
        rates: (A,), their largest change in a second.
        neutral: (A,), their values at rest.
        reach: Metres by which half of a control's range moves the point.
    """

    seconds: float
    period: float
    bounds: np.ndarray
    rates: np.ndarray
    neutral: np.ndarray
    reach: float

    @cached_property
    def starts(self) -> np.ndarray:
        """(K,) s from now, at which each command begins."""
        count = int(np.clip(math.floor(self.seconds / self.period) - 1, 1, _BLOCKS))
        return np.append(0, np.linspace(self.period, self.seconds, count, endpoint=False))

    @cached_property
    def times(self) -> np.ndarray:
        """(T,) s from now, and from zero, at which the point is compared with the reference."""
        return np.linspace(0, self.seconds, _SAMPLES + 1)

    def shifted(self, plan: np.ndarray, seconds: float) -> np.ndarray:
        """What is left of a `plan` after `seconds`."""
        return interpolation_weights(self._middles + seconds, self._middles) @ plan

    def improved(
        self, plan: np.ndarray, errors: np.ndarray, responses: np.ndarray, last: np.ndarray, elapsed: float
    ) -> np.ndarray:
        """The next plan.

        Args:
            plan: The one that was rolled out.
            errors: (T, 3) m under it, from the reference to the point.
            responses: (A, T, 3) m, to a step of half its range in each control.
            last: (A,), the command that was sent `elapsed` s ago.
        """
        count, controls = plan.shape
        half = np.ptp(self.bounds, axis=0) / 2
        unit = np.where(half > 0, half, 1.0)
        # The unknowns x are the changes of the plan in half ranges. A fixed control's are discarded.
        scale = self.reach * math.sqrt(len(self.times))
        jacobian = np.einsum("kts,asd->tdka", self._pulses, responses).reshape(errors.size, -1) / scale
        identity = np.eye(plan.size)
        differences = identity - np.eye(plan.size, k=-controls)
        moves = (np.diff(plan, axis=0, prepend=last[None]) / unit).ravel()
        intervals = np.append(self.period, np.diff(self._middles))
        smoothing = (_SMOOTHING / np.sqrt(intervals * self.seconds)).repeat(controls)
        effort = _EFFORT / math.sqrt(count)
        matrix = np.vstack([jacobian, smoothing[:, None] * differences, effort * identity])
        residuals = np.concatenate(
            [errors.ravel() / scale, smoothing * moves, effort * ((plan - self.neutral) / unit).ravel()]
        )
        intervals[0] = min(elapsed, self.period)
        largest = np.outer(intervals, self.rates / unit).ravel()
        lowest, highest = (((each - plan) / unit).ravel() for each in self.bounds)
        free = np.tile(half > 0, count)
        changes = np.zeros(plan.size)
        changes[free] = constrained_least_squares(
            matrix[:, free],
            -residuals,
            np.vstack([identity[free], differences[free]])[:, free],
            np.append(lowest[free], (-largest - moves)[free]),
            np.append(highest[free], (largest - moves)[free]),
        )
        plan = plan + unit * changes.reshape(plan.shape)
        # The solver meets the limits only to rounding.
        plan[0] = plan[0].clip(last - intervals[0] * self.rates, last + intervals[0] * self.rates)
        return plan.clip(*self.bounds)

    @cached_property
    def _middles(self) -> np.ndarray:
        return (self.starts + np.append(self.starts[1:], self.seconds)) / 2

    @cached_property
    def _pulses(self) -> np.ndarray:
        """(K, T, T), from a step response to that to each command: a step up, and at its end one down."""
        ages = self.times - self.starts[:, None]
        return -np.diff(interpolation_weights(ages, self.times) * (ages > 0)[..., None], axis=0, append=0)


def probes(plan: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """(1 + 2 A, K, A): the `plan` (K, A), then with each control raised, and then with each lowered.

    Both ways, since a tendon only pulls. At a bound, both move inwards, so they are always as far apart.
    """
    step, own = _PROBE * np.ptp(bounds, axis=0), np.eye(plan.shape[1], dtype=bool)[:, None]
    middle = np.minimum(np.maximum(plan, bounds[0] + step), bounds[1] - step)
    return np.vstack([plan[None], np.where(own, middle + step, plan), np.where(own, middle - step, plan)])


def step_responses(paths: np.ndarray) -> np.ndarray:
    """(A, T, 3) m for half of each control's range, from the `paths` (1 + 2 A, T, 3) m under the `probes`."""
    raised, lowered = np.split(paths[1:], 2)
    return (raised - lowered) / (4 * _PROBE)


def constrained_least_squares(
    matrix: np.ndarray, target: np.ndarray, rows: np.ndarray, lowest: np.ndarray, highest: np.ndarray
) -> np.ndarray:
    """The x (n,) that minimises |matrix x - target|, with `rows` x from `lowest` to `highest`.

    With matrix^T matrix = R^T R, this is the shortest y = R (x - x_free) within the constraints, whose dual
    is a non-negative least-squares problem. The matrix has full rank, and the constraints can be met.
    """
    inverse = solve_triangular(cholesky(matrix.T @ matrix), np.eye(matrix.shape[1]))
    free = inverse @ (inverse.T @ (matrix.T @ target))
    slack = np.append(lowest - rows @ free, rows @ free - highest)
    if (slack <= 0).all():
        return free
    dual = np.column_stack([np.vstack([rows, -rows]) @ inverse, slack / slack.max()]).T
    unit = np.eye(len(dual))[-1]
    residual = dual @ nnls(dual, unit, maxiter=50 * dual.shape[1])[0] - unit
    return free - slack.max() * inverse @ residual[:-1] / residual[-1]

"""90% intervals of the constants, from the profile likelihood.

The loss L is a negative log-likelihood per sample, and the recordings stand for n samples
(`Unknowns.samples`). So a value is plausible if n (L - L_best) < 1.645^2 / 2, with the other constants at
their best for it. That best lies along C a, where C = (n H + prior)^-1 is the covariance and a the
gradient of the value.

The loss is far from quadratic: it may rise steeply for a softer material and not at all for a stiffer one.
So each end is found by rollouts along that line, and is left open if the loss never rises that far.
It is then moved out by the `Constant.mesh_error`.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from pliant.distributed import ProcessGroup
from pliant.fitting.identification.least_squares import LeastSquares, Linearisation, NoLoss
from pliant.fitting.identification.unknowns import Unknowns
from pliant.models.constants import Constant
from pliant.twin.posterior import Posterior

# Standard deviations to each end of a 90% interval.
_Z = 1.645
# Rounds of rollouts that refine the ends, and the most by which one changes the distance to an end.
_ROUNDS, _MAX_FACTOR = 3, 4.0
# An end is open if the loss has not risen at this many of the constant's scales, or at its limit.
_FARTHEST = 2.5


@dataclass
class _End:
    """The search for one end of a constant's interval.

    Attributes:
        direction: (n,) the change of x that moves the constant's measure one unit outwards.
        distance: From the fitted measure to the end, as now estimated; None for an open end.
        farthest: The distance at which the search gives up.
        is_closed: Whether a rollout has shown that the end exists.
    """

    constant: Constant
    sign: int
    direction: np.ndarray
    distance: float | None
    farthest: float
    is_closed: bool = False


def posterior_of(problem: LeastSquares, near: Linearisation | None, group: ProcessGroup) -> Posterior:
    """Around the model's present constants. If time runs out, the ends stay as last estimated."""
    unknowns, x = problem.unknowns, problem.unknowns.read()
    hessian = (near or problem.linearise(x, np.arange(len(x)), -np.ones(len(x)))).hessian
    precision = unknowns.samples * hessian + unknowns.earlier_precision + unknowns.proper_precision
    covariance = group.of_leader(lambda: np.linalg.inv(precision))
    shown = {each.key: each for each in unknowns.model.object.constants() if each.is_shown}
    ends = [
        end
        for index, constant in enumerate(unknowns.constants)
        if constant.key in shown
        for end in _linear_ends(unknowns, x, shown[constant.key], index, covariance)
    ]
    with suppress(NoLoss):
        for round_ in range(_ROUNDS):
            _refine(problem, x, [end for end in ends if end.distance is not None], round_ == _ROUNDS - 1)
    unknowns.write(x)
    intervals = {
        below.constant.key: [_offset(unknowns, below), _offset(unknowns, above)]
        for below, above in zip(ends[::2], ends[1::2], strict=True)
    }
    return Posterior([each.key for each in unknowns.constants], covariance, intervals)


def _linear_ends(
    unknowns: Unknowns, x: np.ndarray, constant: Constant, index: int, covariance: np.ndarray
) -> list[_End]:
    """The lower and the upper end, as the Gaussian has them."""
    slopes = np.zeros(len(x))
    for column, other in enumerate(unknowns.constants):
        sides = []
        for sign in (-1, 1):
            other.move_to(x[column] + sign * 0.01 * unknowns.scales[column])
            sides.append((other.coordinate, constant.measure()))
        other.move_to(x[column])
        slopes[column] = (sides[1][1] - sides[0][1]) / (sides[1][0] - sides[0][0] or 1.0)
    variance = max(float(slopes @ covariance @ slopes), 1e-30)
    farthest = _FARTHEST * unknowns.scales[index] * abs(slopes[index])
    distance = min(_Z * math.sqrt(variance), farthest / 2)
    return [
        _End(constant, sign, sign * covariance @ slopes / variance, distance, farthest) for sign in (-1, 1)
    ]


def _refine(problem: LeastSquares, x: np.ndarray, ends: list[_End], is_last: bool) -> None:
    """Try each end in one batch, and move it to where a parabola through that rise meets the threshold."""
    unknowns, vectors, reached, asked = problem.unknowns, [x], [], []
    for end in ends:
        assert end.distance is not None
        unknowns.write(x)
        fitted = end.constant.measure()
        asked.append(end.distance)
        vectors.append(unknowns.write(x + asked[-1] * end.direction))
        reached.append(end.sign * (end.constant.measure() - fitted))
    losses, changes = problem.losses(vectors), np.array(vectors[1:]).reshape(-1, len(x)) - x
    earlier = (changes @ unknowns.earlier_precision * changes).sum(1) / 2
    rises = (unknowns.samples * (losses[1:] - losses[0]) + earlier) / (_Z**2 / 2)
    for end, rise, distance, got in zip(ends, rises.tolist(), asked, reached, strict=True):
        end.is_closed |= rise >= 1
        is_at_limit = got < 0.5 * distance or distance >= end.farthest
        factor = min(max(max(rise, 1e-9) ** -0.5, 1 / _MAX_FACTOR), _MAX_FACTOR)
        is_open = not end.is_closed and (is_at_limit or (is_last and factor == _MAX_FACTOR))
        end.distance = None if is_open else min(distance * factor, end.farthest)


def _with_mesh_error(end: _End, distance: float) -> float:
    if not end.constant.is_positive:
        return distance
    # The end's compliance, over the fitted one.
    compliance = math.exp(-end.sign * distance) - end.sign * end.constant.compliance_error
    return abs(math.log(compliance)) + end.constant.mesh_error if compliance > 0 else math.inf


def _offset(unknowns: Unknowns, end: _End) -> float | None:
    """As in `Posterior.intervals`. A user's bound ends an interval too."""
    bound, constant = unknowns.bounds_of(end.constant.key)[end.sign > 0], end.constant
    to_bound = math.inf
    if math.isfinite(bound) and (bound > 0 or not constant.is_positive):
        to_bound = abs((math.log(bound) if constant.is_positive else bound) - constant.measure())
    distance = min(math.inf if end.distance is None else _with_mesh_error(end, end.distance), to_bound)
    return end.sign * max(distance, 1e-9) if distance < math.inf else None

"""Where a rope lies over itself, as seen from above.

Its Gauss code lists the crossings as they are met from one end, each twice: once as the upper strand, and
once as the lower. Crossings are numbered from 1 by their first visit, and the lower strand's is negative. A
loop with the last end on top is (-1, 1), and an overhand knot (-1, 2, -3, 1, -2, 3).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pliant.errors import InputError
from pliant.planning.object_geometry import ObjectGeometry

GaussCode = tuple[int, ...]
_MAX_POINTS = 48
# The sine of the angle below which two segments are parallel.
_PARALLEL = 1e-3
# The share of a rope's length that other crossings than the goal's count as.
_WRONG_CROSSINGS = 0.08


@dataclass(frozen=True)
class Centreline:
    """A rope's n points from one end to the other, as `weights` (n, P) on its particles."""

    weights: Tensor

    @classmethod
    def of(cls, geometry: ObjectGeometry) -> Self:
        if not geometry.is_strand:
            raise InputError(f"The goal is for a rope with two ends, and the twin is a {geometry.kind}.")
        along, count = geometry.arc_length, min(len(geometry.structure.rest), _MAX_POINTS)
        # Each is the mean of the particles at about one arc length, which on a mesh of nodes is one node.
        ranks = along.argsort().argsort() if len(along) == count else (along - along.min()) / np.ptp(along)
        groups = np.unique((ranks / ranks.max() * (count - 1)).round(), return_inverse=True)[1]
        members = groups == np.arange(groups.max() + 1)[:, None]
        return cls(torch.from_numpy(members / members.sum(1, keepdims=True)))

    def __call__(self, particles: Tensor) -> Tensor:
        """(..., n, 3) m, of `particles` (..., P, 3) m."""
        return self.weights.to(particles) @ particles


class WantedCrossings:
    """Those of a rope's K alternative `targets` (K, P, 3) m. It is false if they have none."""

    def __init__(self, geometry: ObjectGeometry, targets: Tensor) -> None:
        self._line, self._length = Centreline.of(geometry), geometry.size
        self._codes = gauss_codes(self._line(targets).numpy())

    def __bool__(self) -> bool:
        return any(self._codes)

    def penalties(self, particles: Tensor) -> Tensor:
        """(B, K) m for `particles` (B, P, 3) m: zero where they cross as that target does."""
        codes = gauss_codes(self._line(particles).numpy(force=True))
        is_wrong = particles.new_tensor([[code != own for own in self._codes] for code in codes])
        return _WRONG_CROSSINGS * self._length * is_wrong


def gauss_codes(lines: np.ndarray) -> list[GaussCode]:
    """Of B centrelines (B, n, 3) m."""
    flat = lines[..., 0] + 1j * lines[..., 1]
    first, second = np.triu_indices(lines.shape[1] - 1, 2)
    spans = np.diff(flat)
    u, v, w = spans[:, first], spans[:, second], flat[:, second] - flat[:, first]
    # The segments meet where s u - t v = w. The cross product of two complex numbers is Im(conj(a) b).
    areas = (u.conj() * v).imag
    # Parallel segments do not cross, though on one line their rounding errors might.
    areas[np.abs(areas) <= _PARALLEL * np.abs(u * v)] = np.nan
    s, t = ((w.conj() * each).imag / areas for each in (v, u))
    crosses, codes = (s >= 0) & (s < 1) & (t >= 0) & (t < 1), list[GaussCode]()
    for row, heights in enumerate(lines[..., 2]):
        pairs = np.flatnonzero(crosses[row])
        places = np.array([first[pairs] + s[row, pairs], second[pairs] + t[row, pairs]])
        earlier, later = np.interp(places, np.arange(len(heights)), heights)
        numbers = (1 + places[0].argsort().argsort()) * np.where(earlier > later, 1, -1)
        codes.append(tuple(np.append(numbers, -numbers)[places.ravel().argsort()].tolist()))
    return codes


def winding(lines: Tensor, post: np.ndarray) -> Tensor:
    """(...) the turns that centrelines (..., n, 3) m make about a `post` (3,) m, counter-clockwise."""
    arms = torch.view_as_complex((lines - lines.new_tensor(post))[..., :2].contiguous())
    return (arms[..., 1:] * arms[..., :-1].conj()).angle().sum(-1) / (2 * np.pi)

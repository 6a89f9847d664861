"""When a task is done, and the pose that a planner aims at to get it done."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from pliant._util.arguments import within
from pliant.errors import InputError
from pliant.geometry.measures import unit
from pliant.geometry.registration.cells import CellLocator
from pliant.tasks.shape import ObjectShape
from pliant.tasks.starts import place

# A line counts as an axis of symmetry if the mirrored cloth is this share of its size from itself, or no
# further than twice as much as for the best line.
_SYMMETRY_TOLERANCE = 0.003
_FOLD_DIRECTIONS = np.radians(np.arange(0, 180, 5))


class Success(ABC):
    """A condition on the object. It must hold for half a second with nothing in the grippers."""

    @abstractmethod
    def holds(self, shape: ObjectShape, nodes: np.ndarray) -> np.ndarray:
        """(B,) for the `nodes` (B, P, 3) m."""

    def target(self, shape: ObjectShape, nodes: np.ndarray) -> np.ndarray:
        """(P, 3) m, a pose near the `nodes` (P, 3) m in which it holds. NaN leaves a node free."""
        raise InputError("The task's `success` is a function, so it has no goal to plan for. Give a policy.")


class Condition(Success):
    """A user's function of the nodes (P, 3) m."""

    def __init__(self, function: Callable[[np.ndarray], bool]) -> None:
        self.function = function

    def holds(self, shape: ObjectShape, nodes: np.ndarray) -> np.ndarray:
        return np.array([bool(self.function(each.copy())) for each in nodes])


class Inside(Success):
    """The object is in a box with the world's axes.

    Args:
        low: (3,) m, the box's lowest corner.
        high: (3,) m, the opposite one.
        share: Of the object's nodes, that must be inside.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, *, share: float = 0.95) -> None:
        self.low, self.high = place("low", low, 3), place("high", high, 3)
        self.share = within("share", share, 0.01, 1)
        if (self.low >= self.high).any():
            raise InputError(
                f"`low` is {self.low} and `high` {self.high}. Give a `low` that is lower in all."
            )

    @property
    def middle(self) -> np.ndarray:
        """(3,) m."""
        return (self.low + self.high) / 2

    def holds(self, shape: ObjectShape, nodes: np.ndarray) -> np.ndarray:
        return ((nodes >= self.low) & (nodes <= self.high)).all(-1).mean(-1) >= self.share

    def target(self, shape: ObjectShape, nodes: np.ndarray) -> np.ndarray:
        middle = (self.low + self.high - nodes.min(0) - nodes.max(0)) / 2
        return nodes + np.append(middle[:2], max(0.0, self.low[2] + shape.radius - nodes[:, 2].min()))


class Through(Success):
    """A rope passes through an upright gate, such as the gap of a clip. To go in and back out is no pass.

    Args:
        left: (3,) m, one lower corner of the gate.
        right: (3,) m, the other.
        height: Of the gate, in metres.
    """

    def __init__(self, left: ArrayLike, right: ArrayLike, height: float) -> None:
        self.left, self.right = place("left", left, 3), place("right", right, 3)
        self.height = within("height", height, 1e-3, 5, "m")
        if np.linalg.norm((self.right - self.left)[:2]) < 1e-3:
            raise InputError("`left` and `right` are one above the other. Give the gate's two sides.")

    @property
    def middle(self) -> np.ndarray:
        """(3,) m, of its lower edge."""
        return (self.left + self.right) / 2

    def forward(self, nodes: np.ndarray) -> np.ndarray:
        """(3,) the horizontal unit vector through the gate, away from the side of the `nodes` (P, 3) m."""
        return self._normal * (1 if (self.middle - nodes.mean(0)) @ self._normal > 0 else -1)

    @property
    def _normal(self) -> np.ndarray:
        return unit(np.cross(self.right - self.left, [0, 0, 1]))

    def holds(self, shape: ObjectShape, nodes: np.ndarray) -> np.ndarray:
        if shape.kind != "rope":
            raise InputError(f"Only a rope can pass through a gate, and the twin is a {shape.kind}.")
        first, second = np.moveaxis(nodes[:, shape.skin] - self.left, 2, 0)
        before, after = first @ self._normal, second @ self._normal
        direction = (after > 0).astype(int) - (before > 0)
        crossing = first + (second - first) * (before / np.where(direction, before - after, 1))[..., None]
        span = (self.right - self.left) * [1, 1, 0]
        along = crossing @ span / (span @ span)
        is_inside = (
            (along > 0) & (along < 1) & (crossing[..., 2] > -shape.radius) & (crossing[..., 2] < self.height)
        )
        return (direction * is_inside).astype(bool).sum(1) % 2 == 1

    def target(self, shape: ObjectShape, nodes: np.ndarray) -> np.ndarray:
        forward = self.forward(nodes)
        from_head = np.abs(shape.flat[:, 0] - shape.flat[self.head(shape, nodes), 0])
        line = self.middle + np.outer(0.3 * shape.size - from_head, forward) + [0, 0, shape.radius]
        return np.where(from_head[:, None] < 0.45 * shape.size, line, np.nan)

    def head(self, shape: ObjectShape, nodes: np.ndarray) -> int:
        """The end of the rope that is nearer to the gate."""
        ends = int(shape.flat[:, 0].argmin()), int(shape.flat[:, 0].argmax())
        return min(ends, key=lambda end: float(np.linalg.norm(nodes[end] - self.middle)))


class Fold(NamedTuple):
    """A fold in half: the `normal` (3,) of its line in the flat cloth, and the `mirror` (P, P) about it."""

    normal: np.ndarray
    mirror: sparse.csr_array


class Folded(Success):
    """A cloth is folded in half, along any of its axes of symmetry.

    Args:
        tolerance: The mean distance between the points that should meet, as a share of the cloth's size.
    """

    def __init__(self, tolerance: float = 0.15) -> None:
        self.tolerance = within("tolerance", tolerance, 0.001, 0.4)

    def holds(self, shape: ObjectShape, nodes: np.ndarray) -> np.ndarray:
        # (P, 3 B), so that one sparse product mirrors the whole batch.
        columns = nodes.swapaxes(0, 1).reshape(nodes.shape[1], -1)
        misses = (fold.mirror @ columns - columns for fold in folds_of(shape))
        gaps = [np.linalg.norm(each.reshape(len(each), -1, 3), axis=-1).mean(0) for each in misses]
        # A crumpled ball has its points close together too, and covers much less of the table.
        reach = np.linalg.norm((nodes - nodes.mean(1, keepdims=True))[..., :2], axis=-1).mean(1)
        is_spread = reach > 0.55 * np.linalg.norm(shape.flat[:, :2], axis=-1).mean()
        return (np.min(gaps, 0) < self.tolerance * shape.size) & is_spread

    def target(self, shape: ObjectShape, nodes: np.ndarray) -> np.ndarray:
        fold = self.easiest(shape, nodes)
        moves = (shape.flat - shape.flat.mean(0)) @ fold.normal > 0
        return np.where(moves[:, None], fold.mirror @ nodes + np.array([0, 0, 2 * shape.radius]), nodes)

    @staticmethod
    def easiest(shape: ObjectShape, nodes: np.ndarray) -> Fold:
        """The fold for one hand: from a corner if there is one, and from the side of lowest x + y."""
        folds = [Fold(sign * fold.normal, fold.mirror) for fold in folds_of(shape) for sign in (1, -1)]
        depths = np.array([shape.flat @ fold.normal for fold in folds])
        corners = [
            (fold, nodes[depth.argmax(), :2].sum())
            for fold, depth in zip(folds, depths, strict=True)
            if depth.max() > 0.9 * depths.max()
        ]
        return min(corners, key=lambda corner: corner[1])[0]


@lru_cache(8)
def folds_of(shape: ObjectShape) -> list[Fold]:
    if shape.kind != "cloth":
        raise InputError(f"Only a cloth can be folded, and the twin is a {shape.kind}.")
    flat, cells, folds, errors = shape.flat, CellLocator(shape.skin, shape.flat), [], []
    middle = shape.surface(flat).mean(0)
    for angle in _FOLD_DIRECTIONS:
        normal = np.array([np.cos(angle), np.sin(angle), 0])
        mirrored = flat - 2 * np.outer((flat - middle) @ normal, normal)
        folds.append(Fold(normal, cells.locate(mirrored).matrix(len(flat))))
        errors.append(np.linalg.norm(folds[-1].mirror @ flat - mirrored, axis=1).mean())
    is_best = (errors <= np.roll(errors, 1)) & (errors <= np.roll(errors, -1))
    limit = max(2 * min(errors), _SYMMETRY_TOLERANCE * shape.size)
    return [fold for fold, error, best in zip(folds, errors, is_best, strict=True) if best and error <= limit]

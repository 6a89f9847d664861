"""How far a posture takes the robot into an obstacle, into its other arm, or into itself."""

from collections.abc import Sequence

import numpy as np

from pliant.robot.capsules import gaps_between_capsules, gaps_to_capsules
from pliant.robot.rig import Rig
from pliant.tasks.obstacles import Obstacle

# Metres by which capsules may overlap what they meet, since they are about that far from a link's mesh.
_TOLERANCE = 0.004


class Collisions:
    """For a `rig` among `obstacles`. Each depth is (B,) m past the tolerance, or zero, at `joints` (B, J)."""

    def __init__(self, rig: Rig, obstacles: Sequence[Obstacle]) -> None:
        self._rig, self._obstacles = rig, obstacles

    def depths(self, joints: np.ndarray) -> np.ndarray:
        """In an obstacle or in another arm."""
        if not self._obstacles and len(self._rig.arms) == 1:
            return np.zeros(len(joints))
        capsules = self._rig.capsules(joints)
        return np.maximum(self._in_obstacles(capsules), self._in_other_arm(capsules))

    def _in_obstacles(self, capsules: np.ndarray) -> np.ndarray:
        (low, high), depths = _bounds(capsules), np.zeros(len(capsules))
        for obstacle in self._obstacles:
            is_near = ((low < obstacle.bounds[1]) & (high > obstacle.bounds[0])).all(-1)
            for row in np.flatnonzero(is_near.any(1)):
                near = capsules[row, is_near[row]]
                allowed = np.minimum(_TOLERANCE, near[:, 6:] / 4)
                depths[row] = max(depths[row], -(gaps_to_capsules(obstacle.surface, near) + allowed).min())
        return depths

    def _in_other_arm(self, capsules: np.ndarray) -> np.ndarray:
        arms = self._rig.capsule_arms
        return _overlaps(capsules, *np.nonzero(arms[:, None] < arms))


def _bounds(capsules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners (..., 3) m of the boxes around `capsules` (..., 7) m."""
    first, second, radius = capsules[..., :3], capsules[..., 3:6], capsules[..., 6:]
    return np.minimum(first, second) - radius, np.maximum(first, second) + radius


def _overlaps(capsules: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(B,) m, the deepest among the pairs `first` and `second` (n,) of `capsules` (B, K, 7) m."""
    (low, high), depths = _bounds(capsules), np.zeros(len(capsules))
    rows, pairs = np.nonzero(((low[:, first] < high[:, second]) & (low[:, second] < high[:, first])).all(-1))
    gaps = gaps_between_capsules(capsules[rows, first[pairs]], capsules[rows, second[pairs]])
    np.maximum.at(depths, rows, -gaps - _TOLERANCE)
    return depths

"""How far a posture takes the robot into an obstacle, or into its other arm."""

from collections.abc import Sequence

import numpy as np

from pliant.robot.capsules import gaps_to_capsules
from pliant.robot.overlaps import CAPSULE_TOLERANCE, capsule_bounds, deepest_overlap, pairs_across_arms
from pliant.robot.rig import Rig
from pliant.tasks.obstacles import Obstacle


class Collisions:
    """For a `rig` among `obstacles`. Each depth is (B,) m past the tolerance, or zero, at `joints` (B, J)."""

    def __init__(self, rig: Rig, obstacles: Sequence[Obstacle]) -> None:
        self._rig, self._obstacles, self._pairs = rig, obstacles, pairs_across_arms(rig)

    def depths(self, joints: np.ndarray) -> np.ndarray:
        """In an obstacle or in another arm."""
        if not self._obstacles and len(self._rig.arms) == 1:
            return np.zeros(len(joints))
        capsules = self._rig.capsules(joints)
        return np.maximum(self._in_obstacles(capsules), deepest_overlap(capsules, *self._pairs))

    def _in_obstacles(self, capsules: np.ndarray) -> np.ndarray:
        (low, high), depths = capsule_bounds(capsules), np.zeros(len(capsules))
        for obstacle in self._obstacles:
            is_near = ((low < obstacle.bounds[1]) & (high > obstacle.bounds[0])).all(-1)
            for row in np.flatnonzero(is_near.any(1)):
                near = capsules[row, is_near[row]]
                allowed = np.minimum(CAPSULE_TOLERANCE, near[:, 6:] / 4)
                depths[row] = max(depths[row], -(gaps_to_capsules(obstacle.surface, near) + allowed).min())
        return depths

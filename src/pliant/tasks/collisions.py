"""How far a posture takes the robot into an obstacle, or into its other arm."""

from collections.abc import Iterator, Sequence

import numpy as np

from pliant.errors import InputError
from pliant.robot.capsules import gaps_to_capsules
from pliant.robot.overlaps import CAPSULE_TOLERANCE, capsule_bounds, deepest_overlap, pairs_across_arms
from pliant.robot.rig import Rig
from pliant.tasks.obstacles import Obstacle


class Collisions:
    """For a `rig` of N arms among `obstacles`. A depth is in metres past the tolerance, or zero.

    A link that no joint moves may be in an obstacle, as a base is in its pedestal.
    """

    def __init__(self, rig: Rig, obstacles: Sequence[Obstacle]) -> None:
        self._rig, self._obstacles = rig, obstacles
        self._moves, pairs = rig.is_capsule_moving, pairs_across_arms(rig)
        self._pairs = pairs[:, self._moves[pairs].any(0)]

    def depths(self, joints: np.ndarray) -> np.ndarray:
        """(B, N) of each arm in an obstacle or in the other arm, at `joints` (B, J)."""
        if not self._obstacles and len(self._rig.arms) == 1:
            return np.zeros((len(joints), 1))
        capsules = self._rig.capsules(joints)
        depths = np.zeros((len(joints), len(self._rig.arms)))
        for _, row, indices, own in self._near_obstacles(capsules):
            np.maximum.at(depths[row], self._rig.capsule_arms[indices], own)
        return np.maximum(depths, deepest_overlap(capsules, *self._pairs)[:, None])

    def require_clear(self, home: np.ndarray) -> None:
        """Refuse a first posture `home` (J,) that collides."""
        rig = self._rig
        capsules = rig.capsules(home[None])
        if deepest_overlap(capsules, *self._pairs).any():
            raise InputError("At the start, the arms are in each other. Change a `position` or `joints`.")
        for obstacle, _, indices, depths in self._near_obstacles(capsules):
            if depths.max() > 0:
                link = rig.tree.links[rig.capsule_links[indices[depths.argmax()]]]
                raise InputError(
                    f"At the start, the link {link!r} is in obstacle {obstacle + 1} of "
                    f"{len(self._obstacles)}. Move the obstacle, or give the robot other `joints`."
                )

    def _near_obstacles(self, capsules: np.ndarray) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
        """An obstacle's index, a row of `capsules` (B, K, 7) m, those (n,) near it, and their depths (n,).

        The depth of a capsule that is clear is negative here.
        """
        low, high = capsule_bounds(capsules)
        for index, obstacle in enumerate(self._obstacles):
            is_near = ((low < obstacle.bounds[1]) & (high > obstacle.bounds[0])).all(-1) & self._moves
            for row in np.flatnonzero(is_near.any(1)).tolist():
                near = capsules[row, indices := np.flatnonzero(is_near[row])]
                allowed = np.minimum(CAPSULE_TOLERANCE, near[:, 6] / 4)
                yield index, row, indices, -(gaps_to_capsules(obstacle.surface, near).min(1) + allowed)

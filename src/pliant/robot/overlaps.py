"""Where a robot's capsules are in one another."""

import numpy as np

from pliant.robot.capsules import gaps_between_capsules
from pliant.robot.rig import Rig

# Metres by which a capsule may overlap what it meets, since it is about that far from its link's mesh.
CAPSULE_TOLERANCE = 0.004
# Links of one arm that fewer joints part are built not to meet, and their capsules overlap at the joint.
_LEAST_JOINTS_APART = 3


def capsule_bounds(capsules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners (..., 3) m of the boxes around `capsules` (..., 7) m."""
    first, second, radius = capsules[..., :3], capsules[..., 3:6], capsules[..., 6:]
    return np.minimum(first, second) - radius, np.maximum(first, second) + radius


def deepest_overlap(capsules: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(B,) m past the tolerance, or zero, of pairs `first` and `second` (n,) of `capsules` (B, K, 7) m."""
    (low, high), depths = capsule_bounds(capsules), np.zeros(len(capsules))
    # First the pairs that come near in any posture of the batch, which along one path are few.
    swept = ((low.min(0)[first] < high.max(0)[second]) & (low.min(0)[second] < high.max(0)[first])).all(-1)
    first, second = first[swept], second[swept]
    rows, pairs = np.nonzero(((low[:, first] < high[:, second]) & (low[:, second] < high[:, first])).all(-1))
    gaps = gaps_between_capsules(capsules[rows, first[pairs]], capsules[rows, second[pairs]])
    np.maximum.at(depths, rows, -gaps - CAPSULE_TOLERANCE)
    return depths


def pairs_across_arms(rig: Rig) -> np.ndarray:
    """(2, n) the indices of capsules that belong to different arms."""
    return np.array(np.nonzero(rig.capsule_arms[:, None] < rig.capsule_arms))


def pairs_that_may_meet(rig: Rig, joints: np.ndarray) -> np.ndarray:
    """(2, n) those, and the pairs within an arm that are far apart along it and clear at `joints` (J,)."""
    drives, (capsules,) = rig.tree.drives[rig.capsule_links][:, rig.arm_joints], rig.capsules(joints[None])
    is_far = (drives[:, None] != drives).sum(-1) >= _LEAST_JOINTS_APART
    is_clear = gaps_between_capsules(capsules[:, None], capsules) > 0
    is_own = rig.capsule_arms[:, None] == rig.capsule_arms
    return np.hstack([pairs_across_arms(rig), np.nonzero(np.triu(is_own & is_far & is_clear))])

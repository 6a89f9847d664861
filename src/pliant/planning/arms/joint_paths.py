"""Joint trajectories along the pads' paths, within the joints' ranges and speeds and with no collision."""

import math

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.spatial.transform import Rotation

from pliant.planning.arms.pad_paths import PadSamples
from pliant.planning.limits import Obstacles
from pliant.planning.objective import PlanObjective
from pliant.robot.overlaps import CAPSULE_TOLERANCE, deepest_overlap
from pliant.robot.postures import tools_for
from pliant.robot.rig import Rig

# Samples between those that are solved one after another. The rest are solved at once, from between them.
_KEY_INTERVAL = 10
# How far from its path a hand may be, in metres and radians. An arm of five joints gives way in orientation.
_OFF_PATH, _OFF_ANGLE = 0.002, 0.35
# Radians in one sample, beyond which the solution has jumped to another posture.
_JUMP = 0.5
# Metres by which a mesh may be in the table, since the tips that press on it are known only as capsules.
_TABLE_TOLERANCE = 0.0015
# The share of each speed limit that is used, and the samples over which a slowdown is spread.
_SPEED_FRACTION, _SLOWDOWN_WIDTH = 0.95, 7
# Points along each capsule that are tested against obstacles.
_ALONG_CAPSULE = np.linspace(0, 1, 9)[:, None]


def solved(rig: Rig, samples: PadSamples, first: np.ndarray) -> np.ndarray | None:
    """(S, J) from the joints `first` (J,) on, or None if the arms cannot follow."""
    pads = samples.poses.copy()
    for index, hand in enumerate(rig.hands):
        pads[:, index, :3, 3] -= np.matvec(pads[:, index, :3, :3], hand.between_tips(samples.spans[:, index]))
    tools, instants = tools_for(rig, pads), np.arange(len(pads))
    keys, joints = np.unique([*instants[::_KEY_INTERVAL], instants[-1]]), [first]
    for key in keys[1:]:
        joints.append(rig.inverse_kinematics(tools[key, None], joints[-1][None], 4)[0])
    path = rig.with_openings(
        rig.inverse_kinematics(tools, resampled(joints, keys, instants)), samples.openings
    )
    reached = rig.pad_poses(rig.tree.poses(path))
    angles = Rotation.from_matrix(reached[..., :3, :3] @ pads[..., :3, :3].mT, assume_valid=True).magnitude()
    is_on_path = np.linalg.norm((reached - pads)[..., :3, 3], axis=-1).max() < _OFF_PATH
    is_smooth = np.abs(np.diff(path[:, rig.arm_joints], axis=0)).max() < _JUMP
    return path if is_on_path and is_smooth and np.max(angles) < _OFF_ANGLE else None


def resampled(values: np.ndarray | list[np.ndarray], places: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`values` (n, ...) at `places` (n,), interpolated linearly to those that are `wanted` (m,)."""
    return make_interp_spline(places, values, 1)(wanted)


def within_speeds(
    rig: Rig, joints: np.ndarray, pads: np.ndarray, objective: PlanObjective, time_step: float
) -> np.ndarray:
    """(S',) where to be after each step, among the samples of `joints` (S, J) and `pads` (S, H, 4, 4) m."""
    turns = Rotation.from_matrix(pads[1:, :, :3, :3] @ pads[:-1, :, :3, :3].mT, assume_valid=True).magnitude()
    seconds = np.hstack(
        [
            np.abs(np.diff(joints, axis=0)) / rig.speed,
            np.linalg.norm(np.diff(pads[..., :3, 3], axis=0), axis=-1) / objective.max_speed,
            turns / objective.max_turn_rate,
        ]
    ).max(1)
    # The mean of maxima over the same window is never below the sample's own need.
    factors = maximum_filter1d((seconds / _SPEED_FRACTION / time_step).clip(1), _SLOWDOWN_WIDTH)
    times = np.append(0, uniform_filter1d(factors, _SLOWDOWN_WIDTH).cumsum())
    return np.interp(np.arange(math.ceil(times[-1] - 1e-6) + 1), times, np.arange(len(joints)))


def collides(
    rig: Rig, joints: np.ndarray, pairs: np.ndarray, obstacles: list[Obstacles], table: float
) -> bool:
    """Whether at any `joints` (S, J) it meets the `table`, an obstacle, or itself in `pairs` (2, n)."""
    if rig.lowest(rig.tree.poses(joints))[1][:, 2].min() < table - _TABLE_TOLERANCE:
        return True
    capsules = rig.capsules(joints)
    if deepest_overlap(capsules[::2], *pairs).any():
        return True
    moving = capsules[:, rig.is_capsule_moving].reshape(-1, 7)
    for shapes in obstacles:
        low = moving[np.minimum(moving[:, 2], moving[:, 5]) - moving[:, 6] < shapes.top]
        points = low[:, None, :3] + _ALONG_CAPSULE * (low[:, None, 3:6] - low[:, None, :3])
        allowed = low[:, 6:] - np.minimum(CAPSULE_TOLERANCE, low[:, 6:] / 4)
        if len(low) and (shapes.distance(torch.from_numpy(points)).numpy() < allowed).any():
            return True
    return False

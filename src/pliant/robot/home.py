"""Where the robot starts, and whether it can reach the object at all."""

import numpy as np

from pliant.errors import InputError
from pliant.robot.postures import pointing_down, random_postures, strain, tools_for
from pliant.robot.rig import TABLE_TOLERANCE, Rig

_GUESSES, _ITERATIONS = 48, 60
# Metres from a target that count as reached, and the cosine of the largest tilt that counts as pointing down.
_REACHED, _DOWN = 0.005, 0.9
# Metres above the object at which a hand starts, in order of preference, and between two hands.
_HEIGHTS, _APART = (0.15, 0.1, 0.06, 0.03), 0.25


def home_posture(rig: Rig, middle: np.ndarray, table: float, top: float, apart: float = _APART) -> np.ndarray:
    """(J,) at the start: those that are given, or with the hands over an object at `middle` (2,) m.

    It reaches up to z = `top` m, and two hands are so many metres `apart`.
    """
    given = np.full(len(rig.tree.joints), np.nan)
    for index, arm in enumerate(rig.arms):
        if arm.joints is not None:
            given[rig.joints_of(index)] = arm.joints
    is_given, joints = ~np.isnan(given), np.nan_to_num(given)
    if not is_given[rig.arm_joints].all():
        joints = np.where(is_given, given, _hovering(rig, middle, table, top, apart))
    joints = rig.with_openings(joints, np.array([hand.openings[-1] for hand in rig.hands]))
    links, points = rig.lowest(rig.tree.poses(joints[None]))
    if points[0, 2] < table - TABLE_TOLERANCE:
        raise InputError(
            f"At the start, the link {rig.tree.links[links[0]]!r} is {table - points[0, 2]:.3f} m under the "
            "table. Check the robot's `joints` and `position`, and the `table`."
        )
    return joints


def require_reach(rig: Rig, home: np.ndarray, places: np.ndarray, subject: str) -> None:
    """Refuse `places` (n, 3) m that no hand comes to. The message begins with the `subject`."""
    guesses = np.vstack([home, random_postures(rig, _GUESSES // 4)])
    pads = np.tile(rig.pad_poses(rig.tree.poses(home)), (len(guesses), 1, 1, 1))
    for place in places:
        pads[..., :3, 3] = place
        reached = rig.pad_poses(rig.tree.poses(rig.inverse_kinematics(tools_for(rig, pads), guesses, 30)))
        if (gap := np.linalg.norm(reached[..., :3, 3] - place, axis=-1).min()) > 4 * _REACHED:
            raise _out_of_reach(rig, subject, place, gap)


def _out_of_reach(rig: Rig, subject: str, place: np.ndarray, gap: float) -> InputError:
    base = ", ".join(f"{each:.2f}" for each in rig.arms[0].world_from_base[:3, 3])
    return InputError(
        f"{subject} at ({place[0]:.2f}, {place[1]:.2f}), which is {gap:.2f} m beyond the reach of the "
        f"robot at ({base}). Move one of them."
    )


def _hovering(rig: Rig, middle: np.ndarray, table: float, top: float, apart: float) -> np.ndarray:
    """(J,) with each hand above `middle` (2,) m, or with two beside it. Of many, the most relaxed posture."""
    tree, guesses = rig.tree, random_postures(rig, _GUESSES)
    usual = rig.pad_poses(tree.poses(guesses))[..., :2, 3].mean(0)
    sides = usual - usual.mean(0)
    places = middle + sides * apart / 2 / (np.linalg.norm(sides, axis=1, keepdims=True) + 1e-9)
    # The fingers close across the line from the base, either way round.
    outward = np.arctan2(*(places - rig.hand_bases[:, :2]).T[::-1])
    yaws = outward + np.pi * np.random.default_rng(0).choice([-0.5, 0.5], (_GUESSES, len(places)))
    for height in _HEIGHTS:
        pads = pointing_down(np.tile(np.insert(places, 2, top + height, 1), (_GUESSES, 1, 1)), yaws)
        joints = rig.inverse_kinematics(tools_for(rig, pads), guesses, _ITERATIONS)
        poses = tree.poses(joints)
        reached = rig.pad_poses(poses)
        gaps = np.linalg.norm(reached[..., :3, 3] - pads[..., :3, 3], axis=-1).max(1)
        is_good = (
            (gaps < _REACHED) & (-reached[..., 2, 2] > _DOWN).all(1) & (rig.lowest(poses)[1][:, 2] > table)
        )
        if is_good.any():
            return joints[np.where(is_good, strain(rig, joints), np.inf).argmin()]
    if gaps.min() > _REACHED:
        raise _out_of_reach(rig, "The object starts", middle, gaps.min())
    raise InputError(
        "The robot cannot point down at the object. Move the start, or give the robot's `joints`."
    )

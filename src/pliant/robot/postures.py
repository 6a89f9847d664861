"""Hands that point down, and the choice among the postures that reach a pose."""

import numpy as np

from pliant.robot.rig import Rig


def pointing_down(positions: np.ndarray, yaws: np.ndarray | float) -> np.ndarray:
    """(..., 4, 4) m, pad frames at `positions` (..., 3) m whose fingers close along the `yaws` (...) rad."""
    poses, cos, sin = np.zeros((*np.shape(positions)[:-1], 4, 4)), np.cos(yaws), np.sin(yaws)
    poses[..., 0, 0], poses[..., 1, 0], poses[..., 0, 1], poses[..., 1, 1] = -sin, cos, cos, sin
    poses[..., 2, 2], poses[..., :3, 3], poses[..., 3, 3] = -1, positions, 1
    return poses


def tools_for(rig: Rig, pads: np.ndarray) -> np.ndarray:
    """(..., H, 4, 4) m, the tools' poses that put the pad frames at `pads` (..., H, 4, 4) m."""
    return pads @ np.array([np.linalg.inv(hand.link_from_pads) @ hand.link_from_tool for hand in rig.hands])


def random_postures(rig: Rig, count: int) -> np.ndarray:
    """(count, J) guesses for inverse kinematics, the same on every call."""
    lower, upper = rig.tree.lower.clip(-np.pi / 2), rig.tree.upper.clip(max=np.pi / 2)
    shares = np.random.default_rng(0).random((count, len(lower)))
    return (lower + shares * (upper - lower)).clip(rig.tree.lower, rig.tree.upper)


def strain(rig: Rig, joints: np.ndarray) -> np.ndarray:
    """(B,) of `joints` (B, J): low near the middle of their ranges, and with the elbow up."""
    tree = rig.tree
    spans = (tree.upper - tree.lower).clip(max=4 * np.pi)
    centres = np.where(spans < 4 * np.pi, np.nan_to_num(tree.lower, neginf=0) + spans / 2, 0)
    return (np.square(joints - centres) / spans)[:, rig.arm_joints].sum(1) - tree.poses(joints)[
        ..., 2, 3
    ].sum(1)

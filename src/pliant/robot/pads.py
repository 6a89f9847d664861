"""Measures a gripper's pads from the meshes of its fingers, over the fingers' stroke of S samples."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pliant.errors import InputError
from pliant.geometry.measures import unit
from pliant.geometry.poses import transformed
from pliant.robot.grippers import Gripper
from pliant.robot.hand import RobotHand
from pliant.robot.kinematics import Robot
from pliant.robot.tree import KinematicTree

_STROKE_SAMPLES, _STORED_OPENINGS = 65, 9
# Metres: the part of a finger that counts as its pad, and how far behind the tips the pad frame is.
PAD_LENGTH, _TIP_DEPTH = 0.03, 0.005
# Metres, the least and the greatest half thickness of a pad.
_PAD_RADII = (0.002, 0.008)
# Each pad is three capsules between its corners (tip left, tip right, root left, root right).
_PAD_EDGES = np.array([[0, 1], [0, 2], [1, 3]])

Surfaces = Mapping[int, np.ndarray]


class _Pad(NamedTuple):
    """Its `corners` (S, 4, 3) m in the pad frame's axes, and its half thickness in metres."""

    corners: np.ndarray
    radius: float


def measure_hand(
    robot: Robot, tree: KinematicTree, gripper: Gripper, surfaces: Surfaces
) -> tuple[RobotHand, Surfaces]:
    """The hand, and the `surfaces` (n, 3) m of each link by its index, less the pads."""
    link, (joints, stroke) = tree.links.index(gripper.link), _stroke(robot, tree, gripper)
    in_world = tree.poses(stroke)
    in_link = np.linalg.inv(in_world[:, link, None]) @ in_world
    marks = np.array(
        [in_link[:, tree.links.index(each.link), :3] @ [*each.offset, 1] for each in gripper.fingers]
    )
    tool = np.eye(4)
    tool[:3, 3] = marks[:, 0].mean(0) if gripper.between else gripper.tool.offset
    palm = _shut_points(in_link, surfaces, _rigid_with(robot, tree, gripper.link, surfaces)).mean(0)
    if not len(joints):
        return _bare_tool(link, tool, _pad_axes(tool[:3, 3] - palm, None)), surfaces

    fingers = [_rigid_with(robot, tree, each.link, surfaces) for each in gripper.fingers]
    if not all(fingers):
        raise InputError(f"{robot.label}: the fingers of {gripper.link!r} have no geometry. Give them some.")
    # Early in the stroke, where a hinged jaw still moves across.
    across = np.diff(marks[:, _STROKE_SAMPLES // 8], axis=0)[0]
    frame = _pad_axes(_shut_points(in_link, surfaces, fingers[1]).mean(0) - palm, across)
    in_axes = frame.T @ in_link
    pads = [_pad(in_axes, surfaces, links, side) for links, side in zip(fingers, (1, -1), strict=True)]
    kept, openings = _useful_stroke(pads)
    if not (np.diff(openings) > 0).all():
        raise InputError(f"{robot.label}: the fingers of {gripper.link!r} do not part as they open.")

    front = max(pad.corners[kept[0], 0, 2] + pad.radius for pad in pads)
    origin = np.append(np.mean([pad.corners[kept[0], :2, :2] for pad in pads], (0, 1)), front - _TIP_DEPTH)
    frame[:3, 3] = frame[:3, :3] @ origin
    capsules = [
        np.insert((pad.corners[kept] - origin)[:, _PAD_EDGES].reshape(-1, 3, 6), 6, pad.radius, 2)
        for pad in pads
    ]
    behind_pads = {
        each: surfaces[each][transformed(in_axes[0, each], surfaces[each])[:, 2] < front - PAD_LENGTH]
        for each in (*fingers[0], *fingers[1])
    }
    hand = RobotHand(
        link, tool, frame, joints, openings, stroke[kept][:, joints], np.concatenate(capsules, 1)
    )
    return hand, {**surfaces, **behind_pads}


def _stroke(robot: Robot, tree: KinematicTree, gripper: Gripper) -> tuple[np.ndarray, np.ndarray]:
    """The indices (F,) of the fingers' joints, and all joints (S, J) from shut to open."""
    names = gripper.finger_joints(robot)
    if not np.isfinite([robot.joints[name].limits for name in names]).all():
        raise InputError(f"{robot.label}: the finger joint {names[0]!r} has no limits. Give them.")
    joints = np.array([tree.joints.index(name) for name in names], int)
    shut, wide = np.reshape([gripper.closed_and_open(robot, name) for name in names], (-1, 2)).T
    stroke = np.zeros((_STROKE_SAMPLES, len(tree.joints)))
    stroke[:, joints] = np.linspace(shut, wide, _STROKE_SAMPLES)
    return joints, stroke


def _bare_tool(link: int, tool: np.ndarray, frame: np.ndarray) -> RobotHand:
    """One with no fingers, whose pads are a small ball at the tool centre that never opens."""
    frame[:3, 3], ball = tool[:3, 3], np.tile([0.0] * 6 + [_PAD_RADII[0]], (_STORED_OPENINGS, 6, 1))
    openings = 1e-9 * np.arange(_STORED_OPENINGS)
    return RobotHand(link, tool, frame, np.empty(0, int), openings, np.empty((_STORED_OPENINGS, 0)), ball)


def _rigid_with(robot: Robot, tree: KinematicTree, link: str, surfaces: Surfaces) -> list[int]:
    """The links that have a surface, and that only fixed joints part from `link`."""

    def body_of(name: str) -> str:
        return [robot.base, *(joint.child for joint in robot.chain(name) if joint.type != "fixed")][-1]

    return [each for each in surfaces if body_of(tree.links[each]) == body_of(link)]


def _shut_points(poses: np.ndarray, surfaces: Surfaces, links: list[int]) -> np.ndarray:
    """(n, 3) m, of those `links` under the first of the `poses` (S, L, 4, 4); the origin if none."""
    return np.vstack([transformed(poses[0, each], surfaces[each]) for each in links] or [np.zeros((1, 3))])


def _pad_axes(pointing: np.ndarray, across: np.ndarray | None) -> np.ndarray:
    """(4, 4) with z along the link's axis that is nearest to `pointing` (3,), and y towards `across` (3,)."""
    axis = int(np.abs(pointing).argmax()) if pointing.any() else 2
    z = np.eye(3)[axis] * (np.sign(pointing[axis]) or 1)
    across = np.eye(3)[axis - 1] if across is None else across
    y, pose = unit(across - z * (z @ across)), np.eye(4)
    pose[:3, :3] = np.column_stack([np.cross(y, z), y, z])
    return pose


def _pad(poses: np.ndarray, surfaces: Surfaces, links: list[int], side: int) -> _Pad:
    """Of the finger that the `links` make, tangent to its tip and to its face at `side` along y."""
    points = _shut_points(poses, surfaces, links)
    tip, length = points[:, 2].max(), min(PAD_LENGTH, float(np.ptp(points[:, 2])))
    front, back = (
        points[np.argsort(np.abs(points[:, 2] - z))[:60]] for z in (tip - length / 8, tip - 0.9 * length)
    )
    radius, corners = float(np.clip(np.ptp(front[:, 1]) / 2, *_PAD_RADII)), []
    for ring, z in ((front, tip - radius), (back, tip - length)):
        middle, half = (ring[:, 0].min() + ring[:, 0].max()) / 2, max(np.ptp(ring[:, 0]) / 2 - radius, 0)
        corners += [
            [x, side * ((side * ring[:, 1]).max() - radius), z] for x in (middle - half, middle + half)
        ]
    return _Pad(
        transformed(poses[:, links[0]] @ np.linalg.inv(poses[0, links[0]]), np.array(corners)), radius
    )


def _useful_stroke(pads: list[_Pad]) -> tuple[np.ndarray, np.ndarray]:
    """Some samples (M,) from where the pads meet to where they are widest, and the openings (M,) m there."""
    spans = (pads[1].corners - pads[0].corners)[:, :2].mean(1)
    gaps = np.linalg.norm(spans, axis=1) * np.sign(spans[:, 1]) - sum(pad.radius for pad in pads)
    # A hinged jaw that has turned far swings back more than it opens, and grasps nothing there.
    widest = int(np.where(np.abs(spans[:, 2]) <= 0.5 * np.abs(spans[:, 1]), gaps, -np.inf).argmax())
    kept = np.linspace(np.abs(gaps[: widest + 1]).argmin(), widest, _STORED_OPENINGS).astype(int)
    return kept, gaps[kept] - gaps[kept[0]]

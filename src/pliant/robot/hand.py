"""A gripper as a twin feels it: two pads, measured from the fingers' meshes.

The *pad frame* is fixed to the hand. Its z axis points from the palm to the tips, and the fingers move along
its y axis. Its origin is between the shut pads, a little behind their tips.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from pliant.errors import InputError
from pliant.geometry.measures import unit
from pliant.geometry.poses import transformed
from pliant.robot.grippers import Gripper
from pliant.robot.kinematics import Robot
from pliant.robot.tree import KinematicTree

_STROKE_SAMPLES, _STORED_OPENINGS = 65, 9
# Metres: the part of a finger that counts as its pad, and how far behind the tips the pad frame is.
PAD_LENGTH, TIP_DEPTH = 0.03, 0.005
# Metres, the least and the greatest half thickness of a pad.
_PAD_RADII = (0.002, 0.008)
# Each pad is three capsules between its corners (tip left, tip right, root left, root right).
_PAD_EDGES = np.array([[0, 1], [0, 2], [1, 3]])


@dataclass(frozen=True, eq=False)
class RobotHand:
    """One gripper of a rig with J joints.

    Attributes:
        link: The index of the link that carries both frames.
        link_from_tool: (4, 4) m, the tool frame, as joint logs have it.
        link_from_pads: (4, 4) m.
        finger_joints: (F,) the indices of the joints that move its fingers. A bare tool has none.
        openings: (M,) m between the pads, rising.
        finger_positions: (M, F) of those joints at each opening.
        capsules: (M, 6, 7) m, the pads in their frame at each opening.
    """

    link: int
    link_from_tool: np.ndarray
    link_from_pads: np.ndarray
    finger_joints: np.ndarray
    openings: np.ndarray
    finger_positions: np.ndarray
    capsules: np.ndarray

    @classmethod
    def of(
        cls, robot: Robot, tree: KinematicTree, gripper: Gripper, surfaces: Mapping[int, np.ndarray]
    ) -> tuple[Self, dict[int, np.ndarray]]:
        """The hand, and the `surfaces` (n, 3) m of each link by its index, less the pads."""
        link, names = tree.links.index(gripper.link), gripper.finger_joints(robot)
        if not np.isfinite([robot.joints[name].limits for name in names]).all():
            raise InputError(f"{robot.label}: the finger joint {names[0]!r} has no limits. Give them.")
        indices = np.array([tree.joints.index(name) for name in names], int)
        shut, wide = np.reshape([gripper.closed_and_open(robot, name) for name in names], (-1, 2)).T
        stroke = np.zeros((_STROKE_SAMPLES, len(tree.joints)))
        stroke[:, indices] = np.linspace(shut, wide, _STROKE_SAMPLES)
        poses = tree.poses(stroke)
        poses = np.linalg.inv(poses[:, link, None]) @ poses
        points = np.array(
            [poses[:, tree.links.index(each.link), :3] @ [*each.offset, 1] for each in gripper.fingers]
        )
        tool = np.eye(4)
        tool[:3, 3] = points[:, 0].mean(0) if gripper.between else gripper.tool.offset

        def rigid_with(index: int) -> list[int]:
            body = _body_of(robot, tree.links[index])
            return [each for each in surfaces if _body_of(robot, tree.links[each]) == body]

        def placed(links: list[int]) -> np.ndarray:
            return np.vstack(
                [transformed(poses[0, each], surfaces[each]) for each in links] or [np.zeros((1, 3))]
            )

        fingers = [rigid_with(tree.links.index(each.link)) for each in gripper.fingers] if names else []
        if not all(fingers):
            raise InputError(
                f"{robot.label}: the fingers of {gripper.link!r} have no geometry. Give them some."
            )
        palm = placed(rigid_with(link))
        ahead = placed(fingers[1]).mean(0) if fingers else tool[:3, 3]
        # Early in the stroke, where a hinged jaw still moves across.
        across = np.diff(points[:, _STROKE_SAMPLES // 8], axis=0)[0] if fingers else None
        pads = _pad_axes(ahead - palm.mean(0), across)
        if not fingers:
            pads[:3, 3], ball = tool[:3, 3], np.tile([0.0] * 6 + [_PAD_RADII[0]], (2, 6, 1))
            return cls(link, tool, pads, indices, np.array([0, 1e-9]), np.empty((2, 0)), ball), dict(surfaces)

        poses = pads.T @ poses
        tip, rest = min(placed(each)[:, 2].max() for each in fingers), dict(surfaces)
        corners, radii = [], []
        for side, links in zip((1, -1), fingers, strict=True):
            found, radius = _pad_corners(placed(links), side)
            corners.append(transformed(poses[:, links[0]] @ np.linalg.inv(poses[0, links[0]]), found))
            radii.append(radius)
            for each in links:
                rest[each] = rest[each][transformed(poses[0, each], rest[each])[:, 2] < tip - PAD_LENGTH]
        tips = np.array(corners)[:, :, :2].mean(2)
        gaps = np.linalg.norm(tips[1] - tips[0], axis=1) * np.sign((tips[1] - tips[0])[:, 1]) - sum(radii)
        # A hinged jaw that has turned far swings back more than it opens, and grasps nothing there.
        spans = np.abs(tips[1] - tips[0])
        widest = int(np.where(spans[:, 2] <= 0.5 * spans[:, 1], gaps, -np.inf).argmax())
        kept = np.linspace(np.abs(gaps[: widest + 1]).argmin(), widest, _STORED_OPENINGS).astype(int)
        if not (np.diff(gaps[kept]) > 0).all():
            raise InputError(f"{robot.label}: the fingers of {gripper.link!r} do not part as they open.")
        origin = np.append(tips[:, kept[0], :2].mean(0), tips[:, kept[0], 2].max() + max(radii) - TIP_DEPTH)
        pads[:3, 3] = pads[:3, :3] @ origin
        ends = np.concatenate([(each[kept] - origin)[:, _PAD_EDGES] for each in corners], 1).reshape(-1, 6, 6)
        capsules = np.concatenate([ends, np.tile(np.repeat(radii, 3)[:, None], (len(kept), 1, 1))], -1)
        openings = gaps[kept] - gaps[kept[0]]
        return cls(link, tool, pads, indices, openings, stroke[kept][:, indices], capsules), rest

    @property
    def half_width(self) -> float:
        """Metres, of the pads along x."""
        return float((np.abs(self.capsules[0, :, [0, 3]]) + self.capsules[0, :, 6]).max())

    def opening_at(self, joints: np.ndarray) -> np.ndarray:
        """(...) m, at the rig's `joints` (..., J)."""
        if not len(self.finger_joints):
            return np.zeros(joints.shape[:-1])
        table = self.finger_positions[:, 0]
        sign = np.sign(table[-1] - table[0])
        return np.interp(sign * joints[..., self.finger_joints[0]], sign * table, self.openings)

    def set_opening(self, joints: np.ndarray, opening: np.ndarray | float) -> None:
        """Change the fingers among the rig's `joints` (..., J) to an `opening` (...) m."""
        for joint, table in zip(self.finger_joints, self.finger_positions.T, strict=True):
            joints[..., joint] = np.interp(opening, self.openings, table)

    def tips_at(self, opening: np.ndarray | float) -> np.ndarray:
        """(..., 2, 3) m in the pad frame, the middle of each pad's front edge at an `opening` (...) m."""
        table = ((self.capsules[:, ::3, :3] + self.capsules[:, ::3, 3:6]) / 2).reshape(len(self.openings), 6)
        tips = np.stack([np.interp(opening, self.openings, column) for column in table.T], -1)
        return tips.reshape(*np.shape(opening), 2, 3)


def _body_of(robot: Robot, link: str) -> str:
    """The first link of the rigid body that `link` is part of."""
    return [robot.base, *(joint.child for joint in robot.chain(link) if joint.type != "fixed")][-1]


def _pad_axes(pointing: np.ndarray, across: np.ndarray | None) -> np.ndarray:
    """(4, 4) with z along the link's axis that is nearest to `pointing` (3,), and y towards `across` (3,)."""
    axis = int(np.abs(pointing).argmax()) if pointing.any() else 2
    z, across = (
        np.eye(3)[axis] * (np.sign(pointing[axis]) or 1),
        np.eye(3)[axis - 1] if across is None else across,
    )
    y, pose = unit(across - z * (z @ across)), np.eye(4)
    pose[:3, :3] = np.column_stack([np.cross(y, z), y, z])
    return pose


def _pad_corners(points: np.ndarray, side: int) -> tuple[np.ndarray, float]:
    """The corners (4, 3) m and the radius in metres of a pad, from its shut finger's `points` (n, 3) m.

    The other finger is at `side` along y. The capsules are tangent to the tip and to the face that grips.
    """
    tip = points[:, 2].max()
    length = min(PAD_LENGTH, float(np.ptp(points[:, 2])))
    front, back = (
        points[np.argsort(np.abs(points[:, 2] - height))[:60]]
        for height in (tip - length / 8, tip - 0.9 * length)
    )
    radius = float(np.clip(np.ptp(front[:, 1]) / 2, *_PAD_RADII))
    corners = []
    for ring, z in ((front, tip - radius), (back, tip - length)):
        middle, half = (ring[:, 0].min() + ring[:, 0].max()) / 2, max(np.ptp(ring[:, 0]) / 2 - radius, 0)
        corners += [
            [x, side * ((side * ring[:, 1]).max() - radius), z] for x in (middle - half, middle + half)
        ]
    return np.array(corners), radius

"""All arms of a scene as one tree of J joints and L links, with H hands.

Inverse kinematics is damped least squares. With the tools' pose errors e and their Jacobian A, each iteration
takes dq = (A'A + damping^2 I)^-1 A' e. The same metric lifts a link out of the table, so that the tools slide
along it.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self, cast

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.errors import InputError
from pliant.geometry.measures import unit
from pliant.geometry.poses import transformed
from pliant.robot.arm import Arm
from pliant.robot.capsules import fit_capsules, surface_points
from pliant.robot.grippers import Gripper
from pliant.robot.hand import RobotHand
from pliant.robot.kinematics import Joint, Robot
from pliant.robot.link_meshes import LinkMesh
from pliant.robot.pads import Surfaces, measure_hand
from pliant.robot.tree import KinematicTree

MAX_HANDS = 2
# Metres that a radian of error weighs. It is small, so that an arm of five joints keeps the position.
_ROTATION_WEIGHT = 0.08
_DAMPING, _MAX_ITERATION_STEP, _CONVERGED = 0.01, 0.3, 1e-4
# The directions in which a link's outermost points are kept, to test it against the table.
_SUPPORT_DIRECTIONS = unit(np.random.default_rng(0).normal(size=(300, 3)))
# Metres by which a link may stay in the table.
TABLE_TOLERANCE = 2e-4


class Rig:
    """The `arms` together. With several, each name starts with its arm's number, as in "1/elbow".

    Attributes:
        arm_joints: The indices of the joints that are no fingers', each arm's from its base to its tool.
        owners: (J,) the index of each joint's arm.
        speed: (J,) the limits in rad/s or m/s.
        meshes: What cameras see of the links, and `collision_meshes` what touches.
    """

    def __init__(self, arms: Sequence[Arm]) -> None:
        prefixes = name_prefixes(len(arms))
        parts = [_renamed(arm, prefix) for arm, prefix in zip(arms, prefixes, strict=True)]
        joints, grippers, self.meshes, self.collision_meshes = (
            [item for part in kind for item in part] for kind in zip(*parts, strict=True)
        )
        self.label = ", ".join(dict.fromkeys(str(arm.path) for arm in arms))
        if len(grippers) > MAX_HANDS:
            raise InputError(
                f"{self.label}: has {len(grippers)} grippers. Name at most {MAX_HANDS} in `tools`."
            )
        self.arms, self.robot = list(arms), Robot(self.label, "", {joint.name: joint for joint in joints})
        self.tree = tree = KinematicTree(self.robot)
        self.owners = np.repeat(np.arange(len(arms)), [len(arm.robot.movable_joints()) for arm in arms])
        self.speed = tree.speed * np.array([arm.speed for arm in arms])[self.owners]

        by_link: dict[int, list[LinkMesh]] = {}
        for mesh in self.collision_meshes:
            by_link.setdefault(tree.links.index(mesh.link), []).append(mesh)
        self._surfaces: Surfaces = {link: surface_points(meshes) for link, meshes in by_link.items()}
        self.hands: list[RobotHand] = []
        for gripper in grippers:
            hand, self._surfaces = measure_hand(self.robot, tree, gripper, self._surfaces)
            self.hands.append(hand)
        names = [
            prefix + name for arm, prefix in zip(arms, prefixes, strict=True) for name in arm.joint_names
        ]
        self.arm_joints = np.array([tree.joints.index(name) for name in names], int)

        # A base stands on the table, or even below it.
        moving = [link for link in by_link if tree.drives[link].any()]
        clouds = [np.vstack([mesh.vertices for mesh in by_link[link]]) for link in moving]
        supports = [cloud[np.unique((cloud @ _SUPPORT_DIRECTIONS.T).argmax(0))] for cloud in clouds]
        size = max(map(len, supports))
        self._moving = np.array(moving)
        self._supports = np.array([np.insert(np.resize(each, (size, 3)), 3, 1, axis=1) for each in supports])

    @classmethod
    def of(cls, robot: Arm | Sequence[Arm]) -> Self:
        """From a user's argument."""
        arms = list(robot) if isinstance(robot, list | tuple) else [robot]
        if not (0 < len(arms) <= MAX_HANDS and all(isinstance(arm, Arm) for arm in arms)):
            raise InputError("`robot` is not an `Arm`, nor a list of one or two. Give such as `Arm(path)`.")
        return cls(cast(list[Arm], arms))

    def starting_at(self, joints: np.ndarray) -> Self:
        """A copy whose arms have been given these `joints` (J,) to start at."""
        rig = copy(self)
        rig.arms = [copy(arm) for arm in self.arms]
        for index, arm in enumerate(rig.arms):
            arm.joints = joints[self.joints_of(index)]
        return rig

    def joints_of(self, arm: int) -> np.ndarray:
        """Those of the `arm_joints` that belong to the arm with that index."""
        return self.arm_joints[self.owners[self.arm_joints] == arm]

    @cached_property
    def is_capsule_moving(self) -> np.ndarray:
        """(K,) whether any joint moves each capsule."""
        return self.tree.drives[self.capsule_links].any(1)

    @property
    def hand_bases(self) -> np.ndarray:
        """(H, 3) m, where the arm of each hand stands."""
        arms = [self.arms[self.owners[self.tree.drives[hand.link].argmax()]] for hand in self.hands]
        return np.array([arm.world_from_base[:3, 3] for arm in arms])

    def tool_poses(self, poses: np.ndarray) -> np.ndarray:
        """(..., H, 4, 4) m, from the links' `poses` (..., L, 4, 4)."""
        return np.stack([poses[..., hand.link, :, :] @ hand.link_from_tool for hand in self.hands], -3)

    def pad_poses(self, poses: np.ndarray) -> np.ndarray:
        """(..., H, 4, 4) m, likewise."""
        return np.stack([poses[..., hand.link, :, :] @ hand.link_from_pads for hand in self.hands], -3)

    def openings(self, joints: np.ndarray) -> np.ndarray:
        """(..., H) m, at `joints` (..., J)."""
        return np.stack([hand.opening_at(joints) for hand in self.hands], -1)

    def with_openings(self, joints: np.ndarray, openings: np.ndarray) -> np.ndarray:
        """A copy of `joints` (..., J) with the fingers at `openings` (..., H) m."""
        joints = joints.copy()
        for index, hand in enumerate(self.hands):
            hand.set_opening(joints, openings[..., index])
        return joints

    def link_capsules(self, poses: np.ndarray) -> np.ndarray:
        """(..., K, 7) m, all of the robot but its pads, at the links' `poses` (..., L, 4, 4)."""
        links, capsules = self._capsules
        ends = np.insert(capsules[:, :6].reshape(-1, 2, 3), 3, 1, axis=2) @ poses[..., links, :3, :].mT
        radii = np.broadcast_to(capsules[:, 6:], (*ends.shape[:-2], 1))
        return np.concatenate([ends.reshape(*ends.shape[:-2], 6), radii], -1)

    def capsules(self, joints: np.ndarray) -> np.ndarray:
        """(B, K, 7) m, all of the robot at `joints` (B, J): its links, and then each hand's pads."""
        poses, openings = self.tree.poses(joints), self.openings(joints)
        parts = [self.link_capsules(poses)]
        for hand, pads, opening in zip(
            self.hands, self.pad_poses(poses).swapaxes(0, 1), openings.T, strict=True
        ):
            parts.append(own := hand.capsules_at(opening))
            own[..., :6] = transformed(pads, own[..., :6].reshape(len(own), -1, 3)).reshape(len(own), -1, 6)
        return np.concatenate(parts, 1)

    @cached_property
    def capsule_links(self) -> np.ndarray:
        """(K,) the link of each of the `capsules`. A pad counts as its hand's."""
        pads = [np.full(hand.capsules.shape[1], hand.link) for hand in self.hands]
        return np.concatenate([self._capsules[0], *pads])

    @cached_property
    def capsule_arms(self) -> np.ndarray:
        """(K,) the arm of each."""
        counts = [len(arm.robot.joints) + 1 for arm in self.arms]
        owners = dict(zip(list(self.robot.links)[1:], np.repeat(np.arange(len(counts)), counts), strict=True))
        return np.array([owners[self.tree.links[link]] for link in self.capsule_links])

    @cached_property
    def _capsules(self) -> tuple[np.ndarray, np.ndarray]:
        """The link (K,) of each capsule (K, 7) m, which is in that link's frame."""
        fitted = {link: fit_capsules(points) for link, points in self._surfaces.items() if len(points) > 3}
        return np.repeat(list(fitted), list(map(len, fitted.values()))), np.vstack(list(fitted.values()))

    def inverse_kinematics(self, targets: np.ndarray, guess: np.ndarray, iterations: int = 8) -> np.ndarray:
        """(B, J) within the limits, with the tools as near to `targets` (B, H, 4, 4) m as they get.

        The search goes from `guess` (B, J), whose fingers are kept.
        """
        joints, free, tree = guess.copy(), self.arm_joints, self.tree
        for _ in range(iterations):
            poses = tree.poses(joints)
            tools = self.tool_poses(poses)
            turns = Rotation.from_matrix(
                (targets[..., :3, :3] @ tools[..., :3, :3].mT).reshape(-1, 3, 3), assume_valid=True
            )
            rotations = _ROTATION_WEIGHT * turns.as_rotvec().reshape(*tools.shape[:2], 3)
            errors = np.concatenate([targets[..., :3, 3] - tools[..., :3, 3], rotations], -1)
            if not (is_active := np.abs(errors).max((1, 2)) > _CONVERGED).any():
                break
            jacobian = self._tool_jacobian(poses)
            gradient = (jacobian.mT @ errors.reshape(len(joints), -1, 1))[..., 0]
            # A joint that is at its limit and would go further leaves the work to the others.
            at_limit = np.where(
                gradient > 0, (joints >= tree.upper)[:, free], (joints <= tree.lower)[:, free]
            )
            step = _damped_solve(jacobian * ~at_limit[:, None], gradient * ~at_limit) * is_active[:, None]
            joints[:, free] += step / np.maximum(1, np.abs(step).max(1, keepdims=True) / _MAX_ITERATION_STEP)
            joints = joints.clip(tree.lower, tree.upper)
        return joints

    def lowest(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The moving link (B,) that reaches lowest at `poses` (B, L, 4, 4), and its lowest point (B, 3) m."""
        heights = self._supports @ poses[:, self._moving, 2].transpose(1, 2, 0)
        row, column = np.divmod(heights.reshape(-1, len(poses)).argmin(0), heights.shape[1])
        links = self._moving[row]
        return links, (poses[np.arange(len(poses)), links, :3] @ self._supports[row, column, :, None])[..., 0]

    def above_table(self, joints: np.ndarray, before: np.ndarray, table: float) -> np.ndarray:
        """`joints` (B, J) with no link under z = `table` m. Where that fails, they stay as `before`."""
        joints, rows = joints.copy(), np.arange(len(joints))
        for _ in range(6):
            poses = self.tree.poses(joints[rows])
            links, points = self.lowest(poses)
            if not (is_under := points[:, 2] < table - TABLE_TOLERANCE).any():
                return joints
            rows, poses, links, points = (each[is_under] for each in (rows, poses, links, points))
            rise = self.tree.jacobian(poses, links, points)[:, 2, self.arm_joints]
            direction = _damped_solve(self._tool_jacobian(poses), rise)
            scale = (table - points[:, 2]) / ((rise * direction).sum(1) + 1e-9)
            joints[rows[:, None], self.arm_joints] += (scale[:, None] * direction).clip(-0.2, 0.2)
            joints = joints.clip(self.tree.lower, self.tree.upper)
        joints[rows] = before[rows]
        return joints

    def _tool_jacobian(self, poses: np.ndarray) -> np.ndarray:
        """(B, 6 H, arm joints), with the rotations weighted."""
        tools, weights = self.tool_poses(poses), np.repeat([1, _ROTATION_WEIGHT], 3)[:, None]
        parts = [
            weights * self.tree.jacobian(poses, hand.link, tools[:, index, :3, 3])
            for index, hand in enumerate(self.hands)
        ]
        return np.concatenate(parts, 1)[..., self.arm_joints]


def name_prefixes(count: int) -> list[str]:
    """What the names begin with of each of so many arms or hands: its number, unless it is alone."""
    return [f"{index}/" * (count > 1) for index in range(count)]


def _damped_solve(jacobian: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """(B, n), (A'A + damping^2 I)^-1 `gradient` for the `jacobian` A (B, m, n)."""
    metric = jacobian.mT @ jacobian + _DAMPING**2 * np.eye(jacobian.shape[2])
    return np.linalg.solve(metric, gradient[..., None])[..., 0]


def _renamed(arm: Arm, prefix: str) -> tuple[list[Joint], list[Gripper], list[LinkMesh], list[LinkMesh]]:
    """An arm's joints, grippers and meshes under a `prefix`, mounted on the world, whose name is empty."""
    joints = [
        Joint(f"{prefix}/mount", "fixed", "", prefix + arm.robot.base, arm.world_from_base, np.zeros(3))
    ]
    for joint in arm.robot.joints.values():
        mimic = joint.mimic and joint.mimic._replace(leader=prefix + joint.mimic.leader)
        names = {key: prefix + getattr(joint, key) for key in ("name", "parent", "child")}
        joints.append(joint._replace(**names, mimic=mimic))
    grippers = [
        replace(
            gripper,
            tool=gripper.tool._replace(link=prefix + gripper.link),
            fingers=tuple(each._replace(link=prefix + each.link) for each in gripper.fingers),
        )
        for gripper in arm.grippers
    ]
    visual, collision = ([mesh._replace(link=prefix + mesh.link) for mesh in kind] for kind in arm.meshes)
    return joints, grippers, visual, collision

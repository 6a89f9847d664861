"""`Arm`: a robot's description, and where and how it is set up."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from pliant._util.arguments import numbers, within
from pliant._util.text import listing
from pliant.errors import InputError
from pliant.robot.gripper_detection import find_grippers, gripper_at
from pliant.robot.grippers import LinkPoint
from pliant.robot.link_meshes import urdf_meshes
from pliant.robot.mjcf import load_mjcf
from pliant.robot.servo import MAX_LAG, Lag
from pliant.robot.urdf import load_urdf, xml_root

# A six-axis arm with a parallel gripper, made of boxes and cylinders.
DEFAULT_ARM = Path(__file__).with_name("default_arm.urdf")
MAX_LINKS = 200


class Arm:
    """A robot with a fixed base, and one gripper or more.

    `pliant.planning.Arm` and `pliant.tasks.Arm` are the same class.

    Args:
        path: A URDF or an MJCF file, with its meshes. By default a plain six-axis arm of 0.8 m reach.
        position: (3,) m, where its base is in the world.
        yaw: Radians by which the base is turned about the vertical.
        world_from_base: (4, 4) in place of those two.
        joints: Where its joints start, from the base to the tool and without the fingers'. By default each
            hand starts above the object, pointing down.
        tools: The links that are the tool centres. By default they are found as for a joint log.
        delay: Seconds until a command begins to act. `fit_lag` measures this and the next.
        time_constant: Seconds in which a joint then covers 63% of the way.
        speed: A factor on the file's speed limits. Where it has none, they are 3 rad/s and 0.2 m/s.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        position: ArrayLike | None = None,
        yaw: float | None = None,
        world_from_base: ArrayLike | None = None,
        joints: ArrayLike | None = None,
        tools: Sequence[str] = (),
        delay: float = 0.0,
        time_constant: float = 0.05,
        speed: float = 1.0,
    ) -> None:
        self.world_from_base = _base_pose(position, yaw, world_from_base)
        self.lag = Lag(
            within("delay", delay, 0, MAX_LAG, "s"), within("time_constant", time_constant, 0, MAX_LAG, "s")
        )
        self.speed = within("speed", speed, 0.01, 10)
        self.path = DEFAULT_ARM if path is None else Path(path)
        is_mjcf = xml_root(self.path).tag == "mujoco"
        self.robot, meshes = load_mjcf(self.path) if is_mjcf else (load_urdf(self.path), None)
        if len(self.robot.links) > MAX_LINKS or not self.robot.movable_joints():
            raise InputError(f"{self.path}: give a robot that moves, with at most {MAX_LINKS} links.")
        self.meshes = meshes or urdf_meshes(self.path, self.robot)
        if not self.meshes.collision:
            raise InputError(f"{self.path}: has no geometry, so it could touch nothing. Give its links some.")
        tools = np.ravel(np.array(tools, object)).tolist()
        if unknown := [name for name in tools if not isinstance(name, str) or name not in self.robot.links]:
            raise InputError(f"{self.path}: has no link {unknown[0]!r}. It has: {listing(self.robot.links)}.")
        self.grippers = [gripper_at(self.robot, LinkPoint(name)) for name in tools] or find_grippers(
            self.robot
        )
        fingers = {joint for gripper in self.grippers for joint in gripper.finger_joints(self.robot)}
        # From the base outwards, which a file that was exported from CAD may have in reverse.
        chains = [name for gripper in self.grippers for name in gripper.driving_joints(self.robot)]
        self.joint_names = [
            name for name in dict.fromkeys(chains + self.robot.movable_joints()) if name not in fingers
        ]
        self.joints = None if joints is None else numbers("joints", joints, len(self.joint_names))
        for name, value in zip(self.joint_names, [] if self.joints is None else self.joints, strict=False):
            lower, upper = self.robot.joints[name].limits
            if not lower <= value <= upper:
                raise InputError(
                    f"`joints` has {value:g} for {name!r}, whose limits are {lower:.3g} and {upper:.3g}. "
                    "Give radians or metres."
                )

    @property
    def reach(self) -> float:
        """Metres from the base, beyond which no link comes."""
        joints = self.robot.joints.values()
        slides = sum(min(np.abs(each.limits).max(), 10) for each in joints if each.type == "prismatic")
        return float(slides + sum(np.linalg.norm(each.parent_from_joint[:3, 3]) for each in joints))


def _base_pose(position: ArrayLike | None, yaw: float | None, whole: ArrayLike | None) -> np.ndarray:
    if whole is not None:
        if position is not None or yaw is not None:
            raise InputError("Give either `world_from_base`, or `position` and `yaw`.")
        return rigid_transform("world_from_base", whole)
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("z", within("yaw", yaw or 0, -2 * np.pi, 2 * np.pi, "rad")).as_matrix()
    pose[:3, 3] = 0 if position is None else numbers("position", position, 3)
    return pose


def rigid_transform(name: str, given: ArrayLike) -> np.ndarray:
    """(4, 4), checked to be a rotation and a translation."""
    pose = numbers(name, given, 4, 4)
    is_rotation = np.allclose(pose[:3, :3].T @ pose[:3, :3], np.eye(3), atol=0.01) and np.linalg.det(pose) > 0
    if not (is_rotation and np.array_equal(pose[3], [0, 0, 0, 1])):
        raise InputError(
            f"`{name}` is no rigid transform. Give a rotation, a translation and 0, 0, 0, 1 below."
        )
    pose[:3, :3] = Rotation.from_matrix(pose[:3, :3]).as_matrix()
    return pose

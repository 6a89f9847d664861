"""A robot's kinematic tree, and its forward kinematics for a batch of S joint configurations."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

JointType = Literal["fixed", "revolute", "prismatic"]


class Mimic(NamedTuple):
    """Couples a joint to its `leader`: q = `multiplier` q_leader + `offset`."""

    leader: str
    multiplier: float
    offset: float


class Joint(NamedTuple):
    """A joint between the links `parent` and `child`.

    Attributes:
        parent_from_joint: (4, 4) pose of the child in the parent's frame at q = 0, in metres.
        axis: (3,) unit vector in the joint's frame. It is zero for a fixed joint.
        mimic: The coupling to an independent joint, if any.
        limits: Lower and upper, in radians or metres.
        speed: The limit in rad/s or m/s, if it is known.
    """

    name: str
    type: JointType
    parent: str
    child: str
    parent_from_joint: np.ndarray
    axis: np.ndarray
    mimic: Mimic | None = None
    limits: tuple[float, float] = (-math.inf, math.inf)
    speed: float | None = None


class MassDistribution(NamedTuple):
    """A link's `centre` of mass (3,) m in its frame, and its mass's `variance` in m^2 along its length."""

    centre: np.ndarray
    variance: float


@dataclass(frozen=True, eq=False)
class Robot:
    """A kinematic tree.

    Attributes:
        label: The URDF's path, for messages.
        base: The root link.
        joints: By name, in the order of the file.
        masses: By link, for the links that have an inertia.
    """

    label: str
    base: str
    joints: dict[str, Joint]
    masses: dict[str, MassDistribution] = field(default_factory=dict)

    @cached_property
    def links(self) -> dict[str, Joint | None]:
        """Every link, with the joint that connects it to its parent. The base has none."""
        return {self.base: None} | {joint.child: joint for joint in self.joints.values()}

    def movable_joints(self, *, mimics: bool = False) -> list[str]:
        """The names of the independent moving joints, and with `mimics` the coupled ones too."""
        joints = self.joints.items()
        return [name for name, joint in joints if joint.type != "fixed" and (mimics or not joint.mimic)]

    def chain(self, link: str) -> list[Joint]:
        """The joints from the base to `link`."""
        joints = []
        while joint := self.links[link]:
            joints.append(joint)
            link = joint.parent
        return joints[::-1]

    def driving_joints(self, link: str) -> list[str]:
        """The independent joints on which the pose of `link` depends."""
        moving = (joint for joint in self.chain(link) if joint.type != "fixed")
        return list(dict.fromkeys(joint.mimic.leader if joint.mimic else joint.name for joint in moving))

    def link_poses(self, link: str, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Forward kinematics: (S, 4, 4) poses of `link` in the base frame, in metres.

        Over the joints j from the base to the link, T = prod_j O_j M_j(q_j). O_j is `parent_from_joint`, and
        M_j a rotation by q_j about the joint's axis or a translation by q_j along it.

        Args:
            values: By joint, (S,) radians or metres. Joints that are left out are at zero.
        """
        zero = np.zeros(len(next(iter(values.values()), [0])))
        pose = np.tile(np.eye(4), (len(zero), 1, 1))
        for joint in self.chain(link):
            pose = pose @ joint.parent_from_joint
            leader, multiplier, offset = joint.mimic or Mimic(joint.name, 1.0, 0.0)
            displacement = np.outer(multiplier * values.get(leader, zero) + offset, joint.axis)
            if joint.type == "prismatic":
                pose[:, :3, 3:] += pose[:, :3, :3] @ displacement[..., None]
            elif joint.type == "revolute":
                pose[:, :3, :3] = pose[:, :3, :3] @ Rotation.from_rotvec(displacement).as_matrix()
        return pose

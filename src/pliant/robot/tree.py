"""Forward kinematics and Jacobians of all L links at once, for a batch of configurations of J joints."""

import numpy as np

from pliant.robot.kinematics import Mimic, Robot

# rad/s and m/s, for a joint whose description gives no limit.
_DEFAULT_SPEEDS = {"revolute": 3.0, "prismatic": 0.2}


class KinematicTree:
    """A `robot` as arrays.

    By Rodrigues' formula, a joint's transform is O (I + sin(q) G + (1 - cos(q)) G^2), where O is its origin
    and G the cross product with its axis. For a prismatic joint it is O (I + q G), where G moves along it.

    Attributes:
        links: Their names, each after its parent.
        joints: The names of the independent moving joints.
        lower, upper: (J,) their limits, in radians or metres, and `speed` (J,) that of their rates.
        drives: (L, J) whether a joint moves a link.
    """

    def __init__(self, robot: Robot) -> None:
        self.links = sorted(robot.links, key=lambda link: len(robot.chain(link)))
        self.joints, count = robot.movable_joints(), len(self.links)
        own = [robot.joints[name] for name in self.joints]
        self.lower, self.upper = np.array([joint.limits for joint in own]).T
        self.speed = np.array([joint.speed or _DEFAULT_SPEEDS[joint.type] for joint in own])
        self._parents, self._is_revolute = [0] * count, np.zeros(count, bool)
        self._origins, generators = np.tile(np.eye(4), (count, 1, 1)), np.zeros((count, 4, 4))
        # Each link's own joint stands at q @ coupling + offset, which covers mimic joints.
        self._coupling, self._offsets = np.zeros((len(own), count)), np.zeros(count)
        self._axes, self._is_below = np.zeros((count, 3)), np.eye(count)
        for index, link in enumerate(self.links[1:], 1):
            joint = robot.chain(link)[-1]
            self._parents[index], self._origins[index] = (
                self.links.index(joint.parent),
                joint.parent_from_joint,
            )
            self._is_below[index] += self._is_below[self._parents[index]]
            if joint.type == "fixed":
                continue
            leader, multiplier, self._offsets[index] = joint.mimic or Mimic(joint.name, 1.0, 0.0)
            self._coupling[self.joints.index(leader), index], self._axes[index] = multiplier, joint.axis
            self._is_revolute[index] = joint.type == "revolute"
            if joint.type == "revolute":
                generators[index, :3, :3] = np.cross(np.eye(3), joint.axis)
            else:
                generators[index, :3, 3] = joint.axis
        self._first_order = self._origins @ generators
        self._second_order = self._first_order @ generators
        self.drives = self._is_below @ np.abs(self._coupling.T) > 0

    def poses(self, joints: np.ndarray) -> np.ndarray:
        """(..., L, 4, 4) m, world from link, at `joints` (..., J)."""
        values = np.moveaxis(joints @ self._coupling + self._offsets, -1, 0)
        shape = (-1, *[1] * (joints.ndim - 1))
        first = np.where(self._is_revolute.reshape(shape), np.sin(values), values)[..., None, None]
        origins, linear, quadratic = (
            each.reshape(*shape, 4, 4) for each in (self._origins, self._first_order, self._second_order)
        )
        poses = origins + first * linear + (1 - np.cos(values))[..., None, None] * quadratic
        for link, parent in enumerate(self._parents[1:], 1):
            poses[link] = poses[parent] @ poses[link]
        return np.moveaxis(poses, 0, -3)

    def jacobian(self, poses: np.ndarray, links: np.ndarray | int, points: np.ndarray) -> np.ndarray:
        """(B, 6, J), the linear and angular velocity for each joint's rate, of `points` (B, 3) m on `links`.

        A revolute joint with the axis a through o gives (a x (p - o), a), and a prismatic one (a, 0).
        """
        axes = np.einsum("blij,lj->bli", poses[..., :3, :3], self._axes) * self._is_below[links, :, None]
        turning = axes * self._is_revolute[:, None]
        linear = np.cross(turning, points[:, None] - poses[..., :3, 3]) + (axes - turning)
        return np.concatenate([linear, turning], -1).mT @ self._coupling.T

"""How the robot follows its commands: with a lag, within its speeds, and stopped by what is in its way."""

import numpy as np

from pliant.geometry.poses import transformed
from pliant.robot.capsules import gaps_to_capsules
from pliant.robot.servo import Servo
from pliant.tasks.pinching import Pinches
from pliant.tasks.task import Task

# Metres by which a link may sink into an obstacle, since its capsules are about that far from its mesh.
_OBSTACLE_TOLERANCE = 0.004


class Drive:
    """The robot of a `task` in `count` scenes. Each action is followed for `steps` steps.

    Attributes:
        joints: (B, J) now.
        pinches: What the hands hold.
    """

    def __init__(self, task: Task, count: int, steps: int) -> None:
        self._task, self._steps = task, steps
        lags = np.array([arm.lag for arm in task.rig.arms])[task.rig.owners]
        self._servo = Servo(lags[:, 0], lags[:, 1], 1 / task.rate, steps)
        self.joints, self.pinches = np.tile(task.home, (count, 1)), Pinches(task.rig.hands, task.shape, count)
        # (B, memory, J), the newest first.
        self._commands = self.joints[:, None].repeat(self._servo.memory, 1)

    def reset(self, rows: np.ndarray) -> None:
        self.joints[rows] = self._commands[rows] = self._task.home
        self.pinches.reset(rows)

    def follow(self, actions: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The joints (B, T + 1, J) over one period, and whether each hand holds (B, T + 1, H).

        The `actions` are (B, A), and the object's `nodes` (B, P, 3) m.
        """
        rig, joints = self._task.rig, self.joints
        targets = self._task.layout.joint_targets(actions, self._commands[:, 0])
        self._commands = np.concatenate([targets[:, None], self._commands[:, :-1]], 1)
        least = rig.openings(self._commands).min(1)
        self.pinches.measure(nodes, rig.pad_poses(rig.tree.poses(joints)), rig.openings(joints), least)
        path, holding = [joints], []
        for step in range(self._steps):
            command = self._servo.acting(self._commands, step)
            moved = joints + self._within_speeds(self._servo.gains * (command - joints))
            openings = np.maximum(rig.openings(moved), np.minimum(self.pinches.stall, rig.openings(joints)))
            holding.append(self.pinches.update(openings, rig.openings(command)))
            moved = rig.above_table(rig.with_openings(moved, openings), joints, self._task.table)
            path.append(joints := self._short_of_obstacles(moved, joints))
        self.joints = joints.copy()
        return np.stack(path, 1), np.stack([*holding, holding[-1]], 1)

    def _within_speeds(self, change: np.ndarray) -> np.ndarray:
        """All joints of an arm slow down alike, so that its tool keeps to its path."""
        rig = self._task.rig
        most = rig.speed / (self._task.rate * self._steps)
        for arm in range(len(rig.arms)):
            own = rig.arm_joints[rig.owners[rig.arm_joints] == arm]
            change[:, own] /= np.maximum(1, np.abs(change[:, own] / most[own]).max(1, keepdims=True))
        return change.clip(-most, most)

    def _short_of_obstacles(self, joints: np.ndarray, before: np.ndarray) -> np.ndarray:
        """An arm that would go deeper into an obstacle stays where it was. It does not slide along it."""
        if self._task.obstacles and len(rows := np.flatnonzero((depths := self._depths(joints)) > 0)):
            stopped, arms = (
                rows[depths[rows] > self._depths(before[rows])][:, None],
                self._task.rig.arm_joints,
            )
            joints[stopped, arms] = before[stopped, arms]
        return joints

    def _depths(self, joints: np.ndarray) -> np.ndarray:
        """(B,) m by which the robot is too far in an obstacle, or zero."""
        rig, depths = self._task.rig, np.zeros(len(joints))
        poses = rig.tree.poses(joints)
        pads, openings, parts = rig.pad_poses(poses), rig.openings(joints), [rig.link_capsules(poses)]
        for index, hand in enumerate(rig.hands):
            parts.append(own := hand.capsules_at(openings[:, index]))
            own[..., :6] = transformed(pads[:, index], own[..., :6].reshape(len(own), -1, 3)).reshape(
                len(own), -1, 6
            )
        capsules = np.concatenate(parts, 1)
        low = np.minimum(capsules[..., :3], capsules[..., 3:6]) - capsules[..., 6:]
        high = np.maximum(capsules[..., :3], capsules[..., 3:6]) + capsules[..., 6:]
        for obstacle in self._task.obstacles:
            is_near = ((low < obstacle.bounds[1]) & (high > obstacle.bounds[0])).all(-1)
            for row in np.flatnonzero(is_near.any(1)):
                near = capsules[row, is_near[row]]
                allowed = np.minimum(_OBSTACLE_TOLERANCE, near[:, 6:] / 4)
                depths[row] = max(depths[row], -(gaps_to_capsules(obstacle.surface, near) + allowed).min())
        return depths

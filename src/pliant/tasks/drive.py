"""How the robot follows its commands: with a lag, within its speeds, and stopped by what is in its way."""

import numpy as np

from pliant.robot.servo import Servo
from pliant.tasks.collisions import Collisions
from pliant.tasks.pinching import Pinches
from pliant.tasks.task import Task

# What lies between the fingers is found anew after so many steps, which last about 0.1 s, since during a
# long action the hand may leave it.
_STEPS_PER_MEASUREMENT = 3


class Drive:
    """The robot of a `task` in `count` scenes. Each action is followed for `steps` steps.

    Attributes:
        joints: (B, J) now.
        pinches: What the hands hold.
    """

    def __init__(self, task: Task, count: int, steps: int) -> None:
        self._task, self._steps, self._collisions = task, steps, Collisions(task.rig, task.obstacles)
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
        path, holding = [joints], []
        for step in range(self._steps):
            if step % _STEPS_PER_MEASUREMENT == 0:
                self.pinches.measure(
                    nodes, rig.pad_poses(rig.tree.poses(joints)), rig.openings(joints), least
                )
            command = self._servo.acting(self._commands, step)
            moved = joints + self._within_speeds(self._servo.gains * (command - joints))
            openings = np.maximum(rig.openings(moved), np.minimum(self.pinches.stall, rig.openings(joints)))
            holding.append(self.pinches.update(openings, rig.openings(command)))
            moved = rig.above_table(rig.with_openings(moved, openings), joints, self._task.table)
            path.append(joints := self._short_of_collisions(moved, joints))
        self.joints = joints.copy()
        return np.stack(path, 1), np.stack([*holding, holding[-1]], 1)

    def _within_speeds(self, change: np.ndarray) -> np.ndarray:
        """All joints of an arm slow down alike, so that its tool keeps to its path."""
        rig = self._task.rig
        most = rig.speed / (self._task.rate * self._steps)
        for arm in range(len(rig.arms)):
            own = rig.joints_of(arm)
            change[:, own] /= np.maximum(1, np.abs(change[:, own] / most[own]).max(1, keepdims=True))
        return change.clip(-most, most)

    def _short_of_collisions(self, joints: np.ndarray, before: np.ndarray) -> np.ndarray:
        """An arm whose own motion takes it deeper into an obstacle or the other stops, and does not slide."""
        rig, depths = self._task.rig, self._collisions.depths(joints)
        for arm in np.flatnonzero(depths.any(0)).tolist():
            if not len(rows := np.flatnonzero(depths[:, arm])):
                continue
            if_still = self._collisions.depths(np.where(rig.owners == arm, before[rows], joints[rows]))
            stops = depths[rows, arm] > if_still[:, arm]
            own = np.ix_(rows[stops], rig.joints_of(arm))
            joints[own], depths[rows[stops]] = before[own], if_still[stops]
        return joints

"""The moves of a hand that points down, from which scripted policies are made."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from pliant.robot.postures import pointing_down, tools_for
from pliant.tasks.task import Task
from pliant.tasks.workcells import Observations

# Mean speeds in m/s, of the tips when empty, when they carry, and of the fingers; and of turning in rad/s.
_FREE_SPEED, _CARRY_SPEED, _FINGER_SPEED, _TURN_RATE = 0.25, 0.18, 0.08, 1.5
# Metres: the height of an approach, the room on each side of what is grasped, and how deep a solid is taken.
_APPROACH, _ROOM, _DEPTH = 0.06, 0.015, 0.035
# Metres: the opening from which a cloth is pinched, and the height of the tips on the bare table. On a cloth
# they go all the way down, since fingers that barely touch it slide over it.
_PINCH, _ON_TABLE = 0.085, 0.0005
# Seconds that a servo is given to arrive.
_PAUSE = 0.2
# Radians about its base by which an idle hand makes room, and its mean speed in m/s.
_ASIDE, _ASIDE_SPEED = 1.0, 0.6

Steps = Iterator[np.ndarray]


class Script(ABC):
    """A policy that yields its actions in turn, and then holds still.

    It reads the true `nodes`, so it can teach but not be deployed.

    Attributes:
        has_ended: Whether it has run out of actions.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.shape = task, task.shape
        self._steps: Steps | None = None
        self.has_ended = False
        # The commanded pad frames (H, 4, 4) m and openings (H,) m, and the hand that acts.
        self._pads, self._openings, self._hand = np.empty((0, 4, 4)), np.empty(0), 0
        # Where that hand's tips are sent, (3,) m, and the metres that are expected between its fingers.
        self.tips, self._span = np.zeros(3), 0.0
        self._observation: Observations = {}

    def reset(self) -> None:
        """Begin anew at the next call."""
        self._steps, self.has_ended = None, False

    def __call__(self, observation: Observations) -> np.ndarray:
        self._observation = observation
        if self._steps is None:
            self._command(self.joints)
            self._hand, self._span, self._steps = 0, 0.0, self.run()
        self.has_ended = (action := next(self._steps, None)) is None
        return self._action() if action is None else action

    @abstractmethod
    def run(self) -> Steps:
        """One episode."""

    @property
    def nodes(self) -> np.ndarray:
        """(P, 3) m now."""
        return self._observation["nodes"].astype(np.float64)

    @property
    def joints(self) -> np.ndarray:
        """(J,) now."""
        return self._observation["joints"].astype(np.float64)

    def play(self, actions: np.ndarray) -> Steps:
        """Send `actions` (T, A) as they are."""
        yield from actions
        self._command(self.task.layout.joint_targets(actions[-1:], self.joints[None])[0])

    def _command(self, joints: np.ndarray) -> None:
        rig = self.task.rig
        self._pads, self._openings = rig.pad_poses(rig.tree.poses(joints)), rig.openings(joints)

    def pick(self, place: np.ndarray, yaw: float | None = None, error: np.ndarray | float = 0.0) -> Steps:
        """Grasp at `place` (3,) m with the nearest hand, off by an `error` (3,) m.

        By default the fingers close where it is narrowest.
        """
        surface, table = self.shape.surface(self.nodes), self.task.table
        near = surface[
            np.linalg.norm((surface - place)[:, :2], axis=1) < (0.02 if self.shape.kind == "rope" else 0.1)
        ]
        near = near if len(near) else surface
        yaws = np.radians(np.arange(0, 180, 3)) if yaw is None else np.array([yaw])
        widths = np.ptp(near[:, :2] @ [np.cos(yaws), np.sin(yaws)], axis=0) + 2 * self.shape.radius
        nearest = int(np.linalg.norm(self._pads[:, :3, 3] - place, axis=1).argmin())
        if len(self._pads) > 1:
            yield from self._move_aside(1 - nearest)
        self._hand = nearest
        widest, is_cloth = self.task.rig.hands[self._hand].openings[-1], self.shape.kind == "cloth"
        width = 0.0 if is_cloth else min(float(widths.min()), widest)
        opening = min(_PINCH if is_cloth else width + 2 * _ROOM, widest)
        top = near[:, 2].max() if self.shape.kind == "solid" else table
        tips = np.append(place[:2], max(table + _ON_TABLE * (not is_cloth), top - _DEPTH)) + error
        above = np.append(tips[:2], max(tips[2], top) + _APPROACH)
        yield from self._move([above], _FREE_SPEED, opening, opening, float(yaws[widths.argmin()]))
        yield from self._move([tips], _FREE_SPEED / 2, opening, opening)
        yield from self._wait(_PAUSE)
        yield from self._move([tips], _FREE_SPEED, 0.0, width)
        yield from self._wait(_PAUSE)

    def carry(self, *points: np.ndarray, yaw: float | None = None) -> Steps:
        """Take the tips through the `points` (3,) m."""
        yield from self._move(list(points), _CARRY_SPEED, 0.0, self._span, yaw)

    def release(self) -> Steps:
        """Let go, and rise."""
        opening = min(self._span + 2 * _ROOM, self.task.rig.hands[self._hand].openings[-1])
        yield from self._wait(_PAUSE)
        yield from self._move([self.tips], _FREE_SPEED, opening, opening)
        yield from self._move([self.tips + np.array([0, 0, 1.5 * _APPROACH])], _FREE_SPEED, opening, opening)

    def _move_aside(self, idle: int) -> Steps:
        """Swing that hand of two away from the other, since both start above the object."""
        rig = self.task.rig
        homes, base = rig.pad_poses(rig.tree.poses(self.task.home))[:, :3, 3], rig.hand_bases[idle]
        outward = homes[idle] - base
        side = np.cross(outward, homes[idle] - homes[1 - idle])[2]
        aside = base + Rotation.from_euler("z", math.copysign(_ASIDE, side)).apply(outward)
        self._hand, opening = idle, self._openings[idle]
        yield from self._move([aside], _ASIDE_SPEED, opening, opening)

    def _move(
        self, points: list[np.ndarray], speed: float, opening: float, span: float, yaw: float | None = None
    ) -> Steps:
        """Through the `points` (3,) m, easing in and out. The fingers, told `opening` m, come to `span` m."""
        pose, hand = self._pads[self._hand].copy(), self.task.rig.hands[self._hand]
        before = self._openings[self._hand]
        spans = (self._span if before == 0 else before, span)
        path = np.array([pose[:3, 3] + pose[:3, :3] @ hand.between_tips(spans[0]), *points])
        along = np.append(0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
        turns = Rotation.from_matrix([pose[:3, :3], pose[:3, :3] if yaw is None else self._turned(yaw)])
        angle = float((turns[1] * turns[0].inv()).magnitude())
        seconds = max(along[-1] / speed, angle / _TURN_RATE, abs(opening - before) / _FINGER_SPEED)
        count = max(1, math.ceil(seconds * self.task.rate))
        for done in np.sin(np.arange(1, count + 1) / count * math.pi / 2) ** 2:
            self.tips = np.array([np.interp(done * along[-1], along, each) for each in path.T])
            self._openings[self._hand] = before + done * (opening - before)
            # The fingers do not close further than the material lets them.
            self._span = (
                max(self._openings[self._hand], min(spans))
                if opening < before
                else spans[0] + done * (span - spans[0])
            )
            pose[:3, :3] = Slerp([0, 1], turns)(done).as_matrix()
            pose[:3, 3] = self.tips - pose[:3, :3] @ hand.between_tips(self._span)
            self._pads[self._hand] = pose
            yield self._action()

    def _turned(self, yaw: float) -> np.ndarray:
        """(3, 3) pointing down with the fingers along `yaw`, whichever way round is nearer to the start's."""
        rig = self.task.rig
        first = rig.pad_poses(rig.tree.poses(self.task.home))[self._hand, :3, 1]
        is_reversed = first[:2] @ [math.cos(yaw), math.sin(yaw)] < 0
        return pointing_down(np.zeros(3), yaw + math.pi * is_reversed)[:3, :3]

    def _wait(self, seconds: float) -> Steps:
        lag = max(sum(arm.lag) for arm in self.task.rig.arms)
        yield from (self._action() for _ in range(math.ceil(max(seconds, 2 * lag) * self.task.rate)))

    def _action(self) -> np.ndarray:
        tools = tools_for(self.task.rig, self._pads)
        return self.task.layout.of_tools(tools, self._openings, self._observation["joints"])

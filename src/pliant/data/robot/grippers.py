"""A robot's grippers: which links they are, where they are, and how far they are open."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.data.robot.kinematics import Robot

# Words in the name of a link that marks a tool centre, the surest first.
_BETWEEN_FINGERS, _AT_WRIST = ("tcp", "grasp", "tool_frame"), ("tool", "eef", "ee_", "flange")
# Joints. What branches into longer parts is a torso, and not a hand.
_LONGEST_FINGER = 2
_STROKE_SAMPLES = 33
# Of the stroke. An opening that changes less than this neither closes nor opens.
_STEADY = 0.1


@dataclass(frozen=True)
class Gripper:
    """The links of a robot that make one gripper.

    Attributes:
        link: Its axes, and its tool centre unless that lies `between` the fingers.
        fingers: Two links, or none.
        closed_below: Metres of opening. None for halfway between the least and the most in a log.
    """

    link: str
    fingers: tuple[str, ...] = ()
    between: bool = False
    closed_below: float | None = None

    def movers(self, robot: Robot) -> list[str]:
        """The joints that a log must have for its pose."""
        return robot.movers(self.link)

    def actions(
        self, robot: Robot, values: Mapping[str, np.ndarray], world_from_base: np.ndarray
    ) -> dict[str, np.ndarray]:
        """An episode's gripper keys (S, ...), for joint `values` (S,). Unlogged fingers give none."""
        pose = world_from_base @ robot.base_from(self.link, values)
        tips = [(world_from_base @ robot.base_from(link, values))[:, :3, 3] for link in self.fingers]
        found = {
            "gripper_position": np.mean(tips, axis=0) if self.between else pose[:, :3, 3],
            "gripper_rotation": Rotation.from_matrix(pose[:, :3, :3]).as_quat(scalar_first=True),
        }
        if not (own := self._finger_joints(robot)) or not set(own) <= set(values):
            return found
        # The fingers' frames are seldom on their pads, so the opening counts from where they are nearest.
        ends = {name: _travel(robot, name, values[name]) for name in own}
        gaps = self._gaps(robot, {name: np.linspace(*ends[name], _STROKE_SAMPLES) for name in own})
        opening, stroke = (self._gaps(robot, values) - gaps.min()).clip(0), np.ptp(gaps)
        usual = opening.min() + np.ptp(opening) / 2 if np.ptp(opening) > _STEADY * stroke else 0.9 * stroke
        closed = opening < (usual if self.closed_below is None else self.closed_below)
        return found | {"gripper_opening": opening, "gripper_closed": closed}

    def _finger_joints(self, robot: Robot) -> list[str]:
        moving = [set(robot.movers(link)) for link in self.fingers]
        return sorted(set().union(*moving) - set(self.movers(robot)))

    def _gaps(self, robot: Robot, values: Mapping[str, np.ndarray]) -> np.ndarray:
        first, second = (robot.base_from(link, values)[:, :3, 3] for link in self.fingers)
        return np.linalg.norm(first - second, axis=1)


def find_grippers(robot: Robot) -> list[Gripper]:
    """One at the end of each arm, in the order of the file."""
    bodies = _Bodies(robot)
    hands = [body for body in bodies.links if bodies.is_hand(body)]
    ends = [body for body in bodies.links if body != robot.base and not bodies.children[body]]
    return [bodies.gripper(body) for body in hands or ends]


def gripper_at(robot: Robot, link: str) -> Gripper:
    """With its tool centre at `link`, and the fingers of the hand that this is a part of."""
    bodies = _Bodies(robot)
    return Gripper(link, bodies.fingers(bodies.owner[link]))


def _travel(robot: Robot, joint: str, logged: np.ndarray) -> tuple[float, float]:
    limits = robot.joints[joint].limits
    return limits if np.isfinite(limits).all() else (float(logged.min()), float(logged.max()))


class _Bodies:
    """Links that are fixed to one another, each group under the name of its first."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self.owner: dict[str, str] = {}
        self.links: dict[str, list[str]] = defaultdict(list)
        self.children: dict[str, list[str]] = defaultdict(list)
        for link in robot.links:
            moved = [joint.child for joint in robot.chain(link) if joint.motion != "fixed"]
            *above, body = [robot.base, *moved]
            self.owner[link] = body
            self.links[body].append(link)
            if above and body == link:
                self.children[above[-1]].append(body)

    def is_hand(self, body: str) -> bool:
        return len(self.children[body]) > 1 and len(self._longest(body)) <= 1 + _LONGEST_FINGER

    def fingers(self, body: str) -> tuple[str, ...]:
        """The last links of its two longest branches."""
        if not self.is_hand(body):
            return ()
        branches = sorted(map(self._longest, self.children[body]), key=len, reverse=True)
        return tuple(self._farthest(branch[-1]) for branch in branches[:2])

    def gripper(self, body: str) -> Gripper:
        fingers = self.fingers(body)
        for word in _BETWEEN_FINGERS if fingers else _BETWEEN_FINGERS + _AT_WRIST:
            if named := [link for link in self.links[body] if word in link.casefold()]:
                return Gripper(named[-1], fingers)
        if not fingers:
            return Gripper(self._farthest(body))
        knuckle = self._robot.chain(self.children[body][0])[-1]
        return Gripper(knuckle.parent, fingers, between=True)

    def _longest(self, body: str) -> list[str]:
        """The bodies of the longest branch from `body`. By levels, since a chain can be very long."""
        level = [[body]]
        while further := [[*branch, child] for branch in level for child in self.children[branch[-1]]]:
            level = further
        return level[0]

    def _farthest(self, body: str) -> str:
        return max(self.links[body], key=lambda link: len(self._robot.chain(link)))

"""A robot's gripper: where its tool centre is, how far it is open, and when it is closed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import find_objects, label
from scipy.signal import find_peaks, peak_widths
from scipy.spatial.transform import Rotation

from pliant.robot.kinematics import Robot

# Configurations at which the fingers' range is sampled. A linkage need not be closest at a joint limit.
_STROKE_SAMPLES = 33
# A log whose opening varies by less than both of these never opens or closes: it shows only sensor noise and
# flex.
_STEADY_FRACTION = 0.1  # of the stroke
_STEADY_METRES = 0.008
# The smallest dip in the opening that counts as a grasp of something thick, as a fraction of the log's range.
# A lower value finds thicker objects, and takes more hesitations for grasps.
_MIN_GRASP_DEPTH = 0.25
# The log's range is divided into so many levels, to find those at which the fingers wait.
_LEVELS = 30
_MIN_STROKE = 1e-6  # m


class LinkPoint(NamedTuple):
    """A point that is fixed to a `link`, at `offset` metres in the link's axes."""

    link: str
    offset: tuple[float, ...] = (0.0, 0.0, 0.0)

    def positions(self, robot: Robot, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """(S, 3) m positions in the base frame, for joint `values` (S,)."""
        return robot.link_poses(self.link, values)[:, :3] @ [*self.offset, 1.0]


@dataclass(frozen=True)
class Gripper:
    """The parts of a robot that make one gripper.

    Attributes:
        tool: The tool centre point. Its link gives the gripper's orientation.
        fingers: Two points whose distance changes with the opening, or none. One may be on a fixed jaw.
        between: Whether the tool centre is the midpoint of the `fingers`, in place of `tool`.
        closed_below: The opening in metres below which it is closed. If None, that is inferred from the log.
        is_estimated: The URDF has no tool frame, so the tool centre comes from a finger's inertia.
    """

    tool: LinkPoint
    fingers: tuple[LinkPoint, ...] = ()
    between: bool = False
    closed_below: float | None = None
    is_estimated: bool = False

    @property
    def link(self) -> str:
        return self.tool.link

    def driving_joints(self, robot: Robot) -> list[str]:
        """The joints that a log must have to give the gripper's pose."""
        return robot.driving_joints(self.link)

    def finger_joints(self, robot: Robot) -> list[str]:
        """The independent joints that move the fingers and not the hand."""
        moving = [set(robot.driving_joints(finger.link)) for finger in self.fingers]
        return sorted(set().union(*moving) - set(self.driving_joints(robot)))

    def closed_and_open(self, robot: Robot, joint: str) -> tuple[float, float]:
        """The limits of a finger's `joint`, which must be finite, ordered as (closed, open)."""
        lower, upper = robot.joints[joint].limits
        at_lower, at_upper = self._finger_distances(robot, {joint: np.array([lower, upper])})
        return (lower, upper) if at_lower <= at_upper else (upper, lower)

    def actions(
        self, robot: Robot, values: Mapping[str, np.ndarray], world_from_base: np.ndarray
    ) -> dict[str, np.ndarray]:
        """An episode's `gripper_*` arrays (S, ...) for joint `values` (S,), by forward kinematics.

        There is no opening if the fingers are not logged, or their points keep one distance.
        """
        points = self.fingers if self.between else (self.tool,)
        centre = np.mean([point.positions(robot, values) for point in points], axis=0)
        rotations = world_from_base[:3, :3] @ robot.link_poses(self.link, values)[:, :3, :3]
        keys = {
            "gripper_position": centre @ world_from_base[:3, :3].T + world_from_base[:3, 3],
            "gripper_rotation": Rotation.from_matrix(rotations).as_quat(scalar_first=True),
        }
        if not (finger_joints := self.finger_joints(robot)) or not set(finger_joints) <= set(values):
            return keys
        # The finger points are seldom on the pads, so the opening is measured from their closest approach.
        ends = {name: _joint_range(robot, name, values[name]) for name in finger_joints}
        distances = self._finger_distances(
            robot, {name: np.linspace(*ends[name], _STROKE_SAMPLES) for name in finger_joints}
        )
        if (stroke := float(np.ptp(distances))) < _MIN_STROKE:
            return keys
        opening = (self._finger_distances(robot, values) - distances.min()).clip(0)
        closed = _is_closed(opening, stroke) if self.closed_below is None else opening < self.closed_below
        return keys | {"gripper_opening": opening, "gripper_closed": closed}

    def _finger_distances(self, robot: Robot, values: Mapping[str, np.ndarray]) -> np.ndarray:
        first, second = (finger.positions(robot, values) for finger in self.fingers)
        return np.linalg.norm(first - second, axis=1)


def _joint_range(robot: Robot, joint: str, logged: np.ndarray) -> tuple[float, float]:
    """The joint's limits, or the range of its `logged` values (S,) if it has none."""
    limits = robot.joints[joint].limits
    return limits if np.isfinite(limits).all() else (float(logged.min()), float(logged.max()))


def _is_closed(opening: np.ndarray, stroke: float) -> np.ndarray:
    """Infer when a gripper is closed, (S,), from its `opening` (S,) m and its full `stroke` in m.

    It is closed in the lower half of the log's range. A gripper that never moves is closed unless it is
    nearly fully open.
    """
    if (extent := np.ptp(opening)) <= min(_STEADY_FRACTION * stroke, _STEADY_METRES):
        return opening < 0.9 * stroke
    closed = opening < opening.min() + extent / 2
    # Fingers that stall on a thick object stay in the upper half. That shows as a dip with a flat bottom. The
    # appended sample completes a dip that the log ends in.
    dips = -np.append(opening, opening.max())
    minima, _ = find_peaks(dips, prominence=_MIN_GRASP_DEPTH * extent)
    widths, _, starts, ends = peak_widths(dips, minima, rel_height=0.5)
    flat_widths = peak_widths(dips, minima, rel_height=0.1)[0]
    for minimum, width, flat_width, start, end in zip(minima, widths, flat_widths, starts, ends, strict=True):
        if flat_width > max(0.6 * width, 2) and not closed[minimum]:
            closed[int(np.ceil(start)) : int(end) + 1] = True
    for (stretch,) in find_objects(label(closed)[0]):
        closed[stretch] = opening[stretch] < _below_pauses(opening[stretch], extent)
    return closed


def _below_pauses(opening: np.ndarray, extent: float) -> float:
    """Metres, halfway from the least `opening` (S,) to the lowest at which the fingers wait well above that.

    A robot often approaches with its fingers half shut, and lets go by opening them only a little.
    """
    step = extent / _LEVELS
    counts = np.bincount(((opening - opening.min()) / step).astype(int))
    pauses = np.flatnonzero(counts >= 4 * max(np.median(counts), 1))
    above = pauses[pauses >= _MIN_GRASP_DEPTH * _LEVELS]
    return opening.min() + step * above[0] / 2 if len(above) else np.inf

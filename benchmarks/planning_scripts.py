"""A scripted policy for each task. It has no model, and reads the true vertices and the true goal."""

import numpy as np

from benchmarks.planning_tasks import RATE, SUCCESS_DISTANCE, Trial
from pliant.geometry.measures import unit
from pliant.planning.arms.pad_paths import at_tips
from pliant.robot.postures import pointing_down, tools_for

# Metres: the height at which the hands travel, how far inside its edge a cloth is pinched, and from how wide.
_TRAVEL, _INSET, _PINCH = 0.14, 0.055, 0.087
# Metres: the opening around a rope, and the longest push.
_AROUND_ROPE, _STROKE = 0.042, 0.1
_SPEED, _PAUSE = 0.25, 0.3  # m/s, s


class Hands:
    """Those of a `trial`. A row of a waypoint is a hand's tips x, y, z in m, its yaw and its opening."""

    def __init__(self, trial: Trial) -> None:
        self._world = world = trial.world
        tips = at_tips(world.rig, world.home)
        yaws = np.arctan2(tips[:, 1, 1], tips[:, 0, 1])
        self.home = self._now = np.column_stack([tips[:, :3, 3], yaws, world.rig.openings(world.home)])

    def go(self, *waypoints: np.ndarray, seconds: float = 0.4) -> None:
        """Through the `waypoints` (H, 5) from rest to rest, in at least so many `seconds`, and pause."""
        path, world = np.array([self._now, *waypoints]), self._world
        seconds = max(seconds, np.linalg.norm(np.diff(path[..., :3], axis=0), axis=-1).sum(0).max() / _SPEED)
        for done in (len(path) - 1) * np.sin(np.linspace(0, np.pi / 2, round(seconds * RATE))) ** 2:
            before = min(int(done), len(path) - 2)
            now = path[before] + (done - before) * (path[before + 1] - path[before])
            pads = pointing_down(now[:, :3], now[:, 3])
            pads[:, 2, 3] += [
                hand.between_tips(each)[2] for hand, each in zip(world.rig.hands, now[:, 4], strict=True)
            ]
            joints = world.rig.inverse_kinematics(tools_for(world.rig, pads)[None], world.target[None])[0]
            world.target = world.rig.with_openings(joints, now[:, 4])
            world.advance(1 / RATE)
        self._now = path[-1]
        world.advance(_PAUSE)

    def move(self, entry: np.ndarray, hold: np.ndarray, *carry: np.ndarray, let_go: np.ndarray) -> None:
        """Come down at `entry`, close to `hold`, `carry`, open by `let_go` (H, 5), and go home."""
        # Of the two ways round, that nearer to home.
        turn = np.outer(np.pi * np.round((self.home - hold)[:, 3] / np.pi), np.eye(5)[3])
        entry, hold, *path = (each + turn for each in (entry, hold, *carry))
        self.go(_raised(entry), seconds=0.8)
        self.go(entry)
        self.go(hold, seconds=0.1 + entry[:, 4].max() / 0.085)
        self.go(*path)
        self.go(path[-1] + let_go)
        self.go(_raised(path[-1] + let_go), self.home)


def _raised(waypoint: np.ndarray) -> np.ndarray:
    return np.where(np.arange(5) == 2, _TRAVEL, waypoint)


def _waypoint(places: np.ndarray, direction: np.ndarray, opening: float = 0.0) -> np.ndarray:
    """(H, 5) at `places` (H, 3) m, with the fingers closing along a `direction` (3,)."""
    return np.column_stack(
        [places, np.tile([np.arctan2(direction[1], direction[0]), opening], (len(places), 1))]
    )


def _nearest_goal(trial: Trial) -> np.ndarray:
    return min(trial.goals, key=lambda goal: np.linalg.norm(goal - trial.world.nodes, axis=1).mean())


def _drag(trial: Trial, hands: Hands) -> None:
    """Take the rope's vertex that is farthest from its goal there, over any obstacle."""
    nodes, goal = trial.world.nodes * [1, 1, 0], _nearest_goal(trial) * [1, 1, 0]
    vertex = int(np.linalg.norm(goal - nodes, axis=1).argmax().clip(1, len(nodes) - 2))
    before, after = ((each[vertex + 1] - each[vertex - 1]) @ [1, 1j, 0] for each in (nodes, goal))
    hold = _waypoint(nodes[None, vertex] + [0, 0, 5e-4], np.array([-before.imag, before.real]))
    end = hold + np.append(goal[vertex] - nodes[vertex], [np.angle(after / before), 0])
    lift, opening = (0.07 if trial.world.obstacles else 0.01) * np.eye(5)[2], _AROUND_ROPE * np.eye(5)[4]
    hands.move(hold + opening, hold, hold + lift, end + lift, end, let_go=opening)


def _push(trial: Trial, hands: Hands) -> None:
    """Push the vertex that is farthest from its goal towards it, from behind."""
    nodes = trial.world.nodes
    shifts = (_nearest_goal(trial) - nodes) * [1, 1, 0]
    # A solid is pushed at its middle until it is near, and then where that turns it.
    is_far = trial.task.kind == "solid" and np.linalg.norm(shifts.mean(0)) > 0.6 * trial.distance
    vertex = np.linalg.norm(shifts, axis=1).argmax()
    place, shift = (nodes.mean(0), shifts.mean(0)) if is_far else (nodes[vertex], shifts[vertex])
    direction, length = unit(shift), min(float(np.linalg.norm(shift)), _STROKE)
    start = np.append(place[:2], max(5e-4, nodes[:, 2].max() - 0.03))
    while np.linalg.norm((nodes - start)[:, :2], axis=1).min() < 0.03:
        start -= 0.002 * direction
    hold = _waypoint(start[None], np.cross(direction, [0, 0, 1]))
    hands.move(hold, hold, hold + np.append((length + 0.01) * direction, [0, 0]), let_go=np.zeros(5))


def _fold(trial: Trial, hands: Hands) -> None:
    """Pinch each edge that must move, and take it over its crease in a semicircle."""
    nodes, count = trial.world.nodes * [1, 1, 0], len(hands.home)
    # Two arms face each other along x, so their fold goes along y. One folds towards its base.
    shifts = (trial.goals - nodes) * [1, 1, 0]
    longest = shifts[np.arange(len(shifts)), np.linalg.norm(shifts, axis=-1).argmax(1)]
    shift = shifts[(np.abs(longest[:, 1]) if count > 1 else -longest[:, 0]).argmax()]
    axis = unit(shift[np.linalg.norm(shift, axis=1).argmax()])
    for inward in (axis, -axis):
        is_edge = nodes @ inward < (nodes @ inward).min() + 0.01
        if (travel := (shift[is_edge] @ inward).mean() - 2 * _INSET) < 0:
            continue
        sideways = np.cross(inward, [0, 0, 1])
        offsets = (
            np.ptp(nodes @ sideways)
            * np.sign(sideways[0])
            * np.array([[0.0]] if count == 1 else [[-0.3], [0.3]])
        )
        places = nodes[is_edge].mean(0) + _INSET * inward + offsets * sideways
        phases = np.linspace(0, np.pi, 12)[1:]
        heights = np.maximum(0.55 * travel * np.sin(phases), 0.012)
        arc = np.outer(travel * (1 - np.cos(phases)) / 2, inward) + np.outer(heights, [0, 0, 1])
        hands.move(
            _waypoint(places - _PINCH / 2 * inward, inward, _PINCH),
            _waypoint(places, inward),
            *(_waypoint(places + each, inward) for each in arc),
            let_go=np.append(0.03 * inward, [0, 0.04]),
        )


def run_script(trial: Trial) -> None:
    hands = Hands(trial)
    if trial.task.kind == "cloth":
        return _fold(trial, hands)
    for _ in range(trial.most):
        if trial.distance > SUCCESS_DISTANCE / 2:
            (_push if trial.task.motions or trial.task.kind == "solid" else _drag)(trial, hands)
    return None

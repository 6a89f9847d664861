"""Turns a program into the goals of its stages. Each target is computed from the one before."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from pliant.models import PointMap
from pliant.planning.costs import Goal
from pliant.planning.dragging import dragged
from pliant.planning.goals import GoalPoints
from pliant.planning.language import poses
from pliant.planning.language.folds import Folder, folded
from pliant.planning.language.layout import DIRECTIONS, Place, extent, part_mask, side_normal, to_points
from pliant.planning.language.schema import Intent, NotUnderstoodError
from pliant.planning.language.wording import wording
from pliant.planning.limits import Obstacles
from pliant.planning.simulation import Simulation
from pliant.planning.topology import Crossed, Knotted, Wrapped

_PART_ACTIONS = ("move", "shift", "lift")
# These must be at least half done, even if they move the object by less than the planner's tolerance.
_RELATIVE_ACTIONS = ("shift", "lift", "turn", "squash", "fold")
# A larger turn is split, since its end alone does not tell which way it goes.
_MAX_TURN = 135.0  # degrees
# A bar that is no capsule is taken to have this radius, and an obstacle is at a place if it is this near.
_BAR_RADIUS, _REACH = 0.01, 0.03  # m
# A post is looked for this far above the rope, where a table that is itself an obstacle is out of reach.
_POST_HEIGHT = 0.035  # m
# A slot's walls are looked for this far to each side of its place, in steps of the second length.
_WALL_REACH, _WALL_STEP = 0.1, 0.002  # m


class ParticleGoal(GoalPoints):
    """Targets for the twin's particles, whichever points the start has."""

    def _point_map(self, simulation: Simulation) -> PointMap:
        return PointMap()


def stage_goals(program: Sequence[Intent], simulation: Simulation, places: Mapping[str, Place]) -> list[Goal]:
    """The goals in order. Only the last may have alternatives, since each other one is built upon."""
    builder = _StageBuilder(simulation, places)
    for intent in program:
        builder.add(intent)
    return builder.goals


class _StageBuilder:
    """Follows the object's expected `pose` (P, 3) m through a program, and collects its `goals`."""

    def __init__(self, simulation: Simulation, places: Mapping[str, Place]) -> None:
        self.pose, self.goals = simulation.particles, list[Goal]()
        self._simulation, self._places, self._geometry = simulation, places, simulation.scene.geometry
        self._ground, self._skin = simulation.scene.ground, simulation.scene.model.object.contact_radius
        # The height of a particle that lies on the table.
        heights, self._spacing = self.pose[:, 2], self._geometry.template.spacing
        self._floor = float(np.quantile(heights[heights < heights.min() + self._spacing / 4], 0.2))
        if self._ground is not None:
            self._floor = float(np.clip(self._floor, self._ground, self._ground + self._spacing / 2))
        self._previous, self._is_relative = Intent("lower"), False
        self._lifted: np.ndarray | None = None  # (P,) the part that is held in the air
        # In a run of steps that move parts: the pose in which they are named, and those (P,) placed so far.
        self._named_in, self._placed = self.pose, np.zeros(len(self.pose), bool)
        self._folder: Folder | None = None
        # The alternative that the last goal is reduced to if another follows.
        self._chosen: np.ndarray | None = None

    def add(self, intent: Intent) -> None:
        action, previous = intent.action, self._previous
        if previous.action == "hang" and action not in ("flatten", "shape"):
            raise NotUnderstoodError(f"it cannot {action} what hangs on the {previous.place}")
        moves_part = action in _PART_ACTIONS and intent.part != "all"
        stays_aloft = moves_part or (action in ("shift", "turn", "lift") and np.all(self._lifted))
        if self._lifted is not None and action != "lower" and not stays_aloft:
            self.pose, self._lifted = self._completed(self._lowered()), None
        if not (
            moves_part
            and previous.action in (*_PART_ACTIONS, "thread")
            and previous.part not in (None, "all")
        ):
            self._named_in, self._placed = self.pose, np.zeros(len(self.pose), bool)
        self._folder = self._folder if action == "fold" else None
        first, self._is_relative = len(self.goals), action in _RELATIVE_ACTIONS
        self._add_stages(intent.with_defaults())
        for goal in self.goals[first:]:
            goal.motions = ("press" if action == "squash" else "push",) if intent.push_only else None
        self._previous = intent

    def _add_stages(self, intent: Intent) -> None:
        geometry, pose, label = self._geometry, self.pose, wording(intent)
        end = self._part(intent.part) if intent.part and geometry.kind == "rope" else None
        match intent.action, geometry.kind:
            case "move" | "shift" | "lift", _:
                self._add_targets(self._with_part_moved(intent)[None], label)
            case "lower", _:
                targets, self._lifted = self._lowered(), None
                self._add_targets(targets[None], label)
            case "turn", _:
                self._add_turn(float(intent.degrees or 0), label)
            case "fold", "cloth":
                self._add_fold(intent, label)
            case "fold", _:
                self._add_targets(poses.doubled(geometry, pose, end, self._floor), label)
            case "flip", "cloth":
                normals = self._normals(intent.direction)
                self._add_targets(
                    [poses.mirrored(geometry, pose, each, self._floor) for each in normals], label
                )
            case "flip", _:
                normal = min(self._normals(intent.direction), key=lambda each: np.ptp(extent(pose, each)))
                for words in ("tip it onto its side", label):
                    self._add_targets([poses.tipped(self.pose, normal, in_place=True)], words)
            case "tip", _:
                normals = self._normals(intent.direction)
                self._add_targets([poses.tipped(pose, each, in_place=False) for each in normals], label)
            case "squash", _:
                self._add_targets([poses.squashed(pose, self._squash_scale(intent))], label)
            case "flatten", _:
                self._add_targets([poses.flattened(geometry, pose, self._floor)], label)
            case "shape", _:
                self._add_targets(poses.shaped(geometry, pose, str(intent.shape), self._floor), label)
            case "thread", _:
                floor = None if self._ground is None else self._floor
                self._add_targets(poses.threaded(geometry, pose, self._slot(intent), end, floor), label)
            case "hang", _:
                floor = -np.inf if self._ground is None else self._floor
                self._add_targets(poses.draped(geometry, pose, *self._bar(intent), floor), label)
            case "cross", _:
                self._add_topology(Crossed(None if end is None else int(end.argmax())), label)
            case "knot", _:
                self._add_topology(Knotted(), label)
            case "wrap", _:
                self._add_topology(self._wrapped(intent), label)

    def _append(self, goal: Goal, label: str) -> None:
        if self._chosen is not None and isinstance(last := self.goals[-1], ParticleGoal):
            last.points = self._chosen[None]
        goal.label, goal.held = label, self._lifted is not None
        self.goals.append(goal)

    def _add_targets(self, options: np.ndarray | list[np.ndarray], label: str) -> int:
        """Add a stage with alternative targets (K, P, 3) m. Returns the index of the nearest."""
        self._append(ParticleGoal(options), label)
        # Rounded, so that of equally near ones the first is taken.
        distances = np.nanmean(np.linalg.norm(np.array(options) - self.pose, axis=-1), 1).round(5)
        nearest = int(distances.argmin())
        if self._is_relative:
            self.goals[-1].tolerance = distances[nearest] / 2
        self._chosen, self.pose = options[nearest], self._completed(options[nearest])
        return nearest

    def _add_topology(self, goal: Goal, label: str) -> None:
        self._append(goal, label)
        prepared, self._chosen = copy.copy(goal), None
        prepared.prepare(self._simulation)
        for stage in prepared.stages():
            self.pose = (
                stage.target_positions(self._simulation.positions.new_tensor(self.pose)).double().numpy()
            )

    def _add_turn(self, degrees: float, label: str) -> None:
        count = max(1, int(np.ceil(abs(degrees) / _MAX_TURN)))
        for index in range(count):
            words = label if count == 1 else f"{label} ({index + 1} of {count})"
            self._add_targets([poses.turned(self.pose, degrees / count)], words)

    def _add_fold(self, intent: Intent, label: str) -> None:
        folder = self._folder = self._folder or Folder(self._geometry, self.pose)
        options = folder.options(intent, self.pose)
        if len(options[0]) == 1:
            made = options[
                self._add_targets([folded(self.pose, each, self._spacing) for (each,) in options], label)
            ][0]
        else:
            for made in options[0]:
                words = "third over" if intent.thirds else "edge to the middle"
                self._add_targets([folded(self.pose, made, self._spacing)], f"fold the {made.side} {words}")
        folder.note(intent, made)

    def _completed(self, targets: np.ndarray) -> np.ndarray:
        return dragged(self._geometry, self.pose, targets, None if self._ground is None else self._floor)

    def _part(self, name: str) -> np.ndarray:
        return part_mask(self._geometry, self._named_in, name)

    def _place(self, intent: Intent) -> Place:
        return self._places[str(intent.place)]

    def _normals(self, direction: str | None) -> list[complex]:
        right = side_normal(self.pose, 1)
        return [right * DIRECTIONS[each] for each in ([direction] if direction else DIRECTIONS)]

    def _with_part_moved(self, intent: Intent) -> np.ndarray:
        """(P, 3) m, and NaN for the particles that are free."""
        pose, moved, distance = self.pose, self._part(str(intent.part)), intent.distance or 0.0
        if intent.action == "move":
            place = self._place(intent).position
            shift, self._lifted = place - pose[moved].mean(0), None
            if self._ground is not None:
                # The part rests on the place at the height that it would have above the table.
                lowest = pose[moved | (self._geometry.kind == "solid"), 2].min()
                shift[2] = max(0.0, place[2] - self._ground) + self._floor - lowest
        elif intent.action == "lift":
            shift, self._lifted = np.array([0, 0, distance]), moved
        else:
            shift = to_points(np.array(distance * DIRECTIONS[str(intent.direction)]), 0.0)
        targets = np.where(moved[:, None], pose + shift, np.nan)
        staying = self._placed & ~moved
        if staying.any() and not self._can_span(
            targets[moved].mean(0) - pose[staying].mean(0), moved, staying
        ):
            staying[:] = False
        if intent.keep:
            staying |= self._part(intent.keep) & ~moved
        targets[staying], self._placed = pose[staying], staying | moved
        return targets

    def _can_span(self, span: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether two parts (P,) can be `span` (3,) m apart, without being stretched by over 2%."""
        own = self._geometry.arc_length[:, None] if self._geometry.kind == "rope" else self._geometry.rest
        return bool(np.linalg.norm(span) <= 1.02 * np.linalg.norm(own[first].mean(0) - own[second].mean(0)))

    def _lowered(self) -> np.ndarray:
        """(P, 3) m, targets that put down what is lifted, or at the start whatever is highest."""
        heights = self.pose[:, 2] - self._floor
        if self._ground is None:
            raise NotUnderstoodError("the start has no table to put it down on")
        if np.all(self._lifted) or self._geometry.kind == "solid":
            return self.pose - [0, 0, heights.min()]
        part = part_mask(self._geometry, self.pose, "top") if self._lifted is None else self._lifted
        return np.where(part[:, None], self.pose - [0, 0, heights[part].min()], np.nan)

    def _squash_scale(self, intent: Intent) -> float:
        """The factor on the particles' heights. The object's own height includes its skin."""
        inner = float(np.ptp(self.pose[:, 2]))
        now = inner + 2 * self._skin
        wanted = intent.height or (now - intent.distance if intent.distance else now * (intent.fraction or 0))
        if not 0.02 * inner < wanted - 2 * self._skin < inner:
            raise NotUnderstoodError(
                f"it is {100 * now:.3g} cm high, and cannot be squashed to {100 * wanted:.3g} cm"
            )
        return (wanted - 2 * self._skin) / inner

    def _require_obstacle(self, intent: Intent, point: np.ndarray) -> None:
        """Without one at the `point` (3,) m, the plan would lead an arm through the real bar or post."""
        start = self._simulation.scene.start
        if not start.has_obstacles or Obstacles.of(start).distance(torch.tensor(point[None])) > _REACH:
            raise NotUnderstoodError(
                f"the start has no obstacle at the {intent.place}; add it to the start episode's `capsules` "
                "(two end points and a radius) or `boxes`"
            )

    def _slot(self, intent: Intent) -> Place:
        """The place, if the start has a wall on each side. Else an arm would be led through the real ones."""
        place, start = self._place(intent), self._simulation.scene.start
        assert place.direction is not None
        across = np.cross(place.direction, [0, 0, 1])
        across = across / length if (length := np.linalg.norm(across)) > 0.1 else np.array([1.0, 0, 0])
        # A little higher, where a table that is itself an obstacle is no wall.
        height = max(place.position[2], -np.inf if self._ground is None else self._ground) + 2 * _WALL_STEP
        offsets = np.outer([-1, 1], np.arange(0, _WALL_REACH, _WALL_STEP))
        points, walls = np.append(place.position[:2], height) + offsets[..., None] * across, 0
        if start.has_obstacles:
            distances = Obstacles.of(start).distance(torch.tensor(points))
            if distances[0, 0] < _WALL_STEP:
                raise NotUnderstoodError(f"the {intent.place} is in an obstacle, and not between two walls")
            walls = int((distances.amin(1) < _WALL_STEP).sum())
        if walls < 2:
            raise NotUnderstoodError(
                f"the start has {'only one wall' if walls else 'no walls'} at the {intent.place}; "
                f"add one on each side, within {100 * _WALL_REACH:g} cm of it, to the start episode's "
                "`boxes` or `capsules`"
            )
        return place

    def _bar(self, intent: Intent) -> tuple[Place, float]:
        """The place on the bar's axis, and the radius in m at which particles lie around it."""
        place, start = self._place(intent), self._simulation.scene.start
        if place.direction is None or abs(place.direction[2]) > 0.5:
            raise NotUnderstoodError(f"the {intent.place} is too steep to hang anything on")
        self._require_obstacle(intent, place.position)
        for capsule in () if start.capsules is None else start.capsules:
            axis = capsule[3:6] - capsule[:3]
            share = np.clip((place.position - capsule[:3]) @ axis / max(axis @ axis, 1e-12), 0, 1)
            on_axis = capsule[:3] + share * axis
            is_parallel = abs(axis @ place.direction) > 0.7 * np.linalg.norm(axis)
            if is_parallel and np.linalg.norm(place.position - on_axis) < capsule[6] + _REACH:
                return replace(place, position=on_axis), float(capsule[6]) + self._skin
        return place, _BAR_RADIUS + self._skin

    def _wrapped(self, intent: Intent) -> Wrapped:
        """The sense is that in which the end goes that is nearer to the post."""
        post, turns, along = self._place(intent), float(intent.turns or 1), self._geometry.arc_length
        if post.direction is not None and abs(post.direction[2]) < 0.7:
            raise NotUnderstoodError(
                f"a rope can be wrapped around an upright post, which the {intent.place} is not"
            )
        self._require_obstacle(intent, np.append(post.position[:2], self._floor + _POST_HEIGHT))
        first, last = np.linalg.norm(
            (self.pose[[along.argmin(), along.argmax()]] - post.position)[:, :2], axis=1
        )
        is_positive = (intent.sense == "clockwise") == (first < last)
        return Wrapped(post.position, turns if is_positive else -turns, either_way=intent.sense is None)

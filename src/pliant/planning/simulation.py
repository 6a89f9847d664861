"""A twin's state with its tools, stepped by the planner, the controller, the viewer or the environment."""

import dataclasses
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from torch import Tensor

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.data.origin import near_origin
from pliant.data.repair import accept
from pliant.data.repair.labels import renumbered
from pliant.errors import InputError
from pliant.geometry.sampling import is_seen, subsample_randomly
from pliant.models import Model, PointMap, State
from pliant.planning.local_frame import LocalFrame
from pliant.planning.motion import ToolMotion
from pliant.planning.object_geometry import ObjectGeometry
from pliant.planning.scene import DEFAULT_TOOL_RADIUS, PlanningScene
from pliant.planning.start import repaired_start, without_conversions
from pliant.twin.twin import Twin

MAX_GRIPPERS = 2
# Points of an untracked cloud that become particles. More make each rollout slower.
_MAX_PARTICLES = 400
# As fractions of the object's size: driven points nearer than the first form one rigid clamp, and added
# grippers start the second apart.
_CLAMP_RADIUS, _PARKING_SPACING = 0.25, 0.5
_PARKING_HEIGHT = 0.08  # m above the object


@dataclass(frozen=True, eq=False)
class Simulation:
    """An immutable batch of B states of the twin, each with its tools at one instant.

    `state` is in the scene's local frame. `tools`, `positions` and `particles` are in world coordinates.
    `joints` (J,) are those of a robot, if one carries the tools.
    """

    scene: PlanningScene
    state: State
    tools: ToolMotion
    joints: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))

    @classmethod
    @torch.no_grad()
    def of(
        cls,
        twin: Twin,
        start: Episode | None = None,
        *,
        observe: int | None = None,
        grippers: int | None = None,
        are_hands: bool = False,
    ) -> Self:
        """The state after the first `observe` frames of `start`, or with None the twin's rest pose.

        Open grippers are added above the object until there are `grippers`. By default one is added if
        nothing else can move the object. They are balls, unless the twin has its own or they `are_hands`.
        """
        if not isinstance(twin, Twin):
            raise InputError(f"Expected a twin and got {type(twin).__name__}. Read it with `pliant.load`.")
        start = twin.model.object.rest_episode() if start is None else start
        if start is None:
            raise InputError("The twin has no shape of its own. Give an episode or a cloud to start from.")
        repair, observe = repaired_start(twin, start, observe)
        accept([repair])
        given_grippers = start.gripper_count
        if grippers and not twin.model.supports.max_holds:
            raise InputError("`grippers` is given, and only its actuators move this twin. Leave it out.")
        are_balls = not (are_hands or (twin.actions and twin.actions.grippers))
        start = _observed_frames(repair.episode, observe, _gripper_count(start, grippers), twin, are_balls)
        local, origin = near_origin(start)
        given, kept = start_for_model(twin.model, local, observe)
        state, point_map, actions = without_conversions(twin).start(given, observe=observe)
        if kept is not None:
            point_map = _subset_map(kept, start.point_count, state.positions) if start.tracked else PointMap()
        if repair.order is not None:
            # Goals and plans number the points as the user's start does.
            labels = np.argsort(repair.order)
            start, local = renumbered(start, labels), renumbered(local, labels)
            point_map = point_map.select(torch.from_numpy(labels), state.positions)
        try:
            geometry = ObjectGeometry.of(twin, state.positions[0].double().numpy(), local.ground)
        except InputError as error:
            raise InputError(
                f"{start.label}: is no clear rope, cloth or solid of the twin: {error}."
            ) from error
        driven = actions.driven_position[0, 0]
        clamps, centres = _group_into_clamps(geometry, driven)
        added, controls = len(centres), actions.controls
        frame = LocalFrame(origin, state.positions.dtype)
        position = frame.to_world(torch.cat([actions.gripper_position[0, 0], centres]))
        tools = ToolMotion(
            position,
            torch.cat([actions.gripper_rotation[0, 0], torch.eye(1, 4).expand(added, -1)]).to(position),
            torch.cat([actions.gripper_closed[0, 0], torch.ones(added, dtype=torch.bool)]),
            position.new_zeros(0) if controls is None else controls[0, 0].to(position),
        ).map(lambda each: each[None, None])
        radius = np.full(start.gripper_count + added, np.nan)
        has_fingers = start.finger_capsules is not None and twin.model.supports.fingers
        if start.gripper_radius is not None and not has_fingers:
            radius[: start.gripper_count] = start.gripper_radius
        scene = PlanningScene(
            model=twin.model,
            start=start,
            frame=frame,
            local_start=local,
            geometry=geometry,
            point_map=point_map,
            driven=actions.driven,
            clamps=clamps + start.gripper_count,
            offsets=driven - centres[clamps],
            given_radius=radius,
            simulates_obstacles=given.has_obstacles == start.has_obstacles,
            added_grippers=start.gripper_count - given_grippers,
        )
        return cls(scene, state, tools)

    @property
    def positions(self) -> Tensor:
        """(B, P, 3) m, the particles of every state."""
        return self.scene.frame.to_world(self.state.positions)

    @property
    def particles(self) -> np.ndarray:
        """(P, 3) m, the particles of the first state."""
        return self.positions[0].double().numpy(force=True)

    def branch(self, count: int) -> Self:
        """A batch of `count` copies of the first state."""
        return self.select([0] * count)

    def select(self, rollouts: list[int]) -> Self:
        """A copy of the given states."""
        return replace(self, state=self.state.select(rollouts), tools=self.tools.select(rollouts))

    def run(self, motion: ToolMotion) -> tuple[Tensor, Self]:
        """The particles (B, T + 1, P, 3) m at the motion's samples, and the simulation at its end.

        Raises:
            DivergenceError: With the first bad step as its `frame`.
        """
        path, state = self.scene.model.advance(self.state, self.scene.actions(motion))
        later = replace(self, state=state, tools=motion.hold())
        return self.scene.frame.to_world(torch.cat([self.state.positions[:, None], path], 1)), later

    def with_model(self, model: Model) -> Self:
        """The same state under a copy of the model that has another material."""
        return replace(self, scene=replace(self.scene, model=model))


def _gripper_count(start: Episode, requested: int | None) -> int:
    if requested is None:
        return start.gripper_count or int(not len(start.driven) and start.controls is None)
    if not (
        isinstance(requested, int)
        and start.gripper_count <= requested <= max(MAX_GRIPPERS, start.gripper_count)
    ):
        raise InputError(
            f"`grippers` is {requested}, and {start.label} has {start.gripper_count}. Give at least as many, "
            f"and at most {MAX_GRIPPERS}."
        )
    return requested


def _observed_frames(start: Episode, observe: int, grippers: int, twin: Twin, are_balls: bool) -> Episode:
    """The observed frames and a copy of the last, with still tools and the added grippers parked."""
    track, now, existing = ActionTrack(start), start.time[observe - 1 : observe], start.gripper_count
    points = start.points[[*range(observe), observe - 1]]
    if not is_seen(points).any():
        raise InputError(f"{start.label}: no point is seen in its first {observe} frames.")
    if len(hidden := start.driven[~is_seen(points[:, start.driven]).any(0)]):
        raise InputError(
            f"{start.label}: its driven point {hidden[0]} is not seen in the first {observe} frames. "
            "Start from frames that show it."
        )
    _, position, rotation, closed = track.at(now, twin.model.action_delay)
    low, high = np.nanmin(points, (0, 1)), np.nanmax(points, (0, 1))
    offsets = (np.arange(existing, grippers) - (grippers - 1) / 2) * max(
        0.1, _PARKING_SPACING * (high - low).max()
    )
    parked = np.append((low + high)[:2] / 2, high[2] + _PARKING_HEIGHT) + np.outer(offsets, [1, 0, 0])
    radius = start.gripper_radius
    if radius is not None:
        radius = np.append(radius, radius[-1:].repeat(grippers - existing))
    elif grippers and not existing and are_balls:
        radius = np.full(grippers, DEFAULT_TOOL_RADIUS)
    parked_rotation, fingers = np.eye(1, 4), dict[str, Any]()
    if start.finger_capsules is not None and start.finger_openings is not None:
        # An added gripper has the fingers of the last one, and points them the same way.
        rows, parked_rotation = np.arange(grippers).clip(max=existing - 1), rotation[0, -1:]
        fingers = {
            "finger_capsules": start.finger_capsules[rows],
            "finger_openings": start.finger_openings[rows],
        }
    actions: dict[str, Any] = {
        "gripper_position": np.vstack([position[0], parked]),
        "gripper_rotation": np.vstack([rotation[0], parked_rotation.repeat(len(parked), 0)]),
        "gripper_closed": np.append(closed[0], np.zeros(len(parked), bool)),
    }
    time, clock = np.append(start.time[:observe], now + twin.model.time_step), None
    if start.controls is not None and start.gripper_time is not None:
        clock = np.append(start.gripper_time[start.gripper_time < now - 1e-6], time[-2:])
    samples = time if clock is None else clock
    actions = {key: np.array([each] * len(samples)) if each.size else None for key, each in actions.items()}
    if start.controls is not None:
        # Actuators remember their earlier commands.
        actions["controls"] = track.controls_at(samples.clip(max=now))
    return dataclasses.replace(
        start,
        time=time,
        points=points,
        gripper_time=clock,
        gripper_opening=None,
        gripper_radius=radius,
        gripper_wrench=None,
        clamp_wrench=None,
        error_radius=None,
        **fingers,
        **actions,
    )


def start_for_model(model: Model, start: Episode, observe: int) -> tuple[Episode, np.ndarray | None]:
    """`start` without obstacles that the model cannot simulate, and the indices of the points that are kept.

    The indices are None unless the model makes its particles from the start's points.
    """
    without_obstacles = dataclasses.replace(
        start, spheres=None, capsules=None, boxes=None, obstacle_vertices=None, obstacle_faces=None
    )
    given = (
        without_obstacles
        if model.supports.unsupported_reason(start)
        and not model.supports.unsupported_reason(without_obstacles)
        else start
    )
    if not model.supports.any_points:
        return given, None
    visible = is_seen(start.points[:observe])
    if start.tracked:
        kept = np.flatnonzero(visible.any(0))
        points = start.points[:, kept]
    else:
        last = np.flatnonzero(visible.any(1))[-1]
        kept = subsample_randomly(np.flatnonzero(visible[last]), _MAX_PARTICLES)
        points = start.points[[last] * start.frame_count][:, kept]
    driven = np.searchsorted(kept, start.driven)
    return dataclasses.replace(given, points=points, driven=driven, edges=None, faces=None), kept


def _subset_map(kept: np.ndarray, count: int, like: Tensor) -> PointMap:
    """The map from particles to `count` points: those in `kept` are the particles, and the rest NaN."""
    particles, weights = torch.zeros(count, 1, dtype=torch.long), like.new_full((count, 1), np.nan)
    particles[kept, 0], weights[kept] = torch.arange(len(kept)), 1.0
    return PointMap(particles, weights)


def _group_into_clamps(geometry: ObjectGeometry, driven: Tensor) -> tuple[Tensor, Tensor]:
    """The clamp (K,) of each of the `driven` points (K, 3) m, and the clamps' centres (C, 3) m."""
    if not len(driven):
        return torch.zeros(0, dtype=torch.long), driven
    rest = geometry.rest[cdist(driven.numpy(), geometry.initial_particles).argmin(1)]
    count, labels = connected_components(cdist(rest, rest) < _CLAMP_RADIUS * geometry.size)
    clamps = torch.from_numpy(labels).long()
    return clamps, torch.stack([driven[clamps == clamp].mean(0) for clamp in range(count)])

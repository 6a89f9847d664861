"""The one rollout loop: windows of episodes in, predicted points out, on the episodes' own clocks."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pliant.data.actions import ActionTrack, Signal
from pliant.data.episode import Episode
from pliant.data.observation import downsampled, frames_per_baseline
from pliant.errors import DivergenceError
from pliant.geometry.structure.clamps import GripperPoses
from pliant.models import Actions, Model, Observation, PointMap, State
from pliant.rollout.targets import PointTarget, matched
from pliant.solvers.springs.colliders import obstacle_nodes

# A long rollout advances in chunks of at most this many states of particles and of an obstacle's vertices,
# which bounds the solver's memory.
_STATES_AT_ONCE = 2_000_000
# A frame within this fraction of a step from its end counts as on it.
_ON_STEP = 1e-4
# Seconds. With a longer frame interval, a finite difference is a poor velocity, and shooting replaces it.
_COARSE_INTERVAL, _SHOOTING_ITERATIONS = 0.15, 3
# Seconds from the start of a rollout, at which the earlier commands are read for the actuators' state.
_PAST = np.linspace(-2, 0, 401)


@dataclass(frozen=True)
class Window:
    """Observe the frames `first:first + observe` of an episode, and predict those up to `stop`.

    An episode that was registered is scored against its `target`. With `columns`, only those points take
    part, the driven ones first; -1 is a point that is never seen. `augment` is as in `Observation`.
    Frames before `first_scored` are predicted, but do not count.
    """

    episode: Episode
    track: ActionTrack
    first: int
    observe: int
    stop: int
    target: PointTarget | None = None
    columns: np.ndarray | None = None
    augment: bool = False
    first_scored: int = 0

    @classmethod
    def whole(cls, episode: Episode, observe: int) -> "Window":
        return cls(episode, ActionTrack(episode), 0, observe, episode.frame_count)

    def points(self, frames: slice) -> np.ndarray:
        """(F, N, 3) m, the episode's points in those `frames`."""
        points = self.episode.points[frames]
        return (
            points
            if self.columns is None
            else np.where(self.columns[:, None] < 0, np.nan, points[:, self.columns])
        )

    def observed_frames(self) -> tuple[np.ndarray, np.ndarray]:
        """Points (K, N, 3) m at no more than about 100 Hz, and their times (K,) s from `now`."""
        time, stride = self.episode.time, frames_per_baseline(self.episode.time) if self.observe > 2 else 1
        return downsampled(
            self.points(self.observed), time[self.observed] - self.now, stride, self.episode.tracked
        )

    def scored(self, frames: slice) -> np.ndarray:
        """(F, N, 3) m, the points that a rollout is compared with."""
        return self.target.points[frames] if self.target else self.points(frames)

    @property
    def driven(self) -> tuple[int, ...]:
        driven = self.episode.driven
        return tuple(driven.tolist() if self.columns is None else range(len(driven)))

    @property
    def observed(self) -> slice:
        return slice(self.first, self.first + self.observe)

    @property
    def predicted(self) -> slice:
        return slice(self.first + self.observe, self.stop)

    @property
    def frame_count(self) -> int:
        """How many frames are predicted."""
        return self.stop - self.first - self.observe

    @property
    def now(self) -> float:
        """Seconds, the time of the last observed frame."""
        return float(self.episode.time[self.first + self.observe - 1])

    @property
    def horizons(self) -> np.ndarray:
        """(F,) seconds from `now` to each predicted frame."""
        return self.episode.time[self.predicted] - self.now


class ParticlePaths(NamedTuple):
    """A rollout of B windows.

    Attributes:
        start: (B, P, 3) m, the particles in the last observed frame.
        future: (B, F, P, 3) m, in the predicted frames. Past a window's end they are as at the start.
        point_map: From the particles to the episodes' points.
        wrenches: `State.wrenches` of all of the model's steps.
    """

    start: Tensor
    future: Tensor
    point_map: PointMap
    wrenches: Tensor | None


def layout(episode: Episode, target: PointTarget | None, *, subsampled: bool = False) -> tuple:
    """Windows can share a batch when their episodes and targets agree in this."""
    loads = 0 if episode.load_mass is None else len(episode.load_mass)
    controls = 0 if episode.controls is None else episode.controls.shape[1]
    scene = (episode.gripper_count, controls, loads, episode.ground is None, *episode.obstacle_counts)
    points = (len(episode.driven),) if subsampled else (episode.point_count, *episode.driven.tolist())
    fingers, vertices, faces = episode.finger_capsules, episode.obstacle_vertices, episode.obstacle_faces
    mesh = None if vertices is None or faces is None else (len(vertices), faces.tobytes())
    return (target and target.tracked, *scene, None if fingers is None else fingers.shape, mesh, *points)


def roll_out(model: Model, windows: Sequence[Window]) -> Tensor:
    """(B, F, N, 3) m, what the model gives for the points that are `recorded`."""
    return predicted_points(windows, particle_paths(model, windows))


def predicted_points(windows: Sequence[Window], paths: ParticlePaths, points: Tensor | None = None) -> Tensor:
    """As `roll_out`, from the windows' `paths`. If those have only some frames, give their `points`."""
    if targets := [window.target for window in windows if window.target]:
        return matched(targets, paths.future, recorded(windows) if points is None else points)
    return paths.point_map(paths.future)


def particle_paths(model: Model, windows: Sequence[Window]) -> ParticlePaths:
    """The windows share their `layout` and `observe`. Only their observed frames and actions are read."""
    frame_steps = frame_steps_of(model, windows)
    clock = step_clock(model, frame_steps.max() * model.time_step)

    state, point_map = start_of(model, windows)
    paths, wrenches, mesh = [state.positions[:, None]], [], windows[0].episode.obstacle_vertices
    states_per_step = len(windows) * (paths[0].shape[2] + (0 if mesh is None else len(mesh)))
    chunk = max(1, _STATES_AT_ONCE // states_per_step)
    for first in range(0, len(clock) - 1, chunk):
        actions = sample_actions(model, windows, clock[first : first + chunk + 1], paths[0].dtype)
        try:
            path, state = model.advance(state, actions)
        except DivergenceError as error:
            raise _located_divergence(
                windows[error.rollout], clock[first + error.frame], error.rollout
            ) from error
        paths.append(path)
        wrenches += [] if state.wrenches is None else [state.wrenches]
    future = resampled(torch.cat(paths, 1), frame_steps)
    return ParticlePaths(paths[0][:, 0], future, point_map, torch.cat(wrenches, 1) if wrenches else None)


def frame_steps_of(model: Model, windows: Sequence[Window]) -> np.ndarray:
    """(B, F) the model's steps until each predicted frame; zero past a window's end."""
    frame_steps = np.zeros((len(windows), max(window.frame_count for window in windows)))
    for row, window in zip(frame_steps, windows, strict=True):
        row[: window.frame_count] = window.horizons / model.time_step
    return frame_steps


def start_of(
    model: Model, windows: Sequence[Window], observed: Observation | None = None
) -> tuple[State, PointMap]:
    """The state at each window's last observed frame, and the map from its particles to the points."""
    observed = observed or observation(windows)
    if observed.tracked and observed.time.shape[1] > 1 and (-observed.time[:, -2] > _COARSE_INTERVAL).all():
        with torch.no_grad(), suppress(DivergenceError):
            observed = _with_velocities_by_shooting(model, windows, observed)
    return model.start(observed)


def _with_velocities_by_shooting(
    model: Model, windows: Sequence[Window], observed: Observation
) -> Observation:
    """Two frames, one model step apart, that give the velocities with which the last frame was reached.

    A difference of frames gives the velocity halfway between them, which at a low frame rate is far out of
    date. So the model is run from the frame before, x0, over the interval T, and its velocity there is
    corrected by v0 += (x1 - x(T)) / T until it arrives at the last frame x1.
    """
    first, last, interval = observed.points[:, -2], observed.points[:, -1], -observed.time[:, -2, None, None]
    step, rollouts = model.time_step, np.arange(len(windows))
    steps = np.maximum(np.rint(interval[:, 0, 0] / step).astype(np.int64), 2)
    time = np.tile([-step, 0.0], (len(windows), 1))
    earlier = [replace(window, first=window.first + window.observe - 2, observe=1) for window in windows]
    velocity = chord = (last - first) / interval
    before = replace(observed, controls=_past_controls(earlier), gripper_poses=_gripper_poses(earlier))
    for _ in range(_SHOOTING_ITERATIONS):
        state, point_map = model.start(
            replace(before, points=np.stack([first - step * velocity, first], 1), time=time)
        )
        actions = sample_actions(model, earlier, step * np.arange(steps.max() + 1), state.positions.dtype)
        path = point_map(model.advance(state, actions)[0]).double().numpy()
        miss = np.nan_to_num(last - path[rollouts, steps - 1]) / interval
        arrival = (path[rollouts, steps - 1] - path[rollouts, steps - 2]) / step + miss
        velocity = velocity + miss
    arrival = np.where(np.isnan(arrival + chord), chord, arrival)
    return replace(observed, points=np.stack([last - step * arrival, last], 1), time=time)


def recorded(windows: Sequence[Window]) -> Tensor:
    """(B, F, N, 3) m, what `roll_out` should give: NaN where unseen, driven, or past a window's end."""
    frames = max(window.frame_count for window in windows)
    own = [window.scored(window.predicted) for window in windows]
    points = np.full((len(windows), frames, *own[0].shape[1:]), np.nan, np.float32)
    for row, each, window in zip(points, own, windows, strict=True):
        skipped = max(0, window.first_scored - window.predicted.start)
        row[skipped : len(each)] = each[skipped:]
    if not windows[0].target:
        points[:, :, list(windows[0].driven)] = np.nan
    return torch.from_numpy(points)


def observation(windows: Sequence[Window]) -> Observation:
    """The windows' observed frames and surroundings, as one batch."""
    positions, masses = zip(*map(_loads, windows), strict=True)
    points, times = zip(*(window.observed_frames() for window in windows), strict=True)
    faces, has_fingers = windows[0].episode.obstacle_faces, windows[0].episode.finger_capsules is not None

    def stacked(key: str) -> np.ndarray:
        return np.array([getattr(window.episode, key) for window in windows])

    return Observation(
        points=np.array(points, np.float64),
        time=np.array(times),
        tracked=windows[0].episode.tracked,
        driven=windows[0].driven,
        grippers=windows[0].episode.gripper_count,
        ground=np.array([window.episode.ground for window in windows], np.float64),
        load_position=np.array(positions),
        load_mass=np.array(masses),
        gripper_radius=np.array([_gripper_radius(window.episode) for window in windows]),
        obstacles=np.array([obstacle_nodes(window.episode) for window in windows]),
        obstacle_counts=windows[0].episode.obstacle_counts,
        obstacle_mesh=None if faces is None else (stacked("obstacle_vertices"), np.array(faces)),
        fingers=(stacked("finger_capsules"), stacked("finger_openings")) if has_fingers else None,
        augment=windows[0].augment,
        controls=_past_controls(windows),
        gripper_poses=_gripper_poses(windows),
    )


def _past_controls(windows: Sequence[Window]) -> Signal | None:
    """Before an episode, its first commands count as held."""
    if windows[0].episode.controls is None:
        return None
    return Signal(_PAST, np.stack([window.track.controls_at(window.now + _PAST) for window in windows], 1))


def _gripper_poses(windows: Sequence[Window]) -> GripperPoses | None:
    if not windows[0].episode.gripper_count:
        return None
    samples = [window.track.at(np.array([window.now]))[1:] for window in windows]
    return GripperPoses.of(*map(np.vstack, zip(*samples, strict=True)))


def step_clock(model: Model, seconds: float) -> np.ndarray:
    """(T + 1,) seconds, the boundaries of the model's steps until `seconds` have passed."""
    return np.arange(max(1, math.ceil(seconds / model.time_step - _ON_STEP)) + 1) * model.time_step


def sample_actions(model: Model, windows: Sequence[Window], clock: np.ndarray, dtype: torch.dtype) -> Actions:
    """Each window's actions at `clock` (T + 1,), in seconds from its last observed frame."""
    delay = model.action_delay
    samples = [window.track.at(window.now + clock, delay) for window in windows]
    *poses, closed = (torch.from_numpy(np.array(kind)) for kind in zip(*samples, strict=True))
    driven, position, rotation = (tensor.to(dtype) for tensor in poses)
    opening = None
    if any(window.episode.gripper_opening is not None for window in windows):
        opening = position.new_tensor(
            np.array([each.track.opening_at(each.now + clock - delay) for each in windows])
        )
    controls = None
    if windows[0].episode.controls is not None:
        controls = position.new_tensor(
            np.array([each.track.controls_at(each.now + clock) for each in windows])
        )
    return Actions(windows[0].driven, driven, position, rotation, closed, opening, controls)


def resampled(path: Tensor, frame_steps: np.ndarray) -> Tensor:
    """(B, F, P, 3) from `path` (B, T, P, 3), interpolated at the fractional `frame_steps` (B, F)."""
    before = (frame_steps + _ON_STEP).astype(np.int64)
    fraction, rows = frame_steps - before, path.flatten(0, 1)

    def at(steps: np.ndarray) -> Tensor:
        index = np.minimum(steps, path.shape[1] - 1) + path.shape[1] * np.arange(len(path))[:, None]
        return rows.index_select(0, torch.from_numpy(index.ravel())).view(*frame_steps.shape, -1, 3)

    if fraction.max() < _ON_STEP:
        return at(before)
    return torch.lerp(at(before), at(before + 1), path.new_tensor(fraction)[..., None, None])


def _loads(window: Window) -> tuple[np.ndarray, np.ndarray]:
    positions, masses = window.episode.load_position_at(window.observed.stop - 1), window.episode.load_mass
    return (np.empty((0, 3)), np.empty(0)) if positions is None or masses is None else (positions, masses)


def _gripper_radius(episode: Episode) -> np.ndarray:
    return (
        np.full(episode.gripper_count, np.nan) if episode.gripper_radius is None else episode.gripper_radius
    )


def _located_divergence(window: Window, last_good: float, rollout: int) -> DivergenceError:
    later = int(np.searchsorted(window.horizons, last_good + 1e-9))
    frame = min(window.predicted.start + later, window.stop - 1)
    return DivergenceError(
        f"{window.episode.label}: the rollout diverged at frame {frame}, at "
        f"{window.episode.time[frame]:.3f} s. Look there for a jump in the driven points or the grippers.",
        frame,
        rollout,
    )

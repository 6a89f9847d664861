"""The one rollout loop: windows of episodes in, predicted points out, on the episodes' own clocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.errors import DivergenceError
from pliant.models import Actions, Model, Observation

# A long rollout advances in parts of at most this many particle states, which bounds the solver's memory.
_STATES_AT_ONCE = 2_000_000
# A frame within this share of a step from its end counts as on it.
_ON_STEP = 1e-4


@dataclass(frozen=True)
class Window:
    """Observe the frames `first:first + observe` of an episode, and predict those up to `stop`."""

    episode: Episode
    track: ActionTrack
    first: int
    observe: int
    stop: int

    @classmethod
    def whole(cls, episode: Episode, observe: int) -> "Window":
        return cls(episode, ActionTrack(episode), 0, observe, episode.frame_count)

    @property
    def observed(self) -> slice:
        return slice(self.first, self.first + self.observe)

    @property
    def predicted(self) -> slice:
        return slice(self.first + self.observe, self.stop)

    @property
    def frame_count(self) -> int:
        """How many are predicted."""
        return self.stop - self.first - self.observe

    @property
    def now(self) -> float:
        """Seconds, the time of the last observed frame."""
        return float(self.episode.time[self.first + self.observe - 1])

    @property
    def horizons(self) -> np.ndarray:
        """(F,) seconds from `now` to each predicted frame."""
        return self.episode.time[self.predicted] - self.now


def layout(episode: Episode) -> tuple[int, ...]:
    """Windows can share a batch when their episodes agree in this."""
    loads = 0 if episode.load_mass is None else len(episode.load_mass)
    return (episode.point_count, episode.gripper_count, loads, *episode.driven.tolist())


def roll_out(model: Model, windows: Sequence[Window]) -> Tensor:
    """(B, F, N, 3) m, the points in each window's predicted frames; past its end, the starting ones.

    The windows share their `layout` and `observe`. Only their observed frames and actions are read.
    """
    places = np.zeros((len(windows), max(window.frame_count for window in windows)))
    for row, window in zip(places, windows, strict=True):
        row[: window.frame_count] = window.horizons / model.time_step
    clock = step_clock(model, places.max() * model.time_step)

    state, point_map = model.start(observation(windows))
    paths = [state.positions[:, None]]
    at_once = max(1, 3 * _STATES_AT_ONCE // paths[0].numel())
    for first in range(0, len(clock) - 1, at_once):
        actions = sample_actions(model, windows, clock[first : first + at_once + 1], paths[0].dtype)
        try:
            path, state = model.advance(state, actions)
        except DivergenceError as error:
            raise _in_episode(windows[error.rollout], clock[first + error.frame], error.rollout) from error
        paths.append(path)
    return point_map(_resample(torch.cat(paths, 1), places))


def recorded(windows: Sequence[Window]) -> Tensor:
    """(B, F, N, 3) m, what `roll_out` should give: NaN where unseen, driven, or past a window's end."""
    episode = windows[0].episode
    frames = max(window.frame_count for window in windows)
    points = np.full((len(windows), frames, episode.point_count, 3), np.nan, np.float32)
    for row, window in zip(points, windows, strict=True):
        row[: window.frame_count] = window.episode.points[window.predicted]
    points[:, :, episode.driven] = np.nan
    return torch.from_numpy(points)


def observation(windows: Sequence[Window]) -> Observation:
    positions, masses = zip(*map(_loads, windows), strict=True)
    return Observation(
        points=np.array([window.episode.points[window.observed] for window in windows], np.float64),
        time=np.array([window.episode.time[window.observed] - window.now for window in windows]),
        driven=tuple(windows[0].episode.driven.tolist()),
        grippers=windows[0].episode.gripper_count,
        ground=np.array([window.episode.ground for window in windows], np.float64),
        load_position=np.array(positions),
        load_mass=np.array(masses),
    )


def step_clock(model: Model, seconds: float) -> np.ndarray:
    """(T + 1,) seconds, the boundaries of the model's steps until `seconds` have passed."""
    return np.arange(max(1, math.ceil(seconds / model.time_step - _ON_STEP)) + 1) * model.time_step


def sample_actions(model: Model, windows: Sequence[Window], clock: np.ndarray, dtype: torch.dtype) -> Actions:
    """Each window's actions at `clock` (T + 1,), in seconds from its last observed frame."""
    delay = model.gripper_delay()
    samples = [window.track.at(window.now + clock, delay) for window in windows]
    *reals, closed = (torch.from_numpy(np.array(kind)) for kind in zip(*samples, strict=True))
    driven, position, rotation = (tensor.to(dtype) for tensor in reals)
    return Actions(tuple(windows[0].episode.driven.tolist()), driven, position, rotation, closed)


def _resample(path: Tensor, places: np.ndarray) -> Tensor:
    """(B, F, P, 3) from `path` (B, T, P, 3), at `places` (B, F) between its steps."""
    before = (places + _ON_STEP).astype(np.int64)
    share, rows = places - before, path.flatten(0, 1)

    def at(steps: np.ndarray) -> Tensor:
        index = np.minimum(steps, path.shape[1] - 1) + path.shape[1] * np.arange(len(path))[:, None]
        return rows.index_select(0, torch.from_numpy(index.ravel())).view(*places.shape, -1, 3)

    if share.max() < _ON_STEP:
        return at(before)
    return torch.lerp(at(before), at(before + 1), path.new_tensor(share)[..., None, None])


def _loads(window: Window) -> tuple[np.ndarray, np.ndarray]:
    positions, masses = window.episode.load_position_at(window.observed.stop - 1), window.episode.load_mass
    return (np.empty((0, 3)), np.empty(0)) if positions is None or masses is None else (positions, masses)


def _in_episode(window: Window, last_good: float, rollout: int) -> DivergenceError:
    later = int(np.searchsorted(window.horizons, last_good + 1e-9))
    frame = min(window.predicted.start + later, window.stop - 1)
    return DivergenceError(
        f"{window.episode.label}: the rollout diverged at frame {frame}, at "
        f"{window.episode.time[frame]:.3f} s. Look there for a jump in the driven points or the grippers.",
        frame,
        rollout,
    )

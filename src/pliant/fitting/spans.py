"""Parts of episodes, and the windows that are drawn from them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.data.lazy import LazyEpisode
from pliant.data.observation import frames_per_baseline
from pliant.data.stored import stored
from pliant.fitting.camera_dropout import with_camera_dropout
from pliant.geometry.sampling import is_seen, subsample_evenly
from pliant.rollout.targets import PointTarget
from pliant.rollout.windows import Window, layout

# Seconds. A longer episode is cut into pieces, each of which counts as a whole one.
LONGEST_WINDOW = 10.0
# The object counts as at rest until it has moved by this fraction of its largest motion.
_MOTION_THRESHOLD = 0.05


class Span:
    """The frames `first:stop` of an episode, and those of them where a rollout can start."""

    def __init__(self, episode: Episode, first: int, stop: int, target: PointTarget | None = None) -> None:
        self.episode, self.first, self.stop, self.target = episode, first, stop, target
        self.track, self.observe = ActionTrack(episode), observed_frames(episode)
        seen = np.delete(is_seen(episode.points[first:stop]), episode.driven, axis=1).sum(axis=1)
        if target:
            seen = is_seen(target.points[first:stop]).sum(axis=1) * (seen > 0)
        # A rollout can start where half of the points are visible, and some are visible later.
        usable = (2 * seen >= max(seen.max(), 1)) & (np.cumsum(seen[::-1])[::-1] > seen)
        usable[: self.observe - 1] = False
        self.starts = first + np.flatnonzero(usable)
        if isinstance(episode, LazyEpisode):
            self.track, self.target = stored(self.track), target and stored(target)

    def start_only_from_rest(self) -> None:
        """Keep one start: the last frame before the points or the controls begin to move."""
        episode, frames = self.episode, slice(self.first, self.stop)
        signals = episode.points[frames], self.track.controls_at(episode.time[frames])
        changes = (
            np.nan_to_num(np.abs(each - each[0])).reshape(len(each), -1).max(1, initial=0) for each in signals
        )
        onset = min(
            (int((each > _MOTION_THRESHOLD * each.max()).argmax()) for each in changes if each.any()),
            default=0,
        )
        self.starts = self.starts[max(0, np.searchsorted(self.starts, self.first + onset - 1) - 1) :][:1]

    def window(self, last_observed: int, horizon: float) -> Window:
        time = self.episode.time
        stop = int(np.searchsorted(time, time[last_observed] + horizon + 1e-9))
        stop = min(max(stop, last_observed + 2), self.stop)
        first = last_observed + 1 - self.observe
        return Window(self.episode, self.track, first, self.observe, stop, self.target)

    def start_at(self, share: float, horizon: float) -> int:
        """The start at that `share` from 0 to 1 of those that leave at least half of the `horizon`."""
        time = self.episode.time
        latest = time[self.stop - 1] - min(horizon, time[self.stop - 1] - time[self.first]) / 2
        return int(self.starts[int(share * max(1, np.searchsorted(time[self.starts], latest)))])

    def whole_starts(self) -> list[int]:
        """The last observed frames of the windows of `LONGEST_WINDOW` that cover it."""
        starts, found = self.starts, []
        while len(starts):
            found.append(int(starts[0]))
            starts = starts[np.searchsorted(starts, self.window(found[-1], LONGEST_WINDOW).stop) :]
        # A short remainder would say little, and make the mean error look small.
        remainder = self.episode.time[self.stop - 1] - self.episode.time[found[-1]]
        return found[:-1] if len(found) > 1 and remainder < LONGEST_WINDOW / 4 else found


class Spans:
    """A set of spans, to draw windows from."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._spans = list(spans)
        self._groups: dict[bool, np.ndarray] = {}

    def __iter__(self) -> Iterator[Span]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    def whole_windows(self, limit: int) -> list[Window]:
        """At most `limit` whole episodes, evenly chosen."""
        starts = [(span, start) for span, own in zip(self, self._whole_starts, strict=True) for start in own]
        chosen = (starts[index] for index in subsample_evenly(np.arange(len(starts)), limit))
        return [span.window(start, LONGEST_WINDOW) for span, start in chosen]

    def short_windows(self, count: int, horizon: float) -> list[Window]:
        """At most `count` windows of `horizon` seconds, spread over the spans and over the time in each."""
        # Multiples of the golden ratio never fall into step with the spans.
        phases = (0.5 + np.arange(count) * (math.sqrt(5) - 1) / 2) % 1
        indices = np.searchsorted(self._sizes.cumsum(), (np.arange(count) + 0.5) * self._sizes.sum() / count)
        starts = {
            (int(index), self._spans[index].start_at(phase, horizon))
            for index, phase in zip(indices, phases, strict=True)
        }
        return [self._spans[index].window(start, horizon) for index, start in sorted(starts)]

    def random_windows(
        self, rng: np.random.Generator, size: int, horizon: float, particles: int | None = None
    ) -> list[Window]:
        """Windows that can share a batch, each with at most so many undriven `particles`.

        They are whole episodes if the `horizon` is infinite.
        """
        groups = self._layout_groups(subsampled=particles is not None)
        weights = self._sizes * (groups == rng.choice(groups, p=self._sizes / self._sizes.sum()))
        # If each episode has only one such window, drawing it twice would add nothing.
        repeats = weights.max() > 1 if horizon < math.inf else max(map(len, self._whole_starts)) > 1
        size = size if repeats else min(size, int(np.count_nonzero(weights)))
        windows = []
        for index in rng.choice(len(weights), size, repeats, weights / weights.sum()):
            span, wholes = self._spans[index], self._whole_starts[index]
            start = span.start_at(rng.random(), horizon) if horizon < math.inf else int(rng.choice(wholes))
            windows.append(span.window(start, min(horizon, LONGEST_WINDOW)))
        if particles is None:
            return windows
        limit = max(window.episode.point_count - len(window.episode.driven) for window in windows)
        return [with_camera_dropout(window, min(particles, limit), rng) for window in windows]

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array([len(span.starts) for span in self], np.float64)

    @cached_property
    def _whole_starts(self) -> list[list[int]]:
        return [span.whole_starts() for span in self]

    def _layout_groups(self, *, subsampled: bool) -> np.ndarray:
        """For each span, the first with which it can share a batch."""
        if subsampled not in self._groups:
            layouts = [
                (span.observe, layout(span.episode, span.target, subsampled=subsampled)) for span in self
            ]
            self._groups[subsampled] = np.array([layouts.index(each) for each in layouts])
        return self._groups[subsampled]


def in_batches(windows: Sequence[Window], size: int) -> list[list[Window]]:
    """The `windows` in batches of at most `size` that can each be rolled out together."""
    alike = defaultdict(list)
    for window in windows:
        alike[window.observe, layout(window.episode, window.target)].append(window)
    return [each[first : first + size] for each in alike.values() for first in range(0, len(each), size)]


def observed_frames(episode: Episode) -> int:
    """How many frames a training window starts from."""
    return min(frames_per_baseline(episode.time) + 1, max(2, episode.frame_count // 8))

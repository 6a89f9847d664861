"""Tells a robot that travels, as a crawler does, from one on a fixed base.

On a fixed base, the markers come back when the commands do. Under a step, a ramp or a few slow swings
they need not, so such an episode is no evidence.
"""

from collections.abc import Sequence

import numpy as np

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.geometry.sampling import is_seen, subsample_evenly

_MAX_EPISODES, _MAX_FRAMES = 32, 600
# Commands come back if each sweeps half of its range in each of so many parts of the episode.
_SWEEPS = 9


def drift(episodes: Sequence[Episode], markers: np.ndarray) -> float:
    """Metres by which all the `markers` (M,) fail to come back, as the median over the episodes."""
    chosen = subsample_evenly(np.arange(len(episodes)), _MAX_EPISODES)
    return float(np.median([_drift_in(episodes[index], markers) for index in chosen]))


def _drift_in(episode: Episode, markers: np.ndarray) -> float:
    """Metres, the least that a marker moves from one third to the next. Creep dies away; a crawl does not."""
    frames = subsample_evenly(np.arange(episode.frame_count), _MAX_FRAMES)
    commands = ActionTrack(episode).controls_at(episode.time[frames])
    ranges, parts = np.ptp(commands, axis=0), np.array_split(commands, _SWEEPS)
    if not ranges.any() or any(len(part) < 2 or (np.ptp(part, axis=0) < ranges / 2).any() for part in parts):
        return 0.0
    moves = []
    for path in episode.points[frames][:, markers].swapaxes(0, 1):
        thirds = [third[is_seen(third)] for third in np.array_split(path, 3)]
        if all(map(len, thirds)):
            places = np.array([np.median(third, 0) for third in thirds])
            moves.append(np.linalg.norm(np.diff(places, axis=0), axis=1).min())
    return float(min(moves, default=0))

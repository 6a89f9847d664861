"""Tells a robot that travels, as a crawler does, from one on a fixed base.

On a fixed base the pose follows from the recent commands. So the markers are regressed on those, and what
remains is searched for a steady motion that all markers share.
"""

from collections.abc import Sequence

import numpy as np

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.geometry.sampling import is_seen, subsample_evenly

# Seconds before a frame at which the commands are read.
_LAGS = np.array([0.0, 0.15, 0.3, 0.6, 1.2])
_MAX_EPISODES, _MAX_FRAMES = 32, 128
# Without this penalty, large weights of opposite signs on similar commands could explain any drift.
_RIDGE = 0.05


def drift(episodes: Sequence[Episode], markers: np.ndarray) -> float:
    """Metres that the steadiest of the `markers` (M,) travels in half an episode, as a mean over episodes.

    Each episode gives the median over all such halves, so that settling after the start does not count.
    """
    chosen = [episodes[index] for index in subsample_evenly(np.arange(len(episodes)), _MAX_EPISODES)]
    commands, points = zip(*(_changes_over_halves(episode, markers) for episode in chosen), strict=True)
    inputs, ends = np.concatenate(commands), np.cumsum([len(each) for each in commands])[:-1]
    inputs /= np.abs(inputs).max(0).clip(1e-30)
    # The last input is a steady drift, so that the commands need not stand in for one.
    inputs, distances = np.column_stack([inputs, np.ones(len(inputs))]), []
    for moves in np.concatenate(points).swapaxes(0, 1):
        if (seen := is_seen(moves)).any():
            gram = inputs[seen].T @ inputs[seen] + _RIDGE * seen.sum() * np.eye(inputs.shape[1])
            weights = np.linalg.solve(gram, inputs[seen].T @ moves[seen])
            unexplained = moves - inputs[:, :-1] @ weights[:-1]
            parts = [part[is_seen(part)] for part in np.split(unexplained, ends)]
            distances.append(np.mean([np.linalg.norm(np.median(part, 0)) for part in parts if len(part)]))
    return float(min(distances, default=0))


def _changes_over_halves(episode: Episode, markers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From F frames to those half the episode later: of the recent commands and their squares (F, C), and of
    the markers (F, M, 3) m.
    """
    frames = subsample_evenly(np.arange(episode.frame_count), _MAX_FRAMES)
    recent = ActionTrack(episode).controls_at((episode.time[frames, None] - _LAGS).ravel())
    recent = recent.reshape(len(frames), -1).astype(np.float64)
    commands, points = np.hstack([recent, recent**2]), episode.points[frames][:, markers].astype(np.float64)
    half = len(frames) // 2
    return commands[half:] - commands[:-half], points[half:] - points[:-half]

"""Mends the faults of motion capture that would kick a simulated object. It reads the driven points alone."""

import dataclasses

import numpy as np
from scipy.ndimage import maximum_filter, median_filter

from pliant.data.episode import Episode

# A fault stands out from all but a tenth of the frames by this factor, and is at least so many metres.
_CONSPICUOUS, _SMALLEST_FAULT = 4.0, 2e-3
_FEWEST_FRAMES = 20
_MOST_DROPPED = 30


def repaired(episode: Episode) -> Episode:
    """`episode` with spikes in its driven points unseen, and its clock running on through dropped frames."""
    if not episode.driven.size or episode.frame_count < _FEWEST_FRAMES:
        return episode
    driven = episode.points.take(episode.driven, 1)
    unusual = _unusual_jolt(driven)
    if unusual is None:
        return episode
    intervals, moves = np.diff(episode.time)[:, None], np.nan_to_num(_lengths(np.diff(driven, axis=0)))
    expected = median_filter(moves / intervals, (7, 1), mode="mirror") * intervals
    # Beside a jump, the median of five frames may lie two steps from a sound point.
    allowed = unusual + 2 * np.vstack([expected[:1], expected])
    around = median_filter(driven, (5, 1, 1), mode="nearest")
    spikes = (_lengths(driven - around) > allowed) & _all_seen_around(driven)
    points = episode.points.copy()
    points[:, episode.driven] = np.where(spikes[..., None], np.nan, driven)
    # A gripper's clock would no longer agree with a changed one.
    dropped = _dropped_frames(moves, expected, spikes, unusual) * (episode.gripper_count == 0)
    if not (spikes.any() or dropped.any()):
        return episode
    time = episode.time + np.append(0, dropped * intervals[:, 0]).cumsum()
    return dataclasses.replace(episode, time=time, points=points)


def _unusual_jolt(driven: np.ndarray) -> float | None:
    """Metres, the least change of step that is a fault in `driven` (T, K, 3) m; None if there is no such."""
    jolts = np.fmax.reduce(_lengths(np.diff(driven, 2, axis=0)), axis=1)
    jolts = np.sort(jolts[~np.isnan(jolts)])
    if not len(jolts):
        return None
    least = max(_CONSPICUOUS * float(jolts[int(0.9 * len(jolts))]), _SMALLEST_FAULT)
    return least if jolts[-1] > least else None


def _dropped_frames(
    moves: np.ndarray, expected: np.ndarray, spikes: np.ndarray, unusual: float
) -> np.ndarray:
    """(T - 1,) in each step. They show as `moves` (T - 1, K) m that are several times the `expected` ones."""
    total, usual = moves.sum(1), expected.sum(1)
    # One marker may slip, but a dropped frame lengthens the step of all that move.
    shared = (expected * (moves > 1.5 * expected)).sum(1) > 0.75 * usual
    sound = ~(spikes[1:] | spikes[:-1]).any(1)
    found = shared & sound & ((moves - expected).max(1) > unusual) & (total < _MOST_DROPPED * usual)
    return np.divide(total, usual, out=np.ones_like(total), where=found).round() - 1


def _all_seen_around(driven: np.ndarray) -> np.ndarray:
    """(T, K) whether a point is seen in the two frames on either side, so that their median is sound."""
    return ~maximum_filter(np.isnan(driven[..., 0]), (5, 1))


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))

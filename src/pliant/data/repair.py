"""Mends the faults of motion capture that would kick a simulated object. It reads the driven points alone."""

import dataclasses

import numpy as np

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
    expected = _running_median(moves / intervals, 3) * intervals
    # Beside a jump, the median of five frames may lie two steps from a sound point.
    allowed = unusual + 2 * np.vstack([expected[:1], expected])
    spikes = _lengths(driven - _running_median(driven, 2, ends="clip")) > allowed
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


def _running_median(values: np.ndarray, reach: int, ends: str = "mirror") -> np.ndarray:
    """Over `reach` frames on either side of each, and NaN if one of them is."""
    last, frames = len(values) - 1, np.arange(len(values))[:, None] + np.arange(-reach, reach + 1)
    frames = frames.clip(0, last) if ends == "clip" else last - abs(last - abs(frames))
    ranked = list(values.take(frames.T, 0))
    # A bubble sort of whole arrays is several times faster than sorting each short window.
    for top in range(2 * reach, reach - 1, -1):
        for k in range(top):
            ranked[k], ranked[k + 1] = (
                np.minimum(ranked[k], ranked[k + 1]),
                np.maximum(ranked[k], ranked[k + 1]),
            )
    return ranked[reach]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))

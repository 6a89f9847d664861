"""Evidence that a recording has y up instead of z.

Many scenes read both ways: a rope that trails along -y on a table is also a rope that hangs in a y-up
world. Such scenes get the benefit of the doubt.
"""

import numpy as np

from pliant.data.episode import Episode
from pliant.data.sampling import SAMPLE_POINTS, extent, grippers_at, is_seen, scatter, travel

_Y, _Z = 1, 2

# Both are shares of the object's size.
_FLAT = 0.02
_CLEAR = 0.1


def y_up_evidence(episode: Episode, frames: np.ndarray, points: np.ndarray) -> str | None:
    """Why the sampled `points` (t, n, 3) of `frames` look y-up, or None if they do not."""
    size = float(np.linalg.norm(extent(points)))
    if size == 0:
        return None
    ranges = travel(points, episode.tracked)
    if _rests_on_z(points, episode.ground, size, ranges.max()):
        return None

    centre = np.nanmean(points, axis=1)
    fall = centre[0] - np.median(centre, axis=0)
    falls_along_z = fall[_Z] > max(_FLAT * size, abs(fall[_Y]))
    holds = _holds(episode, frames)
    offset = _offset_from(holds, centre)
    # A beam in a fixed clamp may point any way, and shows where down is by sagging.
    if falls_along_z and (offset is None or travel(holds, tracked=True).max() < _FLAT * size):
        return None
    if offset is not None and -offset[_Y] > max(_CLEAR * size, 1.5 * np.hypot(offset[0], offset[_Z])):
        return "the free points hang from the held ones along -y, not -z"

    share_on_floor, headroom = _floor_and_headroom(points, _Y, size)
    if share_on_floor < 0.5 or ranges.max() < _CLEAR * size:
        return None
    # Motion that never leaves a vertical plane is common in z-up scenes, but is anchored or hangs.
    is_lifted = headroom > _CLEAR * size
    slides = ranges.min() > _FLAT * size and (offset is None or offset[_Z] > _FLAT * size)
    return "the points rest on a plane of constant y, not z" if is_lifted or slides else None


def _rests_on_z(points: np.ndarray, ground: float | None, size: float, motion: float) -> bool:
    lowest = np.nanquantile(points[..., _Z], 0.1, axis=1)
    if ground is not None and np.median(np.abs(lowest - ground)) < _FLAT * size:
        return True
    # Something on a table keeps its lowest level while it moves, or lies flat.
    low, high = np.quantile(lowest, [0.1, 0.9])
    keeps_level = high - low < 0.5 * _FLAT * size and motion > _CLEAR * size
    return bool(keeps_level or _floor_and_headroom(points, _Z, size)[0] > 0.5)


def _floor_and_headroom(points: np.ndarray, axis: int, size: float) -> tuple[float, float]:
    """The share of all `points` (t, n, 3) that lie at the lowest level, and the metres to the highest."""
    heights = points[is_seen(points)][:, axis]
    floor, ceiling = np.quantile(heights, [0.02, 0.98])
    return float(np.mean(np.abs(heights - floor) < _FLAT * size)), ceiling - floor


def _holds(episode: Episode, frames: np.ndarray) -> np.ndarray:
    """(t, H, 3) metres, the driven points and grippers; NaN while unseen or open."""
    grippers = grippers_at(episode, frames)
    if episode.gripper_closed is not None:
        samples = np.searchsorted(episode.action_time, episode.time[frames], side="right") - 1
        grippers[~episode.gripper_closed[np.maximum(samples, 0)]] = np.nan
    driven = episode.points[np.ix_(frames, scatter(episode.driven, SAMPLE_POINTS))]
    return np.concatenate([driven, grippers], axis=1)


def _offset_from(holds: np.ndarray, centre: np.ndarray) -> np.ndarray | None:
    """(3,) metres, the typical offset of the object's `centre` (t, 3) from the middle of its `holds`."""
    is_held = is_seen(holds).any(axis=1)
    if not is_held.any():
        return None
    return np.median(centre[is_held] - np.nanmean(holds[is_held], axis=1), axis=0)

"""Camera dropout: training on the points that only one or two cameras would have seen."""

from dataclasses import replace

import numpy as np

from pliant.geometry.measures import unit
from pliant.geometry.sampling import is_seen
from pliant.rollout.windows import Window

# The fraction of windows that lose cameras.
_DROPOUT_RATE = 0.5
# The z-buffer's depth tolerance in pixel widths, and its resolution.
_HIDDEN_BEHIND, _PIXELS_ACROSS = 2.5, 20
# Fewer points than this are markers, which occlude nothing.
_MIN_POINTS_TO_OCCLUDE = 50


def with_camera_dropout(window: Window, count: int, rng: np.random.Generator) -> Window:
    """`window` with its driven points and `count` others, padded if it has too few."""
    episode = window.episode
    cloud = episode.points[window.observed.stop - 1]
    free = np.setdiff1d(np.flatnonzero(is_seen(cloud)), episode.driven)
    if len(free) >= _MIN_POINTS_TO_OCCLUDE and rng.random() < _DROPOUT_RATE:
        free = free[
            np.any(
                [
                    in_view(cloud[free], direction)
                    for direction in _random_view_directions(window, cloud[free], rng)
                ],
                axis=0,
            )
        ]
    chosen = rng.permutation(free)[:count]
    return replace(window, columns=np.concatenate([episode.driven, chosen, np.full(count - len(chosen), -1)]))


def _random_view_directions(window: Window, cloud: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(C, 3) directions to one or two of the episode's cameras, or to made-up ones above if it has none."""
    poses = window.episode.world_from_camera
    directions = (
        rng.normal([0, 0, 1], [1, 1, 0.2], (2, 3)) if poses is None else poses[:, :3, 3] - cloud.mean(0)
    )
    return unit(rng.permutation(directions)[: rng.integers(1, 3)])


def in_view(cloud: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """(n,) which of the surface points `cloud` (n, 3) m an orthographic camera in `direction` sees."""
    across = cloud @ np.linalg.svd(direction[None])[2][1:].T
    pixel = np.ptp(across, axis=0).max() / min(_PIXELS_ACROSS, 0.6 * len(cloud) ** 0.5) + 1e-9
    cells = ((across - across.min(0)) / pixel).astype(int) @ [1, _PIXELS_ACROSS + 1]
    nearest = np.full(cells.max() + 1, -np.inf)
    np.maximum.at(nearest, cells, cloud @ direction)
    return cloud @ direction > nearest[cells] - _HIDDEN_BEHIND * pixel

"""Deterministic subsampling, interpolation, and summary statistics of points that may be unseen (NaN)."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial import KDTree


def subsample_evenly(indices: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of `indices`, evenly spaced, with the first and the last."""
    if len(indices) <= limit:
        return indices
    return indices[np.linspace(0, len(indices) - 1, limit).round().astype(np.int64)]


def subsample_randomly(rows: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` of `rows`, in order, drawn with a fixed seed. A stride would alias on a grid."""
    if len(rows) <= limit:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), limit, replace=False))]


def interpolation_weights(places: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """(..., S), the linear weights at `places` (...,) of samples at `knots` (S,). The ends are held."""
    indices = np.arange(len(knots))
    return (1 - np.abs(np.interp(places, knots, indices)[..., None] - indices)).clip(min=0)


def farthest_point_traversal(
    gaps: np.ndarray,
    distances_from: Callable[[int, np.ndarray], np.ndarray],
    *,
    first: int | None = None,
    most: float = math.inf,
    tolerance: float = 0.0,
) -> tuple[list[int], np.ndarray]:
    """Farthest-point sampling in any metric (Gonzalez, 1985): each sample is the point with the largest gap.

    Args:
        gaps: (n,) each point's distance to what is already chosen; infinite if nothing is.
        distances_from: Takes a point's index and the current gaps, and returns (n,) distances from it.
            It may return infinity wherever the distance cannot be below the gap.
        first: The first sample, in place of the point with the largest gap.
        most: Stop after this many samples,
        tolerance: or once no gap is larger than this.

    Returns:
        The indices of the samples, and (n,) each point's nearest sample as a position in that list, or -1.
    """
    chosen: list[int] = []
    gaps, nearest = np.array(gaps, np.float64), np.full(len(gaps), -1)
    while len(gaps) and len(chosen) < most:
        sample = int(gaps.argmax()) if chosen or first is None else first
        if not gaps[sample] > tolerance:
            break
        distances = distances_from(sample, gaps)
        np.putmask(nearest, distances < gaps, len(chosen))
        np.minimum(gaps, distances, out=gaps)
        chosen.append(sample)
    return chosen, nearest


def farthest_samples(
    points: np.ndarray, squares: np.ndarray, *, most: float = math.inf, spacing: float = 0.0
) -> list[int]:
    """Indices of at most `most` Euclidean farthest-point samples of `points` (n, D).

    `squares` (n,) are the squared distances to what is already chosen, or infinite. Sampling stops early once
    every point is within `spacing` of a sample.
    """
    # NumPy is several times faster along the many points than along their few coordinates.
    coordinates = np.ascontiguousarray(points.T)

    def squares_from(sample: int, _: np.ndarray) -> np.ndarray:
        offsets = coordinates - coordinates[:, sample, None]
        return np.einsum("in,in->n", offsets, offsets)

    return farthest_point_traversal(squares, squares_from, most=most, tolerance=spacing**2)[0]


def poisson_disk_indices(points: np.ndarray, spacing: float | np.ndarray) -> np.ndarray:
    """Indices of a subset of `points` (M, D) m over `spacing` () or (M,) m apart, taken greedily in order."""
    radii = np.broadcast_to(spacing, len(points))
    tree, is_free, kept = KDTree(points), np.ones(len(points), bool), []
    for index in range(len(points)):
        if is_free[index]:
            kept.append(index)
            is_free[tree.query_ball_point(points[index], radii[index])] = False
    return np.array(kept, np.int64)


def median_spacing(points: np.ndarray) -> float:
    """The spacing in m of `points` (M, D) m on a surface: the square root of the area per point.

    A disc that reaches the k-th neighbour, at distance r, holds k points, so that area is pi r^2 / k.
    """
    rank = min(6, len(points) - 1)
    return float(np.median(KDTree(points).query(points, [rank + 1])[0]) * np.sqrt(np.pi / rank))


def quantiles(values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Nearest-rank quantiles along the first axis, ignoring NaN. Faster than `numpy.nanquantile`."""
    ranked, last = np.sort(values, axis=0), np.maximum((~np.isnan(values)).sum(0) - 1, 0)
    return np.take_along_axis(ranked, np.rint(np.multiply.outer(shares, last)).astype(int), axis=0)


def is_seen(points: np.ndarray) -> np.ndarray:
    """(...,) whether each of an episode's points (..., 3) is seen."""
    return ~np.isnan(points[..., 0])


def extent(points: np.ndarray) -> np.ndarray:
    """(3,) m, the median over frames of the bounding box of `points` (t, n, 3) m."""
    return np.median(np.nanmax(points, axis=1) - np.nanmin(points, axis=1), axis=0)


def travel(points: np.ndarray, tracked: bool) -> np.ndarray:
    """The diagonal in m of the box around each path of `points` (t, n, 3) m.

    Untracked points have no paths, so the path of their centroid is used.
    """
    paths = points if tracked else np.nanmean(points, axis=1, keepdims=True)
    paths = paths[:, is_seen(paths).any(axis=0)]
    return np.linalg.norm(np.nanmax(paths, axis=0) - np.nanmin(paths, axis=0), axis=-1)


def on_top(points: np.ndarray, spacing: float) -> np.ndarray:
    """(N,) whether no other of the `points` (N, 3) m, which are about `spacing` m apart, lies over each."""
    near = KDTree(points[:, :2]).query_ball_point(points[:, :2], 0.75 * spacing)
    return np.array([points[each, 2].max() for each in near]) < points[:, 2] + 0.5 * spacing

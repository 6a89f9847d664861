"""Simple polygons in space: a test for convexity, and triangulation by ear clipping."""

import numpy as np

from pliant.geometry.measures import unit

# A turn whose sine is below this is straight. Files round their coordinates.
_STRAIGHT = 1e-6


def is_convex(corners: np.ndarray) -> np.ndarray:
    """(F,) whether each polygon of `corners` (F, K, 3) m turns the same way at every corner."""
    return _turns(corners, _normals(corners)).min(-1) > -_STRAIGHT


def clip_ears(corners: np.ndarray) -> np.ndarray:
    """(K - 2, 3) indices of triangles that cover the polygon `corners` (K, 3) m, in its own winding."""
    normal, ring, triangles = _normals(corners), np.arange(len(corners)), []
    while len(ring) > 3:
        points = corners[ring]
        turns = _turns(points, normal)
        ears = (tip for tip in np.flatnonzero(turns > _STRAIGHT).tolist() if _is_ear(points, tip, normal))
        # Only a polygon that crosses itself or has no area lacks an ear.
        tip = next(ears, int(turns.argmax()))
        triangles.append(ring.take([tip - 1, tip, tip + 1], mode="wrap"))
        ring = np.delete(ring, tip)
    return np.array([*triangles, ring])


def _normals(corners: np.ndarray) -> np.ndarray:
    """(..., 3) the unit normals of polygons `corners` (..., K, 3) m, by Newell's method."""
    arms = corners - corners[..., :1, :]
    return unit(np.cross(arms, np.roll(arms, -1, -2)).sum(-2))


def _turns(corners: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """(..., K) the sine of the turn about `normals` (..., 3) at each of `corners` (..., K, 3) m."""
    onward = unit(np.roll(corners, -1, -2) - corners)
    return (np.cross(np.roll(onward, 1, -2), onward) * normals[..., None, :]).sum(-1)


def _is_ear(corners: np.ndarray, tip: int, normal: np.ndarray) -> bool:
    """Whether the triangle at `tip` holds no other of `corners` (K, 3) m, even on its sides."""
    triangle = corners.take([tip - 1, tip, tip + 1], axis=0, mode="wrap")
    # Where a cut leads to a hole, the polygon passes through the same point twice.
    others = corners[(corners[:, None] != triangle).any(-1).all(-1)]
    sides = unit(np.roll(triangle, -1, 0) - triangle)
    return not (np.cross(sides, unit(others[:, None] - triangle)) @ normal > -_STRAIGHT).all(-1).any()

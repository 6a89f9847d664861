"""Capsules in place of a link's meshes, since those are what a twin can touch."""

from collections.abc import Sequence

import numpy as np

from pliant.robot.link_meshes import LinkMesh

_SAMPLES = 4000
# A part is halved while its surface is further than this many metres from its capsule's, on average.
_MAX_ERROR = 0.004
# So a link has at most eight capsules.
_MAX_HALVINGS = 3


def surface_points(meshes: Sequence[LinkMesh]) -> np.ndarray:
    """(n, 3) m, spread evenly over the `meshes`, and the same on every call."""
    import trimesh

    whole = trimesh.util.concatenate(
        [trimesh.Trimesh(each.vertices, each.faces, process=False) for each in meshes]
    )
    return np.array(trimesh.sample.sample_surface(whole, _SAMPLES, seed=0)[0])


def fit_capsules(points: np.ndarray, halvings: int = _MAX_HALVINGS) -> np.ndarray:
    """(K, 7) m, the two ends and the radius of capsules that stand for a surface's `points` (n, 3) m."""
    capsule, error = _one_capsule(points)
    if not halvings or error < _MAX_ERROR or len(points) < 40:
        return capsule[None]
    centred = points - points.mean(0)
    # A bent link is better cut across, and a flat one lengthwise.
    cuts = [centred @ axis > 0 for axis in np.linalg.eigh(centred.T @ centred)[1].T[1:]]
    best = min(cuts, key=lambda cut: _one_capsule(points[cut])[1] + _one_capsule(points[~cut])[1])
    return np.vstack([fit_capsules(points[side], halvings - 1) for side in (best, ~best)])


def _one_capsule(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The capsule (7,) m along the first principal axis, and the mean distance in metres from its surface."""
    centred = points - points.mean(0)
    axes = np.linalg.eigh(centred.T @ centred)[1]
    low, high = (centred @ axes).min(0), (centred @ axes).max(0)
    middle, half = points.mean(0) + axes @ (low + high) / 2, (high - low) / 2
    radius = max(float(half[:2].mean()), 1e-3)
    reach = axes[:, 2] * max(half[2] - radius, 0.0)
    capsule = np.concatenate([middle - reach, middle + reach, [radius]])
    return capsule, float(np.abs(gaps_to_capsules(points, capsule[None])).mean())


def gaps_to_capsules(points: np.ndarray, capsules: np.ndarray) -> np.ndarray:
    """(..., K, n) m from `capsules` (..., K, 7) m to `points` (..., n, 3) m; negative inside."""
    first, axis = capsules[..., :3], capsules[..., 3:6] - capsules[..., :3]
    # With o = p - first, and t the nearest place on the axis: |o - t axis|^2, expanded into products.
    along = axis @ points.mT - (axis * first).sum(-1, keepdims=True)
    squares = (
        np.square(points).sum(-1)[..., None, :] - 2 * first @ points.mT + np.square(first).sum(-1)[..., None]
    )
    length = np.square(axis).sum(-1, keepdims=True)
    t = (along / (length + 1e-12)).clip(0, 1)
    return np.sqrt((squares - 2 * t * along + t**2 * length).clip(0)) - capsules[..., 6:]


def gaps_between_capsules(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(...) m between pairs of capsules (..., 7) m; negative where they overlap."""
    u, v, w = first[..., 3:6] - first[..., :3], second[..., 3:6] - second[..., :3], (first - second)[..., :3]
    uu, uv, vv, uw, vw = (np.vecdot(*pair) for pair in ((u, u), (u, v), (v, v), (u, w), (v, w)))
    # |w + s u - t v| is least over the lines, and then over each segment in turn with the other's end fixed.
    s = ((uv * vw - vv * uw) / (uu * vv - uv**2 + 1e-18)).clip(0, 1)
    t = ((uv * s + vw) / (vv + 1e-12)).clip(0, 1)
    s = ((uv * t - uw) / (uu + 1e-12)).clip(0, 1)
    distances = np.linalg.norm(w + s[..., None] * u - t[..., None] * v, axis=-1)
    return distances - first[..., 6] - second[..., 6]

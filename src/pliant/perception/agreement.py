"""How far apart two cameras put the same surface."""

import itertools
from collections.abc import Sequence

import numpy as np

from pliant.data.camera import pixel_values, transform
from pliant.data.capture.reader import View
from pliant.data.sampling import scatter
from pliant.perception.images import blurred_within

_SAMPLES = 3000
_FEWEST_MATCHES = 100
# Metres. Surfaces further apart are taken as different ones, in one round of alignment after another.
_GATES = (0.06, 0.04, 0.03, 0.02, 0.015, 0.01, 0.01, 0.008, 0.008, 0.008)
_ABOVE_TABLE = 0.015  # m


def disagreements(views: Sequence[View], ground: float | None) -> dict[tuple[str, str], float | None]:
    """Metres for each pair of cameras with depth, by their names; None if they see too little in common.

    It is how far one camera's surface must move to lie on the other's, so the sensors' noise averages out.
    A bare table shows no shift along it.
    """
    surfaces = {view.camera.name: _Surface(view, view.depth) for view in views if view.depth is not None}
    return {
        (first, second): _misalignment(surfaces[first], surfaces[second], ground)
        for first, second in itertools.combinations(surfaces, 2)
    }


class _Surface:
    """`points` and unit `normals` (H, W, 3) in the world, sound where it is `smooth` (H, W)."""

    def __init__(self, view: View, depth: np.ndarray) -> None:
        self.camera = view.camera
        even = blurred_within(depth, depth > 0, 2.0)
        self.points = transform(view.camera.pose, view.camera.rays * depth[..., None])
        down, right = np.gradient(
            transform(view.camera.pose, view.camera.rays * even[..., None]), axis=(0, 1)
        )
        normals = np.cross(down, right)
        self.normals = normals / (np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-30)
        # Beside a silhouette the blur leaves the surface.
        self.smooth = (depth > 0) & (np.abs(even - depth) < 0.008 * depth)


def _misalignment(moving: _Surface, fixed: _Surface, ground: float | None) -> float | None:
    points, normals = moving.points[moving.smooth], moving.normals[moving.smooth]
    raised = points[:, 2] > (-np.inf if ground is None else ground + _ABOVE_TABLE)
    chosen = np.concatenate([scatter(np.flatnonzero(part), _SAMPLES) for part in (raised, ~raised)])
    start, normals = points[chosen], normals[chosen]
    points, moved = start.copy(), np.zeros(6)
    for gate in _GATES:
        pixels, _ = fixed.camera.project(points)
        facing, gaps = pixel_values(fixed.normals, pixels), pixel_values(fixed.points, pixels) - points
        matched = pixel_values(fixed.smooth, pixels) & ((facing * normals).sum(1) > 0.8)
        matched &= np.linalg.norm(gaps, axis=1) < gate
        if matched.sum() < _FEWEST_MATCHES:
            return None
        arms = points - points[matched].mean(0)
        arms /= np.linalg.norm(arms[matched], axis=1).mean()
        slopes = np.hstack([facing, np.cross(arms, facing)])[matched]
        # A weak spring to the start holds the directions that only noise would decide.
        spring = 0.01 * len(slopes)
        pull = slopes.T @ (gaps * facing).sum(1)[matched] - spring * moved
        change = np.linalg.solve(slopes.T @ slopes + spring * np.eye(6), pull)
        moved += change
        points += change[:3] + np.cross(change[3:], arms)
    return float(np.linalg.norm(points - start, axis=1)[matched].mean())

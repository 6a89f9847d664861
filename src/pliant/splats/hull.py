"""Where the masks allow the object to be."""

from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np

from pliant.data.camera import pixel_values
from pliant.data.capture.reader import View
from pliant.perception.images import grown
from pliant.splats.target import IN_FRONT, SKIN

# One view in so many may have a wrong mask.
_OUTVOTED = 6
# How far behind a reading its surface may lie, as a share of the depth.
_DEPTH_ERROR = 0.015
_FIRST_SPLITS, _MOST_VOXELS = 4, 60_000
_CORNERS = np.array(list(product((-1, 1), repeat=3)))


class Hull:
    """The visual hull of those `views` that have masks. It goes on where an object leaves an image."""

    def __init__(self, views: Sequence[View]) -> None:
        self._views = []
        for view in views:
            if view.mask is not None:
                allowed = view.mask if view.occluder is None else view.mask | view.occluder
                self._views.append((view, cv2.distanceTransform((~allowed).view(np.uint8), cv2.DIST_L2, 5)))

    def outside(self, points: np.ndarray, radius: float = 0.0) -> np.ndarray:
        """(n,) pixels by which balls of `radius` m at `points` (n, 3) m miss the masks."""
        misses = [np.zeros(len(points))]
        for view, distances in self._views:
            pixels, depths = view.camera.project(points)
            per_metre = view.camera.K[0, 0] / depths.clip(1e-6)
            miss = (
                pixel_values(distances, pixels.clip(0, np.subtract(view.camera.size, 1))) - radius * per_metre
            )
            if view.depth is not None:
                seen = pixel_values(view.depth, pixels)
                miss[(seen > 0) & ((depths - seen) * per_metre > IN_FRONT)] = 0
            misses.append(np.where(depths > -radius, miss, np.inf))
        return np.sort(misses, axis=0)[-1 - len(self._views) // _OUTVOTED]

    def buried(self, points: np.ndarray) -> np.ndarray:
        """(n,) whether every view's depth puts a surface well in front of `points` (n, 3) m."""
        hidden = np.full(len(points), bool(self._views))
        for view, _ in self._views:
            if view.depth is None:
                return hidden & False
            pixels, depths = view.camera.project(points)
            seen = pixel_values(view.depth, pixels)
            hidden &= (seen > 0) & (depths > seen * (1 + max(_DEPTH_ERROR, SKIN / view.camera.K[0, 0])))
        return hidden

    def witnesses(self, points: np.ndarray, pixels: int) -> np.ndarray:
        """(n,) how many masks hold each of `points` (n, 3) m, when they are grown by so many `pixels`."""
        masks = ((view.camera, grown(view.mask, pixels)) for view, _ in self._views if view.mask is not None)
        return sum(
            (pixel_values(mask, camera.project(points)[0]) for camera, mask in masks),
            np.zeros(len(points), int),
        )

    def voxels(self, centre: np.ndarray, reach: float, finest: float) -> tuple[np.ndarray, float]:
        """The centres (n, 3) m of its cubes within `reach` m of `centre` (3,) m, and their side in metres.

        Cubes are halved until they are about `finest` metres wide, or too many.
        """
        splits = max(_FIRST_SPLITS, int(np.ceil(np.log2(2 * reach / finest))))
        points, half = centre[None], finest * 2.0 ** (splits - 1)
        while 0 < len(points) < _MOST_VOXELS and 2 * half > 1.01 * finest:
            half /= 2
            points = (points[:, None] + half * _CORNERS).reshape(-1, 3)
            points = points[self.outside(points, 3**0.5 * half) <= 0]
        return points[self.outside(points, half / 2) <= 0], 2 * half

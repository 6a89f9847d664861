"""What one camera's mask says of an object: nothing lies outside it, and all of it is covered."""

from typing import NamedTuple

import cv2
import numpy as np

from pliant.data.camera import Camera
from pliant.data.capture.reader import View
from pliant.geometry.sampling import subsample_evenly
from pliant.kernels.images.nearest_cells import find_nearest_cells
from pliant.perception.images import bounds, grown, sample

# How many pixels on the outline stand for the mask, and how many inside it.
OUTLINE_SAMPLES, _INNER_SAMPLES = 72, 24
# Pixels around the mask for which distances are stored. Beyond, they grow by the distance from there.
_MARGIN = 48
# Pixels between an occluder and the object are often in neither mask.
_OCCLUDER_MARGIN = 3


class Silhouette:
    """The object's mask in a `view`. The object may also be behind the occluder, or out of the image.

    Attributes:
        samples: (n, 2) pixels of the mask, most of them on its outline. There are none if it is empty.
    """

    def __init__(self, view: View) -> None:
        assert view.mask is not None
        self.camera = view.camera
        box = bounds(view.mask, _MARGIN) if view.mask.any() else (slice(0, None),) * 2
        mask, self._corner = view.mask[box], np.array([box[1].start, box[0].start])
        allowed = mask if view.occluder is None else mask | grown(view.occluder[box], _OCCLUDER_MARGIN)
        outside, inside = (
            cv2.distanceTransform(each.view(np.uint8), cv2.DIST_L2, 5) for each in (~allowed, allowed)
        )
        # The outline runs between two pixels. A camera that does not see the object says nothing.
        self._distances = np.where(allowed, 0.5 - inside, outside - 0.5).clip(-1e3, 1e3 * mask.any())
        contours = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        outline = np.vstack([np.empty((0, 2)), *(contour[:, 0] for contour in contours)])
        inner = 4 * np.argwhere(mask[::4, ::4])[:, ::-1]
        self.samples = self._corner + np.vstack(
            [subsample_evenly(outline, OUTLINE_SAMPLES), subsample_evenly(inner, _INNER_SAMPLES)]
        )

    def distances(self, pixels: np.ndarray) -> np.ndarray:
        """(...) the signed distance in pixels from the outline at `pixels` (..., 2), negative inside."""
        local = np.nan_to_num(pixels.reshape(-1, 2)).clip(0, np.subtract(self.camera.size, 1)) - self._corner
        stored = local.clip(0, np.subtract(self._distances.shape[::-1], 1))
        beyond = np.linalg.norm(local - stored, axis=1) * bool(len(self.samples))
        return (sample(self._distances, stored) + beyond).reshape(pixels.shape[:-1])

    def normals(self, pixels: np.ndarray) -> np.ndarray:
        """(n, 2) the gradient of `distances` at `pixels` (n, 2), which points out of the mask."""
        return self.distances(pixels[:, None] + 0.5 * np.eye(2)) - self.distances(
            pixels[:, None] - 0.5 * np.eye(2)
        )


class NearestCells(NamedTuple):
    """For Q pixels and K poses, the nearest visible point of a mesh.

    Attributes:
        distances: (K, Q) pixels, zero where the mesh covers the pixel.
        nodes: (K, Q, 3) the corners of that point's triangle, with their `weights` (K, Q, 3).
    """

    distances: np.ndarray
    nodes: np.ndarray
    weights: np.ndarray


def projected(camera: Camera, points: np.ndarray) -> np.ndarray:
    """(..., 3) the pixel and the depth in metres of `points` (..., 3) m. One behind the camera is far off."""
    pixels, depths = camera.project(points)
    return np.concatenate([np.nan_to_num(pixels, nan=1e5), depths[..., None]], -1)


def nearest_cells(nodes: np.ndarray, cells: np.ndarray, pixels: np.ndarray) -> NearestCells:
    """For `pixels` (Q, 2), among the `cells` (C, 2 or 3) between `projected` `nodes` (K, P, 3)."""
    triangles, shape = np.ascontiguousarray(cells[:, [0, 1, -1]]), (len(nodes), len(pixels))
    scores, found, weights = np.empty((*shape, 2)), np.zeros(shape, np.int64), np.zeros((*shape, 3))
    nodes, pixels = (np.array(each, np.float64, order="C") for each in (nodes, pixels))
    find_nearest_cells(nodes, triangles, pixels, scores, found, weights)
    return NearestCells(np.sqrt(scores[..., 0]), triangles[found], weights)

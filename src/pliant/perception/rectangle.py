"""A camera's focal length and pose, from one image of the corners of a rectangle or a board.

The principal point is taken to be the image's centre, with square pixels and no distortion, which is how
phones deliver video. For each focal length f, PnP gives a pose, and the best minimises

    |reprojection errors|^2 / sigma^2 + (log(f / f_typical) / s)^2.

The prior decides only for a view from straight above, where perspective says nothing of f.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.optimize import minimize_scalar

from pliant.data.camera import Camera
from pliant.errors import InputError

# Metres.
PAPERS = {"a3": (0.42, 0.297), "a4": (0.297, 0.21), "a5": (0.21, 0.148), "letter": (0.2794, 0.2159)}
# f_typical and its bounds over the image's longer side, and s. A phone's main camera has about 26 mm.
_TYPICAL_FOCAL, _FOCAL_RANGE, _FOCAL_SPREAD = 0.8, (0.3, 3.0), 0.35
# Of the image's longer side: sigma, the error of a click, and the least side of a usable rectangle.
_CLICK_ERROR, _MIN_SIDE = 0.001, 0.03
# Of the rectangle's mean side in the image, the largest root mean square of the reprojection errors.
_MAX_ERROR = 0.015


def rectangle_sides(rectangle: str | Sequence[float]) -> tuple[float, float]:
    """Metres, from the name of a paper size or from two lengths."""
    if isinstance(rectangle, str) and rectangle.strip().casefold() in PAPERS:
        return PAPERS[rectangle.strip().casefold()]
    if isinstance(rectangle, str) or len(rectangle) != 2 or not all(0.03 <= side <= 5 for side in rectangle):
        raise InputError(
            f"`rectangle` is {rectangle!r}. Give A3, A4, A5 or letter, or its two sides in metres, such as "
            "0.297,0.21."
        )
    return float(rectangle[0]), float(rectangle[1])


def camera_from_rectangle(size: tuple[int, int], corners: np.ndarray, sides: tuple[float, float]) -> Camera:
    """For an image of `size`, from the `corners` (4, 2), in any order, of a rectangle with `sides` in metres.

    The world has its origin at a corner, with z up.
    """
    offsets = corners - corners.mean(0)
    # Anticlockwise as seen from above. The image's y points down.
    corners = corners[np.argsort(-np.arctan2(offsets[:, 1], offsets[:, 0]))]
    lengths = np.linalg.norm(corners - np.roll(corners, 1, 0), axis=1)
    if lengths.min() < _MIN_SIDE * max(size) or not cv2.isContourConvex(corners.astype(np.float32)):
        raise InputError(
            "the four corners do not make a rectangle that is large enough. Click each corner once, and lay "
            "it near the object"
        )
    unit_square = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], np.float64)
    fits = [camera_from_plane(size, unit_square * [*each, 0], corners) for each in (sides, sides[::-1])]
    camera, _, error = min(fits, key=lambda fit: fit[1])
    if error > _MAX_ERROR * lengths.mean():
        raise InputError(
            f"no camera sees a rectangle of {sides[0]:g} by {sides[1]:g} m at those corners. Check the "
            "clicks and its size, and that it lies flat"
        )
    return camera


def camera_from_plane(
    size: tuple[int, int], points: np.ndarray, pixels: np.ndarray
) -> tuple[Camera, float, float]:
    """From `points` (n, 3) m with z = 0 and their `pixels` (n, 2). Also the cost and the RMS error."""

    def solved(log_focal: float) -> tuple[Camera, float, float]:
        focal = math.exp(log_focal) * max(size)
        intrinsics = np.array([[focal, 0, (size[0] - 1) / 2], [0, focal, (size[1] - 1) / 2], [0, 0, 1]])
        camera = Camera(name="camera", size=size, K=intrinsics)
        camera = replace(camera, world_from_camera=pose_from_points(camera, points, pixels))
        squares = np.nan_to_num(np.square(camera.project(points)[0] - pixels).sum(1), nan=1e12)
        prior = (log_focal - math.log(_TYPICAL_FOCAL)) / _FOCAL_SPREAD
        return camera, squares.sum() / (_CLICK_ERROR * max(size)) ** 2 + prior**2, math.sqrt(squares.mean())

    return solved(minimize_scalar(lambda x: solved(x)[1], bounds=np.log(_FOCAL_RANGE), method="bounded").x)


def pose_from_points(camera: Camera, points: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(4, 4) world from camera, by PnP on `points` (n, 3) m and their `pixels` (n, 2)."""
    rays, lens = np.ascontiguousarray(camera.rays_at(pixels)[:, :2]), (np.eye(3), np.zeros(4))
    _, rotation_vector, translation = cv2.solvePnP(points, rays, *lens, flags=cv2.SOLVEPNP_SQPNP)
    rotation_vector, translation = cv2.solvePnPRefineLM(points, rays, *lens, rotation_vector, translation)
    pose, rotation = np.eye(4), cv2.Rodrigues(rotation_vector)[0].T
    pose[:3, :3], pose[:3, 3] = rotation, -rotation @ translation.ravel()
    return pose

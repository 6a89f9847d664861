"""Finds the table from colour alone, as the plane on which the cameras' images agree.

A grid on the plane z = h + a x + b y around the object is projected into each camera, and the brightness
there is high-pass filtered. The score is the normalised cross-correlation of those patterns, averaged over
the pairs of cameras. A sweep over h starts a Nelder-Mead search over (h, a, b).
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import minimize

from pliant.data.camera import pixel_values
from pliant.data.capture.reader import View
from pliant.geometry.measures import unit
from pliant.perception.images import blurred_within, grown, sample
from pliant.perception.stereo import locate_masks, pixel_width

# These trade accuracy for time: samples along each side of the grid, heights swept, and cameras compared.
_GRID_SIZE = 64
_LEVELS = 60
_MAX_VIEWS = 4
# The best plane must reach this score, and beat the sweep's median by this margin. A plain table does
# neither.
_MIN_CORRELATION, _MIN_MARGIN = 0.4, 0.3
# Samples that two cameras must both see. Fewer could correlate by chance.
_MIN_OVERLAP = 200
# The size of the initial simplex in a and b, about 2 degrees.
_INITIAL_TILT = 0.03


class SeenTable(NamedTuple):
    """The table's plane: a `point` (3,) m under the object, and the upward unit `normal` (3,)."""

    point: np.ndarray
    normal: np.ndarray


def find_table(views: Sequence[View]) -> SeenTable | None:
    """Find a roughly level table around the masks, or mid-image; None if it has too little texture."""
    views = views[:_MAX_VIEWS]
    cameras = [view.camera for view in views]
    foreground = [np.ones(view.color.shape[:2], bool) if view.mask is None else view.mask for view in views]
    centre, radius = locate_masks(cameras, foreground)
    radius = min(radius, 0.25 * min(float(np.linalg.norm(each.pose[:3, 3] - centre)) for each in cameras))
    pixel, side = pixel_width(cameras, centre), 2 * radius
    grid = np.stack(np.meshgrid(*[np.linspace(-side, side, _GRID_SIZE)] * 2), -1).reshape(-1, 2)
    images = [_background(view, max(0.7, 0.7 * side / (_GRID_SIZE * pixel))) for view in views]

    def score(plane: np.ndarray) -> float:
        points = centre + np.column_stack([grid, plane[0] + grid @ plane[1:]])
        patterns = [
            _rectified(*image, camera.project(points)[0])
            for image, camera in zip(images, cameras, strict=True)
        ]
        return float(np.mean([_correlation(*first, *second) for first, second in combinations(patterns, 2)]))

    heights = np.linspace(-radius, 0.3 * radius, _LEVELS)
    scores = np.array([score(np.array([height, 0, 0])) for height in heights])
    first = np.array([heights[scores.argmax()], 0, 0])
    simplex = first + np.eye(4, 3, -1) * [heights[1] - heights[0], _INITIAL_TILT, _INITIAL_TILT]
    best = minimize(
        lambda plane: -score(plane),
        first,
        method="Nelder-Mead",
        options={"initial_simplex": simplex, "maxfev": 90},
    )
    if -best.fun < max(_MIN_CORRELATION, np.median(scores) + _MIN_MARGIN):
        return None
    return SeenTable(centre + np.array([0, 0, best.x[0]]), unit(np.append(-best.x[1:], 1)))


def _background(view: View, blur: float) -> tuple[np.ndarray, np.ndarray]:
    """The brightness (H, W) blurred by `blur` pixels, and where (H, W) it is neither object nor tool."""
    is_background = np.ones(view.color.shape[:2], bool)
    for cover in (view.mask, view.occluder):
        is_background &= True if cover is None else ~grown(cover, 2)
    return blurred_within(
        cv2.cvtColor(view.color, cv2.COLOR_RGB2GRAY).astype(np.float32), is_background, blur
    ), is_background


def _rectified(
    grey: np.ndarray, is_background: np.ndarray, pixels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The high-passed brightness on the grid, which projects to `pixels`, and where it is visible."""
    values, seen = (
        samples.reshape(_GRID_SIZE, _GRID_SIZE)
        for samples in (sample(grey, pixels), pixel_values(is_background, pixels))
    )
    return values - blurred_within(values, seen, 4.0), seen


def _correlation(
    first: np.ndarray, first_seen: np.ndarray, second: np.ndarray, second_seen: np.ndarray
) -> float:
    a, b = (pattern[first_seen & second_seen] for pattern in (first, second))
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-6)) if len(a) >= _MIN_OVERLAP else 0.0

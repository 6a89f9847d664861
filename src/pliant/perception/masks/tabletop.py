"""Measures how each pixel of one view differs from the bare table, in height and in colour.

The table's colour is a quadratic in the image's coordinates, for uneven light, plus Gaussian texture. It is
fitted in (log(L + 16), a / (L + 16), b / (L + 16)) of CIELAB, of which a shadow changes only the first.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.perception.images import grown
from pliant.perception.masks.cues import (
    DEPTH_STEP,
    RAISED,
    color_bins,
    components_touching,
    depth_steps,
    raised_and_flat,
)
from pliant.perception.masks.live_views import world_rays

ClutterTest = Callable[[np.ndarray], np.ndarray]

# Pixels between the samples to which the table is fitted.
_STRIDE = 5
# Readings within this fraction of their depth of `ground` may be the table, seen with a calibration error.
_CALIBRATION_ERROR = 0.025
# The least standard deviation of the table's colour, in about CIELAB's units.
_MIN_DEVIATION = np.array([2.5, 1.0, 1.0])
# Standard deviations from the table's colour at which a pixel stands out.
CONTRAST = 4.0
# A shadow lowers 100 log(L + 16) by up to this much, which is a third of the light.
_SHADOW = 35.0
# The change of colour across a pixel, in about CIELAB's units, that is an edge.
_EDGE = 5.0
# Metres over the table beyond which a pixel is more likely the robot or the room than the object.
_TALL = 0.25


class Tabletop:
    """One view, compared with a table at the height `ground` in metres.

    Attributes:
        features: (H, W, 3) the colours, in the module's coordinates times 100.
        bins: (H, W) their bins in a colour histogram.
        points: (H, W, 3) m in the world, from depth, or on the table's plane if the view has none.
        has_point: (H, W) where those are valid.
        height: (H, W) m over the table; zero without a reading.
        raised: (H, W) clearly over the table, and `flat` clearly on it.
        steps: (H, W) the near side of each step in depth.
        contrast: (H, W) standard deviations from the table's colour, and `shadow_contrast` from that of the
            table in light or shadow.
        clutter: (H, W) the robot and known obstacles.
        excluded: (H, W) that, and whatever is below the table.
        surroundings: (H, W) what reaches in from outside the image, from beyond the table or from above.
    """

    def __init__(self, view: View, ground: float, is_clutter: ClutterTest | None) -> None:
        self.view, self.bins, self.features = view, color_bins(view.color), _features(view.color)
        rays, origin = world_rays(view.camera), view.camera.pose[:3, 3].astype(np.float32)
        nowhere = np.zeros(self.bins.shape, bool)
        if view.depth is None:
            self.has_point = rays[..., 2] < -0.05
            depth = (origin[2] - np.float32(ground)) / np.maximum(-rays[..., 2], 0.05)
        else:
            self.has_point, depth = view.depth > 0, view.depth
        self.points = cv2.add(rays * cv2.merge([depth] * 3), (*origin.tolist(), 0))
        if view.depth is None:
            self.height = np.zeros_like(depth)
            self.raised = self.flat = self.steps = below = nowhere
            # Steep rays are the likeliest to meet the table, and not the room behind it.
            weights = self.has_point * np.square(rays[..., 2])
        else:
            self.height = _levelled(self.points[..., 2] - np.float32(ground), depth)
            self.raised, self.flat = raised_and_flat(self.height, depth)
            self.steps = depth_steps(depth) > DEPTH_STEP
            below = self.height < -3 * RAISED * depth
            weights = self.flat & ~below
        self.contrast, self.shadow_contrast = _contrasts(self.features, weights)
        stands_out = (self.raised | (self.shadow_contrast > CONTRAST)) & ~below
        self.clutter = nowhere if view.occluder is None else view.occluder
        if is_clutter is not None:
            self.clutter = self.clutter | _clutter(is_clutter, self.points, stands_out & self.has_point)
        self.excluded = self.clutter | below
        self.surroundings = self._surroundings(stands_out)

    def _surroundings(self, stands_out: np.ndarray) -> np.ndarray:
        outside = np.pad(np.zeros(np.subtract(stands_out.shape, 4), bool), 2, constant_values=True)
        if self.view.depth is None:
            self.beyond = ~_convex_hull(grown(~stands_out & self.has_point, -2))
        else:
            self.beyond = self.height > _TALL
        outside |= self.beyond
        blurred = cv2.GaussianBlur(self.features, (0, 0), 0.8)
        gradient = cv2.morphologyEx(blurred, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        edges = cv2.transform(gradient, np.array([[0.15, 0.5, 0.5]])) > _EDGE
        return components_touching(stands_out & ~edges & ~self.steps, outside) | (self.beyond & stands_out)


def table_height(views: Sequence[View]) -> float:
    """Metres, the height at which most depth readings lie."""
    heights = np.concatenate(
        [
            (world_rays(view.camera)[..., 2] * view.depth + view.camera.pose[2, 3])[view.depth > 0][::7]
            for view in views
            if view.depth is not None
        ]
    )
    heights.sort()
    counts = np.searchsorted(heights, heights + 0.01) - np.arange(len(heights))
    return float(heights[counts.argmax() + counts.max() // 2])


def _features(color: np.ndarray) -> np.ndarray:
    lightness, a, b = cv2.split(cv2.cvtColor(color, cv2.COLOR_RGB2LAB).astype(np.float32))
    shifted = lightness * np.float32(100 / 255) + 16
    return cv2.merge([100 * np.log(shifted), 100 * (a - 128) / shifted, 100 * (b - 128) / shifted])


def _monomials(shape: tuple[int, ...]) -> np.ndarray:
    """(h, w, 6) 1, x, y, x^2, x y and y^2 at the samples of an image of that `shape`."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side)[_STRIDE // 2 :: _STRIDE] for side in shape), indexing="ij")
    return np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], -1)


def _samples(image: np.ndarray) -> np.ndarray:
    return image[_STRIDE // 2 :: _STRIDE, _STRIDE // 2 :: _STRIDE]


def _regression(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Least squares with a small ridge on all but the constant, which tames it far from the samples."""
    ridge = 1e-3 * len(basis) * np.diag(np.arange(basis.shape[1]) > 0) + 1e-9 * np.eye(basis.shape[1])
    return np.linalg.solve(basis.T @ basis + ridge, basis.T @ values)


def _levelled(height: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """`height` (H, W) m less the table's own, which a calibration error offsets and tilts."""
    basis, read = _monomials(height.shape), _samples(depth) > 0
    # For a plane, height / depth is linear in the image's coordinates.
    slopes, terms = _samples(height)[read] / _samples(depth)[read], basis[read]
    near = np.abs(slopes) < _CALIBRATION_ERROR
    if near.sum() < 0.05 * read.size:
        return height * (depth > 0)
    residuals = slopes - np.median(slopes[near])
    for _ in range(4):
        inliers = near & (np.abs(residuals) <= 2 * np.median(np.abs(residuals[near])))
        coefficients = _regression(terms[inliers], slopes[inliers])
        residuals = slopes - terms @ coefficients
    offset = cv2.resize((basis @ coefficients).astype(np.float32), height.shape[::-1])
    return (height - offset * depth) * (depth > 0)


def _contrasts(features: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(H, W) Mahalanobis distances from the table's colour, without and with an allowance for shadows.

    `weights` (H, W) say how likely each pixel is to be the table.
    """
    basis, kept = _monomials(weights.shape), _samples(weights) > 0
    if kept.sum() < 20:
        return (np.zeros(weights.shape, np.float32),) * 2
    colors, terms = _samples(features)[kept], basis[kept]
    inliers = _dominant(colors, terms[:, 1:3], _samples(weights)[kept])
    for _ in range(4):
        coefficients = _regression(terms[inliers], colors[inliers])
        residuals = colors - terms @ coefficients
        covariance = residuals[inliers].T @ residuals[inliers] / inliers.sum() + np.diag(_MIN_DEVIATION**2)
        covariance[0, 1:] = covariance[1:, 0] = 0
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        inliers = np.square(residuals @ whitening.T).sum(1) < 3.0**2
    table = cv2.resize((basis @ coefficients).astype(np.float32), weights.shape[::-1])
    lightness, a, b = cv2.split(cv2.transform(features - table, whitening))
    chroma = a * a + b * b
    shade = (-lightness).clip(0, np.float32(_SHADOW * whitening[0, 0]))
    # A shadow is lit by what surrounds it, so a deep one is also tinted.
    tint = 1 + shade / np.float32(_SHADOW * whitening[0, 0])
    return np.sqrt(np.square(lightness) + chroma), np.sqrt(np.square(lightness + shade) + chroma / tint)


def _dominant(colors: np.ndarray, places: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(n,) those of `colors` (n, 3) near the one that is most common and widespread over `places` (n, 2).

    A large cloth may be more common than the table, but the table is around it.
    """
    scaled = colors / np.array([20, 6, 6], np.float32)
    trials = scaled[:: max(len(scaled) // 40, 1)]
    alike = np.square(trials).sum(1)[:, None] - 2 * trials @ scaled.T + np.square(scaled).sum(1) < 1
    counts = alike.sum(1)
    variances = alike @ np.square(places).sum(1) / counts - np.square(alike @ places).sum(1) / counts**2
    return alike[np.argmax(alike @ weights.astype(np.float32) * variances)]


def _convex_hull(mask: np.ndarray) -> np.ndarray:
    """(H, W) the convex hull of the parts of `mask` (H, W) that are at least a fifth of the largest."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    areas, hull = [cv2.contourArea(contour) for contour in contours], np.zeros(mask.shape, np.uint8)
    if large := [contour for contour, area in zip(contours, areas, strict=True) if 5 * area >= max(areas)]:
        cv2.fillConvexPoly(hull, cv2.convexHull(np.vstack(large)), 1)
    return hull > 0


def _clutter(is_clutter: ClutterTest, points: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """(H, W) `is_clutter` of `points` (H, W, 3) m, where `asked` (H, W).

    The test is slow, so it is made at every third pixel, and at those between only where the answers differ.
    """

    def tested(pixels: np.ndarray) -> np.ndarray:
        answers = np.zeros_like(asked)
        if count := int(pixels.sum()):
            given = np.asarray(is_clutter(points[pixels].astype(np.float64)))
            if given.shape != (count,) or given.dtype != bool:
                raise InputError(
                    f"`is_clutter` returned {given.dtype} of shape {given.shape} for {count} points. Return "
                    "one boolean for each."
                )
            answers[pixels] = given
        return answers

    grid = np.zeros_like(asked)
    grid[1::3, 1::3] = asked[1::3, 1::3]
    coarse, square = tested(grid), np.ones((5, 5), np.uint8)
    near_yes, near_no = (cv2.dilate(each.view(np.uint8), square) > 0 for each in (coarse, grid & ~coarse))
    return asked & near_yes & ~near_no | tested(asked & (near_yes == near_no))

"""Measures how each pixel of one view differs from the bare table, in height and in colour.

The table's colour is a quadratic in the image's coordinates, for uneven light, plus Gaussian texture. It is
fitted in (log(L + 16), a / (L + 16), b / (L + 16)) of CIELAB, of which a shadow changes only the first.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from scipy.cluster.vq import kmeans, vq

from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.geometry.sampling import subsample_evenly
from pliant.perception.images import grown
from pliant.perception.masks.cues import (
    DEPTH_STEP,
    RAISED,
    color_bins,
    raised_and_flat,
    without_holes,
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
# By how much 100 log(L + 16) falls in no shadow, a soft one and a deep one: to 1, 1/3 and 1/8 of the light.
_SHADOWS = (0.0, 35.0, 70.0)
# Clusters into which the foreground's colours are divided. More would break up a shaded arm.
_CLUSTERS = 8
# Metres over the table beyond which a pixel is more likely the robot or the room than the object.
_TALL = 0.25
# Metres. What is lower than this at the image's border is no arm, and may be the object.
_LOW = 0.04


class Tabletop:
    """One view, compared with a table at the height `ground` in metres.

    `is_own` says which colour bins are the object's, if that is known.

    Attributes:
        features: (H, W, 3) the colours, in the module's coordinates times 100.
        bins: (H, W) their bins in a colour histogram.
        points: (H, W, 3) m in the world, from depth, or on the table's plane if the view has none.
        has_point: (H, W) where those are valid.
        height: (H, W) m over the table; zero without a reading.
        raised: (H, W) clearly over the table, and `flat` clearly on it.
        steps: (H, W) the far side of each step in depth. A lifted rope would be all near side.
        shows_table: Whether any of the table's plane is in view.
        contrast: (H, W) standard deviations from the table's colour in light or soft shadow; high if raised.
        unlike_table: (H, W) not the colour of the table in full light.
        foreground: (H, W) raised, or unlike the table even in a soft shadow.
        shadow: (H, W) not raised, and the colour of the table in some shadow.
        clutter: (H, W) the robot and known obstacles.
        excluded: (H, W) that, and whatever is below the table.
        beyond: (H, W) far over the table or, without depth, outside its outline.
    """

    def __init__(
        self, view: View, ground: float, is_clutter: ClutterTest | None, is_own: np.ndarray | None
    ) -> None:
        self.view, self.bins, self.features = view, color_bins(view.color), color_features(view.color)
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
            filled = without_holes(depth)
            self.steps = cv2.erode(filled, np.ones((3, 3), np.uint8)) < (1 - DEPTH_STEP) * filled
            below = self.height < -3 * RAISED * depth
            weights = self.flat & ~below
        self.shows_table = np.count_nonzero(weights) > 0.02 * weights.size
        if is_own is not None:
            # From close up, a cloth may leave only a corner of the table in view.
            weights = weights * np.where(is_own, np.float32(0.02), np.float32(1))[self.bins]
        in_light, in_shadow, in_deep_shadow = _contrasts(self.features, weights)
        self.contrast = np.maximum(in_shadow, np.float32(2 * CONTRAST) * self.raised)
        self.unlike_table, self.foreground = in_light > CONTRAST, self.contrast > CONTRAST
        self.shadow = self.unlike_table & (in_deep_shadow <= CONTRAST) & (self.height <= RAISED * depth)
        self.clutter = nowhere if view.occluder is None else view.occluder
        if is_clutter is not None:
            asked = self.foreground & self.has_point & ~below
            self.clutter = self.clutter | _clutter(is_clutter, self.points, asked)
        self.excluded = self.clutter | below
        if view.depth is None:
            self.beyond = ~_convex_hull(grown(~self.foreground & self.has_point, -2))
        else:
            self.beyond = self.height > _TALL

    def surroundings(self) -> np.ndarray:
        """(H, W) the patches of one colour that reach in from `beyond` or from outside the image."""
        free = self.foreground & ~self.excluded
        border = np.ones_like(free) if self.view.depth is None else self.height > _LOW
        border[1:-1, 1:-1] = False
        # A patch that the image's border cuts is taken to go on for some way outside it.
        outside = self.beyond + np.float32(0.15 * min(free.shape)) * border
        clusters, found = _color_clusters(self.features, free & ~self.steps), free & self.beyond
        for cluster in range(1, clusters.max() + 1):
            members = clusters == cluster
            patches = cv2.connectedComponents(members.view(np.uint8), connectivity=4)[1][members]
            found[members] |= (np.bincount(patches, outside[members]) > 0.3 * np.bincount(patches))[patches]
        return found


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


def color_features(color: np.ndarray) -> np.ndarray:
    """(H, W, 3) 100 times the module's coordinates, from RGB bytes (H, W, 3)."""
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


def _contrasts(features: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """(H, W) for each of `_SHADOWS`, the Mahalanobis distance from the table in any shadow up to that depth.

    `weights` (H, W) say how likely each pixel is to be the table.
    """
    basis, kept = _monomials(weights.shape), _samples(weights) > 0
    if kept.sum() < 20:
        return [np.zeros(weights.shape, np.float32)] * len(_SHADOWS)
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
    chroma, unit, distances = a * a + b * b, float(whitening[0, 0]), []
    for shadow in _SHADOWS:
        shade = (-lightness).clip(0, shadow * unit)
        # A shadow is lit by what surrounds it, so a deep one is also tinted.
        tint = 1 + shade / (_SHADOWS[1] * unit)
        distances.append(np.sqrt(np.square(lightness + shade) + chroma / tint))
    return distances


def _color_clusters(features: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(H, W) each pixel's cluster by k-means, from 1; zero off `mask` (H, W). Shading counts for little."""
    clusters = np.zeros(mask.shape, np.uint8)
    if not mask.any():
        return clusters
    colors = cv2.GaussianBlur(features, (3, 3), 0)[mask] * np.array([0.2, 1, 1], np.float32)
    sample = subsample_evenly(colors, 600)
    centres, _ = kmeans(sample, subsample_evenly(sample, _CLUSTERS), thresh=0.02)
    clusters[mask] = 1 + vq(colors, centres, check_finite=False)[0]
    return clusters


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

"""The point tracker: follows surface points through RGB-D video.

In each frame, optical flow and depth give every visible point a 3D target. A deformation graph is fitted to
those targets, which smooths them and carries the hidden points along. The fit is then repeated with Cauchy
weights and three more kinds of target, which remove drift: points in free space go to the nearest surface,
points outside a mask go to its outline, and surface that no point covers attracts its nearest point.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from pliant.data.camera import pixel_values
from pliant.geometry.registration.deformation_graph import DeformationGraph, Targets, fill_gaps
from pliant.geometry.registration.robust import cauchy_weights
from pliant.geometry.sampling import subsample_randomly
from pliant.perception.image_features import ImageFeatures

# The most depth readings used per frame, which bounds the time.
_MAX_CLOUD = 12_000
# The graph's node spacing in point spacings. Raising it gives a smoother and faster fit.
_NODE_SPACINGS = 3.0
# Newly visible surface may bring the points up to this many times the number asked for.
_MAX_GROWTH = 2.0
# Frames between searches for newly visible surface.
_ADD_POINTS_EVERY = 3
# Surface between so many spacings from the nearest point is new. Farther off it is likely a mask error.
_NEW_FROM, _NEW_UP_TO = 1.6, 5.0

# These four are fractions of the distance to the cameras, with which a sensor's depth error grows.
_VISIBLE_TOLERANCE = 0.02  # the depth error up to which a point is reported as seen
_FLOW_TOLERANCE = 0.012  # the depth error up to which a point follows the flow at its pixel
_ROBUST_SCALE = 0.02  # the residual at which a target counts half
_MAX_DEPTH_JUMP = 0.05  # a larger change in one frame means that the flow has jumped to another surface

# Per frame, the reweightings, and the graph's iterations for each. More are slower and converge further.
_REWEIGHTINGS, _ITERATIONS = 3, 3
# The fraction of a Lucas-Kanade step towards its first descriptor that a point takes in each frame.
_DRIFT_CORRECTION = 0.8
# Pixels by which a point may lie outside a mask, and the weight of its pull beyond that.
_OUTLINE_TOLERANCE, _OUTLINE_WEIGHT = 0.5, 3.0


class Tracker:
    """Tracks about `count` points, sampled evenly on the object in the first frame's `features`.

    Attributes:
        points: (N, 3) m, hidden ones included. New ones are appended.
        seen: (N,) whether any camera sees each point in the latest frame.
        spacing: The distance in m between neighbouring points when they are sampled.
    """

    def __init__(self, features: Sequence[ImageFeatures], count: int) -> None:
        cloud = _merged_cloud(features)
        self._distance = float(
            np.median([np.median(each.depth[each.depth > 0]) for each in features if len(each.cloud)])
        )
        self.spacing = _spacing(cloud, count, self._distance / max(each.camera.K[0, 0] for each in features))
        self._graph = DeformationGraph(_NODE_SPACINGS * self.spacing)
        self._max_points = int(_MAX_GROWTH * count)
        self._features, self._frame = features, 0
        self.points = np.empty((0, 3))
        self.seen = np.empty(0, bool)
        self._descriptors = np.empty((0, 3), np.float32)
        self.add(fill_gaps(_without_outliers(cloud, self.spacing), self.spacing, self.points))
        self._update_visibility()

    def add(self, points: np.ndarray) -> np.ndarray:
        """Start tracking `points` (n, 3) m of the latest frame. Returns their indices."""
        if len(points):
            self._graph.add(points)
            self.points, self.seen = self._graph.points(), np.append(self.seen, np.ones(len(points), bool))
            self._descriptors = np.vstack([self._descriptors, np.full((len(points), 3), np.nan, np.float32)])
        return np.arange(len(self.points) - len(points), len(self.points))

    def step(self, features: Sequence[ImageFeatures], given: Sequence[Targets | None]) -> None:
        """Advance to the next frame. For each camera, `given` targets replace its optical flow."""
        flow = [
            supplied or self._flow_targets(old, new)
            for old, new, supplied in zip(self._features, features, given, strict=True)
        ]
        cloud, robust_scale = _merged_cloud(features), _ROBUST_SCALE * self._distance
        self._graph.solve(flow, _ITERATIONS)
        surface, samples = KDTree(cloud), subsample_randomly(cloud, len(self.points))
        for _ in range(_REWEIGHTINGS if len(cloud) else 0):
            self.points = self._graph.points()
            targets = [*flow, self._free_space_targets(features, surface), self._coverage_targets(samples)]
            targets += [self._outline_targets(each) for each in features if each.mask.any()]
            self._graph.solve([self._reweighted(each, robust_scale) for each in targets], _ITERATIONS)
        self.points, self._features, self._frame = self._graph.points(), features, self._frame + 1
        if self._frame % _ADD_POINTS_EVERY == 0 and len(cloud):
            self._add_new_surface(cloud)
        self._update_visibility()

    def _flow_targets(self, old: ImageFeatures, new: ImageFeatures) -> Targets:
        pixels, seen = old.sees(self.points, _FLOW_TOLERANCE * self._distance)
        indices = np.flatnonzero(seen)
        if not (len(indices) and new.mask.any()):
            return Targets(indices[:0], np.empty((0, 3)), np.empty(0))
        pixels, valid = old.follow(new, pixels[indices])
        # Chained flow drifts, so each point also moves towards a match of its first descriptor.
        pixels += _DRIFT_CORRECTION * new.nearer_match(pixels, self._descriptors[indices])
        lifted, on_object = new.lift(pixels)
        depth_jump = (lifted - self.points[indices]) @ new.camera.pose[:3, 2]
        valid &= on_object & (np.abs(depth_jump) < _MAX_DEPTH_JUMP * self._distance)
        return Targets(indices[valid], lifted[valid], np.ones(valid.sum()))

    def _free_space_targets(self, features: Sequence[ImageFeatures], surface: KDTree) -> Targets:
        """Points in front of a camera's depth reading are pulled to the nearest surface."""
        in_free_space = np.any(
            [each.sees_past(self.points, 0.5 * _FLOW_TOLERANCE * self._distance) for each in features], axis=0
        )
        indices = np.flatnonzero(in_free_space)
        return Targets(indices, surface.data[surface.query(self.points[indices])[1]], np.ones(len(indices)))

    def _outline_targets(self, image: ImageFeatures) -> Targets:
        """Visible points outside the mask go to its outline. Depth cannot tell a cloth from the table."""
        (pixels, depths), silhouette = image.camera.project(self.points), image.silhouette
        outside = silhouette.distances(pixels) - _OUTLINE_TOLERANCE
        # With a negative tolerance, this also holds for a point on the surface that the camera reads there.
        indices = np.flatnonzero(
            (outside > 0) & image.sees_past(self.points, -_FLOW_TOLERANCE * self._distance)
        )
        onto = pixels[indices] - outside[indices, None] * silhouette.normals(pixels[indices])
        return Targets(
            indices, image.camera.lift(onto, depths[indices]), np.full(len(indices), _OUTLINE_WEIGHT)
        )

    def _coverage_targets(self, samples: np.ndarray) -> Targets:
        """Uncovered surface pulls its nearest point, but only to within a spacing, so points do not slide."""
        distances, nearest = KDTree(self.points).query(samples)
        uncovered = distances > self.spacing
        indices, fraction = nearest[uncovered], 1 - self.spacing / distances[uncovered, None]
        positions = self.points[indices] + fraction * (samples[uncovered] - self.points[indices])
        return Targets(indices, positions, np.ones(len(indices)))

    def _reweighted(self, targets: Targets, robust_scale: float) -> Targets:
        residuals = targets.positions - self.points[targets.indices]
        weights = cauchy_weights(targets.weights, residuals, robust_scale)
        return Targets(targets.indices, targets.positions, weights)

    def _add_new_surface(self, cloud: np.ndarray) -> None:
        distances = KDTree(self.points).query(cloud, distance_upper_bound=_NEW_UP_TO * self.spacing)[0]
        uncovered = cloud[(distances > _NEW_FROM * self.spacing) & np.isfinite(distances)]
        samples = fill_gaps(_without_outliers(uncovered, self.spacing), self.spacing, self.points)
        self.add(samples[: max(0, self._max_points - len(self.points))])

    def _update_visibility(self) -> None:
        """Set `seen`, and store the descriptor of each point that is seen clearly for the first time."""
        self.seen = np.zeros(len(self.points), bool)
        for image in self._features:
            pixels, seen = image.sees(self.points, _VISIBLE_TOLERANCE * self._distance)
            first = seen & np.isnan(self._descriptors[:, 0]) & pixel_values(image.inner, pixels)
            self._descriptors[first] = image.looks(pixels[first])
            self.seen |= seen


def _merged_cloud(features: Sequence[ImageFeatures]) -> np.ndarray:
    return subsample_randomly(np.vstack([each.cloud for each in features]), _MAX_CLOUD)


def _without_outliers(cloud: np.ndarray, spacing: float) -> np.ndarray:
    """`cloud` (n, 3) m without isolated readings, which farthest-point sampling would pick first."""
    if len(cloud) < 5:
        return cloud[:0]
    return cloud[KDTree(cloud).query(cloud, [5])[0][:, 0] < 1.5 * spacing]


def _spacing(cloud: np.ndarray, count: int, pixel: float) -> float:
    """The spacing in m that gives about `count` points on `cloud`, but at least two pixels of `pixel` m."""
    spacing = 2 * pixel
    for _ in range(3):
        spacing = max(spacing * (len(fill_gaps(cloud, spacing, cloud[:0])) / count) ** 0.5, 2 * pixel)
    return spacing

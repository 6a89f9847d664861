"""Tracks each hand in depth as a gripper, placed at its fingertips and closed while it holds the object.

The tip is the mean of the hand's points that are nearest the object. That is noisy, so a complementary filter
combines it with the rigid motion T of the hand, fitted to optical flow:

    x <- T(x) + gain (tip - T(x))

The rotations of T accumulate into the gripper's orientation.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.geometry.sampling import subsample_randomly
from pliant.perception.grasp_detection import HandFrame, detect_grasps
from pliant.perception.image_features import ImageFeatures
from pliant.perception.masks.hands import first_hands
from pliant.perception.similarity import fit_similarity

# Metres at which the hand becomes near the object and ceases to be (hysteresis). A camera sees the back of
# the fingers, so a touch may leave a gap of their thickness.
_NEAR_GAP, _FAR_GAP = 0.027, 0.033
# Metres from the tip within which points give T. The arm beyond moves differently.
_HAND_LENGTH = 0.1
# Metres beyond the smallest gap within which points count as the fingertips.
_TIP_LENGTH = 0.02
# Points followed in each camera, which trades noise for time.
_SAMPLES = 400
# With fewer points, the hand counts as unseen.
_MIN_POINTS = 12
# The filter's gain per frame, far from the object and near it. A lower one is smoother, and drifts further.
_GAINS = (0.3, 0.1)
# A hand that is out of sight for longer has let go.
_MAX_UNSEEN_FRAMES = 10
# The object's points whose motion is compared with the hand's. Their mean is less noisy than one.
_PATCH_POINTS = 12


class Hands:
    """A `HandTracker` for each hand with its own `clicks` in the first camera, or else for the occluder."""

    def __init__(self, clicks: Sequence[Sequence[float]]) -> None:
        self._clicks = clicks
        self._trackers: list[HandTracker] = []
        # Where each hand was last seen. A pixel of the occluder belongs to the nearest.
        self._clouds: list[np.ndarray] = []

    def step(self, views: Sequence[View], object_points: np.ndarray) -> None:
        """Advance one frame, given the object's points (n, 3) m."""
        if not self._trackers:
            first = views[0]
            assert first.depth is not None
            masks = (
                first_hands(first.occluder, self._clicks)
                if self._clicks and first.occluder is not None
                else []
            )
            self._clouds = [cloud for mask in masks if len(cloud := first.camera.cloud(first.depth, mask))]
            self._trackers = [HandTracker() for _ in range(max(1, len(self._clouds)))]
        owners = [self._owners(view) for view in views]
        for index, tracker in enumerate(self._trackers):
            # Here the roles are swapped, and the object is the occluder.
            features = [
                ImageFeatures(replace(view, occluder=view.mask), owner == index)
                for view, owner in zip(views, owners, strict=True)
            ]
            tracker.step(features, object_points)
            if self._clouds and len(cloud := np.vstack([each.cloud for each in features])) >= _MIN_POINTS:
                self._clouds[index] = cloud

    def actions(self, time: np.ndarray) -> dict[str, np.ndarray]:
        """An episode's gripper keys, for steps at `time` (T,) s; none if no hand was ever seen."""
        seen = [keys for tracker in self._trackers if (keys := tracker.actions(time))]
        stacked = {key: np.concatenate([keys[key] for keys in seen], 1) for key in (seen[0] if seen else ())}
        return stacked and stacked | {"gripper_time": time}

    def _owners(self, view: View) -> np.ndarray:
        """(H, W) the index of the hand at each pixel, or -1."""
        owners = np.full(view.color.shape[:2], -1, np.int8)
        if view.occluder is None or view.depth is None:
            return owners
        owners[view.occluder] = 0
        if len(self._clouds) > 1:
            points = view.camera.cloud(view.depth, view.occluder)
            gaps = [KDTree(subsample_randomly(cloud, _SAMPLES)).query(points)[0] for cloud in self._clouds]
            owners[view.occluder] = -1
            owners[view.occluder & (view.depth > 0)] = np.argmin(gaps, axis=0)
        return owners


class HandTracker:
    """Tracks a hand from frame to frame. Grasps are detected afterwards, from all frames together."""

    def __init__(self) -> None:
        self._previous: Sequence[ImageFeatures] = ()
        self._position: np.ndarray | None = None
        self._rotation, self._is_near, self._unseen = Rotation.identity(), False, 0
        self._travel, self._gap, self._patch = np.zeros(3), np.inf, np.empty(0, np.int64)
        self._poses: list[np.ndarray] = []
        self._frames: list[HandFrame] = []

    def step(self, features: Sequence[ImageFeatures], object_points: np.ndarray) -> None:
        """Advance one frame, given each camera's `features` of the hand and `object_points` (n, 3) m."""
        cloud = subsample_randomly(np.vstack([image.cloud for image in features]), 8 * _SAMPLES)
        if len(cloud) < _MIN_POINTS:
            self._unseen, self._previous = self._unseen + 1, ()
            self._is_near &= self._unseen <= _MAX_UNSEEN_FRAMES
            self._poses.append(np.full(7, np.nan))
        else:
            self._poses.append(self._observe(features, cloud, object_points))
        patch = self._patch if self._is_near else self._patch[:0]
        self._frames.append(HandFrame(self._travel, self._gap, patch, object_points.astype(np.float32)))

    def actions(self, time: np.ndarray) -> dict[str, np.ndarray]:
        """The keys of one gripper, for steps at `time` (T,) s; none if the hand was never seen."""
        poses = np.array(self._poses)[:, None]
        if np.isnan(poses).all():
            return {}
        return {
            "gripper_position": poses[..., :3],
            "gripper_rotation": poses[..., 3:],
            "gripper_closed": detect_grasps(self._frames, time)[:, None],
        }

    def _observe(
        self, features: Sequence[ImageFeatures], cloud: np.ndarray, object_points: np.ndarray
    ) -> np.ndarray:
        """Update the filter from the hand's `cloud` (n, 3) m. Returns (7,): position and quaternion."""
        gaps = KDTree(object_points).query(cloud)[0]
        # Not the very smallest gap, which may be a stray reading.
        self._gap = float(np.sort(gaps)[_MIN_POINTS // 2])
        fingers = cloud[gaps <= self._gap + _TIP_LENGTH]
        self._patch = np.argsort(KDTree(fingers).query(object_points)[0])[:_PATCH_POINTS]
        tip, predicted = fingers.mean(0), self._predict_tip(features)
        if self._position is not None:
            # The travel leaves out the filter's correction, which only slides the tip along the hand.
            self._travel = self._travel + (tip if predicted is None else predicted) - self._position
        self._position = tip if predicted is None else predicted + _GAINS[self._is_near] * (tip - predicted)
        self._is_near = self._gap < (_FAR_GAP if self._is_near else _NEAR_GAP)
        self._previous, self._unseen = features, 0
        return np.append(self._position, self._rotation.as_quat(scalar_first=True))

    def _predict_tip(self, features: Sequence[ImageFeatures]) -> np.ndarray | None:
        """Fit T, apply it to the orientation, and return T(x) (3,) m; None if it cannot be fitted."""
        if self._position is None:
            return None
        before, after = [np.empty((0, 3))], [np.empty((0, 3))]
        for old, new in zip(self._previous, features, strict=False):
            near = subsample_randomly(
                old.cloud[np.linalg.norm(old.cloud - self._position, axis=1) < _HAND_LENGTH], _SAMPLES
            )
            if len(near) and new.mask.any():
                pixels, is_reliable = old.follow(new, old.camera.project(near)[0])
                lifted, on_hand = new.lift(pixels)
                before.append(near[is_reliable & on_hand])
                after.append(lifted[is_reliable & on_hand])
        if sum(map(len, before)) < _MIN_POINTS:
            return None
        try:
            motion = fit_similarity(np.vstack(before), np.vstack(after), scale=False)
        except InputError:  # They lie on one line.
            return None
        self._rotation = Rotation.from_matrix(motion.rotation) * self._rotation
        return motion(self._position)

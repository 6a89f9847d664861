"""A hand as one gripper: at the place where it is nearest the object, and closed while it touches."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_closing, binary_opening
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pliant.data.sampling import scatter
from pliant.errors import InputError
from pliant.perception.sight import Sight
from pliant.perception.similarity import fit_similarity

# Metres. A camera sees the back of the fingers, so a touch leaves a gap of their thickness.
_TOUCHES, _LETS_GO = 0.027, 0.033
# Metres. Only the hand this near its tip gives its motion, since the arm moves otherwise.
_HAND_LENGTH = 0.1
_TIP_LENGTH = 0.02
_SAMPLES, _FEWEST = 400, 12
# In each frame, the share of the way from where flow puts the tip to where it is seen, when open and when
# closed.
_CORRECTION = (0.3, 0.1)
# Frames. A touch or a release that is shorter is noise.
_SHORTEST = 3
# Frames. A hand that is out of sight for longer has let go.
_LONGEST_UNSEEN = 10


class HandTracker:
    def __init__(self) -> None:
        self._sights: Sequence[Sight] = ()
        self._position: np.ndarray | None = None
        self._rotation, self._closed, self._unseen = Rotation.identity(), False, 0
        self._samples: list[tuple[np.ndarray, np.ndarray, bool]] = []

    def step(self, sights: Sequence[Sight], body: np.ndarray) -> None:
        """To the next frame, given `sights` of the hand and the object's points `body` (n, 3) m."""
        cloud = scatter(np.vstack([each.cloud for each in sights]), 8 * _SAMPLES)
        if len(cloud) < _FEWEST:
            self._unseen += 1
            self._closed &= self._unseen <= _LONGEST_UNSEEN
            self._samples.append((np.full(3, np.nan), np.full(4, np.nan), self._closed))
            self._sights = ()
            return
        self._unseen = 0
        gaps = KDTree(body).query(cloud)[0]
        gap = np.sort(gaps)[_FEWEST // 2]
        tip = cloud[gaps <= gap + _TIP_LENGTH].mean(0)
        moved = self._follow(sights)
        self._position = tip if moved is None else moved + _CORRECTION[self._closed] * (tip - moved)
        self._closed, self._sights = bool(gap < (_LETS_GO if self._closed else _TOUCHES)), sights
        self._samples.append((self._position, self._rotation.as_quat(scalar_first=True), self._closed))

    def actions(self) -> dict[str, np.ndarray]:
        """An episode's gripper keys, with a sample for each step; none if the hand was never seen."""
        position, rotation, closed = map(np.array, zip(*self._samples, strict=True))
        if np.isnan(position).all():
            return {}
        padded, stretch = np.pad(closed, _SHORTEST, "edge"), np.ones(_SHORTEST)
        closed = binary_opening(binary_closing(padded, stretch), stretch)[_SHORTEST:-_SHORTEST]
        return {
            "gripper_position": position[:, None],
            "gripper_rotation": rotation[:, None],
            "gripper_closed": closed[:, None],
        }

    def _follow(self, sights: Sequence[Sight]) -> np.ndarray | None:
        """Turn with the hand, and return where its motion takes the tip."""
        if self._position is None:
            return None
        before, after = [np.empty((0, 3))], [np.empty((0, 3))]
        for old, new in zip(self._sights, sights, strict=False):
            near = scatter(
                old.cloud[np.linalg.norm(old.cloud - self._position, axis=1) < _HAND_LENGTH], _SAMPLES
            )
            if len(near) and new.mask.any():
                pixels, sound = old.follow(new, old.camera.project(near)[0])
                places, on_hand = new.lift(pixels)
                before.append(near[sound & on_hand])
                after.append(places[sound & on_hand])
        if sum(map(len, before)) < _FEWEST:
            return None
        try:
            motion = fit_similarity(np.vstack(before), np.vstack(after), scale=False)
        except InputError:  # They lie on one line.
            return None
        self._rotation = Rotation.from_matrix(motion.rotation) * self._rotation
        return motion(self._position)

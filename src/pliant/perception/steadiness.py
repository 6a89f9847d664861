"""The motion of a camera that should be fixed, as a homography of the background from the first frame."""

import cv2
import numpy as np

from pliant.data.capture.reader import Capture, View
from pliant.errors import InputError
from pliant.perception.flow_tracks import corners_in, follow
from pliant.perception.images import grown

# Corners are taken from each cell of a grid, so that a patterned object cannot outvote a plain background.
_GRID, _CORNERS_PER_CELL = 8, 3
# With fewer corners that agree, the motion cannot be told.
_MIN_CORNERS = 12
# Pixels by which a corner of the background may miss the homography.
_TOLERANCE = 1.0
# Of the image's longer side: how far the background may move in a capture, which is used as it is.
_MAX_SHIFT = 0.01
# The object has left once this share of its corners has, and it must have had so many.
_LEFT_SHARE, _MIN_OBJECT_CORNERS = 0.6, 10
# Of the image's longer side. A corner that is lost this near to the border has left.
_BORDER = 0.05


class BackgroundMotion:
    """Follows the corners of a first `color` image (H, W, 3), except on its `moving` pixels (H, W).

    Attributes:
        homography: (3, 3) from the first frame's pixels to those of the latest.
        shift: Pixels, the median distance that it moves the corners.
    """

    def __init__(self, color: np.ndarray, moving: np.ndarray | None = None) -> None:
        self._first = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
        height, width = self._first.shape
        corners = []
        for row, column in np.ndindex(_GRID, _GRID):
            cell = np.zeros((height, width), bool)
            cell[
                row * height // _GRID : (row + 1) * height // _GRID,
                column * width // _GRID : (column + 1) * width // _GRID,
            ] = True
            corners.append(
                corners_in(self._first, cell if moving is None else cell & ~moving, _CORNERS_PER_CELL)
            )
        self._corners, self.homography, self.shift = np.vstack(corners), np.eye(3), 0.0

    def step(self, color: np.ndarray) -> None:
        """Match a later image with the first, so that no error builds up. Too few matches change nothing."""
        if len(self._corners) < _MIN_CORNERS:
            return
        grey = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
        moved, is_found = follow(self._first, grey, self._corners, self._mapped())
        if is_found.sum() < _MIN_CORNERS:
            return
        starts, ends = self._corners[is_found], moved[is_found]
        # A homography has enough freedom to follow a few moving corners and some still ones at once.
        if np.mean(np.linalg.norm(ends - starts, axis=1) < _TOLERANCE / 2) > 0.5:
            self.homography, self.shift = np.eye(3), 0.0
            return
        homography, inliers = cv2.findHomography(starts, ends, cv2.RANSAC, _TOLERANCE)
        if homography is not None and inliers.sum() >= _MIN_CORNERS:
            self.homography = homography
            self.shift = float(np.median(np.linalg.norm(self._mapped() - self._corners, axis=1)))

    def _mapped(self) -> np.ndarray:
        return cv2.perspectiveTransform(self._corners[None], self.homography)[0]


def require_steady(capture: Capture, first: View) -> None:
    """Refuse a first camera that moves, or whose view the object leaves. It is much quicker than masking.

    `first` is that camera's first view with its masks, at any size.
    """
    assert first.mask is not None
    moving = grown(first.mask if first.occluder is None else first.mask | first.occluder, 8)
    background, grey = BackgroundMotion(first.color, moving), cv2.cvtColor(first.color, cv2.COLOR_RGB2GRAY)
    pixels = corners_in(grey, first.mask, 60)
    count, left, size = len(pixels), 0, np.array(first.camera.size)
    for frame in range(1, len(capture)):
        where = f"{capture.label}: camera {first.camera.name!r}, frame {frame}"
        color = cv2.resize(capture.view(frame, 0).color, first.camera.size, interpolation=cv2.INTER_AREA)
        if frame % 3 == 0:
            background.step(color)
        if background.shift > _MAX_SHIFT * max(first.camera.size):
            raise InputError(
                f"{where}: the camera has moved, and a capture's is fixed. Prop it up or use a tripod. If it "
                "only shakes a little, give the video file itself, which is then stabilised."
            )
        previous, grey = grey, cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
        moved, is_found = follow(previous, grey, pixels)
        at_border = np.minimum(pixels, size - pixels).min(1) < _BORDER * size.max()
        left += int((at_border & ~is_found).sum())
        pixels = moved[is_found]
        if count >= _MIN_OBJECT_CORNERS and left >= _LEFT_SHARE * count and len(capture.cameras) == 1:
            raise InputError(
                f"{where}: the object leaves the image. Move the camera back, or cut the video before that."
            )

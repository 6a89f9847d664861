"""2D tracks by pyramidal Lucas-Kanade, on the corners that a mask shows (Shi and Tomasi, 1994)."""

from typing import NamedTuple

import cv2
import numpy as np

from pliant.data.camera import pixel_values
from pliant.data.capture.reader import View
from pliant.perception.images import bounds, grown

_MAX_TRACKS = 100
# Frames between searches for new corners, and the pixels between two corners.
_SEED_EVERY, _SPACING = 5, 10
# The least eigenvalue of a corner, as OpenCV scales it. Noise and soft shadows on a plain cloth have less.
_MIN_CORNERNESS = 2e-4
# Pixels by which following a point forward and then back may miss its start.
_MAX_ROUND_TRIP_ERROR = 0.5
_WINDOW = 13


class TrackedPixels(NamedTuple):
    """The tracks that are alive in one frame: their numbers `ids` (n,), and their `pixels` (n, 2)."""

    ids: np.ndarray
    pixels: np.ndarray


def follow(
    before: np.ndarray, after: np.ndarray, pixels: np.ndarray, guesses: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Where `pixels` (n, 2) of one grey image are in the next, and which (n,) pass the round trip."""
    if not len(pixels):
        return pixels, np.zeros(0, bool)

    def flow(first: np.ndarray, second: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple:
        ends, found, _ = cv2.calcOpticalFlowPyrLK(
            first,
            second,
            starts.astype(np.float32),
            ends.astype(np.float32),
            winSize=(_WINDOW, _WINDOW),
            maxLevel=3,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        return ends.reshape(-1, 2).astype(np.float64), found.ravel() > 0

    guesses = pixels if guesses is None else guesses
    moved, forward = flow(before, after, pixels, guesses)
    back, backward = flow(after, before, moved, moved + pixels - guesses)
    return moved, forward & backward & (np.linalg.norm(back - pixels, axis=1) < _MAX_ROUND_TRIP_ERROR)


def corners_in(grey: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
    """At most `count` corners (n, 2) of a `grey` image among its `allowed` pixels (H, W), the best first."""
    if count <= 0 or not allowed.any():
        return np.empty((0, 2))
    box = bounds(allowed, 4)
    strong = allowed[box] & (cv2.cornerMinEigenVal(grey[box], 5) > _MIN_CORNERNESS)
    found = cv2.goodFeaturesToTrack(grey[box], count, 1e-3, _SPACING, mask=strong.view(np.uint8), blockSize=5)
    return (
        np.empty((0, 2)) if found is None else found.reshape(-1, 2) + np.array([box[1].start, box[0].start])
    )


class FlowTracker:
    """Follows corners on the object through one camera's views. A track ends when it is lost or hidden.

    Attributes:
        frames: The tracks in each frame so far.
        count: How many there have been.
    """

    def __init__(self) -> None:
        self.frames: list[TrackedPixels] = []
        self.count = 0
        self._grey: np.ndarray = np.empty((0, 0))

    def step(self, view: View) -> None:
        assert view.mask is not None
        previous, self._grey = self._grey, cv2.cvtColor(view.color, cv2.COLOR_RGB2GRAY)
        ids, pixels = self.frames[-1] if self.frames else (np.empty(0, np.int64), np.empty((0, 2)))
        # An occluder's edge would drag the tracks along.
        clear = view.mask if view.occluder is None else view.mask & ~grown(view.occluder, _WINDOW // 2)
        pixels, is_found = follow(previous, self._grey, pixels)
        is_kept = is_found & pixel_values(clear, pixels)
        ids, pixels = ids[is_kept], pixels[is_kept]
        if len(self.frames) % _SEED_EVERY == 0:
            # A corner on the outline may be no fixed point of the surface.
            free = (clear & grown(view.mask, -3)).astype(np.uint8)
            for pixel in pixels.round().astype(int).tolist():
                cv2.circle(free, pixel, _SPACING, 0, -1)
            new = corners_in(self._grey, free > 0, _MAX_TRACKS - len(ids))
            ids, pixels = np.append(ids, self.count + np.arange(len(new))), np.vstack([pixels, new])
            self.count += len(new)
        self.frames.append(TrackedPixels(ids, pixels))

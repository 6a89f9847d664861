"""What the tracker measures in colour video: silhouettes, 2D tracks, and the hands' fingertips."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from pliant.data.capture.reader import View
from pliant.perception.fingertips import Fingertip, FingertipTracker
from pliant.perception.flow_tracks import FlowTracker
from pliant.perception.masks.hands import HandSplitter
from pliant.perception.masks.packing import PackedMasks
from pliant.perception.silhouette import Silhouette

# Frames whose silhouettes stay unpacked. A move of a few seconds compares fewer.
_UNPACKED_FRAMES = 64


class ImageEvidence:
    """The measurements of the frames that were added so far. Hands are followed in the first camera.

    Args:
        views: The first frame, which is not yet added.
        hands: The clicks on the hands, which may be none. None if the occluder is not the action.
        pixel_width: The metres that one pixel of the first camera spans at the object.
    """

    def __init__(
        self, views: Sequence[View], hands: Sequence[Sequence[float]] | None, pixel_width: float
    ) -> None:
        self._first = views
        self.cameras = [view.camera for view in views]
        self.tracks = [FlowTracker() for _ in views]
        self._masks: list[list[PackedMasks]] = []
        self._splitter = None if hands is None or views[0].occluder is None else HandSplitter(hands)
        count = (
            len(self._splitter(views[0].occluder)) if self._splitter and views[0].occluder is not None else 0
        )
        self._fingertips = [FingertipTracker(pixel_width) for _ in range(count)]
        self.silhouettes = lru_cache(_UNPACKED_FRAMES)(self._silhouettes)

    def add(self, views: Sequence[View]) -> None:
        self._masks.append([PackedMasks.of(view) for view in views])
        for tracker, view in zip(self.tracks, views, strict=True):
            tracker.step(view)
        if self._splitter and self._fingertips:
            occluder = views[0].occluder
            occluder = np.zeros(views[0].color.shape[:2], bool) if occluder is None else occluder
            for fingertip, hand in zip(self._fingertips, self._splitter(occluder), strict=True):
                fingertip.step(replace(views[0], occluder=occluder), hand)

    def fingertips(self, time: np.ndarray) -> list[Fingertip]:
        """Of the hands, in the first frames, which are at `time` (T,) s."""
        return [found for tracker in self._fingertips if (found := tracker.result(time))]

    def _silhouettes(self, frame: int) -> list[Silhouette]:
        return [
            Silhouette(masks.onto(view)) for masks, view in zip(self._masks[frame], self._first, strict=True)
        ]

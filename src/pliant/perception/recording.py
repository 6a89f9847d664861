"""A capture together with its tracks."""

import os
import zlib
from typing import Any

import numpy as np

from pliant.data.capture.reader import Capture, View, load_capture
from pliant.data.episode import Episode
from pliant.perception.tracking import track

_MASKS = ("mask", "occluder")


class Recording:
    """Tracks `capture` with the `options` of `track`, and keeps the masks, which can be dear to make again.

    Attributes:
        episode: The tracks.
        capture: Its cameras with depth, with the poses that were used.
    """

    def __init__(self, capture: Capture | str | os.PathLike[str], **options: Any) -> None:
        self.capture = capture if isinstance(capture, Capture) else load_capture(capture)
        self._masks: list[list[dict[str, bytes]]] = []
        self.episode: Episode = track(self.capture, **options, watch=self._keep)

    def views(self, frame: int) -> list[View]:
        """Of one of the episode's frames, with masks."""
        return [
            View(
                view.camera,
                view.color,
                view.depth,
                **{kind: _unpacked(data, view) for kind, data in own.items()},
            )
            for view, own in zip(self.capture.views(frame), self._masks[frame], strict=True)
        ]

    def _keep(self, views: list[View]) -> None:
        if not self._masks:
            self.capture = self.capture.with_cameras([view.camera for view in views])
        self._masks.append([_packed(view) for view in views])


def _packed(view: View) -> dict[str, bytes]:
    masks = {kind: mask for kind in _MASKS if (mask := getattr(view, kind)) is not None}
    return {kind: zlib.compress(np.packbits(mask).tobytes(), 1) for kind, mask in masks.items()}


def _unpacked(data: bytes, view: View) -> np.ndarray:
    width, height = view.camera.size
    bits = np.unpackbits(np.frombuffer(zlib.decompress(data), np.uint8), count=width * height)
    return bits.reshape(height, width).view(bool)

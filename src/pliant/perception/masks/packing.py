"""A view's masks, compressed, so that those of a long capture fit in memory."""

import zlib
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from pliant.data.capture.reader import View


class PackedMasks(NamedTuple):
    """The `View`'s masks of the same names. One that it lacks is empty."""

    mask: bytes
    occluder: bytes

    @classmethod
    def of(cls, view: View) -> Self:
        masks = view.mask, view.occluder
        return cls(
            *(b"" if mask is None else zlib.compress(np.packbits(mask).tobytes(), 1) for mask in masks)
        )

    def onto(self, view: View) -> View:
        """`view` with these masks."""
        width, height = view.camera.size

        def unpacked(data: bytes) -> np.ndarray:
            bits = np.unpackbits(np.frombuffer(zlib.decompress(data), np.uint8), count=width * height)
            return bits.reshape(height, width).view(bool)

        mask, occluder = (unpacked(data) if data else None for data in self)
        return replace(view, mask=mask, occluder=occluder)

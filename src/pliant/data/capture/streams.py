"""One camera's images of one kind: numbered files, or a video."""

import re
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image

from pliant.errors import InputError

_SUFFIXES = (".png", ".jpg", ".jpeg")
_FRAME_NUMBER = re.compile(r"(\d+)\D*$")


class ImageFolder:
    """A folder of images whose names end in their frame number, padded or not.

    Attributes:
        paths: By frame number.
    """

    def __init__(self, label: str, folder: Path, size: tuple[int, int]) -> None:
        self._label, self._size = label, size
        self.paths: dict[int, Path] = {}
        for path in sorted(folder.iterdir()):
            if path.suffix.lower() not in _SUFFIXES or path.name.startswith("."):
                continue
            if not (number := _FRAME_NUMBER.search(path.stem)):
                raise InputError(f"{label}: {path} has no frame number. Name it like 000000{path.suffix}.")
            if (other := self.paths.setdefault(int(number[1]), path)) != path:
                raise InputError(f"{label}, frame {int(number[1])}: is both {other} and {path}. Keep one.")

    def read(self, number: int, kind: str) -> np.ndarray:
        """Read colour as (H, W, 3) RGB bytes, depth as (H, W) sensor units, and masks as (H, W) booleans."""
        where, path = f"{self._label}, frame {number}", self.paths[number]
        try:
            with Image.open(path, formats=["PNG", "JPEG"]) as image:
                _require_size(f"{where}: {path}", image.size, self._size)
                if kind == "color":
                    return _colour(image)
                if kind != "depth":
                    return _mask(image)
                if not image.mode.startswith("I"):
                    raise InputError(
                        f"{where}: {path} has 8 bits or several channels (mode {image.mode}), so it is a "
                        "picture of depth. Save the sensor's own values, as a 16-bit grey PNG."
                    )
                return np.asarray(image)
        except InputError:
            raise
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{where}: {path} cannot be read as PNG or JPEG ({error}).") from error


class VideoFile:
    """An MP4 file. Frames are decoded in order, so reading an earlier one starts again from the first."""

    def __init__(self, label: str, path: Path, size: tuple[int, int]) -> None:
        self._label, self.path, self._size = label, path, size
        self._frames: Iterator[av.VideoFrame] | None = None
        self._next = 0
        self._last: np.ndarray = np.empty((0, 0, 3))
        try:
            with self._open() as container:
                self.count = sum(
                    packet.size > 0 and not packet.is_discard for packet in container.demux(video=0)
                )
        except (av.FFmpegError, IndexError, OSError) as error:
            raise InputError(f"{label}: {path} cannot be read as an MP4 video ({error}).") from error

    def read(self, number: int) -> np.ndarray:
        """Decode one frame as (H, W, 3) RGB bytes."""
        if self._frames is not None and number == self._next - 1:
            return self._last.copy()
        if self._frames is None or number < self._next:
            self._frames, self._next = self._decode(), 0
        try:
            while self._next <= number:
                frame, self._next = next(self._frames), self._next + 1
        except (av.FFmpegError, StopIteration) as error:
            self._frames = None
            raise InputError(f"{self._label}, frame {self._next}: {self.path} is damaged there.") from error
        if (frame.width, frame.height) != self._size:
            self._frames = None
            _require_size(
                f"{self._label}, frame {number}: {self.path}", (frame.width, frame.height), self._size
            )
        self._last = frame.to_ndarray(format="rgb24")
        return self._last.copy()

    def __getstate__(self) -> dict[str, object]:
        """A decoder cannot be pickled, so a copy starts its own."""
        return vars(self) | {"_frames": None}

    def _open(self) -> av.container.InputContainer:
        # With the format named, a playlist in disguise cannot make FFmpeg open other files or hosts.
        return av.open(str(self.path.absolute()), format="mp4")

    def _decode(self) -> Iterator[av.VideoFrame]:
        with self._open() as container:
            yield from container.decode(video=0)


def _require_size(where: str, actual: tuple[int, int], size: tuple[int, int]) -> None:
    if actual != size:
        raise InputError(
            f"{where} is {actual[0]} x {actual[1]}, and the camera's `size` and `K` are for {size[0]} x "
            f"{size[1]}. All of a camera's images must have that size, with depth registered to colour."
        )


def _colour(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):
        return (np.asarray(image)[..., None] >> 8).astype(np.uint8).repeat(3, -1)
    return np.asarray(image.convert("RGB"))


def _mask(image: Image.Image) -> np.ndarray:
    """(H, W) true where the image is opaque, or with no transparency, where it is not zero.

    A JPEG rings at edges, so it is thresholded at half its range.
    """
    values = np.asarray(image.convert("RGB")).max(-1) if len(image.getbands()) > 1 else np.asarray(image)
    if "A" in image.getbands() and not (opaque := np.asarray(image.getchannel("A")) > 127).all():
        return opaque
    return values > (127 if image.format == "JPEG" else 0)

"""A video file as a phone writes it: rotated by a flag, of any size, and with a frame rate that may vary."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from pliant._util.text import require_file
from pliant.errors import InputError

# The last three are not read, but get advice on video, and not on episodes.
SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")
# Seconds. Frames that follow sooner are dropped, which brings 60 frames a second and more down to about 30.
_MIN_INTERVAL = 1 / 40


def is_video_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in SUFFIXES and not os.path.isdir(path)  # noqa: PTH112, it never raises


class PlainVideo:
    """An MP4 or QuickTime file.

    Attributes:
        label: Its path as given, for messages.
        first: (H, W, 3) its first frame in RGB bytes, upright and at full size, as a player shows it.
        seconds: Its duration by its header; zero if that does not say.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        require_file(path)
        self.path, self.label = Path(path), os.fspath(path)
        with self._opened() as container:
            self.seconds = (container.duration or 0) / av.time_base
            if (first := next(container.decode(video=0), None)) is None:
                raise InputError(f"{self.label}: has no frames.")
            self._axes = _display_axes(first)
            self.first = self._upright(first.to_ndarray(format="rgb24"))

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height of `first`."""
        return self.first.shape[1], self.first.shape[0]

    def frames(self, longer_side: float = np.inf) -> Iterator[tuple[float, np.ndarray]]:
        """Seconds from the first frame, and the upright image (H, W, 3), reduced to that many pixels."""
        start, last = None, -np.inf
        with self._opened() as container:
            container.streams.video[0].thread_type = "AUTO"
            for frame in container.decode(video=0):
                if frame.time is None or frame.time - last < _MIN_INTERVAL:
                    continue
                start, last = frame.time if start is None else start, frame.time
                scale = longer_side / max(frame.width, frame.height)
                # Sizes are even, as the codec of the converted video needs.
                size = (
                    [2 * round(min(scale, 1) * side / 2) for side in (frame.width, frame.height)]
                    if scale < np.inf
                    else [None, None]
                )
                image = frame.reformat(size[0], size[1], "rgb24", interpolation="AREA").to_ndarray()
                yield frame.time - start, self._upright(image)

    def _upright(self, image: np.ndarray) -> np.ndarray:
        if self._axes[0, 1]:
            image = image.swapaxes(0, 1)
        right, down = self._axes.sum(0)
        return np.ascontiguousarray(image[:: down or 1, :: right or 1])

    @contextmanager
    def _opened(self) -> Iterator[av.container.InputContainer]:
        try:
            if _is_cut_short(self.path):
                raise InputError(f"{self.label}: the file is cut short. Copy it from the phone again.")
            # With the format named, a playlist in disguise cannot make FFmpeg open other files or hosts.
            with av.open(str(self.path.absolute()), format="mp4") as container:
                yield container
        except (av.FFmpegError, IndexError, OSError) as error:
            reason = getattr(error, "strerror", None) or "it has no video stream"
            raise InputError(
                f"{self.label}: cannot be read as an MP4 or QuickTime video ({reason}). Give the file "
                "as the phone wrote it, or convert it to an MP4 in H.264."
            ) from error


def _display_axes(frame: av.VideoFrame) -> np.ndarray:
    """(2, 2) of 0 and +-1, where a player points the stored x and y. A selfie may be mirrored."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    axes = np.eye(2) if matrix is None else np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]
    return (np.sign(axes) * (np.abs(axes) > np.abs(axes[:, ::-1]))).astype(int)


def _is_cut_short(path: Path) -> bool:
    """Whether the box with the frames ends past the file's end. FFmpeg would stop there without an error."""
    with path.open("rb") as file:
        start = 0
        while len(header := file.read(16)) == 16:
            size, kind, long_size = struct.unpack(">I4sQ", header)
            size = long_size if size == 1 else size
            start += size
            if size < 8 or start > path.stat().st_size:
                return size >= 8 and kind == b"mdat"
            file.seek(start)
    return False

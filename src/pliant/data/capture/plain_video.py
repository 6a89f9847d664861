"""A video file as a phone writes it: rotated by a flag, of any size, and with a frame rate that may vary."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from pliant._util.text import require_file
from pliant.errors import InputError

SUFFIXES = (".mp4", ".mov", ".m4v")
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
        if (first := next(self.frames(), None)) is None:
            raise InputError(f"{self.label}: has no frames.")
        self.first = first[1]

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
                yield frame.time - start, np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))

    @contextmanager
    def _opened(self) -> Iterator[av.container.InputContainer]:
        try:
            # With the format named, a playlist in disguise cannot make FFmpeg open other files or hosts.
            with av.open(str(self.path.absolute()), format="mp4") as container:
                yield container
        except (av.FFmpegError, IndexError, OSError) as error:
            raise InputError(
                f"{self.label}: cannot be read as an MP4 or QuickTime video ({error})."
            ) from error

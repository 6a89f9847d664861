"""Writes videos frame by frame, whole or not at all."""

import os
from collections.abc import Iterable
from fractions import Fraction
from typing import BinaryIO

import av
import numpy as np
from PIL import Image

from pliant._util.atomic import write_atomically


def write_animation(path: str | os.PathLike[str], images: Iterable[np.ndarray], fps: float) -> None:
    """A WebP that loops, of `images` (H, W, 3) in RGB bytes. Unlike a video, it plays inside Markdown."""
    first, *others = map(Image.fromarray, images)
    with write_atomically(path) as file:
        first.save(file, "WEBP", save_all=True, append_images=others, duration=round(1000 / fps), quality=50)


def frame_rate(time: np.ndarray) -> float:
    """Frames per second that a player can show, for frames at `time` (T,) s."""
    return float(np.clip(1 / np.median(np.diff(time)), 1, 240)) if len(time) > 1 else 1.0


def write_video(
    path: str | os.PathLike[str], images: Iterable[np.ndarray], fps: float, **options: str
) -> None:
    """An H.264 MP4 of `images` (H, W, 3) in RGB bytes, with x264's `options`. Odd sizes are padded by one."""
    with write_atomically(path) as file:
        encode_video(file, images, fps, **options)


def encode_video(file: BinaryIO, images: Iterable[np.ndarray], fps: float, **options: str) -> None:
    """As `write_video`, into an open `file`."""
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", rate=Fraction(fps).limit_denominator(1001) or Fraction(1))
        stream.pix_fmt, stream.options = "yuv420p", {"crf": "18", "preset": "veryfast", **options}
        for index, image in enumerate(images):
            even = np.pad(image, ((0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)), "edge")
            if not index:
                stream.height, stream.width = even.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))
        container.mux(stream.encode())

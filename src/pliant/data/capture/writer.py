"""Writes captures and videos frame by frame, whole or not at all."""

import os
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from pliant.data.atomic import write_atomically
from pliant.data.camera import Camera
from pliant.data.capture import manifest
from pliant.data.capture.reader import ACTIONS, KINDS, View


def write_capture(
    folder: Path,
    cameras: Sequence[Camera],
    fps: float,
    frames: Iterable[Sequence[View]],
    actions: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Fill a new `folder`.

    Its `capture.json` comes last, so a folder that was left half written is no capture.
    """
    for frame, views in enumerate(frames):
        for view in views:
            for kind in KINDS:
                if (image := getattr(view, kind)) is not None:
                    if kind == "depth":
                        image = (image / view.camera.depth_scale).round().clip(0, 65535).astype(np.uint16)
                    (folder / view.camera.name / kind).mkdir(parents=True, exist_ok=True)
                    Image.fromarray(image).save(
                        folder / view.camera.name / kind / f"{frame:06d}.png", compress_level=1
                    )
    if actions:
        np.savez(folder / ACTIONS, allow_pickle=False, **actions)
    write_manifest(folder / manifest.NAME, fps, cameras)


def write_manifest(
    path: str | os.PathLike[str], fps: float | None, cameras: Sequence[Camera], **further: object
) -> None:
    with write_atomically(path) as file:
        file.write(manifest.manifest_text(fps, cameras, **further).encode())


def write_animation(path: str | os.PathLike[str], images: Iterable[np.ndarray], fps: float) -> None:
    """A WebP that loops, of `images` (H, W, 3) in RGB bytes. Unlike a video, it plays inside Markdown."""
    first, *others = map(Image.fromarray, images)
    with write_atomically(path) as file:
        first.save(file, "WEBP", save_all=True, append_images=others, duration=round(1000 / fps), quality=50)


def frame_rate(time: np.ndarray) -> float:
    """Frames per second that a player can show, for frames at `time` (T,) s."""
    return float(np.clip(1 / np.median(np.diff(time)), 1, 240)) if len(time) > 1 else 1.0


def write_video(path: str | os.PathLike[str], images: Iterable[np.ndarray], fps: float) -> None:
    """An H.264 MP4 of `images` (H, W, 3) in RGB bytes. Odd sizes gain a row or a column."""
    with write_atomically(path) as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", rate=Fraction(fps).limit_denominator(1001) or Fraction(1))
        stream.pix_fmt, stream.options = "yuv420p", {"crf": "18", "preset": "veryfast"}
        for index, image in enumerate(images):
            even = np.pad(image, ((0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)), "edge")
            if not index:
                stream.height, stream.width = even.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))
        container.mux(stream.encode())

"""Writes captures frame by frame, whole or not at all."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from pliant._util.atomic import write_atomically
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
                        image = quantise_depth(image, view.camera.depth_scale)
                    (folder / view.camera.name / kind).mkdir(parents=True, exist_ok=True)
                    _write_png(folder / view.camera.name / kind / f"{frame:06d}.png", image)
    if actions:
        np.savez(folder / ACTIONS, allow_pickle=False, **actions)
    write_manifest(folder / manifest.NAME, fps, cameras)


def _write_png(path: Path, image: np.ndarray) -> None:
    """OpenCV encodes colour and depth two to three times faster than Pillow, which packs a mask into bits."""
    if image.dtype == bool:
        Image.fromarray(image).save(path, compress_level=1)
    else:
        in_bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
        path.write_bytes(cv2.imencode(".png", in_bgr)[1].tobytes())


def quantise_depth(depth: np.ndarray, scale: Any) -> np.ndarray:
    """Convert `depth` (H, W) m to 16-bit units of `scale` metres.

    What 16 bits cannot hold becomes 0, for no reading. Clipping it would put a false wall at the limit.
    """
    with np.errstate(all="ignore"):
        units = np.round(depth / scale)
        return np.where((units > 0) & (units < 2**16), units, 0).astype(np.uint16)


def write_manifest(
    path: str | os.PathLike[str], fps: float | None, cameras: Sequence[Camera], **extra: object
) -> None:
    """Write a `capture.json` atomically."""
    with write_atomically(path) as file:
        file.write(manifest.manifest_text(fps, cameras, **extra).encode())

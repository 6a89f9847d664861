"""A capture as an importer yields it, with images that are decoded only as they are written."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pliant._util.text import read_bytes
from pliant.data.camera import Camera
from pliant.data.capture import manifest
from pliant.data.capture.reader import ACTIONS, Capture
from pliant.errors import InputError
from pliant.importers.sources import reader_errors

MAX_IMAGE_BYTES = 2**28
_SUFFIXES = {"PNG": ".png", "JPEG": ".jpg"}


class DraftImage(NamedTuple):
    """One image of a capture: a file's bytes, or pixels as RGB bytes, 16-bit depth or booleans."""

    camera: str
    kind: str
    frame: int
    image: bytes | np.ndarray


@dataclass(kw_only=True)
class CaptureDraft:
    """A recording with images, ready to be written as a capture.

    Attributes:
        label: The source, for messages.
        images: A lazy iterable, so that memory does not grow with the length. None if there are only cameras.
        actions: The arrays of `actions.npz`.
        extra: More entries of `capture.json`.
        files: More files, by name.
    """

    label: str
    cameras: list[Camera]
    fps: float | None = None
    images: Iterable[DraftImage] | None = None
    actions: dict[str, np.ndarray] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        """Write the capture into an empty `folder`, and refuse it if it does not open."""
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        (folder / manifest.NAME).write_text(manifest.manifest_text(self.fps, self.cameras, **self.extra))
        if self.actions:
            np.savez(folder / ACTIONS, allow_pickle=False, **self.actions)
        sizes = {camera.name: camera.size for camera in self.cameras}
        try:
            manifest.read_manifest(folder / manifest.NAME)
            for entry in self.images or ():
                content, suffix = _encoded(self.label, entry, sizes[entry.camera])
                (directory := folder / entry.camera / entry.kind).mkdir(parents=True, exist_ok=True)
                (directory / f"{entry.frame:06d}{suffix}").write_bytes(content)
            if self.images is not None:
                Capture(folder)
        except InputError as error:
            # The folder is a temporary one, which means nothing to the user.
            raise InputError(str(error).replace(str(folder), f"{self.label}, as a capture")) from error


def camera_names(suggestions: Iterable[str]) -> list[str]:
    """Unique folder names that are valid on any file system, and close to the `suggestions`."""
    names, taken = [], {manifest.NAME, ACTIONS}
    for text in suggestions:
        stem = name = (
            "".join(c if c.isalnum() or c in "-_" else "_" for c in text).strip("_")[-60:] or "camera"
        )
        while name.casefold() in taken:
            name = f"{stem}-{len(taken)}" if name == stem else f"{name}0"
        taken.add(name.casefold())
        names.append(name)
    return names


def color_images(camera: str, paths: Iterable[Path]) -> Iterator[DraftImage]:
    """Yield the files as the consecutive colour frames of one camera."""
    for frame, path in enumerate(paths):
        yield DraftImage(camera, "color", frame, read_bytes(path, MAX_IMAGE_BYTES))


def open_image(label: object, content: bytes) -> Image.Image:
    """Read an image's header, without decoding its pixels."""
    with reader_errors(label, "an image"):
        image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "TIFF", "BMP", "WEBP"])
    if image.width * image.height > manifest.MAX_PIXELS:
        raise InputError(f"{label}: has over {manifest.MAX_PIXELS:,} pixels. Scale it down.")
    return image


def image_size(path: Path) -> tuple[int, int]:
    """The width and height of an image file."""
    return open_image(path, read_bytes(path, MAX_IMAGE_BYTES)).size


def decode_image(label: object, content: bytes, mode: str | None = None) -> np.ndarray:
    """Decode an image to (H, W) or (H, W, channels), converted to Pillow's `mode` if one is given."""
    with open_image(label, content) as image, reader_errors(label, "an image"):
        return np.asarray(image.convert(mode) if mode else image)


def _encoded(label: str, entry: DraftImage, size: tuple[int, int]) -> tuple[bytes, str]:
    """The content and suffix of an image's file. PNG and JPEG files are kept, and the rest become PNG."""
    where, image = f"{label}: camera {entry.camera!r}, frame {entry.frame}, {entry.kind}", entry.image
    header = open_image(where, image) if isinstance(image, bytes) else None
    actual_size = header.size if header else np.shape(image)[1::-1]
    if actual_size != size:
        raise InputError(
            f"{where}: is {actual_size[0]} x {actual_size[1]}, and the camera is calibrated for {size[0]} x "
            f"{size[1]}."
        )
    if header and isinstance(image, bytes):
        if entry.kind == "depth" and not header.mode.startswith("I"):
            raise InputError(
                f"{where}: has 8 bits, so it is a picture of depth. Record the sensor's own values."
            )
        if header.format in _SUFFIXES:
            return image, _SUFFIXES[header.format]
        image = decode_image(where, image, "RGB" if entry.kind == "color" else None)
    with reader_errors(where, "an image"):
        Image.fromarray(np.asarray(image)).save(stream := io.BytesIO(), "PNG", compress_level=1)
    return stream.getvalue(), ".png"

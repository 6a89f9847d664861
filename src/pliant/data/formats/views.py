"""Photographs of a still scene with their cameras, as a capture of one frame."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import cv2
import numpy as np

from pliant.data.camera import Camera
from pliant.data.capture.manifest import MAX_CAMERAS
from pliant.data.formats.draft import MAX_IMAGE_BYTES, Draft, Shot, camera_names, in_units, pixels, size_of
from pliant.data.formats.request import Request
from pliant.data.formats.sources import load_array, numbers
from pliant.data.text import in_natural_order, listing, read_bytes
from pliant.errors import InputError


class Photo(NamedTuple):
    """Its `camera` is in the source's world, and is named as the file is. `files` are by their kind."""

    camera: Camera
    files: dict[str, Path]


def lens(name: str, size: Sequence[float], values: Sequence[float], pose: np.ndarray) -> Camera:
    """From fx, fy, cx, cy and OpenCV's distortion, for pixels whose first corner is at (0, 0)."""
    fx, fy, cx, cy, *distortion = values
    return Camera(
        name=name,
        size=(size[0], size[1]),  # type: ignore[arg-type]
        K=np.array([[fx, 0, cx - 0.5], [0, fy, cy - 0.5], [0, 0, 1]]),
        distortion=np.pad(distortion, (0, max(0, 4 - len(distortion)))) if any(distortion) else None,
        world_from_camera=pose,
    )


def require_count(label: object, count: int) -> None:
    if not 1 <= count <= MAX_CAMERAS:
        raise InputError(f"{label}: has {count:,} images with poses. Give 1 to {MAX_CAMERAS:,}.")


def draft_of(label: str, photos: Sequence[Photo], request: Request, up: str | None) -> Draft:
    photos = sorted(photos, key=lambda photo: in_natural_order(photo.camera.name))
    if request.up is None and up is None:
        tops = -np.mean([photo.camera.pose[:3, 1] for photo in photos], axis=0)
        label_with_hint = (
            f"{label} (whose images have their tops towards {','.join(f'{x:.2f}' for x in tops)})"
        )
        request.axes(label_with_hint)
    axes = request.axes(label, None, up)
    missing = [photo.files["color"] for photo in photos if not photo.files["color"].is_file()]
    if 0 < len(missing) < len(photos):
        request.notes.append(f"Left out the cameras whose images are missing: {listing(missing, 3)}.")
        photos = [photo for photo in photos if photo.files["color"].is_file()]
    elif missing:
        request.notes.append(f"No image is there, such as {missing[0]}, so the capture has cameras alone.")
    has_images, cameras = photos[0].files["color"].is_file(), []
    names = camera_names(PurePosixPath(photo.camera.name).name.rsplit(".", 1)[0] for photo in photos)
    for name, (camera, files) in zip(names, photos, strict=True):
        depth_scale = (request.depth_scale or 0.001 * axes.scale) if "depth" in files else None
        own = replace(camera, name=name, world_from_camera=axes.poses(camera.pose), depth_scale=depth_scale)
        cameras.append(_for_size(own, size_of(files["color"]), files["color"]) if has_images else own)

    def shots() -> Iterator[Shot]:
        for camera, photo in zip(cameras, photos, strict=True):
            for kind, path in photo.files.items():
                yield Shot(camera.name, kind, 0, _layer(path, kind, camera))

    return Draft(label=label, cameras=cameras, fps=1.0, shots=shots() if has_images else None)


def _layer(path: Path, kind: str, camera: Camera) -> bytes | np.ndarray:
    """Masks and depth may be at another size than the colour."""
    if path.suffix == ".npy":
        image = in_units(numbers(f"{path}:", load_array(path).squeeze(), -1, -1, gaps=True), 1.0)
    elif size_of(path) == camera.size:
        return read_bytes(path, MAX_IMAGE_BYTES)
    else:
        image = pixels(path, read_bytes(path, MAX_IMAGE_BYTES), None if kind == "depth" else "L")
    if kind == "depth" and (image.ndim, image.dtype) != (2, np.uint16):
        raise InputError(f"{path}: is not depth in 16 bits.")
    _for_size(camera, (image.shape[1], image.shape[0]), path)
    return cv2.resize(image, camera.size, interpolation=cv2.INTER_NEAREST_EXACT)


def _for_size(camera: Camera, size: tuple[int, int], path: Path) -> Camera:
    """Images are often kept at a fraction of the size that they were calibrated at."""
    if abs(size[0] * camera.size[1] / camera.size[0] - size[1]) > 1.5:
        raise InputError(
            f"{path}: is {size[0]} x {size[1]}, which is not the shape of its camera's {camera.size[0]} x "
            f"{camera.size[1]}. Give the images that were calibrated."
        )
    return camera if size == camera.size else camera.resized(size)

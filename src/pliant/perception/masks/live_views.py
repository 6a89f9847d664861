"""Checks the images that a user's cameras deliver, and reduces them to the size that is searched."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from pliant.data.camera import Camera
from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.perception.images import reduced

# An image is reduced by the smallest whole factor that leaves at most this many pixels.
_MAX_PIXELS = 110_000
_MIN_SIDE = 16
# Metres. A median depth outside these is in another unit.
_PLAUSIBLE_DEPTHS = (0.02, 20.0)


def checked_views(views: Sequence[View]) -> list[View]:
    """`views` with RGB bytes, depth in metres or None, boolean masks, and cameras of the images' size."""
    views = [views] if isinstance(views, View) else views
    if not (isinstance(views, Sequence) and views and all(isinstance(view, View) for view in views)):
        raise InputError("`views` is empty or is not a list of `View`. Give one `View` for each camera.")
    checked = [_checked(view) for view in views]
    if any(view.depth is not None for view in views) and all(view.depth is None for view in checked):
        raise InputError("No depth image has a single reading. Check the sensors, or give `depth=None`.")
    return checked


def at_working_size(view: View) -> View:
    """A checked `view`, reduced if it is large."""
    factor = math.ceil(math.sqrt(math.prod(view.camera.size) / _MAX_PIXELS))
    small = reduced(view, math.ceil(max(view.camera.size) / factor))
    if view.depth is None:
        return small
    # Averaging would make flying pixels at every step in depth.
    depth = cv2.resize(view.depth, small.camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
    return replace(small, depth=depth)


def world_rays(camera: Camera) -> np.ndarray:
    """(H, W, 3) `camera.rays` in the world's axes. A lens is undistorted once, however its camera moves."""
    distortion = None if camera.distortion is None else tuple(camera.distortion)
    return cv2.transform(_rays(camera.size, tuple(camera.K.flat), distortion), camera.pose[:3, :3])


@lru_cache(maxsize=16)
def _rays(
    size: tuple[int, int], intrinsics: tuple[float, ...], distortion: tuple[float, ...] | None
) -> np.ndarray:
    coefficients = None if distortion is None else np.array(distortion)
    return Camera(name="", size=size, K=np.reshape(intrinsics, (3, 3)), distortion=coefficients).rays


def _checked(view: View) -> View:
    camera, where = view.camera, f"Camera {view.camera.name!r}"
    rotation = camera.pose[:3, :3]
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.02):
        raise InputError(f"{where}: `world_from_camera` is not rigid. Give a rotation and a translation.")
    color = _color(where, np.asarray(view.color))
    height, width = color.shape[:2]
    if (width, height) != camera.size:
        # With another aspect ratio it was cropped or turned, and nothing says how.
        if abs(width * camera.size[1] / camera.size[0] - height) > 1:
            raise InputError(
                f"{where}: its image is {width} x {height}, and its `size` is {camera.size[0]} x "
                f"{camera.size[1]}. Give the `size` and `K` of this image."
            )
        camera = camera.resized((width, height))
    depth, mask, occluder = (
        None if image is None else _one_channel(where, kind, np.asarray(image), (height, width))
        for kind, image in (("depth", view.depth), ("mask", view.mask), ("occluder", view.occluder))
    )
    return View(
        camera,
        color,
        None if depth is None else _metres(where, depth, camera.depth_scale),
        None if mask is None else _boolean(mask),
        None if occluder is None else _boolean(occluder),
    )


def _color(where: str, color: np.ndarray) -> np.ndarray:
    """(H, W, 3) RGB bytes, from grey, RGB or RGBA, in bytes, in 16 bits, or in floats up to 1 or 255."""
    image = color[..., None] if color.ndim == 2 else color
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or min(image.shape[:2]) < _MIN_SIDE:
        raise InputError(
            f"{where}: `color` has the shape {color.shape}. Give an RGB image (H, W, 3), of at least "
            f"{_MIN_SIDE} pixels each way."
        )
    image = image.repeat(3, 2) if image.shape[2] == 1 else image[..., :3]
    if image.dtype == np.uint8:
        return np.ascontiguousarray(image)
    if image.dtype.kind in "iuf":
        low, high = float(image.min()), float(image.max())
        # Filters overshoot a little, so floats just outside 0 to 1 are still on that scale.
        white = 1 if image.dtype.kind == "f" and high < 2 else 255
        white = 65535 if image.dtype == np.uint16 and high > 255 else white
        if low > -0.2 * white and high < 2 * white:
            return np.ascontiguousarray((image * np.float32(255 / white)).clip(0, 255).round(), np.uint8)
    raise InputError(
        f"{where}: `color` is {color.dtype} with NaN or values out of range. Give bytes, or floats from 0 "
        "to 1."
    )


def _one_channel(where: str, kind: str, image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if image.shape not in (shape, (*shape, 1)) or image.dtype.kind not in "biuf":
        raise InputError(
            f"{where}: `{kind}` is {image.dtype} of shape {image.shape}. Give numbers of shape {shape}, "
            "aligned with the colour image."
        )
    return image.reshape(shape)


def _boolean(mask: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(mask > (0.5 if mask.dtype.kind == "f" else 0))


def _metres(where: str, depth: np.ndarray, scale: float | None) -> np.ndarray | None:
    """(H, W) m, zero where there is no reading; None if there is none at all."""
    if depth.dtype.itemsize == 1:
        raise InputError(f"{where}: `depth` has 8 bits. Give floats in metres, or 16-bit millimetres.")
    metres = np.array(depth, np.float32, order="C")
    if depth.dtype.kind != "f":
        # Some sensors saturate where they have no reading.
        metres[depth == np.iinfo(depth.dtype).max] = 0
        metres *= np.float32(scale or 0.001)
    metres[~((metres > 0) & (metres < np.inf))] = 0
    sampled = metres[::4, ::4]
    if not sampled.any():
        return None
    if not _PLAUSIBLE_DEPTHS[0] < (median := np.median(sampled[sampled > 0])) < _PLAUSIBLE_DEPTHS[1]:
        raise InputError(
            f"{where}: its median depth is {median:.3g} m. Give floats in metres, or integers in units of "
            "the camera's `depth_scale`, by default millimetres."
        )
    return metres

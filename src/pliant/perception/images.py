"""Small operations on images and masks."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from pliant.data.capture.reader import View


def grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    """Dilate `mask` (H, W) by a disc with a radius of `pixels`, or erode it if that is negative."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * abs(pixels) + 1,) * 2)
    return (cv2.dilate if pixels > 0 else cv2.erode)(mask.view(np.uint8), disc) > 0


def with_hidden_parts(mask: np.ndarray, occluder: np.ndarray) -> np.ndarray:
    """`mask` (H, W), continued behind each hand as far as the convex hull of their shared border."""
    count, hands = cv2.connectedComponents(grown(occluder, 3).view(np.uint8))
    whole = mask.copy()
    for hand in (hands == index for index in range(1, count)):
        if len(border := np.argwhere(hand & mask)[:, ::-1]):
            hull = cv2.fillConvexPoly(
                np.zeros(mask.shape, np.uint8), cv2.convexHull(border.astype(np.int32)), 1
            )
            whole |= hand & (hull > 0)
    return whole


def blurred_within(image: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian blur of `image` (H, W[, C]) over `mask` alone, by `sigma` pixels; zero far from it.

    This is normalised convolution: blur(image mask) / blur(mask).
    """
    weight = mask.astype(np.float32).reshape(*mask.shape, *[1] * (image.ndim - 2))
    total, total_weight = (
        cv2.GaussianBlur(array, (0, 0), sigma).reshape(array.shape) for array in (image * weight, weight)
    )
    return np.where(total_weight > 1e-3, total / np.maximum(total_weight, 1e-3), np.float32(0))


def sample(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(n[, C]) the bilinear values of a float32 `image` (H, W[, C]) at `pixels` (n, 2), with n < 32,768."""
    if not len(pixels):
        return np.empty((0, *image.shape[2:]), np.float32)
    coordinates = np.nan_to_num(pixels, nan=-1.0).astype(np.float32)[None]
    return cv2.remap(
        image, coordinates[..., 0], coordinates[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )[0]


def depth_around(depth: np.ndarray, pixel: Sequence[float]) -> float:
    """Metres, the median reading within a pixel of `pixel`; zero if there is none, or it is outside."""
    if not (0 <= pixel[0] <= depth.shape[1] - 1 and 0 <= pixel[1] <= depth.shape[0] - 1):
        return 0.0
    x, y = round(pixel[0]), round(pixel[1])
    patch = depth[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
    return float(np.median(patch[patch > 0])) if patch.any() else 0.0


def bounds(mask: np.ndarray, margin: int) -> tuple[slice, slice]:
    """The bounding box of `mask` (H, W) with a `margin` of pixels, as slices of rows and columns."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(max(y - margin, 0), y + height + margin), slice(max(x - margin, 0), x + width + margin)


def side_by_side(images: Sequence[np.ndarray], columns: int | None = None) -> np.ndarray:
    """RGB `images` (H, W, 3) on one black sheet: by default up to three in a row, and more in a square."""
    columns = columns or (len(images) if len(images) <= 3 else math.ceil(math.sqrt(len(images))))
    height, width = np.max([image.shape[:2] for image in images], axis=0)
    sheet = np.zeros((height * math.ceil(len(images) / columns), width * columns, 3), np.uint8)
    for index, image in enumerate(images):
        row, column = divmod(index, columns)
        sheet[row * height :, column * width :][: image.shape[0], : image.shape[1]] = image
    return sheet


def reduced(view: View, side: int) -> View:
    """`view` without its depth, and with at most `side` pixels along the longer side."""
    if (scale := side / max(view.camera.size)) >= 1:
        return replace(view, depth=None)
    width, height = (max(1, round(scale * pixels)) for pixels in view.camera.size)

    def resized(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)

    mask, occluder = (
        each if each is None else resized(255 * each.view(np.uint8)) > 127
        for each in (view.mask, view.occluder)
    )
    return View(view.camera.resized((width, height)), resized(view.color), None, mask, occluder)

"""Clicks and boxes that prompt a segmenter, its labels, and its interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from pliant.data.camera import pixel_values
from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.geometry.sampling import farthest_samples
from pliant.perception.images import grown

BACKGROUND, OBJECT, HAND = range(3)
NAMES = {OBJECT: "object", HAND: "hand"}
# Clicks in a prompt that is made from a mask. A single one may select only a part of the object.
_GENERATED_CLICKS = 5
# Pixels by which a user's click may miss a thin object.
_CLICK_TOLERANCE = 5


@dataclass(frozen=True)
class Prompt:
    """Marks the object or the hand in one image, in pixels from the top left.

    Attributes:
        clicks: (n, 2) x and y.
        box: (4,) left, top, right and bottom, or None.
    """

    clicks: np.ndarray
    box: np.ndarray | None = None

    @classmethod
    def of(
        cls, where: str, name: str, coordinates: Sequence[Sequence[float]], size: tuple[int, int]
    ) -> "Prompt":
        """Validate clicks of two numbers and at most one box of four, for an image of `size`.

        `where` and `name` say in messages which image and which argument is meant.
        """
        marks = [np.array(numbers, np.float64) for numbers in coordinates]
        for mark in marks:
            if mark.shape not in ((2,), (4,)):
                raise InputError(
                    f"`{name}` has {mark.tolist()}. Give a click as X,Y or a box as X0,Y0,X1,Y1."
                )
            if not (
                (mark.reshape(-1, 2) >= 0) & (mark.reshape(-1, 2) <= np.subtract(size, mark.size == 2))
            ).all():
                raise InputError(
                    f"{where}: `{name}` {_format(mark)} is outside the image of {size[0]} x {size[1]}."
                )
        boxes = [np.sort(mark.reshape(2, 2), axis=0).ravel() for mark in marks if mark.size == 4]
        if len(boxes) > 1 or (boxes and (boxes[0][2:] - boxes[0][:2]).min() < 2):
            raise InputError(
                f"`{name}` has the boxes {', '.join(map(_format, boxes))}. Give one, around all of it."
            )
        return cls(
            np.array([mark for mark in marks if mark.size == 2]).reshape(-1, 2), boxes[0] if boxes else None
        )

    @classmethod
    def inside(cls, mask: np.ndarray) -> "Prompt | None":
        """A few clicks deep in `mask` (H, W), far from one another."""
        distances = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        if not distances.any():
            return None
        pixels = np.argwhere(distances >= 0.6 * distances.max())[:, ::-1].astype(np.float64)
        first = len(pixels) // 2
        others = farthest_samples(
            pixels, np.square(pixels - pixels[first]).sum(1), most=_GENERATED_CLICKS - 1
        )
        return cls(pixels[[first, *others]])

    def resized(self, scale: float, size: tuple[int, int]) -> "Prompt":
        """For the image of `size` that is `scale` times as large."""
        box = None if self.box is None else np.minimum(scale * self.box, [*size, *size])
        return Prompt(np.minimum(scale * self.clicks, np.subtract(size, 1)), box)

    def points_at(self, mask: np.ndarray) -> bool:
        """Whether all clicks are on `mask` (H, W) or next to it, and the box holds some of it."""
        left, top, right, bottom = (0, 0, *mask.shape[::-1]) if self.box is None else self.box.astype(int)
        return bool(
            pixel_values(grown(mask, _CLICK_TOLERANCE), self.clicks).all()
            and mask[top:bottom, left:right].any()
        )

    def __str__(self) -> str:
        return " and ".join(map(_format, [*self.clicks, *([] if self.box is None else [self.box])]))


class Segmenter(Protocol):
    """Segments one camera's frames in order. Labels are (H, W) bytes: `BACKGROUND`, `OBJECT`, `HAND`."""

    def start(self, view: View, prompts: dict[int, Prompt]) -> np.ndarray:
        """Label the first view, from a prompt for each label."""

    def advance(self, view: View) -> np.ndarray:
        """Label the next view."""

    def adopt(self, view: View, labels: np.ndarray) -> None:
        """Continue from these `labels` of `view`, in place of the segmenter's own."""


def transfer_prompt(cloud: np.ndarray, view: View) -> Prompt | None:
    """Clicks where `view` sees the `cloud` (n, 3) m of another camera's mask; None if it does not."""
    pixels, depths = view.camera.project(cloud)
    mask = np.zeros(view.color.shape[:2], np.uint8)
    is_seen = pixel_values(mask == 0, pixels)
    if view.depth is not None:
        is_seen &= np.abs(pixel_values(view.depth, pixels) - depths) < 0.01 * depths
    seen = pixels[is_seen].round().astype(np.int64)
    mask[seen[:, 1], seen[:, 0]] = 1
    return Prompt.inside(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)) > 0)


def _format(numbers: np.ndarray) -> str:
    return ",".join(f"{number:g}" for number in numbers)

"""Divides the occluder's mask among the hands, and keeps each one's identity from frame to frame."""

from collections.abc import Sequence

import cv2
import numpy as np

_MAX_HANDS = 2
# With no clicks, a part of the mask is a hand if it has this fraction of the largest part's area.
_MIN_AREA = 0.25


def first_hands(occluder: np.ndarray, marks: Sequence[Sequence[float]]) -> list[np.ndarray]:
    """A mask (H, W) for each connected part of the `occluder` (H, W) that is clicked, in the clicks' order.

    Without clicks, they are its two largest parts, from left to right.
    """
    count, parts, stats, centres = cv2.connectedComponentsWithStats(occluder.view(np.uint8))
    if count < 2:
        return []
    areas = stats[1:, cv2.CC_STAT_AREA]
    if clicks := [np.reshape(mark, (-1, 2)).mean(0) for mark in marks]:
        pixels, labels = np.argwhere(occluder)[:, ::-1], parts[occluder]
        chosen = list(dict.fromkeys(labels[np.square(pixels - click).sum(1).argmin()] for click in clicks))
    else:
        largest = [
            1 + each for each in np.argsort(-areas)[:_MAX_HANDS] if areas[each] >= _MIN_AREA * areas.max()
        ]
        chosen = sorted(largest, key=lambda part: centres[part, 0])
    return [parts == part for part in chosen]


def next_hands(occluder: np.ndarray, last_seen: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Give each pixel of the `occluder` (H, W) to the hand whose `last_seen` mask (H, W) is nearest."""
    if len(last_seen) < 2:
        return [occluder] * len(last_seen)
    distances = [
        cv2.distanceTransform((~hand).view(np.uint8), cv2.DIST_L1, 3)[occluder] for hand in last_seen
    ]
    owners = np.full(occluder.shape, -1, np.int8)
    owners[occluder] = np.argmin(distances, axis=0)
    return [owners == index for index in range(len(last_seen))]


class HandSplitter:
    """The hands in one camera's frames. `marks` are the clicks on them in the first frame, if any."""

    def __init__(self, marks: Sequence[Sequence[float]]) -> None:
        self._marks = marks
        self._last_seen: list[np.ndarray] = []

    def __call__(self, occluder: np.ndarray) -> list[np.ndarray]:
        """A mask (H, W) for each hand in the next frame. There are none until the first is seen."""
        hands = next_hands(occluder, self._last_seen) or first_hands(occluder, self._marks)
        self._last_seen = [
            hand if hand.any() else earlier
            for hand, earlier in zip(hands, self._last_seen or hands, strict=True)
        ]
        return hands

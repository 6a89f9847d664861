"""Settles a mask's outline, and lifts the mask to a point cloud."""

import cv2
import numpy as np

from pliant.perception.images import blurred_within, bounds, grown
from pliant.perception.masks.cues import DEPTH_STEP, RAISED
from pliant.perception.masks.tabletop import Tabletop

# Colours nearer than this, in bytes of RGB, cannot say on which side of an outline a pixel is.
_MIN_DIFFERENCE = 15.0


def refined(top: Tabletop, mask: np.ndarray) -> np.ndarray:
    """`mask` (H, W), with the pixels along its outline kept if the object covers most of them.

    A pixel's colour C mixes the object's F and the background's B nearby, so that the object covers
    alpha = (C - B) . (F - B) / |F - B|^2 of it.
    """
    if not mask.any():
        return mask
    box = bounds(mask, 6)
    inside, color = np.ascontiguousarray(mask[box]), top.view.color[box].astype(np.float32)
    core, wide = grown(inside, -1), grown(inside, 1)
    # A thin part has no interior, and stands for itself.
    core |= inside & ~grown(core, 2)
    rim = wide & ~grown(inside, -1)
    front, back = blurred_within(color, core, 1.5)[rim], blurred_within(color, ~wide, 1.5)[rim]
    squares = np.square(front - back).sum(1)
    is_clear = (squares > _MIN_DIFFERENCE**2) & back.any(1)
    is_covered = ((color[rim] - back) * (front - back)).sum(1) > 0.5 * squares
    result = mask.copy()
    result[box][rim] = np.where(is_clear, is_covered & ~top.excluded[box][rim], inside[rim])
    return result


def lifted(top: Tabletop, mask: np.ndarray) -> np.ndarray:
    """(n, 3) m in the world, the pixels of `mask` (H, W) whose depth is the object's own."""
    kept, depth = mask & top.has_point, top.view.depth
    if depth is not None:
        square = np.ones((3, 3), np.uint8)
        # A flying pixel is behind the surface that it has left.
        nearest = cv2.erode(np.where(depth > 0, depth, np.float32(np.inf)), square)
        kept &= depth < (1 + DEPTH_STEP) * nearest
        # Along a raised outline, a low reading belongs to the table.
        highest = cv2.dilate(top.height * kept, square)
        kept &= grown(mask, -1) | (highest < RAISED * depth) | (top.height > 0.5 * highest)
        # A speckle has no neighbour at its own depth.
        kept &= cv2.boxFilter(kept.view(np.uint8), -1, (3, 3), normalize=False) > 1
    return top.points[kept].astype(np.float64)

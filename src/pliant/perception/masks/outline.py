"""Settles a mask's outline, checks it against the other views, and lifts it to a point cloud."""

from collections.abc import Sequence

import cv2
import numpy as np

from pliant.data.camera import pixel_values
from pliant.perception.images import blurred_within, bounds, grown
from pliant.perception.masks.candidates import REPROJECTION_ERROR
from pliant.perception.masks.cues import RAISED
from pliant.perception.masks.tabletop import Tabletop

# Colours nearer than this, in bytes of RGB, cannot say on which side of an outline a pixel is.
_MIN_DIFFERENCE = 15.0
# The fraction of a mask's area up to which a hole in it is filled. A rope's loop is larger.
_MAX_HOLE = 0.05
# Metres, the height that noise gives to a shadow on the table.
_SHADOW_HEIGHT = 0.003
# Metres. A point this near to a view's own reading is on the surface that it shows.
_SAME_SURFACE = 0.015


def refined(top: Tabletop, mask: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    """`mask` (H, W), with the pixels along its outline kept if the object covers most of them.

    A pixel's colour C mixes the object's F and the background's B nearby, so that the object covers
    alpha = (C - B) . (F - B) / |F - B|^2 of it. `is_own` says which colour bins are the object's.
    """
    if not mask.any():
        return mask
    # Pieces were cut apart at steps in depth, also where the object overlaps itself.
    seams = top.steps & top.foreground & ~top.excluded & is_own[top.bins]
    mask = mask | seams & grown(mask, 4)
    box = bounds(mask, 6)
    inside, color = np.ascontiguousarray(mask[box]), top.view.color[box].astype(np.float32)
    is_thick = top.raised[box][inside].mean() > 0.5
    # A print may have the table's colour. In a thick object, depth tells it from a true hole.
    inside = inside | _small_holes(inside) & ~top.excluded[box] & ~(top.flat[box] & is_thick)
    core, wide = grown(inside, -1), grown(inside, 1)
    # A thin part has no interior, and stands for itself.
    core |= inside & ~grown(core, 2)
    rim = wide & ~grown(inside, -1)
    front, back = blurred_within(color, core, 1.5)[rim], blurred_within(color, ~wide, 1.5)[rim]
    squares = np.square(front - back).sum(1)
    is_clear = (squares > _MIN_DIFFERENCE**2) & back.any(1)
    is_covered = ((color[rim] - back) * (front - back)).sum(1) > 0.5 * squares
    inside[rim] = np.where(is_clear, is_covered & ~top.excluded[box][rim], inside[rim])
    if is_thick:
        # A narrow shadow is as unlike the table as the object is, but lies flat.
        inside &= ~(top.shadow[box] & top.has_point[box] & (top.height[box] < _SHADOW_HEIGHT))
    result = np.zeros_like(mask)
    result[box] = inside
    return result


def outvoted(tops: Sequence[Tabletop], masks: Sequence[np.ndarray], index: int) -> np.ndarray:
    """(H, W) the flat pixels of the mask with that `index` that half the views show as bare table.

    One view may take a pattern or a shadow beside the object for a part of it.
    """
    flat = masks[index] & tops[index].flat
    points, votes = tops[index].points[flat], np.ones(flat.sum())
    for top, mask in zip(tops, masks, strict=True):
        if top is not tops[index] and mask.any():
            pixels, near = top.view.camera.project(points)[0], grown(mask, REPROJECTION_ERROR)
            is_seen = np.linalg.norm(pixel_values(top.points, pixels) - points, axis=1) < _SAME_SURFACE
            votes += is_seen * pixel_values(1.0 * mask - (top.flat & ~near), pixels)
    flat[flat] = votes <= 0
    return flat


def lifted(top: Tabletop, mask: np.ndarray) -> np.ndarray:
    """(n, 3) m in the world, the pixels of `mask` (H, W) whose depth is the object's own."""
    kept, depth = mask & top.has_point, top.view.depth
    if depth is not None:
        # A flying pixel is behind the surface that it has left.
        kept &= ~top.steps
        # Along a raised outline, a low reading belongs to the table.
        highest = cv2.dilate(top.height * kept, np.ones((3, 3), np.uint8))
        kept &= grown(mask, -1) | (highest < RAISED * depth) | (top.height > 0.5 * highest)
        # A speckle has no neighbour at its own depth.
        kept &= cv2.boxFilter(kept.view(np.uint8), -1, (3, 3), normalize=False) > 1
    return top.points[kept].astype(np.float64)


def _small_holes(mask: np.ndarray) -> np.ndarray:
    gaps = np.pad(~mask, 1, constant_values=True).view(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(gaps, connectivity=4)
    is_small = stats[:, cv2.CC_STAT_AREA] < _MAX_HOLE * mask.sum()
    is_small[labels[0, 0]] = False
    return is_small[labels[1:-1, 1:-1]]

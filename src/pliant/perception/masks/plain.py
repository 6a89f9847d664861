"""Segmentation with no learned model, from depth, colour and optical flow.

First frame: grow a region from the clicks over the pixels that stand out from the table in height or colour,
stop at steps in depth, and refine the outline by GrabCut (Rother, Kolmogorov and Blake, 2004).

Later frames: each pixel takes the label k (background, object or hand) with the largest log posterior

    log p(colour | k) + height terms + log(epsilon + the previous frame's label k, warped by flow)

p(colour | k) is a CIELAB histogram from the first frame. The height terms count against the background where
something has risen off the table, and for it where a pixel lies flat although the object is thick.
"""

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

from pliant.data.camera import pixel_values
from pliant.data.capture.reader import View
from pliant.perception.images import grown
from pliant.perception.masks.cues import (
    DEPTH_STEP,
    color_bins,
    components_touching,
    log_likelihood,
    raised_and_flat,
    without_holes,
)
from pliant.perception.masks.flow import FlowWarper
from pliant.perception.masks.prompts import BACKGROUND, HAND, OBJECT, Prompt

# What is suddenly nearer than the object by this fraction is an occluder, and not the object moving.
_OCCLUSION_GAP = 0.06
# Pixels from the warped mask within which a disconnected part keeps its label.
_MAX_DRIFT = 8
# Metres from a click within which pixels may be the hand. Beyond is the arm.
_HAND_LENGTH = 0.14
# The distance in 8-bit CIELAB from the clicked colour within which a pixel may be the hand.
_MAX_SKIN_DISTANCE = 14.0
# The object is thick if this fraction of it is raised. A cloth is not, and may lie flat on the table.
_THICK_FRACTION = 0.8
# The height terms, as log odds. Larger ones trust depth over colour.
_NEWLY_RAISED, _LYING_FLAT = 2.0, 3.0
# epsilon. A larger one recovers sooner from wrong flow, and leaks more into similar colours.
_PRIOR_FLOOR = 0.02


class PlainSegmenter:
    """The model-free `Segmenter`. It needs depth. `ground` is the table's height in metres, if any."""

    def __init__(self, ground: float | None) -> None:
        self._ground = ground

    def start(self, view: View, prompts: dict[int, Prompt]) -> np.ndarray:
        regions = {label: self._grow_region(view, prompt) for label, prompt in prompts.items()}
        if HAND in regions:
            # A hand is connected to its arm and to what it touches, so size and colour must separate them.
            regions[HAND] &= _near_prompt(view, prompts[HAND], _HAND_LENGTH)
            distances = {label: _color_distance(view, prompt) for label, prompt in prompts.items()}
            is_hand = distances[HAND] < np.minimum(distances[OBJECT], _MAX_SKIN_DISTANCE)
            regions = {
                OBJECT: regions[OBJECT] & ~grown(regions[HAND] & is_hand, 2),
                HAND: regions[HAND] & is_hand,
            }
        labels = np.zeros(view.color.shape[:2], np.uint8)
        _, flat = self._raised_and_flat(view)
        for label in sorted(regions, reverse=True):
            seeds, _ = _seeds(view, prompts[label])
            region = components_touching(regions[label], seeds)
            cut = components_touching(
                _grabcut(view, region, prompts[label]), seeds, largest=not len(prompts[label].clicks)
            )
            # A patch of another colour within the outline is a part of it.
            labels[(cut | (binary_fill_holes(cut) & ~flat)) & (labels == BACKGROUND)] = label
        self.adopt(view, labels)
        return labels

    def adopt(self, view: View, labels: np.ndarray) -> None:
        self._flow = FlowWarper(view)
        bins, background = color_bins(view.color), ~grown(labels > 0, 2)
        self._color_log_likelihoods = np.stack(
            [log_likelihood(bins[pixels]) for pixels in (background, labels == OBJECT, labels == HAND)], -1
        )
        raised, flat = self._raised_and_flat(view)
        self._is_thick = (
            raised[labels == OBJECT].sum() > _THICK_FRACTION * (raised | flat)[labels == OBJECT].sum()
        )
        self._was_raised = grown(raised & background, 2)
        self._occluded, self._depth = np.zeros_like(background), np.zeros(background.shape, np.float32)
        self._remember(view, labels)

    def advance(self, view: View) -> np.ndarray:
        warped, (raised, flat) = self._flow.warp(view, self._one_hot), self._raised_and_flat(view)
        assert view.depth is not None
        nearest = cv2.erode(
            np.where(self._depth > 0, self._depth, np.float32(np.inf)), np.ones((21, 21), np.uint8)
        )
        was_occluded = self._occluded
        self._occluded = grown(
            (view.depth > 0) & (view.depth < (1 - _OCCLUSION_GAP) * nearest) & np.isfinite(nearest), 1
        )
        # Flow follows the occluder, so the object under it is assumed to stay where it was.
        under = (self._occluded | was_occluded) & (self._depth > 0)
        warped[under] = np.eye(3)[OBJECT]
        evidence = self._color_log_likelihoods[color_bins(view.color)]
        evidence[raised & ~self._was_raised, BACKGROUND] -= _NEWLY_RAISED
        evidence[flat, BACKGROUND] += _LYING_FLAT * self._is_thick
        prior = np.log(_PRIOR_FLOOR + cv2.GaussianBlur(warped, (0, 0), 2.0))
        scores = cv2.GaussianBlur(evidence, (0, 0), 0.7) + prior
        scores[self._occluded, OBJECT] = -np.inf
        labels = scores.argmax(-1).astype(np.uint8)
        for label in (OBJECT, HAND):
            near = grown(warped[..., label] > 0.5, _MAX_DRIFT)
            labels[(labels == label) & ~components_touching(labels == label, near)] = BACKGROUND
        self._remember(view, labels)
        return labels

    def _remember(self, view: View, labels: np.ndarray) -> None:
        assert view.depth is not None
        self._one_hot = np.eye(3, dtype=np.float32)[labels]
        self._depth = np.where(self._occluded, self._depth, view.depth * (labels == OBJECT))

    def _raised_and_flat(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """(H, W) the pixels that are clearly over the table, and those that are clearly on it."""
        if view.depth is None or self._ground is None:
            return (np.zeros(view.color.shape[:2], bool),) * 2
        pose = view.camera.pose
        height = view.depth * (view.camera.rays @ pose[2, :3].astype(np.float32)) + np.float32(
            pose[2, 3] - self._ground
        )
        return raised_and_flat(height, view.depth)

    def _grow_region(self, view: View, prompt: Prompt) -> np.ndarray:
        """(H, W) the pixels that stand out from the table and are connected to the prompt."""
        assert view.depth is not None
        seeds, allowed = _seeds(view, prompt)
        (raised, flat), bins = self._raised_and_flat(view), color_bins(view.color)
        if self._ground is None:
            stands_out = view.depth > 0
        else:
            far = cv2.distanceTransform((~seeds).view(np.uint8), cv2.DIST_L2, 3)
            table = flat & (far >= np.quantile(far[flat], 0.6)) if flat.any() else flat
            unlike_table = log_likelihood(bins[table])[bins] < 0
            is_thick = pixel_values(grown(raised, -2), np.argwhere(seeds)[:, ::-1]).mean() > 0.5
            stands_out = raised | (unlike_table & ~flat if is_thick else unlike_table)
        # A hole in the depth would connect all surfaces around it, so it takes the nearest reading.
        depth = without_holes(view.depth)
        # Leaving out the near side of each step separates surfaces that only overlap in the image.
        steps = (cv2.dilate(depth, np.ones((3, 3), np.uint8)) - depth) / np.maximum(depth, 1e-6)
        region = components_touching(
            stands_out & allowed & (steps < DEPTH_STEP), seeds, largest=not len(prompt.clicks)
        )
        # An object also overlaps itself, so its own colours may cross a small step.
        alike = (log_likelihood(bins[region]) - log_likelihood(bins.ravel()))[bins] > 1
        crossing = stands_out & allowed & np.where(alike, steps < 5 * DEPTH_STEP, steps < DEPTH_STEP)
        return grown(components_touching(crossing, region), 1) & stands_out & allowed


def _seeds(view: View, prompt: Prompt) -> tuple[np.ndarray, np.ndarray]:
    """(H, W) the pixels that a prompt points at, and those that it allows."""
    seeds, allowed = np.zeros((2, *view.color.shape[:2]), np.uint8)
    for x, y in prompt.clicks.round().astype(int).tolist():
        cv2.circle(seeds, (x, y), 1, 1, -1)
    left, top, right, bottom = (
        (0, 0, *view.camera.size) if prompt.box is None else prompt.box.round().astype(int)
    )
    allowed[top : bottom + 1, left : right + 1] = 1
    return (seeds if len(prompt.clicks) else allowed) > 0, allowed > 0


def _near_prompt(view: View, prompt: Prompt, radius: float) -> np.ndarray:
    """(H, W) the pixels that are at most `radius` metres from what was pointed at, or in the prompt's box."""
    assert view.depth is not None
    if prompt.box is not None:
        return _seeds(view, prompt)[1]
    points = view.camera.rays * without_holes(view.depth)[..., None]
    return np.any(
        [
            np.linalg.norm(points - clicked, axis=-1) < radius
            for clicked in pixel_values(points, prompt.clicks)
        ],
        axis=0,
    )


def _color_distance(view: View, prompt: Prompt) -> np.ndarray:
    """(H, W) each pixel's CIELAB distance from the nearest clicked colour, with lightness weighted down."""
    sharp = cv2.cvtColor(view.color, cv2.COLOR_RGB2LAB).astype(np.float32)
    lab = cv2.GaussianBlur(sharp, (0, 0), 2.0) * [0.15, 1, 1]
    clicked = (
        pixel_values(lab, prompt.clicks)
        if len(prompt.clicks)
        else [np.median(lab[_seeds(view, prompt)[0]], axis=0)]
    )
    return np.min([np.linalg.norm(lab - colour, axis=-1) for colour in clicked], axis=0)


def _grabcut(view: View, region: np.ndarray, prompt: Prompt) -> np.ndarray:
    """GrabCut moves the outline of `region` (H, W) to the image's edges, and fills holes in the depth."""
    seeds, allowed = _seeds(view, prompt)
    if region.sum() < 20 or region.mean() > 0.9:
        return region & False
    marks = np.where(
        region, cv2.GC_PR_FGD, np.where(grown(region, 8) & allowed, cv2.GC_PR_BGD, cv2.GC_BGD)
    ).astype(np.uint8)
    marks[seeds & region if len(prompt.clicks) else False] = cv2.GC_FGD
    cv2.setRNGSeed(0)
    cv2.grabCut(
        view.color, marks, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), 3, cv2.GC_INIT_WITH_MASK
    )
    cut = np.isin(marks, (cv2.GC_FGD, cv2.GC_PR_FGD))
    # It favours short outlines, and so may shrink a thin rope to nothing.
    return components_touching(cut, region) if cut.sum() > 0.5 * region.sum() else region

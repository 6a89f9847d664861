"""Masks with no model: from the table, depth and colour in the first frame, and with flow after it."""

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes, distance_transform_edt, gaussian_filter

from pliant.data.camera import pixel_values
from pliant.data.capture.reader import View
from pliant.perception.images import blurred_within, grown
from pliant.perception.masks.prompts import BACKGROUND, HAND, OBJECT, Prompt

# Shares of the depth: a height that is off the table, and a step between two surfaces.
_RAISED, _JUMP = 0.01, 0.02
# What is suddenly nearer than the object by this share of the depth is in front of it.
_COVER = 0.06
# Pixels from where flow brings a label, within which a part that has been cut off still belongs to it.
_REACH = 8
_BINS = 32
_HAND_LENGTH = 0.14  # m
# In CIELAB as bytes, how far skin lies from the clicked colour.
_LIKE = 14.0
# A colour is taken as at least this likely, against one for colours that are all alike.
_RARE = 0.3
# Of the object, the share that must be raised before lying flat on the table counts against a pixel.
_THICK = 0.8
# Logarithms of the odds against the background where something has risen, and for it where a thick object
# would not lie.
_NEWLY_RAISED, _LYING_FLAT = 2.0, 3.0
# The chance of a label where flow does not bring it.
_SURPRISE = 0.02


class Flow:
    """Carries images of the last frame over to the next."""

    def __init__(self, view: View) -> None:
        self._grey = cv2.cvtColor(view.color, cv2.COLOR_RGB2GRAY)
        self._grid = np.stack(np.meshgrid(*map(np.arange, view.camera.size)), -1).astype(np.float32)
        self._solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def carry(self, view: View, image: np.ndarray) -> np.ndarray:
        """A float32 `image` (H, W, C) of the last view, as it would be in this one."""
        last, self._grey = self._grey, cv2.cvtColor(view.color, cv2.COLOR_RGB2GRAY)
        places = self._grid + self._solver.calc(self._grey, last, None)  # type: ignore[call-overload]
        return cv2.remap(
            image, places[..., 0], places[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )


class PlainSegmenter:
    """`ground` is the table's height in metres, if there is one."""

    def __init__(self, ground: float | None) -> None:
        self._ground = ground

    def start(self, view: View, prompts: dict[int, Prompt]) -> np.ndarray:
        regions = {label: self._region(view, prompt) for label, prompt in prompts.items()}
        if HAND in regions:
            # A hand hangs together with its arm and with what it touches, so colour and size must part them.
            regions[HAND] &= _within(view, prompts[HAND], _HAND_LENGTH)
            unlike = {label: _unlike(view, prompt) for label, prompt in prompts.items()}
            is_hand = unlike[HAND] < np.minimum(unlike[OBJECT], _LIKE)
            regions = {
                OBJECT: regions[OBJECT] & ~grown(regions[HAND] & is_hand, 2),
                HAND: regions[HAND] & is_hand,
            }
        labels = np.zeros(view.color.shape[:2], np.uint8)
        _, flat = self._relief(view)
        for label in sorted(regions, reverse=True):
            seeds, _ = _seeds(view, prompts[label])
            found = _touching(regions[label], seeds)
            cut = _touching(_cut(view, found, prompts[label]), seeds, largest=not len(prompts[label].clicks))
            # A patch of another colour within the outline is a part of it.
            labels[(cut | (binary_fill_holes(cut) & ~flat)) & (labels == BACKGROUND)] = label
        self.adopt(view, labels)
        return labels

    def adopt(self, view: View, labels: np.ndarray) -> None:
        self._flow = Flow(view)
        bins, away = _bins(view), ~grown(labels > 0, 2)
        self._colours = np.stack(
            [_likelihood(bins[own]) for own in (away, labels == OBJECT, labels == HAND)], -1
        )
        raised, flat = self._relief(view)
        self._is_thick = raised[labels == OBJECT].sum() > _THICK * (raised | flat)[labels == OBJECT].sum()
        self._was_raised = grown(raised & away, 2)
        self._covered, self._depth = np.zeros_like(away), np.zeros(away.shape, np.float32)
        self._remember(view, labels)

    def advance(self, view: View) -> np.ndarray:
        carried, (raised, flat) = self._flow.carry(view, self._shares), self._relief(view)
        assert view.depth is not None
        nearest = cv2.erode(
            np.where(self._depth > 0, self._depth, np.float32(np.inf)), np.ones((21, 21), np.uint8)
        )
        was_covered = self._covered
        self._covered = grown(
            (view.depth > 0) & (view.depth < (1 - _COVER) * nearest) & np.isfinite(nearest), 1
        )
        # Flow follows a cover, so what lies under one is taken to stay.
        under = (self._covered | was_covered) & (self._depth > 0)
        carried[under] = np.eye(3)[OBJECT]
        evidence = self._colours[_bins(view)]
        evidence[raised & ~self._was_raised, BACKGROUND] -= _NEWLY_RAISED
        evidence[flat, BACKGROUND] += _LYING_FLAT * self._is_thick
        prior = np.log(_SURPRISE + cv2.GaussianBlur(carried, (0, 0), 2.0))
        scores = cv2.GaussianBlur(evidence, (0, 0), 0.7) + prior
        scores[self._covered, OBJECT] = -np.inf
        labels = scores.argmax(-1).astype(np.uint8)
        for label in (OBJECT, HAND):
            near = grown(carried[..., label] > 0.5, _REACH)
            labels[(labels == label) & ~_touching(labels == label, near)] = BACKGROUND
        self._remember(view, labels)
        return labels

    def _remember(self, view: View, labels: np.ndarray) -> None:
        assert view.depth is not None
        self._shares = np.eye(3, dtype=np.float32)[labels]
        self._depth = np.where(self._covered, self._depth, view.depth * (labels == OBJECT))

    def _relief(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """(H, W) the pixels that are clearly over the table, and those that are clearly on it."""
        if view.depth is None or self._ground is None:
            return (np.zeros(view.color.shape[:2], bool),) * 2
        pose, read = view.camera.pose, view.depth > 0
        height = view.depth * (view.camera.rays @ pose[2, :3].astype(np.float32)) + np.float32(
            pose[2, 3] - self._ground
        )
        height = blurred_within(height, read, 0.7)
        return read & (height > _RAISED * view.depth), read & (height < 0.5 * _RAISED * view.depth)

    def _region(self, view: View, prompt: Prompt) -> np.ndarray:
        """(H, W) what stands out from the table by height or by colour, and joins the prompt."""
        assert view.depth is not None
        seeds, allowed = _seeds(view, prompt)
        (raised, flat), bins = self._relief(view), _bins(view)
        if self._ground is None:
            stands_out = view.depth > 0
        else:
            far = cv2.distanceTransform((~seeds).view(np.uint8), cv2.DIST_L2, 3)
            table = flat & (far >= np.quantile(far[flat], 0.6)) if flat.any() else flat
            odd = _likelihood(bins[table])[bins] < 0
            is_thick = pixel_values(grown(raised, -2), np.argwhere(seeds)[:, ::-1]).mean() > 0.5
            stands_out = raised | (odd & ~flat if is_thick else odd)
        # Holes would join all that they border, so each takes the nearest reading.
        depth = _without_holes(view.depth)
        # The near side of a step is left out, which parts things that only overlap in the image.
        steps = (cv2.dilate(depth, np.ones((3, 3), np.uint8)) - depth) / np.maximum(depth, 1e-6)
        region = _touching(stands_out & allowed & (steps < _JUMP), seeds, largest=not len(prompt.clicks))
        # An object also overlaps itself, so its own colours may cross a small step.
        alike = (_likelihood(bins[region]) - _likelihood(bins.ravel()))[bins] > 1
        crossing = stands_out & allowed & np.where(alike, steps < 5 * _JUMP, steps < _JUMP)
        return grown(_touching(crossing, region), 1) & stands_out & allowed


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


def _within(view: View, prompt: Prompt, reach: float) -> np.ndarray:
    """(H, W) the pixels that are at most `reach` metres from what was pointed at, or in the prompt's box."""
    assert view.depth is not None
    if prompt.box is not None:
        return _seeds(view, prompt)[1]
    places = view.camera.rays * _without_holes(view.depth)[..., None]
    return np.any(
        [np.linalg.norm(places - each, axis=-1) < reach for each in pixel_values(places, prompt.clicks)],
        axis=0,
    )


def _without_holes(depth: np.ndarray) -> np.ndarray:
    return depth[tuple(distance_transform_edt(depth == 0, return_distances=False, return_indices=True))]


def _unlike(view: View, prompt: Prompt) -> np.ndarray:
    """(H, W) the distance of each pixel's colour from the nearest that was pointed at.

    Brightness counts little.
    """
    sharp = cv2.cvtColor(view.color, cv2.COLOR_RGB2LAB).astype(np.float32)
    lab = cv2.GaussianBlur(sharp, (0, 0), 2.0) * [0.15, 1, 1]
    own = (
        pixel_values(lab, prompt.clicks)
        if len(prompt.clicks)
        else [np.median(lab[_seeds(view, prompt)[0]], axis=0)]
    )
    return np.min([np.linalg.norm(lab - colour, axis=-1) for colour in own], axis=0)


def _cut(view: View, region: np.ndarray, prompt: Prompt) -> np.ndarray:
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
    return _touching(cut, region) if cut.sum() > 0.5 * region.sum() else region


def _touching(mask: np.ndarray, seeds: np.ndarray, *, largest: bool = False) -> np.ndarray:
    """The connected parts of `mask` (H, W) that hold any of `seeds` (H, W), or the one that holds most."""
    count, parts = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    held = np.bincount(parts[seeds & mask], minlength=count)
    return (held >= max(1, held.max() if largest else 1)).take(np.asarray(parts, np.intp))


def _bins(view: View) -> np.ndarray:
    """(H, W) each pixel's bin of colour.

    Those of hue are finer than those of brightness, which shadows change.
    """
    lab = cv2.cvtColor(view.color, cv2.COLOR_RGB2LAB).astype(np.int32)
    hue = ((lab[..., 1:] - 128) // 4 + _BINS // 2).clip(0, _BINS - 1)
    return (lab[..., 0] // 16 * _BINS + hue[..., 0]) * _BINS + hue[..., 1]


def _likelihood(bins: np.ndarray) -> np.ndarray:
    """For each bin, the logarithm of its share of `bins` (n,) over an even share."""
    counts = gaussian_filter(
        np.bincount(bins, minlength=16 * _BINS**2).reshape(16, _BINS, _BINS).astype(np.float32), 0.7
    )
    return np.log(_RARE + counts.ravel() * (counts.size / max(len(bins), 1)))

"""Tells the object from what touches it, by CIELAB histograms of both.

A foreground pixel of colour c is the object's if, smoothed over its neighbours,

    log p(c | object) - log p(c | other things) > margin,

and another thing's if that is under -margin. Any other colour is new, such as the back of a cloth, and a
patch of it goes with whichever side it mostly borders on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from pliant.geometry.sampling import subsample_evenly
from pliant.perception.images import blurred_within, grown
from pliant.perception.masks.candidates import Detection, color_similarities, find_candidates
from pliant.perception.masks.cues import color_bins, components_touching, log_likelihood
from pliant.perception.masks.outline import refined
from pliant.perception.masks.tabletop import Tabletop

# The margin, in log odds. A larger one leaves more colours to be decided by their neighbours.
_MARGIN = 0.5
# Log odds against the object in `Tabletop.beyond`, where most is the room.
_BEYOND = 1.5
# Pixels from clutter within which its colours count against a pixel, since its capsules are approximate.
_CLUTTER_REACH = 8
# Metres from an expected point within which a new colour is the object's.
_NEAR_EXPECTED = 0.02
# The brightnesses at which the object may appear, relative to that of its known colours.
_GAINS = (0.6, 0.8, 1.0, 1.0, 1.2)


class Palette(NamedTuple):
    """Log likelihoods for each colour bin, relative to a uniform histogram.

    Attributes:
        own: Of the object.
        others: Of other things on the table, such as a hand.
        room: Of what is `Tabletop.beyond`.
        is_shadowy: Whether the object looks like a shadow, as a grey one does on a white table.
        is_learned: Whether `own` is from a whole mask. Otherwise it may lack most of the object's colours.
    """

    own: np.ndarray
    others: np.ndarray
    room: np.ndarray
    is_shadowy: bool
    is_learned: bool

    @property
    def is_own(self) -> np.ndarray:
        """Which bins are the object's."""
        return self.own > np.maximum(self.others, 1)


def first_palette(
    tops: Sequence[Tabletop],
    surroundings: Sequence[np.ndarray],
    marks: Sequence[np.ndarray],
    colors: np.ndarray | None,
) -> Palette:
    """From the pixels (H, W) that are marked in each view, or else from `colors`, (n, 3) RGB bytes."""
    marked = _pixels(
        tops, [mark & (top.raised | top.unlike_table) for top, mark in zip(tops, marks, strict=True)]
    )
    # Another lamp also shifts the hue, so given colours are smoothed more.
    own = _under_any_light(marked, 1.0) if len(marked) or colors is None else _under_any_light(colors, 1.3)
    arms = [grown(each & ~top.beyond, -1) for top, each in zip(tops, surroundings, strict=True)]
    inner = [top.foreground & ~top.beyond & ~top.excluded for top in tops]
    others, share = _histogram(tops, arms), (1 + _count(arms)) / (1 + _count(inner))
    # A colour is not the arms' if they hold only a small part of what has it.
    others[share * np.exp(others - _histogram(tops, inner)) < 0.1] = 0
    room = _histogram(tops, [top.beyond for top in tops])
    return Palette(own, others, room, is_shadowy=True, is_learned=False)


def learned_palette(
    tops: Sequence[Tabletop], guess: Palette, chosen: Detection, candidates: Sequence[Detection]
) -> Palette:
    """From the `chosen` one of the `candidates` by a `guess`, and from all else that is on the table."""
    masks = [refined(top, mask, guess.is_own) for top, mask in zip(tops, chosen.masks(tops), strict=True)]
    lit = [mask & ~top.shadow for top, mask in zip(tops, masks, strict=True)]
    # Unless the object is itself like a shadow, what looks like one is one.
    is_shadowy = _count(lit) < 0.6 * _count(masks)
    # The colours of a look-alike say nothing against the object.
    twins = [each for each in candidates if color_similarities([chosen.colors, each.colors], 32)[0, 1] > 0.9]
    alike = Detection([piece for each in (chosen, *twins) for piece in each.pieces]).masks(tops)
    others = [
        top.foreground & ~(top.beyond | top.excluded | grown(mask | top.clutter, 3))
        for top, mask in zip(tops, alike, strict=True)
    ]
    own = _under_any_light(_pixels(tops, masks if is_shadowy else lit), 0.7)
    room = [top.beyond & ~grown(mask, 3) for top, mask in zip(tops, masks, strict=True)]
    return Palette(own, _histogram(tops, others), _histogram(tops, room), is_shadowy, is_learned=True)


def candidates_by(
    tops: Sequence[Tabletop],
    surroundings: Sequence[np.ndarray],
    palette: Palette,
    expected: np.ndarray | None,
) -> list[Detection]:
    """What may be the object, by the `palette`.

    `surroundings` (H, W) are those of each view, and `expected` (m, 3) m is where the object is predicted.
    """
    is_own, others = palette.is_own, palette.others
    if palette.is_learned:
        arms = [
            grown(each, -1) & ~top.beyond & ~is_own[top.bins]
            for top, each in zip(tops, surroundings, strict=True)
        ]
        others = np.maximum(others, _histogram(tops, arms))
    shadows = others if palette.is_shadowy else _histogram(tops, [top.shadow for top in tops]) + 1
    clutter = _histogram(tops, [top.clutter for top in tops])
    # By zone: lying by itself, touching an arm, like a shadow, near clutter, and beyond. What lies by itself
    # may share its colours with the robot.
    against = np.stack(
        [others.clip(max=2), *np.maximum([others, shadows, clutter, palette.room], others)]
    ).clip(0)
    against[-1] += _BEYOND
    # Clipped, so that one pixel of a rare colour does not outvote its neighbours.
    odds = (palette.own.clip(0) - against).clip(-3, 3).astype(np.float32)
    regions, foregrounds = [], []
    for top, outer in zip(tops, surroundings, strict=True):
        # The object's own colours need no allowance for shadows.
        foreground = top.foreground | (top.unlike_table & (palette.own > 3)[top.bins] & palette.is_shadowy)
        foregrounds.append(foreground)
        given = top.view.mask
        regions.append(
            _region(top, foreground, outer, odds, palette.is_learned, expected) if given is None else given
        )
    return find_candidates(tops, regions, foregrounds, is_own & palette.is_learned)


def _region(
    top: Tabletop,
    foreground: np.ndarray,
    surroundings: np.ndarray,
    odds: np.ndarray,
    is_learned: bool,
    expected: np.ndarray | None,
) -> np.ndarray:
    """(H, W) what may be the object, from the log `odds` (5, bins) of each zone."""
    free = foreground & ~top.excluded & ~top.steps
    near_clutter = cv2.dilate(top.clutter.view(np.uint8), np.ones((2 * _CLUTTER_REACH + 1,) * 2, np.uint8))
    attached = components_touching(foreground & ~top.shadow, surroundings | top.clutter)
    zones = attached.astype(np.uint8)
    for zone, pixels in enumerate((top.shadow, near_clutter > 0, top.beyond), 2):
        zones[pixels] = zone
    evidence = blurred_within(odds[zones, top.bins], free, 1.2)
    own = free & (evidence > _MARGIN)
    foreign = free & ~own & ((evidence < -_MARGIN) | surroundings)
    if is_learned:
        foreign |= top.shadow & ~own
    else:
        # What lies by itself is one thing, whatever its colours.
        foreign &= components_touching(foreground, attached | surroundings)
        # What looks like a shadow is one if it lies against something else. Alone, it may be a grey cloth.
        foreign |= top.shadow & ~own & components_touching(foreground, grown(foreground & ~top.shadow, -1))
    new = free & ~own & ~grown(foreign, 1)
    if not is_learned:
        # Before the colours are learned, it takes a wider cut to part fingers from what they hold.
        new &= ~grown(top.steps, 1)
    return own | _kept_patches(top, new, own, foreign & ~top.shadow, is_learned, expected)


def _kept_patches(
    top: Tabletop,
    new: np.ndarray,
    own: np.ndarray,
    foreign: np.ndarray,
    is_learned: bool,
    expected: np.ndarray | None,
) -> np.ndarray:
    """(H, W) the patches of `new` colours that belong to the `own` pixels beside them, or touch none."""
    count, components = cv2.connectedComponents(new.view(np.uint8))
    labels = np.asarray(components, np.intp)
    # Closing leaves out the rims of speckles.
    rim = new & ~grown(grown(new, 2), -3)
    # Surfaces that only overlap in the image do not touch, and a foreign line is only mixed pixels.
    level = rim & ~grown(top.steps, 2)
    outline, with_own, with_foreign = (
        np.bincount(labels[pixels], minlength=count)
        for pixels in (rim, level & grown(own, 2), level & grown(grown(foreign, -1), 4))
    )
    belongs = with_own > 3 * with_foreign
    if is_learned:
        # A second object touches at a point, and a flap along much of its outline.
        belongs &= with_own > 0.2 * outline
    if expected is not None:
        pixels = subsample_evenly(np.flatnonzero(new & top.has_point), 500)
        gaps, _ = KDTree(expected).query(
            top.points.reshape(-1, 3)[pixels], distance_upper_bound=_NEAR_EXPECTED
        )
        belongs |= np.bincount(labels.flat[pixels], np.isfinite(gaps) - 0.8, count) > 0
    beside_own = cv2.dilate(own.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    is_apart = np.bincount(labels[new & beside_own], minlength=count) == 0
    return new & (belongs | is_apart)[labels]


def _count(masks: Sequence[np.ndarray]) -> int:
    return sum(int(np.count_nonzero(mask)) for mask in masks)


def _pixels(tops: Sequence[Tabletop], masks: Sequence[np.ndarray]) -> np.ndarray:
    """(n, 3) RGB bytes under `masks`."""
    return np.vstack([top.view.color[mask] for top, mask in zip(tops, masks, strict=True)])


def _histogram(tops: Sequence[Tabletop], masks: Sequence[np.ndarray]) -> np.ndarray:
    return log_likelihood(np.concatenate([top.bins[mask] for top, mask in zip(tops, masks, strict=True)]))


def _under_any_light(colors: np.ndarray, sigma: float) -> np.ndarray:
    """The log likelihoods of `colors`, (n, 3) RGB bytes, at each of `_GAINS` and smoothed by `sigma` bins."""
    if not len(colors):
        return log_likelihood(np.empty(0, int))
    shaded = np.multiply.outer(_GAINS, subsample_evenly(colors, 3000)).clip(0, 255).astype(np.uint8)
    return log_likelihood(color_bins(shaded).ravel(), sigma)

"""Finds one object on a table in images that are seconds apart, with no learned model."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from pliant._util.arguments import numbers, within
from pliant.data.camera import cameras_named
from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.geometry.sampling import subsample_evenly
from pliant.perception.images import grown
from pliant.perception.masks.candidates import Candidate, find_candidates
from pliant.perception.masks.cues import color_bins, components_touching, log_likelihood
from pliant.perception.masks.live_views import at_working_size, checked_views
from pliant.perception.masks.outline import lifted, refined
from pliant.perception.masks.prompts import Prompt
from pliant.perception.masks.tabletop import CONTRAST, ClutterTest, Tabletop, table_height

_ADVICE = "Give `clicks` on the object."
_MIN_AREA = 20
_MARGIN = 0.7


class Sighting(NamedTuple):
    """The object in one set of images: `masks`, (H, W) for each view, and `cloud` (n, 3) m in the world."""

    masks: list[np.ndarray]
    cloud: np.ndarray


class _Palette(NamedTuple):
    """Log likelihoods for each colour bin: of the `object`, and of `others` that stand out from the table."""

    object: np.ndarray
    others: np.ndarray


class ObjectFinder:
    """Masks one object in each set of images, and lifts it to a point cloud."""

    def __init__(
        self,
        ground: float | None,
        *,
        colors: np.ndarray | None = None,
        size: float | None = None,
        clicks: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self._ground = None if ground is None else within("ground", ground, -1e6, 1e6, "m")
        self._size = None if size is None else within("size", size, 1e-3, 100, "m")
        self._hint = None if colors is None else _under_any_light(colors)
        self._clicks = _checked_clicks(clicks)
        self._palette: _Palette | None = None

    def find(
        self,
        views: Sequence[View],
        is_clutter: ClutterTest | None = None,
        expected: np.ndarray | None = None,
    ) -> Sighting:
        views = checked_views(views)
        if expected is not None:
            expected = subsample_evenly(numbers("expected", expected, -1, 3), 300)
        small = [at_working_size(view) for view in views]
        ground = self._table_height(small)
        tops = [Tabletop(view, ground, is_clutter) for view in small]
        palette = self._palette
        if palette is None:
            palette = self._first_sight(tops, self._marks(views, small), expected)
        masks = self._search(tops, palette, expected)
        has_depth = any(view.depth is not None for view in views)
        cloud = np.vstack(
            [
                lifted(top, mask)
                for top, mask in zip(tops, masks, strict=True)
                if top.view.depth is not None or not has_depth
            ]
        )
        if not len(cloud):
            raise InputError(f"Found no object: nothing in the masks has a depth reading. {_ADVICE}")
        self._palette = palette
        return Sighting([_full_size(mask, view) for mask, view in zip(masks, views, strict=True)], cloud)

    def _table_height(self, views: Sequence[View]) -> float:
        if self._ground is not None:
            return self._ground
        if all(view.depth is None for view in views):
            raise InputError("No view has depth, and the table's height is unknown. Give depth, or `ground`.")
        return table_height(views)

    def _marks(self, views: Sequence[View], small: Sequence[View]) -> list[np.ndarray]:
        """(h, w) for each of the `small` views, the pixels that the user says are on the object."""
        cameras_named("`clicks`", [view.camera for view in views], self._clicks)
        marks = []
        for view, each in zip(views, small, strict=True):
            name, mark = view.camera.name, np.zeros(each.color.shape[:2], np.uint8)
            given = self._clicks[name].tolist() if name in self._clicks else []
            clicks = Prompt.of(f"Camera {name!r}", "clicks", given, view.camera.size).clicks
            for x, y in ((clicks + 0.5) * each.camera.size / view.camera.size).astype(int).tolist():
                cv2.circle(mark, (x, y), 3, 1, -1)
            marks.append(mark > 0 if each.mask is None else each.mask)
        return marks

    def _first_sight(
        self, tops: Sequence[Tabletop], marks: Sequence[np.ndarray], expected: np.ndarray | None
    ) -> _Palette:
        foregrounds = [_foreground(top, None) for top in tops]
        others = _histogram(tops, [top.clutter | grown(top.surroundings & ~top.beyond, -1) for top in tops])
        own = (
            _histogram(
                tops,
                [
                    each & ~top.surroundings & ~top.clutter
                    for top, each in zip(tops, foregrounds, strict=True)
                ],
            )
            - 2
        )
        if any(mark.any() for mark in marks):
            own = np.maximum(own, _histogram(tops, [a & b for a, b in zip(marks, foregrounds, strict=True)]))
        elif self._hint is not None:
            own = np.minimum(own + 2, self._hint + 1)
        regions = []
        for top, foreground in zip(tops, foregrounds, strict=True):
            free = foreground & ~top.excluded
            attached = components_touching(foreground, top.surroundings | top.clutter)
            foreign = top.surroundings | (_smoothed((others - np.maximum(own, 0))[top.bins], free) > 0)
            regions.append(free & ~(attached & grown(foreign, 1)) if top.view.mask is None else top.view.mask)
        candidates = find_candidates(tops, regions, foregrounds)
        if any(mark.any() for mark in marks):
            pieces = [
                piece
                for each in candidates
                if any(marks[piece.view].flat[piece.pixels].any() for piece in each.pieces)
                for piece in each.pieces
            ]
            if not pieces:
                raise InputError(f"Found no object at the clicks. {_ADVICE}")
            chosen = Candidate(pieces, 1.0)
        else:
            chosen = self._best(tops, candidates, self._hint, expected)
        masks = [refined(top, mask) for top, mask in zip(tops, chosen.masks(tops), strict=True)]
        self._last = chosen.points
        return _Palette(
            _histogram(tops, masks),
            _histogram(tops, [each & ~grown(mask, 3) for each, mask in zip(foregrounds, masks, strict=True)]),
        )

    def _search(
        self, tops: Sequence[Tabletop], palette: _Palette, expected: np.ndarray | None
    ) -> list[np.ndarray]:
        foregrounds = [_foreground(top, palette.object) for top in tops]
        others = np.logaddexp(
            palette.others,
            _histogram(
                tops,
                [
                    top.clutter | top.surroundings & (palette.object < palette.others + 1)[top.bins]
                    for top in tops
                ],
            ),
        ) - math.log(2)
        regions = []
        for top, foreground in zip(tops, foregrounds, strict=True):
            free = foreground & ~top.excluded
            region = free & (_smoothed((palette.object - others)[top.bins], free) > 0)
            regions.append(region if top.view.mask is None else top.view.mask)
        chosen = self._best(tops, find_candidates(tops, regions, foregrounds), palette.object, expected)
        return [
            refined(top, mask) if top.view.mask is None else top.view.mask
            for top, mask in zip(tops, chosen.masks(tops), strict=True)
        ]

    def _best(
        self,
        tops: Sequence[Tabletop],
        candidates: Sequence[Candidate],
        colors: np.ndarray | None,
        expected: np.ndarray | None,
    ) -> Candidate:
        candidates = [each for each in candidates if each.area >= _MIN_AREA and len(each.points)]
        if not candidates:
            raise InputError(f"Found no object: nothing stands out from the table. {_ADVICE}")
        scores = np.array([self._score(tops, each, colors, expected) for each in candidates])
        order = np.argsort(-scores)
        if len(order) > 1 and scores[order[0]] - scores[order[1]] < _MARGIN:
            raise InputError(f"Found several equally likely objects. {_ADVICE}")
        return candidates[order[0]]

    def _score(
        self,
        tops: Sequence[Tabletop],
        candidate: Candidate,
        colors: np.ndarray | None,
        expected: np.ndarray | None,
    ) -> float:
        points = subsample_evenly(candidate.points, 300)
        score = math.log(candidate.area) + 4 * candidate.enclosure + 4 * candidate.agreement
        if colors is not None:
            bins = np.concatenate([tops[piece.view].bins.flat[piece.pixels] for piece in candidate.pieces])
            score += 6 * float((colors[bins] > 0).mean())
        if self._size is not None:
            ratio = math.log(max(np.quantile(cdist(points, points).max(1), 0.9), 1e-3) / self._size)
            score -= 6 * max(ratio - 0.2, 0) + 2 * max(-ratio - 0.2, 0)
        if expected is not None:
            score += 3 * math.exp(-np.median(cdist(points, expected).min(1)) / 0.05)
        return score


def _foreground(top: Tabletop, colors: np.ndarray | None) -> np.ndarray:
    unlike = top.shadow_contrast > CONTRAST
    if colors is not None:
        unlike |= (top.contrast > CONTRAST) & (colors > 3)[top.bins]
    return top.raised | unlike


def _smoothed(odds: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(odds.clip(-3, 3).astype(np.float32) * mask, (0, 0), 1.5)


def _histogram(tops: Sequence[Tabletop], masks: Sequence[np.ndarray]) -> np.ndarray:
    return log_likelihood(np.concatenate([top.bins[mask] for top, mask in zip(tops, masks, strict=True)]))


def _under_any_light(colors: np.ndarray) -> np.ndarray:
    given = subsample_evenly(numbers("colors", colors, -1, 3), 2000)
    shaded = np.multiply.outer([0.6, 0.8, 1.0, 1.25], 255 * given).clip(0, 255).astype(np.uint8)
    return log_likelihood(color_bins(shaded).ravel(), 1.5)


def _checked_clicks(clicks: Mapping[str, ArrayLike] | None) -> dict[str, np.ndarray]:
    return {name: np.reshape(given, (-1, 2)) for name, given in (clicks or {}).items()}


def _full_size(mask: np.ndarray, view: View) -> np.ndarray:
    if view.mask is not None:
        return view.mask
    return cv2.resize(255 * mask.view(np.uint8), view.camera.size) > 127

"""Finds one object on a table in images that are seconds apart, with no learned model.

Each view is compared with the bare table (`tabletop`). What stands out is split by colour (`palette`) and
grouped across the views (`candidates`), and the best group is the object (`ranking`). Its colours are learned
on first sight and never again, so they cannot drift.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pliant._util.arguments import numbers, within
from pliant.data.camera import cameras_named
from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.geometry.sampling import subsample_randomly
from pliant.perception.masks.candidates import Detection
from pliant.perception.masks.live_views import at_working_size, checked_views
from pliant.perception.masks.outline import lifted, outvoted, refined
from pliant.perception.masks.palette import Palette, candidates_by, first_palette, learned_palette
from pliant.perception.masks.prompts import Prompt
from pliant.perception.masks.ranking import ADVICE, Clues, best_candidate, marked_candidate
from pliant.perception.masks.tabletop import ClutterTest, Tabletop, color_features, table_height

# Rows of `colors` and of `expected` that are used.
_SAMPLES = 1000


class Sighting(NamedTuple):
    """The object in one set of images: `masks`, (H, W) for each view, and `cloud` (n, 3) m in the world."""

    masks: list[np.ndarray]
    cloud: np.ndarray


class ObjectFinder:
    """Masks one object in each set of images, and lifts it to a point cloud.

    Args:
        ground: Metres, the table's height. If None, it is the height of most depth readings.
        colors: (n, 3) RGB from 0 to 1, the object's colours, possibly under another light.
        size: Metres, its diameter or length.
        clicks: By camera name, (2,) or (n, 2) pixels x and y on the object in the first images.
    """

    def __init__(
        self,
        ground: float | None,
        *,
        colors: np.ndarray | None = None,
        size: float | None = None,
        clicks: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self._ground = None if ground is None else within("ground", ground, -1e6, 1e6, "m")
        self._colors = None if colors is None else _checked_colors(colors)
        self._clicks = _checked_clicks(clicks)
        self._clues = Clues(
            colors=None if self._colors is None else color_features(self._colors[None])[0],
            size=None if size is None else within("size", size, 1e-3, 100, "m"),
        )
        self._palette: Palette | None = None

    def find(
        self,
        views: Sequence[View],
        is_clutter: ClutterTest | None = None,
        expected: np.ndarray | None = None,
    ) -> Sighting:
        """The object in `views`. One that has a `mask` keeps it, and an `occluder` counts as clutter.

        Args:
            views: One for each camera, with its pose. If none has depth, the cloud is on the table's plane.
            is_clutter: (n,) for points (n, 3) m in the world, true within the robot or a known obstacle.
            expected: (m, 3) m, where the object is predicted. It is only a hint.

        Raises:
            InputError: The input is bad, or there is no object, or several. The finder is then as it was.
        """
        views = checked_views(views)
        if expected is not None:
            expected = subsample_randomly(numbers("expected", expected, -1, 3), _SAMPLES)
        small = [at_working_size(view) for view in views]
        ground = self._table_height(small)
        marks = self._marks(views, small)
        given = [view.mask for view in small if view.mask is not None]
        is_masked = len(given) == len(views)
        is_own = None if self._palette is None else self._palette.is_own
        tops = [Tabletop(view, ground, None if is_masked else is_clutter, is_own) for view in small]
        clues = self._clues._replace(expected=expected)
        masks, palette, clues = (
            (given, self._palette, clues) if is_masked else self._search(tops, marks, clues)
        )
        cloud = _cloud(tops, masks)
        self._palette, self._clues, self._clicks = palette, clues, {}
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

    def _search(
        self, tops: Sequence[Tabletop], marks: Sequence[np.ndarray], clues: Clues
    ) -> tuple[list[np.ndarray], Palette, Clues]:
        """The masks (h, w), and what to keep for the next call."""
        palette, surroundings = self._palette, [top.surroundings() for top in tops]
        if palette is None:
            if not any(mark.any() for mark in marks):
                _require_table(tops)
            guess = first_palette(tops, surroundings, marks, self._colors)
            candidates = candidates_by(tops, surroundings, guess, None)
            first = marked_candidate(candidates, marks)
            self._require_clicked(tops, first)
            first = first or best_candidate(candidates, clues)
            palette = learned_palette(tops, guess, first, candidates)
            # The learned colours find the parts and the views that the guess missed.
            candidates = candidates_by(tops, surroundings, palette, None)
            chosen = marked_candidate(candidates, first.masks(tops)) or first
            clues = clues._replace(colors=chosen.colors)
        else:
            candidates = candidates_by(tops, surroundings, palette, clues.expected)
            chosen = marked_candidate(candidates, marks) or best_candidate(candidates, clues)
        masks = [
            refined(top, mask, palette.is_own) if top.view.mask is None else top.view.mask
            for top, mask in zip(tops, chosen.masks(tops), strict=True)
        ]
        masks = [
            mask & ~outvoted(tops, masks, index) if tops[index].view.mask is None else mask
            for index, mask in enumerate(masks)
        ]
        rivals = [each.points for each in candidates if not set(each.pieces) & set(chosen.pieces)]
        return (
            masks,
            palette,
            clues._replace(last=chosen.points, rivals=np.vstack([np.empty((0, 3)), *rivals])),
        )

    def _require_clicked(self, tops: Sequence[Tabletop], found: Detection | None) -> None:
        seen = {tops[piece.view].view.camera.name for piece in found.pieces} if found else set()
        for name, clicks in self._clicks.items():
            if name not in seen:
                raise InputError(
                    f"Camera {name!r}: found no object at {Prompt(clicks)}, only the table or the robot. "
                    f"{ADVICE}"
                )


def _require_table(tops: Sequence[Tabletop]) -> None:
    if not any(top.shows_table for top in tops):
        raise InputError(
            "Found no table at the height `ground`. Check it, the unit of depth, and that the poses are "
            f"`world_from_camera` with z up. If no table is in view: {ADVICE}"
        )


def _cloud(tops: Sequence[Tabletop], masks: Sequence[np.ndarray]) -> np.ndarray:
    """(n, 3) m, from the views with depth or, if there is none, from the table's plane."""
    has_depth = any(top.view.depth is not None for top in tops)
    cloud = np.vstack(
        [
            lifted(top, mask)
            for top, mask in zip(tops, masks, strict=True)
            if top.view.depth is not None or not has_depth
        ]
    )
    if len(cloud):
        return cloud
    if not any(mask.any() for mask in masks):
        raise InputError(f"Found no object: every mask is empty. Leave out the views' `mask`. {ADVICE}")
    if has_depth:
        raise InputError(f"What was found has no depth reading. Check the sensors' range. {ADVICE}")
    raise InputError(f"What was found is not on the table. Check `ground` and the poses. {ADVICE}")


def _checked_colors(colors: ArrayLike) -> np.ndarray:
    """(n, 3) RGB bytes."""
    given = _rows("colors", colors, 3)
    # They may be bytes. The median decides, since a Gaussian's colour may overshoot its range.
    white = 255 if np.median(given.max(1)) > 2 else 1
    scaled = subsample_randomly(given, _SAMPLES) * (255 / white)
    return scaled.clip(0, 255).round().astype(np.uint8)


def _checked_clicks(clicks: Mapping[str, ArrayLike] | None) -> dict[str, np.ndarray]:
    """By camera name, (n, 2) pixels."""
    if clicks is None:
        return {}
    if not isinstance(clicks, Mapping):
        raise InputError("`clicks` names no camera. Give a dictionary, such as {'front': (120, 80)}.")
    return {name: _rows(f"clicks[{name!r}]", given, 2) for name, given in clicks.items()}


def _rows(name: str, given: ArrayLike, width: int) -> np.ndarray:
    """(n, `width`), from one row or several."""
    try:
        return numbers(name, given, width)[None]
    except InputError:
        return numbers(name, given, -1, width)


def _full_size(mask: np.ndarray, view: View) -> np.ndarray:
    if view.mask is not None:
        return view.mask
    return cv2.resize(255 * mask.view(np.uint8), view.camera.size) > 127

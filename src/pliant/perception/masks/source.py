"""Supplies each frame's masks: the capture's own where it has them, and a segmenter's elsewhere."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, get_args

import cv2
import numpy as np

from pliant.data.capture.reader import Capture, Footage, View
from pliant.errors import InputError
from pliant.perception.images import grown, reduced
from pliant.perception.masks.plain import PlainSegmenter
from pliant.perception.masks.prompts import (
    BACKGROUND,
    HAND,
    NAMES,
    OBJECT,
    Prompt,
    Segmenter,
    transfer_prompt,
)
from pliant.perception.masks.sam import SamSegmenter, SamUnavailableError, load_sam
from pliant.perception.stereo import matched_cloud

Method = Literal["auto", "sam", "plain"]
_FOLDERS = {OBJECT: "mask", HAND: "occluder"}
# A click that selects fewer pixels with depth has hit noise.
_MIN_PIXELS = 20
# A mask that fills more of the image, from one side to the other, is the table or a wall.
_MAX_IMAGE_FRACTION = 0.2
# In bytes, in an image of so many pixels. A beige plush toy on a beige table has 48, and a bare table 4.
_MIN_CONTRAST, _CHECKED_SIZE = 12, 960
# Of the image's longer side. Clicks that select less have hit a detail of the object.
_MIN_EXTENT = 0.05


class Masker:
    """Iterates over a capture's frames, giving every view a `mask`, and an `occluder` if a hand is clicked.

    Args:
        capture: Its cameras need poses, by which prompts pass from the first camera to the others.
        ground: The table's height in metres, if there is one.
        marks: The clicks and boxes in the first camera's first frame, for `OBJECT` and `HAND`. For a
            video file they are in its own pixels.
        method: The segmenter to use where the capture has no masks.
        notify: Called with a message on how the masks are made.
    """

    def __init__(
        self,
        capture: Capture,
        ground: float | None,
        marks: dict[int, Sequence[Sequence[float]]],
        method: Method,
        notify: Callable[[str], None],
    ) -> None:
        if method not in get_args(Method):
            raise InputError(
                f"There is no method {method!r} for masks. Choose from: {', '.join(get_args(Method))}."
            )
        self._capture, first = capture, capture.cameras[0]
        self._where = f"{capture.label}: camera {first.name!r}, frame 0"
        size = capture.source_size or first.size
        # Messages repeat the clicks as they were given.
        self._given = {
            label: Prompt.of(self._where, NAMES[label], coordinates, size)
            for label, coordinates in marks.items()
            if len(coordinates)
        }
        self._prompts = {
            label: prompt.resized(capture.click_scale, first.size) for label, prompt in self._given.items()
        }
        self._labels = [OBJECT, *([HAND] if HAND in self._prompts else [])]
        self._segmenters: dict[int, Segmenter] = {}
        self._started: set[int] = set()
        lacking = [index for index, files in enumerate(capture.footage) if self._lacks_masks(files)]
        if OBJECT not in self._prompts and capture.view(0, 0).mask is None:
            raise InputError(f"{self._where}: has no mask. Click the object there, as in --object 180,132.")
        self._require_clicks_on_given_masks(capture.view(0, 0))
        if not lacking:
            if method != "auto":
                raise InputError(
                    f"{capture.label}: has its own masks in every frame, so `masks` {method!r} has none to "
                    "make. Leave it out, or remove those masks."
                )
            notify("Using the capture's own masks.")
            return
        has_depth = all("depth" in capture.footage[index].folders for index in lacking)
        try:
            if method == "plain" and not has_depth:
                raise SamUnavailableError('`masks` is "plain"')
            create, name = _segmenter_factory(method if has_depth else "sam", ground)
        except SamUnavailableError as error:
            if has_depth:
                raise
            raise InputError(
                f"{capture.label}: lacks some masks, and without depth only SAM 2.1 can make them, but "
                f"{error.reason}. Give a mask for every frame."
            ) from error
        notify(f"Making masks with {name}.")
        self._segmenters = {index: create() for index in lacking}

    def __iter__(self) -> Iterator[list[View]]:
        for frame, views in enumerate(self._capture):
            masked: list[View] = []
            for index, view in enumerate(views):
                masked.append(self._masked(index, view, masked) if index in self._segmenters else view)
                if not (frame or index):
                    self._require_found(masked[0])
            yield masked

    def _require_clicks_on_given_masks(self, view: View) -> None:
        """The capture's own mask wins, so a click on something else could not be obeyed."""
        for label, prompt in self._prompts.items():
            mask = getattr(view, _FOLDERS[label])
            if mask is not None and not prompt.points_at(mask):
                raise InputError(
                    f"{self._where}: `{NAMES[label]}` {prompt} is not on the capture's own mask in "
                    f"{_FOLDERS[label]}/, which would be used. Leave it out, or remove those masks."
                )

    def _lacks_masks(self, files: Footage) -> bool:
        folders = (files.folders.get(_FOLDERS[label]) for label in self._labels)
        return any(folder is None or len(folder.paths) < files.count for folder in folders)

    def _masked(self, index: int, view: View, others: Sequence[View]) -> View:
        """The view of camera `index` with its masks. `others` are this frame's views that have theirs."""
        segmenter = self._segmenters[index]
        supplied = {
            label: mask for label in self._labels if (mask := getattr(view, _FOLDERS[label])) is not None
        }
        labels = np.zeros(view.color.shape[:2], np.uint8)
        if len(supplied) < len(self._labels):
            if index in self._started:
                labels = segmenter.advance(view)
            elif OBJECT in (prompts := self._first_prompts(view, supplied, others)):
                labels = segmenter.start(view, prompts)
                # A camera that does not see the object yet tries again in the next frame.
                self._started |= {index} if (labels == OBJECT).any() else set()
        for label, mask in sorted(supplied.items(), reverse=True):
            labels = np.where(mask, label, np.where(labels == label, BACKGROUND, labels)).astype(np.uint8)
        # A hidden object gives the segmenter no colours to continue from.
        if supplied and (labels == OBJECT).any():
            segmenter.adopt(view, labels)
            self._started.add(index)
        hidden = np.zeros_like(labels, bool) if view.occluder is None else view.occluder
        occluder = labels == HAND if HAND in self._labels else view.occluder
        return dataclasses.replace(view, mask=(labels == OBJECT) & ~hidden, occluder=occluder)

    def _first_prompts(
        self, view: View, supplied: dict[int, np.ndarray], others: Sequence[View]
    ) -> dict[int, Prompt]:
        """Prompts from the `supplied` masks, else from the `others`' masks, else from the user's clicks."""
        prompts: dict[int, Prompt] = {}
        for label in self._labels:
            if label in supplied:
                prompt = Prompt.inside(supplied[label])
            elif others:
                clouds = [_cloud(other, getattr(other, _FOLDERS[label]), view) for other in others]
                prompt = transfer_prompt(np.vstack(clouds), view)
            else:
                prompt = self._prompts[label]
            prompts |= {label: prompt} if prompt else {}
        return prompts

    def _require_found(self, view: View) -> None:
        for label, prompt in self._given.items():
            mask = getattr(view, _FOLDERS[label])
            if np.count_nonzero(
                mask if view.depth is None else view.depth[mask]
            ) < _MIN_PIXELS or _is_background(mask):
                raise InputError(
                    f"{self._where}: there is no {NAMES[label]} at {prompt}, only the background or no "
                    "depth. Click on it as X,Y, counting from the top left corner."
                )
        if view.depth is None and OBJECT in self._given and self._capture.view(0, 0).mask is None:
            self._require_whole_object(reduced(view, _CHECKED_SIZE), self._given[OBJECT])
        if view.mask is not None and view.mask[[0, 0, -1, -1], [0, -1, 0, -1]].all() and not view.mask.all():
            raise InputError(
                f"{self._where}: the mask covers all four corners. It must be zero off the object."
            )

    def _require_whole_object(self, view: View, prompt: Prompt) -> None:
        """SAM finds a mask anywhere: it fills a box on the bare table, and a click may select a print."""
        assert view.mask is not None
        if _outline_contrast(view.color, view.mask) < _MIN_CONTRAST:
            raise InputError(
                f"{self._where}: there is no object at {prompt}, only a plain surface. Give a box around it "
                "as X0,Y0,X1,Y1, from the top left corner, and lay it on a table of another colour."
            )
        extent = np.ptp(np.argwhere(view.mask), axis=0).max()
        if prompt.box is None and extent < _MIN_EXTENT * max(view.camera.size):
            raise InputError(
                f"{self._where}: `object` {prompt} selects only a small patch, such as a print. Give a box "
                "around the whole object as X0,Y0,X1,Y1."
            )


def _cloud(view: View, mask: np.ndarray, other: View) -> np.ndarray:
    """(n, 3) m, the points of `mask` (H, W): from depth, or else by stereo with the `other` view."""
    if view.depth is None:
        return matched_cloud(dataclasses.replace(view, mask=mask), [dataclasses.replace(other, mask=None)])
    return view.camera.cloud(view.depth, mask)


def _is_background(mask: np.ndarray) -> bool:
    return bool(mask.mean() > _MAX_IMAGE_FRACTION and mask[:, :2].any() and mask[:, -2:].any())


def _outline_contrast(color: np.ndarray, mask: np.ndarray) -> float:
    """The range of `color` (H, W, 3) across the outline of `mask` (H, W), in its clearest quarter."""
    ranges = cv2.morphologyEx(
        cv2.GaussianBlur(color, (0, 0), 1), cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8)
    )
    on_outline = ranges[grown(mask, 1) & ~mask].max(-1)
    return float(np.quantile(on_outline, 0.75)) if len(on_outline) else 0.0


def _segmenter_factory(method: Method, ground: float | None) -> tuple[Callable[[], Segmenter], str]:
    """A function that creates one camera's segmenter, and the method's name for the user."""
    name = "the model-free method"
    if method != "plain":
        try:
            model = load_sam()
        except SamUnavailableError as error:
            if method == "sam":
                raise
            name += f", since {error.reason}"
        else:
            return lambda: SamSegmenter(model), "SAM 2.1"
    return lambda: PlainSegmenter(ground), name

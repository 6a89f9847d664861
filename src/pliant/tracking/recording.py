"""`Film` and `Recording`: a capture with its masks and tracks, which are computed once and cached."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pliant.data.capture.reader import Capture, View, load_capture
from pliant.data.episode import Episode
from pliant.data.origin import shifted_capture, shifted_episode
from pliant.data.schema import check_bytes
from pliant.errors import InputError, PliantWarning
from pliant.geometry.structure import KINDS, Kind
from pliant.models import Springs
from pliant.perception import depth_tracking
from pliant.perception.consistency import consistent_scene
from pliant.perception.masks.packing import PackedMasks
from pliant.perception.masks.prompts import HAND, OBJECT
from pliant.perception.masks.source import Masker, Method
from pliant.perception.poses import recover_poses
from pliant.tracking.color import video as color_tracking
from pliant.tracking.kept import KeptResults, KeptTracks

Marks = Sequence[Sequence[float]]
GivenTracks = Mapping[str, ArrayLike] | str | os.PathLike[str]


@dataclass(frozen=True)
class _TrackerOptions:
    """The arguments of `Recording` that act after the masks are made."""

    points: int | None = None
    structure: Kind | None = None
    twin: Springs | None = None
    tracks: GivenTracks | None = None
    progress: Callable[[float], None] | None = None
    watch: Callable[[list[View]], None] | None = None


class Film:
    """A capture with camera poses and masks. Masks and tracks are computed on first use, and cached.

    The arguments are those of `track`.

    Attributes:
        capture: The capture with the poses that are used. Missing ones are recovered from the colour images
            and the robot.
        source: The capture as it was given.
        model: Once colour alone has been tracked, the rough model that explained it. A fit starts from that.
    """

    def __init__(
        self,
        capture: Capture | str | os.PathLike[str],
        *,
        object: Marks = (),
        hand: Marks = (),
        masks: Method = "auto",
        notify: Callable[[str], None] | None = None,
        keep: bool = False,
    ) -> None:
        capture = capture if isinstance(capture, Capture) else load_capture(capture)
        self.source, self._notify = capture, notify or _ignore
        if len(capture) < 2:
            raise InputError(f"{capture.label}: has a single frame, so there is nothing to track.")
        self.capture, self._ground = consistent_scene(self._posed(capture))
        marks: dict[int, Marks] = {OBJECT: _as_lists(object), HAND: _as_lists(hand)}
        self._hands = _as_lists(hand, capture.click_scale)
        self.model: Springs | None = None
        is_slow = bool(len(object) or len(hand)) or not capture.depth_cameras()
        self._kept = KeptResults(self.capture, (marks, masks)) if keep and is_slow else None
        self._masks: list[list[PackedMasks]] = (self._kept and self._kept.masks()) or []
        self._pending: Iterator[list[View]] = iter(())
        if not self._masks:
            self._pending = iter(Masker(self.capture, self._ground, marks, masks, self._notify))
            self.views(0)

    def __len__(self) -> int:
        return len(self.capture)

    @cached_property
    def episode(self) -> Episode:
        """The tracked points."""
        return self._track(_TrackerOptions())

    def tracked_as(self, kind: Kind | None) -> Episode:
        """The `episode`. If colour alone is yet to be tracked, the object is taken to be of that `kind`."""
        if "episode" not in vars(self):
            self.episode = self._track(
                _TrackerOptions(structure=None if self.capture.depth_cameras() else kind)
            )
        return self.episode

    def views(self, frame: int) -> list[View]:
        """Each camera's view of `frame`, with its masks."""
        for views in self._pending if frame >= len(self._masks) else ():
            self._masks.append([PackedMasks.of(view) for view in views])
            if self._kept and len(self._masks) == len(self.capture):
                self._kept.keep_masks(self._masks)
            if frame < len(self._masks):
                return views
        return [
            masks.onto(view)
            for masks, view in zip(self._masks[frame], self.capture.views(frame), strict=True)
        ]

    def shifted(self, shift: np.ndarray) -> Self:
        """A copy with the scene moved by `shift` (3,) m. The two share one cache of masks."""
        other = copy.copy(self)
        other.capture = shifted_capture(self.capture, shift)
        other._ground = None if self._ground is None else self._ground + shift[2]
        if "episode" in vars(self):
            other.episode = shifted_episode(self.episode, shift)
        return other

    def _posed(self, capture: Capture) -> Capture:
        """With poses from the colour images, if it has several cameras and one lacks its pose."""
        if len(capture.cameras) == 1 or all(each.world_from_camera is not None for each in capture.cameras):
            return capture
        self._notify("Recovering the cameras' poses. `pliant calibrate` does that once for all captures.")
        return recover_poses(capture).in_metres()

    def _track(self, options: _TrackerOptions) -> Episode:
        kept = self._kept if options.tracks is None and options.watch is None else None
        if found := kept and kept.tracks(options.points, options.structure, options.twin):
            self._notify("Using the tracks that were kept.")
            for message in found.warnings:
                warnings.warn(message, PliantWarning, stacklevel=4)
        else:
            with warnings.catch_warnings(record=True, action="always", category=PliantWarning) as caught:
                episode, model = self._run_tracker(options)
            for warning in caught or ():
                warnings.warn(warning.message, stacklevel=4)
            own = [str(each.message) for each in caught or () if issubclass(each.category, PliantWarning)]
            found = KeptTracks(episode, model, own)
            if kept:
                kept.keep_tracks(options.points, options.structure, options.twin, found)
        self.model = found.model
        return found.episode

    def _run_tracker(self, options: _TrackerOptions) -> tuple[Episode, Springs | None]:
        capture, hands = self.capture, self._hands
        frames, progress = self._frames(options.watch), options.progress or _ignore
        if not capture.depth_cameras():
            return color_tracking.track_color(
                capture,
                frames,
                hands=hands,
                kind=options.structure,
                nodes=options.points or color_tracking.NODES,
                twin=options.twin,
                progress=progress,
            )[:2]
        capture, points = (
            capture.with_cameras(capture.depth_cameras()),
            options.points or depth_tracking.POINTS,
        )
        frames = ([view for view in views if view.depth is not None] for views in frames)
        return depth_tracking.track_depth(
            capture, self._ground, frames, hands, points, options.tracks, self._notify, progress
        ), None

    def _frames(self, watch: Callable[[list[View]], None] | None) -> Iterator[list[View]]:
        for frame in range(len(self.capture)):
            views = self.views(frame)
            if watch:
                watch(views)
            yield views


class Recording(Film):
    """A capture that is tracked at once, with the arguments of `track`.

    It caches the masks, which can be slow to compute again.

    Args:
        twin: From colour alone, the `springs` model of a twin of this object. Its material is used, and only
            the hands are fitted. A twin passes its own when it is given a capture.

    Attributes:
        episode: The tracked points.
        capture: The cameras that were used, with their poses. If any has depth, those without are left out.
    """

    def __init__(
        self,
        capture: Capture | str | os.PathLike[str],
        *,
        object: Marks = (),
        hand: Marks = (),
        masks: Method = "auto",
        points: int | None = None,
        structure: Kind | None = None,
        tracks: GivenTracks | None = None,
        twin: Springs | None = None,
        keep: bool = False,
        notify: Callable[[str], None] | None = None,
        progress: Callable[[float], None] | None = None,
        watch: Callable[[list[View]], None] | None = None,
    ) -> None:
        capture = capture if isinstance(capture, Capture) else load_capture(capture)
        options = _TrackerOptions(points, structure, twin, tracks, progress, watch)
        used = _trackable(capture, len(object), len(hand), options)
        super().__init__(used, object=object, hand=hand, masks=masks, notify=notify, keep=keep)
        self.source, self.episode = capture, self._track(options)
        # Neither can be pickled, and nothing is left to compute.
        self._pending, self._notify = iter(()), _ignore

    def __len__(self) -> int:
        return self.episode.frame_count

    def _posed(self, capture: Capture) -> Capture:
        # Depth images are merged only by calibrated poses, so a missing one is refused later.
        return capture if capture.depth_cameras() else super()._posed(capture)


def track(
    capture: Capture | str | os.PathLike[str],
    *,
    object: Marks = (),
    hand: Marks = (),
    masks: Method = "auto",
    points: int | None = None,
    structure: Kind | None = None,
    tracks: GivenTracks | None = None,
    keep: bool = False,
    notify: Callable[[str], None] | None = None,
    progress: Callable[[float], None] | None = None,
    watch: Callable[[list[View]], None] | None = None,
) -> Episode:
    """Follow points on an object through video. They keep their identity.

    With depth they lie on the visible surface, and are NaN while unseen. From colour alone they are the nodes
    of a mesh, whose depth is inferred by simulation. The object must then start spread out on the table.

    Args:
        capture: A capture, or its folder. If any camera has depth, those without are not used.
        object: Clicks (x, y) on it or a box (x0, y0, x1, y1) around it, in the first camera's first frame.
            They are not needed where the capture has masks.
        hand: The same for the hands. Each becomes a gripper, unless the capture has grippers of its own.
        masks: "sam" for SAM 2.1, "plain" for the model-free method, or "auto" for SAM where available.
        points: About how many to start with, by default 1,000. As many again may be added as new surface
            comes into view. From colour alone, the most nodes, by default 150.
        structure: From colour alone, "rope", "cloth" or "solid". By default the one that explains the video.
        tracks: With depth, 2D tracks to use in place of flow: pixels (T, M, 2) by camera name, NaN where
            hidden, or an `.npz` of them. They become the episode's first points.
        keep: Keep the masks and tracks in the user's cache, and use those that are there, as the commands do.
        notify: Called with messages on how the masks are made, and if the images allow fewer `points`.
        progress: Called with the fraction that is done.
        watch: Called with each frame's views, which have their poses and masks.

    Raises:
        InputError: The capture or the clicks cannot be used.
    """
    return Recording(
        capture,
        object=object,
        hand=hand,
        masks=masks,
        points=points,
        structure=structure,
        tracks=tracks,
        keep=keep,
        notify=notify,
        progress=progress,
        watch=watch,
    ).episode


def _trackable(capture: Capture, object_clicks: int, hand_clicks: int, options: _TrackerOptions) -> Capture:
    """Check the `options`, and return the capture with only the cameras that the tracker uses."""
    cameras, points, structure = capture.depth_cameras(), options.points, options.structure
    most = depth_tracking.MAX_POINTS if cameras else color_tracking.MAX_NODES
    if points is not None and not (
        isinstance(points, int | np.integer) and depth_tracking.MIN_POINTS <= points <= most
    ):
        raise InputError(f"`points` is {points!r}. Give {depth_tracking.MIN_POINTS} to {most}.")
    if structure not in (None, *KINDS):
        raise InputError(f"There is no structure {structure!r}. Choose from: {', '.join(KINDS)}.")
    if cameras and structure:
        raise InputError(f"{capture.label}: has depth, whose tracks need no `structure`. Give it to `fit`.")
    if not cameras and options.tracks is not None:
        raise InputError(f"{capture.label}: has no depth images, which `tracks` need. Leave those out.")
    if cameras and (object_clicks or hand_clicks) and cameras[0] is not capture.cameras[0]:
        raise InputError(
            f"{capture.label}: camera {capture.cameras[0].name!r} has no depth images, and others have. "
            "Clicks are in the first camera, so list one with depth first."
        )
    if "controls" in capture.actions and "gripper_position" not in capture.actions:
        if hand_clicks:
            raise InputError(
                f"{capture.label}: has `controls`, so a hand cannot be its action too. Leave `hand` out."
            )
        if not cameras:
            raise InputError(f"{capture.label}: has `controls`, and tracking an actuated object needs depth.")
    check_bytes(capture.label, 12 * int(points or depth_tracking.POINTS) * len(capture))
    return capture.with_cameras(cameras) if cameras else capture


def _as_lists(marks: Marks, scale: float = 1.0) -> list[list[float]]:
    return [(scale * np.array(mark, np.float64)).tolist() for mark in marks]


def _ignore(_: object) -> None:
    pass

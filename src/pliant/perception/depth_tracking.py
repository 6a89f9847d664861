"""From the masked frames of an RGB-D capture to an episode of 3D point tracks.

It steps the object's tracker (`tracker`) and those of any hands (`hand`), and gathers their results.
"""

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pliant.data.camera import Camera
from pliant.data.capture.reader import Capture, View
from pliant.data.episode import Episode
from pliant.data.origin import origin_of_cameras, shifted_camera
from pliant.errors import InputError, PliantWarning, RepairWarning
from pliant.perception.consistency import require_one_object, require_reachable, stale_frames
from pliant.perception.hand import Hands
from pliant.perception.image_features import ImageFeatures
from pliant.perception.tracker import Tracker
from pliant.perception.user_tracks import UserTracks

# The default number of points, and their range: enough to outline a shape, and few enough to track on a CPU.
POINTS, MIN_POINTS, MAX_POINTS = 1000, 20, 8000
# The object is lost once under this fraction of its points has been seen for so many seconds. A shorter time
# would end an episode whenever an arm passes over it.
_LOST_FRACTION, _LOST_SECONDS = 0.03, 1.0


def track_depth(
    capture: Capture,
    ground: float | None,
    masked_frames: Iterable[list[View]],
    hand_clicks: Sequence[Sequence[float]],
    points: int,
    tracks: Mapping[str, ArrayLike] | str | os.PathLike[str] | None,
    report: Callable[[str], None],
    progress: Callable[[float], None],
) -> Episode:
    """As `pliant.track`, for a `capture` whose cameras all have depth and poses."""
    user_tracks = UserTracks(capture, tracks)
    has_hand = len(hand_clicks) or any("occluder" in files.folders for files in capture.footage)
    hands = Hands(hand_clicks) if has_hand and not capture.actions else None

    origin, stale = origin_of_cameras(capture.cameras), _reported_stale_frames(capture)
    local_cameras = [shifted_camera(camera, -origin) for camera in capture.cameras]

    frames, last_seen = [], 0
    for frame, masked in enumerate(masked_frames):
        if not frame:
            current = [view for view, is_stale in zip(masked, stale[0], strict=True) if not is_stale]
            require_one_object(capture.label, current)
            require_reachable(capture, masked)
        views = list(map(_local_view, masked, local_cameras, stale[frame]))
        features = [ImageFeatures(view, view.mask) for view in views if view.mask is not None]
        if not frame:
            tracker = _start_tracker(capture, features, points)
            if len(tracker.points) < points / 2:
                report(
                    f"The object has too few pixels for {points:,} points. It gets {len(tracker.points):,}."
                )
        else:
            tracker.step(features, user_tracks.targets(frame, features))
        user_tracks.add_new_points(frame, features, tracker)
        if hands:
            hands.step(views, tracker.points)
        frames.append(np.where(tracker.seen[:, None], tracker.points, np.nan).astype(np.float32))
        last_seen = frame if tracker.seen.mean() > _LOST_FRACTION else last_seen
        if capture.time[frame] - capture.time[last_seen] > _LOST_SECONDS:
            break
        progress((frame + 1) / len(capture))
    user_tracks.require_used()
    if last_seen < len(capture) - 1:
        _report_loss(capture, last_seen + 1)
    actions = hands.actions(capture.time[: len(frames)]) if hands else {}
    if actions:
        actions["gripper_position"] = actions["gripper_position"] + origin
    stacked = _stacked(frames[: last_seen + 1], user_tracks.points)
    return Episode(
        name=capture.name,
        time=capture.time[: last_seen + 1],
        # Far from the origin they need float64, which the sum gives.
        points=stacked + origin if origin.any() else stacked,
        world_from_camera=np.array([camera.pose for camera in capture.cameras]),
        ground=ground,
        mass=capture.mass,
        **(actions or capture.actions),
    )


def _reported_stale_frames(capture: Capture) -> np.ndarray:
    stale = stale_frames(capture)
    for camera, count in zip(capture.cameras, stale.sum(0), strict=True):
        if count:
            message = f"has no image near {count} of the {len(capture)} frames, and is left out of those."
            warnings.warn(f"{capture.label}: camera {camera.name!r} {message}", RepairWarning, stacklevel=3)
    return stale


def _local_view(view: View, camera: Camera, is_stale: bool) -> View:
    """`view` with a `camera` that was moved near the origin. A stale one gets no depth and no mask."""
    if not is_stale:
        return dataclasses.replace(view, camera=camera)
    shape = view.color.shape[:2]
    return View(camera, view.color, np.zeros(shape, np.float32), np.zeros(shape, bool))


def _start_tracker(capture: Capture, features: Sequence[ImageFeatures], count: int) -> Tracker:
    if (
        sum(len(image.cloud) for image in features) >= MIN_POINTS
        and len((tracker := Tracker(features, count)).points) >= 3
    ):
        return tracker
    raise InputError(
        f"{capture.label}: camera {capture.cameras[0].name!r}, frame 0: the object's mask is empty or has no "
        "depth. Start the capture at a frame that shows the object."
    )


def _report_loss(capture: Capture, frame: int) -> None:
    names = ", ".join(repr(camera.name) for camera in capture.cameras)
    lost = f"{capture.label}: camera {names}, frame {frame}: the object is lost"
    if frame < 2:
        raise InputError(f"{lost}. Check the masks.")
    warnings.warn(
        f"{lost}, so the episode ends there. It may be hidden, out of view or too fast.",
        PliantWarning,
        stacklevel=3,
    )


def _stacked(frames: Sequence[np.ndarray], first: np.ndarray) -> np.ndarray:
    """(T, N, 3) m from `frames` that gain points over time, NaN where unseen.

    The points with the indices `first` (M,) come first. An index of -1 gives a point that is never seen.
    """
    count = max(len(frames[-1]), first.max(initial=-1) + 1)
    points = np.full((len(frames), count + 1, 3), np.nan, np.float32)
    for row, frame in zip(points, frames, strict=True):
        row[: len(frame)] = frame
    others = np.flatnonzero(~np.isnan(points[..., 0]).all(0))
    return points[:, np.append(first, np.setdiff1d(others, first))]

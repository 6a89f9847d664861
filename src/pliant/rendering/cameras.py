"""The cameras that a render looks through, and their recorded images."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pliant.data.camera import Camera, cameras_named
from pliant.data.capture.manifest import NAME, read_manifest
from pliant.data.capture.reader import Capture, View, load_capture
from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.geometry.sampling import subsample_evenly, subsample_randomly
from pliant.perception.table import place_cameras, without_actions
from pliant.rendering.real_scene import RealScene
from pliant.splats.rasteriser import Picture
from pliant.tracking.recording import Film

# The most points that are projected to check that a camera sees the object.
_POINTS_CHECKED = 20_000
# The most cameras whose images orient a symmetric object at the start.
_MAX_START_VIEWS = 4
# The frames from which the empty background is pieced together.
_PLATE_FRAMES = 15


class RenderCameras:
    """The `cameras` to draw through: those `wanted`, by name or as objects, or else all of the capture's.

    The capture `source` may have no images, unless they are to be shown `beside` the render.
    """

    def __init__(
        self, source: Film | Capture | str | os.PathLike[str] | None, wanted: list[str | Camera], beside: bool
    ) -> None:
        self._video: Capture | None = None
        self._film = source if isinstance(source, Film) else None
        if isinstance(source, Film):
            # Tracking leaves out the cameras that have no depth, if others have.
            is_whole = len(source.capture.cameras) == len(source.source.cameras)
            source, self._film = (source.capture, source) if is_whole else (source.source, None)
        label, known = "With no capture, the drawing", []
        if source is not None:
            label = source.label if isinstance(source, Capture) else os.fspath(source)
            known = [] if beside or isinstance(source, Capture) else _cameras_without_images(Path(source))
            if not known:
                self._video = source if isinstance(source, Capture) else load_capture(source)
                if self._video.cameras[0].world_from_camera is None:
                    self._video = place_cameras(without_actions(self._video))[0]
                known = self._video.cameras
        custom = [each for each in wanted if isinstance(each, Camera)]
        self.cameras = (
            cameras_named(label, known, [each for each in wanted if isinstance(each, str)]) + custom or known
        )
        self._has_images = bool(self._video and not custom)
        if beside and not self._has_images:
            raise InputError("To draw beside the recording, give its capture, and name only cameras of that.")

    def start_views(self, seconds: float) -> list[View]:
        """The views nearest to `seconds`, of a few cameras that have poses; none without video."""
        cameras = self._video.cameras if self._video else []
        return self._nearest_views(
            [each for each in cameras if each.world_from_camera is not None][:_MAX_START_VIEWS], seconds
        )

    def require_overlap(self, time: np.ndarray) -> None:
        """Refuse a motion at `time` (T,) s that lies wholly outside the video's time span."""
        video = self._video
        if video and len(video) > 1 and (time[0] > video.time[-1] or time[-1] < video.time[0]):
            raise InputError(
                f"{video.label}: runs from {video.time[0]:g} to {video.time[-1]:g} s and the episode from "
                f"{time[0]:g} to {time[-1]:g} s, so they cannot be shown side by side. Put them on one clock."
            )

    def recorded_views(self, seconds: float) -> list[View]:
        """The chosen cameras' views in the frame nearest to `seconds`."""
        return self._nearest_views(self.cameras, seconds)

    def is_source_of(self, episode: Episode) -> bool:
        """Whether `episode` was tracked in this video, or predicted from one that was."""
        if self._video is None or episode.world_from_camera is None:
            return False
        return np.array_equal(episode.time, self._video.time)

    def real_scenes(
        self, ground: float | None, first_pictures: Callable[[], list[Picture]]
    ) -> list[RealScene] | None:
        """Each camera's scene, if they have images. With no masks, the object is where it is first drawn."""
        if not (self._video and self._has_images):
            return None
        frames = [
            self.recorded_views(each)
            for each in subsample_evenly(self._video.time[: len(self._film or self._video)], _PLATE_FRAMES)
        ]
        if any(view.mask is None for views in frames for view in views):
            drawn = [picture.alpha.numpy(force=True) > 0.1 for picture in first_pictures()]
            frames = [
                [
                    replace(view, mask=mask) if view.mask is None else view
                    for view, mask in zip(views, drawn, strict=True)
                ]
                for views in frames
            ]
        return [
            RealScene(views, self._video.ground if ground is None else ground)
            for views in zip(*frames, strict=True)
        ]

    def _nearest_views(self, cameras: list[Camera], seconds: float) -> list[View]:
        if not self._video:
            return []
        frame = round(float(np.interp(seconds, self._video.time, np.arange(len(self._video)))))
        if self._film and frame < len(self._film):
            by_name = {view.camera.name: view for view in self._film.views(frame)}
            return [by_name[camera.name] for camera in cameras]
        return self._video.with_cameras(cameras).views(frame)


def _cameras_without_images(folder: Path) -> list[Camera]:
    """The cameras of a capture folder that has a manifest and no images; none for any other folder."""
    try:
        cameras = read_manifest(folder / NAME).cameras if (folder / NAME).is_file() else []
        return [] if any((folder / each.name).is_dir() for each in cameras) else cameras
    except OSError:
        return []


def require_in_view(points: np.ndarray, cameras: Sequence[Camera]) -> None:
    """Refuse `cameras` whose pictures would all be blank. `points` (n, 3) m are those of every frame."""
    points = subsample_randomly(points[np.isfinite(points).all(1)], _POINTS_CHECKED)
    for camera in cameras:
        # With a margin of one image, since a close camera may see only the surface between the points.
        pixels = camera.project(points)[0] / camera.size
        if ((pixels > -1) & (pixels < 2)).all(1).any():
            return
    positions = (
        ", ".join(f"{x:.2f}" for x in each) for each in (np.median(points, 0), cameras[0].pose[:3, 3])
    )
    raise InputError(
        "No camera sees the object, which is at {} m, while the first camera is at {} m. ".format(*positions)
        + "Give cameras in its axes and units, or for a twin an episode in theirs."
    )

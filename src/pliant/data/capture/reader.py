"""Reads a capture frame by frame, so that memory does not grow with its length."""

import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pliant._util.text import named_in, unreadable, with_decimal_points
from pliant.data.camera import Camera
from pliant.data.capture import manifest
from pliant.data.capture.actions import load_actions, moved_actions
from pliant.data.capture.joint_log import moved_robots
from pliant.data.capture.streams import ImageFolder, VideoFile
from pliant.errors import InputError

KINDS = ("color", "depth", "mask", "occluder")
ACTIONS = "actions.npz"


@dataclass(frozen=True, eq=False)
class View:
    """What one camera saw in one frame.

    Attributes:
        color: (H, W, 3) RGB bytes.
        depth: (H, W) m along the optical axis, zero where there is no reading.
        mask: (H, W) true on the object.
        occluder: (H, W) true on the hand or the robot.
    """

    camera: Camera
    color: np.ndarray
    depth: np.ndarray | None = None
    mask: np.ndarray | None = None
    occluder: np.ndarray | None = None


class Footage:
    """One camera's colour, depth and masks. Masks and occluders may be given for some frames only.

    Attributes:
        count: The number of frames.
        folders: By kind of image, the folders that are not empty.
    """

    def __init__(self, label: str, folder: Path, camera: Camera) -> None:
        self.label, self._depth_scale = label, camera.depth_scale
        children = {path.name.casefold(): path for path in folder.iterdir()}
        image_folders = {
            kind: ImageFolder(label, children[kind], camera.size) for kind in KINDS if kind in children
        }
        self.folders = {kind: images for kind, images in image_folders.items() if images.paths}
        self._video = None
        if "color" in self.folders:
            numbers = self.folders["color"].paths
            self._first, self.count = min(numbers), max(numbers) - min(numbers) + 1
        elif "color.mp4" in children:
            self._video = VideoFile(label, children["color.mp4"], camera.size)
            # A video has no numbers, so its depth images may start at 0 or at 1.
            self._first = int("depth" in self.folders and 0 not in image_folders["depth"].paths)
            self.count = self._video.count
        else:
            raise InputError(f"{label}: {folder} has neither images in color/ nor a color.mp4.")
        self._require_complete()
        if "depth" in self.folders and camera.depth_scale is None:
            raise InputError(
                f"{label}: has depth images but no `depth_scale`. Give the metres per unit in "
                f"{manifest.NAME}: 0.001 for millimetres."
            )
        if camera.times is not None and len(camera.times) != self.count:
            raise InputError(
                f"{label}: has {self.count} frames and {len(camera.times)} `times`. Make them agree."
            )

    def read(self, frame: int) -> dict[str, Any]:
        """The images of one frame by kind, in the form that `View` holds them."""
        number = self._first + frame
        images = {
            kind: folder.read(number, kind) for kind, folder in self.folders.items() if number in folder.paths
        }
        if self._video:
            images["color"] = self._video.read(frame)
        if "depth" in images:
            images["depth"] = images["depth"].astype(np.float32) * np.float32(self._depth_scale)
        return images

    def files(self) -> list[Path]:
        images = [path for folder in self.folders.values() for path in folder.paths.values()]
        return [*images, self._video.path] if self._video else images

    def _require_complete(self) -> None:
        numbers = range(self._first, self._first + self.count)
        if not numbers:
            raise InputError(f"{self.label}: its video has no frames.")
        for kind, images in self.folders.items():
            if (
                extra := next((number for number in images.paths if number not in numbers), None)
            ) is not None:
                raise InputError(
                    f"{self.label}, frame {extra}: has {images.paths[extra]}, but no colour image."
                )
            if kind in ("color", "depth") and len(images.paths) < self.count:
                missing = next(number for number in numbers if number not in images.paths)
                raise InputError(
                    f"{self.label}, frame {missing}: its {kind} image is missing. Restore it, or number the "
                    "frames without gaps and give the camera's `times`."
                )


class Capture:
    """A folder of video from fixed cameras.

    The first camera sets the clock, and the others' nearest frames join it.

    Attributes:
        label: Its path as given, for messages.
        name: The name of its folder.
        source: The folder, or the video file that it was made from.
        source_size: The width and the height of a video file, in whose pixels clicks are given; else None.
        cameras: In the order of `capture.json`.
        videos: The images of each camera.
        time: (T,) s, the time of each frame.
        robot: That entry of `capture.json` as it is written, or None.
        ground: Metres, the table's height if `capture.json` gives it.
        mass: Kilograms, the object's mass if `capture.json` gives it.
        actions: An episode's gripper and control keys, on a clock of their own; empty if it has none. Those
            of a joint log have been through forward kinematics.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.label = Path(path), os.fspath(path)
        self.name, self.source = self.path.resolve().name, self.path
        self.source_size: tuple[int, int] | None = None
        self.fps, self.cameras, extra = manifest.read_manifest(self.path / manifest.NAME)
        self.footage = [self._open_video(camera) for camera in self.cameras]
        self._clocks = [
            np.arange(video.count) / (self.fps or 1) if camera.times is None else camera.times
            for camera, video in zip(self.cameras, self.footage, strict=True)
        ]
        self.time = self._clocks[0]
        self._frames = [self._matching_frames(index) for index in range(len(self.cameras))]
        self.robot, self.ground = extra.get("robot"), _number(extra.get("ground"), -1e9)
        self.mass = _number(extra.get("mass"), 0)
        self.actions: dict[str, Any] = (
            load_actions(self.path / ACTIONS, self.time, self.robot) if (self.path / ACTIONS).exists() else {}
        )

    def __len__(self) -> int:
        return len(self.time)

    def __iter__(self) -> Iterator[list[View]]:
        return map(self.views, range(len(self)))

    def __repr__(self) -> str:
        return f"<Capture {self.label}: {len(self)} frames from {len(self.cameras)} cameras>"

    def views(self, frame: int) -> list[View]:
        """What each camera saw in one frame."""
        return [self.view(frame, index) for index in range(len(self.cameras))]

    def view(self, frame: int, camera: int) -> View:
        """What the camera of that index saw in one frame."""
        return View(self.cameras[camera], **self.footage[camera].read(int(self._frames[camera][frame])))

    def files(self) -> list[Path]:
        """All the files that it reads."""
        own = [path for name in (manifest.NAME, ACTIONS) if (path := self.path / name).exists()]
        return own + [path for video in self.footage for path in video.files()]

    @property
    def click_scale(self) -> float:
        """The first camera's pixels for each pixel in which clicks are given."""
        return max(self.cameras[0].size) / max(self.source_size or self.cameras[0].size)

    def depth_cameras(self) -> list[Camera]:
        """The cameras that have depth images."""
        return [
            camera
            for camera, video in zip(self.cameras, self.footage, strict=True)
            if "depth" in video.folders
        ]

    def with_cameras(self, cameras: Sequence[Camera]) -> Self:
        """The same video, through some of its cameras or with other poses. They are matched by name."""
        other, names = copy.copy(self), [camera.name for camera in self.cameras]
        kept = [names.index(camera.name) for camera in cameras]
        other.cameras, other.footage = list(cameras), [self.footage[index] for index in kept]
        other._clocks = [self._clocks[index] for index in kept]
        other._frames = [self._frames[index] for index in kept]
        return other

    def without_depth(self) -> Self:
        """The same capture with its depth images ignored."""
        other = copy.copy(self)
        other.footage = [copy.copy(video) for video in self.footage]
        for video in other.footage:
            video.folders = {kind: images for kind, images in video.folders.items() if kind != "depth"}
        return other

    def for_reconstruction(self, *, depth: bool) -> Self:
        """With its `depth` if that is wanted, or if a single camera would show no shape without it."""
        return self if depth or len(self.cameras) == 1 else self.without_depth()

    def moved(self, new_from_old: np.ndarray) -> Self:
        """The same capture in another world frame, by the rigid (4, 4) `new_from_old`. Needs camera poses."""
        other = self.with_cameras(
            [replace(camera, world_from_camera=new_from_old @ camera.pose) for camera in self.cameras]
        )
        other.ground, other.actions = None, moved_actions(self.actions, new_from_old)
        other.robot = moved_robots(self.robot, new_from_old)
        return other

    def _open_video(self, camera: Camera) -> Footage:
        label = f"{self.label}: camera {camera.name!r}"
        try:
            return Footage(label, named_in(self.path, camera.name), camera)
        except OSError as error:
            raise unreadable(f"{label}: {error.filename}", error) from error

    def _matching_frames(self, index: int) -> np.ndarray:
        """(T,) the frame of one camera that is nearest in time to each frame of the first camera."""
        clock, label, first = self._clocks[index], self.footage[index].label, self.cameras[0].name
        if self.cameras[index].times is None and self.cameras[0].times is None and len(clock) != len(self):
            raise InputError(
                f"{label}: has {len(clock)} frames, and {first!r} has {len(self)}. Make them agree, or give "
                "each camera's `times`."
            )
        slack = np.median(np.diff(self.time)) if len(self) > 1 else np.inf
        if clock[0] > self.time[-1] + slack or clock[-1] < self.time[0] - slack:
            raise InputError(
                f"{label}: its times do not overlap those of {first!r}. Put all `times` on one clock."
            )
        return np.interp(self.time, clock, np.arange(len(clock))).round().astype(np.int64)


def _number(value: Any, above: float) -> float | None:
    """Read an optional number. Anything else is None, since the user may mean something else by the key."""
    try:
        number = float(with_decimal_points(value))
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
    return number if above < number < 1e9 and not isinstance(value, bool) else None


def load_capture(path: str | os.PathLike[str]) -> Capture:
    """Check a capture's description and its lists of files. Images are read, and checked, when asked for."""
    location = Path(path)
    return Capture(location.parent if location.name == manifest.NAME else path)


def is_capture(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is a `capture.json`, or a folder that has one."""
    return Path(path).name == manifest.NAME or os.path.isfile(Path(path, manifest.NAME))  # noqa: PTH113

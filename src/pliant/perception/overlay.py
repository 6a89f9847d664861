"""A preview video of a capture, with its grippers, masks and tracked points drawn over it."""

import dataclasses
import os
from collections.abc import Callable, Iterator

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from pliant.data.actions import ActionTrack
from pliant.data.capture.reader import Capture, View
from pliant.data.episode import Episode
from pliant.data.video import frame_rate, write_video
from pliant.perception.images import side_by_side
from pliant.perception.table import place_cameras

_TILE_WIDTH = 640  # pixels
_MAX_CAMERAS = 9  # A sheet of 3 x 3.
_AXIS_LENGTH = 0.04  # m
_OPEN, _CLOSED, _OUTLINE = (255, 255, 255), (255, 60, 200), (255, 230, 0)
_AXES = ((255, 60, 60), (60, 220, 60), (70, 120, 255))
# OpenCV takes coordinates as integers with so many fractional bits.
_SUBPIXEL_BITS = 4


def write_overlay(
    path: str | os.PathLike[str],
    capture: Capture,
    episode: Episode | None = None,
    views: Callable[[int], list[View]] | None = None,
) -> None:
    """An MP4 of the cameras side by side, with the `episode`'s points and grippers, or the capture's.

    `views` gives a frame's views with the masks that were made for them.
    """
    if episode:
        capture = capture.with_cameras(capture.depth_cameras() or capture.cameras)
    if episode and episode.world_from_camera is not None:
        # The poses that tracking used, which it may have corrected.
        poses = zip(capture.cameras, episode.world_from_camera, strict=True)
        capture = capture.with_cameras(
            [dataclasses.replace(camera, world_from_camera=pose) for camera, pose in poses]
        )
    else:
        capture, _ = place_cameras(capture)
    write_video(path, _frames(capture, episode, views), frame_rate(capture.time))


def _frames(
    capture: Capture, episode: Episode | None, masked: Callable[[int], list[View]] | None
) -> Iterator[np.ndarray]:
    """The frames of `write_overlay`, in RGB bytes. The cameras have poses."""
    capture = capture.with_cameras(capture.cameras[:_MAX_CAMERAS])
    with_actions = episode or Episode(time=np.arange(2.0), points=np.zeros((2, 1, 3)), **capture.actions)
    _, positions, rotations, closed = ActionTrack(with_actions).at(capture.time)
    colours = _rainbow(episode.points) if episode else None
    for frame in range(len(capture)):
        views = (
            masked(frame)[:_MAX_CAMERAS]
            if masked and episode and frame < episode.frame_count
            else capture.views(frame)
        )
        tiles = [_Tile(view) for view in views]
        for tile in tiles:
            if episode and colours is not None and frame < episode.frame_count:
                tile.draw_points(episode.points[frame], colours)
            for pose in zip(positions[frame], rotations[frame], closed[frame], strict=True):
                tile.draw_gripper(*pose)
            tile.write(f"{tile.camera.name}  {frame}")
        yield side_by_side([tile.image for tile in tiles])


class _Tile:
    """One camera's image at the preview's size, with its mask outlined, to draw on."""

    def __init__(self, view: View) -> None:
        self.camera, self._zoom = view.camera, _TILE_WIDTH / view.camera.size[0]
        size = (_TILE_WIDTH, max(1, round(self._zoom * view.camera.size[1])))
        self.image: np.ndarray = cv2.resize(
            view.color, size, interpolation=cv2.INTER_AREA if self._zoom < 1 else cv2.INTER_LINEAR
        )
        if view.mask is not None:
            mask = cv2.resize(view.mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
            cv2.drawContours(
                self.image, cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0], -1, _OUTLINE
            )

    def draw_points(self, points: np.ndarray, colours: np.ndarray) -> None:
        for pixel, colour in zip(self._fixed_point_pixels(points), colours.tolist(), strict=True):
            if pixel:
                cv2.circle(
                    self.image, pixel, 3 << _SUBPIXEL_BITS - 1, colour, -1, cv2.LINE_AA, _SUBPIXEL_BITS
                )

    def draw_gripper(self, position: np.ndarray, rotation: np.ndarray, closed: bool) -> None:
        """A ring that is filled while it is closed, and its x, y and z axes in red, green and blue."""
        tips = position + _AXIS_LENGTH * Rotation.from_quat(rotation, scalar_first=True).as_matrix().T
        centre, *ends = self._fixed_point_pixels(np.vstack([position, tips]))
        if centre:
            for end, colour in zip(ends, _AXES, strict=True):
                if end:
                    cv2.line(self.image, centre, end, colour, 2, cv2.LINE_AA, _SUBPIXEL_BITS)
            cv2.circle(
                self.image,
                centre,
                7 << _SUBPIXEL_BITS,
                _CLOSED if closed else _OPEN,
                -1 if closed else 2,
                cv2.LINE_AA,
                _SUBPIXEL_BITS,
            )

    def write(self, text: str) -> None:
        self.image[:24, : 12 + 10 * len(text)] //= 3
        cv2.putText(self.image, text, (6, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, _OPEN, 1, cv2.LINE_AA)

    def _fixed_point_pixels(self, points: np.ndarray) -> list[list[int] | None]:
        pixels = ((self.camera.project(points)[0] + 0.5) * self._zoom - 0.5) * 2**_SUBPIXEL_BITS
        return [[round(x), round(y)] if abs(x) + abs(y) < 1e7 else None for x, y in pixels.tolist()]


def _rainbow(points: np.ndarray) -> np.ndarray:
    """(N, 3) RGB bytes for `points` (T, N, 3) m, by where each is first seen along the principal axis."""
    first = points[(~np.isnan(points[..., 0])).argmax(0), np.arange(points.shape[1])]
    offsets = np.nan_to_num(first - np.nanmean(first, axis=0))
    along = offsets @ np.linalg.svd(offsets, full_matrices=False)[2][0]
    shades = (255 * np.argsort(np.argsort(along)) / len(along)).astype(np.uint8)
    return cv2.applyColorMap(shades[:, None], cv2.COLORMAP_TURBO)[:, 0, ::-1]

"""`load_video`: a plain video file becomes a capture, with one calibrated and fixed camera."""

import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from pliant._util.atomic import write_folder
from pliant._util.cache import cache_key, user_cache
from pliant._version import __version__
from pliant.data.camera import Camera
from pliant.data.capture import manifest
from pliant.data.capture.plain_video import PlainVideo
from pliant.data.capture.reader import Capture, is_capture
from pliant.data.capture.writer import write_manifest
from pliant.data.video import write_video
from pliant.errors import InputError
from pliant.perception.calibration import Board
from pliant.perception.rectangle import camera_from_plane, camera_from_rectangle, rectangle_sides
from pliant.perception.steadiness import BackgroundMotion
from pliant.tracking.color.video import MAX_SECONDS, WORKING_SIZE

# Of the image's longer side, how far the background may move. Beyond that the camera has moved, and not only
# turned, and no warp of the image undoes the parallax.
_MAX_SHAKE = 0.05
# Pixels along the longer side, at which a board is looked for.
_BOARD_SIZE = 1920


def load_video(
    path: str | os.PathLike[str],
    *,
    corners: Sequence[Sequence[float]] = (),
    rectangle: str | Sequence[float] = "A4",
    board: Board | None = None,
) -> Capture:
    """Calibrate a video file, stabilise it and reduce it to 960 pixels, as a capture in the user's cache.

    Clicks, here and in `track`, are pixels of the first frame as a player shows it: upright, and at full
    size.

    Args:
        path: An `.mp4` or `.mov` file, from a camera that is fixed or shakes a little.
        corners: The four corners (x, y), in any order, of a rectangle that lies flat on the table.
        rectangle: Its size: "A3", "A4", "A5" or "letter", or its two sides in metres.
        board: In place of those, a ChArUco board that lies on the table in the first frame.

    Raises:
        InputError: The video has no scale, is too long, or its camera moves too much.
    """
    video = _short_video(path)
    if board and len(corners):
        raise InputError("`corners` and `board` both give the scale. Give one of them.")
    camera = _by_board(video, board) if board else _by_rectangle(video, corners, rectangle_sides(rectangle))
    folder = (
        user_cache()
        / "videos"
        / cache_key(__version__, camera.K.tolist(), camera.pose.tolist(), files=[video.path])
    )
    if not is_capture(folder):
        _convert(video, camera, folder)
    capture = copy.copy(Capture(folder))
    capture.label, capture.name, capture.source = video.label, video.path.stem, video.path
    capture.source_size = video.size
    return capture


def describe_video(path: str | os.PathLike[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Read every frame, and return rows of a label and a value, and warnings. It needs no clicks."""
    video = _short_video(path)
    problems: list[str] = []
    first = next(video.frames(WORKING_SIZE))[1]
    background, times, shake = BackgroundMotion(first), [], 0.0
    for seconds, image in video.frames(WORKING_SIZE):
        background.step(image)
        times.append(seconds)
        shake = max(shake, background.shift / max(first.shape[:2]))
        if shake > _MAX_SHAKE and not problems:
            problems.append(_moved_too_much(video, seconds))
    rows = [
        ("frames", f"{len(times):,} over {times[-1]:.4g} s"),
        ("size", f"{video.size[0]} x {video.size[1]}, in which clicks are given"),
        ("tracked at", f"{first.shape[1]} x {first.shape[0]}"),
        ("shake", f"{shake:.1%} of the longer side; the limit is {_MAX_SHAKE:.0%}"),
    ]
    return rows, problems


def _short_video(path: str | os.PathLike[str]) -> PlainVideo:
    video = PlainVideo(path)
    if video.seconds > MAX_SECONDS + 1:
        raise InputError(
            f"{video.label}: lasts {video.seconds:.0f} s, past the limit of {MAX_SECONDS:g} s. Cut it into "
            "clips that each start with the object spread out on the table."
        )
    return video


def _moved_too_much(video: PlainVideo, seconds: float) -> str:
    return (
        f"{video.label}: the camera has moved too much by {seconds:.1f} s. Prop the phone up, or hold it "
        "still with both hands, and do not zoom."
    )


def _by_rectangle(
    video: PlainVideo, corners: Sequence[Sequence[float]], sides: tuple[float, float]
) -> Camera:
    if not len(corners):
        raise InputError(
            f"{video.label}: has no scale. Lay a sheet of A4 paper on the table when you record, and give "
            "its four corners in the first frame, each as --corner X,Y. Any rectangle of known size will do, "
            "with --rectangle, and so will a ChArUco board, with --board."
        )
    if [len(corner) for corner in corners] != [2] * 4:
        raise InputError(f"`corners` is {[list(each) for each in corners]}. Give four, each as X,Y.")
    pixels = np.array(corners, np.float64)
    if not ((pixels >= 0) & (pixels <= video.size)).all():
        raise InputError(
            f"{video.label}: a corner is outside the image of {video.size[0]} x {video.size[1]}."
        )
    try:
        return camera_from_rectangle(video.size, pixels, sides)
    except InputError as error:
        raise InputError(f"{video.label}: {error}.") from error


def _by_board(video: PlainVideo, board: Board) -> Camera:
    image = next(video.frames(_BOARD_SIZE))[1]
    size = image.shape[1], image.shape[0]
    found = [each for legacy in (False, True) if (each := board.corners(image, legacy=legacy))]
    if not found:
        raise InputError(
            f"{video.label}: the first frame does not show the board. Check its columns, rows and "
            "dictionary, or lay it nearer to the camera."
        )
    return camera_from_plane(size, *max(found, key=lambda each: len(each[0])))[0].resized(video.size)


def _convert(video: PlainVideo, camera: Camera, folder: Path) -> None:
    first = next(video.frames(WORKING_SIZE))[1]
    background, size, times = BackgroundMotion(first), (first.shape[1], first.shape[0]), [0.0]

    def stabilised() -> Iterator[np.ndarray]:
        yield first
        for seconds, image in islice(video.frames(WORKING_SIZE), 1, None):
            background.step(image)
            if background.shift > _MAX_SHAKE * max(size):
                raise InputError(_moved_too_much(video, seconds))
            times.append(seconds)
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            yield cv2.warpPerspective(
                image, background.homography, size, flags=flags, borderMode=cv2.BORDER_REPLICATE
            )

    with write_folder(folder) as temporary:
        write_video(temporary / camera.name / "color.mp4", stabilised(), 30)
        write_manifest(
            temporary / manifest.NAME,
            None,
            [replace(camera.resized(size), times=np.array(times))],
            ground=0.0,
        )

"""Extrinsic calibration of fixed cameras, and their alignment with a robot's frame.

Poses come from a ChArUco board by PnP, from the table for a single camera, or from features (`poses`). Clicks
on the robot's tool then give the similarity transform into the robot's frame.
"""

import copy
import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pliant.data.actions import Signal
from pliant.data.camera import Camera, pixel_values
from pliant.data.capture.actions import has_joint_log
from pliant.data.capture.reader import ACTIONS, Capture, View
from pliant.data.capture.writer import write_manifest
from pliant.errors import InputError
from pliant.geometry.sampling import subsample_evenly
from pliant.perception.images import depth_around
from pliant.perception.poses import RecoveredPoses, align_poses, recover_poses
from pliant.perception.rectangle import pose_from_points
from pliant.perception.similarity import fit_similarity
from pliant.perception.table import place_cameras

# The board lies still, so more frames would only average out a little more noise.
_MAX_FRAMES = 10
# Four corners fix a pose, and the others check it.
_MIN_CORNERS = 6
# Pixels. Corners are found to under a pixel, so more means a bent or moving board, or wrong intrinsics.
_MAX_REPROJECTION_ERROR = 2.0
# Depth cameras are within about 2% of the truth. A board printed "to fit the page" is often further off.
_MAX_SCALE_ERROR = 0.05
# Metres. A click marks the tool's surface and not its centre, which accounts for less than this.
_MAX_TOOL_ERROR = 0.03


@dataclass(frozen=True)
class Board:
    """A ChArUco board that lies on the table, in either of the patterns that OpenCV draws.

    Attributes:
        columns, rows: The numbers of squares across and down.
        square, marker: The side of a square and of a marker, in metres.
        dictionary: OpenCV's name for the markers, without `DICT_`.
    """

    columns: int
    rows: int
    square: float
    marker: float
    dictionary: str = "4X4_50"

    def __post_init__(self) -> None:
        if not hasattr(cv2.aruco, f"DICT_{self.dictionary.upper()}"):
            raise InputError(
                f"There is no marker dictionary {self.dictionary!r}. Give one like 4X4_50 or 5X5_100."
            )
        markers = len(self._markers().bytesList)
        if not (min(self.columns, self.rows) >= 3 and self.columns * self.rows <= 2 * markers):
            raise InputError(
                f"The board has {self.columns} x {self.rows} squares. Give 3 x 3 to {2 * markers} in all."
            )
        if not 0 < self.marker < self.square <= 1:
            raise InputError(
                f"The board's squares are {self.square} and its markers {self.marker} across. Give metres, "
                "with the markers smaller."
            )

    def pattern(self, *, legacy: bool = False) -> cv2.aruco.CharucoBoard:
        """OpenCV's board. The `legacy` one, from before 4.6, starts with a marker if `rows` is even."""
        board = cv2.aruco.CharucoBoard((self.columns, self.rows), self.square, self.marker, self._markers())
        board.setLegacyPattern(legacy)
        return board

    def corners(self, color: np.ndarray, *, legacy: bool) -> tuple[np.ndarray, np.ndarray] | None:
        """The corners in an RGB image: (n, 3) m on the table, and their pixels (n, 2). None for too few."""
        pattern = self.pattern(legacy=legacy)
        pixels, ids, _, _ = cv2.aruco.CharucoDetector(pattern).detectBoard(
            cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
        )
        if ids is None or len(ids) < _MIN_CORNERS or pattern.checkCharucoCornersCollinear(ids):
            return None
        points = np.asarray(pattern.getChessboardCorners(), np.float64)[ids.ravel().astype(int)]
        # OpenCV's board has y down the page and z into the table.
        return points * [1, -1, 0] + [0, self.rows * self.square, 0], pixels.reshape(-1, 2).astype(np.float64)

    def _markers(self) -> cv2.aruco.Dictionary:
        return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, f"DICT_{self.dictionary.upper()}"))


@dataclass(frozen=True)
class Calibration:
    """The result of `calibrate`.

    Attributes:
        capture: The capture with its cameras' poses.
        facts: Rows of a label and a value that report on the fit.
    """

    capture: Capture
    facts: list[tuple[str, str]]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `capture.json` with those poses."""
        capture = self.capture
        write_manifest(
            path, capture.fps, capture.cameras, robot=capture.robot, ground=capture.ground, mass=capture.mass
        )


def calibrate(
    capture: Capture,
    *,
    board: Board | None = None,
    tool: Sequence[Sequence[float]] = (),
    scale: bool = False,
) -> Calibration:
    """Find the cameras' poses from a `board` that lies still in view, or a lone camera's from the table.

    Several cameras with no poses and no board get them from their colours, and the scale from the robot.

    Args:
        capture: Its cameras' `K` and distortion must be known.
        board: The world gets its origin at the board's lower left corner, with z up.
        tool: Three or more of a frame and the pixel x and y at which the first camera sees the first
            gripper's tool centre. The world then becomes the frame of the actions, such as the robot's base.
            Without depth, a fourth number is the index of another camera.
        scale: Also let those clicks correct the scale of the depth and of the cameras' positions.
    """
    facts = []
    if board or tool:
        # The world's frame is about to change, which makes the stated height of the table stale.
        capture = copy.copy(capture)
        capture.ground = None
    lacks_poses = any(each.world_from_camera is None for each in capture.cameras)
    if lacks_poses and not board and len(capture.cameras) > 1:
        recovery = recover_poses(capture, tool)
        capture, facts, tool, scale = _capture_to_save(recovery, capture), recovery.facts, (), False
    elif board:
        placed = [_place_by_board(capture, index, board, scale) for index in range(len(capture.cameras))]
        capture = capture.with_cameras([camera for camera, _ in placed])
        facts = [(f"Camera {camera.name}", fact) for camera, fact in placed]
    elif not tool:
        capture, _ = place_cameras(capture)
    if tool and len(capture.cameras) > 1 and capture.cameras[0] not in capture.depth_cameras():
        recovery = align_poses(capture, tool, scale=scale)
        capture, facts = _capture_to_save(recovery, capture), facts + recovery.facts
    elif tool:
        capture, fact = _align_with_robot(capture, tool, scale)
        facts.append(("Robot", fact))
    elif scale:
        raise InputError("`scale` needs sightings of the `tool` to find it from.")
    positions = [
        (f"Position of {each.name}", ", ".join(f"{x:.3f}" for x in each.pose[:3, 3]) + " m")
        for each in capture.cameras
    ]
    return Calibration(capture, facts + positions)


def _capture_to_save(recovery: RecoveredPoses, original: Capture) -> Capture:
    """The recovered capture, unless levelling the table rotated gripper poses that cannot be saved.

    `capture.json` can hold a rotated base for a robot with a joint log, but the poses in actions.npz stay as
    they are.
    """
    capture = recovery.in_metres()
    if capture.actions is not original.actions and not has_joint_log(original.path / ACTIONS):
        slope = dict(recovery.facts)["Table"].partition(",")[0]
        raise InputError(f"{original.label}: the table {slope}. Give the grippers' poses with z up.")
    return capture


class _Corners(NamedTuple):
    """Corners in one image: `points` (n, 3) m on the board, `pixels` (n, 2), and `depths` (n,) m or 0."""

    points: np.ndarray
    pixels: np.ndarray
    depths: np.ndarray


def _detect_corners(view: View, board: Board, legacy: bool) -> _Corners | None:
    if (found := board.corners(view.color, legacy=legacy)) is None:
        return None
    return _Corners(
        *found, np.zeros(len(found[1])) if view.depth is None else pixel_values(view.depth, found[1])
    )


def _place_by_board(capture: Capture, index: int, board: Board, scale: bool) -> tuple[Camera, str]:
    """Find one camera's pose from the board. Returns the camera, and a line to report.

    With `scale`, the depth's scale is yet to be corrected, so it is not checked against the board's size.
    """
    camera, frames = capture.cameras[index], subsample_evenly(np.arange(len(capture)), _MAX_FRAMES)
    views = [capture.view(frame, index) for frame in frames]
    # The markers of one pattern lie on the other's black squares, so the wrong one finds few corners or none.
    by_pattern = {
        legacy: [detected for view in views if (detected := _detect_corners(view, board, legacy))]
        for legacy in ((False,) if board.rows % 2 else (False, True))
    }
    is_legacy = max(by_pattern, key=lambda legacy: sum(len(corners.pixels) for corners in by_pattern[legacy]))
    where = f"{capture.label}: camera {camera.name!r}, frames 0 to {frames[-1]}"
    if not (detections := by_pattern[is_legacy]):
        raise InputError(
            f"{where}: {_MIN_CORNERS} corners of the board are never seen. Check its columns, rows and "
            "dictionary, or bring it nearer."
        )
    points, pixels, depths = (
        np.concatenate(field).astype(np.float64) for field in zip(*detections, strict=True)
    )
    camera = dataclasses.replace(camera, world_from_camera=pose_from_points(camera, points, pixels))
    projected, distances = camera.project(points)
    error = float(np.linalg.norm(projected - pixels, axis=1).mean())
    if not error <= _MAX_REPROJECTION_ERROR:
        raise InputError(
            f"{where}: the board's corners are {error:.1f} pixels from any one pose. Keep it flat and "
            "still, and check `K` and `distortion`."
        )
    # A board of another size fits the pixels as well, from another distance. Only depth can tell.
    ratios = (depths / distances)[depths > 0]
    if not scale and len(ratios) >= _MIN_CORNERS and abs(np.median(ratios) - 1) > _MAX_SCALE_ERROR:
        raise InputError(
            f"{where}: by the depth, the board's squares are {np.median(ratios) * board.square:.4f} m across "
            f"and not {board.square:g}. Measure the printed board, and check `depth_scale` and `K`."
        )
    fact = f"{len(points)} corners in {len(detections)} frames, {error:.2f} pixels off"
    return camera, fact + ", in OpenCV's legacy pattern" * is_legacy


def _align_with_robot(capture: Capture, tool: Sequence[Sequence[float]], scale: bool) -> tuple[Capture, str]:
    """Move the cameras into the robot's frame, by clicks on the `tool` in the first one's depth.

    Returns the capture, and a line to report.
    """
    if "gripper_position" not in capture.actions:
        raise InputError(f"{capture.label}: has no `gripper_position` in actions.npz to match the tool with.")
    if len(capture.cameras) == 1 and capture.cameras[0].world_from_camera is None:
        capture = capture.with_cameras([dataclasses.replace(capture.cameras[0], world_from_camera=np.eye(4))])
    clicked_points = []
    for frame, *pixel in tool:
        if len(pixel) != 2:
            raise InputError(
                f"{capture.label}: the first camera has a pose and depth, so click the tool in it alone."
            )
        where = f"{capture.label}: camera {capture.cameras[0].name!r}, frame {frame}"
        if not 0 <= frame < len(capture):
            raise InputError(f"{where}: the frames are 0 to {len(capture) - 1}.")
        view = capture.view(int(frame), 0)
        if view.depth is None or not (depth := depth_around(view.depth, pixel)):
            raise InputError(
                f"{where}: has no depth at ({pixel[0]:g}, {pixel[1]:g}). Click the tool in another frame."
            )
        clicked_points.append(view.camera.lift(np.array(pixel, np.float64), np.array(depth)))
    path = Signal.bridging_gaps(capture.actions["gripper_time"], capture.actions["gripper_position"])
    similarity = fit_similarity(
        clicked_points, path.at(capture.time[[int(frame) for frame, _, _ in tool]])[:, 0], scale=scale
    )
    if np.median(similarity.errors) > _MAX_TOOL_ERROR:
        raise InputError(
            f"{capture.label}: the sightings of the tool are typically "
            f"{1e3 * np.median(similarity.errors):.0f} mm from any one pose. Check the clicks, and that the "
            f"actions are in metres and on the video's clock{'' if scale else ', or add `scale`'}."
        )
    cameras = []
    for camera in capture.cameras:
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = similarity.rotation @ camera.pose[:3, :3], similarity(camera.pose[:3, 3])
        depth_scale = camera.depth_scale and camera.depth_scale * similarity.scale
        cameras.append(dataclasses.replace(camera, world_from_camera=pose, depth_scale=depth_scale))
    errors = (
        f"{1e3 * np.median(similarity.errors):.1f} mm off, and at most {1e3 * similarity.errors.max():.1f}"
    )
    fact = f"{len(clicked_points)} sightings, typically {errors}; scale {similarity.scale:.4f}"
    return capture.with_cameras(cameras), fact

"""Finds the table in depth images, and uses it to place a camera or to check the cameras' poses."""

import dataclasses
import math
import statistics
from typing import NamedTuple

import numpy as np

from pliant.data.camera import Camera, nearest_to_rays
from pliant.data.capture.reader import Capture, View
from pliant.data.origin import origin_of_cameras
from pliant.errors import InputError
from pliant.geometry.sampling import subsample_randomly

# RANSAC's points and hypotheses, which trade the chance of missing a small table for time.
_SAMPLES, _RANSAC_TRIALS = 3000, 400
# An inlier's distance from the plane as a fraction of its depth, since a sensor's noise grows with depth.
_INLIER_DISTANCE = 0.008
# A plane with a smaller fraction of the readings is not the table.
_MIN_INLIER_FRACTION = 0.1
# A twin's table is level, so a larger slope is refused.
_MAX_SLOPE = math.radians(3)
# A steeper plane is something else than a table seen through a poor calibration.
_MAX_SEARCHED_SLOPE = math.radians(12)
# Metres. A median depth outside these means that `depth_scale` has the wrong unit.
_PLAUSIBLE_DEPTHS = (0.05, 20.0)


class Plane(NamedTuple):
    """A plane in a camera's frame. Its unit `normal` (3,) faces the camera, which is `height` m above it."""

    normal: np.ndarray
    height: float


def find_plane(view: View, up: np.ndarray | None = None) -> Plane | None:
    """The largest plane off the object and the hand, by RANSAC and then trimmed least squares.

    With `up` (3,), in the camera's frame, only planes that face roughly that way are considered.
    """
    if view.depth is None:
        return None
    kept = view.depth > 0
    for covered in (view.mask, view.occluder):
        kept = kept if covered is None else kept & ~covered
    points = subsample_randomly(view.camera.rays[kept] * view.depth[kept, None], _SAMPLES).astype(np.float64)
    if len(points) < 30:
        return None
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, _RANSAC_TRIALS))]
    normals = np.cross(b - a, c - a)
    normals /= -np.copysign(np.linalg.norm(normals, axis=1) + 1e-30, (normals * a).sum(1))[:, None]
    inliers: np.ndarray = (
        np.abs(normals @ points.T - (normals * a).sum(1)[:, None]) < _INLIER_DISTANCE * points[:, 2]
    )
    inliers[~normals.any(1) if up is None else normals @ up <= math.cos(_MAX_SEARCHED_SLOPE)] = False
    on_plane = inliers[np.argmax(np.count_nonzero(inliers, axis=1))]
    if on_plane.mean() < _MIN_INLIER_FRACTION:
        return None
    for _ in range(4):
        centre = points[on_plane].mean(0)
        normal = np.linalg.svd(points[on_plane] - centre, full_matrices=False)[2][2]
        gaps = np.abs((points - centre) @ normal) / points[:, 2]
        on_plane = gaps <= 4 * np.median(gaps[on_plane])
    return Plane(-np.sign(normal @ centre) * normal, abs(float(normal @ centre)))


def place_cameras(capture: Capture) -> tuple[Capture, float | None]:
    """The capture with every camera's pose, and the table's height in metres if it is given or seen.

    Raises:
        InputError: A pose is missing and cannot be found, or is the wrong way round.
    """
    views = capture.views(0)
    for view in views:
        _require_plausible_depths(capture, view)
    if len(views) == 1 and views[0].camera.world_from_camera is None:
        if (plane := find_plane(views[0])) is None:
            raise InputError(
                f"{_where(capture, views[0])}: has no `world_from_camera`, and shows no table in depth to "
                "find it from. Give its pose, or give a plain video file with the corners of a sheet of "
                "paper."
            )
        if "gripper_position" in capture.actions:
            raise InputError(
                f"{_where(capture, views[0])}: has no `world_from_camera`, and the table would place it in "
                "another frame than the grippers. `pliant calibrate --tool` finds its pose in theirs."
            )
        ground = capture.ground or 0.0
        camera = dataclasses.replace(views[0].camera, world_from_camera=_pose_above(plane, ground))
        return capture.with_cameras([camera]), ground
    for view in views:
        if view.camera.world_from_camera is None:
            raise InputError(
                f"{capture.label}: camera {view.camera.name!r} has no `world_from_camera`, which several "
                "cameras need. `pliant calibrate` finds it from a ChArUco board, or from the colours and "
                "the robot."
            )
    heights = [height for view in views if (height := table_height(capture, view)) is not None]
    if len(heights) < len(views) > 1:
        _require_converging(capture)
    return capture, statistics.median_high(heights) if heights and capture.ground is None else capture.ground


def without_actions(capture: Capture) -> Capture:
    """A copy with no actions, for uses of the images alone, in which the grippers' frame is irrelevant."""
    copy = capture.with_cameras(capture.cameras)
    copy.actions = {}
    return copy


def slope_problems(capture: Capture) -> list[str]:
    """A message for each camera whose table is not level; none if the capture gives its `ground`."""
    problems = []
    for view in capture.with_cameras(capture.depth_cameras()).views(0) if capture.ground is None else ():
        up = view.camera.pose[2, :3]
        if (plane := find_plane(view, up)) and (problem := slope_problem(float(plane.normal @ up))):
            problems.append(f"camera {view.camera.name!r}, frame 0: {problem}")
    return problems


def slope_problem(normal_z: float) -> str | None:
    """A message if a table is not level, given the z of its unit normal in the world."""
    if (slope := math.acos(min(1.0, normal_z))) <= _MAX_SLOPE:
        return None
    return (
        f"the table slopes by {math.degrees(slope):.1f} degrees, and a twin's is level. Correct "
        "`world_from_camera`, or run `pliant calibrate`. If the object does not lie on that surface, give "
        "the height of the one that it does as `ground` in capture.json."
    )


def _pose_above(plane: Plane, ground: float) -> np.ndarray:
    """The pose (4, 4) of a camera above the origin, with x to its right and the table at z = `ground` m."""
    right = np.eye(3)[int(abs(plane.normal[0]) > 0.95)]
    right = right - plane.normal * (right @ plane.normal)
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3, :3], pose[2, 3] = [right, np.cross(plane.normal, right), plane.normal], ground + plane.height
    return pose


def table_height(capture: Capture, view: View) -> float | None:
    """The height in metres of the roughly level plane that the view shows, if it shows one.

    Raises:
        InputError: The largest plane would be level if the pose were inverted or flipped.
    """
    pose, largest = view.camera.pose, find_plane(view)
    if largest is None:
        return None
    if (plane := find_plane(view, up=pose[2, :3])) is None:
        if largest.normal @ pose[:3, 2] > math.cos(_MAX_SEARCHED_SLOPE):
            raise InputError(
                f"{_where(capture, view)}: `world_from_camera` looks inverted, since only its inverse makes "
                "the table level. Give the transform from the camera's axes to the world's."
            )
        if largest.normal @ pose[2, :3] < -math.cos(_MAX_SEARCHED_SLOPE):
            raise InputError(
                f"{_where(capture, view)}: by `world_from_camera` the table is above it. If the pose is for "
                "a camera with y up and z backward, as in OpenGL and Blender, negate its second and third "
                "columns. If the world's z points down, as on a calibration board, negate its second and "
                "third rows, and y and z of the actions."
            )
        return None
    # Measure where the optical axis meets the plane, since a slight slope adds up over distance.
    cosine = max(-plane.normal[2], 0.3)
    point = np.array([0, 0, plane.height / cosine])
    point -= plane.normal * (point @ plane.normal + plane.height)
    return float(pose[2, :3] @ point + pose[2, 3])


def _require_converging(capture: Capture) -> None:
    """Refuse poses whose optical axes meet only when the poses are inverted."""
    poses = np.array([camera.pose for camera in capture.cameras])
    poses[:, :3, 3] -= origin_of_cameras(capture.cameras)
    inverses, limit = np.linalg.inv(poses), _half_field_of_view(capture.cameras[0])
    # With inverted poses, a ring of upright cameras has nearly parallel axes.
    axis_spreads = [float(np.linalg.norm(candidate[:, :3, 2].std(0))) for candidate in (poses, inverses)]
    if _mean_off_axis_angle(inverses) < limit / 2 and (
        _mean_off_axis_angle(poses) > limit or axis_spreads[1] > 0.2 + 2 * axis_spreads[0]
    ):
        raise InputError(
            f"{capture.label}: `world_from_camera` of camera {capture.cameras[0].name!r} and the others "
            "looks inverted, since only with the inverses do they look at one place. Give the transforms "
            "from the cameras' axes to the world's."
        )


def _half_field_of_view(camera: Camera) -> float:
    """Radians from the optical axis to the image's side, but at least ten degrees."""
    return max(math.atan(camera.size[0] / (2 * camera.K[0, 0])), math.radians(10))


def _mean_off_axis_angle(poses: np.ndarray) -> float:
    """Radians, the mean angle from the cameras' axes to the point nearest to them all."""
    origins, axes = poses[:, :3, 3], poses[:, :3, 2]
    towards = nearest_to_rays(origins, axes, 10, 1e-4) - origins
    return float(np.arccos(((towards * axes).sum(1) / np.linalg.norm(towards, axis=1)).clip(-1, 1)).mean())


def _require_plausible_depths(capture: Capture, view: View) -> None:
    if view.depth is not None and view.depth.any():
        typical = float(np.median(view.depth[view.depth > 0]))
        if not _PLAUSIBLE_DEPTHS[0] <= typical <= _PLAUSIBLE_DEPTHS[1]:
            raise InputError(
                f"{_where(capture, view)}: with `depth_scale` {view.camera.depth_scale:g}, the scene is "
                f"{typical:.3g} m away. Give the metres per unit: 0.001 for millimetres."
            )


def _where(capture: Capture, view: View) -> str:
    return f"{capture.label}: camera {view.camera.name!r}, frame 0"

"""The colours that a real camera gave the robot and the object, measured in its capture."""

from typing import NamedTuple

import cv2
import numpy as np

from pliant.data.archive import open_archive
from pliant.data.capture.actions import has_joint_log
from pliant.data.capture.joint_log import NAMES, POSITIONS
from pliant.data.capture.reader import ACTIONS, Capture, View
from pliant.geometry.sampling import subsample_evenly
from pliant.kernels.compositing import AMBIENT, shade
from pliant.robot.looks import RobotLooks
from pliant.robot.rig import Rig
from pliant.splats.meshes import z_buffer
from pliant.splats.rasteriser import rasterise
from pliant.tasks.cameras import TaskCamera
from pliant.tasks.starts import PLAIN_LOOK
from pliant.tracking.recording import Film
from pliant.twin.twin import Twin

_FRAMES = 15
_PLAIN_OBJECT = (0.85, 0.3, 0.2)
# Pixels that a colour must be seen in to be measured.
_LEAST_PIXELS = 50
# The overlap with the mask from which the twin is taken to lie as the capture shows it.
_SAME_POSE = 0.7


class Colors(NamedTuple):
    """RGB from 0 to 1, of the `robot`'s faces (F, 3) and of an `object` (3,), and a gain (3,) on `splats`."""

    robot: np.ndarray
    object: np.ndarray
    splats: np.ndarray


def recorded_views(camera: TaskCamera) -> dict[int, View]:
    """By frame, some views from all of the capture. Missing masks are found as for tracking."""
    if not (camera.capture and camera.source):
        return {}
    capture = camera.capture.with_cameras([camera.source])
    frames = subsample_evenly(np.arange(len(capture)), _FRAMES).tolist()
    views = {frame: capture.view(frame, 0) for frame in frames}
    masked = {frame: view for frame, view in views.items() if view.mask is not None}
    if len(masked) > 1 or len(masked) == len(views):
        return masked
    film = Film(camera.capture)
    index = [each.name for each in film.capture.cameras].index(camera.name)
    return {frame: film.views(frame)[index] for frame in frames if frame < len(film)}


def matched_colors(
    camera: TaskCamera, views: dict[int, View], rig: Rig, looks: RobotLooks, twin: Twin
) -> Colors:
    if not (camera.capture and views):
        return Colors(looks.colors, np.array(_PLAIN_OBJECT), np.ones(3))
    first = next(iter(views.values()))
    assert first.mask is not None
    color, gain = np.array(_PLAIN_OBJECT), np.ones(3)
    if first.mask.sum() >= _LEAST_PIXELS:
        color = np.median(first.color[first.mask], 0) / 255 / (AMBIENT + (1 - AMBIENT) * PLAIN_LOOK.light[2])
    if twin.appearance:
        picture = rasterise(twin.appearance.splats, first.camera)
        drawn = picture.alpha.numpy() > 0.9
        if (both := drawn & first.mask).sum() > max(_LEAST_PIXELS, _SAME_POSE * (drawn | first.mask).sum()):
            gain = (first.color[both].mean(0) / 255 / (picture.color.numpy()[both].mean(0) + 1e-6)).clip(
                0.5, 2
            )
    return Colors(_robot_colors(camera.capture, views, rig, looks), color, gain)


def _robot_colors(capture: Capture, views: dict[int, View], rig: Rig, looks: RobotLooks) -> np.ndarray:
    """(F, 3). Each material gets the median of pixel / shading where the joint log says that it was.

    One that was not seen keeps its own colour, dimmed to the camera's exposure.
    """
    exposure = np.quantile([view.color[::4, ::4].max(-1) for view in views.values()], 0.99) / 255
    colors, log = looks.colors * np.clip(exposure / 0.85, 0.3, 1), _joint_log(capture, rig)
    if log is None:
        return colors
    faces, samples, shading = [], [], np.empty_like(colors)
    for frame, view in views.items():
        vertices = looks.vertices(rig.tree.poses(log[frame]))
        shade(vertices, looks.faces, np.ones_like(colors), PLAIN_LOOK.light, shading)
        face = z_buffer(view.camera, vertices, looks.faces)[0]
        is_robot = (face >= 0) & (True if view.occluder is None else view.occluder) & ~np.asarray(view.mask)
        # The rim is left out, for the calibration's sake.
        inner = cv2.erode(is_robot.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
        faces.append(face[inner])
        samples.append(view.color[inner] / 255 / shading[face[inner]])
    materials = np.unique(looks.colors, axis=0, return_inverse=True)[1].ravel()
    seen, measured = materials[np.concatenate(faces)], np.vstack(samples)
    for material in np.flatnonzero(np.bincount(seen) >= _LEAST_PIXELS):
        colors[materials == material] = np.median(measured[seen == material], 0)
    return colors


def _joint_log(capture: Capture, rig: Rig) -> np.ndarray | None:
    """(T, J) in the capture's frames, or None if it has no log of this rig's arms."""
    if not (capture.actions and has_joint_log(path := capture.path / ACTIONS)):
        return None
    with open_archive(str(path)) as archive:
        positions = archive.read(POSITIONS)
        names = archive.read(NAMES).tolist() if NAMES in archive.layouts else rig.tree.joints
    columns = dict(zip(names, positions.T, strict=True)) if len(names) == positions.shape[1] else {}
    if not all(rig.tree.joints[joint] in columns for joint in rig.arm_joints):
        return None
    clock = capture.actions["gripper_time"]
    log = [np.interp(capture.time, clock, columns.get(name, 0 * clock)) for name in rig.tree.joints]
    return np.nan_to_num(np.transpose(log))

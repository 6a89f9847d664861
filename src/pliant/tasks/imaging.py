"""Draws a task's scene through its cameras: the background, shadows, the robot, obstacles and the twin."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from pliant.data.camera import Camera
from pliant.kernels.compositing import composite, shade
from pliant.kernels.splats.blending import CHANNELS
from pliant.robot.looks import RobotLooks
from pliant.robot.rig import Rig
from pliant.splats.drawing import SplatRenderer
from pliant.splats.meshes import pinhole_z_buffer, tubes
from pliant.splats.skinning import Deformed
from pliant.tasks.backdrop import FAR, Backdrop, Plate
from pliant.tasks.cameras import TaskCamera
from pliant.tasks.color_matching import matched_colors, recorded_views
from pliant.tasks.obstacles import Obstacle
from pliant.tasks.shape import ObjectShape
from pliant.tasks.starts import Look
from pliant.twin.twin import Twin

OBJECT, ROBOT, OBSTACLE = 1, 2, 3
# Metres. A triangle that reaches behind a camera is not drawn, so an obstacle's are cut to this length.
_LONGEST_EDGE = 0.05
# Shadows are soft, so they are drawn at this fraction of the size, and blurred by so many of those pixels.
_SHADOW_SCALE, _SHADOW_BLUR = 3, 1.2


class _Station(NamedTuple):
    """One `camera`, and what stays the same for it.

    Attributes:
        link, mount: As `TaskCamera.mount` gives them.
        lens: A pinhole camera that sees all that it does.
        fine, coarse: The `lens` with a pixel for each sample of the triangles, and of the shadows.
        lookup: (H, W, 2) the camera's pixels in the `lens`, or None if it has no distortion.
        albedo: (F, 3) RGB from 0 to 255, of the faces that can be seen.
        tint: (3,) from the Gaussians' RGB to bytes.
    """

    camera: TaskCamera
    link: int
    mount: np.ndarray
    lens: Camera
    fine: Camera
    coarse: Camera
    lookup: np.ndarray | None
    plate: Plate | None
    albedo: np.ndarray
    tint: np.ndarray


class Imager:
    """Renders the observations of the `cameras`, on the CPU and with no display."""

    def __init__(
        self,
        cameras: Sequence[TaskCamera],
        rig: Rig,
        obstacles: Sequence[Obstacle],
        twin: Twin,
        shape: ObjectShape,
        table: float,
    ) -> None:
        from trimesh.remesh import subdivide_to_size

        self._robot, self._shape, self._table = RobotLooks(rig), shape, table
        self._splats = SplatRenderer(twin.appearance.skinning) if twin.appearance else None
        soups = [each.triangles.reshape(-1, 3) for each in obstacles]
        fixed = [
            subdivide_to_size(each, np.arange(len(each)).reshape(-1, 3), _LONGEST_EDGE) for each in soups
        ]
        self._fixed = np.vstack([np.empty((0, 3)), *(each[0] for each in fixed)])
        skin_faces = self._skin(shape.flat)[1]
        counts = [
            len(self._robot.vertices(rig.tree.poses(rig.tree.lower.clip(0)))),
            *(len(each[0]) for each in fixed),
        ]
        parts = [self._robot.faces, *(each[1] for each in fixed), skin_faces]
        self._faces = np.vstack(
            [faces + first for faces, first in zip(parts, np.cumsum([0, *counts]), strict=True)]
        )
        sizes = list(map(len, parts))
        self._labels = np.repeat([ROBOT, *[OBSTACLE] * len(fixed), OBJECT], sizes).astype(np.uint8)
        obstacle_colors = np.repeat(np.reshape([each.color for each in obstacles], (-1, 3)), sizes[1:-1], 0)
        # The object's mesh casts its shadow, and is seen only if it has no Gaussians.
        self._seen_faces = self._faces[: len(self._faces) - len(skin_faces) * bool(twin.appearance)]

        stations = []
        for camera in cameras:
            lens, lookup = camera.lens, None
            if lens.distortion is not None:
                lens, lookup = lens.pinhole[0], lens.pinhole[1].astype(np.float32)
            width, height = lens.size
            fine = lens.resized((2 * width, 2 * height))
            coarse = lens.resized((max(1, width // _SHADOW_SCALE), max(1, height // _SHADOW_SCALE)))
            views = recorded_views(camera)
            plate = Plate.of(list(views.values()), table, lens) if views else None
            colors = matched_colors(camera, views, rig, self._robot, twin)
            albedo = np.vstack([colors.robot, obstacle_colors, np.tile(colors.object, (len(skin_faces), 1))])
            paint = 255 * albedo[: len(self._seen_faces)], 255 * colors.splats
            stations.append(_Station(camera, *camera.mount(rig), lens, fine, coarse, lookup, plate, *paint))
        # A camera that has no recording takes the colours of the first that has one.
        recorded = [each for each in stations if each.plate]
        self._stations = [
            each
            if each.plate or not recorded
            else each._replace(albedo=recorded[0].albedo, tint=recorded[0].tint)
            for each in stations
        ]
        middle = np.mean([arm.world_from_base[:2, 3] for arm in rig.arms], 0)
        self._backdrop = Backdrop([each.plate for each in stations if each.plate], table, middle)

    def images(self, nodes: np.ndarray, poses: np.ndarray, look: Look) -> dict[str, np.ndarray]:
        """By their keys in an observation, with the object at `nodes` (P, 3) m and the links at `poses`."""
        vertices = np.vstack([self._robot.vertices(poses), self._fixed, self._skin(nodes)[0]])
        deformed, images = self._splats.skinning.deformed(nodes) if self._splats else None, {}
        for station, error in zip(self._stations, look.camera_errors, strict=True):
            pose = poses[station.link] @ station.mount @ error
            planes = self._drawn(station, pose, vertices, deformed, look)
            if station.lookup is not None:
                kinds = cv2.INTER_LINEAR, cv2.INTER_NEAREST, cv2.INTER_NEAREST
                planes = [
                    cv2.remap(plane, station.lookup, None, kind)
                    for plane, kind in zip(planes, kinds, strict=True)
                ]
            camera, (color, depth, label) = station.camera, planes
            images[f"observation.images.{camera.name}"] = color
            if camera.depth:
                images[f"observation.depth.{camera.name}"] = depth * (depth < FAR)
            if camera.mask:
                images[f"observation.masks.{camera.name}"] = label
        return images

    def _skin(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The vertices (V, 3) m and faces of the object's surface."""
        if self._shape.kind != "rope":
            return nodes, self._shape.skin
        corners = tubes(nodes[self._shape.skin], self._shape.radius).reshape(-1, 3)
        return corners, np.arange(len(corners)).reshape(-1, 3)

    def _drawn(
        self, station: _Station, pose: np.ndarray, vertices: np.ndarray, deformed: Deformed | None, look: Look
    ) -> list[np.ndarray]:
        """RGB bytes (H, W, 3), the depth (H, W) m and the labels (H, W), with the lens at `pose` (4, 4) m."""
        lens, fine, camera_from_world = station.lens, station.fine, np.linalg.inv(pose)[:3]
        shape, shaded = lens.size[::-1], np.empty_like(station.albedo)
        shade(vertices, self._seen_faces, station.albedo, look.light, shaded)
        nearest = pinhole_z_buffer(fine.K @ camera_from_world, fine.size, vertices, self._seen_faces)
        if self._splats and deformed:
            gaussians = self._splats.planes(deformed, lens.K @ camera_from_world, pose[:3, 3], lens.size)
        else:
            gaussians = np.zeros((CHANNELS, *shape), np.float32)
        lit = self._lit(station, camera_from_world, vertices, look)
        planes = np.empty((*shape, 3), np.uint8), np.empty(shape, np.float32), np.empty(shape, np.uint8)
        background = (*self._backdrop.seen_by(lens, pose, station.plate), lit)
        composite(background, (*nearest, shaded, self._labels), (gaussians, station.tint), look.gain, planes)
        return list(planes)

    def _lit(
        self, station: _Station, camera_from_world: np.ndarray, vertices: np.ndarray, look: Look
    ) -> np.ndarray:
        """(H, W) the share of the light that reaches the table. `camera_from_world` is (3, 4) m."""
        # A planar projected shadow: the matrix slides each vertex along the light, down to the table.
        onto_table = np.eye(4)
        onto_table[:3, 2:] -= np.outer(look.light / look.light[2], [1, -self._table])
        view = station.coarse.K @ camera_from_world @ onto_table
        face = pinhole_z_buffer(view, station.coarse.size, vertices, self._faces)[0]
        shadow = cv2.GaussianBlur((face >= 0).astype(np.float32), (0, 0), _SHADOW_BLUR)
        return cv2.resize(1 - look.shadow * shadow, station.lens.size)

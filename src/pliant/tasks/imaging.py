"""Draws a task's scene through its cameras: the background, shadows, the robot, obstacles and the twin."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from pliant.data.camera import Camera
from pliant.kernels.compositing import composite, shade
from pliant.robot.looks import RobotLooks
from pliant.robot.rig import Rig
from pliant.splats.gaussians import Splats
from pliant.splats.meshes import tubes, z_buffer
from pliant.splats.rasteriser import rasterise
from pliant.tasks.backdrop import FAR, Backdrop, Plate
from pliant.tasks.cameras import TaskCamera
from pliant.tasks.color_matching import Colors, matched_colors, recorded_views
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
        lookup: (H, W, 2) its pixels in that one, or None if it has no distortion.
    """

    camera: TaskCamera
    link: int
    mount: np.ndarray
    lens: Camera
    lookup: np.ndarray | None
    plate: Plate | None
    colors: Colors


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

        self._robot, self._shape, self._table, self._appearance = (
            RobotLooks(rig),
            shape,
            table,
            twin.appearance,
        )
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
        self._obstacle_colors = np.repeat(
            np.reshape([each.color for each in obstacles], (-1, 3)), sizes[1:-1], 0
        )
        # The object's mesh casts its shadow, and is seen only if it has no Gaussians.
        self._seen_faces = self._faces[: len(self._faces) - len(skin_faces) * bool(twin.appearance)]

        stations = []
        for camera in cameras:
            lens, lookup = (camera.lens, None) if camera.lens.distortion is None else camera.lens.pinhole
            views = recorded_views(camera)
            plate = Plate.of(list(views.values()), table, lens) if views else None
            colors = matched_colors(camera, views, rig, self._robot, twin)
            stations.append(_Station(camera, *camera.mount(rig), lens, lookup, plate, colors))
        # A camera that has no recording takes the colours of the first that has one.
        recorded = [each for each in stations if each.plate]
        self._stations = [
            each if each.plate or not recorded else each._replace(colors=recorded[0].colors)
            for each in stations
        ]
        middle = np.mean([arm.world_from_base[:2, 3] for arm in rig.arms], 0)
        self._backdrop = Backdrop([each.plate for each in stations if each.plate], table, middle)

    def images(self, nodes: np.ndarray, poses: np.ndarray, look: Look) -> dict[str, np.ndarray]:
        """By their keys in an observation, with the object at `nodes` (P, 3) m and the links at `poses`."""
        vertices = np.vstack([self._robot.vertices(poses), self._fixed, self._skin(nodes)[0]])
        on_table = vertices - np.outer((vertices[:, 2] - self._table) / look.light[2], look.light)
        splats, images = self._appearance.skinning(nodes) if self._appearance else None, {}
        for station, error in zip(self._stations, look.camera_errors, strict=True):
            lens = replace(station.lens, world_from_camera=poses[station.link] @ station.mount @ error)
            planes = self._drawn(station, lens, vertices, on_table, splats, look)
            if station.lookup is not None:
                x, y = np.moveaxis(station.lookup.astype(np.float32), -1, 0)
                kinds = cv2.INTER_LINEAR, cv2.INTER_NEAREST, cv2.INTER_NEAREST
                planes = [cv2.remap(plane, x, y, kind) for plane, kind in zip(planes, kinds, strict=True)]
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
        self,
        station: _Station,
        lens: Camera,
        vertices: np.ndarray,
        on_table: np.ndarray,
        splats: Splats | None,
        look: Look,
    ) -> list[np.ndarray]:
        """RGB bytes (H, W, 3), the depth (H, W) m and the labels (H, W), through a pinhole `lens`."""
        (width, height), colors = lens.size, station.colors
        skin = np.broadcast_to(colors.object, (int((self._labels == OBJECT).sum()), 3))
        albedo = 255 * np.vstack([colors.robot, self._obstacle_colors, skin])
        shaded = np.empty_like(albedo)
        shade(vertices, self._faces, albedo, look.light, shaded)
        face, face_depth = z_buffer(lens.resized((2 * width, 2 * height)), vertices, self._seen_faces)

        coarse = lens.resized((max(1, width // _SHADOW_SCALE), max(1, height // _SHADOW_SCALE)))
        in_shadow = (z_buffer(coarse, on_table, self._faces)[0] >= 0).astype(np.float32)
        lit = cv2.resize(1 - look.shadow * cv2.GaussianBlur(in_shadow, (0, 0), _SHADOW_BLUR), lens.size)

        if splats is None:
            gaussians = np.zeros((3, height, width), np.float32), *np.zeros((2, height, width), np.float32)
        else:
            picture = rasterise(splats, lens)
            tinted = picture.color.permute(2, 0, 1).numpy() * (255 * colors.splats[:, None, None])
            gaussians = tuple(
                np.ascontiguousarray(each, np.float32) for each in (tinted, picture.depth, picture.alpha)
            )
        planes = [
            np.empty((height, width, 3), np.uint8),
            np.empty_like(lit),
            np.empty((height, width), np.uint8),
        ]
        background = (*self._backdrop.seen_by(station.lens, lens.pose, station.plate), lit)
        composite(background, (face, face_depth, shaded, self._labels), gaussians, look.gain, tuple(planes))
        return planes

"""Simulated RGB-D cameras around the table, with the noise and the dropouts of real sensors."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from pliant.data.camera import Camera
from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.kernels.triangles import rasterise
from pliant.synthetic.skin import TexturedMesh

MAX_RING_CAMERAS = 4
_NAMES = ("front", "left", "right", "back")
_LIGHT = np.array([0.3, -0.4, 0.87])
_MAX_DEPTH = 3.0  # m
_TABLE, _OBJECT, _TOOL = range(3)
# Metres at a depth of 1 m. It grows with the square of the depth, as a stereo camera's does.
_DEPTH_NOISE = 0.003
# A pixel that spans more depth than this lies on a silhouette or at a grazing angle, and gets no reading.
_MAX_DEPTH_STEP = 0.012  # m


def ring_of_cameras(
    count: int,
    *,
    size: tuple[int, int] = (320, 240),
    distance: float = 0.75,
    distortion: Sequence[float] | None = None,
) -> list[Camera]:
    """Cameras spaced evenly around the table, 45 to 55 degrees above it and `distance` m from it."""
    if not 1 <= count <= MAX_RING_CAMERAS:
        raise InputError(f"`cameras` is {count}. Give 1 to {MAX_RING_CAMERAS}.")
    if not (min(size) >= 32 and max(size) <= 2048):
        raise InputError(f"The images' size is {size}. Give 32 to 2048 pixels each way.")
    focal = 0.9 * size[0]
    intrinsics = np.array([[focal, 0, (size[0] - 1) / 2], [0, focal, (size[1] - 1) / 2], [0, 0, 1]])
    cameras = []
    for name, slot in zip(_NAMES[:count], (0, -1, 1, 2), strict=False):
        azimuth, elevation = 2 * math.pi * slot / count - math.pi / 2, math.radians(55 - 5 * abs(slot))
        back = np.array(
            [
                math.cos(azimuth) * math.cos(elevation),
                math.sin(azimuth) * math.cos(elevation),
                math.sin(elevation),
            ]
        )
        right = np.array([-math.sin(azimuth), math.cos(azimuth), 0])
        pose = np.eye(4)
        pose[:3] = np.column_stack([right, np.cross(-back, right), -back, distance * back + [0, 0, 0.03]])
        lens = None if distortion is None else np.array(distortion, np.float64)
        cameras.append(
            Camera(
                name=name, size=size, K=intrinsics, distortion=lens, depth_scale=0.001, world_from_camera=pose
            )
        )
    return cameras


class Texture:
    """A solid texture: blotches around a `colour` (3,), 0 to 1, with wavelengths `finest` to `coarsest` m.

    RGB(x) = colour + contrast tanh(2 sum_k tint_k sin(wave_k . x + phase_k))
    """

    def __init__(
        self, colour: Sequence[float], contrast: float, finest: float, coarsest: float, seed: int
    ) -> None:
        rng, count = np.random.default_rng(seed), 24
        waves = rng.normal(size=(3, count))
        self._waves = (
            2 * math.pi * waves / np.linalg.norm(waves, axis=0) / np.geomspace(finest, coarsest, count)
        ).astype(np.float32)
        self._phases = rng.uniform(0, 2 * math.pi, count).astype(np.float32)
        self._tints = (rng.normal(size=(count, 1)) + 0.5 * rng.normal(size=(count, 3))) / count**0.5
        self._colour, self._contrast = np.array(colour), contrast

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) RGB at `points` (..., 3) m."""
        return self._colour + self._contrast * np.tanh(
            2 * np.sin(points.astype(np.float32) @ self._waves + self._phases) @ self._tints
        )


class Studio:
    """Renders meshes on a table through `cameras`, supersampled 2 x 2, with noise that `seed` fixes."""

    def __init__(self, cameras: Sequence[Camera], *, seed: int | list[int] = 0) -> None:
        self.cameras, self._rng = list(cameras), np.random.default_rng(seed)
        blue = cv2.cvtColor(np.array([[[200, 0.6, 0.7]]], np.float32), cv2.COLOR_HSV2RGB)
        self._textures = {
            _OBJECT: Texture(blue[0, 0].tolist(), 0.25, 0.018, 0.12, 0),
            _TOOL: Texture((0.25, 0.25, 0.27), 0.06, 0.02, 0.1, 1),
        }
        self._supersampled = [each.resized((2 * each.size[0], 2 * each.size[1])) for each in cameras]
        self._tables = [_table(camera) for camera in self._supersampled]

    def photograph(
        self, body: TexturedMesh, tools: Sequence[TexturedMesh], *, noisy: bool = True
    ) -> list[View]:
        """Render the object and the tools. Returns a view for each camera, with the true masks."""
        return [self._view(index, body, tools, noisy) for index in range(len(self.cameras))]

    def _view(self, index: int, body: TexturedMesh, tools: Sequence[TexturedMesh], noisy: bool) -> View:
        camera, (colour, depth) = self.cameras[index], (image.copy() for image in self._tables[index])
        label = np.full(depth.shape, _TABLE, np.uint8)
        for kind, mesh in [(_OBJECT, body), *((_TOOL, tool) for tool in tools)]:
            face, weights = np.full(depth.shape, -1, np.int32), np.empty((*depth.shape, 3), np.float32)
            pixels, depths = map(np.ascontiguousarray, self._supersampled[index].project(mesh.vertices))
            rasterise(pixels, depths, mesh.faces, depth, face, weights)
            drawn = np.nonzero(face >= 0)
            corners, barycentric = mesh.faces[face[drawn]], weights[drawn][:, None]
            normals = (barycentric @ _normals(mesh)[corners])[:, 0]
            light = 0.65 + 0.35 * np.abs(normals @ _LIGHT) / (np.linalg.norm(normals, axis=1) + 1e-12)
            if mesh.colors is None:
                albedo = self._textures[kind]((barycentric @ mesh.material[corners])[:, 0])
            else:
                albedo = (barycentric @ mesh.colors[corners])[:, 0]
            colour[drawn] = albedo * light[:, None]
            label[drawn] = kind

        subpixels = np.stack([depth[row::2, column::2] for row in (0, 1) for column in (0, 1)])
        colour, depth = (
            cv2.resize(image, camera.size, interpolation=cv2.INTER_AREA) for image in (colour, depth)
        )
        depth[
            (np.ptp(subpixels, axis=0) > _MAX_DEPTH_STEP * np.maximum(depth, 1.0)) | (depth >= _MAX_DEPTH)
        ] = 0
        if noisy:
            colour = colour + 0.006 * self._rng.standard_normal(colour.shape, np.float32)
            depth += (
                _DEPTH_NOISE
                * depth**2
                * (0.8 * self._correlated_noise(camera, 4) + 0.6 * self._correlated_noise(camera, 1))
            )
            depth[self._correlated_noise(camera, 6) > 2.0] = 0
        mask, occluder = (
            cv2.resize((label == kind).astype(np.float32), camera.size, interpolation=cv2.INTER_AREA) > 0.5
            for kind in (_OBJECT, _TOOL)
        )
        return View(camera, (255 * colour).round().clip(0, 255).astype(np.uint8), depth, mask, occluder)

    def _correlated_noise(self, camera: Camera, pixels: int) -> np.ndarray:
        """(H, W) noise with a deviation of about one, correlated over so many `pixels`."""
        coarse = self._rng.standard_normal((camera.size[1] // pixels, camera.size[0] // pixels), np.float32)
        return cv2.resize(coarse, camera.size, interpolation=cv2.INTER_CUBIC)


def _table(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """The colour (H, W, 3) and the depth (H, W) m of the bare table."""
    origin, rays = camera.pose[:3, 3], camera.rays @ camera.pose[:3, :3].T
    depth = np.minimum(origin[2] / np.maximum(-rays[..., 2], 1e-9), _MAX_DEPTH)
    wood = Texture((0.72, 0.64, 0.52), 0.05, 0.03, 0.3, 2)((origin + rays * depth[..., None]) * [0.25, 1, 0])
    return wood.astype(np.float32), depth.astype(np.float32)


def _normals(mesh: TexturedMesh) -> np.ndarray:
    """(V, 3) unit vertex normals, weighted by area."""
    corners, normals = mesh.vertices[mesh.faces], np.zeros_like(mesh.vertices)
    np.add.at(
        normals, mesh.faces, np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, None]
    )
    return normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-20)

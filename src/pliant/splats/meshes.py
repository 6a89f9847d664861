"""Flat-shaded rendering of triangles and simple shapes, for a twin that has no Gaussians."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from scipy.spatial import ConvexHull

from pliant.data.camera import Camera
from pliant.geometry.measures import icosahedron, unit
from pliant.kernels.lanes import WIDTH
from pliant.kernels.vertices import project_vertices
from pliant.kernels.visibility import LANE_OFFSETS, draw_nearest
from pliant.splats.rasteriser import Picture, picture_of

# Triangles (F, 3, 3) m, and their colours (3,) or (F, 3).
Piece = tuple[np.ndarray, Any]

_DEFAULT_COLOR = np.array([0.95, 0.5, 0.22])
_TUBE_SIDES = 8
_SPHERE_DIRECTIONS = unit(np.random.default_rng(0).normal(size=(400, 3)))
_BALL = icosahedron()
_BALL_FACES = ConvexHull(_BALL).simplices


def balls(points: np.ndarray, radius: float) -> np.ndarray:
    """(F, 3, 3) m, the triangles of a ball of `radius` m at each of `points` (n, 3) m."""
    return (points[:, None, None] + radius * _BALL[_BALL_FACES]).reshape(-1, 3, 3)


def rounded_hull(corners: np.ndarray, radius: float) -> np.ndarray:
    """(F, 3, 3) m, the triangles of the convex hull of `corners` (n, 3) m, inflated by `radius` m."""
    points = np.unique((corners[:, None] + radius * _SPHERE_DIRECTIONS).reshape(-1, 3), axis=0)
    return points[ConvexHull(points, qhull_options="QJ").simplices]


def tubes(ends: np.ndarray, radius: float) -> np.ndarray:
    """(F, 3, 3) m, the triangles of a tube with round ends between each pair of `ends` (E, 2, 3) m."""
    along = unit(ends[:, 1] - ends[:, 0])
    first = unit(np.cross(along, np.eye(3)[np.abs(along).argmin(1)]))[:, None]
    angles = 2 * np.pi * np.arange(_TUBE_SIDES)[:, None] / _TUBE_SIDES
    ring = radius * (np.cos(angles) * first + np.sin(angles) * np.cross(along[:, None], first))
    a, b, c, d = (ends[:, end, None] + np.roll(ring, step, 1) for end in (0, 1) for step in (0, 1))
    walls = np.stack([a, b, c, b, d, c], 2).reshape(-1, 3, 3)
    return np.vstack([walls, balls(ends.reshape(-1, 3), 1.05 * radius)])


def draw_pieces(pieces: Sequence[Piece], camera: Camera) -> Picture:
    """Render several sets of triangles, each in its own colours."""
    colors = np.vstack([np.broadcast_to(color, (len(triangles), 3)) for triangles, color in pieces])
    return draw_triangles(np.vstack([triangles for triangles, _ in pieces]), camera, colors)


def table_under(points: np.ndarray, height: float | None) -> list[Piece]:
    """A white table top at `height` m that reaches past `points` (n, 3) m; nothing if it is None."""
    if height is None:
        return []
    low, high = points.min(0), points.max(0)
    signs = np.mgrid[-1:2:2, -1:2:2, :1].reshape(3, -1).T
    corners = (low + high) / 2 + signs * (0.5 * (high - low) + 0.15 * (high - low).max())
    corners[:, 2] = height
    return [(corners[[[0, 1, 2], [1, 3, 2]]], (1.0, 1.0, 1.0))]


def z_buffer(camera: Camera, vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(H, W) the nearest of the `faces` (F, 3) on `vertices` (V, 3) m or -1, and its depth in metres."""
    pixels, depths = map(np.ascontiguousarray, camera.project(vertices))
    return _nearest_faces(pixels, depths, faces, camera.size)


def pinhole_z_buffer(
    view: np.ndarray, size: tuple[int, int], vertices: np.ndarray, faces: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `z_buffer`, in an image of `size`. The `view` (3, 4) takes a point to (x z, y z, z), in pixels."""
    pixels, depths = np.empty((len(vertices), 2)), np.empty(len(vertices))
    project_vertices(view, vertices, pixels, depths)
    return _nearest_faces(pixels, depths, faces, size)


def _nearest_faces(
    pixels: np.ndarray, depths: np.ndarray, faces: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """As `z_buffer`, for vertices at `pixels` (V, 2) and `depths` (V,) m."""
    width, height = size
    whole_strips = height, -(-width // WIDTH) * WIDTH
    depth, face = np.full(whole_strips, np.inf, np.float32), np.full(whole_strips, -1, np.int32)
    strips = (each.view(np.float32).reshape(-1, 1, WIDTH) for each in (depth, face))
    draw_nearest(pixels, depths, faces, size, LANE_OFFSETS, *strips)
    return np.ascontiguousarray(face[:, :width]), np.ascontiguousarray(depth[:, :width])


def draw_triangles(triangles: np.ndarray, camera: Camera, colors: np.ndarray = _DEFAULT_COLOR) -> Picture:
    """Render `triangles` (F, 3, 3) m in `colors` (3,) or (F, 3). One with a NaN is left out.

    Shading is ambient plus two-sided Lambertian, with the light above the camera. Edges are supersampled 2 x
    2.
    """
    supersampled = camera.resized((2 * camera.size[0], 2 * camera.size[1]))
    shape, corners = supersampled.size[::-1], triangles.reshape(-1, 3).astype(np.float64)
    face, depth = z_buffer(supersampled, corners, np.arange(len(corners)).reshape(-1, 3))
    drawn = face >= 0
    a, b, c = triangles[face[drawn]].swapaxes(0, 1)
    light = 0.35 + 0.65 * np.abs(unit(np.cross(b - a, c - a)) @ unit(camera.pose[:3, :3] @ [0.3, 0.6, 1]))
    planes = np.zeros((5, *shape), np.float32)
    face_colors = np.broadcast_to(colors, (len(triangles), 3))[face[drawn]]
    planes[:, drawn] = np.vstack([face_colors.T * light, depth[drawn], np.ones(len(light))])
    small = [cv2.resize(plane, camera.size, interpolation=cv2.INTER_AREA) for plane in planes]
    return picture_of(torch.from_numpy(np.array(small)))

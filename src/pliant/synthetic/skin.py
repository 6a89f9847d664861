"""The surface meshes that the simulated cameras see: of the object, the tools and the obstacles."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from pliant.geometry.measures import unit
from pliant.synthetic.world import World

_SIDES = 10
_SHAFT_LENGTH = 0.35  # m


class TexturedMesh(NamedTuple):
    """A triangle mesh with coordinates in a solid texture.

    Attributes:
        vertices: (V, 3) m.
        faces: (F, 3) vertex indices.
        material: (V, 3) m, where each vertex samples the texture. It stays the same as the mesh deforms.
        colors: (V, 3) RGB from 0 to 1, in place of the texture.
    """

    vertices: np.ndarray
    faces: np.ndarray
    material: np.ndarray
    colors: np.ndarray | None = None


class Skin:
    """Builds the surface mesh of one world's object, frame after frame.

    A rope gets a tube. Its frames are carried over from the previous call, so that its texture does not spin.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self._normals = np.tile([0.0, 0.0, 1.0], (len(world.rest), 1))

    def __call__(self, points: np.ndarray) -> TexturedMesh:
        """The mesh for the object's vertices at `points` (V, 3) m."""
        world = self._world
        if world.specimen.kind != "rope":
            return TexturedMesh(points, world.faces, world.rest)
        tangents = unit(np.gradient(points, axis=0))
        self._normals = unit(self._normals - tangents * (self._normals * tangents).sum(1, keepdims=True))
        # The ends close to a point.
        ends = np.r_[0, : len(points), len(points) - 1]
        radii = np.r_[0, np.full(len(points), world.specimen.parameters.radius), 0]
        vertices = _rings(points[ends], radii, self._normals[ends], np.cross(tangents, self._normals)[ends])
        material = _rings(world.rest[ends], radii, np.eye(3)[2:], -np.eye(3)[1:2])
        return TexturedMesh(vertices, _tube_faces(len(ends)), material)


def tool_mesh(position: np.ndarray, radius: float) -> TexturedMesh:
    """A ball at `position` (3,) m on an upright shaft."""
    angles = np.linspace(0, 0.8 * math.pi, 8)
    heights = np.append(-radius * np.cos(angles), [_SHAFT_LENGTH, _SHAFT_LENGTH])
    radii = radius * np.append(np.sin(angles), [np.sin(angles[-1]), 0])
    local = _rings(np.outer(heights, [0, 0, 1]), radii, np.eye(3)[:1], np.eye(3)[1:2])
    return TexturedMesh(local + position, _tube_faces(len(radii)), local)


def box_mesh(box: np.ndarray) -> TexturedMesh:
    """The mesh of an obstacle (10,): its centre, sides and quaternion, as in an episode."""
    local = np.mgrid[-1:2:2, -1:2:2, -1:2:2].reshape(3, -1).T * box[3:6] / 2
    corners = box[:3] + Rotation.from_quat(box[6:], scalar_first=True).apply(local)
    return TexturedMesh(corners, ConvexHull(local).simplices.astype(np.int64), local)


def _rings(centres: np.ndarray, radii: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(R * sides, 3) m, circles of `radii` (R,) m at `centres` (R, 3) m, in the planes of two unit axes."""
    angles = np.arange(_SIDES)[:, None] * 2 * math.pi / _SIDES
    around = np.cos(angles) * first[:, None] + np.sin(angles) * second[:, None]
    return (centres[:, None] + radii[:, None, None] * around).reshape(-1, 3)


def _tube_faces(rings: int) -> np.ndarray:
    here = np.arange((rings - 1) * _SIDES).reshape(-1, _SIDES)
    beside = np.roll(here, -1, axis=1)
    corners = [here, beside, here + _SIDES, beside, beside + _SIDES, here + _SIDES]
    return np.stack(corners, -1).reshape(-1, 3)

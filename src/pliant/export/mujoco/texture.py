"""Gives the cloth or the solid of an MJCF a texture, from the twin's splats.

A cloth has a tile for each triangle. MuJoCo draws a solid with one texture coordinate per vertex, which
allows no seams, so that gets its view from above.
"""

import math
from typing import NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from pliant.export.common import colors_at
from pliant.export.mujoco import mjcf
from pliant.export.mujoco.scene import Flex
from pliant.geometry.graphs import outward_faces
from pliant.twin.appearance import Appearance

# Pixels along a side of the texture, and the least along a tile's.
_SIZE, _MIN_TILE = 512, 6
# Pixels around each tile, which keep its neighbours from bleeding into it.
_MARGIN = 2


class _Layout(NamedTuple):
    """Where a texture lies on a flex.

    Attributes:
        points: (S, S, 3) m, the place on the surface that each pixel shows.
        coordinates: (n, 2) texture coordinates, from the top left.
        indices: (C, 3 or 4) which of those each vertex of each cell has.
    """

    points: np.ndarray
    coordinates: np.ndarray
    indices: np.ndarray


def textured(text: str, flex: Flex, looks: Appearance, file: str) -> tuple[str, np.ndarray]:
    """The MJCF `text` with a reference to the image `file`, and that image (S, S, 3) in RGB bytes.

    The cells of its one `flex` must be triangles or tetrahedra of the nodes of `looks`.
    """
    layout = _tiles(looks.pose[flex.cells]) if flex.cells.shape[1] == 3 else _from_above(flex, looks.pose)
    colors = colors_at(looks.splats, layout.points.reshape(-1, 3)).reshape(layout.points.shape)
    root = ElementTree.fromstring(text)
    mjcf.add_texture(root, file, layout.coordinates, layout.indices)
    return mjcf.to_text(root), (255 * colors).round().astype(np.uint8)


def _tiles(triangles: np.ndarray) -> _Layout:
    """Each of the `triangles` (C, 3, 3) m fills the upper left half of a square tile."""
    count, across = len(triangles), math.ceil(math.sqrt(len(triangles)))
    side = max(_MIN_TILE, _SIZE // across)
    inner = side - 2 * _MARGIN
    rows, columns = np.indices((across * side,) * 2)
    x, y = (((each % side + 0.5 - _MARGIN) / inner).clip(0) for each in (columns, rows))
    weights = np.stack([(1 - x - y).clip(0), x, y], -1)
    owners = np.minimum(rows // side * across + columns // side, count - 1)
    points = np.einsum("ijk,ijkl->ijl", weights / weights.sum(-1, keepdims=True), triangles[owners])
    origins = side * np.column_stack([np.arange(count) % across, np.arange(count) // across]) + _MARGIN
    pixels = origins[:, None] + inner * np.array([[0, 0], [1, 0], [0, 1]])
    return _Layout(points, pixels.reshape(-1, 2) / len(points), np.arange(3 * count).reshape(-1, 3))


def _from_above(flex: Flex, nodes: np.ndarray) -> _Layout:
    """The upper surface of a solid whose nodes are at `nodes` (P, 3) m, projected along z."""
    low, extent = nodes.min(0)[:2], np.ptp(nodes, axis=0)[:2]
    pixels = _MARGIN + (_SIZE - 2 * _MARGIN) * (nodes[:, :2] - low) / extent
    faces = outward_faces(flex.cells)
    # Higher faces are painted over lower ones, and a pixel outside them all takes the nearest.
    owners = np.full((_SIZE, _SIZE), -1, np.int32)
    for face in np.argsort(nodes[faces, 2].mean(1)):
        cv2.fillConvexPoly(owners, pixels[faces[face]].astype(np.int32), (int(face),))
    owners = owners[tuple(distance_transform_edt(owners < 0, return_distances=False, return_indices=True))]
    centres = np.dstack([*np.indices(owners.shape)[::-1] + 0.5, np.ones(owners.shape)])
    to_weights = np.linalg.pinv(np.column_stack([pixels, np.ones(len(pixels))])[faces])
    weights = np.einsum("ijk,ijkl->ijl", centres, to_weights[owners]).clip(1e-9)
    points = np.einsum("ijk,ijkl->ijl", weights / weights.sum(-1, keepdims=True), nodes[faces][owners])
    used = mjcf.flex_vertices(flex)
    return _Layout(points, pixels[used] / _SIZE, mjcf.local_cells(flex))

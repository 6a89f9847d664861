"""Gaussians all over a `FirstShape`, the hidden sides included. They are much finer than its mesh."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from pliant.data.camera import pixel_values
from pliant.geometry.measures import measures, unit
from pliant.geometry.structure import Structure
from pliant.perception.images import grown
from pliant.splats.gaussians import Splats
from pliant.splats.painting import discs, painted
from pliant.tracking.color.first_shape import FirstShape

# Pixel widths between Gaussians, unless that gives more than so many on one side of a cloth or on a solid.
_SPACING, _MAX_COUNT = 1.3, 30_000
# A cloth's underside is seldom seen, and has its Gaussians this many times as far apart.
_UNDERSIDE_SPACING = 1.5
# In spacings, half of a cloth's thickness. With less, sorting by depth would mix its two sides.
_HALF_THICKNESS = 0.8


def surface_splats(shape: FirstShape, structure: Structure) -> Splats:
    """The object that was meshed as `structure`, in the colours of the first frame."""
    radius = shape.radius(structure.kind)
    area = measures(structure.reference, structure.skin).sum() * (
        2 * np.pi * radius if structure.kind == "rope" else 1
    )
    spacing = max(_SPACING * shape.pixel_width, np.sqrt(area / _MAX_COUNT))
    if structure.kind == "cloth":
        splats = _sheet(shape, structure, spacing)
    elif structure.kind == "rope":
        splats = _tube(structure, radius, min(spacing, radius))
    else:
        splats = _shell(shape, spacing)
    return painted(splats, [shape.view])


def _sheet(shape: FirstShape, structure: Structure, spacing: float) -> Splats:
    nodes, sides, height = structure.reference, [], shape.radius("cloth")
    low, high = nodes.min(0) - 0.03, nodes.max(0) + 0.03
    for step, up in ((spacing, 1), (_UNDERSIDE_SPACING * spacing, -1)):
        # A disc reaches one step beyond its centre. A row of them follows the outline, where a grid is
        # jagged.
        inside = grown(shape.mask, -max(1, round(step / shape.pixel_width)))
        contours = cv2.findContours(inside.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        rim = shape.lifted(np.vstack([np.empty((0, 2)), *(contour[:, 0] for contour in contours)]), height)
        grid = np.mgrid[low[0] : high[0] : step, low[1] : high[1] : step, :1].reshape(3, -1).T
        grid[:, 2] = shape.ground + height
        points = np.vstack([rim, grid[pixel_values(inside, shape.view.camera.project(grid)[0])]])
        points[:, 2] += up * _HALF_THICKNESS * spacing
        sides.append(np.column_stack([points, np.full(len(points), step)]))
    samples = np.vstack(sides)
    return discs(samples[:, :3], np.eye(3)[[2] * len(samples)], samples[:, 3])


def _tube(structure: Structure, radius: float, spacing: float) -> Splats:
    starts, ends = structure.reference[structure.edges.T]
    steps = 2 + int(4 * np.linalg.norm(ends - starts, axis=1).max() / spacing)
    line, rng = np.linspace(starts, ends, steps).reshape(-1, 3), np.random.default_rng(0)
    around = line[:, None] + radius * unit(rng.standard_normal((len(line), int(16 * radius / spacing), 3)))
    # The round ends need as many samples as a stretch of the same area.
    tips = structure.reference[[0, -1], None] + radius * unit(
        rng.standard_normal((2, int(60 * (radius / spacing) ** 2), 3))
    )
    around = np.vstack([around.reshape(-1, 3), tips.reshape(-1, 3)])
    axis = line[KDTree(line).query(around)[1]]
    normals = unit(around - axis)
    return _thinned(axis + (radius - spacing / 2) * normals, normals, spacing)


def _shell(shape: FirstShape, spacing: float) -> Splats:
    field, rng = shape.volume, np.random.default_rng(0)
    voxels = field.voxels_between(-0.5 * field.voxel, 0.5 * field.voxel)
    points = voxels.repeat(1 + int(4 * (field.voxel / spacing) ** 2), 0)
    points += field.voxel * rng.uniform(-0.5, 0.5, points.shape)
    normals = field.normals(points)
    return _thinned(points - (field(points) + spacing / 2)[:, None] * normals, normals, spacing)


def _thinned(points: np.ndarray, normals: np.ndarray, spacing: float) -> Splats:
    """Discs at one of the `points` (n, 3) m in each cube whose side is `spacing` m."""
    kept = np.unique(np.floor(points / spacing), axis=0, return_index=True)[1]
    return discs(points[kept], normals[kept], spacing)

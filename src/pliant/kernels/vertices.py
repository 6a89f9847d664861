"""Moves and projects the vertices of triangle meshes."""

import math

from numpy import ndarray

from pliant.kernels.compiling import inlined, kernel, subroutine

# Metres, the near plane.
_NEAREST = 1e-6


@inlined
def _transformed(matrix: ndarray, point: ndarray) -> tuple[float, float, float]:
    """The first three rows of `matrix` times (`point`, 1)."""
    x, y, z = point[0], point[1], point[2]
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3],
    )


@subroutine
def _move_vertices(poses: ndarray, meshes: ndarray, local: ndarray, vertices: ndarray) -> None:
    """Fill `vertices` (V, 3) m from `local` (V, 3) m in the axes of `meshes` (V,) at `poses` (M, 4, 4) m."""
    for index in range(len(local)):
        x, y, z = _transformed(poses[meshes[index]], local[index])
        vertices[index, 0], vertices[index, 1], vertices[index, 2] = x, y, z


@subroutine
def _project_vertices(view: ndarray, vertices: ndarray, pixels: ndarray, depths: ndarray) -> None:
    """Fill `pixels` (V, 2) and `depths` (V,) m. Any `vertices` (V, 3) m behind the camera get NaN pixels.

    The `view` (3, 4) takes a point to (x z, y z, z), with x and y in pixels.
    """
    for index in range(len(vertices)):
        x, y, z = _transformed(view, vertices[index])
        scale = 1.0 / z if z > _NEAREST else math.nan
        pixels[index, 0], pixels[index, 1], depths[index] = x * scale, y * scale, z


move_vertices, project_vertices = kernel(_move_vertices), kernel(_project_vertices)

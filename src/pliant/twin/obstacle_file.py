"""Reading a mesh file as an episode's obstacle."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from pliant._util.arguments import numbers
from pliant._util.text import require_file
from pliant.data.episode import Episode
from pliant.data.units import metres_per_unit
from pliant.data.validation import QUATERNION_TOLERANCE
from pliant.errors import InputError
from pliant.geometry.mesh_files import read_mesh_file, require_metres


def load_obstacle(
    path: str | os.PathLike[str],
    *,
    units: str | float | None = None,
    position: ArrayLike = (0, 0, 0),
    rotation: ArrayLike = (1, 0, 0, 0),
) -> dict[str, np.ndarray]:
    """Read a triangle mesh as a fixed obstacle, such as a box to pack or a clip to route a cable through.

    Args:
        path: An STL, OBJ, PLY or OFF file of up to 2,000 triangles. It need not be closed or convex.
        units: Those of the file: "m", "cm", "mm", "in", or the metres in one unit. By default metres.
        position: (3,) m, where the file's origin is in the world.
        rotation: (4,) a quaternion (w, x, y, z), world from file.

    Returns:
        The keys `obstacle_vertices` and `obstacle_faces`, to pass to `Episode` or `numpy.savez` with `**`.
    """
    position, rotation = numbers("position", position, 3), numbers("rotation", rotation, 4)
    if abs(np.linalg.norm(rotation) - 1) > QUATERNION_TOLERANCE:
        raise InputError(f"`rotation` is {rotation}. Give a unit quaternion, w first.")
    scale = metres_per_unit("m" if units is None else units)
    require_file(path)
    try:
        vertices, faces = read_mesh_file(Path(path))
        if faces.shape[1] != 3 or not (faces.min() >= 0 and faces.max() < len(vertices)):
            raise InputError("It is no mesh of triangles. Export its surface.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    # Merging equal vertices joins the triangles, and those that then have no area are dropped.
    vertices, faces = np.unique(vertices[faces].reshape(-1, 3), axis=0, return_inverse=True)
    faces = faces.reshape(-1, 3)
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    if units is None:
        require_metres(path, vertices, 'Give `units`, as "mm" or as "m" if it is so large.')
    placed = Rotation.from_quat(rotation, scalar_first=True).apply(scale * vertices) + position
    # Building an episode validates the mesh.
    Episode.still(np.eye(3), obstacle_vertices=placed, obstacle_faces=faces, source=os.fspath(path))
    return {"obstacle_vertices": placed, "obstacle_faces": faces}

"""A rig's visual meshes, simplified to draw quickly."""

import numpy as np

from pliant.kernels.vertices import move_vertices
from pliant.robot.link_meshes import LinkMesh
from pliant.robot.rig import Rig

# Triangles for a whole robot. At a policy's image size, more are smaller than a pixel. Each mesh gets as
# many, since the small ones are the fingers, which a wrist camera sees closely.
_TRIANGLES = 18_000


class RobotLooks:
    """The `meshes` of a rig, and all of them as one of V vertices and F faces.

    Attributes:
        links: The index of each mesh's link.
        faces: (F, 3).
        colors: (F, 3) RGB from 0 to 1.
    """

    def __init__(self, rig: Rig) -> None:
        self.meshes = [
            _simplified(mesh, _TRIANGLES * len(rig.arms) // len(rig.meshes)) for mesh in rig.meshes
        ]
        self.links = [rig.tree.links.index(mesh.link) for mesh in self.meshes]
        firsts = np.cumsum([0] + [len(mesh.vertices) for mesh in self.meshes])
        self.faces = np.vstack([mesh.faces + first for mesh, first in zip(self.meshes, firsts, strict=False)])
        self.colors = np.vstack([np.tile(mesh.color, (len(mesh.faces), 1)) for mesh in self.meshes])
        self._local = np.vstack([mesh.vertices for mesh in self.meshes])
        self._vertex_meshes = np.repeat(np.arange(len(self.meshes)), np.diff(firsts))

    def vertices(self, poses: np.ndarray) -> np.ndarray:
        """(V, 3) m, at the links' `poses` (L, 4, 4) m."""
        vertices = np.empty_like(self._local)
        move_vertices(poses[self.links], self._vertex_meshes, self._local, vertices)
        return vertices


def _simplified(mesh: LinkMesh, count: int) -> LinkMesh:
    from fast_simplification import simplify

    vertices, faces = mesh.vertices, mesh.faces
    if len(faces) > count:
        vertices, faces = simplify(vertices, faces, target_count=max(count, 100), agg=4)
    return mesh._replace(vertices=np.array(vertices, np.float64), faces=np.array(faces, np.int64))

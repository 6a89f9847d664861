"""A predicted motion as a skinned mesh, for the USD and glTF writers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.data.origin import local_origin
from pliant.errors import InputError
from pliant.export.common import colors_at, require_twin
from pliant.export.surfaces import ball_meshes, orient_faces, tube_meshes
from pliant.geometry.graphs import outward_faces
from pliant.geometry.registration.cells import BarycentricPoints
from pliant.geometry.sampling import is_seen, subsample_randomly
from pliant.geometry.structure import Structure
from pliant.twin.animation import require_episode_to_observe
from pliant.twin.twin import Twin

MAX_POSITIONS = 50_000_000
_MAX_BALLS = 2000
# The radius of a tube or a ball, as a fraction of the object's size.
_RELATIVE_RADIUS = 0.008
# A surface with colours is subdivided into about so many triangles.
_COLORED_FACES = 20_000


@dataclass(frozen=True)
class SkinnedMesh:
    """An animated mesh. Each vertex follows up to three of J joints, and turns with the first.

    Attributes:
        origin: (3,) m, zero unless the scene is too far out for float32. It goes into the root transform.
        time: (T,) s from 0.
        positions: (T, J, 3) m, of the joints, relative to the origin.
        rotations: (T, J, 4) quaternions of the joints with w last, or None if they only translate.
        joints: (V, 3) those of each vertex, with their `weights` (V, 3).
        offsets: (V, 3) m, each vertex in its joint's frame.
        faces: (F, 3) vertex indices, wound to face outward.
        colors: (V, 3) RGB from 0 to 1, as images have it; None for a twin with no splats.
    """

    origin: np.ndarray
    time: np.ndarray
    positions: np.ndarray
    rotations: np.ndarray | None
    joints: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    faces: np.ndarray
    colors: np.ndarray | None = None

    @classmethod
    def from_prediction(cls, twin: Twin, episode: Any, observe: int | None) -> Self:
        """The surface of a cloth or a solid, a rope's tube, or a ball at each point of a meshless twin."""
        require_twin(twin)
        require_episode_to_observe(episode is not None, observe)
        animation = twin.animate(episode, observe=observe)
        structure, path, time = animation.structure, animation.path, animation.time - animation.time[0]
        if structure is None:
            path = path if episode is None else twin.predict(episode, observe=observe).points
            path = path[:, subsample_randomly(np.flatnonzero(is_seen(path).all(0)), _MAX_BALLS)].astype(
                np.float64
            )
        if not 0 < path[..., 0].size <= MAX_POSITIONS:
            raise InputError(
                f"The motion has {path.shape[1]:,} points in {len(path):,} frames. Give an episode in which "
                f"that makes 1 to {MAX_POSITIONS:,} positions."
            )
        origin = local_origin(path[0])
        path = path - origin
        radius = max(
            _RELATIVE_RADIUS
            * float(np.linalg.norm(np.ptp(structure.rest if structure else path[0], axis=0))),
            1e-4,
        )
        if structure is None:
            mesh = cls._of_joints(origin, time, path, None, *ball_meshes(np.arange(path.shape[1]), radius))
        elif structure.skin.shape[1] == 2:
            mesh = cls._of_joints(origin, time, *tube_meshes(path, structure.edges, radius))
        else:
            mesh = cls._of_surface(origin, time, path, structure)
            mesh = mesh._subdivided() if animation.has_splats else mesh
        if not animation.has_splats:
            return mesh
        return replace(mesh, colors=colors_at(animation.splats(0), origin + mesh.vertices(0)))

    @classmethod
    def _of_joints(
        cls,
        origin: np.ndarray,
        time: np.ndarray,
        positions: np.ndarray,
        rotations: np.ndarray | None,
        joints: np.ndarray,
        offsets: np.ndarray,
        faces: np.ndarray,
    ) -> Self:
        """A mesh whose vertices each have one of the `joints` (V,)."""
        weights = np.eye(1, 3).repeat(len(joints), 0)
        return cls(
            origin,
            time,
            positions,
            rotations,
            np.pad(joints[:, None], ((0, 0), (0, 2))),
            weights,
            offsets,
            faces,
        )

    @classmethod
    def _of_surface(
        cls, origin: np.ndarray, time: np.ndarray, path: np.ndarray, structure: Structure
    ) -> Self:
        skin = (
            outward_faces(structure.tetrahedra)
            if structure.kind == "solid" and len(structure.tetrahedra)
            else orient_faces(structure.skin, structure.rest)
        )
        used, faces = np.unique(skin, return_inverse=True)
        return cls._of_joints(
            origin,
            time,
            path[:, used],
            None,
            np.arange(len(used)),
            np.zeros((len(used), 3)),
            faces.reshape(-1, 3),
        )

    def _subdivided(self) -> Self:
        """The same surface with enough vertices to show a pattern. Its joints must be its vertices."""
        parts = max(1, int(np.sqrt(_COLORED_FACES / len(self.faces))))
        steps = np.array([(i, j, parts - i - j) for i in range(parts + 1) for j in range(parts + 1 - i)])
        index = {(i, j): number for number, (i, j, _) in enumerate(steps.tolist())}
        corners = [[(i + 1, j), (i, j + 1), (i, j)] for i, j in index] + [
            [(i, j + 1), (i + 1, j), (i + 1, j + 1)] for i, j in index
        ]
        cells = np.array(
            [[index[each] for each in cell] for cell in corners if all(each in index for each in cell)]
        )
        # Neighbouring faces share the vertices on their common side, which then have the same sorted row.
        rows = np.sort(np.where(steps > 0, self.faces[:, None] * (parts + 1) + steps, 0), axis=-1)[..., ::-1]
        vertices, numbers = np.unique(rows.reshape(-1, 3), axis=0, return_inverse=True)
        joints, shares = np.divmod(vertices, parts + 1)
        faces = numbers.reshape(len(self.faces), -1)[:, cells].reshape(-1, 3)
        return replace(
            self, joints=joints, weights=shares / parts, offsets=np.zeros((len(joints), 3)), faces=faces
        )

    def vertices(self, frame: int) -> np.ndarray:
        """(V, 3) m in one frame, relative to the origin."""
        anchors = BarycentricPoints(self.joints, self.weights).on(self.positions[frame])
        if self.rotations is None:
            return anchors + self.offsets
        return anchors + Rotation.from_quat(self.rotations[frame, self.joints[:, 0]]).apply(self.offsets)

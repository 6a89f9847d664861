"""A shape that the user supplies as a mesh or a point cloud, remeshed in its file's own axes."""

import hashlib
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from pliant._util.text import counted, require_file
from pliant.errors import InputError, PliantWarning
from pliant.geometry.graphs import components, is_closed, outward_faces, unique_edges, without_unused_nodes
from pliant.geometry.measures import measures
from pliant.geometry.mesh_files import read_shape_file
from pliant.geometry.scan import Scan
from pliant.geometry.shape.build import structure_from_scans
from pliant.geometry.shape.distance_field import DistanceField
from pliant.geometry.shape.sheet import Outline
from pliant.geometry.shape.solid_mesh import mesh_solid
from pliant.geometry.shape.surface_mesh import remesh_surface
from pliant.geometry.shape.surface_repair import bodies, surface_samples, with_holes_filled
from pliant.geometry.structure import Kind, Structure
from pliant.geometry.structure.cloth import cloth_elements
from pliant.geometry.structure.tracks import static_tracks

# A cloud of fewer points shows no shape.
_MIN_POINTS = 50
# A detached body with less than this fraction of the largest one's area is a speck.
_SPECK_AREA = 0.01
# A closed surface is a sheet up to this `Outline.aspect`, if twice its outline has these shares of its area.
_MAX_SHEET_ASPECT, _SHEET_AREA = 0.1, (0.85, 1.05)
# Vertices closer than this fraction of the shape's size are one. Files split them at seams and sharp edges.
_WELD_DISTANCE = 1e-6


@dataclass(frozen=True, eq=False)
class GivenShape:
    """The `vertices` (n, 3) m and `faces` (F, 3) in the file `name`. A point cloud has no faces."""

    name: str
    vertices: np.ndarray
    faces: np.ndarray

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"`shape` is a {type(path).__name__}. Give the path of a mesh or a point cloud.")
        require_file(path)
        try:
            return cls(str(path), *_cleaned(*read_shape_file(Path(path))))._without_specks()
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def digest(self) -> str:
        return hashlib.sha256(self.vertices.tobytes() + self.faces.tobytes()).hexdigest()[:16]

    def structure(self, kind: Kind | None, max_nodes: int) -> Structure:
        """A mesh of at most `max_nodes`. By default a closed surface is a solid, an open one a cloth."""
        if len(self.faces):
            closed = with_holes_filled(self.vertices, self.faces)
            kind = kind or ("solid" if closed else "cloth")
            if kind == "cloth":
                return self._cloth(max_nodes, has_two_sides=closed is not None)
            if kind == "solid" and closed:
                return self._solid(*closed, max_nodes)
        return structure_from_scans(
            [Scan(self._points()[None], tracked=False, is_whole=True)], kind, max_nodes
        )

    def radius_about(self, rope: Structure) -> float:
        """Metres, the median distance of the surface from the centreline of its `rope` structure."""
        starts, ends = rope.reference[rope.edges.T]
        line = np.linspace(starts, ends, 50).reshape(-1, 3)
        return float(np.median(KDTree(line).query(self._points())[0]))

    def _without_specks(self) -> Self:
        if not len(self.faces):
            return self
        body = bodies(self.vertices, self.faces)
        areas = np.bincount(body, measures(self.vertices, self.faces))
        if not (is_speck := areas < _SPECK_AREA * areas.max()).any():
            return self
        message = f"{self.name}: left out {counted(is_speck.sum(), 'speck')} detached from the object."
        warnings.warn(message, PliantWarning, stacklevel=2)
        return type(self)(self.name, *_cleaned(self.vertices, self.faces[~is_speck[body]]))

    def _solid(self, vertices: np.ndarray, faces: np.ndarray, max_nodes: int) -> Structure:
        """The inside of the closed `faces` (F, 3) on `vertices` (V, 3) m."""
        if others := bodies(vertices, faces).max():
            raise InputError(
                f"It is in {others + 1} separate pieces, and a solid is one. Join them or keep only one."
            )
        field = DistanceField.of_surface(vertices, faces, self._points())
        if not (mesh := field and mesh_solid(field, max_nodes)):
            raise InputError(
                f"It is too thin to fill with {max_nodes} nodes. Give `structure` as cloth or rope, or "
                "raise `max_nodes`."
            )
        return Structure.from_nodes("solid", mesh[0], **vars(mesh[1]))

    def _cloth(self, max_nodes: int, *, has_two_sides: bool) -> Structure:
        if pieces := components(len(self.vertices), unique_edges(self.faces)).max():
            raise InputError(
                f"Its surface is in {pieces + 1} pieces, and a cloth is one. Join them or keep only one. "
                "For a solid with holes in its surface, give `structure` as solid."
            )
        if has_two_sides and (outline := self._mid_surface()):
            mesh = outline.mesh(max_nodes)
        elif is_closed(self.faces):
            raise InputError(
                "Its surface is closed, and is not a thin, flat sheet without holes. For a cloth, export "
                "only one side of it. Otherwise give `structure` as solid."
            )
        else:
            mesh = remesh_surface(self.vertices, self.faces, max_nodes)
        if mesh is None:
            raise InputError(f"Its surface cannot be covered with {max_nodes} nodes. Raise `max_nodes`.")
        nodes, faces = mesh
        elements = cloth_elements(static_tracks(nodes), unique_edges(faces), faces)
        return Structure.from_nodes("cloth", nodes, **vars(elements))

    def _mid_surface(self) -> Outline | None:
        """The flat sheet between the two sides of a thin surface; None if it is no such surface."""
        outline = Outline(self._points())
        share = 2 * outline.area / measures(self.vertices, self.faces).sum()
        is_sheet = outline.aspect < _MAX_SHEET_ASPECT and _SHEET_AREA[0] < share < _SHEET_AREA[1]
        return outline if is_sheet else None

    def _points(self) -> np.ndarray:
        """(n, 3) m, the cloud, or uniform samples of the surface."""
        return surface_samples(self.vertices, self.faces)[0] if len(self.faces) else self.vertices


def _cleaned(vertices: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centred, welded vertices and distinct triangles, from triangles, tetrahedra or no `cells`."""
    vertices = np.asarray(vertices, np.float64)
    if not len(cells):
        # A depth camera's cloud has NaN where it saw nothing.
        vertices = vertices[np.isfinite(vertices).all(1)]
        if len(vertices) < _MIN_POINTS:
            raise InputError(
                f"It has no faces and {len(vertices)} points. A cloud needs {_MIN_POINTS} or more."
            )
    elif not 0 <= cells.min() <= cells.max() < len(vertices) or not np.isfinite(vertices[cells]).all():
        raise InputError("It has a face on a vertex that is missing or not finite. Export it again.")
    else:
        vertices, cells = without_unused_nodes(
            vertices, outward_faces(cells) if cells.shape[1] == 4 else cells
        )
    vertices = vertices - vertices.mean(0)
    if not (size := np.ptp(vertices, axis=0).max()):
        raise InputError("All its points are in one place.")
    keys = (vertices / (_WELD_DISTANCE * size)).round()
    _, first, welded = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    if not len(cells):
        return vertices[np.sort(first)], np.empty((0, 3), np.int64)
    faces = np.unique(np.sort(welded[cells], axis=1), axis=0)
    faces = faces[np.diff(faces, axis=1).all(1)]
    if measures(vertices[first], faces).sum() < _WELD_DISTANCE * size**2:
        raise InputError("Its faces have no area.")
    return without_unused_nodes(vertices[first], faces)

"""The meshes of a scene's bodies, joined, with their chambers carved out."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pliant._util.arguments import error_prefix
from pliant.errors import InputError
from pliant.geometry.graphs import components, outward_faces, unique_edges
from pliant.geometry.measures import edge_lengths
from pliant.solvers.projective.assembly import MAX_NODES
from pliant.solvers.projective.scene.lattice import lattice_mesh, snap_to_surface
from pliant.solvers.projective.scene.meshes import Mesh
from pliant.solvers.projective.scene.parts import BodySpec, Parts, Region
from pliant.solvers.projective.scene.shapes import Shape

# Without a `size`, a solid is divided into about this many cubes, of five tetrahedra each.
_DEFAULT_CUBES = 400
# A node within this fraction of the scene's extent from a region is in it, so a flat box can select a plane.
_REGION_TOLERANCE = 1e-6


@dataclass(frozen=True)
class BodyMeshes:
    """The meshes of all bodies in one numbering. The fields are those of `Assembly` with the same names."""

    names: list[str]
    rest: np.ndarray
    bodies: np.ndarray
    tetrahedra: np.ndarray
    keeps_volume: np.ndarray
    triangles: np.ndarray
    thickness: np.ndarray
    walls: np.ndarray
    wall_chambers: np.ndarray

    @classmethod
    def of(cls, parts: Parts) -> Self:
        """Mesh each body of `parts`, and carve out the chambers."""
        regions = [each.region for each in parts.chambers] + [each.region for each in parts.bones.values()]
        regions += parts.pins
        nodes, tets, triangles = np.empty((0, 3)), np.empty((0, 4), int), np.empty((0, 3), int)
        bodies, thickness = np.empty(0, int), np.empty(0)
        for index, (name, body) in enumerate(parts.bodies.items()):
            with error_prefix(f"{'Cloth' if body.thickness else 'Solid'} {name!r}"):
                mesh = _mesh_body(body, [each.shape for each in regions if each.body in (None, name)])
                if len(nodes) + len(mesh.nodes) > MAX_NODES:
                    raise InputError(
                        f"With it there are over {MAX_NODES:,} nodes. Give a larger `size`, or a coarser "
                        "mesh."
                    )
            if body.thickness:
                triangles = np.vstack([triangles, len(nodes) + mesh.cells])
                thickness = np.append(thickness, np.full(len(mesh.cells), body.thickness))
            else:
                tets = np.vstack([tets, len(nodes) + mesh.cells])
            nodes, bodies = np.vstack([nodes, mesh.nodes]), np.append(bodies, np.full(len(mesh.nodes), index))
        whole = list(parts.bodies), nodes, bodies, tets, np.ones(len(tets), bool), triangles, thickness
        return cls(*whole, np.empty((0, 3), int), np.empty(0, int))._with_chambers(parts)

    def of_body(self, name: str | None) -> np.ndarray:
        """(N,) whether each node is in that body, or in any."""
        if name is not None and name not in self.names:
            raise InputError(f"There is no body {name!r}. There are: {', '.join(self.names)}.")
        return np.ones(len(self.rest), bool) if name is None else self.bodies == self.names.index(name)

    def depths(self, region: Region) -> np.ndarray:
        """(N,) m, how deep each node is in `region`: negative outside it. Refuses an empty region."""
        depths = _REGION_TOLERANCE * np.ptp(self.rest, axis=0).max() - region.shape.distance(self.rest)
        depths[~self.of_body(region.body)] = -np.inf
        if depths.max() < 0:
            raise InputError(f"Its shape holds no node: the nearest is {-depths.max():.2g} m away.")
        return depths

    def _with_chambers(self, parts: Parts) -> Self:
        """A copy with the walls of each chamber.

        A chamber whose shape holds the centre of a cavity of the mesh takes that cavity. Any other takes the
        tetrahedra whose centroids it holds, which are removed if it is hollow. Its wall is then snapped to
        its shape.
        """
        nodes, tets, owners = self.rest, self.tetrahedra, np.full(len(self.tetrahedra), -1)
        is_material, outer = np.ones(len(tets), bool), outward_faces(tets)
        walls: list[np.ndarray] = []
        cavities = dict(enumerate(_cavities(nodes, outer))) if parts.chambers else {}
        for index, chamber in enumerate(parts.chambers):
            with error_prefix(f"Chamber {chamber.control!r}"):
                shape, of_body = chamber.region.shape, self.of_body(chamber.region.body)
                centres = {
                    key: nodes[wall].mean((0, 1))[None]
                    for key, wall in cavities.items()
                    if of_body[wall[0, 0]]
                }
                if held := [key for key, centre in centres.items() if shape.distance(centre)[0] < 0]:
                    if len(held) > 1 or any(each is cavities[held[0]] for each in walls):
                        raise InputError(
                            "Give each cavity of the mesh a chamber of its own, whose shape holds its middle."
                        )
                    walls.append(cavities[held[0]])
                    continue
                inside = (shape.distance(nodes[tets].mean(1)) < 0) & of_body[tets[:, 0]]
                if not inside.any():
                    raise InputError(
                        "Its shape holds no tetrahedron. Move it, or give the solid a smaller `size`."
                    )
                if (owners[inside] >= 0).any():
                    raise InputError(f"It overlaps chamber {parts.chambers[owners[inside].max()].control!r}.")
                owners[inside], is_material[inside] = index, not chamber.hollow
                walls.append(outward_faces(tets[inside]))
                faces = np.sort(np.vstack([outer, walls[-1]]), axis=1)
                if chamber.hollow and len(np.unique(faces, axis=0)) < len(faces):
                    raise InputError("It breaks through its walls. Leave material all around it.")
                size = float(np.median(edge_lengths(nodes, unique_edges(tets[inside]))))
                nodes = snap_to_surface(shape, nodes, tets, np.setdiff1d(walls[-1], outer), size)
        used = np.unique(np.append(tets[is_material], self.triangles))
        for chamber, wall in zip(parts.chambers, walls, strict=True):
            if not np.isin(wall, used).all():
                raise InputError(
                    f"Chamber {chamber.control!r}: it breaks through its walls. Leave material all around it."
                )
        return type(self)(
            names=self.names,
            rest=nodes[used],
            bodies=self.bodies[used],
            tetrahedra=np.searchsorted(used, tets[is_material]),
            keeps_volume=owners[is_material] < 0,
            triangles=np.searchsorted(used, self.triangles),
            thickness=self.thickness,
            walls=np.searchsorted(used, np.vstack([self.walls, *walls])),
            wall_chambers=np.arange(len(walls)).repeat([len(each) for each in walls])
            if walls
            else self.wall_chambers,
        )


def _cavities(nodes: np.ndarray, faces: np.ndarray) -> list[np.ndarray]:
    """The walls (W, 3) of each enclosed cavity, facing out of it. `faces` (F, 3) face out of the material."""
    labels = components(len(nodes), unique_edges(faces))[faces[:, 0]]
    surfaces = (faces[labels == label, ::-1] for label in np.unique(labels))
    return [each for each in surfaces if np.linalg.det(nodes[each] - nodes[each[0, 0]]).sum() > 0]


def _mesh_body(body: BodySpec, regions: list[Shape]) -> Mesh:
    """The elements of one body. A lattice gets layers of nodes on the planes of the `regions`."""
    source = body.source
    if isinstance(source, Shape):
        samples = np.random.default_rng(0).uniform(source.bounds[0], source.bounds[1], (10_000, 3))
        volume = np.ptp(source.bounds, axis=0).prod() * (source.distance(samples) < 0).mean()
        near = [
            each
            for each in regions
            if (each.bounds[0] <= source.bounds[1]).all() and (source.bounds[0] <= each.bounds[1]).all()
        ]
        return Mesh(*lattice_mesh(source, body.size or _default_size(volume), near), scale=1)
    if not body.thickness and source.cells.shape[1] == 3:
        corners = source.nodes[source.cells] - source.nodes.mean(0)
        source = source.filled(body.size or _default_size(abs(np.linalg.det(corners).sum()) / 6))
    source.require_no_flat_cell()
    return source


def _default_size(volume: float) -> float:
    """The element size in m for a solid of `volume` m^3."""
    return float(max(volume / _DEFAULT_CUBES, 1e-18) ** (1 / 3))

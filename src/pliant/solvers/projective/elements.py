"""An assembly's elements at rest, in the kernels' layout."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse

from pliant.geometry.graphs import edge_keys, outward_faces, unique_edges
from pliant.geometry.measures import edge_lengths, measures, unit
from pliant.kernels.lanes import WIDTH
from pliant.kernels.projective.arrays import BoneArrays, MeshArrays
from pliant.solvers.projective.assembly import Assembly


@dataclass(frozen=True, eq=False)
class RestElements:
    """What the solver needs of a scene's rest shape, whatever its material.

    Attributes:
        mesh: Without cables, which `StepEnergy` adds.
        volumes: (V + F,) m^3.
        spacing: Metres, the median edge length.
        flesh: The tetrahedra that can deform. The kernels get those, then the smoothing patches around the
            `patch_centres` (P,), and then cones over the chambers' walls.
        shape_gradients: 1/m, of the linear shape functions: (v, 4, 3) for flesh and (F, 3, 2) for triangles.
        hinges: (H, 2) adjacent triangles. Their stencils come before the fibres'.
        chamber_volumes: (C,) m^3.
        faces: (S, 3) of the surfaces: the solids', facing out, and then the triangles.
        wet_faces: Those of them that are no chamber's wall.
        displaced: (N,) m^3 of the hollow chambers, shared among their walls, for buoyancy.
    """

    mesh: MeshArrays
    skeleton: BoneArrays
    volumes: np.ndarray
    spacing: float
    flesh: np.ndarray
    patch_centres: np.ndarray
    shape_gradients: tuple[np.ndarray, np.ndarray]
    hinges: np.ndarray
    chamber_volumes: np.ndarray
    faces: np.ndarray
    wet_faces: np.ndarray
    displaced: np.ndarray


@lru_cache(maxsize=8)
def elements_of(assembly: Assembly) -> RestElements:
    rest, tets, triangles = assembly.rest, assembly.tetrahedra, assembly.triangles
    spacing = float(np.median(edge_lengths(rest, unique_edges(tets, triangles))))
    volumes, links = measures(rest, tets), assembly.links[tets]
    flesh = np.flatnonzero((links[:, 0] <= 0) | (links != links[:, :1]).any(1))
    shapes = np.linalg.inv((rest[tets[:, 1:]] - rest[tets[:, :1]]).mT)
    flat_shapes, smoothed = _flat_shapes(rest[triangles]), flesh if assembly.world.smoothing else flesh[:0]
    centres, *patches = _patches(tets[smoothed], volumes[smoothed], _shape_gradients(shapes[smoothed]))
    columns = len(rest) + len(assembly.parents) + np.arange(3 * len(centres) + 1)
    patch_rows = np.column_stack([np.full(len(centres), columns[-1]), columns[:-1].reshape(-1, 3)])

    # Signed volumes add up to a chamber's wherever the cones' tip is.
    chambers, walls = assembly.wall_chambers, assembly.walls
    cones = np.column_stack([walls[np.unique(chambers, return_index=True)[1], 0][chambers], walls])
    cone_volumes = np.linalg.det(rest[cones[:, 1:]] - rest[cones[:, :1]]) / 6
    members = np.append(tets[flesh], len(rest) + chambers)
    slots = np.append(np.arange(len(flesh)).repeat(4), len(flesh) + len(centres) + np.arange(len(cones)))
    shares = np.append(
        (volumes * assembly.keeps_volume / 4)[flesh].repeat(4), np.full(len(cones), spacing**3 / 6)
    )
    groups = sparse.csr_array(
        (shares, (members, slots)),
        (len(rest) + len(assembly.by_volume), len(flesh) + len(centres) + len(cones)),
    )

    hinges, hinge_rows, hinge_shapes = _hinges(rest, triangles)
    fibres = (_shape_gradients(shapes[assembly.fibre_tets]) @ unit(assembly.fibre_directions)[..., None])[
        ..., 0
    ]
    mesh = MeshArrays(
        tet_rows=in_blocks(np.vstack([tets[flesh], patch_rows, cones]).astype(np.uint32)),
        tet_shapes=in_blocks(
            np.vstack(
                [
                    shapes[flesh].reshape(-1, 9),
                    np.outer(np.repeat([1, 1 / spacing], [len(centres), len(cones)]), np.eye(3)),
                ]
            )
        ),
        triangle_rows=in_blocks(triangles.astype(np.uint32)),
        triangle_shapes=in_blocks(flat_shapes.reshape(-1, 4)),
        stencil_rows=np.vstack([hinge_rows, tets[assembly.fibre_tets]]).astype(np.uint32),
        stencil_shapes=np.vstack([hinge_shapes, np.pad(fibres, ((0, 0), (0, 1)))]),
        group_starts=groups.indptr.astype(np.uint32),
        group_tets=groups.indices.astype(np.uint32),
        group_shares=groups.data,
        patch_starts=patches[0].astype(np.uint32),
        patch_nodes=patches[1].astype(np.uint32),
        patch_shape_gradients=patches[2],
        cable_starts=np.zeros(1, np.int64),
        point_starts=np.zeros(1, np.uint32),
        point_nodes=np.zeros(0, np.uint32),
    )
    faces = np.vstack([outward_faces(tets), triangles])
    chamber_volumes = np.bincount(chambers, cone_volumes, len(assembly.by_volume))
    # A hollow chamber's walls are faces of the flesh, the other way round.
    is_dry, is_hollow = _contains_faces(faces[:, ::-1], walls), _contains_faces(walls, faces[:, ::-1])
    is_hollow = np.bincount(chambers, ~is_hollow, len(chamber_volumes)) == 0
    wall_shares = (is_hollow * chamber_volumes)[chambers] / np.bincount(chambers)[chambers] / 3
    return RestElements(
        mesh=mesh,
        skeleton=_skeleton(assembly),
        volumes=np.append(volumes, measures(rest, triangles) * assembly.thickness),
        spacing=spacing,
        flesh=flesh,
        patch_centres=centres,
        shape_gradients=(_shape_gradients(shapes[flesh]), _shape_gradients(flat_shapes)),
        hinges=hinges,
        chamber_volumes=chamber_volumes,
        faces=faces,
        wet_faces=faces[~is_dry],
        displaced=np.bincount(walls.ravel(), wall_shares.repeat(3), len(rest)),
    )


def _contains_faces(faces: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(F,) whether `others` have each of `faces` (F, 3), facing the same way."""
    slots = np.array([1 << 40, 1 << 20, 1])
    return np.isin(faces @ slots, [np.roll(others, turn, 1) @ slots for turn in range(3)])


def in_blocks(values: np.ndarray) -> np.ndarray:
    """(B, C, 8) from (E, C), filled up with zeros."""
    padded = np.pad(values, ((0, -len(values) % WIDTH), (0, 0)))
    return padded.reshape(-1, WIDTH, values.shape[1]).swapaxes(1, 2).copy()


def from_blocks(blocks: np.ndarray) -> np.ndarray:
    """The inverse of `in_blocks`, with the zeros that it added."""
    return blocks.swapaxes(1, 2).reshape(-1, blocks.shape[1])


def _shape_gradients(shapes: np.ndarray) -> np.ndarray:
    """The shape functions' gradients from inverse rest edges. The first corner's is minus their sum."""
    return np.concatenate([-shapes.sum(1, keepdims=True), shapes], 1)


def _patches(tets: np.ndarray, volumes: np.ndarray, shape_gradients: np.ndarray) -> tuple[np.ndarray, ...]:
    """The nodes of `tets`, and as in `MeshArrays` the mean of the `shape_gradients` (V, 4, 3) around each."""
    pairs, slots = np.unique(tets[:, :, None] << 32 | tets[:, None], return_inverse=True)
    shares = volumes[:, None] / np.bincount(tets.ravel(), volumes.repeat(4))[tets]
    means = np.zeros((len(pairs), 3))
    np.add.at(means, slots.ravel(), (shares[..., None, None] * shape_gradients[:, None]).reshape(-1, 3))
    centres, starts = np.unique(pairs >> 32, return_index=True)
    return centres, np.append(starts, len(pairs)), pairs & 0xFFFFFFFF, means


def _flat_shapes(corners: np.ndarray) -> np.ndarray:
    """(F, 2, 2) 1/m, the inverse of each triangle's edges in its own plane."""
    return (
        np.linalg.inv(np.linalg.qr((corners[:, 1:] - corners[:, :1]).mT, "r"))
        if len(corners)
        else np.empty((0, 2, 2))
    )


def _hinges(rest: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two triangles (H, 2) at each inner edge, their nodes (H, 4), and the stencils (H, 5).

    A stencil's squared length is the squared curvature times the hinge's area. For a flat rest shape this has
    the form of Bergou et al., "A Quadratic Bending Model for Inextensible Surfaces" (2006).
    """
    half_edges = triangles[:, [[0, 1, 2], [1, 2, 0], [2, 0, 1]]].reshape(-1, 3)
    keys = edge_keys(half_edges[:, :2])
    order = np.argsort(keys, kind="stable")
    sides = order[np.flatnonzero(np.diff(keys[order]) == 0)[:, None] + np.arange(2)]
    nodes = np.column_stack([half_edges[sides[:, 0]], half_edges[sides[:, 1], 2]])
    edge, wings = rest[nodes[:, 1]] - rest[nodes[:, 0]], rest[nodes[:, 2:]] - rest[nodes[:, :1]]
    length = np.linalg.norm(edge, axis=1, keepdims=True)
    along = (wings @ edge[..., None])[..., 0] / length**2
    heights = np.linalg.norm(wings - along[..., None] * edge[:, None], axis=-1)
    factors = np.column_stack([((along - 1) / heights).sum(1), (-along / heights).sum(1), 1 / heights])
    factors *= np.sqrt(2 * length / heights.sum(1, keepdims=True))
    rest_curvature = np.linalg.norm((factors[..., None] * rest[nodes]).sum(1), axis=1)
    return sides // 3, nodes, np.column_stack([factors, np.where(rest_curvature > 1e-6, rest_curvature, 0)])


def _skeleton(assembly: Assembly) -> BoneArrays:
    nodes, pivots = np.flatnonzero(assembly.links > 0), np.vstack([np.zeros(3), assembly.pivots])
    owners = assembly.links[nodes]
    offsets, arms = pivots[1:] - pivots[assembly.parents], assembly.rest[nodes] - pivots[owners]
    return BoneArrays(assembly.parents, assembly.turns, assembly.axes, offsets, nodes, owners, arms)

"""Skinning: moves Gaussians with a mesh of edges, triangles or tetrahedra.

Each Gaussian is bound once to barycentric coordinates b in one cell, with an offset o (m) from that point.
Let the columns of E0 and E be the cell's edge vectors from its first node, at rest and now. Its deformation
gradient minimises |F E0 - E|^2 + eps |F - R|^2:

    F = (E E0' + eps R) (E0 E0' + eps I)^-1

An edge or a triangle does not determine F across itself, so there the small eps makes F the cell's rotation
R. With x_k the cell's nodes, the Gaussian becomes

    centre     = sum_k b_k x_k + F_smooth o
    covariance = F covariance_0 F'

and its spherical harmonics rotate by R. F_smooth is F averaged onto the nodes by the cells' sizes, and
interpolated with b.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pliant.data.origin import local_origin
from pliant.geometry.measures import measures, nearest_rotations, unit
from pliant.geometry.registration.cells import BarycentricPoints, CellLocator
from pliant.kernels.projective.rotations import find_rotations
from pliant.kernels.splats.skinning import (
    average_onto_nodes,
    deform_covariances,
    move_centres,
    multiply_edges,
)
from pliant.splats.gaussians import Splats
from pliant.splats.harmonics import turned

# Nearest cells searched for each Gaussian: enough to find its own among several layers of a fold.
_CANDIDATES = 16
# eps over |E0|^2. Across a cell thinner than 1% of its size, a Gaussian rotates but does not stretch.
_REGULARISATION = 1e-4
# How strongly deformation counts against a rope's having rolled over. Lower, and a bending rope flips.
_ROLL_PRIOR_WEIGHT = 10.0
# The projector onto the vertical. Added to a cross-covariance, it favours rotations that keep z up.
_UP = np.diag([0.0, 0.0, 1.0])
# How far a reconstructed Gaussian may lie under its surface, as a fraction of its distance from the cameras.
_MAX_SINKING = 0.02
# Past this condition number, the closed form of a nearest rotation is no longer good to 1e-6.
_MAX_CONDITION = 1e5


def outer_anchors(
    centres: np.ndarray, faces: np.ndarray, pose: np.ndarray, camera_positions: np.ndarray
) -> np.ndarray:
    """(N, 3) m, the points at which to bind Gaussians: their `centres`, lifted to any layer just above.

    Reconstructed Gaussians lie a little under the surface, so in a fold the nearest layer is often a hidden
    one.

    Args:
        centres: (N, 3) m.
        faces: (F, 3) the mesh's triangles.
        pose: (P, 3) m, its nodes.
        camera_positions: (C, 3) m, from where the Gaussians were reconstructed.
    """
    cells = CellLocator(faces, pose)
    a, b, c = pose[cells.locate(centres, among=_CANDIDATES).nodes].swapaxes(0, 1)
    normals, to_cameras = unit(np.cross(b - a, c - a)), camera_positions[:, None] - centres
    # The normal on the cameras' side, or zero if there are cameras on both sides.
    outward = normals * np.trunc(np.sign((to_cameras * normals).sum(-1)).mean(0))[:, None]
    reach = _MAX_SINKING * np.linalg.norm(to_cameras, axis=-1).min(0)
    anchors = cells.locate(centres + reach[:, None] * outward, among=_CANDIDATES).on(pose)
    rise = ((anchors - centres) * outward).sum(1)
    sideways = np.linalg.norm(anchors - centres - rise[:, None] * outward, axis=1)
    return np.where(((rise < reach) & (sideways < reach / 4))[:, None], anchors, centres)


class Deformed(NamedTuple):
    """Gaussians' `centres` (N, 3) m and `covariances` (N, 3, 3) m^2, and cells' `rotations` (C, 3, 3)."""

    centres: np.ndarray
    covariances: np.ndarray
    rotations: np.ndarray


class Skinning:
    """Binds `splats` to a mesh, and moves them with it when called.

    A Gaussian follows only the cell that it is bound to, so layers that touch at rest can part. The moved
    centres and covariances carry no gradients.

    Args:
        splats: The N Gaussians, with the mesh at `rest`.
        cells: (C, 2, 3 or 4) node indices.
        rest: (P, 3) m.
        anchors: (N, 3) m. Each Gaussian is bound to the cell nearest this point, by default its centre.

    Attributes:
        places: The cell and the barycentric coordinates of each Gaussian.
    """

    def __init__(
        self, splats: Splats, cells: np.ndarray, rest: np.ndarray, anchors: np.ndarray | None = None
    ) -> None:
        self.splats, self._cells, self._rest = splats, cells, rest
        self._covariances = np.ascontiguousarray(splats.covariances.numpy(force=True))
        centres = splats.centres.double().numpy(force=True)
        self.places: BarycentricPoints = CellLocator(cells, rest).locate(
            centres if anchors is None else anchors, among=_CANDIDATES
        )
        self._offsets = centres - self.places.on(rest)
        index_of_cell = {tuple(corners): index for index, corners in enumerate(cells.tolist())}
        self._cell_indices = np.array(
            [index_of_cell[tuple(nodes)] for nodes in self.places.nodes.tolist()], np.int64
        )
        self._rest_edges = rest[cells[:, 1:]] - rest[cells[:, :1]]
        self._eps = _REGULARISATION * np.square(self._rest_edges).sum((1, 2))[:, None, None] + 1e-24
        self._inverses = np.linalg.inv(self._rest_edges.mT @ self._rest_edges + self._eps * np.eye(3))
        sizes = (measures(rest, cells) + 1e-30)[:, None].repeat(cells.shape[1], 1)
        self._shares = sizes / np.bincount(cells.ravel(), sizes.ravel())[cells]

    def __call__(self, pose: np.ndarray, rotations: np.ndarray | None = None) -> Splats:
        """The Gaussians with the nodes at `pose` (P, 3) m.

        `rotations` (C, 3, 3) are the cells' R, from `rolling`. By default they are estimated from
        `pose` alone.
        """
        centres, covariances, rotations = self.deformed(pose, rotations)
        parts = centres, covariances, self.splats.opacities, self.harmonics(rotations)
        dtype = torch.float64 if local_origin(pose).any() else self.splats.centres.dtype
        return Splats(
            *(torch.as_tensor(each, dtype=dtype, device=self.splats.centres.device) for each in parts)
        )

    def deformed(self, pose: np.ndarray, rotations: np.ndarray | None = None) -> Deformed:
        """As a call, but only their geometry, as plain arrays."""
        pose = np.ascontiguousarray(pose, np.float64)
        products = self._edge_products(pose)
        rotations = self._rotations(pose, products) if rotations is None else rotations
        gradients = (products + self._eps * rotations) @ self._inverses
        # With each cell's own F, the offsets would open a gap at every bend.
        node_gradients = np.zeros((len(pose), 3, 3))
        average_onto_nodes(self._cells, self._shares, gradients, node_gradients)
        centres, covariances = np.empty(self._offsets.shape), np.empty_like(self._covariances)
        move_centres(*self.places, self._offsets, pose, node_gradients, centres)
        deform_covariances(self._cell_indices, self._covariances, gradients, covariances)
        return Deformed(centres, covariances, rotations)

    def harmonics(self, rotations: np.ndarray) -> Tensor:
        """(N, K, 3) the Gaussians' spherical harmonics, under their cells' `rotations` (C, 3, 3)."""
        own = self.splats.harmonics
        return turned(own, own.new_tensor(rotations[self._cell_indices])) if self.splats.degree else own

    def rolling(self, path: np.ndarray) -> np.ndarray:
        """(T, C, 3, 3) the cells' rotations along `path` (T, P, 3) m.

        An edge's roll about itself cannot be observed, so each frame takes the least roll from the frame
        before, beyond the object's rigid motion.
        """
        path = path.astype(np.float64)
        rotations = [self._rotations(path[0], self._edge_products(path[0]))]
        for before, now in pairwise(path):
            expected = _global_rotation(before, now, np.eye(3)) @ rotations[-1]
            rotations.append(_kabsch(self._edge_products(now) + self._eps * expected))
        return np.array(rotations)

    def _rotations(self, pose: np.ndarray, products: np.ndarray) -> np.ndarray:
        """(C, 3, 3) each cell's R: the rotation nearest to its `products` E E0', with a prior on roll."""
        # An edge does not determine its roll, so it keeps up the same side as the whole object.
        rigid = _global_rotation(self._rest, pose, _UP + 0.01 * np.eye(3))
        return _kabsch(products + self._eps * (rigid @ (_UP + 0.3 * np.eye(3))))

    def _edge_products(self, pose: np.ndarray) -> np.ndarray:
        """(C, 3, 3) m^2, E E0' for the nodes at `pose` (P, 3) m."""
        if pose.shape != self._rest.shape:  # The kernels check no bounds.
            raise ValueError(f"the pose has the shape {pose.shape}, and the mesh {self._rest.shape}")
        products = np.zeros((len(self._cells), 3, 3))
        multiply_edges(self._cells, pose, self._rest_edges, products)
        return products


def _kabsch(matrices: np.ndarray) -> np.ndarray:
    """As `nearest_rotations` of (..., 3, 3), with its slow SVD only where a closed form would be inexact."""
    flat = np.ascontiguousarray(matrices, np.float64).reshape(-1, 3, 3)
    rotations, conditions = np.empty_like(flat), np.empty(len(flat))
    find_rotations(flat.reshape(-1, 9), rotations.reshape(-1, 9), conditions)
    if (is_inexact := conditions > _MAX_CONDITION).any():
        rotations[is_inexact] = nearest_rotations(flat[is_inexact])
    return rotations.reshape(matrices.shape)


def _global_rotation(before: np.ndarray, now: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """(3, 3) the best rigid rotation from `before` to `now`, both (P, 3) m.

    It is exact for a rigid motion. The more the shape has deformed, the more it leans to the `prior` (3, 3).
    """
    before, now = before - before.mean(0), now - now.mean(0)
    deformation = np.linalg.norm(before @ _kabsch(now.T @ before).T - now)
    size = np.linalg.norm(before)
    return _kabsch(now.T @ before + size * (_ROLL_PRIOR_WEIGHT * deformation + 1e-9 * size) * prior)

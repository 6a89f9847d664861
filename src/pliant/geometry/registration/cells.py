"""Barycentric coordinates of points on a mesh of edges, triangles or tetrahedra."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

# How many cells, nearest by centroid, are tested for each point. More are slower but safer on long cells.
_CANDIDATES = 5


class BarycentricPoints(NamedTuple):
    """n points in barycentric form: point i is the sum over k of weights[i, k] * x[nodes[i, k]]."""

    nodes: np.ndarray
    weights: np.ndarray

    @classmethod
    def at(cls, nodes: np.ndarray) -> "BarycentricPoints":
        """The points that coincide with `nodes` (n,)."""
        return cls(nodes[:, None], np.ones((len(nodes), 1)))

    def on(self, pose: np.ndarray) -> np.ndarray:
        """(..., n, 3) m, the points' positions when the nodes are at `pose` (..., P, 3) m."""
        return np.einsum("...nki,nk->...ni", pose[..., self.nodes, :], self.weights)

    def select(self, which: np.ndarray) -> "BarycentricPoints":
        return BarycentricPoints(self.nodes[which], self.weights[which])

    def matrix(self, count: int) -> sparse.csr_array:
        """(n, count) the sparse matrix that maps the positions of `count` nodes to those of the points."""
        starts = np.arange(len(self.nodes) + 1) * self.nodes.shape[1]
        return sparse.csr_array((self.weights.ravel(), self.nodes.ravel(), starts), (len(self.nodes), count))


class CellLocator:
    """Closest-point queries on `cells` (C, 2, 3 or 4) between nodes at `pose` (P, 3) m."""

    def __init__(self, cells: np.ndarray, pose: np.ndarray) -> None:
        self._cells, self._corners = cells, pose[cells]
        self._tree = KDTree(self._corners.mean(1))
        sides = self._corners[:, 1:] - self._corners[:, :1]
        gram = sides @ sides.mT
        regulariser = (1e-9 * np.trace(gram, axis1=1, axis2=2) + 1e-24)[:, None, None]
        self._dual_basis = np.linalg.solve(gram + regulariser * np.eye(sides.shape[1]), sides)

    def locate(
        self, points: np.ndarray, *, extrapolate: bool = False, among: int = _CANDIDATES
    ) -> BarycentricPoints:
        """The points on the mesh nearest to `points` (n, 3) m, searching `among` so many cells for each.

        Outside a cell the weights are clamped, which gives nearly the closest point. With `extrapolate` they
        extrapolate instead, within [-1, 2].
        """
        near = self._tree.query(points, range(1, min(among, len(self._cells)) + 1))[1]
        corners = self._corners[near]
        coordinates = np.einsum("ncki,nci->nck", self._dual_basis[near], points[:, None] - corners[:, :, 0])
        unclamped = np.concatenate([1 - coordinates.sum(-1, keepdims=True), coordinates], -1)
        clamped = (
            _clamp_to_triangles(points[:, None], corners, unclamped)
            if unclamped.shape[-1] == 3
            else unclamped.clip(0)
        )
        clamped /= clamped.sum(-1, keepdims=True)
        residuals = np.einsum("nck,ncki->nci", clamped, corners) - points[:, None]
        best = np.arange(len(points)), np.einsum("nci,nci->nc", residuals, residuals).argmin(1)
        weights = clamped[best]
        if extrapolate:
            # Shorten the whole step, since weights that are clipped one by one may sum to zero.
            step = unclamped[best] - weights
            weights = weights + step / (step / (np.where(step > 0, 2, -1) - weights)).max(1).clip(1)[:, None]
        return BarycentricPoints(self._cells[near[best]], weights)


def _clamp_to_triangles(points: np.ndarray, corners: np.ndarray, unclamped: np.ndarray) -> np.ndarray:
    """Barycentric weights (..., 3), with an outside point projected onto the side that it is most beyond."""
    weights, outside = unclamped.copy(), np.nonzero(unclamped.min(-1) < 0)
    opposite = unclamped[outside].argmin(-1)
    first, second = ((*outside, (opposite + step) % 3) for step in (1, 2))
    side, arm = corners[second] - corners[first], points[outside[0], 0] - corners[first]
    fraction = ((side * arm).sum(-1) / ((side * side).sum(-1) + 1e-24)).clip(0, 1)
    weights[outside] = 0.0
    weights[first], weights[second] = 1 - fraction, fraction
    return weights

"""Expresses a stress within a mesh as axial forces between its nodes.

A tendon can only sum lengths. Unlike fixed nodal forces, its forces turn with the body, and never give it a
net force or torque. Each function returns pairs of nodes (E, 2) and their weights c (E,) in m^2, such that a
stress s in Pa does the work s sum_e c_e dl_e when the lengths l change from rest.
"""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial import Delaunay, KDTree

from pliant.geometry.graphs import unique_edges
from pliant.geometry.measures import edge_lengths, unit

_EDGES = np.array(list(combinations(range(4), 2)))
# A strut may join a node to so many of its nearest, or to its neighbours across the chamber.
_NEIGHBOURS = 40


def volume_gradient(rest: np.ndarray, walls: np.ndarray) -> np.ndarray:
    """(N, 3) m^2, of the volume within the `walls` (W, 3). A corner has a third of a wall's area."""
    corners, gradient = rest[walls], np.zeros_like(rest)
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
    np.add.at(gradient, walls, areas[:, None] / 3)
    return gradient


def lengthening(rest: np.ndarray, pairs: np.ndarray) -> sparse.csr_array:
    """(E, 3 N) the derivatives of the distances between `pairs` (E, 2) by the nodes."""
    directions = unit(rest[pairs[:, 1]] - rest[pairs[:, 0]])
    entries = np.hstack([-directions, directions]).ravel(), (3 * pairs[..., None] + np.arange(3)).ravel()
    return sparse.csr_array((*entries, 6 * np.arange(len(pairs) + 1)), (len(pairs), rest.size))


def chamber_struts(rest: np.ndarray, walls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Struts for which sum c dl is the change of the volume within the `walls` (W, 3).

    A tendon's weights must be positive, so they solve the linear programme

        minimise sum c l^3 + penalty |r|_1,    B^T c + r = grad V,    c >= 0,

    with B = dl/dx. It prefers short struts, since a long one would cut the corner when the chamber bends.
    """
    nodes = np.unique(walls)
    size = np.linalg.norm(np.ptp(rest[nodes], axis=0))
    points = (rest[nodes] - rest[nodes].mean(0)) / size
    nearest = KDTree(points).query(points, min(_NEIGHBOURS + 1, len(nodes)))[1][:, 1:]
    near = np.column_stack([np.arange(len(nodes)).repeat(nearest.shape[1]), nearest.ravel()])
    pairs = np.unique(np.sort(np.vstack([near, unique_edges(Delaunay(points).simplices)]), axis=1), axis=0)
    gradient, identity = volume_gradient(rest, walls)[nodes].ravel(), sparse.eye_array(points.size)
    scale = np.abs(gradient).max()
    solution = linprog(
        np.append(edge_lengths(points, pairs) ** 3, np.full(2 * points.size, 10.0)),
        A_eq=sparse.hstack([lengthening(points, pairs).T, identity, -identity]),
        b_eq=gradient / scale,
    ).x[: len(pairs)]
    return nodes[pairs[solution > 1e-6]], scale * solution[solution > 1e-6]


def fibre_struts(rest: np.ndarray, tets: np.ndarray, fibres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges of `tets` (M, 4), with the signed weights of a stress along their `fibres` (M, 3).

    A fibre's squared length is its share of muscle. With the shape functions' gradients g, the stress d d^T
    in a tetrahedron of volume V is that of the tensions c_ij = -V (g_i . d) (g_j . d) l_ij.
    """
    edges = (rest[tets[:, 1:]] - rest[tets[:, :1]]).mT
    along = np.linalg.solve(edges, fibres[..., None])[..., 0]
    along = np.column_stack([-along.sum(1), along])
    per_length = -np.linalg.det(edges)[:, None] / 6 * along[:, _EDGES].prod(2)
    pairs, slots = np.unique(np.sort(tets[:, _EDGES].reshape(-1, 2), axis=1), axis=0, return_inverse=True)
    return pairs, np.bincount(slots.ravel(), per_length.ravel()) * edge_lengths(rest, pairs)

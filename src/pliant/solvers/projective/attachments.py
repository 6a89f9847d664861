"""Points embedded in a mesh, as weighted sums of its nodes."""

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import KDTree

from pliant.errors import InputError

# Nodes that a point is interpolated from. More give a smoother and less local embedding.
_NEAREST = 20
# A share of the nodes' extent. Along a thinner direction, such as a cloth's normal, an offset is dropped.
_FLAT = 1e-3


def embedding_weights(
    rest: np.ndarray, bodies: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes (K, k) of the body nearest to each of `points` (K, 3) m, and weights (K, k) that give the point.

    The weights are those of linear moving least squares, so a point off the surface rotates with the mesh.
    """
    return embedding_with_slopes(rest, bodies, points)[:2]


def embedding_with_slopes(
    rest: np.ndarray, bodies: np.ndarray, points: np.ndarray, in_body: int = -1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `embedding_weights`, but `in_body` if that is given, with the weights' gradients (K, k, 3) 1/m."""
    # A fourth coordinate separates the bodies, so that all neighbours are of one body.
    body = bodies[KDTree(rest).query(points)[1]] if in_body < 0 else np.full(len(points), in_body)
    body_offset = 1e3 * np.ptp(np.vstack([rest, points]))
    distances, nodes = KDTree(np.column_stack([rest, body_offset * bodies])).query(
        np.column_stack([points, body_offset * body]), min(_NEAREST, len(rest))
    )
    distances = np.where(distances < body_offset, distances, np.inf)
    scale = (
        np.median(np.where(distances < body_offset, distances, 0), axis=1, keepdims=True) + distances[:, :1]
    )
    kernel = 1 / (distances**2 + (0.02 * scale) ** 2 + 1e-24) ** 2
    kernel /= kernel.sum(1, keepdims=True)
    centres = (kernel[:, None] @ rest[nodes])[:, 0]
    arms = rest[nodes] - centres[:, None]
    inverse = np.linalg.pinv((kernel[..., None] * arms).mT @ arms, rcond=_FLAT**2, hermitian=True)
    weights = kernel * (1 + (arms @ inverse @ (points - centres)[..., None])[..., 0])
    return nodes, weights, kernel[..., None] * (arms @ inverse)


def mass_shares(rest: np.ndarray, bodies: np.ndarray, point: np.ndarray) -> np.ndarray:
    """(N,) the nodes' shares of a mass at `point` (3,) m, by non-negative least squares.

    Their centre of mass is the point, or for a point outside the body, a point on its surface.
    """
    (nodes,), _ = embedding_weights(rest, bodies, point[None])
    nodes = nodes[bodies[nodes] == bodies[nodes[0]]]
    offsets = rest[nodes] - point
    if (gap := np.linalg.norm(offsets[0])) > np.ptp(rest, axis=0).max():
        raise InputError(f"It is {gap:.3g} m from the nearest body.")
    offsets /= np.abs(offsets).max()
    # The last rows spread it, since all on one node would pull that node out.
    rows = np.vstack([offsets.T, np.full(len(nodes), 10.0), 0.03 * np.eye(len(nodes))])
    shares = np.zeros(len(rest))
    shares[nodes] = nnls(rows, 10.0 * np.eye(len(rows))[3])[0]
    return shares / shares.sum()

"""Moves a simulated mesh onto the images, so that the tracked points are measurements and not a simulation.

In each frame the displacements d (P, 3) of the nodes minimise the linearised image residuals, plus

    sum_edges (a |d_i - d_j|^2 + b (e . (d_i - d_j))^2) + sum_nodes (c |d - d_before|^2 + h d_z^2),

where e is an edge's direction. So the correction is smooth, keeps lengths, and changes slowly. h is large
near the table, where the height is known.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import solve

from pliant.data.camera import Camera
from pliant.geometry.graphs import incidence
from pliant.geometry.measures import unit
from pliant.geometry.registration.cells import BarycentricPoints
from pliant.perception.silhouette import nearest_cells, projected
from pliant.tracking.color.least_squares import robust_weights
from pliant.tracking.color.objective import MeshObjective

# a, b, c and h, relative to the weight of a residual of 1 cm.
_SMOOTHNESS, _LENGTHS, _INERTIA, _ON_TABLE = 0.15, 3.0, 0.08, 30.0
# Metres above the table over which h falls by a factor of e.
_NEAR_TABLE = 0.015
# The share of a correction that is forgotten in each frame, unless the images ask for it again.
_DECAY = 0.03
# Pixels by which the mesh may miss the outline, since it is coarser.
_TOLERANCE = 1.0
_ITERATIONS = 2


def corrected(objective: MeshObjective, frames: range, path: np.ndarray, ground: float) -> np.ndarray:
    """`path` (F, P, 3) m of the nodes in those `frames`, corrected. The first frame stays as it is."""
    edges, count = objective.structure.edges, path.shape[1]
    differences = sparse.kron(incidence(count, edges), sparse.eye_array(3), "csr")
    smoothness, change, result = _SMOOTHNESS * (differences.T @ differences), np.zeros(3 * count), path.copy()
    objective.attach(frames[0], path[0])
    for frame, pose in zip(frames[1:], result[1:], strict=True):
        sides = BarycentricPoints(edges, np.tile([-1.0, 1.0], (len(edges), 1)))
        stretch = _rows(sides, unit(sides.on(pose)), count)
        heights = _ON_TABLE * np.exp(-(pose[:, 2] - ground).clip(0) / _NEAR_TABLE)
        diagonal = _INERTIA + np.outer(heights, [0, 0, 1]).ravel()
        prior = smoothness + _LENGTHS * (stretch.T @ stretch) + sparse.diags_array(diagonal)
        pull = _INERTIA * (1 - _DECAY) * change
        for _ in range(_ITERATIONS):
            jacobian, residuals = _linearised(objective, frame, pose + change.reshape(-1, 3))
            weighted = jacobian.T * (0.01 * robust_weights(residuals))
            system = (prior + weighted @ jacobian).toarray()
            change = solve(
                system, pull + weighted @ (jacobian @ change - residuals), assume_a="pos", check_finite=False
            )
        pose += change.reshape(-1, 3)
        objective.attach(frame, pose)
    return result


def _linearised(
    objective: MeshObjective, frame: int, pose: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """The Jacobian (M, 3 P) and the values (M,) m of the residuals that are not zero at `pose` (P, 3) m."""
    rows, values = [], []
    for index, (silhouette, width) in enumerate(
        zip(objective.evidence.silhouettes(frame), objective.pixel_widths, strict=True)
    ):
        nodes, radius = projected(silhouette.camera, pose), objective.radius / width
        outside = silhouette.distances(nodes[:, :2]) + radius - _TOLERANCE
        beyond = np.flatnonzero(outside > 0)
        gaps, *nearest = (
            each[0] for each in nearest_cells(nodes[None], objective.structure.skin, silhouette.samples)
        )
        is_bare = gaps > radius + _TOLERANCE
        short = BarycentricPoints(*nearest).select(is_bare)
        tracks = objective.tracks(frame, index)
        misses = tracks.places.on(nodes[:, :2]) - tracks.pixels
        # Each term is some places on the mesh, the directions in which they are off, and by how many pixels.
        for places, directions, pixels in (
            (BarycentricPoints.at(beyond), silhouette.normals(nodes[beyond, :2]), outside[beyond]),
            (
                short,
                unit(short.on(nodes[:, :2]) - silhouette.samples[is_bare]),
                gaps[is_bare] - radius - _TOLERANCE,
            ),
            *((tracks.places, np.tile(axis, (len(misses), 1)), misses @ axis) for axis in np.eye(2)),
        ):
            gradients = width * np.einsum(
                "ni,nij->nj", directions, _pixel_jacobians(silhouette.camera, places.on(pose))
            )
            rows.append(_rows(places, gradients, len(pose)))
            values.append(width * pixels)
    return sparse.vstack(rows, "csr"), np.concatenate(values)


def _pixel_jacobians(camera: Camera, points: np.ndarray) -> np.ndarray:
    """(n, 2, 3) pixels per metre, at `points` (n, 3) m."""
    moved = projected(camera, points[:, None] + 1e-4 * np.eye(4, 3))[..., :2]
    return (moved[:, :3] - moved[:, 3:]).mT / 1e-4


def _rows(places: BarycentricPoints, directions: np.ndarray, count: int) -> sparse.csr_array:
    """(n, 3 count), from the nodes' displacements to those of the `places` along `directions` (n, 3)."""
    values = places.weights[..., None] * directions[:, None]
    columns = 3 * places.nodes[..., None] + np.arange(3)
    starts = 3 * places.nodes.shape[1] * np.arange(len(values) + 1)
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), 3 * count))

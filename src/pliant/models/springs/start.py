"""The nodes' positions and velocities, and the scene's heading, from observed frames."""

import numpy as np

from pliant.models.batch import Observation
from pliant.physics.structure import Structure, complete_nodes, nodes_from_points


def estimate_motion(structure: Structure, seen: Observation) -> tuple[np.ndarray, np.ndarray]:
    """Positions (B, P, 3) m and velocities (B, P, 3) m/s at the last frame."""
    nodes = nodes_from_points(structure, seen.points)
    if nodes.shape[1] > 1:
        velocities = (nodes[:, -1] - nodes[:, -2]) / -seen.time[:, -2, None, None]
    else:
        velocities = np.zeros_like(nodes[:, -1])
    positions = nodes[:, -1].copy()
    for b in np.flatnonzero(np.isnan(velocities).any((1, 2)) | np.isnan(positions).any((1, 2))):
        for k in range(nodes.shape[1] - 1, -1, -1):
            if np.isnan(positions[b]).all():
                positions[b] = nodes[b, k]
        positions[b] = complete_nodes(structure, positions[b])
    return positions, np.nan_to_num(velocities)


def estimate_heading(reference: np.ndarray, positions: np.ndarray, driven: np.ndarray) -> np.ndarray:
    """(B, 4) the turn about z that best takes the `reference` (P, 3) m to `positions` (B, P, 3) m.

    The `driven` nodes stand for the rig, so they decide, and the others only break a tie.
    """
    weights = np.full(len(reference), 1e-3)
    weights[driven] = 1.0
    old, new = (points[..., 0] + 1j * points[..., 1] for points in (reference, positions))
    old = old - old @ weights / weights.sum()
    half = np.angle(new @ (weights * old.conj())) / 2
    heading = np.zeros((len(half), 4))
    heading[:, 0], heading[:, 3] = np.cos(half), np.sin(half)
    return heading

"""A quick estimate of an object's shape after a part of it is moved, with no simulation."""

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from pliant.geometry.graphs import adjacency
from pliant.geometry.measures import edge_lengths, unit
from pliant.planning.object_geometry import ObjectGeometry

_SUBSTEPS, _ITERATIONS = 20, 25
# The neighbours that each particle is linked to, in a model with no mesh.
_NEIGHBOURS = 8


def dragged(
    geometry: ObjectGeometry, pose: np.ndarray, targets: np.ndarray, floor: float | None
) -> np.ndarray:
    """(P, 3) m, the `pose` (P, 3) m with its free particles pulled along by those that have `targets`.

    This is position-based dynamics without inertia: each link keeps its length, and each particle stays
    within its geodesic distance of the nearest moved one (long-range attachments; Kim et al., 2012).

    Args:
        targets: (P, 3) m, and NaN for a free particle.
        floor: The height in m at which particles rest, if there is a table.
    """
    is_moved = np.isfinite(targets).all(1)
    if is_moved.all():
        return targets
    if (
        geometry.kind == "rope"
        and (straight := _continued(geometry.arc_length, targets, is_moved)) is not None
    ):
        return straight
    links = _links(geometry)
    lengths = edge_lengths(pose, links).clip(1e-9)
    reach, _, leader = csgraph.dijkstra(
        adjacency(len(pose), links, lengths),
        directed=False,
        indices=np.flatnonzero(is_moved),
        min_only=True,
        return_predecessors=True,
    )
    leader = np.where(leader < 0, np.arange(len(pose)), leader)
    degree = np.bincount(links.ravel(), minlength=len(pose)).clip(1)[:, None]
    # What does not hang from a moved particle falls back to its height, or to the table if that came down.
    lowest = pose[:, 2] + min(0.0, (targets - pose)[is_moved, 2].min())
    lowest = lowest if floor is None else lowest.clip(min=min(floor, pose[:, 2].min()))
    fall = 0 if geometry.kind == "solid" else 0.02 * geometry.size
    found = pose.copy()
    for share in np.linspace(0, 1, _SUBSTEPS + 1)[1:]:
        found[:, 2] = np.maximum(found[:, 2] - fall, lowest)
        for _ in range(_ITERATIONS):
            found[is_moved] = (pose + share * (targets - pose))[is_moved]
            tethers = found - found[leader]
            found -= unit(tethers) * (np.linalg.norm(tethers, axis=1) - reach).clip(0)[:, None]
            spans = found[links[:, 1]] - found[links[:, 0]]
            excess, change = spans - unit(spans) * lengths[:, None], np.zeros_like(found)
            np.add.at(change, links[:, 0], excess)
            np.add.at(change, links[:, 1], -excess)
            found += 0.8 * change / degree
            found[:, 2] = np.maximum(found[:, 2], lowest)
    return np.where(is_moved[:, None], targets, found)


def _continued(arc_length: np.ndarray, targets: np.ndarray, is_moved: np.ndarray) -> np.ndarray | None:
    """(P, 3) m, a rope that runs on straight from a long, straight stretch of `targets`, if it has one."""
    along = arc_length[is_moved]
    if is_moved.mean() < 0.4 or len(along) < 3:
        return None
    slope, offset = np.polyfit(along, targets[is_moved] - targets[is_moved][0], 1)
    line = targets[is_moved][0] + offset + np.outer(arc_length, slope)
    return line if np.abs(line - targets)[is_moved].max() < 1e-3 * np.ptp(along) else None


def _links(geometry: ObjectGeometry) -> np.ndarray:
    """(E, 2) pairs of neighbouring particles."""
    if not geometry.embedding:
        return geometry.structure.edges
    nearest = KDTree(geometry.rest).query(geometry.rest, min(_NEIGHBOURS + 1, len(geometry.rest)))[1]
    pairs = np.stack(np.broadcast_arrays(nearest[:, :1], nearest[:, 1:]), -1).reshape(-1, 2)
    return np.unique(np.sort(pairs), axis=0)

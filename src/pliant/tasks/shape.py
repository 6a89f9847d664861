"""The object of a task, laid out on the table in a standard pose."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.transform import Rotation

from pliant.geometry.graphs import adjacency, unique_edges
from pliant.geometry.measures import edge_lengths
from pliant.geometry.registration.cells import BarycentricPoints
from pliant.geometry.structure import Kind

# Metres between the samples of the surface, which is less than any pad is wide, and the most along an edge.
_SAMPLE_SPACING, _MAX_DIVISIONS = 0.005, 12


@dataclass(frozen=True, eq=False)
class ObjectShape:
    """A rope, a cloth or a solid of P nodes.

    Attributes:
        kind: Which of them.
        skin: (C, 2 or 3) the edges of a rope, or else the triangles of the surface.
        flat: (P, 3) m, the nodes as it lies on a table at z = 0, centred, with its longer side along x.
        radius: Metres from the nodes to the surface.
        arc_length: (P,) m along a rope from one end. None unless it is a single strand.
    """

    kind: Kind
    skin: np.ndarray
    flat: np.ndarray
    radius: float
    arc_length: np.ndarray | None

    @classmethod
    def of(cls, kind: Kind, skin: np.ndarray, nodes: np.ndarray, radius: float) -> Self:
        """From `nodes` (P, 3) m: a cloth's when spread out, and otherwise as the object has lain."""
        arc_length, nodes = _arc_length(skin, nodes) if kind == "rope" else None, nodes - nodes.mean(0)
        if arc_length is not None:
            nodes = np.outer(arc_length, [1, 0, 0])
        elif kind != "solid":
            normal = np.linalg.eigh(nodes.T @ nodes)[1][:, 0]
            nodes = Rotation.align_vectors([0, 0, 1], normal * (1 if normal[2] > 0 else -1))[0].apply(nodes)
        _, sides, degrees = cv2.minAreaRect(nodes[:, :2].astype(np.float32))
        yaw = (degrees + 90 * (sides[1] > sides[0]) + 90) % 180 - 90
        nodes = Rotation.from_euler("z", -yaw, degrees=True).apply(nodes)
        low, high = nodes.min(0), nodes.max(0)
        return cls(kind, skin, nodes - np.append((low + high)[:2] / 2, low[2] - radius), radius, arc_length)

    @property
    def size(self) -> float:
        """Metres, its longest side."""
        return float(np.ptp(self.flat, axis=0).max())

    def surface(self, nodes: np.ndarray) -> np.ndarray:
        """(n, 3) m, close samples of the skin with the `nodes` (P, 3) m."""
        return self._samples @ nodes

    @cached_property
    def _samples(self) -> sparse.csr_array:
        longest = edge_lengths(self.flat, unique_edges(self.skin)).max()
        count, corners = int(np.clip(longest // _SAMPLE_SPACING + 1, 1, _MAX_DIVISIONS)), self.skin.shape[1]
        weights = (
            np.array([each for each in np.ndindex(*[count + 1] * corners) if sum(each) == count]) / count
        )
        places = BarycentricPoints(self.skin.repeat(len(weights), 0), np.tile(weights, (len(self.skin), 1)))
        return places.matrix(len(self.flat))


def _arc_length(edges: np.ndarray, nodes: np.ndarray) -> np.ndarray | None:
    degrees = np.bincount(edges.ravel(), minlength=len(nodes))
    if degrees.max() > 2 or (degrees == 1).sum() != 2 or len(edges) != len(nodes) - 1:
        return None
    graph = adjacency(len(nodes), edges, edge_lengths(nodes, edges))
    return csgraph.dijkstra(graph, indices=int(degrees.argmin()))

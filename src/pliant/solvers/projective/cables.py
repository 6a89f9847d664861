"""A scene's tendons and the fibre rings around its chambers, as polylines through its mesh."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse

from pliant.geometry.graphs import unique_edges
from pliant.geometry.measures import edge_lengths, unit
from pliant.geometry.sampling import interpolation_weights
from pliant.solvers.projective.assembly import Assembly
from pliant.solvers.projective.attachments import embedding_with_slopes

# Rings per edge length. With fewer, a layer of nodes could bulge out between two.
_RINGS_PER_EDGE = 2
_MAX_TENDON_POINTS = 2000


@dataclass(frozen=True, eq=False)
class Cables:
    """Z tendons with q points, and then R rings.

    Attributes:
        starts: (Z + R + 1,) into the points.
        points: (points, N) their weights on the nodes. A tendon's points each have k, which come first.
        slopes: (q, k, 3) 1/m, how those change as the point moves through the material.
        along_routes: (q, Q) the tendons' points from their waypoints.
        ring_chambers: (R,), and `ring_widths` (R,) m of wall that each ring stands for.
        ring_lengthening: (R, 3 N) the derivatives of the rings' lengths by the nodes, at rest.
    """

    starts: np.ndarray
    points: sparse.csr_array
    slopes: np.ndarray
    along_routes: np.ndarray
    ring_chambers: np.ndarray
    ring_widths: np.ndarray
    ring_lengthening: sparse.csr_array


@lru_cache(maxsize=8)
def cables_of(assembly: Assembly) -> Cables:
    rest, tendons = assembly.rest, range(len(assembly.tendon_controls))
    spacing = float(np.median(edge_lengths(rest, unique_edges(assembly.tetrahedra, assembly.triangles))))
    guides = [_guides(assembly, tendon, spacing) for tendon in tendons]
    parts, slopes = [], []
    for guide, body in zip(guides, assembly.tendon_bodies, strict=True):
        nodes, weights, slope = embedding_with_slopes(rest, assembly.bodies, guide @ assembly.routes, body)
        parts.append(_weight_matrix(nodes, weights, len(rest)))
        slopes.append(slope)
    wound = [
        (chamber, *each)
        for chamber in np.flatnonzero(assembly.reinforcement).tolist()
        for each in _rings(assembly, chamber, spacing)
    ]
    rings = [ring for _, ring, _ in wound]
    gradients = [sparse.csr_array(length_gradient(each, rest).reshape(1, -1)) for each in rings]
    none = sparse.csr_array((0, len(rest)))
    return Cables(
        starts=np.cumsum([0, *(each.shape[0] for each in parts + rings)]),
        points=sparse.vstack([none, *parts, *rings], "csr"),
        slopes=np.concatenate(slopes) if slopes else np.empty((0, 0, 3)),
        along_routes=np.vstack([np.empty((0, len(assembly.routes))), *guides]),
        ring_chambers=np.array([chamber for chamber, _, _ in wound], np.int64),
        ring_widths=np.array([width for _, _, width in wound]),
        ring_lengthening=sparse.vstack([sparse.csr_array((0, rest.size)), *gradients], "csr"),
    )


def _guides(assembly: Assembly, tendon: int, spacing: float) -> np.ndarray:
    """(q, Q) the points that guide a tendon, about one in each element, from all waypoints."""
    waypoints = np.flatnonzero(assembly.route_tendons == tendon)
    lengths = np.linalg.norm(np.diff(assembly.routes[waypoints], axis=0), axis=1)
    counts = np.ceil(lengths / max(spacing, lengths.sum() / _MAX_TENDON_POINTS)).astype(int)
    places = np.concatenate(
        [*(index + np.arange(count) / count for index, count in enumerate(counts)), [len(counts)]]
    )
    guides = np.zeros((len(places), len(assembly.routes)))
    guides[:, waypoints] = interpolation_weights(places, np.arange(len(waypoints)))
    return guides


def _weight_matrix(nodes: np.ndarray, weights: np.ndarray, count: int) -> sparse.csr_array:
    starts = np.arange(0, nodes.size + 1, nodes.shape[1])
    return sparse.csr_array((weights.ravel(), nodes.ravel(), starts), (len(nodes), count))


def _rings(assembly: Assembly, chamber: int, spacing: float) -> list[tuple[sparse.csr_array, float]]:
    """The closed loops in which planes across a chamber's axis cut its walls, each with the pitch in m."""
    rest, walls = assembly.rest, assembly.walls[assembly.wall_chambers == chamber]
    heights, rings = rest @ assembly.chamber_axes[chamber], []
    low, high = heights[walls].min(), heights[walls].max()
    count = max(2, round(_RINGS_PER_EDGE * (high - low) / spacing))
    sides = np.stack([walls, np.roll(walls, -1, 1)], -1)
    for level in low + (high - low) * (np.arange(count) + 0.5) / count:
        # A node in the plane counts as above it. Each cut face then has one side that rises and one that
        # falls.
        above = heights[sides] >= level - 1e-9 * spacing
        rises, falls = (sides[above[..., end] & ~above[..., 1 - end]] for end in (1, 0))
        following = dict(zip(map(tuple, rises.tolist()), map(tuple, falls[:, ::-1].tolist()), strict=True))
        while following:
            loop = [next(iter(following))]
            while loop[-1] in following:
                loop.append(following.pop(loop[-1]))
            edges = np.array(loop)
            shares = ((level - heights[edges[:, 0]]) / np.diff(heights[edges])[:, 0]).clip(0, 1)
            ring = _weight_matrix(edges, np.column_stack([1 - shares, shares]), len(rest))
            # Edges that meet in a node of the plane give one point several times.
            is_new = np.append(True, np.linalg.norm(np.diff(ring @ rest, axis=0), axis=1) > 1e-3 * spacing)
            rings += [ring[is_new]] if is_new.sum() > 3 else []
    return [(ring, float(high - low) / count) for ring in rings]


def length_gradient(cable: sparse.csr_array, rest: np.ndarray) -> np.ndarray:
    """(N, 3) by the nodes at `rest` (N, 3) m, of a `cable` (points, N) whose rows are weights on them."""
    segments = cable[1:] - cable[:-1]
    return segments.T @ unit(segments @ rest)

"""The flaws of a scanned surface: small holes, and pieces that float apart from it."""

import numpy as np
from scipy.spatial import KDTree

from pliant.geometry.graphs import border_edges, components, unique_edges
from pliant.geometry.measures import measures
from pliant.geometry.structure.interior import inside_surface
from pliant.geometry.structure.point_map import cluster_means

# The points that are drawn on a surface.
_SAMPLES = 4000
# Holes of up to this fraction of the area in all are flaws. The openings of a sleeve or a bag are larger.
_MAX_HOLE_AREA = 0.02
# Pieces touch if they come within this many spacings of the samples.
_TOUCHING = 1.5


def surface_samples(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Uniform samples (n, 3) m of `faces` (F, 3) on `vertices` (V, 3) m, and the face (n,) of each."""
    rng, areas = np.random.default_rng(0), measures(vertices, faces)
    chosen = rng.choice(len(faces), _SAMPLES, p=areas / areas.sum())
    return (rng.dirichlet(np.ones(3), (_SAMPLES, 1)) @ vertices[faces[chosen]])[:, 0], chosen


def with_holes_filled(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Closed vertices (V, 3) m and faces (F, 3), with a fan in each hole; None if the holes are large."""
    if not len(border := border_edges(faces)):
        return vertices, faces
    hole = np.unique(components(len(vertices), border)[border[:, 0]], return_inverse=True)[1]
    fans = np.column_stack([border, len(vertices) + hole])
    vertices = np.vstack([vertices, cluster_means(vertices[border].mean(1), hole, hole.max() + 1)])
    is_small = measures(vertices, fans).sum() <= _MAX_HOLE_AREA * measures(vertices, faces).sum()
    return (vertices, np.vstack([faces, fans])) if is_small else None


def bodies(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(F,) each face's body, from 0. Pieces that touch, overlap or lie inside each other are one body."""
    piece_of_vertex = components(len(vertices), unique_edges(faces))
    piece, count = piece_of_vertex[faces[:, 0]], piece_of_vertex.max() + 1
    if count == 1:
        return piece
    # A small piece may get no sample, so one vertex stands for each too.
    probes = vertices[np.unique(piece_of_vertex, return_index=True)[1]]
    samples, sampled = surface_samples(vertices, faces)
    owner, areas = np.append(np.arange(count), piece[sampled]), measures(vertices, faces)
    reach = _TOUCHING * np.sqrt(areas.sum() / len(samples))
    links = [owner[KDTree(np.vstack([probes, samples])).query_pairs(reach, output_type="ndarray")]]
    touching = components(count, unique_edges(*links))
    # Whatever lies inside a smaller piece already touches it.
    for each in np.flatnonzero(np.bincount(piece, areas) > np.pi * reach**2):
        own = faces[piece == each]
        is_in_box = ((probes > vertices[own].min((0, 1))) & (probes < vertices[own].max((0, 1)))).all(1)
        if len(near := np.flatnonzero(is_in_box & (touching != touching[each]))):
            inside = near[inside_surface(probes[near], vertices, own)]
            links.append(np.column_stack([inside, np.full_like(inside, each)]))
    return components(count, unique_edges(*links))[piece]

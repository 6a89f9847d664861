"""A rope, cloth or solid mesh for any model's particles, with the measurements that planning needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from pliant.geometry.graphs import adjacency
from pliant.geometry.measures import apply_rigid_fit, edge_lengths
from pliant.geometry.registration import Template, track_template
from pliant.geometry.registration.cells import BarycentricPoints
from pliant.geometry.registration.symmetry import symmetries
from pliant.geometry.sampling import subsample_randomly
from pliant.geometry.shape import Scan, structure_from_scans
from pliant.geometry.structure import Structure
from pliant.twin.appearance import Appearance
from pliant.twin.twin import Twin

# The node budget of a mesh that is built for particles, and the Gauss-Newton steps that fit it to them.
_MAX_NODES, _FIT_ITERATIONS = 150, 4
# Stretch is measured between nodes this far apart, as fractions of the size, since a single edge beside a
# grasp says little about the object's strain. The nodes are subsampled for speed.
_PAIR_RANGE, _MAX_PAIR_NODES = (0.15, 0.4), 200


@dataclass(frozen=True, eq=False)
class ObjectGeometry:
    """The object's mesh of M nodes, and its relation to the model's P particles, in the local frame.

    Attributes:
        structure: The mesh, with its rest shape.
        embedding: The particles as weighted sums of nodes, or None if they are the nodes.
        initial_nodes: (M, 3) m at the start.
        initial_particles: (P, 3) m at the start.
        appearance: Gaussians bound to the mesh, if the twin has any.
    """

    structure: Structure
    embedding: BarycentricPoints | None
    initial_nodes: np.ndarray
    initial_particles: np.ndarray
    appearance: Appearance | None

    @classmethod
    def of(cls, twin: Twin, particles: np.ndarray, ground: float | None) -> Self:
        """Use the model's own mesh, or for a model without one, fit a mesh to its `particles` (P, 3) m."""
        model, appearance = twin.model, twin.appearance
        if structure := model.object.structure:
            return cls(structure, None, particles, particles, appearance)
        if gaussians := model.object.gaussians:
            appearance = Appearance(gaussians.splats, *gaussians.proxy_mesh)
        scan = Scan(particles[None], ground=ground)
        structure = appearance.structure if appearance else structure_from_scans([scan], None, _MAX_NODES)
        track = track_template(Template(structure), scan)
        return cls(structure, track.places, track.path[0], particles, appearance)

    @property
    def kind(self) -> str:
        return self.structure.kind

    @property
    def is_strand(self) -> bool:
        """Whether it is a rope with two ends."""
        degrees = np.bincount(self.structure.edges.ravel())
        return self.kind == "rope" and degrees.max() <= 2 and (degrees == 1).sum() == 2

    @cached_property
    def template(self) -> Template:
        return Template(self.structure)

    @cached_property
    def size(self) -> float:
        """The object's diameter in metres, or a rope's length."""
        if self.kind == "rope":
            return float(self._geodesic_distances(self._geodesic_distances(0).argmax()).max())
        return self.template.size

    @cached_property
    def rest(self) -> np.ndarray:
        """(P, 3) m, the particles in the rest shape."""
        return self.particles_from_nodes(self.structure.rest)

    def particles_from_nodes(self, nodes: np.ndarray) -> np.ndarray:
        """(..., P, 3) m, the particles when the mesh is at `nodes` (..., M, 3) m."""
        return self.embedding.on(nodes) if self.embedding else nodes

    def nodes_from_particles(self, particles: np.ndarray) -> np.ndarray:
        """(M, 3) m, the mesh fitted to `particles` (P, 3) m: rigidly, and then non-rigidly."""
        if not self.embedding:
            return particles
        template = self.template.bent_as(self.initial_nodes)
        pose = apply_rigid_fit(self.initial_nodes, self.initial_particles, particles)
        for _ in range(_FIT_ITERATIONS):
            pose = template.gauss_newton_step(pose, self.embedding, particles, None, self.size)
        return pose

    def _geodesic_distances(self, nodes: np.ndarray | np.integer | int) -> np.ndarray:
        """(..., M) m along the edges from `nodes` to every node, and zero to a disconnected one."""
        graph = adjacency(len(self.structure.rest), self.structure.edges, self.template.lengths)
        return np.nan_to_num(csgraph.dijkstra(graph, indices=nodes), posinf=0)

    @cached_property
    def arc_length(self) -> np.ndarray:
        """(P,) m, each particle's distance along a rope from one end."""
        arc_length = self._geodesic_distances(self._geodesic_distances(0).argmax())
        return self.particles_from_nodes(arc_length[:, None] * [1, 0, 0])[:, 0]

    @cached_property
    def symmetries(self) -> list[BarycentricPoints]:
        """The mesh's symmetries, each as a map of its nodes onto itself."""
        return symmetries(self.template)

    @cached_property
    def stretch_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of particles (n, 2) that `Stretch` checks, and their lengths (n,) m when taut."""
        rest = self.structure.rest
        subset = subsample_randomly(np.arange(len(rest)), _MAX_PAIR_NODES)
        geodesic, straight = self._geodesic_distances(subset)[:, subset], cdist(rest[subset], rest[subset])
        # A pair across a gap or a concavity can move apart without stretching the material.
        is_straight = (geodesic < 1.3 * straight) | (self.kind == "rope")
        chosen = np.triu(
            (geodesic > _PAIR_RANGE[0] * self.size) & (geodesic < _PAIR_RANGE[1] * self.size) & is_straight
        )
        pairs = (
            subset[subsample_randomly(np.argwhere(chosen), 2 * _MAX_PAIR_NODES)]
            if chosen.any()
            else self.structure.edges
        )
        pairs = KDTree(self.rest).query(rest)[1][pairs]
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        lengths = edge_lengths(self.rest, pairs)
        if self.kind == "rope":
            ends = KDTree(rest).query(self.rest)[1][pairs]
            lengths = np.maximum(
                lengths, self._geodesic_distances(ends[:, 0])[np.arange(len(ends)), ends[:, 1]]
            )
        return pairs, lengths

    def surface(self) -> BarycentricPoints:
        """Samples of the object's surface, as weighted sums of particles."""
        return BarycentricPoints.at(np.arange(len(self.rest))) if self.embedding else self.template.samples

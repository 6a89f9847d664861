"""The binding of a tracked solid, whose particles are embedded in a regular mesh that is made around them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor

from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.geometry.measures import edge_lengths
from pliant.geometry.sampling import is_seen
from pliant.geometry.structure import Structure, complete_nodes, nodes_from_points
from pliant.models.batch import Observation
from pliant.models.common import dataset_stats, point_identity
from pliant.models.common.state_estimation import estimate_motion
from pliant.models.settings import ModelSettings
from pliant.models.softbody.binding import InitialMotion, PointBinding, StartingActuation
from pliant.solvers.projective.attachments import embedding_weights
from pliant.solvers.projective.elements import elements_of
from pliant.solvers.projective.scene.builder import Scene
from pliant.solvers.projective.scene.shapes import Shape

# About this many cubes fill the solid. More resolve finer deformation, and are slower to simulate.
_CELLS = 150
# Voxels along the longest side of its signed distance field.
_VOXELS = 48
# Pa, seconds and a ratio. An initial guess, for something like foam or a plush toy at the density of water.
_YOUNGS, _DAMPING, _POISSON = 3e4, 0.01, 0.35


class _Hull(Shape):
    """The signed distance field of a structure's tetrahedra and edges, with any cracks closed."""

    def __init__(self, structure: Structure) -> None:
        rest, rng = structure.rest, np.random.default_rng(0)
        self.bounds = np.array([rest.min(0), rest.max(0)])
        self._voxel_size = np.ptp(rest, axis=0).max() / _VOXELS
        self._origin = self.bounds[0] - 3 * self._voxel_size
        shape = (np.ptp(rest, axis=0) / self._voxel_size + 7).astype(int)
        voxels = self._origin + self._voxel_size * np.indices(shape).transpose(1, 2, 3, 0)
        samples = [
            (rng.dirichlet([0.7] * cells.shape[1], count) @ rest[cells]).reshape(-1, 3)
            for cells, count in (
                (structure.tetrahedra, 1 + 200_000 // len(structure.tetrahedra)),
                (structure.edges, 20),
            )
        ]
        inside = KDTree(np.vstack(samples)).query(voxels, distance_upper_bound=self._voxel_size)[0] < np.inf
        inside = ndimage.binary_fill_holes(inside)
        distances = ndimage.distance_transform_edt(~inside) - ndimage.distance_transform_edt(inside)
        self._distances = self._voxel_size * (ndimage.gaussian_filter(distances, 1) + 0.5)

    def distance(self, points: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(
            self._distances, ((points - self._origin) / self._voxel_size).T, order=1, mode="nearest"
        )


@dataclass(frozen=True, eq=False)
class EmbeddedBinding(PointBinding):
    """Interpolates between the particles and the mesh by moving least squares, in both directions.

    Attributes:
        stats: What the training episodes showed.
    """

    stats: dataset_stats.DatasetStats

    @classmethod
    def of(cls, episodes: Sequence[Episode], settings: ModelSettings) -> Self:
        """Mesh the solid in `episodes`, with a first guess of its material."""
        for episode in episodes:
            if episode.controls is not None:
                raise InputError(
                    f"{episode.label}: has `controls`, so give the `scene` whose actuators they drive."
                )
        stats = dataset_stats.measure_stats(episodes, settings)
        structure = point_identity.find_structure(episodes, settings)
        if not len(structure.tetrahedra):
            raise InputError(
                f"{episodes[0].label}: its points make a {structure.kind}, and with no `scene` the "
                "`softbody` model meshes only solids. Give a scene, or use `springs` or `residual`."
            )
        scene, size = Scene(time_step=0.02, tolerance=0.05), (structure.node_share.sum() / _CELLS) ** (1 / 3)
        scene.solid(
            "solid",
            _Hull(structure),
            size=min(size, np.ptp(structure.rest, axis=0).min() / 2),
            youngs=_YOUNGS,
            poisson=_POISSON,
            damping=_DAMPING,
            self_contact=bool(settings.self_contact),
        )
        assembly = scene.assemble()
        # Scale the modulus with the density, since the guess is of their ratio.
        factor = (
            stats.mass / elements_of(assembly).volumes.sum() / assembly.materials[0, 2] if stats.mass else 1
        )
        return cls(
            replace(assembly, materials=assembly.materials * (factor, 1, factor, 1, 1)), structure, stats
        )

    def mismatch(self, episode: Episode, frames: slice) -> str | None:
        if episode.controls is not None:
            return "it has `controls`, and the twin has no actuators"
        return dataset_stats.mismatch(self.structure, self.stats, episode, frames)

    def has_same_points(self, episode: Episode, frames: int) -> bool:
        return (
            point_identity.length_ratios(self.structure, self.stats.strain, episode, slice(frames))
            is not None
        )

    def clearance(self, episodes: Sequence[Episode]) -> float:
        """In node spacings, how far above the table the mesh starts; zero if it does not lie on one."""
        lowest, spacing = [], elements_of(self.assembly).spacing
        for episode in (each for each in episodes if each.ground is not None):
            if is_seen(first := nodes_from_points(self.structure, episode.points[0])).any():
                nodes = self.nodes_from_particles(complete_nodes(self.structure, first)[None])[0]
                lowest.append(np.quantile(nodes[:, 2] - episode.ground, 0.02) / spacing)
        return float(np.median(lowest)) if lowest and abs(np.median(lowest)) < 1 else 0.0

    def rest_episode(self, table_offset: float) -> Episode:
        lowest = self.nodes_from_particles(self.structure.reference[None])[..., 2].min()
        ground, driven = lowest - table_offset if self.stats.table else None, list(self.stats.driven) or None
        return Episode.still(self.structure.point_reference, ground=ground, driven=driven)

    def start(self, observation: Observation, actuation: StartingActuation) -> InitialMotion:
        lengths = edge_lengths(self.structure.rest, self.structure.edges)
        positions, velocities = estimate_motion(self.structure, self.stats, lengths, observation)
        return InitialMotion(
            self.nodes_from_particles(positions), self.nodes_from_particles(velocities), positions
        )

    def nodes_from_particles(self, particles: np.ndarray) -> np.ndarray:
        carriers, weights = self._node_stencils
        return (weights[:, None] @ particles[:, carriers])[:, :, 0]

    def particles(self, nodes: Tensor) -> Tensor:
        return self._particle_matrix @ nodes

    def carriers(self, points: list[int]) -> tuple[np.ndarray, np.ndarray]:
        structure, assembly = self.structure, self.assembly
        weights = np.nan_to_num(structure.point_weights[points])
        positions = (weights[:, None] @ structure.rest[structure.point_nodes[points]])[:, 0]
        return embedding_weights(assembly.rest, assembly.bodies, positions)

    @cached_property
    def _node_stencils(self) -> tuple[np.ndarray, np.ndarray]:
        """The particles (N, k) that each node is interpolated from, and their weights."""
        return embedding_weights(
            self.structure.rest, np.zeros(len(self.structure.rest), int), self.assembly.rest
        )

    @cached_property
    def _particle_matrix(self) -> Tensor:
        """(P, N) interpolates from the nodes to the particles."""
        nodes, weights = map(
            torch.from_numpy, embedding_weights(self.assembly.rest, self.assembly.bodies, self.structure.rest)
        )
        return weights.new_zeros(len(nodes), len(self.assembly.rest)).scatter_add(1, nodes, weights)

"""The state of a `splat-graph` rollout, and the cluster graph that stays fixed in it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from pliant.geometry.measures import nearest_rotations
from pliant.models.batch import Batched, State
from pliant.models.common.grasp_anchors import Anchors
from pliant.models.common.material_code import MATERIAL_WIDTH
from pliant.models.splat_graph.body import AXIS_LENGTH, affine_maps
from pliant.models.splat_graph.hierarchy import (
    NEAR_NEIGHBOURS,
    Hierarchy,
    geodesic_distances,
    inheritance_weights,
    neighbour_indices,
)

# In cluster spacings, the highest that a centre can lie over the table and still rest on it.
_MAX_CLEARANCE = 0.6
# In cluster spacings. Clusters that are farther apart at rest are different layers when they meet.
_LAYER_SEPARATION = 2.5
# An edge that starts within this share of its stored length is at rest: registration is not exact.
_REST_TOLERANCE = 0.15
_NO_TABLE = -1e3  # m


@dataclass(frozen=True)
class GraphLevel(Batched):
    """The fixed graph of one level: n clusters with E neighbours each.

    Attributes:
        neighbours: (B, n, E) indices.
        chords, geodesics: (B, n, n) m at rest, through the air and along the object.
        spacing: (B, 1, 1) m, the typical distance between adjacent clusters.
    """

    neighbours: Tensor
    chords: Tensor
    geodesics: Tensor
    spacing: Tensor

    @classmethod
    def of(cls, rest: np.ndarray, start: np.ndarray, geodesics: np.ndarray, dtype: torch.dtype) -> Self:
        """A batch of one, for clusters that were reconstructed at `rest` (n, 3) m and begin at `start`."""
        stored, now = cdist(rest, rest), cdist(start, start)
        chords = np.where(np.abs(now - stored) < _REST_TOLERANCE * stored, now, stored)
        reals = chords, np.maximum(geodesics, chords), np.median(np.sort(stored)[:, 1:3], keepdims=True)
        return cls(
            torch.from_numpy(neighbour_indices(rest))[None],
            *(torch.tensor(array, dtype=dtype)[None] for array in reals),
        )


@dataclass(frozen=True)
class ClusterGraph(Batched):
    """What stays fixed in a rollout of K fine clusters in C coarse ones.

    Attributes:
        fine, coarse: The two levels.
        rest: (B, K, 3) m, the centres at the reconstruction.
        spans: (B, K, NEAR_NEIGHBOURS, 3) m, the near edges at the start, in each cluster's axes.
        children: (B, C, K) the mass-weighted mean over each parent's children, as a matrix.
        inheritance: (B, K, C) as `inheritance_weights` gives them.
        floor: (B, K) m, the height of each centre when it rests on the table.
        apart: (B, K, K) whether two clusters are far enough apart at rest to form different layers.
    """

    fine: GraphLevel
    coarse: GraphLevel
    rest: Tensor
    spans: Tensor
    children: Tensor
    inheritance: Tensor
    floor: Tensor
    apart: Tensor

    @property
    def membership(self) -> Tensor:
        """(B, C, K) one for each parent's children."""
        return (self.children > 0).to(self.children)


@dataclass(frozen=True)
class RollingState(Batched):
    """A rope's sideways `speed` (B, 1, 1) m/s, and its fixed `tangent_weights` (B, K, K)."""

    speed: Tensor
    tangent_weights: Tensor


@dataclass(frozen=True)
class SplatState(State):
    """The motion of K fine clusters, and the P particles that are skinned to them.

    Attributes:
        graph: What stays fixed.
        centres: (B, K, 3) m.
        velocities: (B, K, 3) m/s.
        rotations: (B, K, 3, 3) whose rows are each cluster's axes.
        rolling: None for an object that does not roll.
        consistency_loss: (B,) s, the time integral of the mismatch between the levels' moves, in spacings.
        material: (B, MATERIAL_WIDTH) added to the model's own code: the kind, and more in pretraining.
        grasp: The clusters' anchors, as `grasping.anchor_values` gives them.
        gripper_radius: (B, G) m, or NaN where the episode gives none.
        weights: (B, P, K) the particles' skinning weights.
        rest_positions: (B, P, 3) m, the particles with the clusters at rest.
    """

    graph: ClusterGraph
    centres: Tensor
    velocities: Tensor
    rotations: Tensor
    rolling: RollingState | None
    consistency_loss: Tensor
    material: Tensor
    grasp: Anchors
    gripper_radius: Tensor
    weights: Tensor
    rest_positions: Tensor

    @property
    def maps(self) -> Tensor:
        """(B, K, 4, 3) the clusters' `affine_maps`."""
        return affine_maps(self.graph.rest, self.centres, self.rotations)

    @property
    def positions(self) -> Tensor:
        return self.particles_under(self.maps[:, None])[:, 0]

    def radii(self, otherwise: Tensor) -> Tensor:
        """(B, G) m of the grippers, with () m for those that have none given."""
        return self.gripper_radius.where(~self.gripper_radius.isnan(), otherwise)

    def particles_under(self, maps: Tensor) -> Tensor:
        """(B, T, P, 3) m, the particles under `maps` (B, T, K, 4, 3)."""
        blended = (self.weights[:, None] @ maps.flatten(3)).unflatten(-1, (4, 3))
        return (self.rest_positions[:, None, :, :, None] * blended[..., :3, :]).sum(-2) + blended[..., 3, :]


def initial_state(
    hierarchy: Hierarchy,
    control_points: np.ndarray,
    velocities: np.ndarray,
    *,
    clearances: np.ndarray,
    ground: float,
    gripper_radius: np.ndarray,
    weights: np.ndarray,
    points: np.ndarray,
    dtype: torch.dtype,
) -> SplatState:
    """The state of one rollout, as a batch of one, with nothing held.

    Args:
        hierarchy: The K clusters.
        control_points: (4 K, 3) m, their poses as in `ClusteredSplats.control_points`.
        velocities: (K, 3) m/s.
        clearances: (K,) m, their heights over the table at the reconstruction; NaN for no table.
        ground: The table's height in metres, or NaN.
        gripper_radius: (G,) m, or NaN.
        weights: (P, K) the skinning weights of the `points`.
        points: (P, 3) m, the particles now.
        dtype: The tensors' type.
    """

    def tensor(array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=dtype)[None]

    rest, masses, parents, spacing = hierarchy.centres, hierarchy.masses, hierarchy.parents, hierarchy.spacing
    centres, tips = control_points[::4], control_points.reshape(-1, 4, 3)[:, 1:]
    rotations = nearest_rotations((tips - centres[:, None]) / AXIS_LENGTH)
    children = (parents == np.arange(parents.max() + 1)[:, None]) * masses
    children, geodesics = children / children.sum(1, keepdims=True), geodesic_distances(rest)
    middles = cdist(children @ rest, rest).argmin(1)
    floor = np.minimum(ground + np.fmin(clearances, _MAX_CLEARANCE * spacing), centres[:, 2])
    fine = GraphLevel.of(rest, centres, geodesics, dtype)
    graph = ClusterGraph(
        fine=fine,
        coarse=GraphLevel.of(children @ rest, children @ centres, geodesics[middles][:, middles], dtype),
        rest=tensor(rest),
        spans=tensor((centres[fine.neighbours[0, :, :NEAR_NEIGHBOURS]] - centres[:, None]) @ rotations.mT),
        children=tensor(children),
        inheritance=tensor(inheritance_weights(rest, children @ rest, geodesics[:, middles])),
        floor=tensor(np.nan_to_num(floor, nan=_NO_TABLE)),
        apart=torch.from_numpy(geodesics > _LAYER_SEPARATION * spacing)[None],
    )
    maps = affine_maps(*map(torch.from_numpy, (rest, centres, rotations))).numpy()
    blended = np.tensordot(weights, maps, 1)
    return SplatState(
        graph=graph,
        centres=tensor(centres),
        velocities=tensor(velocities),
        rotations=tensor(rotations),
        rolling=None,
        material=tensor(np.zeros(MATERIAL_WIDTH)),
        consistency_loss=torch.zeros(1, dtype=dtype),
        grasp=Anchors.empty((1, len(gripper_radius), len(rest), 9), dtype),
        gripper_radius=tensor(gripper_radius),
        weights=tensor(weights),
        # Inverse skinning, so that the particles start exactly at the points.
        rest_positions=tensor(((points - blended[:, 3])[:, None] @ np.linalg.pinv(blended[:, :3]))[:, 0]),
    )

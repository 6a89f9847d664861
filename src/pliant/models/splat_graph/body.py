"""The Gaussians of one object on their clusters, and the mesh that registers them to observed points."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pliant.errors import InputError
from pliant.geometry.registration import Template, track_template
from pliant.geometry.registration.cells import CellLocator
from pliant.geometry.shape import Scan, structure_from_scans
from pliant.geometry.structure import Structure
from pliant.models.splat_graph.hierarchy import CLUSTER_COUNTS, Hierarchy, splat_masses
from pliant.splats.gaussians import Splats
from pliant.splats.harmonics import turned
from pliant.splats.skinning import Skinning

# More nodes follow finer folds, and take longer to register.
_PROXY_NODES = 150
# Metres. A cluster's pose is encoded as four control points: its centre, and the tips of axes this long.
AXIS_LENGTH = 0.005
_CONTROL_OFFSETS = AXIS_LENGTH * np.eye(4, 3, -1)


@dataclass(frozen=True, eq=False)
class ClusteredSplats:
    """Gaussians in the pose of their reconstruction, and the `hierarchy` of K clusters that deforms them."""

    splats: Splats
    hierarchy: Hierarchy

    @classmethod
    def of(cls, label: str, splats: Splats, kind: str) -> Self:
        """Cluster the `splats` of a rope, a cloth or a solid. `label` names the recording in an error."""
        fine = CLUSTER_COUNTS[kind][0]
        if (count := len(splats.centres.unique(dim=0))) < fine:
            raise InputError(
                f"{label}: the object gives only {count} Gaussians, and {fine} are needed. Film it from "
                "nearer."
            )
        return cls(
            splats, Hierarchy.over(splats.centres.double().numpy(force=True), splat_masses(splats), kind)
        )

    @property
    def control_points(self) -> np.ndarray:
        """(4 K, 3) m at rest: each cluster's centre, followed by the tips of its three axes."""
        return (self.hierarchy.centres[:, None] + _CONTROL_OFFSETS).reshape(-1, 3)

    def posed(self, control_points: Tensor) -> Splats:
        """The Gaussians with the clusters' `control_points` at (4 K, 3) m."""
        centres, tips = control_points.to(self.splats.centres).view(-1, 4, 3).split([1, 3], 1)
        return self.moved(affine_maps(self._rest_centres, centres[:, 0], (tips - centres) / AXIS_LENGTH))

    def moved(self, maps: Tensor) -> Splats:
        """The Gaussians under the clusters' `affine_maps` (K, 4, 3), by linear blend skinning.

        With a Gaussian's blended map x -> x A + t, its centre c goes to c A + t and its covariance to A' C A.
        """
        rest_splats = self.splats
        linear, shift = (self._skinning_weights @ maps.flatten(1)).view(-1, 4, 3).split([3, 1], 1)
        centres = (rest_splats.centres[..., None] * linear).sum(1) + shift[:, 0]
        harmonics = turned(rest_splats.harmonics, linear.mT) if rest_splats.degree else rest_splats.harmonics
        return Splats(centres, linear.mT @ rest_splats.covariances @ linear, rest_splats.opacities, harmonics)

    @cached_property
    def _skinning_weights(self) -> Tensor:
        return torch.from_numpy(self.hierarchy.blend(self.splats.centres.numpy(force=True)))

    @cached_property
    def _rest_centres(self) -> Tensor:
        return self.splats.centres.new_tensor(self.hierarchy.centres)


@dataclass(frozen=True, eq=False)
class ProxyMesh:
    """A mesh under the Gaussians, whose nodes are at `pose` (P, 3) m when those are at rest.

    It is never simulated. It only carries the clusters to an episode's points, by non-rigid registration.
    """

    structure: Structure
    pose: np.ndarray

    def __post_init__(self) -> None:
        if self.pose.shape != self.structure.rest.shape or not np.isfinite(self.pose).all():
            raise ValueError("its pose does not fit its structure")

    @classmethod
    def under(cls, scan: Scan, kind: Any) -> Self:
        """Mesh the object in `scan`. `kind` is "rope", "cloth" or "solid", or None to classify it."""
        structure = structure_from_scans([scan], kind, _PROXY_NODES)
        return cls(structure, track_template(Template(structure), scan).path[0])

    def register(
        self, body: ClusteredSplats, scan: Scan, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Match `body` to the observed `scan`.

        Returns:
            The body's control points in the scan's last two frames (2, 4 K, 3) m, and the rest positions
            (n, 3) m of `points` (n, 3) m, which are given in the last frame.

        Raises:
            InputError: The scan is not of this object, with the reason alone as its message.
        """
        path, bulk = track_template(Template(self.structure), scan).path, self.structure.bulk
        before = path[-2] if len(path) > 1 and scan.tracked and np.isfinite(path[-2]).all() else path[-1]
        control_points = torch.from_numpy(body.control_points)
        point_splats = Splats(
            control_points,
            *(control_points.new_zeros(len(control_points), *tail) for tail in ((3, 3), (), (1, 3))),
        )
        skinning = Skinning(point_splats, bulk, self.pose, body.hierarchy.centres.repeat(4, 0))
        rest_positions = CellLocator(bulk, path[-1]).locate(points, extrapolate=True).on(self.pose)
        return np.array([skinning(pose).centres.numpy() for pose in (before, path[-1])]), rest_positions


def affine_maps(rest: Tensor, centres: Tensor, linear: Tensor) -> Tensor:
    """(..., K, 4, 3) matrices that move a row (x, y, z, 1) with a cluster: p -> (p - rest) linear + centre.

    Args:
        rest: (..., K, 3) m, the clusters' centres at rest.
        centres: (..., K, 3) m, their centres now.
        linear: (..., K, 3, 3) their deformation gradients, transposed to act on rows.
    """
    return torch.cat([linear, centres[..., None, :] - rest[..., None, :] @ linear], -2)

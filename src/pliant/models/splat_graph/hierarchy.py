"""Two levels of clusters over a set of Gaussians, and the graph between the clusters."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import softmax

from pliant.models.common.sampling import farthest_particles
from pliant.splats.gaussians import Splats

# Fine and coarse clusters. Those of a rope are about as long as it is thick, so that they lie in one row.
CLUSTER_COUNTS = {"rope": (40, 8), "cloth": (96, 12), "solid": (80, 10)}
NEAR_NEIGHBOURS = 8
# A cluster's far neighbours, as quantiles of the distance to all others. They carry long-range shape.
_FAR_RANKS = (0.13, 0.17, 0.22, 0.35, 0.6, 0.9)
# Clusters that move each Gaussian. More give a smoother and less local deformation.
_BLENDED_CLUSTERS = 4
# In spacings. Clusters that are closer than this are adjacent along a rope.
_ARC_LINK = 2.0
# The seeds are already spread evenly, so a few iterations are enough.
_KMEANS_ITERATIONS = 8
# The parents of a rope or a cloth do not determine an affine map across it.
_AFFINE_REGULARISER = 0.03
# Bounds on a cluster's mass over the mean. Gaussians crowd where the cameras see well, whatever the mass.
_MASS_RANGE = (0.5, 2.0)


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """K fine clusters of Gaussians, each in one of C coarse ones.

    Attributes:
        centres: (K, 3) m.
        masses: (K,) with a mean of one.
        parents: (K,) from 0 to C - 1.
    """

    centres: np.ndarray
    masses: np.ndarray
    parents: np.ndarray

    def __post_init__(self) -> None:
        count = len(self.centres)
        if not (
            self.centres.shape == (count, 3)
            and self.masses.shape == self.parents.shape == (count,)
            and count > NEAR_NEIGHBOURS
            and np.isfinite(self.centres).all()
            and (self.masses > 0).all()
            and 0 <= self.parents.min() < self.parents.max() < count
            and np.bincount(self.parents).all()
        ):
            raise ValueError("its clusters are malformed")

    @classmethod
    def over(cls, points: np.ndarray, weights: np.ndarray, kind: str) -> Self:
        """Cluster the distinct `points` (n, 3) m of a rope, a cloth or a solid by weighted k-means."""
        fine, coarse = CLUSTER_COUNTS[kind]
        labels = _kmeans(points, weights, fine)
        centres, masses = cluster_means(points, weights, labels), np.bincount(labels, weights)
        masses = (masses / masses.mean()).clip(*_MASS_RANGE)
        return cls(centres, masses / masses.mean(), _kmeans(centres, masses, coarse))

    @property
    def spacing(self) -> float:
        """The typical distance in metres between adjacent fine clusters."""
        return float(np.median(KDTree(self.centres).query(self.centres, [2, 3])[0]))

    def blend(self, points: np.ndarray) -> np.ndarray:
        """The skinning weights (n, K) of `points` (n, 3) m at rest, which sum to one.

        The four nearest clusters weigh (1 - d / d_5)^2, where d_5 is the distance to the fifth. A weight is
        zero when its cluster leaves the four, so no seam opens.
        """
        distances, nearest = KDTree(self.centres).query(points, _BLENDED_CLUSTERS + 1)
        coefficients = np.square(1 - distances[:, :-1] / (distances[:, -1:] + 1e-12)) + 1e-9
        weights = np.zeros((len(points), len(self.centres)), np.float32)
        np.put_along_axis(weights, nearest[:, :-1], coefficients / coefficients.sum(1, keepdims=True), 1)
        return weights


def neighbour_indices(centres: np.ndarray) -> np.ndarray:
    """(n, E) the near and then the far neighbours of each of `centres` (n, 3) m, by rising distance."""
    count = len(centres)
    ranks = [
        *range(1, min(NEAR_NEIGHBOURS + 1, count)),
        *(round(share * (count - 1)) for share in _FAR_RANKS if count > 2 * NEAR_NEIGHBOURS),
    ]
    return KDTree(centres).query(centres, [rank + 1 for rank in ranks])[1]


def geodesic_distances(centres: np.ndarray) -> np.ndarray:
    """(n, n) m along the edges between near neighbours, or through the air where those leave a gap."""
    chords, near = cdist(centres, centres), neighbour_indices(centres)[:, :NEAR_NEIGHBOURS]
    links = np.zeros_like(chords)
    np.put_along_axis(links, near, np.take_along_axis(chords, near, 1), 1)
    paths = csgraph.shortest_path(links, directed=False)
    return np.where(np.isfinite(paths), paths, chords)


def tangent_weights(centres: np.ndarray, spacing: float) -> np.ndarray:
    """(n, n) W, so that W x points along a rope at each cluster, and away from the same end at all of them.

    A row is the slope over the arc length s, up to a factor: sum_j (s_j - s_i) (x_j - x_i), for near j.

    Args:
        centres: (n, 3) m at rest.
        spacing: Metres between adjacent clusters.
    """
    chords = cdist(centres, centres)
    # The near neighbours would cut across a tight curl. The tree only bridges gaps.
    is_link = (chords < _ARC_LINK * spacing) | (csgraph.minimum_spanning_tree(chords).toarray() > 0)
    arcs = csgraph.shortest_path(chords * is_link, directed=False)
    from_end, near = arcs[arcs.max(1).argmax()], arcs.argsort(1).argsort(1) <= NEAR_NEIGHBOURS
    weights = near * (from_end - from_end[:, None])
    return weights - np.diag(weights.sum(1))


def inheritance_weights(children: np.ndarray, parents: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """(K, C) weights that carry the parents' moves to the children, by moving least squares.

    A child follows the affine map that best fits the parents near it, so it also inherits their rotation.

    Args:
        children: (K, 3) m.
        parents: (C, 3) m.
        distances: (K, C) m between them, along the object.
    """
    width = np.median(np.sort(distances, axis=1)[:, 1])
    weights = softmax(-np.square(distances / width), axis=1)
    arms = parents - (means := weights @ parents)[:, None]
    covariances = arms.mT @ (weights[..., None] * arms) + _AFFINE_REGULARISER * width**2 * np.eye(3)
    return weights * (1 + (arms @ np.linalg.solve(covariances, (children - means)[..., None]))[..., 0])


def splat_masses(splats: Splats) -> np.ndarray:
    """(N,) m^2, each Gaussian's opacity times its total variance, which stands in for its mass."""
    variance = splats.covariances.diagonal(dim1=1, dim2=2).sum(1)
    return (splats.opacities * variance).double().numpy(force=True) + 1e-20


def cluster_means(values: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weighted means (k, D) of `values` (n, D), for each of the k groups in `labels` (n,)."""
    sums = np.column_stack([np.bincount(labels, weights * column) for column in values.T])
    return sums / np.bincount(labels, weights)[:, None]


def _kmeans(points: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """The labels (n,) of weighted k-means (Lloyd's algorithm) from farthest-point seeds. All are used."""
    seeds = farthest_particles(torch.from_numpy(points - points.mean(0))[None], count)[0].numpy()
    labels = KDTree(points[seeds]).query(points)[1]
    for _ in range(_KMEANS_ITERATIONS):
        new_labels = KDTree(cluster_means(points, weights, labels)).query(points)[1]
        if len(np.unique(new_labels)) < count:
            break
        labels = new_labels
    return labels

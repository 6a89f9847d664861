"""What a rollout is scored against when the episode's points are not the twin's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pliant.geometry.sampling import is_seen, subsample_randomly
from pliant.kernels.nearest import find_nearest
from pliant.models import PointRegistration

# Every episode is subsampled or padded to so many points, so that any can share a batch.
POINTS = 256


@dataclass(frozen=True, eq=False)
class PointTarget:
    """`points` (T, POINTS, 3) m, NaN where unseen, and S sites on the twin's surface.

    If `tracked`, each point belongs to one site. Otherwise it goes to whichever is nearest, which makes the
    mean distance a one-way Chamfer distance: the twin has parts that no camera sees.

    Attributes:
        particles: (S, k) those that carry each site, with their `weights` (S, k).
    """

    points: np.ndarray
    particles: np.ndarray
    weights: np.ndarray
    tracked: bool

    @classmethod
    def of(cls, registration: PointRegistration) -> "PointTarget":
        source, track = registration.source, registration.track
        particles, weights = track.places if source.tracked else registration.surface
        points = np.full((source.frame_count, POINTS, 3), np.nan, np.float32)
        if source.tracked:
            kept = subsample_randomly(
                np.setdiff1d(np.flatnonzero(~np.isnan(weights[:, 0])), source.driven), POINTS
            )
            points[:, : len(kept)] = source.points[:, kept]
            particles, weights = (
                np.pad(each[kept], ((0, POINTS - len(kept)), (0, 0))) for each in (particles, weights)
            )
        else:
            for row, frame in zip(points, source.points, strict=True):
                cloud = subsample_randomly(frame[is_seen(frame)], POINTS)
                row[: len(cloud)] = cloud
        return cls(points - track.outward.astype(np.float32), particles, weights, source.tracked)


def matched(targets: Sequence[PointTarget], path: Tensor, points: Tensor) -> Tensor:
    """(B, F, M, 3) m, the sites on the particles' `path` (B, F, P, 3) m that the targets' `points` go to."""
    batch, frames, count, _ = path.shape
    particles = np.array([target.particles for target in targets]) + count * np.arange(batch)[:, None, None]
    rows = np.arange(particles.size) // particles.shape[-1]
    weights = path.new_tensor(np.array([target.weights for target in targets])).ravel()
    indices = torch.as_tensor(np.stack([rows, particles.ravel()]), device=path.device)
    matrix = torch.sparse_coo_tensor(indices, weights, (rows[-1] + 1, batch * count), check_invariants=False)
    sites = matrix @ path.transpose(1, 2).reshape(batch * count, -1)
    sites = sites.view(batch, -1, frames, 3).transpose(1, 2)
    return sites if targets[0].tracked else nearest_of(sites, points)


def nearest_of(sites: Tensor, points: Tensor) -> Tensor:
    """(..., M, 3) m, the nearest of `sites` (..., S, 3) m to each of `points` (..., M, 3) m."""
    queries, candidates = (
        np.ascontiguousarray(each.flatten(0, -3).numpy(force=True), np.float32) for each in (points.mT, sites)
    )
    found = np.empty((len(queries), queries.shape[-1]), np.int32)
    find_nearest(queries, candidates, found, np.empty(queries.shape[-1], np.float32))
    nearest = torch.from_numpy(found).to(sites.device, torch.long)
    return sites.gather(-2, nearest.view(*points.shape[:-1], 1).expand_as(points))

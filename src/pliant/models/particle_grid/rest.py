"""What a cloud remembers of its first shape: each particle's distances from a few landmarks among them."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pliant.models.batch import Batched
from pliant.models.common.sampling import farthest_particles

# More landmarks resolve finer folds, at a cost in proportion.
_LANDMARKS = 44
# Two landmarks are adjacent within this multiple of the longest hop that any path between them must make.
_ADJACENT = 2.2
# Metres.
_SAME_PLACE = 1e-6
# A logit that gives no weight.
OFF = -40.0


@dataclass(frozen=True)
class RestLengths(Batched):
    """For P particles and L landmarks.

    Attributes:
        first: (B, P, 3) m, the first cloud.
        spreads: (B, 3) m, its standard deviations along its principal axes.
        landmarks: (B, L) indices of particles.
        masks: (B, L) zero, or `OFF` for a landmark that repeats another. They are added to logits.
        nearest: (B, P) the number of each particle's nearest landmark.
        geodesics: (B, P, L) m along the object, which no pull should exceed.
        chords: (B, P, L) m through the air. They begin as in the first cloud, and creep.
    """

    first: Tensor
    spreads: Tensor
    landmarks: Tensor
    masks: Tensor
    nearest: Tensor
    geodesics: Tensor
    chords: Tensor

    @classmethod
    def of(cls, cloud: Tensor, present: Tensor) -> Self:
        """Of the particles of a `cloud` (B, P, 3) m that are `present` (B, P)."""
        shares = (present / present.sum(1, keepdim=True))[:, None]
        centred = cloud - shares @ cloud
        spreads = torch.linalg.eigvalsh(centred.mT * shares @ centred).relu().sqrt()
        landmarks = farthest_particles(centred, min(_LANDMARKS, cloud.shape[1]))
        # One that is absent stands where the first present one does.
        landmarks = landmarks.where(present.gather(1, landmarks) > 0, present.argmax(1, keepdim=True))
        chords = distances(centred, picked(centred, landmarks))
        between, nearest = picked(chords, landmarks), chords.argmin(2)
        masks = OFF * (between < _SAME_PLACE).tril(-1).any(2).to(cloud)
        detours = picked(_shortest_paths(between) - between, nearest)
        return cls(cloud, spreads, landmarks, masks, nearest, chords + detours, chords)

    def to_particles(self, others: Tensor) -> tuple[Tensor, Tensor]:
        """The geodesics and the chords (B, P, H) m to those particles (B, H), by way of their landmarks."""
        beside = self.nearest.gather(1, others)
        direct, indirect = (
            distances(self.first, picked(self.first, each))
            for each in (others, self.landmarks.gather(1, beside))
        )
        columns, further = beside[:, None].expand_as(direct), direct - indirect
        return self.geodesics.gather(2, columns) + further, self.chords.gather(2, columns) + further

    def crept(self, cloud: Tensor, shares: Tensor) -> Self:
        """With the chords moved by `shares` (B, P, 1) towards those of the `cloud` (B, P, 3) m."""
        return replace(self, chords=self.chords.lerp(distances(cloud, picked(cloud, self.landmarks)), shares))


def picked(points: Tensor, indices: Tensor) -> Tensor:
    """(B, H, C), those of the `points` (B, P, C) that have the `indices` (B, H)."""
    return points.gather(1, indices[..., None].expand(-1, -1, points.shape[2]))


def distances(points: Tensor, others: Tensor) -> Tensor:
    """(B, P, H) m between `points` (B, P, 3) m and `others` (B, H, 3) m, with a gradient even at zero."""
    x, y, z = ((points[..., axis, None] - others[:, None, :, axis]).square() for axis in range(3))
    return (x + y + z + _SAME_PLACE**2 / 4).sqrt()


def _shortest_paths(between: Tensor) -> Tensor:
    """(B, L, L) m through adjacent landmarks, which are `between` (B, L, L) m apart, by Floyd-Warshall."""
    hops = between
    for via in range(between.shape[1]):
        hops = hops.minimum(hops[:, :, via, None].maximum(hops[:, None, via]))
    paths = between.where(between <= _ADJACENT * hops, torch.inf)
    for via in range(between.shape[1]):
        paths = paths.minimum(paths[:, :, via, None] + paths[:, None, via])
    return paths

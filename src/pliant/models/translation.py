"""An episode whose points are not the twin's, in the twin's terms."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pliant.data.episode import Episode
from pliant.models.batch import Girth, PointMap


@dataclass(frozen=True, eq=False)
class Translation:
    """The `source` as an `episode` of the twin's own points, NaN in the frames that were not read.

    Attributes:
        particles: (N, k) those that carry each of the source's points. If it is not tracked, they carry
            places all over the twin's surface instead.
        weights: (N, k) theirs; NaN for a point that the frames do not show.
        outward: (3,) m, by which the source's points lie off those places on average.
        is_round: Whether the points are around a rope, and keep their offsets from it.
    """

    source: Episode
    episode: Episode
    particles: np.ndarray
    weights: np.ndarray
    outward: np.ndarray
    is_round: bool

    def point_map(self, start: Tensor, frame: int) -> PointMap:
        """To the source's points, for a rollout from the particles `start` (B, P, 3) m in its `frame`.

        A source that is not tracked gets the particles.
        """
        if not self.source.tracked:
            return PointMap()
        particles = torch.from_numpy(self.particles)
        point_map = PointMap(particles, start.new_tensor(self.weights))
        if not self.is_round:
            return point_map
        offsets = start.new_tensor(self.source.points[frame]) - point_map(start)
        return PointMap(particles, point_map.weights, Girth.measure(particles, start, offsets))

"""Which episodes a `particle-grid` twin accepts."""

import numpy as np

from pliant.data.episode import Episode
from pliant.geometry.sampling import is_seen
from pliant.models.interface import ObjectModel
from pliant.models.particle_grid.scales import Scales

# A cloud this many times larger or smaller than those of the fit is in other units, or of another category.
_MAX_SIZE_RATIO = 5.0


class AnyPoints(ObjectModel):
    """The object of a particle model: any cloud of about the size of those in the fit."""

    def __init__(self, scales: Scales) -> None:
        self.scales = scales

    def mismatch(self, episode: Episode, frames: slice) -> str | None:
        points = episode.points[frames]
        cloud = points[is_seen(points).sum(1).argmax()]
        if len(cloud := cloud[is_seen(cloud)]) < 2:
            return "no observed frame shows two points or more"
        size = 2 * float(np.linalg.norm(cloud - cloud.mean(0), axis=1).max())
        if not 1 / _MAX_SIZE_RATIO < size / self.scales.size < _MAX_SIZE_RATIO:
            return f"its points span {size:.3g} m, and the fit's {self.scales.size:.3g} m; check the units"
        return None

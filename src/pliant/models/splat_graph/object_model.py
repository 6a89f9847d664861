"""The object of a `splat-graph` model."""

from typing import TYPE_CHECKING, Self

import numpy as np
from torch import Tensor

from pliant.data.episode import Episode
from pliant.geometry.sampling import is_seen, subsample_randomly
from pliant.geometry.structure import Structure
from pliant.models.constants import Constant
from pliant.models.interface import ObjectModel
from pliant.models.splat_graph.body import ClusteredSplats
from pliant.splats.gaussians import Splats

if TYPE_CHECKING:
    from pliant.models.splat_graph.model import SplatGraph

# Enough of the Gaussians' centres to show the shape, and few enough to plan with.
_REST_POINT_COUNT = 1000


class SplatObject(ObjectModel):
    """Gaussians in clusters. It also serves as the `GaussianObject`, with four control points per cluster."""

    def __init__(self, model: "SplatGraph") -> None:
        self._model = model

    @property
    def gaussians(self) -> Self:
        return self

    @property
    def splats(self) -> Splats:
        return self._model.body.splats

    @property
    def proxy_mesh(self) -> tuple[Structure, np.ndarray]:
        return self._model.proxy.structure, self._model.proxy.pose

    @property
    def control_points(self) -> np.ndarray:
        return self._model.body.control_points

    def constants(self) -> list[Constant]:
        return self._model.dynamics.constants(self._model.proxy.structure.kind)

    def posed(self, control_points: Tensor) -> Splats:
        return self._model.body.posed(control_points)

    def control_point_model(self) -> "SplatGraph":
        return self._model.on_control_points()

    def reconstructed_model(self, splats: Splats, episode: Episode) -> "SplatGraph":
        body = ClusteredSplats.of(episode.label, splats, self._model.proxy.structure.kind)
        return self._model.with_body(body, episode)

    def restarted_model(self, episode: Episode) -> "SplatGraph":
        return self._model.with_body(self._model.body, episode)

    def rest_episode(self) -> Episode:
        centres = subsample_randomly(self.splats.centres.numpy(force=True), _REST_POINT_COUNT)
        return Episode.still(centres, ground=self._model.options.ground)

    def mismatch(self, episode: Episode, frames: slice) -> str | None:
        visible = is_seen(episode.points[frames]).sum(1).max()
        return None if visible >= 3 else "no observed frame shows three points"

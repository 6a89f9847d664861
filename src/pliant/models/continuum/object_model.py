"""The object of a `continuum` model."""

from typing import TYPE_CHECKING

import numpy as np

from pliant.data.episode import Episode
from pliant.data.origin import near_origin
from pliant.geometry.sampling import is_seen
from pliant.geometry.structure import Structure
from pliant.models.constants import Constant
from pliant.models.continuum.body import CORNERS
from pliant.models.interface import ObjectModel
from pliant.solvers.actuation import RANGES

if TYPE_CHECKING:
    from pliant.models.continuum.model import Continuum

# The markers may be this share of the rod's length farther from the base than at rest.
_FARTHER = 0.6


class ContinuumObject(ObjectModel):
    """A rod on a fixed base, with its markers."""

    def __init__(self, model: "Continuum") -> None:
        self._model, self._body = model, model.body

    @property
    def structure(self) -> Structure:
        return self._body.structure

    @property
    def physics(self) -> "Continuum":
        return self._model

    @property
    def control_names(self) -> list[str]:
        return self._model.control_names

    @property
    def fixed_particles(self) -> np.ndarray:
        return np.arange(CORNERS)

    def constants(self) -> list[Constant]:
        return self._model.rod_material.constants() + self._model.actuators.constants(RANGES)

    def rest_episode(self) -> Episode:
        return Episode.still(
            self._body.markers, controls=np.tile(self._model.actuators.neutral.numpy(), (2, 1))
        )

    def mismatch(self, episode: Episode, frames: slice) -> str | None:
        body, controls = self._body, 0 if episode.controls is None else episode.controls.shape[1]
        if episode.point_count != len(body.markers):
            return f"it has {episode.point_count} points, and the twin {len(body.markers)} markers"
        if controls != len(self.control_names):
            return f"it has {controls} `controls`, and the twin {len(self.control_names)}"
        episode = near_origin(episode)[0]
        points = episode.points[frames][:, body.moving_markers]
        if not is_seen(points).any():
            return "none of the twin's points is seen in the observed frames"
        at_rest = np.linalg.norm(body.markers[body.moving_markers] - body.base, axis=-1)
        if (
            excess := np.nanmedian(np.linalg.norm(points - body.base, axis=-1) - at_rest)
        ) > _FARTHER * body.length:
            return (
                f"its points are {excess:.3g} m farther from the twin's base than at rest; give them in "
                "metres, in the axes of the fit"
            )
        if (
            episode.ground is not None
            and np.nanmin(points[..., 2]) < episode.ground + body.clearance / 2 < body.base[2] - body.radius
        ):
            return (
                f"a marker is nearer to the table than an arm of {2 * body.radius:.2g} m across could come; "
                "describe the arm with a `scene`, or leave `ground` out if it never touches"
            )
        return None

"""The object of a `softbody` model."""

from typing import TYPE_CHECKING

import numpy as np

from pliant.data.episode import Episode
from pliant.geometry.registration import Template
from pliant.geometry.structure import Structure
from pliant.models.common import point_identity
from pliant.models.common.registration import PointRegistration
from pliant.models.constants import Constant
from pliant.models.interface import ObjectModel

if TYPE_CHECKING:
    from pliant.models.softbody.model import SoftBody


class SoftObject(ObjectModel):
    """A meshed scene, with the binding of the observed points to it."""

    def __init__(self, model: "SoftBody") -> None:
        self._model, self._binding = model, model.binding

    @property
    def structure(self) -> Structure:
        return self._binding.structure

    @property
    def physics(self) -> "SoftBody":
        return self._model

    @property
    def grasp_centres(self) -> np.ndarray:
        return self._model.grippers.region(len(self._model.grippers.centre))[0].numpy(force=True)

    @property
    def control_names(self) -> list[str]:
        return self._binding.assembly.control_names

    @property
    def fixed_particles(self) -> np.ndarray:
        # An embedded solid, whose particles are not the mesh's nodes, has no pins.
        return self._binding.assembly.pinned

    def constants(self) -> list[Constant]:
        model = self._model
        return [
            *model.constants.constants(model.touches.tolist()),
            *model.adjustments.constants(),
            *model.actuators.constants(self._binding.assembly.fit),
        ]

    def rest_episode(self) -> Episode:
        return self._binding.rest_episode(self._model.table_offset().item())

    def mismatch(self, episode: Episode, frames: slice) -> str | None:
        return self._binding.mismatch(episode, frames)

    def has_same_points(self, episode: Episode, frames: int) -> bool:
        return self._binding.has_same_points(episode, frames)

    def register(self, episode: Episode, frames: int) -> PointRegistration:
        return point_identity.register(Template(self.structure), episode, frames)

"""The object of a `springs` model."""

from typing import TYPE_CHECKING

import numpy as np

from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.geometry.measures import edge_lengths
from pliant.geometry.registration import Template
from pliant.geometry.structure import Structure
from pliant.models.common import dataset_stats, point_identity
from pliant.models.common.grasp_constants import grasp_constants
from pliant.models.common.registration import PointRegistration
from pliant.models.constants import Constant
from pliant.models.interface import Model, ObjectModel
from pliant.models.springs.constants import material_constants
from pliant.models.springs.variants import SpringVariants
from pliant.models.variants import VariantBatch

if TYPE_CHECKING:
    from pliant.models.springs.model import Springs

# No fit changes a rest length by a factor of e^3, so a twin that has one was altered.
_MAX_LOG_CHANGE = 3.0


class SpringObject(ObjectModel):
    """A mesh of nodes, with the fitted rest lengths, contact radius and grasps of its model."""

    def __init__(self, model: "Springs") -> None:
        self._model = model

    @property
    def structure(self) -> Structure:
        return self._model.structure

    @property
    def physics(self) -> "Springs":
        return self._model

    @property
    def contact_radius(self) -> float:
        return max(self._constant("skin"), self._constant("clearance"))

    @property
    def grasp_centres(self) -> np.ndarray:
        return self._model.constants.spacing * self._model.grippers.centre.double().numpy(force=True)

    @property
    def point_edges(self) -> np.ndarray | None:
        return self.structure.edges if self.structure.nodes_are_points else None

    def constants(self) -> list[Constant]:
        model = self._model
        if not model.stats.grippers:
            return material_constants(model)
        grasps = grasp_constants(
            model.grippers,
            may_swivel=model.may_swivel,
            closes=model.stats.grasps,
            fits_centre=not model.stats.few_grasps,
        )
        return material_constants(model) + grasps + model.contact.constants(is_fitted=model.stats.pushes)

    def variant_batch(self, model: Model) -> VariantBatch:
        is_plain = model is self._model and model.device.type == "cpu"
        return SpringVariants(self._model) if is_plain else VariantBatch(model)

    def rest_episode(self) -> Episode:
        stats, lowest = self._model.stats, self.structure.reference[:, 2].min() - self._constant("clearance")
        return Episode.still(
            self.structure.point_reference,
            driven=list(stats.driven) or None,
            ground=lowest if stats.table else None,
        )

    def mismatch(self, episode: Episode, frames: slice) -> str | None:
        return dataset_stats.mismatch(self.structure, self._model.stats, episode, frames)

    def has_same_points(self, episode: Episode, frames: int) -> bool:
        strain = self._model.stats.strain
        return point_identity.length_ratios(self.structure, strain, episode, slice(frames)) is not None

    def register(self, episode: Episode, frames: int) -> PointRegistration:
        structure = self.structure
        lengths = self._model.rest.edges().norm(dim=-1).double().numpy(force=True)
        changes = np.log((lengths + 1e-30) / edge_lengths(structure.rest, structure.edges))
        if not (np.abs(changes) < _MAX_LOG_CHANGE).all():
            raise InputError("no fit gives its rest lengths, so it was altered or is damaged")
        template = Template(structure, lengths, self._constant("clearance"))
        return point_identity.register(template, episode, frames)

    def _constant(self, name: str) -> float:
        return self._model.constants.value(name).item()

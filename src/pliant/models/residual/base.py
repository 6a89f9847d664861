"""What the forms of `residual` share."""

from typing import ClassVar, Generic, TypeVar

import numpy as np
from torch import Tensor, nn

from pliant.models.constants import Quantity
from pliant.models.interface import Model, ObjectModel
from pliant.models.springs import Springs

Backbone = TypeVar("Backbone", bound=Model)


class Corrected(Model, Generic[Backbone]):
    """A physical `backbone`, which has the object and its material, and a `network` that corrects it."""

    name = "residual"
    network: nn.Module

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, self.time_step = backbone, backbone.time_step

    @property
    def object(self) -> ObjectModel:
        return self.backbone.object

    @property
    def action_delay(self) -> float:
        return self.backbone.action_delay

    def clamp_parameters(self) -> None:
        self.backbone.clamp_parameters()

    def describe(self) -> str:
        weights = sum(value.numel() for value in self.network.parameters())
        return f"{self.name}: a network of {weights:,} weights on {self.backbone.describe()}"

    def material(self) -> list[Quantity]:
        return self.backbone.material()

    def log_constants(self) -> dict[str, Tensor]:
        return self.backbone.log_constants()


class CorrectedSprings(Corrected[Springs]):
    """With `acts_on_backbone`, the springs feel the correction, so that their rollouts cannot be replayed."""

    supports = Springs.supports
    acts_on_backbone: ClassVar[bool]


def size_of(backbone: Springs) -> float:
    """Metres across its reference pose."""
    reference = backbone.structure.reference
    return 2 * float(np.linalg.norm(reference - reference.mean(0), axis=1).max())

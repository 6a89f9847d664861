"""What the two forms of `residual` share."""

from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from pliant.models.constants import Quantity
from pliant.models.interface import Model, ObjectModel
from pliant.models.springs import Springs


class CorrectedSprings(Model):
    """A spring `backbone`, which has the object and its material, and a `network` that corrects it.

    Attributes:
        acts_on_backbone: Whether the backbone feels the correction, so that its rollouts cannot be replayed.
    """

    name = "residual"
    supports = Springs.supports
    acts_on_backbone: ClassVar[bool]
    network: nn.Module

    def __init__(self, backbone: Springs) -> None:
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


def size_of(backbone: Springs) -> float:
    """Metres across its reference pose."""
    reference = backbone.structure.reference
    return 2 * float(np.linalg.norm(reference - reference.mean(0), axis=1).max())

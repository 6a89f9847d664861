"""`OffsetResidual`: the backbone's steps, and then the network's offsets."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pliant.models.batch import Actions, Observation, PointMap, State
from pliant.models.common.divergence import checked
from pliant.models.continuum.model import Continuum
from pliant.models.residual.base import Corrected
from pliant.models.residual.offsets.inputs import FeatureMemory, Handles, OffsetFeatures
from pliant.models.residual.offsets.network import OffsetNetwork
from pliant.models.softbody.model import SoftBody

# Seconds in which a backbone forgets the pose that it was started in.
FADING = 0.25
# In the distance that the points typically move: one unit of the network's output, and the longest offset.
_UNIT, _MAX_OFFSET = 0.3, 2.0
# Rollouts times steps that the network takes at once, which bounds its memory.
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class OffsetState(State):
    """The backbone's state, and the `offsets` (B, P, 3) m from its nodes to the particles.

    Attributes:
        age: (B,) s since the start.
        first: (B, H, 3) m, the handles' offsets in the first step, once that has been taken.
    """

    physics: Any
    memory: FeatureMemory
    offsets: Tensor
    age: Tensor
    first: Tensor

    @property
    def positions(self) -> Tensor:
        return self.physics.positions + self.offsets


class OffsetResidual(Corrected[Continuum | SoftBody]):
    """A `backbone` whose points typically move `reach` m, and a network that shifts its particles."""

    backbone_kind: ClassVar[type[Continuum | SoftBody]]
    network: OffsetNetwork

    def __init__(self, backbone: Continuum | SoftBody, reach: float) -> None:
        super().__init__(backbone)
        if not 0 < reach < math.inf:
            raise ValueError(f"its reach is {reach}")
        self.features = OffsetFeatures(Handles(backbone.object), backbone.actuators, self.time_step, reach)
        self.network = OffsetNetwork(self.features.count, len(self.features.handles))

    @staticmethod
    def around(backbone: Continuum | SoftBody, reach: float) -> "OffsetResidual":
        """Wrap `backbone` in a new network, whose offsets are zero until it is trained."""
        return _FORMS[backbone.name](backbone, reach)

    def with_backbone(self, backbone: Continuum | SoftBody) -> "OffsetResidual":
        """The same network around another `backbone` of the same object."""
        model = self.around(backbone, self.features.reach)
        model.network.load_state_dict(self.network.state_dict())
        return model

    def config(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = self.backbone.config()
        own = {"correction": "offsets", "physics": self.backbone.name, "reach": self.features.reach}
        return {"backbone": values} | own, arrays

    @classmethod
    def from_config(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> "OffsetResidual":
        kind = _FORMS[values["physics"]].backbone_kind
        return cls.around(kind.from_config(values["backbone"], arrays), values["reach"])

    def in_metres(self, outputs: Tensor) -> Tensor:
        """The handles' offsets in the body's axes, from the network's `outputs`."""
        return _MAX_OFFSET * self.features.reach * (_UNIT / _MAX_OFFSET * outputs).tanh()

    def start(self, observation: Observation) -> tuple[OffsetState, PointMap]:
        physics, point_map = self.backbone.start(observation)
        nodes = physics.positions
        first = nodes.new_zeros(len(nodes), len(self.features.handles), 3)
        memory = self.features.start(observation, nodes)
        return OffsetState(
            physics, memory, torch.zeros_like(nodes), nodes.new_zeros(len(nodes)), first
        ), point_map

    @checked
    def advance(self, state: OffsetState, actions: Actions) -> tuple[Tensor, OffsetState]:
        nodes, physics = self.backbone.advance(state.physics, actions)
        features, axes, memory = self.features(state.memory, nodes, actions)
        parts = features.split(max(1, _ROWS_AT_ONCE // len(features)), 1)
        handles = self.in_metres(torch.cat([self.network(part) for part in parts], 1)).to(nodes)
        first = torch.where(state.age[:, None, None] > 0, state.first, handles[:, 0])
        ages = state.age[:, None] + self.time_step * torch.arange(1, actions.steps + 1).to(nodes)
        handles = handles - first[:, None] * (-ages / FADING).exp()[..., None, None]
        offsets = self.features.handles.weights @ (handles @ axes)
        return nodes + offsets, OffsetState(physics, memory, offsets[:, -1], ages[:, -1], first)

    def with_positions(self, state: OffsetState, positions: Tensor) -> OffsetState:
        return replace(state, physics=self.backbone.with_positions(state.physics, positions - state.offsets))


class ContinuumResidual(OffsetResidual):
    """Supports what `continuum` does."""

    backbone_kind, supports = Continuum, Continuum.supports


class SoftBodyResidual(OffsetResidual):
    """Supports what `softbody` does."""

    backbone_kind, supports = SoftBody, SoftBody.supports


_FORMS: dict[str, type[OffsetResidual]] = {Continuum.name: ContinuumResidual, SoftBody.name: SoftBodyResidual}

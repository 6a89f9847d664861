"""`TableResidual`: the backbone's steps, and then the network's offsets."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant.models.batch import Actions, Observation, PointMap, State
from pliant.models.common.divergence import checked
from pliant.models.residual.base import CorrectedSprings, size_of
from pliant.models.residual.table.inputs import SlideInputs
from pliant.models.residual.table.network import SlideNetwork
from pliant.models.springs import Springs, SpringState

# Nodes times steps times rollouts that the network takes at once, which bounds its memory.
_ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class TableState(State):
    """The backbone's state, and the `offsets` (B, P, 3) m from its nodes to the particles."""

    physics: SpringState
    offsets: Tensor

    @property
    def positions(self) -> Tensor:
        return self.physics.positions + self.offsets

    @property
    def wrenches(self) -> Tensor:
        return self.physics.wrenches


class TableResidual(CorrectedSprings):
    """A spring `backbone` whose particles a network slides along the table."""

    acts_on_backbone = False
    network: SlideNetwork

    def __init__(self, backbone: Springs) -> None:
        super().__init__(backbone)
        self.network = SlideNetwork(size_of(backbone))

    def with_backbone(self, backbone: Springs) -> "TableResidual":
        """The same network around another `backbone` of the same object."""
        model = TableResidual(backbone)
        model.network.load_state_dict(self.network.state_dict())
        return model

    def config(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = self.backbone.config()
        return {"backbone": values, "correction": "slide"}, arrays

    @classmethod
    def from_config(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> "TableResidual":
        return cls(Springs.from_config(values["backbone"], arrays))

    def start(self, observation: Observation) -> tuple[TableState, PointMap]:
        physics, point_map = self.backbone.start(observation)
        return TableState(physics, torch.zeros_like(physics.positions)), point_map

    @checked
    def advance(self, state: TableState, actions: Actions) -> tuple[Tensor, TableState]:
        closed = torch.cat([state.physics.grasp.closed[:, None], actions.gripper_closed[:, :-1]], 1).any(2)
        grasps, paths, wrenches = closed[:, 1:] & ~closed[:, :-1], [], []
        for first, stop in pairwise(sorted({0, actions.steps, *grasps.any(0).nonzero()[:, 0].tolist()})):
            part = actions.between(first, stop)
            path, state = self._corrected(_handed_over(state, part, grasps[:, first]), part)
            paths.append(path)
            wrenches.append(state.wrenches)
        return torch.cat(paths, 1), replace(
            state, physics=replace(state.physics, reactions=torch.cat(wrenches, 1))
        )

    def _corrected(self, state: TableState, actions: Actions) -> tuple[Tensor, TableState]:
        nodes, physics = self.backbone.advance(state.physics, actions)
        path, offsets = torch.cat([state.physics.positions[:, None], nodes], 1), [state.offsets[:, None]]
        steps = max(1, _ROWS_AT_ONCE // state.offsets.shape[:2].numel())
        for first in range(0, actions.steps, steps):
            part = actions.between(first, min(first + steps, actions.steps))
            inputs = SlideInputs.of(
                self.backbone, physics, path[:, first : first + steps + 1], part, self.time_step
            )
            offsets.append(self.network(inputs, offsets[-1][:, -1]))
        return nodes + torch.cat(offsets[1:], 1), TableState(physics, offsets[-1][:, -1])

    def with_positions(self, state: TableState, positions: Tensor) -> TableState:
        return TableState(self.backbone.with_positions(state.physics, positions), torch.zeros_like(positions))


def _handed_over(state: TableState, actions: Actions, grasps: Tensor) -> TableState:
    """In the rollouts where a gripper `grasps` (B,) now, shift the backbone by the offset under that gripper.

    A shift strains nothing, and leaves the particles where they are. It cannot be made while another gripper
    or a driven point holds the object.
    """
    if actions.driven or not grasps.any():
        return state
    distances = (state.positions[:, None] - actions.gripper_position[:, 0, :, None]).norm(dim=-1)
    nearest = distances.where(actions.gripper_closed[:, 0, :, None], torch.inf).amin(1).argmin(1)
    shift = (state.offsets[torch.arange(len(nearest)), nearest] * grasps[:, None])[:, None].expand_as(
        state.offsets
    )
    return TableState(state.physics.changed_by(shift, torch.zeros_like(shift)), state.offsets - shift)

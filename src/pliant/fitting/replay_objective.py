"""Trains a `TableResidual` on rollouts of its frozen backbone, each of which is computed only once.

    loss = log(mean(distance to the recorded points + 0.25 |offset|))

The second term corrects only an error that recurs. Much of the error in contact is chance. The replay has
longer steps than the model, and no shift at a new grasp, so validation runs the model itself.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pliant.fitting.objective import Loss
from pliant.fitting.point_objective import PointObjective, distances_to_recorded, log_mean_distance
from pliant.fitting.stages import WindowStage
from pliant.models import PointMap
from pliant.models.residual.table.inputs import SlideInputs
from pliant.models.residual.table.model import TableResidual
from pliant.models.springs import SpringState
from pliant.rollout.windows import (
    ParticlePaths,
    Window,
    frame_steps_of,
    predicted_points,
    resampled,
    sample_actions,
    start_of,
    step_clock,
)

# Seconds between the steps that the network is trained on. The offsets are interpolated between them.
_INTERVAL = 0.13
# The most training windows. Each costs one rollout of the backbone.
_WINDOWS = 48
_OFFSET_PENALTY = 0.25


class _Replay(NamedTuple):
    """The backbone's `nodes` (1, F, P, 3) m in a window's frames, which are `steps` (1, F) of `inputs`."""

    nodes: Tensor
    point_map: PointMap
    inputs: SlideInputs
    steps: np.ndarray


class ReplayObjective:
    """The `Training` on the whole windows of the objective on `points`."""

    def __init__(self, points: PointObjective) -> None:
        self._windows = {on_all: points.whole_windows(_WINDOWS, on_all=on_all) for on_all in (False, True)}
        self._replays: dict[tuple, _Replay] = {}

    def batch(self, rng: np.random.Generator, stage: WindowStage, horizon: float) -> list[Window]:
        """Always of whole windows."""
        windows = self._windows[stage.on_all]
        return [windows[index] for index in rng.permutation(len(windows))[: stage.batch]]

    def loss(self, model: TableResidual, windows: Sequence[Window]) -> Loss:
        total, count = torch.zeros(()), torch.zeros(())
        for window in windows:
            key = window.episode, window.first, window.stop
            if key not in self._replays:
                self._replays[key] = _replay(model, window)
            nodes, point_map, inputs, steps = self._replays[key]
            none = torch.zeros_like(nodes[:, 0])
            offsets = resampled(torch.cat([none[:, None], model.network(inputs, none)], 1), steps)
            points = predicted_points([window], ParticlePaths(none, nodes + offsets, point_map, None))
            distances, counted = distances_to_recorded(points, [window])
            offset = (offsets.square().sum(-1) + 1e-8).sqrt().mean()
            total = total + distances.sum() + _OFFSET_PENALTY * offset * counted.sum()
            count = count + counted.sum()
        return Loss(total, count, log_mean_distance)


@torch.no_grad()
def _replay(model: TableResidual, window: Window) -> _Replay:
    backbone, steps = model.backbone, frame_steps_of(model, [window])
    stride = max(1, round(_INTERVAL / model.time_step))
    clock = step_clock(model, stride * math.ceil(steps.max() / stride) * model.time_step)
    state, point_map = start_of(backbone, [window])
    assert isinstance(state, SpringState)
    actions = sample_actions(backbone, [window], clock, state.positions.dtype)
    nodes, last = backbone.advance(state, actions)
    path = torch.cat([state.positions[:, None], nodes], 1)
    sparse = actions.map(lambda each: each[:, ::stride])
    inputs = SlideInputs.of(backbone, last, path[:, ::stride], sparse, stride * model.time_step)
    return _Replay(resampled(path, steps), point_map, inputs, steps / stride)

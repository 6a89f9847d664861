"""Trains an `OffsetResidual` on rollouts of its frozen backbone, each of which is computed only once.

The offsets move the scored points linearly, so a frame of a rollout is one row of an ordinary regression.
Each member of the ensemble draws its own rows. The rollouts cover the recordings, and as many again start in
motion.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pliant.errors import DivergenceError
from pliant.fitting.objective import Loss
from pliant.fitting.point_objective import SMOOTHING, PointObjective, log_mean_distance
from pliant.fitting.spans import in_batches
from pliant.fitting.stages import WindowStage
from pliant.geometry.sampling import subsample_evenly
from pliant.models import Model
from pliant.models.residual.offsets.model import FADING, OffsetResidual
from pliant.models.residual.offsets.network import MEMBERS
from pliant.rollout.windows import (
    ParticlePaths,
    Window,
    frame_steps_of,
    observation,
    predicted_points,
    recorded,
    resampled,
    sample_actions,
    start_of,
    step_clock,
)

# The nodes times the seconds that the whole windows may have together, and the fewest and the most of those.
_WORK, _WINDOWS = 60_000, (4, 96)
# The most frames and points that are kept of a window.
_FRAMES, _POINTS = 250, 32
_ROLLOUTS_AT_ONCE = 8
# Metres. The points' response to a handle is a finite difference, which is exact since it is linear.
_NUDGE = 1e-6


class _Rows(NamedTuple):
    """M frames, with n points in each.

    Attributes:
        features: (M, F).
        errors: (M, n, 3) m from the backbone's points to the recorded ones, in the body's axes; NaN for none.
        weights: (M, n, H) each point's share of the handles' offsets.
    """

    features: Tensor
    errors: Tensor
    weights: Tensor


class _Draw(NamedTuple):
    """The rows at these `shares` (MEMBERS, batch) of the way through the training data, or all data."""

    on_all: bool
    shares: Tensor


class OffsetObjective:
    """The `Training` on windows of the objective on `points`."""

    def __init__(self, points: PointObjective) -> None:
        self._points = points
        self._replays: dict[tuple, _Rows] = {}
        self._rows: dict[bool, _Rows] = {}

    def batch(self, rng: np.random.Generator, stage: WindowStage, horizon: float) -> _Draw:
        return _Draw(stage.on_all, torch.from_numpy(rng.random((MEMBERS, stage.batch))))

    def loss(self, model: OffsetResidual, draw: _Draw) -> Loss:
        if draw.on_all not in self._rows:
            self._rows[draw.on_all] = self._all_rows(model, draw.on_all)
        rows = self._rows[draw.on_all]
        features, errors, weights = (each[(draw.shares * len(each)).long()] for each in rows)
        counted = ~errors[..., 0].isnan()
        misses = weights @ model.in_metres(model.network.each_member(features)) - errors.nan_to_num()
        distances = (misses.square().sum(-1) + SMOOTHING**2).sqrt() * counted
        return Loss(distances.sum(), counted.sum(), log_mean_distance)

    def _all_rows(self, model: OffsetResidual, on_all: bool) -> _Rows:
        seconds = self._points.whole_windows(1, on_all=False)[0].horizons[-1]
        count = int(np.clip(_WORK / (len(model.features.handles.weights) * seconds), *_WINDOWS))
        windows = self._points.whole_windows(count, on_all=on_all)
        windows += self._points.short_windows(len(windows), seconds / 4, on_all=on_all)
        for batch in in_batches(
            [each for each in windows if _key(each) not in self._replays], _ROLLOUTS_AT_ONCE
        ):
            try:
                self._replays.update(zip(map(_key, batch), _replayed(model, batch), strict=True))
            except DivergenceError:
                continue
        if not (parts := [self._replays[key] for key in map(_key, windows) if key in self._replays]):
            raise DivergenceError("Every rollout of the backbone diverged.")
        return _Rows(*map(torch.cat, zip(*parts, strict=True)))


def _key(window: Window) -> tuple:
    return window.episode, window.first, window.stop


@torch.no_grad()
def _replayed(model: OffsetResidual, windows: Sequence[Window]) -> list[_Rows]:
    backbone: Model = model.backbone
    observed, frame_steps = observation(windows), frame_steps_of(model, windows)
    state, point_map = start_of(backbone, windows, observed)
    start = state.positions
    actions = sample_actions(
        backbone, windows, step_clock(model, frame_steps.max() * model.time_step), start.dtype
    )
    path = backbone.advance(state, actions)[0]
    features, axes, _ = model.features(model.features.start(observed, start), path, actions)

    # While a rollout still has the pose that it was started in, the model fades the network's offsets in.
    settled = frame_steps.max(0) * model.time_step > min(FADING, frame_steps.max() * model.time_step / 2)
    frames = subsample_evenly(np.flatnonzero(settled), _FRAMES)
    steps, points = frame_steps[:, frames], recorded(windows)[:, frames]
    nodes = resampled(torch.cat([start[:, None], path], 1), steps)
    columns = np.resize(
        subsample_evenly(np.arange(points.shape[2]), _POINTS),
        _POINTS if windows[0].target else min(_POINTS, points.shape[2]),
    )

    def scored(nodes: Tensor) -> Tensor:
        return predicted_points(windows, ParticlePaths(start, nodes, point_map, None), points)[:, :, columns]

    plain, nudges = scored(nodes), _NUDGE * model.features.handles.weights.T[..., None]
    weights = torch.stack([(scored(nodes + nudge) - plain)[..., 0] / _NUDGE for nudge in nudges], -1)
    at_frames = torch.arange(len(windows))[:, None], torch.from_numpy(steps.round().clip(1) - 1).long()
    errors = (points[:, :, columns] - plain) @ axes[at_frames].mT
    batch = features[at_frames], errors.float(), weights.nan_to_num().clamp(-2, 2).float()
    return [
        _Rows(*(each[index, kept] for each in batch))
        for index, kept in enumerate(torch.from_numpy(steps > 0))
    ]

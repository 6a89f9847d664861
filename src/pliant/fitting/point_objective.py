"""The objective on points: the distance between predicted and recorded ones.

    loss = log( mean over seen, undriven points of sqrt(|x_predicted - x_recorded|^2 + eps^2) )

A distance, unlike its square, lets a spike pull no harder than any other point. The logarithm frees the
loss from the object's scale.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pliant.data.episode import Episode
from pliant.errors import DivergenceError
from pliant.fitting.objective import Loss, Share
from pliant.fitting.spans import in_batches
from pliant.fitting.split import Split
from pliant.fitting.stages import WindowStage
from pliant.models import Model
from pliant.rollout.targets import nearest_of
from pliant.rollout.variants import variant_paths
from pliant.rollout.windows import ParticlePaths, Window, predicted_points, recorded, roll_out
from pliant.twin.uncertainty import ErrorModel

# The eps above, in metres. It gives the distance a gradient at zero, and is below any sensor's noise.
SMOOTHING = 1e-4
# How many training windows `training_errors` rolls out, and how many more than the held-out ones calibrate
# the error radius.
_JUDGED_WINDOWS, _CALIBRATION_WINDOWS = 4, 32
# Identification compares about this many frames of each window, since neighbouring frames say the same.
_FRAMES_COMPARED = 30
# It rolls out whole episodes until they add up to this many nodes times seconds, but at least so many. More
# would cost more than a few constants can gain, and the other stages use the rest.
_IDENTIFICATION_WORK, _MIN_IDENTIFICATION_WINDOWS = 4000, 4
# Seconds that its short windows last at most. Their loss is smooth where that of a whole episode is rough.
_SHORT_HORIZON = 0.7
# Windows in one of its batches, which bounds the memory and lets workers share them out.
_RESIDUAL_BATCH = 16

Batches = Sequence[Sequence[Window]]


class ResidualBatch(NamedTuple):
    """Windows for the `term` "whole" or "short" of identification, and the number of each one's episode."""

    term: str
    windows: list[Window]
    episodes: list[int]


class PointObjective:
    """Windows of the episodes in a `Split`, scored against their points. See `Objective`."""

    uses_wrenches = False

    def __init__(self, split: Split) -> None:
        self._split = split

    def episodes(self) -> tuple[list[Episode], list[Episode]]:
        return self._split.training_episodes(), [span.episode for span in self._split.validation]

    def batch(self, rng: np.random.Generator, stage: WindowStage, horizon: float) -> list[Window]:
        spans = self._split.everything if stage.on_all else self._split.training
        windows = spans.random_windows(rng, stage.batch, horizon, stage.particles)
        return [replace(window, augment=True) for window in windows] if stage.augment else windows

    def whole_windows(self, limit: int, *, on_all: bool) -> list[Window]:
        """At most `limit` whole training episodes, or of all episodes."""
        return (self._split.everything if on_all else self._split.training).whole_windows(limit)

    def short_windows(self, count: int, horizon: float, *, on_all: bool) -> list[Window]:
        """At most `count` windows of `horizon` seconds, which are spread over the same episodes."""
        return (self._split.everything if on_all else self._split.training).short_windows(count, horizon)

    def validation_batches(self) -> list[list[Window]]:
        return self._split.validation_batches()

    def residual_batches(self, model: Model, *, on_all: bool) -> list[ResidualBatch]:
        """The windows of identification. They depend on the recordings' size, and not on the budget."""
        spans, structure = self._split.everything if on_all else self._split.training, model.object.structure
        assert structure
        seconds = float(
            np.mean([window.horizons[-1] for window in spans.whole_windows(_CALIBRATION_WINDOWS)])
        )
        count = max(_MIN_IDENTIFICATION_WINDOWS, int(_IDENTIFICATION_WORK / (len(structure.rest) * seconds)))
        terms = {"whole": spans.whole_windows(count)}
        if model.object.variant_batch(model).is_parallel:
            terms["short"] = spans.short_windows(
                max(8, 2 * len(terms["whole"])), min(_SHORT_HORIZON, seconds / 3)
            )
        numbers = {span.episode: number for number, span in enumerate(spans)}
        return [
            ResidualBatch(term, windows, [numbers[window.episode] for window in windows])
            for term, chosen in terms.items()
            for windows in in_batches(chosen, _RESIDUAL_BATCH)
        ]

    def residuals(
        self, model: Model, batch: ResidualBatch, variants: Sequence[Callable[[], object]]
    ) -> dict[str, np.ndarray]:
        """By term, (K, B, M, 3) for the K `variants`: NaN where unseen, and infinite if one diverges."""
        windows, frames = batch.windows, max(window.frame_count for window in batch.windows)
        compared = np.arange(frames - 1, -1, -max(1, frames // _FRAMES_COMPARED))[::-1].copy()
        points = recorded(windows)[:, compared]
        rollouts = variant_paths(model, windows, variants, frames=compared, wrenches=self.uses_wrenches)
        errors = [
            (predicted_points(windows, paths, points) - points if paths else points + math.inf).flatten(1, 2)
            for paths in rollouts
        ]
        return {batch.term: torch.stack(errors).float().numpy()} | self._other_residuals(
            model, batch, rollouts
        )

    def _other_residuals(
        self, model: Model, batch: ResidualBatch, rollouts: Sequence[ParticlePaths | None]
    ) -> dict[str, np.ndarray]:
        return {}

    def term_weights(self, terms: Sequence[str]) -> dict[str, float]:
        """Whole and short windows count alike."""
        return dict.fromkeys(terms, 1 / len(terms))

    @staticmethod
    def loss(model: Model, windows: Sequence[Window]) -> Loss:
        distance, counted = distances(model, windows)
        return Loss(distance.sum(), counted.sum(), log_mean_distance)

    @staticmethod
    @torch.no_grad()
    def error_sum(model: Model, batches: Batches, share: Share = list) -> tuple[float, int]:
        total, count = 0.0, 0
        try:
            for windows in filter(None, map(share, batches)):
                distance, counted = distances(model, windows)
                total, count = total + float(distance.sum()), count + int(counted.sum())
        except DivergenceError:
            total = math.inf
        return total, count

    def longest_horizon(self, batches: Batches) -> float:
        return max(float(window.horizons[-1]) for windows in batches for window in windows)

    def baseline_errors(self, model: Model, batches: Batches) -> dict[str, float]:
        """For "still", which stays as last observed, and "carried", which shifts with the mean hold."""
        errors: dict[str, list[Tensor]] = {"still": [], "carried": []}
        for window in (window for windows in batches for window in windows):
            points = recorded([window])
            last = points.new_tensor(window.scored(window.observed)[-1])
            holds = np.concatenate(window.track.at(window.now + np.r_[0, window.horizons])[:2], axis=1)
            shifts = points.new_tensor((holds[1:] - holds[0]).sum(1, keepdims=True) / max(1, holds.shape[1]))
            is_cloud = window.target and not window.target.tracked
            for name, prediction in (("still", last.expand_as(points)), ("carried", (last + shifts)[None])):
                matched = nearest_of(prediction, points) if is_cloud else prediction
                errors[name].append((points - matched).norm(dim=-1).ravel())
        means = {name: float(torch.cat(parts).nanmean()) for name, parts in errors.items()}
        return {name: mean for name, mean in means.items() if math.isfinite(mean)}

    def training_errors(self, model: Model) -> dict[str, float]:
        batches = [[window] for window in self._split.training.whole_windows(_JUDGED_WINDOWS)]
        total, count = self.error_sum(model, batches)
        return (
            {"twin": total / count} | self.baseline_errors(model, batches)
            if count and total < math.inf
            else {}
        )

    def error_model(self, model: Model, estimate: float) -> tuple[ErrorModel | None, float]:
        """The errors on the recordings give its shape. Of a lone take, only the held-out end does."""
        split, batches = self._split, self.validation_batches()
        if len(split.everything) > 1:
            batches += in_batches(split.training.whole_windows(_CALIBRATION_WINDOWS), _CALIBRATION_WINDOWS)
        takes = [span.episode for span in split.everything]
        return ErrorModel.measure(model, batches, estimate, takes, len(split.validation))


def log_mean_distance(total: Tensor, count: Tensor) -> Tensor:
    return ((total + SMOOTHING) / (count + 1)).log()


def distances(model: Model, windows: Sequence[Window]) -> tuple[Tensor, Tensor]:
    """The smoothed distances (B, F, N) m, zero where a point does not count, and whether it does."""
    return distances_to_recorded(roll_out(model, windows), windows)


def distances_to_recorded(points: Tensor, windows: Sequence[Window]) -> tuple[Tensor, Tensor]:
    """As `distances`, for the predicted `points` (B, F, N, 3) m."""
    error = points - recorded(windows)
    counted = ~error[..., 0].isnan()
    squares = torch.where(counted[..., None], error, 0.0).square().sum(-1)
    return (squares + SMOOTHING**2).sqrt() * counted, counted

"""What the trainer minimises and validates: a `FitProblem`, which a recipe builds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from pliant.data.episode import Episode
from pliant.fitting.identification.unknowns import Unknowns
from pliant.fitting.stages import Stage, WindowStage
from pliant.models import Model
from pliant.twin.uncertainty import ErrorModel

# From a list of rollouts to those that this worker runs.
Share = Callable[[Sequence[Any]], Sequence[Any]]


class Loss(NamedTuple):
    """A loss of the form `reduce(total, terms)`: `total` is one or more sums, and `terms` counts its terms.

    Both are additive over batches, so workers can add theirs and get the loss of the combined batch.
    """

    total: Tensor
    terms: Tensor
    reduce: Callable[[Tensor, Tensor], Tensor]

    def value(self) -> Tensor:
        return self.reduce(self.total, self.terms)

    def plus(self, penalty: Callable[[], Tensor]) -> "Loss":
        return self._replace(reduce=lambda total, count: self.reduce(total, count) + penalty())


class Training(Protocol):
    """What the optimisers need of an `Objective`.

    The trainer hands its batches back to it, and never looks into them.
    """

    def batch(self, rng: np.random.Generator, stage: WindowStage, horizon: float) -> Any:
        """At most `stage.batch` random training rollouts, each of `horizon` seconds."""

    def loss(self, model: Any, batch: Any, /) -> Loss:
        """The differentiable training loss. It raises `DivergenceError` if a rollout diverges."""


class Objective(Training, Protocol):
    """Training and validation data, and the distance of a model's rollouts from them."""

    def episodes(self) -> tuple[list[Episode], list[Episode]]:
        """The training episodes and the validation episodes."""

    def validation_batches(self) -> list[Any]:
        """Open-loop rollouts of the held-out recordings, the same on every call."""

    def error_sum(self, model: Any, batches: Sequence[Any], share: Share, /) -> tuple[float, int]:
        """The sum of the errors in metres, and their number. The sum is infinite if a rollout diverges."""

    def longest_horizon(self, batches: Sequence[Any], /) -> float:
        """Seconds that the longest rollout of the validation `batches` lasts."""

    def baseline_errors(self, model: Any, batches: Sequence[Any], /) -> dict[str, float]:
        """Metres, the mean errors of the trivial predictions on the validation `batches`."""

    def training_errors(self, model: Any, /) -> dict[str, float]:
        """Metres, the errors of the "twin" and the baselines on whole training episodes; may be empty."""

    def error_model(self, model: Any, estimate: float, /) -> tuple[ErrorModel | None, float]:
        """How the error grows, if that can be measured, and its mean in metres on a new take.

        The mean is the cross-validated `estimate`, unless the recordings themselves show more.
        """


@dataclass(frozen=True)
class Phase:
    """One model, the stages that fit it, and a faster `training` than the objective's if it has one."""

    model: Model
    stages: Sequence[Stage]
    training: Training | None = None


@dataclass(frozen=True)
class FitProblem:
    """All that the trainer needs.

    Attributes:
        phases: One, or two of which the second model contains the first. The second starts where the first
            ended, and is kept only if it does better on validation.
        penalty: A scalar regulariser. It is added to the logarithm of the error, so 0.01 weighs as 1% of it.
        unknowns: The physical constants with their prior and bounds, if the model has any.
        finish: Completes the model that is kept, and returns entries for the twin's summary.
    """

    phases: Sequence[Phase]
    objective: Objective
    penalty: Callable[[], Tensor] = lambda: torch.zeros(())
    unknowns: Unknowns | None = None
    finish: Callable[[Model], dict[str, Any]] = lambda model: {}

    def regulariser(self) -> Tensor:
        """() the `penalty` and the constants' prior."""
        return self.penalty() + self.unknowns.penalty() if self.unknowns else self.penalty()

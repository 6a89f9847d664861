"""The fit of one kind of model."""

import math
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pliant.data.episode import Episode
from pliant.data.origin import near_origin
from pliant.data.repair import repaired
from pliant.errors import InputError, PliantWarning
from pliant.kernels.torch_state import own_torch_state
from pliant.models import Model, ModelSettings
from pliant.twin.admission import require_match, require_one_object
from pliant.twin.fitting.budget import Budget, FitProgress
from pliant.twin.fitting.checkpoint import Checkpoint
from pliant.twin.fitting.constraints import loose_constants
from pliant.twin.fitting.objective import distances, still_error
from pliant.twin.fitting.pace import SMALL_BATCH
from pliant.twin.fitting.split import VALIDATION_HORIZON, Split
from pliant.twin.fitting.trainer import Trainer
from pliant.twin.trust import ActionRange, ErrorModel
from pliant.twin.twin import Twin

_PROBE_WINDOWS = 16
_NEGLIGIBLE_ERROR = 1e-3  # m


class FitInterrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. `twin` is the best one so far."""

    def __init__(self, twin: Twin) -> None:
        super().__init__("The fit was interrupted.")
        self.twin = twin


@dataclass(frozen=True)
class Request:
    """The checked arguments of `fit`."""

    minutes: float
    steps: int | None
    seed: int
    settings: ModelSettings
    checkpoint: str | os.PathLike[str] | None
    resume: bool
    progress: Callable[[FitProgress], None] | None


def split_of(episodes: Sequence[Episode], seed: int) -> Split:
    return Split([repaired(near_origin(episode)[0]) for episode in episodes], seed)


def fit_model(kind: type[Model], episodes: Sequence[Episode], request: Request) -> Twin:
    own, seed, checkpoint = request.settings, request.seed, request.checkpoint
    if not kind.takes_any_points:
        require_one_object(episodes)
    settings = {
        "model": kind.name,
        "minutes": float(request.minutes) if request.steps is None else None,
        "steps": None if request.steps is None else int(request.steps),
        "seed": int(seed),
        **vars(own),
        "leave_out": list(own.leave_out),
    }
    keeper = None if checkpoint is None else Checkpoint(checkpoint, episodes, settings)

    with own_torch_state(seed):
        split = split_of(episodes, seed)
        fitted = kind.create(split.training_episodes(), own)
        for episode in episodes:
            require_match(fitted, episode)
        try:
            is_translated = split.translate(fitted)
        except InputError as error:
            advice = f"The twin is {fitted.describe()}; `structure` and `max_nodes` change that."
            raise InputError(f"{error} {advice}") from error
        if is_translated:
            fitted.study(split.training_episodes())
        trainer = Trainer(fitted, split, Budget(request.minutes, request.steps), seed)

        def after_step(state: FitProgress) -> None:
            if keeper:
                keeper.save_if_due(trainer)
            if request.progress:
                request.progress(state)

        trainer.compile()
        trainer.budget.start(0, 0.0)
        if keeper and request.resume and checkpoint is not None:
            if Path(checkpoint).exists():
                keeper.restore(trainer)
            else:
                warnings.warn(
                    f"{checkpoint}: does not exist, so the fit starts anew.", PliantWarning, stacklevel=3
                )
        try:
            trainer.run(after_step)
        except KeyboardInterrupt:
            if not trainer.budget.steps:
                raise
            raise FitInterrupted(_best_twin(trainer, split, settings, interrupted=True)) from None
        if trainer.best_error is None:
            # No validation ended, so running one again raises with the episode and the frame.
            for windows in trainer.validation:
                distances(fitted, windows)
        elif trainer.best_error > (still := still_error(trainer.validation)) + _NEGLIGIBLE_ERROR:
            warnings.warn(
                f"The twin is {1e3 * trainer.best_error:.1f} mm off on validation, and an object that stays "
                f"still only {1e3 * still:.1f} mm. Fit for longer, or check the actions and `ground`.",
                PliantWarning,
                stacklevel=3,
            )
        try:
            return _best_twin(trainer, split, settings, interrupted=False)
        except KeyboardInterrupt:
            raise FitInterrupted(_best_twin(trainer, split, settings, interrupted=True)) from None


def _best_twin(trainer: Trainer, split: Split, settings: dict, *, interrupted: bool) -> Twin:
    model, best, rival = trainer.outcome()
    summary = {
        "validation_error": best.error if best.error < math.inf else None,
        "backbone_error": rival.error if rival and rival.error < math.inf else None,
        "validation_horizon": round(
            max(float(w.horizons[-1]) for each in trainer.validation for w in each), 2
        ),
        "training_episodes": [span.episode.name for span in split.training],
        "validation_episodes": [span.episode.name for span in split.validation],
        "steps": trainer.budget.steps,
        # A fit by steps stores no time, so that its file repeats too.
        "seconds": round(trainer.budget.seconds, 1) if trainer.budget.timed else None,
        "interrupted": interrupted,
    }
    twin = Twin(model, settings, summary, actions=ActionRange.of_all(split.training_episodes()))
    if best.error < math.inf:
        twin.errors = ErrorModel.measure(model, trainer.validation)
    if not interrupted and model.constants_by_name():
        horizon = trainer.validation_horizon
        count = _PROBE_WINDOWS if horizon == VALIDATION_HORIZON else SMALL_BATCH
        windows = split.training_batch(np.random.default_rng(0), count, horizon / 3)
        summary["unconstrained"] = loose_constants(model, windows)
    return twin

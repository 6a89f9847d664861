"""The fit of one kind of model."""

import math
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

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
from pliant.twin.fitting.course import PointCourse
from pliant.twin.fitting.objective import distances, still_error
from pliant.twin.fitting.pace import SMALL_BATCH
from pliant.twin.fitting.split import VALIDATION_HORIZON, Split
from pliant.twin.fitting.trainer import Best, Trainer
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
    if not kind.takes_any_points:
        require_one_object(episodes)
    settings = stored_settings(kind, request)
    with own_torch_state(request.seed):
        split = split_of(episodes, request.seed)
        fitted = kind.create(split.training_episodes(), request.settings)
        for episode in episodes:
            require_match(fitted, episode)
        try:
            is_translated = split.translate(fitted)
        except InputError as error:
            advice = f"The twin is {fitted.describe()}; `structure` and `max_nodes` change that."
            raise InputError(f"{error} {advice}") from error
        if is_translated:
            fitted.study(split.training_episodes())
        if not fitted.starts_anywhere:
            split.start_only_from_rest()
        trainer = Trainer(fitted, PointCourse(split), Budget(request.minutes, request.steps), request.seed)
        best_twin = partial(_best_twin, trainer, split, settings)
        train(trainer, episodes, settings, request, best_twin)
        if trainer.best_error is None:
            # No validation ended, so running one again raises with the episode and the frame.
            for windows in trainer.validation:
                distances(fitted, windows)
        else:
            warn_if_no_better(trainer.best_error, still_error(trainer.validation))
        try:
            return best_twin(False)
        except KeyboardInterrupt:
            raise FitInterrupted(best_twin(True)) from None


def stored_settings(kind: type[Model], request: Request) -> dict[str, Any]:
    """As JSON values."""
    scene = request.settings.scene
    own = (vars(request.settings) | {"scene": scene and scene.digest()}).items()
    return {
        "model": kind.name,
        "minutes": float(request.minutes) if request.steps is None else None,
        "steps": None if request.steps is None else int(request.steps),
        "seed": int(request.seed),
        **{key: list(value) if isinstance(value, tuple) else value for key, value in own},
    }


def train(
    trainer: Trainer,
    episodes: Sequence[Episode],
    settings: dict[str, Any],
    request: Request,
    best_twin: Callable[[bool], Twin],
) -> None:
    """Run it, with the request's checkpoint and progress. `best_twin` is told whether it was interrupted."""
    checkpoint = request.checkpoint
    keeper = None if checkpoint is None else Checkpoint(checkpoint, episodes, settings)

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
                f"{checkpoint}: does not exist, so the fit starts anew.", PliantWarning, stacklevel=4
            )
    try:
        trainer.run(after_step)
    except KeyboardInterrupt:
        if not trainer.budget.steps:
            raise
        raise FitInterrupted(best_twin(True)) from None


def warn_if_no_better(error: float, still: float) -> None:
    """Both are metres on validation."""
    if error > still + _NEGLIGIBLE_ERROR:
        warnings.warn(
            f"The twin is {1e3 * error:.1f} mm off on validation, and an object that stays still only "
            f"{1e3 * still:.1f} mm. Fit for longer, or check the actions and `ground`.",
            PliantWarning,
            stacklevel=4,
        )


def summary_of(
    trainer: Trainer,
    best: Best,
    horizon: float,
    parts: tuple[Sequence[Episode], Sequence[Episode]],
    interrupted: bool,
) -> dict[str, Any]:
    """`horizon` is the validation's in seconds, and `parts` are the episodes for training and for it."""
    return {
        "validation_error": best.error if best.error < math.inf else None,
        "validation_horizon": round(horizon, 2),
        "training_episodes": [episode.name for episode in parts[0]],
        "validation_episodes": [episode.name for episode in parts[1]],
        "steps": trainer.budget.steps,
        # A fit by steps stores no time, so that its file repeats too.
        "seconds": round(trainer.budget.seconds, 1) if trainer.budget.timed else None,
        "interrupted": interrupted,
    }


def _best_twin(trainer: Trainer, split: Split, settings: dict, interrupted: bool) -> Twin:
    model, best, rival = trainer.outcome()
    longest = max(float(window.horizons[-1]) for each in trainer.validation for window in each)
    parts = [span.episode for span in split.training], [span.episode for span in split.validation]
    summary = summary_of(trainer, best, longest, parts, interrupted)
    summary["backbone_error"] = rival.error if rival and rival.error < math.inf else None
    twin = Twin(model, settings, summary, actions=ActionRange.of_all(split.training_episodes()))
    if best.error < math.inf:
        twin.errors = ErrorModel.measure(model, trainer.validation)
    if not interrupted and model.constants_by_name():
        horizon = trainer.validation_horizon
        count = _PROBE_WINDOWS if horizon == VALIDATION_HORIZON else SMALL_BATCH
        windows = split.training_batch(np.random.default_rng(0), count, horizon / 3)
        summary["unconstrained"] = loose_constants(model, windows)
    return twin

"""From episodes to a twin."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import torch

from pliant.data.atomic import require_writable
from pliant.data.episode import Episode
from pliant.data.origin import near_origin
from pliant.data.repair import repaired
from pliant.errors import InputError, PliantWarning
from pliant.models import model_named, require_known_settings, require_suited
from pliant.models.interface import ModelSettings
from pliant.twin.admission import as_episodes, require_match, require_one_object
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


def fit(
    episodes: Episode | Iterable[Episode],
    *,
    model: str = "residual",
    minutes: float = 10.0,
    steps: int | None = None,
    seed: int = 0,
    structure: str | None = None,
    max_nodes: int | None = None,
    self_contact: bool | None = None,
    detached: bool = False,
    leave_out: Iterable[str] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: Callable[[FitProgress], None] | None = None,
) -> Twin:
    """Fit a twin to recordings of one object, and return the one that did best on validation.

    Args:
        episodes: Some are held out for validation, or the end of a lone one.
        model: "residual" or "springs".
        minutes: Wall time for all stages together. A fit that has converged stops early.
        steps: Replaces `minutes`. With it, a fit repeats bit for bit on the same machine and versions.
        seed: Of the split and of all that is random.
        structure: "rope", "cloth" or "solid"; None finds out from the recording.
        max_nodes: A cloud of more points, with no `edges` or `faces`, is coarsened to this many nodes.
            None gives 400, or 150 to a shape that is completed from scans.
        self_contact: Whether the object touches itself; None for where there is a table or an obstacle.
        detached: Train the network as its paper does, with no gradients through the physics.
        leave_out: Parts of the network, "window" or "gate", to see what they are worth.
        checkpoint: A file in which to keep the fit's state as it runs. It is left for the caller to remove.
        resume: Go on from `checkpoint`, with what was left of the budget.
        progress: Called after every step.

    Raises:
        InputError: The episodes or the settings cannot be used.
        FitInterrupted: On Ctrl-C after the first step, with the best twin so far.
    """
    episodes, kind = as_episodes(episodes), model_named(model)
    _check_settings(minutes, steps, seed, max_nodes)
    parts = (leave_out,) if isinstance(leave_out, str) else tuple(leave_out)
    own = ModelSettings(
        structure=structure,
        max_nodes=None if max_nodes is None else int(max_nodes),
        self_contact=None if self_contact is None else bool(self_contact),
        detached=bool(detached),
        leave_out=parts,
    )
    require_known_settings(kind, own)
    if resume and checkpoint is None:
        raise InputError("`resume` needs the `checkpoint` to resume from.")
    if checkpoint is not None:
        require_writable(checkpoint)
    for episode in episodes:
        require_suited(kind, episode, fitting=True)
    if not kind.takes_any_points:
        require_one_object(episodes)
    settings = {
        "model": model,
        "minutes": float(minutes) if steps is None else None,
        "steps": None if steps is None else int(steps),
        "seed": int(seed),
        **vars(own),
        "leave_out": list(parts),
    }
    keeper = None if checkpoint is None else Checkpoint(checkpoint, episodes, settings)

    with _own_torch_state(seed):
        split = Split([repaired(near_origin(episode)[0]) for episode in episodes], seed)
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
        trainer = Trainer(fitted, split, Budget(minutes, steps), seed)

        def after_step(state: FitProgress) -> None:
            if keeper:
                keeper.save_if_due(trainer)
            if progress:
                progress(state)

        trainer.compile()
        trainer.budget.start(0, 0.0)
        if keeper and resume and checkpoint is not None:
            if Path(checkpoint).exists():
                keeper.restore(trainer)
            else:
                warnings.warn(
                    f"{checkpoint}: does not exist, so the fit starts anew.", PliantWarning, stacklevel=2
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
                stacklevel=2,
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


def _check_settings(minutes: float, steps: int | None, seed: int, max_nodes: int | None) -> None:
    if not (isinstance(minutes, Real) and 0 < minutes < math.inf):
        raise InputError(f"`minutes` is {minutes!r}. Give a positive number.")
    for name, value, lowest in (
        ("steps", 1 if steps is None else steps, 1),
        ("seed", seed, 0),
        ("max_nodes", 2 if max_nodes is None else max_nodes, 2),
    ):
        if not (isinstance(value, Integral) and lowest <= value < 2**63):
            raise InputError(f"`{name}` is {value!r}. Give a whole number of at least {lowest}.")


@contextmanager
def _own_torch_state(seed: int) -> Iterator[None]:
    """Seeded, with gradients, and on one thread: PyTorch's idle threads spin on the kernels' cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)

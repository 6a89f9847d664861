"""The fit of one kind of model: build its problem, train it, and make a twin of the best parameters."""

import math
import warnings
from dataclasses import replace
from typing import Any

from pliant.errors import DivergenceError, InputError, PliantWarning
from pliant.fitting.budget import Budget, FitProgress
from pliant.fitting.checkpoint import Checkpoint
from pliant.fitting.dataset import Dataset
from pliant.fitting.recipes.recipe import Recipe
from pliant.fitting.request import FitRequest
from pliant.fitting.trainer import Trainer
from pliant.fitting.verdict import loses_on_validation
from pliant.kernels.torch_state import own_torch_state
from pliant.models import set_device
from pliant.twin.action_range import ActionRange
from pliant.twin.inputs import warn_of_fingers
from pliant.twin.posterior import Posterior
from pliant.twin.twin import Twin


class FitInterrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. `twin` is the best one so far."""

    def __init__(self, twin: Twin) -> None:
        super().__init__("The fit was interrupted.")
        self.twin = twin


def fit_model(recipe: Recipe, dataset: Dataset, request: FitRequest) -> Twin:
    """Raises `FitInterrupted` on Ctrl-C, once a step has been made."""
    settings = request.as_json(recipe.name)
    if request.start:
        settings |= {key: request.start.settings.get(key) for key in ("scene", "shape")}
    with own_torch_state(request.seed):
        problem = recipe.build(dataset, request)
        _warn_of_unused(recipe, dataset)
        set_device(problem.phases[-1].model, request.device)
        budget = Budget(request.minutes, request.steps, request.group)
        trainer = Trainer(problem, budget, request.seed, request.group)
        try:
            _train(trainer, dataset, settings, request)
            return _best_twin(trainer, dataset, settings, request.start, interrupted=False)
        except KeyboardInterrupt:
            if not budget.steps:
                raise
            raise FitInterrupted(
                _best_twin(trainer, dataset, settings, request.start, interrupted=True)
            ) from None


def _warn_of_unused(recipe: Recipe, dataset: Dataset) -> None:
    warn_of_fingers(recipe.model, dataset.episodes)
    measured = next((episode for episode in dataset.episodes if episode.has_wrenches), None)
    if measured and not recipe.model.supports.wrenches:
        message = f"the `{recipe.name}` model has no forces, so the fit does not use the measured wrenches."
        warnings.warn(f"{measured.label}: {message}", PliantWarning, stacklevel=4)


def _train(trainer: Trainer, dataset: Dataset, settings: dict[str, Any], request: FitRequest) -> None:
    """Run the trainer, with the request's checkpoint and progress."""
    path, group = request.checkpoint, request.group
    checkpoint = None if path is None else Checkpoint(path, dataset.episodes, settings, group)

    def after_step(progress: FitProgress) -> None:
        if checkpoint:
            checkpoint.save_if_due(trainer)
        request.report(progress)

    trainer.compile()
    trainer.budget.start(0, 0.0)
    if checkpoint:
        checkpoint.restore_if_due(trainer, request.resume)
    group.defer_ctrl_c()
    with group.together():
        trainer.run(after_step)
    if trainer.best_error is None:
        objective = trainer.problem.objective
        # Every validation diverged. The loss raises an error that names the episode and the frame.
        for batch in trainer.validation:
            objective.loss(trainer.model, batch)
        label = objective.episodes()[1][0].label
        raise DivergenceError(f"{label}: every rollout diverged. Look for a jump in the actions.")


def _best_twin(
    trainer: Trainer, dataset: Dataset, settings: dict[str, Any], start: Twin | None, *, interrupted: bool
) -> Twin:
    model, best, first_phase = trainer.outcome()
    objective, budget = trainer.problem.objective, trainer.budget
    training, validation = objective.episodes()
    typicality = trainer.findings.get("typicality", 1.0)
    estimate, errors = best.held_out_error * typicality, None
    if len(dataset.episodes) == 1:
        # Later stages were trained or chosen on the one held-out piece, so their gains on it prove nothing.
        estimate = max(estimate, trainer.findings.get("identified_error", 0.0))
    if estimate < math.inf:
        errors, estimate = objective.error_model(model, estimate)
    summary = {
        "validation_error": _if_finite(estimate),
        "held_out_error": _if_finite(best.held_out_error),
        "optimism": best.optimism,
        "validation_horizon": round(objective.longest_horizon(trainer.validation), 2),
        "backbone_error": _if_finite(first_phase.held_out_error * typicality) if first_phase else None,
        "baseline_errors": objective.baseline_errors(model, trainer.validation),
        "training_episodes": [episode.name for episode in training],
        "validation_episodes": [episode.name for episode in validation],
        "steps": budget.steps,
        # A fit by steps stores no time, so that its file repeats too.
        "seconds": round(budget.seconds, 1) if budget.timed else None,
        "interrupted": interrupted,
    } | ({"workers": trainer.group.size} if trainer.group.size > 1 else {})
    summary |= {"depth_is_inferred": True} if dataset.first_guess else {}
    posterior = _posterior(trainer)
    try:
        summary |= trainer.problem.finish(model)
    except InputError:
        if not interrupted:
            raise
    if not interrupted and loses_on_validation(summary):
        summary["training_errors"] = objective.training_errors(model)
    actions = ActionRange.of_all([*training, *validation])
    if start and start.actions:
        actions = ActionRange.widest([actions, start.actions])
    # A model of any points has no markers whose order could be wrong.
    profile = replace(dataset.profile, markers=None) if model.supports.any_points else dataset.profile
    return Twin(
        model, settings, summary, errors, actions, profile=profile, posterior=posterior, log=trainer.log
    )


def _posterior(trainer: Trainer) -> Posterior:
    if not (unknowns := trainer.problem.unknowns):
        return Posterior()
    if "posterior" not in trainer.findings:
        return Posterior().with_given(unknowns.fixed)
    shifts = {
        each.key: each.measure() - trainer.findings["measures"][each.key] for each in unknowns.constants
    }
    return Posterior.from_json(trainer.findings["posterior"]).following(shifts).with_given(unknowns.fixed)


def _if_finite(error: float) -> float | None:
    """JSON has no infinity."""
    return error if error < math.inf else None

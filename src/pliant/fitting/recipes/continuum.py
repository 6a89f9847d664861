"""Fitting `continuum`: Adam on the actuation and the rod together, then a refit of the named constants."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pliant.data.episode import Episode
from pliant.fitting.objective import FitProblem, Objective, Phase
from pliant.fitting.recipes.recipe import PointRecipe
from pliant.fitting.request import FitRequest
from pliant.fitting.stages import GradientStage, IdentificationStage
from pliant.models import Continuum, ModelSettings, copy_of

# The weight of `Actuation.roughness`.
_SMOOTHNESS = 0.02
_RATES = {
    "actuation.patterns": 0.03,
    "actuation.rest": 0.005,
    "actuation.actuators": 0.03,
    "actuation.growth": 0.03,
    "actuation.creep": 0.01,
    "actuation.friction": 0.01,
    "actuation.log_creep_time": 0.02,
    "actuation.log_play": 0.02,
    "base_shift": 0.0005,
    "slip": 0.03,
}


class ContinuumRecipe(PointRecipe):
    """Identifies a soft arm from its markers and its commands."""

    model = Continuum
    settings = ()

    def create(self, episodes: Sequence[Episode], settings: ModelSettings) -> Continuum:
        return Continuum.create(episodes, settings)

    def continued(self, earlier: Any, episodes: Sequence[Episode]) -> Continuum:
        model = copy_of(earlier.object.physics)
        model.extend(episodes)
        return model

    def is_anchored(self, request: FitRequest) -> bool:
        return True

    def problem(self, model: Continuum, objective: Objective, request: FitRequest) -> FitProblem:
        material = {
            f"rod_material.log.{each.key}": 0.03 for each in model.rod_material.constants() if each.is_fitted
        }
        stage = GradientStage(
            name="gradients", share=0.6, most_steps=1000, horizon=(1.0, 3.0), batch=8, rates=_RATES | material
        )
        # The held-out recordings may have the only strong commands, so this stage is not gentle.
        again = replace(stage.slowed(0.5), name="all data", share=0.2, on_all=True, horizon=(3.0, 3.0))
        refit = IdentificationStage(name="intervals", share=0.2, on_all=True, most_steps=1)
        return FitProblem(
            [Phase(model, [stage, again, refit])],
            objective,
            lambda: _SMOOTHNESS * model.actuation.roughness(),
        )

"""Fitting `particle-grid`: Adam adapts the pretrained network, through short rollouts of partial views."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pliant.data.episode import Episode
from pliant.errors import PliantWarning
from pliant.fitting.objective import FitProblem, Objective, Phase
from pliant.fitting.recipes.recipe import PointRecipe
from pliant.fitting.request import FitRequest
from pliant.fitting.stages import GradientStage, on_all_data
from pliant.models import ModelSettings, ParticleGrid, copy_of
from pliant.models.common.dataset_stats import reaches_table
from pliant.models.common.material_code import MATERIAL_WIDTH, material_code

# The few numbers of the material and the contacts may change much, and the pretrained weights little.
_NETWORK_RATE, _MATERIAL_RATE, _CONTACT_RATE = 1.5e-3, 0.03, 0.02
_CONTACTS = ("editing", "log_radius", "grippers.centre", "grippers.log_radii")
_NETWORKS = ("encoder", "field", "momentum", "lengths")
# Points in a window. More cost in proportion, and teach little more.
_PARTICLES = 96
# The momentum gates of a twin of format 1 have logits under this, where they get no gradient.
_SWITCHED_OFF = -30.0
# The gradient at "unknown" does not lead to these, so each is tried.
_MATERIALS = (
    np.zeros(MATERIAL_WIDTH, np.float32),
    *(material_code("rope", bending=bending) for bending in (0.06, 0.15, 0.35)),
    *(material_code("cloth", bending=bending, drag=1.0) for bending in (0.04, 0.15)),
    *(material_code("solid", stiffness=stiffness) for stiffness in (6.0, 50.0)),
    material_code("solid", is_plastic=True),
)


class ParticleRecipe(PointRecipe):
    """One stage with a growing horizon, from the material code that suits the recordings best."""

    model: type[ParticleGrid] = ParticleGrid
    settings = ()

    def unsupported_reason(self, episode: Episode) -> str | None:
        if not episode.tracked:
            return "`tracked` is false, and it learns from points that keep their identity"
        return super().unsupported_reason(episode)

    def create(self, episodes: Sequence[Episode], settings: ModelSettings) -> ParticleGrid:
        return self.model.create(episodes, settings)

    def continued(self, earlier: Any, episodes: Sequence[Episode]) -> ParticleGrid:
        if (earlier.momentum.gates.bias < _SWITCHED_OFF).all():
            message = "The twin to start from has no momentum or lengths. Fit without `start` to get those."
            warnings.warn(message, PliantWarning, stacklevel=2)
        model = copy_of(earlier)
        if any(map(reaches_table, episodes)):
            model.scales = replace(model.scales, hangs_clear=False)
        return model

    @torch.no_grad()
    def try_first_guesses(self, model: ParticleGrid, objective: Objective) -> None:
        stage = _stage(model, objective)
        windows = objective.batch(np.random.default_rng(0), stage, stage.horizon[1])

        def error(code: np.ndarray) -> float:
            model.encoder.material.copy_(torch.from_numpy(code))
            return objective.error_sum(model, [windows], list)[0]

        model.encoder.material.copy_(torch.from_numpy(min(_MATERIALS, key=error)))

    def problem(self, model: ParticleGrid, objective: Objective, request: FitRequest) -> FitProblem:
        stage = _stage(model, objective)
        return FitProblem([Phase(model, [stage, on_all_data(stage)])], objective)


def _stage(model: ParticleGrid, objective: Objective) -> GradientStage:
    """Its windows are not mirrored as in pretraining, since a real cable has a handedness."""
    rates = {name: _NETWORK_RATE for name, _ in model.named_parameters() if name.startswith(_NETWORKS)}
    particles = min(_PARTICLES, max(each.point_count for each in objective.episodes()[0]))
    return GradientStage(
        name="network",
        share=1,
        horizon=(10 * model.time_step, 25 * model.time_step),
        ramp=100,
        # With a few markers, more windows cost little.
        batch=min(16, 8 * _PARTICLES // particles),
        rates=rates | {"encoder.material": _MATERIAL_RATE} | dict.fromkeys(_CONTACTS, _CONTACT_RATE),
        particles=particles,
    )

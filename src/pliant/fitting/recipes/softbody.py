"""Fitting `softbody`: Adam through the implicit solver's adjoint, and then a refit on all the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.fitting.objective import FitProblem, Objective, Phase
from pliant.fitting.recipes.recipe import PointRecipe
from pliant.fitting.request import FitRequest
from pliant.fitting.stages import GradientStage, IdentificationStage
from pliant.models import ModelSettings, SoftBody, copy_of
from pliant.models.common.dataset_stats import measure_stats

# A handful of constants needs few updates, so the budget goes into long rollouts.
GRADIENTS = GradientStage(
    name="gradients", share=0.7, horizon=(0.3, 3), ramp=30, whole_every=10, batch=4, rates={}
)
REFIT = IdentificationStage(name="intervals", share=0.3, on_all=True, most_steps=10)
# The learning rates that differ from those of their group.
_RATES = {"stiffening": 0.3, "routes": 0.015}
# The weight of the waypoints' prior, about as `Unknowns` weighs that of the other constants.
_REROUTING_PENALTY = 0.005


class SoftBodyRecipe(PointRecipe):
    """Identifies the material of a scene with markers on it, or of a tracked solid that it meshes."""

    model = SoftBody
    settings = ("scene", "structure", "max_nodes", "shape", "self_contact")

    def create(self, episodes: Sequence[Episode], settings: ModelSettings) -> SoftBody:
        if settings.scene and settings.shape:
            raise InputError(
                "`shape` is for an object with no `scene`. Give the mesh to a body of the scene."
            )
        return SoftBody.create(episodes, settings)

    def continued(self, earlier: Any, episodes: Sequence[Episode]) -> SoftBody:
        model, stats = copy_of(earlier.object.physics), measure_stats(episodes, ModelSettings())
        model.actuators.extend(episodes)
        model.touches[0] |= stats.table
        model.touches[1] |= stats.obstacles or stats.pushes
        return model

    def initialised(self, model: SoftBody, episodes: Sequence[Episode]) -> SoftBody:
        model.initialise(episodes)
        return model

    def starts_from_rest(self, model: SoftBody) -> bool:
        """Markers say little of a body in motion, unless its commands say the rest."""
        return not (model.is_embedded or model.object.control_names)

    def problem(self, model: SoftBody, objective: Objective, request: FitRequest) -> FitProblem:
        groups = {"constants.log": 0.15, "adjustments.coordinates": 0.05, "actuators.coordinates": 0.05}
        rates = {
            f"{group}.{name}": _RATES.get(name, rate)
            for group, rate in groups.items()
            for name, _ in model.get_submodule(group).named_parameters()
            if name in model.binding.assembly.fit
        }
        rates |= {"log_radius": 0.05} | ({"clearance": 0.01} if model.is_embedded else {})
        rates |= {"grippers.centre": 0.01, "grippers.log_radii": 0.02}
        rates |= {"grippers.log_stiffness": 0.04, "grippers.log_slip_force": 0.04}
        stages = [replace(GRADIENTS, rates=rates), REFIT]
        return FitProblem(
            [Phase(model, stages)],
            objective,
            lambda: _REROUTING_PENALTY * model.adjustments.rerouting(),
        )

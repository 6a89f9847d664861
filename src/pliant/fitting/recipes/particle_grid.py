"""Fitting `particle-grid`: Adam adapts the pretrained network, through short rollouts of partial views."""

from collections.abc import Sequence

from pliant.data.episode import Episode
from pliant.fitting.objective import FitProblem, Objective, Phase
from pliant.fitting.recipes.recipe import PointRecipe
from pliant.fitting.request import FitRequest
from pliant.fitting.stages import GradientStage, on_all_data
from pliant.models import ModelSettings
from pliant.models.particle_grid.base import ParticleModel

# The few numbers of the material and the grasp may change much, and the pretrained weights little.
_NETWORK_RATE, _MATERIAL_RATE, _GRASP_RATE = 2e-3, 0.03, 0.02
# Points in a window. More cost in proportion, and teach little more.
_PARTICLES = 96


class ParticleRecipe(PointRecipe):
    """Trains any `ParticleModel`, in one stage with a growing horizon and random headings."""

    model: type[ParticleModel]
    settings = ()

    def __init__(self, model: type[ParticleModel]) -> None:
        self.model = model

    def unsupported_reason(self, episode: Episode) -> str | None:
        if not episode.tracked:
            return "`tracked` is false, and it learns from points that keep their identity"
        return super().unsupported_reason(episode)

    def create(self, episodes: Sequence[Episode], settings: ModelSettings) -> ParticleModel:
        return self.model.create(episodes, settings)

    def problem(self, model: ParticleModel, objective: Objective, request: FitRequest) -> FitProblem:
        rates = {
            name: _NETWORK_RATE for name, _ in model.named_parameters() if not name.startswith("grippers")
        }
        rates |= {"encoder.material": _MATERIAL_RATE}
        rates |= dict.fromkeys(["log_radius", "grippers.centre", "grippers.log_radii"], _GRASP_RATE)
        particles = min(_PARTICLES, max(each.point_count for each in objective.episodes()[0]))
        stage = GradientStage(
            name="network",
            share=1,
            horizon=(10 * model.time_step, 25 * model.time_step),
            ramp=100,
            # With a few markers, more windows cost little.
            batch=min(16, 8 * _PARTICLES // particles),
            rates=rates,
            augment=True,
            particles=particles,
        )
        return FitProblem([Phase(model, [stage, on_all_data(stage)])], objective)

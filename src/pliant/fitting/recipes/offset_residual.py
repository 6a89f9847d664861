"""Fitting `residual` around `continuum` or `softbody`: the backbone as on its own, and then the network.

The trainer keeps the better of the two on validation.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pliant.data.episode import Episode
from pliant.fitting.dataset import Dataset
from pliant.fitting.objective import FitProblem, Phase
from pliant.fitting.offset_objective import OffsetObjective
from pliant.fitting.point_objective import PointObjective
from pliant.fitting.recipes.recipe import PointRecipe, Recipe
from pliant.fitting.request import FitRequest
from pliant.fitting.stages import GradientStage
from pliant.geometry.sampling import subsample_evenly, travel
from pliant.models.residual.offsets.model import OffsetResidual
from pliant.twin.inputs import Input

# Its share is beside the backbone's stages, whose shares add up to one. It has no rollouts, and so no
# horizon.
_NETWORK = GradientStage(
    name="network",
    share=0.3,
    most_steps=4000,
    horizon=(1.0, 1.0),
    batch=128,
    rates={"network": 0.005},
    decays={"network": 0.3},
)


class OffsetResidualRecipe(Recipe):
    """Adds a phase with the network to the recipe of its `backbone`."""

    def __init__(self, backbone: PointRecipe, model: type[OffsetResidual]) -> None:
        self._backbone, self.model, self.settings = backbone, model, backbone.settings

    def load(self, inputs: Sequence[Input], request: FitRequest, check: Callable[[Episode], None]) -> Dataset:
        return self._backbone.load(inputs, request, check)

    def build(self, dataset: Dataset, request: FitRequest) -> FitProblem:
        problem = self._backbone.build(dataset, request)
        (phase,), objective = problem.phases, problem.objective
        backbone: Any = phase.model
        assert isinstance(objective, PointObjective)
        if request.start and isinstance(request.start.model, OffsetResidual):
            whole = request.start.model.with_backbone(backbone)
        else:
            whole = OffsetResidual.around(backbone, _reach(objective.episodes()[0]))
        again = replace(_NETWORK.slowed(0.5), name="all data", share=0.1, on_all=True)
        return replace(problem, phases=[phase, Phase(whole, [_NETWORK, again], OffsetObjective(objective))])


def _reach(episodes: Sequence[Episode]) -> float:
    """Metres that a point typically is from the middle of its path."""
    chosen = (episodes[index] for index in subsample_evenly(np.arange(len(episodes)), 16))
    return max(1e-5, float(np.mean([np.nanmean(travel(each.points, each.tracked)) for each in chosen])) / 3)

"""Fitting `springs`: identify the constants and their intervals, and then refine all parameters by Adam.

The intervals are those of the uniform material. Local factors and the rest shape hide some of the model's
error, and intervals that took them as known would be too narrow.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pliant.data.episode import Episode
from pliant.fitting.dataset import Dataset
from pliant.fitting.objective import FitProblem, Objective, Phase
from pliant.fitting.recipes.recipe import PointRecipe
from pliant.fitting.recipes.rods import initialise_rod
from pliant.fitting.request import FitRequest
from pliant.fitting.stages import GradientStage, IdentificationStage, on_all_data
from pliant.models import ModelSettings, Springs, copy_of
from pliant.models.common.dataset_stats import find_strains, measure_stats
from pliant.models.common.state_estimation import measure_noise

# A higher weight keeps the material more uniform, and a lower one lets it fit local detail and noise.
_UNEVENNESS_PENALTY = 0.1
# With recordings of this length, a difference of 0.1 between all neighbours must buy 1% less error.
_ROUGHNESS_SECONDS = 60.0
# 1/m: rho_air C_d diameter / (2 mass per length), of an ordinary cable.
_CABLE_DRAG = 0.05

IDENTIFY = IdentificationStage(name="identification", share=0.5, searches=2, most_steps=40)
REFIT = IdentificationStage(name="intervals", share=0.25, on_all=True, most_steps=6)


class SpringsRecipe(PointRecipe):
    """System identification of a spring-mass model."""

    model = Springs
    settings: tuple[str, ...] = ("structure", "max_nodes", "shape", "self_contact")

    def create(self, episodes: Sequence[Episode], settings: ModelSettings) -> Springs:
        model = Springs.create(episodes, settings)
        if "quadratic_drag" in model.fitted_constants():
            model.constants.set(quadratic_drag=_CABLE_DRAG)
        if model.structure.kind == "cloth" and not model.stats.registered:
            model.constants.start_from_strains(*find_strains(episodes, model.structure))
        return model

    def first_model(self, dataset: Dataset, episodes: Sequence[Episode], settings: ModelSettings) -> Springs:
        """The hands of a video in colour alone suit the model that tracked it, so that is the best start."""
        guess = dataset.first_guess
        seen = [each for each in episodes if guess and guess.object.has_same_points(each, each.frame_count)]
        if not (guess and seen) or settings.shape or settings.structure not in (None, guess.structure.kind):
            return self.create(episodes, settings)
        guess = copy_of(guess)
        # Its grasps are where the hands were put, so they have no offset to fit.
        own: dict[str, Any] = {
            "grippers": guess.stats.grippers,
            "few_grasps": True,
            "registered": len(seen) < len(episodes),
        }
        guess.stats = replace(measure_stats(episodes, settings), **own | measure_noise(seen, guess.structure))
        return guess.extended(episodes)

    def initialised(self, model: Springs, episodes: Sequence[Episode]) -> Springs:
        model.initialise(episodes)
        return model

    def continued(self, earlier: Any, episodes: Sequence[Episode]) -> Springs:
        return earlier.object.physics.extended(episodes)

    def try_first_guesses(self, model: Springs, objective: Objective) -> None:
        initialise_rod(model, objective)

    def problem(self, model: Springs, objective: Objective, request: FitRequest) -> FitProblem:
        refine = refinement(model)
        stages = [IDENTIFY, REFIT, refine, on_all_data(refine)]
        return FitProblem([Phase(model, stages)], objective, local_penalty(model, objective))


def local_penalty(model: Springs, objective: Objective) -> Callable[[], Tensor]:
    """A regulariser () on the local factors f, and on the change of a rope's rest directions:

        0.1 sum_kinds mean(log(f)^2) + (60 s / recorded time) sum_kinds mean(difference between neighbours^2)

    The second term lets a short recording change an object smoothly, such as towards one end, but not kink
    it.
    """
    seconds = sum(episode.time[-1] - episode.time[0] for episode in objective.episodes()[0])
    # A rod that is known to be curved at rest must not be straightened.
    first_guess = model.rest.change.detach().clone()
    ends = torch.from_numpy(model.structure.edges)
    degree = torch.bincount(ends.ravel()).clamp(min=1)[:, None]

    def at_nodes(of_edges: Tensor) -> Tensor:
        return (
            of_edges.new_zeros(len(degree), of_edges.shape[1]).index_add(
                0, ends.ravel(), of_edges.repeat_interleave(2, 0)
            )
            / degree
        )

    def penalty() -> Tensor:
        factors = dict(model.constants.local)
        size = torch.stack([each.square().mean() for each in factors.values()]).sum()
        roughness = factors.pop("mass")[ends].diff().square().mean()
        for field in [each[:, None] for each in factors.values()] + [model.rest.change - first_guess] * (
            model.structure.kind == "rope"
        ):
            roughness = roughness + 4 * (field[:, None] - at_nodes(field)[ends]).square().sum(-1).mean()
        return _UNEVENNESS_PENALTY * size + _ROUGHNESS_SECONDS / float(seconds) * roughness

    return penalty


def refinement(model: Springs) -> GradientStage:
    """Adam on all parameters. Each learning rate is in the unit of its parameter, as the model states it."""
    rates = {f"constants.log.{name}": 0.04 for name in model.fitted_constants()}
    rope = model.structure.kind == "rope"
    rates |= {"constants.local": 0.02, "rest.log_length": 1e-3, "rest.change": 0.02 if rope else 0.004}
    rates |= {"clamp_roll": 0.03, "clamp_offset": 0.01, "grippers.fixture_offsets": 0.01, "contact": 0.02}
    if model.stats.grippers and not model.grippers.fixture_nodes.any(1).all():
        rates |= {} if model.stats.few_grasps else {"grippers.centre": 0.01}
        rates |= {"grippers.log_radii": 0.02, "grippers.swivel": 0.02}
        rates |= {"grippers.log_stiffness": 0.04, "grippers.log_slip_force": 0.04}
    if model.stats.registered:
        # A registration may swap a rope's ends or a cloth's corners, and cannot see a rope's roll.
        rates |= {name: rates[name] / 10 for name in ("constants.local", "rest.change", "rest.log_length")}
    batch = 32 if len(model.structure.rest) <= 40 else 16
    return GradientStage(
        name="refinement", share=0.25, horizon=(1, 2), batch=batch, whole_every=4, rates=rates
    )

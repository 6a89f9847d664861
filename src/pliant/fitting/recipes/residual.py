"""Fitting `residual`, in two phases: fit the spring backbone; wrap it in a network and fit both.

The trainer keeps the better of the two on validation.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.fitting.dataset import Dataset
from pliant.fitting.objective import FitProblem, Objective, Phase
from pliant.fitting.point_objective import PointObjective
from pliant.fitting.recipes.springs import IDENTIFY, REFIT, SpringsRecipe, local_penalty, refinement
from pliant.fitting.replay_objective import ReplayObjective
from pliant.fitting.request import FitRequest
from pliant.fitting.spans import LONGEST_WINDOW
from pliant.fitting.stages import GradientStage, Stage, on_all_data
from pliant.models import ModelSettings, Residual, Springs
from pliant.models.residual.model import Ablation
from pliant.models.residual.table.model import TableResidual

_PARTS = ("window", "gate")
# The backbone keeps learning beside the network, with its learning rates divided by this.
_BACKBONE_SLOWDOWN = 8
# The most updates of the network on a table, and about how long they take.
_SLIDE_STEPS, _SLIDE_MINUTES = 1500, 1.0


class ResidualRecipe(SpringsRecipe):
    """Creates a `Springs` model, as its parent class does, and adds a second phase with the network."""

    model = Residual  # type: ignore[assignment]
    settings = (*SpringsRecipe.settings, "detached", "leave_out")

    def first_model(self, dataset: Dataset, episodes: Sequence[Episode], settings: ModelSettings) -> Springs:
        if unknown := [part for part in settings.leave_out if part not in _PARTS]:
            raise InputError(
                f"There is no part {unknown[0]!r} to leave out. Choose from: {', '.join(_PARTS)}."
            )
        return super().first_model(dataset, episodes, settings)

    def build(self, dataset: Dataset, request: FitRequest) -> FitProblem:
        problem = super().build(dataset, request)
        if dataset.first_guess and len(dataset.episodes) == 1 and not request.start:
            # A network would learn the errors of one clip's inferred depths, and its end cannot reveal that.
            return replace(problem, phases=problem.phases[:1])
        return problem

    def problem(self, model: Springs, objective: Objective, request: FitRequest) -> FitProblem:
        settings = request.settings
        ablation = Ablation(detached=settings.detached, **dict.fromkeys(settings.leave_out, False))
        whole: Residual | TableResidual
        if request.start and request.start.model.name == self.name:
            whole = cast(Residual | TableResidual, request.start.model).with_backbone(model)
        elif model.stats.table and ablation == Ablation():
            whole = TableResidual(model)
        else:
            # The ablations are those of the network of forces.
            whole = Residual.around(model, ablation)
        if whole.acts_on_backbone:
            phases = list(map(Phase, (model, whole), residual_stages(model, ablation)))
        else:
            phases = _slide_phases(cast(TableResidual, whole), objective, request)
        return FitProblem(phases, objective, local_penalty(model, objective))


def _slide_phases(whole: TableResidual, objective: Objective, request: FitRequest) -> list[Phase]:
    """The backbone is identified for as long as in `springs`. The network takes only from its refinement."""
    assert isinstance(objective, PointObjective)
    refine = refinement(whole.backbone)
    # It comes last, so time that it cannot use would be lost to the backbone.
    needed = _SLIDE_STEPS / request.steps if request.steps else _SLIDE_MINUTES / request.minutes
    network = GradientStage(
        name="network",
        share=min(0.7 * refine.share, needed),
        most_steps=_SLIDE_STEPS,
        horizon=(LONGEST_WINDOW, LONGEST_WINDOW),
        batch=4,
        rates={"network": 0.003},
        decays={"network": 0.05},
    )
    return [
        Phase(whole.backbone, [IDENTIFY, REFIT, replace(refine, share=refine.share - network.share)]),
        Phase(whole, [network, on_all_data(network)], ReplayObjective(objective)),
    ]


def residual_stages(backbone: Springs, ablation: Ablation) -> tuple[list[Stage], list[Stage]]:
    """The stages of the backbone alone, and those of the whole model."""
    refine = refinement(backbone)
    # The constants stay as the physics alone has them, so that they keep their meaning.
    slow_rates = {
        f"backbone.{name}": rate / _BACKBONE_SLOWDOWN
        for name, rate in refine.rates.items()
        if not name.startswith(("constants.log.", "grippers.log_radii"))
    }
    network = replace(
        refine,
        name="network",
        share=0.4,
        whole_every=8,
        rates={"network": 0.01} | slow_rates,
        decays={"network": 0.05},
    )
    # Random headings first, against overfitting; then the true one, on which a rig's errors may depend.
    augmented = replace(
        network, name="augmented", share=0.25, horizon=(0.5, 1.0), whole_every=0, augment=True
    )
    if ablation.detached:
        # Without the physics, the gradient of a longer rollout points the wrong way as often as not.
        augmented, network = (
            replace(stage, horizon=(0.5, 0.5), whole_every=0, rates={"network": 0.003})
            for stage in (augmented, network)
        )
    if backbone.stats.registered or backbone.stats.table:
        # Contact slows the backbone, and a heading means nothing where a registration may swap corners.
        network = replace(network, share=0.25, augment=True)
        return [IDENTIFY, REFIT, replace(refine, share=0.15)], [network, on_all_data(network)]
    backbone_stages = [replace(IDENTIFY, share=0.2), replace(REFIT, share=0.15), replace(refine, share=0.15)]
    return backbone_stages, [augmented, network, on_all_data(network)]

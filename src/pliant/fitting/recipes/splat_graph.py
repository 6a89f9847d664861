"""Fitting `splat-graph` on images: CMA-ES on a few constants, then Adam with long steps and short ones."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pliant.data.capture.reader import Capture
from pliant.data.episode import Episode
from pliant.errors import InputError, PliantWarning
from pliant.fitting.dataset import Dataset, video_dataset
from pliant.fitting.image_objective import ImageObjective, VideoClip
from pliant.fitting.objective import FitProblem, Phase
from pliant.fitting.parallel import broadcast_model
from pliant.fitting.recipes.recipe import Recipe
from pliant.fitting.request import FitRequest
from pliant.fitting.stages import ImageSearch, ImageStage, Stage, on_all_data
from pliant.models import SplatGraph, copy_of
from pliant.tracking.recording import Film
from pliant.twin.inputs import Input, require_episode, require_suited

_CHOICES = {"leave_out": ("consistency", "coarse"), "use": ("depth", "tracks")}
# Seconds per step of the coarse stages, which reach a long horizon in few steps.
_LONG_STEP = 0.1
# The weight of the loss that makes the coarse and the fine level agree.
_CONSISTENCY_WEIGHT = 1.0
# The initial standard deviations of the search, each in the unit of its parameter of `ClusterDynamics`.
_SPREADS = {
    "material": 0.5,
    "margin": 0.3,
    "log_thickness": 0.3,
    "grasp.log_focus": 0.6,
    "grasp.swing": 0.25,
    "grasp.grippers.log_size": 0.15,
}
_ROPE_SPREADS = {"rolling.gains.bias": 1.0}


class SplatGraphRecipe(Recipe):
    """Learns from the video of captures, and keeps the Gaussians of the first."""

    model = SplatGraph
    settings = ("structure", "leave_out", "use")

    def unsupported_reason(self, episode: Episode) -> str:
        return "it learns from the video of captures, which an episode does not have"

    def load(self, inputs: Sequence[Input], request: FitRequest, check: Callable[[Episode], None]) -> Dataset:
        if request.mass is not None or not request.splats:
            raise InputError(
                f"`{self.name}` is made of splats and has no mass. Leave out `mass` and `splats`."
            )
        if request.given:
            raise InputError(f"`{self.name}` has no physical constants to fix or bound.")
        for key, choices in _CHOICES.items():
            if unknown := [value for value in getattr(request.settings, key) if value not in choices]:
                raise InputError(
                    f"`{key}` has {unknown[0]!r}. For `{self.name}`, choose from: {', '.join(choices)}."
                )
        videos = []
        for source in inputs:
            if isinstance(source, Capture | Film):
                videos.append(source)
            else:
                require_episode(source)
                check(source)
        return video_dataset(videos, request, partial(require_suited, SplatGraph))

    def build(self, dataset: Dataset, request: FitRequest) -> FitProblem:
        first, group, settings = dataset.videos[0], request.group, request.settings
        if first.film.model and not settings.structure:
            settings = replace(settings, structure=first.film.model.structure.kind)
        create = partial(SplatGraph.of_splats, first.splats, first.episode, settings)
        model = broadcast_model(partial(_continued, request.start.model) if request.start else create, group)
        assert isinstance(model, self.model)
        clips = list(group.each(partial(VideoClip.of, model, use=settings.use), dataset.videos))
        return FitProblem(
            [Phase(model, _stages(model))], ImageObjective(clips, model.time_step, request.seed)
        )


def _continued(earlier: Any) -> SplatGraph:
    """An implicit step has no network to go on with, so its Gaussians and grasp get the pretrained one."""
    if not earlier.options.is_implicit:
        return copy_of(earlier)
    message = "The twin to start from has no network, so its material is learned anew from these captures."
    warnings.warn(message, PliantWarning, stacklevel=2)
    model = SplatGraph.pretrained(earlier.body, earlier.proxy, earlier.options)
    model.dynamics.grasp.grippers.load_state_dict(earlier.dynamics.grasp.grippers.state_dict())
    return model


def _stages(model: SplatGraph) -> list[Stage]:
    """The search, Adam with long steps, and Adam with single steps that start anywhere in a clip."""
    leave_out, step = model.options.leave_out, model.options.time_step
    stride = 1 if "coarse" in leave_out else max(2, round(_LONG_STEP / step))
    spreads = _SPREADS | (_ROPE_SPREADS if model.proxy.structure.kind == "rope" else {})
    consistency = 0.0 if "consistency" in leave_out else _CONSISTENCY_WEIGHT

    def rates(factor: float) -> dict[str, float]:
        base = {
            "network": 0.001,
            "robot": 0.001,
            "rolling.gains.weight": 0.003,
            "rolling.gains.bias": 0.05,
            "material": 0.03,
            "margin": 0.02,
            "log_thickness": 0.03,
            "log_gripper_radius": 0.02,
        }
        base |= {f"grasp.{name}": 0.03 for name in ("log_focus", "swing")}
        base |= {"grasp.grippers.centre": 0.005, "grasp.grippers.log_radii": 0.01}
        return {f"dynamics.{name}": factor * rate for name, rate in base.items()}

    search = ImageSearch(
        name="search",
        share=0.1,
        horizon=(2.0, 4.0),
        batch=4,
        stride=stride,
        ramp=20,
        most_steps=100,
        spreads={f"dynamics.{name}": spread for name, spread in spreads.items()},
    )
    coarse = ImageStage(
        name="coarse",
        share=0.55,
        horizon=(1.5, 4.0),
        ramp=50,
        batch=4,
        rates=rates(1),
        stride=stride,
        consistency=consistency,
    )
    fine = replace(
        coarse, name="fine", share=0.35, horizon=(8 * step, 20 * step), stride=1, lead_stride=stride
    )
    if "coarse" in leave_out:
        return [search, replace(fine, share=0.9), on_all_data(fine)]
    fine = replace(fine, rates=rates(0.4))
    return [search, coarse, fine, on_all_data(fine)]

"""The ablation of `splat-graph` that has its decoder alone: every output of the networks is one constant.

Those constants are the biases of the output layers. They are pretrained on simulated objects of one kind, and
then fitted to the video for as long as the network would be.
"""

import dataclasses

import numpy as np
import torch
from torch import nn

from benchmarks.common import ROOT, Options
from pliant.fitting.dataset import Dataset
from pliant.fitting.objective import FitProblem, Phase
from pliant.fitting.recipes.splat_graph import SplatGraphRecipe
from pliant.fitting.request import FitRequest
from pliant.fitting.stages import GradientStage, SearchStage, Stage
from pliant.geometry.structure import Kind
from pliant.kernels.torch_state import own_torch_state
from pliant.models import SplatGraph
from pretraining import splat_graph
from pretraining.corpus import SCENES, Takes
from pretraining.training import log_loss

_HEADS = ("network.node_head", "network.edge_head", "robot.gains")
# Of pretraining: the objects, the updates, and the first learning rate, which falls to zero.
_OBJECTS, _UPDATES, _RATE = 12, 600, 0.2
# The biases' learning rate in a fit, over that of the network's weights.
_RATE_FACTOR = 40


def _pretrained(options: Options, kind: Kind) -> nn.Module:
    with own_torch_state(0):
        dynamics = splat_graph.new_model().requires_grad_(False)
        heads = [dynamics.get_submodule(name) for name in _HEADS]
        for head in heads:
            head.get_parameter("weight").zero_()
        if options.quick:
            return dynamics
        seeds = SCENES.index((kind, True)) + len(SCENES) * np.arange(_OBJECTS)
        takes = [Takes.of(seed, ROOT / ".cache" / "pretraining") for seed in seeds.tolist()]
        errors = splat_graph.chunk_errors(dynamics, np.random.default_rng(0), takes)
        biases = [head.get_parameter("bias").requires_grad_() for head in heads]
        optimiser = torch.optim.Adam(biases)
        for rate in np.linspace(_RATE, 0, _UPDATES, endpoint=False):
            optimiser.zero_grad()
            optimiser.param_groups[0]["lr"] = rate
            log_loss(next(errors)).backward()
            if nn.utils.clip_grad_norm_(biases, 1.0).isfinite():
                optimiser.step()
    return dynamics


class RecipeWithoutNetwork(SplatGraphRecipe):
    """Fits those constants, the grasp, the contacts and a rope's two gains of rolling."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def build(self, dataset: Dataset, request: FitRequest) -> FitProblem:
        problem = super().build(dataset, request)
        (phase,) = problem.phases
        model = phase.model
        assert isinstance(model, SplatGraph)
        constants = _pretrained(self._options, model.proxy.structure.kind)
        for name in _HEADS:
            model.dynamics.get_submodule(name).load_state_dict(constants.get_submodule(name).state_dict())
        return dataclasses.replace(problem, phases=[Phase(model, list(map(_on_biases, phase.stages)))])


def _on_biases(stage: Stage) -> Stage:
    """The material's code is left out too, since it is only an input of the network."""

    def others(values: dict[str, float]) -> dict[str, float]:
        left_out = "network", "robot", "rolling.gains.weight", "material"
        return {key: each for key, each in values.items() if not key.endswith(left_out)}

    if isinstance(stage, SearchStage):
        return dataclasses.replace(stage, spreads=others(stage.spreads))
    assert isinstance(stage, GradientStage)
    rate = _RATE_FACTOR * stage.rates["dynamics.network"]
    biases = {f"dynamics.{name}.bias": rate for name in _HEADS}
    return dataclasses.replace(stage, rates=others(stage.rates) | biases)

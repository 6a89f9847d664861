"""The paper's ablation of `particle-grid`: the same networks, with the field evaluated at the particles."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

import pliant
from benchmarks.common import ROOT, Options, code_version
from pliant.fitting.fit_model import fit_model
from pliant.fitting.recipes.particle_grid import ParticleRecipe
from pliant.fitting.request import FitRequest
from pliant.models import ModelSettings, ParticleGrid
from pliant.models.common.pretrained import load_weights, save_weights, weights_path
from pliant.models.particle_grid.model import EncodedCloud
from pliant.models.particle_grid.state import ParticleState
from pretraining import particle_grid
from pretraining.corpus import OBJECTS
from pretraining.training import pretrain

# It starts from the shipped weights, which expect a grid, and is pretrained for so long without one.
MINUTES, _RATE = 8, 1e-3


class WithoutGrid(ParticleGrid):
    """Each particle is its own node."""

    def through_grid(self, state: ParticleState, cloud: EncodedCloud) -> Tensor:
        batch, count = cloud.in_cells.shape[:2]
        own = (
            cloud.channels.flatten(0, 1),
            cloud.in_cells.flatten(0, 1),
            torch.arange(batch).repeat_interleave(count),
        )
        ground = state.ground - state.origin[:, 0, 2]
        return self.at_nodes(*own, ground, cloud.speed_scale, cloud.tools).unflatten(0, (batch, count))


def pretrained_weights(options: Options) -> Path:
    path = options.cache / f"without-grid-{int(options.quick)}-{code_version('models')}.safetensors"
    if not path.exists():
        model = particle_grid.new_model(WithoutGrid)
        load_weights(model, weights_path(ParticleGrid.name))
        if not options.quick:
            pretrain(
                model,
                particle_grid,
                MINUTES,
                _RATE,
                OBJECTS,
                0,
                ROOT / ".cache" / "pretraining",
                lambda *_: None,
            )
        save_weights(model, path)
    return path


class _RecipeWithoutGrid(ParticleRecipe):
    """From those `weights`."""

    model = WithoutGrid

    def __init__(self, weights: Path) -> None:
        self._weights = weights

    def create(self, episodes: Sequence[pliant.Episode], settings: ModelSettings) -> ParticleGrid:
        load_weights(model := super().create(episodes, settings), self._weights)
        return model


def fitted(options: Options, episodes: Sequence[pliant.Episode], minutes: float) -> pliant.Twin:
    """It cannot be stored, since a twin's file would give it the grid again."""
    recipe = _RecipeWithoutGrid(pretrained_weights(options))
    request = FitRequest(
        minutes, 2 if options.quick else None, options.seed, ModelSettings(), None, False, None
    )
    return fit_model(recipe, recipe.load(episodes, request, lambda _: None), request)

"""Rollouts that train `particle-grid`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from pliant.errors import DivergenceError
from pliant.models import ParticleGrid
from pliant.models.common.grasp import FIRM_PADS
from pliant.models.particle_grid.scales import CELLS_ACROSS, Scales
from pliant.models.particle_grid.state import ParticleState
from pretraining.corpus import Takes
from pretraining.objects import SIZE
from pretraining.windows import Batch, random_batch

# Windows in a batch, the points of each, and the steps that one update differentiates through.
_WINDOWS, _POINTS, _CHUNK = 12, 80, 6
# The share of the windows in which the network is not told the material, as before any fit.
_UNKNOWN_MATERIAL = 0.4
# The order of the updates: each kind, on the table or not. Ropes are the hardest, and cheap to simulate.
TURNS = (
    *[("rope", True), ("cloth", True), ("solid", True), ("rope", False)],
    *[("rope", True), ("cloth", True), ("solid", True), ("rope", False), ("rope", True), ("cloth", False)],
)


def new_model(kind: type[ParticleGrid] = ParticleGrid) -> ParticleGrid:
    model = kind(Scales(SIZE, SIZE / CELLS_ACROSS, 0.2, 0.1, 0.1 * SIZE))
    model.grippers.requires_grad_(False)
    model.encoder.material.requires_grad_(False)
    return model


def chunk_errors(model: ParticleGrid, rng: np.random.Generator, objects: Sequence[Takes]) -> Iterator[Tensor]:
    """Without end, the mean distance () m over the next steps of a rollout."""
    while True:
        batch = random_batch(rng, objects, _WINDOWS, _POINTS)
        model.scales = scales = _scales_of(rng, batch)
        is_known = torch.from_numpy(rng.random((_WINDOWS, 1)) > _UNKNOWN_MATERIAL)
        state = replace(model.start(batch.observation)[0], material=batch.codes * is_known)
        is_seen = state.present[0, :, 0] > 0
        for steps in np.array_split(np.arange(batch.actions.steps), math.ceil(batch.actions.steps / _CHUNK)):
            _adopt(model, scales)
            state = _cut(state)
            try:
                # Each other number of tools would be compiled anew, and those batches are small.
                with torch.compiler.set_stance("force_eager" if batch.actions.driven else "default"):
                    path, state = model.advance(state, batch.actions.between(steps[0], steps[-1] + 1))
            except DivergenceError:
                break
            errors = (path - batch.points[:, steps].nan_to_num())[:, :, is_seen]
            yield (errors.square().sum(-1) + 1e-8).sqrt().mean()


def _scales_of(rng: np.random.Generator, batch: Batch) -> Scales:
    """Roughly what `measure_scales` would find for recordings like these."""
    cell, actions = SIZE / CELLS_ACROSS, batch.actions
    speed = float(batch.points.diff(dim=1).norm(dim=-1).nanquantile(0.9)) / batch.time_step
    gaps = torch.cdist(actions.gripper_position[:, 1:], batch.points.nan_to_num(SIZE * 100)).amin(-1)[
        actions.gripper_closed[:, 1:]
    ]
    reach = 1.3 * (float(gaps.quantile(0.8)) if len(gaps) else 0.0) + cell
    speed = max(speed * math.exp(rng.normal(0, 0.3)), 0.05 * SIZE)
    return Scales(SIZE, cell, speed, batch.time_step, min(reach, 0.3 * SIZE) * rng.uniform(1.0, 1.3))


def _cut(state: ParticleState) -> ParticleState:
    """Without its history. What moves still takes gradients, so that one compiled step serves all."""
    state = state.map(lambda tensor: tensor.detach().clone(memory_format=torch.contiguous_format))
    for moving in (state.particles, state.velocities, state.rest.chords):
        moving.requires_grad_()
    return state


def fuse(model: ParticleGrid) -> None:
    """Compile the step's many small operations into few loops. That needs a C++ compiler, and minutes."""
    model.encoded, model.at_nodes = torch.compile(model.encoded, dynamic=False), torch.compile(model.at_nodes)


def _adopt(model: ParticleGrid, scales: Scales) -> None:
    # As tensors, since a compiled step would be compiled anew for each number.
    model.scales = SimpleNamespace(
        **vars(scales) | {key: torch.tensor(getattr(scales, key)) for key in ("speed", "time_step")}
    )
    model.time_step = scales.time_step
    model.grippers.start_from(scales.reach, FIRM_PADS)

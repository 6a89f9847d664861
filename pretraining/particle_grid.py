"""Trains `particle-grid` by truncated backpropagation through long rollouts.

One rollout of each scene is under way at any time. An update continues one of them by a few steps, from the
state that the model itself has reached, so it learns to live with its own errors.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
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
_UNKNOWN_MATERIAL = 0.5
_RATE, _DECAY, _WARM_UP_UPDATES = 4e-3, 0.02, 60
# Seconds between two reports.
_REPORT_INTERVAL = 60.0


def new_model() -> ParticleGrid:
    model = ParticleGrid(Scales(SIZE, SIZE / CELLS_ACROSS, 0.2, 0.1, 0.1 * SIZE))
    model.grippers.requires_grad_(False)
    return model


def train(
    model: ParticleGrid,
    scenes: Sequence[Sequence[Takes]],
    seconds: float,
    seed: int,
    report: Callable[[int, dict[int, float]], None],
) -> None:
    """The `scenes` take turns, each with its objects. `report` gets the updates, and their errors in m."""
    rng, optimisers = np.random.default_rng(seed), _optimisers(model)
    rollouts = [chunk_errors(model, rng, objects) for objects in scenes]
    began = reported = time.monotonic()
    updates, done, errors = 0, 0.0, defaultdict(list)
    while done < 1:
        error = next(rollouts[scene := updates % len(scenes)])
        model.zero_grad()
        error.log().backward()
        if torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = _RATE * min(
                    (updates + 1) / _WARM_UP_UPDATES, 1, 0.01 + (1 - done) / 0.7
                )
                optimiser.step()
        updates, done = updates + 1, (time.monotonic() - began) / seconds
        errors[scene].append(error.item())
        if time.monotonic() > reported + _REPORT_INTERVAL:
            report(updates, {scene: float(np.mean(each)) for scene, each in sorted(errors.items())})
            reported, errors = time.monotonic(), defaultdict(list)


def _optimisers(model: ParticleGrid) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, which it trains in fewer updates, and AdamW for the rest."""
    trained = [
        value
        for name, value in model.named_parameters()
        if not name.startswith(("grippers", "encoder.material"))
    ]
    matrices = [value for value in trained if value.ndim == 2 and min(value.shape) >= 24]
    others = [value for value in trained if not any(value is each for each in matrices)]
    return [
        torch.optim.Muon(matrices, _RATE, weight_decay=_DECAY, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, _RATE, betas=(0.9, 0.99), weight_decay=0.0),
    ]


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

"""Truncated backpropagation through long rollouts.

One rollout of each scene is under way at any time. An update continues one of them by a few steps, from the
state that the model itself has reached, so it learns to live with its own errors.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from pliant.kernels.torch_state import own_torch_state
from pretraining.corpus import SCENES, Takes

_DECAY, _WARM_UP_UPDATES = 0.02, 60
# Metres. The logarithm evens out the scenes. Without this, the still start of a take would weigh the most.
_ERROR_FLOOR = 0.015
# Seconds between two reports.
_REPORT_INTERVAL = 60.0


def pretrain(
    network: nn.Module,
    recipe: ModuleType,
    minutes: float,
    rate: float,
    objects: int,
    seed: int,
    cache: Path,
    report: Callable[[int, dict[int, float]], None],
) -> None:
    """`train` on so many `objects`, with the rollouts of a `recipe` such as `pretraining.particle_grid`."""
    with own_torch_state(seed):
        takes = [Takes.of(number, cache) for number in range(max(objects, len(SCENES)))]
        scenes = [
            [each for number, each in enumerate(takes) if SCENES[number % len(SCENES)] == turn]
            for turn in recipe.TURNS
        ]
        rng = np.random.default_rng(seed)
        # Only for this long, since SciPy's KDTree can crash without subnormal numbers.
        torch.set_flush_denormal(True)
        try:
            train(
                network,
                [recipe.chunk_errors(network, rng, each) for each in scenes],
                60 * minutes,
                rate,
                report,
            )
        finally:
            torch.set_flush_denormal(False)


def train(
    model: nn.Module,
    rollouts: Sequence[Iterator[Tensor]],
    seconds: float,
    rate: float,
    report: Callable[[int, dict[int, float]], None],
) -> None:
    """The `rollouts` take turns to give an error () m. `report` gets the updates, and their errors."""
    optimisers = _optimisers(model)
    # Untimed, since a fused step is compiled when it first runs.
    for rollout in rollouts:
        next(rollout).backward()
    began = reported = time.monotonic()
    updates, done, errors = 0, 0.0, defaultdict(list)
    while done < 1:
        error = next(rollouts[scene := updates % len(rollouts)])
        model.zero_grad()
        log_loss(error).backward()
        if torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = rate * min(
                    (updates + 1) / _WARM_UP_UPDATES, 1, 0.01 + (1 - done) / 0.7
                )
                optimiser.step()
        updates, done = updates + 1, (time.monotonic() - began) / seconds
        errors[scene].append(error.item())
        if time.monotonic() > reported + _REPORT_INTERVAL:
            report(updates, {scene: float(np.mean(each)) for scene, each in sorted(errors.items())})
            reported, errors = time.monotonic(), defaultdict(list)


def log_loss(error: Tensor) -> Tensor:
    """(), for a rollout's `error` () m."""
    return (error + _ERROR_FLOOR).log()


def _optimisers(model: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, which it trains in fewer updates, and AdamW for the rest."""
    trained = [value for value in model.parameters() if value.requires_grad]
    matrices = [value for value in trained if value.ndim == 2 and min(value.shape) >= 16]
    others = [value for value in trained if not any(value is each for each in matrices)]
    return [
        torch.optim.Muon(matrices, weight_decay=_DECAY, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.0),
    ]

"""The rollout loop for variants of a model: the same windows under several settings of its parameters."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from pliant.models import Actions, Model
from pliant.rollout.windows import (
    ParticlePaths,
    Window,
    frame_steps_of,
    observation,
    resampled,
    sample_actions,
    start_of,
    step_clock,
)


@torch.no_grad()
def variant_paths(
    model: Model,
    windows: Sequence[Window],
    variants: Sequence[Callable[[], object]],
    *,
    frames: np.ndarray | slice = slice(None),
    wrenches: bool = False,
) -> list[ParticlePaths | None]:
    """As `particle_paths` after each of the `variants` has set the parameters; None where that diverges.

    Only those of the predicted `frames` are given. The model is left as the last variant set it.
    """
    frame_steps = frame_steps_of(model, windows)
    clock = step_clock(model, frame_steps.max() * model.time_step)
    batch, observed, starts = model.object.variant_batch(model), observation(windows), []
    actions_by_delay: dict[float, Actions] = {}
    for set_parameters in variants:
        set_parameters()
        state, point_map = start_of(model, windows, observed)
        if model.action_delay not in actions_by_delay:
            actions_by_delay[model.action_delay] = sample_actions(
                model, windows, clock, state.positions.dtype
            )
        batch.add(state, actions_by_delay[model.action_delay])
        starts.append((state.positions, point_map))
    return [
        result
        and ParticlePaths(
            start,
            resampled(torch.cat([start[:, None], result.path], 1), frame_steps[:, frames]),
            point_map,
            result.wrenches,
        )
        for (start, point_map), result in zip(starts, batch.run(wrenches=wrenches), strict=True)
    ]

"""What fitting minimises: a robust distance between predicted and recorded points."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pliant.errors import DivergenceError
from pliant.models import Model
from pliant.twin.targets import nearest_of
from pliant.twin.windows import Window, recorded, roll_out

# Metres. The distance is rounded off below this, so that its gradient exists at zero.
_SMOOTHING = 1e-4


def distances(model: Model, windows: Sequence[Window]) -> tuple[Tensor, Tensor]:
    """(B, F, N) m, zero where a point doesn't count, and whether it does.

    A distance, unlike its square, lets a spike pull no harder than any other point.
    """
    error = roll_out(model, windows) - recorded(windows)
    counted = ~error[..., 0].isnan()
    squares = torch.where(counted[..., None], error, 0.0).square().sum(-1)
    return (squares + _SMOOTHING**2).sqrt() * counted, counted


def training_loss(model: Model, windows: Sequence[Window]) -> Tensor:
    """() the logarithm of the mean distance, so that it has no scale, plus the model's penalty."""
    distance, counted = distances(model, windows)
    return ((distance.sum() + _SMOOTHING) / (counted.sum() + 1)).log() + model.penalty()


@torch.no_grad()
def validation_error(model: Model, batches: Sequence[Sequence[Window]]) -> float:
    """Metres, the mean distance; infinite if a rollout diverges."""
    try:
        results = [distances(model, windows) for windows in batches]
    except DivergenceError:
        return math.inf
    return sum(float(distance.sum()) for distance, _ in results) / max(
        1, sum(int(n.sum()) for _, n in results)
    )


def still_error(batches: Sequence[Sequence[Window]]) -> float:
    """Metres, the mean distance of the recorded points from where they were last observed."""
    errors = []
    for window in (window for windows in batches for window in windows):
        points = recorded([window])
        last = points.new_tensor(window.scored(window.observed)[-1]).expand_as(points)
        is_cloud = window.target and not window.target.tracked
        errors.append((points - (nearest_of(last, points) if is_cloud else last)).norm(dim=-1).ravel())
    return float(torch.cat(errors).nanmean())

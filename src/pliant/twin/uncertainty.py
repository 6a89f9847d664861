"""The error radius of a prediction, which holds 90% of its errors:

    r(t, i) = max(novelty * radius(t) * point_factor[i], spread(t, i))

The first term is calibrated on cross-validated errors. The novelty is one unless the start or the actions are
unlike the recordings. The spread is how far rollouts of plausible materials are from the prediction.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pliant.data.episode import Episode
from pliant.errors import DivergenceError
from pliant.kernels.devices import HOST
from pliant.models import Model, copy_of, set_device
from pliant.rollout.variants import variant_paths
from pliant.rollout.windows import Window, recorded, roll_out
from pliant.twin.novelty import shapes_in
from pliant.twin.posterior import Posterior

COVERAGE = 0.9
_HORIZON_BINS = 8
# Seconds. Up to here, a radius that was validated on shorter rollouts grows as a random walk does.
_GROWS_UNTIL = 3.75
# A point's factor is shrunk towards the mean of all points, which counts as so many samples.
_PRIOR_COUNT = 20
# The standard deviation of the logarithm of a take's mean error, and the normal quantile of `COVERAGE`.
_TAKE_SCATTER, _QUANTILE = 0.3, 1.28
# With the fitted one, the plausible materials fill a register of eight lanes.
_PLAUSIBLE_MATERIALS = 7
# They are not rolled out for more nodes times steps than this, which would take gigabytes.
_MAX_SPREAD_SIZE = 2_000_000


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """The errors to expect on a new take that is like the recordings.

    Attributes:
        horizons: (H,) s.
        mean_error: (H,) m.
        radius: (H,) m, for a point whose factor is one.
        point_factor: (N,), or (1,) if the episodes had points of their own.
        shapes: (S, 4) m, descriptors of the shapes that the object had in the recordings.
        takes: () how many recordings there were; zero if that is not known.
    """

    horizons: np.ndarray
    mean_error: np.ndarray
    radius: np.ndarray
    point_factor: np.ndarray
    shapes: np.ndarray
    takes: np.ndarray

    def __post_init__(self) -> None:
        *curves, shapes, takes = arrays = list(vars(self).values())
        is_sound = all((np.isfinite(each) & (each >= 0)).all() for each in arrays)
        is_sound &= all(each.ndim == 1 and each.size for each in curves) and shapes.shape[1:] == (4,)
        if not is_sound or len({len(each) for each in curves[:3]}) > 1 or takes.size != 1:
            raise ValueError("its errors by horizon are malformed")

    @classmethod
    @torch.no_grad()
    def measure(
        cls,
        model: Model,
        batches: Sequence[Sequence[Window]],
        estimate: float,
        takes: Sequence[Episode],
        held_out: int,
    ) -> tuple["ErrorModel | None", float]:
        """From rollouts of windows of the `takes`, with their mean in metres. None if none is scored.

        The model has been fitted to those, so their errors are scaled up to a mean of at least `estimate` m,
        which was measured on so many `held_out` takes.
        """
        errors, horizons = [], []
        for windows in batches:
            try:
                distances = (roll_out(model, windows) - recorded(windows)).norm(dim=-1).numpy(force=True)
            except DivergenceError:
                continue
            errors += [part[: window.frame_count] for part, window in zip(distances, windows, strict=True)]
            horizons += [window.horizons for window in windows]
        if not errors:
            return None, estimate
        width = max(part.shape[1] for part in errors)
        errors = [
            np.pad(part, ((0, 0), (0, width - part.shape[1])), constant_values=np.nan) for part in errors
        ]
        error, horizon = np.concatenate(errors).astype(np.float64), np.concatenate(horizons)
        scored = ~np.isnan(error).all(1)
        if not scored.any():
            return None, estimate
        error, horizon = error[scored] + 1e-9, horizon[scored]
        error *= max(1.0, estimate / np.nanmean(error))
        # Errors grow fastest at first, so the bins double in length.
        bins = np.minimum(np.log2(horizon.max() / horizon).astype(int), _HORIZON_BINS - 1)
        members = [bins == each for each in np.unique(bins)[::-1]]
        centres = np.array([horizon[part].mean() for part in members])
        means = np.array([np.nanmean(error[part]) for part in members])
        # An error never truly shrinks with the horizon; where it seems to, the clips were too few.
        growth = np.maximum.accumulate(means)
        relative = error / np.interp(horizon, centres, growth)[:, None]
        counts = (~np.isnan(relative)).sum(0)
        point_factor = (np.nansum(relative, 0) + _PRIOR_COUNT * np.nanmean(relative)) / (
            counts + _PRIOR_COUNT
        )
        if model.supports.any_points or any(windows[0].target for windows in batches):
            point_factor = np.ones(1)
        radius = growth * np.nanquantile(relative / point_factor, COVERAGE) * _allowance(len(takes), held_out)
        return cls(centres, means, radius, point_factor, shapes_in(takes), np.array(len(takes))), float(
            np.nanmean(error)
        )

    def radii(self, window: Window, other: Episode | None = None) -> np.ndarray:
        """(T, N) m for the window's episode, or for `other` points in its place: zero where copied."""
        episode, factor = (
            (other, self.point_factor.mean(keepdims=True)) if other else (window.episode, self.point_factor)
        )
        last = max(self.horizons[-1], 1e-3)
        growth = np.sqrt(window.horizons.clip(last, max(last, _GROWS_UNTIL)) / last)
        by_frame = np.interp(window.horizons, self.horizons, self.radius) * growth
        radii = np.zeros(episode.points.shape[:2], np.float32)
        radii[window.predicted] = np.outer(by_frame, factor)
        radii[:, episode.driven] = 0.0
        return radii


def _allowance(takes: int, held_out: int) -> float:
    """A factor for a new take that is harder than the few that there were.

    If the takes' errors are log-normal with the deviation s, those of n takes scatter by s sqrt(1 - 1 / n)
    about their own mean, and a new one by s sqrt(1 + 1 / k) about that of k held-out takes.
    """
    return math.exp(_QUANTILE * _TAKE_SCATTER * (math.sqrt(1 + 1 / held_out) - math.sqrt(1 - 1 / takes)))


@torch.no_grad()
def material_spread(model: Model, posterior: Posterior, window: Window) -> Tensor | None:
    """(F, P) m around each particle, within which 90% of the plausible materials keep it.

    None where rollouts of several materials would be slow.
    """
    physics, structure = model.object.physics, model.object.structure
    if (
        not (physics and structure and posterior.keys)
        or len(structure.rest) * window.horizons[-1] > _MAX_SPREAD_SIZE * model.time_step
    ):
        return None
    physics = copy_of(physics)
    set_device(physics, HOST)
    if not physics.object.variant_batch(physics).is_parallel:
        return None
    fitted, *others = variant_paths(
        physics, [window], [lambda: None, *posterior.plausible_materials(physics, _PLAUSIBLE_MATERIALS)]
    )
    if not (fitted and any(others)):
        return None
    distances = torch.stack([(paths.future[0] - fitted.future[0]).norm(dim=-1) for paths in others if paths])
    # Two rollouts may meet again by chance, which makes neither more certain.
    return distances.quantile(COVERAGE, 0).cummax(0).values

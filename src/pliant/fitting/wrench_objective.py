"""The objective for episodes with measured wrenches, and the mass that they give.

The model predicts wrenches p per kilogram, and the episodes have measured ones f. Both are averaged over
short intervals, and torques are divided by the object's size. Over all measured components,

    mass m = <p, f> / <p, p>            (least squares; in the loss, the given mass if there is one)
    misfit r = |m p - f| / |f|
    loss = the loss on points + weight * log sqrt(r^2 + floor^2)

Like the loss on points, the term is a logarithm, and so does not depend on the forces' scale.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.distributed import ProcessGroup
from pliant.errors import DivergenceError, InputError, PliantWarning
from pliant.fitting.objective import Loss
from pliant.fitting.point_objective import (
    SMOOTHING,
    PointObjective,
    ResidualBatch,
    distances_to_recorded,
    log_mean_distance,
)
from pliant.fitting.spans import Spans
from pliant.fitting.split import Split
from pliant.models import Model
from pliant.models.common.dataset_stats import mass_of, set_mass
from pliant.rollout.windows import ParticlePaths, Window, particle_paths, predicted_points
from pliant.twin.wrenches import measured_wrenches, require_same_clamps

# Seconds over which wrenches are averaged. Faster changes are the ringing of stiff springs and single
# impacts, which no fit matches and which would shrink the mass. A rollout's first interval is left out, since
# the noise of the observed positions strains it.
_INTERVAL = 0.1
# 2% less misfit is worth 1% less distance. A higher weight trades the points' accuracy for the forces'.
_WEIGHT = 0.5
# A misfit below this gains little, or exact forces would outweigh the points.
_FLOOR = 0.05
# The mass is measured on so many rollouts.
_WEIGHED_WINDOWS = 16
# With a lower cosine between p and f, the model explains under half of f's square, and gives no mass.
_MIN_COSINE = 0.7
# The factor by which a given mass may differ from the measured one. Before the fit, the friction and the
# stiffness are guesses, and only a wrong unit shows.
_MASS_FACTOR, _MASS_FACTOR_UNFITTED = 2.0, 100.0


class WrenchObjective(PointObjective):
    """A `PointObjective` whose loss also compares wrenches. Validation is on the points alone.

    Raises:
        InputError: The wrenches clearly contradict the unfitted `model`.
    """

    uses_wrenches = True

    def __init__(self, split: Split, model: Model, group: ProcessGroup) -> None:
        super().__init__(split)
        spans = [span for span in split.everything if span.episode.has_wrenches]
        for span in spans:
            require_same_clamps(model, span.episode)
        self._windows = Spans(spans).whole_windows(_WEIGHED_WINDOWS)
        self._group, self._label, self._given_mass = group, spans[0].episode.label, mass_of(model)
        self._measure(model, _MASS_FACTOR_UNFITTED)

    def loss(self, model: Model, windows: Sequence[Window]) -> Loss:  # type: ignore[override]
        paths = particle_paths(model, windows)
        distance, counted = distances_to_recorded(predicted_points(windows, paths), windows)
        totals = torch.cat([distance.sum().double()[None], _products(model, windows, paths.wrenches)])
        return Loss(totals, counted.sum(), self._reduce)

    def _other_residuals(
        self, model: Model, batch: ResidualBatch, rollouts: Sequence[ParticlePaths | None]
    ) -> dict[str, np.ndarray]:
        """m p - f, for each force and each torque that was measured."""
        pairs = [paths and _interval_means(model, batch.windows, paths.wrenches) for paths in rollouts]
        if batch.term != "whole" or not (known := [pair for pair in pairs if pair and pair[1].any()]):
            return {}
        measured = known[0][1]
        unknown = torch.where(measured.unflatten(-1, (2, 3)).any(-1, keepdim=True), 0.0, math.nan)
        residuals = []
        for pair in pairs:
            p = pair[0] if pair else measured
            mass = self._given_mass or ((p * measured).sum() / (p.square().sum() + 1e-30)).relu()
            misfit = (mass * p - measured if pair else p + math.inf).unflatten(-1, (2, 3)) + unknown
            residuals.append(misfit.flatten(1, -2))
        # In units in which the smoothing of a distance is the floor.
        unit = _FLOOR * measured[measured != 0].square().mean().sqrt() / SMOOTHING
        return {"wrench": (torch.stack(residuals) / unit).float().numpy()}

    def term_weights(self, terms: Sequence[str]) -> dict[str, float]:
        on_points = super().term_weights([term for term in terms if term != "wrench"])
        return on_points | ({"wrench": _WEIGHT} if "wrench" in terms else {})

    def _reduce(self, totals: Tensor, count: Tensor) -> Tensor:
        distance, pp, pf, ff = totals
        loss = log_mean_distance(distance, count)
        if not (pp > 0 and ff > 0):
            return loss
        mass = self._given_mass or (pf / pp).relu()
        return loss + _WEIGHT / 2 * ((mass**2 * pp - 2 * mass * pf + ff) / ff + _FLOOR**2).log()

    def weigh(self, model: Model) -> dict[str, Any]:
        """Give the fitted `model` the measured mass, unless it was given one. Returns its summary's entry.

        Raises:
            InputError: The wrenches have the wrong sign, or contradict the given mass.
        """
        if (mass := self._measure(model, _MASS_FACTOR)) is None:
            message = (
                "the measured wrenches do not follow the twin's, so they give no mass. Check that they are "
                "in N and N m, in world axes and without the tool's own weight, and last over 0.2 s."
            )
            warnings.warn(f"{self._label}: {message}", PliantWarning, stacklevel=5)
            return {}
        set_mass(model, self._given_mass or mass)
        return {"measured_mass": mass}

    def _measure(self, model: Model, factor: float) -> float | None:
        """Kilograms by least squares, or None if the wrenches are too unlike the model's."""
        parts = self._group.map(lambda window: _products_of_rollout(model, window), self._windows)
        pp, pf, ff = np.sum(parts, axis=0).tolist()
        if not abs(pf) > _MIN_COSINE * math.sqrt(pp * ff):
            return None
        mass, given = pf / pp, self._given_mass
        if mass < 0:
            raise InputError(
                f"{self._label}: the measured wrenches are opposite to the twin's. Give those that the "
                "object exerts on the gripper or the clamp, so that a hanging weight has a negative z."
            )
        if given and not 1 / factor < mass / given < factor:
            raise InputError(
                f"{self._label}: the measured wrenches are those of {mass:.3g} kg, and `mass` is {given:g}. "
                "Give kilograms, and newtons without the tool's own weight, or leave one of them out."
            )
        return mass


@torch.no_grad()
def _products_of_rollout(model: Model, window: Window) -> list[float]:
    try:
        return _products(model, [window], particle_paths(model, [window]).wrenches).tolist()
    except DivergenceError:
        return [0.0] * 3


def _products(model: Model, windows: Sequence[Window], wrenches: Tensor | None) -> Tensor:
    """(3,) <p, p>, <p, f> and <f, f>, from the `wrenches` (B, T, G + C, 6) of the windows' rollout."""
    p, f = _interval_means(model, windows, wrenches)
    return torch.stack([(p * p).sum(), (p * f).sum(), (f * f).sum()])


def _interval_means(
    model: Model, windows: Sequence[Window], wrenches: Tensor | None
) -> tuple[Tensor, Tensor]:
    """p and f (B, intervals, G + C, 6), which are zero where nothing was measured."""
    structure = model.object.structure
    assert structure and wrenches is not None
    steps = torch.cat([wrenches[:, :1], wrenches, wrenches[:, -1:]], 1).double()
    at_boundaries = (steps[:, :-1] + steps[:, 1:]) / 2
    measured = torch.from_numpy(measured_wrenches(model, windows, at_boundaries.shape))
    known, length = ~measured.isnan(), max(1, round(_INTERVAL / model.time_step))

    def interval_sums(values: Tensor) -> Tensor:
        padded = pad(torch.where(known, values, 0.0), (0, 0, 0, 0, 0, -values.shape[1] % length))
        return padded.unflatten(1, (-1, length)).sum(2)[:, 1:]

    size = float(np.linalg.norm(np.ptp(structure.rest, axis=0)))
    scale = measured.new_tensor([1, 1, 1, size, size, size]) * interval_sums(known.double()).clamp(min=1)
    return interval_sums(at_boundaries) / scale, interval_sums(measured) / scale

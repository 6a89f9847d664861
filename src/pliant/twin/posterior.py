"""What a fit knows of the constants: their intervals, and a Gaussian of plausible materials."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from pliant.models import Model, Quantity
from pliant.models.constants import Constant

# A plausible coordinate is at most this far off, since a vast stiffness would take long to simulate.
_MAX_DEVIATION = 1.5


@dataclass(frozen=True, eq=False)
class Posterior:
    """The Laplace approximation around the fitted constants.

    Attributes:
        keys: The K constants that were fitted.
        covariance: (K, K) of their coordinates.
        intervals: By key, the ends of the 90% interval as offsets from the value: of its logarithm if it is
            positive, so that they hold for any mass. None is an open end, and two zeros a given value.
    """

    keys: list[str] = field(default_factory=list)
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    intervals: dict[str, list[float | None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        ends = [end for pair in self.intervals.values() for end in pair if end is not None]
        is_sound = np.isfinite(self.covariance).all() and np.isfinite(np.array(ends, float)).all()
        if not is_sound or any(len(pair) != 2 for pair in self.intervals.values()):
            raise ValueError("its intervals are malformed")

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"covariance": self.covariance.tolist()}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        keys = list(map(str, values["keys"]))
        covariance = np.array(values["covariance"], float).reshape(len(keys), len(keys))
        return cls(keys, covariance, dict(values["intervals"]))

    def following(self, shifts: Mapping[str, float]) -> Self:
        """After more fitting has moved the values by `shifts`. An end stays, unless its value came near."""

        def end(offset: float | None, shift: float) -> float | None:
            return offset and math.copysign(
                max(abs(offset) - math.copysign(1, offset) * shift, abs(offset) / 2), offset
            )

        intervals = {key: [end(each, shifts[key]) for each in ends] for key, ends in self.intervals.items()}
        return replace(self, intervals=intervals)

    def with_given(self, keys: Sequence[str]) -> Self:
        """After the user has set those constants."""
        kept = [index for index, key in enumerate(self.keys) if key not in keys]
        return replace(
            self,
            keys=[self.keys[index] for index in kept],
            covariance=self.covariance[np.ix_(kept, kept)],
            intervals=self.intervals | {key: [0.0, 0.0] for key in keys},
        )

    def material(self, model: Model) -> list[Quantity]:
        """The model's quantities with their intervals, and any other constant that the user gave."""
        constants = {each.key: each for each in model.object.constants()}
        given = [each for each in constants.values() if not each.is_shown and self._is_given(each)]
        return [
            self._with_interval(quantity, constants[quantity.key])
            if quantity.key in self.intervals
            else quantity
            for quantity in (*model.material(), *map(Constant.quantity, given))
        ]

    def plausible_materials(self, model: Model, count: int) -> list[Callable[[], None]]:
        """Functions that each give `model` one of `count` samples, the same on every call.

        A constant that the fit could not see is drawn from its prior.
        """
        constants = {each.key: each for each in model.object.constants()}
        unseen = [each for each in constants.values() if not (each.is_fitted or self._is_given(each))]
        unseen = [each for each in unseen if each.search and each.key not in self.keys]
        varied, rng = [constants[key] for key in self.keys] + unseen, np.random.default_rng(0)
        variances, axes = np.linalg.eigh(self.covariance)
        root = axes * np.sqrt(variances.clip(0)) @ axes.T
        changes = rng.standard_normal((count, len(varied)))
        changes[:, : len(root)] = changes[:, : len(root)] @ root
        changes[:, len(root) :] *= [each.search for each in unseen]
        samples = [each.coordinate for each in varied] + changes.clip(-_MAX_DEVIATION, _MAX_DEVIATION)

        def move_to(coordinates: np.ndarray) -> None:
            for constant, coordinate in zip(varied, coordinates.tolist(), strict=True):
                constant.move_to(coordinate)
            model.clamp_parameters()

        return [partial(move_to, sample) for sample in samples]

    def _is_given(self, constant: Constant) -> bool:
        return self.intervals.get(constant.key) == [0.0, 0.0]

    def _with_interval(self, quantity: Quantity, constant: Constant) -> Quantity:
        below, above = self.intervals[constant.key]
        offsets = (-math.inf if below is None else below, math.inf if above is None else above)
        low, high = (
            quantity.value * math.exp(offset) if constant.is_positive else quantity.value + offset
            for offset in offsets
        )
        if not constant.is_positive:
            lowest, highest = constant.range()
            low, high = (max(low, lowest) if below else low), (min(high, highest) if above else high)
        return replace(quantity, low=low, high=high)

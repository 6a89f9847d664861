"""The vector x of the coordinates of a model's fitted constants, with its prior and the user's bounds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from pliant.errors import InputError
from pliant.models import Model
from pliant.models.constants import checked_values, constant_named, impose, keep_within
from pliant.twin.posterior import Posterior

# The scale of a coordinate whose prior is wider, or absent: about a factor of four.
_MAX_SCALE = 1.5
# The loss is the logarithm of a mean error. A model's errors are mostly systematic, and do not average out
# over frames. So many takes count as only this many independent samples, and k takes as k / (k + 2) of that.
_EFFECTIVE_SAMPLES = 20.0
# The priors are rough, so they pull the estimate only this much as hard as Bayes' rule would have it.
_PRIOR_STRENGTH = 0.25
# A start that was fitted to the images pulls harder. The points were inferred from those, and add little.
_STRENGTH_FROM_IMAGES = 8.0
# The standard deviation of a coordinate with no prior, in its scales.
_VAGUE = 2.0


@dataclass(frozen=True)
class GivenConstants:
    """What the user knows, by name and in SI units: values to `fix`, and lowest and highest `bounds`."""

    fix: Mapping[str, float] = field(default_factory=dict)
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.fix, Mapping) and isinstance(self.bounds, Mapping)):
            raise InputError(
                '`fix` and `bounds` are dictionaries, such as {"drag": 0.1} and {"drag": (0, 1)}.'
            )
        for name, ends in self.bounds.items():
            is_pair = np.shape(ends) == (2,) and all(isinstance(end, Real) for end in ends)
            if not (is_pair and ends[0] <= ends[1]):
                raise InputError(
                    f"The bounds of `{name}` are {ends!r}. Give the lowest value and the highest."
                )

    def __bool__(self) -> bool:
        return bool(self.fix or self.bounds)

    def as_json(self) -> dict[str, list[str]]:
        """As text, since JSON has no infinity."""
        pairs = {name: (value,) for name, value in self.fix.items()} | dict(self.bounds)
        return {str(name): [str(end) for end in ends] for name, ends in pairs.items()}

    def for_model(self, model: Model) -> dict[str, tuple[float, float]]:
        """The bounds by key, which are equal for a fixed value."""
        constants = model.object.constants()
        found = {key: (value, value) for key, value in checked_values(constants, self.fix).items()}
        for name, (low, high) in self.bounds.items():
            if (key := constant_named(constants, name).key) in found:
                raise InputError(f"`{key}` is fixed or bounded twice. Give one of the two.")
            found[key] = (float(low), float(high))
        for constant in constants:
            if constant.key in found and constant.unit.endswith("per kg"):
                raise InputError(
                    f"`{constant.key}` is in {constant.unit.removesuffix(' per kg')}, which says nothing of "
                    "the motion without the object's mass. Give `mass` too."
                )
        return found


class Unknowns:
    """The constants of `model` that the recordings can show, and that the user has not fixed.

    The prior is a Gaussian about their values now. What an `earlier` fit measured adds to it. With
    `from_images`, those values are a tracker's fit to colour video.

    Attributes:
        scales: (n,) the size of a large but plausible change of each coordinate.
        precision: (n, n) the inverse of the prior's covariance.
        earlier_precision: (n, n) likewise, of the earlier fit's recordings.
        samples: How many independent samples the loss of so many `takes` stands for.
        fixed: The keys of the constants that the user has fixed.
    """

    def __init__(
        self,
        model: Model,
        given: GivenConstants,
        takes: int,
        earlier: Posterior | None = None,
        *,
        from_images: bool = False,
    ) -> None:
        self.model, self._all, self._bounds = model, model.object.constants(), given.for_model(model)
        self.fixed = [key for key, (low, high) in self._bounds.items() if low == high]
        self.constants = [each for each in self._all if each.is_fitted and each.key not in self.fixed]
        model.clamp_parameters()
        impose(self._all, self._bounds)
        self._mean, priors = self.read(), np.array([each.prior for each in self.constants])
        self.scales, self.precision = np.minimum(priors, _MAX_SCALE), np.diag(priors**-2.0)
        self._pull = (
            np.diag(_STRENGTH_FROM_IMAGES * self.scales**-2.0)
            if from_images
            else _PRIOR_STRENGTH * self.precision
        )
        self.samples = _EFFECTIVE_SAMPLES * takes / (takes + 2)
        self.earlier_precision, keys = np.zeros_like(self.precision), [each.key for each in self.constants]
        if earlier and (shared := [key for key in keys if key in earlier.keys]):
            old, new = (
                np.ix_(*[np.array([own.index(key) for key in shared])] * 2) for own in (earlier.keys, keys)
            )
            # Its covariance included the priors, which must not count again as data.
            values, axes = np.linalg.eigh(
                np.linalg.pinv(earlier.covariance[old]) - self.proper_precision[new]
            )
            self.earlier_precision[new] = axes * values.clip(0) @ axes.T

    @property
    def proper_precision(self) -> np.ndarray:
        """(n, n) `precision`, with a vague prior added so that every coordinate has a finite variance."""
        return self.precision + np.diag((_VAGUE * self.scales) ** -2.0)

    def read(self) -> np.ndarray:
        return np.array([each.coordinate for each in self.constants])

    def write(self, x: np.ndarray) -> np.ndarray:
        """Give the model the nearest allowed vector to `x` (n,), and return that."""
        for constant, coordinate in zip(self.constants, x.tolist(), strict=True):
            constant.move_to(coordinate)
        self.project()
        return self.read()

    def project(self) -> None:
        """Bring all the model's parameters within its own bounds, and then within the user's."""
        self.model.clamp_parameters()
        keep_within(self._all, self._bounds)

    def bounds_of(self, key: str) -> tuple[float, float]:
        return self._bounds.get(key, (-math.inf, math.inf))

    @property
    def prior_hessian(self) -> np.ndarray:
        """(n, n) P, such that the prior adds (x - mean)' P (x - mean) / 2 to the loss."""
        return (self._pull + self.earlier_precision) / self.samples

    def prior_gradient(self, x: np.ndarray) -> np.ndarray:
        return self.prior_hessian @ (x - self._mean)

    def prior_loss(self, x: np.ndarray) -> float:
        return float((x - self._mean) @ self.prior_gradient(x)) / 2

    def penalty(self) -> Tensor:
        """() `prior_loss` of the model's parameters, with gradients."""
        if not self.constants:
            return torch.zeros(())
        x = torch.stack([each.parameter[each.index].double().mean() for each in self.constants])
        change = x - torch.from_numpy(self._mean)
        return change @ torch.from_numpy(self.prior_hessian) @ change / 2

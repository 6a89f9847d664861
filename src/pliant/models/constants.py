"""A model's physical constants, as a fit identifies them and a user sets them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real

from scipy.optimize import brentq
from torch import Tensor

from pliant.errors import InputError

# A value that is this near a limit, relatively, counts as within it. Messages print three digits.
_ROUNDING = 0.01
# The least `Constant.mesh_error`: lumped masses bias even the air drag by about this much.
MESH_ERROR = 0.05


@dataclass(frozen=True)
class Quantity:
    """A value in physical units.

    Attributes:
        low: The lower end of its 90% interval; zero if the recordings only bound it from above. None for
            a value that has no interval, such as a length or a constant that was not fitted.
        high: The upper end, which is infinite if they only bound it from below.
        key: Its short name for `fix`, `bounds` and `Twin.with_material`; empty if it cannot be set.
    """

    name: str
    value: float
    unit: str
    low: float | None = None
    high: float | None = None
    key: str = ""

    @property
    def text(self) -> str:
        """The value as far as it is known, with its unit."""

        def amount(value: float) -> str:
            return f"{value:.3g} {self.unit}".strip()

        if self.low is None or self.high is None:
            return amount(self.value)
        if self.low == self.high:
            return f"{amount(self.value)} (given)"
        has_low, has_high = self.low not in (0, -math.inf), self.high < math.inf
        if has_low and has_high:
            return f"{amount(self.value)} ({self.low:.3g} to {self.high:.3g})"
        if has_low or has_high:
            return f"at least {amount(self.low)}" if has_low else f"at most {amount(self.high)}"
        return "not measured"


@dataclass(frozen=True, eq=False)
class Constant:
    """One number of a model's parameters, its *coordinate*, and the physical value that is monotonic in it.

    The coordinate of a positive constant is a logarithm.

    Attributes:
        key, name, unit: As in `Quantity`.
        parameter, index: Where the coordinate is stored. It is the mean, if that is several numbers.
        value: Computes the physical value, which may also depend on other constants.
        limits: The lowest and the highest coordinate.
        prior: The standard deviation of a plausible coordinate about its first guess. Infinite for none.
        search: That of the random starts of a fit.
        is_fitted: Whether it can have affected the recordings.
        is_shown: Whether it is among the material's quantities.
        is_positive: False for one that has a sign.
        parent: The key of the constant to which its coordinate is a ratio, if any.
        mesh_error: By how much the logarithm of a positive value may be off because the mesh is coarse. The
            constant absorbs that error, so no misfit shows it.
        compliance_error: Likewise for a stiffness, an absolute error of its inverse, as a share of that.
    """

    key: str
    name: str
    unit: str
    parameter: Tensor
    index: tuple[int | slice, ...]
    value: Callable[[], float]
    limits: tuple[float, float]
    prior: float
    search: float = 0.0
    is_fitted: bool = True
    is_shown: bool = True
    is_positive: bool = True
    parent: str = ""
    mesh_error: float = MESH_ERROR
    compliance_error: float = 0.0

    @property
    def coordinate(self) -> float:
        return self.parameter.data[self.index].mean().item()

    def move_to(self, coordinate: float) -> None:
        """Set the coordinate, within its limits."""
        self._store(min(max(coordinate, self.limits[0]), self.limits[1]))

    def measure(self) -> float:
        """The scale of its interval: the logarithm of a positive value, or else the value."""
        return math.log(max(self.value(), 1e-300)) if self.is_positive else self.value()

    def quantity(self) -> Quantity:
        return Quantity(self.name, self.value(), self.unit, key=self.key)

    def range(self) -> tuple[float, float]:
        """The lowest and the highest value, while the other constants stay as they are."""
        before = self.coordinate
        values = [self._value_at(limit) for limit in self.limits]
        self._store(before)
        return min(values), max(values)

    def assign(self, value: float) -> None:
        """Give it that `value`, or the nearest one in its range."""
        misses = [self._value_at(limit) - value for limit in self.limits]
        if misses[0] * misses[1] >= 0:
            self.move_to(self.limits[abs(misses[1]) < abs(misses[0])])
        else:
            self.move_to(brentq(lambda each: self._value_at(each) - value, *self.limits, xtol=1e-7))

    def require_within(self, low: float, high: float) -> None:
        """Refuse unless its value is now from `low` to `high`, which `assign` has tried for."""
        if (
            not low - _ROUNDING * abs(low) - 1e-6 * (not self.is_positive)
            <= self.value()
            <= (high + _ROUNDING * abs(high) + 1e-6 * (not self.is_positive))
        ):
            asked, (lowest, highest) = f"{low:g}" if low == high else f"{low:g} to {high:g}", self.range()
            raise InputError(
                f"`{self.key}` is {asked}. With this object and its other constants, the {self.name} can be "
                f"{lowest:.3g} to {highest:.3g} {self.unit}".rstrip()
                + "."
            )

    def _store(self, coordinate: float) -> None:
        stored = self.parameter.data[self.index]
        if stored.ndim:
            stored += coordinate - self.coordinate
        else:
            stored.fill_(coordinate)

    def _value_at(self, coordinate: float) -> float:
        self.move_to(coordinate)
        return self.value()


def constant_named(constants: Sequence[Constant], name: str) -> Constant:
    """By its key, or by its name as printed."""
    wanted = str(name).strip().lower().replace("-", "_")
    for constant in constants:
        if wanted in (constant.key.lower().replace("-", "_"), constant.name.lower().replace("-", "_")):
            return constant
    choices = ", ".join(constant.key for constant in constants)
    raise InputError(f"The twin has no constant {name!r}. It has: {choices or 'none'}.")


def checked_values(constants: Sequence[Constant], values: Mapping[str, float]) -> dict[str, float]:
    """The user's `values` by key."""
    checked: dict[str, float] = {}
    for name, value in values.items():
        key = constant_named(constants, name).key
        if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"`{key}` is {value!r}. Give a finite number in SI units.")
        if key in checked:
            raise InputError(f"`{key}` is given twice.")
        checked[key] = float(value)
    return checked


def keep_within(constants: Sequence[Constant], bounds: Mapping[str, tuple[float, float]]) -> None:
    """Move each constant that has `bounds`, by key, into them."""
    # A value may depend on a later constant, which a second pass allows for.
    for _ in range(2 if len(bounds) > 1 else 1):
        for constant in constants:
            if constant.key in bounds:
                (low, high), value = bounds[constant.key], constant.value()
                if abs((nearest := min(max(value, low), high)) - value) > 1e-6 * abs(nearest):
                    constant.assign(nearest)
                    if (
                        constant.parent
                        and constant.parent not in bounds
                        and not math.isclose(constant.value(), nearest, rel_tol=1e-4)
                    ):
                        # The ratio is at its limit, so the other constant has to follow.
                        replace(constant_named(constants, constant.parent), value=constant.value).assign(
                            nearest
                        )


def impose(
    constants: Sequence[Constant],
    bounds: Mapping[str, tuple[float, float]],
    preferred: Mapping[str, float] | None = None,
) -> None:
    """Move the constants into the user's `bounds`, by key, and refuse those that are out of reach.

    Other constants keep their `preferred` values as far as they can.
    """
    keep_within(constants, {key: (value, value) for key, value in (preferred or {}).items()} | dict(bounds))
    for constant in constants:
        if constant.key in bounds:
            constant.require_within(*bounds[constant.key])

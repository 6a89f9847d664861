"""Checks of the numbers that a caller passes, as to a scene or a planner."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np

from pliant.errors import InputError, PliantWarning


def within(name: str, value: Any, lowest: float, highest: float, unit: str = "") -> float:
    """Return `value` as a float, or refuse it unless it is a number from `lowest` to `highest`."""
    if isinstance(value, bool) or not (
        isinstance(value, int | float | np.integer | np.floating) and lowest <= value <= highest
    ):
        raise InputError(
            f"`{name}` is {value!r}. Give a number from {lowest:g} to {highest:g} {unit}".strip() + "."
        )
    return float(value)


def checked_mass(mass: Any) -> float:
    """Return an object's `mass` in kilograms as a float, or refuse it."""
    return within("mass", mass, 1e-9, 1e6, "kg")


def require_whole(name: str, value: Any, lowest: int, highest: int | None = None) -> None:
    """Refuse `value` unless it is an integer from `lowest` to `highest`, by default any that fits 64 bits."""
    if not (isinstance(value, Integral) and lowest <= int(value) <= (highest or 2**63 - 1)):
        wanted = f"from {lowest} to {highest}" if highest else f"of at least {lowest}"
        raise InputError(f"`{name}` is {value!r}. Give a whole number {wanted}.")


def checked_minutes(minutes: Any, steps: Any, seed: Any, default: float) -> float:
    """Check the budget and seed of a fit or a reconstruction, and return its time budget in minutes."""
    if minutes is not None and steps is not None:
        warnings.warn("`steps` is the budget, so `minutes` is not used.", PliantWarning, stacklevel=3)
    minutes = default if minutes is None else minutes
    if not (isinstance(minutes, Real) and 0 < float(minutes) < math.inf):
        raise InputError(f"`minutes` is {minutes!r}. Give a positive number.")
    if steps is not None:
        require_whole("steps", steps, 1)
    require_whole("seed", seed, 0)
    return float(minutes)


def numbers(name: str, value: Any, *shape: int) -> np.ndarray:
    """Return `value` as a float array of that `shape`, in which -1 is any size but zero.

    Magnitudes of 1e9 or more are refused along with NaN: no physical quantity here is that large.
    """
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(math.nan)
    has_shape = array.ndim == len(shape) and all(
        n in (-1, size) for n, size in zip(shape, array.shape, strict=True)
    )
    if not (has_shape and array.size and array.dtype.kind in "iuf" and (np.abs(array) < 1e9).all()):
        count = "" if shape[-1] < 0 else f"{shape[-1]} "
        expected = f"{count}numbers" if len(shape) == 1 else f"rows of {count or 'as many '}numbers"
        raise InputError(f"`{name}` is {' '.join(repr(value).split())[:60]}. Give {expected}.")
    return array.astype(np.float64)


def checked_flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"`{key}` is {value!r}. Give true or false.")
    return value


@contextlib.contextmanager
def error_prefix(part: str) -> Iterator[None]:
    """Start the message of any `InputError` with the `part` that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{part}: {error}") from error

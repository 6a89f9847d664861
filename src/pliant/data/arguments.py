"""Checks of the numbers that a caller passes, as to a scene or a planner."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from pliant.errors import InputError


def within(name: str, value: Any, lowest: float, highest: float, unit: str = "") -> float:
    if isinstance(value, bool) or not (
        isinstance(value, int | float | np.integer | np.floating) and lowest <= value <= highest
    ):
        raise InputError(
            f"`{name}` is {value!r}. Give a number from {lowest:g} to {highest:g} {unit}".strip() + "."
        )
    return float(value)


def require_whole(name: str, value: Any, lowest: int) -> None:
    if not (isinstance(value, Integral) and lowest <= int(value) < 2**63):
        raise InputError(f"`{name}` is {value!r}. Give a whole number of at least {lowest}.")


def require_budget(minutes: Any, steps: Any, seed: Any) -> None:
    """Of a fit or a reconstruction."""
    if not (isinstance(minutes, Real) and 0 < float(minutes) < math.inf):
        raise InputError(f"`minutes` is {minutes!r}. Give a positive number.")
    if steps is not None:
        require_whole("steps", steps, 1)
    require_whole("seed", seed, 0)


def numbers(name: str, value: Any, *shape: int) -> np.ndarray:
    """`value` as finite floats of that `shape`, in which -1 is any size but zero."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(math.nan)
    fits = array.ndim == len(shape) and all(
        n in (-1, size) for n, size in zip(shape, array.shape, strict=True)
    )
    if not (fits and array.size and array.dtype.kind in "iuf" and (np.abs(array) < 1e9).all()):
        count = "" if shape[-1] < 0 else f"{shape[-1]} "
        wanted = f"{count}numbers" if len(shape) == 1 else f"rows of {count or 'as many '}numbers"
        raise InputError(f"`{name}` is {' '.join(repr(value).split())[:60]}. Give {wanted}.")
    return array.astype(np.float64)

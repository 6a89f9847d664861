"""A twin with another material, as the user gives it."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import torch

from pliant._util.arguments import checked_mass
from pliant.errors import InputError, PliantWarning
from pliant.models import copy_of
from pliant.models.common.dataset_stats import mass_of, set_mass
from pliant.models.constants import checked_values, impose
from pliant.twin.storage import TwinData

AnyTwin = TypeVar("AnyTwin", bound=TwinData)


@torch.no_grad()
def with_material(twin: AnyTwin, values: Mapping[str, float], mass: float | None) -> AnyTwin:
    """As `Twin.with_material`."""
    model = copy_of(twin.model)
    if mass is not None and any(constant.key == "mass" for constant in model.object.constants()):
        values, mass = {**values, "mass": checked_mass(mass)}, None
    if mass is not None:
        if not model.supports.wrenches:
            raise InputError(f"A `{model.name}` twin has no `mass` to set.")
        set_mass(model, mass_of(model) or checked_mass(mass))
    constants = model.object.constants()
    given = checked_values(constants, values)
    # The model stores ratios, so one value would drag others along. Those that are shown stay as they were.
    kept = {constant.key: constant.value() for constant in constants if constant.is_shown}
    if mass is not None:
        set_mass(model, checked_mass(mass))
        constants = model.object.constants()
    impose(constants, {key: (value, value) for key, value in given.items()}, preferred=kept)
    for constant in constants:
        key = constant.key
        if key in kept and key not in given and not math.isclose(constant.value(), kept[key], rel_tol=0.01):
            message = f"The {constant.name} had to follow, and is now {constant.quantity().text}."
            warnings.warn(message, PliantWarning, stacklevel=4)
    is_changed = bool(given) or mass_of(twin.model) not in (None, mass_of(model))
    summary = twin.summary | ({"edited": True} if is_changed and twin.summary else {})
    return replace(twin, model=model, summary=summary, posterior=twin.posterior.with_given(list(given)))

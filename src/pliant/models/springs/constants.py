"""The physical constants of a `springs` model, with their priors.

The model's own constants are per density (see `material.py`). Here they are in SI units, or per kilogram of
the whole object if its mass is not known. No stiffness has a prior, so nothing favours a softer material.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from pliant.models.constants import MESH_ERROR, Constant, Quantity
from pliant.solvers.springs.system import GRAVITY

if TYPE_CHECKING:
    from pliant.models.springs.model import Springs


class _Meaning(NamedTuple):
    """A `Constant`'s description. `prior` and `search` are standard deviations of its logarithm."""

    key: str
    name: str
    unit: str
    prior: float
    search: float


# By the names of `SpringMaterial`, in the order in which they are shown. Rolling resistance has no effect
# while a rope only slides, nor a yield point until it is reached, so those are searched widely. The
# narrow prior of a yield point keeps an object elastic unless yielding clearly helps.
_MEANINGS = {
    "stretch": _Meaning("stretch", "stretch stiffness", "N/m", math.inf, 0.8),
    "bend": _Meaning("bend", "bending stiffness", "N m", math.inf, 2.0),
    "twist": _Meaning("twist", "twist stiffness", "N m", 0.6, 0.3),
    "bulk": _Meaning("poisson", "Poisson ratio", "", 1.5, 0.8),
    "yield_strain": _Meaning("yield_strain", "yield strain", "", 1.5, 2.5),
    "yield_angle": _Meaning("yield_curvature", "yield curvature", "1/m", 0.8, 1.5),
    "stretch_viscosity": _Meaning("stretch_damping", "stretch damping time", "s", 3.0, 0.5),
    "bend_viscosity": _Meaning("bend_damping", "bending damping time", "s", 3.0, 1.2),
    "drag": _Meaning("drag", "air drag", "1/s", 1.0, 0.7),
    "quadratic_drag": _Meaning("quadratic_drag", "quadratic air drag", "1/m", 2.0, 1.2),
    "friction": _Meaning("friction", "table friction", "", 0.6, 0.4),
    "self_friction": _Meaning("self_friction", "friction on itself", "", 0.6, 0.0),
    "prop_friction": _Meaning("tool_friction", "friction on pushers and obstacles", "", 0.6, 0.3),
    "rolling_friction": _Meaning("rolling_resistance", "rolling resistance", "", 1.5, 1.5),
    "taper": _Meaning("taper", "weight at one end, over that at the other", "", 1.0, 0.8),
    "clearance": _Meaning("clearance", "height of the nodes above a table", "m", 0.5, 0.1),
    "skin": _Meaning("contact_radius", "radius in contact", "m", 0.5, 0.0),
    "inertia": _Meaning("inertia", "rotary inertia of a node, over m L^2", "", 1.0, 0.3),
    "slack": _Meaning("slack", "factor on the slack of the edges", "", 3.0, 2.0),
}
_OF_KIND: dict[str, dict[str, dict[str, Any]]] = {
    "rope": {
        "stretch": {"name": "stretch stiffness EA", "unit": "N"},
        "bend": {"name": "bending stiffness EI", "unit": "N m^2"},
        "twist": {"name": "twist stiffness GJ", "unit": "N m^2"},
    },
    "cloth": {"stretch": {"search": 0.4}},
    "solid": {"stretch": {"key": "youngs", "name": "Young's modulus", "unit": "Pa"}},
}
_PARENTS = {"twist": "bend", "bend_viscosity": "bend", "stretch_viscosity": "stretch"}
_MODULI = ("stretch", "bend", "twist")
# Properties of the discretisation more than of the material.
_NOT_SHOWN = ("clearance", "skin", "inertia", "slack", "taper")
_SIZES = {"rope": ("length", "m"), "cloth": ("area", "m^2"), "solid": ("volume", "m^3")}
# A lattice of springs alone has equal Lame constants, each this share of its modulus.
_LAME_SHARE = 0.4


def size_of(model: "Springs") -> Quantity:
    name, unit = _SIZES[model.structure.kind]
    return Quantity(name, float(model.structure.node_share.sum()), unit)


def material_constants(model: "Springs") -> list[Constant]:
    material, kind, fitted = model.constants, model.structure.kind, model.fitted_constants()
    values, (bend_error, strain_error), constants = _values(model), _mesh_errors(model), []
    for name in filter(material.log.__contains__, _MEANINGS):
        meaning: dict[str, Any] = _MEANINGS[name]._asdict() | _OF_KIND[kind].get(name, {})
        meaning["unit"] += " per kg" * (name in _MODULI and not model.stats.mass)
        if model.stats.table and name.endswith("viscosity"):
            # Friction hides the damping, so a random start would only raise it, and the substeps with it.
            meaning["search"] = 0.0
        is_shown = name in fitted and name not in _NOT_SHOWN and (name != "twist" or kind == "rope")
        if name.startswith("yield"):
            is_shown = material.plastic_limit(name) is not None
        lowest, _, highest = material.ranges[name]
        constants.append(
            Constant(
                **meaning,
                parameter=material.log[name],
                index=(),
                value=values[name],
                limits=(math.log(lowest), math.log(highest)),
                is_fitted=name in fitted,
                is_shown=is_shown,
                parent=_PARENTS.get(name, "") if kind != "solid" else "",
                mesh_error=MESH_ERROR + bend_error * (name in ("bend", "twist")),
                compliance_error=strain_error * (name == "stretch"),
            )
        )
    # Recorded lengths include some stretch, so a stiffness is only as well known as the rest length.
    scale = Constant(
        key="rest_scale",
        name="size at rest, over the recorded size",
        unit="",
        parameter=model.rest.log_length,
        index=(slice(None),),
        value=lambda: model.rest.log_length.mean().exp().item(),
        limits=(-0.2, 0.2),
        prior=0.02,
        is_shown=False,
    )
    return [*constants, scale]


def _mesh_errors(model: "Springs") -> tuple[float, float]:
    """Of a rope or a cloth: the bending stiffness's `mesh_error`, and the stretch's `compliance_error`.

    Under its own weight it curves by about one over the bending length l = (bend / g)^(1/3), so an edge of
    length h turns by h / l. The bending stiffness is then off by a share of the order of (h / l)^2, with a
    factor from simulations on two meshes. And the edge is shorter than its arc by (h / l)^2 / 24, which
    cannot be told from the elastic strain, g size / stretch.
    """
    material, g = model.constants, -GRAVITY[2]
    if "bend" not in material.log:
        return 0.0, 0.0
    squared_angle = material.spacing**2 / (math.exp(material.log["bend"].item()) / g) ** (2 / 3)
    size = size_of(model).value ** (1 if model.structure.kind == "rope" else 0.5)
    share = squared_angle / 24 / (g * size / math.exp(material.log["stretch"].item()))
    return math.log1p(0.5 * squared_angle), share


def _values(model: "Springs") -> dict[str, Callable[[], float]]:
    """The physical value of each constant, from the parameters as they are when it is called."""
    material = model.constants
    density = (model.stats.mass or 1.0) / size_of(model).value

    def own(name: str) -> float:
        return math.exp(material.log[name].item())

    def poisson() -> float:
        """The volume springs add to Lame's lambda, and nu = lambda / (2 (lambda + mu))."""
        return (_LAME_SHARE + own("bulk")) / (2 * (2 * _LAME_SHARE + own("bulk")))

    def stretch() -> float:
        """For a solid, E = 2 mu (1 + nu)."""
        return density * own("stretch") * (2 * _LAME_SHARE * (1 + poisson()) if "bulk" in material.log else 1)

    return {name: lambda name=name: own(name) for name in material.log} | {
        "stretch": stretch,
        "bend": lambda: density * own("bend"),
        "twist": lambda: density * own("bend") * own("twist"),
        "bulk": poisson,
        "yield_angle": lambda: own("yield_angle") / material.spacing,
        "stretch_viscosity": lambda: own("stretch_viscosity") / own("stretch"),
        "bend_viscosity": lambda: own("bend_viscosity") / own("bend"),
    }

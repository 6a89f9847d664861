"""The factors by which a fit changes a scene's material."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pliant.models.constants import Constant
from pliant.solvers.projective.assembly import Assembly
from pliant.solvers.projective.material import RANGES

_DISPLAY_NAMES = {
    "youngs": "Young's modulus",
    "poisson": "Poisson's ratio",
    "density": "density",
    "damping": "damping",
}
_SURFACES = ("the table", "obstacles", "soft bodies")
_FRICTION_KEYS = ("friction", "tool_friction", "self_friction")
# The standard deviations of the factors' logarithms. A modulus and an actuator's strength have no prior.
_PRIORS = {
    "poisson": 1.5,
    "density": 1.0,
    "damping": 3.0,
    "friction": 0.6,
    "tendon_stiffness": 2.0,
    "reinforcement": 2.0,
}
# Wide enough for a poor first guess of a modulus.
_MAX_FACTOR = 1e3
# The assembly's arrays that are scaled as they are, with the key, the name and the unit of one entry.
_OF_ACTUATORS = {
    "strengths": ("strength_{}", "strength of {}", ""),
    "tendon_stiffness": ("tendon_stiffness_{}", "stiffness of tendon {}", "N/m"),
    "reinforcement": ("reinforcement_{}", "reinforcement of chamber {}", "N/m"),
}


class MaterialFactors(nn.Module):
    """Fitted factors f on the scene's values: value = f given, and for Poisson's ratio 1/2 - f (1/2 - given).

    Attributes:
        log: The logarithms of f, by name: one for each body, for each of the three kinds of surface in
            `friction`, and for each control, tendon or chamber in the others.
    """

    def __init__(self, assembly: Assembly) -> None:
        super().__init__()
        self._assembly = assembly
        counts = dict.fromkeys(_DISPLAY_NAMES, len(assembly.names)) | {"friction": 3}
        counts |= {name: len(getattr(assembly, name)) for name in _OF_ACTUATORS}
        self.log = nn.ParameterDict(
            {name: torch.zeros(count, dtype=torch.float64) for name, count in counts.items()}
        )

    def value(self, name: str) -> Tensor:
        """The values in SI units, within the solver's range."""
        factors, assembly = self.log[name].exp(), self._assembly
        if name in _OF_ACTUATORS:
            return factors * torch.from_numpy(getattr(assembly, name))
        initial = (
            assembly.world.friction
            if name == "friction"
            else assembly.materials[:, list(_DISPLAY_NAMES).index(name)]
        )
        given = factors.new_tensor(initial)
        return (0.5 - (0.5 - given) * factors if name == "poisson" else given * factors).clamp(
            *RANGES[name][:2]
        )

    def values(self) -> dict[str, Tensor]:
        """As the keyword arguments of a `Simulator`."""
        bodies = torch.from_numpy(self._assembly.element_bodies)
        return {
            name: self.value(name)[bodies] if name in _DISPLAY_NAMES else self.value(name)
            for name in self.log
        }

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        for factors in self.log.values():
            factors.clamp_(-math.log(_MAX_FACTOR), math.log(_MAX_FACTOR))

    def constants(self, touches: Sequence[bool]) -> list[Constant]:
        """Those that the scene asks to fit come first. Friction counts for the surfaces that it `touches`."""
        assembly, constants, limit = self._assembly, [], math.log(_MAX_FACTOR)
        matters: dict[str, Any] = {
            "friction": touches,
            "tendon_stiffness": assembly.by_length,
            "reinforcement": assembly.reinforcement,
        }
        for name in dict.fromkeys(each for each in (*assembly.fit, *self.log) if each in self.log):
            for index in range(len(self.log[name])):
                is_fitted = name in assembly.fit and (name not in matters or bool(matters[name][index]))
                constants.append(
                    Constant(
                        *self._names(name, index),
                        parameter=self.log[name],
                        index=(index,),
                        value=partial(lambda name, index: self.value(name)[index].item(), name, index),
                        limits=(-limit, limit),
                        prior=_PRIORS.get(name, math.inf),
                        is_fitted=is_fitted,
                        is_shown=is_fitted,
                        is_positive=name not in ("poisson", "strengths"),
                    )
                )
        return constants

    def _names(self, name: str, index: int) -> tuple[str, str, str]:
        """A constant's key, name and unit."""
        assembly = self._assembly
        if name == "friction":
            return _FRICTION_KEYS[index], f"friction on {_SURFACES[index]}", ""
        if name in _OF_ACTUATORS:
            key, shown, unit = _OF_ACTUATORS[name]
            part = assembly.control_names[index] if name == "strengths" else index + 1
            return key.format(part), shown.format(part), unit
        body, has_several = assembly.names[index], len(assembly.names) > 1
        return (
            name + f"_{body}" * has_several,
            _DISPLAY_NAMES[name] + f" of {body}" * has_several,
            RANGES[name][2],
        )

"""The stiffness, the damping and the mass of a continuum robot.

Motion under gravity shows only stiffness over mass. So the rod is simulated with a mass of 1 kg, and its real
mass matters only against a load.
"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from pliant.data.units import GRAVITY
from pliant.models.constants import Constant
from pliant.models.continuum.body import LINKS, Body

# kg/m^3, of silicone. A tube that is filled with it gives the mass where nothing else does.
_DENSITY = 1100.0
# The first bending mode as a fit starts: its damping ratio, and if no ringing shows it, its frequency in Hz
# for a length of 1 m. Among similar shapes of one material, the frequency goes with one over the length.
_DAMPING_RATIO, _FREQUENCY = 0.1, 0.8
# Of a uniform cantilever's first mode: omega^2 = _CANTILEVER EI / (m L^3) + _PENDULUM g_along / L.
_CANTILEVER, _PENDULUM = 12.36, 1.57
# The standard deviation of the logarithm of a bending stiffness that ringing has shown.
_RINGING_PRIOR = 0.3
_LIMIT = math.log(300)
# Each constant's name, its unit, and the standard deviation of its logarithm.
_CONSTANTS = {
    "bending": ("bending stiffness", "N m^2", 2.0),
    "twisting": ("torsional stiffness", "N m^2", 1.0),
    "stretching": ("axial stiffness", "N", 1.0),
    "damping": ("damping", "s", 1.5),
    "taper": ("stiffness at the tip over that at the base", "", 0.7),
    "mass": ("mass", "kg", 1.0),
}


@dataclass(frozen=True)
class RodFacts:
    """What the recordings say: the `mass` in kg, whether any `has_loads`, and the `ringing` in Hz."""

    mass: float | None
    has_loads: bool
    ringing: float | None


class RodMaterial(nn.Module):
    """Factors on a first guess for the `body`. Those of twisting and stretching are relative to bending's.

    Attributes:
        log: () their logarithms, by name.
    """

    def __init__(self, body: Body, facts: RodFacts) -> None:
        super().__init__()
        self._body, self.facts = body, facts
        self.log = nn.ParameterDict({name: torch.zeros((), dtype=torch.float64) for name in _CONSTANTS})
        self._omega = 2 * math.pi * (facts.ringing or _FREQUENCY / body.length)
        by_gravity = -_PENDULUM * GRAVITY * body.axes[2, 2] / body.length
        self._bending = max(self._omega**2 - by_gravity, 0.1 * self._omega**2) * body.length**3 / _CANTILEVER

    @property
    def mass_is(self) -> str:
        """Whether the fit had it "given", "fitted" it to loads, or "assumed" it."""
        return "given" if self.facts.mass else "fitted" if self.facts.has_loads else "assumed"

    def learn(self, mass: float | None, *, has_loads: bool) -> None:
        """Add what further recordings say. A `mass` in kg replaces the one so far."""
        self.facts = RodFacts(mass or self.facts.mass, has_loads or self.facts.has_loads, self.facts.ringing)
        if mass:
            self.log["mass"].data.zero_()

    def per_kilogram(self, name: str) -> Tensor:
        """() a stiffness in SI units over the mass; any other constant as it is."""
        body, factor = self._body, self.log[name].exp()
        bending = self._bending * self.log["bending"].exp()
        if name == "bending":
            return bending
        # For a round section of rubber, G J = 2/3 E I and E A = 4 E I / r^2.
        return (
            factor
            * {
                "twisting": 2 / 3 * bending,
                "stretching": 4 / body.radius**2 * bending,
                "damping": 2 * _DAMPING_RATIO / self._omega,
                "taper": 1.0,
                "mass": self.facts.mass or _DENSITY * math.pi * body.radius**2 * body.length,
            }[name]
        )

    def stiffness(self) -> Tensor:
        """(n, 4) J per kg. A joint stands for one link of the rod, and the first for half of one."""
        length, bending = self._body.link_length, self.per_kilogram("bending")
        stretch = self.per_kilogram("stretching") * length
        turning = torch.stack([bending, bending, self.per_kilogram("twisting")]) / length
        rows = [torch.cat([stretch[None], turning * (2 if link == 0 else 1)]) for link in range(LINKS)]
        return torch.stack(rows) * (self.log["taper"] * torch.linspace(-0.5, 0.5, LINKS)[:, None]).exp()

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        for each in self.log.values():
            each.clamp_(-_LIMIT, _LIMIT)

    def constants(self) -> list[Constant]:
        constants = []
        for key, (name, unit, prior) in _CONSTANTS.items():
            is_stiffness, is_assumed = unit.startswith("N"), self.mass_is == "assumed"
            constants.append(
                Constant(
                    key,
                    name + ", assumed" * (key == "mass" and is_assumed and not self.log["mass"]),
                    unit + " per kg" * (is_stiffness and is_assumed),
                    parameter=self.log[key],
                    index=(),
                    value=partial(self._value, key, times_mass=is_stiffness and not is_assumed),
                    limits=(-_LIMIT, _LIMIT),
                    prior=_RINGING_PRIOR if key == "bending" and self.facts.ringing else prior,
                    is_fitted=key != "mass" or self.mass_is == "fitted",
                    parent="bending" if key in ("twisting", "stretching") else "",
                )
            )
        return constants

    def _value(self, name: str, *, times_mass: bool) -> float:
        return (self.per_kilogram(name) * (self.per_kilogram("mass") if times_mass else 1)).item()

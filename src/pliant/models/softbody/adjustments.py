"""What a fit adds to those of a scene's values that may be zero, such as a place or a tendon's slack."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pliant.models.constants import Constant
from pliant.solvers.projective.assembly import Assembly
from pliant.solvers.projective.chamber_shifts import largest_shifts
from pliant.solvers.projective.material import RANGES

# In node spacings: the farthest that a waypoint of a tendon moves, and that its slack changes.
_MAX_REROUTING, _MAX_SLACK_CHANGE = 1.0, 5.0
# The standard deviations of plausible coordinates.
_PRIORS = {"stiffening": 5.0, "slack": 1.0, "routes": 0.3, "chamber_shifts": 0.5}
_AXES = "xyz"


class Adjustments(nn.Module):
    """value = the scene's + unit coordinate.

    Attributes:
        coordinates: By the name of the `Simulator`'s argument, and in its shape, but with one `stiffening`
            for each body.
    """

    def __init__(self, assembly: Assembly, spacing: float) -> None:
        super().__init__()
        self._assembly, stiffening = assembly, assembly.materials[:, 4]
        shifts = largest_shifts(assembly) if len(assembly.by_volume) else np.ones(3)
        # The scene's values, the unit, and the lowest and the highest coordinates.
        self._layout: dict[str, tuple[np.ndarray, Any, Any, Any]] = {
            "stiffening": (stiffening, 1.0, -stiffening, RANGES["stiffening"][1] - stiffening),
            "slack": (assembly.slack, spacing, -_MAX_SLACK_CHANGE, _MAX_SLACK_CHANGE),
            "routes": (assembly.routes, spacing, -_MAX_REROUTING, _MAX_REROUTING),
            "chamber_shifts": (np.zeros_like(assembly.chamber_axes), shifts, -1.0, 1.0),
        }
        self.coordinates = nn.ParameterDict(
            {name: torch.zeros(own.shape, dtype=torch.float64) for name, (own, *_) in self._layout.items()}
        )

    def value(self, name: str) -> Tensor:
        own, unit = map(torch.as_tensor, self._layout[name][:2])
        coordinates = self.coordinates[name]
        # The gradient by a chamber's place takes more meshes, so it is found only where it is fitted.
        return own + unit * (coordinates if name in self._assembly.fit else coordinates.detach())

    def values(self) -> dict[str, Tensor]:
        """As the keyword arguments of a `Simulator`."""
        values = {name: self.value(name) for name in self._layout}
        return values | {"stiffening": values["stiffening"][self._assembly.element_bodies].clamp(min=0)}

    def rerouting(self) -> Tensor:
        """() the squared distances of the waypoints from the scene's, in their standard deviations."""
        return (self.coordinates["routes"] / _PRIORS["routes"]).square().sum()

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        for name, (_, _, low, high) in self._layout.items():
            self.coordinates[name].clamp_(torch.as_tensor(low), torch.as_tensor(high))

    def constants(self) -> list[Constant]:
        """The waypoints are too many for finite differences, so they get no intervals."""
        constants = []
        for name, (own, _, low, high) in self._layout.items():
            lows, highs = (np.broadcast_to(each, own.shape) for each in (low, high))
            for index in product(*map(range, own.shape)):
                is_shown = name in self._assembly.fit and (
                    name != "slack" or bool(self._assembly.by_length[index])
                )
                constants.append(
                    Constant(
                        *self._names(name, *index),
                        parameter=self.coordinates[name],
                        index=index,
                        value=partial(lambda name, index: self.value(name)[index].item(), name, index),
                        limits=(float(lows[index]), float(highs[index])),
                        prior=_PRIORS[name],
                        is_fitted=is_shown and name != "routes",
                        is_shown=is_shown,
                        is_positive=False,
                    )
                )
        return constants

    def _names(self, name: str, row: int, axis: int = 0) -> tuple[str, str, str]:
        """A constant's key, name and unit."""
        assembly = self._assembly
        if name == "stiffening":
            body, has_several = assembly.names[row], len(assembly.names) > 1
            return name + f"_{body}" * has_several, name + f" of {body}" * has_several, ""
        if name == "slack":
            return f"slack_{row + 1}", f"slack of tendon {row + 1}", "m"
        if name == "routes":
            tendon = assembly.route_tendons[row]
            point = row - np.searchsorted(assembly.route_tendons, tendon) + 1
            return (
                f"route_{tendon + 1}_{point}_{_AXES[axis]}",
                f"{_AXES[axis]} of point {point} of tendon {tendon + 1}",
                "m",
            )
        return f"shift_{row + 1}_{_AXES[axis]}", f"shift of chamber {row + 1} along {_AXES[axis]}", "m"

"""The tracker's model of the object, and the few constants of it that outlines can show."""

import math
from dataclasses import replace

import numpy as np
import torch

from pliant.geometry.structure import Structure
from pliant.models import Springs, copy_of
from pliant.models.common.dataset_stats import DatasetStats
from pliant.solvers.springs.system import GRAVITY
from pliant.tracking.color.hands import FINGER_RADIUS

# By kind, the constants of `SpringMaterial`, each with the deviation of its logarithm among objects.
_SPREADS = {
    "rope": {"bend": 1.8, "friction": 0.5, "rolling_friction": 1.0, "taper": 0.5},
    "cloth": {"bend": 1.2, "friction": 0.5, "stretch": 0.5, "slack": 0.7},
    "solid": {"stretch": 0.9, "friction": 0.5, "bulk": 0.7},
}
# The factor on the grasp's size, which decides how freely the object turns: its start, bounds and deviation.
_GRASP_SIZE, _GRASP_SIZES, _GRASP_SPREAD = 1.4, (0.7, 3.0), 0.5
# Likewise the exponent by which a solid is softer where it is thin.
_EXPONENT, _EXPONENTS, _EXPONENT_SPREAD = 2.0, (0.0, 6.0), 1.0
# In deviations of each unknown: a stiffer rope or cloth, or a floppier solid in a whole hand.
_SECOND_STARTS = {"rope": (1.5, 0, 0, 0, 0), "cloth": (1.5, 0, 0, 0, 0), "solid": (0, 0, 0, 1.5, 1.0)}
# Skin grips better than a robot's tool.
_FINGER_FRICTION = 1.0
# Metres, the bending length (bend / g)^(1/3) that a search starts from: of a knitted fabric, and of a cord.
_BENDING_LENGTHS = {"cloth": 0.025, "rope": 0.08}
# Constants that do not carry over to another mesh of the same object.
_OF_THE_MESH = ("clearance", "skin", "taper")
# In metres of the loss, what a change by one deviation must gain.
_PRIOR_COST = 1e-4


def rough_model(structure: Structure, stats: DatasetStats, radius: float) -> Springs:
    """A typical object of its kind, whose surface is `radius` m from its nodes.

    It passes through itself, which hardly changes an outline and is much faster.
    """
    model = Springs.of(structure, replace(stats, self_contact=False))
    # A pinch is centred outside the surface, and must reach the nodes of a thick rope.
    model.grippers.log_radii.data.exp_().add_(1.5 * radius / model.grippers.spacing).log_()
    model.grippers.loosen()
    model.grippers.log_size.data.fill_(math.log(_GRASP_SIZE))
    model.constants.set(clearance=radius, skin=max(radius, model.constants.value("skin").item()))
    model.constants.set(prop_friction=_FINGER_FRICTION)
    model.contact.log_radius.data.fill_(math.log(FINGER_RADIUS))
    model.contact.pushes_open.fill_(False)
    if structure.kind in _BENDING_LENGTHS:
        model.constants.set(bend=-GRAVITY[2] * _BENDING_LENGTHS[structure.kind] ** 3)
    model.clamp_parameters()
    return model


@torch.no_grad()
def with_material_of(twin: Springs, rough: Springs) -> Springs:
    """In place of the `rough` model, the `twin` if it has that mesh, or else one with its constants."""
    if np.array_equal(twin.structure.reference, rough.structure.reference):
        model = copy_of(twin)
        model.stats = replace(model.stats, self_contact=False)
        return model
    for name, log in rough.constants.log.items():
        if name in twin.constants.log and name not in _OF_THE_MESH:
            log.copy_(twin.constants.log[name])
    radii = [each.grippers.region(1)[1].log().mean() for each in (twin, rough)]
    rough.grippers.log_size.add_(radii[0] - radii[1])
    rough.clamp_parameters()
    return rough


class RoughMaterial:
    """The unknowns (n,) of a `model`, with a prior about their values now.

    They are the logarithms of its constants and of its grasp's size and, for a solid, an exponent p. A plush
    toy is floppy where it is thin, so each edge's stiffness has the factor exp(-p `thinness`) (E,).

    Attributes:
        spreads: (n,) the prior's standard deviations.
    """

    def __init__(self, model: Springs, thinness: np.ndarray) -> None:
        constants, kind = model.constants, model.structure.kind
        self._model, self._thinness = model, torch.from_numpy(thinness - thinness.mean())
        self._exponent = torch.tensor(_EXPONENT)
        unknowns = [
            *(
                (constants.log[name], spread, np.log(constants.ranges[name][::2]))
                for name, spread in _SPREADS[kind].items()
            ),
            (model.grippers.log_size, _GRASP_SPREAD, np.log(_GRASP_SIZES)),
            *([(self._exponent, _EXPONENT_SPREAD, np.array(_EXPONENTS))] if kind == "solid" else []),
        ]
        self._parameters, spreads, bounds = zip(*unknowns, strict=True)
        self._damping = {name: log.item() for name, log in constants.log.items() if "viscosity" in name}
        self.spreads, self._bounds, self._mean = np.array(spreads), np.array(bounds).T, self.read()
        self.write(self._mean)

    def read(self) -> np.ndarray:
        return np.array([parameter.mean().item() for parameter in self._parameters])

    @torch.no_grad()
    def write(self, x: np.ndarray) -> None:
        for parameter, value in zip(self._parameters, x.tolist(), strict=True):
            parameter.fill_(value)
        self._model.constants.local["stretch"].copy_(-self._exponent * self._thinness)
        # The damping's floor follows the stiffness, and must not stay at that of an earlier trial.
        for name, value in self._damping.items():
            self._model.constants.log[name].fill_(value)
        self._model.clamp_parameters()

    def restart(self) -> None:
        """Start anew from a less typical object."""
        self.write(self.allowed(self._mean + self.spreads * _SECOND_STARTS[self._model.structure.kind]))

    def allowed(self, vectors: np.ndarray) -> np.ndarray:
        return vectors.clip(self._mean - 3 * self.spreads, self._mean + 3 * self.spreads).clip(*self._bounds)

    def prior(self, vectors: np.ndarray) -> np.ndarray:
        return math.sqrt(2 * _PRIOR_COST) * (vectors - self._mean) / self.spreads

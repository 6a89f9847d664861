"""The fitted material, and the spring system that it makes of a structure.

Motion determines only stiffness over mass, so the system always weighs one kilogram. The constants are those
of the continuum, per density. An edge of rest length L that stands for a share w of the object's length, area
or volume gets

    stiffness = c stretch w / L^2  (N/m),    damping = c stretch_viscosity w / L^2  (N s/m),
    EI = bend w_b / L  (N m^2),              GJ = twist EI,

where c is 1 for a rope, 3 for a cloth and 6 for a solid. Fitted local factors multiply each node's mass, and
each edge's stiffness and EI.

In a rope w_b = w. In a cloth w_b = L^2 (cot alpha + cot beta) / 2 over the area, with the angles that face
the edge. With GJ = EI, the beams' energy is then the linear finite-element form of D / 2 times the integral
of the frames' squared gradient. That is an isotropic plate of stiffness D on any Delaunay mesh.

A cloth also bends between its nodes, at a curvature of about one over its bending length l = (bend /
g)^(1/3). That shortens an edge by (L / l)^2 / 24, which is the slack of its spring. It vanishes on a fine
mesh.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from pliant.geometry.measures import cotangent_weights, edge_lengths
from pliant.geometry.structure import Structure
from pliant.models.springs.rest_shape import RestShape
from pliant.solvers.springs.system import GRAVITY, Beams, SpringSystem, Volumes

# Springs in all directions share the load, so each needs this many times the modulus.
_LATTICE_FACTOR = {"rope": 1.0, "cloth": 3.0, "solid": 6.0}
# Radians per second. A cap on any one element's natural frequency and damping rate, to bound the substeps.
_MAX_FREQUENCY = 30_000.0
# The bound on the logarithm of a local factor. A wider one fits more unevenness, and more noise.
_MAX_LOG_FACTOR = 2.0
# The largest share of its length by which an edge goes slack. More lets a pushed cloth shrink, and not
# buckle.
_MAX_SLACK = 0.15
# In units of the stress in the hanging object. A stiffer start would slow the search down.
_STIFFEST_START = 250
# An edge with a lower weight, such as the diagonal of a square, gets no beam, which saves time.
_MIN_COTANGENT_WEIGHT = 0.05
# A yield point above this share of its highest value is hardly ever reached, and is not simulated.
_ELASTIC = 0.6
# The constants that mean something to a user.
DISPLAY_NAMES = {
    "stretch": "stretch stiffness",
    "stretch_viscosity": "stretch damping",
    "bend": "bending stiffness",
    "bend_viscosity": "bending damping",
    "twist": "twist stiffness",
    "bulk": "Poisson ratio",
    "drag": "air drag",
    "quadratic_drag": "quadratic air drag",
    "friction": "table friction",
    "rolling_friction": "rolling resistance",
    "self_friction": "friction on itself",
    "prop_friction": "friction on pushers and obstacles",
}


class SpringMaterial(nn.Module):
    """The object's material constants, and local factors on three of them.

    The constants, by name:
        stretch, stretch_viscosity: m^2/s^2 and m^2/s, the modulus and the viscosity over the density.
        bend, bend_viscosity: m^4/s^2 and m^4/s, the same for bending. Not in a solid.
        twist: GJ / EI. Not in a solid.
        inertia: A node's squared radius of gyration over its edges' squared length. Not in a solid.
        bulk: The volume springs' modulus over the edges'. Only in a solid.
        slack: A factor on the edges' slack. Only in a cloth.
        yield_strain: Where a solid dents, and `yield_angle`, in radians per spacing, where a cloth creases.
            Near its highest value the object is elastic.
        drag, quadratic_drag: 1/s and 1/m, the air's deceleration over the speed and over its square.
        friction, self_friction, prop_friction: Coulomb's coefficient on the table, on itself, and on pushers
            and obstacles.
        rolling_friction: The rolling resistance of a rope on a table.
        taper: Of a rope on a table, the weight at its far end over that at its first node's. It moves the
            centre of friction, which decides whether a push turns a stiff rope.
        clearance: Metres, the height at which a node lies on the table.
        skin: Metres, its radius in any other contact.

    Attributes:
        log: The logarithm () of each constant.
        local: The logarithms of the factors on `mass` (P,), `stretch` (E,) and `bend` (E,).
        ranges: The lowest, the initial and the highest value of each constant.
        spacing: Metres, the median rest length of an edge.
        bend_share: (E,) w_b.
    """

    def __init__(self, structure: Structure, *, on_table: bool) -> None:
        super().__init__()
        self._structure = structure
        self._ends = torch.from_numpy(structure.edges)
        self._degree = torch.from_numpy(np.bincount(structure.edges.ravel()))
        self._total_measure = float(structure.node_share.sum())
        self.spacing = float(np.median(edge_lengths(structure.rest, structure.edges)))
        self.ranges = _ranges(structure, self.spacing)
        if on_table and structure.kind == "rope":
            self.ranges["rolling_friction"] = (1e-3, 0.2, 3.0)
            self.ranges["taper"] = (0.1, 1.0, 10.0)
            centred = structure.rest - structure.rest.mean(0)
            along = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
            self._along = torch.tensor(
                along / np.ptp(along) * (-1 if along[0] > 0 else 1), dtype=torch.float32
            )
        self.log = nn.ParameterDict(
            {name: nn.Parameter(torch.tensor(math.log(start))) for name, (_, start, _) in self.ranges.items()}
        )
        edges = len(structure.edges)
        sizes = {"mass": len(structure.rest), "stretch": edges} | (
            {"bend": edges} if "bend" in self.log else {}
        )
        self.local = nn.ParameterDict({name: nn.Parameter(torch.zeros(size)) for name, size in sizes.items()})
        self.node_share: Tensor
        self.edge_share: Tensor
        for name in ("node_share", "edge_share"):
            share = torch.tensor(getattr(structure, name) / self._total_measure, dtype=torch.float32)
            self.register_buffer(name, share, persistent=False)
        self.bend_share: Tensor
        self.register_buffer(
            "bend_share", torch.tensor(_bending_measure(structure) / self._total_measure).float()
        )

    def value(self, name: str) -> Tensor:
        return self.log[name].exp()

    def plastic_limit(self, name: str) -> Tensor | None:
        """The constant `yield_strain` or `yield_angle`, or None if the object is elastic."""
        is_plastic = name in self.log and self.log[name].item() < math.log(_ELASTIC * self.ranges[name][2])
        return self.value(name) if is_plastic else None

    def set(self, **values: float) -> None:
        """Set constants by name, in the units above."""
        for name, value in values.items():
            self.log[name].data.fill_(math.log(value))

    def start_from_strains(self, shortening: float, stretching: float) -> None:
        """Start a cloth no softer and no slacker than the strains that its edges were seen to have.

        A search would seldom find both at once, and either alone lets the cloth fold as freely.
        """
        weight, start, _ = self.ranges["stretch"]
        self.set(
            stretch=float(np.clip(weight / max(stretching, 1e-9), start, _STIFFEST_START * weight)),
            slack=float(np.clip(shortening / _MAX_SLACK, 1e-3, 1)),
        )

    def clamp_parameters(self) -> None:
        for name, (lowest, _, highest) in self.ranges.items():
            self.log[name].clamp_(math.log(lowest), math.log(highest))
        # The fastest modes keep some damping, or a violent start would make them ring without end.
        self.log["stretch_viscosity"].clamp_(min=self.log["stretch"] / 2 + math.log(0.1 * self.spacing))
        if "bend" in self.log:
            self.log["bend_viscosity"].clamp_(min=self.log["bend"] / 2 + math.log(0.05 * self.spacing**2))
        for factors in self.local.values():
            # The constants carry the mean, so that they keep their meaning.
            factors.sub_(factors.mean()).clamp_(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)

    def system(self, rest: RestShape, gravity: Tensor) -> SpringSystem:
        structure, rest_edges = self._structure, rest.edges()
        mass = self.node_share * self.local["mass"].exp()
        if "taper" in self.log:
            mass = mass * (self.log["taper"] * self._along.to(mass)).exp()
        mass = mass / mass.sum()
        squared_length = rest_edges.square().sum(-1)
        # Each edge's share of the mass of its lighter node, which sets its natural frequency.
        edge_mass = (mass / self._degree)[self._ends].amin(1)
        lattice = _LATTICE_FACTOR[structure.kind] * self.edge_share / squared_length
        stiffness = self.value("stretch") * self.local["stretch"].exp() * lattice
        volumes = None
        if len(structure.tetrahedra):
            spans = rest.tetrahedron_spans()
            modulus = self.value("bulk") * self.value("stretch") / self._total_measure
            corner_mass = mass[torch.from_numpy(structure.tetrahedra)].amin(1)
            highest = corner_mass * _MAX_FREQUENCY**2 / (20 * spans.norm(dim=-1).amax(-1))
            volumes = Volumes(structure.tetrahedra, spans, torch.minimum(modulus, highest))
        slack, yield_angle = mass.new_zeros(()), self.plastic_limit("yield_angle")
        if "slack" in self.log:
            squared_bending_length = (self.value("bend") / -GRAVITY[2]) ** (2 / 3)
            slack = self.value("slack") * (squared_length / (24 * squared_bending_length)).clamp(
                max=_MAX_SLACK
            )
        return SpringSystem(
            mass=mass,
            edges=structure.edges,
            rest_edges=rest_edges,
            stiffness=torch.minimum(stiffness, edge_mass * _MAX_FREQUENCY**2),
            damping=torch.minimum(self.value("stretch_viscosity") * lattice, edge_mass * _MAX_FREQUENCY),
            slack=slack,
            gravity=gravity,
            clearance=self.value("clearance"),
            drag=self.value("drag"),
            quadratic_drag=self.value("quadratic_drag"),
            friction=self.value("friction"),
            beams=self._beams(mass, squared_length) if "bend" in self.log else None,
            volumes=volumes,
            rolling=self.value("rolling_friction") if "rolling_friction" in self.log else None,
            yield_strain=self.plastic_limit("yield_strain"),
            yield_curvature=None if yield_angle is None else yield_angle / self.spacing,
        ).with_scaled_inertia()

    def _beams(self, mass: Tensor, squared_length: Tensor) -> Beams:
        # A node has the rotary inertia of the piece of rope that it stands for.
        summed_squares = torch.zeros_like(mass).index_add(
            0, self._ends.flatten(), squared_length.repeat_interleave(2)
        )
        inertia = self.value("inertia") * mass * summed_squares / self._degree
        length = squared_length.sqrt()
        edge_inertia = (inertia / self._degree)[self._ends].amin(1) * length
        width = self.bend_share / length
        bending = torch.minimum(
            self.value("bend") * self.local["bend"].exp() * width, edge_inertia * _MAX_FREQUENCY**2
        )
        viscosity = torch.minimum(self.value("bend_viscosity") * width, edge_inertia * _MAX_FREQUENCY)
        return Beams(bending, bending * self.value("twist"), viscosity, inertia)


def _ranges(structure: Structure, spacing: float) -> dict[str, tuple[float, float, float]]:
    """Each constant's lowest, initial and highest value, scaled to the object.

    The softest stretches by about half under its own weight. The stiffest is what the spacing of the nodes
    allows at an affordable number of substeps.
    """
    size = 2 * float(np.linalg.norm(structure.rest - structure.rest.mean(0), axis=1).max())
    # m^2/s^2, the stress over the density at the top of the hanging object.
    weight = -GRAVITY[2] * size
    stiffest = max((5000 * spacing) ** 2, 100 * weight)
    ranges = {
        "stretch": (weight, 20 * weight, stiffest),
        "stretch_viscosity": (0.1 * spacing**2, 20 * spacing**2, 2000 * spacing**2),
        "drag": (1e-3, 0.3, 30.0),
        "quadratic_drag": (1e-5, 1e-5, 30.0),
        "friction": (0.02, 0.5, 3.0),
        "clearance": (1e-4 * size, 2e-3 * size, 0.2 * size),
        # A thinner skin would let one layer through another that is pressed on it.
        "skin": (min(4e-3 * size, 0.2 * spacing), min(5e-3 * size, 0.25 * spacing), 0.2 * size),
        # With more friction, contact chatters.
        "self_friction": (0.02, 0.5, 1.2),
        "prop_friction": (0.02, 0.5, 1.2),
    }
    if structure.kind == "solid":
        return ranges | {"bulk": (0.01, 0.5, 20.0), "yield_strain": (0.003, 1.0, 1.0)}
    stiffest_bend = stiffest * spacing**2
    ranges |= {
        # It also damps the beams' shear, which turns the light frames and so needs shorter substeps.
        "stretch_viscosity": (0.1 * spacing**2, 20 * spacing**2, 200 * spacing**2),
        "bend": (1e-7 * weight * size**2, min(1e-3 * weight * size**2, 0.1 * stiffest_bend), stiffest_bend),
        "bend_viscosity": (1e-3 * spacing**4, spacing**4, 1000 * spacing**4),
        "twist": (0.05, 0.75, 3.0),
        "inertia": (1 / 24, 1 / 12, 1 / 2),
    }
    if structure.kind == "cloth":
        # No edge bends by more than two in the beam's measure of an angle, which is its chord.
        ranges |= {"twist": (0.05, 1.0, 3.0), "slack": (1e-3, 1.0, 2.0), "yield_angle": (0.01, 2.0, 2.0)}
    return ranges


def _bending_measure(structure: Structure) -> np.ndarray:
    """(E,) the length or the area that each edge's beam stands for."""
    if structure.kind != "cloth":
        return structure.edge_share
    weights, face_counts = cotangent_weights(structure.rest, structure.faces, structure.edges)
    # A border always keeps its beams, so that every node has some.
    weights = np.where(weights > _MIN_COTANGENT_WEIGHT, weights, _MIN_COTANGENT_WEIGHT * (face_counts < 2))
    areas = weights * edge_lengths(structure.rest, structure.edges) ** 2
    return np.where(face_counts > 0, areas, 2 * structure.edge_share)

"""Converts a `springs` model to MuJoCo's rods, shells or tetrahedra."""

import math
from typing import Any

import numpy as np
from scipy.sparse.linalg import lsqr
from torch import Tensor

from pliant.errors import InputError
from pliant.export.mujoco.rods import Rod
from pliant.export.mujoco.scene import (
    MAX_POISSON,
    Flex,
    FlexConverter,
    FlexState,
    MujocoScene,
    as_float64,
    is_chain,
)
from pliant.export.surfaces import orient_faces
from pliant.geometry.graphs import incidence
from pliant.models import Springs, copy_of
from pliant.models.common.dataset_stats import set_mass
from pliant.models.softbody.holding import obstacles_of
from pliant.models.springs.state import SpringState
from pliant.solvers.springs.system import NO_FLOOR

# The Poisson ratio of a regular triangular lattice of springs.
_CLOTH_POISSON = 1 / 3


class SpringsConverter(FlexConverter):
    """Converts a `springs` model. Its masses and stiffnesses are per kilogram of the whole object."""

    def __init__(self, model: Springs, start: SpringState, driven: tuple[int, ...]) -> None:
        self_collides = start.surroundings.self_contact
        self._model, self._structure, self._simulator = model, model.structure, model.simulator(driven)
        structure, edges = model.structure, as_float64(self._simulator.system.rest_edges)
        # The fit gives rest edge vectors e, and MuJoCo needs rest positions x. With the incidence matrix B,
        # solve B x = e by least squares, since around a loop the edges need not close.
        matrix = incidence(len(structure.rest), structure.edges)
        residuals = edges - matrix @ structure.rest
        corrections = [lsqr(matrix, axis, atol=1e-12, btol=1e-12)[0] for axis in residuals.T]
        self._rest = structure.rest + np.transpose(corrections)
        self._rod = (
            Rod(self._rest, structure.edges, self_collides=self_collides)
            if structure.kind == "rope"
            else None
        )
        self._constants = {name: model.constants.value(name).item() for name in model.constants.log}

    def scene(self, state: SpringState, mass: float | None) -> MujocoScene:
        model, system, constants, rod = self._model, self._simulator.system, self._constants, self._rod
        has_table, surroundings = state.ground.item() > NO_FLOOR / 2, state.surroundings
        kilograms, radius = mass or model.stats.mass or 1.0, constants["clearance" if has_table else "skin"]
        masses = kilograms * as_float64(system.mass)
        lost = (
            []
            if mass or model.stats.mass
            else ["its mass, which the fit was not given. It weighs 1 kg, unless you add --mass"]
        )
        if rod and system.beams:
            bending = kilograms * as_float64(system.beams.bending)
            viscosity = kilograms * system.beams.viscosity.mean().item()
            flexes = rod.flexes(bending, constants["twist"], viscosity, radius)
            rope_fields: dict[str, Any] = {
                "tendons": rod.tendons(
                    kilograms * as_float64(system.stiffness), kilograms * as_float64(system.damping)
                ),
                "clamps": rod.clamps(self._simulator.driven.clamped),
            }
            masses = rod.masses(masses)
            lost.append(
                "local differences in "
                + ("twist stiffness" if len(masses) > len(self._rest) else "bending and twist stiffness")
            )
            lost += ["its twist, and which way its bends point"] * (not is_chain(rod.cells))
        else:
            flexes, rope_fields = [self._flex(kilograms, surroundings.self_contact, lost)], {}
        loads = kilograms * as_float64(state.added_mass[0])
        return MujocoScene(
            rest=rod.interpolate(self._rest) if rod else self._rest,
            masses=masses + np.pad(loads, (0, len(masses) - len(loads))),
            flexes=flexes,
            radius=radius,
            drag=np.outer(masses, [constants["drag"], constants["quadratic_drag"]]),
            gravity=as_float64(model.gravity),
            friction=constants["friction" if has_table else "prop_friction"],
            ground=state.ground.item() if has_table else None,
            driven=rod.vertices_between(self._simulator.driven.nodes)
            if rod
            else self._simulator.driven.nodes,
            gripper_radii=as_float64(model.contact.radii(state)[0]),
            obstacles=obstacles_of(as_float64(surroundings.obstacles[0]), surroundings.obstacle_counts),
            lost=lost + self._lost_in_contact(has_table),
            **rope_fields,
        )

    def _flex(self, kilograms: float, self_collides: bool, lost: list[str]) -> Flex:
        """The flex of a cloth or a solid with a total mass of `kilograms`. Appends to `lost`."""
        structure = self._structure
        weighed = copy_of(self._model)
        set_mass(weighed, kilograms)
        material = {each.name: each.value for each in weighed.material()}
        lost.append("local differences in stiffness")
        if structure.kind == "solid":
            if material["Poisson ratio"] > MAX_POISSON:
                lost.append(f"a Poisson ratio above {MAX_POISSON}")
            elasticity = {
                "young": material["Young's modulus"],
                "poisson": min(material["Poisson ratio"], MAX_POISSON),
                "damping": material["stretch damping time"],
            }
            return Flex(structure.tetrahedra, elasticity, self_collides=False)
        if len(np.unique(structure.faces)) < len(structure.rest):
            raise InputError(
                "The cloth has edges but not enough faces. Fit it on episodes with `faces`, or with neither."
            )
        lost.append("separate damping for stretch and bending")
        elasticity = _shell_elasticity(
            material["stretch stiffness"], material["bending stiffness"], _CLOTH_POISSON
        )
        elasticity["damping"] = min(material["stretch damping time"], material["bending damping time"])
        return Flex(orient_faces(structure.faces, self._rest), elasticity, self_collides)

    def _lost_in_contact(self, has_table: bool) -> list[str]:
        delay = self._model.action_delay
        has_delay = abs(delay) > 1e-3
        absent = {
            "rolling resistance": has_table and "rolling_friction" in self._constants,
            "its plasticity": any(
                self._model.constants.plastic_limit(name) is not None
                for name in ("yield_strain", "yield_angle")
            ),
            "separate frictions for the table, the tools and itself": has_table,
            f"the points' delay of {delay:.3g} s behind the grippers, which the replay adds": has_delay,
        }
        return [text for text, applies in absent.items() if applies]

    def flex_state(self, state: SpringState) -> FlexState:
        nodes, velocities, rotations = (
            as_float64(each[0]) for each in (state.positions, state.velocities, state.frames)
        )
        held = self._model.held_nodes(state)[0].numpy()
        # MuJoCo's tool cannot leave out the material between its fingers, so then it pushes nothing.
        is_clear = ~state.grasp.anchors[0, ..., 7].bool().any(-1) & (not state.grasp.is_new)
        pushes = (
            is_clear & (state.grasp.closed | self._model.contact.pushes_while_open(state))[0]
        ).numpy() & ~held.any(1)
        if rod := self._rod:
            swivels = self._model.grippers.swivel.item() >= 0
            return FlexState(
                rod.hermite_vertices(nodes, rotations),
                rod.interpolate(velocities),
                rotations,
                rod.held_vertices(held, swivels=swivels),
                pushes,
            )
        return FlexState(nodes, velocities, rotations, held, pushes)

    def particles(self, state: SpringState, vertices: Tensor) -> Tensor:
        return vertices[:, : len(self._rest)]


def _shell_elasticity(stretch: float, bending: float, poisson: float) -> dict[str, Any]:
    """The Kirchhoff plate with a given `stretch` stiffness k (N/m) and `bending` stiffness D (N m).

    k = E h and D = E h^3 / (12 (1 - nu^2)) are solved for Young's modulus E and the thickness h.
    """
    thickness = math.sqrt(12 * (1 - poisson**2) * bending / stretch)
    return {"young": stretch / thickness, "poisson": poisson, "thickness": thickness, "elastic2d": "both"}

"""Converts a `softbody` model to MuJoCo's tetrahedra and shells, with its bones and actuators."""

import numpy as np
import torch
from torch import Tensor

from pliant.errors import InputError
from pliant.export.mujoco.bones import joint_states, links_of
from pliant.export.mujoco.equivalent_solid import equivalent_solid
from pliant.export.mujoco.mechanism import MechanismState, lost_dynamics, starting_state
from pliant.export.mujoco.scene import MAX_POISSON, Flex, FlexConverter, FlexState, MujocoScene, as_float64
from pliant.export.mujoco.soft_actuators import SoftActuators
from pliant.export.surfaces import orient_faces
from pliant.geometry.measures import edge_lengths
from pliant.models import SoftBody
from pliant.models.softbody.state import SoftBodyState

# A node is driven if it has more than this weight in the interpolation of a driven point.
_MIN_DRIVEN_WEIGHT = 0.1
# Metres. A ground further from the origin than this stands for no table.
_MAX_GROUND = 1e5


class SoftBodyConverter(FlexConverter):
    """Converts a `softbody` model to one flex for each of its solids and cloths."""

    def __init__(self, model: SoftBody, start: SoftBodyState, driven: tuple[int, ...]) -> None:
        self._model, self._assembly, self._driven = model, model.binding.assembly, list(driven)

    def scene(self, state: SoftBodyState, mass: float | None) -> MujocoScene:
        if mass is not None:
            raise InputError("A `softbody` twin has a density of its own. Leave out --mass.")
        solver_state, constants = state.solver_state, self._model.constants
        simulator = self._model.simulator(state.added_mass[0])
        # The energy's mesh is the one that the fitted chamber shifts give.
        energy, assembly, masses = simulator.energy, simulator.energy.assembly, as_float64(simulator.masses)
        young, poisson, damping = (
            as_float64(constants.value(name)) for name in ("youngs", "poisson", "damping")
        )
        links = links_of(assembly, masses)
        actuators = SoftActuators(energy, simulator.actuator_values, links)
        # Under actuation, the flesh's stiffness sets the size of every motion.
        is_matched = bool(assembly.control_names) and len(assembly.tetrahedra) > 0
        solid = (young, poisson.clip(max=MAX_POISSON))
        solid = equivalent_solid(energy, young, poisson, actuators.loads) if is_matched else solid
        flexes = []
        for cells in (assembly.tetrahedra, assembly.triangles):
            cell_bodies = assembly.bodies[cells[:, 0]]
            for body in np.unique(cell_bodies):
                body_cells = cells[cell_bodies == body]
                material = {"young": solid[0][body], "poisson": solid[1][body], "damping": damping[body]}
                if cells.shape[1] == 3:
                    body_cells = orient_faces(body_cells, assembly.rest)
                    material |= {"young": young[body], "poisson": min(poisson[body], MAX_POISSON)}
                    material |= {
                        "thickness": assembly.thickness[cell_bodies == body].mean(),
                        "elastic2d": "both",
                    }
                flexes.append(Flex(body_cells, material, bool(assembly.meets_itself[body])))
        spacing = float(np.median(edge_lengths(assembly.rest, flexes[0].cells[:, :2])))
        radius = assembly.world.skin or spacing / 20
        nodes, weights = self._model.binding.carriers(self._driven)
        ground = (solver_state.ground + self._model.table_offset()).item()
        absent = {
            "the stiffening of its material": energy.coefficients.tets[:, 2].any(),
            "the water": assembly.world.water,
            f"a Poisson ratio above {MAX_POISSON}": poisson.max() > MAX_POISSON and not is_matched,
            "the smoothing of strain, without which a coarse solid is too stiff": assembly.world.smoothing
            and len(assembly.tetrahedra)
            and not is_matched,
            "the response to large strain: MuJoCo's solid is matched at rest, and is stiffer in tension and "
            "softer in compression": is_matched,
        }
        return MujocoScene(
            rest=assembly.rest,
            masses=masses,
            flexes=flexes,
            radius=radius,
            drag=np.zeros((len(masses), 2)),
            gravity=np.array(assembly.world.gravity),
            friction=constants.value("friction")[0].item(),
            ground=ground - radius if abs(ground) < _MAX_GROUND else None,
            pinned=assembly.pinned,
            driven=np.setdiff1d(nodes[weights > _MIN_DRIVEN_WEIGHT], assembly.pinned),
            gripper_radii=as_float64(self._model.pusher_radii(state.grasp)),
            obstacles=(as_float64(solver_state.poses[0]), as_float64(solver_state.sizes[0])),
            mechanism=actuators.mechanism(self._model.actuators),
            lost=[text for text, applies in absent.items() if applies]
            + actuators.lost
            + lost_dynamics(self._model.actuators, "dead_band", "hysteresis"),
        )

    def mechanism_state(self, state: SoftBodyState) -> MechanismState:
        model, nodal = self._model, self.flex_state(state)
        joints = joint_states(self._assembly, nodal.vertices, nodal.velocities)
        return starting_state(model.actuators, state.solver_state.actuators[0], model.time_step, joints)

    def flex_state(self, state: SoftBodyState) -> FlexState:
        nodal, grasp = state.solver_state.first(len(self._assembly.rest)), state.grasp
        held = self._model.grippers.held_nodes(grasp.anchors.positions) & grasp.anchors.closed[..., None]
        return FlexState(
            as_float64(nodal.positions),
            as_float64(nodal.velocities),
            np.empty((0, 4)),
            held[0].numpy(),
            ~grasp.waiting[0].numpy(),
        )

    def particles(self, state: SoftBodyState, vertices: Tensor) -> Tensor:
        return self._model.binding.particles(vertices.to(torch.float64)) + state.offsets

"""Converts a `softbody` model to MuJoCo's tetrahedra and shells."""

import numpy as np
import torch
from torch import Tensor

from pliant.errors import InputError
from pliant.export.mujoco.scene import MAX_POISSON, Flex, FlexConverter, FlexState, MujocoScene, as_float64
from pliant.export.surfaces import orient_faces
from pliant.geometry.measures import edge_lengths, measures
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
        assembly, solver_state, constants = self._assembly, state.solver_state, self._model.constants
        young, poisson, density, damping = (
            as_float64(constants.value(name)) for name in ("youngs", "poisson", "density", "damping")
        )
        masses, flexes = assembly.masses + as_float64(state.added_mass[0]), []
        for cells, thickness in (
            (assembly.tetrahedra, np.ones(len(assembly.tetrahedra))),
            (assembly.triangles, assembly.thickness),
        ):
            cell_bodies = assembly.bodies[cells[:, 0]]
            # Lumped masses: each element shares its mass equally among its nodes.
            np.add.at(
                masses,
                cells,
                (density[cell_bodies] * thickness * measures(assembly.rest, cells) / cells.shape[1])[:, None],
            )
            for body in np.unique(cell_bodies):
                body_cells, material = (
                    cells[cell_bodies == body],
                    {"young": young[body], "damping": damping[body]},
                )
                material["poisson"] = min(poisson[body], MAX_POISSON)
                if cells.shape[1] == 3:
                    body_cells = orient_faces(body_cells, assembly.rest)
                    material |= {"thickness": thickness[cell_bodies == body].mean(), "elastic2d": "both"}
                flexes.append(Flex(body_cells, material, bool(assembly.meets_itself[body])))
        spacing = float(np.median(edge_lengths(assembly.rest, flexes[0].cells[:, :2])))
        radius = assembly.world.skin or spacing / 20
        nodes, weights = self._model.binding.carriers(self._driven)
        ground = (solver_state.ground + self._model.table_offset()).item()
        absent = {
            "its bones and joints": len(assembly.link_names),
            "its actuators": len(assembly.control_names),
            "the water": assembly.world.water,
            f"a Poisson ratio above {MAX_POISSON}": poisson.max() > MAX_POISSON,
            "the smoothing of strain, without which a coarse solid is too stiff": assembly.world.smoothing
            and len(assembly.tetrahedra),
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
            lost=[text for text, applies in absent.items() if applies],
        )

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

"""The objective of a step, from a mesh, its material and its actuators."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.kernels.projective.arrays import EnergyConstants
from pliant.solvers.projective.actuators import Actuators, ActuatorValues
from pliant.solvers.projective.assembly import Assembly
from pliant.solvers.projective.cables import cables_of
from pliant.solvers.projective.checkpoint import recomputed
from pliant.solvers.projective.elements import elements_of
from pliant.solvers.projective.material import MaterialCoefficients, SoftMaterial
from pliant.solvers.projective.water import Water


class StepEnergy:
    """For the `assembly`, whose nodes may have been moved from those of the `scene` that it was made of.

    Attributes:
        elements: At rest, with the scene's cables.
    """

    def __init__(
        self,
        scene: Assembly,
        assembly: Assembly,
        material: SoftMaterial,
        values: ActuatorValues,
        added_mass: Tensor,
    ) -> None:
        # The cables keep their nodes, so that they change smoothly with the mesh.
        cables, elements = cables_of(scene), elements_of(assembly)
        mesh = elements.mesh._replace(
            cable_starts=cables.starts.astype("int64"),
            point_starts=cables.points.indptr.astype("uint32"),
            point_nodes=cables.points.indices.astype("uint32"),
        )
        self.scene, self.assembly, self.elements = scene, assembly, replace(elements, mesh=mesh)
        self.coefficients = MaterialCoefficients.of(assembly, material, added_mass)
        self.actuators = Actuators(assembly, self.coefficients, values, cables)
        self._water = Water(assembly) if assembly.world.water else None

    def constants(
        self,
        x: Tensor,
        velocities: Tensor,
        target: Tensor,
        weight: float,
        responses: Tensor,
        forces: Tensor | None,
    ) -> EnergyConstants:
        """As tensors, for a step from `x` and its `velocities`, to the integrator's `target` y (R, 3) m.

        `weight` is its w in s^2, `responses` (A,) are the controls', and `forces` (N, 3) N act on the nodes.
        """
        coefficients = self.coefficients
        inertia = coefficients.masses / weight
        # The objective's linear term, M y / w + f.
        load = torch.addcmul(coefficients.gravity_force, inertia[:, None], target)
        if forces is not None:
            load = load + pad(forces, (0, 0, 0, len(x) - len(forces)))
        if self._water:
            load = load + recomputed(self._water, x, velocities, coefficients.masses)[0]
        base_pressure, stencils, cables, load = self.actuators(responses, x, load)
        elastic = coefficients.tets, coefficients.triangles, coefficients.bulk, base_pressure, stencils
        return EnergyConstants._make([inertia, *elastic, cables, self.actuators.cable_weights, load, x])

"""The forces of water."""

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cross

from pliant.solvers.projective.assembly import Assembly
from pliant.solvers.projective.elements import elements_of


class Water:
    """Drag and lift on the faces that meet the flow, as on flat plates. The water itself is at rest.

        f = -rho A |v|^2 / 2 (C_D cos^2(a) e + 2 C_L cos(a) (n - cos(a) e))

    for a face of area A (m^2) and normal n that moves at v (m/s) along the unit e, if cos(a) = n . e > 0.
    rho (kg/m^3) is the water's density, and C_D and C_L are the world's `drag` and `lift`.
    """

    def __init__(self, assembly: Assembly) -> None:
        faces, self._world = elements_of(assembly).wet_faces, assembly.world
        self._faces = torch.from_numpy(np.vstack([faces, assembly.triangles[:, ::-1]]))
        self._uses = torch.bincount(self._faces.ravel(), minlength=len(assembly.rest) + len(assembly.parents))

    def __call__(self, x: Tensor, velocities: Tensor, masses: Tensor) -> tuple[Tensor]:
        """The forces (R, 3) N on the nodes."""
        world, faces = self._world, self._faces
        a, b, c = x[faces].unbind(1)
        areas, face_velocities = cross(b - a, c - a) / 2, velocities[faces].mean(1)
        sizes, speeds = (
            (each.square().sum(1, keepdim=True) + 1e-20).sqrt() for each in (areas, face_velocities)
        )
        flux = (areas * face_velocities).sum(1, keepdim=True).relu()
        along = (2 * world.lift - world.drag) * flux / speeds * face_velocities
        forces = world.water / 2 * flux / sizes * (along - 2 * world.lift * speeds * areas)
        # The force is explicit, so it must not do more than stop a light face within the step.
        inertia = (masses / self._uses.clamp(min=1))[faces].sum(1, keepdim=True)
        rates = world.time_step * world.water / 2 * max(world.drag, 2 * world.lift) * flux / inertia
        forces = forces * (1 + rates**4) ** -0.25 / 3
        return (torch.zeros_like(x).index_add(0, faces.ravel(), forces.repeat_interleave(3, 0)),)

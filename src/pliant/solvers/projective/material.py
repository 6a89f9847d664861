"""Materials as tensors, and the energy's coefficients that follow from them.

From Young's modulus E (Pa), Poisson's ratio nu and a cloth's thickness t (m):

    shear modulus       mu = E / (2 (1 + nu))
    Lame's lambda       2 mu nu / (1 - 2 nu) in a solid, averaged around each node; E nu / (1 - nu^2) in cloth
    bending stiffness   E t^3 / (12 (1 - nu^2))
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.errors import InputError
from pliant.kernels.lanes import WIDTH
from pliant.solvers.projective.assembly import Assembly
from pliant.solvers.projective.elements import elements_of

RANGES = {
    "youngs": (10.0, 1e12, "Pa"),
    "poisson": (0.0, 0.4999, ""),
    "density": (1e-3, 3e4, "kg/m^3"),
    "damping": (0.0, 10.0, "s"),
    "stiffening": (0.0, 1e3, ""),
    "friction": (0.0, 10.0, ""),
}
# The bulk modulus of a volume-controlled chamber, in mean shear moduli. A higher one tracks the volume more
# closely, and is harder to solve.
_CHAMBER_STIFFNESS = 200.0


@dataclass(frozen=True)
class SoftMaterial:
    """Tensors that may need gradients. The first five are () or (V + F,): the tetrahedra, then the triangles.

    Attributes:
        youngs: Pa.
        poisson: Poisson's ratio.
        density: kg/m^3.
        damping: Seconds, the viscosity over the shear modulus. A mode of w rad/s has a damping ratio of
            about w / 2 times it.
        stiffening: At a strain s, a solid's shear modulus is 1 + stiffening |s|^2 times that at rest.
        friction: () or (3,): against the table, obstacles and soft bodies.
    """

    youngs: Tensor
    poisson: Tensor
    density: Tensor
    damping: Tensor
    stiffening: Tensor
    friction: Tensor

    @classmethod
    def of(cls, assembly: Assembly, **changes: Any) -> Self:
        """The scene's own, but for `changes`."""
        per_element = torch.from_numpy(assembly.materials[assembly.element_bodies])
        found: dict[str, Any] = (
            dict(zip(RANGES, (*per_element.T, assembly.world.friction), strict=True)) | changes
        )
        for name, limits in RANGES.items():
            found[name] = checked_values(
                name, found[name], (3 if name == "friction" else len(per_element),), limits
            )
        return cls(**found)


@dataclass(frozen=True)
class MaterialCoefficients:
    """The masses and the energy's coefficients for one material, before actuation.

    Attributes:
        masses: (R,) kg, lumped; zero for joints.
        gravity_force: (R, 3) N, less buoyancy.
        tets, triangles, bulk, base_pressure: As in `EnergyConstants`.
        hinges: (H,) J, the bending stiffness.
        chambers: (C,) Pa for a unit of actuation.
    """

    masses: Tensor
    gravity_force: Tensor
    tets: Tensor
    triangles: Tensor
    bulk: Tensor
    base_pressure: Tensor
    hinges: Tensor
    chambers: Tensor

    @classmethod
    def of(cls, assembly: Assembly, material: SoftMaterial, added_mass: Tensor) -> Self:
        """With `added_mass` (N,) kg."""
        elements, world, count = elements_of(assembly), assembly.world, len(assembly.tetrahedra)
        volumes, youngs, poisson = torch.from_numpy(elements.volumes), material.youngs, material.poisson
        shear = youngs / (2 * (1 + poisson))
        shear_terms = (
            torch.stack([shear, shear * material.damping / world.time_step, shear * material.stiffening], 1)
            * volumes[:, None]
        )
        area_modulus = (youngs * poisson / (1 - poisson**2) * volumes)[count:, None]
        bending = (youngs / (12 * (1 - poisson**2)))[count:] * torch.from_numpy(assembly.thickness**3)

        preserved = torch.zeros_like(volumes)
        preserved[elements.flesh] = (volumes[:count] * torch.from_numpy(assembly.keeps_volume))[
            elements.flesh
        ]
        node_volumes = _at_nodes(assembly, preserved).clamp(min=1e-30)
        lame = _at_nodes(assembly, preserved * 2 * shear * poisson / (1 - 2 * poisson)) / node_volumes
        by_volume = torch.from_numpy(assembly.by_volume)
        chambers = _CHAMBER_STIFFNESS * shear.mean() * by_volume
        moduli = torch.cat([lame, chambers])

        of_flesh = shear_terms.new_zeros(shear_terms.shape).index_copy(
            0, torch.from_numpy(elements.flesh), shear_terms[elements.flesh]
        )
        patches = torch.stack([_at_nodes(assembly, each) for each in of_flesh.T], 1)[elements.patch_centres]
        tets = torch.cat([(1 - world.smoothing) * shear_terms[elements.flesh], world.smoothing * patches])

        joints = (0, len(assembly.parents))
        masses = pad(
            _at_nodes(assembly, material.density * volumes) + added_mass + torch.from_numpy(assembly.masses),
            joints,
        )
        displaced = world.water * pad(
            _at_nodes(assembly, volumes) + torch.from_numpy(elements.displaced), joints
        )
        return cls(
            masses=masses,
            gravity_force=(masses - displaced)[:, None] * masses.new_tensor(world.gravity),
            tets=_in_blocks(tets, len(elements.mesh.tet_rows)),
            triangles=_in_blocks(
                torch.cat([shear_terms[count:, :2], area_modulus], 1), len(elements.mesh.triangle_rows)
            ),
            bulk=moduli / torch.cat([node_volumes, torch.from_numpy(elements.chamber_volumes)]),
            base_pressure=moduli,
            hinges=bending[elements.hinges].mean(1),
            chambers=chambers + (1 - by_volume),
        )


def checked_values(name: str, value: Any, shape: tuple[int, ...], limits: tuple[float, float, str]) -> Tensor:
    """A caller's one number or array of that `shape`, which is within the `limits` in their unit."""
    values, (lowest, highest, unit) = as_doubles(name, value), limits
    if values.shape not in ((), shape):
        wanted = shape[0] if len(shape) == 1 else f"the shape {shape}"
        raise InputError(f"`{name}` has shape {tuple(values.shape)}. Give one number, or {wanted}.")
    if not (inside := (lowest <= values) & (values <= highest)).all():
        wrong = values.detach()[~inside][0]
        raise InputError(f"`{name}` has {wrong:g}. Give {lowest:g} to {highest:g} {unit}".strip() + ".")
    return values.expand(shape)


def as_doubles(name: str, value: Any) -> Tensor:
    """A caller's number, array, tensor or list of tensors, with its gradients."""
    try:
        if isinstance(value, list | tuple) and any(isinstance(each, Tensor) for each in value):
            return torch.stack([torch.as_tensor(each, dtype=torch.float64) for each in value])
        return torch.as_tensor(value.copy() if isinstance(value, np.ndarray) else value, dtype=torch.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"`{name}` is no number or array of numbers ({error}).") from error


def _at_nodes(assembly: Assembly, amounts: Tensor) -> Tensor:
    """(N,) the elements' `amounts` (V + F,), each shared equally by its corners."""
    corners = torch.from_numpy(np.repeat([4, 3], [len(assembly.tetrahedra), len(assembly.triangles)]))
    nodes = torch.from_numpy(np.append(assembly.tetrahedra, assembly.triangles))
    return amounts.new_zeros(len(assembly.rest)).index_add(
        0, nodes, (amounts / corners).repeat_interleave(corners)
    )


def _in_blocks(values: Tensor, blocks: int) -> Tensor:
    padded = pad(values, (0, 0, 0, blocks * WIDTH - len(values)))
    return padded.view(blocks, WIDTH, values.shape[1]).mT.contiguous()

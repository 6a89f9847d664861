"""The objective of one step: its gradient, Hessian-vector products, and gradients by its constants.

    G(x) = sum_i (inertia_i |x_i|^2 / 2 - load_i . x_i) + E_tetrahedra + E_triangles + E_cables + E_stencils

With the integrator's weight w (s^2) and inertial target y, inertia = m / w (kg/s^2) and load = m y / w + f
(N), for the external force f.

A *stencil* is a fixed combination s = sum_i c_i x_i of four nodes, with the energy k / 2 (|s| - l0)^2. For a
cloth's hinge, s is the mean-curvature vector times the root of an area, k the bending stiffness (J), and l0
the value of |s| at rest. For a muscle fibre along d, s = F d, l0 = 0, and k is its stress times its volume.
"""

import math

from numpy import ndarray

from pliant.kernels.compiling import subroutine
from pliant.kernels.projective.arrays import EnergyConstants, MeshArrays, StrainCache
from pliant.kernels.projective.cables import (
    add_cable_gradient,
    add_cable_hessian_product,
    cable_constant_gradients,
)
from pliant.kernels.projective.rows import (
    dot3,
    row,
    scatter_weighted,
    set_row,
    set_whole_row,
    weighted_sum,
    whole_row,
)
from pliant.kernels.projective.tetrahedra import (
    add_tet_gradient,
    add_tet_hessian_product,
    store_previous_tets,
    tet_constant_gradients,
)
from pliant.kernels.projective.triangles import (
    add_triangle_gradient,
    add_triangle_hessian_product,
    store_previous_triangles,
    triangle_constant_gradients,
)
from pliant.kernels.springs.laws import TINY


@subroutine
def store_previous_strains(mesh: MeshArrays, constants: EnergyConstants, strains: StrainCache) -> None:
    """Store the strains at the step's start, against whose change the viscosity acts."""
    store_previous_tets(mesh, constants, strains)
    store_previous_triangles(mesh, constants, strains)


@subroutine
def gradient(
    mesh: MeshArrays, constants: EnergyConstants, strains: StrainCache, x: ndarray, residual: ndarray
) -> None:
    """Write grad G at `x` into `residual`."""
    for index in range(len(x)):
        set_whole_row(
            residual, index, whole_row(x, index) * constants.inertia[index] - whole_row(constants.load, index)
        )
    add_tet_gradient(mesh, constants, strains, x, residual)
    add_triangle_gradient(mesh, constants, strains, x, residual)
    add_cable_gradient(mesh, constants, strains, x, residual)
    rows, shapes = mesh.stencil_rows, mesh.stencil_shapes
    for index in range(len(rows)):
        span = weighted_sum(x, rows, shapes, index)
        rest_ratio = shapes[index, 4] and shapes[index, 4] / math.sqrt(dot3(span, span) + TINY)
        scatter_weighted(
            residual, rows, shapes, index, span * (constants.stencils[index] * (1.0 - rest_ratio))
        )


@subroutine
def hessian_product(
    mesh: MeshArrays,
    constants: EnergyConstants,
    strains: StrainCache,
    x: ndarray,
    z: ndarray,
    residual: ndarray,
) -> None:
    """Write the Hessian times `z` into `residual`. The last `gradient` must have been at `x`."""
    for index in range(len(x)):
        set_whole_row(residual, index, whole_row(z, index) * constants.inertia[index])
    add_tet_hessian_product(mesh, constants, strains, z, residual)
    add_triangle_hessian_product(mesh, constants, strains, x, z, residual)
    add_cable_hessian_product(mesh, constants, strains, z, residual)
    rows, shapes = mesh.stencil_rows, mesh.stencil_shapes
    for index in range(len(rows)):
        change = weighted_sum(z, rows, shapes, index)
        if shapes[index, 4]:
            span = weighted_sum(x, rows, shapes, index)
            square = dot3(span, span) + TINY
            transverse = change - span * (dot3(span, change) / square)
            change = change - transverse * (shapes[index, 4] / math.sqrt(square))
        scatter_weighted(residual, rows, shapes, index, change * constants.stencils[index])


@subroutine
def constant_gradients(
    mesh: MeshArrays,
    constants: EnergyConstants,
    strains: StrainCache,
    x: ndarray,
    z: ndarray,
    gradients: EnergyConstants,
) -> None:
    """Write -z^T d(grad G)/d(constant) into the zeroed `gradients`. It overwrites `strains`."""
    gradient(mesh, constants, strains, x, gradients.load)
    for index in range(len(x)):
        gradients.inertia[index] = -dot3(row(x, index), row(z, index))
        set_row(gradients.load, index, row(z, index))
    tet_constant_gradients(mesh, constants, strains, z, gradients)
    triangle_constant_gradients(mesh, constants, strains, x, z, gradients)
    cable_constant_gradients(mesh, constants, strains, x, z, gradients)
    rows, shapes = mesh.stencil_rows, mesh.stencil_shapes
    for index in range(len(rows)):
        span = weighted_sum(x, rows, shapes, index)
        rest_ratio = shapes[index, 4] / math.sqrt(dot3(span, span) + TINY)
        gradients.stencils[index] = (rest_ratio - 1.0) * dot3(span, weighted_sum(z, rows, shapes, index))

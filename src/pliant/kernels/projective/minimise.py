"""The quasi-Newton iteration of one implicit step, and of its adjoint.

Forward, the unknown is x, and the residual (N) is grad G(x) - J^T lambda. Each iteration evaluates it (the
local step), finds the contact forces lambda, and moves by -H residual (the global step) with a line search.
For the adjoint, the unknown is z, and the residual is Hess G z - dl/dx - J^T lambda. Nothing else differs.
"""

import math
from typing import NamedTuple

from numpy import ndarray

from pliant.kernels.compiling import kernel, subroutine
from pliant.kernels.projective.arrays import (
    LBFGS_PAIRS,
    BoneArrays,
    ContactResponse,
    ContactRows,
    EnergyConstants,
    InverseHessian,
    MeshArrays,
    SparseFactor,
    StrainCache,
    WarpedSolve,
)
from pliant.kernels.projective.energy import (
    constant_gradients,
    gradient,
    hessian_product,
    store_previous_strains,
)
from pliant.kernels.projective.friction import project_basis, solve_contacts
from pliant.kernels.projective.kinematics import forward_kinematics, gather_forces, geometric_stiffness
from pliant.kernels.projective.lbfgs import (
    add_pair,
    basis_size,
    descent_direction,
    find_coordinates,
    joint_count,
    solve_flesh,
    update_mixing,
)
from pliant.kernels.projective.rows import add_multiple, inner, row, scatter_weighted, set_multiple
from pliant.kernels.projective.warping import solve_warped, warp

# The scratch tables of `_iterate`.
TABLES = 5
# After so many, the line search accepts its step as it is.
_MAX_BACKTRACKS = 12
# The line search accepts a step that ends uphill by at most this share of the downhill slope at its start.
_OVERSHOOT = 0.9


class StepWorkspace(NamedTuple):
    """Everything that one solve reads and writes.

    Attributes:
        x: A table: the initial guess, and then the solution.
        frames: As in `kinematics`.
        tables: (TABLES, R, 4) scratch. The first ends as the final residual.
        z: The adjoint, and `seed` the loss's gradient by `x`. Both are empty tables in a forward solve.
        curvature: (3 J, 3 J) as in `geometric_stiffness`.
    """

    mesh: MeshArrays
    constants: EnergyConstants
    strains: StrainCache
    skeleton: BoneArrays
    factor: SparseFactor
    warped: WarpedSolve
    contacts: ContactRows
    lbfgs: InverseHessian
    response: ContactResponse
    x: ndarray
    frames: ndarray
    tables: ndarray
    z: ndarray
    seed: ndarray
    curvature: ndarray


@subroutine
def _subtract_contact_forces(contacts: ContactRows, forces: ndarray, residual: ndarray) -> None:
    for index in range(len(forces)):
        scatter_weighted(residual, contacts.rows, contacts.weights, index, -row(forces, index))


@subroutine
def _find_residual(step: StepWorkspace, residual: ndarray) -> None:
    """The residual at the current x, or for the adjoint at the current z."""
    x, z = step.x, step.z
    if not len(z):
        forward_kinematics(step.skeleton, step.frames, x)
        gradient(step.mesh, step.constants, step.strains, x, residual)
        _subtract_contact_forces(step.contacts, step.contacts.forces, residual)
        gather_forces(step.skeleton, step.frames, x, residual)
        return
    hessian_product(step.mesh, step.constants, step.strains, x, z, residual)
    add_multiple(residual, -1.0, step.seed)
    _subtract_contact_forces(step.contacts, step.contacts.forces, residual)
    first = len(x) - len(step.skeleton.parents)
    for i in range(len(step.curvature)):
        for j in range(len(step.curvature)):
            residual[first + i // 3, 1 + i % 3] += step.curvature[i, j] * z[first + j // 3, 1 + j % 3]


@subroutine
def _precondition(step: StepWorkspace, residual: ndarray, result: ndarray) -> None:
    """The factored solve for the flesh. It is called A^-1 here, whichever matrix it has."""
    if len(step.warped.rotations):
        solve_warped(step.warped, residual, result)
    else:
        solve_flesh(step.factor, residual, result)


@subroutine
def _line_search(
    step: StepWorkspace, unknown: ndarray, direction: ndarray, residual: ndarray, new_residual: ndarray
) -> None:
    """Move `unknown` along `direction`, backtracking by the secant rule on the directional derivative.

    `direction` is scaled to the step that was taken, and the residual there goes into `new_residual`.
    """
    descent_rate = -inner(direction, residual)
    add_multiple(unknown, 1.0, direction)
    for attempt in range(_MAX_BACKTRACKS + 1):
        _find_residual(step, new_residual)
        final_slope = inner(direction, new_residual)
        if final_slope <= _OVERSHOOT * descent_rate or attempt == _MAX_BACKTRACKS:
            return
        fraction = max(0.02, descent_rate / (descent_rate + final_slope)) if final_slope < math.inf else 0.02
        add_multiple(unknown, fraction - 1.0, direction)
        set_multiple(direction, fraction, direction)
        descent_rate *= fraction


@subroutine
def _iterate(step: StepWorkspace, tolerance: float, max_iterations: int, report: ndarray) -> None:
    """Iterate until residual . A^-1 residual, the work of a projective step, is below `tolerance`.

    That is in joules, or for the adjoint a share of the initial work. `report` (2,) gets the number of
    iterations, and the final work over the tolerance.
    """
    lbfgs = step.lbfgs
    contacts = step.contacts
    response = step.response
    tables = step.tables
    residual = tables[0]
    preconditioned = tables[1]
    direction = tables[2]
    new_residual = tables[3]
    new_preconditioned = tables[4]
    is_adjoint, joints, pair_count, scale = len(step.z) > 0, joint_count(lbfgs), 0, 1.0
    unknown = step.z if is_adjoint else step.x
    _find_residual(step, residual)
    warp(step.warped, step.strains)
    _precondition(step, residual, preconditioned)
    project_basis(contacts, lbfgs, response, 0, joints)
    for iteration in range(1, max_iterations + 1):
        size, work = basis_size(lbfgs, pair_count), 0.0
        update_mixing(lbfgs, pair_count, scale)
        find_coordinates(lbfgs, size, residual)
        # The adjoint's tolerance is relative to its first residual.
        if is_adjoint and iteration == 1:
            tolerance *= inner(residual, preconditioned) + inner(
                lbfgs.coordinates[:joints], lbfgs.coordinates[:joints]
            )
        # Update the contact forces for the coming step, with `new_residual` as scratch for their change.
        if len(contacts.rows):
            work = solve_contacts(
                contacts,
                lbfgs,
                response,
                size,
                scale,
                unknown,
                preconditioned,
                is_adjoint,
                0.01 * tolerance,
                new_residual,
            )
            add_multiple(residual, 1.0, new_residual)
            _precondition(step, residual, preconditioned)
        work += inner(residual, preconditioned) + inner(
            lbfgs.coordinates[:joints], lbfgs.coordinates[:joints]
        )
        # The global step, and the test of convergence.
        descent_direction(lbfgs, size, scale, preconditioned, direction)
        report[0], report[1] = iteration, work / max(tolerance, 1e-300)
        # Stop on convergence, or on a residual that is not finite. The first step has no scale yet, so it
        # needs a far smaller residual, and is not taken without the line search.
        if not tolerance * (1.0 if iteration > 1 else 1e-8) < work < math.inf:
            add_multiple(unknown, 1.0 if pair_count else 0.0, direction)
            break
        # The local step, at the new point, and the L-BFGS update from it.
        _line_search(step, unknown, direction, residual, new_residual)
        _precondition(step, new_residual, new_preconditioned)
        add_multiple(residual, -1.0, new_residual)
        add_multiple(preconditioned, -1.0, new_preconditioned)
        # The two differences are old minus new, so negating the step gives the same L-BFGS pair.
        set_multiple(direction, -1.0, direction)
        new_scale = add_pair(lbfgs, pair_count, direction, residual, preconditioned)
        if new_scale:
            newest = joints + 2 * (pair_count % LBFGS_PAIRS)
            project_basis(contacts, lbfgs, response, newest, newest + 2)
            pair_count, scale = pair_count + 1, new_scale
        else:
            scale = min(2.0 * scale, 1.0)
        set_multiple(residual, 1.0, new_residual)
        set_multiple(preconditioned, 1.0, new_preconditioned)


@subroutine
def _solve(
    step: StepWorkspace,
    tolerance: float,
    max_iterations: int,
    report: ndarray,
    forward_forces: ndarray,
    gradients: EnergyConstants,
) -> None:
    """Solve for x; or, if `step` has a `z`, for the adjoint and the constants' `gradients`.

    `forward_forces` (C, 4) N are the contact forces of the forward solve, which only the adjoint reads.
    """
    mesh, constants, strains, x, residual = step.mesh, step.constants, step.strains, step.x, step.tables[0]
    store_previous_strains(mesh, constants, strains)
    if len(step.z):
        gradient(mesh, constants, strains, x, residual)
        _subtract_contact_forces(step.contacts, forward_forces, residual)
        geometric_stiffness(step.skeleton, step.frames, x, residual, step.tables[1], step.curvature)
    _iterate(step, tolerance, max_iterations, report)
    forward_kinematics(step.skeleton, step.frames, x)
    if len(step.z):
        _find_residual(step, residual)
        constant_gradients(mesh, constants, strains, x, step.z, gradients)


solve = kernel(_solve)

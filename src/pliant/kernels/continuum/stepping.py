"""Rollouts by BDF2, and their adjoint. The points carry the masses m, and step t solves

    J^T (m (a - g) - f) + K (q - q_rest) + D dq/dt = 0

for the strains q, where f is the table's force, and dq/dt and the points' accelerations a are backward
differences. That is the gradient of an objective of `newton`. With its Hessian H, the adjoint of a step is
z = H^-1 dl/dq, and the gradient by anything else in the equation is -z times the equation's derivative by it.
"""

from typing import NamedTuple

from numpy import ndarray

from pliant.kernels.compiling import kernel, subroutine
from pliant.kernels.continuum.chain import generalised_forces, pose
from pliant.kernels.continuum.newton import DIFFERENCE, RodObjective, divide_by_hessian, factorise, minimise

# The earlier steps that one step reads.
HISTORY = 4
# From now backwards, the weights of h d/dt, and of h^2 d^2/dt^2, which is the former applied twice.
_VELOCITY = (1.5, -2.0, 0.5, 0.0, 0.0)
_ACCELERATION = (2.25, -6.0, 5.5, -2.0, 0.25)


class RodRollout(NamedTuple):
    """One rollout of T steps. The same record holds a loss's gradients by its fields.

    Attributes:
        strains: (HISTORY + T, n, 4), the given ones and then the results.
        positions: (HISTORY + T, P, 3) m of the points, likewise.
        rest_strains: (T, n, 4).
        stiffness: (n, 4) K, and `viscosity` (n, 4) D.
        masses: (P,).
    """

    strains: ndarray
    positions: ndarray
    rest_strains: ndarray
    stiffness: ndarray
    viscosity: ndarray
    masses: ndarray


@subroutine
def _set_objective(
    objective: RodObjective, rollout: RodRollout, gravity: ndarray, h: float, now: int
) -> None:
    for point in range(len(rollout.masses)):
        objective.weights[point] = rollout.masses[point] * _ACCELERATION[0] / h**2
        for axis in range(3):
            known = _difference(rollout.positions, _ACCELERATION, 1, now, point, axis) / h**2
            objective.pulls[point, axis] = rollout.masses[point] * (gravity[axis] - known)
    for link in range(len(rollout.stiffness)):
        for k in range(4):
            stiffness, viscosity = rollout.stiffness[link, k], rollout.viscosity[link, k] / h
            objective.diagonal[link, k] = stiffness + viscosity * _VELOCITY[0]
            known = _difference(rollout.strains, _VELOCITY, 1, now, link, k)
            objective.pushes[link, k] = (
                stiffness * rollout.rest_strains[now - HISTORY, link, k] - viscosity * known
            )


@subroutine
def _difference(path: ndarray, weights: tuple, first: int, now: int, row: int, column: int) -> float:
    """A backward difference of one entry of a `path`, from its term number `first` on."""
    total = 0.0
    for back in range(first, HISTORY + 1):
        total += weights[back] * path[now - back, row, column]
    return total


@subroutine
def _roll_out(objective: RodObjective, rollout: RodRollout, gravity: ndarray, h: float) -> None:
    strains = rollout.strains
    for now in range(len(strains)):
        if now >= HISTORY:
            _set_objective(objective, rollout, gravity, h, now)
            for link in range(strains.shape[1]):
                for k in range(4):
                    strains[now, link, k] = 2.0 * strains[now - 1, link, k] - strains[now - 2, link, k]
            minimise(objective, strains[now], now > HISTORY)
        pose(objective.chain, strains[now], rollout.positions[now])


@subroutine
def _step_adjoint(
    objective: RodObjective, rollout: RodRollout, gravity: ndarray, h: float, now: int, gradients: RodRollout
) -> None:
    """Pass the gradient by the strains of step `now` on to the earlier steps and the constants."""
    strains, z, moved = rollout.strains[now], gradients.strains[now], objective.gradients[0]
    _set_objective(objective, rollout, gravity, h, now)
    factorise(objective, strains, False)
    divide_by_hessian(objective, z)
    largest = 1e-100
    for link in range(len(z)):
        for k in range(4):
            largest = max(largest, abs(z[link, k]))
            rate = _difference(rollout.strains, _VELOCITY, 0, now, link, k) / h
            elastic = strains[link, k] - rollout.rest_strains[now - HISTORY, link, k]
            gradients.stiffness[link, k] -= z[link, k] * elastic
            gradients.viscosity[link, k] -= z[link, k] * rate
            gradients.rest_strains[now - HISTORY, link, k] = z[link, k] * rollout.stiffness[link, k]
            for back in range(1, HISTORY + 1):
                gradients.strains[now - back, link, k] -= (
                    z[link, k] * rollout.viscosity[link, k] * _VELOCITY[back] / h
                )
    # J z, as a finite difference.
    for link in range(len(z)):
        for k in range(4):
            moved[link, k] = strains[link, k] + z[link, k] * (DIFFERENCE / largest)
    pose(objective.chain, moved, objective.positions)
    for point in range(len(rollout.masses)):
        for axis in range(3):
            motion = objective.positions[point, axis] - rollout.positions[now, point, axis]
            motion *= largest / DIFFERENCE
            acceleration = _difference(rollout.positions, _ACCELERATION, 0, now, point, axis) / h**2
            gradients.masses[point] -= motion * (acceleration - gravity[axis])
            for back in range(1, HISTORY + 1):
                gradients.positions[now - back, point, axis] -= (
                    motion * rollout.masses[point] * _ACCELERATION[back] / h**2
                )


@subroutine
def _roll_out_adjoint(
    objective: RodObjective, rollout: RodRollout, gravity: ndarray, h: float, gradients: RodRollout
) -> None:
    """`gradients` come as zeros, but for the loss's by the `strains`. Those end right for the given ones."""
    through_points = objective.gradients[0]
    for now in range(len(rollout.strains) - 1, -1, -1):
        strains = rollout.strains[now]
        pose(objective.chain, strains, objective.positions)
        generalised_forces(
            objective.chain, strains, objective.positions, gradients.positions[now], through_points
        )
        for link in range(len(strains)):
            for k in range(4):
                gradients.strains[now, link, k] += through_points[link, k]
        if now >= HISTORY:
            _step_adjoint(objective, rollout, gravity, h, now, gradients)


roll_out = kernel(_roll_out)
roll_out_adjoint = kernel(_roll_out_adjoint)

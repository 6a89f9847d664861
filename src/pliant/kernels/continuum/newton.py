"""Newton's method on the strains q (n, 4), for an objective that is quadratic in them and in the points x(q):

    G(q) = sum_p (weight_p |x_p|^2 / 2 - pull_p . x_p) + sum_i (diagonal_i q_i^2 / 2 - push_i q_i)

A table adds the penalty k d_p^2 / 2 for each point that has sunk into it by d_p.

The Hessian is a finite difference of the gradient, and so includes the geometric stiffness. Where that makes
it indefinite, the Gauss-Newton Hessian takes its place. Its factor is kept for as long as the iteration
converges fast with it.
"""

from typing import NamedTuple

from numpy import ndarray

from pliant.kernels.compiling import inlined, kernel, reduction, subroutine
from pliant.kernels.continuum.chain import Chain, generalised_forces, pose

# In strain: the step of a finite difference, the change at which the iteration ends, and the largest change.
DIFFERENCE, _TOLERANCE, _MAX_CHANGE = 1e-7, 1e-7, 0.3
_MAX_ITERATIONS = 50
# The Hessian is renewed when a change is over this share of the one before.
_SLOW = 0.25
# A larger change than this is halved until it lowers G, at most so many times.
_SAFE_CHANGE, _MAX_HALVINGS = 0.01, 10


class TablePlane(NamedTuple):
    """A plane without friction, whose normal is `up` (3,).

    Attributes:
        floors: (P,) m, the height along `up` at which each point touches it; -inf for none.
        stiffness: k in N/m.
    """

    up: ndarray
    floors: ndarray
    stiffness: float


class RodObjective(NamedTuple):
    """The coefficients of G, and scratch.

    Attributes:
        weights: (P,), and `pulls` (P, 3).
        diagonal: (n, 4), and `pushes` (n, 4).
        positions: (P, 3) m at the last strains that were evaluated, and `forces` (P, 3) likewise.
        dropped: (P, 3) forces that a gradient leaves out.
        gradients: (2, n, 4).
        factor: (4 n, 4 n) of the Hessian L D L^T: L under the diagonal, and 1 / D on it.
    """

    chain: Chain
    table: TablePlane
    weights: ndarray
    pulls: ndarray
    diagonal: ndarray
    pushes: ndarray
    positions: ndarray
    forces: ndarray
    dropped: ndarray
    gradients: ndarray
    factor: ndarray


@reduction
def _inner(first: ndarray, second: ndarray, count: int) -> float:
    total = 0.0
    for index in range(count):
        total += first[index] * second[index]
    return total


@inlined
def _penetration(table: TablePlane, positions: ndarray, point: int) -> float:
    x, up = positions[point], table.up
    return max(0.0, table.floors[point] - x[0] * up[0] - x[1] * up[1] - x[2] * up[2])


@subroutine
def _gradient(objective: RodObjective, strains: ndarray, result: ndarray, drops: bool) -> None:
    positions, table = objective.positions, objective.table
    pose(objective.chain, strains, positions)
    for point in range(len(positions)):
        support = table.stiffness * _penetration(table, positions, point)
        for axis in range(3):
            pull = objective.pulls[point, axis] + support * table.up[axis]
            force = objective.weights[point] * positions[point, axis] - pull
            objective.forces[point, axis] = force - (objective.dropped[point, axis] if drops else 0.0)
    generalised_forces(objective.chain, strains, positions, objective.forces, result)
    for link in range(len(strains)):
        for k in range(4):
            result[link, k] += objective.diagonal[link, k] * strains[link, k] - objective.pushes[link, k]


@subroutine
def _value(objective: RodObjective, strains: ndarray) -> float:
    positions, total = objective.positions, 0.0
    pose(objective.chain, strains, positions)
    for point in range(len(positions)):
        total += objective.table.stiffness * _penetration(objective.table, positions, point) ** 2 / 2
        for axis in range(3):
            x = positions[point, axis]
            total += (objective.weights[point] * x / 2 - objective.pulls[point, axis]) * x
    for link in range(len(strains)):
        for k in range(4):
            total += (
                objective.diagonal[link, k] * strains[link, k] / 2 - objective.pushes[link, k]
            ) * strains[link, k]
    return total


@subroutine
def factorise(objective: RodObjective, strains: ndarray, gauss_newton: bool) -> bool:
    """Factor the Hessian at `strains`, row by row. Returns whether it is positive definite."""
    size, factor, is_definite = strains.size, objective.factor, True
    flat, gradients = strains.reshape(size), objective.gradients.reshape(2, size)
    _gradient(objective, strains, objective.gradients[0], False)
    if gauss_newton:
        # The geometric stiffness is proportional to the forces on the points, so it goes with them.
        for point in range(len(objective.forces)):
            for axis in range(3):
                objective.dropped[point, axis] = objective.forces[point, axis]
        _gradient(objective, strains, objective.gradients[0], True)
    for i in range(size):
        exact = flat[i]
        flat[i] += DIFFERENCE
        _gradient(objective, strains, objective.gradients[1], gauss_newton)
        flat[i], row = exact, gradients[1]
        # `row` becomes that of L D.
        for j in range(i + 1):
            row[j] = (row[j] - gradients[0, j]) / DIFFERENCE - _inner(row, factor[j], j)
            factor[i, j] = row[j] * factor[j, j] if j < i else 1.0 / row[j]
        is_definite &= row[i] > 0.0
    return is_definite


@subroutine
def divide_by_hessian(objective: RodObjective, values: ndarray) -> None:
    """Replace `values` (n, 4) by H^-1 times them."""
    factor, flat = objective.factor, values.reshape(values.size)
    for i in range(len(flat)):
        flat[i] -= _inner(flat, factor[i], i)
    for i in range(len(flat)):
        flat[i] *= factor[i, i]
    for i in range(len(flat) - 1, 0, -1):
        solved = flat[i]
        for j in range(i):
            flat[j] -= factor[i, j] * solved


@subroutine
def _descend(objective: RodObjective, strains: ndarray, change: ndarray, size: float) -> None:
    """Subtract `change` (4 n,), whose largest entry is `size`, or as much of it as lowers G."""
    flat, share, taken = strains.reshape(strains.size), min(1.0, _MAX_CHANGE / size), 0.0
    before = _value(objective, strains) if size > _SAFE_CHANGE else 0.0
    for _ in range(_MAX_HALVINGS):
        for i in range(len(flat)):
            flat[i] -= change[i] * (share - taken)
        if size <= _SAFE_CHANGE or _value(objective, strains) < before:
            break
        taken, share = share, share / 2


@subroutine
def minimise(objective: RodObjective, strains: ndarray, has_factor: bool) -> None:
    """Move `strains` from a guess to the minimum. `has_factor` says that the `factor` is of a nearby one."""
    change, before = objective.gradients[0].reshape(strains.size), 1.0
    for _ in range(_MAX_ITERATIONS):
        if not (has_factor or factorise(objective, strains, False)):
            factorise(objective, strains, True)
        _gradient(objective, strains, objective.gradients[0], False)
        divide_by_hessian(objective, objective.gradients[0])
        size = 0.0
        for each in change:
            size = max(size, abs(each))
        _descend(objective, strains, change, size)
        if not size > _TOLERANCE:
            break
        has_factor, before = size < _SLOW * before, size


@subroutine
def _find_minimum(objective: RodObjective, strains: ndarray) -> None:
    minimise(objective, strains, False)


find_minimum = kernel(_find_minimum)

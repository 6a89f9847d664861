"""Cables, which are tendons and reinforcing fibres: polylines that slide freely through points of the mesh.

A cable of length L = sum_k |p[k+1] - p[k]| has the energy

    tension L + stiffness max(L - slack_length, 0)^2 / 2

so it only pulls. Each point p is a weighted sum of nodes, and the gradient by those weights is that by a
route.
"""

import math

from numpy import ndarray

from pliant.kernels.algebra import Vector
from pliant.kernels.compiling import inlined, subroutine
from pliant.kernels.projective.arrays import EnergyConstants, MeshArrays, StrainCache
from pliant.kernels.projective.rows import add_to_row, clear, dot3, row, set_row, vector
from pliant.kernels.springs.laws import TINY

# The tables in `StrainCache.cable_points`: the points, dE/dp, and the differentials of both.
_POINTS, _PULLS, _MOVES, _PULL_CHANGES = 0, 1, 2, 3
# The columns of `EnergyConstants.cables`.
_TENSION, _STIFFNESS, _SLACK_LENGTH = 0, 1, 2


@subroutine
def _gather(mesh: MeshArrays, weights: ndarray, table: ndarray, points: ndarray) -> None:
    for point in range(len(points)):
        total = vector(0.0, 0.0, 0.0)
        for entry in range(mesh.point_starts[point], mesh.point_starts[point + 1]):
            total = total + row(table, mesh.point_nodes[entry]) * weights[entry]
        set_row(points, point, total)


@subroutine
def _scatter(mesh: MeshArrays, weights: ndarray, points: ndarray, table: ndarray) -> None:
    for point in range(len(points)):
        for entry in range(mesh.point_starts[point], mesh.point_starts[point + 1]):
            add_to_row(table, mesh.point_nodes[entry], row(points, point) * weights[entry])


@inlined
def _segment(points: ndarray, first: int) -> tuple[Vector, float]:
    """The direction and the length from that point to the next."""
    span = row(points, first + 1) - row(points, first)
    length = math.sqrt(dot3(span, span) + TINY)
    return span * (1.0 / length), length


@inlined
def _first_points(mesh: MeshArrays, cable: int) -> range:
    """Of its segments."""
    return range(mesh.cable_starts[cable], mesh.cable_starts[cable + 1] - 1)


@subroutine
def _stretch(mesh: MeshArrays, constants: EnergyConstants, strains: StrainCache, cable: int) -> float:
    """Metres beyond its slack length, or zero."""
    length = 0.0
    for first in _first_points(mesh, cable):
        length += _segment(strains.cable_points[_POINTS], first)[1]
    return max(length - constants.cables[cable, _SLACK_LENGTH], 0.0)


@subroutine
def _lengthening(mesh: MeshArrays, strains: StrainCache, cable: int) -> float:
    """The differential of its length."""
    points, moves, change = strains.cable_points[_POINTS], strains.cable_points[_MOVES], 0.0
    for first in _first_points(mesh, cable):
        change += dot3(_segment(points, first)[0], row(moves, first + 1) - row(moves, first))
    return change


@subroutine
def add_cable_gradient(
    mesh: MeshArrays, constants: EnergyConstants, strains: StrainCache, x: ndarray, residual: ndarray
) -> None:
    """Add the energy's gradient at `x` to `residual`."""
    points, pulls = strains.cable_points[_POINTS], strains.cable_points[_PULLS]
    _gather(mesh, constants.cable_weights, x, points)
    clear(pulls)
    for cable in range(len(constants.cables)):
        stretch = _stretch(mesh, constants, strains, cable)
        tension = constants.cables[cable, _TENSION] + constants.cables[cable, _STIFFNESS] * stretch
        for first in _first_points(mesh, cable):
            pull = _segment(points, first)[0] * tension
            add_to_row(pulls, first + 1, pull)
            add_to_row(pulls, first, -pull)
    _scatter(mesh, constants.cable_weights, pulls, residual)


@subroutine
def _find_pull_changes(
    mesh: MeshArrays, constants: EnergyConstants, strains: StrainCache, z: ndarray
) -> None:
    points, moves = strains.cable_points[_POINTS], strains.cable_points[_MOVES]
    changes = strains.cable_points[_PULL_CHANGES]
    _gather(mesh, constants.cable_weights, z, moves)
    clear(changes)
    for cable in range(len(constants.cables)):
        stretch, stiffness = _stretch(mesh, constants, strains, cable), constants.cables[cable, _STIFFNESS]
        tension = constants.cables[cable, _TENSION] + stiffness * stretch
        tension_change = stiffness * _lengthening(mesh, strains, cable) if stretch else 0.0
        for first in _first_points(mesh, cable):
            direction, length = _segment(points, first)
            move = row(moves, first + 1) - row(moves, first)
            turn = (move - direction * dot3(direction, move)) * (1.0 / length)
            add_to_row(changes, first + 1, direction * tension_change + turn * tension)
            add_to_row(changes, first, -(direction * tension_change + turn * tension))


@subroutine
def add_cable_hessian_product(
    mesh: MeshArrays, constants: EnergyConstants, strains: StrainCache, z: ndarray, residual: ndarray
) -> None:
    """Add the Hessian times `z`, at the x of the last `add_cable_gradient`."""
    _find_pull_changes(mesh, constants, strains, z)
    _scatter(mesh, constants.cable_weights, strains.cable_points[_PULL_CHANGES], residual)


@subroutine
def cable_constant_gradients(
    mesh: MeshArrays,
    constants: EnergyConstants,
    strains: StrainCache,
    x: ndarray,
    z: ndarray,
    gradients: EnergyConstants,
) -> None:
    """-z^T d(grad E)/d(constant) for the cables' constants. Call `add_cable_gradient` first."""
    _find_pull_changes(mesh, constants, strains, z)
    for cable in range(len(constants.cables)):
        stretch, lengthening = _stretch(mesh, constants, strains, cable), _lengthening(mesh, strains, cable)
        gradients.cables[cable, _TENSION] = -lengthening
        gradients.cables[cable, _STIFFNESS] = -lengthening * stretch
        gradients.cables[cable, _SLACK_LENGTH] = (
            lengthening * constants.cables[cable, _STIFFNESS] * (stretch > 0.0)
        )
    pulls, changes = strains.cable_points[_PULLS], strains.cable_points[_PULL_CHANGES]
    for point in range(len(pulls)):
        for entry in range(mesh.point_starts[point], mesh.point_starts[point + 1]):
            node = mesh.point_nodes[entry]
            gradients.cable_weights[entry] = -dot3(row(z, node), row(pulls, point)) - dot3(
                row(x, node), row(changes, point)
            )

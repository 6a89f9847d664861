"""The global step of a solid that touches nothing: stiffness warping, after Mueller et al. (2002).

    H0 = R K^-1 R^T

K is the step's whole Hessian at rest, and R turns each node as the material around it has turned. Unlike the
matrix of projective dynamics, K knows that bending is soft and that volume is stiff, so a step takes a few
iterations where that takes tens or hundreds. It only guides the iteration, so it is in float32.
"""

from numpy import float32, ndarray

from pliant.kernels.compiling import reduction, subroutine
from pliant.kernels.lanes import WIDTH
from pliant.kernels.projective.arrays import BAND_BLOCK, BandedFactor, StrainCache, WarpedSolve
from pliant.kernels.projective.rows import clear


@subroutine
def warp(warped: WarpedSolve, strains: StrainCache) -> None:
    """Give each node the rotation that its element had in the last gradient."""
    for index in range(len(warped.rotations)):
        block, lane = divmod(warped.factor.elements[index], WIDTH)
        for entry in range(9):
            warped.rotations[index, entry] = strains.rotations[block, entry, lane]


@reduction
def _multiply(rows: ndarray, values: ndarray, products: ndarray) -> None:
    """`products` (BAND_BLOCK,) = `rows` times `values`. Four rows share each load of a value."""
    for i in range(0, BAND_BLOCK, 4):
        first, second, third, fourth = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        a = b = c = d = float32(0.0)
        for j in range(len(values)):
            value = values[j]
            a, b, c, d = (
                a + first[j] * value,
                b + second[j] * value,
                c + third[j] * value,
                d + fourth[j] * value,
            )
        products[i], products[i + 1], products[i + 2], products[i + 3] = a, b, c, d


@reduction
def _add_transposed(rows: ndarray, factors: ndarray, values: ndarray) -> None:
    """Add the transpose of `rows` times `factors` (BAND_BLOCK,) to `values`."""
    for i in range(0, BAND_BLOCK, 4):
        first, second, third, fourth = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        a, b, c, d = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(len(values)):
            values[j] += first[j] * a + second[j] * b + third[j] * c + fourth[j] * d


@subroutine
def _solve_banded(factor: BandedFactor, values: ndarray, own: ndarray) -> None:
    """Replace `values` by K^-1 times them, by forward substitution and its transpose. `own` is scratch."""
    width = factor.blocks.shape[2]
    for block in range(len(factor.blocks)):
        window = values[block * BAND_BLOCK : block * BAND_BLOCK + width]
        _multiply(factor.blocks[block], window, own)
        for i in range(BAND_BLOCK):
            window[width - BAND_BLOCK + i] = own[i]
    for block in range(len(factor.blocks) - 1, -1, -1):
        window = values[block * BAND_BLOCK : block * BAND_BLOCK + width]
        for i in range(BAND_BLOCK):
            own[i], window[width - BAND_BLOCK + i] = window[width - BAND_BLOCK + i], 0.0
        _add_transposed(factor.blocks[block], own, window)


@subroutine
def solve_warped(warped: WarpedSolve, forces: ndarray, displacements: ndarray) -> None:
    """`displacements` = R K^-1 R^T `forces`, with the pins fixed."""
    factor, rotations, padding = warped.factor, warped.rotations, warped.factor.blocks.shape[2] - BAND_BLOCK
    values, largest = warped.values[padding:], 1e-300
    # A residual may be beyond the range of float32.
    for node in factor.order:
        largest = max(largest, abs(forces[node, 1]), abs(forces[node, 2]), abs(forces[node, 3]))
    clear(warped.values)
    for index, node in enumerate(factor.order):
        x, y, z = forces[node, 1] / largest, forces[node, 2] / largest, forces[node, 3] / largest
        for axis in range(3):
            column = rotations[index, 3 * axis : 3 * axis + 3]
            values[3 * index + axis] = column[0] * x + column[1] * y + column[2] * z
    _solve_banded(factor, warped.values, warped.own)
    clear(displacements)
    for index, node in enumerate(factor.order):
        x, y, z = (
            values[3 * index] * largest,
            values[3 * index + 1] * largest,
            values[3 * index + 2] * largest,
        )
        for axis in range(3):
            displacements[node, 1 + axis] = (
                rotations[index, axis] * x + rotations[index, 3 + axis] * y + rotations[index, 6 + axis] * z
            )

"""The closed form of the nearest rotation, for a plain array of matrices."""

from numpy import ndarray

from pliant.kernels.algebra import dot, sqrt
from pliant.kernels.compiling import kernel, subroutine
from pliant.kernels.projective.tetrahedra import nearest_rotation
from pliant.kernels.springs.tables import number, set_values, values_of


@subroutine
def _find_rotations(matrices: ndarray, rotations: ndarray, conditions: ndarray) -> None:
    """Fill `rotations` (n, 9) with those nearest to `matrices` (n, 9).

    `conditions` (n,) grow without bound where no rotation is nearest. Rounding is amplified by their square.
    """
    for index in range(len(matrices)):
        a, b, c = values_of(matrices, index, "vvv")
        # The tolerances of the closed form are for a matrix of about unit size.
        scale = 1.0 / sqrt(dot(a, a) + dot(b, b) + dot(c, c))
        rotation, _, condition = nearest_rotation((a * scale, b * scale, c * scale))
        set_values(rotations, index, rotation)
        conditions[index] = number(condition)


find_rotations = kernel(_find_rotations)

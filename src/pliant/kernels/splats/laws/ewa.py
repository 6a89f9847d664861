"""Projects a 3D Gaussian to an ellipse in a pinhole image (Zwicker et al., "EWA Volume Splatting", 2001).

    S = J Sigma J^T + BLUR I

Sigma (m^2) is the covariance in the world, J (2 x 3, pixels/m) the Jacobian of the projection at the centre,
and S (pixels^2) the covariance in the image. The law works on plain floats.

A `view` (3, 4) takes a world point to (x z, y z, z), with x and y in pixels: it is K times camera from world.
A footprint has `FOOTPRINT` values: x, y, the entries xx, xy and yy of the conic S^-1, and the depth (m).
"""

from typing import Any

from pliant.kernels.compiling import inlined

FOOTPRINT = 6
# Pixels squared, added to every footprint so that none falls between pixels. Other viewers add the same.
BLUR = 0.3
NEAR_PLANE = 0.01  # m
# A share of the image's size. Farther outside the Jacobian is clamped, or footprints would be huge.
MARGIN = 0.15

Triple = tuple[float, float, float]


@inlined
def row_of(matrix: Any, row: int) -> Triple:
    return matrix[row, 0], matrix[row, 1], matrix[row, 2]


@inlined
def inner(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _combine(p: float, a: Triple, q: float, b: Triple) -> Triple:
    return p * a[0] + q * b[0], p * a[1] + q * b[1], p * a[2] + q * b[2]


@inlined
def _times(matrix: Any, a: Triple) -> Triple:
    """The product with the symmetric part of `matrix`."""
    plain = inner(row_of(matrix, 0), a), inner(row_of(matrix, 1), a), inner(row_of(matrix, 2), a)
    transposed = _combine(
        1.0, _combine(a[0], row_of(matrix, 0), a[1], row_of(matrix, 1)), a[2], row_of(matrix, 2)
    )
    return _combine(0.5, plain, 0.5, transposed)


@inlined
def _project_axis(view: Any, axis: int, pixels: float, centre: Triple, depth: float) -> tuple:
    """The centre's pixel coordinate on one axis, that clamped to near the image, and its row of J."""
    coordinate = (inner(row_of(view, axis), centre) + view[axis, 3]) / depth
    clamped = min(max(coordinate, -MARGIN * pixels), (1.0 + MARGIN) * pixels)
    return coordinate, clamped, _combine(1.0 / depth, row_of(view, axis), -clamped / depth, row_of(view, 2))


@inlined
def footprint(view: Any, width: float, height: float, centre: Triple, covariance: Any) -> tuple:
    """The footprint, which is all zero for a Gaussian that is too near or not finite."""
    depth = inner(row_of(view, 2), centre) + view[2, 3]
    x, _, jacobian_x = _project_axis(view, 0, width, centre, depth)
    y, _, jacobian_y = _project_axis(view, 1, height, centre, depth)
    covariance_y = _times(covariance, jacobian_y)
    xx = inner(jacobian_x, _times(covariance, jacobian_x)) + BLUR
    xy, yy = inner(jacobian_x, covariance_y), inner(jacobian_y, covariance_y) + BLUR
    determinant = xx * yy - xy * xy
    if depth > NEAR_PLANE and depth < 1e30 and xx > 0.0 and determinant > 0.0 and determinant < 1e30:
        return x, y, yy / determinant, -xy / determinant, xx / determinant, depth
    return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0


@inlined
def footprint_adjoint(
    view: Any, width: float, height: float, centre: Triple, covariance: Any, projected: Any, d_projected: Any
) -> tuple:
    """The gradients of the centre and of the covariance's rows, from that of the footprint."""
    a, b, c, depth = projected[2], projected[3], projected[4], projected[5]
    x, clamped_x, jacobian_x = _project_axis(view, 0, width, centre, depth)
    y, clamped_y, jacobian_y = _project_axis(view, 1, height, centre, depth)
    # Through the inverse. `d_xy` is the gradient of each of the two entries off the diagonal.
    d_xx = -(a * a * d_projected[2] + a * b * d_projected[3] + b * b * d_projected[4])
    d_xy = -(a * b * d_projected[2] + 0.5 * (a * c + b * b) * d_projected[3] + b * c * d_projected[4])
    d_yy = -(b * b * d_projected[2] + b * c * d_projected[3] + c * c * d_projected[4])
    first, second = _combine(d_xx, jacobian_x, d_xy, jacobian_y), _combine(d_xy, jacobian_x, d_yy, jacobian_y)
    d_rows = (
        _combine(first[0], jacobian_x, second[0], jacobian_y),
        _combine(first[1], jacobian_x, second[1], jacobian_y),
        _combine(first[2], jacobian_x, second[2], jacobian_y),
    )

    half_d_jacobian_x, half_d_jacobian_y = _times(covariance, first), _times(covariance, second)
    forward = row_of(view, 2)
    d_x = d_projected[0] - (2.0 if x == clamped_x else 0.0) * inner(half_d_jacobian_x, forward) / depth
    d_y = d_projected[1] - (2.0 if y == clamped_y else 0.0) * inner(half_d_jacobian_y, forward) / depth
    shrinking = 2.0 * (inner(half_d_jacobian_x, jacobian_x) + inner(half_d_jacobian_y, jacobian_y))
    d_depth = d_projected[5] - (d_x * x + d_y * y + shrinking) / depth
    sideways = _combine(d_x, row_of(view, 0), d_y, row_of(view, 1))
    return _combine(1.0 / depth, sideways, d_depth, forward), d_rows

"""From Gaussians in the world to ellipses in a pinhole image, and the gradient of that.

A `view` (3, 4) takes a world point to (x z, y z, z), with x and y in pixels: it is K times camera from world.
A footprint is a row of `FOOTPRINT` values: x, y, the inverse covariance's xx, xy and yy, and the depth.
"""

from numpy import ndarray

from pliant.kernels.compiling import inlined, kernel, subroutine

FOOTPRINT = 6
# Pixels squared, added to every footprint so that none falls between pixels. Other viewers add the same.
BLUR = 0.3
NEAREST = 0.01  # m
# Of the image's size. Farther outside, the slope of the projection is held, or footprints would be huge.
MARGIN = 0.15

Triple = tuple[float, float, float]


@inlined
def _row(matrix: ndarray, row: int) -> Triple:
    return matrix[row, 0], matrix[row, 1], matrix[row, 2]


@inlined
def _dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _mix(p: float, a: Triple, q: float, b: Triple) -> Triple:
    return p * a[0] + q * b[0], p * a[1] + q * b[1], p * a[2] + q * b[2]


@inlined
def _times(matrix: ndarray, a: Triple) -> Triple:
    """The product with the symmetric part of `matrix`."""
    plain = _dot(_row(matrix, 0), a), _dot(_row(matrix, 1), a), _dot(_row(matrix, 2), a)
    turned = _mix(1.0, _mix(a[0], _row(matrix, 0), a[1], _row(matrix, 1)), a[2], _row(matrix, 2))
    return _mix(0.5, plain, 0.5, turned)


@inlined
def _along(view: ndarray, axis: int, pixels: int, centre: Triple, depth: float) -> tuple:
    """The centre's place on one of the image's axes, that place held near the image, and its slope."""
    place = (_dot(_row(view, axis), centre) + view[axis, 3]) / depth
    held = min(max(place, -MARGIN * pixels), (1 + MARGIN) * pixels)
    return place, held, _mix(1 / depth, _row(view, axis), -held / depth, _row(view, 2))


@subroutine
def _project(
    view: ndarray, width: int, height: int, centres: ndarray, covariances: ndarray, footprints: ndarray
) -> None:
    """Fill the zero `footprints` (N, FOOTPRINT). Those too near, or not finite, keep a depth of zero."""
    for index in range(len(centres)):
        centre, covariance, own = _row(centres, index), covariances[index], footprints[index]
        depth = _dot(_row(view, 2), centre) + view[2, 3]
        x, _, across = _along(view, 0, width, centre, depth)
        y, _, down = _along(view, 1, height, centre, depth)
        spread = _times(covariance, down)
        xx = _dot(across, _times(covariance, across)) + BLUR
        xy, yy = _dot(across, spread), _dot(down, spread) + BLUR
        area = xx * yy - xy * xy
        if NEAREST < depth < 1e30 and xx > 0 and 0 < area < 1e30:
            own[0], own[1], own[2], own[3], own[4], own[5] = x, y, yy / area, -xy / area, xx / area, depth


@subroutine
def _project_backward(
    view: ndarray,
    width: int,
    height: int,
    centres: ndarray,
    covariances: ndarray,
    footprints: ndarray,
    d_footprints: ndarray,
    d_centres: ndarray,
    d_covariances: ndarray,
) -> None:
    """Fill the zero `d_centres` (N, 3) and `d_covariances` (N, 3, 3)."""
    for index in range(len(centres)):
        centre, own, given = _row(centres, index), footprints[index], d_footprints[index]
        a, b, c, depth = own[2], own[3], own[4], own[5]
        if depth == 0:
            continue
        x, held_x, across = _along(view, 0, width, centre, depth)
        y, held_y, down = _along(view, 1, height, centre, depth)
        # Through the inverse. `d_xy` is the gradient of each of the two entries off the diagonal.
        d_xx = -(a * a * given[2] + a * b * given[3] + b * b * given[4])
        d_xy = -(a * b * given[2] + 0.5 * (a * c + b * b) * given[3] + b * c * given[4])
        d_yy = -(b * b * given[2] + b * c * given[3] + c * c * given[4])
        first, second = _mix(d_xx, across, d_xy, down), _mix(d_xy, across, d_yy, down)
        for row in range(3):
            for column in range(3):
                d_covariances[index, row, column] = first[row] * across[column] + second[row] * down[column]

        half_d_across, half_d_down = _times(covariances[index], first), _times(covariances[index], second)
        forward = _row(view, 2)
        d_x = given[0] - (x == held_x) * 2 * _dot(half_d_across, forward) / depth
        d_y = given[1] - (y == held_y) * 2 * _dot(half_d_down, forward) / depth
        shrinking = 2 * (_dot(half_d_across, across) + _dot(half_d_down, down))
        d_depth = given[5] - (d_x * x + d_y * y + shrinking) / depth
        for axis in range(3):
            sideways = (d_x * view[0, axis] + d_y * view[1, axis]) / depth
            d_centres[index, axis] = sideways + d_depth * forward[axis]


project = kernel(_project)
project_backward = kernel(_project_backward)

"""Projects all Gaussians to their footprints, and the gradient of that. The law is `laws.ewa`."""

from numpy import ndarray

from pliant.kernels.compiling import kernel, subroutine
from pliant.kernels.splats.laws.ewa import FOOTPRINT, footprint, footprint_adjoint


@subroutine
def _project(
    view: ndarray, width: int, height: int, centres: ndarray, covariances: ndarray, footprints: ndarray
) -> None:
    """Fill `footprints` (N, FOOTPRINT)."""
    for index in range(len(centres)):
        centre = centres[index, 0], centres[index, 1], centres[index, 2]
        projected = footprint(view, width, height, centre, covariances[index])
        for column in range(FOOTPRINT):
            footprints[index, column] = projected[column]


@subroutine
def _project_rows(
    view: ndarray,
    width: int,
    height: int,
    centres: ndarray,
    covariances: ndarray,
    opacities: ndarray,
    colors: ndarray,
    rows: ndarray,
) -> None:
    """Fill `rows` (N, ROW) for `laws.alpha`: the footprints, the `opacities` (N,) and the `colors` (N, 3)."""
    _project(view, width, height, centres, covariances, rows)
    for index in range(len(rows)):
        rows[index, FOOTPRINT] = opacities[index]
        for channel in range(3):
            rows[index, FOOTPRINT + 1 + channel] = colors[index, channel]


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
        if footprints[index, 5] == 0:
            continue
        centre = centres[index, 0], centres[index, 1], centres[index, 2]
        d_centre, d_rows = footprint_adjoint(
            view, width, height, centre, covariances[index], footprints[index], d_footprints[index]
        )
        for row in range(3):
            d_centres[index, row] = d_centre[row]
            for column in range(3):
                d_covariances[index, row, column] = d_rows[row][column]


project = kernel(_project)
project_rows = kernel(_project_rows)
project_backward = kernel(_project_backward)

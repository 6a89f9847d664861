"""Moves each Gaussian with the cell that it is bound to. `pliant.splats.skinning` has the equations."""

from numpy import ndarray

from pliant.kernels.compiling import inlined, kernel, subroutine
from pliant.kernels.splats.laws.ewa import Triple, inner, row_of


@inlined
def _rows(matrix: ndarray) -> tuple[Triple, Triple, Triple]:
    """In registers, where the compiler knows that no store changes them."""
    return row_of(matrix, 0), row_of(matrix, 1), row_of(matrix, 2)


@inlined
def _times(rows: tuple[Triple, Triple, Triple], a: Triple) -> Triple:
    return inner(rows[0], a), inner(rows[1], a), inner(rows[2], a)


@subroutine
def _multiply_edges(cells: ndarray, pose: ndarray, rest_edges: ndarray, products: ndarray) -> None:
    """Fill the zero `products` (C, 3, 3) m^2 with E E0'.

    E has the edges of `cells` (C, K) between nodes at `pose` (P, 3) m, and E0 `rest_edges` (C, K - 1, 3) m.
    """
    for cell in range(len(cells)):
        for edge in range(cells.shape[1] - 1):
            for row in range(3):
                span = pose[cells[cell, edge + 1], row] - pose[cells[cell, 0], row]
                for column in range(3):
                    products[cell, row, column] += span * rest_edges[cell, edge, column]


@subroutine
def _average_onto_nodes(cells: ndarray, shares: ndarray, matrices: ndarray, means: ndarray) -> None:
    """Add the `matrices` (C, 3, 3) of `cells` (C, K) to the nodes' `means` (P, 3, 3), by `shares` (C, K)."""
    for cell in range(len(cells)):
        for corner in range(cells.shape[1]):
            for row in range(3):
                for column in range(3):
                    means[cells[cell, corner], row, column] += (
                        shares[cell, corner] * matrices[cell, row, column]
                    )


@subroutine
def _move_centres(
    nodes: ndarray, weights: ndarray, offsets: ndarray, pose: ndarray, gradients: ndarray, centres: ndarray
) -> None:
    """Fill `centres` (N, 3) m with sum_k b_k (x_k + F_k o).

    Args:
        nodes, weights: (N, K) the corners k of each Gaussian's cell, and its barycentric coordinates b.
        offsets: (N, 3) m, its o.
        pose, gradients: The nodes' positions x (P, 3) m, and deformation gradients F (P, 3, 3).
    """
    for index in range(len(centres)):
        offset, x, y, z = row_of(offsets, index), 0.0, 0.0, 0.0
        for corner in range(nodes.shape[1]):
            node, weight = nodes[index, corner], weights[index, corner]
            moved = _times(_rows(gradients[node]), offset)
            x += weight * (pose[node, 0] + moved[0])
            y += weight * (pose[node, 1] + moved[1])
            z += weight * (pose[node, 2] + moved[2])
        centres[index, 0], centres[index, 1], centres[index, 2] = x, y, z


@subroutine
def _deform_covariances(cells: ndarray, at_rest: ndarray, gradients: ndarray, covariances: ndarray) -> None:
    """Fill `covariances` (N, 3, 3) m^2 with F `at_rest` F', for the `gradients` (C, 3, 3) of `cells` (N,)."""
    for index in range(len(covariances)):
        gradient, rest, out = _rows(gradients[cells[index]]), _rows(at_rest[index]), covariances[index]
        out[0, 0], out[1, 0], out[2, 0] = _times(gradient, _times(rest, gradient[0]))
        out[0, 1], out[1, 1], out[2, 1] = _times(gradient, _times(rest, gradient[1]))
        out[0, 2], out[1, 2], out[2, 2] = _times(gradient, _times(rest, gradient[2]))


multiply_edges = kernel(_multiply_edges)
average_onto_nodes = kernel(_average_onto_nodes)
move_centres = kernel(_move_centres)
deform_covariances = kernel(_deform_covariances)

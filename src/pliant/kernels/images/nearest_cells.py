"""The nearest point of a projected mesh to each of some pixels, for many poses at once."""

from numpy import ndarray

from pliant.kernels.compiling import inlined, kernel, subroutine

# A squared distance or a depth beyond any real one.
_FAR = 1e30


@inlined
def _nearest_on_side(x: float, y: float, start: ndarray, end: ndarray) -> tuple[float, float]:
    """The squared distance from (x, y) to a segment, and how far along it the nearest point lies."""
    dx, dy, px, py = end[0] - start[0], end[1] - start[1], x - start[0], y - start[1]
    share = min(max((px * dx + py * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
    return (px - share * dx) ** 2 + (py - share * dy) ** 2, share


@inlined
def _nearest_on_triangle(
    x: float, y: float, a: ndarray, b: ndarray, c: ndarray
) -> tuple[float, float, float]:
    """The squared distance from (x, y), which is zero inside, and the barycentric weights of `b` and `c`."""
    area = (b[0] - a[0]) * (c[1] - a[1]) - (c[0] - a[0]) * (b[1] - a[1])
    if abs(area) > 1e-9:
        of_b = ((c[0] - x) * (a[1] - y) - (a[0] - x) * (c[1] - y)) / area
        of_c = ((a[0] - x) * (b[1] - y) - (b[0] - x) * (a[1] - y)) / area
        if of_b >= 0 and of_c >= 0 and of_b + of_c <= 1:
            return 0.0, of_b, of_c
    to_ab, along_ab = _nearest_on_side(x, y, a, b)
    to_ac, along_ac = _nearest_on_side(x, y, a, c)
    to_bc, along_bc = _nearest_on_side(x, y, b, c)
    if to_ab <= min(to_ac, to_bc):
        return to_ab, along_ab, 0.0
    return (to_ac, 0.0, along_ac) if to_ac <= to_bc else (to_bc, 1 - along_bc, along_bc)


@subroutine
def _find_nearest_cells(
    nodes: ndarray, cells: ndarray, pixels: ndarray, scores: ndarray, found: ndarray, weights: ndarray
) -> None:
    """For `pixels` (Q, 2), search the triangles `cells` (C, 3) in K poses `nodes` (K, P, 3): x, y and depth.

    Of several triangles that cover a pixel, the frontmost wins. A segment is a triangle that repeats a node.
    The results are `scores` (K, Q, 2), the squared distance and the depth; the triangle `found` (K, Q); and
    its corners' `weights` (K, Q, 3).
    """
    for pose in range(len(nodes)):
        best = scores[pose]
        for query in range(len(pixels)):
            best[query, 0], best[query, 1] = _FAR, _FAR
        for cell in range(len(cells)):
            a, b, c = nodes[pose, cells[cell, 0]], nodes[pose, cells[cell, 1]], nodes[pose, cells[cell, 2]]
            left, right = min(a[0], b[0], c[0]), max(a[0], b[0], c[0])
            top, bottom = min(a[1], b[1], c[1]), max(a[1], b[1], c[1])
            for query in range(len(pixels)):
                x, y = pixels[query, 0], pixels[query, 1]
                if max(left - x, x - right, 0.0) ** 2 + max(top - y, y - bottom, 0.0) ** 2 > best[query, 0]:
                    continue
                square, of_b, of_c = _nearest_on_triangle(x, y, a, b, c)
                depth = a[2] + of_b * (b[2] - a[2]) + of_c * (c[2] - a[2])
                if square < best[query, 0] or (square == best[query, 0] and depth < best[query, 1]):
                    best[query, 0], best[query, 1], found[pose, query] = square, depth, cell
                    own = weights[pose, query]
                    own[0], own[1], own[2] = 1 - of_b - of_c, of_b, of_c


find_nearest_cells = kernel(_find_nearest_cells)

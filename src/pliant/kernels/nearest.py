"""Nearest neighbours in many small clouds at once."""

from numpy import ndarray

from pliant.kernels.compiling import kernel, subroutine

_FAR = 1e30


@subroutine
def _find_nearest(points: ndarray, sites: ndarray, found: ndarray, least: ndarray) -> None:
    """Fill `found` (C, M) with the nearest of `sites` (C, S, 3) to each of `points` (C, 3, M); 0 for NaN.

    `least` (M,) is scratch space. The points are the inner loop, which lets it be vectorised.
    """
    for cloud in range(len(points)):
        x, y, z, own = points[cloud, 0], points[cloud, 1], points[cloud, 2], found[cloud]
        for m in range(len(least)):
            least[m], own[m] = _FAR, 0
        for site in range(sites.shape[1]):
            a, b, c = sites[cloud, site, 0], sites[cloud, site, 1], sites[cloud, site, 2]
            for m in range(len(least)):
                square = (x[m] - a) * (x[m] - a) + (y[m] - b) * (y[m] - b) + (z[m] - c) * (z[m] - c)
                is_nearer = square < least[m]
                least[m], own[m] = square if is_nearer else least[m], site if is_nearer else own[m]


find_nearest = kernel(_find_nearest)

"""A z-buffer rasteriser for triangles, with perspective-correct barycentric weights."""

import math

from numpy import ndarray

from pliant.kernels.compiling import inlined, kernel, subroutine


@inlined
def _where_positive(at_zero: float, slope: float, first: float, last: float) -> tuple[float, float]:
    """The part of `first` to `last` where at_zero + slope x is not negative, with room for rounding."""
    if slope == 0.0:
        return (first, last) if at_zero > -1e-9 else (1.0, 0.0)
    root = min(max(-(at_zero + 1e-9) / slope, -1.0), 1e9)
    return (max(first, root), last) if slope > 0.0 else (first, min(last, root))


@subroutine
def _rasterise(
    pixels: ndarray, depths: ndarray, faces: ndarray, depth: ndarray, face: ndarray, weights: ndarray
) -> None:
    """Draw the `faces` (F, 3) of vertices at `pixels` (V, 2) and `depths` (V,) m over `depth` (H, W) m.

    Where one is nearer, its index goes into `face` (H, W), and its corners' weights into `weights` (H, W, 3).
    A face with a NaN corner is skipped.
    """
    for index in range(len(faces)):
        a, b, c = faces[index, 0], faces[index, 1], faces[index, 2]
        ax, ay, bx, by = pixels[a, 0], pixels[a, 1], pixels[b, 0], pixels[b, 1]
        cx, cy = pixels[c, 0], pixels[c, 1]
        left, right = max(min(ax, bx, cx), 0.0), min(max(ax, bx, cx), depth.shape[1] - 1.0)
        top, bottom = max(min(ay, by, cy), 0.0), min(max(ay, by, cy), depth.shape[0] - 1.0)
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if not (abs(area) > 1e-12 and left <= right and top <= bottom) or math.ceil(left) > right:
            continue
        # Along a row, each weight is linear in x: w = at_zero + slope x.
        scale = 1.0 / area
        slope_a, slope_b = (by - cy) * scale, (cy - ay) * scale
        near_a, near_b, near_c = 1.0 / depths[a], 1.0 / depths[b], 1.0 / depths[c]
        for y in range(math.ceil(top), math.floor(bottom) + 1):
            zero_a, zero_b = (bx * (cy - y) - cx * (by - y)) * scale, (cx * (ay - y) - ax * (cy - y)) * scale
            first, last = _where_positive(zero_a, slope_a, left, right)
            first, last = _where_positive(zero_b, slope_b, first, last)
            first, last = _where_positive(1.0 - zero_a - zero_b, -slope_a - slope_b, first, last)
            for x in range(math.ceil(first), math.floor(last) + 1):
                w_a, w_b = zero_a + slope_a * x, zero_b + slope_b * x
                # In the image it is the inverse of the depth that is linear.
                w_a, w_b, w_c = w_a * near_a, w_b * near_b, (1.0 - w_a - w_b) * near_c
                if (w_a + w_b + w_c) * depth[y, x] > 1.0:
                    z = 1.0 / (w_a + w_b + w_c)
                    depth[y, x], face[y, x] = z, index
                    weights[y, x, 0], weights[y, x, 1], weights[y, x, 2] = w_a * z, w_b * z, w_c * z


rasterise = kernel(_rasterise)

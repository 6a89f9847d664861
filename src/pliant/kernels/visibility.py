"""A z-buffer that keeps only each pixel's nearest triangle, by edge functions on SIMD lanes (Pineda, 1988).

A robot's triangles are a few pixels wide, so the scanlines of `triangles` would spend their time in branches.
Here an image is strips of W pixels along a row, one in each lane, and no pixel branches.
"""

import numpy as np
from numpy import ndarray

from pliant.kernels.algebra import Real, if_positive
from pliant.kernels.compiling import inlined, kernel, subroutine
from pliant.kernels.lanes import WIDTH
from pliant.kernels.springs.tables import set_values, values_of

# Each lane's offset from the first pixel of its strip.
LANE_OFFSETS = np.arange(WIDTH, dtype=np.float32).reshape(1, 1, WIDTH)
# A barycentric weight may be so far below zero, or float32 would leave cracks between neighbours.
_OVERLAP = 1e-6


@inlined
def _least(a: Real, b: Real) -> Real:
    return if_positive(a - b, b, a)


@subroutine
def _draw_nearest(
    pixels: ndarray,
    depths: ndarray,
    faces: ndarray,
    size: tuple,
    offsets: ndarray,
    depth: ndarray,
    face: ndarray,
) -> None:
    """Draw the `faces` (F, 3) of vertices at `pixels` (V, 2) and `depths` (V,) m. One with a NaN is skipped.

    Args:
        size: The image's width and height.
        offsets: `LANE_OFFSETS`.
        depth: (strips, 1, W) m in float32, row after row. A face replaces it where it is nearer.
        face: Like `depth`, a view of int32. There it gets the face's index.
    """
    strips, (lane,) = len(depth) // size[1], values_of(offsets, 0, "r")
    for index in range(len(faces)):
        a, b, c = faces[index, 0], faces[index, 1], faces[index, 2]
        ax, ay, bx, by = pixels[a, 0], pixels[a, 1], pixels[b, 0], pixels[b, 1]
        cx, cy = pixels[c, 0], pixels[c, 1]
        left, right = np.ceil(max(min(ax, bx, cx), 0.0)), min(max(ax, bx, cx), size[0] - 1.0)
        top, bottom = np.ceil(max(min(ay, by, cy), 0.0)), min(max(ay, by, cy), size[1] - 1.0)
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if not ((abs(area) > 1e-12) & (left <= right) & (top <= bottom)):
            continue
        # The weights of a and b at (left, top), and their slopes. Near there, float32 is fine enough.
        scale = 1.0 / area
        a_x, a_y, b_x, b_y = (by - cy) * scale, (cx - bx) * scale, (cy - ay) * scale, (ax - cx) * scale
        a_0, b_0 = a_x * (left - cx) + a_y * (top - cy), b_x * (left - cx) + b_y * (top - cy)
        # In the image it is the inverse of the depth that is linear.
        near_c = 1.0 / depths[c]
        near_a, near_b = 1.0 / depths[a] - near_c, 1.0 / depths[b] - near_c
        bits = np.int32(index).view(np.float32)
        for strip in range(int(left) // WIDTH, int(right) // WIDTH + 1):
            x = lane + (strip * WIDTH - left)
            for y in range(int(top), int(bottom) + 1):
                w_a, w_b = x * a_x + (a_0 + a_y * (y - top)), x * b_x + (b_0 + b_y * (y - top))
                inside = _least(_least(w_a, w_b), 1.0 - w_a - w_b) + _OVERLAP
                place, z = y * strips + strip, 1.0 / (w_a * near_a + w_b * near_b + near_c)
                (old_z,), (old_face,) = values_of(depth, place, "r"), values_of(face, place, "r")
                wins = if_positive(inside, if_positive(z, old_z - z, 0.0), 0.0)
                set_values(depth, place, (if_positive(wins, z, old_z),))
                set_values(face, place, (if_positive(wins, bits, old_face),))


draw_nearest = kernel(_draw_nearest)

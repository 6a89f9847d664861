"""View-dependent colour as real spherical harmonics up to degree 3, in the order and signs of 3DGS files.

    RGB(d) = max(0, 0.5 + sum_k h_k Y_k(d))

d is the unit direction from the camera to the Gaussian, Y_k the basis functions and h_k (3,) the
coefficients.
"""

import math

import torch
from torch import Tensor

# (degree + 1)^2 for degrees 0 to 3.
COEFFICIENT_COUNTS = (1, 4, 9, 16)
# Y_0, the basis function of degree 0.
CONSTANT = 0.5 / math.sqrt(math.pi)
# The coefficient of degree 0 that is just above black.
BLACK = -0.499 / CONSTANT
# 4 pi times the square of each function's normalising factor. Factors of odd order are negative.
_SQUARES = (1, 3, 3, 3, 15, 15, 5 / 4, 15, 15 / 4, 35 / 8, 105, 21 / 8, 7 / 4, 21 / 8, 105 / 4, 35 / 8)
_FACTORS = [(-1) ** index * CONSTANT * math.sqrt(square) for index, square in enumerate(_SQUARES)]


def basis(directions: Tensor, count: int) -> Tensor:
    """(..., count) the first `count` basis functions at unit `directions` (..., 3)."""
    x, y, z = directions.movedim(-1, 0).contiguous()
    terms = [torch.ones_like(x), y, z, x]
    if count > 4:
        xx, yy, zz, xy = x * x, y * y, z * z, x * y
        terms += [xy, y * z, 3 * zz - 1, x * z, xx - yy]
    if count > 9:
        ring = 5 * zz - 1
        terms += [
            y * (3 * xx - yy),
            xy * z,
            y * ring,
            z * (ring - 2),
            x * ring,
            z * terms[8],
            x * (xx - 3 * yy),
        ]
    return torch.stack(terms[:count]).movedim(0, -1) * directions.new_tensor(_FACTORS[:count])


def shade(harmonics: Tensor, offsets: Tensor) -> Tensor:
    """(N, 3) RGB from `harmonics` (N, K, 3), for Gaussians at `offsets` (N, 3) m from the camera."""
    if harmonics.shape[1] == 1:
        return (0.5 + CONSTANT * harmonics[:, 0]).relu()
    weights = basis(torch.nn.functional.normalize(offsets, dim=-1), harmonics.shape[1])
    return (0.5 + (weights[:, None] @ harmonics)[:, 0]).relu()


def from_colors(colors: Tensor) -> Tensor:
    """(N, 1, 3) the coefficients of degree 0 that give RGB `colors` (N, 3), from 0 to 1."""
    return (colors[:, None] - 0.5) / CONSTANT


def turned(harmonics: Tensor, rotations: Tensor) -> Tensor:
    """Rotate `harmonics` (N, K, 3) by the matrices `rotations` (N, 3, 3).

    The result h' solves sum_k h'_k Y_k(d) = sum_k h_k Y_k(R' d) by least squares, at 2 K directions d on a
    Fibonacci sphere.
    """
    # The solution is exact, since a rotation keeps each degree.
    count = harmonics.shape[1]
    index = torch.arange(2 * count, dtype=harmonics.dtype, device=harmonics.device)
    z, angle = (2 * index + 1) / len(index) - 1, index * math.pi * (3 - math.sqrt(5))
    directions = torch.stack([(1 - z * z).sqrt() * angle.cos(), (1 - z * z).sqrt() * angle.sin(), z], -1)
    return torch.linalg.pinv(basis(directions, count)) @ (basis(directions @ rotations, count) @ harmonics)

"""Moves P particles towards their rest distances from J keys, by weights that a network gives.

Each key is one of the particles, or a fixed point. With d_ij the distance from particle i to the key at k_j,
and two rest lengths a_ij and b_ij, a Jacobi iteration with heavy-ball momentum is

    e_ij = w0_ij max(d_ij - a_ij, 0) + w1_ij min(d_ij - a_ij, 0)
         + w2_ij max(d_ij - b_ij, 0) + w3_ij min(d_ij - b_ij, 0)
    x_i <- x_i + gain_i sum_j e_ij (k_j - x_i) / d_ij + MOMENTUM (x_i - x_i,before),

after which no particle is below its floor.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pliant.kernels.distances.jacobi import MOMENTUM, SOFTENING, iterate, iterate_adjoint


def projected(
    points: Tensor,
    keys: Tensor,
    rest: Tensor,
    weights: Tensor,
    gains: Tensor,
    floors: Tensor,
    iterations: int,
) -> Tensor:
    """(B, P, 3) m, the particles after so many `iterations`. `gains` and `floors` get no gradient.

    Args:
        points: (B, N, 3) m, the particles and then the fixed points.
        keys: (B, J) indices into those.
        rest: (B, P, 2, J) m, a and b.
        weights: (B, P, 4, J), whose sum for one particle is at most one.
        gains: (B, P) from 0 to 1 + MOMENTUM.
        floors: (B, P) m.
        iterations: At least one.
    """
    solve = _Compiled.apply if points.is_cpu else reference
    return solve(points, keys, rest, weights, gains.detach(), floors.detach(), iterations)


def reference(
    points: Tensor,
    keys: Tensor,
    rest: Tensor,
    weights: Tensor,
    gains: Tensor,
    floors: Tensor,
    iterations: int,
) -> Tensor:
    """As `projected`, on any device."""
    (now, fixed), rows = points.tensor_split([gains.shape[1]], 1), torch.arange(len(keys), device=keys.device)
    before, (longer, shorter) = now, weights.unflatten(2, (2, 2)).unbind(3)
    for _ in range(iterations):
        spans = torch.cat([now, fixed], 1)[rows[:, None], keys][:, None] - now[:, :, None]
        distances = (spans.square().sum(-1) + SOFTENING).sqrt()
        excess = distances[:, :, None] - rest
        strains = (excess * longer.where(excess > 0, shorter)).sum(2) / distances
        after = now + gains[..., None] * (strains[..., None] * spans).sum(2) + MOMENTUM * (now - before)
        heights = after[..., 2].where(after[..., 2] > floors, floors)
        before, now = now, torch.cat([after[..., :2], heights[..., None]], -1)
    return now


class _Compiled(torch.autograd.Function):
    """The kernels as a PyTorch function."""

    @staticmethod
    def forward(context: Any, points: Tensor, *others: Any) -> Tensor:
        *tensors, iterations = others
        keys, *arrays = (tensor.detach().contiguous().numpy() for tensor in tensors)
        tapes = points.detach().numpy()[:, None].repeat(iterations + 1, 1)
        context.arguments = tapes, keys, *arrays, np.empty((3, keys.shape[1]), tapes.dtype)
        iterate(*context.arguments)
        return torch.from_numpy(tapes[:, -1, : arrays[0].shape[1]].copy())

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_particles: Tensor) -> tuple[Tensor | None, ...]:
        tapes, _, rest, weights, *_, at_keys = context.arguments
        d_tapes, d_rest, d_weights = map(np.zeros_like, (tapes, rest, weights))
        by_key = np.empty((5, at_keys.shape[1]), tapes.dtype)
        count = d_particles.shape[1]
        d_tapes[:, -1, :count] = d_particles.numpy()
        iterate_adjoint(*context.arguments, by_key, d_tapes, d_rest, d_weights)
        d_points = np.concatenate([d_tapes[:, 0, :count], d_tapes[:, :, count:].sum(1)], 1)
        return (
            torch.from_numpy(d_points),
            None,
            torch.from_numpy(d_rest),
            torch.from_numpy(d_weights),
            None,
            None,
            None,
        )

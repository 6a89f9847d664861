"""Moves chambers through their bodies, with gradients.

A chamber's walls are part of the mesh, so moving it by s changes the rest shape: X + sum_c share_c s_c. A
share is one on the chamber's walls, zero on every other surface, bone and pin, and harmonic between them.

The gradient is semi-analytic, as is usual in shape optimisation. With a step's adjoint z and its residual r,
dl/ds = -z . dr/ds, and dr/ds is a finite difference between meshes at the solution that was already found.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch import Tensor
from torch.autograd.function import once_differentiable

from pliant.errors import InputError
from pliant.geometry.graphs import adjacency, unique_edges
from pliant.geometry.measures import signed_measures
from pliant.solvers.projective.assembly import FLESH, Assembly
from pliant.solvers.projective.elements import elements_of

# A tetrahedron must keep this share of its volume.
_LEAST_VOLUME = 0.05


@lru_cache(maxsize=8)
def shift_shares(assembly: Assembly) -> np.ndarray:
    """(N, C) how much of each chamber's shift each node takes."""
    count, tets = len(assembly.rest), assembly.tetrahedra
    shares = np.zeros((count, len(assembly.by_volume)))
    if not shares.size:
        return shares
    shares[assembly.walls, assembly.wall_chambers[:, None]] = 1
    stays = (assembly.links != FLESH) | (shares.sum(1) > 1)
    stays[elements_of(assembly).wet_faces] = True
    shares[stays] = 0
    if len(free := np.flatnonzero(~stays & ~shares.any(1))):
        links = adjacency(count, unique_edges(tets))
        laplacian = (sparse.diags_array(links.sum(1)) - links).tocsr()[free]
        shares[free] = spsolve(laplacian[:, free], -(laplacian @ shares)).reshape(len(free), -1)
    return shares


def largest_shifts(assembly: Assembly) -> np.ndarray:
    """(3,) m along each axis. With all chambers within these, no tetrahedron loses over 90% of its volume."""
    tets, shares = assembly.tetrahedra, shift_shares(assembly)
    edges = assembly.rest[tets[:, 1:]] - assembly.rest[tets[:, :1]]
    slopes = np.abs(np.linalg.solve(edges, shares[tets[:, 1:]] - shares[tets[:, :1]])).sum(2)
    return 0.3 / slopes.max(0, initial=1 / np.ptp(assembly.rest))


def with_shifted_chambers(assembly: Assembly, shifts: np.ndarray) -> Assembly:
    """The `assembly` with its chambers moved by `shifts` (C, 3) m."""
    if not shifts.any():
        return assembly
    rest, tets = assembly.rest + shift_shares(assembly) @ shifts, assembly.tetrahedra
    if (signed_measures(rest, tets) < _LEAST_VOLUME * signed_measures(assembly.rest, tets)).any():
        raise InputError("`chamber_shifts` takes a chamber through its wall. Move it less, or in the scene.")
    return replace(assembly, rest=rest)


def with_shift_gradient(load: Tensor, shifts: Tensor, slopes: Callable[[], np.ndarray]) -> Tensor:
    """A step's `load` (R, 3) N, whose gradient is the adjoint z, so that `shifts` (C, 3) get theirs from it.

    `slopes` gives dr/ds (3 C, R, 3) N/m. It is called in the backward pass.
    """
    return _ShiftGradient.apply(slopes, load, shifts)


class _ShiftGradient(torch.autograd.Function):
    """Leaves the load as it is, and reads the adjoint on its way back."""

    @staticmethod
    def forward(ctx: Any, slopes: Callable[[], np.ndarray], load: Tensor, shifts: Tensor) -> Tensor:
        ctx.slopes = slopes
        return load.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, adjoint: Tensor) -> tuple[Tensor | None, ...]:
        return None, adjoint, -torch.tensordot(torch.from_numpy(ctx.slopes()), adjoint, 2).view(-1, 3)

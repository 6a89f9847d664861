"""The compiled rollouts behind `torch.autograd`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pliant.kernels.elements import Elements
from pliant.kernels.layout import KernelPath
from pliant.kernels.runner import Rollouts
from pliant.kernels.topology import Topology

_drops_chaotic = ContextVar("drops_chaotic", default=False)


@contextmanager
def without_chaotic_gradients() -> Iterator[None]:
    """Rollouts that start in here give no gradient if theirs would swamp the rest of the batch's."""
    token = _drops_chaotic.set(True)
    try:
        yield
    finally:
        _drops_chaotic.reset(token)


class _Rollout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rollouts: Rollouts, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        context.rollouts, context.drops_chaotic = rollouts, _drops_chaotic.get()
        return _tensors(*rollouts.forward(keep=True))

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_path: Tensor, d_last: Tensor) -> tuple[Tensor | None, ...]:
        gradients = context.rollouts.backward(
            d_path.numpy(), d_last.numpy(), drop_chaotic=context.drops_chaotic
        )
        return None, *map(torch.from_numpy, gradients)


def _tensors(path: np.ndarray, last: np.ndarray) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(path), torch.from_numpy(last)


def rollout(
    start: Tensor,
    topology: Topology,
    values: Elements,
    *,
    steps: int,
    substeps: int,
    dt: float,
    path: KernelPath | None = None,
    skins: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The nodes' path and the last state, with gradients to `start`, `values` and `skins`. See `Rollouts`."""
    first, *arrays = (tensor.numpy(force=True) for tensor in (start, *values))
    plain_skins = None if skins is None else skins.numpy(force=True)
    rollouts = Rollouts(
        first,
        topology,
        Elements(*arrays),
        steps=steps,
        substeps=substeps,
        dt=dt,
        path=path,
        skins=plain_skins,
    )
    inputs = (start, *values) if skins is None else (start, *values, skins)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return _Rollout.apply(rollouts, *inputs)
    return _tensors(*rollouts.forward())

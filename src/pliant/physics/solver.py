"""The compiled rollouts behind `torch.autograd`."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pliant.kernels.elements import Elements
from pliant.kernels.layout import KernelPath
from pliant.kernels.runner import Rollouts


class _Rollout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rollouts: Rollouts, *inputs: Tensor) -> Tensor:
        context.rollouts = rollouts
        return torch.from_numpy(rollouts.forward(keep=True))

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
        d_start, d_values = context.rollouts.backward(d_result.numpy())
        return None, *map(torch.from_numpy, (d_start, *d_values))


def rollout(
    start: Tensor,
    rows: Elements,
    values: Elements,
    *,
    steps: int,
    substeps: int,
    dt: float,
    path: KernelPath | None = None,
) -> Tensor:
    """States (B, steps, 2, R, 4), with gradients to `start` and `values`. `Rollouts` gives the shapes."""
    arrays = Elements(*(kind.detach().numpy() for kind in values))
    rollouts = Rollouts(
        start.detach().numpy(), rows, arrays, steps=steps, substeps=substeps, dt=dt, path=path
    )
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (start, *values)):
        return _Rollout.apply(rollouts, start, *values)
    return torch.from_numpy(rollouts.forward())

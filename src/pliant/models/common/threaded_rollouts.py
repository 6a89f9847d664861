"""Runs the rollouts of a batch on all cores, for a solver that takes one at a time.

Its kernels release the GIL, so threads are enough. PyTorch would run the whole backward pass on one thread,
so each rollout keeps a graph of its own, and those are differentiated in parallel too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pliant.kernels.compiling import in_parallel, thread_count
from pliant.models.batch import Batched, Record, joined


def each_rollout(
    run: Callable[[int, Any], Record], batch: Batched, count: int, parameters: Sequence[Tensor]
) -> Record:
    """The joined results of `run` on each index and a batch of that one of the `count` rollouts.

    Gradients reach the tensors of the `batch`, and the `parameters`, which are all others that `run` uses.
    """
    if count == 1 or thread_count() == 1:
        return joined([run(index, batch.select([index])) for index in range(count)])
    needs_graphs, inputs = torch.is_grad_enabled(), _tensors_of(batch)
    leaves = [each.detach().requires_grad_(each.requires_grad) for each in inputs]
    detached = _with_tensors(batch, leaves)

    def work(index: int) -> Record:
        # Each thread has its own mode.
        with torch.set_grad_enabled(needs_graphs):
            return run(index, detached.select([index]))

    results = in_parallel(work, range(count))
    if not needs_graphs:
        return joined(results)
    graphs = list(map(_tensors_of, results)), [*leaves, *parameters]
    return _with_tensors(results[0], _Joined.apply(graphs, *inputs, *parameters))


def _tensors_of(record: Batched) -> list[Tensor]:
    found: list[Tensor] = []

    def collect(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    record.map(collect)
    return found


def _with_tensors(record: Record, tensors: Sequence[Tensor]) -> Record:
    """The inverse of `_tensors_of`."""
    remaining = iter(tensors)
    return record.map(lambda _: next(remaining))


class _Joined(torch.autograd.Function):
    """Joins the `graphs`: each rollout's results, and the leaves that stand for the `inputs` there."""

    @staticmethod
    def forward(
        ctx: Any, graphs: tuple[list[list[Tensor]], list[Tensor]], *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.results, ctx.leaves = graphs
        ctx.set_materialize_grads(False)
        columns = list(zip(*ctx.results, strict=True))
        outputs = tuple(map(torch.cat, columns))
        ctx.mark_non_differentiable(
            *(
                output
                for output, column in zip(outputs, columns, strict=True)
                if not any(each.requires_grad for each in column)
            )
        )
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = [leaf for leaf in ctx.leaves if leaf.requires_grad]

        def differentiate(index: int) -> Sequence[Tensor | None]:
            pairs = [
                (result, gradient[index : index + 1])
                for result, gradient in zip(ctx.results[index], gradients, strict=True)
                if result.requires_grad and gradient is not None
            ]
            if not pairs:
                return [None] * len(wanted)
            results, seeds = zip(*pairs, strict=True)
            return torch.autograd.grad(results, wanted, seeds, allow_unused=True)

        columns = zip(*in_parallel(differentiate, range(len(ctx.results))), strict=True)
        found = ([each for each in column if each is not None] for column in columns)
        sums = (torch.stack(parts).sum(0) if parts else None for parts in found)
        return None, *(next(sums) if leaf.requires_grad else None for leaf in ctx.leaves)

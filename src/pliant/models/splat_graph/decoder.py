"""The recurrent decoder: rounds of equivariant messages, which turn the network's outputs into positions.

As in an E(n)-equivariant graph network (Satorras et al., ICML 2021), a message is a scalar function of an
edge's length d, times its direction n. Here that function is four rectified units, whose gains w and knots
a and b the network gives anew for each edge in each step. A fifth gain shares the other end's departure from
its free prediction y. From x = y, each round is

    m = [w0 max(d - a, 0) + w1 min(d - a, 0) + w2 max(d - b, 0) + w3 min(d - b, 0)] n
        + w4 [(x_j - y_j) - (x - y)]
    x <- x + sum_edges m + anchor (y - x) + momentum (x - x_before) - sink z         messages
    x <- x + sum_pushers gain max(reach - distance, 0) normal                        pushers
    x <- x_start + s |s| / (|s| + friction depth),  at the floor's height             table
    x <- x + hold (target - x)                                                       grasp

The table acts on a node at some `depth` under its floor, and s is its horizontal move since the step began.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from pliant.geometry.neighbour_lists import at_neighbours
from pliant.kernels.messages.rounds import rounds, rounds_adjoint
from pliant.models.common.vectors import length


class NodeTerms(NamedTuple):
    """In the order of the kernel's columns: six of (B, n, 1), and `start` and `target` (B, n, 3) m."""

    momentum: Tensor
    anchor: Tensor
    sink: Tensor
    friction: Tensor
    hold: Tensor
    floor: Tensor
    start: Tensor
    target: Tensor


class DecoderInputs(NamedTuple):
    """For n nodes with E edges each, G pushers and R rounds.

    Attributes:
        free: (B, n, 3) m, y.
        neighbours: (B, n, E) indices.
        edges: (B, n, E, 7) w0 to w4, a and b. A node's gains and its anchor must sum to less than two.
        nodes: The other symbols of each node.
        contacts: (B, n, G, 2) each pusher's gain and reach.
        pushers: (B, R, G, 3) m, their centres in each round.
    """

    free: Tensor
    neighbours: Tensor
    edges: Tensor
    nodes: NodeTerms
    contacts: Tensor
    pushers: Tensor


def decoded(inputs: DecoderInputs) -> Tensor:
    """(B, n, 3) m, the nodes after the last round."""
    if not inputs.free.is_cpu:
        return reference(inputs)
    free, neighbours, edges, nodes, contacts, pushers = inputs
    return _CompiledRounds.apply(free, neighbours, edges, torch.cat(nodes, -1), contacts, pushers)


def reference(inputs: DecoderInputs) -> Tensor:
    """As `decoded`, on any device."""
    free, neighbours, edges, nodes, contacts, pushers = inputs
    beyond, short, smoothing, knots = edges[..., 0:4:2], edges[..., 1:4:2], edges[..., 4:5], edges[..., 5:]
    free_spans = at_neighbours(free, neighbours) - free[:, :, None]
    before = now = free
    for centres in pushers.unbind(1):
        spans = at_neighbours(now, neighbours) - now[:, :, None]
        excess = (lengths := length(spans)) - knots
        messages = (excess * beyond.where(excess > 0, short)).sum(-1, keepdim=True) * spans / lengths
        messages = messages + smoothing * (spans - free_spans)
        moved = now + messages.sum(2) + nodes.anchor * (free - now) + nodes.momentum * (now - before)
        moved = moved - pad(nodes.sink, (2, 0))

        offsets = moved[:, :, None] - centres[:, None]
        depths = (contacts[..., 1:] - (distances := length(offsets))).relu()
        pushed = moved + (contacts[..., :1] * depths * offsets / distances).sum(2)

        slip, depth = (pushed - nodes.start)[..., :2], (nodes.floor - pushed[..., 2:]).relu()
        slip = slip * length(slip) / (length(slip) + nodes.friction * depth)
        lying = torch.cat([nodes.start[..., :2] + slip, pushed[..., 2:] + depth], -1)
        before, now = now, lying.lerp(nodes.target, nodes.hold)
    return now


class _CompiledRounds(torch.autograd.Function):
    """The kernels as a PyTorch function."""

    @staticmethod
    def forward(context: Any, free: Tensor, *others: Tensor) -> Tensor:
        arrays = [tensor.detach().contiguous().numpy() for tensor in others]
        tapes = free.detach().numpy()[:, None].repeat(arrays[-1].shape[1] + 1, 1)
        context.arguments = tapes, np.empty_like(tapes[:, 1:]), *arrays
        for sample in zip(*context.arguments, strict=True):
            rounds(*sample)
        return torch.from_numpy(tapes[:, -1].copy())

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_nodes: Tensor) -> tuple[Tensor | None, ...]:
        tapes, _, _, *others = context.arguments
        d_tapes, *d_others = map(np.zeros_like, (tapes, *others))
        d_tapes[:, -1] = d_nodes.numpy()
        for sample in zip(*context.arguments, d_tapes, *d_others, strict=True):
            rounds_adjoint(*sample)
        return torch.from_numpy(d_tapes[:, 0]), None, *map(torch.from_numpy, d_others)

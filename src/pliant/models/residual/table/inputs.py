"""The network's inputs in each step of a backbone's rollout. The scene's place and heading change none."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.models.batch import Actions, Batched
from pliant.models.common.vectors import perpendicular
from pliant.models.residual.base import size_of
from pliant.models.springs import Springs, SpringState
from pliant.solvers.springs.system import NO_FLOOR

FEATURES, BASES = 27, 6
# Of the object's size per second, the speed of unhurried handling.
_TYPICAL_SPEED = 0.3
# The most nodes that are looked at as other layers, so that the cost stays linear in their number.
_MAX_LAYER_NODES = 80
# Metres from the origin, the tool of a scene that has none.
_FAR = 1e3


@dataclass(frozen=True)
class SlideInputs(Batched):
    """For T steps of P nodes. Each node has a move m, and is at r from its nearest tool, which moves by p.

    A tool is a gripper or a driven point. Its p fades to zero as it leaves the object.

    Attributes:
        features: (B, T, P, FEATURES).
        bases: (B, T, P, BASES, 3) m, all horizontal: m, p, the mean m, the object's turn about the tool, the
            turn that dragging it by the tool would cause, and |m| away from the tool.
        at_tools: (B, T, 1, P) takes the mean over the nodes near the tools.
    """

    features: Tensor
    bases: Tensor
    at_tools: Tensor

    @classmethod
    def of(cls, backbone: Springs, start: SpringState, path: Tensor, actions: Actions, dt: float) -> Self:
        """For a `path` (B, T + 1, P, 3) m from the `start`, with `actions` at its times, `dt` s apart."""
        spacing, size = backbone.constants.spacing, size_of(backbone)
        nodes, moves = path[:, :-1], path.diff(dim=1)
        arms, lead, gaps, acting, closed = _nearest_tools(nodes, start, actions, spacing, size)
        centre, step = nodes.mean(2, keepdim=True), _TYPICAL_SPEED * size * dt
        lever, sideways = centre - nodes + arms, perpendicular(arms)
        turn = _dot(sideways, moves - lead).sum(2, keepdim=True) / (
            _dot(sideways, sideways).sum(2, keepdim=True) + 1e-9
        )
        bases = (
            moves,
            lead,
            moves.mean(2, keepdim=True).expand_as(moves),
            turn * sideways,
            _dot(perpendicular(lever), lead) * sideways * (3 / size) ** 2,
            _length(moves) * arms / (_length(arms) + spacing),
        )
        x, y, z = torch.stack(
            [moves / step, lead / step, *(each * (3 / size) for each in (arms, nodes - centre, lever))]
        ).unbind(-1)
        first, second = torch.triu_indices(len(x), len(x))
        invariants = torch.cat([x[first] * x[second] + y[first] * y[second], z]).asinh().movedim(0, -1)
        reference = path.new_tensor(backbone.structure.reference)
        scalars = (
            ((nodes[..., 2:] - start.ground[:, None, None, None]) * (6 / size)).clamp(max=3),
            (-gaps).exp(),
            acting,
            closed,
            (_length(reference - reference.mean(0)) * (3 / size)).expand_as(gaps),
            _layers(nodes.detach(), reference, spacing),
        )
        horizontal = (
            torch.stack(bases, 3) * path.new_tensor([1, 1, 0]) * _freedom(nodes, start, actions, spacing)
        )
        return cls(torch.cat([invariants, *scalars], -1), horizontal, (-gaps).softmax(2).mT)


def _nearest_tools(
    nodes: Tensor, start: SpringState, actions: Actions, spacing: float, size: float
) -> list[Tensor]:
    """For `nodes` (B, T, P, 3) m: r and p in metres, the gap in spacings, `acting`, and whether it is closed.

    acting = exp(-the tool's smallest gap from any node), which is the factor by which p fades. r is at most
    twice the object's `size`, and zero where there is no tool.
    """
    others = len(actions.driven) + 1
    tools = pad(torch.cat([actions.gripper_position, actions.driven_position], 2), (0, 0, 0, 1), value=_FAR)
    closed = pad(actions.gripper_closed[:, :-1].to(nodes), (0, others), value=1.0)[:, :, None, :, None]
    radii = pad(start.surroundings.gripper_radius.nan_to_num(), (0, others))[:, None, None, :, None]
    arms = nodes[:, :, :, None] - tools[:, :-1, None]
    gaps = (_length(arms) - radii).relu() / spacing
    nearest, gaps = gaps.argmin(3, keepdim=True), gaps.clamp(max=20)
    acting = (-gaps.amin(2, keepdim=True)).exp()
    of_tools = (
        arms * (2 * size / _length(arms)).clamp(max=1) * (_length(arms) < _FAR / 2),
        acting * tools.diff(dim=1)[:, :, None],
        gaps,
        acting,
        closed,
    )
    return [each.expand(*gaps.shape[:4], -1).take_along_dim(nearest, 3)[:, :, :, 0] for each in of_tools]


def _freedom(nodes: Tensor, start: SpringState, actions: Actions, spacing: float) -> Tensor:
    """A factor on the bases: zero with no table, and at a driven point, which must go where it is told."""
    on_table = (start.ground > NO_FLOOR).to(nodes)[:, None, None, None, None]
    if not actions.driven:
        return on_table
    gaps = _length(nodes[:, :, :, None] - nodes[:, :, None, list(actions.driven)]).amin(3, keepdim=True)
    return on_table * (gaps / (3 * spacing)).clamp(max=1)


def _layers(nodes: Tensor, reference: Tensor, spacing: float) -> Tensor:
    """(B, T, P, 2) from 0 to 1, how near a part is that is far away at rest: above each node, and below."""
    stride = -(-len(reference) // _MAX_LAYER_NODES)
    nodes, reach = nodes - nodes[:, :, :1], spacing * stride**0.5
    is_far = torch.cdist(reference, reference[::stride]) > 2.5 * reach
    nearness = (1 - torch.cdist(nodes, nodes[:, :, ::stride]) / reach).relu() * is_far
    # Blended over a tenth of the reach, so that parts which lie side by side count as half of each.
    above = ((nodes[:, :, None, ::stride, 2] - nodes[..., 2:]) * (10 / reach) + 0.5).clamp(0, 1) * nearness
    return torch.stack([above.amax(3), (nearness - above).amax(3)], -1)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)


def _length(vectors: Tensor) -> Tensor:
    return (_dot(vectors, vectors) + 1e-14).sqrt()

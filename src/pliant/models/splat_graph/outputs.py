"""What the network's outputs mean: each is bounded, and becomes a gain or a knot of the decoder.

With the sigmoid s, a cluster at x that would go on by the move m has the free prediction

    y = x + rolled + lerp(s(keep) m, inherited move, s(follow)) + g dt^2 s(force) f,

where f is its force in weights. Friction acts only on the move beyond `rolled`. One softmax shares a fixed
sum among the gains of its edges, its anchor and idling. An edge's first knot is its geodesic. Its second lies
between its chord at rest and its present length, so that the network can let a shape creep.
"""

import torch
from torch import Tensor

from pliant.geometry.neighbour_lists import at_neighbours
from pliant.models.common.vectors import length
from pliant.models.splat_graph.decoder import DecoderInputs, NodeTerms
from pliant.models.splat_graph.features import LevelStep
from pliant.models.splat_graph.network import NodeOutputs

# The decoder's rounds, and the share of them in which a pusher travels, so that it cannot tunnel.
_ROUNDS, _TRAVEL_SHARE = 20, 0.6
# The sum of a cluster's gains, and the bound on its momentum. With more, the rounds could oscillate.
_GAIN, _MAX_MOMENTUM = 1.2, 0.85
# A typical `sink`, as a share of g dt^2, which the rounds and their momentum add up to about that. It cannot
# reach zero, or early training would switch gravity off for good, and friction with it.
_SINK = 1 / 80
# In spacings: the most that a centre keeps from a pusher, and how far one that starts inside is expelled.
_MAX_MARGIN, _EXPULSION = 1.5, 0.1


def decoder_inputs(step: LevelStep, out: NodeOutputs, of_edges: Tensor) -> DecoderInputs:
    """From the outputs of the nodes, and those of the edges (B, n, E, 6): five logits, and the creep's."""
    level, clusters, edges, grippers, fall = step
    centres, start = clusters.centres, clusters.centres + clusters.rolled
    # Full momentum must be within reach of a finite logit.
    keep = 1.05 * torch.cat([out.keep_across, out.keep_across, out.keep_vertical], -1).sigmoid()
    force = out.force.sigmoid() * clusters.force
    free = start + (keep * clusters.moves).lerp(clusters.inherited, out.follow.sigmoid()) + fall * force

    logits = of_edges[..., :5] + (edges.on_edges(edges.activity, 1.0)[..., None] + 1e-9).log()
    gains = _GAIN * torch.cat([logits.flatten(2), out.anchor, out.idle], -1).softmax(-1)
    lengths = length(at_neighbours(centres, edges.neighbours) - centres[:, :, None])
    knots = edges.geodesics, edges.chords.lerp(lengths, of_edges[..., 5:].sigmoid())

    held, target = clusters.holds.sum(-1, keepdim=True).clamp(max=1), centres + clusters.held_moves
    nodes = NodeTerms(
        momentum=_MAX_MOMENTUM * out.momentum.sigmoid(),
        anchor=gains[..., -2:-1],
        sink=fall * _SINK * _factor(out.sink, 2),
        friction=0.5 * _factor(out.friction, 3),
        # A power leaves a full hold as it is.
        hold=(held > 0) * held.clamp(min=1e-9) ** _factor(out.sharpness, 2),
        floor=clusters.floors,
        start=start,
        target=torch.cat([target[..., :2], target[..., 2:].maximum(clusters.floors)], -1),
    )

    distances = length(centres[:, :, None] - grippers.before[:, None])[..., 0]
    reach = grippers.radius[:, None] + _MAX_MARGIN * level.spacing * out.margin.sigmoid()
    contacts = (
        out.push.sigmoid() * (1 - edges.holding[:, None]),
        reach.minimum(distances + _EXPULSION * level.spacing),
    )
    travelled = (torch.arange(1, _ROUNDS + 1).to(fall) / (_TRAVEL_SHARE * _ROUNDS)).clamp(max=1)
    return DecoderInputs(
        free,
        edges.neighbours,
        torch.cat([gains[..., :-2].view_as(logits), *knots], -1),
        nodes,
        torch.stack(contacts, -1),
        grippers.before[:, None].lerp(grippers.after[:, None], travelled[:, None, None]),
    )


def _factor(output: Tensor, bound: float) -> Tensor:
    """exp(output), kept between exp(-bound) and exp(bound)."""
    return (bound * (output / bound).tanh()).exp()

"""The graph network that the coarse and the fine level share: encode, pass messages, and give gains."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pliant.geometry.neighbour_lists import at_neighbours
from pliant.models.common.material_code import MATERIAL_WIDTH
from pliant.models.splat_graph.features import EDGE_INPUTS, LOG_LENGTH_INPUT, NODE_INPUTS, Edges
from pliant.models.splat_graph.forces import ROBOT_CODE_WIDTH

# Small enough to train on a CPU. The decoder's rounds, not more blocks, carry a pull across the object.
NODE_WIDTH, _EDGE_WIDTH, _BLOCKS = 64, 16, 2


class NodeOutputs(NamedTuple):
    """What the network gives each cluster, (B, n, 1) each. `outputs.py` says how they act."""

    keep_across: Tensor
    keep_vertical: Tensor
    follow: Tensor
    sink: Tensor
    force: Tensor
    anchor: Tensor
    idle: Tensor
    momentum: Tensor
    friction: Tensor
    sharpness: Tensor
    push: Tensor
    margin: Tensor
    roll: Tensor


# Where pretraining starts from: a slow object that keeps its lengths.
_FIRST_NODE_OUTPUTS = NodeOutputs(*torch.tensor([-1.0, -1, -1, 0, -2, -1, -2, 0.5, 0, 0, 2, -1.5, 0]))
_FIRST_EDGE_OUTPUTS = (0.0, -3.0, -2.0, -2.0, -3.0, -2.0)


class _MessagePassing(nn.Module):
    """One residual block on node codes h and edge codes e. With n = LayerNorm(h):

    e_ij += silu(W e_ij + A n_i + B n_j),    h_i += MLP(n_i, mean of its fixed e_ij, sum of its grippers').
    """

    def __init__(self, *, updates_nodes: bool = True) -> None:
        super().__init__()
        self.norm, self.ends = nn.LayerNorm(NODE_WIDTH), nn.Linear(NODE_WIDTH, 2 * _EDGE_WIDTH)
        self.edge = nn.Linear(_EDGE_WIDTH, _EDGE_WIDTH, bias=False)
        self.node = _mlp(NODE_WIDTH + 2 * _EDGE_WIDTH, 2 * NODE_WIDTH, NODE_WIDTH) if updates_nodes else None

    def forward(
        self, nodes: Tensor, codes: Tensor, neighbours: Tensor, pooling: Tensor
    ) -> tuple[Tensor, Tensor]:
        normalised = self.norm(nodes)
        receiver, sender = self.ends(normalised).chunk(2, -1)
        codes = codes + silu(self.edge(codes) + receiver[:, :, None] + at_neighbours(sender, neighbours))
        if self.node:
            pooled = (codes.flatten(2) @ pooling).to(normalised)
            nodes = nodes + self.node(torch.cat([normalised, pooled], -1))
        return nodes, codes


class GraphNetwork(nn.Module):
    """From one level's features to the outputs of its nodes and edges.

    Attributes:
        levels: (2, NODE_WIDTH) added to the codes of the coarse and of the fine clusters.
    """

    def __init__(self) -> None:
        super().__init__()
        self.nodes = _mlp(NODE_INPUTS + ROBOT_CODE_WIDTH + MATERIAL_WIDTH, NODE_WIDTH, NODE_WIDTH)
        self.edges = nn.Linear(EDGE_INPUTS, _EDGE_WIDTH)
        self.levels = nn.Parameter(0.3 * torch.randn(2, NODE_WIDTH))
        self.from_parents = nn.Linear(NODE_WIDTH, NODE_WIDTH, bias=False)
        self.blocks = nn.ModuleList(
            _MessagePassing(updates_nodes=each < _BLOCKS) for each in range(_BLOCKS + 1)
        )
        self.norm = nn.LayerNorm(NODE_WIDTH)
        self.node_head = nn.Linear(NODE_WIDTH, len(NodeOutputs._fields))
        self.edge_head = nn.Linear(_EDGE_WIDTH, len(_FIRST_EDGE_OUTPUTS))
        for head, biases in ((self.node_head, _FIRST_NODE_OUTPUTS), (self.edge_head, _FIRST_EDGE_OUTPUTS)):
            head.weight.data.mul_(0.1)
            head.bias.data = torch.tensor(biases)
        # The first channel carries an edge's log length, so that the gains but the first fall with it.
        self.edges.weight.data[0, LOG_LENGTH_INPUT], self.edge_head.weight.data[1:-1, 0] = 1.0, -2.0

    def forward(
        self, of_nodes: Tensor, of_edges: Tensor, edges: Edges, parents: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The codes (B, n, NODE_WIDTH), the `NodeOutputs` (B, n, 13) and the edges' outputs (B, n, E, 6).

        The fine level also gets the codes of its `parents` (B, n, NODE_WIDTH).
        """
        nodes = self.nodes(of_nodes) + (
            self.levels[0] if parents is None else self.levels[1] + self.from_parents(parents)
        )
        codes, fixed = self.edges(of_edges), edges.on_edges(0 * edges.activity, 1.0)
        weights = torch.cat([fixed / fixed.sum(-1, keepdim=True), edges.on_edges(edges.activity)], 1).mT
        # As one matrix (B, E width, 2 width), since a product is far faster than a sum over a middle axis.
        pooling = torch.kron(weights.contiguous(), torch.eye(_EDGE_WIDTH).to(weights)[None])
        for block in self.blocks:
            nodes, codes = block(nodes, codes, edges.neighbours, pooling)
        nodes = self.norm(nodes)
        return nodes, self.node_head(nodes), self.edge_head(codes)


def _mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, outputs))

"""The edges of one level in one step, and the network's inputs.

No input changes with a translation, or with a rotation about the vertical. Lengths are in the level's
spacing, and a "move" is a velocity times the step. So the inputs need no statistics of the data.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.geometry.neighbour_lists import at_neighbours
from pliant.models.common.vectors import length
from pliant.models.splat_graph.forces import GripperMotion
from pliant.models.splat_graph.state import GraphLevel

NODE_INPUTS, EDGE_INPUTS = 21, 15
# The edges' input that is the logarithm of their geodesic.
LOG_LENGTH_INPUT = 11


class Clusters(NamedTuple):
    """The n clusters of one level, at the start of a step.

    Attributes:
        centres: (B, n, 3) m.
        rolled: (B, n, 3) m, a rope's coming move from rolling. The network's `moves` and `inherited` lack it.
        moves: (B, n, 3) m, at their present velocities.
        inherited: (B, n, 3) m, the moves that the level above has predicted for them.
        force: (B, n, 3) in weights, the sum of the environment's and the robot's.
        floors: (B, n, 1) m, the lowest that they can be.
        holds: (B, n, G) each gripper's weight, from 0 to 1.
        held_moves: (B, n, 3) m, where the grippers would take them.
    """

    centres: Tensor
    rolled: Tensor
    moves: Tensor
    inherited: Tensor
    force: Tensor
    floors: Tensor
    holds: Tensor
    held_moves: Tensor

    def detached(self) -> "Clusters":
        return Clusters(*map(Tensor.detach, self))


class Edges(NamedTuple):
    """Each cluster's fixed edges, and then one to the cluster that each gripper holds or is nearest to.

    Attributes:
        neighbours: (B, n, E) indices.
        chords, geodesics: (B, n, E, 1) m at rest, through the air and along the object.
        holding: (B, G) how firmly each gripper holds anything.
        activity: (B, G) one for a gripper that holds or touches, fading to zero as it leaves.
    """

    neighbours: Tensor
    chords: Tensor
    geodesics: Tensor
    holding: Tensor
    activity: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, level: GraphLevel, clusters: Clusters, grippers: GripperMotion) -> Self:
        holding, nearness = clusters.holds.amax(1), grippers.nearness(clusters.centres, level.spacing)
        distances = length(clusters.centres[:, :, None] - grippers.before[:, None])[..., 0]
        touched = (clusters.holds - 1e-3 * distances / level.spacing).argmax(1, keepdim=True)
        neighbours = torch.cat([level.neighbours, touched.expand_as(distances)], 2)
        chords, geodesics = (
            each.gather(2, neighbours)[..., None] for each in (level.chords, level.geodesics)
        )
        return cls(neighbours, chords, geodesics, holding, holding.maximum(nearness.amax(1)))

    def on_edges(self, of_grippers: Tensor, otherwise: float = 0.0) -> Tensor:
        """(B, 1, E) with the values `of_grippers` (B, G) on their edges."""
        return pad(of_grippers, (self.neighbours.shape[2] - of_grippers.shape[1], 0), value=otherwise)[
            :, None
        ]


class LevelStep(NamedTuple):
    """All that is given for one level in one step. `fall` () m is gravity times the squared step."""

    level: GraphLevel
    clusters: Clusters
    edges: Edges
    grippers: GripperMotion
    fall: Tensor


def level_features(step: LevelStep) -> tuple[Tensor, Tensor]:
    """(B, n, NODE_INPUTS) and (B, n, E, EDGE_INPUTS)."""
    level, clusters, edges, grippers, fall = step
    spacing, fixed = level.spacing, level.neighbours.shape[2]
    geodesics, chords = (each[..., 0] / spacing for each in (edges.geodesics, edges.chords))
    # The grippers' move as each cluster feels it: mostly that of the nearest active one.
    pulls = edges.activity[:, None] / (1 + geodesics[..., fixed:]).square()
    lead = (pulls / (pulls.sum(-1, keepdim=True) + 1e-4)) @ (grippers.after - grippers.before)
    held = clusters.holds.sum(-1).clamp(max=1)

    # With the components first, the sums over them use vector registers.
    own = torch.cat([clusters.centres, clusters.moves, clusters.inherited], -1) / spacing
    others = (
        at_neighbours(torch.cat([own, held[..., None]], -1), edges.neighbours).movedim(-1, 0).contiguous()
    )
    spans, relative, inherited_relative = (others[:9] - own.movedim(-1, 0)[..., None]).split(3)
    lengths = _norm(spans)
    directions = spans / lengths
    bend = directions[..., :4].mean(-1)
    vectors = [
        each / spacing
        for each in (clusters.moves, clusters.inherited, lead, held[..., None] * clusters.held_moves)
    ]
    move, _, lead, _, force, bend = stacked = torch.stack(
        [*(each.movedim(-1, 0) for each in (*vectors, clusters.force)), bend]
    )

    def along_edges(vector: Tensor) -> Tensor:
        return (vector[..., None] * directions).sum(0)

    of_edges = (
        *_compressed(
            geodesics / (chords + 1e-3) - 1,
            lengths - chords,
            lengths - geodesics,
            _norm(spans + inherited_relative) - geodesics,
            (relative * directions).sum(0),
            _norm(relative),
            directions[2],
            *map(along_edges, (move, lead, bend)),
            (force[:2, ..., None] * directions[:2]).sum(0),
        ),
        (geodesics + 0.5).log(),
        others[9],
        edges.on_edges(edges.holding).expand_as(lengths),
        edges.on_edges(edges.activity).expand_as(lengths),
    )
    height = ((clusters.centres[..., 2:] - clusters.floors) / spacing)[..., 0].clamp(0, 10)
    horizontal = stacked[:, :2]
    heading = lead[:2] / (_norm(lead[:2]) + 0.02)
    of_nodes = (
        *_compressed(
            *stacked[:, 2], *_norm(horizontal.transpose(0, 1)), *(horizontal * heading).sum(1), height
        ),
        held,
        (fall / spacing[..., 0]).log().expand_as(held),
    )
    return torch.stack(of_nodes, -1), torch.stack(of_edges, -1)


def _norm(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(0) + 1e-8).sqrt()


def _compressed(*values: Tensor) -> Tensor:
    """Stacked, each with a signed square root, so that a slight stretch shows beside a large one."""
    stacked = torch.stack(values)
    return 1.5 * stacked * (stacked.abs() + 0.02).rsqrt()

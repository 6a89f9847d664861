"""One step of `splat-graph`: the forces, the network and its decoder on each level, and the rotations."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pliant.geometry.structure import KINDS, Kind
from pliant.models.batch import Actions
from pliant.models.common.grasp_anchors import Pads
from pliant.models.common.material_code import MATERIAL_WIDTH
from pliant.models.common.precision import reduced_precision
from pliant.models.common.vectors import length
from pliant.models.constants import Constant
from pliant.models.splat_graph.decoder import DecoderInputs, decoded
from pliant.models.splat_graph.features import Clusters, Edges, LevelStep, level_features
from pliant.models.splat_graph.forces import (
    GRAVITY,
    GripperMotion,
    RobotForce,
    environment_force,
    floor_heights,
)
from pliant.models.splat_graph.grasping import ClusterGrasp, ClusterHolds, slipped
from pliant.models.splat_graph.hierarchy import Hierarchy
from pliant.models.splat_graph.network import GraphNetwork, NodeOutputs
from pliant.models.splat_graph.outputs import decoder_inputs
from pliant.models.splat_graph.rolling import Rolling, Wheels, not_yet_rolling
from pliant.models.splat_graph.rotations import turned_axes
from pliant.models.splat_graph.state import ClusterGraph, GraphLevel, SplatState

# The entries of `ClusterDynamics.material` that are logarithms of factors on a typical object's values: their
# keys, names and indices, and the largest factor. Pretraining varies one stiffness for each kind of object.
_STRETCH, _BEND = ("stretch", "stretch stiffness", 4, 10), ("bend", "bending stiffness", 3, 300)
_FRICTION = ("friction", "table friction", 5, 3)
# From those to the code that pretraining gives the network, in which each is about one in size.
_CODE_SCALES = (1, 1, 1, 1 / 3, 1, 2, 1, 1)


class _Prediction(NamedTuple):
    """The network's results for one level: its `codes` (B, n, NODE_WIDTH), and `roll` as in `NodeOutputs`."""

    decoder: DecoderInputs
    codes: Tensor
    roll: Tensor


class ClusterDynamics(nn.Module):
    """The step that the package's docstring states, with all the model's parameters.

    Attributes:
        material: (MATERIAL_WIDTH,) a code that tells the network what the object is made of.
        log_thickness: () of the metres between two layers.
        log_gripper_radius: () of the metres that are assumed where the episode gives no radius.
        margin: () in spacings, added to a pusher's radius.
    """

    def __init__(self, spacing: float) -> None:
        super().__init__()
        self.network, self.robot, self.grasp = GraphNetwork(), RobotForce(), ClusterGrasp(spacing)
        self.rolling = Rolling()
        self.material = nn.Parameter(torch.zeros(MATERIAL_WIDTH))
        self.log_thickness = nn.Parameter(torch.tensor(math.log(0.005)))
        self.log_gripper_radius = nn.Parameter(torch.tensor(math.log(0.012)))
        self.margin = nn.Parameter(torch.zeros(()))

    def constants(self, kind: Kind) -> list[Constant]:
        """Factors on a typical object's values. They are inputs of the network, and have no physical unit."""

        def constant(key: str, name: str, index: int, most: float) -> Constant:
            code, limits = self.material, (-math.log(most), math.log(most))
            return Constant(
                key, name, "", code, (index,), lambda: code[index].exp().item(), limits, prior=math.inf
            )

        return [constant(*(_STRETCH if kind == "solid" else _BEND)), constant(*_FRICTION)]

    def started(self, state: SplatState, hierarchy: Hierarchy, kind: Kind) -> SplatState:
        """The first `state` of an object of that `kind`, which the network is told."""
        code = torch.eye(MATERIAL_WIDTH).to(state.material)[[[*KINDS].index(kind)]]
        return replace(
            state, material=code, rolling=not_yet_rolling(hierarchy, code) if kind == "rope" else None
        )

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        self.grasp.clamp_parameters()
        limits = 3 / self.material.new_tensor(_CODE_SCALES)
        self.material.clamp_(-limits, limits)
        self.margin.clamp_(-1, 2)
        for log_length in (self.log_thickness, self.log_gripper_radius):
            log_length.clamp_(math.log(3e-4), math.log(0.1))

    def forward(self, state: SplatState, actions: Actions, step: int, pads: Pads, dt: float) -> SplatState:
        """The state after `step` of the `actions`, which takes `dt` seconds."""
        graph, fall = state.graph, state.centres.new_tensor(GRAVITY * dt**2)
        radius = state.radii(self.log_gripper_radius.exp())
        grippers = GripperMotion.during(actions, step, radius + self.margin * graph.fine.spacing[:, 0])
        holds, anchors = self.grasp.holds(state, grippers, pads)
        wheels = Wheels.of(state)
        rolled = dt * wheels.velocities if wheels else torch.zeros_like(state.centres)
        children, context = self.loaded(state, dt * state.velocities, rolled, grippers, holds)

        parents = _parents_of(graph, children)
        coarse = self.predicted(graph.coarse, parents, grippers, fall, graph.children @ context, None)
        coarse_moves = decoded(coarse.decoder) - parents.centres

        children = children._replace(inherited=graph.inheritance @ coarse_moves - rolled)
        fine = self.predicted(
            graph.fine, children, grippers, fall, context, graph.membership.mT @ coarse.codes
        )
        centres = decoded(fine.decoder)

        moves = centres - state.centres
        mismatch = length(graph.children @ moves - coarse_moves) / graph.fine.spacing
        state = replace(
            state,
            grasp=anchors,
            centres=centres,
            velocities=moves / dt,
            rotations=turned_axes(state, centres, fine.roll),
            rolling=self.rolling(wheels, fine.codes, moves / dt) if wheels else None,
            consistency_loss=state.consistency_loss + dt * mismatch.mean((1, 2)),
        )
        return replace(state, grasp=slipped(state, grippers, pads, holds))

    def loaded(
        self, state: SplatState, moves: Tensor, rolled: Tensor, grippers: GripperMotion, holds: ClusterHolds
    ) -> tuple[Clusters, Tensor]:
        """The fine clusters with their forces, and codes (B, K, C) of their contact and their material."""
        centres, spacing = state.centres, state.graph.fine.spacing
        floors, material = (
            floor_heights(state, self.log_thickness.exp()),
            (self.material * centres.new_tensor(_CODE_SCALES) + state.material)[:, None],
        )
        clusters = Clusters(
            centres, rolled, moves, moves, 0 * moves, floors, holds.weights, holds.moves_from(centres)
        )
        seen = self._as_input(clusters)
        force, contact = self.robot(seen.centres, seen.moves, spacing, grippers, seen.holds, material)
        force = force + environment_force(seen.centres[..., 2:] - seen.floors, spacing)
        context = torch.cat([contact, material.expand(-1, contact.shape[1], -1)], -1)
        return clusters._replace(moves=moves - rolled, force=force), context

    def predicted(
        self,
        level: GraphLevel,
        clusters: Clusters,
        grippers: GripperMotion,
        fall: Tensor,
        context: Tensor,
        parents: Tensor | None,
    ) -> _Prediction:
        """Run the network on one `level`. The fine one also gets its `parents`' codes."""
        step = LevelStep(level, clusters, Edges.of(level, clusters, grippers), grippers, fall)
        of_nodes, of_edges = level_features(step._replace(clusters=self._as_input(clusters)))
        with reduced_precision(fall, training=self.training):
            outputs = self.network(torch.cat([of_nodes, context], -1), of_edges, step.edges, parents)
        codes, of_nodes, of_edges = (each.to(fall) for each in outputs)
        nodes = NodeOutputs(*of_nodes.split(1, -1))
        return _Prediction(decoder_inputs(step, nodes, of_edges), codes, nodes.roll)

    def _as_input(self, clusters: Clusters) -> Clusters:
        """Training differentiates through time by the decoder alone, which is cheaper and less chaotic."""
        return clusters.detached() if self.training else clusters


def _parents_of(graph: ClusterGraph, children: Clusters) -> Clusters:
    """Mass-weighted means over each parent's children. The parents inherit the whole object's mean move."""
    means = graph.children @ torch.cat(
        [children.centres, children.rolled, children.moves, children.force, children.floors], -1
    )
    centres, rolled, moves, force, floors = means.split([3, 3, 3, 3, 1], -1)
    membership, held = graph.membership, children.holds.sum(-1, keepdim=True)
    held_moves = membership @ (held * children.held_moves) / (membership @ held + 1e-6)
    holds = (membership @ children.holds).clamp(max=1)
    return Clusters(
        centres, rolled, moves, moves.mean(1, keepdim=True).expand_as(moves), force, floors, holds, held_moves
    )

"""One implicit Euler step of the fine clusters."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csgraph
from torch import nn

from pliant.geometry.measures import unit
from pliant.geometry.structure import Kind
from pliant.models.batch import Actions
from pliant.models.common.grasp_anchors import Pads
from pliant.models.constants import Constant
from pliant.models.splat_graph.forces import GRAVITY, GripperMotion, floor_heights
from pliant.models.splat_graph.grasping import ClusterGrasp, slipped
from pliant.models.splat_graph.hierarchy import NEAR_NEIGHBOURS, Hierarchy, neighbour_indices
from pliant.models.splat_graph.implicit.energy import STIFFNESS_RANGE, ClusterPhysics, ImplicitState
from pliant.models.splat_graph.implicit.solver import implicit_euler_step
from pliant.models.splat_graph.rotations import turned_axes
from pliant.models.splat_graph.state import SplatState

# 1/s, the rate at which a cluster's velocity relaxes towards zero, and towards its parent's.
_DAMPING = 0.6
# Trades even weights on the near neighbours against reproducing a cluster's centre from them exactly.
_LAPLACIAN_REGULARISER = 0.03


class ImplicitDynamics(nn.Module):
    """In place of `ClusterDynamics`, with the same methods."""

    def __init__(self, spacing: float) -> None:
        super().__init__()
        self.physics, self.grasp = ClusterPhysics(), ClusterGrasp(spacing)

    def started(self, state: SplatState, hierarchy: Hierarchy, kind: Kind) -> ImplicitState:
        rest = hierarchy.centres
        laplacian = _laplacian_matrix(rest, hierarchy.spacing)
        arrays = hierarchy.masses[:, None], laplacian, laplacian @ rest, _length_directions(rest)
        return ImplicitState(
            *vars(state).values(), *(state.centres.new_tensor(each)[None] for each in arrays)
        )

    def forward(
        self, state: ImplicitState, actions: Actions, step: int, pads: Pads, dt: float
    ) -> ImplicitState:
        physics, graph, velocities = self.physics, state.graph, state.velocities
        grippers = GripperMotion.during(actions, step, state.radii(physics.log_gripper_radius.exp()))
        holds, anchors = self.grasp.holds(state, grippers, pads)
        floors = floor_heights(state, physics.log_thickness.exp())[..., 0]
        of_parents = graph.membership.mT @ (graph.children @ velocities)
        acceleration = _DAMPING * (of_parents - 2 * velocities) - velocities.new_tensor([0, 0, GRAVITY])
        predicted = state.centres + dt * velocities + dt**2 * acceleration
        problem = physics.step_problem(state, grippers, predicted, floors, holds, pads, dt)
        centres = implicit_euler_step(problem, state.centres + dt * velocities)
        rotations = turned_axes(state, centres, torch.zeros_like(floors)[..., None])
        state = replace(
            state,
            grasp=anchors,
            centres=centres,
            velocities=(centres - state.centres) / dt,
            rotations=rotations,
        )
        return replace(state, grasp=slipped(state, grippers, pads, holds))

    def constants(self, kind: Kind) -> list[Constant]:
        """Its stiffnesses are weights of the step, and have no physical unit."""

        def constant(key: str, name: str, log: torch.Tensor, lowest: float, highest: float) -> Constant:
            limits = math.log(lowest), math.log(highest)
            return Constant(key, name, "", log, (), lambda: log.mean().exp().item(), limits, prior=math.inf)

        return [
            constant("stretch", "stretch stiffness", self.physics.log_stretch_stiffness, *STIFFNESS_RANGE),
            constant("bend", "bending stiffness", self.physics.log_bend_stiffness, *STIFFNESS_RANGE),
            constant("friction", "table friction", self.physics.log_friction, 0.02, 3),
        ]

    def clamp_parameters(self) -> None:
        self.physics.clamp_parameters()


def _laplacian_matrix(centres: np.ndarray, spacing: float) -> np.ndarray:
    """The Laplacian L (n, n) of clusters at `centres` (n, 3) m: (L x)_i = x_i - sum_j w_ij x_j.

    The weights of the near neighbours sum to one and minimise |sum_j w_ij (x_j - x_i)|^2 at rest, with a
    regulariser that grows with distance. So L x is near zero on a straight rope or a flat cloth, even at its
    boundary, and measures bending.
    """
    near = neighbour_indices(centres)[:, :NEAR_NEIGHBOURS]
    spans = (centres[near] - centres[:, None]) / spacing
    gram = spans @ spans.mT + _LAPLACIAN_REGULARISER * np.eye(NEAR_NEIGHBOURS) * (
        1 + np.square(spans).sum(-1, keepdims=True) ** 2
    )
    coefficients, matrix = np.linalg.solve(gram, np.ones(NEAR_NEIGHBOURS)), np.eye(len(centres))
    np.put_along_axis(matrix, near, -coefficients / coefficients.sum(1, keepdims=True), 1)
    return matrix


def _length_directions(centres: np.ndarray) -> np.ndarray:
    """(n, 3) unit vectors along the object's length at `centres` (n, 3) m, all pointing to the same end.

    They are the gradient of the Fiedler vector of the graph of near neighbours.
    """
    near = neighbour_indices(centres)[:, :NEAR_NEIGHBOURS]
    links = np.zeros((len(centres),) * 2)
    np.put_along_axis(links, near, 1.0, 1)
    fiedler = np.linalg.eigh(csgraph.laplacian(links + links.T))[1][:, 1]
    return unit(((fiedler[near] - fiedler[:, None])[..., None] * (centres[near] - centres[:, None])).sum(1))

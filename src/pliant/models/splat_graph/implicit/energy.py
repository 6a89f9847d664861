"""The constants of the implicit Euler step, and its energy.

With the centres z (m), and the unit mass that of the mean cluster, the energy E(z) sums:

    stretching   1/2 (g k_ij / l_ij) (|z_j - z_i| - l_ij)^2                   for each edge
    bending      1/2 (g b_i / spacing) |(L z)_i - c R_i (L rest)_i|^2
    grasps       1/2 k_grasp w_ij |z_i - target_ij|^2                         for each gripper j
    pushers      1/2 k_contact max(0, penetration)^2

Here g is 9.81 m/s^2, l_ij a rest length, R_i the rotation, L the Laplacian, c the share of the rest curvature
that is kept, and w_ij the grasp weight. The stiffnesses k_ij and b_i are in weights of a cluster, and k_ij
differs in tension and compression. The solver adds the floor and its friction.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pliant.models.common.grasp_anchors import Pads
from pliant.models.common.vectors import perpendicular
from pliant.models.splat_graph.forces import GRAVITY, GripperMotion
from pliant.models.splat_graph.grasping import ClusterHolds
from pliant.models.splat_graph.implicit.solver import Pushers, StepProblem
from pliant.models.splat_graph.state import SplatState

# Stiffness is given at this many edge lengths: the shortest, in spacings, and then each twice the last.
_LENGTH_KNOTS, _SHORTEST_KNOT = 4, 1.2
STIFFNESS_RANGE = (1e-3, 3e3)
# 1/s^2. Under its own weight, a cluster would sink 0.2 mm into a pusher.
_CONTACT_STIFFNESS = 5e4
# Metres per second, below which friction is viscous. That keeps it differentiable.
_STICTION_SPEED = 1e-3
# In spacings over its floor, up to which a cluster lies on it.
_LYING_HEIGHT = 0.2
# Metres per second at which a centre that starts inside a pusher is expelled. Faster, it would be thrown.
_EXPULSION_SPEED = 0.02


@dataclass(frozen=True)
class ImplicitState(SplatState):
    """With what else stays fixed in a rollout.

    Attributes:
        masses: (B, K, 1), with a mean of one.
        laplacian: (B, K, K) L.
        rest_laplacian: (B, K, 3) m, L times the rest centres, in each cluster's axes.
        length_directions: (B, K, 3) unit vectors along the object, in each cluster's axes.
    """

    masses: Tensor
    laplacian: Tensor
    rest_laplacian: Tensor
    length_directions: Tensor


class ClusterPhysics(nn.Module):
    """The constants, which a twin's file gives.

    Attributes:
        log_stretch_stiffness: (4, 2) of k_ij, by the edge's length, in tension and in compression.
        log_bend_stiffness: Of b_i.
        log_friction: Of Coulomb's coefficient on the floor.
        log_thickness: Of the metres between two layers.
        log_gripper_radius: Of the metres that are assumed where the episode gives no radius.
        log_contact_margin: Of the metres that a centre keeps from a pusher's surface.
        rolling_logit: Of the share of sideways motion that is rolling, and so meets no friction.
        rest_curvature_share: c, which is one for an object that is curved and zero for one that was bent.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_stretch_stiffness = nn.Parameter(torch.zeros(_LENGTH_KNOTS, 2))
        self.log_bend_stiffness, self.log_friction, self.log_thickness = _scalars(3)
        self.log_gripper_radius, self.log_contact_margin = _scalars(2)
        self.rolling_logit, self.rest_curvature_share = _scalars(2)

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        """Keep to the ranges in which the linear systems can be solved in float32."""
        for log_stiffness in (self.log_stretch_stiffness, self.log_bend_stiffness):
            log_stiffness.clamp_(*map(math.log, STIFFNESS_RANGE))
        self.log_friction.clamp_(math.log(0.02), math.log(3))

    def step_problem(
        self,
        state: ImplicitState,
        grippers: GripperMotion,
        predicted: Tensor,
        floors: Tensor,
        holds: ClusterHolds,
        pads: Pads,
        dt: float,
    ) -> StepProblem:
        """The terms of dt^2 E(z) for one step of `dt` seconds.

        Args:
            state: At the start of the step.
            grippers: Their motion during it.
            predicted: (B, K, 3) m, the positions y that the centres would reach without E.
            floors: (B, K) m, the lowest that they can be.
            holds: The grasps, and `pads`, their stiffness.
            dt: Seconds.
        """
        level, free_fall = state.graph.fine, GRAVITY * dt**2
        lengths = level.chords.gather(2, level.neighbours) + 1e-6
        rest_laplacian = (state.rest_laplacian[:, :, None] @ state.rotations)[:, :, 0]
        held = (holds.weights * pads.stiffness * floors.shape[1])[..., None]
        return StepProblem(
            neighbours=level.neighbours,
            masses=state.masses,
            laplacian=state.laplacian,
            no_slip=state.centres + dt * self.rolling_logit.sigmoid() * _rolling_velocities(state, floors),
            predicted=predicted,
            lengths=lengths,
            stretch_stiffness=self._log_edge_stiffness(lengths / level.spacing).exp()
            * (free_fall / lengths)[..., None],
            rest_laplacian=self.rest_curvature_share * rest_laplacian,
            bend_stiffness=self.log_bend_stiffness.exp() * free_fall / level.spacing,
            grasp_targets=(held * holds.targets).sum(2) / (held.sum(2) + 1e-15),
            grasp_stiffness=held.sum(2) * dt**2,
            pushers=_pushers(state, grippers, holds, grippers.radius + self.log_contact_margin.exp(), dt),
            floors=floors,
            friction=self.log_friction.exp(),
            free_fall=free_fall,
            stiction_slip=_STICTION_SPEED * dt,
        )

    def _log_edge_stiffness(self, spacings: Tensor) -> Tensor:
        """(B, K, E, 2), interpolated linearly in the logarithm of each edge's rest length, in `spacings`."""
        octaves = (spacings / _SHORTEST_KNOT).log2().clamp(0, _LENGTH_KNOTS - 1)
        hat_weights = (1 - (octaves[..., None] - torch.arange(_LENGTH_KNOTS).to(octaves)).abs()).relu()
        return hat_weights @ self.log_stretch_stiffness


def _scalars(count: int) -> list[nn.Parameter]:
    return [nn.Parameter(torch.zeros(())) for _ in range(count)]


def _rolling_velocities(state: ImplicitState, floors: Tensor) -> Tensor:
    """(B, K, 3) m/s across the object's length, at the mean such speed of the clusters on their floors.

    One speed serves all, because a rope rolls as a whole.
    """
    along = (state.length_directions[:, :, None] @ state.rotations.detach())[:, :, 0]
    across = perpendicular(along)
    heights = state.centres[..., 2:] - floors[..., None]
    lying = (heights < _LYING_HEIGHT * state.graph.fine.spacing).to(across)
    summed_speed = (lying * across * state.velocities).sum((1, 2), keepdim=True)
    return across * summed_speed / (lying.sum(1, keepdim=True) + 1)


def _pushers(
    state: ImplicitState, grippers: GripperMotion, holds: ClusterHolds, reach: Tensor, dt: float
) -> Pushers:
    """Contact planes that keep the centres `reach` (B, G) m from each gripper, but for those in its grasp.

    A gripper is a sphere at the end of a vertical shaft.
    """
    offsets = (state.centres[:, :, None] - grippers.before[:, None]).detach()
    offsets = torch.cat([offsets[..., :2], offsets[..., 2:].clamp(max=0)], -1)
    # The normals are those of the step's start, so that a fast gripper cannot tunnel through.
    normals, distances = normalize(offsets, dim=-1), offsets.norm(dim=-1)
    clearances = reach[:, None].minimum(distances + _EXPULSION_SPEED * dt)
    travel = (grippers.after - grippers.before).norm(dim=-1)
    can_touch = (holds.weights == 0) & (distances < (2 * reach + travel)[:, None])
    return Pushers(
        normals,
        (normals * grippers.after[:, None]).sum(-1) + clearances,
        _CONTACT_STIFFNESS * dt**2 * can_touch.to(clearances),
    )

"""One implicit Euler step of a small graph of clusters, by Newton's method with a dense Cholesky solve.

The new centres x (m) minimise

    sum_i m_i / 2 |x_i - y_i|^2                           inertia, with y the free prediction
    + sum_ij k_ij / 2 (|x_j - x_i| - l_ij)^2              stretch
    + sum_i b_i / 2 |(L x)_i - r_i|^2                     bending, with the graph Laplacian L
    + sum_i g_i / 2 |x_i - a_i|^2                         grasp
    + sum_ip w_ip / 2 max(0, d_ip - n_ip . x_i)^2         penalty contact with the pushers
    + sum_i mu_i N_i sqrt(|u_i|^2 + eps^2)                smoothed Coulomb friction on the table's slip u

subject to z_i >= floor_i. This is 1/2 (x - y)^T M (x - y) + dt^2 E(x), divided by a typical cluster's mass.
So masses and stiffnesses have no unit, and a force is the displacement (m) that it causes in one step.

Edges are directed, so mutual neighbours count twice. Their k blends from k_c in compression to k_t in
tension: with e = (|x_j - x_i| - l_ij) / s, and s a small share of the rest length, the tension is
s (k_c e + (k_t - k_c) (softplus(e) - ln 2)). The normal force N is lagged: it is the net downward force at
the current iterate, capped at `_MAX_NORMAL_LOAD` weights, and it fades to zero just above the floor.

Each iteration solves H dx = -gradient with a positive definite approximation H of the Hessian, and projects
x onto the floor. Only the last one is differentiated, with H held constant. At a minimum that is the gradient
of the implicit function theorem, with H in place of the exact Hessian.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from pliant.geometry.neighbour_lists import at_neighbours, rows_of

# Newton iterations. There is no test of convergence, so the cost is fixed and a GPU never waits for the host.
_ROUNDS = 3
# The strain over which an edge's stiffness blends from that in compression to that in tension.
_TRANSITION = 0.004
# The height above the floor at which the normal force has faded to zero.
_CONTACT_DISTANCE = 5e-4  # m
# The largest normal force, in typical clusters' weights. It bounds the friction of an unconverged iterate.
_MAX_NORMAL_LOAD = 12.0


class Pushers(NamedTuple):
    """Half-spaces n . x >= d: `normals` n (B, K, G, 3), `levels` d (B, K, G) m, `weights` w (B, K, G)."""

    normals: Tensor
    levels: Tensor
    weights: Tensor


@dataclass(frozen=True)
class StepProblem:
    """The terms of one step's objective for K clusters, each with E edges. The module has the symbols.

    Attributes:
        neighbours: (B, K, E) the cluster at each edge's other end.
        masses: (B, K, 1) m_i, relative to a typical cluster's.
        laplacian: (B, K, K) L.
        no_slip: (B, K, 3) m, where the centres would be with no slip; u is measured from there.
        predicted: (B, K, 3) m, y: where their velocities and gravity take them.
        lengths: (B, K, E) m, the rest lengths l.
        stretch_stiffness: (B, K, E, 2) k, in tension and in compression.
        rest_laplacian: (B, K, 3) m, the target r of L x, and `bend_stiffness` (B, 1, 1) b.
        grasp_targets: (B, K, 3) m, a: where the grippers take them, and `grasp_stiffness` (B, K, 1) g.
        floors: (B, K) m, the lowest height of each centre.
        friction: () Coulomb's coefficient mu.
        free_fall: Metres, gravity times dt^2: a typical cluster's weight.
        stiction_slip: Metres, eps: the slip below which friction fades.
    """

    neighbours: Tensor
    masses: Tensor
    laplacian: Tensor
    no_slip: Tensor
    predicted: Tensor
    lengths: Tensor
    stretch_stiffness: Tensor
    rest_laplacian: Tensor
    bend_stiffness: Tensor
    grasp_targets: Tensor
    grasp_stiffness: Tensor
    pushers: Pushers
    floors: Tensor
    friction: Tensor
    free_fall: float
    stiction_slip: float


def implicit_euler_step(problem: StepProblem, guess: Tensor) -> Tensor:
    """The new centres (B, K, 3) m, from an initial `guess` of them."""
    with torch.no_grad():
        centres = _project_to_floor(guess, problem.floors)
        for _ in range(_ROUNDS - 1):
            centres = _newton_step(problem, centres)
    return _newton_step(problem, centres)


def _newton_step(problem: StepProblem, centres: Tensor) -> Tensor:
    """One projected Newton iteration from `centres` (B, K, 3) m."""
    pushers, eye = problem.pushers, torch.eye(3).to(centres)
    # `force` is minus the objective's gradient: first the edges, then the other smooth terms.
    spans = at_neighbours(centres, problem.neighbours) - centres[:, :, None]
    lengths = spans.norm(dim=-1).clamp(min=1e-9)
    directions, scale = spans / lengths[..., None], _TRANSITION * problem.lengths
    excess = (lengths - problem.lengths) / scale
    tension_stiffness, compression_stiffness = problem.stretch_stiffness.unbind(-1)
    tensions = scale * (
        compression_stiffness * excess
        + (tension_stiffness - compression_stiffness) * (softplus(excess) - softplus(0 * scale))
    )
    edge_forces = tensions[..., None] * directions
    reactions = centres.new_zeros(centres.shape[:2].numel(), 3).index_add(
        0, rows_of(problem.neighbours), edge_forces.view(-1, 3)
    )
    depths = (pushers.levels - (centres[:, :, None] * pushers.normals).sum(-1)).relu()
    # L's rows sum to zero, so subtracting one centre changes nothing but the rounding.
    laplacian = problem.laplacian
    force = (
        problem.masses * (problem.predicted - centres)
        + laplacian.mT
        @ (problem.bend_stiffness * (problem.rest_laplacian - laplacian @ (centres - centres[:, :1])))
        + problem.grasp_stiffness * (problem.grasp_targets - centres)
        + (edge_forces.sum(2) - reactions.view_as(centres))
        + ((pushers.weights * depths)[..., None] * pushers.normals).sum(2)
    )

    # Friction, with the normal force and the slip's length held at their current values.
    gaps = (centres[..., 2:] - problem.floors[..., None]).detach()
    downward = (-force[..., 2:]).detach().relu()
    normal_force = (
        downward.clamp(max=_MAX_NORMAL_LOAD * problem.free_fall) * (1 - gaps / _CONTACT_DISTANCE).relu()
    )
    slip = (centres - problem.no_slip)[..., :2]
    friction_stiffness = (
        problem.friction
        * normal_force
        / (slip.detach().square().sum(-1, keepdim=True) + problem.stiction_slip**2).sqrt()
    )
    force = force - pad(friction_stiffness * slip, (0, 1))

    with torch.no_grad():
        # An edge's Hessian block. Its transverse stiffness is dropped in compression, where it is negative.
        axial = torch.lerp(compression_stiffness, tension_stiffness, excess.sigmoid())[..., None, None]
        transverse = (tensions.relu() / lengths)[..., None, None]
        edges = (axial - transverse) * directions[..., None] * directions[..., None, :] + transverse * eye
        # Affine scaling for the bound: with 2 downward / gap added to H_zz, a step covers at most half the
        # gap.
        node_blocks = (
            problem.masses
            + problem.grasp_stiffness
            + torch.cat(
                [friction_stiffness, friction_stiffness, 2 * downward / (gaps + 0.02 * _CONTACT_DISTANCE)], -1
            )
        )
        weighted_normals = (pushers.weights * (depths > 0))[..., None] * pushers.normals
        hessian = _assemble_hessian(
            problem.neighbours, edges, node_blocks.diag_embed() + weighted_normals.mT @ pushers.normals
        )
        hessian.diagonal(dim1=2, dim2=4).add_(
            (laplacian.mT @ (problem.bend_stiffness * laplacian))[..., None]
        )
        # A failure leaves values that are not finite, which the rollout then reports.
        factor = torch.linalg.cholesky_ex(hessian.flatten(3).flatten(1, 2))[0]
    return _project_to_floor(
        centres + torch.cholesky_solve(force.flatten(1)[..., None], factor).view_as(centres), problem.floors
    )


def _assemble_hessian(neighbours: Tensor, edges: Tensor, node_blocks: Tensor) -> Tensor:
    """The dense (B, K, 3, K, 3) from the blocks of `edges` (B, K, E, 3, 3) and of nodes (B, K, 3, 3)."""
    batch, count = neighbours.shape[:2]
    senders, rows = rows_of(neighbours), torch.arange(batch * count, device=node_blocks.device)
    receivers = rows.repeat_interleave(neighbours.shape[2])
    blocks, hessian = edges.reshape(-1, 9), edges.new_zeros(batch * count * count, 9)
    hessian.index_add_(0, receivers * count + senders % count, blocks, alpha=-1)
    hessian.index_add_(0, senders * count + receivers % count, blocks, alpha=-1)
    diagonal = (node_blocks + edges.sum(2)).view(-1, 9).index_add_(0, senders, blocks)
    hessian.index_add_(0, rows * count + rows % count, diagonal)
    return hessian.view(batch, count, count, 3, 3).transpose(2, 3).contiguous()


def _project_to_floor(centres: Tensor, floors: Tensor) -> Tensor:
    return torch.cat([centres[..., :2], centres[..., 2:].maximum(floors[..., None])], -1)

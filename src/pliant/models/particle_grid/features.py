"""The network's inputs for each particle, and the basis velocities that its output combines.

Vectors are in the step's axes: z is up, and x is where the tools are heading. So the features are invariant
to rotation of the scene about the vertical.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pliant.models.common.vectors import length
from pliant.models.particle_grid.scales import Scales
from pliant.models.particle_grid.state import HISTORY, ParticleState
from pliant.models.particle_grid.tools import Tools

# The numbers of basis velocities that come from the tools and gravity, from the last step, and from strain.
BASE_GROUPS = (4, 2, 4)
BASES = sum(BASE_GROUPS)
# The bases, the history, eight more vectors and eleven scalars.
FEATURES = 3 * (BASES + HISTORY + 8) + 11
_NO_TABLE = 1e3  # m below


@dataclass(frozen=True)
class ParticleFeatures:
    """What the network is given in one step.

    Attributes:
        features: (B, P, FEATURES).
        bases: (B, P, BASES, 3) velocities, in units of the typical speed.
        log_proximity: (B, P, 1) falls linearly with each particle's distance from the nearest tool.
        speed_scale: (B, 1, 1) the speed of the tools plus that of the object, in the same units.
        axes: (B, 3, 3) the step's axes, as rows.
    """

    features: Tensor
    bases: Tensor
    log_proximity: Tensor
    speed_scale: Tensor
    axes: Tensor


def step_axes(state: ParticleState, tools: Tools, scales: Scales) -> Tensor:
    """(B, 3, 3) as rows, with x along the tools' horizontal velocity.

    If they are still, x points from them to the object. With no tool, it follows the cloud's third moment.
    """
    weights = (tools.holding + 0.1 * tools.pushing)[..., None]
    towards = (state.centre - tools.position) / scales.size
    heading = (weights * (tools.velocity / scales.speed + 0.1 * towards)).sum(1, keepdim=True)
    arms = (state.particles - state.centre).detach() / scales.size
    skew = state.mean_weights @ (arms * arms.square().sum(-1, keepdim=True))
    fallback = normalize(skew * skew.new_tensor([1, 1, 0]), dim=-1) * (
        0.01 * (weights.sum(1, keepdim=True) == 0)
    )
    x, y = normalize(
        ((heading + fallback) @ state.scene_axes.mT)[:, 0, :2] + heading.new_tensor([1e-6, 0]), dim=-1
    ).unbind(-1)
    zero = torch.zeros_like(x)
    return torch.stack([x, y, zero, -y, x, zero, zero, zero, zero + 1], -1).view(-1, 3, 3) @ state.scene_axes


def heights(ground: Tensor, z: Tensor) -> Tensor:
    """The heights in metres of `z` above the table. They are very large where `ground` is NaN."""
    return z - ground.nan_to_num(-_NO_TABLE)


class _ToolTerms(NamedTuple):
    """Each particle's relation to the nearest tools, in the step's axes. All are (B, P, 3) or (B, P, 1).

    Attributes:
        from_grasp: Metres from the nearest tools that hold something.
        grasp_velocity: Theirs, in units of the typical speed.
        stretch: Metres by which that distance will exceed the one at the time of the grasp.
        pull: The velocity, in the same units, that would undo a positive stretch in one step.
        holding: One if any tool holds something.
        from_pusher: The unit vector from the nearest pushers.
        pusher_velocity: Theirs, in the same units.
        gap: Metres from their surface. It grows to the object's size as they leave.
    """

    from_grasp: Tensor
    grasp_velocity: Tensor
    stretch: Tensor
    pull: Tensor
    holding: Tensor
    from_pusher: Tensor
    pusher_velocity: Tensor
    gap: Tensor


def particle_features(state: ParticleState, tools: Tools, scales: Scales) -> ParticleFeatures:
    """The features and basis velocities of each particle. Constant factors bring each to about unit size."""
    axes, patches = step_axes(state, tools, scales), state.patches
    mean_weights, centre = state.mean_weights, state.centre
    position, tool_position = ((points - centre) @ axes.mT for points in (state.particles, tools.position))
    history = (state.velocities.flatten(1, 2) @ axes.mT).view_as(state.velocities) / scales.speed
    tool_velocity, velocity = tools.velocity @ axes.mT / scales.speed, history[:, :, 0]
    near = _tool_terms(state, tools, scales, position[:, :, None] - tool_position[:, None], tool_velocity)
    gap, grasp_distance = near.gap, length(near.from_grasp)
    push = near.from_pusher * (near.from_pusher * near.pusher_velocity).sum(-1, keepdim=True).relu()

    # The local mean velocity, and the local covariance over its trace, which tells a rope from a sheet.
    patch_centres = patches.pool @ position
    offset = position - patches.interpolate @ patch_centres
    local = patches.smooth(torch.cat([velocity, (offset[..., None] * offset[..., None, :]).flatten(2)], -1))
    local_velocity, covariance = local[..., :3], local[..., 3:].unflatten(-1, (3, 3))
    trace = covariance.diagonal(dim1=-2, dim2=-1).sum(-1) + 0.01 * scales.cell**2
    covariance = covariance / trace[..., None, None]

    log_proximity = torch.logaddexp(
        -gap / (0.5 * scales.cell), -(grasp_distance + (1 - near.holding) * scales.size) / scales.cell
    )
    # (B, 1, P) takes the mean over the particles at the tools.
    contact_weights = (log_proximity + state.present.log()).softmax(1).mT
    bases = [
        near.grasp_velocity,
        near.pusher_velocity,
        (contact_weights @ push).expand_as(position),
        position.new_tensor([0.0, 0.0, -1.0]).expand_as(position),
        local_velocity,
        (mean_weights @ velocity).expand_as(position),
        near.pull,
        *(move * _per_step(scales) for move in _restoring_moves(state, position, patch_centres)),
    ]
    vectors = [
        position * (3 / scales.size),
        (position - contact_weights @ position) * (3 / scales.size),
        offset / scales.cell,
        near.from_grasp / (grasp_distance + 2 * scales.cell),
        near.from_pusher * (-gap / (4 * scales.cell)).exp(),
        *covariance.unbind(-1),
    ]
    height = heights(state.ground[:, None, None], state.particles[..., 2:]) / scales.cell
    scalars = [
        (-height.relu()).exp(),
        (-height.relu() / 4).exp(),
        near.holding,
        state.grasp.held,
        grasp_distance * (2 / scales.size),
        (-grasp_distance / (2 * scales.cell)).exp() * near.holding,
        (near.stretch / scales.cell).tanh(),
        (near.stretch * (4 / scales.size)).tanh(),
        (-gap.clamp(min=-scales.cell / 2) / scales.cell).exp(),
        (contact_weights @ (-gap.relu() / scales.cell).exp()).expand_as(gap),
        (contact_weights @ (gap / scales.cell).tanh()).expand_as(gap),
    ]
    stacked_bases = torch.stack(bases, -2)
    velocities = torch.cat([stacked_bases, history], -2).flatten(-2)
    features = torch.cat([2 * (velocities / 2).tanh(), *vectors, *scalars], -1)
    tool_speed = (length(tool_velocity) * (tools.holding + tools.pushing)[..., None]).amax(1, keepdim=True)
    speed_scale = tool_speed + (mean_weights @ length(velocity)).tanh()
    return ParticleFeatures(features, stacked_bases, log_proximity, speed_scale, axes)


def _per_step(scales: Scales) -> float:
    """The factor from a move in metres to the velocity, in typical speeds, that makes it in one step."""
    return 1 / (scales.speed * scales.time_step)


def _tool_terms(
    state: ParticleState, tools: Tools, scales: Scales, offsets: Tensor, tool_velocity: Tensor
) -> _ToolTerms:
    """For particles at `offsets` (B, P, H, 3) m from tools with `tool_velocity` (B, H, 3) typical speeds."""
    distances, at_grasp = length(offsets), state.grasp.distances
    next_offsets = offsets - tool_velocity[:, None] / _per_step(scales)
    stretch = length(next_offsets) - pad(at_grasp, (0, offsets.shape[2] - at_grasp.shape[2]))[..., None]
    pull = -next_offsets * (stretch.relu() / length(next_offsets)) * _per_step(scales)
    velocities = tool_velocity[:, None].expand_as(offsets)
    grasp_terms = _blend_tools(tools.holding, distances, scales, offsets, velocities, stretch, pull)
    gaps = distances - tools.radius[:, None, :, None]
    pusher, velocity, gap, pushing = _blend_tools(tools.pushing, distances, scales, offsets, velocities, gaps)
    return _ToolTerms._make(
        [*grasp_terms, pusher / length(pusher), velocity, gap + (1 - pushing) * scales.size]
    )


def _blend_tools(active: Tensor, distances: Tensor, scales: Scales, *values: Tensor) -> list[Tensor]:
    """Each of `values` (B, P, H, C) averaged over the `active` (B, H) tools, and then the total weight.

    A tool at a distance of d cells weighs 1 / (1 + d^2). The weights sum to the largest of `active`.
    """
    if active.shape[1] == 1:
        flag = active[:, None].expand_as(distances[:, :, 0])
        return [*(value[:, :, 0] * flag for value in values), flag]
    weights = active[:, None, :, None] / ((distances / scales.cell).square() + 1)
    weights = weights * (active.amax(1)[:, None, None, None] / (weights.sum(2, keepdim=True) + 1e-9))
    return [*((weights * value).sum(2) for value in values), weights.sum(2)]


def _restoring_moves(state: ParticleState, position: Tensor, patch_centres: Tensor) -> list[Tensor]:
    """Three moves (B, P, 3) m that restore each particle's first distances d_0 from the patches' centres c.

    Each is sum_patches weight (1 - d_0 / d) (c - x), with d the distance now. The first is over the nearby
    patches, the second over all, and the third over those that are farther than they were.
    """
    squares = (
        position.square().sum(-1, keepdim=True)
        + patch_centres.square().sum(-1)[:, None]
        - 2 * position @ patch_centres.mT
    )
    # The offset keeps a particle that is on a patch's centre from dividing by zero.
    excess = 1 - ((state.patches.distances.square() + 1e-5) / (squares.relu() + 1e-5)).sqrt()
    patches = state.patches
    weightings = (excess * patches.interpolate, excess * patches.shares, excess.relu() * patches.shares)
    return [weights @ patch_centres - weights.sum(-1, keepdim=True) * position for weights in weightings]

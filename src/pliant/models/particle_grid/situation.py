"""The network's scalar inputs on the situation: the units, the first shape, and the way to the grasp."""

import torch
from torch import Tensor

from pliant.models.particle_grid.features import heights
from pliant.models.particle_grid.rest import distances, picked
from pliant.models.particle_grid.scales import Scales
from pliant.models.particle_grid.state import ParticleState
from pliant.models.particle_grid.tools import Tools
from pliant.solvers.springs.system import GRAVITY

SITUATION_FEATURES = 20


def situation_features(state: ParticleState, tools: Tools, scales: Scales) -> Tensor:
    """(B, P, SITUATION_FEATURES), each about one in size. No rotation about the vertical changes them."""
    particles, cell, dt = state.particles, scales.cell, scales.time_step
    # Cells that an object falls in one step, and that it travels at the typical speed.
    units = (-GRAVITY[2] * dt**2 / cell, scales.speed * dt / cell)
    tool_radius = (tools.radius * (tools.holding + tools.pushing)).amax(1)
    columns = (
        *((particles.new_ones(1) * each).log() for each in units),
        *_shape_features(state, scales),
        *_grasp_features(state, tools, scales),
        (tool_radius / (2 * cell)).tanh()[:, None, None],
        state.ground.isnan().to(particles)[:, None, None],
    )
    return torch.cat([column.expand(*particles.shape[:2], -1) for column in columns], -1)


def _shape_features(state: ParticleState, scales: Scales) -> tuple[Tensor, ...]:
    """How the object lay at first, flat or in a line or piled up, and how it has changed since."""
    rest, cell, particles = state.rest, scales.cell, state.particles
    near = (rest.masks[:, None] - rest.geodesics / (2 * cell)).softmax(-1)
    every = rest.masks[:, None].softmax(-1)
    first_height = heights(state.ground[:, None, None], rest.first[..., 2:]).clamp(0, 16 * cell) / (4 * cell)
    rise = (particles[..., 2:] - rest.first[..., 2:]) / cell
    excess = (distances(particles, picked(particles, rest.landmarks)) - rest.chords) / cell
    return (
        rest.spreads[:, None] * (4 / scales.size),
        first_height,
        first_height.amax(1, keepdim=True),
        (2 * rise).tanh(),
        (rise / 4).tanh(),
        (3 * (near * excess).sum(-1, keepdim=True)).tanh(),
        (3 * (near * excess.abs()).sum(-1, keepdim=True)).tanh(),
        (every * excess).sum(-1, keepdim=True).tanh(),
        (every * rest.geodesics).sum(-1, keepdim=True) * (2 / scales.size),
    )


def _grasp_features(state: ParticleState, tools: Tools, scales: Scales) -> tuple[Tensor, ...]:
    """The way along the object to the nearest grasp, how much of it will be slack, and how steep it is."""
    particles, held, holding = state.particles, tools.held, tools.holding[:, None]
    geodesics, grasps = state.rest.to_particles(held)[0], picked(particles, held)
    spare = geodesics - distances(particles, grasps + scales.time_step * tools.velocity)
    way, slack = (
        (holding * each + (1 - holding) * scales.size).amin(2, keepdim=True) / scales.cell
        for each in (geodesics, spare)
    )
    below = (holding * (grasps[:, None, :, 2] - particles[..., 2:])).sum(2, keepdim=True)
    slope = below / (holding.sum(2, keepdim=True).clamp(min=1) * scales.cell * (way + 1))
    return slack.tanh(), (slack / 4).tanh(), (-way / 2).exp(), way / 8, slope.tanh()

"""The state of a model of P bare particles, and how it starts from observed frames."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from pliant.models.batch import Batched, Observation, State
from pliant.models.common.grasp_anchors import Anchors
from pliant.models.common.material_code import MATERIAL_WIDTH
from pliant.models.common.sampling import farthest_particles
from pliant.models.particle_grid.rest import RestLengths, picked
from pliant.models.particle_grid.scales import Scales

# The past velocities that the network sees. Two give an acceleration, and a third lets it filter noise.
HISTORY = 3
# More patches resolve the first shape more finely, at a cost in proportion.
_PATCH_COUNT = 24


@dataclass(frozen=True)
class PointPatches(Batched):
    """The first cloud as overlapping patches, A in number. Each keeps its particles throughout a rollout.

    Attributes:
        pool: (B, A, P) takes each patch's mean.
        interpolate: (B, P, A) blends the patches at each particle.
        distances: (B, P, A) m, from each particle to each patch's centre in that cloud.
        shares: (B, 1, A) takes the mean over the patches. A cloud of few points repeats some, which get zero.
    """

    pool: Tensor
    interpolate: Tensor
    distances: Tensor
    shares: Tensor

    def smooth(self, values: Tensor) -> Tensor:
        """(B, P, C) the means of `values` (B, P, C) around each particle."""
        return self.interpolate @ (self.pool @ values)


@dataclass(frozen=True)
class ParticleGrasp(Batched):
    """What the H tools hold: G grippers, and then the driven points.

    Attributes:
        anchors: Of all H tools. A driven point is always closed, and has the world's axes.
        weights: (B, H, P) how firmly each holds each particle, from 0 to 1.
    """

    anchors: Anchors
    weights: Tensor

    @property
    def held(self) -> Tensor:
        """(B, P, 1) how firmly each particle is held by any tool."""
        return self.weights.sum(1).clamp(max=1)[..., None]

    @property
    def distances(self) -> Tensor:
        """(B, P, H) m, how far each particle was from each tool when that closed."""
        return self.anchors.positions.norm(dim=-1).mT


@dataclass(frozen=True)
class ParticleState(State):
    """The motion of P particles, and the scene that they are in.

    Attributes:
        particles: (B, P, 3) m.
        velocities: (B, P, HISTORY, 3) m/s over the last steps, the newest first.
        present: (B, P, 1) one for a particle that was observed, and zero for one that is to be ignored.
        ground: (B,) m, the table's height, or NaN.
        gripper_radius: (B, G) m, or NaN.
        scene_axes: (B, 3, 3) as rows: the identity, or in training a random rotation about z or mirroring.
        origin: (B, 1, 3) m, a node of the grid.
        patches: Of the first cloud.
        rest: Its lengths.
        grasp: What the tools hold.
        material: (B, MATERIAL_WIDTH) added to the model's own code. It is zero except in pretraining.
    """

    particles: Tensor
    velocities: Tensor
    present: Tensor
    ground: Tensor
    gripper_radius: Tensor
    scene_axes: Tensor
    origin: Tensor
    patches: PointPatches
    rest: RestLengths
    grasp: ParticleGrasp
    material: Tensor

    @property
    def positions(self) -> Tensor:
        return self.particles

    @property
    def mean_weights(self) -> Tensor:
        """(B, 1, P) takes the mean over the particles that are present."""
        return (self.present / self.present.sum(1, keepdim=True)).mT

    @property
    def centre(self) -> Tensor:
        """(B, 1, 3) m."""
        return self.mean_weights @ self.particles


def initial_state(observation: Observation, scales: Scales, scene_axes: Tensor) -> ParticleState:
    """The state at the last observed frame, in the dtype of `scene_axes` (B, 3, 3)."""
    positions, velocities = _estimate_motion(observation, scales.time_step)
    present = ~np.isnan(positions[..., :1])
    positions = np.where(
        present, positions, positions[np.arange(len(present)), present[..., 0].argmax(1), None]
    )
    origin = (positions * present).sum(1, keepdims=True) / present.sum(1, keepdims=True)
    origin[:, 0, 2] = np.where(np.isnan(observation.ground), origin[:, 0, 2], observation.ground)
    tensor = scene_axes.new_tensor
    shape = len(present), observation.grippers + len(observation.driven), present.shape[1]
    return ParticleState(
        particles=tensor(positions),
        velocities=tensor(velocities),
        present=tensor(present),
        ground=tensor(observation.ground),
        gripper_radius=tensor(observation.gripper_radius),
        scene_axes=scene_axes,
        origin=tensor(origin),
        patches=_patches(tensor(positions - origin), tensor(present), scales),
        rest=RestLengths.of(tensor(positions), tensor(present[..., 0])),
        material=scene_axes.new_zeros(len(present), MATERIAL_WIDTH),
        grasp=ParticleGrasp(Anchors.empty((*shape, 3), scene_axes.dtype), scene_axes.new_zeros(shape)),
    )


def _estimate_motion(observation: Observation, dt: float) -> tuple[np.ndarray, np.ndarray]:
    """Positions (B, P, 3) m, NaN if never visible, and velocities (B, P, HISTORY, 3) m/s by differences."""
    points, rows = observation.points, np.arange(len(observation.points))
    visible = ~np.isnan(points[..., 0])
    if not observation.tracked:
        is_full = 2 * visible.sum(2) >= visible.sum(2).max(1, keepdims=True)
        latest = points[rows, points.shape[1] - 1 - is_full[:, ::-1].argmax(1)]
        return latest, np.zeros((*latest.shape[:2], HISTORY, 3))
    # The frames nearest to whole steps ago. If none is that early, the oldest velocity is repeated.
    frames = np.abs(observation.time[:, :, None] + dt * np.arange(HISTORY + 1)).argmin(1)
    frames[:, 1:] = np.minimum(frames[:, 1:], max(points.shape[1] - 2, 0))
    intervals = -np.diff(observation.time[rows[:, None], frames])[..., None, None]
    moves = -np.diff(points[rows[:, None], frames], axis=1)
    velocities = np.where(np.isnan(moves), _mean_move(moves), moves) / np.maximum(intervals, 1e-9)
    for age in range(1, HISTORY):
        velocities[:, age] = np.where(intervals[:, age] > 0, velocities[:, age], velocities[:, age - 1])
    # A point that has become occluded moves on with the mean of the others.
    drift = _mean_move(np.diff(points, axis=1, prepend=points[:, :1]))[:, :, 0].cumsum(1)
    last = points.shape[1] - 1 - visible[:, ::-1].argmax(1)
    positions = points[rows[:, None], last, np.arange(points.shape[2])]
    return positions + drift[:, -1:] - drift[rows[:, None], last], velocities.swapaxes(1, 2)


def _mean_move(moves: np.ndarray) -> np.ndarray:
    """The mean (B, K, 1, 3) of those `moves` (B, K, P, 3) that are not NaN; zero if all are."""
    return np.nansum(moves, axis=2, keepdims=True) / np.maximum((~np.isnan(moves)).sum(2, keepdims=True), 1)


def _patches(positions: Tensor, present: Tensor, scales: Scales) -> PointPatches:
    """Gaussian weights about farthest-point samples of `positions` (B, P, 3) m."""
    anchors = picked(positions, farthest_particles(positions, _PATCH_COUNT))
    squares = (positions[:, :, None] - anchors[:, None]).square().sum(-1)
    nearest = squares.amin(-1, keepdim=True)
    weights = (-(squares - nearest) / (nearest.amax(1, keepdim=True) + scales.cell**2)).exp()
    # Tiny weights would make subnormal products, which are slow.
    weights = weights * (weights > 1e-3)
    pool = (weights * present).mT
    pool = pool / pool.sum(-1, keepdim=True)
    distances = (positions[:, :, None] - (pool @ positions)[:, None]).norm(dim=-1)
    is_new = ~(anchors[:, :, None] == anchors[:, None]).all(-1).tril(-1).any(2)[:, None]
    interpolate, shares = (normalize(each * is_new, p=1, dim=-1) for each in (weights, weights.new_ones(())))
    return PointPatches(pool, interpolate, distances, shares)

"""What passes between a model and its users. Every tensor leads with a batch of B rollouts."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pliant.data.actions import Signal
from pliant.geometry.structure.clamps import GripperPoses


@dataclass(frozen=True)
class Batched:
    """A record whose tensors, and those of the records in it, share their first axis."""

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """A copy with `change` applied to every tensor."""
        changed: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, Tensor | Batched):
                changed[name] = value.map(change) if isinstance(value, Batched) else change(value)
        return dataclasses.replace(self, **changed)

    def to(self, device: torch.device) -> Self:
        return self.map(lambda tensor: tensor.to(device))

    def select(self, rollouts: Tensor | list[int]) -> Self:
        """A copy of the given rollouts. Repeat an index to branch one rollout into many."""
        return self.map(lambda tensor: tensor[rollouts])


Record = TypeVar("Record", bound=Batched)


def joined(records: Sequence[Record]) -> Record:
    """One batch of all their rollouts."""
    changed: dict[str, Any] = {}
    for name, value in vars(records[0]).items():
        if isinstance(value, Tensor | Batched):
            parts = [getattr(each, name) for each in records]
            changed[name] = joined(parts) if isinstance(value, Batched) else torch.cat(parts)
    return dataclasses.replace(records[0], **changed)


@dataclass(frozen=True)
class State(Batched):
    """Everything that changes in a rollout, a model's memory included. Advancing never alters one."""

    @property
    def positions(self) -> Tensor:
        """(B, P, 3) m, the particles."""
        raise NotImplementedError

    @property
    def wrenches(self) -> Tensor | None:
        """(B, T, G + C, 6) on each gripper and then each clamp, per kilogram of the object.

        Each is the mean force (N/kg) and torque (N m/kg) that the object exerted during one of the T steps
        that led to this state, in world axes. A torque is about the tool centre, or the middle of the clamp,
        which is a group of adjacent driven points. The clamps are in the order of their lowest particles.
        None for a model that has no forces.
        """
        return None


@dataclass(frozen=True)
class Actions(Batched):
    """Actions at the T + 1 boundaries of T model steps. The first sample is at the state's own time.

    Attributes:
        driven: The K points whose motion is given.
        driven_position: (B, T + 1, K, 3) m.
        gripper_position: (B, T + 1, G, 3) m.
        gripper_rotation: (B, T + 1, G, 4), world from gripper.
        gripper_closed: (B, T + 1, G), during the step that starts at the sample.
        gripper_opening: (B, T + 1, G) m, NaN where it is not known, or None if it is nowhere.
        controls: (B, T + 1, A), or None for none.
        links: (B, T + 1, K, 7) m, the two ends and the radius of capsules that push, such as a robot's arm.
            Only a model that supports fingers feels them.
    """

    driven: tuple[int, ...]
    driven_position: Tensor
    gripper_position: Tensor
    gripper_rotation: Tensor
    gripper_closed: Tensor
    gripper_opening: Tensor | None = None
    controls: Tensor | None = None
    links: Tensor | None = None

    @property
    def steps(self) -> int:
        return self.driven_position.shape[1] - 1

    def between(self, start: int, stop: int) -> Self:
        """The actions of steps `start:stop`."""
        if (start, stop) == (0, self.steps):
            return self
        return self.map(lambda tensor: tensor[:, start : stop + 1])


@dataclass(frozen=True)
class Observation:
    """The K frames that a rollout starts from, and what is known of its scene.

    Attributes:
        points: (B, K, N, 3) m, NaN where unseen.
        time: (B, K) s, rising to zero at the last frame.
        tracked: Whether the points keep their identity from frame to frame.
        driven: The points whose motion is given.
        grippers: How many there are.
        ground: (B,) m, the table's height; NaN for none.
        load_position: (B, L, 3) m, weights on the object, placed as in the last of the frames.
        load_mass: (B, L) kg.
        gripper_radius: (B, G) m, as pushers; NaN where it is not given.
        obstacles: (B, X, 4) m, as in `pliant.solvers.springs.colliders`.
        obstacle_counts: Of the spheres, capsules and boxes that those make.
        obstacle_mesh: Fixed triangles: their vertices (B, V, 3) m and faces (F, 3); None for none.
        fingers: The grippers' shapes: capsules (B, G, M, K, 7), each two ends and a radius in metres in the
            gripper's axes, at M rising openings (B, G, M) m. None for balls.
        augment: For training: a network is to see each scene rotated about the vertical by a random angle.
        controls: The commands of the last seconds, with samples (H, B, A); None if there are none.
        gripper_poses: The B rollouts' grippers in the last of the frames, if there are any.
    """

    points: np.ndarray
    time: np.ndarray
    tracked: bool
    driven: tuple[int, ...]
    grippers: int
    ground: np.ndarray
    load_position: np.ndarray
    load_mass: np.ndarray
    gripper_radius: np.ndarray
    obstacles: np.ndarray
    obstacle_counts: tuple[int, ...]
    obstacle_mesh: tuple[np.ndarray, np.ndarray] | None = None
    fingers: tuple[np.ndarray, np.ndarray] | None = None
    augment: bool = False
    controls: Signal | None = None
    gripper_poses: GripperPoses | None = None

    @property
    def has_obstacles(self) -> bool:
        return any(self.obstacle_counts) or self.obstacle_mesh is not None


@dataclass(frozen=True)
class RadialOffsets:
    """Keeps N points at their offsets from a rope's centreline, as the edges that carry them rotate.

    Attributes:
        edges: (N, 2) the particles at the ends of each point's edge.
        directions: (B, N, 3) unit vectors along those edges at the start.
        offsets: (B, N, 3) m at the start, perpendicular to them.
    """

    edges: Tensor
    directions: Tensor
    offsets: Tensor

    @classmethod
    def measure(cls, edges: Tensor, positions: Tensor, offsets: Tensor) -> Self:
        """From the particles (B, P, 3) m, and the points' `offsets` (B, N, 3) m; NaN counts as none."""
        directions, offsets = _directions(edges, positions), offsets.nan_to_num()
        return cls(edges, directions, offsets - directions * (offsets * directions).sum(-1, keepdim=True))

    def __call__(self, positions: Tensor) -> Tensor:
        """(B, ..., N, 3) m, the offsets at `positions` (B, ..., P, 3) m."""
        now, offsets = _directions(self.edges, positions), _broadcastable(self.offsets, positions)
        # For an offset across the edge, the minimal rotation is the reflection along the halfway direction.
        halfway = normalize(now + _broadcastable(self.directions, positions), dim=-1, eps=0.1)
        return offsets - 2 * halfway * (offsets * halfway).sum(-1, keepdim=True)


@dataclass(frozen=True)
class PointMap:
    """From a twin's P particles to an episode's N points: each point is a weighted sum of k particles.

    Attributes:
        particles: (N, k) indices, or None when the points are the particles.
        weights: (N, k), NaN for a point that the twin does not know.
        radial: Offsets that are added for points on the surface of a rope.
        known: (B, N, 1) false for points that are particles but were not seen, and are NaN.
        offsets: (B, N, 3) m, constant offsets that are added.
    """

    particles: Tensor | None = None
    weights: Tensor | None = None
    radial: RadialOffsets | None = None
    known: Tensor | None = None
    offsets: Tensor | None = None

    def select(self, points: Tensor, positions: Tensor) -> "PointMap":
        """The map to its `points` (N,) in that order, from particles like `positions` (B, P, 3) m."""
        if self.particles is None or self.weights is None:
            return PointMap(points[:, None], positions.new_ones(len(points), 1))
        radial = self.radial and RadialOffsets(
            self.radial.edges[points], self.radial.directions[:, points], self.radial.offsets[:, points]
        )
        offsets = None if self.offsets is None else self.offsets[:, points]
        return PointMap(self.particles[points], self.weights[points], radial, offsets=offsets)

    def __call__(self, positions: Tensor) -> Tensor:
        """(B, ..., N, 3) m from (B, ..., P, 3) m, with gradients."""
        if self.known is not None:
            return torch.where(_broadcastable(self.known, positions), positions, torch.nan)
        if self.particles is None or self.weights is None:
            return positions
        points = (positions[..., self.particles, :] * self.weights.nan_to_num()[..., None]).sum(-2)
        if self.radial:
            points = points + self.radial(positions)
        if self.offsets is not None:
            points = points + _broadcastable(self.offsets, positions)
        return torch.where(self.weights[:, :1].isnan(), torch.nan, points)


def _broadcastable(values: Tensor, positions: Tensor) -> Tensor:
    """`values` (B, N, D), with an axis of one for each middle axis of `positions` (B, ..., P, 3)."""
    return values[(slice(None), *[None] * (positions.ndim - 3))]


def _directions(edges: Tensor, positions: Tensor) -> Tensor:
    return normalize(positions[..., edges[:, 1], :] - positions[..., edges[:, 0], :], dim=-1)

"""The hard constraints of a plan. Each returns its largest violation over a rollout, or zero."""

import math
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pliant._util.arguments import numbers, within
from pliant.data.episode import Episode
from pliant.data.schema import OBSTACLE_KEYS
from pliant.errors import InputError
from pliant.geometry import quaternions as q
from pliant.geometry.measures import edge_lengths
from pliant.planning.costs import Limit, Rollout
from pliant.planning.mesh_distance import MeshDistance
from pliant.planning.simulation import Simulation
from pliant.solvers.springs.colliders import obstacle_nodes

# Metres between collision checks along a path. A larger step is faster, and can miss thin obstacles.
_SWEEP_STEP = 0.004
# Metres of tolerance, so that rounding does not violate a limit that a path only touches.
_SLACK = 1e-6
# The lowest and highest speed limits that can be set, in m/s and in rad/s.
LINEAR_SPEEDS, ANGULAR_SPEEDS = (0.01, 10.0), (0.0, 50.0)


class Workspace(Limit):
    """A box that the tools' centres stay in.

    Args:
        low: (3,) m, its lower corner.
        high: (3,) m, its upper corner.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low, self.high = numbers("low", low, 3), numbers("high", high, 3)
        if (self.low > self.high).any():
            raise InputError(
                f"The workspace runs from {self.low} to {self.high}. Give the lower corner first."
            )

    def __call__(self, rollout: Rollout) -> Tensor:
        position = rollout.motion.position
        return _max_violation(
            torch.maximum(position.new_tensor(self.low) - position, position - position.new_tensor(self.high))
            - _SLACK
        )


class Speed(Limit):
    """The tools' speed limits. A plan without them has the defaults.

    Args:
        linear: The maximum speed in m/s.
        angular: The maximum angular speed in rad/s. With 0 the tools never rotate.
    """

    def __init__(self, linear: float = 0.4, angular: float = 1.5) -> None:
        self.linear = within("linear", linear, *LINEAR_SPEEDS, "m/s")
        self.angular = within("angular", angular, *ANGULAR_SPEEDS, "rad/s")

    def __call__(self, rollout: Rollout) -> Tensor:
        motion, seconds = rollout.motion, rollout.scene.time_step
        moves, chords = (each.diff(dim=1).norm(dim=-1) for each in (motion.position, motion.rotation))
        # Unit quaternions that differ by the angle a are a chord of 2 sin(a / 4) apart.
        turns = 4 * (chords / 2).clamp(max=1).asin()
        return _max_violation(
            torch.maximum(moves - self.linear * seconds, turns - self.angular * seconds - 4 * _SLACK)
        )


class Stretch(Limit):
    """A limit on the object's strain, against tearing. It is a default where the tools could tear it.

    For pairs of particles 15% to 40% of the object's size apart, |x_i - x_j| <= max((1 + most) L, 1.01 L_0),
    where L is the pair's length when taut and L_0 its length at the start.

    Args:
        most: The maximum strain: 0.15 allows 15% of elongation.
    """

    def __init__(self, most: float = 0.15) -> None:
        self.most = within("most", most, 0, 100)

    def prepare(self, simulation: Simulation) -> None:
        self._pairs, lengths = simulation.scene.geometry.stretch_pairs
        longest = np.maximum(
            (1 + self.most) * lengths, 1.01 * edge_lengths(simulation.particles, self._pairs)
        )
        self._max_lengths = simulation.positions.new_tensor(longest)

    def __call__(self, rollout: Rollout) -> Tensor:
        # With the particle axis first, each pair is gathered from contiguous memory.
        particles = rollout.particles.permute(2, 3, 0, 1).contiguous()
        squares = (particles[self._pairs[:, 0]] - particles[self._pairs[:, 1]]).square().sum(1).amax(-1)
        return _max_violation((squares.T + 1e-18).sqrt() - self._max_lengths)


class Obstacles(Limit):
    """Shapes that the tools, and by default the object, stay clear of.

    Args:
        spheres: (n, 4) m, each a centre and a radius.
        capsules: (n, 7) m, each two end points and a radius.
        boxes: (n, 10), each a centre and three side lengths in m, and a quaternion (w, x, y, z).
        obstacle_vertices: (V, 3) m, the vertices of a mesh, as from `pliant.load_obstacle`.
        obstacle_faces: (F, 3), its triangles. Only their surface is kept clear of, not what they enclose.
        margin: The clearance in metres.
        touch: Whether the object may touch the shapes. The twin simulates only the start's obstacles, so any
            other shape is then a zone that the tools avoid and the object passes through.
    """

    def __init__(
        self,
        spheres: ArrayLike | None = None,
        capsules: ArrayLike | None = None,
        boxes: ArrayLike | None = None,
        *,
        obstacle_vertices: ArrayLike | None = None,
        obstacle_faces: ArrayLike | None = None,
        margin: float = 0.003,
        touch: bool = False,
    ) -> None:
        mesh = {"obstacle_vertices": obstacle_vertices, "obstacle_faces": obstacle_faces}
        self.shapes = Episode.still(
            np.eye(3), spheres=spheres, capsules=capsules, boxes=boxes, name="Obstacles", **mesh
        )
        if not self.shapes.has_obstacles:
            raise InputError("`Obstacles` has no shapes. Give `spheres`, `capsules`, `boxes` or a mesh.")
        vertices, faces = self.shapes.obstacle_vertices, self.shapes.obstacle_faces
        self._mesh_distance = None if vertices is None else MeshDistance(vertices[faces])
        self.margin, self.touch = within("margin", margin, 0, 10, "m"), touch

    @classmethod
    def of(cls, episode: Episode, *, touch: bool = False) -> Self:
        keys = (*OBSTACLE_KEYS, "obstacle_vertices", "obstacle_faces")
        return cls(**{key: getattr(episode, key) for key in keys}, touch=touch)

    @property
    def top(self) -> float:
        """The height of the highest shape in m."""
        heights, vertices = obstacle_nodes(self.shapes)[:, 2:].sum(1), self.shapes.obstacle_vertices
        return float(np.append(heights, [] if vertices is None else vertices[:, 2]).max())

    def prepare(self, simulation: Simulation) -> None:
        geometry, particles = simulation.scene.geometry, simulation.positions.detach()
        self._edges = geometry.structure.edges[: 0 if geometry.embedding else None]
        longest = edge_lengths(simulation.particles, self._edges).max(initial=0)
        count = max(2, math.ceil(longest / _SWEEP_STEP)) if geometry.kind == "rope" else 2
        self._edge_fractions = torch.arange(1, count).to(particles)[:, None, None] / count
        # An object that starts inside the margin, as it may in a noisy cloud, may stay that near.
        gap = self.distance(self._samples(particles[:, None])).min() - _SWEEP_STEP / 4
        self._object_margin = gap.clamp(
            -self.margin, self.margin + simulation.scene.model.object.contact_radius
        )

    def _samples(self, particles: Tensor) -> Tensor:
        """`particles` (B, T, P, 3) m, followed by points along the edges between them."""
        first, second = particles[:, :, None, self._edges].unbind(-2)
        return torch.cat([particles, torch.lerp(first, second, self._edge_fractions).flatten(2, 3)], 2)

    def __call__(self, rollout: Rollout) -> Tensor:
        position = _densified(rollout.motion.position)
        depth = _max_violation(
            position.new_tensor(rollout.scene.tool_radius) + self.margin - self.distance(position)
        )
        if self.touch:
            return depth
        # One rollout at a time, to bound the memory.
        depths = [
            _max_violation(self._object_margin - self.distance(_densified(self._samples(each[None]))))
            for each in rollout.particles
        ]
        return depth.maximum(torch.cat(depths))

    def distance(self, points: Tensor) -> Tensor:
        """(...,) m, the signed distance from `points` (..., 3) m to the nearest shape, negative inside."""
        shapes, distances = self.shapes, [self._mesh_distance(points)] if self._mesh_distance else []
        for sphere in _rows(shapes.spheres, points):
            distances.append((points - sphere[:3]).norm(dim=-1) - sphere[3])
        for capsule in _rows(shapes.capsules, points):
            arms, axis = points - capsule[:3], capsule[3:6] - capsule[:3]
            fractions = (arms @ axis / (axis @ axis + 1e-18)).clamp(0, 1)
            distances.append((arms - fractions[..., None] * axis).norm(dim=-1) - capsule[6])
        for box in _rows(shapes.boxes, points):
            beyond = ((points - box[:3]) @ q.axes(box[6:]).T).abs() - box[3:6] / 2
            distances.append(beyond.relu().norm(dim=-1) + beyond.amax(-1).clamp(max=0))
        return torch.stack(distances).amin(0)


class Clearance(Limit):
    """The tools stay above the table and do not collide with one another. Every plan has this limit.

    A tool that starts lower, or a pair that starts nearer, may stay so.
    """

    def prepare(self, simulation: Simulation) -> None:
        scene, position = simulation.scene, simulation.tools.position[0, 0]
        heights = (-np.inf if scene.ground is None else scene.ground) + np.nan_to_num(scene.given_radius)
        self.lowest = position.new_tensor(heights).minimum(position[:, 2])
        self._pairs = torch.triu_indices(len(position), len(position), 1)
        separation = position.new_tensor(scene.tool_radius)[self._pairs].sum(0)
        self._min_separation = separation.minimum(position[self._pairs].diff(dim=0)[0].norm(dim=-1))

    def __call__(self, rollout: Rollout) -> Tensor:
        position = rollout.motion.position
        below_table = _max_violation(self.lowest - position[..., 2] - _SLACK)
        if not self._pairs.numel():
            return below_table
        distances = _densified(position[:, :, self._pairs[0]] - position[:, :, self._pairs[1]]).norm(dim=-1)
        return below_table.maximum(_max_violation(self._min_separation - distances - _SLACK))


def _max_violation(violations: Tensor) -> Tensor:
    """(B,) the largest of `violations` (B, ...), and at least zero."""
    return (
        violations.flatten(1).amax(1).relu() if violations.numel() else violations.new_zeros(len(violations))
    )


def _densified(path: Tensor) -> Tensor:
    """`path` (B, T + 1, H, 3) m, interpolated to steps of `_SWEEP_STEP`, with at most 64 per time step."""
    if not path.numel() or path.shape[1] < 2:
        return path
    count = min(64, max(1, math.ceil(path.detach().diff(dim=1).norm(dim=-1).max() / _SWEEP_STEP)))
    fractions = torch.arange(count).to(path)[:, None, None] / count
    return torch.cat(
        [torch.lerp(path[:, :-1, None], path[:, 1:, None], fractions).flatten(1, 2), path[:, -1:]], 1
    )


def _rows(shapes: np.ndarray | None, like: Tensor) -> Tensor:
    return like.new_tensor([] if shapes is None else shapes)

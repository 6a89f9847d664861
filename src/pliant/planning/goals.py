"""Goals with known correspondences: a target for each point, or for a few keypoints."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pliant._util.arguments import numbers
from pliant.errors import InputError
from pliant.geometry.sampling import is_seen
from pliant.models import PointMap
from pliant.planning.costs import Goal, Rollout
from pliant.planning.crossings import WantedCrossings
from pliant.planning.simulation import Simulation

# The weight of a cloth's plain distance, beside its shape error. Lower values tolerate more misplacement.
_PLACEMENT_WEIGHT = 0.4
# Metres. Past this, neighbouring float32 numbers are a millimetre or more apart.
_FLOAT32_RANGE = 8192.0


class GoalPoints(Goal):
    """A target for each point. The distance is the mean of |x_n - target_n| over the points that have one.

    If a rope's targets cross, it counts as further while it has another strand on top.

    Args:
        points: (N, 3) m, targets for the start's points or for the twin's particles. NaN leaves a point free.
            With shape (K, N, 3), the nearest of the K alternatives counts.
        held: Whether the goal is to be met with the grippers still closed.
    """

    def __init__(self, points: ArrayLike, *, held: bool = False) -> None:
        given = checked_points("points", points)
        self.points, self.held = given.reshape(-1, *given.shape[-2:]), held

    def prepare(self, simulation: Simulation) -> None:
        particles, point_map = simulation.positions[:1], self._point_map(simulation)
        counts = point_map(particles).shape[1], particles.shape[1]
        targets = self._targets(simulation, counts[0])
        if targets.shape[1] not in counts:
            raise InputError(
                f"The goal has {targets.shape[1]} points, the start {counts[0]} and the twin {counts[1]}. "
                "Give a target for each, or use `GoalCloud`."
            )
        self._to_points = point_map if targets.shape[1] == counts[0] else PointMap()
        known = is_seen(targets) & is_seen(self._to_points(particles).numpy())
        if not known.any(1).all():
            raise InputError("None of the goal's points is one that the start shows.")
        self._weights = particles.new_tensor(known / known.sum(1, keepdims=True))
        self._target_points = particles.new_tensor(np.nan_to_num(targets))
        scene = simulation.scene
        is_cloth_on_table = scene.geometry.kind == "cloth" and scene.ground is not None and not self.held
        self._crossings: WantedCrossings | None = None
        if scene.geometry.is_strand and known.all() and targets.shape[1] == counts[1]:
            self._crossings = WantedCrossings(scene.geometry, self._target_points)
        self._uses_shape_cost = is_cloth_on_table and known.sum(1).min() > counts[1] / 2

    def __call__(self, rollout: Rollout) -> Tensor:
        """The distance d, or for a cloth on a table 0.4 d + d_shape.

        d_shape is the mean distance left after the best planar translation and rotation (Procrustes). It
        weighs more because a misplaced cloth can be dragged later, but a bad crease stays.
        """
        particles = rollout.particles[:, -1]
        if not self._uses_shape_cost:
            return self.distance(particles)
        points, weights = self._to_points(particles).nan_to_num()[:, None], self._weights
        # In the plane as complex numbers, so that a rotation is a unit factor.
        now, target = (torch.complex(each[..., 0], each[..., 1]) for each in (points, self._target_points))
        now, target = (each - (each * weights).sum(-1, keepdim=True) for each in (now, target))
        rotation = (now.conj() * target * weights).sum(-1, keepdim=True).sgn()
        heights = (points - self._target_points)[..., 2:]
        residuals = torch.cat([torch.view_as_real(now * rotation - target), heights], -1)
        shape_error = (residuals.norm(dim=-1) * weights).sum(-1)
        return (_PLACEMENT_WEIGHT * self._distances(particles) + shape_error).amin(1)

    def _point_map(self, simulation: Simulation) -> Callable[[Tensor], Tensor]:
        return partial(simulation.scene.frame.mapped, simulation.scene.point_map)

    def _targets(self, simulation: Simulation, count: int) -> np.ndarray:
        """(K, N, 3) m, for a start with `count` points."""
        return self.points

    def distance(self, particles: Tensor) -> Tensor:
        return self._distances(particles).amin(1)

    def _distances(self, particles: Tensor) -> Tensor:
        """(B, K) m, from each pose to each alternative."""
        residuals = self._to_points(particles).nan_to_num()[:, None] - self._target_points
        distances = (residuals.norm(dim=-1) * self._weights).sum(-1)
        return distances + self._crossings.penalties(particles) if self._crossings else distances

    def pairs(self, particles: Tensor) -> tuple[Tensor, Tensor]:
        """The points that have a target (n, 3) m, and those targets in the nearest alternative."""
        best = int(self._distances(particles[None]).argmin())
        has_target = self._weights[best] > 0
        return self._to_points(particles[None])[0, has_target], self._target_points[best, has_target]

    def target_positions(self, particles: Tensor) -> Tensor:
        points, targets = self.pairs(particles)
        # Centre first: `cdist` expands the square, which loses precision far from the origin.
        distances, nearest = torch.cdist(particles - points[0], points - points[0]).min(1)
        # Each particle follows its nearest constrained point, with a Gaussian falloff.
        width = 0.15 * (particles.amax(0) - particles.amin(0)).norm()
        return particles + (targets - points)[nearest] * (-((distances / width) ** 2)).exp()[:, None]

    def markers(self, particles: Tensor) -> np.ndarray:
        return self.pairs(particles)[1].double().numpy()


class Keypoints(GoalPoints):
    """Targets for a few of the start's points. The distance is their mean distance from the targets.

    Args:
        places: A target (3,) m for each point's index, as `{index: (x, y, z)}`.
        held: Whether the goal is to be met with the grippers still closed.
    """

    def __init__(self, places: Mapping[int, ArrayLike], *, held: bool = False) -> None:
        if not (isinstance(places, Mapping) and places):
            raise InputError("Give the keypoints as {index: (x, y, z)}, and at least one.")
        self.places = {index: numbers(f"places[{index!r}]", each, 3) for index, each in places.items()}
        self.held = held

    def _targets(self, simulation: Simulation, count: int) -> np.ndarray:
        targets, scene, start = np.full((1, count, 3), np.nan), simulation.scene, simulation.scene.start
        particles = scene.geometry.initial_particles + scene.frame.origin
        points = scene.points(simulation.positions[:1])[0] if start.tracked else start.points[-1]
        taken: dict[int, int] = {}
        for index, target in self.places.items():
            if not (isinstance(index, int | np.integer) and -len(points) <= index < len(points)):
                raise InputError(f"There is no point {index!r}. The start has {len(points)}, counted from 0.")
            if not is_seen(points[index]):
                raise InputError(f"The start does not show point {index}. Choose a keypoint that it shows.")
            row = int(index) % len(points)
            if not start.tracked:
                # An untracked cloud's points have no identity, so use the nearest particle.
                row = int(np.linalg.norm(particles - points[index], axis=1).argmin())
                target = target + particles[row] - points[index]
            if taken.setdefault(row, index) != index:
                raise InputError(
                    f"The keypoints {taken[row]} and {index} are the same point of the twin. Leave one out."
                )
            targets[0, row] = target
        return targets


def checked_points(name: str, given: Any) -> np.ndarray:
    """A user's points as (..., n, 3) m in float64. A point with any NaN becomes all NaN."""
    try:
        points = np.array(given, np.float64)
    except (TypeError, ValueError):
        points = np.empty(0)
    if not (points.ndim in (2, 3) and points.shape[-1] == 3):
        raise InputError(f"`{name}` is not an array of shape (n, 3). Give points in metres.")
    points[np.isnan(points).any(-1)] = np.nan
    if not is_seen(points).any() or (np.abs(points) > 1e9).any():
        raise InputError(f"`{name}` has no finite point, or one past 1e9 m. Give points in metres.")
    if np.asarray(given).dtype == np.float32 and (np.abs(points) > _FLOAT32_RANGE).any():
        raise InputError(
            f"`{name}` is in float32, which rounds points {np.nanmax(np.abs(points)):.3g} m from the origin "
            "to a millimetre or worse. Keep them in float64."
        )
    return points

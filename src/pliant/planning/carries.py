"""Guesses that grasp a part which is far from its target, and carry it there."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from pliant.planning.guesses import KNOT_PHASES, Guess, Heuristic
from pliant.planning.primitives import GRASP, KNOTS

# Metres: a carried part ends this far above its target, and a dragged one is lifted this much on the way.
_DROP_HEIGHT, _DRAG_HEIGHT = 0.003, 0.01
# The height of an arc over its length. A fold about a fixed crease is a semicircle, with 0.5.
_ARC_RATIO = 0.4
# A carry longer than this fraction of a cloth's size counts as a fold.
FOLD_RATIO = 0.35
# Radians. A solid whose target is tilted by less is only turned about the vertical.
_LEAST_TILT = 0.3


class Carries(Heuristic):
    """Proposes grasps, and paths for what is or will be held."""

    def __iter__(self) -> Iterator[Guess]:
        """The most promising first."""
        if self.closed.any() and self.distances.any():
            # Shift the closed tools together: what must move may be far off, like a cable's middle.
            shift = np.average(self.targets - self.particles, axis=0, weights=self.distances**2)
            yield Guess(GRASP, {}, np.outer(KNOT_PHASES, [*shift, 0, 0, 0])[:, None] * self.closed[:, None])
        if self.closed.any() or not len(self.free):
            yield from self._with_grasps({})
        if len(self.free):
            yield from self._along_routes()
            for grasps in self._grasps():
                yield from self._with_grasps(grasps)

    def _grasps(self) -> Iterator[dict[int, int]]:
        """Particles by gripper. With two free grippers, each is proposed with a second one and alone."""
        geometry = self.scene.geometry
        candidates = np.flatnonzero(self.tools.graspable(self.simulation))
        rest, priority = geometry.rest[candidates], self.distances[candidates] + 1e-3
        if geometry.kind == "cloth":
            # Of an edge that all has as far to go, the corners.
            priority *= 1 + np.linalg.norm(rest - geometry.rest.mean(0), axis=1) / geometry.size
        proposed: list[list[int]] = []
        for first in self.spread_out(candidates, priority):
            second = candidates[(priority * np.linalg.norm(rest - geometry.rest[first], axis=1)).argmax()]
            for chosen in (sorted({first, second}), [first])[len(self.free) < 2 :]:
                if chosen not in proposed:
                    proposed.append(chosen)
                    yield self._assigned(chosen)

    def _assigned(self, particles: list[int]) -> dict[int, int]:
        """To the free grippers, so that their squared travel is least."""
        travel = cdist(self.position[self.free], self.particles[particles]) ** 2
        orders = itertools.permutations(range(len(self.free)), len(particles))
        best = min(orders, key=lambda order: travel[order, range(len(order))].sum())
        return dict(zip(self.free[list(best)].tolist(), particles, strict=True))

    def _with_grasps(self, grasps: dict[int, int], route: np.ndarray | None = None) -> Iterator[Guess]:
        """Each path for those and for what is held already, or only the `route` (KNOTS, 6)."""
        contacts = {}
        for gripper, particle in grasps.items():
            shift = self.targets[particle] - self.particles[particle]
            contact = self.tools.grasp(self.simulation, gripper, particle, shift)
            if not (contact and self.is_in_workspace(gripper, contact)):
                return
            contacts[gripper] = contact
        held = KDTree(self.particles).query(self.position[self.closed])[1]
        moved = dict(zip(np.flatnonzero(self.closed).tolist(), held.tolist(), strict=True)) | grasps
        options = [self._paths(each) if route is None else [route] for each in moved.values()]
        for paths in zip(*options, strict=False) if moved else [()]:
            knots = np.zeros((KNOTS, self.scene.tool_count, 6))
            for tool, path in zip(moved, paths, strict=True):
                knots[:, tool] = path
            yield Guess(GRASP, contacts, knots)

    def _along_routes(self) -> Iterator[Guess]:
        """Those that the goals themselves propose."""
        for goal in self.objective.goals:
            for particle, points in goal.routes(self.simulation.positions[0].detach()):
                shifts = (
                    points[(KNOT_PHASES * len(points)).round().astype(int) - 1] - self.particles[particle]
                )
                yield from self._with_grasps(self._assigned([particle]), _path(shifts, 0.0))

    def _paths(self, particle: int) -> list[np.ndarray]:
        """Knots (KNOTS, 6) that take it to its target."""
        start, geometry = self.particles[particle], self.scene.geometry
        shift = self.targets[particle] - start + [0, 0, _DROP_HEIGHT]
        straight, length = np.outer(KNOT_PHASES, shift), float(np.linalg.norm(shift))
        clearance = 1.4 * (self.objective.obstacle_top + 2 * self.scene.tool_radius.max() - start[2])
        height, turn = max(_ARC_RATIO * length, clearance), self._turn(particle)
        if geometry.kind == "cloth" and length > FOLD_RATIO * geometry.size:
            # Half an ellipse, which starts upward, so that it does not shove the cloth ahead.
            over = np.outer((1 - np.cos(np.pi * KNOT_PHASES)) / 2, shift)
            return [_path(over, height), _path(over, 1.25 * height), _path(straight, _DRAG_HEIGHT)]
        paths = [_path(straight, _DRAG_HEIGHT), _path(straight, height), _path(straight, height / 2, turn)]
        if geometry.kind == "rope" and np.median(self.distances) > _DROP_HEIGHT / 3:
            # A dragged rope follows its leading end, so lead it along the goal.
            along = geometry.arc_length - geometry.arc_length[particle]
            farthest = along[np.abs(along).argmax()]
            for fraction, lift in ((0.5, max(_DRAG_HEIGHT, clearance)), (1.0, _DRAG_HEIGHT)):
                waypoints = np.abs(along - fraction * farthest * (1 - KNOT_PHASES[:, None])).argmin(1)
                paths.append(_path(self.targets[waypoints] - start + [0, 0, _DROP_HEIGHT], lift, turn))
        return paths

    def _turn(self, particle: int) -> np.ndarray:
        """(3,) rad, the rotation that best aligns the object with its targets, or on a rope that part."""
        geometry = self.scene.geometry
        reach = 2.5 * geometry.template.spacing if geometry.kind == "rope" else np.inf
        near = np.linalg.norm(geometry.rest - geometry.rest[particle], axis=1) < reach
        now, targets = (each[near] - each[near].mean(0) for each in (self.particles, self.targets))
        if geometry.kind == "solid":
            rotation = Rotation.align_vectors(targets, now)[0]
            if rotation.as_matrix()[2, 2] < np.cos(_LEAST_TILT):
                return rotation.as_rotvec()
        return np.array([0, 0, np.angle(np.vdot(now @ [1, 1j, 0], targets @ [1, 1j, 0]))])


def _path(shifts: np.ndarray, height: float, turn: np.ndarray | None = None) -> np.ndarray:
    """(KNOTS, 6): `shifts` (KNOTS, 3) m under an arc of that `height` m, with an even `turn` (3,) rad."""
    arc = np.outer(np.sin(np.pi * KNOT_PHASES), [0, 0, height])
    return np.hstack([shifts + arc, np.outer(KNOT_PHASES, np.zeros(3) if turn is None else turn)])

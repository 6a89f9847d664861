"""Guesses that grasp a part which is far from its target, and carry it there."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from pliant.geometry.measures import unit
from pliant.planning.guesses import KNOT_PHASES, Guess, Heuristic
from pliant.planning.primitives import GRASP, KNOTS

# Metres: a carried part ends this far above its target, and a dragged one is lifted this much on the way.
_DROP_HEIGHT, _DRAG_HEIGHT = 0.003, 0.01
# The height of an arc over its length. A fold about a fixed crease is a semicircle, with 0.5.
_ARC_RATIO = 0.4
# A carry longer than this fraction of a cloth's size counts as a fold.
FOLD_RATIO = 0.35
# Two parts of a cloth change places, if one ends within this share of their distance from the other's start.
_SWAPPED = 0.25
# Metres by which a tool passes a bar that it hangs something on, in two guesses.
_ROOM_AT_BAR = (0.04, 0.07)
# Radians. A solid whose target is tilted by less is only turned about the vertical.
_LEAST_TILT = 0.3


class Carries(Heuristic):
    """Proposes grasps, and paths for what is or will be held."""

    def __iter__(self) -> Iterator[Guess]:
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
        if self._is_draping:
            # The edge that is nearest to the bar leads over it.
            ahead = self.particles[candidates] @ ((self.targets - self.particles).mean(0) * [1, 1, 0])
            priority = ((ahead - ahead.min()) / (np.ptp(ahead) + 1e-9)) ** 4 + 1e-3
        if geometry.kind == "cloth":
            # Of an edge that all has as far to go, the corners.
            priority *= 1 + np.linalg.norm(rest - geometry.rest.mean(0), axis=1) / geometry.size
        proposed: list[list[int]] = []
        for first in self.spread_out(candidates, priority):
            partners = priority * np.linalg.norm(rest - geometry.rest[first], axis=1)
            if self._flips(first):
                # Both hands take the same edge.
                shifts = self.targets - self.particles
                partners *= shifts[candidates] @ shifts[first] > 0
            second = candidates[partners.argmax()]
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
        if self._is_draping:
            return [_draping(shift, self.objective.obstacle_top - start[2], each) for each in _ROOM_AT_BAR]
        if self._flips(particle):
            return [_flipping(shift, each * length) for each in (1.0, 0.85)]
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

    def _flips(self, particle: int) -> bool:
        """Whether it is to change places with the far side of a cloth."""
        geometry, length = self.scene.geometry, self.distances[particle]
        if geometry.kind != "cloth" or length <= FOLD_RATIO * geometry.size:
            return False
        other = np.linalg.norm(self.particles - self.targets[particle], axis=1).argmin()
        return bool(np.linalg.norm(self.targets[other] - self.particles[particle]) < _SWAPPED * length)

    @cached_property
    def _is_draping(self) -> bool:
        """Whether a cloth is to be raised onto an obstacle, and to hang down from it."""
        low, high, room = self.targets[:, 2].min(), self.targets[:, 2].max(), _ROOM_AT_BAR[0]
        is_raised = max(low, self.particles[:, 2].max()) + room < high < self.objective.obstacle_top + room
        return self.scene.geometry.kind == "cloth" and is_raised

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


def _flipping(shift: np.ndarray, height: float) -> np.ndarray:
    """(KNOTS, 6): up by `height` m until the cloth hangs, and by `shift` (3,) m onto its other face."""
    return _path(np.outer([0, 0.05, 0.65, 1], shift) + np.outer([0.5, 1, 0.7, 0], [0, 0, height]), 0.0)


def _draping(shift: np.ndarray, top: float, room: float) -> np.ndarray:
    """(KNOTS, 6): over a bar `top` m higher, and down to `room` m beyond the `shift` (3,) m."""
    shifts = np.outer([0.5, 1, 1, 1], shift) + np.outer([0, 0, 1, 1], room * unit(shift * [1, 1, 0]))
    # It ends as far from the bar as its target is, so that as much cloth is drawn over.
    drop = np.sqrt(max((top - shift[2]) ** 2 - room**2, 0))
    shifts[:, 2] = top + np.array([room, room, 0, -drop])
    return _path(shifts, 0.0)

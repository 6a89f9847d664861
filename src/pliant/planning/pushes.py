"""Guesses that move the object with no grasp: pushes along the table, and presses from above."""

from collections.abc import Iterator

import numpy as np

from pliant.geometry.measures import unit
from pliant.geometry.sampling import on_top
from pliant.planning.guesses import KNOT_PHASES, Guess, Heuristic
from pliant.planning.primitives import KNOTS, PUSH

# Metres between a tool and the object where it begins, which covers the error of a state estimate.
_GAP = 0.008
# Of a solid's height, where it is pushed. Higher up it would tip over.
_PUSH_HEIGHT = 0.35
# Metres. A part that has less far to go is left alone.
_LEAST_SHIFT = 0.003
# A press goes further than the target by this factor, since the material springs back.
_SPRING_BACK = 1.3


class Pushes(Heuristic):
    """Proposes to push parts that are far from their targets straight there."""

    def __iter__(self) -> Iterator[Guess]:
        if not len(self.free) or (ground := self.scene.ground) is None:
            return
        shifts = (self.targets - self.particles) * [1, 1, 0]
        lengths, heights = np.linalg.norm(shifts, axis=1), self.particles[:, 2] - ground
        level = _PUSH_HEIGHT * heights.max() if self.scene.geometry.kind == "solid" else heights.min()
        is_level = np.abs(heights - level) < self.scene.geometry.template.spacing
        candidates = np.flatnonzero(is_level & (lengths > _LEAST_SHIFT))
        for particle in self.spread_out(candidates, lengths[candidates]):
            yield from self._stroke(np.append(self.particles[particle, :2], ground + level), shifts[particle])

    def _stroke(self, place: np.ndarray, shift: np.ndarray) -> Iterator[Guess]:
        """By `shift` (3,) m, from where the line back through `place` (3,) m is clear of the object."""
        gripper = int(self.free[np.linalg.norm(self.position[self.free] - place, axis=1).argmin()])
        reach = self.scene.tool_radius[gripper] + self.scene.model.object.contact_radius + _GAP
        direction, offsets = unit(shift), self.scene.geometry.surface().on(self.particles) - place
        if not direction[2]:
            # The tool comes down from above, so all that lies over its start is in the way too.
            offsets[:, 2] = 0
        along = offsets @ direction
        squares = reach**2 - np.square(offsets).sum(1) + along**2
        # Each point of the surface blocks an interval of that line. Go back to the end of those that overlap.
        half, back = np.sqrt(squares[squares > 0]), 0.0
        for first, last in sorted(zip(-along[squares > 0] - half, -along[squares > 0] + half, strict=True)):
            if first <= back or self.scene.geometry.kind == "solid":
                back = max(back, last)
        contact = self.tools.push(self.simulation, gripper, place - back * direction, shift)
        if self.is_in_workspace(gripper, contact):
            knots = np.zeros((KNOTS, self.scene.tool_count, 6))
            knots[:, gripper, :3] = np.outer(KNOT_PHASES, shift + _GAP * direction)
            yield Guess(PUSH, {gripper: contact}, knots)


class Presses(Pushes):
    """Proposes to press down the parts of a solid's top that are furthest above their targets."""

    def __iter__(self) -> Iterator[Guess]:
        drops = (self.particles - self.targets)[:, 2]
        is_top = on_top(self.particles, self.scene.geometry.template.spacing)
        candidates = np.flatnonzero(is_top & (drops > _LEAST_SHIFT) & bool(len(self.free)))
        for particle in self.spread_out(candidates, drops[candidates]):
            yield from self._stroke(
                self.particles[particle], np.array([0, 0, -_SPRING_BACK * drops[particle]])
            )

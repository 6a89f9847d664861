"""How a hand that points down takes a rope, a cloth or a solid from a table.

Fingers cannot get under a cloth. So one stands on it, a little inside its outline, while the other sweeps
along the table and buckles the edge up between them. The cloth as a whole stays where it is.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from pliant.geometry.measures import unit
from pliant.planning.scene import DEFAULT_TOOL_RADIUS
from pliant.planning.simulation import Simulation
from pliant.robot.hand import RobotHand

# Metres: the room on each side of a rope or a solid, the least that will do, and how deep a solid is taken.
_ROOM, _LEAST_ROOM, _DEPTH = 0.015, 0.005, 0.035
# Metres by which the tips stay above the bare table. On a cloth they press, or they would slide over it.
ABOVE_TABLE = 0.0005
# Metres, the widest pinch of a cloth, and the share of that by which the standing finger is inside the edge.
# With much less of it outside that finger, the edge slides out flat, and with more it is not gathered.
_PINCH, _INSET = 0.087, 0.675
# The share of it by which that finger keeps from a side edge, where cloth buckles less surely.
_FROM_SIDE = 0.7
# The cosine of the largest angle between a pinch and the outline's normal.
_ALONG_NORMAL = 0.55
_YAWS = np.radians(np.arange(0, 180, 3))


class Grip(NamedTuple):
    """Where the tips are, as (3,) m midway between them.

    Attributes:
        entry: When they are `opening` m apart, and begin to close.
        hold: When they have stalled at `span` m.
        material: (P,) weights of the particles that they then hold, if those are not the twin's grasp.
    """

    entry: np.ndarray
    hold: np.ndarray
    opening: float
    span: float
    material: np.ndarray | None = None


class Grips:
    """The grips of one `hand` on the first state of a `simulation`."""

    def __init__(self, hand: RobotHand, simulation: Simulation) -> None:
        scene = simulation.scene
        self._hand, self._geometry, self._particles = hand, scene.geometry, simulation.particles
        self._radius, self._ground = scene.model.object.contact_radius, scene.ground or 0.0
        self._widest = float(hand.openings[-1])

    def near_outline(self) -> np.ndarray:
        """(P,) whether a cloth ends beside each particle, as seen from above."""
        flat, spacing = self._particles[:, :2], self._geometry.template.spacing
        surface = KDTree(self._geometry.surface().on(self._particles)[:, :2])
        around = 1.2 * spacing * np.exp(2j * np.pi * np.arange(8) / 8)
        probes = flat[:, None] + np.column_stack([around.real, around.imag])
        return (surface.query(probes)[0] > 0.6 * spacing).any(1)

    def aim(self, particle: int, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Where the twin is to grasp (3,) m, and the line (3,) along which the fingers close, if they can."""
        place, kind = self._particles[particle], self._geometry.kind
        if kind == "cloth":
            # The twin's tool is a ball, which must not press on the layers below.
            return place + np.array([0, 0, DEFAULT_TOOL_RADIUS + self._radius]), self._inward(place, shift)
        return self._across_rope(particle) if kind == "rope" else self._across_solid(place)

    def at(self, place: np.ndarray, across: np.ndarray) -> Grip:
        """The grip for what `aim` gave."""
        if self._geometry.kind == "cloth":
            return self._pinch(place, across)
        width = (
            2 * self._radius if self._geometry.kind == "rope" else float(np.ptp(self._slab(place, across)))
        )
        tips = place - [0, 0, self._hand.between_tips(0.0)[2]]
        return Grip(tips, tips, min(width + 2 * _ROOM, self._widest), min(width, self._widest))

    def _pads_at(self, place: np.ndarray, height: float) -> np.ndarray:
        """(3,) m, the pad frame over `place` with the tips at that `height` m, or else on the table."""
        return np.append(place[:2], max(height, self._ground + ABOVE_TABLE) + self._hand.between_tips(0.0)[2])

    def _across_rope(self, particle: int) -> tuple[np.ndarray, np.ndarray] | None:
        along, hand = self._geometry.arc_length, self._hand
        # At an end the whole width of the pads is on the rope.
        wanted = np.clip(along[particle], along.min() + hand.half_width, along.max() - hand.half_width)
        order = np.argsort(along)
        before, place, after = np.transpose(
            [
                np.interp(wanted + hand.half_width * np.array([-1, 0, 1]), along[order], each)
                for each in self._particles[order].T
            ]
        )
        across = unit(np.cross(after - before, [0, 0, 1]))
        reach = _ROOM + 2 * (hand.tip_radius + self._radius)
        others = np.abs(along - wanted) > 2 * reach
        if (np.linalg.norm((self._particles[others] - place)[:, :2], axis=1) < reach).any():
            return None
        return self._pads_at(place, place[2] - 2 * self._radius), across

    def _slab(self, place: np.ndarray, across: np.ndarray) -> np.ndarray:
        """(n,) m along `across` (3,), of the surface that the pads would meet if they closed over `place`."""
        offsets = self._geometry.surface().on(self._particles) - place
        sideways = np.abs(offsets @ np.cross(across, [0, 0, 1]))
        inside = offsets[sideways < max(self._hand.half_width, sideways.min() + 1e-6)] @ across
        return np.append(inside - self._radius, inside + self._radius)

    def _across_solid(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Where it is narrowest, about halfway from `place` to its middle, so that it does not swing."""
        flat = self._particles[:, :2]
        directions = np.column_stack([np.cos(_YAWS), np.sin(_YAWS), 0 * _YAWS])
        across = directions[np.ptp(flat @ directions[:, :2].T, axis=0).argmin()]
        place = (place + 3 * self._particles.mean(0)) / 4
        slab = self._slab(place, across)
        if np.ptp(slab) > self._widest - 2 * _LEAST_ROOM:
            return None
        place = place + across * (slab.min() + slab.max()) / 2
        return self._pads_at(place, self._particles[:, 2].max() - _DEPTH), across

    def _inward(self, place: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """(3,) from the outline at `place` into the cloth, along its `shift` (3,) m if that leads there."""
        offsets = (self._particles - place) * [1, 1, 0]
        reach = max(_PINCH, 2.5 * self._geometry.template.spacing)
        normal = unit(offsets[np.linalg.norm(offsets, axis=1) < reach].mean(0))
        along = unit(shift * [1, 1, 0])
        return along * np.sign(along @ normal) if abs(along @ normal) > _ALONG_NORMAL else normal

    def _pinch(self, edge: np.ndarray, inward: np.ndarray) -> Grip:
        opening, hand = min(_PINCH, self._widest), self._hand
        sideways, finger = np.cross(inward, [0, 0, 1]), edge + _INSET * opening * inward
        offsets = self._geometry.surface().on(self._particles) - finger
        strip = (
            offsets[np.abs(offsets @ inward) < max(hand.half_width, np.abs(offsets @ inward).min() + 1e-6)]
            @ sideways
        )
        room = min(_FROM_SIDE * opening, np.ptp(strip) / 2)
        finger = finger + sideways * np.clip(0, strip.min() + room, strip.max() - room)
        finger[2] = self._ground
        hold, spacing = finger - hand.tip_radius * inward, self._geometry.template.spacing
        # Of layers that lie over one another there, that of the edge is as far from it as at rest.
        corner = np.linalg.norm(self._particles - edge, axis=1).argmin()
        at_rest, now = (
            np.linalg.norm(each - each[corner], axis=1) for each in (self._geometry.rest, self._particles)
        )
        distances = np.linalg.norm((self._particles - hold)[:, :2], axis=1)
        weights = softmax(-2 * (distances**2 + (at_rest - now) ** 2) / spacing**2)
        return Grip(hold - opening / 2 * inward, hold, opening, 0.0, weights)

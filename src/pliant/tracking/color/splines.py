"""The hands' poses during one move, as linear splines whose knots are unknown.

A knot has six numbers for each hand: the three of `HandRays`, and a rotation vector since the move began. For
a hand that pushes, the third is its height and not its depth.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from pliant.perception.fingertips import Fingertip
from pliant.tracking.color.hands import HandRays

SHIFT, DEPTH, TURN = slice(0, 2), 2, slice(3, 6)
# Plausible errors of those, in metres and radians. The depth's is negative, since nearer is always allowed.
SCALES = np.array([0.01, 0.01, -0.025, 0.25, 0.25, 0.25])
# Seconds between knots.
_KNOT_INTERVAL = 1 / 3
# In metres of the loss, the cost of one scale: of a value, and of its change from one knot to the next.
_SHIFT_COSTS, _TURN_COSTS = (5e-5, 1.5e-4), (2e-5, 1e-4)
# Likewise of a second difference in depth, and of letting go from above the object. People put things down.
_ACCELERATION_COST, _DROP_COST = 1e-4, 3e-5
# m/s and m. In the simulation, a hand that is out of contact gets out of the way.
_RETREAT_SPEED, _OUT_OF_THE_WAY = 0.5, 1.0


class HandSplines:
    """G `fingertips` in the frames at `seconds` (F,), on a simulation's `clock` (S,) s. Both begin at zero.

    Attributes:
        knots: (n, G, 6). The first is where the hands begin, and is not fitted.
        knot_steps: (n,) the step of each.
        pixels: (S, G, 2) where the hands were detected.
        releases: (G,) the step in which each lets go. It is negative for one that is not in contact.
        pushes: (G,) which hands push with a fingertip. The others pinch.
    """

    def __init__(
        self, rays: HandRays, fingertips: Sequence[Fingertip], seconds: np.ndarray, clock: np.ndarray
    ) -> None:
        self._rays, self._clock, count = rays, clock, len(fingertips)
        intervals = max(1, round(seconds[-1] / _KNOT_INTERVAL))
        self.knot_steps = np.linspace(0, len(clock) - 1, intervals + 1).round().astype(int)
        self._basis = make_interp_spline(self.knot_steps, np.eye(intervals + 1), k=1)(np.arange(len(clock)))
        self.pixels, self.releases = np.zeros((len(clock), count, 2)), np.zeros(count, int)
        for hand, (pixels, in_contact) in enumerate(fingertips):
            self.pixels[:, hand] = make_interp_spline(seconds, pixels, k=1)(clock.clip(max=seconds[-1]))
            if in_contact.all():
                self.releases[hand] = len(clock)
            else:
                self.releases[hand] = round(seconds[in_contact.argmin()] / clock[1]) if in_contact[0] else -1
        self.knots, self.pushes = np.zeros((intervals + 1, count, 6)), np.zeros(count, bool)
        self._lowest = np.zeros(count)

    def begin(self, hand: int, position: np.ndarray, lowest: float, *, pushes: bool) -> None:
        """Start a `hand` anew at `position` (3,) m. A pinch goes no lower than that or z = `lowest` m."""
        *shift, depth = self._rays.unknowns(self.pixels[0, hand], position)
        self.pushes[hand], self._lowest[hand] = pushes, min(position[2], lowest)
        self.knots[:, hand] = *shift, position[2] if pushes else depth, 0, 0, 0

    def free(self, knot: int, *, turns: bool) -> np.ndarray:
        """(n, G, 6) the entries of that `knot` and the next that can have an effect."""
        free = np.zeros(self.knots.shape, bool)
        free[knot : knot + 2, :, SHIFT] = True
        free[knot : knot + 2, ~self.pushes, DEPTH] = True
        free[knot : knot + 2, ~self.pushes, TURN] = turns
        return free & (self.releases[:, None] > self.knot_steps[knot - 1])

    def closed(self, steps: np.ndarray) -> np.ndarray:
        """(S, G) in those `steps` (S,)."""
        return (steps[:, None] < self.releases) & ~self.pushes

    def poses(self, knots: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, Rotation]:
        """Positions (K, S, G, 3) m and rotations (K, S, G) in `steps` (S,), for `knots` (K, n, G, 6)."""
        held, hands = np.minimum(steps[:, None], self.releases.clip(0)), np.arange(len(self.releases))
        unknowns = np.einsum("sgn,kngi->ksgi", self._basis[held], knots)
        lowest = np.where(self.pushes, unknowns[..., DEPTH], self._lowest)
        unknowns[:, :, self.pushes, DEPTH] = np.inf
        positions = self._rays.positions(self.pixels[held, hands], unknowns, lowest)
        retreat = _RETREAT_SPEED * (self._clock[steps, None] - self._clock[held])
        positions[..., 2] += np.where(self.releases < 0, _OUT_OF_THE_WAY, retreat)
        return positions, Rotation.from_rotvec(unknowns[..., TURN])

    def allowed(self, knots: np.ndarray) -> np.ndarray:
        """`knots` (K, n, G, 6) with no pinch below the table."""
        pixels = self.pixels[self.knot_steps] + knots[..., SHIFT] / self._rays.pixel_width
        deepest = np.where(self.pushes, np.inf, self._rays.camera.depth_at_height(pixels, self._lowest))
        knots[..., DEPTH] = np.minimum(knots[..., DEPTH], deepest)
        return knots

    def prior(self, knots: np.ndarray, last: int, top: float) -> np.ndarray:
        """(K, m) sqrt(m), of `knots` (K, n, G, 6) up to the `last`, above an object of the height `top` m."""
        scaled = (knots[:, : last + 1] - self.knots[0]) / SCALES
        lets_go = (self.releases > 0) & (self.releases <= self.knot_steps[last])
        heights = self.poses(knots, self.releases * lets_go)[0][..., 2].diagonal(axis1=1, axis2=2)
        terms = [
            (_ACCELERATION_COST, np.diff(scaled[..., DEPTH], 2, axis=1, prepend=0)),
            (_DROP_COST, lets_go * (heights - top).clip(0) / SCALES[DEPTH]),
        ]
        for costs, values in ((_SHIFT_COSTS, scaled[..., SHIFT]), (_TURN_COSTS, scaled[..., TURN])):
            terms += zip(costs, (values, np.diff(values, axis=1)), strict=True)
        return np.hstack([math.sqrt(2 * cost) * term.reshape(len(knots), -1) for cost, term in terms])

    def random_depths(self, knot: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, n, G, 6) knots whose depths go on from the one before `knot`, at speeds much alike."""
        knots, depths = self.knots[None].repeat(count, 0), self.knots[..., DEPTH]
        shape = (count, *depths[knot : knot + 2].shape)
        shared = np.sinh(np.linspace(-2.4, 2.4, count))[:, None, None] + 0.7 * rng.standard_normal(
            (*shape[:2], 1)
        )
        speeds = SCALES[DEPTH] * (shared + 0.3 * rng.standard_normal(shape))
        trend = depths[knot - 1] - depths[max(0, knot - 2)]
        knots[1:, knot : knot + 2, :, DEPTH] = depths[knot - 1] + (speeds[1:] + trend / 2).cumsum(1)
        return knots

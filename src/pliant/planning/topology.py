"""Goals on how a rope lies over itself or around a post. They may be met anywhere, in many shapes.

No small step towards such a goal changes the rope's crossings, so each also has a typical shape, which
guides the search. Points in the table's plane are complex numbers x + iy.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pliant._util.arguments import checked_flag, numbers, within
from pliant.errors import InputError
from pliant.planning.costs import Goal, Rollout
from pliant.planning.crossings import Centreline, WantedCrossings, winding
from pliant.planning.sequence import InOrder
from pliant.planning.simulation import Simulation

# As shares of the rope's length, how far a loop may be from its typical shape: to be tied, and otherwise.
_NEAR_SHAPE, _ANY_SHAPE = 0.04, 0.15
# The weight of the distance from the typical shape, in the search alone.
_SHAPE_WEIGHT = 0.5
# The stages of an overhand knot are parts of the trefoil (sin t + 2 sin 2t, cos t - 2 cos 2t, -sin 3t),
# between these values of t, after a straight tail of this share of the rope.
_LOOP, _TIP_IN_LOOP, _KNOT = (1.6, 5.75, 0.25), (1.6, 6.35, 0.17), (1.6, 7.1, 0.1)
# Turns beyond those asked for, so that the two legs cross.
_OVERLAP = 0.25
# Metres from a post's axis, of a rope that is wound on it and of a hand that goes round it.
_WOUND, _ORBIT = 0.03, 0.09


class _RopeGoal(Goal):
    """A goal on the centreline of a rope with two ends."""

    def prepare(self, simulation: Simulation) -> None:
        scene = simulation.scene
        self._line, self._length = Centreline.of(scene.geometry), scene.geometry.size
        along = scene.geometry.arc_length
        # (P,) from 0 at one end to 1 at the other.
        self._shares = (along - along.min()) / np.ptp(along)
        self._floor = float(np.quantile(simulation.particles[:, 2], 0.2))
        self._thickness = max(2 * scene.model.object.contact_radius, 0.004)

    def _particles_on(self, line: np.ndarray, like: Tensor) -> Tensor:
        """(P, 3) m, spread evenly along a `line` (n, 3) m of equal segments."""
        evenly = np.linspace(0, 1, len(line))
        return like.new_tensor(np.transpose([np.interp(self._shares, evenly, each) for each in line.T]))


class Crossed(_RopeGoal):
    """One end of a rope lies over the rest of it, and makes a loop.

    Args:
        end_over: The particle at that end. By default either will do.
    """

    label = "cross it over itself"
    _part, _slack = _LOOP, _ANY_SHAPE

    def __init__(self, end_over: int | None = None) -> None:
        self.end_over = end_over

    def prepare(self, simulation: Simulation) -> None:
        super().prepare(simulation)
        if not (self.end_over is None or self.end_over in range(len(self._shares))):
            raise InputError(f"`end_over` is {self.end_over!r}. Give one of {len(self._shares)} particles.")
        last_on_top = self._typical_shape(len(self._line.weights))
        lines = [last_on_top[::-1], last_on_top]
        if self.end_over is not None:
            lines = [lines[round(self._shares[self.end_over])]]
        # (K, n, 3) m, with their mirror images.
        self._shapes = np.array([line * [1, side, 1] for line in lines for side in (1, -1)])
        targets = [self._particles_on(line, simulation.positions) for line in self._shapes]
        self._crossings = WantedCrossings(simulation.scene.geometry, torch.stack(targets))

    def _typical_shape(self, count: int) -> np.ndarray:
        """(count, 3) m, with the working end last."""
        first, last, tail = self._part
        t = np.linspace(first, last, 400)
        flat = np.sin(t) + 2 * np.sin(2 * t) + 1j * (np.cos(t) - 2 * np.cos(2 * t))
        along = np.append(0, np.abs(np.diff(flat)).cumsum())
        wanted = along[-1] * (np.linspace(0, 1, count) - tail) / (1 - tail)
        flat = np.interp(wanted, along, flat) + wanted.clip(max=0) * (flat[1] - flat[0]) / along[1]
        flat *= self._length * (1 - tail) / along[-1]
        raised = np.interp(wanted, along, np.sin(3 * t).clip(0)) * (wanted > 0)
        return np.column_stack([flat.real, flat.imag, self._floor + self._thickness * raised])

    def _aligned(self, lines: Tensor) -> tuple[Tensor, Tensor]:
        """The typical shapes (B, K, n) laid on `lines` (B, n, 3) m, and their misfits (B, K) m."""
        now, shapes = (
            torch.view_as_complex(each[..., :2].contiguous())
            for each in (lines[:, None], lines.new_tensor(self._shapes))
        )
        centre, shapes = now.mean(-1, keepdim=True), shapes - shapes.mean(-1, keepdim=True)
        laid = centre + shapes * (shapes.conj() * (now - centre)).sum(-1, keepdim=True).sgn()
        return laid, (laid - now).abs().mean(-1)

    def _errors(self, particles: Tensor) -> tuple[Tensor, Tensor]:
        """(B, K) m from each typical shape, and (B, K) m for crossings that are not its own."""
        return self._aligned(self._line(particles))[1], self._crossings.penalties(particles)

    def distance(self, particles: Tensor) -> Tensor:
        misfits, penalties = self._errors(particles)
        return ((misfits - self._slack * self._length).relu() + penalties).amin(1)

    def __call__(self, rollout: Rollout) -> Tensor:
        misfits, penalties = self._errors(rollout.particles[:, -1])
        return ((misfits - self._slack * self._length).relu() + _SHAPE_WEIGHT * misfits + penalties).amin(1)

    def target_positions(self, particles: Tensor) -> Tensor:
        laid, misfits = self._aligned(self._line(particles)[None])
        best = int(misfits.argmin())
        flat = torch.view_as_real(laid[0, best]).numpy()
        return self._particles_on(np.column_stack([flat, self._shapes[best, :, 2]]), particles)


class _KnotStage(Crossed):
    """The crossings of a `part` of the trefoil, within `slack` of its shape."""

    def __init__(self, label: str, part: tuple[float, float, float], slack: float) -> None:
        super().__init__()
        self.label, self._part, self._slack = label, part, slack


class Knotted(InOrder):
    """A loose overhand knot, tied on the table by grasps from above."""

    label = "tie a knot"

    def __init__(self) -> None:
        loop = _KnotStage("make a loop", _LOOP, _NEAR_SHAPE)
        tucked = _KnotStage("lay the loop over the tip", _TIP_IN_LOOP, _ANY_SHAPE)
        super().__init__([loop, tucked, _KnotStage("pull the tip through", _KNOT, _ANY_SHAPE)])


class Wrapped(_RopeGoal):
    """A rope goes round an upright post, so far that its two legs cross.

    Args:
        post: (3,) m, a point on its axis. The post itself belongs among the start's obstacles.
        turns: How often, counter-clockwise from the rope's first end. Negative is clockwise.
        either_way: Whether both directions will do.
    """

    label = "wrap it round the post"

    def __init__(self, post: ArrayLike, turns: float = 1.0, *, either_way: bool = False) -> None:
        self.post, self.turns = numbers("post", post, 3), within("turns", turns, -5, 5)
        self.either_way = checked_flag("either_way", either_way)
        if not turns:
            raise InputError("`turns` is 0. Give how often the rope goes round.")

    def prepare(self, simulation: Simulation) -> None:
        super().prepare(simulation)
        self._wanted = abs(self.turns) + _OVERLAP
        if 2 * np.pi * _WOUND * self._wanted > 0.8 * self._length:
            raise InputError(f"A rope of {self._length:.2f} m is too short for {abs(self.turns):g} turns.")

    def distance(self, particles: Tensor) -> Tensor:
        """The arc that a hand has yet to go."""
        turns = winding(self._line(particles), self.post)
        return (
            _ORBIT * (self._wanted - (turns.abs() if self.either_way else turns * np.sign(self.turns))).relu()
        )

    def _sense(self, particles: Tensor) -> float:
        """1 if it is to go counter-clockwise, and otherwise -1."""
        turns = float(winding(self._line(particles), self.post)) if self.either_way else self.turns
        return 1.0 if turns > 0 else -1.0

    def _arms(self, particles: Tensor) -> np.ndarray:
        """(n,) complex m, from the post to the centreline."""
        return (self._line(particles).double().numpy() - self.post) @ [1, 1j, 0]

    def target_positions(self, particles: Tensor) -> Tensor:
        """A spiral that closes in on the post from where the first end is, and leaves it again."""
        arms, along = self._arms(particles), np.linspace(-0.5, 0.5, 200) * self._length
        half = np.pi * _WOUND * (self._wanted - _OVERLAP)
        angles = self._sense(particles) * along.clip(-half, half) / _WOUND
        # Each leg leaves along the tangent.
        flat = np.exp(1j * angles) * (
            _WOUND + 1j * self._sense(particles) * (along - along.clip(-half, half))
        )
        flat = flat * np.exp(1j * np.angle(arms[0] / flat[0])) + self.post @ [1, 1j, 0]
        heights = self._floor + self._thickness * np.interp(
            along, [0, half, 2 * half, 4 * half], [0, 1, 1, 0]
        )
        return self._particles_on(np.column_stack([flat.real, flat.imag, heights]), particles)

    def routes(self, particles: Tensor) -> Iterator[tuple[int, np.ndarray]]:
        """Each end goes on round the post, by more or less of a turn."""
        arms, phases = self._arms(particles), np.linspace(0, 1, 13)[1:]
        for turns in (0.75, 0.5, 0.25):
            for radius in (_ORBIT, 1.7 * _ORBIT):
                for end, arm, sense in (
                    (self._shares.argmax(), arms[-1], 1),
                    (self._shares.argmin(), arms[0], -1),
                ):
                    angles = np.angle(arm) + 2 * np.pi * turns * sense * self._sense(particles) * phases
                    flat = np.interp(phases, [0, 0.3], [abs(arm), radius]) * np.exp(1j * angles)
                    heights = self._floor + np.minimum(0.03, 0.2 * (1 - phases))
                    yield (
                        int(end),
                        np.column_stack([flat.real + self.post[0], flat.imag + self.post[1], heights]),
                    )

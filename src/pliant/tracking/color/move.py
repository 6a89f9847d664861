"""Explains one move by simulation: from the moment that a hand takes hold, until the next one does.

A lift and a drag along the same ray leave different outlines, so the hands' depths are those with which the
simulated object best matches the images. They are found with a receding horizon: two knots of the spline are
fitted, the simulation advances by one, and so on. That alternates with fitting the material to the whole
move.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor

from pliant.data.episode import Episode
from pliant.errors import DivergenceError
from pliant.models import Actions, Springs
from pliant.models.springs.state import SpringState
from pliant.perception.fingertips import Fingertip
from pliant.rollout.windows import Window, observation, resampled, sample_actions, step_clock
from pliant.tracking.color.hands import FINGER_RADIUS, HandRays
from pliant.tracking.color.least_squares import Residuals, SimulationFit
from pliant.tracking.color.material import RoughMaterial
from pliant.tracking.color.objective import MeshObjective

# Seconds between knots, and between the frames that are compared.
_KNOT_INTERVAL, _FRAME_INTERVAL = 1 / 3, 0.1
# Rollouts in a batch of random starts.
_STARTS = 16
# Metres, plausible errors of a knot's shift in the image and of its depth. Nearer is always allowed.
_KNOT_SCALES = np.array([0.01, 0.01, -0.025])
# In metres of the loss, the cost of a shift by one scale, of such a change from one knot to the next, and of
# such a second difference in depth.
_SHIFT_COST, _SHIFT_CHANGE_COST, _ACCELERATION_COST = 5e-5, 1.5e-4, 1e-4
# m/s. In the simulation, a hand that is out of contact gets out of the way.
_RETREAT_SPEED, _OUT_OF_THE_WAY = 0.5, 1.0


class MoveFit:
    """The unknown hand paths during some `frames`, and the fits that find them.

    Args:
        start: An episode of those frames. Its first has the mesh's pose, and it has a gripper for each hand.
        fingertips: Those hands. With none, the episode's own actions are known, and only the material is not.

    Attributes:
        knots: (n, G, 3) the unknowns of `HandRays`. The first is where the hands begin, and is not fitted.
        pushes: (G,) which hands push with a fingertip, at a constant height. The others pinch.
    """

    def __init__(
        self,
        model: Springs,
        objective: MeshObjective,
        start: Episode,
        frames: range,
        fingertips: Sequence[Fingertip],
    ) -> None:
        self._model, self._objective, self.frames = model, objective, frames
        self._window, self._pose = Window.whole(start, 1), start.points[0].astype(np.float64)
        self._rays = HandRays(objective.evidence.cameras[0], objective.pixel_widths[0])
        clock, seconds = step_clock(model, start.duration), start.time - start.time[0]
        self._frame_steps = seconds / model.time_step
        self._actions = sample_actions(model, [self._window], clock, torch.float32)
        stride = max(1, round(_FRAME_INTERVAL / np.median(np.diff(seconds))))
        self._compared = np.arange(len(frames) - 1, 0, -stride)[::-1]
        intervals = max(1, round(start.duration / _KNOT_INTERVAL))
        self._knot_steps = np.linspace(0, len(clock) - 1, intervals + 1).round().astype(int)
        self._basis = make_interp_spline(self._knot_steps, np.eye(intervals + 1), k=1)(np.arange(len(clock)))
        self._pixels = np.zeros((len(clock), len(fingertips), 2))
        # The step in which each hand lets go. It is negative for one that is not in contact.
        self.releases = np.zeros(len(fingertips), int)
        for hand, (pixels, in_contact) in enumerate(fingertips):
            self._pixels[:, hand] = make_interp_spline(seconds, pixels[frames], k=1)(
                clock.clip(max=seconds[-1])
            )
            held = int(np.append(in_contact[frames], False).argmin())
            self.releases[hand] = (
                -1 if not held else len(clock) if held == len(frames) else round(self._frame_steps[held])
            )
        assert start.ground is not None
        self._ground, self._lowest = start.ground, np.full(len(fingertips), start.ground + objective.radius)
        self.pushes = np.zeros(len(fingertips), bool)
        self.knots = np.zeros((intervals + 1, len(fingertips), 3))
        self._rng = np.random.default_rng(0)

    def begin(self, hand: int, *, pushes: bool, position: np.ndarray | None = None) -> None:
        """Start a `hand` anew at a `position` (3,) m, or else where its fingertip meets the object."""
        pixel = self._pixels[0, hand]
        if position is None:
            position = self._objective.surface_point(self._pose, pixel)
            position = self._beside(pixel, position) if pushes else position
        self.pushes[hand] = pushes
        self._lowest[hand] = (
            position[2] if pushes else min(position[2], self._ground + self._objective.radius)
        )
        self.knots[:, hand] = self._rays.unknowns(pixel, position)

    def continue_from(self, other: "MoveFit") -> None:
        """Take over the hands of another fit of the same frames."""
        self.knots, self.pushes, self._lowest = other.knots.copy(), other.pushes.copy(), other._lowest.copy()

    def fit_hands(self, *, is_first: bool) -> None:
        """One pass over the knots. The first also tries random depths."""
        is_free = (self.releases[:, None] > 0) & np.where([0, 0, 1], ~self.pushes[:, None], True)
        state, steps = self._start(), self._knot_steps
        for knot in range(1, len(steps)):
            self._attach_tracks(steps[knot - 1], state.positions[0])
            free = np.zeros(self.knots.shape, bool)
            free[knot : knot + 2] = is_free & (self.releases[:, None] > steps[knot - 1])
            span = steps[knot - 1], steps[min(knot + 1, len(steps) - 1)]
            if free.any() and len(self._compared_in(*span)):
                problem = self._knot_problem(state, span, free)
                x = self.knots[free]
                if is_first and free[..., 2].any():
                    x = problem.best_of(self._random_depths(knot)[:, free])[0]
                change = np.zeros(self.knots.shape)
                change[free] = problem.descend(x, 1)[0] - self.knots[free]
                # The later knots move along, so that the next fit starts nearby.
                change[knot + 2 :] = change[min(knot + 1, len(steps) - 1)]
                self.knots += change
            state = self._model.advance(
                state, self._actions_of(self.knots[None], steps[knot - 1], steps[knot])
            )[1]

    def fit_material(self, material: RoughMaterial, *, steps: int, search: bool) -> float:
        """Fit it to the whole move, after a batch of random starts if `search`. Returns the loss in m."""
        if material.is_known:
            poses = self.simulate()[None, self._compared]
            return float(self._objective.residuals(self.frames[0] + self._compared, poses).losses()[0])
        problem = SimulationFit(
            partial(self._material_residuals, material), material.prior, material.allowed, material.spreads
        )
        x, loss = material.read(), math.inf
        if search:
            changes = material.spreads * self._rng.standard_normal((_STARTS // 2, len(x))).clip(-2, 2)
            x, loss = problem.best_of(np.vstack([x, x + changes, x - changes[1:]]))
        if steps:
            x, loss = problem.descend(x, steps)
        material.write(x)
        return loss

    def simulate(self) -> np.ndarray:
        """(F, P, 3) m, the nodes in all its frames."""
        state = self._start()
        path = self._model.advance(state, self._actions_of(self.knots[None], 0, self._knot_steps[-1]))[0]
        return (
            resampled(torch.cat([state.positions[:, None], path], 1), self._frame_steps[None])[0]
            .double()
            .numpy()
        )

    def hand_paths(self) -> np.ndarray:
        """(F, G, 3) m in all its frames, NaN where a hand is not in contact."""
        positions = torch.from_numpy(self._positions(self.knots[None], np.arange(len(self._pixels))))
        paths = resampled(positions, self._frame_steps[None])[0].numpy()
        return np.where((self._frame_steps.round()[:, None] < self.releases)[..., None], paths, np.nan)

    def _beside(self, pixel: np.ndarray, touched: np.ndarray) -> np.ndarray:
        """(3,) m, the centre of a fingertip at `pixel` that pushes on the surface near `touched` (3,) m."""
        height = max(touched[2], self._ground + min(FINGER_RADIUS, 2 * self._objective.radius))
        seen = self._rays.camera.lift(pixel, self._rays.depth_at_height(pixel, height))
        nearest = self._pose[np.argsort(np.linalg.norm(self._pose - touched, axis=1))[:8]].mean(0)
        outward = (seen - touched + 0.05 * (touched - nearest)) * [1, 1, 0]
        gap = max(FINGER_RADIUS + self._objective.radius, float(np.linalg.norm(seen - touched)))
        return np.append((touched + gap * outward / (np.linalg.norm(outward) + 1e-12))[:2], height)

    def _start(self) -> SpringState:
        return self._model.start(observation([self._window]))[0]

    def _positions(self, knots: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """(K, S, G, 3) m at those `steps` (S,), for K sets of `knots` (K, n, G, 3)."""
        held, hands = np.minimum(steps[:, None], self.releases.clip(0)), np.arange(len(self.releases))
        unknowns = np.einsum("sgn,kngi->ksgi", self._basis[held], knots)
        unknowns[:, :, self.pushes, 2] = np.inf
        positions = self._rays.positions(self._pixels[held, hands], unknowns, self._lowest)
        retreat = _RETREAT_SPEED * self._model.time_step * (steps[:, None] - held)
        positions[..., 2] += np.where(self.releases < 0, _OUT_OF_THE_WAY, retreat)
        return positions

    def _actions_of(self, knots: np.ndarray, first: int, last: int) -> Actions:
        """Of the steps `first:last`, for K sets of `knots` (K, n, G, 3)."""
        actions = self._actions.between(first, last).select([0] * len(knots))
        steps = np.arange(first, last + 1)
        if not len(self.releases):
            return actions
        closed = torch.from_numpy((steps[:, None] < self.releases) & ~self.pushes).repeat(len(knots), 1, 1)
        return replace(
            actions,
            gripper_position=torch.from_numpy(self._positions(knots, steps)).float(),
            gripper_closed=closed,
        )

    def _attach_tracks(self, step: int, pose: Tensor) -> None:
        self._objective.attach(self.frames[np.abs(self._frame_steps - step).argmin()], pose.double().numpy())

    def _compared_in(self, first: int, last: int) -> np.ndarray:
        steps = self._frame_steps[self._compared]
        return self._compared[(steps > first + 0.5) & (steps < last + 0.5)]

    def _residuals(self, start: Tensor, path: Tensor, first: int) -> Residuals:
        """Of rollouts from `start` (K, P, 3) m at the step `first`, along `path` (K, S, P, 3) m."""
        compared = self._compared_in(first, first + path.shape[1])
        steps = np.tile(self._frame_steps[compared] - first, (len(path), 1))
        poses = resampled(torch.cat([start[:, None], path], 1), steps).double().numpy()
        values, weights = self._objective.residuals(self.frames[0] + compared, np.nan_to_num(poses))
        return Residuals(np.where(np.isnan(poses).any((1, 2, 3))[:, None], np.nan, values), weights)

    def _material_residuals(self, material: RoughMaterial, vectors: np.ndarray) -> Residuals:
        actions = self._actions_of(self.knots[None], 0, self._knot_steps[-1])
        batch, state = self._model.object.variant_batch(self._model), self._start()
        for x in vectors:
            material.write(x)
            batch.add(state, actions)
        diverged = torch.full((1, actions.steps, *self._pose.shape), torch.nan)
        paths = torch.cat([each.path if each else diverged for each in batch.run(wrenches=False)])
        return self._residuals(state.positions.expand(len(paths), -1, -1), paths, 0)

    def _knot_problem(self, state: SpringState, span: tuple[int, int], free: np.ndarray) -> SimulationFit:
        """The fit of the knots' entries that are `free` (n, G, 3), to the steps in `span`, from `state`."""

        def knots_of(vectors: np.ndarray) -> np.ndarray:
            knots = self.knots[None].repeat(len(vectors), 0)
            knots[:, free] = vectors
            return knots

        def residuals(vectors: np.ndarray) -> Residuals:
            states, actions = state.select([0] * len(vectors)), self._actions_of(knots_of(vectors), *span)
            try:
                path = self._model.advance(states, actions)[0]
            except DivergenceError:
                path = torch.full((len(vectors), actions.steps, *self._pose.shape), torch.nan)
            return self._residuals(states.positions, path, span[0])

        def prior(vectors: np.ndarray) -> np.ndarray:
            knots = (knots_of(vectors) - self.knots[0])[
                :, : np.flatnonzero(free.any((1, 2)))[-1] + 1
            ] / _KNOT_SCALES
            terms = (
                (_SHIFT_COST, knots[..., :2]),
                (_SHIFT_CHANGE_COST, np.diff(knots[..., :2], axis=1)),
                (_ACCELERATION_COST, np.diff(knots[..., 2], 2, axis=1, prepend=0)),
            )
            return np.hstack([math.sqrt(2 * cost) * term.reshape(len(vectors), -1) for cost, term in terms])

        def allowed(vectors: np.ndarray) -> np.ndarray:
            knots = knots_of(vectors)
            pixels = self._pixels[self._knot_steps] + knots[..., :2] / self._rays.pixel_width
            knots[..., 2] = np.minimum(knots[..., 2], self._rays.depth_at_height(pixels, self._lowest))
            return knots[:, free]

        return SimulationFit(residuals, prior, allowed, np.broadcast_to(_KNOT_SCALES, free.shape)[free])

    def _random_depths(self, knot: int) -> np.ndarray:
        """(K, n, G, 3) knots whose depths go on from the one before `knot` at random speeds, much alike."""
        knots, count = self.knots[None].repeat(_STARTS, 0), len(self.knots[knot : knot + 2])
        shared = np.sinh(np.linspace(-2.4, 2.4, _STARTS))[:, None, None] + 0.7 * self._rng.standard_normal(
            (_STARTS, count, 1)
        )
        speeds = _KNOT_SCALES[2] * (
            shared + 0.3 * self._rng.standard_normal((_STARTS, count, knots.shape[2]))
        )
        trend = self.knots[knot - 1, :, 2] - self.knots[max(0, knot - 2), :, 2]
        knots[1:, knot : knot + 2, :, 2] = self.knots[knot - 1, :, 2] + (speeds[1:] + trend / 2).cumsum(1)
        return knots

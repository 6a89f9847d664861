"""Explains one move by simulation: from the moment that a hand takes hold, until the next one does.

A lift and a drag along the same ray leave different outlines, so the hands' depths are those with which the
simulated object best matches the images. They are found with a receding horizon: two knots of the spline are
fitted, the simulation advances by one, and so on. That alternates with fitting the material to the whole
move.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from pliant.data.episode import Episode
from pliant.errors import DivergenceError
from pliant.models import Actions, Springs
from pliant.models.springs.state import SpringState
from pliant.perception.fingertips import Fingertip
from pliant.rollout.windows import Window, observation, resampled, sample_actions, step_clock
from pliant.tracking.color.clearance import pinch_start, pusher_starts
from pliant.tracking.color.hands import FINGER_RADIUS, HandRays
from pliant.tracking.color.least_squares import Residuals, SimulationFit
from pliant.tracking.color.material import RoughMaterial
from pliant.tracking.color.objective import MeshObjective
from pliant.tracking.color.splines import DEPTH, SCALES, HandSplines

# Seconds between the frames that are compared.
_FRAME_INTERVAL = 0.1
# Rollouts in a batch of random starts.
_STARTS = 16


class MoveFit:
    """The unknown poses of the `hands` during some `frames`, and the fits that find them.

    Args:
        start: An episode of those frames. Its first has the mesh's pose, and it has a gripper for each hand.
        fingertips: Those hands. With none, the episode's own actions are known, and only the material is not.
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
        clock, seconds = step_clock(model, start.duration), start.time - start.time[0]
        self._frame_steps, self._last_step = seconds / model.time_step, len(clock) - 1
        self._actions = sample_actions(model, [self._window], clock, torch.float32)
        stride = max(1, round(_FRAME_INTERVAL / np.median(np.diff(seconds))))
        self._compared = np.arange(len(frames) - 1, 0, -stride)[::-1]
        own = [Fingertip(pixels[frames], in_contact[frames]) for pixels, in_contact in fingertips]
        self.hands = HandSplines(HandRays.of(objective), own, seconds, clock)
        assert start.ground is not None
        self._ground, self._rng = start.ground, np.random.default_rng(0)

    def begin(self, hand: int, position: np.ndarray | None = None, *, pushes: bool = False) -> None:
        """Start a `hand` anew at a `position` (3,) m, or else where its fingertip meets the object."""
        if position is None:
            position = pinch_start(self._objective, self._pose, self.hands.pixels[0, hand])
        on_top = self._ground + 2 * self._objective.radius + FINGER_RADIUS
        self.hands.begin(hand, position, on_top, pushes=pushes)

    def pushing(self, hand: int) -> "MoveFit | None":
        """A copy in which a `hand` pushes, from the place that explains the move best, if it can at all."""
        other, candidates = copy.copy(self), []
        other.hands = hands = copy.deepcopy(self.hands)
        pixels = hands.pixels[: hands.releases[hand] + 1, hand]
        for start in pusher_starts(self._objective, self._pose, pixels, self._ground):
            other.begin(hand, start, pushes=True)
            candidates.append(hands.knots.copy())
        if not candidates:
            return None
        residuals = other._knot_residuals(self._start(), (0, self._last_step), np.array(candidates))
        hands.knots = candidates[residuals.losses().argmin()]
        return other

    def fit_hands(self, *, is_first: bool) -> None:
        """One pass over the knots. The first tries random depths, and turns no hand."""
        hands, state, steps = self.hands, self._start(), self.hands.knot_steps
        # A rope or a cloth swivels in a pinch, and so does not show how the hand turns.
        turns = self._model.structure.kind == "solid" and not is_first
        for knot in range(1, len(steps)):
            self._attach_tracks(steps[knot - 1], state.positions[0])
            free, last = hands.free(knot, turns=turns), min(knot + 1, len(steps) - 1)
            if free.any() and len(self._compared_in(steps[knot - 1], steps[last])):
                problem, x = self._knot_problem(state, knot, last, free), hands.knots[free]
                if is_first and free[..., DEPTH].any():
                    x = problem.best_of(hands.random_depths(knot, _STARTS, self._rng)[:, free])[0]
                change = np.zeros(hands.knots.shape)
                change[free] = problem.descend(x, 1)[0] - hands.knots[free]
                # The later knots move along, so that the next fit starts nearby.
                change[knot + 2 :] = change[last]
                hands.knots += change
            actions = self._actions_of(hands.knots[None], steps[knot - 1], steps[knot])
            state = self._model.advance(state, actions)[1]

    def loss(self) -> float:
        """Metres, of the whole move."""
        poses = self.simulate()[None, self._compared]
        return float(self._objective.residuals(self.frames[0] + self._compared, poses).losses()[0])

    def fit_material(self, material: RoughMaterial, *, steps: int, search: bool) -> float:
        """Fit it to the whole move, after a batch of random starts if `search`. Returns the loss in m."""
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
        path = self._model.advance(state, self._actions_of(self.hands.knots[None], 0, self._last_step))[0]
        return (
            resampled(torch.cat([state.positions[:, None], path], 1), self._frame_steps[None])[0]
            .double()
            .numpy()
        )

    def hand_poses(self) -> tuple[np.ndarray, Rotation]:
        """In all its frames: positions (F, G, 3) m, NaN out of contact, and rotations since the first."""
        positions, rotations = self.hands.poses(self.hands.knots[None], np.arange(self._last_step + 1))
        paths, turns = (
            resampled(torch.from_numpy(each), self._frame_steps[None])[0].numpy()
            for each in (positions, rotations.as_rotvec())
        )
        in_contact = self._frame_steps.round()[:, None] < self.hands.releases
        return np.where(in_contact[..., None], paths, np.nan), Rotation.from_rotvec(turns)

    def _start(self) -> SpringState:
        return self._model.start(observation([self._window]))[0]

    def _actions_of(self, knots: np.ndarray, first: int, last: int) -> Actions:
        """Of the steps `first:last`, for K sets of `knots` (K, n, G, 6)."""
        actions = self._actions.between(first, last).select([0] * len(knots))
        if not knots.size:
            return actions
        positions, rotations = self.hands.poses(knots, steps := np.arange(first, last + 1))
        return replace(
            actions,
            gripper_position=torch.from_numpy(positions).float(),
            gripper_rotation=torch.from_numpy(rotations.as_quat(scalar_first=True)).float(),
            gripper_closed=torch.from_numpy(self.hands.closed(steps)).repeat(len(knots), 1, 1),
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
        actions = self._actions_of(self.hands.knots[None], 0, self._last_step)
        batch, state = self._model.object.variant_batch(self._model), self._start()
        for x in vectors:
            material.write(x)
            batch.add(state, actions)
        diverged = torch.full((1, actions.steps, *self._pose.shape), torch.nan)
        paths = torch.cat([each.path if each else diverged for each in batch.run(wrenches=False)])
        return self._residuals(state.positions.expand(len(paths), -1, -1), paths, 0)

    def _knot_residuals(self, state: SpringState, span: tuple[int, int], knots: np.ndarray) -> Residuals:
        """Of the steps in `span`, from `state`, for K sets of `knots` (K, n, G, 6)."""
        states, actions = state.select([0] * len(knots)), self._actions_of(knots, *span)
        try:
            path = self._model.advance(states, actions)[0]
        except DivergenceError:
            path = torch.full((len(knots), actions.steps, *self._pose.shape), torch.nan)
        return self._residuals(states.positions, path, span[0])

    def _knot_problem(self, state: SpringState, first: int, last: int, free: np.ndarray) -> SimulationFit:
        """The fit of the entries that are `free` (n, G, 6) in the knots `first` to `last`, from `state`."""
        hands, top = self.hands, self._pose[:, 2].max()
        span = hands.knot_steps[first - 1], hands.knot_steps[last]

        def knots_of(vectors: np.ndarray) -> np.ndarray:
            knots = hands.knots[None].repeat(len(vectors), 0)
            knots[:, free] = vectors
            return knots

        return SimulationFit(
            residuals=lambda vectors: self._knot_residuals(state, span, knots_of(vectors)),
            prior=lambda vectors: hands.prior(knots_of(vectors), last, top),
            allowed=lambda vectors: hands.allowed(knots_of(vectors))[:, free],
            scales=np.broadcast_to(SCALES, free.shape)[free],
        )

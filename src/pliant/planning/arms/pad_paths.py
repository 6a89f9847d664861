"""The path of a robot's fingertips through one move, sampled at the twin's time step."""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from pliant.geometry.measures import unit
from pliant.planning.arms.grips import Grip
from pliant.planning.objective import PlanObjective
from pliant.robot.rig import Rig

# The mean speed of the fingers in m/s. Faster ones would lag the hand, which rises as they close.
_FINGER_SPEED = 0.085
# Seconds that a servo is given to arrive, at least.
_PAUSE = 0.2
# Seconds over which the path of a cloth's held part is smoothed, and metres that it stays above the table.
_SMOOTHING, _ABOVE_CLOTH = 0.1, 0.012
# Metres, the least height of a fold. A shorter flap would not turn over, but shove the rest.
_LEAST_ARC = 0.06
# Metres: the opening that lets a cloth go, and how far the hand then sweeps on to lay its edge down.
_LET_GO, _SWEEP = 0.04, 0.03


class PadSamples(NamedTuple):
    """H hands at S instants.

    Attributes:
        poses: (S, H, 4, 4) m, the pad frame's axes about the point between the tips.
        openings: (S, H) m as commanded, and `spans` as the material lets them close.
        closed: (S, H) from when the fingers begin to close.
        steps: (S,) the twin's step that each instant stands for.
    """

    poses: np.ndarray
    openings: np.ndarray
    spans: np.ndarray
    closed: np.ndarray
    steps: np.ndarray


def at_tips(rig: Rig, joints: np.ndarray, spans: np.ndarray | None = None) -> np.ndarray:
    """(..., H, 4, 4) m, the `poses` of `PadSamples` at `joints` (..., J), or with `spans` (..., H) m."""
    poses, spans = rig.pad_poses(rig.tree.poses(joints)), rig.openings(joints) if spans is None else spans
    for index, hand in enumerate(rig.hands):
        pose = poses[..., index, :, :]
        pose[..., :3, 3] += np.matvec(pose[..., :3, :3], hand.between_tips(spans[..., index]))
    return poses


class PadPath:
    """Builds `PadSamples` from the `joints` (J,) on, within the `objective`'s speeds.

    Set `goal`, `opening`, `stall`, `closed` and `step`, and then `move` there.
    """

    def __init__(
        self, rig: Rig, joints: np.ndarray, closed: np.ndarray, objective: PlanObjective, time_step: float
    ) -> None:
        self._objective, self._time_step = objective, time_step
        self._pause = max(_PAUSE, *(2 * sum(arm.lag) for arm in rig.arms))
        self.goal, self.opening, self.closed = at_tips(rig, joints), rig.openings(joints), closed.copy()
        self.stall, self.step = np.zeros(len(rig.hands)), 0.0
        self._parts: list[PadSamples] = []
        self._add(self.goal[None].copy(), self.opening[None].copy(), np.zeros(1))

    def samples(self) -> PadSamples:
        return PadSamples(*map(np.concatenate, zip(*self._parts, strict=True)))

    def move(self, speed: float = 1.0) -> None:
        """In a straight line from rest to rest, at that share of the speed limit."""
        poses, openings, _, _, step = (each[-1] for each in self._parts[-1])
        shifts = self.goal[:, :3, 3] - poses[:, :3, 3]
        turns = Rotation.from_matrix(self.goal[:, :3, :3] @ poses[:, :3, :3].mT).as_rotvec()
        # The top speed of sin^2 is pi / 2 times its mean.
        seconds = max(
            np.pi / 2 * np.linalg.norm(shifts, axis=1).max() / (speed * self._objective.max_speed),
            np.pi / 2 * np.linalg.norm(turns, axis=1).max() / self._objective.max_turn_rate,
            np.abs(self.opening - openings).max() / _FINGER_SPEED,
        )
        count = max(1, math.ceil(seconds / self._time_step))
        done = np.sin(np.arange(1, count + 1) / count * np.pi / 2) ** 2
        path = np.tile(poses, (count, 1, 1, 1))
        path[..., :3, 3] += done[:, None, None] * shifts
        path[..., :3, :3] = Rotation.from_rotvec(done[:, None, None] * turns).as_matrix() @ poses[:, :3, :3]
        self._add(path, openings + np.outer(done, self.opening - openings), step + done * (self.step - step))

    def wait(self) -> None:
        count = math.ceil(self._pause / self._time_step)
        self.follow(np.tile(self.goal, (count, 1, 1, 1)), np.full(count, self.step))

    def follow(self, poses: np.ndarray, steps: np.ndarray) -> None:
        """Through `poses` (n, H, 4, 4) m, which stand for those `steps` (n,)."""
        self.goal, self.step = poses[-1].copy(), float(steps[-1])
        self._add(poses, np.tile(self.opening, (len(poses), 1)), steps)

    def _add(self, poses: np.ndarray, openings: np.ndarray, steps: np.ndarray) -> None:
        closed = np.tile(self.closed, (len(poses), 1))
        self._parts.append(PadSamples(poses, openings, np.maximum(openings, self.stall), closed, steps))


def with_material(grip: Grip, particles: np.ndarray, edge: np.ndarray, time_step: float) -> np.ndarray:
    """(T + 1, 3) m, the tips of a cloth's `grip`, for its `particles` (T + 1, P, 3) m in the twin.

    The twin is held by its very edge, which ends at `edge` (3,) m, and the fingers further in. They go where
    that material goes.
    """
    assert grip.material is not None
    held = gaussian_filter1d(grip.material @ particles, _SMOOTHING / time_step, axis=0, mode="nearest")
    # They rise before they set off, so as not to drag the cloth along the table.
    begun = (np.arange(len(held)) * time_step / (3 * _SMOOTHING)).clip(max=1)
    shifts, inward = (held - held[0]) * begun[:, None], unit(grip.hold - grip.entry)
    lowest = _ABOVE_CLOTH * begun
    if (edge - held[-1]) @ inward > 0:
        # A fold. Cloth leaves the fingers straight down, and below a semicircle it shoves the rest.
        chord = shifts[-1, :2]
        done = (shifts[:, :2] @ chord / (chord @ chord + 1e-12)).clip(0, 1)
        diameter = max(float(np.linalg.norm(chord)), 2 * _LEAST_ARC)
        lowest = np.maximum(lowest, diameter * np.sqrt(done * (1 - done)))
    shifts[:, 2] = np.maximum(shifts[:, 2], lowest)
    return grip.hold + shifts


def letting_go(grip: Grip, tips: np.ndarray, edge: np.ndarray) -> tuple[float, np.ndarray]:
    """The opening in m, and the shift (3,) m of the `tips` meanwhile, for a twin held at `edge` (3,) m."""
    if grip.material is None:
        return grip.opening, np.zeros(3)
    # A cloth's edge stands up between the fingers, and the trailing one tips it over.
    return min(_LET_GO, grip.opening), _SWEEP * unit((edge - tips) * [1, 1, 0])

"""Finds a soft arm's unmarked base from how its markers move.

A guess of the base makes the arm a straight rod from there to the markers that move most. In each frame that
rod is bent into a circular arc, and stretched a little, so as to fit the markers. Of a sphere of guesses the
one with the least misfit is refined. The fit of the dynamics refines it again.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.errors import InputError, PliantWarning
from pliant.geometry.measures import unit
from pliant.geometry.sampling import farthest_samples, is_seen, subsample_evenly
from pliant.models.continuum.body import Body
from pliant.models.continuum.drift import drift

# The most frames that are read, and of those the most frames and markers that are fitted.
_SAMPLES, _FRAMES, _MARKERS = 4000, 24, 12
# The rest pose is the median of this share of the frames, whose recent commands are nearest to neutral.
_AT_REST = 0.02
# Seconds before a frame at which those commands are read.
_RECENT = np.array([0.0, 0.15, 0.3])
# The guesses: so many directions, and distances as multiples of the farthest that a marker moves.
_DIRECTIONS, _DISTANCES = 60, np.geomspace(0.8, 40, 9)
# A stretch counts as a misfit of this share of what it moves the tip by.
_STRETCH_COST = 0.3
_GAUSS_NEWTON_STEPS = 4
# A marker is fixed to the world if it moves less than this share of the most, or than this multiple of its
# noise.
_STILL, _NOISE_MULTIPLE = 0.02, 2.0
# A misfit of over this share of how far the markers move is not that of one arm.
_MAX_MISFIT = 0.13
# The most `drift`, over how far the markers move. A steady crawl has about 0.58.
_MAX_DRIFT = 0.4


def control_scales(episodes: Sequence[Episode]) -> tuple[np.ndarray, np.ndarray]:
    """(A,) each control's value at rest, and (A,) its largest distance from that.

    The value is zero, unless the control stays far from zero, as a servo's pulse width does.
    """
    counts = {each.controls.shape[1]: each.label for each in episodes if each.controls is not None}
    if len(counts) > 1:
        found = ", and ".join(f"{label} has {count}" for count, label in counts.items())
        raise InputError(f"The episodes differ in their number of `controls`: {found}. Give each the same.")
    controls = np.concatenate([episode.controls for episode in episodes])
    low, high = np.nanmin(controls, 0), np.nanmax(controls, 0)
    neutral = np.where(np.maximum(low, -high) > (high - low) / 2, (low + high) / 2, 0.0)
    return neutral, np.maximum(high - neutral, neutral - low)


def find_body(episodes: Sequence[Episode]) -> tuple[Body, float]:
    """The body, and the farthest in metres that its markers typically move from rest."""
    frames, rest = _frames_and_rest(episodes)
    moves = np.ma.masked_invalid(np.linalg.norm(frames - rest, axis=-1))
    travel = np.sqrt(np.square(moves).mean(0)).filled(0)
    if not (most := travel.max()) > 1e-6:
        raise InputError(f"{episodes[0].label}: no point moves, so nothing shows what the `controls` do.")
    is_fixed = (travel < np.maximum(_STILL * most, _NOISE_MULTIPLE * _noise(episodes))) & (travel < most)
    moving = np.flatnonzero(~is_fixed)
    markers = moving[
        farthest_samples(rest[moving], np.where(travel[moving] < most, 1e9, np.inf), most=_MARKERS)
    ]
    if drift(episodes, markers) > _MAX_DRIFT * most:
        raise InputError(
            f"{episodes[0].label}: its markers travel on while the `controls` repeat, so it has no "
            "fixed base. Describe a robot that moves about with a `scene`."
        )
    poses, tip = _varied_poses(frames[:, markers], rest[markers]), rest[travel > 0.7 * most].mean(0)
    reach = float(np.nanmax(np.abs(poses - rest[markers])))
    base, misfit = _best_base(tip, reach, rest[markers], poses)
    axes = _axes_along((tip - base)[None])[0]
    body = Body(base, axes, float(((rest[moving] - base) @ axes[2]).max()), rest, is_fixed)
    if misfit > _MAX_MISFIT * reach or reach > 1.5 * body.length:
        warnings.warn(
            f"{episodes[0].label}: its markers do not move as on one arm with a fixed base: the best "
            f"such arm, of {body.length:.3g} m, misses them by {misfit:.2g} m. Describe any other robot "
            "with a `scene`.",
            PliantWarning,
            stacklevel=2,
        )
    return body, reach


def _varied_poses(frames: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Those of the `frames` (F, N, 3) m that are farthest from the `rest` (N, 3) m and from each other."""
    moves = np.nan_to_num(frames - rest).reshape(len(frames), -1)
    # The very farthest are often spikes, so they are left out.
    usual = np.flatnonzero(np.abs(moves).max(1) <= np.quantile(np.abs(moves).max(1), 0.98))
    return frames[usual[farthest_samples(moves[usual], np.square(moves[usual]).sum(1), most=_FRAMES)]]


def _best_base(
    tip: np.ndarray, reach: float, rest: np.ndarray, poses: np.ndarray
) -> tuple[np.ndarray, float]:
    """The base (3,) m whose arcs fit the `poses` best, and the misfit of one marker in metres."""

    def misfits(offsets: np.ndarray) -> np.ndarray:
        return _misfits(tip + reach * offsets, tip, rest, poses)

    guesses = (_DISTANCES[:, None, None] * _sphere(_DIRECTIONS)).reshape(-1, 3)
    best = minimize(
        lambda each: misfits(each[None])[0],
        guesses[misfits(guesses).argmin()],
        method="Nelder-Mead",
        bounds=[(-_DISTANCES[-1], _DISTANCES[-1])] * 3,
        options={"maxfev": 150},
    )
    return tip + reach * best.x, best.fun / len(rest) ** 0.5


def _noise(episodes: Sequence[Episode]) -> np.ndarray:
    """(N,) m, each marker's error in one frame. White noise has second differences of sqrt(6) times that."""
    chosen = (episodes[index].points[:500] for index in subsample_evenly(np.arange(len(episodes)), 8))
    jitter = np.linalg.norm(np.concatenate([np.diff(points, 2, axis=0) for points in chosen]), axis=-1)
    return np.ma.median(np.ma.masked_invalid(jitter), axis=0).filled(0) / 6**0.5


def _frames_and_rest(episodes: Sequence[Episode]) -> tuple[np.ndarray, np.ndarray]:
    """A sample (F, N, 3) m of the frames, and the rest pose (N, 3) m."""
    (neutral, ranges), frames, efforts = control_scales(episodes), [], []
    for episode in episodes:
        chosen = subsample_evenly(np.arange(episode.frame_count), max(2, _SAMPLES // len(episodes)))
        commands = ActionTrack(episode).controls_at((episode.time[chosen, None] - _RECENT).ravel())
        frames.append(episode.points[chosen])
        efforts.append(np.square((commands - neutral) / ranges.clip(1e-30)).reshape(len(chosen), -1).sum(1))
    points = np.concatenate(frames).astype(np.float64)[np.concatenate(efforts).argsort(kind="stable")]
    rest = np.full(points.shape[1:], np.nan)
    for marker in np.flatnonzero(is_seen(points).any(0)):
        seen = points[is_seen(points[:, marker]), marker]
        rest[marker] = np.median(seen[: max(1, round(_AT_REST * len(seen)))], 0)
    return points, rest


def _sphere(count: int) -> np.ndarray:
    """(count, 3) evenly spread directions, on a Fibonacci lattice."""
    heights, angles = np.linspace(-1, 1, count), np.pi * (3 - np.sqrt(5)) * np.arange(count)
    return np.stack([*np.sqrt(1 - heights**2) * [np.cos(angles), np.sin(angles)], heights], 1)


def _axes_along(directions: np.ndarray) -> np.ndarray:
    """(G, 3, 3) right-handed axes as rows, whose last are along `directions` (G, 3)."""
    z = unit(directions)
    y = unit(np.cross(z, np.eye(3)[np.abs(z).argmin(1)]))
    return np.stack([np.cross(y, z), y, z], 1)


def _misfits(bases: np.ndarray, tip: np.ndarray, rest: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """(G,) m, for each of `bases` (G, 3), the mean misfit of the best arcs to the `poses` (F, N, 3) m."""
    axes, lengths = _axes_along(tip - bases), np.linalg.norm(tip - bases, axis=1)[:, None, None]
    places = ((rest - bases[:, None]) @ axes.mT / lengths)[:, None]
    targets = (poses - bases[:, None, None]) @ axes.mT[:, None] / lengths[..., None]

    def residuals(arcs: np.ndarray) -> np.ndarray:
        misses = np.nan_to_num(_on_arcs(places, arcs) - targets).reshape(*arcs.shape[:2], -1)
        return np.concatenate([misses, _STRETCH_COST * arcs[..., 2:]], -1)

    arcs = np.zeros((len(bases), len(poses), 3))
    for _ in range(_GAUSS_NEWTON_STEPS):
        now = residuals(arcs)
        slopes = np.stack([residuals(arcs + step) - now for step in 1e-6 * np.eye(3)], -2) / 1e-6
        arcs -= np.linalg.solve(slopes @ slopes.mT + 1e-6 * np.eye(3), slopes @ now[..., None])[..., 0].clip(
            -1, 1
        )
    return np.linalg.norm(residuals(arcs), axis=-1).mean(1) * lengths[:, 0, 0]


def _on_arcs(places: np.ndarray, arcs: np.ndarray) -> np.ndarray:
    """(..., N, 3) where `places` (..., N, 3) of a straight rod of unit length go on `arcs` (..., 3).

    An arc is the angles in rad by which the tip bends towards x and y, and the stretch. A point at the height
    s and the offset r towards the bend goes to r cos a + l (1 - cos a) / a across and l sin(a) / a - r sin a
    along, with a the angle at s and l the stretched s.
    """
    bend, heights = arcs[..., None, :2], places[..., 2].clip(0)
    angle = np.hypot(bend[..., 0], bend[..., 1]) + 1e-9
    towards, turn, length = bend / angle[..., None], angle * heights + 1e-12, heights * (1 + arcs[..., 2:])
    offset, cosine, sine = (places[..., :2] * towards).sum(-1), np.cos(turn), np.sin(turn)
    across = places[..., :2] + towards * ((length / turn - offset) * (1 - cosine))[..., None]
    along = (length / turn - offset) * sine + places[..., 2] - heights
    return np.concatenate([across, along[..., None]], -1)

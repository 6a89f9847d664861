"""Follows a hand's pinch or fingertip through colour images, and finds when it moves the object.

In each frame the tip m_t is detected in the masks, and its velocity v_t comes from the hand's optical flow.
Detections jump and velocities drift, so the path minimises

    sum_t |x_(t+1) - x_t - v_t|^2 + w sum_t rho(|x_t - m_t|),      with rho the Cauchy loss.

Contact is the likeliest path through a two-state hidden Markov model. Travel that the nearby surface follows
counts for contact, and travel that it does not follow counts against it.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import uniform_filter1d

from pliant.data.capture.reader import View
from pliant.geometry.sampling import subsample_randomly
from pliant.perception.images import bounds, grown

# Metres. The hand's pixels this much beyond its smallest gap are next to the object, and the outermost so
# many metres of those are the tip.
_NEXT_TO_OBJECT, _TIP_LENGTH = 0.008, 0.008
# Metres from the tip within which flow is measured: the fingers, and the surface that they could move.
_FINGERS, _SURROUNDINGS = 0.06, 0.11
# Seconds over which detections correct the integrated velocity, and the metres at which one counts half.
_CORRECTION_TIME, _DETECTION_SCALE = 0.4, 0.015
# Metres between the masks, at most for a touch and at least for no contact.
_TOUCHING_GAP, _APART_GAP = 0.01, 0.03
# The surface's share of the hand's motion, below which it stays behind and above which it follows.
_FOLLOWING = (0.15, 0.45)
# The costs of the Markov model, in metres of contrary travel: of a change of state, of a second in contact
# while apart, and of a second out of contact while touching.
_SWITCH_COST, _APART_COST, _TOUCHING_COST = 0.015, 0.3, 0.005


class Fingertip(NamedTuple):
    """One hand in T frames.

    Attributes:
        pixels: (T, 2) its pinch or fingertip.
        in_contact: (T,) whether it holds or pushes the object.
    """

    pixels: np.ndarray
    in_contact: np.ndarray


class FingertipTracker:
    """Measures one hand in one camera, at whose distance a pixel spans `pixel_width` metres."""

    def __init__(self, pixel_width: float) -> None:
        self._pixel_width = pixel_width
        self._tips: list[np.ndarray] = []
        self._gaps: list[float] = []
        # For each interval between frames: the tip's velocity in pixels, and the share that follows it.
        self._velocities: list[np.ndarray] = []
        self._following: list[float] = []
        self._previous: tuple[View, np.ndarray] | None = None
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        self._flow.setFinestScale(0)

    def step(self, view: View, hand: np.ndarray) -> None:
        """Take the next `view`, in which this hand has the mask `hand` (H, W)."""
        assert view.mask is not None
        if self._previous:
            velocity, following = self._motion(*self._previous, view)
            self._velocities.append(velocity)
            self._following.append(following)
        tip, gap = (
            self._detect(hand, view.mask) if hand.any() and view.mask.any() else (np.full(2, np.nan), np.nan)
        )
        self._tips.append(tip)
        self._gaps.append(gap)
        self._previous = view, hand

    def result(self, time: np.ndarray) -> Fingertip | None:
        """For the first frames, at `time` (T,) s. None if the hand was never seen with the object."""
        count, interval = len(time), float(np.median(np.diff(time)))
        tips, velocities = np.array(self._tips[:count]), np.array(self._velocities[: count - 1])
        if np.isnan(tips).all():
            return None
        pixels = _fused(
            tips, velocities, (interval / _CORRECTION_TIME) ** 2, _DETECTION_SCALE / self._pixel_width
        )
        # Averaging first keeps the jitter of a hand at rest from counting as travel.
        window = 1 + 2 * round(0.07 / interval)
        steady = uniform_filter1d(np.nan_to_num(velocities), window, axis=0)
        travel = np.append(np.linalg.norm(steady, axis=1), 0) * self._pixel_width
        follows = np.interp(np.append(self._following[: count - 1], 0), _FOLLOWING, (0, 1))
        gaps = np.array(self._gaps[:count])
        free = travel * follows + interval * _TOUCHING_COST * (gaps < _TOUCHING_GAP)
        touching = travel * (1 - follows) + interval * _APART_COST * ~(gaps < _APART_GAP)
        return Fingertip(pixels, _viterbi(np.column_stack([free, touching]), _SWITCH_COST))

    def _detect(self, hand: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, float]:
        """The tip (2,) and its gap in metres. Of the part next to the object, it is farthest from the arm."""
        box, pixels = bounds(hand | mask, 0), np.argwhere(hand)[:, ::-1]
        gaps = (
            self._pixel_width * cv2.distanceTransform((~mask[box]).view(np.uint8), cv2.DIST_L2, 3)[hand[box]]
        )
        on_border = ((pixels <= 1) | (pixels >= np.subtract(hand.shape[::-1], 2))).any(1)
        # A mask may end at the wrist. That is away from the object, and mostly above it.
        wrist = pixels[np.argmax(gaps - 0.6 * self._pixel_width * pixels[:, 1])]
        arm = pixels[on_border].mean(0) if on_border.any() else wrist
        near = pixels[gaps <= gaps.min() + _NEXT_TO_OBJECT]
        reach = self._pixel_width * np.linalg.norm(near - arm, axis=1)
        return near[reach >= reach.max() - _TIP_LENGTH].mean(0), float(gaps.min())

    def _motion(self, before: View, hand: np.ndarray, after: View) -> tuple[np.ndarray, float]:
        """The velocity (2,) of the last tip, and the share of it that the fastest nearby surface has."""
        tip, radius = self._tips[-1], max(16, round(_SURROUNDINGS / self._pixel_width))
        if np.isnan(tip).any():
            return tip, 0.0
        assert before.mask is not None and before.occluder is not None
        corner = np.maximum(tip.astype(int) - radius, 0)
        box = slice(corner[1], corner[1] + 2 * radius), slice(corner[0], corner[0] + 2 * radius)
        first, second = (cv2.cvtColor(view.color[box], cv2.COLOR_RGB2GRAY) for view in (before, after))
        flow = self._flow.calc(first, second, None)  # type: ignore[call-overload]
        offsets = np.stack(np.meshgrid(*map(np.arange, first.shape[::-1])), -1) - (tip - corner)
        fingers = grown(hand[box], -1) & (np.linalg.norm(offsets, axis=-1) < _FINGERS / self._pixel_width)
        starts, moves = subsample_randomly(np.stack([offsets[fingers], flow[fingers]], 1), 200).swapaxes(0, 1)
        motion = (
            cv2.estimateAffinePartial2D(starts.copy(), starts + moves, method=cv2.LMEDS)[0]
            if len(starts) > 5
            else None
        )
        if motion is None:
            return np.full(2, np.nan), 0.0
        velocity, surface = motion[:, 2], flow[before.mask[box] & ~grown(before.occluder[box], 4)]
        along = np.quantile(surface @ velocity, 0.95) if len(surface) else 0.0
        return velocity, float(along / (velocity @ velocity + 1e-9))


def _fused(tips: np.ndarray, velocities: np.ndarray, weight: float, scale: float) -> np.ndarray:
    """(T, 2) the path of the module's equation, from `tips` (T, 2) and `velocities` (T - 1, 2) with gaps."""
    links = np.where(np.isnan(velocities[:, 0]), weight, 1.0)
    pulls = np.diff(np.pad(links[:, None] * np.nan_to_num(velocities), ((1, 1), (0, 0))), axis=0)
    is_seen, tips = ~np.isnan(tips[:, 0]), np.nan_to_num(tips)
    path = tips
    for _ in range(5):
        weights = weight * is_seen / (1 + np.square((path - tips) / scale).sum(1))
        bands = np.array([np.append(0, -links), np.append(0, links) + np.append(links, 0) + weights])
        path = solveh_banded(bands, weights[:, None] * tips - pulls)
    return path


def _viterbi(costs: np.ndarray, switch: float) -> np.ndarray:
    """(T,) the cheapest sequence from state 0, with `costs` (T, 2) and `switch` for each change."""
    totals, sources = costs[0] + [0, switch], []
    for row in costs[1:]:
        options = totals + switch * (1 - np.eye(2))
        sources.append(options.argmin(1))
        totals = options.min(1) + row
    states = [int(totals.argmin())]
    for source in reversed(sources):
        states.append(int(source[states[-1]]))
    return np.array(states[::-1], bool)

"""Checks of a new recording against those that a twin was fitted on, which show more than physics alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pliant.data.episode import Episode
from pliant.data.held_part import LONGEST_DELAY, HeldPart, held_parts
from pliant.data.marker_layout import MarkerLayout
from pliant.data.plausibility.clocks import candidate_delays, span_of
from pliant.data.plausibility.hanging import find_drape
from pliant.data.plausibility.motion import MotionSample
from pliant.data.plausibility.scale import TIME_UNIT_REMEDY
from pliant.data.sampling import grippers_at
from pliant.data.units import GRAVITY, METRES, turn_up
from pliant.geometry.sampling import is_seen, quantiles, subsample_evenly

# Share of the object's size by which a gripper may be farther from it than in the fit.
_REACH_MARGIN = 0.1
# Seconds by which the delay may differ from the fit's. The takes of the real cloth span 0.27 to 0.45 s.
_DELAY_MARGIN = 0.25
# Another delay is believed if the held part slips this many times less with it than with the fit's. A slip
# under the second, a share of the object's size, is harmless.
_SLIP_FACTOR, _LEAST_SLIP = 1.5, 0.02
# A wrong unit of time changes the frame interval. One within this factor of the fit's is not questioned.
_OTHER_RATE = 2.5
# Factors beyond the fit's range, of the swing's gravity and of the acceleration. Both go with the square of
# the error in time. The acceleration must also exceed the last, in m/s^2, since actions may truly be faster.
_GRAVITY_FACTOR, _ACCELERATION_FACTOR, _HIGH_ACCELERATION = 4.0, 5.0, 2 * GRAVITY
# Relative error within which distances match a unit of length.
_UNIT_TOLERANCE = 0.15


@dataclass(frozen=True)
class GraspRange:
    """How the held part follows its grippers over a set of recordings. See `HeldPart`.

    Attributes:
        reach: Metres, the largest distance from a tool centre to its nearest point.
        slip: Metres, the largest variation of such a distance.
        delay: Seconds, the median delay of the points behind the grippers.
        point_count: The fewest points that a recording has.
    """

    reach: float
    slip: float
    delay: float
    point_count: float

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> Self | None:
        """None if no episode shows a grasp."""
        parts = [part for episode in episodes for part in held_parts(episode)]
        if not parts:
            return None
        delays = np.array([part.likeliest_delay() for part in parts])
        slips = [part.slip(delay[None])[0] for part, delay in zip(parts, delays, strict=True)]
        reach, count = max(part.reach[0] for part in parts), min(each.point_count for each in episodes)
        return cls(float(reach), float(max(slips)), float(np.median(delays)), count)

    def wrong_frame(self, episode: Episode, frames: int) -> str | None:
        """Whether, in the first `frames`, a gripper that alone holds the object up is out of its reach."""
        if episode.ground is not None or episode.driven.size or episode.has_obstacles:
            return None
        sample = subsample_evenly(np.arange(frames), 8)
        points, grippers = episode.points[sample], grippers_at(episode, sample, self.delay)
        seen = is_seen(points)
        if not episode.gripper_count or not seen.any():
            return None
        if episode.gripper_closed is not None:
            grippers = grippers[:, episode.gripper_closed[episode.action_time <= episode.time[frames]].all(0)]
        if not grippers.size:
            return None
        size = float(np.linalg.norm(np.ptp(points[seen], axis=0)))
        # The held part may be among the points that are missing.
        is_complete = seen.any(0).sum() >= 0.9 * max(self.point_count, episode.point_count)
        margin = max(_REACH_MARGIN, 0.5 / self.point_count) if is_complete else 3.0
        limit = self.reach + self.slip + margin * size

        def gap(centres: np.ndarray) -> float:
            """Metres from the object to the farthest gripper, in the frame in which each is nearest."""
            gaps = np.linalg.norm(points[:, :, None] - centres[:, None], axis=-1)
            return float(np.nanmin(gaps, axis=(0, 1)).max())

        if gap(grippers) <= limit:
            return None
        axes = [axis for axis in ("y", "-y", "x", "-x", "-z") if gap(grippers @ turn_up(axis).T) <= limit]
        cause = f"It would be in reach if its path had {axes[0]} up. " if len(axes) == 1 else ""
        return (
            f"A closed gripper starts {gap(grippers):.3g} m from the object, and was within {self.reach:.3g} "
            f"m in the fit. {cause}Give `gripper_position` in the world frame, the unit and the clock of "
            "`points`, and at the same tool centre as in the fit."
        )

    def wrong_clock(self, episode: Episode) -> str | None:
        """Whether the held part follows its gripper with another delay than in the fit."""
        parts = list(held_parts(episode))
        for part in parts:
            if (offset := self._clock_offset(part)) is not None:
                return (
                    f"The held part follows gripper {part.gripper} {abs(offset):.2f} s "
                    f"{'later' if offset > 0 else 'earlier'} than in the fit, so their clocks differ. Add "
                    f"{offset:.2f} to `gripper_time`, or give --time-unit s if they agree."
                )
        if episode.gripper_time is None:
            return None
        # Where the motion is periodic or not shown, two logs that are offset alike at both ends still tell.
        first, last = episode.time[[0, -1]] - episode.gripper_time[[0, -1]]
        is_offset = min(abs(first), abs(last)) > LONGEST_DELAY and abs(first - last) < 0.5 * abs(first)
        delays = self.delay + np.array([first, 0])
        if is_offset and all(np.less(*part.slip(delays)) for part in parts):
            return (
                f"`gripper_time` runs {span_of(episode.gripper_time)} and `time` {span_of(episode.time)}, so "
                f"they look like two clocks. If they start together, add {first:.2f} to `gripper_time`. "
                "Give --time-unit s if they agree."
            )
        return None

    def _clock_offset(self, part: HeldPart) -> float | None:
        """Seconds to add to the gripper's clock; None if no other delay is clearly better than the fit's."""
        usual, harmless = part.slip(self.delay + np.linspace(-0.1, 0.1, 5)).min(), _LEAST_SLIP * part.size
        if not part.is_complete or usual <= max(self.slip, harmless):
            return None
        slips = part.slip(delays := candidate_delays(part))
        offset = float(delays[slips.argmin()] - self.delay)
        # Points far from the gripper lag behind it, so only one that is held as firmly as in the fit counts.
        is_held = slips.min() <= max(2 * self.slip, harmless)
        return (
            offset if is_held and usual > _SLIP_FACTOR * slips.min() and abs(offset) > _DELAY_MARGIN else None
        )


@dataclass(frozen=True)
class MotionRange:
    """The time scales of a set of recordings.

    Attributes:
        interval: Seconds, the median time between frames.
        acceleration: In m/s^2, the highest `MotionSample.acceleration`.
        least_gravity: In m/s^2, the lowest `Drape.gravity`; zero if no recording shows one.
        most_gravity: The highest.
    """

    interval: float
    acceleration: float
    least_gravity: float
    most_gravity: float

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> Self:
        samples = [MotionSample(episode) for episode in episodes]
        gravities = [drape.gravity for drape in map(find_drape, samples) if drape and drape.gravity] or [0.0]
        interval = float(np.median([_interval(episode) for episode in episodes]))
        return cls(interval, max(each.acceleration for each in samples), min(gravities), max(gravities))

    def wrong_time_unit(self, episode: Episode) -> str | None:
        """Whether both its frame rate and its motion are many times faster, or slower, than in the fit."""
        speedup = self.interval / _interval(episode)
        if 1 / _OTHER_RATE < speedup < _OTHER_RATE:
            return None
        motion = MotionSample(episode)
        drape = find_drape(motion)
        if drape and drape.gravity and self.most_gravity:
            is_fast = drape.gravity > _GRAVITY_FACTOR * self.most_gravity
            is_slow = drape.gravity < self.least_gravity / _GRAVITY_FACTOR
        else:
            acceleration = max(motion.acceleration, _action_acceleration(episode))
            limit = max(_ACCELERATION_FACTOR * self.acceleration, _HIGH_ACCELERATION)
            is_fast, is_slow = acceleration > limit and self.acceleration > 0, False
        if not (is_fast if speedup > 1 else is_slow):
            return None
        pace = "fast" if speedup > 1 else "slowly"
        return (
            f"`time` runs too {pace} for seconds: frames are {_interval(episode):.3g} apart, against "
            f"{self.interval:.3g} s in the fit, and the object moves too {pace} as well. {TIME_UNIT_REMEDY}"
        )


def wrong_marker_scale(episode: Episode, layout: MarkerLayout, frames: int) -> str | None:
    """Whether, in the first `frames`, the markers have the `layout`'s distances in another unit of length."""
    if episode.point_count != layout.count or not episode.tracked:
        return None
    ratios = quantiles(layout.pair_distances(episode.points[:frames]), (0.5,))[0] / layout.lengths
    ratios = ratios[~np.isnan(ratios)]
    for unit, metres in METRES.items():
        if metres != 1 and (np.abs(ratios * metres - 1) < _UNIT_TOLERANCE).sum() > 0.75 * len(ratios):
            return (
                f"`points` is not in metres: neighbouring markers are {np.median(ratios):.3g} times as far "
                f"apart as the twin's. Give --units {unit}."
            )
    return None


def _interval(episode: Episode) -> float:
    return float(np.median(np.diff(episode.time)))


def _action_acceleration(episode: Episode) -> float:
    """In m/s^2, of the driven points, which are known even where the other points are not."""
    driven = episode.points[:, episode.driven]
    return (
        MotionSample(Episode(time=episode.time, points=driven)).acceleration if is_seen(driven).any() else 0
    )

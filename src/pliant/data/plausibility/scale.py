"""Whether lengths are in metres and times in seconds. Gravity, at 9.81 m/s^2, ties the two together."""

import numpy as np

from pliant.data.plausibility.hanging import Drape, is_pulled_down
from pliant.data.plausibility.motion import MotionSample
from pliant.data.sampling import gripper_gaps, sample_points
from pliant.data.units import GRAVITY, METRES, SECONDS

# Metres across. Nothing that can be tracked is smaller.
_TINY = 0.005
# Metres across. Above the first, the motion must be that of a large object. Above the second it must be slow
# or confirmed by the swing's gravity, and above the third confirmed.
_LARGE, _HUGE, _ENORMOUS = 3.0, 10.0, 25.0
# A hose is dragged at a walk.
_WALKING_SPEED = 2.0  # m/s
# In g, the most for a large object and for any. Hard-swung real cables reach 2.6 at the 90th percentile.
_LARGE_ACCELERATION, _ANY_ACCELERATION = 6.0, 100.0
# In g, the gravity that a swing implies. Real cables, harnesses and foam give 0.3 to 6.
_SLOWEST_SWING, _FASTEST_SWING = 0.12, 8.0
# Feet are only 3.3 times too large, so three signs must agree: the size in metres, and the swing's gravity
# and the acceleration in g. The real foam, 1.8 m across, stays under 3.5 g and 0.9 g.
_FEET_SIZE, _FEET_SWING, _FEET_ACCELERATION = 1.8, 4.0, 2.0
# Seconds. Times that are this far apart may be milliseconds or frame numbers.
LONGEST_STEP = 0.999
TIME_UNIT_REMEDY = (
    "Check the frame rate, and give the seconds in one unit of `time` as --time-unit (s if it is right)."
)


def wrong_length_unit(motion: MotionSample, drape: Drape | None) -> str | None:
    size, swing = motion.size, drape.gravity / GRAVITY if drape and drape.gravity else None
    if 0 < size < _TINY and motion.episode.point_count > 2:
        return (
            f"`points` is only {size:.2g} across, too small for metres. If it was scaled twice, give the "
            "metres in one unit, as in --units 1000. If it is truly so small, give --units m."
        )
    if size <= _LARGE and not _looks_like_feet(motion, drape):
        return None
    if swing and (swing > _FASTEST_SWING or size <= _LARGE):
        reason = f"swings as if gravity were {swing:,.0f} times the Earth's"
    elif motion.acceleration > _LARGE_ACCELERATION * GRAVITY:
        reason = f"accelerates at {motion.acceleration / GRAVITY:,.0f} g"
    elif swing and swing > _SLOWEST_SWING:
        return None
    elif size > _HUGE and motion.speed > _WALKING_SPEED:
        reason = f"moves at {motion.speed:,.0f} a second"
    elif size > _ENORMOUS:
        reason = "nothing in its motion shows that to be metres"
    else:
        return None
    across = f"{size:,.0f}" if size >= 10 else f"{size:.1f}"
    sizes = ", ".join(f"{unit} for {size * METRES[unit]:.2g} m" for unit in ("mm", "cm", "in", "ft"))
    return (
        f"`points` looks like millimetres, centimetres, inches or feet: the object is {across} across, "
        f"and {reason}. Give the --units that make its true size: {sizes}, or m if it is truly so large."
    )


def _looks_like_feet(motion: MotionSample, drape: Drape | None) -> bool:
    """Whether it is limp enough to sag between its holds, yet swings too fast and too hard for its size."""
    return bool(
        drape
        and drape.is_between_holds
        and motion.size > _FEET_SIZE
        and (drape.gravity or 0) > _FEET_SWING * GRAVITY
        and motion.acceleration > _FEET_ACCELERATION * GRAVITY
    )


def wrong_time_unit(motion: MotionSample, drape: Drape | None) -> str | None:
    step = float(np.median(np.diff(motion.episode.time)))
    if step >= LONGEST_STEP:
        if step == 1:
            found, remedy = "frame numbers", "the seconds in one frame, as in --time-unit 0.01"
        else:
            unit = min(("ms", "us", "ns"), key=lambda name: abs(np.log(step * SECONDS[name] / 0.02)))
            word = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}[unit]
            found, remedy = word, f"the unit, as in --time-unit {unit}"
        return (
            f"`time` looks like {found}, not seconds: frames are {step:.4g} apart. State {remedy}, or "
            "--time-unit s if they are truly so far apart."
        )
    hangs = motion.episode.ground is None and motion.size > _TINY and drape and is_pulled_down(drape)
    if hangs and drape and drape.swings_freely and drape.gravity and drape.gravity < _SLOWEST_SWING * GRAVITY:
        return (
            f"`time` runs too slowly for seconds: the object swings as if gravity were "
            f"{drape.gravity / GRAVITY:.2g} of the Earth's, as in slow motion or milliseconds. "
            + TIME_UNIT_REMEDY
        )
    if motion.size <= _LARGE and motion.acceleration > _ANY_ACCELERATION * GRAVITY:
        return (
            f"`time` runs too fast for seconds: the object accelerates at "
            f"{motion.acceleration / GRAVITY:,.0f} g, as in minutes, hours or days. {TIME_UNIT_REMEDY}"
        )
    return None


def wrong_gripper_frame(motion: MotionSample) -> str | None:
    """One gripper may stand idle, but not all of them, and not in another unit."""
    episode = motion.episode
    if not episode.gripper_count or motion.duration < 0.5 * episode.duration:
        return None
    gaps = gripper_gaps(episode, *sample_points(episode))
    if gaps.max() > _HUGE * max(1.0, motion.size):
        return (
            f"`gripper_position` looks like millimetres or centimetres, or like another frame: gripper "
            f"{gaps.argmax()} stays {gaps.max():,.0f} from the object. Give it in the unit and the world "
            "frame of `points`."
        )
    return None

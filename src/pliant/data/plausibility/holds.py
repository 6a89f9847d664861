"""Whether the episode says what holds the object up. A simulated one would otherwise just fall."""

import numpy as np

from pliant.data.episode import Episode
from pliant.data.held_part import LONGEST_DELAY, held_parts
from pliant.data.plausibility.motion import MotionSample
from pliant.data.units import GRAVITY
from pliant.geometry.sampling import is_seen

# Seconds. Anything has fallen by a metre by then.
_FALLING_TIME = 0.5
# Share of a gripper's travel. What it really holds keeps its distance to within a tenth, even on noisy cloth.
_SLIP = 0.2


def unsupported(episode: Episode) -> str | None:
    """For a model that has gravity, and no anchors of its own."""
    if episode.ground is not None or episode.has_obstacles or episode.driven.size:
        return None
    motion = MotionSample(episode)
    if motion.duration < _FALLING_TIME:
        return None
    if not is_seen(motion.holds).any():
        heights = np.nanmean(motion.points[..., 2], axis=1)
        # Thrown upwards, it covers a quarter of a free fall; air slows a cloth by far more.
        if np.ptp(heights) > min(0.02 * GRAVITY * motion.duration**2, 2 * motion.size):
            return None
        return (
            "Nothing holds the object up, yet it does not fall. Give the points on its clamps as `driven`, "
            "the gripper that holds it, or the table's height as `ground`."
        )
    lost = []
    for part in held_parts(episode):
        travel = np.linalg.norm(np.ptp(part.position.at(part.times)[:, 0], axis=0))
        slip = part.slip(np.linspace(-LONGEST_DELAY, LONGEST_DELAY, 31)).min()
        lost.append(part.is_complete and slip > max(_SLIP * travel, 0.05 * part.size))
    if lost and all(lost):
        return (
            "No point follows a closed gripper, and nothing else holds the object up. Put `gripper_position` "
            "in the world frame, the unit and the clock of `points`."
        )
    return None

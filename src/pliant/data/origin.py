"""Moves a scene in map or building coordinates to the origin, where float32 is fine enough to simulate it."""

import dataclasses

import numpy as np

from pliant.data.episode import Episode
from pliant.data.sampling import is_seen

_FAR = 8.0  # m


def near_origin(episode: Episode) -> tuple[Episode, np.ndarray]:
    """The episode without a shift (3,) m, and that shift. It is zero unless the scene is far out."""
    first = next(frame for frame in episode.points if is_seen(frame).any())
    point = first[is_seen(first).argmax()].astype(np.float64)
    if np.abs(point).max() < _FAR:
        return episode, np.zeros(3)
    shift = point.round()
    changes = {
        key: value - shift
        for key in ("points", "gripper_position", "load_position")
        if (value := getattr(episode, key)) is not None
    }
    ground = None if episode.ground is None else episode.ground - shift[2]
    return dataclasses.replace(episode, ground=ground, **changes), shift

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
    for key, places in (("spheres", 1), ("capsules", 2), ("boxes", 1)):
        if (value := getattr(episode, key)) is not None:
            changes[key] = value - np.pad(np.tile(shift, places), (0, value.shape[1] - 3 * places))
    if episode.world_from_camera is not None:
        changes["world_from_camera"] = episode.world_from_camera - np.pad(shift[:, None], ((0, 1), (3, 0)))
    ground = None if episode.ground is None else episode.ground - shift[2]
    return dataclasses.replace(episode, ground=ground, **changes), shift

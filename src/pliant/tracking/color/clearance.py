"""Places a fingertip next to the object and not inside it: where a push begins, and between contacts."""

import numpy as np

from pliant.geometry.measures import unit
from pliant.models.common.grasp_anchors import trapezoid_rule
from pliant.perception.fingertips import Fingertip
from pliant.tracking.color.hands import FINGER_RADIUS, HandRays
from pliant.tracking.color.objective import MeshObjective

# The heights at which a solid may be pushed, as shares of its own.
_PUSH_HEIGHTS = (0.15, 0.3, 0.45, 0.6, 0.75)
# Metres that a pusher may be from where it was detected, unless the object hides it.
_DETECTION_ERROR = 0.03
# Metres of travel that give a push its direction.
_FIRST_TRAVEL = 0.03
# A hand that is out of contact is taken to rise this steeply along its path, up to so many metres.
_RISE_SLOPE, _MAX_RISE = 0.7, 0.06
# Its gap to the object opens at so many m/s, up to so many metres, since a rollout differs from the tracks.
_PARTING_SPEED, _MAX_GAP = 0.15, 0.02
# Near the horizon a height would put it far off, so its depth grows by at most this factor.
_MAX_RECESSION = 1.3
_UP = np.array([0.0, 0.0, 1.0])


def pinch_start(objective: MeshObjective, pose: np.ndarray, pixel: np.ndarray) -> np.ndarray:
    """(3,) m, a fingertip that touches the `pose` (P, 3) m where it is seen nearest `pixel` (2,).

    One that began inside the surface would knock the object aside as it arrives, and again as it leaves.
    """
    touched = objective.surface_point(pose, pixel)
    surface = _surface(objective, pose)
    return _cleared(
        objective, surface[np.linalg.norm(surface - touched, axis=1) < _DETECTION_ERROR], touched, 0.0
    )


def pusher_starts(
    objective: MeshObjective, pose: np.ndarray, pixels: np.ndarray, ground: float
) -> np.ndarray:
    """(K, 3) m, where a fingertip that moves along `pixels` (S, 2) may touch the side of a `pose` (P, 3) m.

    It is on its ray, or behind the object and below where it disappears. There are none if it is on top.
    """
    camera, width = objective.evidence.cameras[0], objective.pixel_widths[0]
    surface, touched = _surface(objective, pose), objective.surface_point(pose, pixels[0])
    lowest, top = ground + min(FINGER_RADIUS, 2 * objective.radius), pose[:, 2].max()
    heights = np.unique(np.maximum(ground + (top - ground) * np.array(_PUSH_HEIGHTS), lowest))
    travel = width * np.linalg.norm(pixels - pixels[0], axis=1)
    ends = pixels[[0, int(np.argmax(travel >= min(_FIRST_TRAVEL, travel.max())))]]
    starts = []
    for height in heights:
        seen, later = camera.lift(ends, camera.depth_at_height(ends, height))
        backward = unit(seen - later)
        for guess in (seen, np.append(touched[:2], height)):
            near = surface[np.linalg.norm((surface - guess)[:, :2], axis=1) < 3 * _DETECTION_ERROR]
            shift = _exit_distance(near, guess, backward, FINGER_RADIUS + objective.radius)
            if abs(shift) > 2 * _DETECTION_ERROR:
                continue
            pixel, depth = camera.project(start := guess + shift * backward)
            cover, cover_depth = camera.project(objective.surface_point(pose, pixel))
            is_hidden = np.linalg.norm(cover - pixel) < 1 and cover_depth < depth
            if is_hidden or width * np.linalg.norm(pixel - pixels[0]) < _DETECTION_ERROR:
                starts.append(start)
    return np.reshape(starts, (-1, 3))


def completed(
    objective: MeshObjective, fingertip: Fingertip, path: np.ndarray, time: np.ndarray, poses: np.ndarray
) -> np.ndarray:
    """A hand's `path` (T, 3) m at `time` (T,) s, with its frames out of contact filled in, which are NaN.

    Nothing shows its depth then. It stays near its ray, and clear of the object's `poses` (T, P, 3) m.
    """
    rays, known = HandRays.of(objective), np.flatnonzero(~np.isnan(path[:, 0]))
    if len(known):
        free = _continued(rays, fingertip.pixels, path, known)
        gaps = np.minimum(_PARTING_SPEED * np.abs(time[:, None] - time[known]).min(1), _MAX_GAP)
    else:
        depths = rays.camera.depth_at_height(fingertip.pixels, poses[0, :, 2].max() + _MAX_RISE)
        free = rays.camera.lift(fingertip.pixels, np.minimum(depths, _MAX_RECESSION * depths.min()))
        gaps = np.full(len(time), _MAX_GAP)
    for frame in np.flatnonzero(np.isnan(path[:, 0])):
        free[frame] = _cleared(objective, _surface(objective, poses[frame]), free[frame], gaps[frame])
    return np.where(np.isnan(path), free, path)


def _cleared(objective: MeshObjective, surface: np.ndarray, centre: np.ndarray, gap: float) -> np.ndarray:
    """A fingertip's `centre` (3,) m, moved to at least `gap` m from the points of the `surface` (n, 3) m.

    It leaves by the shorter way: towards the camera, which sees it, or upward.
    """
    ways = np.array([unit(objective.evidence.cameras[0].pose[:3, 3] - centre), _UP])
    radius = FINGER_RADIUS + objective.radius + gap
    shifts = np.array([max(0.0, _exit_distance(surface, centre, way, radius)) for way in ways])
    return centre + shifts.min() * ways[shifts.argmin()]


def _continued(rays: HandRays, pixels: np.ndarray, path: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(T, 3) m along `pixels` (T, 2), which rises as it leaves the `known` frames of the `path`."""
    at_contact = np.column_stack([rays.unknowns(pixels[known], path[known]), path[known, 2]])
    *unknowns, heights = (np.interp(np.arange(len(path)), known, column) for column in at_contact.T)
    travel = rays.pixel_width * np.append(0, np.linalg.norm(np.diff(pixels, axis=0), axis=1).cumsum())
    rise = np.minimum(_RISE_SLOPE * np.abs(travel[:, None] - travel[known]).min(1), _MAX_RISE)
    # Its depth is then set by its height, except near the horizon.
    return rays.positions(pixels, np.column_stack(unknowns) * [1, 1, _MAX_RECESSION], heights + rise)


def _surface(objective: MeshObjective, pose: np.ndarray) -> np.ndarray:
    """(n, 3) m, points all over the skin of the `pose` (P, 3) m."""
    skin = objective.structure.skin
    return (trapezoid_rule(skin.shape[1])[:, :3] @ pose[skin[:, [0, 1, -1]]]).reshape(-1, 3)


def _exit_distance(points: np.ndarray, centre: np.ndarray, direction: np.ndarray, radius: float) -> float:
    """Metres from `centre` (3,) m along the unit `direction`, beyond which a ball of `radius` m touches none
    of the `points` (n, 3) m. Minus infinity if it never does.
    """
    along = (points - centre) @ direction
    room = radius**2 - (np.square(points - centre).sum(1) - along**2)
    return float((along[room > 0] + np.sqrt(room[room > 0])).max(initial=-np.inf))

"""The arrows of a goal's picture: a few paths that show how one pose becomes the next."""

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.planning.language.layout import to_complex, to_points

_MAX_ARROWS = 3
_PHASES = np.linspace(0, 1, 25)


def arrow_paths(before: np.ndarray, after: np.ndarray, size: float) -> list[np.ndarray]:
    """Paths (n, 3) m between two poses (P, 3) m of an object of `size` m.

    A translation has one straight arrow and a rotation has arcs. Otherwise the parts that go farthest have
    arrows, which arch if they carry something across.
    """
    distances = np.linalg.norm(after - before, axis=1)
    if distances.max() < 0.02 * size:
        return []
    if (axis := _tipping_axis(before, after, size)) is not None:
        return [_arc_over(after, axis)]
    old, new = to_complex(before), to_complex(after)
    angle = np.angle(np.vdot(old - old.mean(), new - new.mean()))
    misfit = np.abs((old - old.mean()) * np.exp(1j * angle) - (new - new.mean())).max()
    is_rigid = max(misfit, np.ptp((after - before)[:, 2])) < 0.01 * size
    if is_rigid and abs(angle) < 0.02:
        top = np.append(before[:, :2].mean(0), before[:, 2].max())
        return [top + np.outer(_PHASES, (after - before).mean(0))]
    paths = []
    for index in _spread_out(before, distances, size):
        path = before[index] + np.outer(_PHASES, after[index] - before[index])
        if is_rigid:
            arms = (old[index] - old.mean()) * np.exp(1j * angle * _PHASES)
            path = to_points(old.mean() + _PHASES * (new.mean() - old.mean()) + 1.12 * arms, path[:, 2])
        elif (across := abs(new[index] - old[index])) > 0.7 * distances[index]:
            # An arch along the line of sight would look straight, so that one also leans outwards.
            lean = (
                0.4 * abs((new - old)[index].imag) / across * np.copysign(1, (old[index] - old.mean()).real)
            )
            path += 0.25 * min(across, size) * np.outer(np.sin(np.pi * _PHASES), [lean, 0, 1])
        paths.append(path)
    return paths


def _tipping_axis(before: np.ndarray, after: np.ndarray, size: float) -> np.ndarray | None:
    """(3,) the level axis about which a solid makes a quarter turn, if that is what it does."""
    old, new = before - before.mean(0), after - after.mean(0)
    if np.linalg.svd(old, compute_uv=False)[-1] < 0.01 * size * len(old) ** 0.5:
        return None  # It is flat or thin.
    rotation = Rotation.align_vectors(new, old)[0]
    axis = rotation.as_rotvec() / (np.pi / 2)
    is_quarter = abs(np.linalg.norm(axis[:2]) - 1) < 0.05 and abs(axis[2]) < 0.05
    return axis if is_quarter and np.abs(rotation.apply(old) - new).max() < 0.01 * size else None


def _arc_over(pose: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """(n, 3) m, round the `axis` (3,) and over the top of the `pose` (P, 3) m.

    The path of any one particle is nearly straight, and would look like a lift.
    """
    arms, ahead = pose - pose.mean(0), np.cross(axis, [0, 0, 1])
    radius = np.linalg.norm(np.cross(arms, axis), axis=1).max()
    angles = 1.5 * (2 * _PHASES - 1)
    return pose.mean(0) + radius * (np.outer(np.sin(angles), ahead) + np.outer(np.cos(angles), [0, 0, 1]))


def _spread_out(points: np.ndarray, distances: np.ndarray, size: float) -> list[int]:
    """Indices of a few well-separated `points` (P, 3) m among those with the largest `distances` (P,) m."""
    candidates = np.flatnonzero(distances > 0.85 * distances.max())
    # Of equally far ones the highest is in sight.
    found = [
        int(candidates[np.lexsort((points[candidates, 2].round(4), distances[candidates].round(4)))[-1]])
    ]
    while len(found) < _MAX_ARROWS:
        gaps = np.linalg.norm(points[candidates, None, :2] - points[found, :2], axis=-1).min(1)
        if gaps.max() < 0.4 * size:
            break
        found.append(int(candidates[(gaps + 0.1 * points[candidates, 2]).argmax()]))
    return found

"""The typical size and speed of the objects in the training episodes, the network's units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.data.sampling import sample_points
from pliant.errors import InputError
from pliant.geometry.sampling import subsample_evenly, subsample_randomly
from pliant.models.common.dataset_stats import reaches_table
from pliant.models.common.delay import estimate_delay, find_grasps
from pliant.solvers.springs.system import GRAVITY

# Grid cells across the object. More resolve finer folds, and need shorter steps and denser clouds.
CELLS_ACROSS = 16
# Seconds. Shorter steps are slow to train through, and the longest is that of the paper.
_MIN_TIME_STEP, _MAX_TIME_STEP = 0.02, 0.1
# Enough for medians and quantiles.
_MAX_EPISODES = 32
# As a share of the object's size. A gripper that is closed farther away than this holds nothing.
_MAX_REACH = 0.3


@dataclass(frozen=True)
class Scales:
    """The units of a particle model, measured from its training episodes.

    Attributes:
        size: Metres across a typical cloud.
        cell: Metres between grid nodes.
        speed: Metres per second, the typical speed: the 90th percentile over all points and frames.
        time_step: Seconds, in which that speed crosses about a cell.
        reach: Metres, the radius of the grasp's region that a fit starts from.
        delay: Seconds by which the points lag the grippers.
        hangs_clear: Whether the episodes have a floor that the object never reaches. The network is then not
            shown it, since in pretraining a floor always means an object on a table.
    """

    size: float
    cell: float
    speed: float
    time_step: float
    reach: float
    delay: float = 0.0
    hangs_clear: bool = False

    def __post_init__(self) -> None:
        *sizes, delay, _ = vars(self).values()
        if not (
            all(0 < value < math.inf for value in sizes)
            and abs(delay) < 10
            and self.time_step >= _MIN_TIME_STEP
        ):
            raise InputError(f"The object's scales are out of range: {self}. It needs points that are apart.")


def measure_scales(episodes: Sequence[Episode]) -> Scales:
    episodes = [episodes[index] for index in subsample_evenly(np.arange(len(episodes)), _MAX_EPISODES)]
    samples = [sample_points(episode) for episode in episodes]
    size = float(
        np.median([2 * np.nanmax(_distances_from_centre(points), axis=1).mean() for _, points in samples])
    )
    cell, speeds, gaps = size / CELLS_ACROSS, [np.zeros(1)], [np.zeros(1)]
    delay = estimate_delay(
        find_grasps(episodes, lambda points: points[:, subsample_randomly(np.arange(points.shape[1]), 400)]),
        cell,
    )
    for episode, (frames, points) in zip(episodes, samples, strict=True):
        moves = np.linalg.norm(np.diff(points, axis=0), axis=-1) / np.diff(episode.time[frames])[:, None]
        speeds.append(moves[~np.isnan(moves)])
        _, centres, _, closed = ActionTrack(episode).at(episode.time[frames], delay)
        gaps.append(
            np.nanmin(np.linalg.norm(points[:, None] - centres[:, :, None], axis=-1), axis=-1)[closed]
        )
    speed = max(float(np.quantile(np.concatenate(speeds), 0.9)), 0.05 * size)
    # In the air, inertia rules, and a step must resolve a fall. On a table the motion is nearly quasi-static.
    on_table = [reaches_table(episode) for episode in episodes]
    falling = math.inf if all(on_table) else math.sqrt(0.5 * cell / -GRAVITY[2])
    step = round(float(np.clip(min(cell / speed, falling), _MIN_TIME_STEP, _MAX_TIME_STEP)), 3)
    reach = min(1.3 * float(np.quantile(np.concatenate(gaps), 0.8)), _MAX_REACH * size) + cell
    hangs_clear = not any(on_table) and any(episode.ground is not None for episode in episodes)
    return Scales(size, cell, speed, step, reach, delay, hangs_clear)


def _distances_from_centre(points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points - np.nanmean(points, axis=1, keepdims=True), axis=-1)

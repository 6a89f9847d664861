"""What the training episodes show of the object and its scene, and whether a new episode agrees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, cast

import numpy as np

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.geometry.measures import edge_lengths
from pliant.geometry.sampling import is_seen, subsample_evenly
from pliant.geometry.structure import Structure, nodes_from_points
from pliant.models.batch import Observation
from pliant.models.common.point_identity import length_ratios
from pliant.models.interface import Model
from pliant.models.settings import ModelSettings

# Seconds. A model's step is one frame from 30 to 250 Hz, and otherwise a whole multiple or fraction of one.
_MIN_TIME_STEP, _MAX_TIME_STEP = 0.004, 0.034
# Seconds. Frames that are closer than this have their time in another unit.
_MIN_FRAME_INTERVAL = 2e-5
# Within this share of its size, an object is taken to touch a table.
_NEAR_TABLE = 0.2


@dataclass(frozen=True)
class DatasetStats:
    """Statistics of the training episodes, measured before any fitting and stored with the twin.

    Attributes:
        time_step: Seconds; a whole fraction or multiple of the usual frame interval.
        mass: Kilograms, or None if no episode gives it. A fit on measured wrenches fills it in afterwards.
        table: Whether the object `reaches_table` in any episode.
        obstacles: Whether any episode has obstacles.
        self_contact: Whether it is on. None turns it on wherever there is a `table` or an obstacle.
        pushes: Whether any episode has a gripper that opens.
        grasps: Whether any has one that closes.
        few_grasps: Whether they are too few to fit where along the surface a gripper grasps.
        grippers: The most that any episode has.
        rotations: Whether any episode gives their rotation.
        driven: The first episode's driven points.
        registered: Whether the episodes had to be registered, because they do not track its points.
        noise: Metres, the standard deviation of a node's measured position along one axis.
        acceleration: m/s^2, the root mean square of the nodes' acceleration along one axis.
        strain: How much an edge's length typically differs from its median, as a share of it.
        strain_noise: The part of that which changes from frame to frame, and so is taken as noise.
    """

    time_step: float = 0.01
    mass: float | None = None
    table: bool = False
    obstacles: bool = False
    self_contact: bool | None = None
    pushes: bool = False
    grasps: bool = True
    few_grasps: bool = False
    grippers: int = 0
    rotations: bool = True
    driven: tuple[int, ...] = ()
    registered: bool = False
    noise: float = 0.0
    acceleration: float = 1.0
    strain: float = 0.0
    strain_noise: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "driven", tuple(self.driven))
        if not (
            1e-4 <= self.time_step <= 0.1 and 0 <= self.grippers <= 1000 and 0 < (self.mass or 1) < math.inf
        ):
            raise InputError(f"The scene is out of range: {self}.")


class HasStats(Protocol):
    """The physics of a model that has wrenches."""

    stats: DatasetStats


def mass_of(model: Model) -> float | None:
    """The kilograms that turn the model's wrenches into SI units, if it has both."""
    return cast(HasStats, model.object.physics).stats.mass if model.supports.wrenches else None


def set_mass(model: Model, mass: float) -> None:
    """Give a model that has wrenches its `mass` in kilograms. Its motion does not change."""
    physics = cast(HasStats, model.object.physics)
    physics.stats = replace(physics.stats, mass=mass)


def measure_stats(episodes: Sequence[Episode], settings: ModelSettings) -> DatasetStats:
    """The statistics that need no mesh. `measure_noise` gives the others."""
    interval = float(np.median([np.median(np.diff(episode.time)) for episode in episodes]))
    if interval < _MIN_FRAME_INTERVAL:
        raise InputError(
            f"{episodes[0].label}: the frames are {interval:.3g} apart in `time`, which is over "
            f"{1 / _MIN_FRAME_INTERVAL:,.0f} a second. Give the time in seconds, not in hours or days."
        )
    step = interval * math.ceil(_MIN_TIME_STEP / interval) / math.ceil(interval / _MAX_TIME_STEP)
    masses = [episode.mass for episode in episodes if episode.mass is not None]
    return DatasetStats(
        time_step=round(step, 9),
        mass=float(np.median(masses)) if masses else None,
        table=any(map(reaches_table, episodes)),
        obstacles=any(episode.has_obstacles for episode in episodes),
        self_contact=settings.self_contact,
        pushes=any(each.gripper_closed is not None and not each.gripper_closed.all() for each in episodes),
        grasps=any(
            each.gripper_count and (each.gripper_closed is None or each.gripper_closed.any())
            for each in episodes
        ),
        grippers=max(episode.gripper_count for episode in episodes),
        rotations=any(episode.gripper_rotation is not None for episode in episodes),
        driven=tuple(episodes[0].driven.tolist()),
    )


def reaches_table(episode: Episode) -> bool:
    """Whether it has a `ground`, and the object does not hang clear of that throughout.

    An object that is seen from above may reach as far below its lowest point as it is wide.
    """
    if episode.ground is None:
        return False
    closed = episode.gripper_closed
    if not (episode.driven.size or (episode.gripper_count and (closed is None or closed.any(1).all()))):
        return True
    frames = episode.points[subsample_evenly(np.arange(episode.frame_count), 100)]
    fullest = frames[is_seen(frames).sum(1).argmax()]
    if len(pose := fullest[is_seen(fullest)]) < 3:
        return True
    size = np.linalg.norm(np.ptp(pose, axis=0))
    # A uniform strip is sqrt(12) standard deviations wide.
    width = np.sqrt(12 * np.linalg.eigvalsh(np.cov(pose[:, :2].T, bias=True))[0].clip(0))
    return bool(np.nanmin(frames[..., 2]) - episode.ground < max(_NEAR_TABLE * size, width))


def find_clearance(episodes: Sequence[Episode], structure: Structure) -> float | None:
    """Metres from the table to the lowest layer of nodes, if the object reaches one."""
    lowest, layer = [], 0.5 * np.median(edge_lengths(structure.rest, structure.edges))
    for episode in episodes:
        if episode.ground is not None and reaches_table(episode):
            nodes = nodes_from_points(
                structure, episode.points[subsample_evenly(np.arange(episode.frame_count), 100)]
            )
            for heights in nodes[~np.isnan(nodes).all((1, 2)), :, 2] - episode.ground:
                lowest.append(np.median(heights[heights <= np.nanmin(heights) + layer]))
    clearance = float(np.nanquantile(lowest, 0.25)) if np.isfinite(lowest).any() else 0.0
    return clearance if clearance > 0 else None


def find_strains(episodes: Sequence[Episode], structure: Structure) -> tuple[float, float]:
    """The shares of their usual length by which edges shorten and stretch, in the most loaded 2% of cases."""
    chosen = (episodes[index] for index in subsample_evenly(np.arange(len(episodes)), 16))
    points = np.concatenate(
        [each.points[subsample_evenly(np.arange(each.frame_count), 50)] for each in chosen]
    )
    nodes = nodes_from_points(structure, points)[:, : structure.marker_count]
    lengths = np.ma.masked_invalid(edge_lengths(nodes, structure.observed_edges))
    strains = (lengths / np.ma.median(lengths, axis=0) - 1).compressed()
    return (
        (-float(np.quantile(strains, 0.02)), float(np.quantile(strains, 0.98)))
        if len(strains)
        else (1.0, 1.0)
    )


def find_pusher_gaps(episodes: Sequence[Episode], structure: Structure, delay: float) -> dict[int, float]:
    """For each gripper that is ever open, the 3rd percentile of its distance in metres from the nodes."""
    gaps: dict[int, list[float]] = {}
    for episode in episodes:
        if episode.gripper_closed is not None:
            frames = subsample_evenly(np.arange(episode.frame_count), 100)
            _, centres, _, closed = ActionTrack(episode).at(episode.time[frames], delay)
            nodes = nodes_from_points(structure, episode.points[frames])
            nearest = np.fmin.reduce(np.linalg.norm(nodes[:, None] - centres[:, :, None], axis=-1), axis=-1)
            for frame, gripper in np.argwhere(~closed & ~np.isnan(nearest)):
                gaps.setdefault(int(gripper), []).append(nearest[frame, gripper])
    return {gripper: float(np.quantile(distances, 0.03)) for gripper, distances in gaps.items()}


def mismatch(structure: Structure, stats: DatasetStats, episode: Episode, frames: slice) -> str | None:
    """Why the `frames` of `episode` cannot be of this object, or None."""
    if episode.load_mass is not None and episode.load_mass.size and stats.mass is None:
        return "it has `load_mass`, which means nothing until the twin is fitted with the object's `mass`"
    if (ratios := length_ratios(structure, stats.strain, episode, frames)) is None:
        return None if is_seen(episode.points[frames]).any() else "no point is seen in the observed frames"
    if not len(ratios) and np.isnan(nodes_from_points(structure, episode.points[frames])).all():
        return "none of the twin's points is seen in the observed frames"
    if len(ratios) >= 4 and abs((typical := float(np.median(ratios))) - 1) > 0.25 + 4 * stats.strain:
        return (
            f"its neighbouring points are typically {typical:.3g} times as far apart as the twin's; "
            "check that it is the same object, in metres"
        )
    return None


def place_loads(stats: DatasetStats, observation: Observation, positions: np.ndarray) -> np.ndarray:
    """(B, P) each load's mass over the object's, on the nearest of `positions` (B, P, 3) m."""
    added = np.zeros(positions.shape[:2])
    if observation.load_mass.size and stats.mass:
        nearest = np.linalg.norm(observation.load_position[:, :, None] - positions[:, None], axis=-1).argmin(
            -1
        )
        np.add.at(added, (np.arange(len(added))[:, None], nearest), observation.load_mass / stats.mass)
    return added

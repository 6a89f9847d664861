"""What the episodes say about the object and its scene before any fitting, and whether a new one agrees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pliant.data.episode import Episode
from pliant.data.sampling import spread
from pliant.errors import InputError
from pliant.models.batch import Observation
from pliant.models.interface import ModelSettings
from pliant.physics.structure import KINDS, MAX_NODES, Structure, build_structure, nodes_from_points
from pliant.physics.structure.geometry import edge_lengths

SHORTEST_STEP, LONGEST_STEP = 0.004, 0.034  # s
SHORTEST_INTERVAL = 2e-5  # s
_POOLED_POINTS = 4_000_000
_POOLED_FRAMES = 4000


@dataclass(frozen=True)
class Scene:
    """Attributes:
    time_step: Seconds; a whole fraction or multiple of the usual frame interval.
    mass: Kilograms, or None if no episode gives it.
    table: Whether any episode has one.
    grippers: The most that any episode has.
    rotations: Whether any episode gives their rotation.
    driven: The first episode's driven points.
    noise: Metres per axis, of a node's position from frame to frame.
    acceleration: Metres per second squared per axis, that nodes typically have.
    strain: How much an edge's length typically differs from its median, as a share of it.
    strain_noise: The part of that which changes from frame to frame, and so is taken as noise.
    """

    time_step: float = 0.01
    mass: float | None = None
    table: bool = False
    grippers: int = 0
    rotations: bool = True
    driven: tuple[int, ...] = ()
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


def describe_scene(episodes: Sequence[Episode]) -> Scene:
    interval = float(np.median([np.median(np.diff(episode.time)) for episode in episodes]))
    if interval < SHORTEST_INTERVAL:
        raise InputError(
            f"{episodes[0].label}: the frames are {interval:.3g} apart in `time`, which is over "
            f"{1 / SHORTEST_INTERVAL:,.0f} a second. Give the time in seconds, not in hours or days."
        )
    step = interval * math.ceil(SHORTEST_STEP / interval) / math.ceil(interval / LONGEST_STEP)
    masses = [episode.mass for episode in episodes if episode.mass is not None]
    return Scene(
        time_step=round(step, 9),
        mass=float(np.median(masses)) if masses else None,
        table=any(episode.ground is not None for episode in episodes),
        grippers=max(episode.gripper_count for episode in episodes),
        rotations=any(episode.gripper_rotation is not None for episode in episodes),
        driven=tuple(episodes[0].driven.tolist()),
    )


def find_structure(episodes: Sequence[Episode], settings: ModelSettings) -> Structure:
    if settings.structure not in (None, *KINDS):
        raise InputError(f"There is no structure {settings.structure!r}. Choose from: {', '.join(KINDS)}.")
    if not 2 <= settings.max_nodes <= MAX_NODES:
        raise InputError(f"`max_nodes` is {settings.max_nodes}. Give 2 to {MAX_NODES}.")
    first = episodes[0]
    for episode in episodes:
        if episode.point_count != first.point_count:
            raise InputError(
                f"{episode.label}: has {episode.point_count} points, and {first.label} has "
                f"{first.point_count}. Fit on episodes that follow the same points of one object."
            )
    share = max(2, min(_POOLED_FRAMES, _POOLED_POINTS // first.point_count) // len(episodes))
    pooled = np.concatenate([each.points[spread(np.arange(each.frame_count), share)] for each in episodes])
    try:
        return build_structure(
            pooled,
            edges=next((each.edges for each in episodes if each.edges is not None), None),
            faces=next((each.faces for each in episodes if each.faces is not None), None),
            kind=settings.structure,
            max_nodes=settings.max_nodes,
        )
    except InputError as error:
        raise InputError(f"{first.label}: {error}") from error


def find_clearance(episodes: Sequence[Episode], structure: Structure) -> float | None:
    """Metres from the table to the lowest layer of nodes, if any episode has a table below them."""
    lowest, layer = [], 0.5 * np.median(edge_lengths(structure.rest, structure.edges))
    for episode in episodes:
        if episode.ground is not None:
            nodes = nodes_from_points(structure, episode.points[spread(np.arange(episode.frame_count), 100)])
            for heights in nodes[~np.isnan(nodes).all((1, 2)), :, 2] - episode.ground:
                lowest.append(np.median(heights[heights <= np.nanmin(heights) + layer]))
    clearance = float(np.nanquantile(lowest, 0.25)) if np.isfinite(lowest).any() else 0.0
    return clearance if clearance > 0 else None


def mismatch(structure: Structure, scene: Scene, episode: Episode, frames: slice) -> str | None:
    """Why the `frames` of `episode` cannot be of this object, or None."""
    if episode.point_count != len(structure.point_owner):
        return f"it has {episode.point_count} points, and the twin was fitted on {len(structure.point_owner)}"
    if episode.load_mass is not None and episode.load_mass.size and scene.mass is None:
        return "it has `load_mass`, which means nothing until the twin is fitted with the object's `mass`"
    points = episode.points[frames]
    nodes = nodes_from_points(structure, points[spread(np.arange(len(points)), 32)])
    if np.isnan(nodes).all():
        return "none of the twin's points is seen in the observed frames"
    lengths = edge_lengths(nodes, structure.edges)
    ratios = lengths / edge_lengths(structure.rest, structure.edges)
    ratios = ratios[~np.isnan(ratios)]
    wrong = ratios[(ratios < 0.5) | (ratios > 2)]
    if len(wrong) > 0.25 * len(ratios) + 1:
        return (
            f"{len(wrong) / len(ratios):.0%} of the neighbouring points are typically {np.median(wrong):.3g} "
            "times as far apart as the twin's; check that it is the same object, in metres, with the points "
            "in the same order"
        )
    if len(ratios) >= 4 and abs((typical := float(np.median(ratios))) - 1) > 0.25 + 4 * scene.strain:
        return (
            f"its neighbouring points are typically {typical:.3g} times as far apart as the twin's; "
            "check that it is the same object"
        )
    return None


def place_loads(scene: Scene, seen: Observation, positions: np.ndarray) -> np.ndarray:
    """(B, P) each load's mass over the object's, on the nearest of `positions` (B, P, 3) m."""
    added = np.zeros(positions.shape[:2])
    if seen.load_mass.size and scene.mass:
        nearest = np.linalg.norm(seen.load_position[:, :, None] - positions[:, None], axis=-1).argmin(-1)
        np.add.at(added, (np.arange(len(added))[:, None], nearest), seen.load_mass / scene.mass)
    return added

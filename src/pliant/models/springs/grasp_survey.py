"""What the grippers hold in the recordings, and how late the camera sees it.

A held node keeps its place in the gripper's own axes, provided that the gripper's pose is read at the
right time. So the delay is the one at which some node wanders least there, and such nodes are the held ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from pliant.data.actions import ActionTrack
from pliant.data.episode import Episode
from pliant.data.sampling import spread
from pliant.physics.structure import Structure, nodes_from_points

LONGEST_DELAY = 0.6  # s, either way
_DELAYS = np.linspace(-LONGEST_DELAY, LONGEST_DELAY, 41)
_NO_DELAY = len(_DELAYS) // 2
# A delay is believed only if the held nodes then wander less than this share of what they do without.
_CONVINCING = 0.75
# Nodes that wander at most this many times the least may be held. Noise keeps it from being one.
_STEADY = 1.4
# If more of the object follows the tool than this, the motion was too gentle to show what is held.
_LARGEST_GRIP = 0.4
_FEWEST_TO_COMPARE = 4
_SMALLEST_LAG = 0.005  # s
_MOST_GRASPS, _MOST_FRAMES, _FEWEST_FRAMES = 24, 120, 5


@dataclass(frozen=True)
class Hold:
    """What one gripper held.

    Attributes:
        centre: (3,) m in its own axes, where it takes hold.
        usual: (P,) the nodes that it holds, if they are the same in every grasp; otherwise none.
        places: (P, 3) m in its own axes, where it holds those.
        wander: Metres, their mean distance from there in the recordings.
    """

    centre: np.ndarray
    usual: np.ndarray
    places: np.ndarray
    wander: float = 0.0


@dataclass(frozen=True)
class Grasp:
    """`nodes` (F, P, 3) m at `times` (F,) s, around the time from `closes` to `opens` s."""

    track: ActionTrack
    gripper: int
    closes: float
    opens: float
    times: np.ndarray
    nodes: np.ndarray

    @cached_property
    def wander(self) -> np.ndarray:
        """(D, P) m, of each node at each of `_DELAYS`. A delay that leaves too few frames counts as none."""
        wander = np.array([_places_and_wander(self.seen_from_tool(delay))[1] for delay in _DELAYS])
        return np.where(np.isfinite(wander), wander, wander[_NO_DELAY])

    def seen_from_tool(self, delay: float) -> np.ndarray:
        """(f, P, 3) m in the gripper's axes, in the frames that show it closed."""
        times = self.times - delay
        kept = (times >= self.closes) & (times < self.opens)
        _, position, rotation, _ = self.track.at(times[kept])
        if not kept.any():
            return self.nodes[kept]
        axes = Rotation.from_quat(rotation[:, self.gripper], scalar_first=True).as_matrix()
        return (self.nodes[kept] - position[:, self.gripper, None]) @ axes


def survey_grasps(
    episodes: Sequence[Episode], structure: Structure, spacing: float
) -> tuple[float, dict[int, Hold]]:
    """The seconds by which the points lag the grippers, and the hold of each gripper that ever closes."""
    grasps = [
        grasp for grasp in _find_grasps(episodes, structure) if np.isfinite(grasp.wander[_NO_DELAY]).any()
    ]
    if not grasps:
        return 0.0, {}
    least = np.mean([grasp.wander.min(1) for grasp in grasps], axis=0)
    # An object that merely stays behind looks ever steadier, up to the end of the range.
    longest = -1 if least.argmin() > _NO_DELAY else 0
    is_delayed = least.min() + 0.01 * spacing < _CONVINCING * least[[_NO_DELAY, longest]].min()
    delay = _lowest_point(least) if is_delayed else 0.0

    by_gripper = {
        grasp.gripper: [each for each in grasps if each.gripper == grasp.gripper] for grasp in grasps
    }
    usual = {gripper: _usual_nodes(own, delay, spacing) for gripper, own in by_gripper.items()}
    leads = [lead for nodes, lead in usual.values() if nodes.any()]
    if is_delayed and leads:
        delay = float(np.mean(leads))
    return delay, {
        gripper: _hold(own, delay, usual[gripper][0], spacing) for gripper, own in by_gripper.items()
    }


def _usual_nodes(grasps: Sequence[Grasp], delay: float, spacing: float) -> tuple[np.ndarray, float]:
    """The nodes (P,) that all `grasps` hold in the same places, and their delay in seconds."""
    _, pooled = _places_and_wander(np.concatenate([grasp.seen_from_tool(delay) for grasp in grasps]))
    within = np.mean([_places_and_wander(grasp.seen_from_tool(delay))[1].min() for grasp in grasps])
    steady = np.isfinite(pooled) & (pooled <= _STEADY * within + 0.01 * spacing)
    if not steady.any():
        return steady, delay
    # A node that merely hangs from the held ones can look as steady, but at a longer delay.
    wander = np.mean([np.minimum(grasp.wander[:, steady], 1e3) for grasp in grasps], axis=0)
    own_delays = np.array([_lowest_point(column) for column in wander.T])
    lead = float(np.quantile(own_delays, 0.15))
    squares = CubicSpline(_DELAYS, wander**2)
    at_lead, at_own = squares(lead), np.diagonal(squares(own_delays))
    leading = (own_delays <= lead + 1e-9) | (at_lead <= 1.04 * at_own + (0.01 * spacing) ** 2)
    if len(grasps) >= _FEWEST_TO_COMPARE:
        # Heavy noise hides a small lag in the wander, but over many grasps the delays themselves show it.
        each = np.array([[_lowest_point(column) for column in grasp.wander[:, steady].T] for grasp in grasps])
        scatter = np.median((each - each.mean(1, keepdims=True)).std(0, ddof=1)) / len(grasps) ** 0.5
        leading &= own_delays <= lead + max(4 * scatter, _SMALLEST_LAG)
    steady[steady] = leading & (leading.sum() <= max(1, _LARGEST_GRIP * len(steady)))
    return steady, float(np.median(own_delays[leading]))


def _hold(grasps: Sequence[Grasp], delay: float, usual: np.ndarray, spacing: float) -> Hold:
    offsets = [grasp.seen_from_tool(delay) for grasp in grasps]
    places, pooled = _places_and_wander(np.concatenate(offsets))
    if usual.any():
        return Hold(places[usual].mean(0), usual, places * usual[:, None], float(pooled[usual].mean()))
    nearest = []
    for own, wander in map(_places_and_wander, offsets):
        steady = own[wander <= _STEADY * wander.min() + 0.01 * spacing]
        nearest.append(steady[np.linalg.norm(steady, axis=1).argmin()])
    centre = np.median(nearest, axis=0)
    # Within a node's spacing, an offset only shows where the nodes happen to lie.
    return Hold(centre * (np.linalg.norm(centre) > spacing), usual, 0 * places)


def _lowest_point(wander: np.ndarray) -> float:
    """The delay at which `wander`, sampled at `_DELAYS`, is least. Its square is smooth there."""
    middle = int(np.clip(wander.argmin(), 1, len(wander) - 2))
    before, at, after = np.minimum(wander[middle - 1 : middle + 2], 1e3) ** 2
    shift = np.clip((before - after) / (2 * (before - 2 * at + after) + 1e-30), -1, 1)
    return float(_DELAYS[middle] + shift * (_DELAYS[1] - _DELAYS[0]))


def _find_grasps(episodes: Sequence[Episode], structure: Structure) -> list[Grasp]:
    spans = [(episode, *span) for episode in episodes for span in _closed_spans(episode)]
    grasps = []
    for index in spread(np.arange(len(spans)), _MOST_GRASPS):
        episode, gripper, closes, opens = spans[index]
        near = (episode.time > closes - LONGEST_DELAY) & (episode.time < opens + LONGEST_DELAY)
        frames = spread(np.flatnonzero(near), _MOST_FRAMES)
        if len(frames) >= _FEWEST_FRAMES:
            nodes = nodes_from_points(structure, episode.points[frames]).astype(np.float64)
            grasps.append(Grasp(ActionTrack(episode), gripper, closes, opens, episode.time[frames], nodes))
    return grasps


def _closed_spans(episode: Episode) -> Iterator[tuple[int, float, float]]:
    clock = np.concatenate([[-np.inf], episode.action_time[1:], [np.inf]])
    for gripper in range(episode.gripper_count):
        closed = (
            np.ones(len(clock) - 1) if episode.gripper_closed is None else episode.gripper_closed[:, gripper]
        )
        changes = np.flatnonzero(np.diff(closed.astype(int), prepend=0, append=0))
        for closes, opens in clock[changes].reshape(-1, 2):
            yield gripper, closes, opens


def _places_and_wander(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's mean place (P, 3) m and mean distance from it (P,) m, infinite if it is seldom seen."""
    sightings = (~np.isnan(offsets[..., 0])).sum(0)
    places = np.nansum(offsets, 0) / np.maximum(sightings, 1)[:, None]
    distances, wander = np.linalg.norm(offsets - places, axis=-1), np.inf
    for _ in range(3):
        # A spike counts as no more than a large stray.
        wander = np.nansum(np.minimum(distances, 2.5 * wander), 0) / np.maximum(sightings, 1)
    return places, np.where(sightings >= max(_FEWEST_FRAMES, len(offsets) / 4), wander, np.inf)

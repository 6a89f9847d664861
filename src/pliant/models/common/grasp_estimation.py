"""Estimates what the grippers hold in the recordings: the nodes that stay fixed in a gripper's axes.

`pliant.models.common.delay` defines a node's offset and its deviation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from pliant.data.episode import Episode
from pliant.geometry.structure import Structure, nodes_from_points
from pliant.models.common.delay import (
    DELAYS,
    RecordedGrasp,
    best_delay,
    estimate_delay,
    find_grasps,
    mean_and_deviation,
)

# A node may be held if its deviation is at most this many times the least. The margin is for noise.
_MAX_DEVIATION_RATIO = 1.4
# If more of the object follows the tool than this, the motion was too gentle to show what is held.
_MAX_HELD_SHARE = 0.4
# With fewer grasps, the scatter of their delays cannot be estimated.
_MIN_GRASPS_TO_COMPARE = 4
# With fewer, a fit would move the centre to wherever the errors of those grasps happen to put it.
_MIN_GRASPS_TO_PLACE = 3
# Seconds. A node that lags the leading ones by less than this is taken to be held with them.
_MIN_LAG = 0.005
# The cosine of the angle within which a gripper's axis counts as upright.
_UPRIGHT = 0.9


@dataclass(frozen=True)
class GraspEstimate:
    """What one gripper held.

    Attributes:
        centre: (3,) m in its own axes, where it grasps.
        fixture_nodes: (P,) the nodes that it holds, if they are the same in every grasp; otherwise all false.
        fixture_offsets: (P, 3) m in its own axes, where it holds those.
        deviation: Metres, their mean distance from there in the recordings. With no fixture, the distance
            from the centre within which most grasps had a node.
        normal_axis: On a table, the gripper's axis that was upright in every grasp, if one was.
        normal_deviation: Metres, as `deviation`, along that axis.
        is_vague: Whether it made too few grasps on a table to show a small offset along the surface.
    """

    centre: np.ndarray
    fixture_nodes: np.ndarray
    fixture_offsets: np.ndarray
    deviation: float = 0.0
    normal_axis: int | None = None
    normal_deviation: float = 0.0
    is_vague: bool = False


def estimate_grasps(
    episodes: Sequence[Episode], structure: Structure, spacing: float
) -> tuple[float, dict[int, GraspEstimate]]:
    """The seconds by which the points lag the grippers, and an estimate for each gripper that closes."""
    grasps = find_grasps(episodes, lambda points: nodes_from_points(structure, points))
    delay = estimate_delay(grasps, spacing)
    by_gripper = {
        grasp.gripper: [each for each in grasps if each.gripper == grasp.gripper] for grasp in grasps
    }
    fixture = {gripper: _fixture_nodes(own, delay, spacing) for gripper, own in by_gripper.items()}
    on_table = all(episode.ground is not None for episode in episodes)
    leads = [lead for nodes, lead in fixture.values() if nodes.any()]
    if delay and leads:
        delay = float(np.mean(leads))
    return delay, {
        gripper: _estimate_grasp(own, delay, fixture[gripper][0], spacing, on_table)
        for gripper, own in by_gripper.items()
    }


def _fixture_nodes(grasps: Sequence[RecordedGrasp], delay: float, spacing: float) -> tuple[np.ndarray, float]:
    """The nodes (P,) that all `grasps` hold at the same offsets, and their delay in seconds."""
    _, pooled = mean_and_deviation(np.concatenate([grasp.offsets_at(delay) for grasp in grasps]))
    within = np.mean([mean_and_deviation(grasp.offsets_at(delay))[1].min() for grasp in grasps])
    steady = np.isfinite(pooled) & (pooled <= _MAX_DEVIATION_RATIO * within + 0.01 * spacing)
    # A gripper that is seen to close takes what it finds, even if that was the same in every recording.
    if not steady.any() or any(np.isfinite(grasp.closes) for grasp in grasps):
        return np.zeros_like(steady), delay
    # A node that merely hangs from the held ones can look as steady, but at a longer delay.
    deviation = np.mean([np.minimum(grasp.deviation[:, steady], 1e3) for grasp in grasps], axis=0)
    node_delays = np.array([best_delay(column) for column in deviation.T])
    lead = float(np.quantile(node_delays, 0.15))
    squares = CubicSpline(DELAYS, deviation**2)
    at_lead, at_node_delay = squares(lead), np.diagonal(squares(node_delays))
    leading = (node_delays <= lead + 1e-9) | (at_lead <= 1.04 * at_node_delay + (0.01 * spacing) ** 2)
    if len(grasps) >= _MIN_GRASPS_TO_COMPARE:
        # Heavy noise hides a small lag in the deviation, but over many grasps the delays themselves show it.
        per_grasp = np.array(
            [[best_delay(column) for column in grasp.deviation[:, steady].T] for grasp in grasps]
        )
        scatter = (
            np.median((per_grasp - per_grasp.mean(1, keepdims=True)).std(0, ddof=1)) / len(grasps) ** 0.5
        )
        leading &= node_delays <= lead + max(4 * scatter, _MIN_LAG)
    steady[steady] = leading & (leading.sum() <= max(1, _MAX_HELD_SHARE * len(steady)))
    return steady, float(np.median(node_delays[leading]))


def _estimate_grasp(
    grasps: Sequence[RecordedGrasp], delay: float, fixture: np.ndarray, spacing: float, on_table: bool
) -> GraspEstimate:
    """The centre is that of the `fixture` (P,), or else the median of each grasp's nearest held node."""
    offsets = [grasp.offsets_at(delay) for grasp in grasps]
    means, pooled = mean_and_deviation(np.concatenate(offsets))
    if fixture.any():
        return GraspEstimate(
            means[fixture].mean(0), fixture, means * fixture[:, None], float(pooled[fixture].mean())
        )
    nearest = []
    for grasp_means, deviation in map(mean_and_deviation, offsets):
        steady = grasp_means[deviation <= _MAX_DEVIATION_RATIO * deviation.min() + 0.01 * spacing]
        nearest.append(steady[np.linalg.norm(steady, axis=1).argmin()])
    centre, axis = np.median(nearest, axis=0), _upright_axis(grasps) if on_table else None
    # Along the surface, an offset only shows where the nodes happen to lie, unless the grasps agree on it.
    scatter = np.std(nearest, axis=0, ddof=1) if len(nearest) > 1 else spacing / 4
    if is_vague := on_table and len(nearest) < _MIN_GRASPS_TO_PLACE:
        scatter = np.maximum(scatter, spacing / 2 * (np.arange(3) != axis))
    centre = centre * (np.abs(centre) > 2 * scatter / len(nearest) ** 0.5)
    misses = nearest - centre
    miss = float(np.quantile(np.linalg.norm(misses, axis=1), 0.75))
    normal_deviation = 0.0 if axis is None else float(np.quantile(np.abs(misses[:, axis]), 0.75))
    return GraspEstimate(centre, fixture, 0 * means, miss, axis, normal_deviation, is_vague)


def _upright_axis(grasps: Sequence[RecordedGrasp]) -> int | None:
    """The gripper's axis that is upright whenever it closes, or None."""
    rotations = [
        each.track.at(np.array([max(each.closes, each.times[0])]))[2][0, each.gripper] for each in grasps
    ]
    upright = np.abs(Rotation.from_quat(rotations, scalar_first=True).as_matrix()[:, 2]).min(0)
    return int(upright.argmax()) if upright.max() > _UPRIGHT else None

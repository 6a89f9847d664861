"""Takes a structure's nodes through the frames of a scan, hidden ones included."""

from dataclasses import dataclass

import numpy as np

from pliant.data.sampling import is_seen, scatter
from pliant.physics.registration.cells import Cells, Places
from pliant.physics.registration.placing import place
from pliant.physics.registration.template import Template
from pliant.physics.shape import Scan

_POINTS = 400
_TRACKED_ROUNDS, _UNTRACKED_ROUNDS = 2, 4
# In spacings, the miss at which a point counts half.
_DOUBT = 0.5
# The share of its last move that a cloud with no identities is expected to make again.
_MOMENTUM = 0.7
# In spacings. A closed gripper that is farther from the nodes is taken to hold nothing.
_GRASP_REACH = 1.5
# On the side of a round rope that cameras see, the points' mean lies off the axis by about this many times
# their distance from that mean.
_OFF_AXIS = 0.9


@dataclass(frozen=True)
class Following:
    """Attributes:
    path: (T, P, 3) m, the nodes; NaN before the first frame that shows enough.
    places: Where each of the N points is fixed, with NaN weights for one never seen; for a scan that is not
        tracked, places all over the skin.
    outward: (3,) m, by which the points lie nearer the cameras than their places.
    """

    path: np.ndarray
    places: Places
    outward: np.ndarray


def follow(template: Template, scan: Scan) -> Following:
    """Raises:
    InputError: The first frames are not of this object, with the reason alone as its message.
    """
    first = int(scan.well_seen[0])
    cloud = scan.cloud(first)
    pose, outward = place(template, cloud, scan.ground), np.zeros(3)
    if template.structure.kind == "rope" and scan.cameras is not None:
        girth = np.median(np.linalg.norm(Cells(template.skin, pose).locate(cloud).on(pose) - cloud, axis=1))
        outward = _OFF_AXIS * girth * scan.towards_cameras(cloud.mean(0))
        pose = pose - outward
    path = np.full((len(scan.points), *pose.shape), np.nan)
    shape, doubt = (scan.points.shape[1], template.bulk.shape[1]), _DOUBT * template.spacing
    places = Places(np.zeros(shape, np.int64), np.full(shape, np.nan)) if scan.tracked else template.samples
    for frame in range(first, len(path)):
        points = scan.points[frame] - outward
        seen, is_fixed = is_seen(points), ~np.isnan(places.weights[:, 0])
        if frame > first and scan.tracked:
            which = scatter(np.flatnonzero(seen & is_fixed), _POINTS)
            for turn in range(_TRACKED_ROUNDS):
                # The first round trusts all, since the points have all moved on.
                pose = template.pull(
                    pose, places.select(which), points[which], scan.ground, doubt * (1 if turn else 10)
                )
        elif frame > first and seen.any():
            move = _MOMENTUM * np.nan_to_num(pose - path[max(frame - 2, 0)])
            pose = _led_by_grips(template, scan, frame, pose, move)
            for _ in range(_UNTRACKED_ROUNDS):
                pose = template.pull_onto(pose, scatter(points[seen], _POINTS), scan.ground, doubt, 3.0)
        path[frame] = pose
        if scan.tracked and (new := seen & ~is_fixed).any():
            places.nodes[new], places.weights[new] = Cells(template.bulk, pose).locate(
                points[new], beyond=True
            )
    return Following(path, places, outward)


def _led_by_grips(
    template: Template, scan: Scan, frame: int, pose: np.ndarray, move: np.ndarray
) -> np.ndarray:
    """(P, 3) m, `pose` after its expected `move`, with the node nearest to each closed gripper following that."""
    expected = pose + move
    if scan.grips is None or not scan.grips.size:
        return expected
    before, now = scan.grips[frame - 1 : frame + 1]
    distances = np.linalg.norm(pose - before[:, None], axis=-1)
    holds = is_seen(now) & (distances.min(1) < _GRASP_REACH * template.spacing)
    nodes = distances[holds].argmin(1)
    places, targets = Places(nodes[:, None], np.ones((len(nodes), 1))), pose[nodes] + (now - before)[holds]
    return template.pull(expected, places, targets, scan.ground, template.size) if len(nodes) else expected

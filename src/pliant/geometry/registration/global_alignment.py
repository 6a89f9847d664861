"""Global registration: a template's pose in one cloud, with no correspondences and no earlier pose.

Many initial poses are aligned by rigid ICP. The best few are refined by non-rigid ICP, and the cheapest wins.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from pliant.errors import InputError
from pliant.geometry.registration import initial_poses
from pliant.geometry.registration.cells import BarycentricPoints, CellLocator
from pliant.geometry.registration.template import Template
from pliant.geometry.sampling import subsample_randomly

_MIN_POINTS = 4
# These bound the time: the points that are used, and the rigid poses that are refined.
_MAX_POINTS, _MAX_CANDIDATES = 500, 3
# Coarse to fine, for each ICP step: the factor on bending stiffness, and the robust scale in edge lengths.
_SCHEDULE = [(30.0, 3.0)] * 4 + [(8.0, 1.0)] * 4 + [(2.0, 0.5)] * 4
# The prior against an overturned pose: it must fit better by this factor.
_OVERTURNED_PENALTY = 1.2
# Folded poses of a cloth are tried if over this fraction of its flat pose has no point near it.
_FOLD_THRESHOLD = 0.06
# A cloud is rejected as another object if its `misfit` is above about this fraction of the template's size,
_MAX_MISFIT = 0.06
# or if it covers less than this fraction of the surface. Cameras see least of a solid.
_MIN_COVERAGE = {"rope": 0.6, "cloth": 0.3, "solid": 0.15}


def register_globally(template: Template, cloud: np.ndarray, ground: float | None) -> np.ndarray:
    """(P, 3) m, the template's nodes registered to `cloud` (n, 3) m, which may show only part of it.

    Raises:
        InputError: No pose fits. The message is only the reason, for the caller to put in a sentence.
    """
    cloud = subsample_randomly(cloud, _MAX_POINTS)
    extent = 2 * float(np.linalg.norm(cloud - cloud.mean(0), axis=1).max())
    longest = max(template.size, template.lengths.sum() if template.structure.kind == "rope" else 0.0)
    if len(cloud) < _MIN_POINTS:
        raise InputError(f"it shows {len(cloud)} points, and it takes {_MIN_POINTS} to find the twin's pose")
    if not 0.1 * template.size < extent < 3 * longest:
        raise InputError(f"its {len(cloud)} points span {extent:.3g} m, and the twin {template.size:.3g} m")
    pose = _search(template, cloud, ground)

    if (far := misfit(template, pose, cloud)) > tolerance(template):
        raise InputError(f"in the twin's best pose, a tenth of its points are over {1e3 * far:.0f} mm away")
    if (coverage := 1 - _uncovered_fraction(template, pose, cloud)) < _MIN_COVERAGE[template.structure.kind]:
        raise InputError(f"its points cover only {coverage:.0%} of the twin")
    return pose


def misfit(template: Template, pose: np.ndarray, cloud: np.ndarray) -> float:
    """The 90th percentile in m of the distance from `cloud` (n, 3) m to the template at `pose` (P, 3) m."""
    distances = np.linalg.norm(CellLocator(template.bulk, pose).locate(cloud).on(pose) - cloud, axis=1)
    return float(np.quantile(distances, 0.9))


def tolerance(template: Template) -> float:
    """The largest `misfit` in m that is accepted."""
    return _MAX_MISFIT * template.size + 0.25 * template.spacing


def _search(template: Template, cloud: np.ndarray, ground: float | None) -> np.ndarray:
    """(P, 3) m, the cheapest pose among the upright, the overturned and, for a cloth, the folded ones."""
    if starts := initial_poses.along_centreline(template, cloud):
        return _refine(template, starts, cloud, ground)[0]

    def register(shapes: Sequence[np.ndarray], is_folded: bool = False) -> tuple[np.ndarray, float]:
        return _refine(template, rigid_candidates(template, shapes, cloud, ground), cloud, ground, is_folded)

    pose, cost = register(initial_poses.upright(template))
    is_cloth_on_table = template.structure.kind == "cloth" and ground is not None
    may_be_folded = is_cloth_on_table and _uncovered_fraction(template, pose, cloud) > _FOLD_THRESHOLD
    other, other_cost = register(initial_poses.overturned(template))
    if other_cost * _OVERTURNED_PENALTY < cost:
        pose, cost = other, other_cost
    if may_be_folded:
        other, other_cost = register(initial_poses.folded(template), is_folded=True)
        if other_cost < cost:
            pose = other
    return pose


def rigid_candidates(
    template: Template, shapes: Sequence[np.ndarray], cloud: np.ndarray, ground: float | None
) -> list[np.ndarray]:
    """The few cheapest distinct poses (P, 3) m from aligning each of `shapes` rigidly at many headings."""
    poses = np.concatenate([initial_poses.rigid_icp(template, shape, cloud) for shape in shapes])
    costs = np.array([pose_cost(template, pose, cloud, ground) for pose in poses])
    chosen: list[np.ndarray] = []
    for pose in poses[np.argsort(costs, kind="stable")]:
        if all(np.linalg.norm(pose - other, axis=1).mean() > template.spacing for other in chosen):
            chosen.append(pose)
        if len(chosen) == _MAX_CANDIDATES:
            break
    return chosen


def _refine(
    template: Template,
    starts: Sequence[np.ndarray],
    cloud: np.ndarray,
    ground: float | None,
    is_folded: bool = False,
) -> tuple[np.ndarray, float]:
    """Run non-rigid ICP from each of `starts`. Returns the best pose, and its cost with a strain penalty."""
    found = []
    for pose in starts:
        bent = template.bent_as(pose)
        for bend_scale, robust_scale in _SCHEDULE:
            if is_folded:
                pose = _pull_under_cloud(bent, pose, cloud, ground)
            pose = bent.icp_step(pose, cloud, ground, robust_scale * template.spacing, bend_scale)
        found.append(
            (pose, pose_cost(template, pose, cloud, ground) + 0.3 * template.size * template.strain(pose))
        )
    return min(found, key=lambda pair: pair[1])


def _pull_under_cloud(
    template: Template, pose: np.ndarray, cloud: np.ndarray, ground: float | None
) -> np.ndarray:
    """`pose` pulled horizontally under the cloud. Nothing else keeps a hidden layer from sliding out."""
    targets = np.column_stack([cloud[KDTree(cloud[:, :2]).query(pose[:, :2])[1], :2], pose[:, 2]])
    every = BarycentricPoints.at(np.arange(len(pose)))
    return template.gauss_newton_step(pose, every, targets, ground, template.size, point_to_plane=True)


def pose_cost(template: Template, pose: np.ndarray, cloud: np.ndarray, ground: float | None) -> float:
    """A weighted Chamfer distance in m between the cloud and the template, plus table penetration."""
    cost, gaps = KDTree(template.samples.on(pose)).query(cloud)[0].mean(), KDTree(cloud).query(pose)[0]
    # Much of a solid is always hidden, but not much of anything else, seen from above. Nor is its top.
    is_solid = template.structure.kind == "solid"
    cost += (0.05 if is_solid else 0.5) * gaps.mean()
    if is_solid and ground is not None:
        cost += 0.5 * gaps[pose[:, 2] > pose[:, 2].max() - template.spacing / 2].mean()
    return float(cost + (0.0 if ground is None else 2 * (ground - pose[:, 2]).clip(0).mean()))


def _uncovered_fraction(template: Template, pose: np.ndarray, cloud: np.ndarray) -> float:
    """The fraction of the surface with no point near it. The radius grows for a sparse cloud."""
    tree = KDTree(cloud)
    radius = max(0.04 * template.size, float(np.median(tree.query(cloud, [2])[0])))
    return float((tree.query(template.samples.on(pose))[0] > radius).mean())

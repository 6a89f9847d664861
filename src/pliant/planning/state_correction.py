"""Corrects a twin's predicted state with a partial, noisy point cloud, by non-rigid ICP.

Starting from the predicted nodes y (M, 3) m, each iteration matches every point z_n of the cloud to the
nearest point p_n(y) on the mesh's surface, and takes one Gauss-Newton step (`Template.gauss_newton_step`) on

    sum_n w_n |z_n - p_n(y)|^2 + E_stretch(y) + beta E_bend(y),    w_n ~ 1 / (1 + |z_n - p_n|^2 / sigma^2).

A residual counts mainly along its own direction, so points can slide over the surface. E_stretch preserves
the edges' lengths, and E_bend the predicted shape, so occluded parts follow their visible neighbours.
`_SCHEDULE` anneals beta and sigma. The particles are then displaced as the mesh was. If the fit is poor, the
object is registered again from the cloud alone.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pliant.errors import InputError
from pliant.geometry.graphs import components
from pliant.geometry.measures import edge_lengths
from pliant.geometry.registration import Template
from pliant.geometry.registration.cells import BarycentricPoints, CellLocator
from pliant.geometry.registration.global_alignment import misfit, pose_cost, register_globally, tolerance
from pliant.geometry.registration.tracking import outward_bias
from pliant.geometry.sampling import subsample_randomly
from pliant.geometry.shape import Scan
from pliant.planning.scene import PlanningScene
from pliant.planning.simulation import Simulation

# Points of the cloud that are fitted, that define a cloth's outline, and that it must have at least.
_MAX_POINTS, _OUTLINE_POINTS, _MIN_POINTS = 400, 5000, 8
# In edge lengths from the cloud: beyond the first a node overhangs it, and beyond the second it is occluded.
_OVERHANG_DISTANCE, _OCCLUSION_DISTANCE = 0.3, 3.0
# One overhanging node weighs as much as this many points of the cloud.
_OVERHANG_WEIGHT = 8
# (beta, sigma in edge lengths) per iteration. Coarse to fine: first stiff with every point trusted, then
# flexible with outliers rejected.
_SCHEDULE = [(30.0, 3.0)] * 4 + [(8.0, 1.0)] * 4 + [(3.0, 0.5)] * 4
# A new registration replaces the tracked pose only if its cost is at most this fraction of that pose's.
_RELOCALISE_RATIO = 0.85
# A solid looks the same after one of these turns in radians, if its cost then grows by less than this factor.
_TURNS, _ALIKE_RATIO = np.radians([90, 120, 180, 240, 270]), 1.2


def correct_state(simulation: Simulation, points: np.ndarray) -> Simulation:
    """The simulation with its state deformed onto the observed `points` (n, 3) m, in world coordinates."""
    scene, geometry = simulation.scene, simulation.scene.geometry
    particles, (scan, cloud) = (
        simulation.state.positions[0].double().numpy(force=True),
        _scanned(scene, points),
    )
    predicted, ground = geometry.nodes_from_particles(particles), scene.local_start.ground
    template = _template(scene, predicted)
    pose, prior = predicted, template.bent_as(predicted)
    outline = KDTree(subsample_randomly(scan.cloud(0), _OUTLINE_POINTS)) if geometry.kind == "cloth" else None
    for bend_weight, robust_scale in _SCHEDULE:
        settings = ground, robust_scale * template.spacing, bend_weight
        places, targets = CellLocator(template.skin, pose).locate(cloud), cloud
        if outline:
            overhanging, nearest = _overhang_constraints(template, pose, outline)
            places = BarycentricPoints(*map(np.vstack, zip(places, overhanging, strict=True)))
            targets = np.vstack([cloud, nearest])
        pose = prior.gauss_newton_step(pose, places, targets, *settings, point_to_plane=True)
    # A solid that has turned can hold the whole cloud and still be wrong, so it is always looked for anew.
    if geometry.kind == "solid" or misfit(template, pose, cloud) > tolerance(template) / 2:
        pose = _relocalise(simulation, template, pose, cloud)
    pose = pose - outward_bias(template, pose, cloud, scan)
    moved = particles + geometry.particles_from_nodes(pose) - geometry.particles_from_nodes(predicted)
    state = scene.model.with_positions(simulation.state, simulation.state.positions.new_tensor(moved[None]))
    return replace(simulation, state=state)


def registered_poses(simulation: Simulation, points: np.ndarray) -> list[np.ndarray]:
    """The particles (P, 3) m on the `points` (n, 3) m, from those alone, in each symmetric way."""
    scene, geometry = simulation.scene, simulation.scene.geometry
    (scan, cloud), template = _scanned(scene, points), _template(scene, geometry.initial_nodes)
    try:
        pose = register_globally(template, cloud, scene.local_start.ground)
    except InputError as error:
        raise InputError(
            f"The object in the goal's images cannot be matched to the twin: {error}."
        ) from error
    pose = pose - outward_bias(template, pose, cloud, scan)
    return [
        geometry.particles_from_nodes(each) + scene.frame.origin
        for each in _alike(scene, template, pose, cloud)
    ]


def _alike(scene: PlanningScene, template: Template, pose: np.ndarray, cloud: np.ndarray) -> list[np.ndarray]:
    """The `pose` (M, 3) m, and those that the `cloud` (n, 3) m cannot tell from it."""
    poses, ground = [pose, *(each.on(pose) for each in scene.geometry.symmetries)], scene.local_start.ground
    if scene.geometry.kind != "solid":
        return poses
    # A solid's mesh is seldom as symmetric as the solid, so try the turns themselves.
    centre, limit = (pose.min(0) + pose.max(0)) / 2, _ALIKE_RATIO * pose_cost(template, pose, cloud, ground)
    turned = (
        turn.apply(pose - centre) + centre for turn in Rotation.from_rotvec(np.outer(_TURNS, [0, 0, 1]))
    )
    return poses + [each for each in turned if pose_cost(template, each, cloud, ground) < limit]


def _scanned(scene: PlanningScene, points: np.ndarray) -> tuple[Scan, np.ndarray]:
    """The `points` (n, 3) m in the local frame, which `geometry` uses, and those of them that are fitted."""
    poses, ground = scene.local_start.world_from_camera, scene.local_start.ground
    scan = Scan(
        (points - scene.frame.origin)[None], False, ground, None if poses is None else poses[:, :3, 3]
    )
    if len(cloud := subsample_randomly(scan.cloud(0), _MAX_POINTS)) < _MIN_POINTS:
        raise InputError(f"The cloud has {len(cloud)} points. Give at least {_MIN_POINTS} on the object.")
    return scan, cloud


def _template(scene: PlanningScene, nodes: np.ndarray) -> Template:
    """Of the mesh as it lies at `nodes` (M, 3) m."""
    geometry, ground = scene.geometry, scene.local_start.ground
    # Keep a mesh model's predicted stretch. In a particle model stretch is drift, so use the rest lengths.
    lengths = None if geometry.embedding else edge_lengths(nodes, geometry.structure.edges)
    height = 0.0 if ground is None else float(nodes[:, 2].min()) - ground
    return Template(
        geometry.structure, lengths, height if 0 < height < geometry.template.spacing / 2 else 0.0
    )


def _overhang_constraints(
    template: Template, pose: np.ndarray, cloud: KDTree
) -> tuple[BarycentricPoints, np.ndarray]:
    """Constraints that pull overhanging nodes onto the `cloud`: the nodes, and their targets (n, 3) m.

    A folded cloth can slide over itself and still cover the cloud, so its outline needs this reverse term. A
    connected patch that extends far from the cloud is taken to be occluded, and is not constrained.
    """
    distances, nearest = cloud.query(pose)
    edges, is_outside = template.structure.edges, distances > _OVERHANG_DISTANCE * template.spacing
    patches = components(len(pose), edges[is_outside[edges].all(1)])
    is_hidden = np.isin(patches, patches[distances > _OCCLUSION_DISTANCE * template.spacing])
    nodes = np.flatnonzero(is_outside & ~is_hidden).repeat(_OVERHANG_WEIGHT)
    corners = template.skin.shape[1]
    places = BarycentricPoints(nodes[:, None].repeat(corners, 1), np.eye(1, corners).repeat(len(nodes), 0))
    return places, cloud.data[nearest[nodes]]


def _relocalise(
    simulation: Simulation, template: Template, pose: np.ndarray, cloud: np.ndarray
) -> np.ndarray:
    """(M, 3) m, a global registration to the cloud, or `pose` if that is not clearly worse.

    Of the registration's symmetric equivalents, the one nearest to `pose` is returned.
    """
    ground = simulation.scene.local_start.ground
    try:
        registered = register_globally(template, cloud, ground)
    except InputError as error:
        if misfit(template, pose, cloud) <= tolerance(template):
            return pose
        raise InputError(
            f"The cloud cannot be matched to the twin: {error}. Give the object's points alone, in metres."
        ) from error
    if pose_cost(template, registered, cloud, ground) > _RELOCALISE_RATIO * pose_cost(
        template, pose, cloud, ground
    ):
        return pose
    candidates = _alike(simulation.scene, template, registered, cloud)
    return min(candidates, key=lambda candidate: np.linalg.norm(candidate - pose, axis=1).mean())

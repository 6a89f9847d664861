"""A toy with a neck and four limbs, as a signed distance, as points, and as a closed surface."""

from functools import cache

import numpy as np

from pliant.geometry.graphs import without_unused_nodes
from pliant.geometry.measures import unit

# Capsules: two ends and a radius, in metres. It lies on its back, on a table at z = 0.
TRUNK = [([0, -0.03, 0.04], [0, 0.03, 0.04], 0.04), ([0, 0.115, 0.035], [0, 0.116, 0.035], 0.035)]
NECK = ([0, 0.03, 0.035], [0, 0.11, 0.035], 0.016)
LIMBS = [([0.02 * side, 0.03, 0.025], [0.125 * side, 0.05, 0.014], 0.014) for side in (-1, 1)] + [
    ([0.02 * side, -0.04, 0.025], [0.05 * side, -0.15, 0.016], 0.016) for side in (-1, 1)
]
LOW, HIGH = np.array([-0.15, -0.18, -0.01]), np.array([0.15, 0.16, 0.09])
# Points in the open: between the legs, beside the neck, and between an arm and a leg.
GAPS = np.array(
    [[0, -0.1, 0.02], [0, -0.13, 0.02]]
    + [[x * side, y, z] for side in (-1, 1) for x, y, z in ([0.034, 0.079, 0.035], [0.065, -0.01, 0.02])]
)


def distance(points):
    distances = []
    for first, last, radius in [*TRUNK, NECK, *LIMBS]:
        axis, arms = np.subtract(last, first), points - first
        along = (arms @ axis / (axis @ axis)).clip(0, 1)
        distances.append(np.linalg.norm(arms - along[:, None] * axis, axis=1) - radius)
    return np.min(distances, axis=0)


def normals(points):
    return unit(
        np.column_stack([distance(points + step) - distance(points - step) for step in 1e-6 * np.eye(3)])
    )


def projected(points):
    return points - distance(points)[:, None] * normals(points)


def in_box(count, seed=0):
    return np.random.default_rng(seed).uniform(LOW, HIGH, (count, 3))


def surface(count, seed=0):
    points = in_box(40 * count, seed)
    return projected(points[np.abs(distance(points)) < 0.002][:count])


def seen_from(cameras, count=3000):
    """Those of `count` points of the surface that nothing hides from every camera."""
    points, is_seen = surface(count), False
    for eye in cameras:
        rays = points + np.linspace(0.003, 0.15, 30)[:, None, None] * unit(eye - points)
        is_seen |= (distance(rays.reshape(-1, 3)).reshape(30, -1) > 0).all(0)
    return points[is_seen]


@cache
def closed_surface(step=0.006):
    """Vertices and triangles: the outer faces of the cubes inside it, drawn onto the surface."""
    counts = ((HIGH - LOW) / step).astype(int) + 2
    corners = LOW + step * np.indices(counts).reshape(3, -1).T
    inside, strides = distance(corners + step / 2) < 0, np.array([counts[1] * counts[2], counts[2], 1])
    faces = []
    for axis in range(3):
        along, u, v = np.roll(strides, -axis)
        first = np.flatnonzero(inside != np.roll(inside, along))[:, None]
        faces += [first + np.array([0, u, u + v]), first + np.array([0, u + v, v])]
    vertices, faces = without_unused_nodes(corners, np.vstack(faces))
    return projected(vertices), faces


def is_in_mesh(nodes, tetrahedra, points):
    inside = np.zeros(len(points), bool)
    for corners in nodes[tetrahedra]:
        near = np.flatnonzero(((points >= corners.min(0)) & (points <= corners.max(0))).all(1))
        weights = (points[near] - corners[0]) @ np.linalg.inv(corners[1:] - corners[0])
        inside[near] |= (weights >= 0).all(1) & (weights.sum(1) <= 1)
    return inside


def overlap(nodes, tetrahedra):
    """The intersection of the mesh's volume and the toy's, over their union."""
    points = in_box(10_000, seed=7) * [1.1, 1.1, 1.2]
    meshed, true = is_in_mesh(nodes, tetrahedra, points), distance(points) < 0
    return (meshed & true).sum() / (meshed | true).sum()

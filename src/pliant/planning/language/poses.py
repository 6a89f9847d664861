"""The pose that each action makes of another. Each `pose` is (P, 3) m, and K poses are alternatives."""

import itertools

import numpy as np
from scipy.spatial import KDTree

from pliant.geometry.measures import apply_rigid_fit
from pliant.planning.language.layout import Place, centre, extent, side_normal, to_complex, to_points
from pliant.planning.object_geometry import ObjectGeometry

# Each shape as a piecewise linear heading: fractions of the rope's length, and the angles there over pi.
# Letters are upright as seen from the near side, so a U opens towards +y.
_HEADINGS = {
    "line": ((0, 1), (0, 0)),
    "U": ((0, 0.27, 0.73, 1), (-0.5, -0.5, 0.5, 0.5)),
    "V": ((0, 0.42, 0.58, 1), (-0.33, -0.33, 0.33, 0.33)),
    "L": ((0, 0.5, 0.66, 1), (-0.5, -0.5, 0, 0)),
    "S": ((0, 0.5, 1), (0.75, 1.85, 0.75)),
    "C": ((0, 1), (0.8, 2.2)),
    "circle": ((0, 1), (0, 1.95)),
    "fold": ((0, 0.38, 0.62, 1), (0, 0, 1.1, 1.0)),
}
# The patches from which a cloth is aligned with its rest shape.
_PATCHES = 8


def turned(pose: np.ndarray, degrees: float) -> np.ndarray:
    """(P, 3) m, rotated anticlockwise about the centroid."""
    flat = to_complex(pose)
    return to_points(flat.mean() + (flat - flat.mean()) * np.exp(1j * np.radians(degrees)), pose[:, 2])


def _curves(geometry: ObjectGeometry, shape: str) -> np.ndarray:
    """(2, P) complex, the shape z(s) = integral of exp(i heading(s)) ds, starting from either end."""
    arc_length, fine = geometry.arc_length, np.linspace(0, 1, 201)
    headings = np.pi * np.interp((fine[1:] + fine[:-1]) / 2, *_HEADINGS[shape])
    curve = np.append(0, np.exp(1j * headings).cumsum()) * np.ptp(arc_length) / len(headings)
    shares = (arc_length - arc_length.min()) / np.ptp(arc_length)
    return np.array([np.interp(each, fine, curve) for each in (shares, 1 - shares)])


def shaped(geometry: ObjectGeometry, pose: np.ndarray, shape: str, floor: float) -> np.ndarray:
    """(2, P, 3) m about the centroid. Letters are upright; a line or a circle aligns with the rope."""
    curves, current = _curves(geometry, shape), to_complex(pose)
    curves = curves - curves.mean(1, keepdims=True)
    if shape in ("line", "circle"):
        curves = curves * np.exp(1j * np.angle(curves.conj() @ (current - current.mean())))[:, None]
    return to_points(curves + current.mean(), floor)


def doubled(geometry: ObjectGeometry, pose: np.ndarray, end: np.ndarray | None, floor: float) -> np.ndarray:
    """(K, P, 3) m, the half of a rope with the `end` (P,), or either, laid along the other on either side."""
    arc_length, poses = geometry.arc_length, []
    is_second_half = arc_length > (arc_length.min() + arc_length.max()) / 2
    for curve, carried in zip(_curves(geometry, "fold"), (is_second_half, ~is_second_half), strict=True):
        if end is None or carried[end].all():
            for own in (to_points(curve, floor), to_points(curve.conj(), floor)):
                poses.append(
                    to_points(to_complex(apply_rigid_fit(own, own[~carried], pose[~carried])), floor)
                )
    return np.array(poses)


def threaded(
    geometry: ObjectGeometry, pose: np.ndarray, slot: Place, end: np.ndarray | None, floor: float | None
) -> np.ndarray:
    """(K, P, 3) m, the middle half of a rope straight through the slot, and NaN for the rest.

    The `end` (P,), if one is to lead, comes out on the side that faces away from the rope.
    """
    assert slot.direction is not None
    offsets = geometry.arc_length - (geometry.arc_length.min() + geometry.arc_length.max()) / 2
    signs = [1.0, -1.0]
    if end is not None:
        signs = [np.copysign(1, offsets[end].mean() * ((slot.position - pose.mean(0)) @ slot.direction))]
    poses = slot.position + np.multiply.outer(np.outer(signs, offsets), slot.direction)
    poses[..., 2] = poses[..., 2].clip(min=-np.inf if floor is None else floor)
    return np.where(np.abs(offsets[:, None]) <= np.ptp(offsets) / 4, poses, np.nan)


def flattened(geometry: ObjectGeometry, pose: np.ndarray, floor: float) -> np.ndarray:
    """(P, 3) m, a cloth's flat rest shape, placed so that as much of it as possible need not move.

    Each face is aligned by iteratively reweighted Procrustes, which ignores what is far off. It starts from
    the lower half of the particles, and from patches of the lowest ones, which may be a bottom layer.
    """
    rest, current = geometry.rest - geometry.rest.mean(0), to_complex(pose)
    plane = to_complex(rest @ np.linalg.svd(rest, full_matrices=False)[2].T)
    lowest = np.argsort(pose[:, 2], kind="stable")[: max(1, len(pose) // 4)]
    seeds = plane[lowest[:: max(1, len(lowest) // _PATCHES)]]
    starts = [pose[:, 2] <= np.median(pose[:, 2]), *(np.abs(plane - seeds[:, None]) < 0.15 * geometry.size)]
    options = []
    for sheet, start in itertools.product((plane, plane.conj()), starts):
        weights = start.astype(float)
        for _ in range(10):
            middle, own = np.average(current, weights=weights), sheet - np.average(sheet, weights=weights)
            aligned = middle + own * np.exp(1j * np.angle(np.vdot(weights * own, current - middle)))
            weights = 1 / (np.abs(aligned - current) + 0.01 * geometry.size) ** 2
        options.append(aligned)
    # What lies underneath is the hardest to move.
    effort = np.where(pose[:, 2] <= pose[lowest[-1], 2], 3.0, 1.0)
    return to_points(min(options, key=lambda aligned: effort @ np.sqrt(np.abs(aligned - current))), floor)


def mirrored(geometry: ObjectGeometry, pose: np.ndarray, normal: complex, floor: float) -> np.ndarray:
    """(P, 3) m, a cloth turned over in place, along `normal`. Each stack of layers is reversed."""
    flat = to_complex(pose)
    stacks = KDTree(pose[:, :2]).query_ball_point(pose[:, :2], 0.7 * geometry.template.spacing)
    tops = np.array([pose[each, 2].max() for each in stacks])
    return to_points(flat - 2 * normal * ((flat - centre(pose)) / normal).real, floor + tops - pose[:, 2])


def tipped(pose: np.ndarray, normal: complex, *, in_place: bool) -> np.ndarray:
    """(P, 3) m, a solid after a quarter turn onto its side at `normal`: over that edge, or in place."""
    own, heights = to_complex(pose) / normal, pose[:, 2] - pose[:, 2].min()
    along = own.real.mean() + heights - heights.mean() if in_place else own.real.max() + heights
    return to_points(normal * (along + 1j * own.imag), pose[:, 2].min() + own.real.max() - own.real)


def squashed(pose: np.ndarray, scale: float) -> np.ndarray:
    """(P, 3) m, a solid with its height multiplied by `scale`, and its volume unchanged."""
    base = np.append(pose[:, :2].mean(0), pose[:, 2].min())
    return base + (pose - base) * [scale**-0.5, scale**-0.5, scale]


def draped(geometry: ObjectGeometry, pose: np.ndarray, bar: Place, radius: float, floor: float) -> np.ndarray:
    """(K, P, 3) m, hung by its middle at `radius` m from a bar's axis. The rest lies on the `floor`."""
    assert bar.direction is not None
    axis = complex(to_complex(bar.direction))
    axis /= abs(axis)
    if geometry.kind == "rope":
        offsets = geometry.arc_length - (geometry.arc_length.min() + geometry.arc_length.max()) / 2
        along, across, layers = 0 * offsets, np.array([offsets, -offsets]), 0 * offsets
    else:
        normal, middle = side_normal(pose, axis), to_points(np.array(centre(pose)), 0.0)
        along, across = extent(pose - middle, normal), extent(pose - middle, 1j * normal)[None]
        layers = (pose[:, 2] - np.quantile(pose[:, 2], 0.1)).clip(0)
    angles = (np.abs(across) / radius).clip(max=np.pi / 2)
    beyond = np.abs(across) - radius * angles
    fall = beyond.clip(max=max(0.0, bar.position[2] - floor))
    outwards = np.sign(across) * ((radius + layers) * np.sin(angles) + beyond - fall)
    heights = bar.position[2] + along * bar.direction[2] + (radius + layers) * np.cos(angles) - fall
    flat = to_complex(bar.position) + axis * (along + 1j * outwards)
    return to_points(flat, np.maximum(heights, floor + layers))

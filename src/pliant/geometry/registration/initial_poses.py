"""Initial poses for global registration, each (P, 3) m."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pliant.geometry.measures import apply_rigid_fit
from pliant.geometry.registration.template import Template
from pliant.geometry.sampling import subsample_randomly
from pliant.geometry.shape.centreline import arc_lengths, centreline, resampled

# Raising any of these widens or refines the search, and takes longer.
_HEADINGS = 16  # rotations about the vertical
_ICP_ITERATIONS, _ICP_POINTS = 12, 120
_FOLD_DIRECTIONS = 8
_FOLDED_FRACTIONS = (0.08, 0.2, 0.35, 0.5)  # of the nodes
# A rope that is shorter than this share of a cloud's centreline is also tried on each end of it.
_SHARE_OF_LINE = 0.85


def along_centreline(template: Template, cloud: np.ndarray) -> list[np.ndarray]:
    """A single-chain rope laid along the centreline of `cloud` (n, 3) m, in both directions; else none."""
    if (along := template.arc_lengths) is None:
        return []
    fractions, line = along / along.max(), centreline(cloud, template.spacing)
    ways = [fractions, 1 - fractions]
    # Stray points, such as a shadow's, are chained on at an end and make the line too long.
    if (share := along.max() / max(arc_lengths(line)[-1], 1e-9)) < _SHARE_OF_LINE:
        ways += [first + share * each for first in (0, 1 - share) for each in ways]
    return [resampled(line, each) for each in ways]


def upright(template: Template) -> list[np.ndarray]:
    """The reference pose, and unless it is a solid, the rest shape lying flat with the same side up."""
    structure = template.structure
    return [structure.reference, *([] if structure.kind == "solid" else [laid_flat(structure.rest)])]


def overturned(template: Template) -> list[np.ndarray]:
    """The rest shape upside down or, for a solid, on each of six sides."""
    quarter_turns = [[2, 0, 0]]
    if template.structure.kind == "solid":
        quarter_turns += [[0, 0, 0], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]]
    return [
        rotation.apply(laid_flat(template.structure.rest))
        for rotation in Rotation.from_rotvec(np.multiply(quarter_turns, np.pi / 2))
    ]


def folded(template: Template) -> list[np.ndarray]:
    """A cloth lying flat, with a part laid over the rest along each of some lines."""
    flat, poses = laid_flat(template.structure.rest), []
    # Cloth is mostly folded along or diagonal to the sides of the tightest box around it.
    angles = np.linspace(0, np.pi / 2, 45, endpoint=False)
    turned = (flat[:, :1] + 1j * flat[:, 1:2]) * np.exp(-1j * angles)
    first = angles[(np.ptp(turned.real, axis=0) * np.ptp(turned.imag, axis=0)).argmin()]
    for angle in first + np.arange(_FOLD_DIRECTIONS) * 2 * np.pi / _FOLD_DIRECTIONS:
        across = np.array([np.cos(angle), np.sin(angle), 0])
        for fraction in _FOLDED_FRACTIONS:
            beyond = (flat @ across - np.quantile(flat @ across, 1 - fraction)).clip(0)[:, None]
            poses.append(flat - 2 * beyond * across + [0, 0, 1] * beyond.clip(0, 0.3 * template.spacing))
    return poses


def rigid_icp(template: Template, shape: np.ndarray, cloud: np.ndarray) -> np.ndarray:
    """(H, P, 3) m, `shape` (P, 3) m aligned to `cloud` (n, 3) m by point-to-point ICP from H headings."""
    probes, samples = subsample_randomly(cloud, _ICP_POINTS), template.samples.on(shape)
    middle, tree = (samples.min(0) + samples.max(0)) / 2, KDTree(samples)
    rotations = Rotation.from_rotvec(
        np.outer(np.arange(_HEADINGS) * 2 * np.pi / _HEADINGS, [0, 0, 1])
    ).as_matrix()
    # The cloud is moved, so that one tree serves every heading.
    local = (probes - probes.mean(0)) @ rotations
    local += middle - (local.min(1, keepdims=True) + local.max(1, keepdims=True)) / 2
    for _ in range(_ICP_ITERATIONS):
        nearest = samples[tree.query(local)[1]]
        # Point-to-point ICP slides slowly along a surface, so each step is over-relaxed.
        local = apply_rigid_fit(local, local, local + 1.8 * (nearest - local))
    return apply_rigid_fit(shape, local, probes)


def laid_flat(rest: np.ndarray) -> np.ndarray:
    """`rest` (P, 3) m turned, not mirrored or overturned, so that it is thinnest along z."""
    axes = np.linalg.eigh(np.cov(rest.T))[1][:, ::-1]
    axes[:, 2] *= np.copysign(1, axes[2, 2])
    axes[:, 0] *= np.sign(np.linalg.det(axes))
    return (rest - rest.mean(0)) @ axes

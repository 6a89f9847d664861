"""Where the creases of a cloth's folds lie, and the layers that they make."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from pliant.planning.language.layout import (
    DIRECTIONS,
    SMALL_ROTATIONS,
    centre,
    extent,
    part_mask,
    side_normal,
    to_complex,
    to_points,
)
from pliant.planning.language.poses import flattened
from pliant.planning.language.schema import CORNERS, SLEEVES, Intent, NotUnderstoodError
from pliant.planning.object_geometry import ObjectGeometry

LAYER_GAP = 0.004  # m
# The ratio of a cloth's sides, below which neither counts as its length, and above which a fold that says no
# more halves the length.
_SQUARE, _OBLONG = 1.05, 1.25
# A sleeve sticks out from the body by at least this share of the garment's width.
_MIN_SLEEVE = 0.1


class Crease(NamedTuple):
    """The line at `offset` m along the unit `normal`. What lies beyond it is carried over."""

    normal: complex
    offset: float

    @property
    def side(self) -> str:
        return max(DIRECTIONS, key=lambda side: (self.normal / DIRECTIONS[side]).real)


def folded(pose: np.ndarray, crease: Crease, spacing: float) -> np.ndarray:
    """(P, 3) m, with the flap mirrored onto the rest of `pose` (P, 3) m, and its layers reversed.

    The particles are about `spacing` m apart.
    """
    beyond = extent(pose, crease.normal) - crease.offset
    is_carried = beyond > 1e-3 * np.ptp(beyond)
    if is_carried.all() or not is_carried.any():
        raise NotUnderstoodError("a crease would miss the cloth")
    found = to_points(to_complex(pose) - 2 * crease.normal * beyond * is_carried, pose[:, 2])
    inner = (to_complex(found) + 0.3 * crease.normal * beyond)[is_carried]
    # Quantiles, since a real cloth has wrinkles.
    under = np.quantile(_tops(pose[~is_carried], inner, crease.normal, spacing), 0.75, method="higher")
    depths = (np.quantile(pose[is_carried, 2], 0.9, method="higher") - pose[is_carried, 2]).clip(0)
    found[is_carried, 2] = under + LAYER_GAP + depths
    return found


def _tops(pose: np.ndarray, points: np.ndarray, normal: complex, spacing: float) -> np.ndarray:
    """(n,) m, the height of the top layer of `pose` (P, 3) m at each of the complex `points` (n,) m.

    A layer counts only if it has particles in each quadrant about the point, so that an earlier flap that the
    new one merely meets is not under it.
    """
    offsets = (to_complex(pose) - points[:, None]) / normal
    is_near = np.abs(offsets) < np.abs(offsets).min(1, keepdims=True) + 1.5 * spacing
    quadrants = (np.angle(offsets * np.exp(0.1j)) // (np.pi / 2)) % 4
    tops = np.array(
        [np.where(is_near & (quadrants == each), pose[:, 2], -np.inf).max(1) for each in range(4)]
    )
    return np.where(np.isfinite(tops), tops, np.inf).min(0)


class Folder:
    """Finds the creases of a run of folds, which refer to each other and to the cloth before them.

    Args:
        pose: (P, 3) m, before the first fold.
    """

    def __init__(self, geometry: ObjectGeometry, pose: np.ndarray) -> None:
        self._geometry = geometry
        self._right = side_normal(pose, 1)
        width, depth = (float(np.ptp(extent(pose, self._right * each))) for each in (1, 1j))
        self._aspect = max(width, depth) / min(width, depth)
        self._length = self._right * (1 if width > _SQUARE * depth else 1j)
        # The pose whose middle "the middle" is, and the parts that have been folded to it.
        self._unfolded, self._at_middle = pose, list[str | None]()
        self._last_normal: complex | None = None

    def options(self, intent: Intent, pose: np.ndarray) -> list[list[Crease]]:
        """The alternative ways to do a fold of `pose` (P, 3) m, each as its creases in order."""
        if not (intent.to_middle and self._at_middle) or intent.part in self._at_middle:
            self._unfolded, self._at_middle = pose, []
        self._at_middle += [intent.part] * bool(intent.to_middle)
        if intent.part in SLEEVES:
            return [[self._sleeve_crease(pose, str(intent.part).split()[0])]]
        normals = self._normals(intent, pose)
        if intent.to_middle:
            return [[self._crease_to_middle(pose, each, intent.part) for each in normals]]
        options = []
        for normal in normals:
            low, high = float(extent(pose, normal).min()), float(extent(pose, normal).max())
            if intent.thirds:
                third = (high - low) / 3
                options.append([Crease(normal, high - third), Crease(-normal, -low - third)])
            else:
                options.append([Crease(normal, high - (intent.distance or (high - low) / 2))])
        return options

    def note(self, intent: Intent, crease: Crease) -> None:
        """Record the `crease` that was made, which a plain fold after it is to cross."""
        is_flap = intent.part in SLEEVES or intent.distance or (intent.to_middle and intent.part in CORNERS)
        self._last_normal = None if is_flap else crease.normal

    def _normals(self, intent: Intent, pose: np.ndarray) -> list[complex]:
        """The directions from the crease to the parts that may be carried."""
        last, axis = self._last_normal, None
        is_after_diagonal = last is not None and abs(((last / self._right) ** 2).imag) > 0.1
        if intent.part in CORNERS:
            return [self._corner_normal(intent, pose, str(intent.part))]
        if intent.crease == "diagonal" and not is_after_diagonal:
            return [self._corner_normal(intent, pose, each) for each in CORNERS]
        if intent.crease in ("lengthwise", "widthwise"):
            axis = self._length * (1j if intent.crease == "lengthwise" else 1)
        if intent.part:
            normal = self._right * DIRECTIONS[intent.part.split()[0]]
            if axis and self._aspect > _SQUARE and abs((normal / axis).real) < 0.5:
                raise NotUnderstoodError(
                    f"as the cloth lies, a fold of its {intent.part} is not {intent.crease}"
                )
            return [normal]
        axis = axis or (last and 1j * last) or (self._length if self._aspect > _OBLONG else None)
        sides = [self._right * each for each in DIRECTIONS.values()]
        # The left one or the near one first.
        return sorted([axis, -axis], key=lambda each: each.real + each.imag) if axis else sides

    def _corner(self, pose: np.ndarray, name: str) -> complex:
        """Where the corner is now that had this name before the run of folds to the middle."""
        corner = np.flatnonzero(part_mask(self._geometry, self._unfolded, name))
        offsets = np.abs(to_complex(self._unfolded[corner]) - centre(self._unfolded))
        return complex(to_complex(pose[corner[offsets.argmax()]]))

    def _corner_normal(self, intent: Intent, pose: np.ndarray, name: str) -> complex:
        offset = self._corner(pose, name) - centre(self._unfolded)
        if abs(offset) < 1e-6:
            raise NotUnderstoodError(f"the {name} is at the middle already")
        return offset / abs(offset)

    def _crease_to_middle(self, pose: np.ndarray, normal: complex, part: str | None) -> Crease:
        outer = (self._corner(pose, part) / normal).real if part in CORNERS else extent(pose, normal).max()
        return Crease(normal, float(outer + (centre(self._unfolded) / normal).real) / 2)

    def _sleeve_crease(self, pose: np.ndarray, side: str) -> Crease:
        """Along the body's side. The garment must be a T or a Y, upright or upside down within 45 degrees."""
        flat = to_complex(flattened(self._geometry, pose, 0.0))
        turned = (flat - flat.mean()) / SMALL_ROTATIONS[:, None]
        asymmetry = [
            KDTree(to_points(each, 0.0)).query(to_points(-each.conj(), 0.0))[0].mean() for each in turned
        ]
        right, own = SMALL_ROTATIONS[np.argmin(asymmetry)], turned[np.argmin(asymmetry)]
        # The half-width of each band across it, counting only what sticks out on both sides.
        bands = ((own.imag - own.imag.min()) // (1.5 * self._geometry.template.spacing)).astype(int)
        widths = np.array(
            [min(own.real[bands == each].max(), -own.real[bands == each].min()) for each in set(bands)]
        )
        body = float(np.quantile(widths, 0.35))
        is_sleeve = widths > body + 2 * _MIN_SLEEVE * widths.max()
        # A body has straight sides, unlike a disc or a diamond.
        is_body = np.abs(widths - body) < _MIN_SLEEVE * widths.max()
        if not is_sleeve.any() or is_body.mean() < 0.4:
            raise NotUnderstoodError("the cloth has no sleeves that stick out to the left and the right")
        normal = complex(right * DIRECTIONS[side])
        return Crease(normal, (flat.mean() / normal).real + body)

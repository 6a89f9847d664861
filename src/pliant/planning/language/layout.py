"""Where an object's sides and parts are. Left is -x, right +x, near -y and far +y.

Points and directions in the table's plane are complex numbers x + iy, so a rotation by the angle a is a
factor exp(ia).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pliant._util.arguments import numbers
from pliant.errors import InputError
from pliant.geometry.measures import unit
from pliant.planning.object_geometry import ObjectGeometry

DIRECTIONS = {"left": -1 + 0j, "right": 1 + 0j, "near": -1j, "far": 1j}
# From the smallest rotation to the largest, so that of equally good ones the smallest is taken.
SMALL_ROTATIONS = np.exp(1j * np.radians(sorted(range(-45, 45), key=abs)))


@dataclass(frozen=True, eq=False)
class Place:
    """A named `position` (3,) m. A slot or a bar also has a unit `direction` (3,), through or along it."""

    position: np.ndarray
    direction: np.ndarray | None = None

    @classmethod
    def of(cls, name: str, given: ArrayLike) -> "Place":
        values = numbers(f"places[{name!r}]", given, -1)
        if len(values) not in (3, 6) or (len(values) == 6 and not values[3:].any()):
            raise InputError(
                f"The place {name!r} is {values.tolist()}. Give x, y and z, and for a slot or a bar three "
                "more that point through or along it."
            )
        return cls(values[:3], unit(values[3:]) if len(values) == 6 else None)


def to_complex(points: np.ndarray) -> np.ndarray:
    return points[..., 0] + 1j * points[..., 1]


def to_points(flat: np.ndarray, heights: np.ndarray | float) -> np.ndarray:
    return np.stack(np.broadcast_arrays(flat.real, flat.imag, heights), -1)


def extent(pose: np.ndarray, direction: complex) -> np.ndarray:
    """(P,) m, how far along the unit `direction` each particle of `pose` (P, 3) m is."""
    return (to_complex(pose) / direction).real


def side_normal(pose: np.ndarray, direction: complex) -> complex:
    """The normal nearest to `direction`, among those of the pose's minimum-area bounding rectangle."""
    normals = SMALL_ROTATIONS * direction
    turned = to_complex(pose - pose.mean(0)) / normals[:, None]
    return complex(normals[(np.ptp(turned.real, axis=1) * np.ptp(turned.imag, axis=1)).round(9).argmin()])


def centre(pose: np.ndarray) -> complex:
    """The centre of the pose's minimum-area bounding rectangle."""
    normal = side_normal(pose, 1)
    turned = to_complex(pose) / normal
    return normal * complex(turned.real.min() + turned.real.max(), turned.imag.min() + turned.imag.max()) / 2


def part_mask(geometry: ObjectGeometry, pose: np.ndarray, name: str) -> np.ndarray:
    """(P,) which particles of `pose` (P, 3) m are in a part, such as "left end" or "far left corner"."""
    direction = sum(DIRECTIONS.get(word, 0) for word in name.split())
    if name == "all":
        return np.ones(len(pose), bool)
    if name == "middle":
        own = geometry.arc_length[:, None] if geometry.kind == "rope" else geometry.rest
        distances = np.linalg.norm(own - (own.min(0) + own.max(0)) / 2, axis=1)
    elif name in ("top", "bottom"):
        distances = pose[:, 2] * (-1 if name == "top" else 1)
    elif geometry.kind == "rope":
        ends = np.array([geometry.arc_length.argmin(), geometry.arc_length.argmax()])
        # The slight rotation keeps the left end and the right end distinct on a rope that points away.
        end = ends[extent(pose[ends], direction * np.exp(1e-3j)).argmax()]
        distances = np.abs(geometry.arc_length - geometry.arc_length[end])
    else:
        distances = -extent(pose, direction * side_normal(pose, 1) / abs(direction))
    return distances <= distances.min() + 0.4 * geometry.template.spacing

"""What all exporters share: the object's colour, and checks of their arguments."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pliant.errors import InputError
from pliant.splats.gaussians import Splats
from pliant.splats.harmonics import CONSTANT
from pliant.twin.twin import Twin

# Of a twin with no splats.
COLOR = (0.95, 0.5, 0.22)
# A vertex takes the colour of so many Gaussians, from so many metres above it: the upper side of a cloth.
_NEIGHBOURS, _ABOVE = 4, 0.003


def colors_at(splats: Splats, points: np.ndarray) -> np.ndarray:
    """(n, 3) RGB from 0 to 1, the base colour of the `splats` at `points` (n, 3) m."""
    tree = KDTree(splats.centres.numpy(force=True))
    nearest = tree.query(points + np.array([0, 0, _ABOVE]), range(1, min(_NEIGHBOURS, len(splats)) + 1))[1]
    colors = 0.5 + CONSTANT * splats.harmonics[:, 0].numpy(force=True)
    weights = splats.opacities.numpy(force=True)[nearest, None] + 1e-6
    return ((weights * colors[nearest]).sum(1) / weights.sum(1)).clip(0, 1)


def linear(colors: np.ndarray) -> np.ndarray:
    """`colors` from 0 to 1 without sRGB's gamma, as glTF and USD take them."""
    return np.where(colors <= 0.04045, colors / 12.92, ((colors + 0.055) / 1.055) ** 2.4)


def require_twin(twin: Any) -> None:
    if not isinstance(twin, Twin):
        raise InputError(f"Expected a twin and got {type(twin).__name__}. Read it with `pliant.load`.")


def printable(name: str) -> str:
    """Replace the characters of a name that file formats reject, such as control codes, with "?"."""
    return "".join(letter if letter.isprintable() else "?" for letter in str(name))

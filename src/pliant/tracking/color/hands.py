"""A hand's position in 3D. The image gives its ray, and three numbers are unknown.

Two shift the fingertip within the image, since it is detected only roughly. The third is its depth along the
camera's axis. All are in metres.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from pliant.data.camera import Camera
from pliant.perception.fingertips import Fingertip
from pliant.tracking.color.objective import MeshObjective

# Metres, the radius of a fingertip.
FINGER_RADIUS = 0.008
# Metres. No hand is nearer to the camera.
_NEAREST = 0.1


@dataclass(frozen=True)
class HandRays:
    """The `camera` that sees the hands, at a distance where a pixel spans `pixel_width` m."""

    camera: Camera
    pixel_width: float

    @classmethod
    def of(cls, objective: MeshObjective) -> Self:
        """Hands are followed in the first camera."""
        return cls(objective.evidence.cameras[0], objective.pixel_widths[0])

    def positions(self, pixels: np.ndarray, unknowns: np.ndarray, lowest: np.ndarray) -> np.ndarray:
        """(..., 3) m for `pixels` (..., 2) and `unknowns` (..., 3), no lower than z = `lowest` (...) m."""
        shifted = pixels + unknowns[..., :2] / self.pixel_width
        return self.camera.lift(
            shifted, unknowns[..., 2].clip(_NEAREST, self.camera.depth_at_height(shifted, lowest))
        )

    def unknowns(self, pixels: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The inverse of `positions`."""
        seen, depths = self.camera.project(positions)
        return np.concatenate([(seen - pixels) * self.pixel_width, depths[..., None]], -1)


def moves_of(fingertips: Sequence[Fingertip], frames: int) -> list[range]:
    """The video's frames, cut wherever a hand comes into contact. Neighbours share one frame."""
    starts = {0, frames - 1}
    for fingertip in fingertips:
        starts.update((np.flatnonzero(np.diff(fingertip.in_contact.astype(int)) > 0) + 1).tolist())
    cuts = sorted(starts)
    return [range(first, last + 1) for first, last in pairwise(cuts)]

"""A hand's path in 3D. The image gives its ray, and the rest is unknown: a linear spline of three numbers.

Two shift the fingertip within the image, since it is detected only roughly. The third is its depth along the
camera's axis. All are in metres.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pliant.data.camera import Camera
from pliant.perception.fingertips import Fingertip

# Metres, the radius of a fingertip.
FINGER_RADIUS = 0.008
# Metres. No hand is nearer to the camera.
_NEAREST = 0.1
# A hand that is out of contact is taken to rise this steeply along its path, up to so many metres.
_RISE_SLOPE, _MAX_RISE = 0.7, 0.06
# Near the horizon a height would put it far off, so its depth grows by at most this factor.
_MAX_RECESSION = 1.3


@dataclass(frozen=True)
class HandRays:
    """The `camera` that sees the hands, at a distance where a pixel spans `pixel_width` m."""

    camera: Camera
    pixel_width: float

    def positions(self, pixels: np.ndarray, unknowns: np.ndarray, lowest: np.ndarray) -> np.ndarray:
        """(..., 3) m for `pixels` (..., 2) and `unknowns` (..., 3), no lower than z = `lowest` (...) m."""
        shifted = pixels + unknowns[..., :2] / self.pixel_width
        return self.camera.lift(
            shifted, unknowns[..., 2].clip(_NEAREST, self.depth_at_height(shifted, lowest))
        )

    def unknowns(self, pixels: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The inverse of `positions`."""
        seen, depths = self.camera.project(positions)
        return np.concatenate([(seen - pixels) * self.pixel_width, depths[..., None]], -1)

    def depth_at_height(self, pixels: np.ndarray, height: np.ndarray | float) -> np.ndarray:
        """(...) m, where the rays of `pixels` (..., 2) come down to z = `height` m; far off if never."""
        descent = -self.camera.rays_at(pixels) @ self.camera.pose[2, :3]
        return (self.camera.pose[2, 3] - height) / np.maximum(descent, 1e-3)

    def completed(self, fingertip: Fingertip, path: np.ndarray, hover: float) -> np.ndarray:
        """`path` (T, 3) m, with its frames out of contact filled in, which are NaN.

        Nothing shows the depth then, so the hand stays on its ray and clear of the object. One that never
        touches it is at z = `hover` m.
        """
        pixels, known = fingertip.pixels, np.flatnonzero(~np.isnan(path[:, 0]))
        if not len(known):
            depths = self.depth_at_height(pixels, hover)
            return self.camera.lift(pixels, np.minimum(depths, _MAX_RECESSION * depths.min()))
        frames = np.arange(len(path))
        at_contact = np.column_stack([self.unknowns(pixels[known], path[known]), path[known, 2]])
        *unknowns, heights = (np.interp(frames, known, column) for column in at_contact.T)
        travel = self.pixel_width * np.append(0, np.linalg.norm(np.diff(pixels, axis=0), axis=1).cumsum())
        rise = np.minimum(_RISE_SLOPE * np.abs(travel[:, None] - travel[known]).min(1), _MAX_RISE)
        # Its depth is then set by its height, except near the horizon.
        free = self.positions(pixels, np.column_stack(unknowns) * [1, 1, _MAX_RECESSION], heights + rise)
        return np.where(np.isnan(path), free, path)


def moves_of(fingertips: Sequence[Fingertip], frames: int) -> list[range]:
    """The video's frames, cut wherever a hand comes into contact. Neighbours share one frame."""
    starts = {0, frames - 1}
    for fingertip in fingertips:
        starts.update((np.flatnonzero(np.diff(fingertip.in_contact.astype(int)) > 0) + 1).tolist())
    cuts = sorted(starts)
    return [range(first, last + 1) for first, last in pairwise(cuts)]

"""Draws skinned Gaussians on one CPU thread with no gradients, for callers that draw many images at once.

The kernels are those of `pliant.splats.rasteriser`. Little runs between them, so it seldom holds the GIL.
"""

import numpy as np

from pliant.kernels.splats import blending, projection
from pliant.kernels.splats.laws.alpha import ROW
from pliant.splats.harmonics import shade
from pliant.splats.on_cpu import Bins
from pliant.splats.skinning import Deformed, Skinning


class SplatRenderer:
    """Draws the Gaussians of a `skinning`, whose colours are finite. Threads may share it."""

    def __init__(self, skinning: Skinning) -> None:
        self.skinning, splats = skinning, skinning.splats
        self._opacities = splats.opacities.numpy(force=True)
        # Colours of degree 0 are the same in every pose and from every side.
        self._fixed_colors = (
            None if splats.degree else shade(splats.harmonics, splats.centres).numpy(force=True)
        )

    def planes(
        self, deformed: Deformed, view: np.ndarray, eye: np.ndarray, size: tuple[int, int]
    ) -> np.ndarray:
        """(5, H, W) float32: RGB from 0 to 1 and the depth in m, both multiplied by alpha, and alpha.

        Args:
            deformed: From the `skinning`.
            view: (3, 4) of a pinhole camera, K times camera from world.
            eye: (3,) m, where that camera is.
            size: Its width and height in pixels.
        """
        rows, colors = np.empty((len(self._opacities), ROW), np.float32), self._colors(deformed, eye)
        projection.project_rows(
            view, *size, deformed.centres, deformed.covariances, self._opacities, colors, rows
        )
        planes = np.zeros((blending.CHANNELS, *size[::-1]), np.float32)
        Bins(rows, size).run(blending.blend, rows, planes, scratch=(2, blending.CHANNELS), threads=1)
        return planes

    def _colors(self, deformed: Deformed, eye: np.ndarray) -> np.ndarray:
        """(N, 3) RGB, as seen from `eye` (3,) m."""
        if self._fixed_colors is not None:
            return self._fixed_colors
        harmonics = self.skinning.harmonics(deformed.rotations)
        return shade(harmonics, harmonics.new_tensor(deformed.centres - eye)).numpy(force=True)

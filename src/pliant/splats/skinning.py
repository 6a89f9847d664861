"""Gaussians that move with a mesh of particles."""

import numpy as np
from scipy import sparse

from pliant.physics.registration.cells import Cells, Places
from pliant.physics.structure.geometry import measures, nearest_rotations
from pliant.splats.gaussians import Splats
from pliant.splats.harmonics import turned

# Enough to find a Gaussian's own cell among several layers of a fold.
_CANDIDATES = 16
# Of a cell's squared size. Across a cell that is thinner than this, a Gaussian turns but does not stretch.
_THIN = 1e-4
# A rope is only seen to roll over if its shape tells so this many times more clearly than it has changed.
_ROLL_DOUBT = 10.0
_UP = np.diag([0.0, 0.0, 1.0])


class Skinning:
    """Binds each of `splats` once, to the nearest of the `cells` (C, 2, 3 or 4) between `rest` (P, 3) m.

    No other cell carries it, so layers that touch at rest can part.

    Attributes:
        places: Where the Gaussians are bound.
    """

    def __init__(self, splats: Splats, cells: np.ndarray, rest: np.ndarray) -> None:
        self._splats, self._cells, self._rest = splats, cells, rest
        centres = splats.centres.double().numpy(force=True)
        self.places: Places = Cells(cells, rest).locate(centres, among=_CANDIDATES)
        self._offsets = centres - self.places.on(rest)
        number = {tuple(corners): index for index, corners in enumerate(cells.tolist())}
        self._owners = np.array([number[tuple(each)] for each in self.places.nodes.tolist()], np.int64)
        self._sides = rest[cells[:, 1:]] - rest[cells[:, :1]]
        self._floors = _THIN * np.square(self._sides).sum((1, 2))[:, None, None] + 1e-24
        self._inverses = np.linalg.inv(self._sides.mT @ self._sides + self._floors * np.eye(3))
        sizes = (measures(rest, cells) + 1e-30)[:, None].repeat(cells.shape[1], 1)
        shares = Places(cells, sizes / np.bincount(cells.ravel(), sizes.ravel())[cells])
        self._blend: sparse.csr_array = self.places.matrix(len(rest)) @ shares.matrix(len(rest)).T

    def __call__(self, pose: np.ndarray) -> Splats:
        """The Gaussians with the particles at `pose` (P, 3) m."""
        splats, pose = self._splats, pose.astype(np.float64)
        products = (pose[self._cells[:, 1:]] - pose[self._cells[:, :1]]).mT @ self._sides
        # An edge cannot say how it has rolled, so it keeps the side up that the whole object does.
        turns = nearest_rotations(products + self._floors * self._whole_turn(pose) @ (_UP + 0.3 * np.eye(3)))
        gradients = (products + self._floors * turns) @ self._inverses
        # Blended over the cells around, or an offset would open a gap at every bend.
        blended = (self._blend @ gradients.reshape(-1, 9)).reshape(-1, 3, 3)
        centres = self.places.on(pose) + np.einsum("nij,nj->ni", blended, self._offsets)
        tensor = splats.centres.new_tensor
        own = tensor(gradients[self._owners])
        harmonics = (
            turned(splats.harmonics, tensor(turns[self._owners])) if splats.degree else splats.harmonics
        )
        return Splats(tensor(centres), own @ splats.covariances @ own.mT, splats.opacities, harmonics)

    def _whole_turn(self, pose: np.ndarray) -> np.ndarray:
        """(3, 3) exact for a rigid motion, and otherwise about the vertical unless there is clear cause."""
        before, now = self._rest - self._rest.mean(0), pose - pose.mean(0)
        change = np.linalg.norm(before @ nearest_rotations(now.T @ before).T - now)
        size = np.linalg.norm(before)
        return nearest_rotations(now.T @ before + size * (_ROLL_DOUBT * change + 1e-9 * size) * _UP)

"""Rigid poses as (..., 4, 4) matrices in metres, and as positions with quaternions, w first."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation


def pose_matrices(positions: ArrayLike, quaternions: ArrayLike = (1, 0, 0, 0)) -> np.ndarray:
    """(..., 4, 4), from `positions` (..., 3) m and `quaternions` (..., 4) of any length."""
    poses = np.zeros((*np.shape(positions)[:-1], 4, 4))
    poses[..., :3, :3] = Rotation.from_quat(quaternions, scalar_first=True).as_matrix()
    poses[..., :3, 3], poses[..., 3, 3] = positions, 1
    return poses


def quaternions_of(poses: np.ndarray) -> np.ndarray:
    """(..., 4), of the rotations in `poses` (..., 4, 4)."""
    return Rotation.from_matrix(poses[..., :3, :3], assume_valid=True).as_quat(scalar_first=True)


def transformed(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(..., n, 3) m, `points` (n, 3) m under `poses` (..., 4, 4)."""
    return points @ poses[..., :3, :3].mT + poses[..., None, :3, 3]

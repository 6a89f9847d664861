"""What segmentation without a model has to go on: height, steps in depth, colours and connectivity."""

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter

from pliant.perception.images import blurred_within

# The next two are fractions of the depth, since a sensor's noise grows with it.
# The height above which a pixel is off the table. Under half of it, the pixel is on the table.
RAISED = 0.01
# The step between neighbouring pixels that separates two surfaces.
DEPTH_STEP = 0.02
# Bins along each of CIELAB's a and b. Lightness has 16 wider ones, since shadows change it.
_CHROMA_BINS = 32
# The floor on a colour's likelihood, relative to a uniform one, so that a new colour rules out no label.
_MIN_LIKELIHOOD = 0.3


def raised_and_flat(height: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(H, W) the pixels clearly over the table and clearly on it, from `height` and `depth` (H, W) m."""
    read = depth > 0
    height = blurred_within(height, read, 0.7)
    return read & (height > RAISED * depth), read & (height < 0.5 * RAISED * depth)


def without_holes(depth: np.ndarray) -> np.ndarray:
    """`depth` (H, W) m, with the nearest reading wherever it has none."""
    return depth[tuple(distance_transform_edt(depth == 0, return_distances=False, return_indices=True))]


def components_touching(mask: np.ndarray, seeds: np.ndarray, *, largest: bool = False) -> np.ndarray:
    """The connected parts of `mask` (H, W) that hold any of `seeds` (H, W), or the one that holds most."""
    count, components = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    seed_counts = np.bincount(components[seeds & mask], minlength=count)
    return (seed_counts >= max(1, seed_counts.max() if largest else 1)).take(np.asarray(components, np.intp))


def color_bins(color: np.ndarray) -> np.ndarray:
    """(H, W) the flat index of each pixel's bin in the CIELAB histogram, from RGB bytes (H, W, 3)."""
    lab = cv2.cvtColor(color, cv2.COLOR_RGB2LAB).astype(np.int32)
    chroma = ((lab[..., 1:] - 128) // 4 + _CHROMA_BINS // 2).clip(0, _CHROMA_BINS - 1)
    return (lab[..., 0] // 16 * _CHROMA_BINS + chroma[..., 0]) * _CHROMA_BINS + chroma[..., 1]


def log_likelihood(bins: np.ndarray, sigma: float = 0.7) -> np.ndarray:
    """For every bin, the log of its frequency in `bins` (n,), relative to a uniform histogram.

    The histogram is smoothed by `sigma` bins.
    """
    counts = gaussian_filter(
        np.bincount(bins, minlength=16 * _CHROMA_BINS**2)
        .reshape(16, _CHROMA_BINS, _CHROMA_BINS)
        .astype(np.float32),
        sigma,
    )
    return np.log(_MIN_LIKELIHOOD + counts.ravel() * (counts.size / max(len(bins), 1)))

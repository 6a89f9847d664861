"""Projection and blending on the CPU: Numba's kernels as `torch.autograd` functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pliant.errors import InputError
from pliant.kernels.compiling import in_parallel, thread_count
from pliant.kernels.splats import binning, blending, projection
from pliant.kernels.splats.laws.alpha import ROW
from pliant.kernels.splats.laws.ewa import FOOTPRINT

# The limit on pairs of a Gaussian and a tile that it reaches. The backward pass needs 40 bytes for each.
MAX_PAIRS = 100_000_000
# Blending fewer pairs takes less time than waking another thread.
_PAIRS_PER_THREAD = 500


def require_few_pairs(pairs: int) -> None:
    if pairs > MAX_PAIRS:
        raise InputError(
            f"The Gaussians reach {pairs:,} tiles between them, past the limit of {MAX_PAIRS:,}. Draw a "
            "smaller image, or check that their scales are in the units of the camera's pose."
        )


class Bins:
    """Projected Gaussians `rows` (N, 10), sorted into the tiles of an image of `size` (width, height).

    A tile is `shape` (across, down) blocks, and a block is the pixels that the kernels blend at once.

    Attributes:
        boxes: (N, 4) the range of blocks that each Gaussian reaches.
        members: (M,) the indices of the Gaussians in one tile after another, nearest first.
        tiles: (n, 4) for each tile that is not empty: its row, its column, and its start and end in
            `members`.
    """

    def __init__(
        self, rows: np.ndarray, size: tuple[int, int], shape: tuple[int, int] = (binning.ACROSS, binning.DOWN)
    ) -> None:
        self.boxes = np.zeros((len(rows), 4), np.int64)
        tile = np.multiply(shape, (binning.BLOCK_WIDTH, binning.BLOCK_HEIGHT))
        counts = np.zeros(-(np.negative(size) // tile)[::-1], np.int64)
        binning.measure_boxes(rows, *map(int, size), shape, self.boxes, counts)
        require_few_pairs(pairs := int(counts.sum()))
        # Sort by depth. Positive floats order as their bits do, and the index in the low bits breaks ties.
        keys = rows[:, 5].astype(np.float32).view(np.int32).astype(np.int64) << 32 | np.arange(len(rows))
        ends = counts.cumsum().reshape(counts.shape)
        self.members = np.empty(pairs, np.int32)
        binning.fill_tiles(np.sort(keys) & 0xFFFFFFFF, shape, self.boxes, ends - counts, self.members)
        used = counts.nonzero()
        self.tiles = np.column_stack([*used, (ends - counts)[used], ends[used]])

    def run(
        self,
        kernel: Callable[..., None],
        rows: np.ndarray,
        *images: np.ndarray,
        scratch: tuple,
        threads: int | None = None,
    ) -> None:
        """Run a blending `kernel` on all tiles, which are dealt out to `threads` from the fullest down."""
        jobs = min(threads or thread_count(), 1 + len(self.members) // _PAIRS_PER_THREAD)
        order = np.argsort(self.tiles[:, 2] - self.tiles[:, 3])

        def work(job: int) -> None:
            buffers = [np.zeros(shape, rows.dtype) for shape in blending.scratch_shapes(*scratch)]
            kernel(self.tiles[order[job::jobs]], rows, self.boxes, self.members, *images, *buffers)

        in_parallel(work, range(jobs))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class CpuProjection(torch.autograd.Function):
    """Maps centres (N, 3) m and covariances (N, 3, 3) m^2 to footprints (N, 6) in the image.

    `camera` is the projection matrix (3, 4), the width and the height.
    """

    @staticmethod
    def forward(context: Any, centres: Tensor, covariances: Tensor, camera: tuple) -> Tensor:
        footprints = centres.new_zeros(len(centres), FOOTPRINT)
        projection.project(*camera, _array(centres), _array(covariances), footprints.numpy())
        context.camera = camera
        context.save_for_backward(centres, covariances, footprints)
        return footprints

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_footprints: Tensor) -> tuple[Tensor | None, ...]:
        arrays = [_array(array) for array in (*context.saved_tensors, d_footprints)]
        gradients = [np.zeros_like(array) for array in arrays[:2]]
        projection.project_backward(*context.camera, *arrays, *gradients)
        return *map(torch.from_numpy, gradients), None


class CpuBlend(torch.autograd.Function):
    """Alpha-blends projected Gaussians `rows` (N, 10) into planes (5, H, W) of RGB, depth and alpha."""

    @staticmethod
    def forward(context: Any, rows: Tensor, size: tuple[int, int]) -> Tensor:
        planes = rows.new_zeros(blending.CHANNELS, *size[::-1])
        context.bins = Bins(_array(rows), size)
        context.bins.run(blending.blend, _array(rows), planes.numpy(), scratch=(2, blending.CHANNELS))
        context.save_for_backward(rows, planes)
        return planes

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_planes: Tensor) -> tuple[Tensor | None, ...]:
        bins, (rows, planes) = context.bins, map(_array, context.saved_tensors)
        d_members, d_rows = np.zeros((len(bins.members), ROW), rows.dtype), np.zeros_like(rows)
        arrays = rows, planes, _array(d_planes), d_members
        bins.run(blending.blend_backward, *arrays, scratch=(2, 2, blending.CHANNELS))
        blending.add_members(bins.members, d_members, d_rows)
        return torch.from_numpy(d_rows), None

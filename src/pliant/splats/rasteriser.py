"""Draws Gaussians, with gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pliant.data.camera import Camera
from pliant.errors import InputError
from pliant.kernels.compiling import in_parallel, thread_count
from pliant.kernels.splats import binning, blending, projection
from pliant.splats.gaussians import Splats
from pliant.splats.harmonics import shade

# Of a Gaussian and a tile that it reaches. The gradient needs 40 bytes for each.
MAX_PAIRS = 100_000_000
# Fewer are blended sooner than another thread wakes.
_PAIRS_PER_THREAD = 500


class Picture(NamedTuple):
    """Attributes:
    color: (H, W, 3) RGB from 0 to 1, on black.
    depth: (H, W) m along the optical axis, the blended mean; zero where nothing is drawn.
    alpha: (H, W) the share of each pixel that is covered.
    """

    color: Tensor
    depth: Tensor
    alpha: Tensor

    def image(self, background: np.ndarray | tuple[float, float, float] = (0, 0, 0)) -> np.ndarray:
        """(H, W, 3) RGB bytes, over a `background` colour (3,) or image (H, W, 3) from 0 to 255."""
        behind = (1 - self.alpha.numpy(force=True)[..., None]) * np.asarray(background, np.float32)
        return (255 * self.color.numpy(force=True) + behind).round().clip(0, 255).astype(np.uint8)


def rasterise(splats: Splats, camera: Camera) -> Picture:
    """What `camera` sees of `splats`. Gaussians that are behind it, or are not finite, are left out."""
    if camera.distortion is None:
        planes = _Blend.apply(rows_of(splats, camera), camera.size)
    else:
        pinhole, pixels = camera.pinhole
        places = splats.centres.new_tensor((2 * pixels + 1) / pinhole.size - 1)
        straight = _Blend.apply(rows_of(splats, pinhole), pinhole.size)
        planes = torch.nn.functional.grid_sample(straight[None], places[None], align_corners=False)[0]
    return picture_of(planes)


def rows_of(splats: Splats, camera: Camera) -> Tensor:
    """(N, 10) what blending needs of each Gaussian, for a `camera` with no lens."""
    view = camera.K @ np.linalg.inv(camera.pose)[:3]
    footprints = _Project.apply(splats.centres, splats.covariances, (view, *map(int, camera.size)))
    colors = shade(splats.harmonics, splats.centres - splats.centres.new_tensor(camera.pose[:3, 3]))
    opacities = splats.opacities.where(colors.detach().sum(1).isfinite(), 0)
    return torch.cat([footprints, opacities[:, None], colors], 1)


def picture_of(planes: Tensor) -> Picture:
    """From the kernels' image (5, H, W)."""
    color, depth, alpha = planes.split([3, 1, 1])
    return Picture(color.permute(1, 2, 0), (depth / alpha.clamp(min=1e-3)).squeeze(0), alpha.squeeze(0))


class Bins:
    """The Gaussians of `rows` (N, 10), sorted into the tiles of an image of `size`.

    A tile's `shape` is in blocks, across and down.

    Attributes:
        boxes: (N, 4) the blocks that each reaches.
        members: (M,) the Gaussians of one tile after another, nearest first.
        tiles: (n, 4) the row, the column and the range of members of each that has any.
    """

    def __init__(
        self, rows: np.ndarray, size: tuple[int, int], shape: tuple[int, int] = (binning.ACROSS, binning.DOWN)
    ) -> None:
        self.boxes = np.zeros((len(rows), 4), np.int64)
        tile = np.multiply(shape, (binning.BLOCK_WIDTH, binning.BLOCK_HEIGHT))
        counts = np.zeros(-(np.negative(size) // tile)[::-1], np.int64)
        binning.measure_boxes(rows, *map(int, size), shape, self.boxes, counts)
        if (pairs := int(counts.sum())) > MAX_PAIRS:
            raise InputError(
                f"The Gaussians reach {pairs:,} tiles between them, past the limit of {MAX_PAIRS:,}. Draw a "
                "smaller image, or check that their scales are in the units of the camera's pose."
            )
        # Positive floats sort as their bits do. With the index behind them, a quick sort is also stable.
        keys = rows[:, 5].astype(np.float32).view(np.int32).astype(np.int64) << 32 | np.arange(len(rows))
        ends = counts.cumsum().reshape(counts.shape)
        self.members = np.empty(pairs, np.int32)
        binning.fill_tiles(np.sort(keys) & 0xFFFFFFFF, shape, self.boxes, ends - counts, self.members)
        used = counts.nonzero()
        self.tiles = np.column_stack([*used, (ends - counts)[used], ends[used]])

    def run(self, kernel: Callable[..., None], rows: np.ndarray, *images: np.ndarray, scratch: tuple) -> None:
        """A blending `kernel` over all tiles, which are dealt out to the cores from the fullest down."""
        jobs = min(thread_count(), 1 + len(self.members) // _PAIRS_PER_THREAD)
        order = np.argsort(self.tiles[:, 2] - self.tiles[:, 3])

        def work(job: int) -> None:
            own = [np.zeros(shape, rows.dtype) for shape in blending.scratch_shapes(*scratch)]
            kernel(self.tiles[order[job::jobs]], rows, self.boxes, self.members, *images, *own)

        in_parallel(work, range(jobs))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, centres: Tensor, covariances: Tensor, camera: tuple) -> Tensor:
        footprints = centres.new_zeros(len(centres), projection.FOOTPRINT)
        projection.project(*camera, _array(centres), _array(covariances), footprints.numpy())
        context.camera = camera
        context.save_for_backward(centres, covariances, footprints)
        return footprints

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_footprints: Tensor) -> tuple[Tensor | None, ...]:
        arrays = [_array(each) for each in (*context.saved_tensors, d_footprints)]
        gradients = [np.zeros_like(each) for each in arrays[:2]]
        projection.project_backward(*context.camera, *arrays, *gradients)
        return *map(torch.from_numpy, gradients), None


class _Blend(torch.autograd.Function):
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
        d_members, d_rows = np.zeros((len(bins.members), binning.ROW), rows.dtype), np.zeros_like(rows)
        arrays = rows, planes, _array(d_planes), d_members
        bins.run(blending.blend_backward, *arrays, scratch=(2, 2, blending.CHANNELS))
        blending.add_members(bins.members, d_members, d_rows)
        return torch.from_numpy(d_rows), None

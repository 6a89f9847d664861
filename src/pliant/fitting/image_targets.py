"""A video's images, downscaled and compressed, and the errors of Gaussians against one of them."""

import zlib
from dataclasses import replace

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pliant.data.camera import Camera
from pliant.data.capture.reader import View
from pliant.geometry.sampling import subsample_randomly
from pliant.models.splat_graph.hierarchy import cluster_means, splat_masses
from pliant.perception.images import grown
from pliant.splats.gaussians import Splats
from pliant.splats.rasteriser import rasterise
from pliant.splats.target import ViewTarget
from pliant.tracking.recording import Film

# Images are downscaled until the object covers so many pixels, and at least by this factor.
_OBJECT_PIXELS, _MAX_SCALE = 2500, 0.5
# Pixels around the object that are rendered, and how many pixels of a mask are sampled.
_MARGIN, _MASK_SAMPLES = 4, 200
# More than this would be smaller than a pixel.
_MAX_GAUSSIANS = 1500


class ImageTarget:
    """One camera's undistorted image of one frame. Its `view.mask` is each pixel's coverage, from 0 to 1."""

    def __init__(self, view: View) -> None:
        assert view.mask is not None and view.occluder is not None
        self.view, self._camera, own = view, view.camera, view.mask > 0.5
        self._pixels, self._outside = np.argwhere(own & ~view.occluder)[:, [1, 0]], ~(own | view.occluder)

    @property
    def shows_object(self) -> bool:
        return bool(len(self._pixels))

    def silhouette_error(self, centres: Tensor) -> Tensor:
        """The 2D Chamfer distance in metres between the projected `centres` (N, 3) m and the mask.

        Unlike the photometric error, it has a gradient even where the two do not overlap.
        """
        pixels, depths = self._projected(centres)
        outside = self._outside.view(np.uint8)
        distances = torch.from_numpy(cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE))
        grid = (2 * pixels + 1) / pixels.new_tensor(self._camera.size) - 1
        outside_distances = torch.nn.functional.grid_sample(
            distances[None, None], grid[None, None], padding_mode="border", align_corners=False
        )
        samples = subsample_randomly(self._pixels, _MASK_SAMPLES)
        nearest = KDTree(pixels.numpy(force=True), balanced_tree=False).query(samples)[1]
        mask_distances = ((pixels[nearest] - pixels.new_tensor(samples)).square().sum(1) + 1e-6).sqrt()
        error = outside_distances.mean() + (mask_distances - 1).relu().mean()
        return error * self._pixel_width(depths)

    def distance(self, splats: Splats) -> float:
        """The validation error in metres: silhouette error + 2 * pixel width * image error.

        A silhouette alone does not show where a flap has come to lie.
        """
        width = self._pixel_width(self._projected(splats.centres)[1])
        return float(self.silhouette_error(splats.centres) + 2 * width * self.image_error(splats))

    def _pixel_width(self, depths: Tensor) -> float:
        return float(depths.detach().median() / self._camera.K[0, 0])

    def image_error(self, splats: Splats) -> Tensor:
        """The photometric loss of `ViewTarget` on the unoccluded pixels, per pixel of the object."""
        drawn = self._projected(splats.centres.detach())[0].numpy()
        both, size = np.vstack([drawn, self._pixels]), np.array(self._camera.size)
        low = np.floor(both.min(0) - _MARGIN).clip(0, size - 1).astype(int)
        high = np.ceil(both.max(0) + _MARGIN).clip(low + 1, size).astype(int)
        part = slice(low[1], high[1]), slice(low[0], high[0])
        images = {key: each[part] for key, each in vars(self.view).items() if isinstance(each, np.ndarray)}
        target = ViewTarget(View(self._camera.cropped(*part), **images))
        return target.loss(rasterise(splats, target.camera)) / max(len(self._pixels), _MASK_SAMPLES)

    def _projected(self, points: Tensor) -> tuple[Tensor, Tensor]:
        matrix = points.new_tensor(self._camera.K @ np.linalg.inv(self._camera.pose)[:3])
        flat, depths = torch.addmm(matrix[:, 3], points, matrix[:, :3].T).split([2, 1], 1)
        return flat / depths.clamp(min=0.01), depths


class ImageTargets:
    """The targets of a video's first `frames`, with their `depth` if that is asked for."""

    def __init__(self, film: Film, frames: int, *, depth: bool) -> None:
        area = max(int(view.mask.sum()) for view in film.views(0) if view.mask is not None)
        scale = min(_MAX_SCALE, (_OBJECT_PIXELS / area) ** 0.5)
        self._cameras = [_downscaled(each, scale) for each in film.capture.cameras]
        self._packed = [
            [
                _packed(view, small, depth)
                for view, small in zip(film.views(frame), self._cameras, strict=True)
            ]
            for frame in range(frames)
        ]

    def at(self, frame: int) -> list[ImageTarget]:
        """A camera that has lost the object says nothing about where it is, and is left out."""
        targets = []
        for camera, (data, depth) in zip(self._cameras, self._packed[frame], strict=True):
            planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(*camera.size[::-1], 5)
            metres = (
                np.frombuffer(zlib.decompress(depth), np.float32).reshape(planes.shape[:2]).copy()
                if depth
                else None
            )
            coverage = planes[..., 3] / np.float32(255)
            targets.append(ImageTarget(View(camera, planes[..., :3], metres, coverage, planes[..., 4] > 0)))
        return [each for each in targets if each.shows_object]


def merged(splats: Splats) -> Splats:
    """Voxel downsampling: the Gaussians in one voxel become one with the same mean and covariance."""
    centres, weights = splats.centres.double().numpy(), splat_masses(splats)
    side, owners = 0.01 * float(np.ptp(centres, axis=0).max()), np.arange(len(splats))
    while owners.max() >= _MAX_GAUSSIANS:
        owners, side = np.unique((centres / side).round(), axis=0, return_inverse=True)[1], 1.15 * side
    merged_centres = cluster_means(centres, weights, owners)
    offsets = centres - merged_centres[owners]
    second_moments = splats.covariances.numpy() + offsets[:, :, None] * offsets[:, None]
    covariances = cluster_means(second_moments.reshape(-1, 9), weights, owners).reshape(-1, 3, 3)
    opacities = (np.bincount(owners, weights) / np.trace(covariances, axis1=1, axis2=2)).clip(max=0.99)
    colors = cluster_means(splats.harmonics[:, 0].numpy(), weights, owners)[:, None]
    return Splats(*map(splats.centres.new_tensor, (merged_centres, covariances, opacities, colors)))


def _downscaled(camera: Camera, scale: float) -> Camera:
    width, height = (max(8, round(scale * pixels)) for pixels in camera.size)
    return replace(camera.resized((width, height)), distortion=None)


def _packed(view: View, small: Camera, with_depth: bool) -> tuple[bytes, bytes]:
    """Colour, coverage and occluder, and the depth. They are zero off the object, and so compress well."""
    assert view.mask is not None
    hidden = np.zeros_like(view.mask) if view.occluder is None else grown(view.occluder, 1)
    whole = view.color * view.mask[..., None], 255 * view.mask.view(np.uint8), 255 * hidden.view(np.uint8)
    # One at a time, since OpenCV takes at most four channels.
    parts = [cv2.resize(each, small.size, interpolation=cv2.INTER_AREA) for each in whole]
    lens = view.camera.distortion
    planes = np.dstack(parts if lens is None else [cv2.undistort(each, small.K, lens) for each in parts])
    planes[..., :3] = (255.0 * planes[..., :3] / np.maximum(planes[..., 3:4], 1)).clip(0, 255).round()
    if not with_depth or view.depth is None:
        return zlib.compress(planes.tobytes(), 1), b""
    depth = cv2.resize(view.depth * view.mask, small.size, interpolation=cv2.INTER_NEAREST_EXACT)
    if lens is not None:
        x, y = cv2.initUndistortRectifyMap(small.K, lens, np.eye(3), small.K, small.size, cv2.CV_32FC1)
        depth = cv2.remap(depth, x, y, cv2.INTER_NEAREST)
    return zlib.compress(planes.tobytes(), 1), zlib.compress(depth.astype(np.float32).tobytes(), 1)

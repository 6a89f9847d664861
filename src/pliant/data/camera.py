"""A fixed camera, with OpenCV's axes and lens model. The centre of the first pixel is (0, 0)."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pliant.errors import InputError

# Metres, the near plane.
_NEAREST = 1e-6
# Pixels that one depth reading may cover along an axis, which bounds the loop in `register_depth`.
_WIDEST_FOOTPRINT = 16
DISTORTION_SIZES = (4, 5, 8, 12, 14)
_SHAPES: dict[str, list[tuple[int, ...]]] = {
    "size": [(2,)],
    "K": [(3, 3)],
    "distortion": [(count,) for count in DISTORTION_SIZES],
    "world_from_camera": [(4, 4)],
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Camera:
    """A pinhole camera with lens distortion, and its pose and frame times if they are known.

    A point (X, Y, Z) in its axes appears at pixel K (d(X / Z, Y / Z), 1), where d is the distortion.

    Attributes:
        size: Width and height in pixels.
        K: (3, 3) the intrinsic matrix, in pixels.
        distortion: (4, 5, 8, 12 or 14,) OpenCV's coefficients, of the colour and the depth images alike.
        depth_scale: Metres per unit of a depth image.
        world_from_camera: (4, 4) its pose, in metres.
        times: (T,) s, of its frames.
    """

    name: str
    size: tuple[int, int]
    K: np.ndarray
    distortion: np.ndarray | None = None
    depth_scale: float | None = None
    world_from_camera: np.ndarray | None = None
    times: np.ndarray | None = None

    def __post_init__(self) -> None:
        for key, shapes in _SHAPES.items():
            if (given := getattr(self, key)) is not None or key in ("size", "K"):
                object.__setattr__(self, key, self._numbers(key, given, shapes))
        size = np.asarray(self.size)
        if (size % 1).any() or size.min() < 1:
            raise InputError(f"Camera {self.name!r}: `size` is {size.tolist()}. Give whole pixels.")
        object.__setattr__(self, "size", tuple(size.astype(int).tolist()))

    def _numbers(self, key: str, given: ArrayLike, shapes: Sequence[tuple[int, ...]]) -> np.ndarray:
        with suppress(TypeError, ValueError, RuntimeError):
            array = np.asarray(given, np.float64).squeeze()
            if array.shape in shapes and np.isfinite(array).all():
                return array
        raise InputError(
            f"Camera {self.name!r}: `{key}` is {' '.join(str(given).split())[:80]}. Give finite numbers of "
            f"shape {' or '.join(map(str, shapes))}."
        )

    @property
    def pose(self) -> np.ndarray:
        """`world_from_camera`, which must be known."""
        if self.world_from_camera is None:
            raise InputError(
                f"Camera {self.name!r} has no `world_from_camera`. Add it, or run `pliant calibrate`."
            )
        return self.world_from_camera

    @cached_property
    def rays(self) -> np.ndarray:
        """(H, W, 3) the point at depth 1 on each pixel's ray, in the camera's axes."""
        return self.rays_at(np.stack(np.meshgrid(*map(np.arange, self.size)), -1)).astype(np.float32)

    def rays_at(self, pixels: np.ndarray) -> np.ndarray:
        """(..., 3) from `pixels` (..., 2), as in `rays`."""
        rays = np.concatenate([pixels, np.ones_like(pixels[..., :1])], -1) @ np.linalg.inv(self.K).T
        if self.distortion is not None and pixels.size:
            # OpenCV's default of five iterations leaves over a pixel at the corners of a wide lens.
            criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-9)
            distorted = np.ascontiguousarray(rays[..., :2]).reshape(-1, 1, 2)
            undistorted = cv2.undistortPoints(distorted, np.eye(3), self.distortion, criteria=criteria)
            rays[..., :2] = undistorted.reshape(pixels.shape)
        return rays

    def lift(self, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """(..., 3) m in the world, from `pixels` (..., 2) and their `depth` (...) m along the axis."""
        return transform(self.pose, self.rays_at(pixels) * depth[..., None])

    def depth_at_height(self, pixels: np.ndarray, height: np.ndarray | float) -> np.ndarray:
        """(...) m, where the rays of `pixels` (..., 2) come down to z = `height` m; far off if never."""
        return (self.pose[2, 3] - height) / np.maximum(-self.rays_at(pixels) @ self.pose[2, :3], 1e-3)

    def cloud(self, depth: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """(n, 3) m in the world, the pixels of `depth` (H, W) m that have a reading and lie in `mask`."""
        kept = depth > 0 if mask is None else (depth > 0) & mask
        return transform(self.pose, self.rays[kept] * depth[kept, None])

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixels (..., 2) and depths (...) m of `points` (..., 3) m in the world. NaN pixels if behind it."""
        local = (points - self.pose[:3, 3]) @ self.pose[:3, :3]
        depth = local[..., 2]
        planar = local[..., :2] / np.where(depth > _NEAREST, depth, np.nan)[..., None]
        if self.distortion is not None and planar.size:
            # Far outside the image, the lens's polynomial would fold points back into it.
            planar[np.square(planar).sum(-1) > self._max_radius_squared] = np.nan
            rays = np.append(planar, np.ones_like(planar[..., :1]), -1).reshape(-1, 3)
            distorted, _ = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), np.eye(3), self.distortion)
            planar = distorted.reshape(planar.shape)
        return planar @ self.K[:2, :2].T + self.K[:2, 2], depth

    def resized(self, size: tuple[int, int]) -> Self:
        """The same view, in images of another width and height."""
        x, y = np.divide(size, self.size)
        return replace(
            self, size=size, K=np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) @ self.K
        )

    def cropped(self, rows: slice, columns: slice) -> Self:
        """The camera of that part of the image."""
        (top, bottom, _), (left, right, _) = rows.indices(self.size[1]), columns.indices(self.size[0])
        return replace(
            self, size=(right - left, bottom - top), K=self.K - np.outer([left, top, 0], [0, 0, 1])
        )

    @cached_property
    def pinhole(self) -> tuple[Self, np.ndarray]:
        """An undistorted camera that sees all that this one does, and this one's pixels (H, W, 2) in it."""
        size = np.array(self.size)
        pixels = np.nan_to_num(self.rays @ self.K[:2].T).clip(-size, 2 * size)
        corner = np.floor(pixels.min((0, 1)))
        width, height = (np.ceil(pixels.max((0, 1))) - corner + 1).astype(int).tolist()
        intrinsics = self.K - np.outer([*corner, 0], [0, 0, 1])
        return replace(self, size=(width, height), K=intrinsics, distortion=None), pixels - corner

    @cached_property
    def _max_radius_squared(self) -> float:
        return 1.5 * float(np.square(self.rays[..., :2]).sum(-1).max())


def overview(
    points: np.ndarray, size: tuple[int, int] = (640, 480), right: np.ndarray | None = None
) -> Camera:
    """A camera that sees nearly all `points` (n, 3) m from above, by default across their longer side."""
    points = points[np.isfinite(points).all(1)].astype(np.float64)
    low, high = np.quantile(points, [0.002, 0.998], axis=0)
    if right is None:
        planar = points[:, :2] - points[:, :2].mean(0)
        right = np.append(np.linalg.eigh(planar.T @ planar)[1][:, 1], 0)
    forward = 0.8 * np.cross([0, 0, 1], right) - [0, 0, 0.6]
    distance, pose = 1.6 * max(float(np.linalg.norm(high - low)), 0.02), np.eye(4)
    pose[:3] = np.column_stack(
        [right, np.cross(forward, right), forward, (low + high) / 2 - distance * forward]
    )
    intrinsics = np.array(
        [[1.6 * size[1], 0, (size[0] - 1) / 2], [0, 1.6 * size[1], (size[1] - 1) / 2], [0, 0, 1]]
    )
    return Camera(name="overview", size=size, K=intrinsics, world_from_camera=pose)


def cameras_named(label: str, cameras: Sequence[Camera], names: Iterable[str]) -> list[Camera]:
    """Those of `cameras` that have the `names`, in that order and once each."""
    known = {camera.name: camera for camera in cameras}
    wanted = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in wanted:
        if name not in known:
            raise InputError(f"{label}: has no camera {name!r}. Choose from: {', '.join(known) or 'none'}.")
    return [known[name] for name in wanted]


def nearest_to_rays(origins: np.ndarray, axes: np.ndarray, ahead: float, pull: float) -> np.ndarray:
    """(3,) m, the point nearest to the lines from `origins` (C, 3) m along unit `axes` (C, 3).

    It minimises sum_c |(I - a_c a_c')(x - o_c)|^2 + pull |x - p|^2, where p is the mean of the points that
    are `ahead` metres along the lines. A small `pull` makes that well posed for parallel lines.
    """
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    weighted = np.einsum("cij,cj->i", across, origins) + pull * (origins + ahead * axes).mean(0)
    return np.linalg.solve(across.sum(0) + pull * np.eye(3), weighted)


def register_depth(camera: Camera, sensor: Camera, depth: np.ndarray) -> np.ndarray:
    """(H, W) m, the `sensor`'s `depth` (h, w) m as `camera` sees it, with 0 for no reading.

    The `sensor`'s pose is in the `camera`'s axes, whose own pose is not used.
    Each reading covers the pixels of its footprint, and the nearest wins. OpenCV's `registerDepth` does the
    same, but leaves holes in a finer image and crashes on some.
    """
    # Distortion is slow for a million points, so it is applied afterwards, as a map that is made once.
    pinhole, lookup = (camera, None) if camera.distortion is None else camera.pinhole
    cloud = sensor.cloud(depth, np.isfinite(depth))
    pixels, depths = replace(pinhole, world_from_camera=np.eye(4)).project(cloud)
    # The footprint is widened a little, or slanted surfaces would show cracks.
    footprint = np.clip(1.2 * pinhole.K.diagonal()[:2] / sensor.K.diagonal()[:2], 1, _WIDEST_FOOTPRINT)
    is_seen = ((pixels > -footprint) & (pixels < pinhole.size + footprint)).all(1)
    pixels, depths, margin = pixels[is_seen], depths[is_seen].astype(np.float32), 2 * _WIDEST_FOOTPRINT
    first, last = np.ceil(pixels - footprint / 2).astype(np.int64), np.floor(pixels + footprint / 2)
    width, height = (each + 2 * margin for each in pinhole.size)
    corners, spans = (first + margin) @ [1, width], (last - first).astype(np.int8).T
    nearest = np.full(height * width, np.inf, np.float32)
    for column, row in np.ndindex(*np.ceil(footprint).astype(int)):
        covers = (spans[0] >= column) & (spans[1] >= row)
        np.minimum.at(nearest, corners[covers] + (row * width + column), depths[covers])
    image = np.nan_to_num(nearest.reshape(height, width)[margin:-margin, margin:-margin], posinf=0)
    if lookup is None:
        return image
    x, y = np.moveaxis(lookup.astype(np.float32), -1, 0)
    return cv2.remap(image, x, y, cv2.INTER_NEAREST)


def transform(target_from_source: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`points` (..., 3) under a (4, 4) transform."""
    return points @ target_from_source[:3, :3].T + target_from_source[:3, 3]


def pixel_values(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The values of `image` (H, W, ...) at the nearest of `pixels` (..., 2); zero outside it and for NaN."""
    column, row = np.moveaxis(np.nan_to_num(pixels, nan=-1.0).clip(-1, 1e6).round().astype(np.int64), -1, 0)
    inside = (column >= 0) & (column < image.shape[1]) & (row >= 0) & (row < image.shape[0])
    values = image[row * inside, column * inside]
    values[~inside] = 0
    return values

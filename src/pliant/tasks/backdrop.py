"""What a camera sees of the empty scene, from any pose.

The recorded background is taken to lie on the table's plane. A camera sees the plane's point (x, y) at the
pixel H (x, y, 1), with the homography H = K [r_x, r_y, table r_z + t] of its camera-from-world [R t]. So a
view from another pose is a warp of a recorded image, which is exact on the table.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from pliant.data.camera import Camera
from pliant.data.capture.reader import View
from pliant.kernels.planes import fill_plane_depth
from pliant.rendering.real_scene import RealScene

_PLAIN_TABLE = (200, 192, 178)
# The table from above: its pixels along each side, and the metres that it covers.
_MAP_PIXELS, _MAP_SIDE = 1024, 2.0
# Metres. What a depth camera saw higher above the table than this stands on it, and can hide things.
_CLUTTER_HEIGHT = 0.03
# Metres, beyond which there is no reading.
FAR = 10.0


class Plate(NamedTuple):
    """The empty scene in a pinhole camera.

    Attributes:
        homography: (3, 3) its H, from the table's plane to its pixels.
        color: (H, W, 3) RGB bytes.
        clutter: (H, W) m, the depth of what stands on the table, if the camera has depth.
    """

    homography: np.ndarray
    color: np.ndarray
    clutter: np.ndarray | None

    @classmethod
    def of(cls, views: Sequence[View], table: float, like: Camera) -> "Plate":
        """From a recorded camera's `views` with masks, as the pinhole camera `like` in its place sees it."""
        source = views[0].camera
        # Shrunk first, so that fine detail is averaged.
        scale = min(1.0, max(like.K.diagonal()[:2] / source.K.diagonal()[:2]))
        source = source.resized(
            (max(1, round(scale * source.size[0])), max(1, round(scale * source.size[1])))
        )
        x, y = np.moveaxis(
            source.project(like.lift(_pixels(like), np.ones(like.size[::-1])))[0], -1, 0
        ).astype(np.float32)

        def seen_by_like(image: np.ndarray, is_depth: bool) -> np.ndarray:
            small = cv2.resize(
                image, source.size, interpolation=cv2.INTER_NEAREST_EXACT if is_depth else cv2.INTER_AREA
            )
            kind = cv2.INTER_NEAREST if is_depth else cv2.INTER_LINEAR
            return cv2.remap(small, np.nan_to_num(x), np.nan_to_num(y), kind, borderMode=cv2.BORDER_REPLICATE)

        color = seen_by_like(RealScene(views, table).plate.round().astype(np.uint8), False)
        projection = like.K @ np.linalg.inv(like.pose)[:3]
        homography = np.column_stack([projection[:, :2], table * projection[:, 2] + projection[:, 3]])
        if views[0].depth is None:
            return cls(homography, color, None)
        # What stays in most frames, and is neither the object nor the robot.
        depths = np.array([seen_by_like(_background_depth(view), True) for view in views])
        depth = np.quantile(depths, 0.75, axis=0, method="higher")
        heights = like.lift(_pixels(like), np.minimum(depth, FAR))[..., 2] - table
        return cls(
            homography, color, np.where(np.abs(heights) > _CLUTTER_HEIGHT, depth, np.inf).astype(np.float32)
        )


def _pixels(camera: Camera) -> np.ndarray:
    return np.stack(np.meshgrid(*map(np.arange, camera.size)), -1).astype(np.float64)


def _background_depth(view: View) -> np.ndarray:
    assert view.depth is not None
    is_known = view.depth > 0
    for mask in (view.mask, view.occluder):
        is_known &= True if mask is None else cv2.dilate(mask.view(np.uint8), np.ones((7, 7), np.uint8)) == 0
    return np.where(is_known, view.depth, np.inf).astype(np.float32)


class Backdrop:
    """The table at z = `table` m around `middle` (2,) m, with what the `plates` show of it."""

    def __init__(self, plates: Sequence[Plate], table: float, middle: np.ndarray) -> None:
        self._table, pitch = table, _MAP_SIDE / _MAP_PIXELS
        x, y = middle - _MAP_SIDE / 2
        plane_from_map = np.array([[pitch, 0, x], [0, pitch, y], [0, 0, 1]])
        self._map_from_plane = np.linalg.inv(plane_from_map)
        self._beyond = np.median(plates[0].color, (0, 1)).tolist() if plates else _PLAIN_TABLE
        self._map = np.full((_MAP_PIXELS, _MAP_PIXELS, 3), self._beyond, np.float32)
        for plate in plates[::-1]:
            to_plate = plate.homography @ plane_from_map
            inside = np.pad(np.ones(np.subtract(plate.color.shape[:2], 2), np.uint8), 1)
            fade = (cv2.distanceTransform(inside, cv2.DIST_L2, 3) / (0.05 * min(inside.shape))).clip(0, 1)
            color, weight = (_warped(each, to_plate, self._map.shape[:2], 0) for each in (plate.color, fade))
            in_front = np.add.outer(
                np.arange(_MAP_PIXELS) * to_plate[2, 1], np.arange(_MAP_PIXELS) * to_plate[2, 0]
            )
            self._map += (weight * (in_front + to_plate[2, 2] > 0))[..., None] * (color - self._map)
        self._map = self._map.round().astype(np.uint8)

    def seen_by(self, lens: Camera, pose: np.ndarray, plate: Plate | None) -> tuple[np.ndarray, np.ndarray]:
        """RGB bytes (H, W, 3) and the depth (H, W) m, for a pinhole `lens` at a `pose` (4, 4) m."""
        # The direction of pixel p is `rays` p. It meets the table after height / (descent . p) times that.
        rays, height = pose[:3, :3] @ np.linalg.inv(lens.K), pose[2, 3] - self._table
        descent = -rays[2]
        to_plane = np.vstack([height * rays[:2] + pose[:2, 3:] * descent, descent])
        lookup = (plate.homography if plate else self._map_from_plane) @ to_plane
        if plate and plate.clutter is not None:
            depth = _warped(plate.clutter, lookup, lens.size, None, cv2.INTER_NEAREST)
        else:
            depth = np.full(lens.size[::-1], FAR, np.float32)
        fill_plane_depth(descent, height, FAR, depth)
        if plate:
            return _warped(plate.color, lookup, lens.size, None), depth
        color = _warped(self._map, lookup, lens.size, self._beyond)
        color[depth >= FAR] = self._beyond
        return color, depth


def _warped(
    image: np.ndarray, lookup: np.ndarray, size: Sequence[int], border: object, kind: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Each pixel is the `image`'s at `lookup` (3, 3) times it. With no `border`, the edge is repeated."""
    mode: dict = {"borderMode": cv2.BORDER_REPLICATE} if border is None else {"borderValue": border}
    return cv2.warpPerspective(image, lookup, tuple(size), flags=kind | cv2.WARP_INVERSE_MAP, **mode)

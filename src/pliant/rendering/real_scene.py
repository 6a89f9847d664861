"""Puts a rendered object into a recorded scene: over the background, with a shadow, behind the hands."""

from collections.abc import Iterable

import cv2
import numpy as np

from pliant.data.camera import Camera
from pliant.data.capture.reader import View
from pliant.perception.images import grown
from pliant.splats.rasteriser import Picture

# Of the image's longer side: the margin around the real object that has its rim and contact shadow, and the
# distance over which the empty background fades into the recording beyond that.
_MARGIN, _FADE = 0.012, 0.02
# Of that side too, the radius of the gaps in a hand's mask that are closed.
_GAP = 0.04
# Of the samples of a pixel, by brightness. Above the median, it prefers those that are in no shadow.
_BRIGHTNESS_QUANTILE = 0.65
# How far a shadow lies from under its object, per metre of height, to the camera's right and towards it.
_LIGHT_TILT = (-0.15, 0.25)
# Bands of height in metres, each with the darkness of its shadow. Its blur is a share of the height, plus 3
# mm.
_SHADOW_BANDS, _PENUMBRA = ((0.0, 0.02, 0.3), (0.02, 0.08, 0.26), (0.08, np.inf, 0.18)), 0.22
# Shadows and inpainting are soft, so they are computed at a fraction of the size.
_COARSE = 4


class RealScene:
    """One camera's scene, from some of its `views` with masks. Any table is at z = `ground` m.

    Attributes:
        plate: (H, W, 3) the background with neither the object nor the hands, in RGB from 0 to 255.
    """

    def __init__(self, views: Iterable[View], ground: float | None) -> None:
        views = list(views)
        self._camera, self._ground = views[0].camera, ground
        self._margin = max(2, round(_MARGIN * max(self._camera.size)))
        colors = np.array([view.color for view in views])
        is_covered = np.array(
            [
                grown(self._hands(view) | (view.mask if view.mask is not None else False), self._margin)
                for view in views
            ]
        )
        order = np.argsort(np.where(is_covered, 1000, colors.sum(-1, dtype=np.int16)), axis=0)
        free = (~is_covered).sum(0)
        chosen = np.take_along_axis(order, (_BRIGHTNESS_QUANTILE * free).astype(int)[None], 0)
        self.plate = _inpainted(
            np.take_along_axis(colors, chosen[..., None], 0)[0], free < min(2, len(views))
        )

    def image(self, picture: Picture, replayed: View | None) -> np.ndarray:
        """(H, W, 3) RGB bytes of the `picture` in the empty scene, or in place of the object in a view."""
        background = self.plate
        if replayed and replayed.mask is not None:
            fade = _FADE * max(self._camera.size)
            gaps = cv2.distanceTransform((~replayed.mask).view(np.uint8), cv2.DIST_L2, 3)
            recorded = ((gaps - self._margin) / (2 * fade)).clip(0, 1)[..., None]
            background = self.plate + recorded * (replayed.color - self.plate)
        image = picture.image(background * self._lighting(picture)[..., None])
        if not replayed or replayed.occluder is None:
            return image
        hands = cv2.GaussianBlur(self._hands(replayed).astype(np.float32), (0, 0), 0.7)[..., None]
        return (image * (1 - hands) + replayed.color * hands).round().astype(np.uint8)

    def _hands(self, view: View) -> np.ndarray:
        """(H, W) the occluder, with its gaps closed: a segmenter often leaves out a watch or a cuff."""
        if view.occluder is None:
            return np.zeros(view.color.shape[:2], bool)
        gap = _GAP * max(self._camera.size)
        near = cv2.distanceTransform((~view.occluder).view(np.uint8), cv2.DIST_L2, 5) <= gap
        closed = cv2.distanceTransform(near.view(np.uint8), cv2.DIST_L2, 5) > gap
        return view.occluder | (closed if view.mask is None else closed & ~view.mask)

    def _lighting(self, picture: Picture) -> np.ndarray:
        """(H, W) the share of the light that reaches the table past the picture's visible surface."""
        camera, coarse = self._camera, _coarse_camera(self._camera)
        light = np.ones(coarse.size[::-1], np.float32)
        points = camera.cloud(picture.depth.numpy(force=True), picture.alpha.numpy(force=True) > 0.5)[::2]
        if self._ground is None or not len(points):
            return cv2.resize(light, camera.size)
        heights, right = (points[:, 2] - self._ground).clip(0), camera.pose[:3, 0] * [1, 1, 0]
        ray = _LIGHT_TILT[0] * right + _LIGHT_TILT[1] * np.cross(right, [0, 0, 1]) - [0, 0, 1]
        pixels, depths = coarse.project(points + heights[:, None] * ray)
        is_inside = ((pixels > -0.5) & (pixels < np.subtract(coarse.size, 0.5))).all(1)
        for low, high, darkness in _SHADOW_BANDS:
            if (own := is_inside & (heights >= low) & (heights < high)).any():
                shade = np.zeros_like(light)
                shade[tuple(pixels[own].round().astype(int).T[::-1])] = 1
                blur = (0.003 + _PENUMBRA * heights[own].mean()) * coarse.K[0, 0] / depths[own].mean()
                light = np.minimum(
                    light,
                    1 - darkness * cv2.GaussianBlur(grown(shade > 0, 1).astype(np.float32), (0, 0), blur),
                )
        return cv2.resize(light, camera.size)


def _coarse_camera(camera: Camera) -> Camera:
    return camera.resized((max(1, camera.size[0] // _COARSE), max(1, camera.size[1] // _COARSE)))


def _inpainted(image: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """(H, W, 3) float32, the RGB bytes of `image` with its `holes` (H, W) filled in (Telea, 2004)."""
    size = image.shape[1], image.shape[0]
    small = max(1, size[0] // _COARSE), max(1, size[1] // _COARSE)
    unknown = cv2.resize(255 * holes.view(np.uint8), small, interpolation=cv2.INTER_AREA) > 0
    filled = cv2.inpaint(
        cv2.resize(image, small, interpolation=cv2.INTER_AREA), unknown.view(np.uint8), 3, cv2.INPAINT_TELEA
    )
    return np.where(holes[..., None], cv2.resize(filled, size), image).astype(np.float32)

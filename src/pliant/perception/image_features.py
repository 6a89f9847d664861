"""What the tracker needs of one RGB-D image: clean depth, visibility, optical flow and colour descriptors."""

from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from pliant.data.camera import pixel_values
from pliant.data.capture.reader import View
from pliant.perception.images import blurred_within, bounds, grown, sample, with_hidden_parts
from pliant.perception.silhouette import Silhouette

# A reading that differs from those around it by this fraction of its depth lies between two surfaces.
_FLYING_PIXEL_GAP = 0.012
# Flow smears thin objects, so it runs on a crop that is resized towards this many pixels, up to this zoom.
_FLOW_SIZE, _MAX_ZOOM = 320, 3
# Pixels by which the flow forward and then back may miss its start. More marks an occlusion or a mismatch.
_MAX_ROUND_TRIP_ERROR = 1.5
# Damps the Lucas-Kanade step: a descriptor that changes less per pixel says little about where a point is.
_MIN_GRADIENT = 0.055
# The least eigenvalue of the structure tensor at which there is texture.
_ENOUGH_TEXTURE = 5e-6
# Pixels between the contours that stand in for a texture. It is well above the motion in a frame.
_RELIEF_PERIOD = 24


class ImageFeatures:
    """A `view` with depth, prepared for tracking the object or the hand that `mask` shows.

    Attributes:
        mask: (H, W) the object's pixels.
        depth: (H, W) m, of the object alone: smoothed, with holes filled, and extended just past its outline.
        cloud: (n, 3) m, its reliable readings.
    """

    def __init__(self, view: View, mask: np.ndarray) -> None:
        assert view.depth is not None
        self.view, self.camera, self.mask, self._raw_depth = view, view.camera, mask, view.depth
        box, self.depth, is_reliable = bounds(mask, 10), np.zeros_like(view.depth), np.zeros_like(mask)
        raw, has_reading = view.depth[box], (mask & (view.depth > 0))[box]
        # A mask's outermost pixels often have the background's depth, but a thin rope has few others.
        inner = grown(mask[box], -1)
        trusted = has_reading & (inner | ~grown(inner, 2))
        smoothed = blurred_within(raw, trusted, 1.2)
        is_reliable[box] = has_reading & (np.abs(raw - smoothed) < _FLYING_PIXEL_GAP * raw)
        smoothed = blurred_within(raw, is_reliable[box], 1.0)
        self.depth[box] = np.where(
            smoothed > 0, smoothed, blurred_within(raw, is_reliable[box], 3.0)
        ) * grown(mask[box], 2)
        self.cloud = self.camera.cloud(self.depth, is_reliable)

    def sees(self, points: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        """Project `points` (n, 3) m. Returns their pixels (n, 2), and which (n,) are visible.

        A point is visible if its depth is within `tolerance` m of the object's there.
        """
        pixels, depths = self.camera.project(points)
        surface = pixel_values(self.depth, pixels)
        return pixels, (surface > 0) & (np.abs(depths - surface) < tolerance) & ~pixel_values(
            self._hidden, pixels
        )

    def sees_past(self, points: np.ndarray, tolerance: float) -> np.ndarray:
        """(n,) which `points` (n, 3) m are in free space, over `tolerance` m before the reading."""
        pixels, depths = self.camera.project(points)
        return pixel_values(self._raw_depth, pixels) > np.maximum(depths + tolerance, 0)

    def lift(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Back-project `pixels` (n, 2). Returns points (n, 3) m, and which (n,) are on the object."""
        depths = pixel_values(self.depth, pixels)
        return self.camera.lift(np.nan_to_num(pixels), depths), (depths > 0) & ~pixel_values(
            self._hidden, pixels
        )

    def follow(self, later: "ImageFeatures", pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move `pixels` (n, 2) into the `later` frame by DIS optical flow (Kroeger et al., 2016).

        A plain surface moves with its outline instead. Returns the new pixels (n, 2), and which (n,) pass the
        forward-backward check and are clear of occluders.
        """
        box = bounds(self.mask | later.mask, 8)
        # Fill the background with the object's mean grey. A static one would hold the flow back, and a black
        # one would make the outline outweigh the texture.
        blank = np.uint8(self._grey[self.mask].mean())
        first, second = (np.where(frame.mask[box], frame._grey[box], blank) for frame in (self, later))
        if self.is_plain:
            first, second = self._relief[box], later._relief[box]
        zoom = min(_FLOW_SIZE / max(first.shape), _MAX_ZOOM)
        size = np.maximum(np.round(zoom * np.array(first.shape[::-1])), 48).astype(int)
        zooms, corner = size / first.shape[::-1], np.array([box[1].start, box[0].start])
        first, second = (
            cv2.resize(crop, size.tolist(), interpolation=cv2.INTER_LINEAR) for crop in (first, second)
        )
        flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        start = (pixels - corner + 0.5) * zooms - 0.5
        end = start + sample(flow.calc(first, second, None), start)  # type: ignore[call-overload]
        back = end + sample(flow.calc(second, first, None), end)  # type: ignore[call-overload]
        moved = (end + 0.5) / zooms - 0.5 + corner
        is_reliable = (
            np.linalg.norm((back - start) / np.minimum(zooms, 1) / max(zoom, 1), axis=1)
            < _MAX_ROUND_TRIP_ERROR
        )
        return moved, is_reliable & ~pixel_values(self._near_occluder, pixels) & ~pixel_values(
            later._near_occluder, moved
        )

    def looks(self, pixels: np.ndarray) -> np.ndarray:
        """(n, 3) the colour at `pixels` (n, 2) over the local brightness, which cancels shading."""
        return sample(self._descriptor_image, pixels)

    def nearer_match(self, pixels: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """(n, 2) one Lucas-Kanade step from `pixels` (n, 2) towards descriptors `targets` (n, 3).

        With r the descriptor's residual and J its image gradient, the step solves (J'J + g^2 I) s = J'r,
        where g is `_MIN_GRADIENT`. It is limited to one pixel, and is zero on the outline.
        """
        jacobians = np.stack(
            [self.looks(pixels + step) - self.looks(pixels - step) for step in 0.5 * np.eye(2)], -1
        )
        residuals = np.nan_to_num(targets - self.looks(pixels))[..., None]
        steps = np.linalg.solve(
            jacobians.mT @ jacobians + _MIN_GRADIENT**2 * np.eye(2), jacobians.mT @ residuals
        )[..., 0]
        return (
            steps
            / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1)
            * pixel_values(self.inner, pixels)[:, None]
        )

    @cached_property
    def inner(self) -> np.ndarray:
        """(H, W) the mask without its outline, where the background's colour mixes in."""
        return grown(self.mask, -1)

    @cached_property
    def _hidden(self) -> np.ndarray:
        """(H, W) just past the outline, where something else is in front."""
        nearer = (self._raw_depth > 0) & (self._raw_depth < self.depth * (1 - _FLYING_PIXEL_GAP))
        return ~self.mask & (nearer if self.view.occluder is None else nearer | self.view.occluder)

    @cached_property
    def _near_occluder(self) -> np.ndarray:
        """(H, W) so near an occluder that its edge would drag the flow."""
        return grown(self._hidden, 3)

    @cached_property
    def _grey(self) -> np.ndarray:
        return cv2.cvtColor(self.view.color, cv2.COLOR_RGB2GRAY)

    @cached_property
    def silhouette(self) -> Silhouette:
        return Silhouette(replace(self.view, mask=self.mask))

    @cached_property
    def is_plain(self) -> bool:
        """Whether most of the surface has too little texture for optical flow."""
        box, inner = bounds(self.mask, 0), grown(self.mask, -5)
        cornerness = cv2.cornerMinEigenVal(
            cv2.GaussianBlur(self._grey[box] / np.float32(255), (0, 0), 1.0), 5
        )
        return bool(
            inner.sum() > 0.5 * self.mask.sum()
            and np.quantile(cornerness[inner[box]], 0.75) < _ENOUGH_TEXTURE
        )

    @cached_property
    def _relief(self) -> np.ndarray:
        """(H, W) bytes that rise and fall with the distance from the outline, as a texture to follow."""
        whole = self.mask if self.view.occluder is None else with_hidden_parts(self.mask, self.view.occluder)
        distances = cv2.distanceTransform(whole.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return (100 + 100 * np.sin(2 * np.pi * distances / _RELIEF_PERIOD)).astype(np.uint8)

    @cached_property
    def _descriptor_image(self) -> np.ndarray:
        box, image = bounds(self.mask, 3), np.zeros(self.view.color.shape, np.float32)
        colour, mask = self.view.color[box].astype(np.float32), self.inner[box]
        image[box] = blurred_within(colour, mask, 0.8) / (
            blurred_within(colour.mean(-1), mask, 6.0)[..., None] + 10
        )
        return image

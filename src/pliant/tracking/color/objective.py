"""How far poses of a mesh are from the images of a frame, summed over the cameras.

There are three kinds of residual, all in pixels times the metres that a pixel spans on the object:

- outside: how far each node's surface reaches beyond the mask, where no hand could hide it;
- uncovered: how far each sample of the mask is from the projected mesh;
- tracks: where the point under a 2D track is projected, less where the track is.

A fourth keeps the depth from being traded for size: how far each edge is stretched beyond what is plausible.
"""

from typing import NamedTuple

import numpy as np

from pliant.geometry.measures import edge_lengths
from pliant.geometry.registration.cells import BarycentricPoints
from pliant.geometry.structure import Structure
from pliant.perception.silhouette import OUTLINE_SAMPLES, nearest_cells, projected
from pliant.tracking.color.evidence import ImageEvidence
from pliant.tracking.color.least_squares import Residuals

# The weight of all the tracks, relative to the outline. Fewer than so many count in proportion.
_TRACKS_WEIGHT, _ENOUGH_TRACKS = 0.5, 30
# Metres. A track that is farther than this from the mesh is not attached to it.
_MAX_ATTACHMENT_GAP = 0.012
# By kind, the strain that an edge may have, and the weight of the mean excess in metres.
_MAX_STRAINS, _STRETCH_WEIGHT = {"rope": 0.03, "cloth": 0.04, "solid": 0.25}, 30.0
_NEVER = np.iinfo(np.int64).max


class AttachedTracks(NamedTuple):
    """n tracks in one frame: their `places` on the mesh, their `pixels` (n, 2), and the `weight` of one."""

    places: BarycentricPoints
    pixels: np.ndarray
    weight: float


class MeshObjective:
    """The `evidence` against a `structure`, whose surface is `radius` m from its nodes.

    Attributes:
        pixel_widths: For each camera, the metres that a pixel spans on the object.
    """

    def __init__(self, evidence: ImageEvidence, structure: Structure, radius: float) -> None:
        self.evidence, self.structure, self.radius = evidence, structure, radius
        centre = structure.reference.mean(0)
        self.pixel_widths = [float(camera.project(centre)[1] / camera.K[0, 0]) for camera in evidence.cameras]
        self._longest = (1 + _MAX_STRAINS[structure.kind]) * edge_lengths(structure.rest, structure.edges)
        counts = [tracker.count for tracker in evidence.tracks]
        self._places = [BarycentricPoints(np.zeros((n, 3), np.int64), np.zeros((n, 3))) for n in counts]
        self._offsets = [np.zeros((n, 2)) for n in counts]
        self._attached_in = [np.full(n, _NEVER) for n in counts]

    def attach(self, frame: int, pose: np.ndarray) -> None:
        """Fix the tracks of that `frame` to the mesh in `pose` (P, 3) m, unless an earlier frame has."""
        for index, camera in enumerate(self.evidence.cameras):
            attached_in, places = self._attached_in[index], self._places[index]
            attached_in[attached_in >= frame] = _NEVER
            ids, pixels = self.evidence.tracks[index].frames[frame]
            ids, pixels = ids[attached_in[ids] == _NEVER], pixels[attached_in[ids] == _NEVER]
            nodes = projected(camera, pose)
            distances, corners, weights = (
                each[0] for each in nearest_cells(nodes[None], self.structure.skin, pixels)
            )
            places.nodes[ids], places.weights[ids] = corners, weights
            self._offsets[index][ids] = pixels - places.select(ids).on(nodes)[:, :2]
            attached_in[ids[distances * self.pixel_widths[index] < self.radius + _MAX_ATTACHMENT_GAP]] = frame

    def tracks(self, frame: int, camera: int) -> AttachedTracks:
        ids, pixels = self.evidence.tracks[camera].frames[frame]
        is_attached = self._attached_in[camera][ids] < frame
        ids, weight = ids[is_attached], _TRACKS_WEIGHT / max(_ENOUGH_TRACKS, is_attached.sum())
        return AttachedTracks(
            self._places[camera].select(ids), pixels[is_attached] - self._offsets[camera][ids], weight
        )

    def residuals(self, frames: np.ndarray, poses: np.ndarray) -> Residuals:
        """Of K rollouts, whose `poses` (K, F, P, 3) m are in the F `frames`. The loss is their mean."""
        values, weights = [], []
        for index, (camera, width) in enumerate(zip(self.evidence.cameras, self.pixel_widths, strict=True)):
            for frame, nodes in zip(frames, projected(camera, poses).swapaxes(0, 1), strict=True):
                silhouette, tracks = self.evidence.silhouettes(frame)[index], self.tracks(frame, index)
                outside = width * silhouette.distances(nodes[..., :2]) + self.radius
                uncovered = (
                    width * nearest_cells(nodes, self.structure.skin, silhouette.samples).distances
                    - self.radius
                )
                misses = width * (tracks.places.on(nodes[..., :2]) - tracks.pixels).reshape(len(nodes), -1)
                values += [outside.clip(0), uncovered.clip(0), misses]
                shares = 1 / min(OUTLINE_SAMPLES, nodes.shape[1]), 1 / OUTLINE_SAMPLES, tracks.weight
                weights += [
                    np.full(part.shape[1], share) for part, share in zip(values[-3:], shares, strict=True)
                ]
        stretch = (edge_lengths(poses, self.structure.edges) - self._longest).clip(0).reshape(len(poses), -1)
        values.append(stretch)
        weights.append(
            np.full(stretch.shape[1], _STRETCH_WEIGHT * len(self.pixel_widths) / len(self._longest))
        )
        return Residuals(np.hstack(values), np.hstack(weights) / (len(frames) * len(self.pixel_widths)))

    def surface_point(self, pose: np.ndarray, pixel: np.ndarray) -> np.ndarray:
        """(3,) m, the point of the `pose` (P, 3) m that the first camera sees nearest `pixel` (2,)."""
        found = nearest_cells(
            projected(self.evidence.cameras[0], pose)[None], self.structure.skin, pixel[None]
        )
        return found.weights[0, 0] @ pose[found.nodes[0, 0]]

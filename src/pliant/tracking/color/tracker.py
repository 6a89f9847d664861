"""From colour video to an episode of a mesh's nodes, with the hands as grippers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from pliant.data.capture.reader import Capture
from pliant.data.episode import Episode
from pliant.geometry.structure import Kind
from pliant.models import ModelSettings, Springs
from pliant.models.common.dataset_stats import measure_stats
from pliant.tracking.color.clearance import completed
from pliant.tracking.color.correction import corrected
from pliant.tracking.color.evidence import ImageEvidence
from pliant.tracking.color.first_shape import FirstShape
from pliant.tracking.color.hands import FINGER_RADIUS, moves_of
from pliant.tracking.color.material import RoughMaterial, rough_model, with_material_of
from pliant.tracking.color.move import MoveFit
from pliant.tracking.color.objective import MeshObjective

# A push is the simpler explanation, and is preferred unless it loses by this share of the object's size.
_PUSH_PREFERENCE = 0.005
# Passes over the hands' paths after the search, each followed by steps on the material.
_PASSES, _MATERIAL_STEPS = 3, 2
# If the first move's loss is over this share of the object's size, another start is tried too.
_POOR_LOSS = 0.015
# Seconds from the first contact, which decide between a cloth and a solid.
_TRIAL_SECONDS = 6.0


class ColorTrack(NamedTuple):
    """The `episode`, the `model` that explains it, and its `misfit` to the images in metres, uncorrected."""

    episode: Episode
    model: Springs
    misfit: float


class ColorTracker:
    """Tracks the object of a `shape` as one `kind`, through the frames at `time` (T,) s of a `capture`.

    With a `twin` of the object, its material is taken as known, and only the hands are fitted.

    Attributes:
        losses: For each frame that was tracked so far, the loss of its move in metres.
    """

    def __init__(
        self,
        capture: Capture,
        time: np.ndarray,
        evidence: ImageEvidence,
        shape: FirstShape,
        kind: Kind,
        max_nodes: int,
        twin: Springs | None = None,
    ) -> None:
        structure, radius = shape.structure(kind, max_nodes), shape.radius(kind)
        self._fingertips, self._ground = evidence.fingertips(time), shape.ground
        hands = len(self._fingertips)
        self._points = np.tile(structure.reference, (len(time), 1, 1))
        self._positions = np.full((len(time), hands, 3), np.nan)
        self._pushes = np.zeros((len(time), hands), bool)
        self._rotations = np.tile([1.0, 0, 0, 0], (len(time), hands, 1))
        self._template = Episode(
            name=capture.name,
            time=time,
            points=self._points,
            edges=None if kind == "cloth" else structure.edges,
            faces=structure.outer_faces if len(structure.outer_faces) else None,
            world_from_camera=np.array([camera.pose for camera in capture.cameras]),
            ground=shape.ground,
            mass=capture.mass,
            **(self._gripper_keys(np.zeros_like(self._positions)) if hands else capture.actions),
        )
        self._model = rough_model(structure, measure_stats([self._template], ModelSettings()), radius)
        self._model = with_material_of(twin, self._model) if twin else self._model
        # The mesh of a cloth or a solid reaches its outline, to within a pixel.
        self._objective = MeshObjective(evidence, structure, radius if kind == "rope" else shape.pixel_width)
        self._material = None if twin else RoughMaterial(self._model, shape.thinness(structure))
        self._moves = moves_of(self._fingertips, len(time))
        self._size = float(np.linalg.norm(np.ptp(structure.reference, axis=0)))
        self.losses = np.full(len(time), np.nan)

    @torch.no_grad()
    def trial(self) -> float:
        """Track the first moves, and return their loss in metres, by which kinds can be compared."""
        time = self._template.time
        first_contact = min((time[each.in_contact.argmax()] for each in self._fingertips), default=time[0])
        while self._moves and time[self._moves[0][0]] < first_contact + _TRIAL_SECONDS:
            self._track_next_move()
        return float(np.nanmean(self.losses))

    @torch.no_grad()
    def track(self, progress: Callable[[float], None]) -> ColorTrack:
        """Track the moves that are left."""
        while self._moves:
            progress(self._moves[0][0] / len(self.losses))
            self._track_next_move()
        progress(1.0)
        episode = replace(self._template, points=self._points, **self._hands())
        self._model.stats = measure_stats([episode], ModelSettings())
        return ColorTrack(episode, self._model, float(np.nanmean(self.losses)))

    def _track_next_move(self) -> None:
        move, stats = self._new_move(frames := self._moves.pop(0)), self._model.stats
        is_acted_on = not self._fingertips or (move.hands.releases > 0).any()
        if is_acted_on:
            move = self._search(move)
        else:
            move.fit_hands(is_first=True)
        self._model.stats = replace(stats, self_contact=None)
        for _ in range(_PASSES if is_acted_on else 0):
            self.losses[frames] = self._refine(move, _MATERIAL_STEPS)
        self._record(move)
        self._model.stats = stats

    def _search(self, move: MoveFit) -> MoveFit:
        """A first estimate of a `move`: the hands' depths, whether each pushes, and the material."""
        move.fit_hands(is_first=True)
        loss = self._estimate(move)
        # The hands make up for a wrong material, which is then hard to leave.
        if self._material and np.isnan(self.losses).all() and loss > _POOR_LOSS * self._size:
            material, other = self._material.read(), self._new_move(move.frames)
            self._material.restart()
            other.fit_hands(is_first=True)
            if (other_loss := self._estimate(other)) < loss:
                move, loss = other, other_loss
            else:
                self._material.write(material)
        # A fingertip cannot push a flat cloth from the side. It drags it, as a pinch does.
        for hand in self._arriving(move.frames) if self._model.structure.kind != "cloth" else ():
            material = self._material.read() if self._material else np.empty(0)
            if (pushing := move.pushing(hand)) is None:
                continue
            # A push has less freedom to make up for the material, and so settles later.
            self._estimate(pushing)
            if (pushing_loss := self._refine(pushing, 1)) < loss + _PUSH_PREFERENCE * self._size:
                move, loss = pushing, pushing_loss
            elif self._material:
                self._material.write(material)
        return move

    def _estimate(self, move: MoveFit) -> float:
        """Try random materials, and refine once. Returns the loss in metres."""
        if self._material:
            move.fit_material(self._material, steps=0, search=True)
        return self._refine(move, 1)

    def _refine(self, move: MoveFit, steps: int) -> float:
        """A pass over the hands, and so many `steps` on the material. Returns the loss in metres."""
        move.fit_hands(is_first=False)
        return move.fit_material(self._material, steps=steps, search=False) if self._material else move.loss()

    def _new_move(self, frames: range) -> MoveFit:
        first, start = frames[0], self._template.frames(frames[0], frames[-1] + 1)
        start = start.with_points(np.broadcast_to(self._points[first], start.points.shape))
        move = MoveFit(self._model, self._objective, start, frames, self._fingertips)
        arriving = self._arriving(frames)
        for hand, fingertip in enumerate(self._fingertips):
            if fingertip.in_contact[first] and hand not in arriving:
                move.begin(hand, self._positions[first, hand], pushes=self._pushes[first, hand])
            else:
                move.begin(hand)
        return move

    def _arriving(self, frames: range) -> list[int]:
        """The hands that come into contact at the start of a move."""
        first = frames[0]
        return [
            hand
            for hand, (_, in_contact) in enumerate(self._fingertips)
            if in_contact[first] and not (first and in_contact[first - 1])
        ]

    def _record(self, move: MoveFit) -> None:
        frames = move.frames
        self._points[frames] = corrected(self._objective, frames, move.simulate(), self._ground)
        if self._fingertips:
            (self._positions[frames], turns), self._pushes[frames] = move.hand_poses(), move.hands.pushes
            before = Rotation.from_quat(self._rotations[frames[0]], scalar_first=True)
            self._rotations[frames] = (turns * before).as_quat(scalar_first=True)

    def _hands(self) -> dict[str, Any]:
        """The hands as an episode's grippers, also while they are out of contact."""
        paths = [
            completed(self._objective, fingertip, path, self._template.time, self._points)
            for fingertip, path in zip(self._fingertips, self._positions.swapaxes(0, 1), strict=True)
        ]
        if not paths:
            return {}
        # Open fingers straddle what they pinch. A ball in their place would catch in a fold as it leaves.
        return self._gripper_keys(np.stack(paths, 1)) | (
            {} if self._pushes.any() else {"gripper_radius": None}
        )

    def _gripper_keys(self, positions: np.ndarray) -> dict[str, Any]:
        closed = ~np.isnan(self._positions[..., 0]) & ~self._pushes
        # A gripper that is never seen to close would be taken for a fixture.
        closed[0] = False
        radius = np.full(len(self._fingertips), FINGER_RADIUS)
        return {
            "gripper_position": positions,
            "gripper_rotation": self._rotations,
            "gripper_closed": closed,
            "gripper_radius": radius,
        }

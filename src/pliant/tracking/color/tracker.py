"""From colour video to an episode of a mesh's nodes, with the hands as grippers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from pliant.data.capture.reader import Capture
from pliant.data.episode import Episode
from pliant.geometry.structure import Kind
from pliant.models import ModelSettings, Springs
from pliant.models.common.dataset_stats import measure_stats
from pliant.tracking.color.correction import corrected
from pliant.tracking.color.evidence import ImageEvidence
from pliant.tracking.color.first_shape import FirstShape
from pliant.tracking.color.hands import FINGER_RADIUS, HandRays, moves_of
from pliant.tracking.color.material import RoughMaterial, rough_model, with_material_of
from pliant.tracking.color.move import MoveFit
from pliant.tracking.color.objective import MeshObjective

# A push is the simpler explanation, and is preferred unless its loss is this many times that of a pinch.
_PUSH_PREFERENCE = 1.3
# Passes over the hands' paths after the first, each followed by steps on the material.
_PASSES, _MATERIAL_STEPS = 2, 2
# If the first move's loss is over this share of the object's size, a stiffer start is tried too.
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
        self._material = RoughMaterial(self._model, is_known=twin is not None)
        self._moves = moves_of(self._fingertips, len(time))
        self._size = float(np.linalg.norm(np.ptp(structure.reference, axis=0)))
        self._searched: dict[range, MoveFit] = {}
        self.losses = np.full(len(time), np.nan)

    @torch.no_grad()
    def trial(self) -> float:
        """The loss in metres of a quick fit to the first moves, by which kinds can be compared."""
        time = self._template.time
        first_contact = min((time[each.in_contact.argmax()] for each in self._fingertips), default=time[0])
        moves = [frames for frames in self._moves if time[frames[0]] < first_contact + _TRIAL_SECONDS]
        for frames in moves:
            move = self._search(frames)
            self._record(move, move.simulate() if frames is not moves[-1] else None)
        return float(np.nanmean(self.losses))

    @torch.no_grad()
    def track(self, progress: Callable[[float], None]) -> ColorTrack:
        for frames in self._moves:
            # A trial's search for the first contact still holds, since it starts from the same pose.
            is_first = frames == next(iter(self._searched), None)
            move = self._searched[frames] if is_first else self._search(frames)
            self._model.stats = replace(stats := self._model.stats, self_contact=None)
            for done in range(_PASSES if self._is_acted_on(move) else 0):
                move.fit_hands(is_first=False)
                self.losses[frames] = move.fit_material(self._material, steps=_MATERIAL_STEPS, search=False)
                progress((frames[0] + len(frames) * (done + 1) / (_PASSES + 1)) / len(self.losses))
            self._record(move, move.simulate())
            self._model.stats = stats
        progress(1.0)
        episode = replace(self._template, points=self._points, **self._hands())
        self._model.stats = measure_stats([episode], ModelSettings())
        return ColorTrack(episode, self._model, float(np.nanmean(self.losses)))

    def _search(self, frames: range) -> MoveFit:
        """A first estimate of a move: the hands' depths, whether each pushes, and the material."""
        move, loss = self._pinching(frames)
        if not self._is_acted_on(move):
            return move
        # The hands make up for a wrong material, which is then hard to leave.
        may_stiffen = (
            not (self._material.is_known or self._searched) and self._model.structure.kind != "solid"
        )
        if may_stiffen and loss > _POOR_LOSS * self._size:
            material = self._material.read()
            self._material.stiffen()
            stiffer, stiffer_loss = self._pinching(frames)
            if stiffer_loss < loss:
                move, loss = stiffer, stiffer_loss
            else:
                self._material.write(material)
        # A fingertip cannot push a flat cloth from the side. It drags it, as a pinch does.
        for hand in self._arriving(frames) if self._model.structure.kind != "cloth" else ():
            pushing, material = self._new_move(frames), self._material.read()
            pushing.continue_from(move)
            pushing.begin(hand, pushes=True)
            pushing.fit_material(self._material, steps=0, search=True)
            pushing.fit_hands(is_first=False)
            pushing_loss = pushing.fit_material(self._material, steps=1, search=False)
            if pushing_loss < _PUSH_PREFERENCE * loss:
                move, loss = pushing, pushing_loss
            else:
                self._material.write(material)
        self.losses[frames], self._searched[frames] = loss, move
        return move

    def _pinching(self, frames: range) -> tuple[MoveFit, float]:
        """A move in which the arriving hands pinch, and its loss in metres."""
        move = self._new_move(frames)
        move.fit_hands(is_first=True)
        if not self._is_acted_on(move):
            return move, 0.0
        return move, move.fit_material(self._material, steps=1, search=True)

    def _new_move(self, frames: range) -> MoveFit:
        first, start = frames[0], self._template.frames(frames[0], frames[-1] + 1)
        start = start.with_points(np.broadcast_to(self._points[first], start.points.shape))
        move = MoveFit(self._model, self._objective, start, frames, self._fingertips)
        arriving = self._arriving(frames)
        for hand, fingertip in enumerate(self._fingertips):
            if fingertip.in_contact[first] and hand not in arriving:
                move.begin(hand, pushes=self._pushes[first, hand], position=self._positions[first, hand])
            else:
                move.begin(hand, pushes=False)
        return move

    def _arriving(self, frames: range) -> list[int]:
        """The hands that come into contact at the start of a move."""
        first = frames[0]
        return [
            hand
            for hand, (_, in_contact) in enumerate(self._fingertips)
            if in_contact[first] and not (first and in_contact[first - 1])
        ]

    def _is_acted_on(self, move: MoveFit) -> bool:
        return not self._fingertips or bool((move.releases > 0).any())

    def _record(self, move: MoveFit, path: np.ndarray | None) -> None:
        frames = move.frames
        if path is not None:
            self._points[frames] = corrected(self._objective, frames, path, self._ground)
        if self._fingertips:
            self._positions[frames], self._pushes[frames] = move.hand_paths(), move.pushes

    def _hands(self) -> dict[str, Any]:
        """The hands as an episode's grippers, also while they are out of contact."""
        rays = HandRays(self._objective.evidence.cameras[0], self._objective.pixel_widths[0])
        hover = self._points[0, :, 2].max() + 4 * FINGER_RADIUS
        paths = [
            rays.completed(fingertip, path, hover)
            for fingertip, path in zip(self._fingertips, self._positions.swapaxes(0, 1), strict=True)
        ]
        return self._gripper_keys(np.stack(paths, 1)) if paths else {}

    def _gripper_keys(self, positions: np.ndarray) -> dict[str, Any]:
        closed = ~np.isnan(self._positions[..., 0]) & ~self._pushes
        # A gripper that is never seen to close would be taken for a fixture.
        closed[0] = False
        radius = np.full(len(self._fingertips), FINGER_RADIUS)
        return {"gripper_position": positions, "gripper_closed": closed, "gripper_radius": radius}

"""The viewer's simulation: a twin dragged by a pointer, and a recording of the drag. It needs no browser."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pliant.data.episode import Episode
from pliant.errors import InputError, RepairWarning
from pliant.planning.motion import ToolMotion
from pliant.planning.result import as_episode
from pliant.planning.simulation import MAX_GRIPPERS, Simulation, start_for_model
from pliant.planning.start import repaired_start, without_conversions
from pliant.twin.prediction import RolloutInput, predict_particles, repaired_for
from pliant.twin.twin import Twin

_FRAME_RATE = 30
# In m/s. A pointer can jump, and a gripper that followed it exactly would tear the object.
_MAX_SPEED = 1.0
# How long recording continues after a release, and its maximum length.
_TAIL_SECONDS, _MAX_RECORDING_SECONDS = 1.0, 120.0
_HOVER_HEIGHT = 0.05  # m, of an open gripper above the object
# A grab within this fraction of the object's size from a closed tool moves that tool.
_GRAB_RADIUS = 0.15


class DragSession:
    """A twin under a pointer. A drag grasps the nearest particle, or moves a nearby clamp or closed gripper.

    Positions are in world coordinates.

    Attributes:
        twin: With the present material.
        controls: (A,) the actuators' current signals.
        steps: The model's time steps in one `tick`.
    """

    def __init__(self, twin: Twin, start: Episode | None = None) -> None:
        initial = Simulation.of(twin, start)
        if not initial.scene.simulates_obstacles:
            raise InputError(
                f"{initial.scene.start.label}: has obstacles, which the `{twin.model.name}` model cannot "
                "feel, so the object would pass through them. Remove them, or view a `springs` twin."
            )
        count = initial.scene.grippers
        most = min(MAX_GRIPPERS, twin.model.supports.max_holds)
        needs_gripper = count < most and initial.tools.closed[..., :count].all()
        # The first `Simulation.of` has reported the start's repairs.
        with warnings.catch_warnings(action="ignore", category=RepairWarning):
            self._initial = Simulation.of(twin, start, grippers=count + 1) if needs_gripper else initial
        self._fitted = self.twin = twin
        self.steps = max(1, round(1 / _FRAME_RATE / twin.model.time_step))
        self.reset()

    def reset(self) -> None:
        self.simulation = self._initial.with_model(self.twin.model)
        self.controls = self.simulation.tools.controls[0, 0].clone()
        self._tool: int | None = None
        self._recorded: list[tuple[ToolMotion, Tensor]] = []
        self._idle_seconds = np.inf

    def set_material(self, constants: Mapping[str, float]) -> None:
        """Give the fitted twin these constants, as in `Twin.with_material`."""
        self.twin = self._fitted.with_material(**constants)
        self.simulation = self.simulation.with_model(self.twin.model)

    def grab(self, place: np.ndarray) -> None:
        """Start a drag at `place` (3,) m on the object, if the model has anything to hold it with."""
        simulation, scene = self.simulation, self.simulation.scene
        if not scene.tool_count:
            return
        tools, particles = simulation.tools, simulation.positions[0]
        position, closed = tools.position[0, 0].clone(), tools.closed[0, 0].clone()
        self._grabbed = self._pointer = position.new_tensor(place)
        distances = torch.where(closed, (position - self._grabbed).norm(dim=-1), torch.inf)
        self._is_new_grasp = bool(
            distances.min() > _GRAB_RADIUS * scene.geometry.size and not closed[: scene.grippers].all()
        )
        self._tool = int(closed.int().argmin() if self._is_new_grasp else distances.argmin())
        if self._is_new_grasp:
            nearest = particles[(particles - self._grabbed).norm(dim=-1).argmin()]
            rotation = tools.rotation[0, 0, : scene.grippers]
            poses = scene.grasp_poses(nearest.expand(scene.grippers, 3), rotation, nearest[None])
            position[self._tool], closed[self._tool] = poses[self._tool], True
            self.simulation = replace(
                simulation, tools=replace(tools, position=position[None, None], closed=closed[None, None])
            )
            # The gripper has jumped, so restart the recording, with an extra frame for the initial velocity.
            self._idle_seconds, now = 0.0, simulation.positions[:, None]
            self._recorded = [(self.simulation.tools.hold(1), torch.cat([now, now], 1))]
        self._tool_start = position[self._tool]

    def drag(self, place: np.ndarray) -> None:
        """Move the pointer to `place` (3,) m."""
        if self._tool is not None and np.isfinite(place).all():
            self._pointer = self._grabbed.new_tensor(place)

    def release(self) -> None:
        if self._tool is not None and self._is_new_grasp:
            closed = self.simulation.tools.closed.clone()
            closed[..., self._tool] = False
            self.simulation = replace(self.simulation, tools=replace(self.simulation.tools, closed=closed))
        self._tool = None

    @property
    def seconds(self) -> float:
        """The simulated time of one `tick`."""
        return self.steps * self.simulation.scene.time_step

    @torch.no_grad()
    def tick(self) -> None:
        """Simulate one frame, with the dragged tool following the pointer, and record it."""
        tools, scene = self.simulation.tools, self.simulation.scene
        position = tools.position[0, 0]
        # An open gripper keeps above the object, so that it pushes nothing.
        target = position.clone()
        above = self.simulation.positions[0, :, 2].max() + _HOVER_HEIGHT + scene.tool_radius.max(initial=0)
        target[:, 2] = torch.where(tools.closed[0, 0], position[:, 2], position[:, 2].maximum(above))
        if self._tool is not None:
            target[self._tool] = self._tool_start + self._pointer - self._grabbed
            if scene.ground is not None:
                lowest = min(float(self._tool_start[2]), scene.ground + scene.tool_radius[self._tool])
                target[self._tool, 2].clamp_(min=lowest)
        shift = target - position
        shift = shift * (_MAX_SPEED * self.seconds / shift.norm(dim=-1, keepdim=True)).clamp(max=1)
        is_active = self._tool is not None or not torch.equal(self.controls, tools.controls[0, 0])
        motion = tools.move_linearly(shift[None], torch.zeros_like(shift[None, :, 0]), self.steps)
        # The first sample keeps the old controls, or a replay would take the new ones as long held.
        later = self.controls.expand(1, self.steps, -1)
        motion = replace(motion, controls=torch.cat([tools.controls, later], 1))
        path, self.simulation = self.simulation.run(motion)
        if is_active and self._idle_seconds > _TAIL_SECONDS:
            self._recorded = []
        self._idle_seconds = 0.0 if is_active else self._idle_seconds + self.seconds
        if (
            self._idle_seconds <= _TAIL_SECONDS
            and len(self._recorded) * self.seconds < _MAX_RECORDING_SECONDS
        ):
            self._recorded.append((motion, path))

    @torch.no_grad()
    def prediction(self, episode: Episode) -> np.ndarray:
        """(T, P, 3) m, the predicted particles in each frame of `episode`, with the current material."""
        repair, observe = repaired_start(self.twin, episode)
        given, _ = start_for_model(self.twin.model, repair.episode, observe)
        # Not `Twin.animate`, whose path may hold mesh nodes or the Gaussians' control points instead.
        (checked,), observe = repaired_for(without_conversions(self.twin), [given], observe)
        return predict_particles(self.twin.model, RolloutInput.of(self.twin.model, checked.episode, observe))

    def episode(self) -> Episode:
        """The last drag and the second after it, as an episode."""
        if not self._recorded:
            raise InputError("Nothing has been dragged or driven yet.")
        motions, paths = zip(*self._recorded, strict=True)
        path = torch.cat([paths[0][:, :1], *(each[:, 1:] for each in paths)], 1)
        episode = as_episode(self.simulation.scene, ToolMotion.concatenate(motions), path, "drag")
        return replace(episode, world_from_camera=None)

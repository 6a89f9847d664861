"""Runs a twin and its MuJoCo model side by side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pliant.data.actions import Signal
from pliant.data.episode import Episode
from pliant.data.origin import near_origin
from pliant.data.repair.driven import repair_driven
from pliant.errors import InputError
from pliant.export.common import colors_at
from pliant.export.mujoco.from_continuum import ContinuumConverter
from pliant.export.mujoco.from_softbody import SoftBodyConverter
from pliant.export.mujoco.from_springs import SpringsConverter
from pliant.export.mujoco.scene import FlexConverter, MujocoScene
from pliant.export.mujoco.stepping import MujocoStepper
from pliant.geometry.sampling import is_seen
from pliant.models import Continuum, Model, SoftBody, Springs
from pliant.models.common.actuators import actuators_of
from pliant.twin.twin import Twin

_CONVERTERS: dict[str, Callable[..., FlexConverter]] = {
    Springs.name: SpringsConverter,
    SoftBody.name: SoftBodyConverter,
    Continuum.name: ContinuumConverter,
}
_PROBE_SECONDS = 4
_PROBE_RATE = 30  # Hz
# The amplitude of the probe motion's sway, as a fraction of the object's size.
_PROBE_AMPLITUDE = 0.12
# The height of its commands, as a fraction of their range in the recordings.
_PROBE_COMMAND = 0.5


@dataclass(frozen=True, kw_only=True)
class MujocoOptions:
    """The model's `name`, a `mass` in kg that replaces the fit's, and a `drag` in 1/s added to the twin's."""

    name: str
    mass: float | None
    drag: float = 0.0


@dataclass(frozen=True)
class Replay:
    """One episode, simulated by both MuJoCo and the twin's physics.

    Attributes:
        text: The MJCF.
        scene: What it was built from.
        points: (F, N, 3) m, MuJoCo's points in the F predicted frames.
        physics: (F, N, 3) m, those of the twin without its learned part.
    """

    text: str
    scene: MujocoScene
    points: np.ndarray
    physics: np.ndarray

    def drift(self, reference: np.ndarray, driven: np.ndarray) -> np.ndarray:
        """(F,) m, the mean distance from `reference` (F, N, 3) m of the points that are never NaN.

        The points with the indices `driven` are left out.
        """
        distances = np.delete(np.linalg.norm(self.points - reference, axis=-1), driven, 1)
        distances = distances[:, ~np.isnan(distances).any(0)]
        return distances.sum(1) / max(distances.shape[1], 1)


def physics_of(model: Model) -> Model:
    """The simulator in `model`, without its learned part. A model that has none is refused."""
    if (physics := model.object.physics) and physics.name in _CONVERTERS:
        return physics
    raise InputError(
        f"A `{model.name}` twin is all learned, and has no mesh with a material for MuJoCo. Fit `springs`, "
        "`residual`, `softbody` or `continuum`, or export its motion as .glb or .usd."
    )


@torch.no_grad()
def replay(twin: Twin, episode: Episode, observe: int, options: MujocoOptions) -> Replay:
    """Export the twin, and simulate the `episode` after its first `observe` frames in both.

    MuJoCo is given only the twin's initial state, the episode's controls, the poses of its clamps, driven
    vertices and grippers, and which vertices each gripper holds.
    """
    # The twin runs near the origin, in float32. MuJoCo has float64, so its model is at the true position.
    model, (episode, shift) = physics_of(twin.model), near_origin(episode)
    start, point_map, actions = replace(twin, model=model).start(episode, observe=observe)
    converter = _CONVERTERS[model.name](model, start, actions.driven)
    gripper_poses = torch.cat([actions.gripper_position[0], actions.gripper_rotation[0]], -1).double().numpy()
    gripper_poses[..., :3] += shift
    scene = converter.scene(start, options.mass).shifted(shift)
    scene.drag = scene.drag + np.outer(scene.masses, [options.drag, 0])
    if looks := twin.appearance:
        scene.color = tuple(np.median(colors_at(looks.splats, looks.pose), axis=0).tolist())

    state, flex_state = start, converter.flex_state(start).shifted(shift)
    stepper = MujocoStepper(
        scene, options.name, flex_state, gripper_poses[0], converter.mechanism_state(start)
    )
    actuators = actuators_of(model)
    controls = actuators.commands_of(actions)[0].numpy() if actuators else np.empty((actions.steps, 0))
    mujoco_path, twin_path = [flex_state.vertices], [flex_state.vertices]
    for step in range(1, actions.steps + 1):
        state = model.advance(state, actions.between(step - 1, step))[1]
        flex_state = converter.flex_state(state).shifted(shift)
        stepper.advance(step * model.time_step, flex_state, gripper_poses[step], controls[step - 1])
        mujoco_path.append(stepper.vertices)
        twin_path.append(flex_state.vertices)

    step_times, recorded_times = model.time_step * np.arange(len(twin_path)), repair_driven(episode, []).time
    frame_times = recorded_times[observe:] - recorded_times[observe - 1]

    def episode_points(path: list[np.ndarray]) -> np.ndarray:
        """Resample the vertices of each step to the predicted frames, and map them to the points."""
        vertices = torch.from_numpy(Signal(step_times, np.array(path) - shift).at(frame_times))
        local = point_map(converter.particles(start, vertices).to(start.positions)[None])[0]
        return local.double().numpy() + shift

    return Replay(stepper.text, scene, episode_points(mujoco_path), episode_points(twin_path))


def probe_episode(twin: Twin) -> Episode:
    """A test motion from rest: the driven points or a gripper lift the object and sway it.

    An object with controls has each raised and lowered in turn instead, and one with pins is left to sag.
    """
    at_rest = twin.model.object.rest_episode()
    assert at_rest is not None
    time, points = np.arange(_PROBE_SECONDS * _PROBE_RATE) / _PROBE_RATE, at_rest.points[0]
    seen = points[is_seen(points)]
    # The first two frames are the observed ones, and stay at rest.
    elapsed = (time - time[1]).clip(0)[:, None, None]
    ramp = np.sin(np.pi / 2 * elapsed.clip(0, 1)) ** 2
    # A chirp from 0.5 to 1.5 Hz, which sweeps the pendulum frequency of most hanging objects.
    sway = np.sin(np.pi * elapsed * (1 + elapsed / _PROBE_SECONDS)) * np.array([1, 1, 0])
    shifts = _PROBE_AMPLITUDE * np.linalg.norm(np.ptp(seen, axis=0)) * ramp * (sway + np.array([0, 0, 1.5]))
    path, actions = np.full((len(time), *points.shape), np.nan), dict[str, Any]()
    path[:2], path[:, at_rest.driven] = points, points[at_rest.driven] + shifts
    uses_gripper = at_rest.ground is not None or (twin.actions and twin.actions.grippers)
    if at_rest.controls is not None and (actuators := actuators_of(physics_of(twin.model))):
        count = at_rest.controls.shape[1]
        phases = (count * elapsed[:, 0] / _PROBE_SECONDS - np.arange(count)).clip(0, 1)
        pulses = _PROBE_COMMAND * actuators.ranges.numpy() * np.sin(np.pi * phases) ** 2
        actions = {"controls": at_rest.controls[0] + pulses}
    elif not len(at_rest.driven) and uses_gripper:
        # Grasp the outermost point of the top centimetre.
        top = seen[seen[:, 2] > seen[:, 2].max() - 0.01]
        grasp = top[np.linalg.norm(top - seen.mean(0), axis=1).argmax()] - twin.model.object.grasp_centres[0]
        actions = {"gripper_position": grasp + shifts}
    return replace(at_rest, time=time, points=path, name="a test motion", **actions)

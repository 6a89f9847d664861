"""Steps an exported model with MuJoCo, with the twin's controls, clamps, driven vertices and grippers."""

from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from pliant.errors import DivergenceError, InputError
from pliant.export.mujoco import mjcf
from pliant.export.mujoco.elements import TIME_STEP
from pliant.export.mujoco.mechanism import MechanismState
from pliant.export.mujoco.mechanism_start import set_command_history, set_mechanism_state
from pliant.export.mujoco.scene import FlexState, MujocoScene
from pliant.synthetic.mujoco_warnings import caught_warnings

# Steps in which a rope's twist relaxes before the start.
_SETTLING_STEPS = 100
_INSTABILITY_WARNINGS = (
    mujoco.mjtWarning.mjWARN_BADQACC,
    mujoco.mjtWarning.mjWARN_BADQPOS,
    mujoco.mjtWarning.mjWARN_BADQVEL,
)


class MujocoStepper:
    """A MuJoCo simulation of a `MujocoScene`, which starts from the twin's `start` and `mechanism` states.

    `gripper_poses` is (G, 7) throughout: a position in metres, and a quaternion with w first.

    Attributes:
        text: The model's MJCF, with the initial state as the keyframe `start`.
    """

    def __init__(
        self,
        scene: MujocoScene,
        name: str,
        start: FlexState,
        gripper_poses: np.ndarray,
        mechanism: MechanismState | None,
    ) -> None:
        self._scene, root = scene, mjcf.build_model(scene, name)
        self._vertices = np.concatenate([mjcf.flex_vertices(flex) for flex in scene.flexes])
        held = [*scene.pinned, *np.ravel(scene.clamps), *scene.mechanism.carried]
        self._free = np.setdiff1d(self._vertices, held).astype(np.int64)
        self._load(mjcf.to_text(root))
        self._set_initial_state(start, gripper_poses)
        data = self._data
        if mechanism:
            set_mechanism_state(self._model, data, scene, mechanism, start)
        self.text = mjcf.text_with_keyframe(
            root,
            qpos=data.qpos,
            qvel=data.qvel,
            act=data.act,
            ctrl=data.ctrl,
            mpos=data.mocap_pos,
            mquat=data.mocap_quat,
        )
        self._load(self.text)
        mujoco.mj_resetDataKeyframe(self._model, self._data, 0)
        if mechanism:
            set_command_history(self._model, self._data, mechanism)
        self._held = np.zeros_like(start.held)

    @property
    def vertices(self) -> np.ndarray:
        """(V, 3) m, the current positions."""
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_flex(self._model, self._data)
        return self._data.flexvert_xpos[np.unique(self._vertices, return_index=True)[1]]

    def advance(
        self, until: float, state: FlexState, gripper_poses: np.ndarray, controls: np.ndarray
    ) -> None:
        """Step to `until` seconds from the start.

        The mocap bodies move linearly to the twin's `state`, and the commands to `controls` (A,).
        """
        model, data = self._model, self._data
        self._update_grasps(state)
        before, after = np.hstack([data.mocap_pos, data.mocap_quat]), self._mocap_poses(state, gripper_poses)
        # Interpolate the quaternions along the shorter arc.
        after[:, 3:] *= np.where((before * after)[:, 3:].sum(1, keepdims=True) < 0, -1, 1)
        count = max(1, round((until - data.time) / TIME_STEP))
        commands = data.ctrl.copy()
        with _raise_on_divergence(data):
            for fraction in np.arange(1, count + 1) / count:
                data.ctrl[:] = commands + fraction * (controls - commands)
                data.mocap_pos[:], data.mocap_quat[:] = np.hsplit(before + fraction * (after - before), [3])
                mujoco.mj_step(model, data)

    def _load(self, text: str) -> None:
        try:
            self._model = mujoco.MjModel.from_xml_string(text)
        except ValueError as error:
            raise InputError(
                f"MuJoCo does not take this twin's mesh: {' '.join(str(error).split())}"
            ) from error
        self._data = mujoco.MjData(self._model)

    def _mocap_poses(self, state: FlexState, gripper_poses: np.ndarray) -> np.ndarray:
        """(M, 7) poses of the mocap bodies in the model's order: clamps, driven vertices, grippers."""
        clamps = [[*state.vertices[run[-1]], *state.rotations[run[-1]]] for run in self._scene.clamps]
        driven = [[*state.vertices[vertex], 1, 0, 0, 0] for vertex in self._scene.unclamped_driven]
        return np.reshape([*clamps, *driven, *gripper_poses], (-1, 7))

    def _set_initial_state(self, start: FlexState, gripper_poses: np.ndarray) -> None:
        model, data, scene = self._model, self._data, self._scene
        poses, clamp_count = self._mocap_poses(start, gripper_poses), len(scene.clamps)
        data.mocap_pos[:], data.mocap_quat[:] = poses[:, :3], poses[:, 3:]
        # The clamps' free joints come first, then the vertices' slides, and then a rope's hinges.
        qpos = np.append(poses[:clamp_count], start.vertices[self._free] - scene.rest[self._free])
        clamp_velocities = [[*start.velocities[run[-1]], 0, 0, 0] for run in scene.clamps]
        for _ in range(_SETTLING_STEPS * (scene.tendons is not None and model.nq > len(qpos))):
            # The twist angles are not observed, so they relax to equilibrium while the vertices are fixed.
            data.qpos[: len(qpos)], data.qvel[:] = qpos, 0
            with _raise_on_divergence(data):
                mujoco.mj_step(model, data)
        data.qpos[: len(qpos)], data.qvel[:] = qpos, 0
        data.qvel[: len(qpos) - clamp_count] = np.append(clamp_velocities, start.velocities[self._free])

    def _update_grasps(self, state: FlexState) -> None:
        """Attach and release the vertices that the twin does. Each is attached where MuJoCo has it."""
        model, data = self._model, self._data
        for gripper, held in enumerate(state.held):
            name = f"gripper{gripper}"
            model.geom(name).contype = model.geom(name).conaffinity = int(state.pushes[gripper])
            mocap, changed = model.body(name).mocapid[0], np.flatnonzero(held != self._held[gripper])
            for vertex in np.setdiff1d(changed, np.append(self._scene.pinned, self._scene.driven)):
                grip = model.equality(f"grip{gripper}_{vertex}")
                rotation = Rotation.from_quat(data.mocap_quat[mocap], scalar_first=True)
                grip.data[3:6] = rotation.inv().apply(self.vertices[vertex] - data.mocap_pos[mocap])
                data.eq_active[grip.id] = held[vertex]
        self._held = state.held


@contextmanager
def _raise_on_divergence(data: mujoco.MjData) -> Iterator[None]:
    """Raise a `DivergenceError` if the steps in the block blow up."""
    seconds = data.time
    try:
        with caught_warnings() as messages:
            yield
    except mujoco.FatalError as error:
        raise DivergenceError(f"MuJoCo failed at {seconds:.2f} s: {error}") from error
    if any(data.warning[kind].number for kind in _INSTABILITY_WARNINGS):
        raise DivergenceError(f"MuJoCo went unstable at {seconds:.2f} s: {' '.join(messages)}")

"""Puts the links, the guides and the actuators of a compiled model in the twin's initial state."""

import mujoco
import numpy as np

from pliant.export.mujoco.elements import TIME_STEP
from pliant.export.mujoco.mechanism import Guide, MechanismState
from pliant.export.mujoco.mjcf_controls import has_shaft, shaft_joints, travel
from pliant.export.mujoco.scene import FlexState, MujocoScene


def set_mechanism_state(
    model: mujoco.MjModel, data: mujoco.MjData, scene: MujocoScene, state: MechanismState, flex: FlexState
) -> None:
    mechanism = scene.mechanism
    for name, (position, velocity) in state.joints.items():
        joint = data.joint(name)
        joint.qpos[:], joint.qvel[:] = position, velocity
        if len(joint.qpos) == 7:
            joint.qpos[:3] += model.body(model.joint(name).bodyid[0]).pos
    on_links = {vertex for each in mechanism.guides.values() for vertex in each.vertices} & {
        *mechanism.carried
    }
    guides = mechanism.guides | {f"v{vertex}": Guide(np.array([vertex]), np.ones(1)) for vertex in on_links}
    for name, (vertices, weights) in guides.items():
        move, velocity = weights @ (flex.vertices - scene.rest)[vertices], weights @ flex.velocities[vertices]
        for axis, letter in enumerate("xyz"):
            data.joint(name + letter).qpos, data.joint(name + letter).qvel = move[axis], velocity[axis]
    data.ctrl[:] = state.commands[-1]
    data.act[:] = state.lagged[model.actuator_actadr >= 0]
    for index, control in enumerate(mechanism.controls):
        responses = [state.lagged[index] - control.neutral, *state.held_back[index]]
        for name, response in zip(shaft_joints(index, control), responses, strict=True):
            if has_shaft(control):
                data.joint(name).qpos = travel(control, mechanism) * response


def set_command_history(model: mujoco.MjModel, data: mujoco.MjData, state: MechanismState) -> None:
    """Fill the buffers of the delayed actuators, which a keyframe cannot hold."""
    known = -state.step * np.arange(len(state.commands))[::-1]
    for index in np.flatnonzero(model.actuator_delay):
        times = -TIME_STEP * np.arange(model.actuator_history[index, 0], 0, -1)
        # The command of a step is the one at its end.
        commands = np.interp(times + TIME_STEP, known, state.commands[:, index])
        mujoco.mj_initCtrlHistory(model, data, index, times, commands)

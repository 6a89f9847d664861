"""A cable swung by two clamps, as motion capture would record it."""

import copy
import math

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from pliant.data.episode import Episode
from pliant.errors import DivergenceError, InputError

CABLE_LENGTH = 0.8  # m
CABLE_MASS = 0.06  # kg
CABLE_BENDING_STIFFNESS = 2e-3  # EI in N m^2; the cable is straight at rest and as stiff in twist

_RADIUS = 0.004  # m
_DAMPING_TIME = 0.02  # s; bending viscosity over bending stiffness
_SEGMENTS = 24
_SEGMENTS_PER_MARKER = 2
_MARKERS = _SEGMENTS // _SEGMENTS_PER_MARKER + 1
_MARKER_NOISE = 3e-4  # m, per coordinate
_FRAME_RATE = 100  # Hz
_STEPS_PER_FRAME = 5
_STEP = 1 / (_FRAME_RATE * _STEPS_PER_FRAME)  # s
_SETTLING = 1.5  # s from straight to hanging
_LEAD_IN = 0.6  # s of swinging before a recording starts, so that each starts in a state of its own

# A clamp's pose is a position in metres and a rotation vector in radians; these are (2, 6).
_STRAIGHT = np.array([[side * CABLE_LENGTH / 2, 0, 0.6, 0, 0, 0] for side in (-1, 1)])
_HANGING = np.array([[side * 0.26, 0, 0.6, 0, -side * 0.5, 0] for side in (-1, 1)])
# Largest excursions. Those of each clamp alone are small enough to leave the cable slack.
_SWING_TOGETHER = np.array([0.08, 0.14, 0.07, 0.0, 0.0, 0.0])
_SWING_ALONE = np.array([0.07, 0.1, 0.1, 0.15, 0.45, 0.45])


def generate_cable(*, episodes: int = 8, seconds: float = 3.0, seed: int = 0) -> list[Episode]:
    """Recordings of one cable: 13 noisy markers at 100 Hz, of which two at each end sit in a clamp.

    An episode depends only on the seed, its own index and `seconds`.
    """
    if episodes < 1:
        raise InputError(f"episodes is {episodes}; ask for at least 1.")
    if not 2 / _FRAME_RATE <= seconds < math.inf:
        raise InputError(f"seconds is {seconds}; give a finite duration of at least {2 / _FRAME_RATE}.")
    if seed < 0:
        raise InputError(f"seed is {seed}; give one that is not negative.")
    model = mujoco.MjModel.from_xml_string(_scene())
    hanging = mujoco.MjData(model)
    lowered = _ease(np.arange(0.0, _SETTLING, _STEP) / (0.6 * _SETTLING))[:, None, None]
    _follow(model, hanging, _STRAIGHT + lowered * (_HANGING - _STRAIGHT))

    frames = round(seconds * _FRAME_RATE)
    steps = (round(_LEAD_IN * _FRAME_RATE) + frames) * _STEPS_PER_FRAME
    recordings = []
    for index in range(episodes):
        rng = np.random.default_rng([seed, index])
        markers = _follow(model, copy.copy(hanging), _random_swing(np.arange(steps) * _STEP, rng))
        markers = markers[::_STEPS_PER_FRAME][-frames:]
        recordings.append(
            Episode(
                name=f"swing-{index:02d}",
                time=np.arange(frames) / _FRAME_RATE,
                points=markers + rng.normal(0.0, _MARKER_NOISE, markers.shape),
                driven=np.array([0, 1, _MARKERS - 2, _MARKERS - 1]),
                edges=np.stack([np.arange(_MARKERS - 1), np.arange(1, _MARKERS)], axis=1),
                mass=CABLE_MASS,
            )
        )
    return recordings


def _scene() -> str:
    """MJCF of a straight chain of capsules on sprung ball joints, each end welded to a clamp."""
    segment = CABLE_LENGTH / _SEGMENTS
    stiffness = CABLE_BENDING_STIFFNESS / segment
    left, right = (" ".join(map(str, pose[:3])) for pose in _STRAIGHT)
    chain = f'<site pos="{segment} 0 0"/>'
    for index in reversed(range(_SEGMENTS)):
        # A clamp holds the cable straight between its two markers.
        bends = _SEGMENTS_PER_MARKER <= index <= _SEGMENTS - _SEGMENTS_PER_MARKER
        joint = "<freejoint/>" if index == 0 else "<joint/>" if bends else ""
        marker = "<site/>" if index % _SEGMENTS_PER_MARKER == 0 else ""
        origin = left if index == 0 else f"{segment} 0 0"
        chain = f'<body name="segment{index}" pos="{origin}">{joint}<geom/>{marker}{chain}</body>'
    return f"""
    <mujoco>
      <option timestep="{_STEP}" integrator="discrete"><flag contact="disable"/></option>
      <default>
        <joint type="ball" stiffness="{stiffness}" damping="{stiffness * _DAMPING_TIME}"/>
        <geom type="capsule" size="{_RADIUS}" fromto="0 0 0 {segment} 0 0" mass="{CABLE_MASS / _SEGMENTS}"/>
        <equality solref="{2 * _STEP} 1" solimp=".999 .9999 .001"/>
      </default>
      <worldbody>
        <body name="left" mocap="true" pos="{left}"/>
        <body name="right" mocap="true" pos="{right}"/>
        {chain}
      </worldbody>
      <equality>
        <weld body1="left" body2="segment0"/>
        <weld body1="right" body2="segment{_SEGMENTS - 1}"/>
      </equality>
    </mujoco>
    """


def _random_swing(time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Smooth clamp poses (S, 2, 6) at the times (S,) in seconds, starting from rest at `_HANGING`."""

    def waves(clamps: int) -> np.ndarray:
        # The band reaches up to the cable's own swing, at about 1 Hz.
        hertz = rng.uniform(0.2, 1.1, (clamps, 6, 3))
        phase = rng.uniform(0.0, 2 * np.pi, hertz.shape)
        return np.sin(2 * np.pi * hertz * time[:, None, None, None] + phase).mean(axis=-1)

    swing = _SWING_TOGETHER * waves(1) + _SWING_ALONE * waves(2)
    return _HANGING + _ease(time / _LEAD_IN)[:, None, None] * swing


def _ease(progress: np.ndarray) -> np.ndarray:
    """Rises from 0 to 1 as `progress` does, with no speed at either end."""
    return np.sin(np.pi / 2 * np.clip(progress, 0.0, 1.0)) ** 2


def _follow(model: mujoco.MjModel, data: mujoco.MjData, poses: np.ndarray) -> np.ndarray:
    """Takes one step per pair of clamp poses (S, 2, 6), and returns the markers (S, 13, 3) in metres."""
    rotations = Rotation.from_rotvec(poses[..., 3:].reshape(-1, 3))
    quaternions = rotations.as_quat(scalar_first=True).reshape(-1, 2, 4)
    markers = np.empty((len(poses), _MARKERS, 3))
    for step, pose in enumerate(poses):
        data.mocap_pos[:] = pose[:, :3]
        data.mocap_quat[:] = quaternions[step]
        mujoco.mj_step(model, data)
        markers[step] = data.site_xpos
        # MuJoCo answers a blow-up with a warning and a reset, after which the state looks healthy.
        if data.warning.number.any():
            raise DivergenceError("MuJoCo's cable went unstable; try another seed.", step // _STEPS_PER_FRAME)
    return markers

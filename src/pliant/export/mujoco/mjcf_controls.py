"""Writes the actuators of a `Mechanism`, one for each control, and the tendons that they drive.

A MuJoCo control belongs to one actuator, which has one transmission. So a control with several drives moves a
*shaft*: a slide joint, which a stiff servo holds at q = travel u for the response u. Each drive is then a
spring on a tendon that the shaft lengthens by gear q, as a winch does:

    T = k (L - L_rest - slack + gear q),    gear = gain / (k travel).

A drive that sets a force has no stiffness of its own, so it gets a k that is small against the object's.
"""

import math
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from pliant.export.mujoco.elements import TIME_STEP, add, add_particle
from pliant.export.mujoco.mechanism import Control, ControlDrive, Mechanism
from pliant.export.mujoco.scene import MujocoScene

# The ratio of stiffnesses at which the softer of two springs is negligible.
_NEGLIGIBLE = 1e-3
# A shaft's travel under a command that deforms the object by its own size, as a share of that size.
_TRAVEL = 1e-3
# The farthest that it can travel, likewise. A tendon is drawn with its branch to the shaft, so that is short.
_STROKE = 0.03
# Seconds per radian, of a follower on its spring. MuJoCo's dry friction would let a lighter one creep.
_FOLLOWER_TIME = 2 * TIME_STEP
_STICKING = {"solreffriction": (TIME_STEP / 2, 1), "solimpfriction": (0.9999, 0.9999, 1)}
# Stands for no bound on a force or a length.
_UNBOUNDED = 1e9


def has_shaft(control: Control) -> bool:
    return (
        len(control.drives) != 1 or bool(control.held_back) or any(any(each.curve) for each in control.drives)
    )


def shaft_joints(index: int, control: Control) -> list[str]:
    """The names of the shaft's joint, and of one for each part that is held back."""
    return [f"shaft{index}{f'_{part}' if part else ''}x" for part in range(1 + len(control.held_back))]


def travel(control: Control, mechanism: Mechanism) -> float:
    """Metres that the shaft moves for a unit of response."""
    moves = [abs(each.gain) / (each.stiffness or mechanism.stiffness) for each in control.drives]
    return _TRAVEL * max(moves, default=0) or 1.0


def add_controls(root: Element, world: Element, tendons: Element, scene: MujocoScene) -> None:
    mechanism = scene.mechanism
    for cable in mechanism.cables:
        _add_tendon(tendons, cable, mechanism, **_spring(cable, cable.stiffness, _length(cable, mechanism)))
    actuators = add(root, "actuator") if mechanism.controls else None
    for index, control in enumerate(mechanism.controls):
        if has_shaft(control):
            law = _add_shaft(world, tendons, index, control, scene)
        else:
            law = _direct(tendons, f"drive{index}", control, scene)
        add(actuators, "general", name=control.name, biastype="affine", **law, **_dynamics(control))


def _dynamics(control: Control) -> dict[str, Any]:
    delay = {"delay": control.delay, "nsample": math.ceil(control.delay / TIME_STEP) + 1, "interp": "linear"}
    lag = {"dyntype": "filterexact", "dynprm": control.lag, "actearly": "true"}
    # MuJoCo would round a shorter delay up to one step.
    return (delay if control.delay > TIME_STEP / 2 else {}) | (lag if control.lag else {})


def _direct(tendons: Element, name: str, control: Control, scene: MujocoScene) -> dict[str, Any]:
    """The attributes of an actuator on the control's only drive. Its force is -T."""
    (drive,) = control.drives
    offset = drive.gain * control.neutral + drive.stiffness * (_length(drive, scene.mechanism) + drive.slack)
    if len(drive.joints) == 1:
        ((joint, gear),) = drive.joints.items()
        # As a motor, so that `actuator_force` is the joint's torque.
        lever = float(np.linalg.norm(gear))
        motor = {"gainprm": -drive.gain * lever, "biasprm": offset * lever}
        return motor | {"jointinparent": joint, "gear": np.divide(gear, lever)}
    _add_tendon(tendons, drive, scene.mechanism, name=name)
    law = {"tendon": name, "gainprm": -drive.gain, "biasprm": (offset, -drive.stiffness, 0)}
    return law | ({"forcerange": sorted([0, -drive.side * _UNBOUNDED])} if drive.side else {})


def _add_shaft(
    world: Element, tendons: Element, index: int, control: Control, scene: MujocoScene
) -> dict[str, Any]:
    """Returns the attributes of its servo."""
    mechanism, name, centre = scene.mechanism, f"shaft{index}", scene.rest.mean(0)
    per_unit, joints = travel(control, mechanism), shaft_joints(index, control)
    springs = [each.stiffness or _NEGLIGIBLE * mechanism.stiffness for each in control.drives]
    gears = [each.gain / (k * per_unit) for each, k in zip(control.drives, springs, strict=True)]
    # What holds a shaft must be stiff against the load of its drives, which is k gear^2.
    holding = np.dot(springs, np.square(gears)) / _NEGLIGIBLE or mechanism.stiffness
    shaft = _add_slider(world, name, centre, scene)
    if any(each.branches for each in control.drives):
        add(shaft, "site", name=name, group=3)
        for side, end in (("behind", -1), ("ahead", 1)):
            add(
                world,
                "site",
                name=f"{name}_{side}",
                pos=np.add(centre, [end * _STROKE * mechanism.size, 0, 0]),
                group=3,
            )
    for joint, part in zip(joints[1:], control.held_back, strict=True):
        # On a spring to the shaft, a damper makes a first-order lag, and dry friction a play.
        follower = _add_slider(world, joint[:-1], centre, scene, holding * _FOLLOWER_TIME**2)
        resistance = {"damping": holding * part.lag, "frictionloss": holding * part.play * per_unit}
        follower[-1].attrib |= add(None, "joint", **resistance, **_STICKING).attrib
        _add_tendon(tendons, ControlDrive(joints={joint: 1, joints[0]: -1}), mechanism, stiffness=holding)
    shares = [1 - sum(part.share for part in control.held_back), *(part.share for part in control.held_back)]
    for number, (drive, stiffness, gear) in enumerate(zip(control.drives, springs, gears, strict=True)):
        length = _length(drive, mechanism) + abs(gear) * _STROKE * mechanism.size * bool(drive.branches)
        spring = _spring(drive, stiffness, length)
        tendon = _add_tendon(tendons, drive, mechanism, name=f"drive{index}_{number}", **spring)
        if drive.branches and gear:
            _add_branch(tendon, abs(gear), [f"{name}_{'behind' if gear > 0 else 'ahead'}", name])
        for joint, share in zip(joints, shares, strict=True) if drive.joints else ():
            add(tendon, "joint", joint=joint, coef=gear * share)
    servo = holding / _NEGLIGIBLE if control.held_back else holding
    bias = (-servo * per_unit * control.neutral, -servo, 0)
    return {"joint": joints[0], "gainprm": servo * per_unit, "biasprm": bias}


def _add_slider(
    world: Element, name: str, position: np.ndarray, scene: MujocoScene, armature: float = 0.0
) -> Element:
    """A body on a slide joint along x, which is too light to count in the model's mass."""
    body = add_particle(world, name, position, _NEGLIGIBLE * scene.masses.mean(), scene.mechanism.size, "x")
    body[-1].attrib |= add(None, "joint", armature=armature).attrib
    # For a simple body, MuJoCo would scale the constraints by its mass without the armature.
    body.set("simple", "false")
    return body


def _spring(drive: ControlDrive, stiffness: float, length: float) -> dict[str, Any]:
    """The attributes of a tendon's spring, for its `length` in metres at rest.

    Between its two lengths it has no force. At a stretch x = gain u / k, the `curve` is a polynomial in x.
    """
    length += drive.slack
    lengths = {
        0: (length, length),
        1: (0 if drive.branches else -_UNBOUNDED, length),
        -1: (length, _UNBOUNDED),
    }
    per_metre = stiffness / drive.gain if drive.gain else 0.0
    powers = [1, drive.curve[0] * per_metre, drive.curve[1] * per_metre**2]
    return {"stiffness": stiffness * np.array(powers), "springlength": lengths[drive.side]}


def _length(drive: ControlDrive, mechanism: Mechanism) -> float:
    """Metres, L at rest."""
    lines = ([mechanism.sites[name].position for name in sites] for _, sites in drive.branches)
    lengths = [np.linalg.norm(np.diff(line, axis=0), axis=1).sum() for line in lines]
    return float(np.dot([weight for weight, _ in drive.branches], lengths))


def _add_tendon(parent: Element, drive: ControlDrive, mechanism: Mechanism, **values: Any) -> Element:
    if drive.joints:
        tendon = add(parent, "fixed", **values)
        for joint, coefficient in drive.joints.items():
            add(tendon, "joint", joint=joint, coef=coefficient)
        return tendon
    tendon = add(parent, "spatial", **values, width=mechanism.size / 300, group=0 if drive.is_visible else 3)
    for weight, sites in drive.branches:
        _add_branch(tendon, weight, sites)
    return tendon


def _add_branch(tendon: Element, weight: float, sites: list[str]) -> None:
    if len(tendon) or weight != 1:
        add(tendon, "pulley", divisor=1 / weight)
    for site in sites:
        add(tendon, "site", site=site)

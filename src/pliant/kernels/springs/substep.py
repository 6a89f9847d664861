"""One substep of a spring system and its adjoint, written once for every path of `tables`.

`pliant.solvers.springs` lists the stages. A state is an array (TABLES, R, 4[, W]), `time_left` is the seconds
until the step ends, and `d_x` is the loss gradient of `x`. The adjoint runs the stages in reverse.
"""

from typing import NamedTuple

from numpy import ndarray

from pliant.kernels.compiling import inlined, subroutine
from pliant.kernels.springs.contact.impulses import apply_impulses, apply_impulses_adjoint
from pliant.kernels.springs.contact.surface import ContactPairs
from pliant.kernels.springs.elements import (
    LOAD,
    POSE,
    PRE_CONTACT,
    RATE,
    ContactValues,
    ElementArrays,
    Impulses,
)
from pliant.kernels.springs.forces import (
    add_beam_forces,
    add_plastic_spring_forces,
    add_spring_forces,
    add_volume_forces,
    beam_forces_adjoint,
    plastic_spring_forces_adjoint,
    spring_forces_adjoint,
    volume_forces_adjoint,
)
from pliant.kernels.springs.grasping.pulling import apply_pulls, apply_pulls_adjoint
from pliant.kernels.springs.grasping.surface import Attachments, GripperRows
from pliant.kernels.springs.integration import (
    drift_all,
    drift_all_adjoint,
    hold_all,
    hold_all_adjoint,
    kick_all,
    kick_all_adjoint,
    roll_all,
    roll_all_adjoint,
)


class Interactions(NamedTuple):
    """All that one job needs for contact and grasping. With None, the kernels are compiled without them."""

    values: ContactValues
    grippers: GripperRows
    contacts: ContactPairs
    attachments: Attachments


@inlined
def substep(
    old: ndarray,
    new: ndarray,
    rows: ElementArrays,
    values: ElementArrays,
    scene: Interactions | None,
    step: int,
    dt: float,
    time_left: float,
    impulses: Impulses,
    is_taped: bool,
) -> None:
    """Fill the loads of `old`, and from them the poses and rates of `new`. The two may be one array."""
    loads = old[LOAD].flat
    for index in range(old[LOAD].size):
        loads[index] = 0.0
    if len(rows.spring_yields):
        add_plastic_spring_forces(old, rows.springs, values.springs, values.spring_yields)
    else:
        add_spring_forces(old, rows.springs, values.springs)
    add_beam_forces(old, rows.beams, values.beams)
    add_volume_forces(old, rows.volumes, values.volumes)
    kick_all(old, new, rows, values, dt)
    roll_all(old, new, rows.rollers, values.rollers, dt)
    hold_all(old, new, rows, values, step, time_left, impulses)
    if scene is not None:  # noqa: SIM102, since Numba prunes only a plain test for None.
        if _has_impulses(scene):
            rates, saved = new[RATE].flat, old[PRE_CONTACT].flat
            for index in range(new[RATE].size if is_taped else 0):
                saved[index] = rates[index]
            _interact(old[POSE], new[RATE], scene, dt, impulses.tools[step], False)
    drift_all(old, new, rows, dt)


@inlined
def substep_adjoint(
    old: ndarray,
    new: ndarray,
    rows: ElementArrays,
    values: ElementArrays,
    scene: Interactions | None,
    step: int,
    dt: float,
    time_left: float,
    impulses: Impulses,
    gradients: tuple,
) -> None:
    """Turn the state's gradient from that of `new` into that of `old`, and add to those of the values.

    `gradients` are those of the state, the elements' values, the `ContactValues` and the `Impulses`.
    """
    d_state, d_values, d_contact, d_impulses = gradients
    drift_all_adjoint(old, new, rows, dt, d_state)
    if scene is not None:  # noqa: SIM102
        if _has_impulses(scene):
            # The pass is repeated, to record the velocities that each impulse met.
            pose, rate, d_tools = old[POSE], old[PRE_CONTACT], d_impulses.tools[step]
            d_pose, d_rate, grippers = d_state[POSE], d_state[RATE], scene.grippers
            count = _interact(pose, rate, scene, dt, impulses.tools[step], True)
            apply_impulses_adjoint(
                pose,
                scene.contacts,
                grippers,
                scene.values.skins,
                count,
                dt,
                d_tools,
                d_pose,
                d_rate,
                d_contact.skins,
            )
            apply_pulls_adjoint(
                pose, rate, grippers, scene.values, scene.attachments, dt, d_tools, d_pose, d_rate, d_contact
            )
    hold_all_adjoint(old, rows, values, step, time_left, d_state, d_values, d_impulses)
    roll_all_adjoint(old, rows.rollers, values.rollers, dt, d_state, d_values.rollers)
    kick_all_adjoint(old, rows, values, dt, d_state, d_values)
    volume_forces_adjoint(old, rows.volumes, values.volumes, d_state, d_values.volumes)
    beam_forces_adjoint(old, rows.beams, values.beams, d_state, d_values.beams)
    if len(rows.spring_yields):
        plastic_spring_forces_adjoint(
            old,
            rows.springs,
            values.springs,
            values.spring_yields,
            d_state,
            d_values.springs,
            d_values.spring_yields,
        )
    else:
        spring_forces_adjoint(old, rows.springs, values.springs, d_state, d_values.springs)


@inlined
def _has_impulses(scene: Interactions) -> bool:
    return scene.contacts.counts[2] + scene.attachments.starts[-1] > 0


@subroutine
def _interact(
    pose: ndarray, rate: ndarray, scene: Interactions, dt: float, tools: ndarray, record: bool
) -> int:
    """Apply the impulses of the grasps and then of the contacts. Returns how many pairs touched."""
    apply_pulls(pose, rate, scene.grippers, scene.values, scene.attachments, dt, tools, record)
    return apply_impulses(pose, rate, scene.contacts, scene.grippers, scene.values.skins, dt, tools, record)

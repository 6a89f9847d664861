"""Converts the bones of a `softbody` scene to links. All but a fixed one have a joint of their name."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.export.mujoco.elements import CONTACT, distinct_names
from pliant.export.mujoco.mechanism import Link
from pliant.solvers.projective.assembly import UNLIMITED, Assembly
from pliant.solvers.projective.joints import joints_at

# Seconds, over which the joints' velocities are differenced.
_INSTANT = 1e-5


def bone_names(assembly: Assembly) -> list[str]:
    """The body of each link, from the world. A flex lists its bodies, so their names have no spaces."""
    bones = list(dict.fromkeys(assembly.link_names))
    names = dict(zip(bones, distinct_names("bone_" + "_".join(each.split()) for each in bones), strict=True))
    return ["world", *(names[each] for each in assembly.link_names)]


def joint_types(assembly: Assembly) -> dict[int, str]:
    """By the row of each bone's last link, MuJoCo's type of joint, or "fixed"."""
    names, types = bone_names(assembly), {}
    for row, (parent, axes) in enumerate(zip(assembly.parents, assembly.axes, strict=True)):
        freedoms = round(np.trace(axes))
        if assembly.turns[row]:
            is_free = names[parent] == names[row + 1]
            types[row] = "free" if is_free else {0: "fixed", 1: "hinge", 3: "ball"}[freedoms]
        elif freedoms == 1:
            types[row] = "slide"
    return types


def links_of(assembly: Assembly, masses: np.ndarray) -> list[Link]:
    """With the lumped `masses` (N,) kg of their nodes."""
    names, links = bone_names(assembly), []
    for row, kind in joint_types(assembly).items():
        nodes, joint = np.flatnonzero(assembly.links == row + 1), {"name": names[row + 1], "type": kind}
        links.append(
            Link(
                name=names[row + 1],
                parent="world" if kind == "free" else names[assembly.parents[row]],
                origin=assembly.pivots[row],
                joints=[] if kind == "fixed" else [joint | _axis_and_limits(assembly, row)],
                vertices=nodes,
                masses=masses[nodes],
                places=assembly.rest[nodes],
            )
        )
    return links


def joint_states(
    assembly: Assembly, positions: np.ndarray, velocities: np.ndarray
) -> dict[str, tuple[Any, Any]]:
    """`MechanismState.joints`, from the nodes' `positions` (N, 3) m and `velocities` (N, 3) m/s."""
    rows = np.array([joints_at(assembly, positions + time * velocities) for time in (0, _INSTANT)])
    names, states = bone_names(assembly), dict[str, tuple[Any, Any]]()
    for row, kind in joint_types(assembly).items():
        now, later = rows[:, row]
        if kind in ("hinge", "slide"):
            axis = assembly.limit_axes[row]
            states[names[row + 1]] = now @ axis, (later - now) @ axis / _INSTANT
        elif kind != "fixed":
            # MuJoCo's angular velocities are in the body's own axes.
            turn = Rotation.from_rotvec(now)
            position = turn.as_quat(scalar_first=True)
            velocity = (turn.inv() * Rotation.from_rotvec(later)).as_rotvec() / _INSTANT
            if kind == "free":
                now, later = rows[:, row - 1]
                position, velocity = np.append(now, position), np.append((later - now) / _INSTANT, velocity)
            states[names[row + 1]] = position, velocity
    return states


def _axis_and_limits(assembly: Assembly, row: int) -> dict[str, Any]:
    axis, (low, high) = assembly.limit_axes[row], assembly.limits[row]
    attributes = {"axis": axis} if axis.any() else {}
    if min(-low, high) >= UNLIMITED:
        return attributes
    stop = {"solreflimit": CONTACT["solref"], "solimplimit": CONTACT["solimp"]}
    return attributes | stop | {"range": (low if axis.any() else 0, high)}

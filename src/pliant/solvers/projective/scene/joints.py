"""From bones to the links of an assembly."""

from collections import defaultdict
from typing import Any

import numpy as np

from pliant._util.arguments import error_prefix
from pliant.errors import InputError
from pliant.solvers.projective.scene.parts import Bone, Torque

# The arguments that each type of joint requires.
JOINTS = {"free": (), "fixed": (), "revolute": ("pivot", "axis"), "prismatic": ("axis",), "ball": ("pivot",)}
_FIELDS = ("link_names", "parents", "turns", "axes", "pivots", "limits", "limit_axes")


def build_links(
    bones: dict[str, Bone], centres: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, int]]:
    """The `Assembly`'s fields for the links, and each bone's link, counted from 1. Link 0 is the world.

    A link either translates or rotates, so a free joint takes two. `centres` (3,) m are the default pivots.
    """
    rows: list[tuple] = []
    bone_links: dict[str, int] = {}
    for name in _parents_first(bones):
        bone = bones[name]
        parent = bone_links.get(bone.parent or "", 0)
        pivot = centres[name] if bone.pivot is None else bone.pivot
        axis = np.zeros(3) if bone.axis is None else bone.axis
        axes = np.eye(3) if bone.joint in ("free", "ball") else np.outer(axis, axis)
        if bone.joint == "free":
            rows.append((name, parent, False, axes, pivot, bone.limits, axis))
            parent = len(rows)
        rows.append((name, parent, bone.joint != "prismatic", axes, pivot, bone.limits, axis))
        bone_links[name] = len(rows)
    return {key: [row[index] for row in rows] for index, key in enumerate(_FIELDS)}, bone_links


def torque_axis(torque: Torque, bones: dict[str, Bone]) -> np.ndarray:
    """(3,) the unit axis that `torque` acts about: its joint's, or its own if the joint has none."""
    with error_prefix(f"Torque {torque.control!r}"):
        if torque.bone not in bones:
            raise InputError(f"There is no bone {torque.bone!r}.")
        bone = bones[torque.bone]
        if bone.joint == "fixed":
            raise InputError(f"The joint of {torque.bone!r} is fixed.")
        given = [each for each in (bone.axis, torque.axis) if each is not None]
        if len(given) != 1:
            raise InputError(
                f"On a {bone.joint} joint it {'has no' if given else 'needs an'} `axis` of its own."
            )
        return given[0]


def _parents_first(bones: dict[str, Bone]) -> list[str]:
    """The bones' names in breadth-first order from the roots. Refuses unknown parents and cycles."""
    children = defaultdict(list)
    for name, bone in bones.items():
        if bone.parent is not None and bone.parent not in bones:
            raise InputError(f"Bone {name!r}: its parent {bone.parent!r} is not a bone.")
        children[bone.parent].append(name)
    order = children[None]
    for name in order:
        order += children[name]
    if unreached := [name for name in bones if name not in order]:
        path = unreached[:1]
        while path[-1] not in path[:-1]:
            path.append(str(bones[path[-1]].parent))
        cycle = " -> ".join(path[path.index(path[-1]) :])
        raise InputError(
            f"The joints make a cycle: {cycle}. Bones form a tree, so give one of them no parent."
        )
    return order

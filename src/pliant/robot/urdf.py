"""Loads the joints and inertias of a URDF with MuJoCo's parser. Meshes are not needed.

MuJoCo reads the origins, axes, limits, mimics and inertias. The tree is checked here first, because MuJoCo
accepts disconnected links, repeated joint names and mimics of unknown joints. It also forgets the file's
order of joints, which is the column order of a joint log that has no names.
"""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from pliant._util.text import read_bytes
from pliant.errors import InputError
from pliant.robot.kinematics import Joint, JointType, MassDistribution, Mimic, Robot

MAX_BYTES = 2**24
MAX_JOINTS = 1000
# A continuous joint is a revolute joint with no limits.
_JOINT_TYPES: dict[str, JointType] = {
    "fixed": "fixed",
    "revolute": "revolute",
    "continuous": "revolute",
    "prismatic": "prismatic",
}
# The numbers that kinematics needs from a <joint>, by element and attribute, with their defaults.
_DEFAULTS = {
    "origin": {"xyz": "0 0 0", "rpy": "0 0 0"},
    "axis": {"xyz": "1 0 0"},
    "limit": {"lower": "-inf", "upper": "inf"},
    "mimic": {"multiplier": "1", "offset": "0"},
}
_BAD_ATTRIBUTE = re.compile(r"attribute '(\w+)'.*\nElement '(\w+)', line (\d+)")


class _JointElement(NamedTuple):
    """A <joint> whose name, type and links have been checked. `leader` is the joint it mimics, or ""."""

    name: str
    type: str
    parent: str
    child: str
    leader: str
    xml: Element


def load_urdf(path: str | os.PathLike[str]) -> Robot:
    """Load a robot. Anything but a tree of fixed, revolute, continuous and prismatic joints is refused."""
    label, root = os.fspath(path), read_urdf_xml(Path(path))
    elements = _joint_elements(label, root)
    base = _base_link(label, elements)
    joints = _parse_joints(label, base, elements)
    resolved = {
        joint.name: joint._replace(mimic=_resolve_mimic(label, joint, joints)) for joint in joints.values()
    }
    masses = {link.get("name", ""): mass for link in root.findall("link") if (mass := _parse_inertial(link))}
    return Robot(label, base, resolved, masses)


def xml_root(path: Path) -> Element:
    content = read_bytes(path, MAX_BYTES)
    try:
        return ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: is not XML ({error}). Give the robot's URDF.") from error


def read_urdf_xml(path: Path) -> Element:
    if (root := xml_root(path)).tag != "robot":
        raise InputError(f"{path}: is not a URDF, since it starts with <{root.tag}> and not with <robot>.")
    if any("xacro" in str(element.tag) for element in root):
        raise InputError(f"{path}: has xacro macros. Run `xacro` on it, and give the URDF that it writes.")
    return root


def _attribute(element: Element, tag: str, key: str) -> str:
    """An attribute of a child element, or "" if either is missing."""
    child = element.find(tag)
    return "" if child is None else child.get(key, "")


def _joint_elements(label: str, root: Element) -> list[_JointElement]:
    """The robot's joints in file order. A <joint> inside a transmission or a plugin is only a reference."""
    if not 1 <= (count := len(root.findall("joint"))) <= MAX_JOINTS:
        raise InputError(f"{label}: has {count:,} joints. Give a robot with 1 to {MAX_JOINTS:,}.")
    joints: dict[str, _JointElement] = {}
    for xml in root.findall("joint"):
        name, kind = xml.get("name", ""), xml.get("type", "").strip().lower()
        parent, child = _attribute(xml, "parent", "link"), _attribute(xml, "child", "link")
        where = f"{label}: joint {name!r}"
        if not (name and parent and child):
            raise InputError(f"{where}: needs a name, a <parent link=...> and a <child link=...>.")
        if kind not in _JOINT_TYPES:
            raise InputError(f"{where}: has the type {kind!r}. Give one of: {', '.join(_JOINT_TYPES)}.")
        if name in joints:
            raise InputError(f"{label}: two joints are called {name!r}. Rename one.")
        leader = "" if kind == "fixed" else _attribute(xml, "mimic", "joint")
        joints[name] = _JointElement(name, kind, parent, child, leader, xml)
    for joint in joints.values():
        if joint.leader and (joint.leader not in joints or joints[joint.leader].type == "fixed"):
            raise InputError(
                f"{label}: joint {joint.name!r} mimics {joint.leader!r}, which is no moving joint."
            )
    return list(joints.values())


def _base_link(label: str, joints: list[_JointElement]) -> str:
    """The root of the kinematic tree. Loops and disconnected links are refused."""
    parents: dict[str, str] = {}
    for joint in joints:
        if joint.child in parents:
            raise InputError(f"{label}: link {joint.child!r} hangs on two joints. A URDF must be a tree.")
        parents[joint.child] = joint.parent
    roots = sorted(set(parents.values()) - set(parents))
    reached = set(roots[:1])
    while next_level := {child for child, parent in parents.items() if parent in reached} - reached:
        reached |= next_level
    if disconnected := sorted({*parents, *roots} - reached):
        raise InputError(
            f"{label}: link {disconnected[0]!r} is not joined to the others in one tree. Check its name."
        )
    return roots[0]


def _mujoco_spec(elements: list[Element]) -> Any:
    """MuJoCo's `MjSpec` of a robot made of these elements. Element i is on line i + 1 of its errors."""
    import mujoco

    lines = [ElementTree.tostring(element, "unicode").replace("\n", " ") for element in elements]
    # By default a warning, such as that about a NaN, is also written to a file in the working folder.
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        return mujoco.MjSpec.from_string("<robot>" + "\n".join(lines) + "</robot>")
    finally:
        mujoco.set_mju_user_warning(handler)


def _parse_joints(label: str, base: str, elements: list[_JointElement]) -> dict[str, Joint]:
    """The joints by name, with their numbers as MuJoCo reads them."""
    # MuJoCo gets indices for names, since it gives a link called "world" a meaning of its own.
    link_ids = {link: str(index) for index, link in enumerate([*(joint.child for joint in elements), base])}
    joint_ids = {joint.name: str(index) for index, joint in enumerate(elements)}
    joints = [_kinematic_part(joint, link_ids, joint_ids) for joint in elements]
    try:
        spec = _mujoco_spec(joints + [Element("link", name=index) for index in link_ids.values()])
    except ValueError as error:
        if match := _BAD_ATTRIBUTE.search(str(error)):
            raise _bad_number(label, elements[int(match[3]) - 1], match[2], match[1]) from error
        raise InputError(f"{label}: cannot be read as a URDF ({' '.join(str(error).split())}).") from error
    mimics = {equality.name1: equality.data[:2] for equality in spec.equalities}
    return {
        joint.name: _joint(label, joint, spec.body(link_ids[joint.child]), mimics.get(joint_ids[joint.name]))
        for joint in elements
    }


def _kinematic_part(joint: _JointElement, link_ids: dict[str, str], joint_ids: dict[str, str]) -> Element:
    """The <joint> without what kinematics does not use, so that a fault there does not refuse the robot."""
    xml = Element("joint", name=joint_ids[joint.name], type=joint.type)
    xml.extend([Element("parent", link=link_ids[joint.parent]), Element("child", link=link_ids[joint.child])])
    for tag in (
        ["origin"] if joint.type == "fixed" else ["origin", "axis", "limit"] + ["mimic"] * bool(joint.leader)
    ):
        values = {
            key: _attribute(joint.xml, tag, key).strip() or default for key, default in _DEFAULTS[tag].items()
        }
        xml.append(Element(tag, values | ({"joint": joint_ids[joint.leader]} if tag == "mimic" else {})))
    return xml


def _joint(label: str, element: _JointElement, body: Any, mimic: np.ndarray | None) -> Joint:
    """Convert MuJoCo's `body` for the joint's child link. `mimic` is the offset and the multiplier."""

    def require(is_valid: Any, tag: str, key: str) -> None:
        if not np.all(is_valid):
            raise _bad_number(label, element, tag, key)

    require(np.isfinite(body.quat), "origin", "rpy")
    require(np.isfinite(body.pos), "origin", "xyz")
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_quat(body.quat, scalar_first=True).as_matrix(), body.pos
    joint = Joint(element.name, _JOINT_TYPES[element.type], element.parent, element.child, pose, np.zeros(3))
    if joint.type == "fixed":
        return joint
    axis, (lower, upper) = np.array(body.joints[0].axis), body.joints[0].range.tolist()
    require(np.isfinite(axis), "axis", "xyz")
    if not 0 < (length := np.linalg.norm(axis)) < math.inf:
        raise InputError(
            f"{label}: joint {joint.name!r}: its <axis> has no direction. Give one, such as 0 0 1."
        )
    joint = joint._replace(axis=axis / length, speed=_speed_limit(element.xml))
    if mimic is not None:
        offset, multiplier = mimic.tolist()
        require(math.isfinite(multiplier), "mimic", "multiplier")
        require(math.isfinite(offset), "mimic", "offset")
        joint = joint._replace(mimic=Mimic(element.leader, multiplier, offset))
    require(lower < math.inf, "limit", "lower")
    require(upper > -math.inf, "limit", "upper")
    return joint._replace(limits=(lower, upper)) if element.type != "continuous" and lower < upper else joint


def _speed_limit(joint: Element) -> float | None:
    """MuJoCo does not read it. Exporters write zero where it is not known."""
    with suppress(ValueError):
        if 0 < (speed := float(_attribute(joint, "limit", "velocity"))) < math.inf:
            return speed
    return None


def _bad_number(label: str, joint: _JointElement, tag: str, key: str) -> InputError:
    text = _attribute(joint.xml, tag, key).strip()
    expected = "three numbers with spaces between" if key in ("xyz", "rpy") else "a number"
    return InputError(
        f"{label}: joint {joint.name!r}: `{key}` of its <{tag}> is {text[:60]!r}. Give {expected}."
    )


def _resolve_mimic(label: str, joint: Joint, joints: dict[str, Joint]) -> Mimic | None:
    """Express a chain of mimic joints in terms of the independent joint at its head."""
    if not (mimic := joint.mimic):
        return None
    for _ in joints:
        if not (upstream := joints[mimic.leader].mimic):
            return mimic
        mimic = Mimic(
            upstream.leader,
            mimic.multiplier * upstream.multiplier,
            mimic.multiplier * upstream.offset + mimic.offset,
        )
    raise InputError(f"{label}: joint {joint.name!r} and others mimic one another in a ring. Let one lead.")


def _parse_inertial(link: Element) -> MassDistribution | None:
    """The link's mass distribution, or None if its <inertial> is missing or faulty: kinematics needs none."""
    if link.find("inertial") is None:
        return None
    # Parsed link by link, so that one faulty <inertial> costs only its own link.
    alone, inertial = Element("link", name="link"), Element("inertial")
    inertial.extend(Element(part.tag, part.attrib) for part in link.findall("inertial/*"))
    alone.append(inertial)
    try:
        spec = _mujoco_spec([alone])
    except ValueError:
        return None
    body = spec.body("link")
    xx, yy, zz, xy, xz, yz = body.fullinertia
    # The bounds are far outside any robot's, and keep the variance finite.
    if not (1e-12 < body.mass < 1e12 and (np.abs([*body.ipos, *body.fullinertia]) < 1e12).all()):
        return None
    # With principal moments A <= B <= C, the variance along the first principal axis is (B + C - A) / (2 m).
    least, middle, most = np.linalg.eigvalsh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
    return MassDistribution(np.array(body.ipos), float(middle + most - least) / (2 * body.mass))

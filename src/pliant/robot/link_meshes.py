"""The meshes of a URDF's links: finding their files, their units, and their colours."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from pliant._util.arguments import numbers
from pliant._util.text import named_in
from pliant.errors import InputError, PliantWarning, RepairWarning
from pliant.geometry.mesh_files import read_collada_file, read_shape_file
from pliant.geometry.poses import transformed
from pliant.robot.kinematics import Robot
from pliant.robot.urdf import read_urdf_xml

_GREY = (0.7, 0.7, 0.7)
# Metres. No link is larger, so a mesh that spans more is in millimetres.
LARGEST_LINK = 5.0


class LinkMesh(NamedTuple):
    """Triangles `faces` (F, 3) on `vertices` (V, 3) m in the frame of a `link`, in one RGB `color` (3,)."""

    link: str
    vertices: np.ndarray
    faces: np.ndarray
    color: np.ndarray


class RobotMeshes(NamedTuple):
    """What cameras see, and what touches. A link that has only one of the two uses it for both."""

    visual: list[LinkMesh]
    collision: list[LinkMesh]

    def completed(self) -> "RobotMeshes":
        def with_rest(own: list[LinkMesh], others: list[LinkMesh]) -> list[LinkMesh]:
            links = {mesh.link for mesh in own}
            return own + [mesh for mesh in others if mesh.link not in links]

        return RobotMeshes(with_rest(self.visual, self.collision), with_rest(self.collision, self.visual))


class _Part(NamedTuple):
    """A `mesh` before its `origin` (4, 4) is applied, so that its units can still be changed."""

    role: str
    mesh: LinkMesh
    origin: np.ndarray


def primitive_mesh(shape: str, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices (V, 3) m and faces of a centred `shape`.

    `size` in metres is a box's sides, an ellipsoid's radii, or the radius and the length along z of a
    cylinder or a capsule.
    """
    from trimesh import creation

    if shape == "ellipsoid":
        ball = creation.icosphere(2)
        return ball.vertices * size, np.array(ball.faces)
    if shape == "box":
        mesh = creation.box(size)
    elif shape == "cylinder":
        mesh = creation.cylinder(size[0], size[1], sections=24)
    else:
        mesh = creation.capsule(size[1], size[0], count=[12, 12])
    return np.array(mesh.vertices), np.array(mesh.faces)


def urdf_meshes(path: Path, robot: Robot) -> RobotMeshes:
    """The meshes of the `robot` in the URDF at `path`."""
    root, parts = read_urdf_xml(path), []
    palette = {each.get("name"): each for each in root.iter("material") if each.find("color") is not None}
    for link in root.findall("link"):
        found, failures = [], []
        for element in (*link.findall("visual"), *link.findall("collision")):
            try:
                found += _parts_of(path, link.get("name", ""), element, palette)
            except InputError as error:
                failures.append((element.tag, f"{path}: link {link.get('name')!r}: {error}"))
        lacking = {role for role, _ in failures}
        found = [part for part in found if part.role not in lacking]
        if failures and not found:
            raise InputError(failures[0][1])
        if failures:
            warnings.warn(f"{failures[0][1]} Its <{found[0].role}> is used.", PliantWarning, stacklevel=2)
        parts += [part for part in found if part.mesh.link in robot.links]
    placed: dict[str, list[LinkMesh]] = {"visual": [], "collision": []}
    for role, mesh, origin in _in_metres(path, robot, parts):
        placed[role].append(mesh._replace(vertices=transformed(origin, mesh.vertices)))
    return RobotMeshes(**placed).completed()


def _in_metres(path: Path, robot: Robot, parts: list[_Part]) -> list[_Part]:
    """One mesh that is clearly in millimetres shows that all which dwarf the robot are."""
    spans = [np.ptp(part.mesh.vertices, axis=0).max() for part in parts]
    reach = sum(np.linalg.norm(joint.parent_from_joint[:3, 3]) for joint in robot.joints.values())
    if reach > 10 * LARGEST_LINK:
        raise InputError(f"{path}: its joints span {reach:,.0f} m. Give the URDF in metres.")
    if max(spans, default=0) < LARGEST_LINK:
        return parts
    warnings.warn(f"{path}: has meshes in millimetres, which were scaled.", RepairWarning, stacklevel=3)
    return [
        part._replace(mesh=part.mesh._replace(vertices=part.mesh.vertices / 1000))
        if span > min(2 * reach, LARGEST_LINK)
        else part
        for part, span in zip(parts, spans, strict=True)
    ]


def _parts_of(path: Path, link: str, element: Element, palette: dict[Any, Element]) -> list[_Part]:
    """Of one <visual> or <collision>."""
    origin, pose = element.find("origin"), np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", _numbers(origin, "rpy", "0 0 0")).as_matrix()
    pose[:3, 3] = _numbers(origin, "xyz", "0 0 0")
    material = element.find("material")
    if material is not None and material.find("color") is None:
        material = palette.get(material.get("name"))
    color = _GREY if material is None else _numbers(material.find("color"), "rgba", "1 1 1 1")[:3]
    return [
        _Part(
            element.tag, LinkMesh(link, vertices, faces, np.clip(color if own is None else own, 0, 1)), pose
        )
        for shape in element.findall("geometry/*")
        for vertices, faces, own in _geometry(path, shape)
    ]


def _geometry(path: Path, shape: Element) -> list[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """The vertices, the faces and any colour of their own."""
    if shape.tag == "mesh":
        file, scale = _find_mesh(path, shape.get("filename", "")), _numbers(shape, "scale", "1 1 1")
        try:
            is_collada = file.suffix.lower() == ".dae"
            pieces = read_collada_file(file) if is_collada else [(*read_shape_file(file), None)]
            if not pieces or any(faces.shape[1] != 3 or not len(faces) for _, faces, _ in pieces):
                raise InputError("It has no triangles.")
            if not all(np.isfinite(vertices).all() for vertices, _, _ in pieces):
                raise InputError("It has vertices that are not numbers.")
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
        return [(scale * vertices, faces, color) for vertices, faces, color in pieces]
    if shape.tag == "box":
        return [(*primitive_mesh("box", _numbers(shape, "size", "0 0 0")), None)]
    if shape.tag not in ("sphere", "cylinder", "capsule"):
        raise InputError(f"<{shape.tag}> is no geometry. Give a mesh, a box, a cylinder or a sphere.")
    size = np.append(_numbers(shape, "radius", "0"), _numbers(shape, "length", "0"))
    kind, size = ("ellipsoid", size[[0, 0, 0]]) if shape.tag == "sphere" else (shape.tag, size)
    return [(*primitive_mesh(kind, size), None)]


def _numbers(element: Element | None, key: str, default: str) -> np.ndarray:
    """As many as the `default` has."""
    text = default if element is None else element.get(key, "").strip() or default
    try:
        return numbers(key, [float(word) for word in text.split()], len(default.split()))
    except ValueError as error:
        raise InputError(f"`{key}` is {text[:60]!r}. Give numbers like {default!r}.") from error


def _find_mesh(urdf: Path, name: str) -> Path:
    for candidate in _places_of(urdf.resolve().parent, name.strip().replace("\\", "/")):
        if os.path.isfile(found := named_in(candidate.parent, candidate.name)):  # noqa: PTH113
            return found
    is_packaged = "package://" in name
    advice = "Put its package around the URDF, or in ROS_PACKAGE_PATH" if is_packaged else "Check the path"
    raise InputError(f"the mesh {name[:200]!r} is missing. {advice}.")


def _places_of(folder: Path, name: str) -> Iterator[Path]:
    """Where a mesh may be. A package is a folder above the URDF, one beside those, or one that ROS knows."""
    if not name.startswith("package://"):
        yield folder / (unquote(name.removeprefix("file://")) if name.startswith("file://") else name)
        return
    package, _, inside = name.removeprefix("package://").partition("/")
    above = [folder, *folder.parents]
    sources, installs = (
        [Path(each) for each in os.environ.get(key, "").split(os.pathsep) if each]
        for key in ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH")
    )
    for root in (*above, *sources, *(each / "share" for each in installs)):
        yield root / package / inside
    # A package's folder is often named after its repository.
    for root in above[:3]:
        yield root / inside

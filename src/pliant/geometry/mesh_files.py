"""Reading mesh files: surfaces with trimesh, and the formats that can hold tetrahedra with meshio."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pliant._util.extras import from_extra
from pliant._util.text import read_bytes, read_text
from pliant.errors import InputError
from pliant.geometry.obj_files import parse_obj
from pliant.geometry.polygons import clip_ears, is_convex
from pliant.geometry.xyz_files import parse_xyz

_SURFACE_SUFFIXES = (".stl", ".obj", ".ply", ".off")
# A shape may also be a scanner's export, or a list of points.
_SHAPE_SUFFIXES = (*_SURFACE_SUFFIXES, ".glb", ".xyz")
# meshio's module for each suffix. Its top-level `read` prints and exits where these raise.
_VOLUME_MODULES = {".vtk": "vtk", ".vtu": "vtu", ".msh": "gmsh", ".mesh": "medit"}
_MAX_FILE_BYTES, _MAX_HEADER_BYTES = 64_000_000, 10_000
# Metres. A mesh file states no unit, and one that spans more is taken to be in millimetres by mistake.
_LARGEST_UNSTATED = 5.0
# Each captures the numbers of vertices and of faces.
_TEXT_HEADERS = {
    ".ply": re.compile(
        rb"\Aply\s+format ascii(?>.*?element vertex +(\d{1,9}))(?>.*?element face +(\d{1,9})).*?end_header",
        re.DOTALL,
    ),
    ".off": re.compile(rb"OFF\s+(?:#.*\n\s*)*(\d{1,9}) +(\d{1,9}).*"),
}


def read_mesh_file(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The nodes (N, 3), in the file's units, and its tetrahedra (V, 4) or else its triangles (F, 3)."""
    nodes, cells = _read(path, _SURFACE_SUFFIXES)
    if not len(cells):
        raise InputError("It has no tetrahedra and no faces.")
    return nodes, cells


def read_shape_file(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """As `read_mesh_file`, in more formats. A point cloud has no cells."""
    return _read(path, _SHAPE_SUFFIXES)


def read_collada_file(path: Path) -> list[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """Each part's vertices (V, 3) m, triangles (F, 3) and RGB (3,) from 0 to 1, if it has a material."""
    import trimesh

    content, parts = read_bytes(path, _MAX_FILE_BYTES), []
    with _parsing(".dae"):
        for mesh in trimesh.load_scene(io.BytesIO(content), "dae").dump():
            assert isinstance(mesh, trimesh.Trimesh)
            material, metres = (
                getattr(mesh.visual, "material", None),
                trimesh.units.unit_conversion(mesh.units or "m", "m"),
            )
            color = None if material is None else material.main_color[:3] / 255
            parts.append((metres * np.array(mesh.vertices), np.array(mesh.faces), color))
    return parts


def require_metres(name: object, vertices: np.ndarray, remedy: str) -> None:
    """Refuse the `vertices` (N, 3) of the file `name` if they span too much to be in metres."""
    if (span := np.ptp(vertices, axis=0).max()) > _LARGEST_UNSTATED:
        raise InputError(f"{name}: spans {span:.4g} units, so it looks like millimetres. {remedy}")


def _read(path: Path, surface_suffixes: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    suffix, known = path.suffix.lower(), (*_VOLUME_MODULES, *surface_suffixes)
    if suffix not in known:
        raise InputError(f"A mesh file ends in one of: {', '.join(known)}.")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"It is over {_MAX_FILE_BYTES / 1e6:.0f} MB. Simplify it.")
    if not path.stat().st_size:
        raise InputError("It is empty. Export it again.")
    if suffix == ".xyz":
        return parse_xyz(read_text(path, _MAX_FILE_BYTES)), np.empty((0, 3), int)
    if suffix == ".obj":
        vertices, polygons = parse_obj(read_text(path, _MAX_FILE_BYTES))
        return vertices, _triangulated(vertices, polygons, suffix)
    return _read_surface(path, suffix) if suffix in surface_suffixes else _read_volume(path, suffix)


def fan_triangles(polygons: np.ndarray) -> np.ndarray:
    """(F * (K - 2), 3) the fan triangulation of convex `polygons` (F, K)."""
    return np.vstack([polygons[:, [0, corner, corner + 1]] for corner in range(1, polygons.shape[1] - 1)])


def _triangulated(vertices: np.ndarray, blocks: list[np.ndarray], suffix: str) -> np.ndarray:
    """(T, 3) the triangles of `blocks` of polygons (F, K) on `vertices` (N, 3)."""
    triangles = [np.empty((0, 3), int)]
    for polygons in blocks:
        if not 0 <= polygons.min() <= polygons.max() < len(vertices):
            raise InputError(f"It cannot be read as {suffix}: a face is on a vertex that is missing.")
        # Gmsh and Medit files may be two-dimensional.
        corners = np.pad(vertices, [(0, 0), (0, 3 - vertices.shape[1])])[polygons]
        convex = is_convex(corners)
        triangles.append(fan_triangles(polygons[convex]))
        triangles += [polygons[index][clip_ears(corners[index])] for index in np.flatnonzero(~convex)]
    return np.vstack(triangles)


def _read_surface(path: Path, suffix: str) -> tuple[np.ndarray, np.ndarray]:
    import trimesh

    content = read_bytes(path, _MAX_FILE_BYTES)
    if not _is_binary(content, suffix):
        content = read_text(path, _MAX_FILE_BYTES).lstrip().encode()
    with _parsing(suffix):
        # These options keep the file's vertices as they are: none is merged, or split at a texture seam.
        scene = trimesh.load_scene(
            io.BytesIO(content), suffix[1:], process=False, fix_texture=False, skip_materials=True
        )
        mesh = scene.to_mesh()
        if suffix == ".stl":  # STL stores each triangle's corners separately.
            mesh.merge_vertices(merge_norm=True)
        parts: list = [mesh] if len(mesh.faces) else scene.dump()
        vertices = np.vstack([np.empty((0, 3)), *(part.vertices.reshape(-1, 3) for part in parts)])
    _require_whole_file(content, suffix, len(mesh.faces))
    return vertices, np.array(mesh.faces)


def _is_binary(content: bytes, suffix: str) -> bool:
    if suffix == ".stl":  # Its header is free text, so only its length tells: 50 bytes for each triangle.
        return len(content) == 84 + 50 * int.from_bytes(content[80:84], "little")
    return suffix == ".glb" or (suffix == ".ply" and b"format binary" in content[:_MAX_HEADER_BYTES])


def _require_whole_file(content: bytes, suffix: str, triangle_count: int) -> None:
    """Refuse a text file with fewer faces than its header declares, which trimesh accepts."""
    if suffix in _TEXT_HEADERS and (header := _TEXT_HEADERS[suffix].search(content[:_MAX_HEADER_BYTES])):
        vertex_count, face_count = map(int, header.groups())
        line_count = sum(not line.isspace() for line in io.BytesIO(content[header.end() :]))
        if line_count < vertex_count + face_count or triangle_count < face_count:
            raise InputError(f"It is cut short: its header declares {face_count:,} faces. Export it again.")


def _read_volume(path: Path, suffix: str) -> tuple[np.ndarray, np.ndarray]:
    reader = from_extra(f"meshio.{_VOLUME_MODULES[suffix]}", "meshes", f"Reading a {suffix} mesh")
    with _parsing(suffix):
        mesh = reader.read(str(path))
    if others := [each.type for each in mesh.cells if each.dim == 3 and not each.type.startswith("tetra")]:
        raise InputError(f"It has cells of type {others[0]}. Give only tetrahedra, or its surface.")
    if tets := [block.data[:, :4] for block in mesh.cells if block.type.startswith("tetra") and len(block)]:
        return mesh.points, np.vstack(tets)
    polygons = [block.data for block in mesh.cells if block.type in ("triangle", "quad", "polygon")]
    blocks = [each for each in polygons if each.size and each.shape[-1] > 2]
    return mesh.points, _triangulated(mesh.points, blocks, suffix)


@contextlib.contextmanager
def _parsing(suffix: str) -> Iterator[None]:
    """Silence a library's parser, and turn whatever it raises on a bad file into an `InputError`."""
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    except Exception as error:
        raise InputError(f"It cannot be read as {suffix} ({type(error).__name__}: {error}).") from error

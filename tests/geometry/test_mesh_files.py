"""Surface files: what is read as one connected mesh, and what is refused."""

import sys

import numpy as np
import pytest

from pliant import InputError
from pliant.geometry.measures import measures
from pliant.geometry.mesh_files import read_mesh_file
from pliant.softbody import Mesh

NODES = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
TRIANGLES = [[0, 1, 2], [0, 2, 3]]
ROWS = [" ".join(map(str, node)) for node in NODES]
OBJ = "".join(f"v {row}\n" for row in ROWS)
BODY = "\n".join(ROWS) + "\n3 0 1 2\n3 0 2 3\n"
OFF = "OFF\n# a square\n4 2 0\n" + BODY
PLY = (
    "ply\nformat ascii 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
    "element face 2\nproperty list uchar int vertex_indices\nend_header\n" + BODY
)
FACETS = ["".join(f"vertex {ROWS[corner]}\n" for corner in triangle) for triangle in TRIANGLES]
STL = "solid a\n" + "".join(f"facet normal 0 0 1\nouter loop\n{each}endloop\nendfacet\n" for each in FACETS)
SQUARES = {
    "plain.obj": OBJ + "f 1 2 3\nf 1 3 4\n",
    "seams.obj": OBJ + "vt 0 0\nvt 1 1\nusemtl a\nf 1/1 2/1 3/1\nusemtl b\nf 1/2 3/2 4/2\n",
    "typed.OBJ": OBJ.replace("v ", "  v\t") + "f 1 2 \\\n3 # one\nf\t1  3  4",
    "relative.obj": OBJ.replace("v 0 1 0", "f -3 -2 -1\nv 0 1 0") + "f -4 -2 -1\n",
    "mac.off": OFF.replace("\n", "\r"),
    "mac.ply": PLY.replace("\n", "\r"),
    "mac.stl": (STL + "endsolid a\n").replace("\n", "\r"),
    "a.off": OFF,
    "a.ply": PLY,
    "a.stl": STL + "endsolid a\n",
}


@pytest.mark.parametrize("name", SQUARES)
def test_a_surface_keeps_its_shared_vertices_and_needs_no_extra(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "meshio", None)
    (tmp_path / name).write_text(SQUARES[name])
    mesh = Mesh.read(tmp_path / name)
    np.testing.assert_array_equal(mesh.nodes, NODES)
    np.testing.assert_array_equal(mesh.cells, TRIANGLES)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.obj", OBJ + "f 0 1 2\n", "'f 0 1 2' needs .* counted from 1"),
        ("a.obj", OBJ + "f -5 -2 -1\nv 2 2 2\n", "a vertex that is missing"),
        ("a.ply", "", "is empty"),
        ("a.obj", OBJ + "f 1 2 5\n", r"cannot be read as \.obj"),
        ("a.obj", "v 0,5 0 0\n" + OBJ + "f 1 2 3\n", "'v 0,5 0 0' needs three numbers"),
        ("a.obj", OBJ, "no tetrahedra and no faces"),
        ("a.off", OFF[:-3], "cut short"),
        ("a.off", OFF.replace("3 0 1 2\n3 0 2 3", "4 0 1 2 3"), "cut short"),
        ("a.ply", PLY.removesuffix("3 0 2 3\n"), "cut short"),
        ("a.stl", STL, "no tetrahedra and no faces"),
        ("a.dae", "", "ends in one of"),
    ],
)
def test_a_bad_surface_is_refused_with_its_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        Mesh.read(tmp_path / name)


@pytest.mark.parametrize("suffix", ["obj", "vtk"])
@pytest.mark.parametrize("winding", [1, -1])
def test_a_concave_face_is_not_filled_in(tmp_path, suffix, winding):
    corners = ["0 0 0", "2 0 0", "2 1 0", "1 1 0", "1 2 0", "0 2 0", "0 1 0"]
    path, rings = tmp_path / f"l.{suffix}", [np.roll(np.arange(7), turn)[::winding] for turn in range(7)]
    if suffix == "obj":
        lines = [f"v {row}" for row in corners] + ["f " + " ".join(map(str, ring + 1)) for ring in rings]
        path.write_text("\n".join(lines))
    else:
        meshio = pytest.importorskip("meshio")
        meshio.write_points_cells(path, np.loadtxt(corners), [("polygon", np.array(rings))])
    assert measures(*read_mesh_file(path)).sum() == pytest.approx(3 * len(rings))


def test_a_huge_file_is_refused_before_it_is_parsed(tmp_path):
    with (tmp_path / "a.stl").open("wb") as file:
        file.truncate(64_000_001)
    with pytest.raises(InputError, match="over 64 MB"):
        Mesh.read(tmp_path / "a.stl")

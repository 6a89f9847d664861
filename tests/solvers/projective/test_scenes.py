"""Shapes, meshes, the builder and scene files."""

import meshio
import numpy as np
import pytest
import torch

from benchmarks.common import ROOT
from pliant import InputError
from pliant.geometry.graphs import outward_faces
from pliant.geometry.measures import measures
from pliant.softbody import Box, Capsule, Cylinder, Ellipsoid, Mesh, Scene, Simulator, Sphere
from pliant.solvers.projective.attachments import embedding_weights
from pliant.solvers.projective.scene.scene_file import assembly_of
from tests.solvers.projective.scenes import beam, cube, limb

SAMPLES = ROOT.parent / "shared" / "data" / "originals" / "meshes"
BEAM = """
time_step = 0.005

[[solid]]
name = "bâton"
shape.box = { low = [0, 0, 0], high = [0.09, 0.03, 0.03] }
size = 0.015

[[pin]]
shape.box = { low = [0, 0, 0], high = [0, 0.03, 0.03] }
"""


def meshed(shape, **options):
    scene = Scene()
    scene.solid("it", shape, **options)
    return scene.assemble()


def volume(assembly):
    return measures(assembly.rest, assembly.tetrahedra).sum()


@pytest.fixture(scope="module")
def block():
    return cube().assemble()


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (Sphere((1, 2, 3), 0.1), 4 / 3 * np.pi * 1e-3),
        (Ellipsoid((0, 0, 0), (0.1, 0.2, 0.05)), 4 / 3 * np.pi * 1e-3),
        (Cylinder((0, 0, 0), (0, 0.3, 0.4), 0.1), 5 * np.pi * 1e-3),
        (Capsule((0, 0, 0), (0, 0, 0.1), 0.1), 7 / 3 * np.pi * 1e-3),
        (Box((0, 0, 0), (0.2, 0.1, 0.1)) - Box((0.05, 0.03, -1), (0.15, 0.07, 1)), 1.6e-3),
    ],
)
def test_a_primitive_is_filled(shape, expected):
    assert volume(meshed(shape)) == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize("suffix", ["vtk", "vtu", "mesh"])
def test_tetrahedra_are_read_in_either_order_and_scaled(block, tmp_path, suffix):
    path = tmp_path / f"block.{suffix}"
    meshio.write_points_cells(path, 1e3 * block.rest, [("tetra", block.tetrahedra[:, [1, 0, 2, 3]])])
    assert volume(meshed(Mesh.read(path, scale=0.001))) == pytest.approx(0.04**3)
    with pytest.raises(InputError, match=f"block.{suffix}: .* looks like millimetres"):
        Mesh.read(path)


@pytest.mark.parametrize("suffix", ["stl", "obj"])
def test_a_surface_is_filled(block, tmp_path, suffix, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faces = outward_faces(block.tetrahedra)
    meshio.write_points_cells(f"block.{suffix}", block.rest, [("triangle", faces)])
    assert volume(meshed(Mesh.read(f"block.{suffix}"), size=0.02)) == pytest.approx(0.04**3, rel=0.02)
    assert (capfd.readouterr().out, len(list(tmp_path.iterdir()))) == ("", 1)


def test_bad_meshes_are_named(block, tmp_path):
    with pytest.raises(InputError, match=r"Solid 'it': Its surface is open: 3 edges"):
        meshed(Mesh(block.rest, outward_faces(block.tetrahedra)[1:]))
    with pytest.raises(InputError, match=r"tetrahedron 0, at .* is flat"):
        meshed(Mesh([(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0)], [(0, 1, 2, 3)]))
    (tmp_path / "cut.vtk").write_text("# vtk DataFile Version 2.0\nx\nASCII\nDATASET UNSTRUCTURED_GRID\nPOI")
    with pytest.raises(InputError, match=r"cut\.vtk: It cannot be read"):
        Mesh.read(tmp_path / "cut.vtk")


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the real meshes are not beside the checkout")
def test_a_real_mesh_is_simulated():
    assembly = meshed(Mesh.read(SAMPLES / "trunk.vtk", scale=0.001))
    assert Simulator(assembly).rollout(2).convergence.converged.all()


def test_a_cavity_of_the_mesh_is_a_chamber():
    hollow = meshed(Box((0, 0, 0), (0.06,) * 3) - Box((0.02,) * 3, (0.04,) * 3), size=0.02)
    scene = Scene()
    scene.solid("it", Mesh(hollow.rest, hollow.tetrahedra))
    scene.chamber("air", Sphere((0.03,) * 3, 0.001))
    assembly = scene.assemble()
    assert volume(assembly) == pytest.approx(volume(hollow))
    assert np.linalg.det(assembly.rest[assembly.walls]).sum() / 6 == pytest.approx(0.02**3)


def test_an_obj_may_have_normals_and_no_cell_is_dropped(tmp_path):
    (tmp_path / "a.obj").write_text("v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvn 0 0 1\nf 1//1 2//1 3//1 4//1\n")
    assert Mesh.read(tmp_path / "a.obj").cells.tolist() == [[0, 1, 2], [0, 2, 3]]
    cells = [("tetra", [[0, 1, 2, 4]]), ("hexahedron", [list(range(8))])]
    meshio.write_points_cells(tmp_path / "a.vtk", np.indices((2, 2, 2)).reshape(3, 8).T * 0.1, cells)
    with pytest.raises(InputError, match="hexahedron"):
        Mesh.read(tmp_path / "a.vtk")


def test_a_marker_off_the_surface_follows_any_affine_motion(block):
    points, matrix = np.array([[0.06, 0.01, 0.05]]), np.random.default_rng(0).normal(size=(3, 3))
    nodes, weights = embedding_weights(block.rest, block.bodies, points)
    np.testing.assert_allclose(weights[0] @ (block.rest @ matrix + 1)[nodes[0]], points[0] @ matrix + 1)


def _cycle(scene):
    for name, parent, low in (("a", "b", 0), ("b", "a", 0.06)):
        scene.bone(name, Box((low, 0, 0), (low + 0.03, 1, 1)), parent=parent, joint="fixed")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_cycle, "cycle: a -> b -> a"),
        (lambda scene: scene.bone("a", Box((0.02, 0, 0), (1, 0, 0))), "Bone 'a': .* on a line"),
        (lambda scene: scene.bone("a", Box((0, 0, 0), (1, 1, 1))), "Pin 1: It holds bone 'a'"),
        (lambda scene: scene.bone("a", Sphere((0, 0, 0), 1), joint="revolute"), "needs `pivot`"),
        (lambda scene: scene.pin(Sphere((1, 0, 0), 0.1)), "Pin 2: .* holds no node"),
        (lambda scene: scene.torque("t", bone="knee"), "no bone 'knee'"),
        (lambda scene: scene.chamber("c", Box((0.03, 0, 0), (0.06, 1, 1))), "breaks through"),
        (lambda scene: scene.chamber("c", Box((-1, 0.01, 0.01), (1, 0.02, 0.02))), "breaks through"),
        (
            lambda scene: scene.solid("b", Sphere((0, 0, 0), 0.1) | Capsule((0, 0, 0), (0.3, 0, 0), 0.002)),
            "too thin",
        ),
        (lambda scene: scene.muscle("m", path=[(1, 1, 1), (2, 1, 1)], radius=0.01), "through no solid"),
        (lambda scene: scene.solid("big", Sphere((0, 0, 0), 1), size=0.001), "over 300,000 cells"),
        (lambda scene: scene.solid("beam", Sphere((0, 0, 0), 1)), "two of that name"),
    ],
)
def test_parts_that_do_not_fit_are_named(change, message):
    scene = beam()
    with pytest.raises(InputError, match=message):
        change(scene)
        scene.assemble()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_gives_what_the_builder_does(tmp_path, encoding):
    (tmp_path / "beam.toml").write_text(BEAM, encoding, newline="\r\n")
    read = assembly_of(tmp_path / "beam.toml")
    paths = (Simulator(each).rollout(2).positions for each in (read, beam(time_step=0.005)))
    assert torch.equal(*paths) and read.names == ["bâton"]


def test_a_file_finds_its_meshes_beside_it(block, tmp_path):
    meshio.write_points_cells(tmp_path / "block.vtk", block.rest, [("tetra", block.tetrahedra)])
    (tmp_path / "a.toml").write_text('[[solid]]\nname = "a"\nshape.mesh = { path = "block.vtk", scale = 2 }')
    assert volume(assembly_of(tmp_path / "a.toml")) == pytest.approx(0.08**3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size =", "sise =", r"\[\[solid\]\] 1: There is no key 'sise'"),
        ("0.015", '"fine"', "`size` is 'fine'"),
        ("0.015", "nan", "`size` is nan"),
        ("[[pin]]", "[[pins]]", "no part called 'pins'"),
        ("0.09, 0.03, 0.03", "0.09, 0.03", "`high` is"),
        ("time_step", "timestep", "cannot be 'timestep'"),
        ("time_step = 0.005", "version = 2", "`version` is 2"),
        ("time_step = 0.005", "time_step = 0,005", "line 2"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, old, new, message):
    (tmp_path / "beam.toml").write_text(BEAM.replace(old, new), "utf-8")
    with pytest.raises(InputError, match=rf"beam\.toml: .*{message}"):
        assembly_of(tmp_path / "beam.toml")


def test_an_assembly_is_stored_whole():
    assembly = limb(ground=0.0).assemble()
    assert (
        type(assembly).restore(*assembly.stored()).digest() == assembly.digest() != limb().assemble().digest()
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_scene_is_the_same_however_it_is_typed(tmp_path, encoding):
    clean = """integrator = "euler"
    [[solid]]
    name = "tête"
    size = 0.02
    shape.box = {low = [0, 0, 0], high = [0.04, 0.04, 0.04]}
    [[pin]]
    body = "tête"
    shape.sphere = {centre = [0, 0, 0], radius = 0.025}"""
    typed = """# Ma scène\r\n\r\nIntegrator = " Euler "\r\n[[PIN]]\r\n\tBody = "tête "\r
    Shape.Sphere = {Radius = "0,025", Centre = [0, 0, 0]}\r\n\r\n[[Solid]]\r\nSIZE = "0,02"\r\nName = "tête"\r
    shape.BOX = {low = [0, 0, 0], high = ["0,04", 0.04, 0.04]}"""
    (tmp_path / "a.toml").write_text(clean, "utf-8")
    (tmp_path / "é.toml").write_bytes(typed.encode(encoding))
    assert assembly_of(tmp_path / "é.toml").digest() == assembly_of(tmp_path / "a.toml").digest()

"""A user's mesh or point cloud as the shape of a twin."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import pliant
from pliant.errors import InputError
from pliant.geometry.measures import edge_lengths
from pliant.geometry.registration import placed_in
from pliant.geometry.shape import GivenShape, Scan
from pliant.models import ModelSettings, SoftBody, Springs
from tests import scenes
from tests.geometry import toys
from tests.scans import CAMERAS, SIDES, box, lying, placed, sheet

TILT = Rotation.from_rotvec([1.0, 2.0, 0.5])
QUAD = np.array([[0, 0, 0], [0.3, 0, 0], [0.3, 0.2, 0], [0, 0.2, 0]]), [[0, 1, 2], [0, 2, 3]]


def saved(path, vertices, faces=None, scale=1):
    """In other axes than the recording's."""
    vertices = scale * TILT.apply(vertices) + 3
    (trimesh.PointCloud(vertices) if faces is None else trimesh.Trimesh(vertices, faces)).export(path)
    return path


def saved_box(path, sides=SIDES, scale=1):
    mesh = trimesh.creation.box(sides)
    return saved(path, np.array(mesh.vertices), mesh.faces, scale)


def toy_scans():
    return [Scan(toys.seen_from(CAMERAS[:1], 2000)[None], ground=0.0)]


@pytest.mark.parametrize("name", ["mesh.stl", "cloud.ply"])
def test_a_toy_is_remeshed_and_found_in_one_view(tmp_path, name):
    source = toys.closed_surface() if name == "mesh.stl" else (toys.surface(3000, 3),)
    shape = GivenShape.read(saved(tmp_path / name, *source))
    structure = placed_in(shape.structure(None, 120), toy_scans())
    mesh = structure.reference, structure.tetrahedra
    assert structure.kind == "solid" and 100 < len(structure.rest) <= 120
    assert toys.overlap(*mesh) > 0.82 and not toys.is_in_mesh(*mesh, toys.GAPS).any()


@pytest.mark.parametrize("suffix", ["obj", "off", "ply", "stl", "glb"])
def test_every_format_gives_the_same_closed_surface(tmp_path, suffix):
    shape = GivenShape.read(saved_box(tmp_path / f"box.{suffix}"))
    assert (len(shape.vertices), len(shape.faces)) == (8, 12)
    assert np.linalg.norm(shape.vertices, axis=1) == pytest.approx(np.linalg.norm(SIDES) / 2, rel=1e-3)


def test_overlapping_parts_are_one_solid(tmp_path):
    (trimesh.creation.box([0.2, 0.05, 0.05]) + trimesh.creation.box([0.06, 0.2, 0.06])).export(
        tmp_path / "x.obj"
    )
    structure = GivenShape.read(tmp_path / "x.obj").structure(None, 150)
    assert structure.node_share.sum() == pytest.approx(0.14 * 0.05**2 + 0.2 * 0.06**2, rel=0.08)


def ball(radius, x=0.0):
    return trimesh.creation.icosphere(2, radius).apply_translation([x, 0, 0])


def read_back(folder, mesh):
    return GivenShape.read(saved(folder / "mesh.ply", np.array(mesh.vertices), mesh.faces))


def test_a_thin_closed_surface_is_one_sheet_of_cloth(tmp_path):
    structure = read_back(tmp_path, trimesh.creation.box([0.3, 0.3, 0.002])).structure("cloth", 100)
    assert structure.node_share.sum() == pytest.approx(0.09, rel=0.05)
    assert np.abs(TILT.inv().apply(structure.reference)[:, 2]).max() < 3e-4


@pytest.mark.parametrize("mesh", [ball(0.05), trimesh.creation.annulus(0.1, 0.15, 0.002)])
def test_a_closed_surface_with_no_flat_mid_surface_is_no_cloth(tmp_path, mesh):
    with pytest.raises(InputError, match="only one side"):
        read_back(tmp_path, mesh).structure("cloth", 100)


def test_a_speck_is_left_out(tmp_path):
    with pytest.warns(pliant.PliantWarning, match="left out 1 speck "):
        shape = read_back(tmp_path, ball(0.05) + ball(0.004, 0.3))
    assert np.linalg.norm(shape.vertices, axis=1) == pytest.approx(0.05, rel=1e-3)


def test_separate_solids_are_refused(tmp_path):
    with pytest.raises(InputError, match="2 separate pieces"):
        read_back(tmp_path, ball(0.05) + ball(0.04, 0.11)).structure(None, 60)


@pytest.mark.parametrize("flaw", ["holes", "inner piece"])
def test_a_flawed_ball_is_a_solid(tmp_path, flaw):
    mesh = ball(0.05)
    mesh = mesh + ball(0.03) if flaw == "inner piece" else mesh.submesh([np.arange(320) % 100 > 0])[0]
    structure = read_back(tmp_path, mesh).structure(None, 80)
    assert structure.kind == "solid"
    assert structure.node_share.sum() == pytest.approx(ball(0.05).volume, rel=0.1)


def test_a_sleeve_is_a_cloth_with_even_triangles_and_open_ends(tmp_path):
    tube = trimesh.creation.cylinder(0.06, 0.25)
    path = saved(
        tmp_path / "sleeve.obj", np.array(tube.vertices), tube.faces[np.abs(tube.face_normals[:, 2]) < 0.5]
    )
    structure = GivenShape.read(path).structure(None, 100)
    lengths = edge_lengths(structure.rest, structure.edges)
    assert (
        structure.kind == "cloth" and len(structure.rest) - len(structure.edges) + len(structure.faces) == 0
    )
    assert structure.node_share.sum() == pytest.approx(2 * np.pi * 0.06 * 0.25, rel=0.03)
    assert lengths.min() > 0.5 * np.median(lengths) and lengths.max() < 2 * np.median(lengths)


def test_a_cloud_of_a_sheet_is_a_cloth(tmp_path):
    structure = GivenShape.read(saved(tmp_path / "sheet.xyz", sheet(0))).structure(None, 60)
    assert structure.kind == "cloth" and structure.node_share.sum() == pytest.approx(0.06, rel=0.1)


def test_markers_on_a_hanging_cloth_are_mapped_to_its_mesh(tmp_path):
    grid = scenes.cloth(7, 5, 0.05)
    hanging = grid | {"points": grid["points"][:, [0, 2, 1]]}
    episode = scenes.simulate(scenes.springs(scenes.at_rest(hanging)), scenes.shaken(hanging, [4, 34], 0.3))
    shape = GivenShape.read(saved(tmp_path / "quad.obj", *QUAD))
    model = Springs.create([episode], ModelSettings(shape=shape, max_nodes=60))
    assert len(model.structure.rest) == 60
    errors = np.linalg.norm(pliant.Twin(model).predict(episode).points - episode.points, axis=-1)
    assert errors[2].max() < 0.003 and errors.mean() < 0.015


def test_softbody_fills_the_shape(tmp_path):
    shape = GivenShape.read(saved(tmp_path / "toy.ply", *toys.closed_surface()))
    model = SoftBody.create([lying(toy_scans()[0].points[0])], ModelSettings(shape=shape))
    assert toys.distance(model.binding.assembly.rest).max() < 0.015


def test_the_twin_needs_the_file_no_longer(tmp_path):
    path = saved_box(tmp_path / "box.stl")
    episodes = [lying(placed(box(seed, count=600), seed), frames=8) for seed in range(2)]
    try:
        twin = pliant.fit(episodes, model="springs", shape=path, max_nodes=40, steps=1)
    except pliant.FitFailed as failure:  # nothing beats standing still
        twin = failure.twin
    assert twin.settings["shape"] == GivenShape.read(path).digest()
    twin.save(tmp_path / "box.twin")
    path.unlink()
    loaded = pliant.load(tmp_path / "box.twin")
    assert loaded.model.structure.node_share.sum() == pytest.approx(SIDES.prod(), rel=0.08)
    assert np.abs(loaded.predict(episodes[0]).points - episodes[0].points).mean() < 0.005


@pytest.mark.parametrize(
    ("sides", "scale", "remedy"),
    [
        ([0.2, 0.28, 0.07], 1000, r"box.obj: .* millimetres. Scale it by 0.001"),
        ([0.2, 0.28, 0.07], 0.2, "that object alone, in metres"),
        ([0.2, 0.28, 0.07], 1, "does not match the recording: .* leave out `shape`"),
    ],
)
def test_other_units_and_other_objects_are_refused(tmp_path, sides, scale, remedy):
    settings = ModelSettings(
        shape=GivenShape.read(saved_box(tmp_path / "box.obj", sides, scale)), max_nodes=80
    )
    with pytest.raises(InputError, match=remedy):
        Springs.create([lying(toy_scans()[0].points[0])], settings)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("few.xyz", "0 0 0\n1 0 0\n0 1 0\n", "A cloud needs 50"),
        ("line.obj", "v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n", "no area"),
        ("noise.glb", "not a mesh", "cannot be read"),
        ("model.step", "", "ends in one of"),
    ],
)
def test_an_unusable_file_is_refused(tmp_path, name, content, reason):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}: .*{reason}"):
        pliant.fit([lying(box(0))], shape=tmp_path / name)


@pytest.mark.parametrize("model", ["particle-grid", "splat-graph"])
def test_a_model_with_no_mesh_refuses_it(tmp_path, model):
    with pytest.raises(InputError, match=r"has no `shape`\. It is a setting of: springs, residual, softbody"):
        pliant.fit([lying(box(0))], model=model, shape=saved_box(tmp_path / "box.obj"))

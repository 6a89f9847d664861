import base64
import json
import struct

import numpy as np
import pytest
import torch
from pxr import Usd, UsdGeom
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import pliant
from pliant.export import write_gltf, write_splats, write_usd
from pliant.models import ModelSettings, ParticleGrid
from tests.scenes import DRIVEN, SHAPES, shaken, springs

NAME = 'a "b" </c> @d@\n'


@pytest.fixture(params=["rope", "cloth", "solid", "points"])
def scene(request):
    kind = request.param.replace("points", "cloth")
    episode = shaken(SHAPES[kind](), DRIVEN[kind], 0.2)
    model = ParticleGrid.create([episode], ModelSettings()) if request.param == "points" else springs(episode)
    return request.param, pliant.Twin(model.eval()), episode


def assert_shows(vertices, faces, scene):
    """The last frame."""
    kind, twin, episode = scene
    points = twin.predict(episode).points
    assert np.abs(points[-1] - points[0]).max() > 0.01
    assert KDTree(points[-1]).query(vertices)[0].max() < (0.008 if kind in ("rope", "points") else 1e-5)
    if kind in ("solid", "points"):
        assert np.linalg.det(vertices[faces] - vertices.mean(0)).sum() > 0
    sides = faces[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)
    if kind == "solid":
        assert sorted(sides.tolist()) == sorted(sides[:, ::-1].tolist())
    else:
        assert len(np.unique(sides, axis=0)) == len(sides)


@pytest.mark.parametrize("suffix", [".usda", ".usdc"])
def test_usd(tmp_path, scene, suffix):
    frames = write_usd(path := tmp_path / f"é{suffix}", *scene[1:], name=NAME)
    stage = Usd.Stage.Open(str(path))
    mesh, end = UsdGeom.Mesh(stage.GetPrimAtPath("/World/Object")), stage.GetEndTimeCode()
    assert (UsdGeom.GetStageUpAxis(stage), UsdGeom.GetStageMetersPerUnit(stage)) == ("Z", 1)
    assert mesh.GetPointsAttr().GetNumTimeSamples() == frames == scene[2].frame_count
    assert end / stage.GetTimeCodesPerSecond() == pytest.approx(scene[2].duration)
    assert mesh.GetPrim().GetDocumentation() == NAME.replace("\n", "?")
    assert_shows(
        np.array(mesh.GetPointsAttr().Get(end)),
        np.reshape(mesh.GetFaceVertexIndicesAttr().Get(), (-1, 3)),
        scene,
    )


def read_gltf(path):
    content = path.read_bytes()
    if path.suffix == ".gltf":
        document = json.loads(content)
        return document, base64.b64decode(document["buffers"][0]["uri"].partition(",")[2])
    magic, version, total, length = struct.unpack("<4sIII", content[:16])
    assert (magic, version, total, length % 4) == (b"glTF", 2, len(content), 0)
    return json.loads(content[20 : 20 + length]), content[28 + length :]


@pytest.mark.parametrize("suffix", [".glb", ".gltf"])
def test_gltf_when_skinned_as_its_specification_says(tmp_path, scene, suffix):
    write_gltf(path := tmp_path / f"a{suffix}", *scene[1:], name=NAME)
    document, content = read_gltf(path)

    def array(index):
        accessor = document["accessors"][index]
        view, dtype = document["bufferViews"][accessor["bufferView"]], {5123: "<u2", 5125: "<u4", 5126: "<f4"}
        own = content[view["byteOffset"] :][: view["byteLength"]]
        return np.frombuffer(own, dtype[accessor["componentType"]]).reshape(accessor["count"], -1)

    nodes, (animation,), (skin,) = document["nodes"], document["animations"], document["skins"]
    for channel in animation["channels"]:
        sampler, target = animation["samplers"][channel["sampler"]], channel["target"]
        nodes[target["node"]][target["path"]] = array(sampler["output"])[-1].tolist()
    poses = np.tile(np.eye(4), (len(nodes), 1, 1))
    poses[1:, :3, :3] = Rotation.from_quat([each["rotation"] for each in nodes[1:]]).as_matrix()
    poses[2:, :3, 3] = [each["translation"] for each in nodes[2:]]
    moves = poses[1] @ poses[skin["joints"]] @ array(skin["inverseBindMatrices"]).reshape(-1, 4, 4).mT
    (primitive,) = document["meshes"][0]["primitives"]
    bound, joints = (array(primitive["attributes"][key]) for key in ("POSITION", "JOINTS_0"))
    x, y, z, _ = np.einsum(
        "vij,vj->iv", moves[joints[:, 0]], np.pad(bound, ((0, 0), (0, 1)), constant_values=1)
    )
    assert_shows(np.column_stack([x, -z, y]), array(primitive["indices"]).reshape(-1, 3), scene)
    assert array(sampler["input"])[-1] == pytest.approx(scene[2].duration)
    assert nodes[0]["name"] == NAME.replace("\n", "?")


def test_splats_move_from_file_to_file(tmp_path, run):
    episode = shaken(SHAPES["cloth"](), DRIVEN["cloth"], 0.1)
    twin, centres = pliant.Twin(springs(episode)), torch.tensor(episode.points[0], dtype=torch.float32)
    with pytest.raises(pliant.InputError, match="no splats"):
        write_splats(tmp_path / "out", twin, episode)
    parts = (
        torch.full((16, 3), 0.01),
        torch.eye(1, 4).repeat(16, 1),
        torch.full((16,), 0.9),
        torch.zeros(16, 1, 3),
    )
    twin.add_looks(pliant.Splats.from_axes(centres, *parts), episode)
    twin.save(tmp_path / "a.twin")
    episode.save(tmp_path / "a.npz")
    command = "export", f"{tmp_path}/a.twin", f"{tmp_path}/a.npz", "-o", f"{tmp_path}/out"
    assert run(*command)[0] == 0
    paths = sorted((tmp_path / "out").glob("*.ply"))
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out/times.txt"), episode.time)
    assert len(paths) == episode.frame_count
    np.testing.assert_allclose(
        pliant.load_splats(paths[-1]).centres[:16], twin.predict(episode).points[-1], atol=1e-3
    )
    status, _, error = run(*command)
    assert status == 2 and "not empty" in error

"""MuJoCo's cloths and solids carry the colours of the twin's splats."""

from types import SimpleNamespace

import cv2
import mujoco
import numpy as np
import pytest
from scipy.spatial import Delaunay

from pliant.export.mujoco import mjcf, texture
from pliant.export.mujoco.scene import Flex, MujocoScene


@pytest.mark.parametrize("dimensions", [2, 3], ids=["cloth", "solid"])
def test_each_vertex_shows_the_colour_at_its_place(tmp_path, monkeypatch, dimensions):
    places = np.random.default_rng(0).uniform(0, 0.2, (20, dimensions))
    nodes = np.pad(places, ((0, 0), (0, 3 - dimensions)))
    flex = Flex(Delaunay(places).simplices, {"damping": 0.01}, self_collides=False)
    scene = MujocoScene(
        rest=nodes,
        masses=np.full(20, 0.01),
        flexes=[flex],
        radius=0.001,
        drag=np.zeros((20, 2)),
        gravity=np.zeros(3),
        friction=0.5,
        ground=None,
        driven=np.empty(0, int),
        gripper_radii=np.empty(0),
        obstacles=(np.empty((0, 4, 3)), np.empty((0, 4))),
        lost=[],
    )
    # Red grows with x, and green with y.
    monkeypatch.setattr(texture, "colors_at", lambda _, points: points * [5, 5, 0])
    looks = SimpleNamespace(pose=nodes, splats=None)
    text, image = texture.textured(mjcf.to_text(mjcf.build_model(scene, "a")), flex, looks, "a.png")
    cv2.imwrite(str(tmp_path / "a.png"), image[..., ::-1])
    (tmp_path / "a.xml").write_text(text)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "a.xml"))
    columns, rows = (len(image) * model.flex_texcoord[model.flex_elemtexcoord]).astype(int).T
    expected = nodes[mjcf.flex_vertices(flex)][model.flex_elem] * [5, 5, 0]
    assert np.abs(image[rows, columns] / 255 - expected).max() < 0.05

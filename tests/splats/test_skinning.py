import numpy as np
import pytest
import torch
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

from pliant.splats.gaussians import Splats
from pliant.splats.harmonics import shade
from pliant.splats.skinning import Skinning
from tests.gaussians import random_axes
from tests.scenes import arc, block, chain, cloth

LINE = np.outer(np.linspace(0, 0.8, 9), [1, 0, 0])
SHEET, BLOCK = cloth(5, 5, 0.05), block()["points"] + np.random.default_rng(0).normal(0, 0.005, (27, 3))
MESHES = {
    "rope": (chain(9), arc()["points"]),
    "cloth": (SHEET["faces"], SHEET["points"]),
    "solid": (Delaunay(BLOCK).simplices, BLOCK),
}


def at(centres, degree=0):
    return Splats.from_axes(
        torch.tensor(centres), *(each.detach() for each in random_axes(len(centres), degree)[1:])
    )


def around(points, degree=0):
    return at(points.repeat(5, 0) + np.random.default_rng(1).normal(0, 0.01, (5 * len(points), 3)), degree)


@pytest.mark.parametrize("kind", MESHES)
def test_a_rigid_motion_is_reproduced(kind):
    (cells, rest), turn = MESHES[kind], Rotation.from_rotvec([1.9, -1.2, 0.7]).as_matrix()
    splats, eye = around(rest, 3), np.array([1.0, 2, 3])
    moved = Skinning(splats, cells, rest)(rest @ turn.T + 0.3)
    np.testing.assert_allclose(moved.centres, splats.centres.numpy() @ turn.T + 0.3, atol=1e-8)
    np.testing.assert_allclose(moved.covariances, turn @ splats.covariances.numpy() @ turn.T, atol=1e-9)
    before = shade(splats.harmonics, splats.centres - torch.tensor(eye))
    np.testing.assert_allclose(
        shade(moved.harmonics, moved.centres - torch.tensor(turn @ eye + 0.3)), before, atol=1e-5
    )


def test_a_straight_rope_that_bends_back_keeps_its_girth_and_its_top():
    angles = np.linspace(0, 1.2 * np.pi, 9)
    bent = 0.22 * np.column_stack([np.sin(angles), 1 - np.cos(angles), 0 * angles])
    middles = (LINE[1:] + LINE[:-1]) / 2
    top, side = (
        Skinning(at(middles + offset), chain(9), LINE)(bent).centres.numpy()
        for offset in 0.01 * np.eye(3)[:0:-1]
    )
    np.testing.assert_allclose(top, (bent[1:] + bent[:-1]) / 2 + [0, 0, 0.01], atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(side - (bent[1:] + bent[:-1]) / 2, axis=1), 0.01, rtol=0.07)


def test_a_rope_that_curves_the_other_way_has_not_rolled_over():
    rest, pose = (LINE + np.outer(np.sin(4 * LINE[:, 0]), [0, depth, 0]) for depth in (0.1, -0.12))
    moved = Skinning(at(rest + np.array([0, 0, 0.01])), chain(9), rest)(pose)
    np.testing.assert_allclose(moved.centres[:, 2], 0.01, atol=1e-5)


def test_gaussians_stretch_with_a_solid():
    (cells, rest), stretch = MESHES["solid"], np.array([[1.5, 0.2, 0], [0, 0.8, 0], [0, 0, 1]])
    splats = at(rest.mean(0) + np.random.default_rng(0).uniform(-0.03, 0.03, (20, 3)))
    moved = Skinning(splats, cells, rest)(rest @ stretch.T)
    np.testing.assert_allclose(moved.centres, splats.centres.numpy() @ stretch.T, atol=1e-4)
    np.testing.assert_allclose(moved.covariances, stretch @ splats.covariances.numpy() @ stretch.T, atol=5e-5)


def test_layers_that_touch_at_rest_come_apart():
    sheet = cloth(12, 4, 0.03)
    flat, faces = sheet["points"] - sheet["points"].min(0), sheet["faces"]
    axis = np.ptp(flat, axis=0).argmax()
    folded, is_over = flat.copy(), flat[:, axis] > 0.165
    folded[is_over, axis], folded[is_over, 2] = 0.34 - flat[is_over, axis], 0.004
    shares = np.random.default_rng(0).dirichlet(np.ones(3), len(faces))[:, None]
    moved = Skinning(at((shares @ folded[faces])[:, 0]), faces, folded)(flat)
    np.testing.assert_allclose(moved.centres, (shares @ flat[faces])[:, 0], atol=1e-6)


def test_a_straight_rope_that_is_tipped_over_and_then_hangs_does_not_spin():
    splats, angles = around(LINE), np.r_[np.linspace(0, 3, 9), np.full(8, np.pi / 2)]
    turns = Rotation.from_rotvec(np.outer(angles, [0, 1, 0])).as_matrix()
    path, skinning = LINE @ turns.mT, Skinning(splats, chain(9), LINE)
    path[9:] += np.random.default_rng(0).normal(0, 3e-4, path[9:].shape)
    for frame, (pose, own) in enumerate(zip(path, skinning.rolling(path), strict=True)):
        expected = splats.centres.numpy() @ turns[frame].T
        np.testing.assert_allclose(skinning(pose, own).centres, expected, atol=1e-6 if frame < 9 else 2e-3)


def test_a_rigid_motion_of_a_curved_rope_is_reproduced_along_a_path():
    (cells, rest), turn = MESHES["rope"], Rotation.from_rotvec([1.9, -1.2, 0.7]).as_matrix()
    splats, path = around(rest), np.array([rest, rest @ turn.T])
    skinning = Skinning(splats, cells, rest)
    moved = skinning(path[1], skinning.rolling(path)[1])
    np.testing.assert_allclose(moved.centres, splats.centres.numpy() @ turn.T, atol=1e-8)

"""The paths that draw a task's images quickly agree with the general ones."""

import numpy as np
import pytest
import torch
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

from pliant.geometry.measures import nearest_rotations
from pliant.kernels import triangles
from pliant.splats.drawing import SplatRenderer
from pliant.splats.gaussians import Splats
from pliant.splats.meshes import pinhole_z_buffer, z_buffer
from pliant.splats.rasteriser import picture_of, rasterise
from pliant.splats.skinning import Skinning
from tests.gaussians import CAMERA, random_axes
from tests.scenes import chain

VIEW = CAMERA.K @ np.linalg.inv(CAMERA.pose)[:3]


def random_splats(degree=0, dtype=torch.float64):
    return Splats.from_axes(*(each.detach() for each in random_axes(60, degree, dtype)))


def random_sheet(rng):
    rest = rng.uniform(-0.25, 0.25, (30, 3)) * [1, 1, 0.1]
    return Delaunay(rest[:, :2]).simplices, rest


@pytest.mark.parametrize(("degree", "dtype"), [(0, torch.float32), (2, torch.float64)])
def test_skinned_gaussians_are_drawn_as_by_the_differentiable_rasteriser(degree, dtype):
    rng = np.random.default_rng(0)
    faces, rest = random_sheet(rng)
    pose = Rotation.from_rotvec([0.3, -0.5, 1]).apply(rest) + rng.normal(0, 0.005, rest.shape)
    skinning = Skinning(random_splats(degree, dtype), faces, rest)
    planes = SplatRenderer(skinning).planes(skinning.deformed(pose), VIEW, CAMERA.pose[:3, 3], CAMERA.size)
    expected = rasterise(skinning(pose), CAMERA)
    assert expected.alpha.mean() > 0.1
    for own, other in zip(picture_of(torch.from_numpy(planes)), expected, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-4)


def test_a_cell_s_rotation_is_that_of_the_svd():
    rng = np.random.default_rng(1)
    faces, rest = random_sheet(rng)
    pose = Rotation.from_rotvec([2, 1, -1]).apply(rest) + rng.normal(0, 0.002, rest.shape)
    now, before = (each[faces[:, 1:]] - each[faces[:, :1]] for each in (pose, rest))
    rotations = Skinning(random_splats(), faces, rest).deformed(pose).rotations
    # The prior on roll turns a sliver a little.
    assert np.median(np.abs(rotations - nearest_rotations(now.mT @ before)).max((1, 2))) < 1e-3


@pytest.mark.parametrize("scale", [0.0, -1.0])
def test_cells_with_no_nearest_rotation_still_get_a_rotation(scale):
    rest = np.outer([0, 0.1, 0.2], [0, 0, 1])
    pose = np.array([rest[0], rest[1], rest[1] + scale * rest[1]])
    rotations = Skinning(random_splats(), chain(3), rest).deformed(pose).rotations
    np.testing.assert_allclose(rotations @ rotations.mT, [np.eye(3)] * 2, atol=1e-6)
    np.testing.assert_allclose(np.linalg.det(rotations), 1, atol=1e-6)


def test_the_z_buffers_agree_on_triangles_of_every_size():
    rng = np.random.default_rng(2)
    sizes = np.geomspace(0.003, 0.3, 300)[:, None, None]
    vertices = (rng.uniform(-0.4, 0.4, (300, 1, 3)) + sizes * rng.normal(size=(300, 3, 3))).reshape(-1, 3)
    vertices[-1], vertices[-4] = np.nan, CAMERA.pose[:3, 3] - CAMERA.pose[:3, 2]
    faces, shape = np.arange(900).reshape(-1, 3), CAMERA.size[::-1]
    depth, face = np.full(shape, np.inf, np.float32), np.full(shape, -1, np.int32)
    weights = np.empty((*shape, 3), np.float32)
    triangles.rasterise(*map(np.ascontiguousarray, CAMERA.project(vertices)), faces, depth, face, weights)
    assert len(np.unique(face)) > 30 and face.min() == -1
    for own in z_buffer(CAMERA, vertices, faces), pinhole_z_buffer(VIEW, CAMERA.size, vertices, faces):
        np.testing.assert_array_equal(own[0], face)
        np.testing.assert_allclose(own[1], depth, rtol=1e-5)


def test_a_mesh_has_no_cracks_where_its_edges_cross_pixels():
    pixels = np.mgrid[-7:78:7, -6:52:3].reshape(2, -1).T.astype(float)
    vertices = CAMERA.lift(pixels, np.random.default_rng(3).uniform(0.5, 1, len(pixels)))
    assert z_buffer(CAMERA, vertices, Delaunay(pixels).simplices)[0].min() >= 0

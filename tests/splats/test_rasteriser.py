import dataclasses

import numpy as np
import pytest
import torch
from scipy.special import sph_harm_y

import pliant
from pliant import InputError
from pliant.splats import harmonics, on_cpu, rasteriser
from pliant.splats.gaussians import Splats
from pliant.splats.rasteriser import rasterise
from tests.gaussians import CAMERA, random_axes


def reference(splats, camera):
    """Every Gaussian at every pixel, with the projection's slope from autograd."""
    world_from_camera, intrinsics = torch.tensor(camera.pose), torch.tensor(camera.K)
    size = torch.tensor(camera.size, dtype=torch.float64)
    turn, origin = world_from_camera[:3, :3], world_from_camera[:3, 3]
    pixels = torch.stack(torch.meshgrid(*map(torch.arange, camera.size), indexing="xy"), -1)
    local, colors = (
        (splats.centres - origin) @ turn,
        harmonics.shade(splats.harmonics, splats.centres - origin),
    )

    def project(point):
        return (intrinsics @ point)[:2] / point[2]

    light, total = torch.ones(pixels.shape[:2], dtype=torch.float64), 0
    for index in local[:, 2].argsort():
        if (depth := local[index, 2]) <= 0.01:
            continue
        centre = project(local[index])
        held = torch.cat([centre.clamp(-0.15 * size, 1.15 * size), torch.ones(1)])
        slope = torch.func.jacrev(project)(depth * intrinsics.inverse() @ held) @ turn.T
        spread = slope @ splats.covariances[index] @ slope.T + 0.3 * torch.eye(2, dtype=torch.float64)
        square = (((pixels - centre) @ spread.inverse()) * (pixels - centre)).sum(-1)
        alpha = (splats.opacities[index] * (-square / 2).exp()).clamp(max=0.99)
        weight = light * alpha * (alpha > 1 / 255) * (light > 1e-4)
        total = total + weight[..., None] * torch.cat([colors[index], depth[None], torch.ones(1)])
        light = light - weight
    return rasteriser.picture_of(total.permute(2, 0, 1))


def worth(picture):
    generator = torch.Generator().manual_seed(1)
    parts = picture.color, picture.depth * picture.alpha, picture.alpha
    return sum((each * torch.randn(each.shape, generator=generator)).sum() for each in parts)


@pytest.mark.parametrize(("dtype", "degree"), [(torch.float64, 3), (torch.float32, 0)])
def test_pictures_and_gradients_are_those_of_plain_pytorch(dtype, degree):
    exact = random_axes(60, degree)
    with torch.no_grad():
        # One is behind the camera, one far to the side and wide, and one opaque.
        exact[0][:2] = torch.tensor(np.array([[0, 0, -1, 1], [0.9, 0, 0.8, 1]]) @ CAMERA.pose[:3].T)
        exact[1][1:3], exact[3][2] = 0.2, 1
    own = [each.detach().to(dtype).requires_grad_() for each in exact]
    found, expected = rasterise(Splats.from_axes(*own), CAMERA), reference(Splats.from_axes(*exact), CAMERA)
    assert expected.alpha.max() > 0.99
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.detach(), theirs.detach(), atol=1e-4)
    gradients = torch.autograd.grad(worth(found), own), torch.autograd.grad(worth(expected), exact)
    for ours, theirs in zip(*gradients, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * theirs.abs().max())


def test_gradients_by_covariances_agree_with_finite_differences():
    parts = [each.detach().requires_grad_() for each in vars(Splats.from_axes(*random_axes(5, 1))).values()]
    assert torch.autograd.gradcheck(
        lambda *own: worth(rasterise(Splats(*own), CAMERA)), parts, eps=1e-9, atol=1e-3, rtol=2e-3
    )


def test_a_tile_that_has_gone_dark_skips_only_what_is_hidden():
    centres, scales, rotations, opacities, colors = random_axes(300, 0)
    splats = Splats.from_axes(centres, scales + 0.5, rotations, opacities, colors)
    camera = CAMERA.cropped(slice(10, 20), slice(20, 30))
    found, expected = rasterise(splats, camera), reference(splats, camera)
    np.testing.assert_allclose(found.color.detach(), expected.color.detach(), atol=1e-4)
    ours, theirs = (torch.autograd.grad(worth(each), opacities)[0] for each in (found, expected))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert (ours == 0).sum() > 200


def test_threads_change_no_bit(monkeypatch):
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(on_cpu, "thread_count", lambda threads=threads: threads)
        own = random_axes(1500, 0, torch.float32)
        picture = rasterise(Splats.from_axes(*own), CAMERA)
        results.append([picture.color, *torch.autograd.grad(worth(picture), own)])
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("lens", [None, np.array([-0.3, 0.1, 0.01, 0.0])])
def test_a_gaussian_lands_where_the_camera_projects_it(lens):
    camera, pixel = dataclasses.replace(CAMERA, distortion=lens), np.array([61.3, 8.6])
    centre = torch.tensor(camera.lift(pixel, np.array(0.7)))[None]
    ball = Splats(centre, 1e-4 * torch.eye(3).double()[None], centre.new_ones(1), centre.new_ones(1, 1, 3))
    picture = rasterise(ball, camera)
    mean = (np.indices(picture.alpha.shape) * picture.alpha.numpy()).sum((1, 2)) / picture.alpha.sum().item()
    np.testing.assert_allclose(mean[::-1], pixel, atol=0.1)
    assert picture.depth[9, 61] == pytest.approx(0.7)


def test_no_gaussians_and_broken_ones_draw_nothing():
    splats = Splats.from_axes(*(each.detach() for each in random_axes(4, 0, torch.float32)))
    splats.centres[0], splats.centres[1], splats.covariances[2], splats.opacities[3] = (
        np.nan,
        np.inf,
        np.inf,
        np.nan,
    )
    for each in (splats, splats.select(torch.zeros(4, dtype=torch.bool))):
        assert not rasterise(each, CAMERA).image().any()


def test_too_much_overdraw_and_wrong_shapes_are_refused(monkeypatch):
    parts = random_axes(50, 0)
    monkeypatch.setattr(on_cpu, "MAX_PAIRS", 10)
    with pytest.raises(InputError, match="past the limit of 10"):
        rasterise(Splats.from_axes(*parts), CAMERA)
    with pytest.raises(InputError, match=r"`opacities` is torch.float64 of shape \(49,\)"):
        Splats.from_axes(*parts[:3], parts[3][1:], parts[4])


def test_the_basis_is_scipys_real_harmonics():
    polar, around = np.random.default_rng(0).uniform(0, np.pi, (2, 20)) * [[1], [2]]
    directions = np.column_stack(
        [np.sin(polar) * np.cos(around), np.sin(polar) * np.sin(around), np.cos(polar)]
    )
    expected = [
        (np.imag if order < 0 else np.real)(sph_harm_y(degree, abs(order), polar, around))
        * 2 ** (0.5 * bool(order))
        for degree in range(4)
        for order in range(-degree, degree + 1)
    ]
    np.testing.assert_allclose(harmonics.basis(torch.tensor(directions), 16).T, expected, atol=1e-12)


def test_a_gaussian_whose_colour_is_not_finite_is_left_out():
    splats = Splats.from_axes(*(each.detach() for each in random_axes(5, 0)))
    splats.harmonics[0, 0, 1] = torch.nan
    expected = rasterise(splats.select(torch.arange(1, 5)), CAMERA)
    assert torch.equal(rasterise(splats, CAMERA).color, expected.color)


@pytest.mark.parametrize(
    "change",
    [
        {"K": np.eye(4)},
        {"K": None},
        {"size": (3.5, 2)},
        {"distortion": [1, 2, 3]},
        {"world_from_camera": "up"},
    ],
)
def test_a_camera_takes_lists_and_refuses_what_is_no_camera(change):
    good = {"name": "a", "size": [32.0, 24], "K": torch.eye(3), "world_from_camera": np.eye(4).tolist()}
    assert rasterise(Splats.from_axes(*random_axes(5, 0)), pliant.Camera(**good)).alpha.shape == (24, 32)
    with pytest.raises(pliant.InputError, match=f"`{next(iter(change))}` is"):
        pliant.Camera(**good | change)

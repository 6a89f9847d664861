"""Cloth that hardly stretches, folds in any direction, and drapes alike on any mesh; and plasticity."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.spatial import Delaunay

import pliant
from pliant.fitting.recipes.springs import SpringsRecipe
from pliant.geometry.measures import edge_lengths
from pliant.models import ModelSettings
from tests.scenes import G, at_rest, block, cloth, simulate, springs, start_and_actions


def clamped_plate(rows, jitter=0.0):
    """0.3 m long and wide, beyond two rows of driven nodes. With `jitter`, its mesh is irregular."""
    spacing = 0.3 / (rows - 2)
    shape = cloth(rows, rows, spacing)
    if jitter:
        inner = shape["points"].reshape(rows, rows, 3)[2:-1, 1:-1, :2]
        inner += jitter * spacing * np.random.default_rng(0).uniform(-1, 1, inner.shape)
        shape["faces"] = Delaunay(shape["points"][:, :2]).simplices
    return at_rest(shape, seconds=1.0, driven=np.arange(2 * rows))


def tip(episode, **constants):
    points = simulate(springs(episode, **constants).double(), episode).points
    return points[-1, -round(episode.point_count**0.5) :].mean(0)


@pytest.mark.parametrize(("rows", "jitter"), [(8, 0), (14, 0), (8, 0.3)])
def test_a_plate_sags_as_in_theory_on_any_mesh(rows, jitter):
    bend = 1.5
    sag = -tip(clamped_plate(rows, jitter), bend=bend, bend_viscosity=1e-5, stretch=2e4, drag=30.0)[2]
    assert sag == pytest.approx(G * 0.3**4 / (8 * bend), rel=0.06)


def test_the_drape_over_an_edge_is_the_same_at_two_resolutions():
    """A bending length of a third of the overhang."""
    coarse, fine = (clamped_plate(rows) for rows in (8, 18))
    ends = [
        tip(each, bend=G * 0.1**3, stretch=2e3, drag=10.0) - each.points[0, 2 * rows - 1]
        for each, rows in ((coarse, 8), (fine, 18))
    ]
    assert ends[1][2] < -0.2
    np.testing.assert_allclose(ends[0][[0, 2]], ends[1][[0, 2]], rtol=0.1)


def hung_over_a_diagonal(rows, along_edges, **constants):
    """The width of a limp square that hangs from one of its diagonals, and its largest strain."""
    shape, index = cloth(rows, rows, 0.3 / (rows - 1)), np.arange(rows)
    episode = at_rest(
        shape, seconds=1.5, rate=50, driven=index * rows + (index[::-1] if along_edges else index)
    )
    model = springs(episode, bend=1e-5, stretch=3000.0, stretch_viscosity=0.1, drag=8.0, **constants)
    last = simulate(model, episode).points[-1]
    edges = model.structure.edges
    strain = edge_lengths(last, edges) / edge_lengths(shape["points"], edges) - 1
    return (
        np.ptp(last @ [0.5**0.5, 0.5**0.5 * (1 if along_edges else -1), 0]),
        -last[:, 2].min(),
        strain.max(),
    )


@pytest.mark.parametrize("rows", [10, 32])
def test_a_cloth_folds_across_its_edges_and_hardly_stretches(rows):
    _, along, _ = hung_over_a_diagonal(rows, True)
    width, across, strain = hung_over_a_diagonal(rows, False)
    assert strain < 0.01 and width < 0.1
    assert across == pytest.approx(along, rel=0.1)


def test_a_cloth_with_no_slack_locks():
    assert hung_over_a_diagonal(10, False, slack=1e-9)[1] < 0.9 * hung_over_a_diagonal(10, False)[1]


def released(model, episode):
    """The last positions after `episode`, and after a further second with nothing driven."""
    state, actions = start_and_actions(model, episode, episode.frame_count - 2)
    free = dataclasses.replace(actions, driven=(), driven_position=actions.driven_position[:, :, :0])
    with torch.no_grad():
        state = model.advance(state, actions)[1]
        return state.positions[0].numpy(), model.advance(state, free)[1].positions[0].numpy()


@pytest.mark.parametrize("strain", [0.04, -0.2, 0.2])
def test_a_solid_keeps_the_strain_past_its_yield_point(strain):
    """Scaled evenly, every edge has the same strain. It then springs back by the yield strain."""
    episode = at_rest(block(), seconds=1.0, driven=np.arange(27))
    episode = episode.with_points(
        episode.points * (1 + strain * np.clip(episode.time - 0.1, 0, 0.5) * 2)[:, None, None]
    )
    model = springs(
        at_rest(block()), gravity=(0, 0, 0), stretch=200.0, bulk=1e-9, drag=10.0, yield_strain=0.05
    )
    scale = np.ptp(released(model, episode)[1], axis=0) / 0.12
    np.testing.assert_allclose(scale, np.clip(1, 0.95 * (1 + strain), 1.05 * (1 + strain)), rtol=2e-3)


def squeezed(seconds, **constants):
    """The mean force in N per kg with which a block resists being flattened by a third in that time."""
    episode = at_rest(block(), seconds=seconds, rate=30, driven=np.arange(27), mass=1.0)
    top = episode.points[0, :, 2] > episode.points[0, :, 2].max() - 1e-3
    scales = np.column_stack([np.ones((episode.frame_count, 2)), 1 - episode.time / seconds / 3])
    episode = episode.with_points(episode.points * scales[:, None])
    episode = dataclasses.replace(episode, driven=np.flatnonzero(top | top[::-1]))
    model = springs(
        at_rest(block(), mass=1.0), gravity=(0, 0, 0), bulk=1e-9, stretch_viscosity=1e-3, **constants
    )
    return np.abs(simulate(model, episode).clamp_wrench[3:, :, 2]).mean()


def test_the_yield_force_does_not_depend_on_the_speed():
    fast, slow = (squeezed(seconds, stretch=2000.0, yield_strain=0.01) for seconds in (0.3, 3.0))
    assert fast == pytest.approx(slow, rel=0.2)


def test_a_fit_finds_the_yield_strain_and_the_shape_without_dents():
    def pressed(x):
        episode = at_rest(block(), seconds=1.2, rate=30, ground=-0.001)
        middle, top = episode.points[0].mean(0), episode.points[0, :, 2].max()
        height = top + np.interp(episode.time, [0.1, 0.3, 0.5], [0.045, 0.01, 0.06])
        path = np.column_stack([np.full((episode.frame_count, 2), np.add(middle[:2], [x, 0])), height])
        episode = dataclasses.replace(
            episode,
            gripper_radius=[0.04],
            gripper_position=path[:, None],
            gripper_closed=np.zeros((len(path), 1), bool),
        )
        truth = springs(episode, stretch=150.0, yield_strain=0.05, clearance=0.001)
        return episode.with_points(simulate(truth, episode).points)

    episodes = [pressed(x) for x in (-0.01, 0.0, 0.015)]
    twin = pliant.fit(episodes, model="springs", steps=14)
    (found,) = (each.value for each in twin.material() if each.key == "yield_strain")
    assert 0.025 < found < 0.1
    edges = twin.model.structure.edges
    lengths = edge_lengths(twin.model.structure.rest, edges)
    np.testing.assert_allclose(lengths, edge_lengths(episodes[0].points[0], edges), rtol=0.03)


def test_a_cloth_starts_as_taut_as_it_was_seen():
    episode = at_rest(cloth(), seconds=1.0, ground=0.0)
    noise = np.random.default_rng(0).normal(size=episode.points.shape)
    taut, loose = (
        SpringsRecipe()
        .create([episode.with_points(episode.points + size * noise)], ModelSettings())
        .constants
        for size in (2e-5, 4e-3)
    )
    assert taut.value("stretch") > 5 * loose.value("stretch")
    assert taut.value("slack") < 0.1 * loose.value("slack")


@pytest.mark.parametrize("radius", [0.5, 0.1])
def test_a_sheet_keeps_the_curvature_past_its_yield_point(radius):
    """Rolled onto a cylinder and let go, it springs back by the yield curvature of 4 / m."""
    episode = at_rest(cloth(9, 3, 0.02), seconds=1.0, driven=np.arange(27))
    curvature = (np.clip(episode.time - 0.1, 1e-6, 0.5) * 2 / radius)[:, None]
    x, y, _ = np.moveaxis(episode.points, -1, 0)
    episode = episode.with_points(
        np.stack([np.sin(curvature * x) / curvature, y, (1 - np.cos(curvature * x)) / curvature], -1)
    )
    model = springs(
        at_rest(cloth(9, 3, 0.02)),
        gravity=(0, 0, 0),
        bend=0.05,
        stretch=2000.0,
        drag=30.0,
        yield_angle=4 * 0.02,
    )
    a, b, c = released(model, episode)[1][[7, 13, 19]]
    left = 2 * np.linalg.norm(np.cross(b - a, c - b)) / np.prod(np.linalg.norm([b - a, c - b, c - a], axis=1))
    assert left == pytest.approx(max(1 / radius - 4, 0), abs=0.4)

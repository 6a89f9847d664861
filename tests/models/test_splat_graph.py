import dataclasses
import tracemalloc

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import pliant
from pliant.models import ModelSettings, SplatGraph
from pliant.models.splat_graph.body import ClusteredSplats
from pliant.models.splat_graph.hierarchy import Hierarchy, tangent_weights
from pliant.models.splat_graph.rolling import not_yet_rolling
from tests.twin.test_appearance import painted

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
RNG = np.random.default_rng(0)
ROPE = RNG.uniform([0, -0.004, 0.004], [0.5, 0.004, 0.01], (600, 3))
SHEET = RNG.uniform([0, 0, 0.001], [0.3, 0.24, 0.002], (1200, 3))


def moved(points, start, shift, closed=True, frames=25, **more):
    """One gripper goes from `start` by `shift` in 0.5 s, and stays. Only the first two frames are seen."""
    share = np.sin(np.linspace(0, np.pi / 2, 16)) ** 2
    share = np.r_[0, share, np.ones(frames)][:frames]
    seen = np.full((frames, *points.shape), np.nan)
    seen[:2] = points
    return pliant.Episode(
        time=np.arange(frames) / 30,
        points=seen,
        gripper_position=(np.array(start) + np.outer(share, shift))[:, None],
        gripper_closed=np.broadcast_to(np.reshape(closed, (-1, 1)), (frames, 1)),
        gripper_radius=np.array([0.012]),
        ground=0.0,
        **more,
    )


def twin_of(points):
    """Pretrained, and not fitted."""
    model = SplatGraph.of_splats(painted(points), moved(points, [1, 1, 1], [0, 0, 0]), ModelSettings())
    return pliant.Twin(model.eval())


def as_reconstructed(twin, episode):
    return dataclasses.replace(twin, model=twin.model.with_body(twin.model.body, episode))


@pytest.fixture(scope="module")
def rope():
    return twin_of(ROPE)


def test_clusters_of_many_gaussians_are_even_and_take_little_memory():
    splats = painted(RNG.uniform(0, [0.3, 0.3, 0.002], (30_000, 3)))
    tracemalloc.start()
    hierarchy = Hierarchy.over(splats.centres.double().numpy(), np.ones(len(splats)), "cloth")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    gaps = KDTree(hierarchy.centres).query(hierarchy.centres, [2])[0]
    assert peak < 400 * len(splats) and gaps.max() < 2 * gaps.min() and len(set(hierarchy.parents)) == 12


def test_a_rigid_motion_is_reproduced_and_a_bend_opens_no_seam():
    line = np.linspace([0, 0, 0.01], [0.5, 0, 0.01], 2000)
    body, turn = (
        ClusteredSplats.of("line", painted(line), "rope"),
        Rotation.from_rotvec([0.4, -1, 2]).as_matrix(),
    )
    np.testing.assert_allclose(
        body.posed(torch.tensor(body.control_points @ turn)).centres, line @ turn, atol=2e-5
    )
    stepped = body.control_points + np.outer(np.repeat(body.hierarchy.centres[:, 0] > 0.25, 4), [0, 0.01, 0])
    steps = body.posed(torch.tensor(stepped)).centres.diff(dim=0).norm(dim=1)
    assert steps.max() < 0.001


def test_a_rope_is_lifted_whole_and_falls_when_it_is_let_go(rope):
    episode = moved(ROPE, [0.49, 0, 0.022], [0.1, 0, 0.15], np.arange(45) < 25, frames=45)
    points = as_reconstructed(rope, episode).predict(episode).points
    end, tail = ROPE[:, 0].argmax(), ROPE[:, 0].argmin()
    assert points[24, end, 2] > 0.13 and points[24, tail, 0] > 0.08 and points[-1, :, 2].max() < 0.04
    assert points[..., 2].min() > -0.004


def test_a_pusher_moves_what_it_meets_and_a_far_gripper_nothing(rope):
    pushed, ignored = (
        moved(ROPE, [0.25, -0.03, z], [0, 0.1, 0], closed) for z, closed in ((0.007, False), (0.2, True))
    )
    middle = np.abs(ROPE[:, 0] - 0.25) < 0.005
    assert as_reconstructed(rope, pushed).predict(pushed).points[-1, middle, 1].min() > 0.07
    np.testing.assert_allclose(as_reconstructed(rope, ignored).predict(ignored).points[-1], ROPE, atol=1e-3)


def rope_with_rolling(keep, drive):
    twin = twin_of(ROPE)
    twin.model.dynamics.rolling.gains.bias.data = torch.tensor([keep, drive])
    return twin


def test_a_push_near_one_end_moves_the_other_only_if_the_rope_rolls():
    episode = moved(ROPE, [0.42, -0.03, 0.007], [0, 0.08, 0], closed=False)
    rolled, slid = (
        (as_reconstructed(twin, episode).predict(episode).points[-1] - ROPE)[ROPE[:, 0] < 0.05, 1].mean()
        for twin in (rope_with_rolling(1.0, 3.0), rope_with_rolling(1.0, -20.0))
    )
    assert rolled > 0.025 and abs(slid) < 0.005


@pytest.mark.parametrize(("degrees", "thickness"), [(0, 0.004), (330, 0.004), (200, 0.015)])
def test_the_tangents_of_a_curled_or_thick_rope_all_point_one_way(degrees, thickness):
    rng, headings = np.random.default_rng(1), np.radians(np.linspace(0, degrees, 2000))
    along = np.column_stack([np.cos(headings), np.sin(headings), 0 * headings])
    line = along.cumsum(0) * 0.5 / len(along)
    hierarchy = Hierarchy.over(line + rng.uniform(-thickness, thickness, line.shape), np.ones(2000), "rope")
    tangents = tangent_weights(hierarchy.centres, hierarchy.spacing) @ hierarchy.centres
    true = along[KDTree(line).query(hierarchy.centres)[1]]
    cosines = (tangents * true).sum(1) / np.linalg.norm(tangents, axis=1)
    assert (cosines * np.sign(cosines[0])).min() > 0.7
    assert not_yet_rolling(hierarchy, torch.zeros(())) is not None


def test_a_ring_does_not_roll():
    angles = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
    ring = 0.08 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    assert not_yet_rolling(Hierarchy.over(ring, np.ones(2000), "rope"), torch.zeros(())) is None


def test_a_rope_that_is_held_in_many_places_does_not_rock():
    episode = moved(ROPE, [0, 0, 0.015], [0, 0.05, 0], frames=90)
    places = np.outer(np.linspace(0.02, 0.48, 6), [1, 0, 0])
    episode = dataclasses.replace(
        episode,
        gripper_position=episode.gripper_position + places,
        gripper_closed=episode.gripper_closed.repeat(6, 1),
        gripper_radius=episode.gripper_radius.repeat(6),
    )
    points = as_reconstructed(rope_with_rolling(5.0, 5.0), episode).predict(episode).points
    assert np.ptp(points[-10:], axis=0).max() < 0.002


def test_a_fold_lies_on_the_layer_under_it():
    angles = np.pi * np.sin(np.linspace(0, np.pi / 2, 30))[np.minimum(np.arange(45), 29)] ** 2
    episode = moved(SHEET, [0, 0, 0], [0, 0, 0], np.arange(45) < 32, frames=45)
    path = np.column_stack(
        [0.11 - 0.1 * np.cos(angles), 0.09 - 0.08 * np.cos(angles), 0.016 + 0.1 * np.sin(angles)]
    )
    episode = dataclasses.replace(episode, gripper_position=path[:, None])
    last = as_reconstructed(twin_of(SHEET), episode).predict(episode).points[-1]
    is_over = np.linalg.norm(last - SHEET, axis=1) > 0.15
    assert is_over.sum() > 20 and 0.004 < np.median(last[is_over, 2]) < 0.02


def test_turning_and_moving_the_scene_changes_nothing():
    turn, shift = Rotation.from_rotvec([0, 0, 1.0]), np.array([0.2, -0.1, 0.0])
    twin, episode = twin_of(ROPE), moved(ROPE, [0.3, 0, 0.022], [0.03, 0.08, 0.06], frames=12)
    other = dataclasses.replace(
        episode,
        points=episode.points @ turn.as_matrix().T + shift,
        gripper_position=episode.gripper_position @ turn.as_matrix().T + shift,
        gripper_rotation=np.tile(turn.as_quat(scalar_first=True), (12, 1, 1)),
    )
    body = twin.model.body
    hierarchy = dataclasses.replace(body.hierarchy, centres=turn.apply(body.hierarchy.centres) + shift)
    turned = (
        pliant.Twin(twin.model.with_body(ClusteredSplats(body.splats, hierarchy), other))
        .predict(other)
        .points
    )
    expected = as_reconstructed(twin, episode).predict(episode).points @ turn.as_matrix().T + shift
    np.testing.assert_allclose(turned, expected, atol=3e-4)


def test_the_robots_force_sees_the_opening():
    twin = twin_of(ROPE)
    first, second = (
        as_reconstructed(twin, episode).predict(episode).points[-1]
        for metres in (0.0, 0.06)
        for episode in [
            moved(ROPE, [0.3, 0, 0.022], [0, 0, 0.1], frames=12, gripper_opening=np.full((12, 1), metres))
        ]
    )
    assert np.abs(first - second).max() > 1e-4


def test_gradients_by_the_actions_agree_with_finite_differences():
    twin = twin_of(ROPE)
    twin.model.double()
    episode = dataclasses.replace(moved(ROPE, [0.3, 0, 0.022], [0, 0.05, 0.05], frames=7), ground=None)
    state, _, actions = as_reconstructed(twin, episode).start(episode)

    def mean_after(rise):
        ramp = torch.linspace(0, 1, actions.steps + 1).double()[:, None, None] * torch.tensor([0, 1.0, 1.0])
        own = dataclasses.replace(actions, gripper_position=actions.gripper_position + rise * ramp)
        return twin.model.advance(state, own)[0][0, -1].mean()

    rise = torch.zeros((), dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(mean_after(rise), rise)
    assert float(slope) == pytest.approx(
        float((mean_after(rise + 1e-4) - mean_after(rise - 1e-4)).detach()) / 2e-4, rel=0.15
    )


def test_a_state_can_be_branched_and_advanced_in_parts():
    twin, episode = twin_of(ROPE), moved(ROPE, [0.3, 0, 0.022], [0, 0.05, 0.05], frames=14)
    state, _, actions = as_reconstructed(twin, episode).start(episode)
    whole, _ = twin.model.advance(state, actions)
    _, middle = twin.model.advance(state, actions.between(0, 3))
    rest, _ = twin.model.advance(middle.select([0, 0]), actions.between(3, 6).select([0, 0]))
    np.testing.assert_allclose(rest[1].detach(), whole[0, 3:].detach(), atol=1e-5)


def test_the_stored_gaussians_are_registered_to_an_episodes_own_points(rope, tmp_path):
    angles = np.linspace(0, 1.6, 26)
    markers = np.column_stack([0.31 * np.sin(angles), 0.31 * np.cos(angles), 0.007 + 0 * angles])
    episode = moved(markers, markers[0] + [0, 0, 0.015], [-0.1, 0, 0.1])
    episode.points[:2, 7] = np.nan
    rope.save(tmp_path / "a.twin")
    twin = pliant.load(tmp_path / "a.twin")
    future, animation = twin.predict(episode).points, twin.animate(episode)
    assert np.isnan(future[:, 7]).all() and np.nanmax(np.abs(future[2] - markers)) < 0.004
    np.testing.assert_allclose(future[-1, 0], markers[0] + [-0.1, 0, 0.1], atol=0.01)
    for frame in (0, -1):
        assert KDTree(animation.splats(frame).centres).query(np.delete(future[frame], 7, 0))[0].max() < 0.012
    with pytest.raises(pliant.InputError, match="cannot be matched"):
        twin.predict(moved(SHEET * 3, [0, 0, 0], [0, 0, 0]))


def test_episodes_are_refused_for_the_fit_and_driven_points_for_a_prediction(rope, recordings):
    with pytest.raises(pliant.InputError, match=r"learns from the video.*It suits: springs, residual"):
        pliant.fit(recordings, model="splat-graph")
    with pytest.raises(pliant.InputError, match="knows only grippers"):
        rope.predict(recordings[0])

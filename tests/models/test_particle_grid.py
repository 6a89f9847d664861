"""The grid's transfers, the editing, and what the model promises of any cloud."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pliant
from benchmarks.common import fit_even_if_poor
from pliant.fitting.camera_dropout import in_view
from pliant.fitting.split import Split
from pliant.models import ModelSettings, ParticleGrid
from pliant.models.particle_grid.grid import Grid
from pliant.models.particle_grid.rest import RestLengths
from pliant.models.particle_grid.scales import measure_scales
from pliant.models.particle_grid.tools import Tools
from tests.scans import CAMERAS, box, lying, placed
from tests.scenes import moved, start_and_actions


def test_the_grid_reproduces_a_linear_field_and_keeps_samples_apart():
    places = torch.rand(2, 40, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 6 - 3
    places[1] = places[0] + torch.tensor([1e4, 0, 0]) * (torch.arange(40) >= 20)[:, None]
    grid, slope = Grid(places), torch.arange(6.0).view(3, 2).double()
    torch.testing.assert_close(
        grid.to_particles(grid.nodes @ slope + grid.sample[:, None]),
        places @ slope + torch.arange(2)[:, None, None],
    )
    sums = grid.to_nodes(torch.ones(2, 40, 1).double())[:, 0]
    assert [sums[grid.sample == sample].sum().item() for sample in (0, 1)] == pytest.approx([40, 40])
    assert len(torch.column_stack([grid.sample, grid.nodes]).unique(dim=0)) == len(grid.sample)


def test_the_transfers_have_exact_gradients():
    generator = torch.Generator().manual_seed(0)
    places, values = (
        torch.rand(2, 5, size, dtype=torch.float64, generator=generator).requires_grad_() for size in (3, 2)
    )

    def there_and_back(places, values):
        grid = Grid(3 * places)
        return grid.to_particles(grid.to_nodes(values).square())

    assert torch.autograd.gradcheck(there_and_back, (places, values))


def slid(seed, count=150, size=1.0):
    """A block that a gripper takes by its top and slides along the table, and then leaves."""
    rng = np.random.default_rng(seed)
    cloud = placed(size * box(seed)[:count], rng.uniform(0, 6), [*rng.uniform(-1, 1, 2), 0])
    time = np.arange(46) / 30
    path = np.outer(np.sin(np.clip(time, 0, 1.5) * np.pi / 3) ** 2, placed([0.25, 0, 0], rng.uniform(0, 6)))
    closed = time < 1
    path[~closed, 2] = 0.3 * (time[~closed] - 1)
    moves = path[np.minimum(np.arange(len(time)), closed.sum())] * [1, 1, 0]
    tool = cloud[cloud[:, 2].argmax()] + path
    episode = lying(
        cloud, len(time), gripper_position=tool[:, None], gripper_closed=closed[:, None], name=f"slide{seed}"
    )
    return episode.with_points(cloud + moves[:, None])


@pytest.fixture(scope="module")
def learned():
    episodes = [
        dataclasses.replace(slid(seed, 100 + 10 * seed, 0.8 + 0.1 * seed), mass=1 + seed) for seed in range(5)
    ]
    return pliant.fit(episodes, model="particle-grid", steps=10)


def test_it_learns_a_category_and_predicts_a_new_instance_from_any_view(learned, tmp_path):
    learned.save(tmp_path / "blocks.twin")
    twin, episode = pliant.load(tmp_path / "blocks.twin"), slid(9, 600, 1.05)
    points = episode.points.copy()
    points[:, ~in_view(points[0], CAMERAS[0] / np.linalg.norm(CAMERAS[0]))] = np.nan
    whole, partial = (twin.evaluate(each) for each in (episode, episode.with_points(points)))
    for evaluation in (whole, partial):
        assert evaluation.mean("twin").mde < 0.5 * min(
            evaluation.mean(row).mde for row in ("still", "carried")
        )
    assert whole.mean("twin").mde < 0.8 * unfitted(episode).evaluate(episode).mean("twin").mde
    np.testing.assert_array_equal(twin.predict(episode).points, learned.predict(episode).points)


def test_unseen_points_are_nan_and_change_nothing_and_later_frames_are_not_read(learned):
    episode = slid(9)
    points = np.concatenate([np.full((episode.frame_count, 30, 3), np.nan), episode.points], 1)
    points[2:] = np.nan
    prediction = learned.predict(dataclasses.replace(episode, points=points))
    assert np.isnan(prediction.points[:, :30]).all() and prediction.error_radius[-1].min() > 0
    np.testing.assert_allclose(prediction.points[:, 30:], learned.predict(episode).points, atol=1e-3)


def test_a_cloud_with_no_identities_is_predicted_but_not_learned_from(learned):
    episode, rng = slid(9), np.random.default_rng(0)
    cloud = dataclasses.replace(
        episode, points=[rng.permutation(frame) for frame in episode.points], tracked=False
    )
    evaluation = learned.evaluate(cloud)
    assert evaluation.mean("twin").chamfer < 0.5 * evaluation.mean("still").chamfer
    with pytest.raises(pliant.InputError, match=r"`tracked` is false.*It suits: springs, residual"):
        pliant.fit(cloud, model="particle-grid", steps=1)


def test_moving_and_turning_the_scene_moves_and_turns_the_prediction(learned):
    episode = slid(9)
    episode = dataclasses.replace(
        episode, gripper_rotation=np.tile([1.0, 0, 0, 0], (episode.frame_count, 1, 1))
    )
    turn = Rotation.from_rotvec([0, 0, 2.0]), (5, -3, 0)
    expected = moved(learned.predict(episode), *turn).points
    np.testing.assert_allclose(learned.predict(moved(episode, *turn)).points, expected, atol=1e-3)


def test_a_rollout_can_be_split_and_branched_and_has_gradients(learned):
    model = pliant.models.ParticleGrid(learned.model.scales).double()
    model.load_state_dict(learned.model.state_dict())
    state, actions = start_and_actions(model, slid(9), 6)
    whole, _ = model.advance(state, actions)
    _, middle = model.advance(state, actions.between(0, 2))
    rest, _ = model.advance(middle.select([0, 0]), actions.between(2, 6).select([0, 0]))
    torch.testing.assert_close(rest[1], whole[0, 2:])

    def end(lift):
        raised = actions.gripper_position + lift * torch.arange(7)[:, None, None]
        return model.advance(state, dataclasses.replace(actions, gripper_position=raised))[0][0, -1].mean(0)

    assert torch.autograd.gradcheck(
        end, torch.full((3,), 1e-3, dtype=torch.float64, requires_grad=True), eps=1e-8, rtol=0.01
    )


def test_geodesics_go_round_a_bend_and_absent_particles_are_no_landmarks():
    angles = torch.linspace(0, 5, 30)
    arc = torch.stack([angles.cos(), angles.sin(), 0 * angles], 1)
    cloud, present = torch.cat([arc[[0] * 10], arc])[None], (torch.arange(40) >= 10)[None].float()
    rest = RestLengths.of(cloud, present)
    assert (rest.landmarks >= 10).all() and (rest.masks == 0).sum() == 30
    geodesics, chords = rest.to_particles(torch.tensor([[39]]))
    assert geodesics[0, 10].item() == pytest.approx(5, rel=0.02)
    assert chords[0, 10].item() == pytest.approx(2 * np.sin(2.5), rel=1e-4)


def unfitted(episode):
    return pliant.Twin(ParticleGrid.create([episode], ModelSettings()).eval())


def test_before_any_fit_a_dragged_rope_follows_and_keeps_its_length():
    time, rope = np.arange(60) / 30, np.linspace([0, 0, 0.005], [0.6, 0, 0.005], 90)
    shift = np.outer(np.sin(time * np.pi / 4) ** 2, [-0.3, 0, 0])[:, None]
    tool = {"gripper_position": rope[0] + shift + [0, 0, 0.01], "gripper_closed": time[:, None] > 0}
    episode = pliant.Episode(time=time, points=rope + shift, ground=0.0, **tool)
    last = unfitted(episode).predict(episode).points[-1]
    assert np.linalg.norm(last[-1] - last[0]) == pytest.approx(0.6, rel=0.1)
    assert np.linalg.norm(last - episode.points[-1], axis=1).mean() < 0.05


def test_before_any_fit_a_pendulum_swings_through_and_past_its_lowest_point():
    time, lengths = np.arange(80) / 100, np.linspace(0, 0.5, 15)[:, None]
    angles = 0.6 * np.cos(5 * time)[:, None, None]
    points = lengths * np.concatenate([np.sin(angles), 0 * angles, -np.cos(angles)], -1)
    tool = {"gripper_position": np.zeros((80, 1, 3)), "gripper_closed": np.ones((80, 1), bool)}
    episode = pliant.Episode(time=time, points=points, **tool)
    assert unfitted(episode).predict(episode).points[:, -1, 0].min() < -0.3 * points[0, -1, 0]


def test_the_order_of_a_few_markers_does_not_matter():
    time, lengths = np.arange(30) / 100, np.linspace(0, 1, 9)[:, None] ** 1.2
    points = np.tile(lengths * [0.4, 0, -0.2], (30, 1, 1))
    tool = {"gripper_position": np.zeros((30, 1, 3)), "gripper_closed": np.ones((30, 1), bool)}
    forward, backward = (pliant.Episode(time=time, points=points[:, ::step], **tool) for step in (1, -1))
    twin = unfitted(forward)
    np.testing.assert_allclose(
        twin.predict(backward).points[:, ::-1], twin.predict(forward).points, atol=1e-4
    )


def test_the_history_is_a_queue_that_starts_from_the_observed_frames():
    episode = slid(0)
    model = ParticleGrid.create([episode], ModelSettings())
    step, time = model.time_step, np.arange(8) * model.time_step
    falling = pliant.Episode(time=time, points=episode.points[0] - np.outer(time**2, [0, 0, 1])[:, None])
    state, _, actions = pliant.Twin(model).start(falling, observe=5)
    np.testing.assert_allclose(state.velocities[0, 0, :, 2], -step * np.array([7, 5, 3]), rtol=1e-4)
    later = model.advance(state, actions.between(0, 1))[1]
    assert torch.equal(later.velocities[:, :, 1:], state.velocities[:, :, :2])


def test_driven_points_go_where_they_must_and_nothing_sinks_into_the_table(learned, recordings, hasty):
    twin = fit_even_if_poor([each.frames(0, 30) for each in recordings], model="particle-grid", steps=2)
    state, _, actions = twin.start(recordings[0])
    path = twin.model.advance(state, actions)[0]
    torch.testing.assert_close(path[:, :, list(actions.driven)], actions.driven_position[:, 1:])
    assert learned.predict(slid(9)).points[..., 2].min() > -1e-6


def test_editing_stops_at_the_table_carries_at_a_grasp_and_pushes_only_ahead():
    model = ParticleGrid(measure_scales([slid(0)]))

    def edited(place, velocity, holding):
        tool = [[0.0, 0, 1]], [[0.1, 0, 0]], np.zeros((1, 3, 3)), [0.02], [holding], [1 - holding], [0]
        tools = Tools(*(torch.tensor(np.array([each]), dtype=torch.float32) for each in tool))
        return model.editing(
            torch.tensor([place]), torch.tensor([velocity]), torch.zeros(1), tools, model.scales
        )[0].tolist()

    assert edited([0.0, 0, 0], [1.0, 0, -1], 0) == pytest.approx([0.7, 0, 0], abs=2e-3)
    assert edited([0.0, 0.005, 1], [0.0, 1, 0], 1) == pytest.approx([0.1, 0, 0], abs=1e-3)
    assert edited([0.01, 0, 1], [0.0, 0.2, 0], 0) == pytest.approx([0.1, 0.2, 0], abs=1e-3)
    assert edited([-0.01, 0, 1], [0.0, 0.2, 0], 0) == pytest.approx([0, 0.2, 0], abs=1e-3)


def test_training_windows_are_subsets_and_some_have_lost_cameras():
    episode = slid(0, 1500)
    windows = Split([episode], 0).training.random_windows(np.random.default_rng(0), 40, 0.3, particles=200)
    spreads = []
    for window in windows:
        assert len(set(window.columns)) == 200
        spreads.append(np.linalg.norm(window.points(slice(1))[0].mean(0) - episode.points[0].mean(0)))
    assert 8 < (np.array(spreads) > 0.008).sum() < 30


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spheres": [[0, 0, 0, 1]]}, "obstacles.*It suits: springs"),
        ({"points": 1000 * slid(9).points}, "check the units"),
    ],
)
def test_what_it_cannot_use_is_refused(learned, change, message):
    with pytest.raises(pliant.InputError, match=message):
        learned.predict(dataclasses.replace(slid(9), **change))


def test_a_gripper_that_is_far_off_moves_nothing(learned):
    episode = slid(9)
    episode = dataclasses.replace(
        episode.with_points(episode.points[[0] * episode.frame_count]), gripper_closed=None
    )
    passing = dataclasses.replace(episode, gripper_position=episode.gripper_position + np.array([0, 0, 0.3]))
    alone = dataclasses.replace(episode, gripper_position=None)
    np.testing.assert_allclose(learned.predict(passing).points, learned.predict(alone).points, atol=1e-5)


def test_a_point_that_went_out_of_sight_starts_where_the_others_carried_it(learned):
    episode = slid(9)
    points = episode.points.copy()
    points[2:, :40] = np.nan
    state, _, _ = learned.start(episode.with_points(points), observe=16)
    np.testing.assert_allclose(state.positions[0], episode.points[15], atol=1e-5)

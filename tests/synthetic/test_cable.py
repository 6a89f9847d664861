"""The generated cable is lively, repeatable and made of what its constants say."""

import mujoco
import numpy as np
import pytest

from pliant.errors import InputError
from pliant.synthetic.cable import CABLE_BENDING_STIFFNESS, CABLE_LENGTH, CABLE_MASS, _scene, generate_cable


@pytest.fixture(scope="module")
def episodes():
    return generate_cable(episodes=2, seconds=1.5, seed=3)


def test_episodes_describe_a_marked_cable(episodes):
    assert [episode.name for episode in episodes] == ["swing-00", "swing-01"]
    for episode in episodes:
        assert episode.points.shape == (150, 13, 3)
        np.testing.assert_allclose(np.diff(episode.time), 0.01)
        assert episode.driven.tolist() == [0, 1, 11, 12]
        assert episode.edges.tolist() == [[index, index + 1] for index in range(12)]
        assert episode.mass == CABLE_MASS


def test_cable_keeps_its_length_and_sags(episodes):
    for episode in episodes:
        length = np.linalg.norm(np.diff(episode.points, axis=1), axis=2).sum(axis=1)
        # Chords between markers fall a little short of the arc.
        assert (length > 0.98 * CABLE_LENGTH).all()
        assert (length < CABLE_LENGTH + 0.002).all()
        assert episode.points[:, 6, 2].mean() < episode.points[:, episode.driven, 2].mean() - 0.1


def test_clamps_are_rigid_up_to_the_marker_noise(episodes):
    points = episodes[0].points
    spacing = np.linalg.norm(points[:, [1, 12]] - points[:, [0, 11]], axis=2)
    assert spacing.mean() == pytest.approx(CABLE_LENGTH / 12, abs=1e-4)
    assert spacing.std() == pytest.approx(np.sqrt(2) * 3e-4, rel=0.2)


def test_motion_is_too_lively_for_the_trivial_baselines(episodes):
    for episode in episodes:
        moved = episode.points - episode.points[1]
        unexplained = moved - moved[:, episode.driven].mean(axis=1, keepdims=True)
        assert np.linalg.norm(moved[:, 2:-2], axis=2).mean() > 0.04
        assert np.linalg.norm(unexplained[:, 2:-2], axis=2).mean() > 0.02


def test_an_episode_follows_from_its_seed_and_index(episodes):
    assert np.array_equal(generate_cable(episodes=1, seconds=1.5, seed=3)[0].points, episodes[0].points)
    for other in (episodes[1], generate_cable(episodes=1, seconds=0.02, seed=4)[0]):
        assert np.abs(other.points[0] - episodes[0].points[0]).max() > 0.01


def test_a_bent_cable_resists_with_the_stated_stiffness():
    model = mujoco.MjModel.from_xml_string(_scene())
    data = mujoco.MjData(model)
    curvature = 4.0
    half_turn = curvature * np.linalg.norm(model.body("segment1").pos) / 2
    data.qpos[7:].reshape(-1, 4)[:] = [np.cos(half_turn), 0.0, np.sin(half_turn), 0.0]
    mujoco.mj_forward(model, data)
    moments = data.qfrc_spring[6:].reshape(-1, 3)[:, 1]
    np.testing.assert_allclose(moments, -CABLE_BENDING_STIFFNESS * curvature, rtol=1e-6)
    assert model.body_mass.sum() == pytest.approx(CABLE_MASS)


@pytest.mark.parametrize(
    ("option", "value"), [("episodes", 0), ("seconds", 0.01), ("seconds", np.nan), ("seed", -1)]
)
def test_bad_options_are_named(option, value):
    with pytest.raises(InputError, match=option):
        generate_cable(**{option: value})

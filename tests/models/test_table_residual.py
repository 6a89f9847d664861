import dataclasses

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pliant
from benchmarks.common import fit_even_if_poor
from pliant.fitting.point_objective import PointObjective
from pliant.fitting.recipes.particle_grid import ParticleRecipe
from pliant.fitting.recipes.residual import ResidualRecipe
from pliant.fitting.replay_objective import ReplayObjective
from pliant.fitting.request import FitRequest
from pliant.fitting.split import split_of
from pliant.models import ModelSettings, Springs
from pliant.models.common.dataset_stats import reaches_table
from pliant.models.residual.base import size_of
from pliant.models.residual.table.inputs import SlideInputs
from pliant.models.residual.table.model import TableResidual

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
ROPE = np.linspace([0, 0, 0.005], [0.3, 0, 0.005], 10)
FRAMES = 28


def dragged(heading=1.2, closed=True, reach=0.12):
    """A gripper drags the rope by its end, and stops. The points stay where they began."""
    share = np.sin(np.linspace(0, np.pi / 2, 18))[np.arange(-2, FRAMES - 2).clip(0, 17)] ** 2
    path = ROPE[-1] + reach * np.outer(share, [np.cos(heading), np.sin(heading), 0])
    return pliant.Episode(
        name=f"drag {heading}",
        time=np.arange(FRAMES) / 30,
        points=np.tile(ROPE, (FRAMES, 1, 1)),
        gripper_position=path[:, None],
        gripper_closed=np.broadcast_to(np.reshape(closed, (-1, 1)), (FRAMES, 1)),
        ground=0.0,
    )


@pytest.fixture(scope="module")
def backbone():
    episode = dragged()
    model = Springs.create(
        [episode.with_points(ROPE + episode.gripper_position - ROPE[-1])], ModelSettings()
    ).eval()
    assert np.linalg.norm(pliant.Twin(model).predict(episode).points[-1, -1] - ROPE[-1]) > 0.1
    return model


def sliding(backbone, scale=0.2):
    torch.manual_seed(0)
    model = TableResidual(backbone).eval()
    model.network.gains.weight.data.normal_(0, scale)
    return pliant.Twin(model)


def test_it_starts_as_its_backbone_and_moves_the_rope_against_friction_once_it_has_gains(backbone):
    plain, untrained, moved = (
        twin.predict(dragged()).points
        for twin in (pliant.Twin(backbone), sliding(backbone, 0), sliding(backbone))
    )
    np.testing.assert_allclose(untrained, plain, atol=1e-6)
    assert np.abs(moved - plain)[-1, :, :2].max() > 0.005
    np.testing.assert_allclose(moved[..., 2], plain[..., 2], atol=1e-6)


def test_an_object_that_is_left_alone_stays_and_no_offset_runs_away(backbone):
    alone = dragged(closed=False)
    alone = dataclasses.replace(alone, gripper_position=alone.gripper_position + np.array([0.4, 0, 0]))
    twin, plain = sliding(backbone, 5.0), pliant.Twin(backbone)
    np.testing.assert_allclose(twin.predict(alone).points, plain.predict(alone).points, atol=3e-4)
    offsets = np.linalg.norm(twin.predict(dragged()).points - plain.predict(dragged()).points, axis=-1)
    assert offsets.max() == pytest.approx(0.12 * size_of(backbone), rel=0.01)


def test_the_scenes_heading_and_place_do_not_matter(backbone):
    turn, episode = Rotation.from_rotvec([0, 0, 2.0]), dragged(closed=np.arange(FRAMES) < 20)
    # The gripper then leaves to far beyond the object's size.
    episode.gripper_position[22:, 0, 2] += 0.1
    episode.gripper_position[24:, 0, 0] += np.linspace(0.2, 0.8, FRAMES - 24)

    def placed(points):
        return points @ turn.as_matrix().T + [0.3, -0.2, 0]

    other = dataclasses.replace(
        episode,
        points=placed(episode.points),
        gripper_position=placed(episode.gripper_position),
        gripper_rotation=np.tile(turn.as_quat(scalar_first=True), (FRAMES, 1, 1)),
    )
    twin = sliding(backbone)
    np.testing.assert_allclose(twin.predict(other).points, placed(twin.predict(episode).points), atol=1e-3)


def test_it_sees_a_layer_and_a_pusher(backbone):
    state, _, actions = pliant.Twin(backbone).start(dragged(closed=False))
    flat = state.positions
    folded = torch.cat([flat[:, :5], flat[:, :5].flip(1) + torch.tensor([0, 0, 0.008])], 1)
    flat, folded = (
        SlideInputs.of(
            backbone, state, each[:, None].repeat(1, 2, 1, 1), actions.between(0, 1), 0.1
        ).features[0, 0]
        for each in (flat, folded)
    )
    assert (
        not flat[:, -2:].any() and folded[0, -2] > 0.5 > folded[0, -1] and folded[9, -1] > 0.5 > folded[9, -2]
    )
    assert flat[9, -6] > 0.9 and flat[0, -6] < 0.01


def test_a_new_grasp_takes_the_material_that_is_seen_there_however_the_rollout_is_cut(backbone):
    twin, frames = sliding(backbone), np.arange(FRAMES)
    state, _, actions = twin.start(dragged(closed=(frames < 12) | (frames >= 22)))
    again = int((actions.gripper_closed[0, 1:, 0] & ~actions.gripper_closed[0, :-1, 0]).nonzero()[0]) + 1
    with torch.no_grad():
        whole, last = twin.model.advance(state, actions)
        _, before = twin.model.advance(state, actions.between(0, again))
        rest, _ = twin.model.advance(before, actions.between(again, actions.steps))
        _, after = twin.model.advance(before, actions.between(again, again + 1))
    torch.testing.assert_close(rest, whole[:, again:], atol=1e-5, rtol=0)
    assert last.wrenches.shape[1] == actions.steps
    assert after.offsets[0, -1].norm() < 0.2 * before.offsets[0, -1].norm()
    assert (after.positions - before.positions).abs().max() < 0.3 * before.offsets[0, -1].norm()


def test_the_replay_of_an_untrained_network_gives_the_backbones_error(backbone):
    points = PointObjective(split_of([dragged(heading) for heading in (0.5, 1.0, 1.5)], 0))
    (windows,), model = points.validation_batches(), sliding(backbone, 0).model
    replayed, own = (each.loss(model, windows).value().item() for each in (ReplayObjective(points), points))
    assert replayed == pytest.approx(own, abs=0.01)


def test_nothing_slides_at_a_driven_point_or_in_the_air(backbone):
    twin, episode = sliding(backbone), dragged()
    state, _, actions = twin.start(dataclasses.replace(episode, ground=None))
    assert not twin.model.advance(state, actions)[1].offsets.any()
    state, _, actions = twin.start(dataclasses.replace(episode, driven=np.array([0])))
    offsets = twin.model.advance(state, actions)[1].offsets[0].norm(dim=-1)
    assert offsets[0] < 1e-5 and offsets.max() > 1e-3


def test_a_fit_learns_a_drift_that_the_physics_lacks_and_stores_it(backbone, tmp_path):
    def recorded(heading):
        """As on a mat that the gripper takes along a little."""
        episode = dragged(heading)
        drift = 0.25 * (episode.gripper_position - ROPE[-1]) * np.linspace(1, 0, 10)[:, None]
        return episode.with_points(pliant.Twin(backbone).predict(episode).points + drift)

    episodes = [recorded(heading) for heading in np.linspace(-1.2, 1.2, 5)]
    twin = pliant.fit(episodes, steps=60)
    assert isinstance(twin.model, TableResidual)
    assert twin.summary["validation_error"] < 0.8 * twin.summary["backbone_error"]
    twin.save(tmp_path / "a.twin")
    loaded = pliant.load(tmp_path / "a.twin")
    np.testing.assert_array_equal(loaded.predict(dragged()).points, twin.predict(dragged()).points)
    assert isinstance(pliant.fit([recorded(0.3), recorded(-0.6)], start=loaded, steps=2).model, TableResidual)


def test_a_floor_that_a_hanging_object_never_reaches_changes_no_model(recordings):
    lowest = min(each.points[..., 2].min() for each in recordings)
    over_floor = [dataclasses.replace(each, ground=lowest - 0.5) for each in recordings]
    for model in ("residual", "particle-grid"):
        bare, floored = (
            fit_even_if_poor(episodes[1:], model=model, steps=6).predict(episodes[0]).points
            for episodes in (recordings, over_floor)
        )
        assert np.linalg.norm(bare - floored, axis=-1).mean() < 0.003


def test_an_object_reaches_the_table_if_it_comes_near_or_if_nothing_holds_it():
    assert reaches_table(dragged())
    assert not reaches_table(dataclasses.replace(dragged(), ground=-0.1))
    assert reaches_table(dataclasses.replace(dragged(closed=np.arange(FRAMES) > 2), ground=-0.1))


def test_a_block_that_is_seen_from_above_reaches_the_table():
    top = np.tile([[x, y, 0.06] for x in (0, 0.06, 0.12) for y in (0, 0.08)], (FRAMES, 1, 1))
    assert reaches_table(dataclasses.replace(dragged(), points=top))


def test_a_twin_of_a_hanging_object_warns_of_the_table_and_can_learn_it(recordings):
    hanging = dataclasses.replace(recordings[0], ground=recordings[0].points[..., 2].min() - 0.5)
    twin = fit_even_if_poor([hanging], model="particle-grid", steps=1)
    with pytest.warns(pliant.PliantWarning, match="never saw the object on a table"):
        twin.predict(dragged())
    assert twin.model.scales.hangs_clear
    assert not ParticleRecipe().continued(twin.model, [dragged()]).scales.hangs_clear


def test_a_long_fit_gives_the_backbone_the_time_that_the_network_cannot_use(backbone):
    def network_minutes(minutes):
        request = FitRequest(minutes, None, 0, ModelSettings(), None, False, None)
        problem = ResidualRecipe().problem(backbone, PointObjective(split_of([dragged()], 0)), request)
        return minutes * problem.phases[1].stages[0].share

    assert network_minutes(2) < network_minutes(20) == pytest.approx(network_minutes(200))

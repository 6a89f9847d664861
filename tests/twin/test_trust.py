import dataclasses

import numpy as np
import pytest

import pliant
from benchmarks.common import fit_even_if_poor
from pliant.rollout.windows import Window
from pliant.twin.novelty import novelty_of_start
from pliant.twin.uncertainty import ErrorModel, material_spread
from tests.scenes import DRIVEN, TRUE_CABLE, arc, at_rest, rope, shaken, springs, swings


def test_the_error_radius_holds_nine_tenths_of_new_errors():
    rng, noisy = np.random.default_rng(0), []
    for episode in swings(10):
        points = episode.points.copy()
        size = 0.01 * episode.time[2:, None, None] * np.array([1, 1, 3, 1, 1])[:, None]
        points[2:, 2:-2] += size * rng.normal(size=points[2:, 2:-2].shape)
        noisy.append(episode.with_points(points))
    truth = springs(shaken(arc(), DRIVEN["rope"]), **TRUE_CABLE)
    twin = pliant.Twin(
        truth,
        errors=ErrorModel.measure(
            truth, [[Window.whole(each, 2) for each in noisy[:4]]], 0.0, noisy * 9, 9 * len(noisy)
        )[0],
    )
    assert 0.85 < twin.evaluate(noisy[4:]).coverage() < 0.95
    radius = twin.predict(noisy[-1]).error_radius
    assert not radius[:2].any() and not radius[:, noisy[0].driven].any()
    assert radius[-1, 4] > 1.5 * radius[-1, 3] and radius[-1, 4] > 2 * radius[10, 4] > 0


def test_the_radius_grows_past_a_short_validation(twin, recordings):
    long = twin.predict(shaken(arc(), DRIVEN["rope"], 6.0)).error_radius[:, 4]
    assert long[100] * 1.5 < long[400] == long[-1]


def test_the_radius_is_written_with_the_prediction(twin, recordings, tmp_path):
    prediction = twin.predict(recordings[0])
    prediction.save(tmp_path / "a.npz")
    np.testing.assert_array_equal(
        pliant.load_episode(tmp_path / "a.npz").error_radius, prediction.error_radius
    )
    assert prediction.with_points(recordings[0].points).error_radius is None


def test_the_printed_error_and_the_radius_hold_on_new_takes():
    rng, noisy = np.random.default_rng(0), []
    for episode in swings(9):
        points = episode.points.copy()
        # A drift that no material explains.
        points[2:, 2:-2] += 0.01 * episode.time[2:, None, None] * rng.normal(size=(5, 3))
        noisy.append(episode.with_points(points))
    twin = pliant.fit(noisy[:5], model="springs", steps=24)
    evaluation = twin.evaluate(noisy[5:])
    assert twin.summary["validation_error"] == pytest.approx(evaluation.mean("twin").mde, rel=0.3)
    assert 0.8 < evaluation.coverage() < 0.99


@pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
def test_the_radius_widens_for_unfamiliar_actions_and_starts(twin, recordings):
    take = recordings[0]
    faster = dataclasses.replace(take, time=take.time / 3).converted(time_unit="s")
    folded = take.with_points(take.points * [1, 1, 0.2] + [0, 0, 0.8 * take.points[0, 0, 2]])
    assert novelty_of_start(take.points[0], twin.errors.shapes) == 1
    assert novelty_of_start(folded.points[0], twin.errors.shapes) > 1.3
    # After 0.3 s of each.
    assert twin.predict(faster).error_radius[91, 4] > 1.5 * twin.predict(take).error_radius[31, 4]


def test_plausible_materials_spread_where_a_constant_was_never_seen(twin, recordings):
    def spread(episode):
        return material_spread(twin.model, twin.posterior, Window.whole(episode, 2))[-1].max()

    script = at_rest({"points": twin.model.structure.rest * [1, 1, 0]}, 1.0, ground=-0.002)
    thrown = script.with_points(script.points + np.outer(script.time, [2.0, 0, 0])[:, None])
    assert spread(thrown) > max(0.05, 2 * spread(recordings[0]))


def test_actions_far_outside_the_fit_get_a_warning(twin, recordings):
    episode = recordings[0]
    apart = episode.points.copy()
    apart[:, -2:, 0] -= 0.4 * episode.time[:, None]
    cases = {
        "move at up to": episode.with_points(episode.points + 2 * episode.time[:, None, None]),
        "m apart": episode.with_points(apart),
        "rise or fall": episode.with_points(episode.points + episode.time[:, None, None] * [0, 0, 0.6]),
        "loads weigh 5 kg": dataclasses.replace(episode, load_position=[[0, 0, 0]], load_mass=[5.0]),
        "turn at up to": dataclasses.replace(
            episode,
            gripper_position=episode.points[:, 4:5],
            gripper_rotation=np.column_stack(
                [np.cos(4 * episode.time), 0 * episode.points[:, 0, :2], np.sin(4 * episode.time)]
            )[:, None],
        ),
        "1 closed grippers": dataclasses.replace(episode, gripper_position=episode.points[:, 4:5]),
        "never saw the object on a table": dataclasses.replace(
            episode, ground=episode.points[..., 2].min() - 0.02
        ),
    }
    for message, other in cases.items():
        with pytest.warns(pliant.PliantWarning, match=f"far outside.*{message}"):
            twin.predict(other)


def test_a_missing_table_gets_a_warning():
    twin = fit_even_if_poor(at_rest(rope(), ground=0.0), model="springs", steps=1)
    with pytest.warns(pliant.PliantWarning, match="no `ground`"):
        twin.predict(at_rest(rope()))

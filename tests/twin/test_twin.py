import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import pliant
from pliant.rollout import windows as rollout
from pliant.twin import tensor_file
from pliant.twin.migrations import FORMAT_VERSION
from tests.scenes import arc, at_rest, cloth, gripped, rope, simulate, springs


@pytest.mark.parametrize("observe", [1, 2, 5])
def test_predict_never_reads_the_unobserved_frames(twin, recordings, observe):
    episode = recordings[0]
    hidden = episode.points.copy()
    hidden[observe:, 2:-2] = np.nan
    prediction = twin.predict(episode, observe=observe)
    np.testing.assert_array_equal(
        twin.predict(episode.with_points(hidden), observe=observe).points, prediction.points
    )
    np.testing.assert_array_equal(prediction.points[:observe], episode.points[:observe])
    np.testing.assert_array_equal(prediction.points[:, episode.driven], episode.points[:, episode.driven])
    assert not np.array_equal(prediction.points[observe], episode.points[observe])


def test_a_point_unseen_at_the_start_is_predicted(twin, recordings):
    points = recordings[0].points.copy()
    points[:2, 4] = points[1, 5] = np.nan
    gap = twin.predict(recordings[0].with_points(points)).points - twin.predict(recordings[0]).points
    assert np.abs(gap[2:]).max() < 0.02


def test_a_point_that_the_twin_never_saw_is_nan_and_unscored(recordings):
    def without_one(episode):
        points = episode.points.copy()
        points[:, 4] = np.nan
        return episode.with_points(points)

    twin = pliant.fit(map(without_one, recordings), model="springs", steps=4)
    assert np.isnan(twin.predict(recordings[0]).points[-1]).any(-1).tolist() == [k == 4 for k in range(9)]
    assert np.isfinite(twin.evaluate(recordings[0]).mean("twin").mde)


def test_uneven_frames_and_a_gripper_on_its_own_clock():
    episode = gripped(arc(), 0)
    model, kept = springs(episode), [0, 1, 7, 8, 20, 51, 52, 90]
    sparse = dataclasses.replace(
        episode, time=episode.time[kept], points=episode.points[kept], gripper_time=episode.time
    )
    whole = simulate(model, episode).points
    np.testing.assert_allclose(simulate(model, sparse).points, whole[kept], atol=1e-6)
    between = dataclasses.replace(sparse, time=sparse.time + 0.004 * (sparse.time > 0.05))
    expected = 0.6 * whole[kept[2:]] + 0.4 * whole[np.add(kept[2:], 1)]
    np.testing.assert_allclose(simulate(model, between).points[2:], expected, atol=1e-6)


def test_actions_keep_their_last_value_and_bridge_gaps():
    path = np.array([[[0, 0, 0]], [[np.nan] * 3], [[0, 0, 0.2]]])
    episode = at_rest(rope(), gripper_time=[0.2, 0.3, 0.6], gripper_position=path)
    height = pliant.Twin(springs(episode)).start(episode)[2].gripper_position[0, :, 0, 2]
    np.testing.assert_allclose(height, np.interp(episode.time[1:], [0.2, 0.6], [0, 0.2]), atol=1e-6)


def test_a_long_rollout_in_parts_is_the_same(twin, recordings, monkeypatch):
    whole = twin.predict(recordings[0]).points
    monkeypatch.setattr(rollout, "_STATES_AT_ONCE", 9 * 7)
    np.testing.assert_array_equal(twin.predict(recordings[0]).points, whole)


def test_episodes_of_another_object_are_refused(twin, recordings):
    episode = recordings[0]
    nothing = episode.points.copy()
    nothing[:2] = np.nan
    cases = {
        "span 0.05 m": at_rest(rope(5, 0.05)),
        "times as far apart": episode.with_points(1000 * at_rest(arc(), 1.2).points),
        "typically 0.[34]": episode.with_points(0.4 * at_rest(arc(), 1.2).points),
        "typically 1.5 times": episode.with_points(1.5 * at_rest(arc(), 1.2).points),
        "mm away": at_rest(cloth(8, 8)),
        "mm away|cover only": at_rest(rope(12, 0.12)),
        "none of the twin's points is seen": episode.with_points(nothing),
    }
    for message, other in cases.items():
        with pytest.raises(pliant.InputError, match=f"cannot be matched.*({message})"):
            twin.predict(other)


@pytest.mark.parametrize("observe", [0, 122, 1.5])
def test_bad_observe_is_refused(twin, recordings, observe):
    with pytest.raises(pliant.InputError, match="`observe` is"):
        twin.predict(recordings[0], observe=observe)


def test_a_saved_or_copied_twin_predicts_the_same(twin, recordings, tmp_path):
    expected = twin.predict(recordings[0]).points
    twin.save(tmp_path / "cable.twin")
    for other in (
        pliant.load(tmp_path / "cable.twin"),
        copy.deepcopy(twin),
        pickle.loads(pickle.dumps(twin)),
    ):
        np.testing.assert_array_equal(other.predict(recordings[0]).points, expected)
        assert (other.settings, other.summary, other.material()) == (
            twin.settings,
            twin.summary,
            twin.material(),
        )


@pytest.fixture(scope="module")
def twin_file(twin, tmp_path_factory):
    path = tmp_path_factory.mktemp("twin") / "cable.twin"
    twin.save(path)
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(version=3), "version 3, from a newer Pliant"),
        (lambda header, _: header.update(model="future"), "'future' model.*Upgrade"),
        (lambda header, _: header.update(format="weights"), "not a twin"),
        (lambda header, _: header.pop("config"), "'config' is missing"),
        (lambda header, _: header["config"]["stats"].update(time_step=0), "out of range"),
        (lambda _, arrays: arrays["config/edges"].fill(99), "index outside"),
        (lambda _, arrays: arrays["parameters/clamp_roll"].fill(np.nan), "clamp_roll is not finite"),
        (lambda _, arrays: arrays.pop("parameters/clamp_roll"), "clamp_roll"),
    ],
)
def test_an_altered_twin_is_refused(twin_file, tmp_path, change, message):
    header, arrays = tensor_file.read_tensor_file(twin_file, "twin", FORMAT_VERSION)
    change(header, arrays)
    safetensors.numpy.save_file(arrays, tmp_path / "bad.twin", {"pliant": json.dumps(header)})
    with pytest.raises(pliant.InputError, match=f"bad.twin.*{message}"):
        pliant.load(tmp_path / "bad.twin")


def test_foreign_and_truncated_files_are_refused(twin_file, recordings, tmp_path, monkeypatch):
    recordings[0].save(tmp_path / "episode")
    cases = {
        "truncated": twin_file.read_bytes()[:-9],
        "a pickle": pickle.dumps({"model": "springs"}),
        "such as an episode": (tmp_path / "episode").read_bytes(),
        "is empty": b"",
        "safetensors file, but not a twin": safetensors.numpy.save({"weights": np.zeros(3)}),
    }
    for message, data in cases.items():
        (tmp_path / "bad.twin").write_bytes(data)
        with pytest.raises(pliant.InputError, match=message):
            pliant.load(tmp_path / "bad.twin")
    monkeypatch.setattr(tensor_file, "MAX_BYTES", 100)
    with pytest.raises(pliant.InputError, match="past the limit"):
        pliant.load(twin_file)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(place=st.floats(0, 1, exclude_max=True), value=st.integers(0, 255))
def test_a_damaged_twin_works_or_gives_our_own_error(twin_file, recordings, place, value):
    data = bytearray(twin_file.read_bytes())
    data[int(place * len(data))] = value
    twin_file.with_name("damaged.twin").write_bytes(data)
    try:
        prediction = pliant.load(twin_file.with_name("damaged.twin")).predict(recordings[0].frames(0, 6))
    except pliant.PliantError:
        return
    assert np.isfinite(prediction.points).all()

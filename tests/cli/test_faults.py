"""Faulty recordings through the commands and the twin: the right result, or a refusal with a remedy that
works.
"""

import dataclasses
import json

import numpy as np
import pytest
import torch

import pliant
from tests.pendulums import misstated, renumbered
from tests.scenes import TRUE_CABLE, arc, shaken, simulate, springs

FIT = ("--model", "springs", "--steps", "12")


def saved(episodes, folder):
    for index, episode in enumerate(episodes):
        episode.save(folder / f"{index}.npz")
    return str(folder)


def test_wrong_conventions_are_refused_until_they_are_stated(run, recordings, twin, tmp_path):
    wrong = saved(
        [misstated(each, units=1000, time_unit=1000, up="-y") for each in recordings], tmp_path / "in"
    )
    output, stated = tmp_path / "out.twin", ("--units", "mm", "--time-unit", "ms", "--up", "y")
    status, _, errors = run("fit", wrong, "-o", str(output), *FIT)
    assert status == 2 and not output.exists()
    assert all(each in errors for each in ("--units", "--time-unit ms", "--up y", "4 other episodes"))
    twin.save(output)
    assert run("eval", str(output), wrong)[0] == 2
    status, text, errors = run("eval", str(output), wrong, "--json", *stated)
    assert (status, errors) == (0, "")
    assert json.loads(text)["twin"]["mde_mm"] == pytest.approx(
        1e3 * twin.evaluate(recordings).mean("twin").mde, 0.01
    )
    assert "warning" not in run("check", wrong, *stated)[1]
    assert run("check", str(output), *stated)[0] == 2


def test_a_start_with_y_up_is_refused_even_with_no_later_frames(recordings, twin):
    points = recordings[0].points.copy()
    points[2:, 2:-2] = np.nan
    with pytest.raises(pliant.InputError, match="y-up"):
        twin.predict(misstated(recordings[0].with_points(points), up="-y"))


def test_a_repaired_fit_is_that_of_the_clean_recordings(run, recordings, twin, tmp_path):
    points = recordings[0].points.copy()
    points[60:, [3, 5]] = points[60:, [5, 3]]
    spoiled = [
        recordings[0].with_points(points),
        renumbered(recordings[1], np.r_[:2, 4, 3, 2, 5:9]),
        *recordings[2:],
    ]
    status, _, errors = run("fit", saved(spoiled, tmp_path / "in"), "-o", str(tmp_path / "out.twin"), *FIT)
    assert status == 0 and errors.count("note: ") == 2
    assert pliant.load(tmp_path / "out.twin").material() == twin.material()


def test_a_prediction_keeps_the_episode_s_own_numbering(recordings, twin):
    order, clean = np.r_[4, 0, 8, 2, 6, 1, 5, 3, 7], twin.predict(recordings[0])
    shuffled = renumbered(recordings[0], order)
    with pytest.warns(pliant.RepairWarning, match="relabelled"):
        prediction = twin.predict(shuffled)
        state, to_points, _ = twin.start(shuffled)
    np.testing.assert_array_equal(prediction.points, clean.points[:, order])
    np.testing.assert_array_equal(prediction.error_radius, clean.error_radius[:, order])
    assert set(prediction.driven) == set(shuffled.driven)
    torch.testing.assert_close(to_points(state.positions), twin.start(recordings[0])[0].positions[:, order])


def error_at_rate(rate, noise, **options):
    """Metres, of the true model over 0.4 s of a swing that is already under way."""
    script = shaken(arc(), [0, 1, 7, 8], 1.41, rate=1000)
    model = springs(script, **TRUE_CABLE)
    truth, frames = simulate(model, script, observe=2), slice(800, None, 1000 // rate)
    seen = truth.points[frames] + np.random.default_rng(0).normal(0, noise, truth.points[frames].shape)
    seen[:, truth.driven] = truth.points[frames][:, truth.driven]
    episode = dataclasses.replace(truth, time=truth.time[frames], points=seen)
    return pliant.Twin(model).evaluate(episode, **options).mean("twin").mde


def test_at_a_high_rate_it_observes_for_a_time():
    assert error_at_rate(1000, 2e-4) < 1.3 * error_at_rate(100, 2e-4)
    assert error_at_rate(1000, 2e-4) < 0.3 * error_at_rate(1000, 2e-4, observe=2)


def test_at_a_low_rate_the_actions_are_smooth_and_the_start_is_up_to_date(monkeypatch):
    error = error_at_rate(5, 0)
    for name in ("pliant.rollout.windows._COARSE_INTERVAL", "pliant.data.actions._COARSE"):
        with monkeypatch.context() as patch:
            patch.setattr(name, 1.0)
            assert error < 0.9 * error_at_rate(5, 0)


def test_a_twin_that_loses_to_a_baseline_is_a_failure_and_is_kept(run, recordings, tmp_path):
    # One of the two clamps is left out, so that end of the twin falls.
    unheld = saved([dataclasses.replace(each, driven=[0, 1]) for each in recordings], tmp_path / "in")
    output, arguments = tmp_path / "out.twin", ("--model", "springs", "--steps", "2", "--up", "z")
    status, _, errors = run("fit", unheld, "-o", str(output), *arguments)
    assert status == 1 and "The fit failed" in errors and "`ground`, `driven`" in errors
    assert "on validation" in dict(pliant.load(output).describe())["Failed"]
    output.write_bytes(b"an earlier twin")
    assert run("fit", unheld, "-o", str(output), *arguments)[0] == 1
    assert output.read_bytes() == b"an earlier twin" and (tmp_path / "out.failed.twin").exists()
    assert not list(tmp_path.glob("*.resume"))


def test_an_object_that_nothing_holds_up_is_refused(recordings):
    with pytest.raises(pliant.InputError, match="Nothing holds the object up"):
        pliant.fit([dataclasses.replace(each, driven=[]) for each in recordings])
    take = dataclasses.replace(recordings[0], driven=[])
    in_another_frame = take.points[:, :1, [1, 0, 2]] * [-1, 1, 1]
    with pytest.raises(pliant.InputError, match="`gripper_position` in the world frame"):
        pliant.fit(dataclasses.replace(take, gripper_position=in_another_frame))


def test_resume_leaves_a_finished_twin_alone(run, recordings, twin, tmp_path):
    twin.save(output := tmp_path / "out.twin")
    before = output.read_bytes()
    status, _, errors = run("fit", saved(recordings, tmp_path / "in"), "-o", str(output), *FIT, "--resume")
    assert status == 2 and "no unfinished fit" in errors and output.read_bytes() == before


def test_mass_gives_the_material_in_absolute_units(recordings, twin):
    unweighed = [dataclasses.replace(each, mass=None) for each in recordings]
    with pytest.warns(pliant.PliantWarning, match="`minutes` is not used"):
        weighed = pliant.fit(unweighed, model="springs", minutes=1, steps=12, mass=0.1)
    assert weighed.material() == twin.material()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mass": 0.5}, "gives a mass of 0.1"),
        ({"mass": -1}, "`mass` is -1"),
        ({"max_nodes": 5}, "make nodes of all 9"),
    ],
)
def test_options_that_cannot_be_obeyed_are_refused(recordings, options, expected):
    with pytest.raises(pliant.InputError, match=expected):
        pliant.fit(recordings, **options)

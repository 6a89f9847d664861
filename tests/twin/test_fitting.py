import dataclasses
import functools
import itertools

import numpy as np
import pytest
import torch

import pliant
from benchmarks.common import fit_even_if_poor
from pliant.fitting import checkpoint, point_objective, trainer
from pliant.fitting.split import Split, held_out
from pliant.rollout.windows import recorded
from tests.scenes import TRUE_CABLE, at_rest, block, cloth, gripped, rope, shaken, simulate, springs, swings

fit = functools.partial(pliant.fit, model="springs")


def saved(twin, path):
    twin.save(path)
    return path.read_bytes()


def validation_error(model, batches):
    total, count = point_objective.PointObjective.error_sum(model, batches)
    return total / count


def constant(twin, name):
    return float(twin.model.constants.value(name).detach())


def test_recovers_a_known_cable_through_gaps_and_spikes():
    rng, episodes = np.random.default_rng(0), []
    *clean, unseen = swings(7, seconds=2)
    for episode in clean:
        points = episode.points.copy()
        free = points[:, 2:-2]
        free[rng.random(free.shape[:2]) < 0.05] = np.nan
        free[rng.random(free.shape[:2]) < 0.002] += 0.05
        episodes.append(episode.with_points(points))
    twin = fit(episodes, steps=40)
    assert constant(twin, "bend") == pytest.approx(TRUE_CABLE["bend"], rel=0.15)
    assert constant(twin, "drag") == pytest.approx(TRUE_CABLE["drag"], rel=0.15)
    evaluation = twin.evaluate(unseen)
    assert evaluation.mean("twin").mde < 0.05 * evaluation.mean("carried").mde


def test_recovers_friction_under_a_gripper():
    scripts = []
    for seed in range(3):
        script = gripped(rope(6, 0.5), 0, 1.5, ground=0.0, seed=seed)
        speed = 2.5 * np.sin(np.pi * np.clip(script.time / 0.5, 0, 1))[:, None, None]
        path = np.cumsum(speed * 0.01, axis=0) * [-np.cos(seed), np.sin(seed), 0]
        closed = (script.time < 0.25)[:, None]
        scripts.append(
            dataclasses.replace(script, gripper_position=path, gripper_rotation=None, gripper_closed=closed)
        )
    truth = springs(scripts[0], friction=0.25, rolling_friction=3.0, clearance=1e-4)
    twin = fit([simulate(truth, script) for script in scripts], steps=30)
    # The fit starts from 0.5. A thrown rope is chaotic, so the result depends on the processor's rounding.
    assert constant(twin, "friction") == pytest.approx(0.25, rel=0.2)


@pytest.mark.parametrize(("shape", "driven", "stretch"), [(cloth, [0, 3], 15.0), (block, [2, 5, 8], 8.0)])
def test_recovers_the_stiffness_of_cloth_and_solids(shape, driven, stretch):
    scripts = [shaken(shape(), driven, 1.0, seed) for seed in range(3)]
    for script in scripts:
        script.points[:, driven] += (script.points[:, driven[0]] - script.points[0, driven[0]])[:, None] + (
            script.points[0, driven] - script.points[:, driven]
        )
    truth = springs(scripts[0], stretch=stretch)
    twin = fit([simulate(truth, script) for script in scripts], steps=250)
    assert twin.model.structure.kind == truth.structure.kind
    assert constant(twin, "stretch") == pytest.approx(stretch, rel=0.3)


def test_a_seed_and_a_step_count_repeat_bit_for_bit(recordings, tmp_path, hasty):
    first, again, other = (fit_even_if_poor(recordings, model="springs", steps=3, seed=k) for k in (0, 0, 1))
    assert saved(first, tmp_path / "a") == saved(again, tmp_path / "b")
    assert constant(other, "bend") != constant(first, "bend")


@pytest.mark.parametrize("stop", [1, 7])
def test_an_interrupted_fit_resumes_to_the_same_twin(recordings, twin, tmp_path, monkeypatch, stop):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0.0)
    steps, path = itertools.count(1), tmp_path / "fit.resume"

    def interrupt(progress):
        if next(steps) == stop:
            raise KeyboardInterrupt

    with pytest.raises(pliant.FitInterrupted) as caught:
        fit(recordings, steps=12, checkpoint=path, progress=interrupt)
    assert caught.value.twin.summary["interrupted"]
    assert np.isfinite(caught.value.twin.predict(recordings[0]).points).all()

    with pytest.raises(pliant.InputError, match="`seed` 0, not 1"):
        fit(recordings, steps=12, seed=1, checkpoint=path, resume=True)
    with pytest.raises(pliant.InputError, match="other episodes"):
        fit(recordings[1:], steps=12, checkpoint=path, resume=True)
    seen = []
    resumed = fit(recordings, steps=12, checkpoint=path, resume=True, progress=seen.append)
    assert len(seen) == twin.summary["steps"] - stop
    assert saved(resumed, tmp_path / "b") == saved(twin, tmp_path / "a")


def test_a_fit_that_is_worse_than_staying_still_fails(hasty):
    with pytest.raises(pliant.FitFailed, match="stays still") as caught:
        fit([at_rest(rope(), driven=[0])] * 2, steps=1)
    assert caught.value.twin.summary["baseline_errors"]["still"] < 1e-6


def test_a_held_out_take_that_is_at_rest_does_not_fail_a_good_fit(recordings, hasty):
    takes, (held,) = list(recordings), held_out(len(recordings), 0)
    # Without noise, it would look like a tracker that froze.
    points = takes[held].points[-1] + np.random.default_rng(0).normal(0, 2e-5, takes[held].points.shape)
    takes[held] = takes[held].with_points(points)
    twin = fit(takes, steps=12)
    assert twin.summary["held_out_error"] > twin.summary["baseline_errors"]["still"] + 1e-3
    assert twin.summary["training_errors"]["twin"] < 0.5 * twin.summary["training_errors"]["carried"]


def test_ctrl_c_before_the_first_step_gives_no_twin(recordings, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(trainer.Trainer, "_enter_stage", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        fit(recordings, steps=3)
    assert not isinstance(caught.value, pliant.FitInterrupted)


def test_a_mass_that_only_a_held_out_episode_gives_is_kept(recordings, twin, hasty):
    names = twin.summary["validation_episodes"]
    episodes = [dataclasses.replace(each, mass=0.1 if each.name in names else None) for each in recordings]
    assert fit(episodes, steps=1).model.stats.mass == 0.1


def test_a_scene_far_from_the_origin_fits_and_predicts_the_same(recordings, hasty):
    shift = np.array([5e5, 4e6, 300.0])
    far = [each.with_points(each.points + shift) for each in recordings]
    twin = fit(far, steps=12)
    assert twin.summary["validation_error"] < 0.02
    np.testing.assert_allclose(
        twin.predict(far[0]).points - shift, twin.predict(recordings[0]).points, atol=1e-4
    )


def test_a_converged_fit_stops_early(recordings, monkeypatch, hasty):
    monkeypatch.setattr(trainer, "_PATIENCE", 4)
    monkeypatch.setattr(trainer, "_MAX_STEPS_UNVALIDATED", 2)
    monkeypatch.setattr(trainer, "_MIN_GAIN", 0.9)
    assert fit([each.frames(0, 20) for each in recordings], steps=10_000).summary["steps"] < 70


def test_validation_holds_out_whole_episodes_and_allows_for_training_on_them_later(recordings, twin):
    training, validation = twin.summary["training_episodes"], twin.summary["validation_episodes"]
    assert sorted(training + validation) == [each.name for each in recordings]
    assert len(validation) == 1
    seen = validation_error(twin.model, Split(recordings, 0).validation_batches())
    assert seen * twin.summary["optimism"] == pytest.approx(twin.summary["held_out_error"])
    assert twin.summary["optimism"] >= 1


def test_the_end_of_a_lone_episode_is_predicted_from_its_start(recordings):
    split = Split(recordings[:1], 0)
    ((validation,),) = split.validation_batches()
    windows = split.training.random_windows(np.random.default_rng(0), 200, 1.0)
    assert max(window.stop for window in windows) == validation.first_scored == 85
    assert (validation.first, validation.stop) == (0, 122) and split.training_episodes()[0].frame_count == 85
    assert recorded([validation])[0, :, 4, 0].isnan().tolist() == [True] * 83 + [False] * 37


def test_a_long_episode_counts_as_several_whole_ones():
    split = Split([at_rest(rope(), 22.0, 20)] * 2, 0)
    assert [round(window.horizons[-1]) for window in split.training.whole_windows(9)] == [10, 10]


def test_episodes_may_differ_in_length_and_in_their_holds(recordings, hasty):
    one_clamp = simulate(
        springs(recordings[0], **TRUE_CABLE),
        dataclasses.replace(recordings[1], driven=[0, 1]).converted(up="z"),
    )
    twin = fit([recordings[0].frames(0, 60), one_clamp, *recordings[2:]], steps=8)
    assert twin.evaluate(one_clamp).mean("twin").mde < twin.evaluate(one_clamp).mean("still").mde


def test_fit_leaves_torch_as_it_was(recordings, hasty):
    before = torch.get_num_threads(), torch.get_rng_state()
    fit(recordings, steps=2)
    assert torch.get_num_threads() == before[0]
    assert torch.equal(torch.get_rng_state(), before[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "spring"}, "Choose from: springs"),
        ({"minutes": 0}, "`minutes` is 0"),
        ({"minutes": float("nan")}, "`minutes` is nan"),
        ({"steps": 0}, "`steps` is 0"),
        ({"seed": -1}, "`seed` is -1"),
        ({"structure": "string"}, "rope, cloth, solid"),
        ({"detached": True}, "`springs` model has no `detached`.*residual"),
        ({"model": "residual", "leave_out": ["door"]}, "window, gate"),
        ({"resume": True}, "needs the `checkpoint`"),
    ],
)
def test_bad_settings_are_refused(recordings, options, message):
    with pytest.raises(pliant.InputError, match=message):
        fit(recordings, **options)


def test_episodes_that_cannot_be_fitted_are_refused(recordings):
    first = recordings[0]
    hidden = first.points.copy()
    hidden[2:, 2:-2] = np.nan
    cases = {
        "No episodes": [],
        "got str": ["train/"],
        "needs 8": [first.frames(0, 5)],
        "nothing to fit": [first.with_points(hidden), *recordings[1:]],
        "cannot be matched": [*recordings, shaken(rope(5, 0.05), [0])],
        "no actuators": [dataclasses.replace(first, controls=first.time[:, None])],
        "masses from": [dataclasses.replace(each, mass=k + 1) for k, each in enumerate(recordings)],
        "hours or days": [dataclasses.replace(each, time=each.time / 3600) for each in recordings],
        "nanoseconds": [dataclasses.replace(each, time=each.time * 1e9) for each in recordings],
    }
    for message, episodes in cases.items():
        with pytest.raises(pliant.InputError, match=message):
            fit(episodes, steps=1)


def test_a_stage_that_blows_up_goes_back_to_its_best_parameters(recordings, monkeypatch, hasty):
    step, calls = trainer.Adam.step, itertools.count()

    def ruinous_once(self, rng, progress):
        report = step(self, rng, progress)
        if next(calls) == 1:
            self._model.field.output.bias.data[-3:] += 5
        return report

    monkeypatch.setattr(trainer.Adam, "step", ruinous_once)
    monkeypatch.setattr("pliant.fitting.verdict.loses_on_validation", lambda summary: False)
    twin = pliant.fit([each.frames(0, 50) for each in recordings], model="particle-grid", steps=5)
    errors = [error for _, error in twin.log.validations]
    assert errors[1] > 2 * errors[0] and errors[2] < 1.2 * errors[0]

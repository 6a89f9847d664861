"""Fitting and scoring with measured wrenches."""

import dataclasses
import json

import numpy as np
import pytest
import torch

import pliant
from pliant.cli.output import show_errors
from pliant.distributed import SINGLE_PROCESS
from pliant.fitting.split import Split
from pliant.fitting.wrench_objective import WrenchObjective
from tests.scenes import TRUE_CABLE, arc, at_rest, block, shaken, simulate, springs

MASS = 0.1


def changed(episodes, factor=1.0, **keys):
    return [dataclasses.replace(each, clamp_wrench=factor * each.clamp_wrench, **keys) for each in episodes]


@pytest.fixture(scope="module")
def truth():
    return springs(at_rest(arc(), driven=[0, 1, 7, 8], mass=MASS), **TRUE_CABLE)


@pytest.fixture(scope="module")
def measured(truth):
    """Swings of unknown mass. One clamp has a noisy sensor, for its force alone."""
    episodes = []
    for seed in range(4):
        episode = simulate(truth, shaken(arc(), [7, 8, 0, 1], 1.0, seed))
        wrench = episode.clamp_wrench + np.random.default_rng(seed).normal(
            0, 0.05, episode.clamp_wrench.shape
        )
        wrench[:, 1] = wrench[..., 3:] = np.nan
        episodes.append(dataclasses.replace(episode, clamp_wrench=wrench))
    return episodes


def test_a_fit_finds_the_mass_and_keeps_it(measured, tmp_path):
    pliant.fit(measured, model="springs", steps=12).save(tmp_path / "cable.twin")
    twin = pliant.load(tmp_path / "cable.twin")
    assert twin.model.stats.mass == twin.summary["measured_mass"] == pytest.approx(MASS, rel=0.05)
    assert not any("per kg" in each.unit for each in twin.material())
    assert "Mass by the wrenches" in dict(twin.describe())
    error, size = twin.evaluate(measured).force_error()
    assert error < 0.3 * size


@pytest.mark.parametrize(
    ("factor", "keys", "message"),
    [
        (-1, {}, "opposite"),
        (1, {"mass": 1e3 * MASS}, "`mass` is 100"),
        (1, {"mass": 4 * MASS}, "`mass` is 0.4"),
    ],
)
def test_wrenches_that_contradict_the_model_are_refused(measured, factor, keys, message):
    with pytest.raises(pliant.InputError, match=message):
        pliant.fit(changed(measured, factor, **keys), model="springs", steps=1)


def test_a_column_for_each_clamp_is_needed(measured):
    episodes = [dataclasses.replace(each, clamp_wrench=each.clamp_wrench[:, :1]) for each in measured]
    with pytest.raises(pliant.InputError, match="number of clamps is 2"):
        pliant.fit(episodes, model="springs", steps=1)


def test_wrenches_that_are_noise_give_no_mass(measured):
    rng, model = np.random.default_rng(0), springs(measured[0], **TRUE_CABLE)
    noise = [dataclasses.replace(e, clamp_wrench=rng.normal(size=e.clamp_wrench.shape)) for e in measured]
    with pytest.warns(pliant.PliantWarning, match="give no mass"):
        assert WrenchObjective(Split(noise, 0), model, SINGLE_PROCESS).weigh(model) == {}
    assert model.stats.mass is None


def loss_of(model, episodes):
    split = Split(episodes, 0)
    windows = split.training.whole_windows(2)
    return WrenchObjective(split, model, SINGLE_PROCESS).loss(model, windows).value()


@torch.no_grad()
def test_the_loss_does_not_depend_on_the_forces_scale(measured):
    model = springs(measured[0], **TRUE_CABLE | {"bend": 0.1})
    assert loss_of(model, changed(measured, 1e3)).item() == pytest.approx(loss_of(model, measured).item())


def test_a_pusher_s_force_leads_to_the_friction_that_the_motion_hides():
    script = at_rest({"points": block(2, 0.06)["points"] + [0, 0, 0.005]}, 1.0, 30, ground=0.0, mass=MASS)
    path = np.add([-0.03, 0.03, 0.02], np.outer(script.time, [0.05, 0, 0]))[:, None]
    tool = {"gripper_closed": np.zeros((len(path), 1), bool), "gripper_radius": [0.02]}
    script = dataclasses.replace(script, gripper_position=path, **tool)
    model = pliant.models.Springs.create([script], pliant.models.ModelSettings(structure="solid"))
    model.constants.set(clearance=0.005, skin=0.005, stretch=100.0, friction=0.4)
    episodes = [simulate(model, script)] * 2
    split = Split(episodes, 0)
    objective = WrenchObjective(split, model, SINGLE_PROCESS)
    for friction in (0.25, 0.6):
        model.constants.set(friction=friction)
        loss = objective.loss(model, split.training.whole_windows(1))
        # With the distance held constant, only the wrenches have a gradient.
        totals = torch.cat([loss.total[:1].detach(), loss.total[1:]])
        (slope,) = torch.autograd.grad(loss.reduce(totals, loss.terms), model.constants.log["friction"])
        assert slope * (friction - 0.4) > 0.05


def test_the_force_error_counts_the_measured_components(truth, capsys):
    episode = simulate(truth, shaken(arc(), [0, 1, 7, 8], 0.3))
    wrench = episode.clamp_wrench + np.array([np.nan, 0.3, 0.4, 9, 9, 9])
    evaluation = pliant.Twin(truth).evaluate(dataclasses.replace(episode, clamp_wrench=wrench))
    assert json.loads(json.dumps(evaluation.as_dict()))["force_error_n"] == pytest.approx(0.5)
    show_errors(evaluation)
    assert "off by 0.5 N" in capsys.readouterr().out
    assert pliant.Twin(truth).evaluate(dataclasses.replace(episode, clamp_wrench=None)).force_error() is None


def test_a_model_without_forces_or_fingers_says_so(measured, hasty):
    tool = {
        "gripper_position": np.ones((measured[0].frame_count, 1, 3)),
        **pliant.parallel_fingers(0.05, 0.05),
    }
    tool["gripper_closed"] = np.zeros((measured[0].frame_count, 1), bool)
    episodes = changed(measured, **tool)
    with pytest.warns(pliant.PliantWarning) as caught:
        try:
            twin = pliant.fit([each.frames(0, 30) for each in episodes], model="particle-grid", steps=1)
        except pliant.FitFailed as failure:
            twin = failure.twin
    assert all(any(words in str(each.message) for each in caught) for words in ("no forces", "as a ball"))
    with pytest.warns(pliant.PliantWarning, match="as a ball"):
        assert twin.predict(episodes[0].frames(0, 5)).clamp_wrench is None

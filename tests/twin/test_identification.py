"""Identification of the constants: convergence, intervals, the user's say in them, and the log."""

import dataclasses
import functools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pliant
from benchmarks.common import fit_even_if_poor
from pliant.distributed import SINGLE_PROCESS
from pliant.fitting import budget
from pliant.fitting.identification.least_squares import LeastSquares
from pliant.fitting.identification.unknowns import GivenConstants, Unknowns
from pliant.fitting.point_objective import PointObjective
from pliant.fitting.split import Split
from pliant.models import Quantity
from pliant.rollout.variants import variant_paths
from pliant.rollout.windows import Window, particle_paths
from pliant.twin.training_log import TrainingLog
from tests.scenes import TRUE_CABLE, at_rest, cloth, gripped, rope, simulate, springs

fit = functools.partial(pliant.fit, model="springs")


def by_key(twin):
    return {each.key: each for each in twin.material()}


def noisy(episodes, size=1e-3):
    rng = np.random.default_rng(0)
    free = ~np.isin(np.arange(episodes[0].point_count), episodes[0].driven)[:, None]
    is_late = (np.arange(episodes[0].frame_count) > 1)[:, None, None]
    return [
        each.with_points(each.points + rng.normal(0, size, each.points.shape) * free * is_late)
        for each in episodes
    ]


@pytest.fixture(scope="module")
def truth(recordings):
    return by_key(pliant.Twin(springs(recordings[0], **TRUE_CABLE)))


@pytest.fixture(scope="module")
def identified(recordings):
    return fit(noisy(recordings), steps=40)


def test_variants_in_one_batch_are_the_rollouts_of_each_alone():
    episodes = [gripped(cloth(), point, 0.3, closed=slice(5, None), ground=-0.002) for point in (0, 5, 3)]
    model, windows = springs(episodes[0]), [Window.whole(each, 2) for each in episodes]
    materials = [
        {"friction": 0.1, "stretch": 50.0},
        {"friction": 1.0, "stretch": 50.0},
        {"friction": 1.0, "stretch": 900.0},
    ]
    variants = [functools.partial(model.constants.set, **each) for each in materials]
    together = variant_paths(model, windows, variants)
    assert (together[0].future - together[1].future).abs().max() > 1e-3
    for set_material, paths in zip(variants, together, strict=True):
        set_material()
        with torch.no_grad():
            torch.testing.assert_close(paths.future, particle_paths(model, windows).future, rtol=0, atol=1e-4)


def test_the_linearisation_predicts_the_loss(recordings):
    model, objective = (
        springs(recordings[0], **TRUE_CABLE | {"bend": 0.036}),
        PointObjective(Split(recordings, 0)),
    )
    unknowns = Unknowns(model, GivenConstants(), 5)
    problem = LeastSquares(
        unknowns, objective, objective.residual_batches(model, on_all=False), SINGLE_PROCESS, bool
    )
    x, bend = unknowns.read(), [each.key for each in unknowns.constants].index("bend")
    near = problem.linearise(x, np.array([bend]), np.ones(len(x)))
    below, above = problem.losses([x + sign * 0.02 * np.eye(len(x))[bend] for sign in (-1, 1)])
    assert near.gradient[bend] == pytest.approx((above - below) / 0.04, rel=0.3)
    # Reweighting overrates the curvature, so a step goes only part of the way.
    assert near.gradient[bend] / near.hessian[bend, bend] == pytest.approx(0.7 * math.log(1.2), rel=0.4)


def test_it_converges_in_a_few_steps_and_the_intervals_hold_the_truth(identified, truth):
    (_, first), (steps, second) = identified.log.stages[:2]
    assert (first, second) == ("identification", "intervals") and steps < 20
    found = by_key(identified)
    assert found["bend"].value == pytest.approx(truth["bend"].value, rel=0.05)
    assert found["bend"].high < 2 * found["bend"].low
    for key in ("stretch", "bend", "drag"):
        assert found[key].low <= truth[key].value <= found[key].high
        assert found[key].low <= found[key].value <= found[key].high


def test_noisier_recordings_give_a_wider_interval(identified, recordings):
    sharp, blurred = by_key(identified)["bend"], by_key(fit(noisy(recordings, 8e-3), steps=30))["bend"]
    assert math.log(blurred.high / blurred.low) > 1.5 * math.log(sharp.high / sharp.low)


def test_a_rope_that_only_lies_there_measures_nothing():
    twin = fit(noisy([at_rest(rope(), ground=0.0)], 1e-4), steps=12)
    for key in ("bend", "friction", "drag"):
        assert (by_key(twin)[key].low, by_key(twin)[key].high) == (0, math.inf)
    assert dict(twin.describe())["Table friction"] == "not measured"


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [
        (None, None, "2 N"),
        (1.5, 3.0, "2 N (1.5 to 3)"),
        (1.5, math.inf, "at least 1.5 N"),
        (0.0, 3.0, "at most 3 N"),
        (0.0, math.inf, "not measured"),
        (2.0, 2.0, "2 N (given)"),
    ],
)
def test_a_quantity_says_only_what_is_known(low, high, text):
    assert Quantity("EA", 2.0, "N", low, high).text == text


def test_a_slower_clock_changes_only_when_the_fit_stops(recordings, monkeypatch, hasty):
    def log_with(seconds_a_step):
        clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
        monkeypatch.setattr(budget, "time", clock)
        twin = fit(
            recordings, minutes=1, progress=lambda _: setattr(clock, "now", clock.now + seconds_a_step)
        )
        assert clock.now <= 60 + seconds_a_step
        return twin.log, twin.summary["validation_horizon"]

    (fast, fast_horizon), (slow, slow_horizon) = log_with(2.0), log_with(9.0)
    assert fast.losses[:3] == slow.losses[:3] and fast.validations[:4] == slow.validations[:4]
    assert fast_horizon == slow_horizon == pytest.approx(1.2) and len(fast.losses) > 2 * len(slow.losses)


def test_fixed_and_bounded_constants_stay_so_through_every_stage(recordings, truth, hasty):
    bend, twist = 1.3 * truth["bend"].value, truth["bend"].value
    twin = fit(
        recordings,
        model="residual",
        steps=16,
        fix={"bend": bend, "twist stiffness GJ": twist},
        bounds={"drag": (0, 0.2)},
    )
    found = by_key(twin)
    assert (found["bend"].value, found["twist"].value) == pytest.approx((bend, twist), rel=1e-4)
    assert found["bend"].text.endswith("(given)") and found["drag"].value <= 0.2001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fix": {"stiffness": 1.0}}, "no constant 'stiffness'. It has: stretch, bend"),
        ({"fix": {"drag": "low"}}, "finite number"),
        ({"fix": {"drag": 1e4}}, "can be 0.001 to 30 1/s"),
        ({"fix": {"drag": 1.0}, "bounds": {"air drag": (0, 2)}}, "twice"),
        ({"bounds": {"drag": (2, 1)}}, "lowest value and the highest"),
        ({"bounds": {"drag": (50, 60)}}, "can be 0.001 to 30"),
        ({"fix": {"drag": 1.0}, "model": "particle-grid"}, "It has: none"),
    ],
)
def test_constants_that_cannot_be_obeyed_are_refused(recordings, options, message, hasty):
    with pytest.raises(pliant.InputError, match=message):
        fit(recordings, steps=1, **options)


def test_a_trial_leaves_no_trace_in_the_model():
    model = springs(gripped(cloth(), 0, 0.3, ground=0.0))
    unknowns = Unknowns(model, GivenConstants(), 1)
    x, before = unknowns.read(), {key: value.clone() for key, value in model.state_dict().items()}
    for sign in (1, -1):
        unknowns.write(x + sign * 2.5 * unknowns.scales)
    unknowns.write(x)
    torch.testing.assert_close(dict(model.state_dict()), before)


def test_a_fixed_ratio_holds_while_its_parent_moves(recordings):
    unknowns = Unknowns(springs(recordings[0]), GivenConstants({"twist": 1.5e-3}), 5)
    for change in (-6, 6):
        unknowns.write(
            unknowns.read() + change * np.array([each.key == "bend" for each in unknowns.constants])
        )
        assert by_key(pliant.Twin(unknowns.model))["twist"].value == pytest.approx(1.5e-3, rel=1e-3)


def test_a_fit_whose_rollouts_all_diverge_gets_no_intervals(recordings, monkeypatch):
    residuals = PointObjective.residuals
    monkeypatch.setattr(
        PointObjective,
        "residuals",
        lambda *given: {term: each + np.inf for term, each in residuals(*given).items()},
    )
    twin = fit_even_if_poor(recordings, model="springs", steps=12)
    assert twin.log.diverged and all(each.low is None for each in twin.material())


def test_a_stiffness_cannot_be_fixed_without_a_mass(recordings):
    with pytest.raises(pliant.InputError, match="Give `mass` too"):
        fit([dataclasses.replace(each, mass=None) for each in recordings], steps=1, fix={"bend": 1e-3})


def test_a_continued_twin_learns_what_is_new_and_keeps_what_it_knew(identified, recordings, tmp_path):
    identified.save(tmp_path / "old.twin")
    script = at_rest(
        {"points": identified.model.structure.rest * [1, 1, 0] + [0, 0, 0.004]},
        1.0,
        ground=0.0,
        driven=[0, 1],
    )
    script = script.with_points(
        script.points + np.outer(script.time.clip(0, 0.3) ** 2, [-3.0, 1.0, 0])[:, None]
    )
    on_table = simulate(identified.model.extended([script]), script)
    twin = pliant.fit([on_table], start=tmp_path / "old.twin", steps=12)
    before, after = by_key(identified), by_key(twin)
    assert "friction" in after and "friction" not in before
    assert after["drag"].value == pytest.approx(before["drag"].value, rel=0.15)
    assert after["bend"].low > 0.5 * before["bend"].low and after["drag"].high < 2 * before["drag"].high
    assert twin.actions.in_air and twin.actions.on_table
    with pytest.raises(pliant.InputError, match="`model` can be: springs, residual"):
        pliant.fit(recordings, start=identified, model="softbody", steps=1)
    with pytest.raises(pliant.InputError, match="`max_nodes` is decided by"):
        pliant.fit(recordings, start=identified, max_nodes=5, steps=1)


def test_the_log_and_the_intervals_are_stored(identified, tmp_path):
    identified.save(tmp_path / "a.twin")
    loaded = pliant.load(tmp_path / "a.twin")
    assert loaded.log == identified.log and loaded.material() == identified.material()
    assert len(loaded.log.losses) == loaded.summary["steps"]
    assert loaded.log.validations[-1][1] < 0.3 * loaded.log.validations[0][1]


def test_a_long_log_is_thinned_evenly():
    log = TrainingLog()
    for step in range(5000):
        log.add_loss(step, -1.0)
    steps = [step for step, _ in log.losses]
    assert len(steps) == 1000 and steps[:50] == list(range(50)) and np.diff(steps).max() < 20

"""The residual model: what its network may and may not do, and what a fit makes of it."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pliant
from pliant.fitting import checkpoint, trainer
from pliant.fitting.recipes.residual import residual_stages
from pliant.models import ModelSettings, Residual, Springs
from pliant.models.residual.model import Ablation
from tests.scenes import (
    DRIVEN,
    SHAPES,
    TRUE_CABLE,
    arc,
    at_rest,
    cloth,
    gripped,
    moved,
    shaken,
    simulate,
    springs,
    start_and_actions,
)


def residual(episode, size=0.0, **settings):
    """With output weights of the given size, as if it had been trained."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = Residual.around(
            Springs.create([episode], ModelSettings()),
            Ablation(
                detached=settings.get("detached", False),
                **dict.fromkeys(settings.get("leave_out", ()), False),
            ),
        )
        for head in (model.network.direct, model.network.refined_and_gate):
            head.weight.data += size * torch.randn_like(head.weight)
    model.backbone.grippers = springs(episode).grippers
    return model.eval()


@pytest.mark.parametrize("shape", SHAPES)
def test_it_starts_as_exactly_its_backbone(shape):
    episode = shaken(SHAPES[shape](), DRIVEN[shape], 0.5)
    model = residual(episode)
    np.testing.assert_array_equal(simulate(model, episode).points, simulate(model.backbone, episode).points)


def test_the_correction_is_bounded_whatever_the_weights():
    episode = at_rest(arc(), 0.1)
    model = residual(episode, 1e4)
    state, actions = start_and_actions(model, episode, 10)
    _, plain = model.backbone.advance(state.physics, actions)
    _, pushed = model.advance(state, actions)
    gained = (pushed.physics.velocities - plain.velocities).mean(1).norm()
    assert 0.01 < gained < 3**0.5 * 24 * 1.85 * 0.1
    assert pushed.offsets.norm(dim=-1).max() <= 3**0.5 * 0.03 * model.features.size * 1.001


def test_held_points_are_left_alone():
    episode = gripped(arc(), 8, 0.6, closed=slice(0, 45), driven=[0, 1])
    model = residual(episode, 0.3)
    model.backbone.grippers.log_radii.data.fill_(np.log(0.1))
    state, actions = start_and_actions(model, episode, 55)
    gap = (model.advance(state, actions)[0] - model.backbone.advance(state.physics, actions)[0])[0].norm(
        dim=-1
    )
    assert gap[:44, :2].max() < 1e-6 and gap[:44, 8].max() < 0.1 * gap[:44, 7].max()
    assert gap[43, 2:8].min() > 1e-4 and gap[-1, 8] > 1e-4


def test_it_cannot_keep_a_held_object_moving(monkeypatch):
    episode = at_rest(arc(), 25, driven=DRIVEN["rope"])
    model = residual(episode, 1.0)
    model.backbone.constants.set(drag=1.0)

    def last_speed():
        return np.linalg.norm(np.diff(simulate(model, episode).points[-100:], axis=0), axis=-1).mean() / 0.01

    assert last_speed() < 0.002
    monkeypatch.setattr("pliant.models.residual.model._STILL_INTERVALS", 1000)
    assert last_speed() > 0.02


def test_it_sees_the_action_and_far_particles():
    episode = shaken(arc(), DRIVEN["rope"])
    model = residual(episode, 0.3)
    state, actions = start_and_actions(model, episode, 1)
    driven = actions.driven_position.clone()
    driven[:, 1, 0, 1] += 0.01
    pushes = [
        model.advance(state, dataclasses.replace(actions, driven_position=each))[1].acceleration
        for each in (driven, actions.driven_position)
    ]
    assert (pushes[0] - pushes[1])[0, 6].abs().max() > 1e-6


@pytest.mark.parametrize(("leave_out", "remembers"), [((), True), (("gate",), True), (("window",), False)])
def test_the_window_carries_earlier_steps(leave_out, remembers):
    episode = shaken(arc(), DRIVEN["rope"])
    model = residual(episode, 0.3, leave_out=leave_out)
    state, actions = start_and_actions(model, episode, 31)
    _, state = model.advance(state, actions.between(0, 30))
    blank = dataclasses.replace(state.memory, window=0 * state.memory.window)
    with_it, without = (
        model.advance(each, actions.between(30, 31))[1].acceleration
        for each in (state, dataclasses.replace(state, memory=blank))
    )
    assert torch.equal(with_it, without) != remembers


@pytest.mark.parametrize("shape", SHAPES)
def test_turning_the_scene_about_z_turns_the_prediction(shape):
    episode = shaken(SHAPES[shape](), DRIVEN[shape], 0.4)
    model = residual(episode, 0.1).double()
    turn, shift = Rotation.from_rotvec([0, 0, 2.3]), [0.7, -1.2, 0]
    expected = moved(simulate(model, episode), turn, shift).points
    np.testing.assert_allclose(simulate(model, moved(episode, turn, shift)).points, expected, atol=1e-5)


def test_advancing_in_parts_and_in_batches_gives_the_same():
    episode = gripped(arc(), 4, closed=slice(12, 43), driven=[0, 1])
    model = residual(episode, 0.05)
    state, actions = start_and_actions(model, episode, 60)
    with torch.no_grad():
        whole, last = model.advance(state, actions)
        first, middle = model.advance(state, actions.between(0, 27))
        second, _ = model.advance(middle.select([0] * 5), actions.between(27, 60).select([0] * 5))
    torch.testing.assert_close(first, whole[:, :27], rtol=0, atol=0)
    torch.testing.assert_close(last.positions, whole[:, -1], rtol=0, atol=0)
    torch.testing.assert_close(second, whole[:, 27:].expand(5, -1, -1, -1), rtol=0, atol=1e-4)


def test_thousands_of_particles_take_no_more_weights():
    sizes = []
    for side in (6, 50):
        episode = shaken(cloth(side, side, 1 / side), [0, side - 1], 0.12)
        model = residual(episode, 0.1)
        state, actions = start_and_actions(model, episode, 12)
        model.advance(state, actions)[0].square().sum().backward()
        assert 0 < model.network.embed.weight.grad.norm() < np.inf
        sizes.append(sum(value.numel() for value in model.network.parameters()))
    assert sizes[0] == sizes[1]


def test_gradients_pass_through_the_physics():
    episode = shaken(arc(), DRIVEN["rope"])
    model = residual(episode, 0.1).double()
    state, actions = start_and_actions(model, episode, 35)
    inputs = [
        *model.network.parameters(),
        model.backbone.constants.log["bend"],
        state.physics.motion,
        actions.driven_position,
    ]
    rng = np.random.default_rng(0)
    weights = torch.tensor(rng.normal(size=(35, 9, 3)))

    def loss():
        return (model.advance(state, actions)[0] * weights).sum()

    for tensor in inputs:
        tensor.requires_grad_()
    gradients = torch.autograd.grad(loss(), inputs)
    for tensor, gradient in zip(inputs, gradients, strict=True):
        change, ends = torch.tensor(rng.normal(size=tensor.shape)) * 1e-6, []
        with torch.no_grad():
            for step in (change, -2 * change):
                tensor += step
                ends.append(float(loss()))
            tensor += change
        assert ends[0] != ends[1]
        assert float((gradient * change).sum()) == pytest.approx((ends[0] - ends[1]) / 2, rel=5e-3, abs=1e-13)


def test_the_detached_form_moves_the_same_and_trains_the_network_alone():
    episode = shaken(arc(), DRIVEN["rope"])
    paths = []
    for detached in (False, True):
        model = residual(episode, 0.1, detached=detached).train()
        paths.append(model.advance(*start_and_actions(model, episode, 25))[0])
        paths[-1].square().sum().backward()
        assert (model.backbone.constants.log["bend"].grad is None) == detached
        assert model.network.embed.weight.grad.any()
        assert (set(residual_stages(model.backbone, model.ablation)[1][-1].rates) == {"network"}) == detached
    torch.testing.assert_close(*paths, rtol=0, atol=0)


@pytest.fixture(scope="module")
def in_a_draught():
    """A cable under a side force, whose markers slip as it moves. No spring can stand for either."""
    scripts = [shaken(arc(), DRIVEN["rope"], 1.2, seed) for seed in range(12)]
    truth = springs(scripts[0], gravity=(0, 2.0, -9.81), **TRUE_CABLE | {"drag": 4.0})
    recordings = [simulate(truth, script) for script in scripts]
    for points in (each.points for each in recordings):
        lean = points[:, 2:-2, 1] - points[:, [0, -1], 1].mean(1, keepdims=True)
        points[:, 2:-2, 0] += 0.015 * np.tanh(lean / 0.03) * [1, -1, 1, -1, 1]
    return recordings


@pytest.fixture(scope="module")
def fitted(in_a_draught):
    return pliant.fit(in_a_draught[1:], steps=100)


def test_the_default_fit_learns_what_the_backbone_misses(in_a_draught, fitted):
    assert fitted.model.name == "residual"
    assert fitted.summary["validation_error"] < 0.8 * fitted.summary["backbone_error"]
    alone = pliant.Twin(fitted.model.backbone)
    own, other = (twin.evaluate(in_a_draught[0]).mean("twin").mde for twin in (fitted, alone))
    assert own < 0.85 * other


def test_it_is_saved_whole(in_a_draught, fitted, tmp_path):
    fitted.save(tmp_path / "a.twin")
    before, after = (twin.predict(in_a_draught[0]) for twin in (fitted, pliant.load(tmp_path / "a.twin")))
    np.testing.assert_array_equal(after.points, before.points)
    np.testing.assert_array_equal(after.error_radius, before.error_radius)


def test_a_network_that_does_not_pay_is_dropped(recordings, monkeypatch, tmp_path, hasty):
    monkeypatch.setattr(trainer, "_MIN_GAIN", 0.99)
    twin = pliant.fit(recordings, steps=8)
    twin.save(tmp_path / "a.twin")
    loaded = pliant.load(tmp_path / "a.twin")
    assert loaded.model.name == "springs"
    assert loaded.summary["validation_error"] == pytest.approx(loaded.summary["backbone_error"], rel=0.05)
    assert "did not beat its backbone" in dict(loaded.describe())["Network"]


@pytest.mark.parametrize("stop", [9, 12])
def test_a_fit_resumes_in_the_network_s_stages(in_a_draught, tmp_path, monkeypatch, stop, hasty):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0.0)
    episodes, steps = [each.frames(0, 50) for each in in_a_draught], itertools.count(1)

    def interrupt(progress):
        if next(steps) == stop:
            assert progress.stage not in ("identification", "intervals", "refinement")
            raise KeyboardInterrupt

    with pytest.raises(pliant.FitInterrupted):
        pliant.fit(episodes, steps=14, checkpoint=tmp_path / "resume", progress=interrupt)
    pliant.fit(episodes, steps=14, checkpoint=tmp_path / "resume", resume=True).save(tmp_path / "a")
    pliant.fit(episodes, steps=14).save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()

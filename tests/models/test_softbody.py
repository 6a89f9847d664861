"""`--model softbody`, with a scene and on a tracked solid."""

import dataclasses
import math

import numpy as np
import pytest
import torch

import pliant
from pliant import InputError
from pliant.fitting.recipes import softbody as recipe
from pliant.kernels import compiling
from pliant.models import ModelSettings, SoftBody
from pliant.models.common import threaded_rollouts
from pliant.softbody import Box, Scene, Simulator
from pliant.solvers.projective.attachments import embedding_weights
from tests.models.grasp_checks import assert_grasp_gradients
from tests.scenes import at_rest, block, gripped, rope
from tests.solvers.projective.scenes import beam, limb, tendon_arm

MARKERS = np.array([[0.09, 0, 0], [0.09, 0.03, 0], [0.095, 0.015, 0.04], [0.045, 0.015, 0.03]])
SCENE = """
[[solid]]
name = "beam"
shape.box = { low = [0, 0, 0], high = [0.09, 0.03, 0.03] }
size = 0.015

[[pin]]
shape.box = { low = [0, 0, 0], high = [0, 0.03, 0.03] }
"""


def recorded(scene, controls=None, steps=30, **keys):
    """It is held at rest for the two observed frames."""
    simulator = Simulator(scene)
    rest = simulator.assembly.rest
    path = simulator.rollout(steps if controls is None else controls[2:]).positions.numpy()
    nodes, weights = embedding_weights(rest, simulator.assembly.bodies, MARKERS)
    points = np.einsum("kn,tknc->tkc", weights, np.concatenate([[rest, rest], path])[:, nodes])
    return pliant.Episode(time=np.arange(len(points)) / 100, points=points, controls=controls, **keys)


def unfitted(episode, scene=None):
    return pliant.Twin(SoftBody.create([episode], ModelSettings(scene=scene and scene.assemble())))


def pneumatic(strength):
    scene = beam(gravity=(0, 0, 0), fit=["strengths"], material={"damping": 0.01})
    scene.chamber("air", Box((0.015, 0, 0), (0.075, 0.03, 0.015)), hollow=False, strength=strength)
    return scene


def test_a_fit_finds_the_modulus_and_predicts_a_new_load(tmp_path):
    twin = pliant.fit([recorded(beam(material={"youngs": 2e5}))], scene=beam(fit=["youngs"]), steps=30)
    assert twin.material()[0].value == pytest.approx(2e5, rel=0.05)
    heavier = beam(material={"youngs": 2e5})
    heavier.mass(0.05, at=(0.085, 0.015, 0.015))
    loaded = recorded(heavier, load_position=[(0.085, 0.015, 0.015)], load_mass=[0.05])
    twin.save(tmp_path / "beam.twin")
    with pytest.warns(pliant.PliantWarning, match="loads"):
        predicted, again = (
            each.predict(loaded).points for each in (twin, pliant.load(tmp_path / "beam.twin"))
        )
    np.testing.assert_array_equal(predicted, again)
    assert np.abs(predicted - loaded.points).mean() < 0.1 * np.abs(loaded.points - MARKERS).mean()


def test_controls_drive_actuators_whose_strength_is_fitted():
    episode = recorded(pneumatic(2.0), 4e3 * np.linspace(0, 1, 22)[:, None] ** 2)
    twin = pliant.fit([episode], scene=pneumatic(1.0), steps=30)
    assert twin.material()[0].value == pytest.approx(2.0, rel=0.05)
    with pytest.raises(InputError, match="2 `controls`, and the scene's are: air"):
        twin.predict(dataclasses.replace(episode, controls=np.zeros((22, 2))))


def test_a_marker_that_rests_in_training_is_still_on_the_body():
    episode = recorded(beam())
    points = episode.points.copy()
    points[:, 3] = points[0, 3]
    predicted = unfitted(dataclasses.replace(episode, points=points), beam()).predict(episode).points
    assert np.ptp(predicted[:, 3, 2]) > 0.8 * np.ptp(episode.points[:, 3, 2])


def test_a_state_branches_and_has_gradients_for_the_controls():
    scene = limb("fixed", gravity=(0, 0, 0))
    episode = recorded(scene, 0.1 * np.arange(-2, 8).clip(0)[:, None])
    twin = unfitted(episode, scene)
    np.testing.assert_allclose(twin.predict(episode).points, episode.points, atol=3e-4)
    state, _, actions = twin.start(episode)
    factors = torch.tensor([0.0, 1.0], dtype=torch.float64, requires_grad=True)
    actions = actions.select([0, 0])
    actions = dataclasses.replace(actions, controls=actions.controls * factors[:, None, None])
    heights = twin.model.advance(state.select([0, 0]), actions)[0][:, -1, :, 2].mean(1)
    assert heights[1] < heights[0]
    assert (torch.autograd.grad(heights.sum(), factors)[0] < 0).all()


def test_a_tracked_solid_is_meshed_and_lifted_off_the_table(tmp_path):
    episode = gripped(block(4, 0.02), 63, 0.6, ground=0.0, mass=0.05)
    unfitted(at_rest(block(4, 0.02), ground=0.0, mass=0.05)).save(tmp_path / "block.twin")
    twin = pliant.load(tmp_path / "block.twin")
    points = twin.predict(episode).points
    assert "tetrahedra" in twin.model.describe()
    assert np.linalg.norm(points[-1, 63] - episode.gripper_position[-1, 0]) < 0.01
    assert points[..., 2].min() > -0.005
    assert np.linalg.norm(points[-1, 0] - points[-1, 63]) == pytest.approx(0.06 * 3**0.5, rel=0.2)


def lift(place, steps=12, radius=0.008, rise=0.02, sideways=0.0, others=(), tolerance=0.01):
    """A cube of 4 cm and eight cells on the table, and a closed gripper that moves off from `place`."""
    scene = Scene(ground=0.0, time_step=0.02, tolerance=tolerance)
    for index, low in enumerate([(0, 0, 0), *others]):
        scene.solid(f"cube{index}", Box(low, np.add(low, 0.04)), size=0.02, youngs=1e5, damping=0.01)
    share = np.sin(np.linspace(0, np.pi / 2, steps + 1)) ** 2
    episode = pliant.Episode(
        time=0.02 * np.arange(steps + 2),
        points=np.tile(scene.assemble().rest, (steps + 2, 1, 1)),
        gripper_position=(place + np.outer(np.r_[0, share], [sideways, 0, rise]))[:, None],
        gripper_radius=[0.012],
    )
    twin = unfitted(episode, scene)
    twin.model.grippers.start_from(radius, 1e5)
    state, _, actions = twin.start(episode)
    return twin.model, lambda: twin.model.advance(state, actions)[0][0, -1] - state.positions[0]


@pytest.mark.parametrize(("height", "rise"), [(0.042, 0.02), (0.05, 0.0)])
def test_a_grasp_holds_the_surface_between_nodes_or_misses(height, rise):
    model, moves = lift(np.array([0.027, 0.027, height]), steps=8)
    assert np.linalg.norm(model.binding.assembly.rest - [0.027, 0.027, height], axis=1).min() > 0.008
    top = np.linalg.norm(model.binding.assembly.rest - [0.03, 0.03, 0.04], axis=1) < 0.015
    # The cube tilts about the grasp, which is beside the middle of those nodes.
    assert moves()[top, 2].mean().item() == pytest.approx(rise, abs=0.004)


@pytest.mark.parametrize(("weights", "rise"), [(0.8, 0.0), (2.0, 0.02)])
def test_a_grasp_slips_if_it_cannot_bear_the_weight(weights, rise):
    model, moves = lift(np.array([0.02, 0.02, 0.04]))
    model.grippers.log_slip_force.data.fill_(math.log(9.81 * weights))
    assert moves()[:, 2].mean().item() == pytest.approx(rise, abs=0.002)


def test_a_gripper_that_holds_one_body_pushes_another():
    model, moves = lift(np.array([0.055, 0.02, 0.02]), rise=0.0, sideways=0.02, others=[(0.075, 0, 0)])
    model.grippers.centre.data[0, 0] = -0.015 / model.grippers.spacing
    shifts, bodies = moves()[:, 0].detach(), model.binding.assembly.bodies
    assert shifts[bodies == 0].mean() > 0.018 and shifts[bodies == 1].mean() > 0.008


@pytest.mark.parametrize("weights", [100.0, 1.5])
def test_the_grasps_place_size_and_strength_have_gradients(weights):
    model, moves = lift(np.array([0.026, 0.017, 0.043]), steps=4, radius=0.015, rise=0.015, tolerance=1e-6)
    grippers = model.grippers
    grippers.log_slip_force.data.fill_(math.log(9.81 * weights))
    grippers.log_stiffness.data.fill_(math.log(5e3))
    names = ["centre", "log_radii", "log_stiffness" if weights > 10 else "log_slip_force"]
    assert_grasp_gradients(grippers, names, lambda: (moves() * torch.arange(3.0)).square().sum(), 1e-3, 0.05)


def test_driven_points_carry_a_solid():
    episode = at_rest(block(3, 0.03), 0.3, driven=[2, 8, 20, 26])
    lifted = episode.points + np.outer(episode.time**2, [0.3, 0, 0.5])[:, None]
    points = unfitted(episode).predict(dataclasses.replace(episode, points=lifted)).points
    assert np.linalg.norm(points[-1] - lifted[-1], axis=1).max() < 0.015


@pytest.mark.parametrize(
    ("episode", "options", "message"),
    [
        (lambda: at_rest(rope(), ground=0.0), {"model": "softbody"}, "meshes only solids"),
        (lambda: at_rest({"points": 1e3 * MARKERS}), {"scene": beam()}, "millimetres"),
        (lambda: at_rest({"points": MARKERS}), {"scene": beam(), "model": "springs"}, "scene"),
        (lambda: at_rest({"points": MARKERS}), {"scene": beam(material={"damping": 0})}, "damping is zero"),
        (
            lambda: at_rest(block(), ground=0.0, controls=np.zeros((102, 1))),
            {"model": "softbody"},
            "give the `scene`",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
def test_input_that_does_not_suit_is_named(episode, options, message):
    with pytest.raises(InputError, match=message):
        pliant.fit([episode()], steps=1, **options)


def test_the_commands_fit_score_and_draw_a_scene(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    recorded(beam(), steps=20).save("sag.npz")
    (tmp_path / "beam.toml").write_text(SCENE)
    status, out, _ = run("fit", "sag.npz", "--scene", "beam.toml", "--steps", "2", "-o", "beam.twin")
    assert status == 0 and "Young's modulus" in out
    (tmp_path / "beam.toml").unlink()
    assert "softbody" in run("check", "beam.twin")[1]
    assert run("eval", "beam.twin", "sag.npz", "--report", "report.html")[0] == 0
    assert run("render", "beam.twin", "sag.npz", "-o", "sag.mp4")[0] == 0
    status, _, err = run("fit", "sag.npz", "--scene", "beam.toml", "-o", "other.twin")
    assert status == 2 and "beam.toml: there is no such file" in err


def motor_arm(**dynamics):
    scene = tendon_arm("tension", 1.0, size=0.03, gravity=(0, 0, 0), fit=["delay", "routes"])
    scene.actuator("motor", **dynamics)
    return scene


def waves(rate, count=45):
    return np.sin(rate * np.arange(-2, count).clip(0)[:, None] / 100)


def test_a_fit_finds_an_actuators_delay():
    twin = pliant.fit([recorded(motor_arm(delay=0.04), waves(12))], scene=motor_arm(), steps=22)
    assert {each.key: each.value for each in twin.material()}["delay_motor"] == pytest.approx(0.04, abs=0.006)


def test_a_robot_starts_in_motion_with_its_earlier_commands():
    episode = recorded(motor_arm(delay=0.04), waves(12))
    later = episode.frames(20, 45)
    predicted = unfitted(episode, motor_arm(delay=0.04)).predict(later).points
    assert np.abs(predicted - later.points).max() < 0.1 * np.ptp(later.points, axis=0).max()


@pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
def test_a_network_learns_what_the_scene_lacks(tmp_path, monkeypatch):
    def drifting(rate):
        episode = recorded(motor_arm(), waves(rate, 70))
        sideways = 0.003 * episode.controls[..., None] ** 2 * MARKERS[:, :1] / 0.09 * [0, 1, 0]
        return dataclasses.replace(episode, points=episode.points + sideways)

    scene, test = motor_arm(), drifting(11)
    backbone = unfitted(test, scene)
    # The scene is right, so the steps are left to the network.
    monkeypatch.setattr(recipe, "GRADIENTS", dataclasses.replace(recipe.GRADIENTS, most_steps=1))
    monkeypatch.setattr(recipe, "REFIT", dataclasses.replace(recipe.REFIT, most_steps=0))
    twin = pliant.fit([drifting(9), drifting(13)], model="residual", scene=scene, steps=150)
    twin.save(tmp_path / "arm.twin")
    assert "on softbody" in twin.model.describe()
    corrected, plain = (
        each.evaluate([test]).mean("twin").mde for each in (pliant.load(tmp_path / "arm.twin"), backbone)
    )
    assert corrected < 0.6 * plain


def test_rollouts_on_several_threads_have_the_same_results_and_gradients(monkeypatch):
    episode = recorded(motor_arm(delay=0.015), waves(12, 6))
    twin, found = unfitted(episode, motor_arm(delay=0.015)), []
    for threads in (1, 2):
        for module in (compiling, threaded_rollouts):
            monkeypatch.setattr(module, "thread_count", lambda threads=threads: threads)
        state, _, actions = twin.start(episode)
        factors = torch.tensor([0.5, 1.0, -1.0], dtype=torch.float64, requires_grad=True)
        actions = actions.select([0, 0, 0])
        actions = dataclasses.replace(actions, controls=actions.controls * factors[:, None, None])
        _, middle = twin.model.advance(state.select([0, 0, 0]), actions.between(0, 3))
        path = twin.model.advance(middle, actions.between(3, 6))[0]
        leaves = factors, twin.model.actuators.coordinates["delay"], twin.model.constants.log["youngs"]
        found.append([path, *torch.autograd.grad(path[..., 2].square().sum(), leaves)])
    for serial, parallel in zip(*found, strict=True):
        assert serial.abs().min() > 0 or serial.ndim > 1
        assert torch.allclose(serial, parallel, rtol=1e-6, atol=1e-12)

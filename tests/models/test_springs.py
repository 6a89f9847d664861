"""The springs model: symmetry, holds, gradients, stability and the interface's promises."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pliant
from pliant.models import ModelSettings, Springs
from tests.scenes import (
    DRIVEN,
    SHAPES,
    arc,
    at_rest,
    cloth,
    gripped,
    moved,
    rope,
    shaken,
    simulate,
    springs,
    start_and_actions,
    wave,
)


def unevenly(model):
    """Every parameter off its first value, as after a fit."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, value in model.named_parameters():
            size = 0.01 if name.startswith("rest.log") else 0.05 if name.startswith("rest") else 0.2
            value += size * torch.randn(value.shape, generator=generator)
        model.grippers.delay.zero_()
    return model


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("hold", ["driven", "gripper"])
def test_turning_the_scene_about_z_turns_the_prediction(shape, hold):
    points = SHAPES[shape]()
    floor = points["points"][:, 2].min() - 0.01
    episode = (
        shaken(points, DRIVEN[shape], 0.5) if hold == "driven" else gripped(points, 0, 0.5, ground=floor)
    )
    model = unevenly(springs(episode)).double()
    turn, shift = Rotation.from_rotvec([0, 0, 2.3]), [0.7, -1.2, 0]
    expected = moved(simulate(model, episode), turn, shift).points
    np.testing.assert_allclose(simulate(model, moved(episode, turn, shift)).points, expected, atol=1e-5)


def test_gripper_grasps_carries_and_releases():
    episode = gripped(cloth(), 0, seconds=2.5, closed=slice(20, 120), ground=0.0)
    model = springs(episode, clearance=1e-9)
    model.grippers.log_radii.data.fill_(np.log(0.04 / model.constants.spacing))
    points = simulate(model, episode).points
    np.testing.assert_allclose(points[:21], episode.points[:21], atol=1e-5)
    tool = Rotation.from_quat(episode.gripper_rotation[:, 0], scalar_first=True)
    local = np.stack(
        [tool.inv().apply(own - episode.gripper_position[:, 0]) for own in points.swapaxes(0, 1)]
    )
    assert np.flatnonzero(np.ptp(local[:, 20:121], axis=1).max(-1) < 0.01).tolist() == [0]
    assert points[120, 0, 2] > 0.1
    assert points[-1, 0, 2] < 0.1 < episode.gripper_position[-1, 0, 2]


def test_gripper_on_one_node_turns_a_stiff_rope():
    episode = at_rest(rope(5, 0.4), seconds=3)
    angle = np.pi / 2 * np.clip(episode.time - 0.1, 0, 1)
    rotation = Rotation.from_rotvec(np.outer(angle, [0, 0, 1])).as_quat(scalar_first=True)[:, None]
    episode = dataclasses.replace(episode, gripper_position=0 * rotation[..., 1:], gripper_rotation=rotation)
    tip = simulate(springs(episode, gravity=(0, 0, 0), bend=0.5, drag=10.0), episode).points[-1, -1]
    np.testing.assert_allclose(tip, [0, 0.4, 0], atol=1e-3)


@pytest.mark.parametrize("swivel", [-1.0, 1.0])
def test_without_a_recorded_rotation_the_fit_finds_whether_the_rope_swivels(swivel):
    episode = at_rest(rope(9, 0.4), gripper_position=np.zeros((102, 1, 3)))
    truth = springs(episode, bend=0.2, drag=2.0)
    truth.grippers.swivel.data.fill_(swivel)
    recording = simulate(truth, episode)
    assert (recording.points[:, -1, 2].min() < -0.3) == (swivel > 0)
    twin = pliant.fit([recording.converted(up="z")] * 3, model="springs", steps=30)
    assert (twin.predict(recording.converted(up="z")).points[:, -1, 2].min() < -0.3) == (swivel > 0)


def test_gripper_that_closes_in_the_air_takes_nothing():
    episode = gripped(rope(), 0, ground=0.0)
    episode = dataclasses.replace(episode, gripper_position=episode.gripper_position + np.array([0, 0, 0.5]))
    model = springs(at_rest(rope(), ground=0.0), clearance=1e-9)
    np.testing.assert_allclose(simulate(model, episode).points, episode.points, atol=1e-5)


def test_handover_between_two_grippers():
    episode = at_rest(rope(), seconds=1.5)
    paths = np.zeros((episode.frame_count, 2, 3))
    paths[:, 1, 2] = np.maximum(episode.time - 0.6, 0) * 0.2
    closed = np.column_stack([episode.time < 0.5, episode.time > 0.4])
    episode = dataclasses.replace(episode, gripper_position=paths, gripper_closed=closed)
    model = springs(episode)
    model.grippers.log_radii.data.fill_(np.log(0.015 / model.constants.spacing))
    np.testing.assert_allclose(simulate(model, episode).points[:, 0], paths[:, 1], atol=3e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_gradients_of_parameters_state_and_actions(shape):
    points = SHAPES[shape]()
    episode = gripped(
        points, 4, 0.2, closed=slice(4, 11), ground=points["points"][:, 2].min(), driven=DRIVEN[shape]
    )
    episode = episode.with_points(episode.points + wave(episode.time + 0.3, 0)[:, None] * [3, 3, 0])
    model = unevenly(
        springs(episode, clearance=1e-4, bend=0.02) if shape != "solid" else springs(episode)
    ).double()
    inputs = dict(model.named_parameters())
    # See test_grasp.py and test_cloth.py for the grasp and for plasticity.
    inputs = {name: value for name, value in inputs.items() if "grippers" not in name and "yield" not in name}
    # Nothing touches here. See test_contact.py.
    del inputs["contact.log_radius"]
    for name in ("skin", "self_friction", "prop_friction"):
        del inputs[f"constants.log.{name}"]
    model.stats = dataclasses.replace(model.stats, self_contact=False)
    model.contact.pushes_open.fill_(False)
    # At its default it would change the loss by less than rounding does.
    model.constants.set(quadratic_drag=0.05)
    state, actions = start_and_actions(model, episode, 14)
    if model.structure.kind != "rope":
        del inputs["clamp_roll"], inputs["clamp_offset"]
    inputs |= {"state": state.motion, "gravity": model.gravity}
    inputs |= {
        name: getattr(actions, name) for name in ("driven_position", "gripper_position", "gripper_rotation")
    }
    rng = np.random.default_rng(0)
    weights = torch.tensor(rng.normal(size=(14, *state.positions.shape[1:])))

    def loss():
        return (model.advance(state, actions)[0] * weights).sum()

    for tensor in inputs.values():
        tensor.requires_grad_()
    gradients = torch.autograd.grad(loss(), list(inputs.values()))
    for (name, tensor), gradient in zip(inputs.items(), gradients, strict=True):
        change, original = torch.tensor(rng.normal(size=tensor.shape)) * 1e-7, tensor.detach().clone()
        with torch.no_grad():
            ahead, behind = (
                float(loss()) for sign in (1, -1) if tensor.copy_(original + sign * change) is tensor
            )
            tensor.copy_(original)
        assert ahead != behind, name
        assert float((gradient * change).sum()) == pytest.approx((ahead - behind) / 2, rel=2e-3, abs=1e-13), (
            name
        )


@pytest.mark.parametrize("shape", SHAPES)
def test_no_reachable_parameters_blow_up(shape):
    points = SHAPES[shape]()
    episode = shaken(points, DRIVEN[shape], 0.7, ground=points["points"][:, 2].min() - 0.05)
    model, generator = springs(episode), torch.Generator().manual_seed(0)
    stiff = [name for name in ("stretch", "stretch_viscosity", "bend", "bulk") if name in model.constants.log]
    for corner in itertools.product([-100.0, 100.0], repeat=len(stiff)):
        for _ in range(3):
            # Everything lands on a bound, the local factors and the rest shape too.
            for value in model.parameters():
                value.data.copy_(100 * torch.randn(value.shape, generator=generator).sign())
            for name, value in zip(stiff, corner, strict=True):
                model.constants.log[name].data.fill_(value)
            model.clamp_parameters()
            assert np.abs(simulate(model, episode).points).max() < 5, corner


def test_divergence_names_the_frame():
    episode = shaken(arc(), DRIVEN["rope"])
    points = episode.points.copy()
    points[40:, 0] += 1e12
    with pytest.raises(pliant.DivergenceError, match="frame 40") as caught:
        simulate(springs(episode), episode.with_points(points))
    assert caught.value.frame == 40


def test_advancing_in_parts_and_in_batches_gives_the_same():
    episode = gripped(arc(), 4, closed=slice(10, 40), driven=[0, 1])
    model = unevenly(springs(episode))
    state, actions = start_and_actions(model, episode, 60)
    before = state.map(torch.clone)
    with torch.no_grad():
        whole, _ = model.advance(state, actions)
        first, middle = model.advance(state, actions.between(0, 25))
        second, _ = model.advance(middle.select([0] * 11), actions.between(25, 60).select([0] * 11))
    torch.testing.assert_close(state.motion, before.motion, rtol=0, atol=0)
    torch.testing.assert_close(first, whole[:, :25], rtol=0, atol=0)
    torch.testing.assert_close(second, whole[:, 25:].expand(11, -1, -1, -1), rtol=0, atol=1e-4)


def test_a_changed_parameter_takes_effect_at_once():
    episode = shaken(arc(), DRIVEN["rope"])
    model = springs(episode)
    before = simulate(model, episode).points
    model.constants.set(drag=20.0)
    assert np.abs(simulate(model, episode).points - before).max() > 0.01


def test_dense_points_ride_on_fewer_nodes():
    dense = {"points": cloth(24, 24, 0.0125)["points"]}
    episode = at_rest(dense, seconds=0.3)
    model = Springs.create([episode], ModelSettings(max_nodes=40))
    model.constants.set(drag=1e-9)
    assert (model.structure.kind, len(model.structure.rest)) == ("cloth", 40)
    turned = moved(episode, Rotation.from_rotvec([0.5, 0.2, 1.0]))
    drop = simulate(model, turned).points[-1] - turned.points[-1]
    np.testing.assert_allclose(drop, np.tile([0, 0, -9.81 * 0.3**2 / 2], (576, 1)), atol=8e-3)


def test_points_on_a_rope_s_surface_keep_their_distance_from_its_centreline():
    along, around = np.mgrid[0:0.8:80j, 0 : 1.6 * np.pi : 5j].reshape(2, -1)
    tube = np.column_stack([along, 0.008 * np.cos(around), 0.008 * np.sin(around)])
    episode = at_rest({"points": tube}, driven=list(range(10)))
    model = Springs.create([episode], ModelSettings())
    assert model.structure.kind == "rope"
    rings = simulate(model, episode).points.reshape(-1, 80, 5, 3)[:, 20:]
    assert rings[..., 2].min() < -0.3
    radii = np.linalg.norm(rings - rings.mean(2, keepdims=True), axis=-1)
    np.testing.assert_allclose(np.quantile(radii.mean(-1), [0.02, 0.98]), 0.008, atol=0.001)


def test_a_load_stays_on_its_node_however_far_the_observed_frames_move():
    episode = at_rest(rope(), mass=0.1, load_position=[[0.8, 0, 0]], load_mass=[0.05])
    episode = episode.with_points(episode.points + episode.time[:, None, None] * [1.0, 0, 0])
    state, _, _ = pliant.Twin(springs(episode)).start(episode, observe=30)
    assert state.added_mass[0].tolist() == [0] * 8 + [0.5]


@pytest.mark.parametrize(("mass", "expected"), [(None, "0.0625 N m^2 per kg"), (0.08, "0.005 N m^2")])
def test_material_is_physical_at_any_resolution(mass, expected):
    for count in (5, 17):
        model = springs(at_rest(rope(count), mass=mass), bend=0.05)
        assert {each.name: each.text for each in model.material()}["bending stiffness EI"] == expected

"""Fingers, obstacle meshes and wrenches, from an episode to its prediction, against what mechanics says."""

import dataclasses

import numpy as np
import pytest
import trimesh

import pliant
from pliant.rollout import windows as rollout
from tests.scenes import G, arc, at_rest, block, chain, rope, shaken, simulate, springs

MASS, RADIUS, FINGER = 0.2, 0.005, 0.004
HANGING = {"points": np.linspace([0, 0, 0], [0, 0, -0.5], 6), "edges": chain(6)}
WEIGHT = np.array([0, 0, -MASS * G, 0, 0, 0])


def lifted(shape, height):
    return shape | {"points": shape["points"] + np.array([0, 0, height])}


def with_gripper(episode, times, places, **keys):
    """With one gripper, open by default, that goes in straight lines between `places`."""
    path = np.column_stack([np.interp(episode.time, times, axis) for axis in np.transpose(places)])
    keys = {"gripper_closed": np.zeros((len(path), 1), bool)} | keys
    return dataclasses.replace(episode, gripper_position=path[:, None], **keys)


@pytest.mark.parametrize("load", [0, 0.3])
def test_a_gripper_bears_the_weight_of_a_hanging_rope_on_its_own_clock(load):
    loads = {"load_position": [[0, 0, -0.5]], "load_mass": [load]} if load else {}
    clock = np.arange(-5, 60) / 37
    held = {"gripper_time": clock, "gripper_position": np.zeros((len(clock), 1, 3))}
    episode = at_rest(HANGING, 1.5, mass=MASS, **held, **loads)
    wrench = simulate(springs(episode, drag=20.0, stretch=1e5), episode).gripper_wrench[:, 0]
    predicted = (clock > episode.time[1]) & (clock <= episode.time[-1])
    assert np.array_equal(~np.isnan(wrench).any(1), predicted)
    np.testing.assert_allclose(wrench[predicted][-1], WEIGHT * (1 + load / MASS), rtol=0.01, atol=1e-3)


def test_an_accelerating_clamp_feels_the_inertia_in_time():
    episode = at_rest(HANGING, 1.5, driven=[0], mass=MASS)
    points, phase = episode.points.copy(), 6 * (episode.time - episode.time[1]).clip(0)
    points[:, 0, 2] += 0.1 * (1 - np.cos(phase))
    model = springs(episode, stretch=3e4, stretch_viscosity=100.0, drag=1e-9)
    force = simulate(model, episode.with_points(points)).clamp_wrench[:, 0, 2]
    # The path is straight within a step, so the inertia shows half a step late, which is 0.022 N.
    np.testing.assert_allclose(force[50:-1], -MASS * (G + 3.6 * np.cos(phase[50:-1])), atol=0.03)


@pytest.mark.parametrize("driven", [[0, 8], [8, 0]])
def test_two_clamps_share_the_weight_in_the_order_of_driven(driven):
    episode = at_rest(arc(), 2.0, driven=driven, mass=MASS)
    forces = simulate(springs(episode, bend=1e-6, stretch=1e4, drag=8.0), episode).clamp_wrench[-1, :, :3]
    np.testing.assert_allclose(forces[:, 2], -MASS * G / 2, rtol=0.01)
    assert (forces[:, 0] * episode.points[0, driven, 0] < 0).all() and abs(forces[:, 0].sum()) < 0.01


@pytest.mark.parametrize("ends", [[0, -1], [-1, 0]])
def test_the_clamps_of_a_registered_rope_keep_their_order(ends):
    model = springs(at_rest(arc(), driven=[0, 8], mass=MASS), bend=1e-6, drag=8.0)
    episode = at_rest({"points": arc(30)["points"]}, driven=np.arange(30)[ends])
    pulls = simulate(model, episode).clamp_wrench[-1, :, 0]
    assert (pulls * episode.points[0, ends, 0] < 0).all()


def test_a_cantilever_loads_its_clamp_with_its_moment():
    episode = at_rest(rope(9, 0.4), 2.0, driven=[0, 1], mass=MASS)
    wrench = simulate(springs(episode, bend=3.0, drag=30.0), episode).clamp_wrench[-1, 0]
    # The centre of mass is at 0.2 m, and the clamp's middle at 0.025 m.
    np.testing.assert_allclose(wrench, [0, 0, -MASS * G, 0, MASS * G * 0.175, 0], rtol=0.01, atol=1e-3)


def test_a_pusher_feels_the_friction_of_the_table():
    episode = at_rest(lifted(block(3, 0.04), RADIUS), 1.5, 30, ground=0.0, mass=MASS)
    places = [[-0.03, 0.04, 0.025], [0.07, 0.04, 0.025]]
    episode = with_gripper(episode, [0, 1.5], places, gripper_radius=[0.02])
    model = springs(episode, clearance=RADIUS, skin=RADIUS, stretch=1e3, friction=0.4, drag=1e-3)
    along, _, up = simulate(model, episode).gripper_wrench[30:44, 0, :3].mean(0)
    assert along == pytest.approx(-0.4 * (MASS * G + up), rel=0.02)


def test_wrenches_do_not_depend_on_the_rollout_s_chunks(monkeypatch):
    episode = shaken(arc(), [0, 1, 7, 8], 0.3, mass=MASS)
    model = springs(episode)
    whole = simulate(model, episode).clamp_wrench
    monkeypatch.setattr(rollout, "_STATES_AT_ONCE", 9 * 7)
    np.testing.assert_allclose(simulate(model, episode).clamp_wrench, whole, atol=1e-3)


def test_a_twin_without_a_mass_predicts_no_wrench_and_passes_on_no_measured_one():
    episode = at_rest(HANGING, 0.1, driven=[0])
    measured = dataclasses.replace(episode, clamp_wrench=np.ones((episode.frame_count, 1, 6)))
    assert simulate(springs(episode), measured).clamp_wrench is None


def lying_rope(seconds):
    """Along x, with its middle at the origin."""
    return at_rest(
        {"points": np.linspace([-0.1, 0, RADIUS], [0.1, 0, RADIUS], 6), "edges": chain(6)},
        seconds,
        ground=0.0,
    )


def on_table(episode):
    return springs(episode, clearance=RADIUS, skin=RADIUS, bend=0.1, friction=0.8, rolling_friction=3.0)


def test_open_fingers_straddle_a_rope_and_push_it_when_they_move_sideways():
    places = [[0, 0, 0.06], [0, 0, RADIUS], [0, 0, RADIUS], [0, 0.06, RADIUS]]
    episode = with_gripper(
        lying_rope(1.5), [0, 0.4, 0.5, 1.5], places, **pliant.parallel_fingers(0.05, 0.04, FINGER)
    )
    middle = simulate(on_table(episode), episode).points[:, 2:4].mean(1)
    assert np.abs(middle[:70] - middle[0]).max() < 2e-4
    assert middle[-1, 1] == pytest.approx(0.06 - 0.025 + RADIUS, abs=1e-3)


def test_a_moving_jaw_sweeps_a_rope_towards_the_fixed_finger():
    episode = lying_rope(1.0)
    opening = np.interp(episode.time, [0, 1], [0.05, 0.02])[:, None]
    jaw = pliant.single_jaw(0.06, 0.15, FINGER)
    episode = with_gripper(episode, [0], [[0, -0.035, 0.002]], gripper_opening=opening, **jaw)
    middle = simulate(on_table(episode), episode).points[:, 2:4, 1].mean(1)
    assert abs(middle[25]) < 2e-4
    assert middle[-1] == pytest.approx(-0.035 + 0.02 - RADIUS, abs=1e-3)


@pytest.mark.parametrize("is_logged", [True, False])
@pytest.mark.parametrize("shape", [pliant.parallel_fingers, pliant.single_jaw])
def test_fingers_that_shut_on_a_rope_lift_it_and_drop_it(shape, is_logged):
    episode = dataclasses.replace(lying_rope(1.5), mass=MASS)
    time = episode.time[:, None]
    keys = {"gripper_closed": (time > 0.3) & (time < 1.1), **shape(0.05, 0.06, FINGER)}
    if is_logged:
        keys["gripper_opening"] = np.interp(time, [0.2, 0.35, 1.05, 1.2], [0.05, 0.008, 0.008, 0.05])
    beside = -0.006 * (shape is pliant.single_jaw)
    episode = with_gripper(episode, [0.4, 0.8], [[0, beside, RADIUS], [0, beside, 0.06]], **keys)
    prediction = simulate(on_table(episode), episode)
    middle = prediction.points[:, 2:4].mean(1)
    assert np.abs(middle[38] - middle[0]).max() < 2e-3
    assert middle[100, 2] == pytest.approx(0.06, abs=3e-3) and middle[-1, 2] < 0.01
    assert prediction.gripper_wrench[90:104, 0, 2].mean() == pytest.approx(-MASS * G, rel=0.1)


def trough():
    """A V along x with sides at 45 degrees, whose bottom is the x axis."""
    vertices = [[x, y, abs(y)] for x in (-1, 1) for y in (-0.1, 0, 0.1)]
    return {"obstacle_vertices": vertices, "obstacle_faces": [[0, 1, 3], [1, 4, 3], [1, 2, 4], [2, 5, 4]]}


@pytest.mark.parametrize("far", [0, 5e5])
def test_a_rope_slides_to_the_bottom_of_a_concave_mesh(far):
    shape, mesh = rope(5, 0.2), trough()
    shape["points"] += [far, 0.03, 0.06]
    mesh["obstacle_vertices"] += np.array([far, 0, 0])
    episode = at_rest(shape, 1.5, **mesh)
    points = simulate(springs(episode, skin=RADIUS, prop_friction=0.1, drag=5.0), episode).points
    # A mesh is 1 mm thick on either side.
    np.testing.assert_allclose(points[-1, :, 1:], [[0, (RADIUS + 0.001) * 2**0.5]] * 5, atol=1e-3)


def test_a_rope_rests_on_a_mesh_from_a_file_even_between_its_nodes(tmp_path):
    trimesh.creation.cylinder(20, 400, sections=64).export(tmp_path / "bar.stl")
    pose = {"position": [0.1, 0, -0.02], "rotation": [0.5**0.5, 0.5**0.5, 0, 0]}
    bar = pliant.load_obstacle(tmp_path / "bar.stl", units="mm", **pose)
    episode = at_rest(lifted(rope(4, 0.2), 0.03), 0.8, **bar)
    points = simulate(springs(episode, skin=RADIUS, bend=0.3, drag=5.0), episode).points
    assert points[-1, 1:3, 2].mean() == pytest.approx(RADIUS + 0.001, abs=1e-3)

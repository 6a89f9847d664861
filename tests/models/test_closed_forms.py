"""The springs model against mechanics that can be solved by hand."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

from tests.scenes import (
    SHAPES,
    G,
    arc,
    at_rest,
    block,
    chain,
    moved,
    rope,
    simulate,
    springs,
    start_and_actions,
)

NONE = 1e-12


@pytest.mark.parametrize("shape", SHAPES)
def test_free_fall(shape):
    episode = at_rest(SHAPES[shape]())
    model = springs(episode, rests_as_seen=True, drag=NONE)
    drop = simulate(model, episode).points[-1] - episode.points[-1]
    # Semi-implicit Euler falls as if it had started half a substep early.
    dt = model.time_step / model.simulator(()).substeps
    np.testing.assert_allclose(drop, np.tile([0, 0, -G * (1 + dt) / 2], (len(drop), 1)), atol=2e-4)


def test_drag_gives_the_terminal_speed():
    episode = at_rest(rope(), seconds=2)
    height = simulate(springs(episode, drag=6.0), episode).points[-2:, 0, 2]
    assert (height[0] - height[1]) / 0.01 == pytest.approx(G / 6.0, rel=0.02)


def test_quadratic_drag_gives_the_terminal_speed():
    episode = at_rest(rope(), seconds=2)
    height = simulate(springs(episode, drag=1e-9, quadratic_drag=4.0), episode).points[-2:, 0, 2]
    assert (height[0] - height[1]) / 0.01 == pytest.approx(np.sqrt(G / 4.0), rel=0.02)


def test_hanging_chain_is_a_catenary():
    episode = at_rest(arc(25), seconds=6, driven=[0, 24])
    model = springs(episode, bend=1e-8, stretch=3000.0, drag=6.0)
    x, _, z = simulate(model, episode).points[-1].T
    length, span = model.structure.node_share.sum(), x[0] - x[-1]
    a = brentq(lambda a: 2 * a * np.sinh(span / (2 * a)) - length, 0.01, 10)
    # The chain stretches by 0.1%, and its links are chords.
    np.testing.assert_allclose(z - z[0], a * (np.cosh(x / a) - np.cosh(span / (2 * a))), atol=1.5e-3)


def test_hanging_rope_stretches_by_its_weight():
    hanging = {"points": np.linspace([0, 0, 0], [0, 0, -1], 8), "edges": chain(8)}
    episode = at_rest(hanging, seconds=3, driven=[0])
    tip = simulate(springs(episode, stretch=200.0, drag=10.0), episode).points[-1, -1, 2]
    assert -tip - 1 == pytest.approx(G / (2 * 200.0), rel=2e-3)


def test_pendulum_period():
    length, angle = 0.5, 0.1
    bob = length * np.array([np.sin(angle), 0, -np.cos(angle)])
    episode = at_rest({"points": np.array([0 * bob, bob]), "edges": chain(2)}, seconds=8, driven=[0])
    model = springs(episode, stretch=1e5, bend=1e-9, bend_viscosity=NONE, drag=NONE)
    x = simulate(model, episode).points[:, 1, 0]
    before = np.flatnonzero((x[:-1] > 0) & (x[1:] <= 0))
    crossings = episode.time[before] + 0.01 * x[before] / (x[before] - x[before + 1])
    assert np.diff(crossings).mean() == pytest.approx(
        2 * np.pi * np.sqrt(length / G) * (1 + angle**2 / 16), rel=1e-3
    )


@pytest.mark.parametrize("segments", [6, 18])
def test_cantilever_sag(segments):
    length, bend, stretch = 0.5, 8.0, 2e4
    episode = at_rest(rope(segments + 2, length * (1 + 1 / segments)), seconds=1.5, driven=[0, 1])
    model = springs(episode, bend=bend, stretch=stretch, drag=30.0).double()
    sag = -simulate(model, episode).points[-1, -1, 2]
    # Bending and shear. Lumping the weight on the nodes adds 1 / (3 n^2), under 1%.
    assert sag == pytest.approx(G * length**4 / (8 * bend) + G * length**2 / (2 * stretch), rel=0.012)


def test_cantilever_rings_at_its_first_frequency():
    bend = 0.5
    episode = at_rest(rope(18, 0.5 * 17 / 16), seconds=4, driven=[0, 1])
    model = springs(episode, bend=bend, stretch=2e4, drag=NONE, gravity=(0, 0, -0.5)).double()
    tip = simulate(model, episode).points[:, -1, 2]
    down = np.flatnonzero((tip[:-1] > tip.mean()) & (tip[1:] <= tip.mean()))
    assert 2 * np.pi / (0.01 * np.diff(down).mean()) == pytest.approx(
        3.516 * np.sqrt(bend) / 0.5**2, rel=0.015
    )


@pytest.mark.parametrize("shape", [rope, block])
@pytest.mark.parametrize(("slope", "slides"), [(0.38, False), (0.42, True), (0.6, True)])
def test_stick_and_slip_on_a_slope(shape, slope, slides):
    friction, angle, downhill = 0.4, np.arctan(slope), np.array([0.6, 0.8, 0])
    flat = shape()
    flat["points"] = flat["points"] * [1, 1, 0.5]
    episode = at_rest(flat, seconds=2, ground=0.0)
    gravity = G * (np.sin(angle) * downhill - [0, 0, np.cos(angle)])
    constants = {
        "friction": friction,
        "clearance": NONE,
        "drag": NONE,
        "stretch": 2000.0,
        "stretch_viscosity": 2.0,
    }
    points = simulate(springs(episode, gravity=gravity.tolist(), **constants).double(), episode).points
    along = points.mean(axis=1) @ downhill
    if slides:
        acceleration = (along[200] - 2 * along[150] + along[100]) / 0.5**2
        assert acceleration == pytest.approx(G * (np.sin(angle) - friction * np.cos(angle)), rel=0.01)
    else:
        assert abs(along[-1] - along[100]) < 1e-7
    assert points[..., 2].min() > -1e-6


@pytest.mark.parametrize("shape", SHAPES)
def test_momentum_is_conserved(shape):
    episode = at_rest(SHAPES[shape]())
    model = springs(episode, gravity=(0, 0, 0), drag=NONE, quadratic_drag=NONE).double()
    state, actions = start_and_actions(model, episode, 100)
    motion = state.motion.clone()
    motion[:, 1, :, 1:] = torch.tensor(np.random.default_rng(0).normal(0.2, 0.5, motion[:, 1, :, 1:].shape))
    state, system = dataclasses.replace(state, motion=motion), model.system()

    def momenta(state):
        linear = system.mass[:, None] * state.velocities[0]
        angular = torch.linalg.cross(state.positions[0], linear).sum(0)
        if system.beams:
            angular = angular + system.beams.inertia @ state.motion[0, 1, len(linear) :, 1:]
        return torch.cat([linear.sum(0), angular])

    _, end = model.advance(state, actions)
    assert (end.velocities - state.velocities).abs().max() > 0.1
    torch.testing.assert_close(momenta(end), momenta(state), rtol=0, atol=1e-10)


@pytest.mark.parametrize("shape", ["rope", "branched", "cloth"])
def test_curved_rest_shape_holds_in_any_pose(shape):
    curved = SHAPES[shape]()
    curved["points"] = curved["points"] + np.outer(curved["points"][:, 0] ** 2, [0, 0.5, 1])
    episode = at_rest(curved)
    model = springs(episode, rests_as_seen=True, gravity=(0, 0, 0), bend=0.05)
    turned = moved(episode, Rotation.from_rotvec([1.9, -0.7, 1.1]), [0.2, 0.1, 0.4])
    # The unseen roll is estimated, to a few milliradians.
    np.testing.assert_allclose(simulate(model, turned).points, turned.points, atol=5e-4)


def test_straightened_rope_curls_back():
    curved = at_rest(arc())
    model = springs(curved, rests_as_seen=True, gravity=(0, 0, 0), bend=0.05, drag=8.0)
    points = simulate(model, at_rest(rope(9, model.structure.node_share.sum()), seconds=4)).points[-1]

    def distances(points):
        return np.linalg.norm(points[:, None] - points, axis=-1)

    np.testing.assert_allclose(distances(points), distances(curved.points[0]), atol=1e-3)


def test_volume_springs_keep_the_volume():
    episode = at_rest(block(), seconds=2, ground=0.0)

    def lost_volume(bulk):
        model = springs(episode, stretch=6.0, bulk=bulk, drag=10.0, friction=0.02, clearance=NONE)
        corners = simulate(model, episode).points[-1][model.structure.tetrahedra]
        return 1 - np.linalg.det(corners[:, 1:] - corners[:, :1]).sum() / 6 / 0.12**3

    assert lost_volume(0.01) > 0.03
    assert abs(lost_volume(20.0)) < 0.003


def test_a_load_is_a_mass():
    hanging = {"points": np.linspace([0, 0, 0], [0, 0, -1], 5), "edges": chain(5)}
    episode = at_rest(hanging, seconds=4, driven=[0], mass=0.2, load_position=[[0, 0, -1]], load_mass=[0.4])
    tip = simulate(springs(episode, stretch=500.0, drag=10.0), episode).points[-1, -1, 2]
    assert -tip - 1 == pytest.approx(G * (0.5 + 0.4 / 0.2) / 500.0, rel=2e-3)

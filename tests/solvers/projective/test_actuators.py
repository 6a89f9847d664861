"""Tendons, reinforced chambers, a stiffening material and actuator dynamics, against what they should do."""

import numpy as np
import pytest
import torch

from pliant import InputError
from pliant.softbody import Box, Scene, Simulator, load_scene
from pliant.solvers.actuation import ActuatorDynamics
from pliant.solvers.projective import workspace
from pliant.solvers.projective.rest_hessian import NO_FACTOR
from tests.solvers.projective.scenes import beam, finger, tendon_arm

STATIC = {
    "gravity": (0, 0, 0),
    "time_step": 0.2,
    "integrator": "euler",
    "tolerance": 1e-3,
    "iterations": 2000,
}


def settled(scene, control, **values):
    """The displacements (N, 3) and the rest positions, once a command that is ramped up has acted."""
    simulator = Simulator(scene, **values)
    ramp = control * np.minimum(1, np.arange(1, 11) / 5)[:, None]
    return (simulator.rollout(ramp).positions[-1] - simulator.rest).numpy(), simulator.assembly.rest


def tip_move(scene, control, **values):
    moves, rest = settled(scene, control, **values)
    return moves[rest[:, 0] == rest[:, 0].max()].mean(0)


def test_a_tendon_bends_a_beam_as_its_moment_does():
    tension, length, arm, rigidity = 0.05, 0.24, 0.011, 1e5 * 0.03**4 / 12
    rise = tip_move(tendon_arm("tension", 1.0, length, 0.0075, **STATIC), tension)[2]
    assert rise == pytest.approx(tension * arm * length**2 / (2 * rigidity), rel=0.12)


def test_two_tendons_on_a_pulley_bend_it_both_ways():
    scene = tendon_arm("tension", 1.0, **STATIC)
    up, down = tip_move(scene, 0.5), tip_move(scene, -0.5)
    assert up[2] > 1e-3
    assert down[2] == pytest.approx(-up[2], rel=0.1)
    assert max(up[0], down[0]) < 0


def test_a_tendon_that_is_reeled_in_takes_up_its_slack_first():
    scene = tendon_arm("length", 1e-3, tendon={"slack": 0.002}, **STATIC)
    assert np.abs(tip_move(scene, 1.9)).max() < 1e-9
    taut = tip_move(tendon_arm("length", 1e-3, **STATIC), 1.0)
    assert taut[2] > 1e-3
    assert tip_move(scene, 3.0) == pytest.approx(taut, abs=1e-5)


def test_a_stiff_tendon_sets_a_length_whatever_the_material():
    scene = tendon_arm("length", 1e-3, tendon={"stiffness": 1e6}, **STATIC)
    assert tip_move(scene, 2.0, youngs=4e5)[2] == pytest.approx(tip_move(scene, 2.0)[2], rel=0.02)


def test_a_route_that_is_changed_acts_as_one_in_the_scene():
    scene = tendon_arm("tension", 1.0, 0.18, **STATIC)
    routes = scene.assemble().routes - [0, 0, 0.0055]
    assert tip_move(scene, 0.1, routes=routes)[2] == pytest.approx(tip_move(scene, 0.1)[2] / 2, rel=0.1)


def test_fibres_stop_a_chamber_from_ballooning_and_it_still_bends():
    def widening_and_bend(reinforcement):
        moves, rest = settled(finger(reinforcement, 0.006, **STATIC), 1.2e4)
        middle = np.abs(rest[:, 0] - 0.04) < 0.01
        sides = [moves[middle & (rest[:, 1] == y), 1].mean() for y in (0, 0.024)]
        return sides[1] - sides[0], -moves[rest[:, 0] == 0.08, 2].mean()

    (ballooned, _), (held, bend) = widening_and_bend(0), widening_and_bend(1e5)
    assert ballooned > 5e-4
    assert abs(held) < ballooned / 2
    assert bend > 1e-3
    with pytest.raises(InputError, match="no fibres"):
        Simulator(finger(), reinforcement=1e5)


def test_a_chamber_that_is_moved_towards_the_middle_bends_less():
    scene = finger(**STATIC)
    lower, own = (tip_move(scene, 5e3, chamber_shifts=[[0, 0, z]])[2] for z in (-0.003, 0))
    assert 0.1 < lower / own < 0.7
    with pytest.raises(InputError, match="through its wall"):
        Simulator(scene, chamber_shifts=[[0, 0, 0.006]])


def test_a_stiffening_material_is_the_same_at_small_strains_and_stiffer_at_large_ones():
    def ratio(pressure):
        plain, stiffening = (
            tip_move(finger(material={"stiffening": each}, **STATIC), pressure)[2] for each in (0, 20)
        )
        return stiffening / plain

    assert ratio(100) == pytest.approx(1, abs=0.01)
    assert ratio(1.2e4) < 0.85


def test_the_warped_hessian_gives_the_same_motion_in_fewer_iterations(monkeypatch):
    scene = beam(0.015, {"poisson": 0.495}, tolerance=1e-4, iterations=3000)
    warped = Simulator(scene).rollout(8)
    monkeypatch.setattr(workspace, "banded_factor", lambda *_: NO_FACTOR)
    plain = Simulator(scene).rollout(8)
    assert (warped.positions - plain.positions).abs().max() < 1e-6
    assert warped.convergence.iterations.sum() < plain.convergence.iterations.sum() / 4


def responses(commands, step=0.01, **constants):
    dynamics = ActuatorDynamics(
        *(torch.tensor([constants.get(name, 0.0)]).double() for name in ActuatorDynamics._fields)
    )
    commands = torch.tensor(commands).double()[None, :, None]
    return dynamics.respond(dynamics.settled(0 * commands[:, 0], step), commands, step)[0][0, :, 0].numpy()


def test_each_constant_of_an_actuator_does_what_it_is_named_for():
    time = np.arange(1, 201) / 100
    assert responses(time) == pytest.approx(time)
    assert responses(time, delay=0.125) == pytest.approx((time - 0.125).clip(0), abs=1e-7)
    assert responses(1 + 0 * time, lag=0.5) == pytest.approx(1 - np.exp(-time / 0.5), abs=0.005)
    assert responses([0.2, 0.5, -0.1, -1.0], dead_band=0.25) == pytest.approx([0, 0.25, 0, -0.75])
    assert responses([0.2, 1.0, 0.6, 0.0, -1.0], hysteresis=0.25) == pytest.approx(
        [0, 0.75, 0.75, 0.25, -0.75]
    )


def test_a_simulator_delays_its_commands_and_remembers_earlier_ones():
    scene, late = (
        tendon_arm("tension", 1.0, gravity=(0, 0, 0), integrator="euler", tolerance=1e-5) for _ in range(2)
    )
    late.actuator("motor", delay=0.03)
    at_once = Simulator(scene).rollout(np.ones((3, 1))).positions
    simulator = Simulator(late)
    assert torch.allclose(simulator.rollout(np.ones((6, 1))).positions[3:], at_once, atol=1e-7)
    already = simulator.start(controls=np.array([[0.0], [1], [1], [1]]))
    assert torch.allclose(simulator.rollout(np.zeros((3, 1)), already).positions, at_once, atol=1e-7)


def test_a_scene_file_has_the_new_parts(tmp_path):
    (path := tmp_path / "arm.toml").write_text("""
        [[solid]]
        name = "arm"
        shape.box = { low = [0, 0, 0], high = [0.09, 0.03, 0.03] }
        size = 0.015
        stiffening = 2
        [[tendon]]
        name = "Motor"
        path = [[0, 0.015, "0,026"], [0.09, 0.015, 0.026]]
        by = "Length"
        slack = "0,002"
        [[actuator]]
        name = "Motor"
        delay = 0.2
        """)
    assembly = load_scene(path).assemble()
    assert (assembly.materials[0, 4], assembly.slack[0], assembly.by_length[0]) == (2, 0.002, 1)
    assert assembly.dynamics.tolist() == [[0.2, 0, 0, 0]]


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda scene: scene.tendon("a", path=[(0, 15, 26), (90, 15, 26)]), "leaves the bodies"),
        (lambda scene: scene.tendon("a", path=[(0, 0, 0)]), "2 to 200 places"),
        (lambda scene: scene.tendon("a", path=[(0, 0, 0), (0.05, 0, 0)], slack=0.01), "has `slack`"),
        (lambda scene: scene.actuator("a", delay=230), "`delay`"),
        (lambda scene: scene.actuator("a", delay=0.2), "no such control"),
    ],
)
def test_a_mistake_is_named(add, message):
    def build():
        scene = Scene()
        scene.solid("arm", Box((0, 0, 0), (0.09, 0.03, 0.03)), size=0.03)
        add(scene)
        scene.assemble()

    with pytest.raises(InputError, match=message):
        build()

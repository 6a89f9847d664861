import numpy as np
import pytest
import torch

import pliant
from pliant import planning
from pliant.planning import (
    GoalPoints,
    Keypoints,
    Stretch,
    Workspace,
)
from pliant.planning.planner import Planner
from pliant.planning.settings import PlannerSettings
from pliant.planning.simulation import Simulation
from pliant.planning.state_correction import correct_state
from tests.tables import MODELS, ROPE_POINTS, lying, spring_twin, twin_and_start

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
QUICK = {"samples": 16, "iterations": 2}
END = ROPE_POINTS[-1]


@pytest.fixture
def rope():
    return spring_twin("rope")


@pytest.mark.parametrize("model", MODELS)
def test_every_model_plans_and_is_corrected(model, tmp_path):
    twin, start = twin_and_start(model)
    now = Simulation.of(twin, start).particles
    top = int((now @ [1, 0, 1]).argmax())
    goal = np.full_like(now, np.nan)
    goal[top] = now[top] + [0.05, 0, 0.04]
    controller = planning.Controller(
        twin, start, GoalPoints(goal, held=True) + Stretch(100), samples=4, iterations=1, polish=1
    )
    found = controller.step(start.points[0] + [0, 0.006, 0])
    assert (controller.particles - now).mean(0)[1] == pytest.approx(0.006, abs=0.003)
    assert found.moves == 1 and found.distance < 0.5 * found.start_distance
    found.episode.save(tmp_path / "plan.npz")
    assert pliant.load_episode(tmp_path / "plan.npz").gripper_closed[-1].all()


def test_the_controller_moves_hidden_parts_and_finds_a_lost_object(rope):
    controller = planning.Controller(rope, lying("rope"), GoalPoints(ROPE_POINTS), tolerance=1.0)
    rng, line = np.random.default_rng(0), np.linspace(*ROPE_POINTS[[0, -1]], 300)
    partial = line[(line[:, 0] < 0.15) | (line[:, 0] > 0.3)] + [0, 0.02, 0]
    controller.step(partial + rng.normal(0, 0.002, partial.shape))
    assert np.abs(controller.particles - ROPE_POINTS - [0, 0.02, 0]).max() < 0.006
    with pytest.raises(pliant.InputError, match="cannot be matched"):
        controller.step(1000 * line)
    controller.step(line[:, [1, 0, 2]] + [0.6, 0.3, 0])
    assert np.abs(controller.particles[:, 0] - 0.6).max() < 0.005


def test_the_controller_goes_on_in_the_middle_of_a_move(rope):
    controller = planning.Controller(
        rope, lying("rope"), Keypoints({15: END + np.array([0, 0.2, 0])}), **QUICK
    )
    first = controller.step()
    middle = int(np.flatnonzero(first.gripper_closed[:, 0]).mean())
    second = controller.step(
        np.linspace(first.particles[middle, :-1], first.particles[middle, 1:], 8).reshape(-1, 3),
        elapsed=first.time[middle],
    )
    np.testing.assert_allclose(second.gripper_position[0], first.gripper_position[middle], atol=1e-6)
    assert second.gripper_closed[0, 0] and not second.gripper_closed[-1, 0] and second.distance < 0.015


def test_replanning_at_a_fixed_rate_gets_there(rope):
    controller = planning.Controller(
        rope, lying("rope"), Keypoints({15: END + np.array([0, 0.1, 0])}), **QUICK
    )
    plans = (controller.step(elapsed=0.3) for _ in range(25))
    assert next(each for each in plans if not each.moves).reached


def test_a_turn_corrects_the_clusters():
    twin, start = twin_and_start("splat-graph")
    state = Simulation.of(twin, start).state
    turned = state.positions[..., [1, 0, 2]] * torch.tensor([-1, 1, 1])
    assert (twin.model.with_positions(state, turned).positions - turned).norm(dim=-1).max() < 0.002


def test_a_cloth_is_drawn_in_to_its_outline_but_not_out_of_hiding():
    simulation = Simulation.of(spring_twin("cloth"), lying("cloth"))
    flat, spacing = simulation.particles, simulation.scene.geometry.template.spacing
    low, high = flat.min(0), flat.max(0)
    cloud = np.random.default_rng(0).uniform(low, high, (4000, 3))
    narrower = correct_state(simulation, cloud[cloud[:, 0] < high[0] - 0.8 * spacing]).particles
    half_hidden = correct_state(simulation, cloud[cloud[:, 0] < high[0] - 3.5 * spacing]).particles
    assert (
        narrower[:, 0].max() < high[0] - 0.15 * spacing and np.abs(half_hidden - flat).max() < 0.15 * spacing
    )


def test_near_the_goal_a_move_must_gain_more_than_the_last_one_was_mispredicted_by(rope):
    costs = [
        Keypoints({-1: END + np.array([0.6, 0, 0])}),
        Workspace((-1, -1, 0), END + np.array([0.08, 1, 1])),
    ]
    for tolerance, error, moves in [(0.4, 0, 1), (0.4, 0.3, 0), (0.01, 0.3, 1)]:
        planner = Planner(rope, lying("rope"), costs, PlannerSettings(moves=1, tolerance=tolerance, **QUICK))
        planner.prediction_error = error
        assert planner.plan(planner.first).moves == moves

"""Moves other than one grasp towards the goal: pushes, presses, tilts, detours, stages and crossings."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pliant
from pliant import planning
from pliant.geometry import quaternions as q
from pliant.planning import GoalPoints, InOrder, Keypoints, plan
from pliant.planning.crossings import gauss_codes, winding
from pliant.planning.simulation import Simulation
from pliant.twin.posterior import Posterior
from tests.tables import ROPE_POINTS, lying, spring_twin

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
QUICK = {"samples": 16, "iterations": 1}
END = ROPE_POINTS[-1]


def only(motion, goal):
    goal.motions = (motion,)
    return goal


@pytest.mark.parametrize("radius", [None, [0.015]])
def test_a_block_is_pushed_by_a_closed_or_an_open_tool(radius):
    tool = {
        "gripper_position": [[[0, 0, 0.2]]] * 2,
        "gripper_closed": [[False]] * 2,
        "gripper_radius": radius,
    }
    start = lying("solid", **tool)
    found = plan(
        spring_twin("solid"),
        start,
        only("push", GoalPoints(start.points[0] + [0.06, 0, 0])),
        moves=1,
        **QUICK,
    )
    assert found.distance < 0.02 and found.gripper_closed.any() == (radius is None)
    assert found.particles[..., 2].min(1).max() < 0.01


def test_dough_is_pressed():
    twin = pliant.new("solid", (0.06, 0.06, 0.05), mass=0.1, nodes=48, youngs=2e4, yield_strain=0.02)
    points = twin.model.object.rest_episode().points[0]
    points = points - [0, 0, points[:, 2].min() - 0.002]
    tool = {
        "gripper_position": [[[0, 0, 0.2]]] * 2,
        "gripper_closed": [[False]] * 2,
        "gripper_radius": [0.04],
    }
    start = pliant.Episode.still(points, ground=0.0, **tool)
    found = plan(twin, start, planning.Command("flatten the dough"), **QUICK)
    before, after = found.particles[[0, -1]][:, points[:, 2] > 0.045, 2].mean(1)
    assert found.reached and after < 0.8 * before and not found.gripper_closed.any()


def test_a_carry_tilts():
    start, twin = lying("solid"), spring_twin("solid")
    points, tilt = start.points[0], Rotation.from_rotvec([0.8, 0, 0])
    goal = GoalPoints(tilt.apply(points - points.mean(0)) + points.mean(0) + [0, 0, 0.08], held=True)
    found = plan(twin, start, goal, moves=1, **QUICK)
    assert Rotation.from_quat(found.gripper_rotation[-1, 0], scalar_first=True).as_rotvec()[0] > 0.4
    assert found.distance < 0.4 * found.start_distance


def test_rotation_vectors_agree_with_scipy():
    vectors = np.vstack([np.zeros(3), np.random.default_rng(0).uniform(-1.7, 1.7, (9, 3))])
    turns = q.from_rotation_vector(torch.from_numpy(vectors))
    np.testing.assert_allclose(turns, Rotation.from_rotvec(vectors).as_quat(scalar_first=True), atol=1e-9)
    np.testing.assert_allclose(q.rotation_vector(turns), vectors, atol=1e-9)


def test_one_gripper_folds_a_cloth():
    found = plan(spring_twin("cloth"), lying("cloth"), planning.Command("fold it in half"), moves=3, **QUICK)
    assert found.distance < 0.4 * found.start_distance


def test_a_step_that_is_smaller_than_the_tolerance_is_still_made():
    goal = planning.Command("move the right end 2 cm away")
    found = plan(spring_twin("rope"), lying("rope"), goal, tolerance=0.03, **QUICK)
    assert found.reached and found.particles[-1, 15, 1] > 0.01


def test_a_cloth_is_flipped():
    goal = planning.Command("flip it")
    found = plan(spring_twin("cloth"), lying("cloth"), goal, grippers=2, moves=2, **QUICK)
    assert found.distance < 0.3 * found.start_distance


def test_a_cloth_is_hung_over_a_bar():
    start = lying("cloth", capsules=[[-0.2, 0.42, 0.2, 0.4, 0.42, 0.2, 0.012]])
    goal = planning.Command("hang it over the bar", {"bar": (0.12, 0.42, 0.2, 1, 0, 0)})
    _, y, z = plan(spring_twin("cloth"), start, goal, moves=1, **QUICK).particles[-1].T
    assert z.max() > 0.2 and 0.1 < (y > 0.42).mean() < 0.9


def test_it_looks_past_a_move_that_loses():
    class BothEnds(GoalPoints):
        """Worse with one end moved than with neither."""

        def distance(self, particles):
            first, second = (particles[:, [0, -1], 1] - 0.08).abs().T
            return torch.maximum(first, second) + 0.5 * (first - second).abs()

    targets = np.full_like(ROPE_POINTS, np.nan)
    targets[[0, -1]] = ROPE_POINTS[[0, -1]] + [0, 0.08, 0]
    goal, twin = BothEnds(targets), spring_twin("rope")
    first, both = (plan(twin, lying("rope"), goal, moves=each, **QUICK) for each in (1, 2))
    assert first.distance > first.start_distance > 3 * both.distance


def test_stages_are_taken_in_order_even_if_the_last_is_the_start():
    there, back = Keypoints({15: END + np.array([0, 0.1, 0])}), Keypoints({15: END})
    twin, goal = spring_twin("rope"), InOrder([there, back])
    found = plan(twin, lying("rope"), goal, **QUICK)
    assert found.reached and found.particles[:, 15, 1].max() > 0.09
    controller, ends = planning.Controller(twin, lying("rope"), goal, **QUICK), []
    while (found := controller.step()).moves and len(ends) < 6:
        ends.append(found.particles[-1, 15, 1])
    assert found.reached and ends[0] > 0.07 and abs(ends[-1]) < 0.01


def test_a_stage_that_fails_ends_the_plan():
    goal = InOrder([Keypoints({15: END + np.array([0, 0.5, 0])}), Keypoints({15: END})])
    goal.goals[0].label = "away"
    found = plan(
        spring_twin("rope"), lying("rope"), goal + planning.Workspace((-1, -1, 0), (1, 0.05, 1)), **QUICK
    )
    assert not found.reached and found.particles[-1, 15, 1] > 0.03 and found.last_stage == "away"


def test_the_best_moves_are_tried_with_other_materials(monkeypatch):
    twin = dataclasses.replace(spring_twin("rope"), posterior=Posterior(["friction"], np.array([[0.5]])))
    frictions, advance = set(), type(twin.model).advance

    def recording(model, state, actions):
        frictions.add(round(model.constants.value("friction").item(), 4))
        return advance(model, state, actions)

    monkeypatch.setattr(type(twin.model), "advance", recording)
    assert plan(
        twin, lying("rope"), Keypoints({15: END + np.array([0, 0.05, 0])}), materials=3, **QUICK
    ).reached
    assert len(frictions) == 4


def test_gauss_codes_tell_over_from_under():
    t = np.linspace(1.6, 7.1, 60)
    knot = np.column_stack([np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), np.sin(3 * t)])
    rising = np.column_stack([knot[:, :2], t])
    assert gauss_codes(np.array([knot, knot * [1, 1, -1], rising, np.outer(t, [1, 2, 0])])) == [
        (-1, 2, -3, 1, -2, 3),
        (1, -2, 3, -1, 2, -3),
        (-1, -2, -3, 1, 2, 3),
        (),
    ]


def test_targets_that_cross_want_the_same_strand_on_top():
    simulation, loop = Simulation.of(spring_twin("rope"), lying("rope")), planning.Crossed(15)
    loop.prepare(simulation)
    over = loop.target_positions(simulation.positions[0])
    under = over * torch.tensor([1, 1, -1]) + torch.tensor([0, 0, 0.012])
    goal = GoalPoints(over.numpy())
    goal.prepare(simulation)
    for each in (loop, goal):
        right, wrong = each.distance(torch.stack([over, under]))
        assert right < 1e-6 and wrong > 0.03


def test_a_rope_is_crossed():
    found = plan(spring_twin("rope"), lying("rope"), planning.Crossed(15), samples=64, iterations=2)
    assert found.reached and gauss_codes(found.particles[-1:]) == [(-1, 1)]


def test_a_rope_is_wrapped_round_a_post():
    post = np.array([0.2, 0.03, 0])
    start = lying("rope", capsules=[[*post, *post[:2], 0.06, 0.012]])
    found = plan(
        spring_twin("rope"), start, planning.Wrapped(post, either_way=True), samples=32, iterations=1
    )
    assert found.reached and abs(winding(torch.from_numpy(found.particles[-1]), post)) > 1.1


@pytest.mark.parametrize(
    ("kind", "goal", "message"),
    [
        ("cloth", planning.Knotted, "for a rope with two ends"),
        ("rope", lambda: planning.Wrapped((0, 0, 0), 3), "too short for 3 turns"),
        ("rope", lambda: planning.Crossed(99), "`end_over` is 99"),
        ("rope", lambda: InOrder([]), "Give a list of 1 to 20 goals"),
        ("rope", lambda: only("throw", Keypoints({0: END})), "`motions` has 'throw'"),
    ],
)
def test_bad_goals_are_named(kind, goal, message):
    with pytest.raises(pliant.InputError, match=message):
        plan(spring_twin(kind), lying(kind), goal())

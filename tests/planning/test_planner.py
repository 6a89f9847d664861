import dataclasses

import numpy as np
import pytest
import torch

import pliant
from pliant import planning
from pliant.errors import DivergenceError
from pliant.planning import (
    GoalCloud,
    GoalImage,
    GoalPoints,
    Keypoints,
    Obstacles,
    Speed,
    Stretch,
    plan,
)
from pliant.planning.objective import PlanObjective
from pliant.planning.search import MoveSearch
from pliant.planning.settings import PlannerSettings
from pliant.planning.simulation import Simulation
from pliant.planning.tools import BareTools
from pliant.synthetic import Specimen, cameras_for
from pliant.twin.action_range import ActionRange
from tests.gaussians import CAMERA
from tests.models.test_softbody import pneumatic, recorded, unfitted
from tests.tables import ROPE_POINTS, lying, spring_twin, twin_and_start

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
QUICK = {"samples": 16, "iterations": 2}
END = ROPE_POINTS[-1]


@pytest.fixture
def rope():
    return spring_twin("rope")


def test_it_regrasps_and_the_episode_replays_to_the_same_end(rope):
    found = plan(
        rope,
        lying("rope"),
        GoalPoints(ROPE_POINTS + np.array([0, 0.1, 0])),
        samples=32,
        iterations=3,
        tolerance=0.015,
    )
    closed = found.gripper_closed[:, 0].astype(int)
    assert found.reached and (np.diff(closed) > 0).sum() == found.moves > 1 and not closed[-1]
    assert np.linalg.norm(found.particles[-1] - ROPE_POINTS - [0, 0.1, 0], axis=1).mean() == pytest.approx(
        found.distance, abs=1e-5
    )
    np.testing.assert_allclose(rope.predict(found.episode).points[-1], found.particles[-1], atol=0.005)
    assert np.linalg.norm(np.diff(found.gripper_position, axis=0), axis=-1).max() <= 0.4 * found.time[1]
    assert found.gripper_position[..., 2].min() >= 0.01 - 1e-6


def test_a_seed_repeats_and_the_search_improves_on_its_starts(rope):
    goal = Keypoints({8: ROPE_POINTS[8] + [0, 0.1, 0], 15: END + np.array([-0.1, 0.05, 0])})
    first, again, unsearched = (
        plan(rope, lying("rope"), goal, moves=1, samples=32, iterations=each) for each in (4, 4, 0)
    )
    assert np.array_equal(first.gripper_position, again.gripper_position)
    assert first.distance < 0.95 * unsearched.distance


def test_two_grippers_fold_a_cloth():
    found = plan(
        spring_twin("cloth"),
        lying("cloth"),
        planning.Command("fold the left edge over"),
        grippers=2,
        moves=1,
        **QUICK,
    )
    assert found.gripper_closed.all(1).any() and found.distance < 0.3 * found.start_distance
    assert np.linalg.norm(np.diff(found.gripper_position, axis=1), axis=-1).min() >= 0.02


def test_clamps_move_as_one_and_gradients_polish(twin, recordings):
    start = recordings[0]
    goal = Keypoints({4: start.points[1, 4] + np.array([0.03, 0.08, 0.05])})
    rough, polished = (
        plan(twin, start, goal, moves=1, samples=2, iterations=0, polish=each, tolerance=0) for each in (0, 5)
    )
    assert polished.distance < 0.7 * rough.distance and polished.gripper_position.shape[1] == 0
    driven = polished.driven_position
    assert (
        np.ptp(np.linalg.norm(driven[:, 0] - driven[:, 1], axis=-1))
        < 1e-5
        < np.ptp(driven[:, 0], axis=0).max()
    )
    np.testing.assert_allclose(polished.episode.points[:, start.driven], driven, atol=1e-6)


def test_actuators_keep_their_range():
    scene = pneumatic(2e4)
    bent = recorded(scene, np.full((32, 1), 0.6) * (np.arange(32) > 1)[:, None])
    twin, goal = unfitted(bent, scene), GoalPoints(bent.points[-1])
    found = plan(
        twin, bent, goal, controls=(0, 1), seconds=0.3, moves=1, samples=8, iterations=2, tolerance=0
    )
    assert (
        found.distance < 0.2 * found.start_distance and 0 <= found.controls.min() <= found.controls.max() <= 1
    )
    assert found.episode.controls.shape == (31, 1)
    # The goal needs 0.6, so this bound is active.
    capped = plan(twin, bent, goal, controls=(0, 0.3), seconds=0.3, moves=1, samples=4, iterations=1)
    assert 0.2 < capped.controls.max() <= 0.3 + 1e-6
    with pytest.raises(pliant.InputError, match="Give their range"):
        plan(twin, bent, goal)
    with pytest.raises(pliant.InputError, match="`Speed` limits grippers and clamps"):
        plan(twin, bent, goal + Speed(0.1), controls=(0, 1))
    with pytest.raises(pliant.InputError, match="no gripper to let go"):
        planning.Controller(twin, bent, goal, controls=(0, 1), release=True)
    both = [dataclasses.replace(bent, controls=bent.controls * each) for each in ([1, 0.1], [-0.5, 0])]
    np.testing.assert_allclose(ActionRange.of_all(both).controls, [[-0.3, 0.6], [0, 0.06]], atol=1e-6)


def test_keypoints_of_a_cloud_are_its_own_points(rope):
    cloud = np.linspace(*ROPE_POINTS[[0, -1]], 200)
    start = pliant.Episode.still(np.roll(cloud, 3, 0), tracked=False, ground=0.0)
    found = plan(rope, start, Keypoints({2: END + np.array([0.06, 0, 0])}), **QUICK)
    assert found.particles[-1, :, 0].max() == pytest.approx(0.51, abs=0.012)


def test_users_write_and_combine_costs(rope):
    class Far(planning.Goal):
        def distance(self, particles):
            return (particles[:, -1, 1] - 0.1).abs()

    class Low(planning.Limit):
        def __call__(self, rollout):
            return rollout.particles[..., 2].amax((1, 2)) - 0.03

    found = plan(rope, lying("rope"), Far() + Low() + 2 * planning.Effort() + Speed(0.2, 0), moves=1, **QUICK)
    assert found.distance < 0.03 and found.particles[..., 2].max() <= 0.03
    assert np.linalg.norm(np.diff(found.gripper_position, axis=0), axis=-1).max() <= 0.2 * found.time[1]
    assert np.ptp(found.gripper_rotation, axis=0).max() == 0


def test_goals_as_a_cloud_and_as_a_mask(rope):
    wanted = np.linspace(*ROPE_POINTS[[0, -1]], 400) + np.array([0.1, 0, 0])
    camera = cameras_for(Specimen("rope", size=2), 1)[0]
    mask = np.zeros(camera.size[::-1], bool)
    mask[tuple(camera.project(wanted)[0].round().astype(int).T[::-1])] = True
    for goal in (GoalCloud(wanted), GoalImage(camera, mask)):
        found = plan(rope, lying("rope"), goal, tolerance=0.005, moves=2, **QUICK)
        assert found.particles[-1, :, 0].mean() == pytest.approx(0.325, abs=0.02)


def test_a_sample_that_diverges_is_dropped(rope, monkeypatch):
    advance, divergences = rope.model.advance, []

    def fragile(state, actions):
        if len(state.positions) == 16:
            divergences.append(3)
            raise DivergenceError("", 0, 3)
        return advance(state, actions)

    monkeypatch.setattr(rope.model, "advance", fragile)
    assert plan(rope, lying("rope"), Keypoints({15: END + np.array([0.05, 0, 0])}), **QUICK).reached
    assert divergences


def test_at_the_goal_it_stands_still(rope):
    found = plan(rope, None, Keypoints({0: rope.model.object.rest_episode().points[0, 0]}))
    assert found.reached and found.moves == 0 and not np.ptp(found.gripper_position, axis=0).any()


@pytest.mark.parametrize(
    ("costs", "settings", "message"),
    [
        (lambda: Speed(), {}, "no goal"),
        (lambda: "fold", {}, "Expected costs"),
        (lambda: GoalPoints(np.zeros((5, 3))), {}, "has 5 points"),
        (lambda: GoalPoints(np.full((16, 3), np.nan)), {}, "no finite point"),
        (lambda: GoalCloud([1, 2]), {}, "not an array"),
        (lambda: planning.Command("lift it", {"bin": "here"}), {}, "is 'here'. Give numbers"),
        (lambda: Keypoints({16: (0, 0, 0)}), {}, "no point 16"),
        (
            lambda: GoalPoints(ROPE_POINTS) + Obstacles([[0, 0, 0, 0.05]]),
            {},
            "already breaks the limit `Obstacles`",
        ),
        (lambda: GoalPoints(ROPE_POINTS), {"samples": 10**6}, "`samples`"),
        (lambda: GoalPoints(ROPE_POINTS), {"grippers": 0}, "no gripper"),
        (lambda: GoalPoints(ROPE_POINTS), {"grippers": 3}, "`grippers`"),
        (lambda: GoalPoints(ROPE_POINTS) + 2 * Stretch(), {}, "has no weight"),
        (lambda: GoalPoints(ROPE_POINTS, held=True), {"release": True}, "only one of them"),
        (lambda: GoalPoints(ROPE_POINTS), {"release": "no"}, "Give True, False or None"),
        (lambda: Keypoints({15: END, -1: 2 * END}), {}, "15 and -1 are the same point"),
        (lambda: GoalPoints(1000 * ROPE_POINTS), {}, "is 225 m from the object"),
        (lambda: GoalImage(CAMERA, np.ones(CAMERA.size[::-1])), {}, "covers the whole image"),
    ],
)
def test_bad_input_is_named(rope, costs, settings, message):
    with pytest.raises(pliant.InputError, match=message):
        plan(rope, lying("rope"), costs(), **settings)


def test_a_driven_point_must_show_at_the_start(rope):
    points = np.array([ROPE_POINTS] * 3)
    points[:2, 0] = np.nan
    start = pliant.Episode(time=np.arange(3) / 30, points=points, driven=[0])
    with pytest.raises(pliant.InputError, match="driven point 0 is not seen in the first 2 frames"):
        plan(rope, start, GoalPoints(ROPE_POINTS))


def test_points_that_the_start_does_not_show_stay_unseen():
    twin, start = twin_and_start("particle-grid")
    points = start.points.copy()
    points[:, 5] = np.nan
    found = plan(twin, start.with_points(points), GoalPoints(start.points[0]))
    assert np.isnan(found.episode.points[0, :, 0]).nonzero()[0].tolist() == [5]
    np.testing.assert_allclose(found.episode.points[0, 6], points[0, 6], atol=1e-6)
    with pytest.raises(pliant.InputError, match="does not show point 5"):
        plan(twin, start.with_points(points), Keypoints({5: (0, 0, 0), 6: points[0, 6]}))


def test_a_cloth_that_is_misplaced_costs_less_than_one_that_is_creased():
    simulation = Simulation.of(spring_twin("cloth"), lying("cloth"))
    flat = simulation.state.positions[0]
    goal, ripple = GoalPoints(flat.numpy()), 0.02 * (-1.0) ** torch.arange(len(flat))[:, None]
    goal.prepare(simulation)
    ends = flat + torch.stack([ripple.abs(), ripple]) * torch.tensor([1.0, 0, 0])
    misplaced, creased = goal(planning.Rollout(simulation.scene, ends[:, None], simulation.tools))
    assert goal.distance(ends).tolist() == pytest.approx([0.02, 0.02]) and misplaced < 0.5 * creased


def test_both_clamps_start_towards_a_goal_for_the_middle(twin, recordings):
    start = recordings[0]
    goal = Keypoints({4: start.points[1, 4] + [0, 0, 0.15]})
    found = plan(twin, start, goal, samples=4, iterations=0, moves=1)
    assert (found.driven_position[-1] - found.driven_position[0])[:, 2].min() > 0.08


@torch.no_grad()
def test_a_fold_keeps_near_its_start_and_a_nudge_does_not():
    twin = spring_twin("cloth")
    simulation = Simulation.of(twin, lying("cloth"), grippers=2)
    flat = simulation.particles
    folded = np.column_stack([-np.abs(flat[:, 0] - flat[:, 0].mean()) + flat[:, 0].mean(), flat[:, 1:]])
    search = MoveSearch(twin, simulation, BareTools(), PlannerSettings(samples=4))
    searches = [
        search.begin(search.generator(simulation, PlanObjective(goal, simulation)))
        for goal in (GoalPoints(folded), GoalPoints(flat + np.array([0.02, 0, 0])))
    ]
    assert [each.is_regularised for each in searches] == [True, False]


def test_a_plan_unlike_the_fit_gets_a_warning(twin, rope, monkeypatch):
    monkeypatch.setattr(rope, "actions", twin.actions)
    with pytest.warns(pliant.PliantWarning, match="The plan is far outside .* closed gripper"):
        plan(rope, lying("rope"), Keypoints({-1: END + np.array([0, 0.05, 0])}), moves=1, **QUICK)


def test_a_faulty_start_is_repaired_and_keeps_its_own_numbering(twin, recordings):
    clean, order = recordings[0], np.array([0, 1, 2, 3, 5, 4, 6, 7, 8])
    points = clean.points[:, order].copy()
    points[[1, *range(20, 30)], 2] = 0
    place = clean.points[1, 4] + [0, 0, 0.1]
    with pytest.warns(pliant.PliantWarning, match="relabelled"):
        found = plan(twin, clean.with_points(points), Keypoints({5: place}), moves=1, samples=4, iterations=0)
    assert found.start_distance == pytest.approx(0.1, abs=0.002)
    np.testing.assert_allclose(found.episode.points[0], clean.points[1, order], atol=0.005)

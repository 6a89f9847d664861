import dataclasses

import gymnasium
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

import pliant
import pliant.planning.environment
from benchmarks.tip_tracking import Plant
from pliant import planning
from pliant.models.residual.offsets.model import OffsetResidual
from pliant.planning.following.horizon import constrained_least_squares
from pliant.planning.simulation import Simulation
from tests.models.test_softbody import pneumatic, recorded, unfitted
from tests.soft_arms import BASE, LENGTH, arm_twin, circle, recording
from tests.tables import spring_twin

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
TIP = BASE - [0, 0, LENGTH]
CIRCLE = planning.ReferenceTrajectory(*circle())
STAY = planning.ReferenceTrajectory([0], [TIP])


def errors_in_loop(plant, reference, seconds, observe=lambda index, tip: tip):
    """(T,) m, every 0.1 s."""
    controller, tips = planning.TrackingController(arm_twin(), None, reference, period=0.1), [TIP]
    for index in range(round(10 * seconds)):
        tips.append(plant.hold(controller.step(observe(index, tips[-1])), 0.1))
    return np.linalg.norm(tips - reference.at(0.1 * np.arange(len(tips))), axis=1)


@pytest.mark.parametrize(("gain", "load"), [(0.7, 0), (1, 0.15)])
def test_feedback_beats_open_loop_on_a_robot_that_differs(gain, load):
    longer = planning.ReferenceTrajectory(*circle(seconds=5))

    def faulty(index, tip):
        return {12: tip + 0.05, 16: tip * np.nan}.get(index, tip)

    blind, seeing = (
        errors_in_loop(Plant(arm_twin(gain=gain), 2, load), longer, 4.5, observe)[35:].mean()
        for observe in (lambda *_: None, faulty)
    )
    assert blind > 0.006 and seeing < 0.6 * blind


def test_a_steady_offset_is_removed():
    shift, plant = np.array([0.015, -0.01, 0]), Plant(arm_twin(), 2)
    controller, tip = planning.TrackingController(arm_twin(), None, STAY, period=0.1), TIP
    for index in range(30):
        tip = plant.hold(controller.step(np.array([BASE, BASE, tip + shift]), time=1.7e9 + 0.1 * index), 0.1)
    assert np.abs(tip + shift - TIP)[:2].max() < 5e-4
    np.testing.assert_allclose(controller.position, tip + shift, atol=5e-4)


def test_a_plan_leads_a_long_delay_and_replays():
    twin = arm_twin(neutral=1500)
    twin.model.actuators.initialise(np.ones(2), np.tile([0.4, 0.03, 0, 0], (2, 1)))
    plan = planning.follow(twin, None, CIRCLE, period=0.1, rate_limit=5)
    assert plan.reached and plan.distance < 0.002 and plan.start_distance > 0.03
    replayed = twin.predict(plan.episode).points[:, 2]
    assert np.linalg.norm(replayed - CIRCLE.at(plan.time), axis=1)[60:].max() < 0.003


def test_a_soft_body_s_marker_follows():
    scene = pneumatic(2e4)
    bent = recorded(scene, np.linspace(0, 0.5, 22).clip(min=0.05)[:, None] - 0.05)
    reference = planning.ReferenceTrajectory(bent.time, bent.points[:, 2])
    plan = planning.follow(
        unfitted(bent, scene), bent, reference, controls=(0, 1), rate_limit=5, horizon=0.15
    )
    assert plan.distance < 0.4 * plan.start_distance


def test_the_range_and_the_rate_limit_hold_out_of_reach():
    twin, far = (
        arm_twin(neutral=1500),
        planning.ReferenceTrajectory([0, 0.8], [TIP + np.array([0.4, 0.4, 0])] * 2),
    )
    controller = planning.TrackingController(twin, None, far, rate_limit=[4, 1])
    times = np.cumsum(np.tile([0.05, 0.02], 6))
    commands = np.array([controller.step(time=each) for each in times]) - 1500
    rates = np.abs(np.diff(commands, axis=0)) / np.diff(times)[:, None]
    np.testing.assert_allclose([*rates.max(0), np.abs(commands).max()], [4, 1, 1], rtol=1e-6)
    plan = planning.follow(twin, None, far, period=0.1, controls=([1499.5, 1500], [1500.5, 1500]))
    assert not plan.reached and np.abs(plan.controls - 1500).max(0).tolist() == [0.5, 0]
    assert np.abs(np.diff(plan.controls, axis=0)).max() == pytest.approx(0.02)


def test_the_quadratic_programme_agrees_with_another_solver():
    rng = np.random.default_rng(0)
    matrix, target, rows = rng.normal(size=(9, 5)), 3 * rng.normal(size=9), rng.normal(size=(7, 5))
    found = constrained_least_squares(matrix, target, rows, np.full(7, -0.3), np.full(7, 0.2))
    limits = LinearConstraint(rows, -0.3, 0.2)
    other = minimize(
        lambda x: np.square(matrix @ x - target).sum(), np.zeros(5), constraints=limits, tol=1e-10
    )
    np.testing.assert_allclose(found, other.x, atol=1e-4)


@pytest.mark.parametrize("has_own_clock", [False, True])
def test_a_start_keeps_the_commands_that_are_still_delayed(has_own_clock):
    twin = arm_twin()
    episode, observe = recording(twin.model, 1, 1.5), 50
    if has_own_clock:
        frames = {"time": episode.time[48:], "points": episode.points[48:]}
        episode, observe = dataclasses.replace(episode, gripper_time=episode.time, **frames), 2
    simulation = Simulation.of(twin, episode, observe=observe)
    path = simulation.scene.points(simulation.run(simulation.tools.hold(4))[0])[0]
    np.testing.assert_allclose(
        path[-1], twin.predict(episode, observe=observe).points[observe + 3], atol=1e-4
    )


def test_a_new_trajectory_begins_at_the_next_step():
    controller = planning.TrackingController(arm_twin(), None, STAY, period=0.5, point=-1)
    assert controller.point == 2 and np.abs([controller.step() for _ in range(4)]).max() < 0.01
    controller.trajectory = planning.ReferenceTrajectory(
        [7, 9, 9.1], [TIP, TIP, TIP + np.array([0.03, 0, 0])]
    )
    sizes = np.abs([controller.step() for _ in range(6)]).max(1)
    assert sizes[0] < 0.01 and sizes[-1] > 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"point": 3}, "one of the start's 3"),
        ({"period": 0}, "`period`"),
        ({"period": 0.02, "horizon": 0.1}, "to respond"),
        ({"rate_limit": [1, 2, 3]}, "1 or 2 positive"),
        ({"controls": (0, 0)}, "do not move"),
        ({"trajectory": planning.ReferenceTrajectory([0], [1000 * TIP])}, "in metres"),
        ({"trajectory": [TIP]}, "ReferenceTrajectory"),
        ({"twin": spring_twin("rope")}, "no actuators"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(pliant.InputError, match=message):
        planning.TrackingController(**{"twin": arm_twin(), "start": None, "trajectory": STAY} | settings)


def test_a_refused_step_changes_nothing():
    controllers = [planning.TrackingController(arm_twin(), None, CIRCLE) for _ in range(2)]
    for each in controllers:
        each.step(TIP, time=5)
    for points, time in [(1000 * TIP, 5.1), (np.zeros((2, 3)), 5.1), ("tip", 5.1), (TIP, 5), (TIP, 5050)]:
        with pytest.raises(pliant.InputError):
            controllers[0].step(points, time=time)
    np.testing.assert_array_equal(*(each.step(TIP, time=5.05) for each in controllers))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("time,x,y,z\n3,0.1,0.2,0.3\n3.2,,,\n3.5,0.2,0.2,0.3\n", {}),
        ("t [ms];x [mm];y [mm];z [mm]\n0;100;200;300\n500;200;200;300\n", {}),
        ("t\tx\ty\tz\n0\t10\t30\t-20\n500\t20\t30\t-20\n", {"units": "cm", "time_unit": "ms", "up": "y"}),
        ("time,a_x,a_y,a_z,b_x,b_y,b_z\n0,1,1,1,0.1,0.2,0.3\n0.5,1,1,1,0.2,0.2,0.3\n", {"point": 1}),
    ],
)
def test_tables_are_read(text, options, tmp_path):
    (path := tmp_path / "path.csv").write_text(text)
    found = planning.load_trajectory(path, **options).at([0.25, 9])
    np.testing.assert_allclose(found, [[0.15, 0.2, 0.3], [0.2, 0.2, 0.3]], atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,z\n0.1,0.2,0.3\n0.2,0.2,0.3\n", "has no times"),
        ("t,x,y,z\n0,0.1,0.2,0.3\n500,0.2,0.2,0.3\n", "--time-unit"),
        ("time,a_x,a_y,a_z,b_x,b_y,b_z\n0,1,1,1,0,0,0\n0.5,1,1,1,0,0,0\n", "has 2 points"),
    ],
)
def test_unclear_tables_are_refused(text, message, tmp_path):
    (path := tmp_path / "path.csv").write_text(text)
    with pytest.raises(pliant.InputError, match=message):
        planning.load_trajectory(path)


def test_a_goal_is_planned_for_and_an_environment_steps():
    twin = arm_twin(neutral=1500)
    twin.model = OffsetResidual.around(twin.model, 0.05).eval()
    goal = planning.Keypoints({2: TIP + np.array([0.04, 0.02, 0.004])})
    plan = planning.plan(twin, None, goal, samples=16, iterations=3)
    assert plan.reached and np.abs(plan.controls - 1500).max() <= 1
    after = plan.course.after
    later = plan.scene.points(after.run(after.tools.hold(50))[0])[0, :, 2]
    assert np.linalg.norm(later - plan.markers, axis=1).max() < 0.015
    with pytest.raises(pliant.InputError, match="only its actuators"):
        planning.plan(twin, None, goal, grippers=1)
    environment = gymnasium.make("pliant/Twin-v0", twin=twin, costs=goal)
    distances = [environment.reset(seed=0)[1]["distance"]]
    for action in (0, 1):
        distances += [environment.step(np.full(2, action, np.float32))[4]["distance"] for _ in range(3)]
    assert np.ptp(distances[:4]) < 1e-3 < 0.01 < np.ptp(distances)

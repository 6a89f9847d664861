"""Plans for a robot, and a controller that sees through cameras."""

import csv
import dataclasses

import numpy as np
import pytest
import torch

import pliant
from pliant import planning, tasks
from pliant.planning import Arm, Keypoints, Obstacles, plan
from pliant.robot.overlaps import deepest_overlap, pairs_across_arms
from pliant.synthetic import Observer, Specimen, World, cameras_for
from pliant.tasks.workcells import Workcells
from tests.tables import ROPE_POINTS, lying, spring_twin

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
QUICK = {"samples": 16, "iterations": 1}
BASE, END = (0.22, -0.4, 0), ROPE_POINTS[-1]
ASIDE = Keypoints({15: END + np.array([-0.02, 0.1, 0])})


@pytest.fixture(scope="module")
def slow_plan():
    return plan(spring_twin("rope"), lying("rope"), ASIDE, robot=Arm(position=BASE, speed=0.2), **QUICK)


def test_the_joints_keep_their_limits_and_put_the_hand_where_the_plan_says(slow_plan, tmp_path):
    found, rig = slow_plan, slow_plan.rig
    joints, own = found.joint_positions, rig.arm_joints
    assert found.reached and joints.shape == (len(found.time), len(found.joint_names))
    assert (joints >= rig.tree.lower[own]).all() and (joints <= rig.tree.upper[own]).all()
    assert 0.8 < (np.abs(np.diff(joints, axis=0)) / found.time[1] / rig.speed[own]).max() <= 1
    pads = rig.pad_poses(rig.tree.poses(found.course.joints))[:, 0, :3, 3]
    np.testing.assert_allclose(pads, found.gripper_position[:, 0], atol=0.002)
    np.testing.assert_allclose(pads[-1], pads[0], atol=0.002)
    closing = found.gripper_closed[:, 0].argmax()
    assert found.gripper_opening[closing - 1] > 0.02 and found.gripper_opening[closing:].min() == 0
    np.testing.assert_allclose(
        spring_twin("rope").predict(found.episode).points[-1], found.particles[-1], atol=0.02
    )

    np.testing.assert_allclose(found.episode.gripper_position, found.gripper_position, atol=1e-6)

    found.save_joints(tmp_path / "joints.csv")
    header, *rows = csv.reader((tmp_path / "joints.csv").read_text().splitlines())
    assert header == ["time", *found.joint_names, "opening"]
    np.testing.assert_allclose(np.array(rows, float)[:, 1:-1], joints, atol=1e-6)


@pytest.mark.parametrize("kind", ["joints", "tool"])
def test_its_actions_do_the_same_in_a_task(kind):
    still = {"spread": 0, "yaw_spread": 0, "bend": 0, "material": False}
    twin = pliant.new("rope", (0.3, 0.012), mass=0.02, nodes=12)
    task = tasks.Task(
        twin, Arm(), tasks.Starts((0.42, 0), yaw=np.pi / 2, **still), lambda _: False, actions=kind
    )
    (scenes := Workcells(task)).reset([0])
    start, goal = pliant.Episode.still(scenes.nodes[0], ground=0.0), scenes.nodes[0, 0] + [0.08, 0.02, 0]
    found = plan(
        twin, start, Keypoints({0: goal}), robot=Arm(joints=task.home[task.rig.arm_joints]), moves=1, **QUICK
    )
    for action in found.actions(kind, task.rate):
        scenes.step(action[None])
    assert np.linalg.norm(scenes.nodes[0, 0] - goal) < 0.02


def test_the_arm_keeps_out_of_what_the_tool_would_pass():
    # A shelf over the rope's end, under which a bare tool would fit.
    shelf = Obstacles(boxes=[[*END[:2], 0.13, 0.2, 0.4, 0.01, 1, 0, 0, 0]], touch=True)
    robot = Arm(position=BASE)
    found = plan(spring_twin("rope"), lying("rope"), ASIDE + shelf, robot=robot, moves=1, **QUICK)
    capsules = found.rig.capsules(found.course.joints)
    axes = np.linspace(capsules[..., :3], capsules[..., 3:6], 20)
    assert (
        not found.reached
        and (shelf.distance(torch.from_numpy(axes)).numpy() > capsules[..., 6] - 0.006).all()
    )


def test_what_is_out_of_reach_is_left():
    found = plan(
        spring_twin("rope"),
        lying("rope"),
        Keypoints({15: (0.45, 0.9, 0)}),
        robot=Arm(position=BASE),
        moves=1,
        **QUICK,
    )
    assert not found.reached and np.linalg.norm(found.gripper_position[:, 0] - BASE, axis=1).max() < 0.9


def test_two_arms_fold_a_cloth_without_meeting():
    arms = [Arm(position=(0.12, -0.35, 0), yaw=np.pi / 2), Arm(position=(0.12, 0.59, 0), yaw=-np.pi / 2)]
    goal = planning.Command("fold the left edge over")
    found = plan(spring_twin("cloth"), lying("cloth"), goal, robot=arms, moves=1, **QUICK)
    assert found.gripper_closed.all(1).any() and found.distance < 0.3 * found.start_distance
    assert not deepest_overlap(found.rig.capsules(found.course.joints), *pairs_across_arms(found.rig)).any()


def test_an_update_plans_nothing_and_the_move_goes_on():
    controller = planning.Controller(
        spring_twin("rope"), lying("rope"), ASIDE, robot=Arm(position=BASE), **QUICK
    )
    first = controller.step()
    middle = int(np.abs(first.particles[:, 15, 1] - 0.05).argmin())
    controller.update(elapsed=first.time[middle - 3])
    controller.update(elapsed=first.time[middle])
    np.testing.assert_allclose(controller.particles, first.particles[middle], atol=0.01)
    second = controller.step(elapsed=first.time[middle], joints=first.joint_positions[middle])
    np.testing.assert_allclose(second.joint_positions[0], first.joint_positions[middle], atol=1e-6)
    assert second.gripper_closed[0, 0] and not second.gripper_closed[-1, 0] and second.distance < 0.015
    with pytest.raises(pliant.InputError, match="beyond the robot's limits"):
        controller.update(joints=np.degrees(first.joint_positions[0]))


def test_the_controller_masks_the_images_and_takes_its_goal_from_others():
    specimen = Specimen("rope")
    now, wanted = (World(specimen, seed=seed) for seed in (1, 2))
    truths = [Observer(each, cameras_for(specimen, 2))() for each in (now, wanted)]
    views, photos = ([planning.View(each.camera, each.color, each.depth) for each in own] for own in truths)
    twin = pliant.new("rope", (0.6, 0.012), mass=0.04, nodes=31)
    start = planning.look(twin, views, ground=0.0)
    controller = planning.Controller(twin, start, planning.GoalPhoto(photos), samples=8, iterations=0)
    found = controller.step(views)

    def distance(points, truth):
        return min(np.linalg.norm(points - each, axis=1).mean() for each in (truth, truth[::-1]))

    assert distance(controller.particles, now.points) < 0.008
    assert found.start_distance == pytest.approx(distance(now.points, wanted.points), abs=0.01)
    for view in truths[0]:
        mask = controller.masks[view.camera.name]
        assert (mask & view.mask).sum() > 0.7 * (mask | view.mask).sum()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"robot": "xarm7.urdf"}, "`robot` is not an `Arm`"),
        ({}, {"grippers": 2}, "has its own hands"),
        ({"driven": [0]}, {}, "lies free on a table"),
        ({}, {"robot": Arm(position=(3, 0, 0))}, "beyond the reach"),
        ({}, {"robot": Arm(position=(0, 0, 0))}, "stands in the object"),
    ],
)
def test_a_robot_that_cannot_work_is_named(change, options, message):
    start = dataclasses.replace(lying("rope"), **change)
    with pytest.raises(pliant.InputError, match=message):
        plan(spring_twin("rope"), start, ASIDE, **{"robot": Arm(position=BASE)} | options)


def test_a_robot_must_be_allowed_to_turn():
    with pytest.raises(pliant.InputError, match="must turn its hand"):
        plan(spring_twin("rope"), lying("rope"), ASIDE + planning.Speed(0.4, 0), robot=Arm(position=BASE))


def test_bare_tools_have_no_joints():
    controller = planning.Controller(spring_twin("rope"), lying("rope"), Keypoints({15: END}))
    with pytest.raises(pliant.InputError, match="Plan with a `robot`"):
        controller.step().actions()
    with pytest.raises(pliant.InputError, match="there is no `robot`"):
        controller.update(joints=[0.0])


def test_the_command_writes_the_joints(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spring_twin("rope").save("rope.twin")
    lying("rope").save("start.npz")
    goal, robot = (
        ["--say", "move the right end 10 cm away"],
        ["--robot", str(Arm().path), "--base=0.22,-0.4,0,0"],
    )
    status, *_ = run("plan", "rope.twin", "start.npz", *goal, *robot, "--samples", "16", "-o", "plan.npz")
    joints = np.loadtxt("plan.joints.csv", delimiter=",", skiprows=1)
    assert status == 0 and np.ptp(joints[:, 1]) > 0.05
    np.testing.assert_allclose(joints[:, 0], pliant.load_episode("plan.npz").time, atol=1e-5)

"""What happens in a task: the robot's motion, its touch, the images, and the file that describes it."""

from types import ModuleType

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import pliant
import pliant.tasks.environment
from pliant import tasks
from pliant.robot.postures import pointing_down, tools_for
from pliant.synthetic import Specimen, synthesise
from pliant.tasks.digest import digest_of
from pliant.tasks.drive import Drive
from pliant.tasks.policies import run_trial
from pliant.tasks.success import Condition
from pliant.tasks.task_file import SHIPPED
from pliant.tasks.workcells import Workcells

NEVER = lambda nodes: nodes[:, 2].min() > 5  # noqa: E731
FRONT = {
    "position": (0.85, 0, 0.45),
    "look_at": (0.42, 0, 0.05),
    "size": (64, 48),
    "depth": True,
    "mask": True,
}


def rope_task(robot=None, position=(0.42, 0), **options):
    """A straight rope along y, whose start never varies."""
    still = {"spread": 0, "yaw_spread": 0, "bend": 0, "light": 0, "camera_shift": 0, "camera_turn": 0}
    start = tasks.Starts(position, yaw=np.pi / 2, material=False, **still)
    return tasks.Task(
        pliant.new("rope", (0.3, 0.012), mass=0.02, nodes=12),
        robot or tasks.Arm(),
        start,
        NEVER,
        **options,
    )


def started(task):
    (scenes := Workcells(task)).reset([0])
    return scenes


def drive(scenes, place, opening, steps=8):
    """Send the first hand's pads to `place`, with the fingers closing along x."""
    task = scenes.task
    pads = task.rig.pad_poses(task.rig.tree.poses(task.home))
    pads[0], first = pointing_down(np.array(place), 0.0), pads[0, :3, 3].copy()
    now = task.rig.pad_poses(task.rig.tree.poses(scenes.joints[0]))[0, :3, 3]
    for share in np.linspace(0, 1.5, steps + 1)[1:].clip(max=1):
        pads[0, :3, 3] = now + share * (np.array(place) - now)
        openings = np.full(len(pads), opening)
        scenes.step(task.layout.of_tools(tools_for(task.rig, pads), openings, scenes.joints[0])[None])
    return first


@pytest.mark.parametrize("name", SHIPPED)
def test_the_expert_does_each_shipped_task_and_fails_if_it_aims_badly(name):
    task = tasks.load_task(name)
    task.cameras = []
    scenes = Workcells(task)
    assert run_trial(scenes, tasks.Expert(task), 0).failure == ""
    assert "wrong pose" in run_trial(scenes, tasks.Expert(task, place_error=(-0.16, -0.1)), 0).failure


def test_the_planner_demonstrates():
    task = tasks.load_task("toy-box")
    task.cameras = []
    assert run_trial(Workcells(task), tasks.PlannerPolicy(task, samples=16, iterations=2), 0).failure == ""


@pytest.mark.parametrize(("actions", "rate", "table"), [("tool", 10, 0.0), ("joints", 15, 0.7)])
def test_fingers_grasp_what_is_between_them_stall_on_it_and_let_go(actions, rate, table):
    scenes = started(rope_task(tasks.Arm(position=(0, 0, table)), actions=actions, rate=rate, table=table))
    for height, opening in ((0.08, 0.04), (0.007, 0.04), (0.007, 0), (0.1, 0)):
        drive(scenes, (0.425, 0, table + height), opening, rate)
    assert scenes.nodes[0, :, 2].max() > table + 0.08
    assert scenes.observe()["observation.state"][0, -1] == pytest.approx(0.011, abs=0.003)
    drive(scenes, (0.425, 0, table + 0.1), 0.06, rate)
    assert scenes.nodes[0, :, 2].max() < table + 0.03


def test_shut_fingers_only_push_and_the_arm_stays_above_the_table():
    scenes = started(rope_task())
    for place in ((0.36, 0, 0.05), (0.36, 0, -0.1), (0.5, 0, -0.1)):
        drive(scenes, place, 0, 12)
        lowest = scenes.task.rig.lowest(scenes.task.rig.tree.poses(scenes.joints))[1][0]
        assert lowest[2] > -3e-4
    assert (
        lowest[2] < 1e-3 and lowest[0] == pytest.approx(0.5, abs=0.02) and scenes.nodes[0, :, 0].max() > 0.49
    )
    drive(scenes, (0.5, 0, 0.1), 0)
    assert scenes.nodes[0, :, 2].max() < 0.02


def test_fingers_that_close_above_a_toy_lift_nothing_and_a_wall_stops_the_arm():
    task = tasks.load_task("toy-box")
    task.cameras, scenes = [], Workcells(task)
    assert (
        "lifted, and" not in run_trial(scenes, tasks.Expert(task, grasp_error=(0, 0, 0.036)), 0).failure != ""
    )
    drive(scenes, (0.42, 0.075, 0.1), 0)
    drive(scenes, (0.42, 0.075, 0.01), 0)
    assert task.rig.lowest(task.rig.tree.poses(scenes.joints))[1][0, 2] == pytest.approx(0.055, abs=0.008)


def test_a_finger_that_lands_on_the_toy_jams_until_it_is_lifted():
    task = tasks.load_task("toy-box")
    task.cameras, task.start = [], tasks.Starts((0.42, -0.1), spread=0, yaw_spread=0, material=False)
    scenes = Workcells(task)
    for error, is_lifted in ((0.03, False), (0.0, True)):
        trial = run_trial(scenes, tasks.Expert(task, grasp_error=(0, error, 0)), 0, 4.5)
        assert (trial.observations[-1]["nodes"][:, 2].min() > 0.02) == is_lifted


def test_an_arm_stops_at_the_other():
    arms = [tasks.Arm(position=(0, y, 0)) for y in (-0.25, 0.25)]
    scenes = started(rope_task(arms))
    rig = scenes.task.rig
    other = rig.pad_poses(rig.tree.poses(scenes.task.home))[1, :3, 3]
    drive(scenes, other, 0.05, 12)
    assert 0.02 < np.linalg.norm(rig.pad_poses(rig.tree.poses(scenes.joints[0]))[0, :3, 3] - other) < 0.2


def followed(task, shifts, steps=6):
    """(H, 3) m that the tools move, with no physics, when they are sent by `shifts` (H, 3) m."""
    robot, first = Drive(task, 1, 3), task.layout.of_joints(task.home).reshape(-1, 8)
    for share in np.arange(1, steps + 4).clip(max=steps) / steps:
        action = first + share * np.pad(shifts, ((0, 0), (0, 5)))
        robot.follow(action.reshape(1, -1), task.start_pose(0)[None])
    return (task.layout.of_joints(robot.joints[0]).reshape(-1, 8) - first)[:, :3]


def test_a_base_in_its_pedestal_does_not_let_the_hand_through_a_slab():
    pedestal = tasks.Obstacle((0, 0, 0), box=(0.2, 0.2, 0.05))
    slab = tasks.Obstacle((0.42, 0, 0.1), box=(0.2, 0.2, 0.01))
    task = rope_task(tasks.Arm(position=(0, 0, 0.05)), obstacles=[pedestal, slab])
    assert -0.06 < followed(task, [[0, 0, -0.12]])[0, 2] < -0.02


def test_a_robot_that_starts_in_a_collision_is_refused():
    with pytest.raises(pliant.InputError, match="arms are in each other"):
        rope_task([tasks.Arm()] * 2)
    with pytest.raises(pliant.InputError, match="is in obstacle 1 of 1"):
        rope_task(obstacles=[tasks.Obstacle((0.42, 0, 0.2), box=(0.2, 0.2, 0.01))])


@pytest.mark.parametrize("blocked", [0, 1])
def test_one_arm_goes_on_while_the_other_is_blocked(blocked):
    slab = tasks.Obstacle((0.42, 0.25 * blocked - 0.125, 0.1), box=(0.1, 0.14, 0.01))
    task = rope_task([tasks.Arm(position=(0, y, 0)) for y in (-0.25, 0.25)], obstacles=[slab])
    heights = followed(task, [[0, 0, -0.12]] * 2)[:, 2]
    assert heights[blocked] > -0.06 and heights[1 - blocked] == pytest.approx(-0.12, abs=0.003)


def test_the_idle_arm_makes_room_for_the_expert():
    toy = tasks.load_task("toy-box")
    arms = [tasks.Arm(position=(0, y, 0)) for y in (-0.25, 0.25)]
    task = tasks.Task(toy.twin, arms, toy.start, toy.success, obstacles=toy.obstacles, seconds=toy.seconds)
    assert run_trial(Workcells(task), tasks.Expert(task), 0).failure == ""


def test_fingers_that_leave_during_a_long_action_hold_nothing():
    scenes = started(rope_task(rate=2))
    drive(scenes, (0.42, 0, 0.007), 0.09, 3)
    assert not scenes._drive.pinches.holding.any()
    drive(scenes, (0.42, 0, 0.15), 0, 1)
    assert not scenes._drive.pinches.holding.any() and scenes.nodes[0, :, 2].max() < 0.02


def test_an_opening_a_little_too_wide_is_clipped():
    task = rope_task()
    action = task.layout.checked(np.append(task.layout.of_joints(task.home)[:7], 0.12))
    targets = task.layout.joint_targets(action[None], task.home[None])
    assert task.rig.openings(targets)[0, 0] == pytest.approx(0.09, abs=1e-3)


def test_the_digest_follows_the_tools_and_the_meshes():
    task = rope_task()
    digests = [task.digest()]
    task.rig.arms[0] = tasks.Arm()
    assert task.digest() == digests[0]
    task.rig.arms[0] = tasks.Arm(tools=["flange"])
    digests.append(task.digest())
    task.rig.arms[0].meshes.collision[0].vertices[0] += 0.01
    digests.append(task.digest())
    task.physics.structure.rest[0] += 0.01
    assert len({*digests, task.digest()}) == 4


@pytest.mark.parametrize(
    "source",
    [
        "config.H = {}\ndone = lambda nodes: nodes > config.H",
        "H = torch.tensor({})\ndone = lambda nodes: nodes > H",
        "class Limits: H = {}\ndone = lambda nodes: nodes > Limits.H",
        "class Done:\n def __call__(self, nodes): return nodes > self._h\ndone = Done()\ndone._h = {}",
        "class Base:\n def h(self): return {}\n"
        "class Done(Base):\n def __call__(self, nodes): return nodes > self.h()\ndone = Done()",
    ],
)
def test_the_digest_follows_a_users_modules_classes_and_objects(source):
    def digest(height):
        names = {"__name__": "mine", "config": ModuleType("config"), "torch": torch}
        exec(source.format(height), names)
        return digest_of([names["done"]])

    assert digest(5) == digest(5) != digest(6)


def test_the_digest_follows_what_a_success_function_reads():
    def above(height):
        return lambda nodes: nodes[:, 2].min() > height

    def written(height):
        return eval("lambda nodes: any(each > HEIGHT for each in nodes[:, 2])", {"HEIGHT": height})

    task, digests = rope_task(), []
    for function in (
        above(5),
        above(5),
        above(6),
        written(5),
        written(6),
        NEVER,
        lambda nodes: nodes[:, 2].min() > 6,
    ):
        task.success = Condition(function)
        digests.append(task.digest())
    assert digests[0] == digests[1]
    assert len(set(digests)) == len(digests) - 1


def test_a_link_pushes_the_object():
    block = pliant.new("solid", (0.08, 0.08, 0.15), mass=0.1, nodes=40)
    start = tasks.Starts((0.3, 0.15), spread=0, yaw_spread=0, material=False)
    # The forearm is level, 0.125 m above the table, and the hand is far beyond the block.
    arm = tasks.Arm(position=(-0.3, 0, -0.095), joints=[0, np.pi / 2, 0, 0, 0, 0], speed=0.1)
    scenes = started(task := tasks.Task(block, arm, start, NEVER, actions="joints"))
    before = scenes.nodes[0].mean(0)
    for _ in range(10):
        scenes.step(task.layout.of_joints(task.home + 0.3 * np.eye(7)[0])[None])
    assert scenes.nodes[0].mean(0)[1] > before[1] + 0.03


def test_joints_lag_and_keep_to_their_speed_and_range():
    task = rope_task(tasks.Arm(delay=0.15, time_constant=0.1), actions="joints", rate=20)
    for change, expected in ((0.1, 0.1 * (1 - np.exp(-1))), (4, 3 * 0.1)):
        scenes, path = started(task), []
        for _ in range(40 if change > 1 else 5):
            scenes.step(task.layout.of_joints(task.home + change * np.eye(7)[0])[None])
            path.append(scenes.joints[0, 0] - task.home[0])
        assert path[2] == pytest.approx(0, abs=1e-9) and path[4] == pytest.approx(expected, rel=0.01)
    assert scenes.joints[0, 0] == pytest.approx(3.1, abs=1e-3)


def test_two_arms_have_an_action_each():
    task = rope_task([tasks.Arm(position=(0, side, 0)) for side in (-0.3, 0.3)])
    assert len(task.action_names) == 16 and task.action_names[8] == "1/x"
    scenes = started(task)
    before = scenes.observe()["observation.state"][0]
    drive(scenes, (0.3, -0.2, 0.2), 0.02)
    after = scenes.observe()["observation.state"][0]
    np.testing.assert_allclose(after[:2], [0.3, -0.2], atol=3e-3)
    np.testing.assert_allclose(after[8:15], before[8:15], atol=1e-3)


@pytest.mark.parametrize("distortion", [None, (-0.2, 0.05, 0, 0)])
def test_images_put_each_thing_where_it_is_with_the_nearest_in_front(distortion):
    camera = tasks.TaskCamera("front", **FRONT | {"size": (160, 120)}, distortion=distortion)
    wall = tasks.Obstacle((0.5, 0.1, 0), box=(0.01, 0.08, 0.12), color=(0, 255, 0))
    seen = started(rope_task(cameras=[camera], obstacles=[wall])).observe()
    color, depth, mask = (seen[f"observation.{kind}.front"][0] for kind in ("images", "depth", "masks"))
    rope = camera.lens.cloud(depth, mask == 1)
    assert len(rope) > 30 and np.abs(rope[:, [0, 2]] - [0.42, 0.006]).max() < 0.015
    assert not ((rope[:, 1] > 0.085) & (rope[:, 1] < 0.14)).any() and rope[:, 1].min() < -0.13
    assert np.abs(np.median(camera.lens.cloud(depth, mask == 0)[:, 2])) < 1e-3 and (mask == 2).sum() > 200
    red, green, _ = np.median(color[mask == 3], 0)
    assert red == 0 and green > 140


def test_a_wrist_camera_rides_on_the_hand():
    camera = tasks.TaskCamera(
        "wrist", hand=0, position=(0.05, 0, 0), look_at=(0.05, 0, 1), up=(1, 0, 0), size=(32, 32), depth=True
    )
    scenes = started(rope_task(cameras=[camera]))
    drive(scenes, (0.3, 0, 0.25), 0.05, 12)
    assert scenes.observe()["observation.depth.wrist"][0, 16, 16] == pytest.approx(0.25, abs=3e-3)


def test_a_calibrated_camera_shows_the_recorded_table_without_the_recorded_object(tmp_path):
    synthesise(tmp_path, Specimen("rope"), episodes=1, seconds=0.2, cameras=1, size=(128, 96))
    capture = pliant.load_capture(tmp_path / "captures" / "rope-000")
    cameras = [
        tasks.TaskCamera("front", capture=capture, mask=True),
        tasks.TaskCamera("other", position=(0, -0.3, 0.4), look_at=(0, 0, 0), size=(32, 32)),
    ]
    seen = started(rope_task(tasks.Arm(position=(-0.4, 0, 0)), (0.1, 0), cameras=cameras)).observe()
    color, mask, real = (
        seen["observation.images.front"][0].astype(int),
        seen["observation.masks.front"][0],
        capture.view(0, 0),
    )
    is_table = (mask == 0) & ~real.mask & ~real.occluder
    assert np.median(np.abs(color - real.color)[is_table]) <= 2
    table, rope = (np.median(real.color[each], 0) for each in (is_table, real.mask))
    assert np.abs(np.median(color[real.mask & (mask == 0)], 0) - table).max() < 20
    assert np.abs(np.median(color[mask == 1], 0) - rope).max() < 45 < np.abs(table - rope).max()
    assert np.abs(np.median(seen["observation.images.other"][0], (0, 1)) - table).max() < 20


def test_starts_vary_and_repeat_by_their_seed():
    task = tasks.load_task("rope-clip")
    task.cameras = [tasks.TaskCamera("front", **FRONT)]
    scenes, seen = Workcells(task), []
    for seed in (1, 2, 1):
        scenes.reset([seed])
        seen.append(scenes.observe() | {"bend": scenes._model.constants.value("bend").item()})
    for key in ("nodes", "observation.images.front", "bend"):
        assert np.array_equal(seen[0][key], seen[2][key]) and not np.array_equal(seen[0][key], seen[1][key])
    lengths = [np.linalg.norm(np.diff(task.start_pose(seed), axis=0), axis=1).sum() for seed in range(5)]
    np.testing.assert_allclose(lengths, 0.42, rtol=0.01)


def test_a_crumpled_cloth_is_not_folded_and_a_rope_that_turns_back_has_not_passed():
    cloth = tasks.load_task("fold-cloth").shape
    folded = np.abs(cloth.flat) * [1, 0, 1] + cloth.flat * [0, 1, 0]
    assert tasks.Folded().holds(cloth, np.array([cloth.flat, folded, 0.2 * cloth.flat])).tolist() == [
        False,
        True,
        False,
    ]
    rope, gate = rope_task().shape, tasks.Through((0.05, -0.02, 0), (0.05, 0.02, 0), 0.03)
    hairpin = 0.1 * np.eye(3)[0] - np.abs(rope.flat) * [1, 0, -1]
    poses = np.array(
        [rope.flat, hairpin, rope.flat + np.array([0, 0, 0.05]), rope.flat + np.array([0, 0.03, 0])]
    )
    assert gate.holds(rope, poses).tolist() == [True, False, False, False]


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_gymnasium_accepts_it_and_a_batch_is_like_single_ones():
    task = rope_task(cameras=[tasks.TaskCamera("front", **FRONT)], seconds=1, rate=3)
    task.start.spread[:] = 0.05
    check_env((single := gymnasium.make("pliant/Task-v0", task=task, render_mode="rgb_array")).unwrapped)
    batch = gymnasium.make_vec("pliant/Task-v0", 3, task=task, materials=1)
    first = batch.reset(seed=5)[0]
    np.testing.assert_allclose(first["nodes"][2], single.reset(seed=7)[0]["nodes"], atol=1e-4)
    batch.step(first["observation.state"])
    second = batch.reset(options={"reset_mask": np.array([False, True, False])})[0]
    assert (np.abs(second["nodes"] - first["nodes"]).max((1, 2)) > 1e-3).tolist() == [False, True, False]
    ends = [batch.step(first["observation.state"])[3].tolist() for _ in range(3)]
    assert ends == [[False] * 3, [True, False, True], [False, True, False]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0.42, -0.1]", "[1.5, 0]", "beyond the reach"),
        ("[0.42, -0.1]", "[420, -100]", r"\[start\].*Give metres"),
        ("[0.42, -0.1]\nspread = 0.05", "[0.42, 0.15]\nspread = 0", "done already"),
        ("[0.42, -0.1]\nspread = 0.05", "[0.42, 0.07]\nspread = 0", "starts in an obstacle"),
        ("position = [0, 0, 0]", "joints = [0, 1.9, 1, 0, 0, 0]", "under the table"),
        ("position = [0, 0, 0]", "joints = [0, 45, 90, 0, 0, 0]", "'lift'.*radians"),
        ("yaw_spread", "yaw_sprad", "no key 'yaw_sprad'"),
        ("hand = 0", 'link = "palm"', "no link 'palm'.*flange"),
        ('"inside"', '"in"', "Choose from: inside"),
        ("seconds = 10", "rate = 0", "`rate` is 0"),
    ],
)
def test_a_faulty_task_is_named(tmp_path, old, new, message):
    text = SHIPPED["toy-box"].read_text()
    assert old in text
    (path := tmp_path / "task.toml").write_text(text.replace(old, new))
    with pytest.raises(pliant.InputError, match=f"task.toml: .*{message}"):
        tasks.load_task(path)


def test_a_file_finds_its_twin_and_its_log_beside_it(tmp_path):
    pliant.new("solid", (0.07, 0.06, 0.04), mass=0.02, nodes=30).save(tmp_path / "Toy.twin")
    commands = np.sin(np.arange(100) / 8)[:, None]
    np.savez(
        tmp_path / "log.npz", time=np.arange(100) / 10, commanded=commands, measured=np.roll(commands, 3, 0)
    )
    text = SHIPPED["toy-box"].read_text()
    text = 'Twin = "Toy.twin"\n' + text[: text.index("# Give")] + text[text.index("[[robot]]") :]
    text = text.replace("position = [0, 0, 0]", 'log = "log.npz"').replace("\n", "\r\n")
    (tmp_path / "task.toml").write_text(text, "utf-16", newline="")
    task = tasks.load_task(tmp_path / "task.toml")
    assert len(task.shape.flat) <= 30 and 0.2 <= sum(task.rig.arms[0].lag) <= 0.3

"""Demonstrations and scores, through the commands."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pyarrow.parquet
import pytest

import pliant
from pliant import tasks
from pliant.importers.lerobot.dataset import LeRobotDataset
from pliant.tasks.policies import run_trial
from pliant.tasks.success import Condition
from pliant.tasks.task_file import SHIPPED
from pliant.tasks.workcells import Workcells
from pliant.viewer import Teleoperation
from tests.viewer.test_viewer import CHROMIUM

LEROBOT = os.environ.get("LEROBOT_PYTHON")
POLICIES = """
import numpy as np
from pliant.tasks import Expert

def scaled(observation): return 1000 * observation['observation.state']
def blind(): return 0
def share(observation): return np.append(observation['observation.state'][:7], 0.5)
def short(observation): return [0.0, 1.0]
def lost(observation): return np.where(np.arange(8) == 2, np.nan, observation["observation.state"])

class Sometimes(Expert):
    def __init__(self, task):
        super().__init__(task)
    def run(self):
        return super().run() if self.nodes[:, 0].mean() > 0.42 else iter(())
"""


@pytest.fixture(autouse=True)
def small_task(tmp_path, monkeypatch):
    """The toy in the box with one small camera, and some policies, in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    text = SHIPPED["toy-box"].read_text().replace("nodes = 80", "nodes = 30").replace("the toy", "the <toy>")
    Path("task.toml").write_text("rate = 5\n" + text[: text.rindex("[[camera]]")] + "size = [64, 48]\n")
    Path("policies.py").write_text(POLICIES)


def frames_of(folder):
    return pyarrow.parquet.read_table(Path(folder, "data"))


def test_a_data_set_holds_the_successes_and_is_the_same_after_a_stop_or_from_two_workers(run):
    options = "collect", "task.toml", "--policy", "policies.py:Sometimes", "--episodes", "3", "-o"
    status, output, _ = run(*options, "whole")
    assert status == 0 and "0, left out" not in output
    dataset = LeRobotDataset(Path("whole"))
    episode = dataset.episodes()[2]
    time, actions, states = dataset.command_log(episode)
    with av.open(dataset.path(episode, "observation.images.front")) as video:
        assert len(list(video.decode())) == len(time) and time[5] == 1
    assert (
        np.abs(states[1:, :3] - actions[:-1, :3]).max() < 0.01 < np.abs(states[:, :3] - actions[:, :3]).max()
    )

    def stop(done):
        if done:
            raise KeyboardInterrupt

    names = {}
    exec(POLICIES, names)
    task = tasks.load_task("task.toml")
    with pytest.raises(KeyboardInterrupt):
        tasks.collect(
            task,
            names["Sometimes"](task),
            "stopped",
            episodes=3,
            demonstrator="policies.py:Sometimes",
            progress=stop,
        )
    assert len(LeRobotDataset(Path("stopped")).episodes()) == 1
    (first,) = Path("stopped").rglob("*.mp4")
    written = first.stat().st_mtime_ns
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    subprocess.run([*launch, "-m", "pliant", *options, "stopped"], check=True, capture_output=True)
    assert frames_of("stopped").equals(frames_of("whole")) and first.stat().st_mtime_ns == written


def test_a_folder_of_something_else_is_left_alone(run):
    Path("notes").mkdir()
    Path("notes", "mine.txt").write_text("mine")
    assert "holds other files" in run("collect", "task.toml", "-o", "notes")[2]
    assert run("collect", "task.toml", "-o", "set", "--episodes", "1")[0] == 0
    Path("task.toml").write_text(Path("task.toml").read_text().replace("spread = 0.05", "spread = 0.04"))
    assert "another task" in run("collect", "task.toml", "-o", "set")[2]


def test_a_damaged_data_set_or_another_demonstrators_is_refused_and_left_as_it_is():
    task = tasks.load_task("task.toml")
    task.success, task.rate = Condition(lambda nodes: True), 2

    def still(observation):
        return observation["observation.state"]

    def refuses(policy, message):
        before = {path: path.read_bytes() for path in Path("set").rglob("*.*") if path.is_file()}
        with pytest.raises(pliant.InputError, match=message):
            tasks.collect(task, policy, "set", episodes=2)
        assert all(path.read_bytes() == content for path, content in before.items())

    tasks.collect(task, still, "set", episodes=1)
    (video,), (record,) = Path("set").rglob("*.mp4"), Path("set").rglob("*.npz")
    refuses(lambda observation: still(observation), "has episodes by 'still'")
    video.unlink()
    refuses(still, r"file-000\.mp4: is missing.*start-0000000\.npz")
    record.write_bytes(record.read_bytes()[:200])
    refuses(still, r"start-0000000\.npz: is damaged")
    record.unlink()
    assert tasks.collect(task, still, "set", episodes=1).episodes == 1 and video.exists()


def test_a_planner_that_cannot_go_on_fails_the_episode_with_its_reason(monkeypatch):
    task = tasks.load_task("task.toml")
    task.cameras, homes = [], []

    def stuck(*_, robot, **__):
        homes.append(robot.arms[0].joints)
        if len(homes) > 1:
            raise pliant.InputError("It is out of reach.")
        return SimpleNamespace(step=lambda joints: SimpleNamespace(moves=0))

    monkeypatch.setattr("pliant.tasks.planned.Controller", stuck)
    first, second = tasks.score(task, tasks.PlannerPolicy(task), starts=2, videos=False).outcomes
    assert "found no move" in first.failure and "out of reach" in second.failure and first.seconds == 0
    assert np.array_equal(homes[0], task.home[:6]) and task.rig.arms[0].joints is None


def test_a_score_has_its_interval_and_its_failures_on_one_page(run):
    status, output, _ = run(
        "score", "task.toml", "--policy", "policies.py:Sometimes", "--starts", "4", "--json"
    )
    result, page = json.loads(output), Path("score.html").read_text()
    assert status == 0 and 0 < result["successes"] < 4
    assert set(result["failures"].values()) == {"The object was not moved."}
    wilson = {1: (0.046, 0.699), 2: (0.15, 0.85), 3: (0.301, 0.954)}[result["successes"]]
    assert result["interval"] == pytest.approx(wilson, abs=1e-3)
    assert (
        page.count("<video") == 4
        and "the &lt;toy&gt;" in page
        and page.index("Failures") < page.index("Successes")
    )


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("policies.py:short", "step 0: The action has shape (2,). Give numbers of shape (8,): x, y, z, qw"),
        ("policies.py:scaled", "in metres or radians"),
        ("policies.py:share", "`opening` is 0.5. Give a number from 0 to 0.09"),
        ("policies.py:blind", "cannot be called with an observation"),
        ("policies.py:lost", "The action's `z` is nan"),
        ("policies.py:absent", "no function or class called 'absent'"),
        ("export", "Give expert, planner, FILE.py:NAME"),
        (".", "no LeRobot checkpoint"),
    ],
)
def test_a_faulty_policy_is_named(run, policy, message):
    status, _, errors = run("score", "task.toml", "--policy", policy)
    assert status == 2 and message in errors and not Path("score.html").exists()


def test_a_checkpoint_of_other_cameras_is_refused():
    inputs = {"observation.images.top": {"shape": [3, 48, 64]}}
    Path("config.json").write_text(json.dumps({"input_features": inputs, "output_features": {}}))
    with pytest.raises(pliant.InputError, match=r"images\.top.*the task has: `observation\.images\.front`"):
        tasks.LeRobotPolicy(".", tasks.load_task("task.toml"))


@pytest.mark.skipif(not LEROBOT, reason="`make lerobot` installs LeRobot, and runs this")
def test_lerobot_trains_on_the_data_set_and_its_checkpoint_is_scored(run):
    assert run("collect", "task.toml", "-o", "set", "--episodes", "2")[0] == 0
    policy = {"type": "act", "device": "cpu", "push_to_hub": "false", "pretrained_backbone_weights": "null"}
    policy |= {"chunk_size": 10, "n_action_steps": 10, "dim_model": 32, "dim_feedforward": 32}
    options = {"dataset.repo_id": "local/set", "dataset.root": "set", "output_dir": "act", "steps": 2}
    options |= {"batch_size": 2, "num_workers": 0} | {f"policy.{key}": value for key, value in policy.items()}
    command = [
        LEROBOT,
        "-m",
        "lerobot.scripts.lerobot_train",
        *(f"--{key}={value}" for key, value in options.items()),
    ]
    subprocess.run(command, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    status, output, _ = run("score", "task.toml", "--policy", "act", "--python", LEROBOT, "--starts", "2")
    assert status == 0 and "0 of 2" in output


@pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")
def test_a_person_drives_the_robot_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    task, trials = tasks.load_task("task.toml"), []
    with Teleoperation(task, port=0) as person, sync_playwright() as driver:
        flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = driver.chromium.launch(executable_path=CHROMIUM, args=flags).new_page(
            viewport={"width": 900, "height": 560}
        )
        page.set_default_timeout(120_000)
        thread = threading.Thread(
            target=lambda: trials.append(run_trial(Workcells(task), person, 0)), daemon=True
        )
        thread.start()
        page.goto(person.url)
        page.get_by_text("Episode 1.").wait_for()
        (handle,) = person._handles
        handle.position = handle.position + np.array([0, 0.1, 0])
        page.get_by_role("checkbox").first.click()
        page.wait_for_timeout(2500)
        page.screenshot(path=Path(os.environ.get("PLIANT_SCREENSHOTS", tmp_path), "task.png"))
        page.get_by_text("Discard, and start anew").click()
        thread.join(60)
    (trial,) = trials
    first, last = (trial.observations[index]["observation.state"] for index in (0, -1))
    assert "gave up" in trial.failure and last[1] > first[1] + 0.02 and last[7] < first[7] - 0.01

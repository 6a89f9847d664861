"""Whether a policy's success in the twin predicts that in MuJoCo, and whether one can be trained there."""

import hashlib
import json
import time
from pathlib import Path

import numpy as np

from benchmarks import robot_tasks, robot_world
from benchmarks.common import Options, code_version, on_two_cores
from benchmarks.result import Result, table, value_table
from benchmarks.robot_tasks import SPECIMENS, changed, expert_in
from benchmarks.robot_world import RobotWorld
from examples import image_policy
from pliant import tasks
from pliant.tasks.environment import TaskVectorEnv
from pliant.tasks.motions import Script
from pliant.tasks.policies import GiveUp, Policy, run_trial
from pliant.tasks.scoring import FIRST_START
from pliant.tasks.task_file import SHIPPED
from pliant.tasks.workcells import Observations, Workcells, first_of

STARTS, DEMONSTRATIONS, TRAINING_STEPS, ENVIRONMENTS = 20, 100, 6000, 64
TRANSFERRED, TIMED = "toy-box", "fold-cloth"
# Each policy is the expert with Gaussian errors: across where it grasps, above that, and where it places.
# They are these multiples of the task's deviations in metres, about the room that it leaves.
POLICIES = ((0, 0, 0), (1, 0, 0), (2, 0, 0), (0, 1, 0), (0, 0, 0.5), (0, 0, 1), (0, 0, 2), (1.5, 0, 1.5))
_DEVIATIONS = {
    "rope-clip": (0.015, 0.006, 0.02),
    "fold-cloth": (0.02, 0.003, 0.055),
    "toy-box": (0.015, 0.035, 0.035),
}
_WORLDS = {"reality": "MuJoCo", "fitted": "Twin", "unfitted": "Unfitted"}
# The images of the trained policy.
_SIZES = {"front": (128, 96), "wrist": (96, 96)}
# Steps that a script waits for success after its last action.
_LAST_STEPS = 10
_CONDITIONS = {
    "budget": f"fits of {robot_tasks.MINUTES} minutes",
    "cores": 1,
    "scene_seeds": (0, FIRST_START),
}


def measure(options: Options) -> Result:
    return agreement(options) | transfer(options) | speed(options)


def _names(options: Options) -> list[str]:
    return [TRANSFERRED] if options.quick else list(SPECIMENS)


def _starts(options: Options) -> range:
    return range(FIRST_START, FIRST_START + (1 if options.quick else STARTS))


def agreement(options: Options) -> Result:
    names, policies = _names(options), POLICIES[:: 7 if options.quick else 1]
    on_two_cores(options, robot_tasks.twins, [(name,) for name in names])
    cells = [(name, world, policy) for name in names for world in _WORLDS for policy in policies]
    failures = np.reshape(
        on_two_cores(options, failures_of, cells), (len(names), len(_WORLDS), len(policies), -1)
    )
    outcomes = failures == ""
    rates = outcomes.mean(-1)

    def compared(rows: slice, world: int) -> tuple[float, float, float]:
        """The correlation, the mean gap, and the share of the episodes that end alike."""
        real, own = rates[rows, 0].ravel(), rates[rows, world].ravel()
        correlation = np.corrcoef(real, own)[0, 1] if real.std() * own.std() else 0.0
        return (
            float(correlation),
            float(np.abs(real - own).mean()),
            float((outcomes[rows, 0] == outcomes[rows, world]).mean()),
        )

    groups = {f"`{name}`": slice(index, index + 1) for index, name in enumerate(names)} | {"All": slice(None)}
    summary = [
        (
            label,
            *(
                f"{value:.2f}"
                for pair in zip(compared(rows, 1), compared(rows, 2), strict=True)
                for value in pair
            ),
        )
        for label, rows in groups.items()
    ]
    details = [
        (
            f"`{name}`",
            *(f"{1e3 * each:g}" for each in np.multiply(policy, _DEVIATIONS[name])),
            *(f"{rate:.2f}" for rate in own),
        )
        for name, by_world in zip(names, rates, strict=True)
        for policy, own in zip(policies, by_world.T, strict=True)
    ]
    headings = [
        each for name in ("Correlation", "Mean gap", "Same outcome") for each in (name, f"{name}, unfitted")
    ]
    tables = {
        "agreement": table(("Task", *headings), summary, **_CONDITIONS),
        "rates": table(
            ("Task", "Grasp error, mm", "Height error, mm", "Place error, mm", *_WORLDS.values()),
            details,
            **_CONDITIONS,
        ),
    }
    (correlation, gap, _), (plain_correlation, plain_gap, _) = (
        compared(slice(None), world) for world in (1, 2)
    )
    figures = {"correlation": correlation, "success_gap": gap}
    figures["worst_correlation"] = min(compared(rows, 1)[0] for rows in groups.values())
    figures["diverged"] = float(np.strings.endswith(failures, "diverged.").sum())
    return Result(
        tables, figures | {"unfitted_correlation": plain_correlation, "unfitted_success_gap": plain_gap}
    )


def task_in(options: Options, name: str, stage: str = "fitted", **changes: object) -> tasks.Task:
    """The task with a twin of its videos, the robot's fitted lag, and no cameras."""
    lag = robot_tasks.fitted_lag(options, name)._asdict()
    own = {
        "twin": robot_tasks.twins(options, name)[stage],
        "robot": tasks.Arm(robot_tasks.urdf(options), **lag),
    }
    return changed(robot_tasks.shipped(options, name), **own | {"cameras": ()} | changes)


def _cached(options: Options, name: str, item: str) -> Path:
    """Kept until the code, the tasks or the twin of the task `name` change."""
    sources = [Path(each.__file__) for each in (robot_tasks, robot_world, image_policy)] + [Path(__file__)]
    digest = hashlib.sha256(code_version("tasks", "robot", "kernels", "models/springs").encode())
    for path in (*sources, SHIPPED[name], robot_tasks.twin_paths(options, name)["fitted"]):
        digest.update(path.read_bytes())
    return options.cache / f"policy-{name}-{digest.hexdigest()[:12]}" / item


def failures_of(options: Options, name: str, world: str, policy: tuple[float, ...]) -> list[str]:
    """Why it failed from each start, or "". A start has the same errors in every world."""
    if not (path := _cached(options, name, f"{world}-{policy}.json")).exists():
        is_real, failures = world == "reality", []
        task = task_in(options, name, "fitted" if is_real else world)
        scenes = RobotWorld(task, SPECIMENS[name]) if is_real else Workcells(task)
        deviations = np.multiply(policy, _DEVIATIONS[name])[[0, 0, 1, 2, 2]]
        for seed in _starts(options):
            x, y, height, *place = deviations * np.random.default_rng(seed).normal(size=5)
            errors = {"grasp_error": (x, y, abs(height)), "place_error": place}
            expert = expert_in(scenes, task, **errors) if is_real else tasks.Expert(task, **errors)
            failures.append(run_trial(scenes, _ending(expert), seed).failure)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(failures))
    return json.loads(path.read_text())


def _ending(script: Script) -> Policy:
    """It gives up a second after its last action, which spares MuJoCo the rest of the time limit."""
    idle = iter(range(_LAST_STEPS))

    def policy(observation: Observations) -> np.ndarray:
        if script.has_ended and next(idle, None) is None:
            raise GiveUp
        return script(observation)

    return policy


def filmed_task(options: Options, name: str, sizes: dict[str, tuple[int, int]]) -> tasks.Task:
    """With the calibrated camera of the first video, and the shipped camera on the wrist."""
    wrist = robot_tasks.shipped(options, name).cameras[1].lens
    cameras = [tasks.TaskCamera("front", capture=robot_tasks.videos(options, name)[0], size=sizes["front"])]
    if size := sizes.get("wrist"):
        cameras.append(
            tasks.TaskCamera("wrist", hand=0, pose=wrist.pose, size=size, intrinsics=wrist.resized(size).K)
        )
    return task_in(options, name, cameras=cameras)


def transfer(options: Options) -> Result:
    task, starts = filmed_task(options, TRANSFERRED, _SIZES), _starts(options)
    folder, weights, path = (
        _cached(options, TRANSFERRED, item)
        for item in ("demonstrations", "policy.safetensors", "transfer.json")
    )
    if not weights.exists():
        tasks.collect(task, tasks.Expert(task), folder, episodes=1 if options.quick else DEMONSTRATIONS)
        image_policy.train(folder, 2 if options.quick else TRAINING_STEPS, weights, options.seed)
    if not path.exists():
        task = changed(task, seconds=1) if options.quick else task
        policy, worlds = (
            image_policy.ImagePolicy(weights),
            (Workcells(task), RobotWorld(task, SPECIMENS[TRANSFERRED], has_images=True)),
        )
        path.write_text(
            json.dumps(
                [np.mean([not run_trial(each, policy, seed).failure for seed in starts]) for each in worlds]
            )
        )
    in_twin, in_reality = json.loads(path.read_text())
    rows = {"Success in the twin": f"{in_twin:.2f}", "Success in MuJoCo": f"{in_reality:.2f}"}
    budget = f"{DEMONSTRATIONS} demonstrations, {TRAINING_STEPS:,} steps"
    return Result(
        {"trained": value_table(rows, **_CONDITIONS | {"budget": budget})}, {"transfer_success": in_reality}
    )


def speed(options: Options) -> Result:
    """Over the expert's whole episode. The time that it takes to choose its actions does not count."""
    name, count = (TRANSFERRED, 2) if options.quick else (TIMED, ENVIRONMENTS)
    blind = _twin_rate(options, task_in(options, name), count)
    seeing = _twin_rate(options, filmed_task(options, name, {"front": (224, 224)}), count)
    mujoco = sum(on_two_cores(options, _mujoco_rate, [(name, seed) for seed in range(2)]))
    rows = {
        f"Twin, {count} environments": f"{blind:,.0f}",
        "The same with one camera of 224 x 224": f"{seeing:,.0f}",
        "MuJoCo with no camera, one process on each core": f"{mujoco:.1f}",
    }
    figures = {"steps_over_mujoco": blind / mujoco, "camera_steps_per_second": seeing}
    return Result({"speed": table(("Folding the cloth", "Steps per second"), rows.items())}, figures)


def _twin_rate(options: Options, task: tasks.Task, count: int) -> float:
    environment, experts, seconds = TaskVectorEnv(count, task), [tasks.Expert(task) for _ in range(count)], []
    observations = environment.reset(seed=0)[0]
    while not (any(each.has_ended for each in experts) or (options.quick and len(seconds) > 2)):
        actions = [
            each({key: observations[key][row] for key in ("nodes", "joints")})
            for row, each in enumerate(experts)
        ]
        began = time.perf_counter()
        observations, _, is_done, *_ = environment.step(np.array(actions))
        seconds.append(time.perf_counter() - began)
        if is_done.any():
            break
    return count * len(seconds) / sum(seconds)


def _mujoco_rate(options: Options, name: str, seed: int) -> float:
    world, seconds = RobotWorld(task_in(options, name), SPECIMENS[name]), []
    expert = expert_in(world, world.task)
    world.reset([seed])
    while not (expert.has_ended or (options.quick and seconds)):
        action = expert(first_of(world.observe()))
        began = time.perf_counter()
        world.step(action[None])
        seconds.append(time.perf_counter() - began)
    return len(seconds) / sum(seconds)

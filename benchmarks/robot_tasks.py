"""The three shipped tasks with the xArm7: their objects in MuJoCo, the videos of those, and their twins."""

import functools
import shutil
from pathlib import Path

import numpy as np

import pliant
from benchmarks.baselines import unfitted_twin
from benchmarks.common import Options, code_version, fit_even_if_poor
from benchmarks.robot_world import RobotWorld
from pliant import tasks
from pliant._util.atomic import write_folder
from pliant.data.capture.writer import write_capture
from pliant.robot.servo import Lag
from pliant.synthetic import Specimen
from pliant.tasks.policies import Policy
from pliant.tasks.workcells import first_of

SPECIMENS = {
    "rope-clip": Specimen("rope", 0.7),
    "fold-cloth": Specimen("cloth"),
    "toy-box": Specimen("solid", 0.5),
}
VIDEOS, MINUTES = 6, 2
_FRAME_RATE, _SIZE = 30, (320, 240)
_QUICK_FRAME_RATE, _QUICK_SIZE = 10, (200, 150)
# Metres, of the two cameras that film for the fit beside the task's own.
_SIDE_CAMERAS = {"left": (0.55, -0.6, 0.45), "right": (0.55, 0.55, 0.45)}
# Metres by which the filmed moves end beside the mark, so that they differ.
_SCATTER = 0.06


def urdf(options: Options) -> Path:
    return options.data / "originals" / "robots" / "xarm7_with_gripper.urdf"


@functools.cache
def shipped(options: Options, name: str) -> tasks.Task:
    """It is slow to load, so callers share it, and take a `changed` copy."""
    return tasks.load_task(name, robot=urdf(options))


def changed(task: tasks.Task, **changes: object) -> tasks.Task:
    """A copy with other arguments."""
    keys = ("twin", "start", "success", "cameras", "obstacles", "instruction", "rate", "seconds")
    return tasks.Task(**{key: getattr(task, key) for key in keys} | {"robot": task.rig.arms} | changes)


def expert_in(world: RobotWorld, task: tasks.Task, **errors: np.ndarray) -> Policy:
    """The `task`'s expert, reading the nodes of the `world`'s object."""
    expert = tasks.Expert(task, **errors)
    expert.shape = world.shape
    return expert


def videos(options: Options, name: str) -> list[Path]:
    """Captures of the robot at the task with no obstacles, from three RGB-D cameras, with its joint log."""
    folder = options.cache / f"robot-{name}-{int(options.quick)}-{code_version('synthetic')}"
    paths = [folder / f"take-{index}" for index in range(1 if options.quick else VIDEOS)]
    if missing := [index for index, path in enumerate(paths) if not path.exists()]:
        task = shipped(options, name)
        rate, size = (_QUICK_FRAME_RATE, _QUICK_SIZE) if options.quick else (_FRAME_RATE, _SIZE)
        sides = [
            tasks.TaskCamera(key, position=place, look_at=(0.42, -0.05, 0.05), size=size)
            for key, place in _SIDE_CAMERAS.items()
        ]
        front = tasks.TaskCamera("front", pose=task.cameras[0].lens.pose, size=size, fov=1.2)
        world = RobotWorld(changed(task, obstacles=(), cameras=[front, *sides]), SPECIMENS[name])
        for index in missing:
            error = np.random.default_rng(index).uniform(-_SCATTER, _SCATTER, 2)
            with write_folder(paths[index]) as temporary:
                _film(world, expert_in(world, task, place_error=error), index, rate, temporary)
                shutil.copy(urdf(options), temporary)
    return paths


def _film(world: RobotWorld, policy: Policy, seed: int, rate: int, folder: Path) -> None:
    """Until the script has ended. The commands go into `servo.npz`."""
    task, frames, joints, commands = world.task, [], [], []
    world.reset([seed])
    while not policy.has_ended:
        target = world.command(policy(first_of(world.observe()))[None])
        for _ in range(rate // task.rate):
            frames.append(world.views(task.cameras))
            joints.append(world.joints)
            commands.append(target)
            world.advance(1 / rate)
    log = {"joint_positions": np.array(joints), "joint_names": np.array(task.rig.tree.joints)}
    write_capture(folder, [view.camera for view in frames[0]], rate, frames, log)
    np.savez(folder / "servo.npz", time=np.arange(len(joints)) / rate, commanded=commands, measured=joints)


def fitted_lag(options: Options, name: str) -> Lag:
    return tasks.fit_lag(**np.load(videos(options, name)[0] / "servo.npz"))


def twin_paths(options: Options, name: str) -> dict[str, Path]:
    key = f"{options.seed}-{code_version('geometry', 'perception', 'models/springs', 'fitting')}"
    return {
        stage: videos(options, name)[0].parent / f"{stage}-{key}.twin" for stage in ("fitted", "unfitted")
    }


def twins(options: Options, name: str) -> dict[str, pliant.Twin]:
    """The twin that is fitted to the videos, and the one that its fit starts from."""
    captures, paths = videos(options, name), twin_paths(options, name)
    if not all(path.exists() for path in paths.values()):
        recordings = [pliant.Recording(each) for each in captures]
        budget = {"steps": 2, "max_nodes": 40} if options.quick else {"minutes": MINUTES}
        fit_even_if_poor(recordings, model="springs", seed=options.seed, **budget).save(paths["fitted"])
        unfitted_twin([each.episode for each in recordings]).save(paths["unfitted"])
    return {stage: pliant.load(path, device="cpu") for stage, path in paths.items()}

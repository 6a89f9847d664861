"""`pliant collect`. The function's signature and docstring are the command line."""

import os
from typing import Annotated

from tyro.conf import arg

from pliant.cli.options import RobotPath
from pliant.cli.output import show_rows
from pliant.cli.policies import (
    SLOW_DEMONSTRATORS,
    Interpreter,
    OtherTwin,
    PolicyName,
    TaskPath,
    chosen_policy,
)
from pliant.cli.workers import as_worker
from pliant.errors import InputError


def collect(
    task: TaskPath,
    output: Annotated[str, arg(aliases=["-o"], metavar="DIR")],
    policy: PolicyName = "expert",
    episodes: int = 50,
    twin: OtherTwin = None,
    robot: RobotPath = None,
    seed: int = 0,
    python: Interpreter = None,
    port: int = 8080,
) -> None:
    """Record demonstrations of a task in the twin, as a LeRobot data set.

    Args:
        task: A TOML file, or rope-clip, fold-cloth or toy-box.
        output: The data set's folder. Episodes that it already has are kept, so a stopped run goes on.
        policy: Who demonstrates: expert (a script), planner, viewer (you, in the browser), FILE.py:NAME or
            MODULE:NAME of a function or a class, or the folder of a LeRobot checkpoint.
        episodes: How many successes the data set is to hold. Failures are left out.
        twin: A twin in place of the task's.
        robot: A robot in place of the task's.
        seed: The random seed of the first start. Each later start adds one to it.
        python: For a LeRobot checkpoint, the interpreter that has `lerobot`. By default Pliant's own.
        port: The port for --policy viewer, which only this computer can reach.
    """
    if not output:
        raise InputError("The output folder's name is empty. Give the folder to write in.")
    with as_worker():
        from pliant import tasks
        from pliant.cli.progress import fraction_progress

        loaded = tasks.load_task(task, twin=twin, robot=robot)
        with (
            chosen_policy(policy, loaded, python, port=port) as chosen,
            fraction_progress("collecting") as progress,
        ):
            done = tasks.collect(
                loaded,
                chosen,
                output,
                episodes=episodes,
                seed=seed,
                seconds=SLOW_DEMONSTRATORS.get(policy),
                demonstrator=os.path.normpath(policy),
                progress=progress,
            )
        show_rows(
            [
                ("Episodes", f"{done.episodes:,}, with {done.frames:,} frames"),
                ("Failed starts", f"{done.failed:,}, left out"),
                ("Saved", output),
            ]
        )

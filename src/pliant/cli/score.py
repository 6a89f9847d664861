"""`pliant score`. The function's signature and docstring are the command line."""

import json as json_format
from collections import Counter
from typing import Annotated

from tyro.conf import arg

from pliant._util.atomic import require_writable
from pliant.cli.options import RobotPath
from pliant.cli.output import show_rows
from pliant.cli.policies import Interpreter, OtherTwin, PolicyName, TaskPath, chosen_policy
from pliant.cli.workers import as_worker
from pliant.errors import InputError


def score(
    task: TaskPath,
    policy: PolicyName,
    output: Annotated[str, arg(aliases=["-o"], metavar="PAGE")] = "score.html",
    starts: int = 20,
    twin: OtherTwin = None,
    robot: RobotPath = None,
    seed: int = 1_000_000,
    python: Interpreter = None,
    json: bool = False,
) -> None:
    """Run a policy in the twin from seeded starts, and report its success rate with the videos.

    Args:
        task: A TOML file, or rope-clip, fold-cloth or toy-box.
        policy: FILE.py:NAME or MODULE:NAME of a function or a class, the folder of a LeRobot
            checkpoint, expert or planner.
        output: The HTML page to write.
        starts: The number of starts to run the policy from.
        twin: A twin in place of the task's.
        robot: A robot in place of the task's.
        seed: The random seed of the first start. The default is far from the seeds that `collect` uses.
        python: For a LeRobot checkpoint, the interpreter that has `lerobot`. By default Pliant's own.
        json: Print the result as one JSON object.
    """
    require_writable(output)
    if not output.lower().endswith((".html", ".htm")):
        raise InputError(f"{output}: is to be a page. Give a name that ends in .html.")
    with as_worker() as group:
        from pliant import tasks
        from pliant.cli.progress import fraction_progress
        from pliant.report import write_score

        loaded = tasks.load_task(task, twin=twin, robot=robot)
        with chosen_policy(policy, loaded, python) as chosen, fraction_progress("scoring") as progress:
            result = tasks.score(loaded, chosen, starts=starts, seed=seed, progress=progress)
        group.of_leader(lambda: write_score(output, result, title=f"{policy} on {task}"))
        failures = {each.start: each.failure for each in result.outcomes if each.failure}
        if json:
            summary = {"starts": starts, "successes": result.successes, "rate": result.rate}
            print(json_format.dumps(summary | {"interval": result.interval, "failures": failures}))
            return
        causes = [(f"{count:,} failed", cause) for cause, count in Counter(failures.values()).most_common()]
        show_rows([("Success", str(result)), *causes, ("Saved", output)])

"""The options that name a task and a policy."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import Positional, arg

from pliant.cli.output import show
from pliant.errors import InputError

if TYPE_CHECKING:
    from pliant.tasks import Task
    from pliant.tasks.policies import Policy

TaskPath = Annotated[Positional[str], arg(metavar="TASK")]
PolicyName = Annotated[str, arg(metavar="POLICY")]
OtherTwin = Annotated[str | None, arg(metavar="TWIN")]
Interpreter = Annotated[str | None, arg(metavar="PYTHON")]

# The time limits in seconds of those who demonstrate more slowly than a task allows.
SLOW_DEMONSTRATORS = {"viewer": 120.0, "planner": 40.0}


def is_task(path: str) -> bool:
    """Whether a command's argument means a task, and not a twin."""
    from pliant.tasks.task_file import SHIPPED

    return path.lower().endswith(".toml") or (path in SHIPPED and not Path(path).is_file())


@contextmanager
def chosen_policy(
    name: str, task: "Task", python: str | None, host: str = "127.0.0.1", port: int = 8080
) -> Iterator["Policy"]:
    """As `opened_policy`, or for "viewer" the person at the browser."""
    from pliant.distributed import find_process_group
    from pliant.tasks.policy_names import opened_policy

    if name != "viewer" or python is not None:
        with opened_policy(name, task, python) as policy:
            yield policy
        return
    from pliant.viewer import Teleoperation

    if find_process_group().size > 1:
        raise InputError("The viewer serves one person. Run it without torchrun.")
    with Teleoperation(task, host=host, port=port) as person:
        show(f"Open {person.url}, and stop with Ctrl-C.")
        sys.stdout.flush()
        yield person

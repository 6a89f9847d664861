"""From a policy's name to the policy, and back."""

import importlib
import inspect
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from pliant._util.text import require_file
from pliant.errors import InputError
from pliant.tasks.expert import Expert
from pliant.tasks.lerobot_policy import LeRobotPolicy
from pliant.tasks.planned import PlannerPolicy
from pliant.tasks.policies import Policy
from pliant.tasks.task import Task

_BUILT_IN: dict[str, Callable[[Task], Policy]] = {"expert": Expert, "planner": PlannerPolicy}


def name_of(policy: Policy) -> str:
    """That of a built-in one, or else of its function or its class."""
    built_in = (name for name, kind in _BUILT_IN.items() if type(policy) is kind)
    return next(built_in, getattr(policy, "__name__", type(policy).__name__))


@contextmanager
def opened_policy(name: str, task: Task, python: str | None = None) -> Iterator[Policy]:
    """The policy that `name` means: a built-in one, FILE.py:NAME, MODULE:NAME, or a LeRobot checkpoint."""
    if name not in _BUILT_IN and Path(name).is_dir():
        with LeRobotPolicy(name, task, python=python) as policy:
            yield policy
        return
    if python is not None:
        raise InputError("`python` runs a LeRobot checkpoint, and the policy is none. Leave it out.")
    yield _BUILT_IN[name](task) if name in _BUILT_IN else _imported(name, task)


def _imported(name: str, task: Task) -> Policy:
    source, colon, attribute = name.rpartition(":")
    if not (colon and source and attribute.isidentifier()):
        raise InputError(
            f"The policy is {name!r}. Give {', '.join(_BUILT_IN)}, FILE.py:NAME, MODULE:NAME, or the "
            "folder of a LeRobot checkpoint."
        )
    if source.endswith(".py"):
        require_file(source)
        # As for a script, its neighbours can be imported.
        sys.path.insert(0, str(Path(source).resolve().parent))
        names = runpy.run_path(source)
    else:
        try:
            names = vars(importlib.import_module(source))
        except (ModuleNotFoundError, TypeError) as error:
            raise InputError(f"The policy's module cannot be imported: {error}.") from error
    if not callable(found := names.get(attribute)):
        raise InputError(f"{source}: has no function or class called {attribute!r}.")
    if not inspect.isclass(found):
        return found
    signature = inspect.signature(found)
    arguments = {"task": task} if "task" in signature.parameters else {}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f"{source}: {attribute} is {error}. It may need only `task`.") from error
    return cast(Policy, found(**arguments))

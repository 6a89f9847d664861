"""Loading a user's policy, and running one for an episode."""

import importlib
import inspect
import itertools
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from pliant._util.arguments import error_prefix
from pliant._util.text import require_file
from pliant.errors import InputError
from pliant.tasks.expert import Expert
from pliant.tasks.lerobot_policy import LeRobotPolicy
from pliant.tasks.planned import PlannerPolicy
from pliant.tasks.task import Task
from pliant.tasks.workcells import Observations, Workcells, first_of

# From an observation to an action. Its `reset`, if it has one, begins each episode.
Policy = Callable[[Observations], Any]
_BUILT_IN: dict[str, Callable[[Task], Policy]] = {"expert": Expert, "planner": PlannerPolicy}


class Scenes(Protocol):
    """What an episode needs of `Workcells`."""

    task: Task
    is_success: np.ndarray
    has_diverged: np.ndarray

    def reset(self, seeds: list[int]) -> None: ...

    def step(self, actions: np.ndarray) -> None: ...

    def observe(self) -> Observations: ...


class GiveUp(Exception):
    """A policy raises this to end its episode as a failure."""


class Trial(NamedTuple):
    """One episode of T actions.

    Attributes:
        observations: The T + 1 before each action and at the end.
        actions: (T, A).
        failure: Why it failed, or "" for a success.
    """

    observations: list[Observations]
    actions: np.ndarray
    failure: str


def run_trial(scenes: Scenes, policy: Policy, seed: int, seconds: float | None = None) -> Trial:
    """An episode in a batch of one, from the start with that `seed`, for at most `seconds`."""
    task, actions = scenes.task, list[np.ndarray]()
    scenes.reset([seed])
    if callable(reset := getattr(policy, "reset", None)):
        reset()
    observations = [first_of(scenes.observe())]
    failure = ""
    steps = task.steps_in(seconds or task.seconds)
    while not (scenes.is_success[0] or scenes.has_diverged[0] or len(actions) >= steps):
        try:
            # Copies, since a policy may change what it is given.
            action = policy({key: value.copy() for key, value in observations[-1].items()})
        except GiveUp:
            failure = "The policy gave up."
            break
        with error_prefix(f"Start {seed}, step {len(actions)}"):
            actions.append(task.layout.checked(action))
        scenes.step(actions[-1][None])
        observations.append(first_of(scenes.observe()))
    if not (failure or scenes.is_success[0]):
        failure = "The simulation diverged." if scenes.has_diverged[0] else _why_it_failed(task, observations)
    return Trial(observations, np.reshape(actions, (-1, len(task.action_names))), failure)


def run_forever(task: Task, policy: Policy, seconds: float) -> None:
    """One episode of at most `seconds` after another, keeping none."""
    scenes = Workcells(task)
    for seed in itertools.count():
        run_trial(scenes, policy, seed, seconds)


def _why_it_failed(task: Task, observations: list[Observations]) -> str:
    nodes = np.array([each["nodes"] for each in observations], np.float64)
    # The shape is the twin's, and the scenes may be another simulator's.
    if nodes.shape[1] == len(task.shape.flat) and (holds := task.success.holds(task.shape, nodes)).any():
        return "It was still held or moving at the end." if holds[-1] else "It was done, and came undone."
    if np.linalg.norm(nodes - nodes[0], axis=-1).max() < 0.05 * task.shape.size:
        return "The object was not moved."
    if (nodes - nodes[0])[..., 2].max() < 0.015:
        return "The object was pushed, and never lifted."
    return "The object was lifted, and ended in the wrong pose."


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

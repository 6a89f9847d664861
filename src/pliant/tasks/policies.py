"""Running a policy for an episode."""

import inspect
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from pliant._util.arguments import error_prefix
from pliant.errors import InputError
from pliant.tasks.task import Task
from pliant.tasks.workcells import Observations, Workcells, first_of

# From an observation to an action. Its `reset`, if it has one, begins each episode.
Policy = Callable[[Observations], Any]


class Scenes(Protocol):
    """What an episode needs of `Workcells`."""

    task: Task
    is_success: np.ndarray
    has_diverged: np.ndarray

    def reset(self, seeds: list[int]) -> None: ...

    def step(self, actions: np.ndarray) -> None: ...

    def observe(self) -> Observations: ...


class GiveUp(Exception):
    """A policy raises this to end its episode as a failure. Its message, if it has one, is the cause."""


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
    _require_one_argument(policy)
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
        except GiveUp as reason:
            failure = str(reason) or "The policy gave up."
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


def _require_one_argument(policy: Policy) -> None:
    try:
        inspect.signature(policy, follow_wrapped=False).bind({})
    except TypeError as error:
        raise InputError(
            f"The policy cannot be called with an observation ({error}). Give it that one parameter."
        ) from error
    except ValueError:
        pass  # Compiled code may have no signature.

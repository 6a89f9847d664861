"""`collect`: a policy's successful episodes, as a LeRobot data set.

Each start that has been tried leaves a record in `pliant/`, after its videos. The tables are made from those
records, so a run that was killed loses at most the episodes that were under way.
"""

import itertools
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pliant._util.arguments import require_whole, within
from pliant._util.atomic import require_writable, write_atomically
from pliant._util.text import counted, read_json
from pliant.distributed import ProcessGroup, find_process_group
from pliant.errors import InputError, PliantError
from pliant.tasks.lerobot_files import (
    Demonstration,
    require_pyarrow,
    video_keys,
    video_path,
    write_episode_video,
    write_tables,
)
from pliant.tasks.policies import Policy, run_trial
from pliant.tasks.policy_names import name_of
from pliant.tasks.task import Task
from pliant.tasks.workcells import Workcells

MAX_EPISODES = 100_000
# It stops after so many failures in a row.
_MAX_FAILURES = 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError)


class Collection(NamedTuple):
    """The `episodes` and the `frames` in a data set, and the number of starts that `failed` on the way."""

    episodes: int
    frames: int
    failed: int


class _Record(NamedTuple):
    """What a `start` has left. A failure has no `episode`, and an empty `demonstrator`."""

    start: int
    episode: Demonstration | None
    demonstrator: str


def collect(
    task: Task,
    policy: Policy,
    folder: str | os.PathLike[str],
    *,
    episodes: int = 50,
    seed: int = 0,
    seconds: float | None = None,
    demonstrator: str | None = None,
    progress: Callable[[float], None] | None = None,
) -> Collection:
    """Run a policy from one start after another, and write its successes as a LeRobot data set.

    A folder that has episodes of the same task and demonstrator keeps them, and gains the rest. Under
    torchrun the workers share the starts, and must share the folder. It needs the `lerobot` extra.

    Args:
        task: The task.
        policy: A function from an observation to an action. Its `reset`, if it has one, begins each episode.
        folder: The data set's folder.
        episodes: How many successes it is to hold.
        seed: The random seed of the first start. Each later start adds one to it.
        seconds: An episode's time limit in place of the task's, for a slow demonstrator.
        demonstrator: The name that is recorded with each episode. By default "expert", "planner", or that of
            the policy's function or class.
        progress: Called with the fraction of the episodes that it holds.

    Raises:
        PliantError: The policy failed 20 times in a row. What it has collected can be loaded.
    """
    require_whole("episodes", episodes, 1, MAX_EPISODES)
    require_whole("seed", seed, 0)
    seconds = None if seconds is None else within("seconds", seconds, 1, 600, "s")
    require_pyarrow()
    folder, group, scenes = Path(folder), find_process_group(), Workcells(task)
    name = demonstrator or name_of(policy)

    def attempt(start: int) -> bool:
        trial = run_trial(scenes, policy, start, seconds)
        record = {}
        if not trial.failure:
            seen = trial.observations[:-1]
            histograms = [
                write_episode_video(folder, key, start, [each[key] for each in seen], task.rate)
                for key in video_keys(task)
            ]
            states = np.array([each["observation.state"] for each in seen])
            record = Demonstration(
                start, states, trial.actions, np.reshape(histograms, (-1, 3, 256))
            )._asdict() | {"demonstrator": name}
            # Video would blur depths and labels, so they stay with the record.
            exact = [key for key in seen[0] if key.startswith(("observation.depth.", "observation.masks."))]
            record |= {key: np.array([each[key] for each in seen]) for key in exact}
        with write_atomically(_record_path(folder, start)) as file:
            np.savez_compressed(file, allow_pickle=False, **record)
        return not trial.failure

    with group.together():
        outcomes = group.of_leader(lambda: _claim(folder, task, name))
        if not _marker(folder).exists():
            raise InputError(f"{folder}: is not shared by all the workers. Give a folder that they all see.")
        try:
            has_given_up = not _attempt_until(episodes, outcomes, seed, attempt, group, progress)
        finally:
            # After Ctrl-C or a policy's error too, so that what there is can be loaded.
            held = _finish(folder, task) if group.leads else None
        collection = group.gather(held, patient=True)[0]
    assert collection
    if has_given_up:
        raise PliantError(
            f"The policy failed {_MAX_FAILURES} times in a row, and {folder} has "
            f"{counted(collection.episodes, 'episode')}. `pliant score` shows how it fails."
        )
    return collection


def _attempt_until(
    episodes: int,
    outcomes: dict[int, bool],
    first: int,
    attempt: Callable[[int], bool],
    group: ProcessGroup,
    progress: Callable[[float], None] | None,
) -> bool:
    """Add to the `outcomes` by start, from the `first` on. Returns whether so many `episodes` succeeded."""
    fresh, failures = (start for start in itertools.count(first) if start not in outcomes), 0
    while (missing := episodes - sum(outcomes.values())) > 0 and failures < _MAX_FAILURES:
        # No more than could all be needed, so that the result does not depend on the number of workers.
        starts = list(itertools.islice(fresh, min(missing, group.size)))
        for start, is_success in zip(starts, group.each(attempt, starts), strict=True):
            outcomes[start], failures = is_success, 0 if is_success else failures + 1
        if progress:
            progress(sum(outcomes.values()) / episodes)
    return missing <= 0


def _marker(folder: Path) -> Path:
    return folder / "pliant" / "task.json"


def _record_path(folder: Path, start: int) -> Path:
    return folder / "pliant" / f"start-{start:07d}.npz"


def _claim(folder: Path, task: Task, demonstrator: str) -> dict[int, bool]:
    """Whether each start that the `folder` has a record of succeeded.

    It must be new, or whole and of this task and demonstrator. Nothing in it is repaired, since a person's
    demonstration cannot be made again.
    """
    require_writable(marker := _marker(folder))
    own = {"task": task.digest()}
    if not marker.exists():
        if any(path.is_file() for path in folder.rglob("[!.]*")):
            raise InputError(f"{folder}: holds other files. Choose a new or empty folder.")
        with write_atomically(marker) as file:
            file.write(json.dumps(own).encode())
    if read_json(marker) != own:
        raise InputError(f"{folder}: has episodes of another task, twin or robot. Choose another folder.")
    records = list(_records(folder))
    for start, episode, name in records:
        if episode and name != demonstrator:
            raise InputError(
                f"{folder}: has episodes by {name!r}, and this is {demonstrator!r}. Give the same policy, or "
                "choose another folder."
            )
        for video in (video_path(folder, key, start) for key in video_keys(task) if episode):
            if not (video.is_file() and video.stat().st_size):
                raise InputError(
                    f"{video}: is missing or empty. Restore it, or delete {_record_path(folder, start)} to "
                    "run that start again."
                )
    return {each.start: each.episode is not None for each in records}


def _records(folder: Path) -> Iterator[_Record]:
    """In the order of their starts."""
    paths = _marker(folder).parent.glob("start-*[0-9].npz")
    for start, path in sorted((int(path.stem.removeprefix("start-")), path) for path in paths):
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                if arrays:
                    episode = Demonstration(start, *(arrays[key] for key in Demonstration._fields[1:]))
                    yield _Record(start, episode, str(arrays["demonstrator"]))
                else:
                    yield _Record(start, None, "")
        except _DAMAGE as error:
            raise InputError(
                f"{path}: is damaged. Restore it, or delete it to run that start again."
            ) from error


def _finish(folder: Path, task: Task) -> Collection:
    """Write the tables."""
    records = list(_records(folder))
    if episodes := [each.episode for each in records if each.episode]:
        write_tables(folder, task, episodes)
    return Collection(
        len(episodes), sum(len(each.actions) for each in episodes), len(records) - len(episodes)
    )

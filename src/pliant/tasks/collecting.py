"""`collect`: a policy's successful episodes, as a LeRobot data set.

Each start that has been tried leaves a record in `pliant/`, after its videos. The tables are made from those
records, so a run that was killed loses at most the episodes that were under way.
"""

import itertools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pliant._util.arguments import require_whole, within
from pliant._util.atomic import require_writable, write_atomically
from pliant._util.text import counted, read_json
from pliant.distributed import find_process_group
from pliant.errors import InputError, PliantError
from pliant.tasks.lerobot_files import (
    Demonstration,
    require_pyarrow,
    video_keys,
    write_episode_video,
    write_tables,
)
from pliant.tasks.policies import Policy, run_trial
from pliant.tasks.task import Task
from pliant.tasks.workcells import Workcells

MAX_EPISODES = 100_000
# It stops after so many failures in a row.
_MAX_FAILURES = 20


class Collection(NamedTuple):
    """The `episodes` and the `frames` in a data set, and the number of starts that `failed` on the way."""

    episodes: int
    frames: int
    failed: int


def collect(
    task: Task,
    policy: Policy,
    folder: str | os.PathLike[str],
    *,
    episodes: int = 50,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> Collection:
    """Run a policy from one start after another, and write its successes as a LeRobot data set.

    A folder that has episodes of the same task keeps them, and gains the rest. Under torchrun the workers
    share the starts, and must share the folder. It needs the `lerobot` extra.

    Args:
        task: The task.
        policy: A function from an observation to an action. Its `reset`, if it has one, begins each episode.
        folder: The data set's.
        episodes: How many successes it is to hold.
        seed: That of the first start. The next start has the next.
        progress: Called with the fraction of the episodes that it holds.

    Raises:
        PliantError: The policy failed 20 times in a row. What it has collected can be loaded.
    """
    require_whole("episodes", episodes, 1)
    within("episodes", episodes, 1, MAX_EPISODES)
    require_whole("seed", seed, 0)
    require_pyarrow()
    folder, group, scenes = Path(folder), find_process_group(), Workcells(task)

    def attempt(start: int) -> bool:
        trial = run_trial(scenes, policy, start)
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
            )._asdict()
        with write_atomically(_record_path(folder, start)) as file:
            np.savez(file, **record)
        return not trial.failure

    with group.together():
        outcomes = group.of_leader(lambda: _claim(folder, task))
        if not _marker(folder).exists():
            raise InputError(f"{folder}: is not shared by all the workers. Give a folder that they all see.")
        fresh, failures = (start for start in itertools.count(seed) if start not in outcomes), 0
        while (missing := episodes - sum(outcomes.values())) > 0 and failures < _MAX_FAILURES:
            # No more than could all be needed, so that the result does not depend on the number of workers.
            starts = list(itertools.islice(fresh, min(missing, group.size)))
            for start, is_success in zip(starts, group.each(attempt, starts), strict=True):
                outcomes[start], failures = is_success, 0 if is_success else failures + 1
            if progress:
                progress(sum(outcomes.values()) / episodes)
        kept = sorted(start for start, is_success in outcomes.items() if is_success)
        frames = group.of_leader(lambda: _finish(folder, task, kept), patient=True)
    if missing > 0:
        raise PliantError(
            f"The policy failed {failures} times in a row, with {counted(len(kept), 'episode')} in {folder}. "
            "`pliant score` shows how it fails."
        )
    return Collection(len(kept), frames, len(outcomes) - len(kept))


def _marker(folder: Path) -> Path:
    return folder / "pliant" / "task.json"


def _record_path(folder: Path, start: int) -> Path:
    return folder / "pliant" / f"start-{start:07d}.npz"


def _claim(folder: Path, task: Task) -> dict[int, bool]:
    """Whether each start that the `folder` has a record of succeeded. It must be this task's, or new."""
    require_writable(marker := _marker(folder))
    own = {"task": task.digest()}
    if not marker.exists():
        if any(path.is_file() for path in folder.rglob("[!.]*")):
            raise InputError(f"{folder}: holds other files. Choose a new or empty folder.")
        with write_atomically(marker) as file:
            file.write(json.dumps(own).encode())
    if read_json(marker) != own:
        raise InputError(f"{folder}: has episodes of another task, twin or robot. Choose another folder.")
    starts = [int(path.stem.removeprefix("start-")) for path in marker.parent.glob("start-*[0-9].npz")]
    return {start: _record(folder, start) is not None for start in starts}


def _record(folder: Path, start: int) -> Demonstration | None:
    with np.load(_record_path(folder, start)) as arrays:
        return Demonstration(**dict(arrays) | {"start": start}) if arrays else None


def _finish(folder: Path, task: Task, starts: list[int]) -> int:
    """Write the tables for those `starts`, and return the number of frames."""
    episodes = [record for start in starts if (record := _record(folder, start))]
    if episodes:
        write_tables(folder, task, episodes)
    return sum(len(each.actions) for each in episodes)

"""`score`: a policy's success rate over seeded starts."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from scipy.stats import binomtest

from pliant._util.arguments import require_whole
from pliant.data.video import encode_video
from pliant.distributed import find_process_group
from pliant.tasks.lerobot_files import video_keys
from pliant.tasks.policies import Policy, Trial, run_trial
from pliant.tasks.task import Task
from pliant.tasks.workcells import Workcells

# Far from the starts of `collect`, so that a policy is not scored on what it was shown.
FIRST_START = 1_000_000
MAX_STARTS = 10_000
# Videos are kept of so many successes, and of as many failures. Then their height in pixels, and rate.
_VIDEOS, _VIDEO_HEIGHT, _VIDEO_RATE = 24, 224, 15


class Outcome(NamedTuple):
    """How one episode went.

    Attributes:
        start: Its seed.
        seconds: That it lasted.
        failure: Why it failed, or "" for a success.
        video: An MP4 of what the policy saw, or for a task with no cameras an overview. Only the first 24
            successes and failures have one.
    """

    start: int
    seconds: float
    failure: str
    video: bytes | None


@dataclass(frozen=True)
class Score:
    """The `outcomes` of a policy on the task that has this `instruction`."""

    instruction: str
    outcomes: list[Outcome] = field(repr=False)

    @property
    def successes(self) -> int:
        """Their number."""
        return sum(not each.failure for each in self.outcomes)

    @property
    def rate(self) -> float:
        """The share of the starts that succeeded."""
        return self.successes / len(self.outcomes)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% confidence interval of the `rate`. It covers chance, and not the twin's own error."""
        low, high = binomtest(self.successes, len(self.outcomes)).proportion_ci(method="wilson")
        return float(low), float(high)

    def __str__(self) -> str:
        low, high = self.interval
        count = f"{self.successes} of {len(self.outcomes)}"
        return f"{count}: {self.rate:.0%} (95% interval {low:.0%} to {high:.0%})"


def score(
    task: Task,
    policy: Policy,
    *,
    starts: int = 20,
    seed: int = FIRST_START,
    videos: bool = True,
    progress: Callable[[float], None] | None = None,
) -> Score:
    """Run a policy once from each of some starts. Under torchrun the workers share them.

    Args:
        task: The task.
        policy: As for `collect`. An action of the wrong shape, or one with a NaN, is an `InputError`.
        starts: The number of starts to run the policy from.
        seed: The random seed of the first start. The default is far from the seeds that `collect` uses.
        videos: Whether to keep videos.
        progress: Called with the fraction of the starts that is done.
    """
    require_whole("starts", starts, 1, MAX_STARTS)
    require_whole("seed", seed, 0)
    scenes, group, outcomes = Workcells(task), find_process_group(), list[Outcome]()

    def attempt(start: int) -> Outcome:
        trial = run_trial(scenes, policy, start)
        is_shown = videos and sum(bool(each.failure) == bool(trial.failure) for each in outcomes) < _VIDEOS
        return Outcome(
            start, len(trial.actions) / task.rate, trial.failure, _video(task, trial) if is_shown else None
        )

    with group.together():
        for outcome in group.each(attempt, range(seed, seed + starts)):
            outcomes.append(outcome)
            if progress:
                progress(len(outcomes) / starts)
    return Score(task.instruction, outcomes)


def _video(task: Task, trial: Trial) -> bytes:
    def frame(observation: dict[str, np.ndarray]) -> np.ndarray:
        images = [observation[key] for key in video_keys(task)] or [
            task.overview(observation["nodes"], observation["joints"])
        ]
        sizes = [(round(each.shape[1] * _VIDEO_HEIGHT / len(each)), _VIDEO_HEIGHT) for each in images]
        return np.hstack(
            [
                cv2.resize(each, size, interpolation=cv2.INTER_AREA)
                for each, size in zip(images, sizes, strict=True)
            ]
        )

    stride, file = math.ceil(task.rate / _VIDEO_RATE), io.BytesIO()
    encode_video(file, map(frame, trial.observations[::stride]), task.rate / stride, crf="26")
    return file.getvalue()

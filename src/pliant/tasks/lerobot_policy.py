"""`LeRobotPolicy`: a checkpoint that runs in a process of its own."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from pliant._util.text import listing, read_json
from pliant.errors import InputError
from pliant.tasks import lerobot_worker
from pliant.tasks.task import Task
from pliant.tasks.workcells import Observations

# Under a training run's folder, or one of its checkpoints.
_PLACES = (".", "pretrained_model", "checkpoints/last/pretrained_model")


class LeRobotPolicy:
    """A policy that LeRobot trained. Use it in a `with` block, which ends its process.

    Args:
        checkpoint: The folder with its `config.json`, or that of the training run.
        task: Its cameras and actions must be those that the policy was trained on.
        python: The interpreter that has `lerobot`. By default this one.
    """

    def __init__(self, checkpoint: str | os.PathLike[str], task: Task, *, python: str | None = None) -> None:
        folders = [
            Path(checkpoint, place) for place in _PLACES if Path(checkpoint, place, "config.json").is_file()
        ]
        if not folders:
            raise InputError(f"{checkpoint}: has no config.json, so it is no LeRobot checkpoint.")
        self._label, self._python = os.fspath(checkpoint), python or sys.executable
        self._keys = _inputs(folders[0] / "config.json", task)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # With -P, the worker's folder does not come before LeRobot's own modules.
        command = [self._python, "-P", lerobot_worker.__file__, str(folders[0].resolve()), task.instruction]
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
            )
        except OSError as error:
            raise InputError(
                f"{self._python}: cannot be run ({error.strerror}). Give Python's path."
            ) from error
        self._answer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)
        self._log.close()

    def reset(self) -> None:
        """Forget the actions that it has queued."""
        self._send({})

    def __call__(self, observation: Observations) -> np.ndarray:
        self._send({key: observation[key] for key in self._keys})
        return self._answer()["action"]

    def _send(self, arrays: Observations) -> None:
        assert self._process.stdin
        # A worker that has died is reported when its answer is missed.
        with suppress(BrokenPipeError):
            lerobot_worker.send(self._process.stdin, arrays)

    def _answer(self) -> Observations:
        assert self._process.stdout
        if (answer := lerobot_worker.receive(self._process.stdout)) is not None:
            return answer
        self._process.wait()
        self._log.seek(0)
        last = (self._log.read().decode(errors="replace").strip().splitlines() or ["no message"])[-1]
        self.__exit__()
        advice = " Give as `python` an interpreter that has it." if "'lerobot'" in last else ""
        raise InputError(f"{self._label}: LeRobot failed under {self._python} ({last[:400]}).{advice}")


def _inputs(path: Path, task: Task) -> list[str]:
    """The keys of the observations that the policy takes, once their shapes and its action's fit the task."""
    config, count = read_json(path), [len(task.action_names)]
    try:
        inputs, outputs = (
            {key: list(each["shape"]) for key, each in config[part].items()}
            for part in ("input_features", "output_features")
        )
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{path}: lists no input and output features, so it is no LeRobot policy's."
        ) from error
    offered = {f"observation.images.{each.name}": [3, *each.lens.size[::-1]] for each in task.cameras}
    offered |= {"observation.state": count, "action": count}
    for key, shape in (inputs | outputs).items():
        if offered.get(key) != shape:
            own = listing(f"`{name}` {each}" for name, each in offered.items())
            raise InputError(f"{path}: the policy has `{key}` of shape {shape}, and the task has: {own}.")
    return list(inputs)

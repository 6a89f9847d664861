"""The file from which a killed fit goes on."""

import hashlib
import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pliant.data.episode import Episode
from pliant.data.schema import FIELDS
from pliant.errors import InputError
from pliant.twin.fitting.trainer import Trainer
from pliant.twin.tensor_file import read_tensor_file, write_tensor_file

_VERSION = 1
SECONDS_BETWEEN_SAVES = 2.0


class ForeignCheckpointError(InputError):
    """It is of another fit, or is damaged."""


class Checkpoint:
    """It belongs to one set of episodes and settings, and refuses any other."""

    def __init__(
        self, path: str | os.PathLike[str], episodes: Sequence[Episode], settings: dict[str, Any]
    ) -> None:
        self._path, self._settings = Path(path), settings
        digest = hashlib.sha256()
        for episode in episodes:
            for key in FIELDS:
                value = getattr(episode, key)
                digest.update(b"-" if value is None else np.ascontiguousarray(value).tobytes())
        self._episodes = digest.hexdigest()
        self._saved_at = -math.inf

    def save_if_due(self, trainer: Trainer) -> None:
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            state, arrays = trainer.save()
            identity = {"format": "checkpoint", "version": _VERSION, "episodes": self._episodes}
            write_tensor_file(self._path, identity | {"settings": self._settings, "trainer": state}, arrays)
            self._saved_at = time.monotonic()

    def restore(self, trainer: Trainer) -> None:
        header, arrays = read_tensor_file(self._path, "checkpoint", _VERSION)
        advice = "Resume with the same command, or fit anew without resuming."
        if header.get("episodes") != self._episodes:
            raise ForeignCheckpointError(f"{self._path}: is from a fit on other episodes. {advice}")
        try:
            for key, value in self._settings.items():
                if (old := header["settings"].get(key, value)) != value:
                    raise ForeignCheckpointError(
                        f"{self._path}: is from a fit with `{key}` {old}, not {value}. {advice}"
                    )
            trainer.restore(header["trainer"], arrays)
        except InputError:
            raise
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            raise ForeignCheckpointError(
                f"{self._path}: is damaged ({error}). Fit anew without resuming."
            ) from error

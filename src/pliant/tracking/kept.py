"""Keeps a capture's masks and tracks in the user's cache, so that a later command need not make them again.

A file there is named by all that it depends on, so a stale one is never read. One that is damaged, or cannot
be written, only costs the time to compute it.
"""

import json
import os
import zipfile
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from pliant._util.array_groups import section, sections
from pliant._util.atomic import write_atomically
from pliant._util.cache import cache_key, source_key, user_cache
from pliant.data.capture.reader import Capture
from pliant.data.episode import Episode
from pliant.data.schema import FIELDS
from pliant.models import Springs
from pliant.perception.masks.packing import PackedMasks
from pliant.perception.masks.sam import MODEL_VARIABLE

_PACKAGE = Path(__file__).parents[1]
_UNREADABLE = (OSError, ValueError, KeyError, RuntimeError, EOFError, zipfile.BadZipFile)


class KeptTracks(NamedTuple):
    """The `episode`, the tracker's `model` if there was no depth, and the messages of its `warnings`."""

    episode: Episode
    model: Springs | None
    warnings: list[str]


class KeptResults:
    """The results for a `capture` whose masks are made with these `options`."""

    def __init__(self, capture: Capture, options: object) -> None:
        self._capture = capture
        cameras = [[np.asarray(value).tolist() for value in astuple(camera)] for camera in capture.cameras]
        kinds = [sorted(files.folders) for files in capture.footage]
        segmenter = os.environ.get(MODEL_VARIABLE)
        code = source_key(_PACKAGE / "perception" / "masks")
        self._key = cache_key(cameras, kinds, options, segmenter, code, files=capture.files())

    def masks(self) -> list[list[PackedMasks]] | None:
        """For each frame and camera."""
        with suppress(*_UNREADABLE), np.load(self._path("masks")) as arrays:
            parts = [part.tobytes() for part in np.split(arrays["data"], arrays["lengths"].cumsum()[:-1])]
            views = [PackedMasks(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
            count = len(self._capture.cameras)
            return [views[first : first + count] for first in range(0, len(views), count)]
        return None

    def keep_masks(self, masks: list[list[PackedMasks]]) -> None:
        parts = [part for views in masks for view in views for part in view]
        data, lengths = np.frombuffer(b"".join(parts), np.uint8), np.array([len(part) for part in parts])
        _write(self._path("masks"), {"data": data, "lengths": lengths})

    def tracks(self, options: object) -> KeptTracks | None:
        """Those that were tracked with these further `options`."""
        with suppress(*_UNREADABLE), np.load(self._tracks_path(options)) as arrays:
            values, model = json.loads(str(arrays["values"])), None
            episode = Episode(
                name=self._capture.name, **{key: arrays[key] for key in FIELDS if key in arrays}
            )
            if values["model"]:
                model = Springs.from_config(values["model"], section(dict(arrays), "structure"))
                model.load_state_dict(
                    {key: torch.from_numpy(each) for key, each in section(dict(arrays), "state").items()}
                )
            return KeptTracks(episode, model, values["warnings"])
        return None

    def keep_tracks(self, options: object, tracks: KeptTracks) -> None:
        arrays = {key: value for key in FIELDS if (value := getattr(tracks.episode, key)) is not None}
        config, structure = tracks.model.config() if tracks.model else (None, {})
        state = tracks.model.state_dict() if tracks.model else {}
        arrays |= sections(structure=structure, state={key: each.numpy() for key, each in state.items()})
        _write(
            self._tracks_path(options),
            arrays | {"values": json.dumps({"model": config, "warnings": tracks.warnings})},
        )

    def _tracks_path(self, options: object) -> Path:
        return self._path(f"tracks-{cache_key(options, source_key(_PACKAGE))}")

    def _path(self, name: str) -> Path:
        return user_cache() / "tracking" / self._key / f"{name}.npz"


def _write(path: Path, arrays: dict) -> None:
    with suppress(*_UNREADABLE), write_atomically(path) as file:
        np.savez(file, **arrays)

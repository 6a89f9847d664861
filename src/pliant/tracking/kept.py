"""Keeps a capture's masks and tracks in the user's cache, so that a later command need not make them again.

A file there is named by all that it depends on, so a stale one is never read. One that is damaged, or cannot
be written, only costs the time to compute it.
"""

import json
import os
import zipfile
from contextlib import suppress
from dataclasses import astuple
from importlib.util import find_spec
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
from pliant.geometry.structure import Kind
from pliant.models import Springs
from pliant.perception.masks.packing import PackedMasks
from pliant.perception.masks.sam import MODEL_VARIABLE

_PACKAGE = Path(__file__).parents[1]
# In a key, for the latest tracks that were made with a number of points other than the default.
_ANY_POINTS = "any"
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
        # Masks of the model-free method must not outlast the installation of SAM.
        segmenter = os.environ.get(MODEL_VARIABLE), find_spec("transformers") is not None
        code = source_key(_PACKAGE / "perception" / "masks")
        self._key = cache_key(cameras, capture.ground, kinds, options, segmenter, code, files=capture.files())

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

    def tracks(self, points: int | None, kind: Kind | None, twin: Springs | None) -> KeptTracks | None:
        """Those for these arguments of a `Recording`.

        Tracks that were made without a twin serve every twin, such as the one that was fitted on them. A twin
        that asks for no number of `points` takes any.
        """
        keys: list[object] = [(points, kind, None)]
        if twin:
            keys += [(_ANY_POINTS, kind, None)] * (points is None) + [(points, kind, _material(twin))]
        return next(filter(None, map(self._read_tracks, keys)), None)

    def keep_tracks(
        self, points: int | None, kind: Kind | None, twin: Springs | None, tracks: KeptTracks
    ) -> None:
        # A later command may know the structure, from a twin, or not.
        found = tracks.model.structure.kind if tracks.model else None
        keys: set[object] = {(points, each, _material(twin)) for each in (kind, found)}
        if found and points and not twin:
            keys.add((_ANY_POINTS, found, None))
        for key in keys:
            self._write_tracks(key, tracks)

    def _read_tracks(self, key: object) -> KeptTracks | None:
        with suppress(*_UNREADABLE), np.load(self._tracks_path(key)) as arrays:
            values, model = json.loads(str(arrays["values"])), None
            episode = Episode(
                name=self._capture.name, **{name: arrays[name] for name in FIELDS if name in arrays}
            )
            if values["model"]:
                model = Springs.from_config(values["model"], section(dict(arrays), "structure"))
                model.load_state_dict(
                    {name: torch.from_numpy(each) for name, each in section(dict(arrays), "state").items()}
                )
            return KeptTracks(episode, model, values["warnings"])
        return None

    def _write_tracks(self, key: object, tracks: KeptTracks) -> None:
        arrays = {name: value for name in FIELDS if (value := getattr(tracks.episode, name)) is not None}
        config, structure = tracks.model.config() if tracks.model else (None, {})
        state = tracks.model.state_dict() if tracks.model else {}
        arrays |= sections(structure=structure, state={name: each.numpy() for name, each in state.items()})
        _write(
            self._tracks_path(key),
            arrays | {"values": json.dumps({"model": config, "warnings": tracks.warnings})},
        )

    def _tracks_path(self, key: object) -> Path:
        return self._path(f"tracks-{cache_key(key, source_key(_PACKAGE))}")

    def _path(self, name: str) -> Path:
        return user_cache() / "tracking" / self._key / f"{name}.npz"


def _material(twin: Springs | None) -> str | None:
    return (
        cache_key([each.numpy(force=True).tobytes() for each in twin.state_dict().values()]) if twin else None
    )


def _write(path: Path, arrays: dict) -> None:
    with suppress(*_UNREADABLE), write_atomically(path) as file:
        np.savez(file, **arrays)

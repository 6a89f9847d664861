"""Importers: convert recordings in other formats to episodes and captures.

Each format is a module with `read(source, options)`, listed in `FORMATS`. It yields a name and a recording:
an `Episode` if the source has tracked points, or a `CaptureDraft` if it has images.
"""

import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from pliant._util.atomic import require_writable, write_atomically, write_folder, write_into_folder
from pliant._util.text import plain, require_existing, unreadable
from pliant.data.capture.manifest import NAME
from pliant.data.capture.reader import ACTIONS
from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.importers.controls import with_logged_controls
from pliant.importers.draft import CaptureDraft
from pliant.importers.markers import log_to_actions
from pliant.importers.request import ImportOptions, flag
from pliant.importers.tables import read_table
from pliant.importers.tables.control_log import read_control_log

_MARKER_OPTIONS = "units up rate driven markers mass ground gripper gripper_start time_unit"
# By format, its module and the options that it accepts.
FORMATS = {
    "csv": ("tables", f"{_MARKER_OPTIONS} controls controls_start"),
    "c3d": ("c3d", f"{_MARKER_OPTIONS} controls controls_start"),
    "rosbag": ("ros", "up mass color depth depth_scale world gripper closed joints urdf calibration"),
    "lerobot": ("lerobot", "mass urdf calibration angles episodes gripper closed depth depth_scale"),
    "colmap": ("colmap", "units up images"),
    "nerfstudio": ("nerfstudio", "units up depth_scale"),
    "phystwin": ("phystwin", "rate mass ground video label"),
    "pgnd": ("pgnd", "rate mass ground video"),
    "soma": ("soma", "units up rate mass label"),
    "deform": ("deform", _MARKER_OPTIONS),
}


@dataclass(frozen=True)
class Imported:
    """The result of `import_data`.

    Attributes:
        paths: The episodes and captures that were written.
        notes: What was chosen, left out or dropped.
    """

    paths: list[Path]
    notes: list[str]


def import_data(
    format: str, source: str | os.PathLike[str], output: str | os.PathLike[str], **options: Any
) -> Imported:
    """Write a recording, or all that are in a folder, as episodes or captures: whole, or not at all.

    Args:
        format: csv, c3d, rosbag, lerobot, colmap, nerfstudio, phystwin, pgnd, soma or deform.
        source: A file or a folder.
        output: An `.npz` for one episode. Otherwise a folder, which gets the episodes or the captures under
            their sources' names; a lone capture is that folder itself.
        options: Those of `pliant import`, with underscores.

    Raises:
        InputError: Also if a unit or an axis is neither stated by the source nor given.
    """
    path, target = Path(source), Path(output)
    is_file = target.suffix.lower() == ".npz"
    checked = _checked_options(format, options, is_file)
    require_existing(source)
    require_writable(output if is_file or not os.fspath(output) else target / NAME)
    if is_file and target.exists() and target.samefile(path):
        raise InputError(f"{output}: is the source, and would be replaced. Choose another path.")
    module = import_module(f"{__name__}.{FORMATS[plain(format)][0]}")
    if plain(format) == "csv" and target.name == ACTIONS:
        paths = _write_actions(path, target, checked)
    else:
        recordings = _with_read_errors(module.read(path, checked), path)
        for log in map(Path, checked.control_logs):
            if log.exists() and log.samefile(path) and not checked.control_names:
                raise InputError(f"{log}: holds the markers too. Give --controls the commands' columns.")
            recordings = with_logged_controls(recordings, read_control_log(log, checked), checked)
        paths = _write_one(recordings, path, target) if is_file else _write_all(recordings, target, checked)
    return Imported(paths, list(dict.fromkeys(checked.notes)))


def _checked_options(format: str, keywords: dict[str, Any], to_one_file: bool) -> ImportOptions:
    if plain(str(format)) not in FORMATS:
        raise InputError(f"There is no format {format!r}. Choose from: {', '.join(FORMATS)}.")
    accepted = FORMATS[plain(format)][1].split()
    provided = {
        name: value
        for name, value in keywords.items()
        if value is not None and value is not False and np.size(value)
    }
    if unknown := [name for name in provided if name not in accepted]:
        raise InputError(
            f"{flag(unknown[0])} means nothing for {format}, which takes {', '.join(map(flag, accepted))}."
        )
    return ImportOptions(**provided, to_one_file=to_one_file)


def _with_read_errors(recordings: Iterator[tuple[str, Any]], source: Path) -> Iterator[tuple[str, Any]]:
    """Report an `OSError` of the lazy reader as a read error. The writer would take it for its own."""
    try:
        yield from recordings
    except OSError as error:
        raise unreadable(error.filename or source, error) from error


def _write_actions(source: Path, target: Path, options: ImportOptions) -> list[Path]:
    """Convert a table of gripper poses to a capture's `actions.npz`."""
    if target.exists():
        raise InputError(f"{target}: is there already, and would be lost. Move it away first.")
    for option in ("driven", "markers", "mass", "ground", "controls"):
        options.refuse(option, target, "holds only a gripper's poses")
    actions = log_to_actions(read_table(source, options), options)
    # Building an episode validates the actions.
    Episode.still(np.zeros((1, 3)), source=str(source), **actions)
    with write_atomically(target) as file:
        np.savez(file, allow_pickle=False, **actions)
    clock = actions["gripper_time"]
    options.notes.append(
        f"Wrote {len(clock):,} poses of a gripper, from {clock[0]:.3f} to {clock[-1]:.3f} s, to {target}."
    )
    return [target.parent] if (target.parent / NAME).exists() else []


def _write_one(recordings: Iterator[tuple[str, Any]], source: Path, target: Path) -> list[Path]:
    _, first = next(recordings)
    if isinstance(first, CaptureDraft):
        raise InputError(
            f"{source}: has images and no tracked points, so it makes a capture. Give -o a folder's name; "
            "`pliant track` then makes the episode."
        )
    if next(recordings, None):
        raise InputError(
            f"{source}: has several recordings, and {target} holds one. Give -o a folder's name."
        )
    first.save(target)
    return [target]


def _write_all(recordings: Iterator[tuple[str, Any]], target: Path, options: ImportOptions) -> list[Path]:
    first, names = next(recordings), []
    is_video = isinstance(first[1], CaptureDraft)
    if (target / NAME).exists() or (is_video and target.exists() and any(target.iterdir())):
        raise InputError(
            f"{target}: is not empty, and an older capture's frames would mix with the new. Choose a new "
            "folder."
        )
    with (write_folder if is_video else write_into_folder)(target) as folder:
        for name, recording in chain([first], recordings):
            if isinstance(recording, Episode):
                recording.save(folder / (name := f"{name}.npz"))
            else:
                (folder / name).mkdir(parents=True)
                dataclasses.replace(recording, extra=recording.extra | {"mass": options.mass}).write(
                    folder / name
                )
            names.append(name)
        if is_single := is_video and len(names) == 1:
            _move_up(folder, Path(names[0]))
    return [target] if is_single else [target / name for name in names]


def _move_up(folder: Path, name: Path) -> None:
    """Make what is in `folder / name` the content of `folder`."""
    # The folder is renamed first, since a camera may have the recording's name. No camera's name has a dot.
    aside = (folder / name.parts[0]).rename(folder / ".lone")
    for entry in list((inner := aside.joinpath(*name.parts[1:])).iterdir()):
        entry.rename(folder / entry.name)
    for empty in (inner, *inner.parents)[: len(name.parts)]:
        empty.rmdir()

"""What a file or a folder holds, and what looks wrong with it."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

from pliant.data.capture.plain_video import is_video_file
from pliant.data.capture.reader import is_capture, load_capture
from pliant.data.description import describe, remarks
from pliant.data.episode import Episode
from pliant.data.episode_file import load_episodes
from pliant.data.repair import repair_set
from pliant.data.repair.driven import repair_driven
from pliant.errors import InputError, PliantWarning


@dataclass(frozen=True)
class Inspection:
    """What `check` found.

    Attributes:
        facts: Rows of a label and a value.
        warnings: Signs of wrong units, axes or clocks, for which a fit would refuse it.
        notes: Flaws that a fit repairs or tolerates.
    """

    facts: list[tuple[str, str]]
    warnings: list[str]
    notes: list[str]


def check(
    path: str | os.PathLike[str],
    *,
    units: str | float | None = None,
    time_unit: str | float | None = None,
    up: str | None = None,
) -> Inspection:
    """Look into an episode, a folder of episodes, a twin, a capture, a video file or a file of splats.

    The options are for episodes, as in `Episode.converted`.

    Raises:
        InputError: It cannot be used at all.
    """
    is_twin, is_splats = _is_twin(Path(path)), Path(path).suffix.lower() in (".ply", ".splat")
    if (units, time_unit, up) != (None,) * 3 and (
        is_twin or is_splats or is_capture(path) or is_video_file(path)
    ):
        raise InputError(f"{path}: is not an episode, so --units, --time-unit and --up do not apply to it.")
    if is_twin:
        # Imported here, so that checking episodes doesn't wait for PyTorch.
        from pliant.twin.twin import load

        return Inspection(load(path).describe(), [], [])
    if is_splats:
        return _check_splats(path)
    if is_capture(path):
        return _check_capture(path)
    if is_video_file(path):
        from pliant.tracking.video_file import describe_video

        return Inspection(*describe_video(path), [])
    return check_episodes(load_episodes(path, warn=False, units=units, time_unit=time_unit, up=up))


def check_episodes(episodes: list[Episode]) -> Inspection:
    faults, notes = [], []
    for repair in repair_set(episodes)[0]:
        repair_driven(repair.episode, repair.notes)
        faults += [f"{repair.episode.label}: {text}" for text in repair.faults]
        notes += [f"{repair.episode.label}: {text}" for text in (*repair.notes, *remarks(repair.episode))]
    return Inspection(describe(episodes[0]) if len(episodes) == 1 else _describe_all(episodes), faults, notes)


def _check_capture(path: str | os.PathLike[str]) -> Inspection:
    from pliant.perception.inspection import describe_capture
    from pliant.perception.table import place_cameras

    with warnings.catch_warnings(record=True, action="always", category=PliantWarning) as caught:
        capture, ground = place_cameras(load_capture(path))
    facts, found = describe_capture(capture, ground)
    return Inspection(
        facts, [str(each.message) for each in caught] + [f"{capture.label}: {text}" for text in found], []
    )


def _check_splats(path: str | os.PathLike[str]) -> Inspection:
    from pliant.splats.files import load_splats

    with warnings.catch_warnings(record=True, action="always", category=PliantWarning) as caught:
        splats = load_splats(path)
    spans = " x ".join(f"{each:.3g}" for each in splats.centres.amax(0) - splats.centres.amin(0))
    return Inspection(
        [("Splats", splats.describe()), ("Extent", f"{spans} m")], [str(each.message) for each in caught], []
    )


def _is_twin(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(10)
    except (OSError, ValueError):
        return False
    return path.suffix.lower() == ".twin" or start[8:] == b'{"'


def _describe_all(episodes: list[Episode]) -> list[tuple[str, str]]:
    frames, seconds = sum(each.frame_count for each in episodes), sum(each.duration for each in episodes)
    total = f"{len(episodes)}, with {frames:,} frames and {seconds:.1f} s in all"
    return [("Episodes", total), ("The first", episodes[0].name), *describe(episodes[0])]

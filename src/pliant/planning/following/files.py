"""Reads a reference trajectory from an episode, or from a text table of any layout that `import` knows."""

import os
from pathlib import Path

import numpy as np

from pliant._util.arguments import error_prefix, require_whole
from pliant._util.text import listing, require_existing
from pliant.data.episode_file import load_episode
from pliant.data.plausibility.scale import LONGEST_STEP
from pliant.data.units import SECONDS, seconds_per_unit
from pliant.errors import InputError
from pliant.importers.markers import Markers
from pliant.importers.request import TABLE_SUFFIXES, ImportOptions
from pliant.importers.tables import read_table
from pliant.planning.following.reference import ReferenceTrajectory


def load_trajectory(
    path: str | os.PathLike[str],
    point: int | None = None,
    *,
    units: str | float | None = None,
    time_unit: str | None = None,
    up: str | None = None,
) -> ReferenceTrajectory:
    """Read a trajectory from an episode, or from a table with columns such as time, x, y and z.

    Args:
        path: An .npz, .csv, .tsv or .txt file.
        point: Which of its points, if it has several.
        units: As for `load_episode`, and likewise `time_unit` and `up`. By default what the file states, or
            else metres, seconds and z.
    """
    require_existing(path)
    suffix = Path(path).suffix.lower()
    if suffix == ".npz":
        episode = load_episode(path, warn=False, units=units, time_unit=time_unit, up=up)
        if not episode.tracked:
            raise InputError(f"{path}: is not tracked, so its points have no trajectories.")
        time, points = episode.time, episode.points
    elif suffix in TABLE_SUFFIXES:
        options = ImportOptions(units=units, up=up)
        table = read_table(Path(path), options)
        transform = options.world_transform(
            table.label, table.scale or (None if units else 1), table.up or "z"
        )
        time, points = _seconds(table, time_unit), transform.points(_points(table))
    else:
        raise InputError(
            f"{path}: is no trajectory. Give a file that ends in {listing(('.npz', *TABLE_SUFFIXES))}."
        )
    with error_prefix(str(path)):
        if (count := points.shape[1]) == 1:
            return ReferenceTrajectory(time, points[:, 0])
        if point is None:
            raise InputError(f"has {count} points. Choose one as `point`.")
        require_whole("point", point, -count, count - 1)
        return ReferenceTrajectory(time, points[:, point])


def _points(table: Markers) -> np.ndarray:
    """(S, N, 3), its markers, or with none the origins of its rigid bodies."""
    return table.points if table.names else np.stack([each[:, :3] for each in table.bodies.values()], 1)


def _seconds(table: Markers, time_unit: str | None) -> np.ndarray:
    if table.time is None:
        if table.rate is None:
            raise InputError(f"{table.label}: has no times. Add a column `time`, in seconds.")
        return table.times(ImportOptions())
    seconds = seconds_per_unit(time_unit) if time_unit else table.seconds
    # Waypoints may well be a second apart, but so are the samples of a log in milliseconds.
    if seconds is None and len(table.time) > 1 and (step := np.median(np.diff(table.time))) >= LONGEST_STEP:
        raise InputError(
            f"{table.label}: its times are {step:.4g} apart, in no stated unit. Add --time-unit "
            f"({', '.join(SECONDS)})."
        )
    return table.time * (seconds or 1)

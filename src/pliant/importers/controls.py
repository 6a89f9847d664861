"""Puts a soft robot's commands on an episode's clock, from its markers' table or from a log of their own."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pliant._util.text import counted, listing
from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.importers.request import ImportOptions

# Seconds. An episode's controls are linear between samples, but a log with rows farther apart than this lists
# setpoints. Each is then held, up to a step of the second duration.
_LONGEST_RAMP, _STEP = 0.15, 1e-3
# Seconds of a log that are kept before a take, since the actuators' state depends on earlier commands.
_HISTORY = 5.0


@dataclass(frozen=True)
class ControlLog:
    """Commands `values` (S, A), in any unit, at the increasing `time` (S,) s of the file `label`."""

    label: str
    time: np.ndarray
    values: np.ndarray


def without_blanks(label: str, names: Sequence[str], values: np.ndarray, notes: list[str]) -> np.ndarray:
    """Commands (S, A), with the previous one in place of each NaN."""
    is_blank = np.isnan(values)
    if is_blank[0].any():
        raise InputError(
            f"{label}: the control {names[is_blank[0].argmax()]!r} has no value at the start. Fill it in; a "
            "later blank cell keeps the previous command."
        )
    notes.append(f"The controls are, from 0: {listing(names, 24)}.")
    if is_blank.any():
        notes.append(f"In {counted(is_blank.sum(), 'blank cell')} of {label}, the previous command holds.")
    latest = np.maximum.accumulate(np.where(is_blank, 0, np.arange(len(values))[:, None]))
    return np.take_along_axis(values, latest, 0)


def with_controls(episode: Episode, clock: np.ndarray, values: np.ndarray) -> Episode:
    """Add commands (S, A) at `clock` (S,) s. Grippers share the union of both clocks, and are NaN between."""
    shared = np.union1d(clock, episode.action_time if episode.gripper_count else [])
    grippers: dict = {}
    for key in ("gripper_position", "gripper_rotation"):
        if (samples := getattr(episode, key)) is not None:
            grippers[key] = np.full((len(shared), *samples.shape[1:]), np.nan)
            grippers[key][np.searchsorted(shared, episode.action_time)] = samples
    return replace(
        episode,
        gripper_time=None if np.array_equal(shared, episode.time) else shared,
        controls=np.column_stack([np.interp(shared, clock, column) for column in values.T]),
        **grippers,
    )


def with_logged_controls(
    takes: Iterable[tuple[str, Episode]], log: ControlLog, options: ImportOptions
) -> Iterator[tuple[str, Episode]]:
    """Give each of the named `takes` its part of one log."""
    clock, values = _held(log, options.notes)
    if options.controls_start is not None:
        clock = clock - clock[0] + options.controls_start
    spans = dict[str, np.ndarray]()
    for name, take in takes:
        for other, (start, end) in spans.items():
            if start < take.time[-1] and take.time[0] < end:
                raise InputError(
                    f"{other} and {take.label} overlap in time, so both would get the same commands from "
                    f"{log.label}. Import each take with its own log, or its own --controls-start."
                )
        spans[take.label] = take.time[[0, -1]]
        options.notes.append(f"{log.label} starts {clock[0] - take.time[0]:+.3f} s from {take.label}.")
        episode = _covered(take, clock, log.label, options.notes)
        first, last = np.searchsorted(clock, episode.time[[0, -1]] - [_HISTORY, 0])
        kept = slice(max(first - 1, 0), last + 1)
        yield name, with_controls(episode, clock[kept], values[kept])


def _held(log: ControlLog, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The log's times (S,) s and commands (S, A), with each setpoint repeated just before the next."""
    after = np.flatnonzero(np.diff(log.time) > _LONGEST_RAMP) + 1
    if len(after):
        notes.append(f"Where rows of {log.label} are over {_LONGEST_RAMP} s apart, a command is held.")
    return (
        np.insert(log.time, after, log.time[after] - _STEP),
        np.insert(log.values, after, log.values[after - 1], axis=0),
    )


def _covered(take: Episode, clock: np.ndarray, label: str, notes: list[str]) -> Episode:
    """The frames of `take` whose commands are known from the log `label`, which has `clock` (S,) s."""
    time = take.time
    start, stop = np.searchsorted(time, [clock[0] - _LONGEST_RAMP, clock[-1] + _LONGEST_RAMP]).tolist()
    if stop - start < max(2, len(time) / 2):
        raise InputError(
            f"{label}: runs from {clock[0]:.2f} to {clock[-1]:.2f} s, and {take.label} from {time[0]:.2f} to "
            f"{time[-1]:.2f}. Add --controls-start, the time of its first row on the markers' clock; or if "
            "they share a clock, add rows for the take's start and end."
        )
    if outside := len(time) - (stop - start):
        notes.append(f"Left out {counted(outside, 'frame')} of {take.label}, which {label} does not cover.")
    return take.frames(start, stop)

"""Assigns each row of a table to a frame. R is the number of rows."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pliant._util.text import counted
from pliant.errors import InputError
from pliant.importers.markers import MAX_REPEAT_FRACTION
from pliant.importers.tables.cells import Table

# A clock has restarted if it rises over this many rows on each side of a step back. Messages that arrive out
# of order displace fewer rows.
_RESTART_ROWS = 5
# How much smoother one reading of the blank rows must be to win. Merely stretching the clock makes a still
# marker's noise up to three times smoother.
_SMOOTHNESS_RATIO = 4


def by_position(table: Table, values: np.ndarray, lines: np.ndarray, notes: list[str]) -> np.ndarray:
    """(R,) frames of rows that have no clock, from their coordinates (R, C) and their `lines` (R,).

    A row of blank cells is a frame with nothing seen, or a spreadsheet's empty row. The motion shows which.
    """
    blanks = table.blank_rows_between(lines)
    if not blanks.any():
        return np.arange(len(lines))
    # As many after every row are line spacing.
    are_frames = bool(np.ptp(blanks)) and _blanks_are_frames(table.label, values, lines, blanks)
    meaning = "frames with nothing seen" if are_frames else "spacing"
    notes.append(f"Took {counted(blanks.sum(), 'row')} of blank cells as {meaning}.")
    return np.append(0, np.cumsum(1 + blanks * are_frames))


def _blanks_are_frames(label: str, values: np.ndarray, lines: np.ndarray, blanks: np.ndarray) -> bool:
    """Whether the motion is smoother, in summed squared acceleration, if the `blanks` (R - 1,) take time."""
    # Zeros may be a hidden marker's, whose jumps would drown the rest.
    displacements, is_near = (
        np.diff(np.where(values == 0, np.nan, values), axis=0),
        (blanks[1:] + blanks[:-1]) > 0,
    )
    as_spacing, as_frames = (
        np.nansum(np.diff(displacements / steps, axis=0)[is_near] ** 2) for steps in (1, 1 + blanks[:, None])
    )
    if _SMOOTHNESS_RATIO * min(as_spacing, as_frames) < max(as_spacing, as_frames):
        return as_frames < as_spacing
    raise InputError(
        f"{label}: has no times, and the blank cells after line {lines[(blanks > 0).argmax()]} may be a "
        "frame or an empty row. Write NaN in a frame with nothing seen, and delete empty rows."
    )


def common_times(label: str, time: np.ndarray, marker_of: np.ndarray, notes: list[str]) -> np.ndarray:
    """(R,) one time for all rows of a frame, where each marker was stamped separately in `time` (R,)."""
    stamps, stamp_of = np.unique(time, return_inverse=True)
    order = np.lexsort((time, marker_of))
    steps = np.diff(time[order])[np.diff(marker_of[order]) == 0]
    if len(stamps) <= 1.5 * np.bincount(marker_of).max() or not steps.any():
        return time
    period = np.median(steps[steps > 0])
    is_first = np.append(True, np.diff(stamps) > period / 4)
    firsts = stamps[is_first][np.cumsum(is_first) - 1]
    if (stamps - firsts).max() > period / 2:
        raise InputError(
            f"{label}: its markers have times of their own, which form no frames. Add a column `frame`."
        )
    if not is_first.all():
        notes.append("The markers of a frame are stamped one by one, so each frame has its first stamp.")
    return firsts[stamp_of]


def by_clock(
    label: str, clock: np.ndarray, marker_of: np.ndarray, values: np.ndarray, lines: np.ndarray, is_wide: bool
) -> np.ndarray:
    """(R,) frames in the order of a `clock` (R,). Rows that differ under one stamp are frames of their own.

    Args:
        marker_of: (R,) the marker of each row in a long table.
        values: (R, C) coordinates.
        is_wide: Whether each row surely is a whole frame, and `clock` is a time that may have been rounded.
    """
    order = np.lexsort((clock, marker_of))
    is_repeat = np.append(False, (np.diff(clock[order]) == 0) & (np.diff(marker_of[order]) == 0))
    index = np.flatnonzero(is_repeat)
    now, before = values[order[index]], values[order[index - 1]]
    is_clash = np.zeros(len(order), bool)
    is_clash[index] = ((now != before) & ~(np.isnan(now) & np.isnan(before))).any(1)
    distinct = np.sort(order[is_clash | ~is_repeat])
    require_no_restart(label, clock[distinct], marker_of[distinct], lines[distinct])
    if is_clash.sum() > MAX_REPEAT_FRACTION * len(distinct):
        if is_wide and (np.diff(clock) >= 0).all():
            return np.arange(len(clock))
        row = is_clash.argmax()
        raise InputError(
            f"{label}: lines {lines[order[row - 1]]} and {lines[order[row]]} put one marker in two places at "
            "the same time. Keep one take in a file, with all the digits of its times; or if each row is one "
            "marker, call the column of their names `marker`."
        )
    clashes, repeat = np.cumsum(is_clash), np.empty(len(order), np.int64)
    repeat[order] = clashes - np.maximum.accumulate(np.where(is_repeat, 0, clashes))
    rank = np.unique(clock, return_inverse=True)[1]
    return np.unique(rank * (repeat.max() + 1) + repeat, return_inverse=True)[1]


def require_no_restart(label: str, clock: np.ndarray, marker_of: np.ndarray, lines: np.ndarray) -> None:
    """Refuse a clock that starts again. Sorting by it would interleave two takes, or put the end first."""
    if len(clock) < 2 * _RESTART_ROWS:
        return
    order = np.argsort(marker_of, kind="stable")
    times, markers = (sliding_window_view(column[order], 2 * _RESTART_ROWS) for column in (clock, marker_of))
    rises = np.delete(times[:, 1:] > times[:, :-1], _RESTART_ROWS - 1, axis=1).all(1)
    restarts = rises & (times[:, -1] <= times[:, _RESTART_ROWS - 1]) & (markers[:, 0] == markers[:, -1])
    if restarts.any():
        raise InputError(
            f"{label}, line {lines[order[restarts.argmax() + _RESTART_ROWS]]}: its clock starts again. Put "
            "each take in a file of its own; or if it is one take, sort it or give it times that run on."
        )

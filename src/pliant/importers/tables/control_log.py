"""Reads a log of a soft robot's commands: a column of times, and one for each actuator."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from pliant._util.text import listing
from pliant.data.plausibility.scale import LONGEST_STEP
from pliant.data.units import SECONDS, unit_named
from pliant.errors import InputError
from pliant.importers.controls import ControlLog, without_blanks
from pliant.importers.markers import MAX_REPEAT_FRACTION
from pliant.importers.request import ImportOptions
from pliant.importers.tables import frames
from pliant.importers.tables.cells import BLANK_ROW, HEADER_ROWS, Row, Table, is_number
from pliant.importers.tables.generic import FRAME, TIME, control_columns, split_unit, words_of
from pliant.importers.tables.layout import SWITCH_STATES, TableLayout, read_values

# In a log with a row for each actuator, the column that says which.
_SELECTOR = re.compile(r"(actuator|chamber|channel|motor|servo|valve)( ?(id|no|number|index))?|id|pin")
# In fewer rows, a command may well rise throughout.
_MIN_ROWS_FOR_COUNTERS = 5


def read_control_log(path: Path, options: ImportOptions) -> ControlLog:
    """Read the columns that `--controls` names, or else all but the clocks."""
    table = Table(path, min_columns=2)
    heading, layout = _detect_layout(table, options)
    values, lines, _ = read_values(table, layout, [layout.time or 0], [], options.notes)
    frames.require_no_restart(table.label, values[:, 0], 0 * lines, lines)
    values = values[np.argsort(values[:, 0], kind="stable")]
    names = [heading.at(column) for column in layout.controls]
    time, commands = values[:, 0], without_blanks(table.label, names, values[:, 1:], options.notes)
    # Of rows with one stamp, the last is the command that stays in force.
    is_last = np.append(np.diff(time) > 0, True)
    is_replaced = ~is_last[:-1] & (commands[1:] != commands[:-1]).any(1)
    if not options.control_names:
        _require_commands(table.label, names, commands[is_last])
    if is_replaced.sum() > MAX_REPEAT_FRACTION * len(time):
        raise InputError(
            f"{table.label}: has different commands at one time, first at {time[is_replaced.argmax()]:.12g}. "
            "Keep one take in a log, with all the digits of its times and a column for each actuator."
        )
    time = time[is_last]
    return ControlLog(table.label, time * _seconds(table.label, time, layout, options), commands[is_last])


def _detect_layout(table: Table, options: ImportOptions) -> tuple[Row, TableLayout]:
    """The heading, which is the widest row that names a time, and the meaning of its columns."""
    rows = list(islice(table.rows(), HEADER_ROWS))
    timed = [row for row in rows if any(TIME.fullmatch(_words(cell)) for cell in row.cells)]
    heading = max(timed, key=lambda row: len(row.cells), default=BLANK_ROW)
    named = control_columns(table.label, heading, options.control_names) if timed else []
    words = {index: _words(cell) for index, cell in enumerate(heading.cells) if cell and index not in named}
    time = next((index for index, word in words.items() if TIME.fullmatch(word)), None)
    others = [index for index, word in words.items() if not (TIME.fullmatch(word) or FRAME.fullmatch(word))]
    if time is None or not (controls := named or others):
        raise InputError(
            f"{table.label}: has no heading with a time and a command. Give it one such as time (s), valve1, "
            "valve2."
        )
    if unused := [heading.at(index) for index in words if index != time and index not in controls]:
        options.notes.append(f"Left out the columns {listing(unused)} of {table.label}.")
    later = [row for row in rows if row.line > heading.line] or [BLANK_ROW]
    for column in controls:
        if not any(is_number(row.at(column)) or row.at(column).lower() in SWITCH_STATES for row in later):
            raise InputError(
                f"{table.label}: the column {heading.at(column)!r} has no numbers. Name the commands' "
                "columns after the file."
            )
    unit = split_unit(heading.at(time))[1] or unit_named(later[0].at(time).strip("()[]"))
    seconds = SECONDS.get("ns" if heading.words[0] == "%time" else unit)
    width = len(heading.cells)
    return heading, TableLayout(
        header_line=heading.line, markers=[], controls=controls, time=time, seconds=seconds, width=width
    )


def _words(cell: str) -> str:
    return words_of(split_unit(cell)[0])


def _require_commands(label: str, names: Sequence[str], commands: np.ndarray) -> None:
    """Refuse a column of `commands` (S, A) that nobody named, and that looks like something else."""
    for name, column in zip(names, commands.T, strict=True):
        if len(column) >= _MIN_ROWS_FOR_COUNTERS and (np.diff(column) > 0).all():
            doubt = "rises in every row, so it may be a counter or a clock."
        elif len(names) > 1 and _SELECTOR.fullmatch(_words(name)):
            doubt = "may say which actuator a row is for. Give each actuator a column."
        else:
            continue
        raise InputError(f"{label}: the column {name!r} {doubt} Name the commands' columns after the file.")


def _seconds(label: str, time: np.ndarray, layout: TableLayout, options: ImportOptions) -> float:
    """Seconds per unit of `time` (S,)."""
    if seconds := layout.seconds or SECONDS.get(unit_named(options.time_unit or "")):
        return seconds
    if len(time) > 1 and (step := np.median(np.diff(time))) >= LONGEST_STEP:
        raise InputError(
            f"{label}: its times are {step:.4g} apart, in no stated unit. Put the unit in their heading, as "
            "in time (s) or time (ms)."
        )
    return 1.0

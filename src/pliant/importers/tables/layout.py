"""Describes which columns of a table hold what, and reads the markers from them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from pliant._util.text import in_natural_order, plain
from pliant.data.schema import check_bytes
from pliant.errors import InputError
from pliant.importers.controls import without_blanks
from pliant.importers.markers import Markers
from pliant.importers.tables import frames
from pliant.importers.tables.cells import MISSING, Row, Table, is_number

_MAX_VALUE = 1e30
# With at least this many frames, a marker that appears in one row only is a typo or a reflection.
_MIN_FRAMES_FOR_STRAYS = 5
# A comment starts with #, but so do a spreadsheet's errors, such as #DIV/0!.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)")
SWITCH_STATES = {"true": "1", "false": "0", "on": "1", "off": "0"}


@dataclass(kw_only=True)
class TableLayout:
    """The meaning of a table's columns, which count from 0. What the table does not state is None.

    A wide table has one row for each frame. A long table has one for each marker in each frame.

    Attributes:
        header_line: The last line of the header.
        markers: Each marker's name and its x, y and z columns. A long table has just one entry.
        bodies: By name, the columns of x, y, z and perhaps a quaternion with w first or three Euler angles.
        euler: The axes of those angles, which are intrinsic and in degrees, such as "XYZ".
        controls: The columns of the actuators' commands.
        name: The column of the markers' names in a long table.
        time: The column of timestamps.
        frame: The column of frame numbers.
        width: The most cells that a row may have.
        ends_at_text: Whether a row of words starts another table.
        zeros_are_hidden: Whether a hidden marker is written as 0, 0, 0.

    The other fields are those of `Markers`.
    """

    header_line: int
    markers: list[tuple[str, list[int]]]
    bodies: dict[str, list[int]] = field(default_factory=dict)
    euler: str | None = None
    unread_rotations: frozenset[str] = frozenset()
    auxiliary: frozenset[str] = frozenset()
    controls: list[int] = field(default_factory=list)
    name: int | None = None
    time: int | None = None
    frame: int | None = None
    width: int
    seconds: float | None = None
    rate: float | None = None
    scale: float | None = None
    up: str | None = None
    ends_at_text: bool = False
    zeros_are_hidden: bool = False


def read_markers(table: Table, layout: TableLayout, notes: list[str]) -> Markers:
    """Read the markers. Rows may be in any order, unless they have neither times nor frame numbers."""
    clocks = [column for column in (layout.frame, layout.time) if column is not None]
    groups = [group for _, group in layout.markers] + list(layout.bodies.values())
    columns = [column for group in groups for column in group]
    values, lines, row_names = read_values(table, layout, clocks, columns, notes)
    names, marker_of = (
        _marker_indices(table.label, row_names, lines) if layout.name is not None else ([""], 0 * lines)
    )
    stamps, values, commands = np.split(values, [len(clocks), len(clocks) + len(columns)], axis=1)
    if clocks:
        clock, is_time = stamps[:, 0], layout.frame is None
        if is_time and len(names) > 1:
            clock = frames.common_times(table.label, clock, marker_of, notes)
        is_wide = is_time and len(layout.markers) > 1
        frame_of = frames.by_clock(table.label, clock, marker_of, values, lines, is_wide)
    elif len(names) == 1:
        frame_of = frames.by_position(table, values, lines, notes)
    else:
        raise InputError(
            f"{table.label}: has a row for each marker, but no column `time` or `frame`. Add one."
        )

    shape = (int(frame_of.max()) + 1, len(names), values.shape[1])
    check_bytes(table.label, 32 * int(np.prod(shape)))
    grid, stamp_of = np.full(shape, np.nan), np.full((shape[0], len(clocks)), np.inf)
    grid[frame_of, marker_of] = values
    np.minimum.at(stamp_of, frame_of, stamps)
    auxiliary = layout.auxiliary
    if layout.name is not None and shape[0] >= _MIN_FRAMES_FOR_STRAYS:
        auxiliary = frozenset(
            name for name, rows in zip(names, np.bincount(marker_of), strict=True) if rows == 1
        )
    parts = np.split(grid[:, 0], np.cumsum([len(group) for group in groups])[:-1], axis=1)
    if layout.name is None:
        names, count = [name for name, _ in layout.markers], len(layout.markers)
        grid = grid[:, 0, : 3 * count].reshape(len(grid), count, 3)
    if layout.zeros_are_hidden:
        grid[~grid.any(-1)] = np.nan
    poses = (_with_quaternion(part, layout.euler) for part in parts[len(layout.markers) :])
    return Markers(
        label=table.label,
        names=names,
        points=grid,
        auxiliary=auxiliary,
        bodies=dict(zip(layout.bodies, poses, strict=True)),
        controls=_frame_controls(table, layout, commands, frame_of, lines, notes) if commands.size else None,
        time=None if layout.time is None else stamp_of[:, -1],
        frames=None if layout.frame is None else stamp_of[:, 0],
        **{key: getattr(layout, key) for key in ("unread_rotations", "seconds", "rate", "scale", "up")},
    )


def read_values(
    table: Table, layout: TableLayout, clocks: list[int], coordinates: list[int], notes: list[str]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The values (R, C) of those columns and then of the controls, and each row's line (R,) and marker."""
    columns, row_names = [*clocks, *coordinates, *layout.controls], []

    def rows() -> Iterator[Row]:
        for row in _data_rows(table, layout, columns):
            if row.line == table.truncated_line:
                notes.append(f"Left out line {row.line} of {table.label}, which breaks off.")
                return
            row_names.append("" if layout.name is None else row.at(layout.name))
            for column in layout.controls:
                if state := SWITCH_STATES.get(row.at(column).lower()):
                    row.cells[column] = state
            yield row

    values, lines = table.numbers(rows(), columns)
    _require_valid(table.label, values, lines, len(clocks))
    return values, lines, row_names


def _frame_controls(
    table: Table,
    layout: TableLayout,
    commands: np.ndarray,
    frame_of: np.ndarray,
    lines: np.ndarray,
    notes: list[str],
) -> np.ndarray:
    """(T, A) from the `commands` (R, A) of rows with those frames (R,) and `lines` (R,)."""
    controls = np.full((frame_of.max() + 1, commands.shape[1]), np.nan)
    np.fmax.at(controls, frame_of, commands)
    if (differs := (commands < controls[frame_of]).any(1)).any():
        raise InputError(
            f"{table.label}, line {lines[differs.argmax()]}: its commands differ from those in another row "
            "of its frame. Give a frame one value of each, or save them as a log of their own."
        )
    heading = next(table.rows(layout.header_line - 1))
    return without_blanks(table.label, [heading.at(column) for column in layout.controls], controls, notes)


def _with_quaternion(poses: np.ndarray, euler: str | None) -> np.ndarray:
    """Convert positions and Euler angles (T, 6) to poses (T, 7). Other `poses` are returned unchanged."""
    if poses.shape[1] != 6:
        return poses
    quaternions, is_seen = np.full((len(poses), 4), np.nan), ~np.isnan(poses[:, 3:]).any(1)
    quaternions[is_seen] = Rotation.from_euler(euler, poses[is_seen, 3:], degrees=True).as_quat(
        scalar_first=True
    )
    return np.hstack([poses[:, :3], quaternions])


def _data_rows(table: Table, layout: TableLayout, columns: list[int]) -> Iterator[Row]:
    """Yield the rows of data, skipping comments, rows of units, repeated headers and notes."""
    has_begun = False
    for row in table.rows(layout.header_line):
        cells = (row.at(column) for column in columns)
        if _COMMENT.match(row.cells[0]) and not is_number(row.at(columns[0])):
            continue
        if not any(
            is_number(cell) or ":" in cell[1:3] or (cell[:1].isalpha() and plain(cell) in MISSING)
            for cell in cells
        ):
            if layout.ends_at_text and has_begun:
                return
            continue
        # Without a separator in each blank cell, nothing tells which columns are missing.
        if len(row.cells) > layout.width or (table.separator == " " and len(row.cells) < layout.width):
            raise InputError(
                f"{table.label}, line {row.line}: has {len(row.cells)} cells, and the table {layout.width} "
                "columns. Check its separators: with decimal commas they must be semicolons or tabs."
            )
        has_begun = True
        yield row


def _require_valid(label: str, values: np.ndarray, lines: np.ndarray, clocks: int) -> None:
    problems = {
        "has no time or frame number. Give it one": np.isnan(values[:, :clocks]),
        "has an infinite or a huge number. Leave a missing value's cell blank": np.abs(values) > _MAX_VALUE,
    }
    for text, is_bad in problems.items():
        if is_bad.any():
            raise InputError(f"{label}, line {lines[is_bad.any(1).argmax()]}: {text}.")


def _marker_indices(label: str, row_names: list[str], lines: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The markers' names in natural order, and the index (R,) of each row's marker."""
    if "" in row_names:
        raise InputError(f"{label}, line {lines[row_names.index('')]}: names no marker. Fill that cell in.")
    keys = {name: plain(name) for name in sorted(set(row_names), reverse=True)}
    spelling = {key: name for name, key in keys.items()}
    order = {
        key: index for index, key in enumerate(sorted(spelling, key=lambda key: (in_natural_order(key), key)))
    }
    return [spelling[key] for key in order], np.array([order[keys[name]] for name in row_names])

"""Parsing an XYZ file: a point on each line, as scanners and spreadsheets write it."""

import contextlib
import csv
import re
import unicodedata

import numpy as np

from pliant.errors import InputError

_COMMENT = re.compile(r"#.*|//.*")
# A comma separates columns unless it stands between digits, where it may be a decimal comma.
_SEPARATING_COMMA = re.compile(r"(?<!\d),|,(?!\d)")


def parse_xyz(text: str) -> np.ndarray:
    """(n, 3) the points, in the file's units. Titles, comments and other columns are ignored."""
    rows: list[list[float]] = []
    names: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        fields = _fields(_COMMENT.sub("", line))
        row = _numbers(fields)
        if not rows and len(row) < 3 and len(row) <= max(1, len(fields) / 2):
            # CloudCompare writes its header as a comment, and a count of the points after it.
            words = [(field.lower().split() or [""])[0] for field in _fields(line.lstrip("#/ "))]
            names = words if {*"xyz"} <= {*words} else names
        elif fields:
            if len(row) != (width := len(rows[0]) if rows else max(3, len(row))):
                raise InputError(f"Its line {number}, {line.strip()[:60]!r}, needs {width} numbers.")
            if not rows:
                names = [names[column] for column in row] if len(names) == len(fields) else []
            rows.append(list(row.values()))
    if not rows:
        raise InputError("It has no line of three or more numbers. Give x, y and z of one point on each.")
    table = np.array(rows)
    if {*"xyz"} <= {*names}:
        return table[:, [names.index(axis) for axis in "xyz"]]
    return _unnamed_coordinates(table)


def _fields(line: str) -> list[str]:
    """The columns of `line`, which semicolons, white space or commas separate."""
    if ";" in line:
        fields = line.split(";")
    elif len(line.split()) >= 3 and not _SEPARATING_COMMA.search(line):
        fields = line.split()
    else:
        fields = next(csv.reader([line[: csv.field_size_limit()]], skipinitialspace=True))
    return [stripped for field in fields if (stripped := field.strip().strip('"'))]


def _numbers(fields: list[str]) -> dict[int, float]:
    """The values of those `fields` that are numbers, by column."""
    values = {}
    for column, field in enumerate(fields):
        with contextlib.suppress(ValueError):
            values[column] = float(unicodedata.normalize("NFKC", field).replace(",", "."))
    return values


def _unnamed_coordinates(table: np.ndarray) -> np.ndarray:
    """(n, 3) the first columns of `table` (n, C), after any that numbers the points."""
    first = table[:, 0]
    # An object's coordinates in metres are not all whole numbers, unless it lies in a plane of the axes.
    if table.shape[1] == 3 or (first != first.round()).any() or not np.ptp(first):
        return table[:, :3]
    if len(np.unique(first)) < len(first):
        raise InputError(
            f"It has {table.shape[1]} columns, and the first holds only whole numbers: labels, millimetres, "
            "or numbers split at a decimal comma. Give metres with decimal points, under a header that "
            "names the columns, such as `label x y z`."
        )
    return table[:, 1:4]

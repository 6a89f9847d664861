"""A text table's rows and numbers, whatever its separator and its decimal mark."""

import csv
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pliant._util.text import plain, read_text
from pliant.data.schema import check_bytes
from pliant.errors import InputError

MAX_BYTES = 2**28
# Rows in which the header is looked for. Loggers may write many lines of settings above it.
HEADER_ROWS = 200
_SEPARATORS = "\t;|, "
# The separator is chosen on this many lines from each end of the file, since the start may be all header.
_SAMPLED_LINES = 60
_SAMPLED_LENGTH = 2000  # characters of each line
_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*(?<!,)|[.,]\d+)([eE][-+]?\d+)?")
MISSING = frozenset(["", "-", "--", "na", "n/a", "#n/a", "#nv", "null", "none", "nan", "-nan(ind)"])
# An integer with that mark between thousands, such as 1,234,567.
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_GROUP_GAPS = re.compile(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3}(?!\d))")
# A mark that cannot separate thousands: it is not followed by exactly three digits, or it follows four
# digits, a lone zero or another group.
_UNAMBIGUOUS_DECIMAL = {
    mark: re.compile(
        rf"\{mark}(?:(?!\d{{3}}(?!\d))\d|(?<=\d{{4}}.)\d|(?<=(?<!\d)0.)\d|(?<=[.,]\d{{3}}.)\d+(?![\d.,]))"
    )
    for mark in ".,"
}
_TIME_OF_DAY = re.compile(r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2}(?:[.,]\d+)?)")


class Row(NamedTuple):
    """One row of a table, with its `line` number from 1. Cells are trimmed, and trailing blanks dropped."""

    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        """The cell in that column, or "" past the row's end."""
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def words(self) -> list[str]:
        """The cells that are not blank, normalised for comparison."""
        return [plain(cell) for cell in self.cells if cell]

    @property
    def has_numbers(self) -> bool:
        return any(map(is_number, self.cells))


BLANK_ROW = Row(0, [])


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with either decimal mark and any grouping of thousands."""
    return len(cell) < 400 and _NUMBER.fullmatch(_GROUP_GAPS.sub("", cell)) is not None


class Table:
    """A text table. Unless it is given, the `separator` is the one that yields the most numeric cells."""

    def __init__(self, path: Path, separator: str | None = None, *, min_columns: int = 3) -> None:
        self.label, text = str(path), read_text(path, MAX_BYTES)
        if "\0" in text[:4096]:
            raise InputError(
                f"{path}: is a workbook or other binary file, not a text table. Save it as CSV, or name its "
                "own format."
            )
        self._text = text
        sample = text[:100_000].split("\n")[:_SAMPLED_LINES] + text[-100_000:].split("\n")[-_SAMPLED_LINES:]
        self.separator = separator or max(
            _SEPARATORS, key=lambda candidate: _separator_score(sample, candidate, min_columns)
        )

    def rows(self, after: int = 0) -> Iterator[Row]:
        """Yield the rows that are not empty, from the line `after` on, exclusive."""
        for line, match in enumerate(re.finditer(".*\n?", self._text), 1):
            if line > after and (text := match[0]).strip():
                try:
                    cells = _split(text, self.separator)
                except csv.Error as error:
                    raise InputError(
                        f"{self.label}, line {line}: is not a row of a table ({error})."
                    ) from error
                if cells:
                    yield Row(line, cells)

    def blank_rows_between(self, lines: np.ndarray) -> np.ndarray:
        """(R - 1,) the number of rows of blank cells between consecutive `lines` (R,)."""
        if self.separator == " " or np.ptp(lines) < len(lines):
            return np.zeros(len(lines) - 1, np.int64)
        is_blank = [
            self.separator in line and not line.strip(f' "{self.separator}')
            for line in self._text.split("\n")
        ]
        return np.diff(np.cumsum(is_blank)[lines - 1])

    @cached_property
    def truncated_line(self) -> int | None:
        """The number of the last line if it breaks off, as when a logger is stopped, or else None."""
        *before, last = self._text.rsplit("\n", 3)[-3:]
        counts = {line.count(self.separator) for line in before}
        is_truncated = len(before) == 2 and len(counts) == 1 and last.count(self.separator) < min(counts)
        return self._text.count("\n") + 1 if is_truncated and last.strip() and self.separator != " " else None

    def numbers(self, rows: Iterator[Row], columns: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The values (R, C) in those `columns`, NaN where they are missing, and the rows' lines (R,)."""
        values, lines, width = array("d"), array("q"), max(columns) + 1
        for row in rows:
            if not lines:
                reader = _NumberParser(self, row.line)
            cells = row.cells + [""] * (width - len(row.cells))
            values.extend(reader.read(row.line, [cells[column] for column in columns]))
            lines.append(row.line)
            # Rows may be blank under a wide header, so the file's size does not bound this.
            check_bytes(self.label, 32 * len(values))
        if not lines:
            raise InputError(f"{self.label}: has no rows of numbers.")
        return np.frombuffer(values).reshape(len(lines), -1), np.array(lines)

    def number(self, cell: str) -> float | None:
        """Parse a number in a header, with either decimal mark. None if it is no number."""
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            return None

    def text_from(self, line: int) -> str:
        start = next(islice(re.finditer(".*\n?", self._text), line - 1, None)).start()
        return self._text[start:]


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        # A unit in brackets stays with its heading.
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+(?: [(\[]\w+[)\]])?', line.lstrip("# "))]
    parts = (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if '"' in line
        else line.split(separator)
    )
    cells = [part.strip() for part in parts]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _separator_score(lines: list[str], separator: str, min_columns: int) -> int:
    """Count the numeric cells that a `separator` yields, in rows of at least `min_columns` cells.

    General sniffers are not used. `csv.Sniffer` fails on the ragged headers of Motive, Vicon and Qualisys,
    and on title rows. CleverCSV takes padding for the separator, and decimal commas too if spaces separate
    the columns.
    """
    if separator == " ":
        lines = [line for line in lines if not re.search(r"[;|\t]|, | ,", line)]
    try:
        rows = [_split(line[:_SAMPLED_LENGTH], separator) for line in lines if separator in line]
    except csv.Error:
        return 0
    count = sum(is_number(cell) for cells in rows if len(cells) >= min_columns for cell in cells)
    # Where one of these stands in most rows, the commas are decimal marks.
    return 10 * count if separator in "\t;|" else count


class _NumberParser:
    """Parses numbers. The decimal mark is inferred from the table's text from `line` on."""

    def __init__(self, table: Table, line: int) -> None:
        self._table, self._text = table, table.text_from(line)
        if table.separator == ",":
            self._text = " ".join(re.findall('"[^"\n]*"', self._text)) + re.sub(
                '"[^"\n]*"|,', " ", self._text[:100_000]
            )
        self._has_decimal_commas = self._decimal_marks == {","}

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return {
            mark
            for mark, pattern in _UNAMBIGUOUS_DECIMAL.items()
            if mark in self._text and pattern.search(self._text)
        }

    def read(self, line: int, cells: list[str]) -> list[float]:
        try:
            if not self._has_decimal_commas:
                return [float(cell) if cell else math.nan for cell in cells]
        except ValueError:
            pass
        return [self._parse_cell(line, cell) for cell in cells]

    def _parse_cell(self, line: int, cell: str) -> float:
        text, where = _GROUP_GAPS.sub("", cell).replace("\u2212", "-"), f"{self._table.label}, line {line}"
        last = max(".,", key=text.rfind)
        integer_part, mark, fraction = text.rpartition(last)
        if mark and _GROUPED[other := "," if last == "." else "."].fullmatch(integer_part):
            text = f"{integer_part.replace(other, '')}.{fraction}"
        elif _GROUPED[last].fullmatch(text) and (
            last in integer_part or self._is_thousands_mark(last, cell, where)
        ):
            text = text.replace(last, "")
        try:
            return float(text.replace(",", "."))
        except ValueError:
            if plain(cell) in MISSING:
                return math.nan
        if (seconds := _parse_time(cell)) is None:
            raise InputError(f"{where}: {cell[:40]!r} is not a number. Leave a missing value's cell blank.")
        return seconds

    def _is_thousands_mark(self, mark: str, cell: str, where: str) -> bool:
        """Whether `mark`, before three digits, separates thousands. An ambiguous comma is refused."""
        if mark in self._decimal_marks or (
            not self._decimal_marks and (mark == "." or self._table.separator == ";")
        ):
            return False
        if self._decimal_marks and (mark == "." or self._table.separator != ";"):
            return True
        raise InputError(
            f"{where}: the comma in {cell!r} may be a decimal mark or stand between thousands. Save the "
            "numbers with decimal points, and without separators of thousands."
        )


def _parse_time(cell: str) -> float | None:
    """Seconds from a time of day or an ISO date and time, or None if the cell is neither."""
    if parts := _TIME_OF_DAY.fullmatch(cell):
        return 3600 * int(parts[1] or 0) + 60 * int(parts[2]) + float(parts[3].replace(",", "."))
    try:
        moment = datetime.fromisoformat(cell)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if ":" in cell else None
    except (ValueError, OverflowError):
        return None

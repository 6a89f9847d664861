"""The layout of a table that follows no maker's format, from its heading or from its shape alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from pliant.data.formats.request import METRES, SECONDS, unit_named
from pliant.data.formats.tables.cells import Row, Table, is_number
from pliant.data.formats.tables.layout import Layout
from pliant.data.text import listing, plain
from pliant.errors import InputError

_UNIT = re.compile(r"(.+?)[ _/]*(?:[(\[](?:in )?(\w+)[)\]]|(?<=[ _/])(\w+?))$")
_TIME = re.compile(r"t|secs?|seconds|(elapsed )?time ?(stamp)?s?|(field header )?stamp")
_FRAME = re.compile(r"(frame|sample|step)s?( ?(no|nr|num|number|id|idx|index))?")
_NAME = re.compile(
    r"(marker|point|node|vertex|particle|keypoint)s?( ?(id|name|label|no|idx|index))?|id|name|label"
)
_NO_PLACE = re.compile(
    r"\b(vel(ocity)?|acc(el|eleration)?|rot(ation)?|orientation|twist|force|torque)\b|^\w+ [va]$"
)
_LONGEST_HEADING = 200


def headed(table: Table, rows: Sequence[Row], notes: list[str]) -> Layout | None:
    """None if none of `rows` names an x, a y and a z."""
    for index, row in enumerate(rows):
        if sum(map(is_number, row.cells)) > len(row.cells) / 2:
            continue
        names, units = zip(*map(_without_unit, row.cells), strict=True)
        places, turns = _axis_groups(names)
        if places:
            above, below = (
                rows[index - 1] if index else Row(0, []),
                [*rows[index + 1 : index + 2], Row(0, [])][0],
            )
            units = tuple(
                own or unit_named(below.at(column).strip("()[]")) for column, own in enumerate(units)
            )
            # Above a heading that is x, y, z over and over, each marker's name stands once.
            names = tuple(own or above.at(column) for column, own in enumerate(names))
            if len(places) > 1:
                places = [(name or above.at(own[0]) or str(at), own) for at, (name, own) in enumerate(places)]
            return _layout(
                table,
                row,
                [" ".join(re.findall(r"[^\W_]+", plain(name))) for name in names],
                units,
                places,
                turns,
                rows[index + 1 :],
                notes,
            )
    return None


def _layout(
    table: Table,
    heading: Row,
    words: list[str],
    units: Sequence[str],
    places: list[tuple[str, list[int]]],
    turns: list[list[int]],
    later: Sequence[Row],
    notes: list[str],
) -> Layout:
    def find(pattern: re.Pattern[str]) -> int | None:
        return next((column for column, word in enumerate(words) if pattern.fullmatch(word)), None)

    layout = Layout(
        after=heading.line, markers=places, time=find(_TIME), frame=find(_FRAME), width=len(words)
    )
    scales = {METRES[units[column]] for _, own in places for column in own if units[column] in METRES}
    if len(scales) > 1:
        raise InputError(f"{table.label}, line {heading.line}: mixes units of length. Give all in one.")
    layout.scale = scales.pop() if scales else None
    layout.seconds = None if layout.time is None else SECONDS.get(units[layout.time])
    if is_rostopic := plain(heading.cells[0]) == "%time":
        layout.scale, layout.seconds, layout.up = 1.0, 1e-9, "z"
        # The first column is when a message was recorded, and the stamp when it was measured.
        stamp = find(re.compile(".*header stamp"))
        if stamp is not None and all(row.at(stamp).strip("0") for row in later):
            layout.time = stamp
    elif len(places) == 1 or any(not name for name, _ in places):
        layout.name = find(_NAME)
    if layout.name is not None:
        layout.markers = [min(places, key=lambda each: len(each[0]))]
    elif len(places) == 1 and (len(turns) == 1 or is_rostopic):
        layout.markers, layout.bodies = [], {"tool": places[0][1] + (turns[0] if turns else [])}
    used = {layout.time, layout.frame, layout.name}.union(
        *dict(layout.markers).values(), *layout.bodies.values()
    )
    if not is_rostopic and (
        rest := [cell for at, cell in enumerate(heading.cells) if cell and at not in used]
    ):
        notes.append(f"Left out the columns {listing(rest)}.")
    if repeats := [
        name for name, count in Counter(plain(name) for name, _ in layout.markers).items() if count > 1
    ]:
        raise InputError(
            f"{table.label}, line {heading.line}: has the marker {repeats[0]!r} twice. Rename one."
        )
    return layout


def _without_unit(cell: str) -> tuple[str, str]:
    name = cell.lstrip("#% ")[:_LONGEST_HEADING]
    if (parts := _UNIT.match(name)) and (
        unit := unit_named(parts[2] or parts[3].rpartition("_")[2])
    ) in METRES | SECONDS:
        return (parts[1] if parts[2] else name[: -len(parts[3].rpartition("_")[2])].rstrip(" _/")), unit
    return name, ""


def _axis_groups(names: Sequence[str]) -> tuple[list[tuple[str, list[int]]], list[list[int]]]:
    """The columns whose names differ in one letter alone: x, y and z with their name, and w, x, y and z."""
    groups: dict[tuple[str, str, int], dict[str, int]] = defaultdict(dict)
    spelling, uses = dict[tuple, str](), Counter[str]()
    for column, name in enumerate(names):
        uses[plain(name)] += 1
        for axis in re.finditer("[wxyzWXYZ]", name):
            before, after = name[: axis.start()], name[axis.end() :]
            groups[key := (plain(before), plain(after), uses[plain(name)])][axis[0].lower()] = column
            spelling.setdefault(key, re.sub(r"^[\W_]+|[\W_]+$", "", before + after))
    whole = {key: own for key, own in groups.items() if own.keys() >= set("xyz")}
    # Of markers that are themselves called x, y and z, the axis is the last letter.
    taken: set[int] = set()
    places, turns = [], []
    for key, own in sorted(whole.items(), key=lambda pair: len(pair[0][1])):
        if taken.isdisjoint(own.values()):
            taken.update(own.values())
            if "w" in own:
                turns.append([own[axis] for axis in "wxyz"])
            elif not (key[0] and _NO_PLACE.search(re.sub(r"[\W_]+", " ", plain(spelling[key])))):
                places.append((spelling[key], [own[axis] for axis in "xyz"]))
    return sorted(places, key=lambda each: each[1]), turns


def bare(table: Table, rows: Sequence[Row], notes: list[str]) -> Layout:
    """Each marker's x, y and z, perhaps after a time or a frame and a time; or long rows of five."""
    data = [row for row in rows if sum(map(is_number, row.cells)) >= 3]
    if not data:
        raise InputError(f"{table.label}: has no columns x, y and z, and no rows of three or more numbers.")
    before = [row for row in rows if row.line < data[0].line]
    margin = min(next(column for column, cell in enumerate(row.cells) if cell) for row in data) % 3
    width = max(len(row.cells) for row in table.rows(data[0].line - 1) if row.has_numbers)
    if before and len(before[-1].cells) >= max(3, width - 1):
        raise InputError(
            f"{table.label}, line {before[-1].line}: names no x, y and z among {listing(before[-1].cells)}. "
            "Call the columns time, marker, x, y, z; or time, tip_x, tip_y, tip_z and so on."
        )
    # Rows above it with a time and no more are frames in which nothing was seen.
    while before and all(is_number(cell) or plain(cell) in ("", "nan") for cell in before[-1].cells):
        before.pop()
    leading, after = (width - margin) % 3, before[-1].line if before else 0
    triples = np.arange(margin + leading, width).reshape(-1, 3).tolist()
    layout = Layout(after=after, markers=[(str(at), own) for at, own in enumerate(triples)], width=width)
    if width - margin == 5 and (
        len({row.at(margin) for row in data}) < len(data) or not is_number(data[0].at(margin + 1))
    ):
        layout.time, layout.name, meaning = margin, margin + 1, "a time, a marker, x, y and z"
    else:
        layout.frame, layout.time = (
            margin if leading == 2 else None,
            margin + leading - 1 if leading else None,
        )
        meaning = ("", "a time and ", "a frame, a time and ")[
            leading
        ] + f"x, y and z of {len(triples)} markers"
    if not triples or (leading and not _is_a_clock(table, after, margin)):
        raise InputError(
            f"{table.label}: has no heading, and its {width - margin} columns are not x, y and z of each "
            "marker, with or without a time. Add a heading such as time, tip_x, tip_y, tip_z."
        )
    notes.append(f"There is no heading, so each row is taken as {meaning}.")
    return layout


def _is_a_clock(table: Table, after: int, column: int) -> bool:
    """Whether the column's values, once sorted, mostly come in even steps."""
    rows = (row for row in table.rows(after) if is_number(row.at(column)))
    values = table.numbers(rows, [column])[0]
    steps = np.diff(np.unique(values[np.abs(values) < 1e30]))
    return bool(len(steps) and np.mean(np.abs(steps / np.median(steps) - 1) < 0.3) > 0.6)

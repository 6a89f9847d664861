"""The layout of a table that follows no maker's format, from its heading or from its shape alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from pliant.data.formats.request import METRES, SECONDS, unit_named
from pliant.data.formats.tables.cells import MISSING, Row, Table, is_number
from pliant.data.formats.tables.layout import Layout
from pliant.data.text import listing, plain
from pliant.errors import InputError

_UNIT = re.compile(r"(.*[^ _/])(?:[ _/]*[(\[](?:in )?(\w+)[)\]]|[ _/]+([^\W_]+))")
_TIME = re.compile(r"t|secs?|seconds|(elapsed )?time ?(stamp)?s?|(field header )?stamp")
_FRAME = re.compile(r"(frame|sample|step)s?( ?(no|nr|num|number|id|idx|index))?")
_NAME = re.compile(r"(marker|point|node|vertex|particle|keypoint)s?( ?(id|name|label|no|idx|index))?")
_VAGUE_NAME = re.compile(r"name|label|id")
_NO_PLACE = re.compile(
    r"\b(vel(ocity)?|acc(el|eleration)?|rot(ation)?|orientation|euler|twist|force|torque|scale)\b"
)
# In front of an axis, as in `vx`: a velocity, an acceleration, a rotation, a force or a spin.
_DERIVED = "varfw"
_LONGEST_HEADING, _MOST_COLUMNS = 100, 100_000
_BLANK = Row(0, [])
Place = tuple[str, list[int]]


def headed(table: Table, rows: Sequence[Row], notes: list[str]) -> Layout | None:
    """None if none of `rows` names an x, a y and a z."""
    for above, row, below in zip([_BLANK, *rows], rows, [*rows[1:], _BLANK], strict=False):
        if len(row.cells) > _MOST_COLUMNS:
            raise InputError(
                f"{table.label}, line {row.line}: is past the limit of {_MOST_COLUMNS:,} columns."
            )
        if sum(map(is_number, row.cells)) > len(row.cells) / 2:
            continue
        names, units = zip(*map(_without_unit, row.cells), strict=True)
        places, turns = _axis_groups(names)
        if not places:
            continue
        if len(places) > 1:
            # Above a heading that is x, y, z over and over, each marker's name stands once.
            places = [(name or above.at(own[0]) or str(at), own) for at, (name, own) in enumerate(places)]
        words = [" ".join(re.findall(r"[^\W_]+", plain(own or above.at(at)))) for at, own in enumerate(names)]
        later = [each for each in rows if each.line > row.line]
        layout = _layout(table.label, row, words, places, turns, later)
        _add_units(
            table.label,
            layout,
            [own or unit_named(below.at(at).strip("()[]")) for at, own in enumerate(units)],
        )
        used = {layout.time, layout.frame, layout.name}.union(
            *dict(layout.markers).values(), *layout.bodies.values()
        )
        if layout.up is None and (
            rest := [cell for at, cell in enumerate(row.cells) if cell and at not in used]
        ):
            notes.append(f"Left out the columns {listing(rest)}.")
        return layout
    return None


def _layout(
    label: str,
    heading: Row,
    words: list[str],
    places: list[Place],
    turns: list[list[int]],
    later: Sequence[Row],
) -> Layout:
    def find(*patterns: re.Pattern[str] | str) -> int | None:
        return next(
            (at for each in patterns for at, word in enumerate(words) if re.fullmatch(each, word)), None
        )

    layout = Layout(
        after=heading.line, markers=places, time=find(_TIME), frame=find(_FRAME), width=len(words)
    )
    # In ROS a frame is a name.
    if layout.frame is not None and not any(is_number(row.at(layout.frame)) for row in later):
        layout.frame = None
    if is_rostopic := plain(heading.cells[0]) == "%time":
        layout.scale, layout.seconds, layout.up = 1.0, 1e-9, "z"
        # The first column is when a message was recorded, and the stamp when it was measured.
        if (stamp := find(".*header stamp")) is not None and all(row.at(stamp).strip("0") for row in later):
            layout.time = stamp
        if (child := find(".*child frame id")) is not None and len(
            children := {row.at(child) for row in later}
        ) > 1:
            raise InputError(f"{label}: mixes the frames {listing(sorted(children))}. Keep the rows of one.")
    else:
        layout.name = find(_NAME, _VAGUE_NAME) if len(places) == 1 else find(_NAME)
    if layout.name is not None:
        layout.markers = [min(places, key=lambda each: (not plain(each[0]).startswith("pos"), each[1]))]
    elif len(places) == 1 and (len(turns) == 1 or is_rostopic):
        layout.markers, layout.bodies = [], {"tool": places[0][1] + (turns[0] if turns else [])}
    if repeats := [
        name for name, count in Counter(plain(name) for name, _ in layout.markers).items() if count > 1
    ]:
        raise InputError(f"{label}, line {heading.line}: has the marker {repeats[0]!r} twice. Rename one.")
    return layout


def _add_units(label: str, layout: Layout, units: Sequence[str]) -> None:
    """From those of the columns. One that only some markers have is a part of their names, as in `x_m`."""
    groups = [*dict(layout.markers).values(), *layout.bodies.values()]
    each = [{METRES[units[column]] for column in own[:3] if units[column] in METRES} for own in groups]
    if len(scales := set().union(*each)) > 1:
        raise InputError(f"{label}, line {layout.after}: mixes units of length. Give all in one.")
    layout.scale = layout.scale or (scales.pop() if all(each) else None)
    layout.seconds = layout.seconds or (None if layout.time is None else SECONDS.get(units[layout.time]))


def _without_unit(cell: str) -> tuple[str, str]:
    name = cell.lstrip("#% ")[-_LONGEST_HEADING:]
    parts = _UNIT.fullmatch(name)
    unit = unit_named(parts[2] or parts[3]) if parts else ""
    return (parts[1], unit) if parts and unit in METRES | SECONDS else (name, "")


def _axis_groups(names: Sequence[str]) -> tuple[list[Place], list[list[int]]]:
    """The columns whose names differ in one letter alone: x, y and z with their name, and w, x, y and z."""
    groups: dict[tuple[str, str, int], dict[str, int]] = defaultdict(dict)
    spelling, uses = dict[tuple, str](), Counter[str]()
    for column, name in enumerate(names):
        uses[plain(name)] += 1
        letters = list(re.finditer("[wxyzWXYZ]", name))
        for axis in letters[:2] + letters[2:][-2:]:
            before, after = name[: axis.start()], name[axis.end() :]
            groups[key := (plain(before), plain(after), uses[plain(name)])][axis[0].lower()] = column
            spelling.setdefault(key, re.sub(r"^[\W_]+|[\W_]+$", "", before + after))
    whole = {key: own for key, own in groups.items() if own.keys() >= set("xyz")}
    taken: set[int] = set()
    places, turns = [], []
    # Of markers that are themselves called x, y and z, the axis is the last letter.
    for (before, after, use), own in sorted(whole.items(), key=lambda pair: len(pair[0][1])):
        if not taken.isdisjoint(own.values()):
            continue
        taken.update(own.values())
        name, stem = spelling[before, after, use], plain(before[:-1])
        is_derived = before.endswith(tuple(_DERIVED)) and any(
            (stem + end, after, use) in whole for end in ("", "t", "p")
        )
        if "w" in own:
            turns.append([own[axis] for axis in "wxyz"])
        elif not (is_derived or _NO_PLACE.search(re.sub(r"[\W_]+", " ", plain(name)))):
            places.append((name, [own[axis] for axis in "xyz"]))
    return sorted(places, key=lambda each: each[1]), turns


def bare(table: Table, rows: Sequence[Row], notes: list[str]) -> Layout:
    """Each marker's x, y and z, perhaps after a time or a frame and a time; or long rows of five."""
    data = [row for row in rows if sum(map(is_number, row.cells)) >= 3]
    # pandas numbers the columns that have no names, and leaves a blank over its own index.
    counted = [cell for row in data[:1] for cell in row.cells if cell]
    numbering = data.pop(0) if len(counted) > 4 and counted == list(map(str, range(len(counted)))) else None
    if not data:
        raise InputError(f"{table.label}: has no columns x, y and z, and no rows of three or more numbers.")
    before = [row for row in rows if (numbering or _BLANK).line < row.line < data[0].line]
    margin = (
        min(
            next(column for column, cell in enumerate(row.cells) if cell)
            for row in ([numbering] if numbering else data)
        )
        % 3
    )
    width = max(len(row.cells) for row in table.rows(data[0].line - 1) if row.has_numbers)
    if before and len(before[-1].cells) >= max(3, width - 1):
        raise InputError(
            f"{table.label}, line {before[-1].line}: names no x, y and z among {listing(before[-1].cells)}. "
            "Call the columns time, marker, x, y, z; or time, tip_x, tip_y, tip_z and so on."
        )
    # Rows above it with a time and no more are frames in which nothing was seen.
    while before and all(is_number(cell) or plain(cell) in MISSING for cell in before[-1].cells):
        before.pop()
    leading, after = (width - margin) % 3, [numbering or _BLANK, *before][-1].line
    triples = np.arange(margin + leading, width).reshape(-1, 3).tolist()
    layout = Layout(after=after, markers=[(str(at), own) for at, own in enumerate(triples)], width=width)
    if width - margin == 5 and (
        len({row.at(margin) for row in data}) < len(data) or not is_number(data[0].at(margin + 1))
    ):
        layout.time, layout.name, meaning = margin, margin + 1, "a time, a marker, x, y and z"
    else:
        layout.frame = margin if leading == 2 else None
        layout.time = margin + leading - 1 if leading else None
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

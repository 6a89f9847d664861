"""The layouts of the tables that Motive, Vicon Nexus and Qualisys Track Manager export."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from pliant.data.formats.request import METRES, unit_named
from pliant.data.formats.tables.cells import Row, Table, is_number
from pliant.data.formats.tables.layout import Layout
from pliant.data.text import plain
from pliant.errors import InputError

_VICON_SECTIONS = ("trajectories", "devices", "joints", "segments", "model outputs", "events")


def motive(table: Table, rows: Sequence[Row], notes: list[str]) -> Layout | None:
    at = next(
        (at for at, row in enumerate(rows) if _words(row)[:1] == ["frame"] and "x" in _words(row)), None
    )
    above = [(row, _words(row)) for row in rows[:at]] if at else []
    about = next((row for row, words in above if "format version" in words), Row(0, []))
    types = next(
        (row for row, words in above if {"marker", "rigid body", "rigid body marker"} & set(words)), None
    )
    kinds = next((row for row, words in above if "position" in words), None)
    if not (at and types and kinds and types.line < kinds.line):
        return None
    names = next(row for row, _ in above if row.line > types.line)
    markers, bodies = _motive_columns(table, types, names, kinds, rows[at], notes)
    settings = {word: column + 1 for column, word in enumerate(_words(about, blanks=True))}
    if plain(about.at(settings.get("coordinate space", len(about.cells)))) == "local":
        raise InputError(
            f"{table.label}: is in local coordinates. Export it from Motive in world coordinates."
        )
    headings = _words(rows[at], blanks=True)
    return Layout(
        after=rows[at].line,
        markers=list(markers.items()),
        bodies=bodies,
        spare=frozenset(name for name in markers if plain(name).startswith("unlabeled")),
        frame=headings.index("frame"),
        time=next((column for column, word in enumerate(headings) if word.startswith("time (s")), None),
        width=max(len(headings), len(kinds.cells)),
        seconds=1.0,
        rate=table.number(about, settings.get("export frame rate", len(about.cells))),
        scale=METRES.get(unit_named(about.at(settings.get("length units", len(about.cells))))),
        up="y",
    )


def _motive_columns(
    table: Table, types: Row, names: Row, kinds: Row, axes: Row, notes: list[str]
) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Those of the markers and of the rigid bodies, from four rows of the heading."""
    groups: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for column, axis in enumerate(map(plain, axes.cells)):
        groups[plain(types.at(column)), plain(names.at(column))].setdefault(
            f"{plain(kinds.at(column))} {axis}", column
        )
    position, rotation = [f"position {axis}" for axis in "xyz"], [f"rotation {axis}" for axis in "wxyz"]
    found: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for (kind, _), own in groups.items():
        name = names.at(min(own.values()))
        if own.keys() >= set(position):
            has_quaternion = kind == "rigid body" and own.keys() >= set(rotation)
            found[kind][name] = [own[key] for key in position + rotation * has_quaternion]
            if kind == "rigid body" and not has_quaternion:
                notes.append(f"The rigid body {name!r} has no quaternion, so only its position is read.")
        elif own.keys() & set(position):
            raise InputError(f"{table.label}, line {names.line}: {name!r} lacks an X, a Y or a Z.")
    markers = found["marker"] or found["rigid body marker"]
    if not (markers or found["rigid body"]):
        raise InputError(
            f"{table.label}: is from Motive, and has neither markers nor rigid bodies. Export those."
        )
    return markers, found["rigid body"]


def vicon(table: Table, rows: Sequence[Row], notes: list[str]) -> Layout | None:
    if not any(len(words := _words(row)) == 1 and words[0] in _VICON_SECTIONS for row in rows):
        return None
    start = next(
        (row for row in table.rows() if len(row.cells) < 3 and _words(row) == ["trajectories"]), None
    )
    head = list(islice(table.rows(start.line), 4)) if start else []
    if len(head) < 4 or "frame" not in _words(head[2]):
        if any("sub frame" in _words(row) for row in rows):
            raise InputError(
                f"{table.label}: is from Vicon, but has no whole Trajectories section. Export that."
            )
        return None
    rate, names, axes, units = head
    headings = _words(axes, blanks=True)
    firsts = [column for column in range(len(headings)) if headings[column : column + 3] == ["x", "y", "z"]]
    if not firsts:
        raise InputError(
            f"{table.label}, line {axes.line}: has no X, Y and Z. Export the markers' positions."
        )
    return Layout(
        after=axes.line,
        markers=[(names.at(column), [column, column + 1, column + 2]) for column in firsts],
        spare=frozenset(name for name in names.cells if name.startswith("*")),
        frame=headings.index("frame"),
        width=len(headings),
        rate=table.number(rate, len(rate.cells) - 1),
        scale=METRES.get(unit_named(units.at(firsts[0]))),
        up="z",
        ends_at_text=True,
    )


def qualisys(table: Table, rows: Sequence[Row], notes: list[str]) -> Layout | None:
    """Its up axis is chosen at calibration, and is not in the file."""
    header = {words[0]: row for row in rows if (words := _words(row)) and not is_number(words[0])}
    if "no_of_frames" not in header:
        return None
    if "marker_names" not in header:
        raise InputError(f"{table.label}: is from Qualisys, but has no MARKER_NAMES. Export its 3D data.")
    names = [cell for cell in header["marker_names"].cells if cell][1:]
    after = max(header[key].line for key in ("marker_names", "trajectory_types") if key in header)
    later = [row for row in rows if row.line > after]
    margin = next(column for column, cell in enumerate(header["marker_names"].cells) if cell)
    if later and not later[0].has_numbers:
        headings, after = _words(later[0], blanks=True), later[0].line
        firsts = [
            at
            for at, word in enumerate(headings)
            if word.endswith(" x") and "".join(each[-1:] for each in headings[at : at + 3]) == "xyz"
        ]
        width, is_timed = len(headings), headings[margin : margin + 2] == ["frame", "time"]
    else:
        width = max((len(row.cells) for row in later), default=0)
        is_timed = width - margin == 3 * len(names) + 2
        firsts = (
            list(range(margin + 2 * is_timed, width, 3))
            if is_timed or width - margin == 3 * len(names)
            else []
        )
    if not names or len(firsts) != len(names):
        raise InputError(
            f"{table.label}: its columns are not the X, Y and Z of its {len(names)} markers. Export it from "
            "Qualisys with column headers."
        )
    rate = header.get("frequency", Row(0, []))
    return Layout(
        after=after,
        markers=[
            (name, [column, column + 1, column + 2]) for name, column in zip(names, firsts, strict=True)
        ],
        frame=margin if is_timed else None,
        time=margin + 1 if is_timed else None,
        width=width,
        seconds=1.0,
        rate=table.number(rate, margin + 1),
        scale=METRES["mm"],
        zeros_hide=True,
    )


def _words(row: Row, *, blanks: bool = False) -> list[str]:
    return [plain(cell) for cell in row.cells if cell or blanks]

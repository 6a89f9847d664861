"""Detects the layout of a generic table from the names in its header."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from pliant._util.text import listing, plain
from pliant.data.units import METRES, SECONDS, unit_named
from pliant.errors import InputError
from pliant.importers.tables.cells import BLANK_ROW, Row, Table, is_number
from pliant.importers.tables.layout import TableLayout

_UNIT = re.compile(r"(.*[^ _/])(?:[ _/]*[(\[](?:in )?(\w+)[)\]]|[ _/]+([^\W_]+))")
TIME = re.compile(r"t|secs?|seconds|(elapsed )?time ?(stamp)?s?|(field header )?stamp")
FRAME = re.compile(r"(frame|sample|step)s?( ?(no|nr|num|number|id|idx|index))?")
_NAME = re.compile(r"(marker|point|node|vertex|particle|keypoint)s?( ?(id|name|label|no|idx|index))?")
_VAGUE_NAME = re.compile(r"name|label|id")
_NOT_A_POSITION = re.compile(
    r"\b(vel(ocity)?|acc(el|eleration)?|rot(ation)?|orientation|euler|twist|force|torque|scale)\b"
)
# The words that say which part of a pose a column is, as in `hand_pos`, `hand_q` or `pose.orientation`.
_ROLE = re.compile(r"\b(pos(ition)?|translation|rot(ation)?|ori(entation)?|quat(ernion)?|[ptqr])\b")
_ANGLE = re.compile(
    r"\b(roll|pitch|yaw|euler|rot(ation|vec)?|orientation|quat(ernion)?|r[xyz]|q[0-4]|r[0-3][0-3])\d?\b"
)
# Letters before an axis, as in `vx`: velocity, acceleration, rotation, force and angular velocity.
_DERIVED_PREFIXES = "varfw"
_BRACKETED_UNIT = re.compile(r" ?[(\[][^()[\]]*[)\]]$")
_MAX_HEADING_LENGTH = 100
_MAX_COLUMNS = 100_000
NamedColumns = tuple[str, list[int]]


def detect_layout(
    table: Table, rows: Sequence[Row], notes: list[str], controls: Sequence[str] = ()
) -> TableLayout | None:
    """The layout of the first row that names an x, a y and a z, or None if no row does.

    The columns named in `controls` are commands, whatever else their names suggest.
    """
    for above, row, below in zip([BLANK_ROW, *rows], rows, [*rows[1:], BLANK_ROW], strict=False):
        if len(row.cells) > _MAX_COLUMNS:
            raise InputError(
                f"{table.label}, line {row.line}: is past the limit of {_MAX_COLUMNS:,} columns."
            )
        if sum(map(is_number, row.cells)) > len(row.cells) / 2:
            continue
        names, units = zip(*map(split_unit, row.cells), strict=True)
        if not _axis_groups(names)[0]:
            continue
        commands = control_columns(table.label, row, controls)
        names = tuple("-" if index in commands else name for index, name in enumerate(names))
        positions, rotations = _axis_groups(names)
        if not positions:
            raise InputError(f"{table.label}: has no markers besides the columns that --controls names.")
        if len(positions) > 1:
            # Above a heading that is x, y, z over and over, each marker's name stands once.
            positions = [
                (name or above.at(columns[0]) or str(index), columns)
                for index, (name, columns) in enumerate(positions)
            ]
        words = [words_of(name or above.at(index)) for index, name in enumerate(names)]
        later = [other for other in rows if other.line > row.line]
        layout = _layout(table.label, row, words, positions, rotations, later)
        layout.controls = commands
        _add_units(
            table.label,
            layout,
            [unit or unit_named(below.at(index).strip("()[]")) for index, unit in enumerate(units)],
        )
        used = {layout.time, layout.frame, layout.name, *commands}.union(
            *dict(layout.markers).values(), *layout.bodies.values()
        )
        unused = [index for index, cell in enumerate(row.cells) if cell and index not in used]
        if layout.up is None and unused:
            notes.append(f"Left out the columns {listing(row.cells[index] for index in unused)}.")
        layout.unread_rotations = _unread_rotations(layout, [words[index] for index in unused])
        return layout
    return None


def control_columns(label: str, heading: Row, selection: Sequence[str]) -> list[int]:
    """The columns that `selection` names, perhaps with commas between, or without a unit in brackets."""
    cells = [plain(cell) for cell in heading.cells]
    bare = [_BRACKETED_UNIT.sub("", cell) for cell in cells]
    columns: list[int] = []
    for text in map(plain, selection):
        for word in [text] if text in cells else map(plain, text.strip(",").split(",")):
            found = [index for index, cell in enumerate(cells if word in cells else bare) if cell == word]
            if not (word and found):
                raise InputError(
                    f"{label}: --controls {word!r} is no file, nor one of its columns: "
                    f"{listing(filter(None, heading.cells), 60)}."
                )
            if len(found) > 1:
                raise InputError(f"{label}: has {len(found)} columns called {word!r}. Rename all but one.")
            if found[0] in columns:
                raise InputError(f"{label}: --controls names {word!r} twice. List each once.")
            columns += found
    return columns


def _layout(
    label: str,
    heading: Row,
    words: list[str],
    positions: list[NamedColumns],
    rotations: list[NamedColumns],
    later: Sequence[Row],
) -> TableLayout:
    def find(*patterns: re.Pattern[str] | str) -> int | None:
        return next(
            (
                index
                for pattern in patterns
                for index, word in enumerate(words)
                if re.fullmatch(pattern, word)
            ),
            None,
        )

    layout = TableLayout(
        header_line=heading.line, markers=positions, time=find(TIME), frame=find(FRAME), width=len(words)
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
        layout.name = find(_NAME, _VAGUE_NAME) if len(positions) == 1 else find(_NAME)
    if layout.name is not None:
        layout.markers = [min(positions, key=lambda place: (not plain(place[0]).startswith("pos"), place[1]))]
    elif len(positions) == 1 and (len(rotations) == 1 or is_rostopic):
        layout.markers, layout.bodies = [], {"tool": positions[0][1] + (rotations[0][1] if rotations else [])}
    else:
        quaternions = {_body_name(name): columns for name, columns in rotations}
        layout.bodies = {
            name: columns + quaternions[_body_name(name)]
            for name, columns in positions
            if _body_name(name) in quaternions
        }
    if repeats := [
        name for name, count in Counter(plain(name) for name, _ in layout.markers).items() if count > 1
    ]:
        raise InputError(f"{label}, line {heading.line}: has the marker {repeats[0]!r} twice. Rename one.")
    return layout


def _unread_rotations(layout: TableLayout, unused: Sequence[str]) -> frozenset[str]:
    """The markers and bodies with no quaternion whose rotation is among the `unused` headings."""
    owners = {_body_name(header[: match.start()]) for header in unused if (match := _ANGLE.search(header))}
    columns = dict(layout.markers) | layout.bodies
    return frozenset(
        name
        for name, axes in columns.items()
        if owners
        and len(axes) == 3
        and layout.name is None
        and (len(columns) == 1 or _body_name(name) in owners)
    )


def words_of(heading: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", plain(heading)))


def _body_name(name: str) -> str:
    """A column group's name without its role, so that a body's position and rotation match."""
    return words_of(_ROLE.sub("", words_of(name)))


def _add_units(label: str, layout: TableLayout, units: Sequence[str]) -> None:
    """Set the layout's units from the columns'. A suffix that only some markers have is part of a name."""
    groups = [*dict(layout.markers).values(), *layout.bodies.values()]
    group_scales = [
        {METRES[units[column]] for column in columns[:3] if units[column] in METRES} for columns in groups
    ]
    if len(scales := set().union(*group_scales)) > 1:
        raise InputError(f"{label}, line {layout.header_line}: mixes units of length. Give all in one.")
    layout.scale = layout.scale or (scales.pop() if all(group_scales) else None)
    layout.seconds = layout.seconds or (None if layout.time is None else SECONDS.get(units[layout.time]))


def split_unit(cell: str) -> tuple[str, str]:
    """Split a heading such as "x (mm)" or "time_s" into its name and its unit, which may be ""."""
    name = cell.lstrip("#% ")[-_MAX_HEADING_LENGTH:]
    parts = _UNIT.fullmatch(name)
    unit = unit_named(parts[2] or parts[3]) if parts else ""
    return (parts[1], unit) if parts and unit in METRES | SECONDS else (name, "")


def _axis_groups(names: Sequence[str]) -> tuple[list[NamedColumns], list[NamedColumns]]:
    """Group columns whose names differ only in the axis: positions (xyz), and quaternions (wxyz)."""
    groups: dict[tuple[str, str, int], dict[str, int]] = defaultdict(dict)
    spelling, uses = dict[tuple, str](), Counter[str]()
    for column, name in enumerate(names):
        uses[plain(name)] += 1
        letters = list(re.finditer("[wxyzWXYZ]", name))
        for axis in letters[:2] + letters[2:][-2:]:
            before, after = name[: axis.start()], name[axis.end() :]
            groups[key := (plain(before), plain(after), uses[plain(name)])][axis[0].lower()] = column
            spelling.setdefault(key, re.sub(r"^[\W_]+|[\W_]+$", "", before + after))
    complete = {key: columns for key, columns in groups.items() if columns.keys() >= set("xyz")}
    taken: set[int] = set()
    positions, rotations = [], []
    # Of markers that are themselves called x, y and z, the axis is the last letter.
    for (before, after, use), columns in sorted(complete.items(), key=lambda pair: len(pair[0][1])):
        if not taken.isdisjoint(columns.values()):
            continue
        taken.update(columns.values())
        name, stem = spelling[before, after, use], plain(before[:-1])
        is_derived = before.endswith(tuple(_DERIVED_PREFIXES)) and any(
            (stem + end, after, use) in complete for end in ("", "t", "p", "pos", "pos_", "position_")
        )
        if "w" in columns:
            rotations.append((name, [columns[axis] for axis in "wxyz"]))
        elif not (is_derived or _NOT_A_POSITION.search(words_of(name))):
            positions.append((name, [columns[axis] for axis in "xyz"]))
    return sorted(positions, key=lambda place: place[1]), rotations

"""Text tables of markers, or of a tool's poses.

`cells` splits the text into rows and numbers. One module for each kind of table then detects its
`TableLayout`, and `layout.read_markers` reads the columns that this names. `control_log` reads a table of
commands alone.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from pliant._util.text import listing
from pliant.data.episode import Episode
from pliant.importers.markers import Markers, markers_to_episode
from pliant.importers.request import TABLE_SUFFIXES, ImportOptions
from pliant.importers.sources import find_files
from pliant.importers.tables import generic, headerless, motive, qualisys, vicon
from pliant.importers.tables.cells import HEADER_ROWS, Table
from pliant.importers.tables.layout import read_markers

_VENDORS = {"Motive": motive.detect_layout, "Vicon": vicon.detect_layout, "Qualisys": qualisys.detect_layout}


def read(source: Path, options: ImportOptions) -> Iterator[tuple[str, Episode]]:
    """Yield an episode for each table in `source`, except the logs that `--gripper` and `--controls` name."""
    logs = {Path(name).resolve() for name in (*options.gripper, *options.control_logs) if name.isprintable()}
    files = find_files(source, *TABLE_SUFFIXES)
    files = {name: path for name, path in files.items() if path.resolve() not in logs} or files
    # Beside other tables, a .txt is likely to be notes.
    tables = {name: path for name, path in files.items() if path.suffix.lower() != ".txt"} or files
    if skipped := [path.name for name, path in files.items() if name not in tables]:
        options.notes.append(f"Left out the files {listing(skipped)}.")
    controls = () if options.control_logs else options.control_names
    for name, path in tables.items():
        yield name, markers_to_episode(read_table(path, options, controls), options, read_table)


def read_table(path: Path, options: ImportOptions, controls: Sequence[str] = ()) -> Markers:
    """Read a table in a vendor's layout, or else by its header, or else by its shape alone.

    `controls` names columns of commands, which only a table that is read by its header has.
    """
    table, notes = Table(path), options.notes
    rows = list(islice(table.rows(), HEADER_ROWS))
    for vendor, detect in _VENDORS.items():
        if layout := detect(table, rows):
            if layout.up and options.up is None:
                notes.append(f"{vendor} has {layout.up} up. If yours was set otherwise, add --up.")
            return read_markers(table, layout, notes)
    return read_markers(
        table,
        generic.detect_layout(table, rows, notes, controls) or headerless.detect_layout(table, rows, notes),
        notes,
    )

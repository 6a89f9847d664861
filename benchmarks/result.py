"""What a benchmark returns and saves: tables, figures, and the conditions that they were measured under."""

import dataclasses
import functools
import json
import os
import platform
import statistics
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from benchmarks.common import ROOT

RESULTS = ROOT / "benchmarks" / "results"

# A formatted value. It is "" where the column does not apply, and None where it has not been measured.
Cell = str | None


@dataclass(frozen=True)
class Run:
    """The conditions under which a table, or a part of it, was measured.

    Attributes:
        cpu: The processor's name.
        cores: How many cores each measurement could use.
        budget: What each fit or search was given; empty if there is none.
        seeds: The seeds of the fits, one for each repeat. With several, a cell is a median and a range.
        scene_seeds: The seeds of the generated scenes; empty for real recordings.
        commit: The code that was measured.
        commit_is_exact: False if it was `commit` or an earlier one.
        covers: The rows or columns that it measured; empty for all that no other run covers.
    """

    cpu: str
    cores: int
    budget: str
    seeds: list[int]
    scene_seeds: list[int]
    commit: str
    commit_is_exact: bool = True
    covers: str = ""

    def describe(self) -> str:
        """One sentence for the caption of a table."""
        seeds = ", ".join(map(str, self.seeds))
        parts = [
            f"{self.cpu}, {self.cores} {'core' if self.cores == 1 else 'cores'}",
            self.budget,
            f"single run, seed {seeds}" if len(self.seeds) == 1 else f"median and range of seeds {seeds}",
            f"commit {self.commit}{'' if self.commit_is_exact else ' or earlier'}",
        ]
        return (f"{self.covers}: " if self.covers else "") + "; ".join(filter(None, parts)) + "."


@dataclass(frozen=True)
class Table:
    """One table of the docs. A benchmark gives it one run; a saved one may join the cells of several."""

    columns: list[str]
    rows: list[list[Cell]]
    runs: list[Run]

    def __post_init__(self) -> None:
        if ragged := [row for row in self.rows if len(row) != len(self.columns)]:
            raise ValueError(f"The row {ragged[0]} does not match the columns {self.columns}.")

    def markdown(self) -> str:
        """The table, and under it the conditions of its runs."""
        rows = [["not measured" if cell is None else cell for cell in row] for row in self.rows]
        lines = [f"| {' | '.join(row)} |" for row in (self.columns, ["---"] * len(self.columns), *rows)]
        return "\n".join([*lines, "", "<br>\n".join(f"*{run.describe()}*" for run in self.runs)])


@dataclass(frozen=True)
class Result:
    """A benchmark's tables by name, and the flat figures that `--json` prints. `|` joins two results."""

    tables: dict[str, Table] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)

    def __or__(self, other: "Result") -> "Result":
        return Result(self.tables | other.tables, self.figures | other.figures)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = json.loads(path.read_text(encoding="utf-8"))
        tables = {
            name: Table(**entry | {"runs": [Run(**run) for run in entry["runs"]]})
            for name, entry in stored["tables"].items()
        }
        return cls(tables, stored["figures"])


def table(
    columns: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    *,
    budget: str = "",
    cores: int | None = None,
    scene_seeds: Sequence[int] = (),
) -> Table:
    """A table that was measured just now, by default on all cores. `combine` fills in its seeds."""
    run = Run(cpu_name(), cores or core_count(), budget, [], list(scene_seeds), current_commit())
    return Table(list(columns), [list(row) for row in rows], [run])


def value_table(rows: Mapping[str, Cell], **conditions: Any) -> Table:
    """A `table` of unrelated values, each with its description."""
    return table(("Measure", "Value"), rows.items(), **conditions)


def combine(results: Mapping[int, Result]) -> Result:
    """One result from those of an odd number of seeds: medians, with the range of each cell that varies.

    The first may have tables and figures that the others do not repeat.
    """
    first = next(iter(results.values()))
    tables = {}
    for name, layout in first.tables.items():
        seeds = [seed for seed, result in results.items() if name in result.tables]
        repeats = [results[seed].tables[name].rows for seed in seeds]
        rows = [
            [_combined_cell(cells) for cells in zip(*versions, strict=True)]
            for versions in zip(*repeats, strict=True)
        ]
        runs = [dataclasses.replace(run, seeds=seeds) for run in layout.runs]
        tables[name] = Table(layout.columns, rows, runs)
    figures = {
        key: float(
            statistics.median(result.figures[key] for result in results.values() if key in result.figures)
        )
        for key in first.figures
    }
    return Result(tables, figures)


def _combined_cell(cells: Sequence[Cell]) -> Cell:
    if len(set(cells)) == 1:
        return cells[0]
    try:
        ordered = sorted(cells, key=lambda cell: float(str(cell).replace(",", "")))
    except ValueError:  # Text, such as the name of the saved model, is listed by seed.
        return ", ".join("not measured" if cell is None else cell for cell in cells)
    return f"{ordered[len(ordered) // 2]} ({ordered[0]} to {ordered[-1]})"


def core_count() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def cpu_name() -> str:
    """With the family and model on Linux, since a virtual machine's CPU may be named only "AMD EPYC"."""
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    info = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if not {"model name", "cpu family", "model"} <= info.keys():
        return platform.processor() or platform.machine()
    return f"{info['model name']} (family {info['cpu family']}, model {info['model']})"


@functools.cache
def current_commit() -> str:
    """The checkout's commit, with "-dirty" if the measured code differs from it."""

    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], cwd=ROOT, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    try:
        changes = git("status", "--porcelain", "--", "src", "examples", "benchmarks", ":!benchmarks/results")
        return git("rev-parse", "--short", "HEAD") + ("-dirty" if changes else "")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"

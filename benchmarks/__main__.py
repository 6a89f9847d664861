"""`python -m benchmarks NAME [--data DIR] [--json] [--quick]` runs one benchmark and saves its result."""

import json as json_format
import sys
from importlib import import_module
from pathlib import Path
from typing import Literal

import tyro

from benchmarks.common import ROOT, Options
from benchmarks.result import RESULTS, combine
from pliant.errors import InputError

Name = Literal[
    "baselines",
    "cables",
    "fitting",
    "speed",
    "residual",
    "ablations",
    "tracking",
    "tabletop",
    "videos",
    "learned",
    "splats",
    "splat-graph",
    "beam",
    "softbody",
    "soft-robots",
    "planning",
    "policy",
    "import",
    "export",
    "gpu",
    "distributed",
]


def main(
    name: tyro.conf.Positional[Name],
    data: Path = ROOT.parent / "shared" / "data",
    json: bool = False,
    quick: bool = False,
    seeds: Literal[1, 3, 5] = 1,
    cache: Path = ROOT / ".cache" / "benchmarks",
) -> None:
    """Run one benchmark, print its tables, and save them in benchmarks/results/NAME.json.

    Args:
        name: The benchmark.
        data: The folder of real recordings.
        json: End with one line that holds the figures as a flat JSON object.
        quick: Run on little work, to show that the benchmark works. The result is saved in the cache.
        seeds: Repeat it with this many seeds for the fits, and report medians and ranges.
        cache: Where fitted twins are kept until the code or the data changes.
    """
    module = "importing" if name == "import" else name.replace("-", "_")
    try:
        measure = import_module(f"benchmarks.{module}").measure
        result = combine({seed: measure(Options(data, quick, cache, seed)) for seed in range(seeds)})
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    path = (cache / "quick" if quick else RESULTS) / f"{name}.json"
    result.save(path)
    for table in result.tables.values():
        print(table.markdown(), end="\n\n")
    note = "A quick run measures nothing." if quick else "`python -m benchmarks.pages` updates the docs."
    print(f"Saved {path}. {note}")
    if json:
        print(json_format.dumps(result.figures))


if __name__ == "__main__":
    tyro.cli(main, prog="python -m benchmarks", config=(tyro.conf.FlagCreatePairsOff,))

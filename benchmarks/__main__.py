"""`python -m benchmarks NAME [--data DIR] [--json] [--quick]` measures one table of docs/benchmarks.md."""

import json as json_format
import sys
from importlib import import_module
from pathlib import Path
from typing import Literal

import tyro

from benchmarks.common import ROOT, Options
from pliant.errors import InputError


def main(
    name: tyro.conf.Positional[
        Literal[
            "cables",
            "speed",
            "residual",
            "ablations",
            "tracking",
            "tabletop",
            "particle-grid",
            "splats",
            "splat-graph",
            "beam",
            "softbody",
            "planning",
            "import",
            "export",
            "gpu",
            "distributed",
        ]
    ],
    data: Path = ROOT.parent / "shared" / "data",
    json: bool = False,
    quick: bool = False,
    cache: Path = ROOT / ".cache" / "benchmarks",
) -> None:
    """Measure one table of the docs.

    Args:
        name: The table.
        data: The folder of real recordings.
        json: End with one line that holds the figures as a flat JSON object.
        quick: Run on little work. It shows that the benchmark works; its figures mean nothing.
        cache: Where fitted twins are kept until the code or the data changes.
    """
    try:
        module = "importing" if name == "import" else name.replace("-", "_")
        figures = import_module(f"benchmarks.{module}").measure(Options(data, quick, cache))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    if json:
        print(json_format.dumps(figures))


if __name__ == "__main__":
    tyro.cli(main, prog="python -m benchmarks", config=(tyro.conf.FlagCreatePairsOff,))

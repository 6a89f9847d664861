"""Results go to standard output and everything else to standard error, always as plain text."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from pliant.twin.evaluation import Evaluation

_HEADINGS = {
    "l1_mm": "L1 (mm)",
    "mde_mm": "MDE (mm)",
    "velocity_mm_s": "velocity (mm/s)",
    "chamfer_mm": "Chamfer (mm)",
    "emd_mm": "EMD (mm)",
}


def show(text: str, stream: TextIO | None = None) -> None:
    """Print one line. Names from files may hold control codes, or letters that the terminal lacks."""
    stream = stream or sys.stdout
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def show_message(kind: str, text: str) -> None:
    show(f"{kind}: {text}", sys.stderr)


def show_rows(rows: Sequence[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        show(f"{label:<{width}}  {value}")


def show_errors(evaluation: "Evaluation") -> None:
    result, count = evaluation.as_dict(), len(evaluation.episodes)
    show(f"{count} episode{'s' * (count != 1)}, predicted from the first {evaluation.observe} frames")
    show(" " * 8 + "".join(f"   {heading}" for heading in _HEADINGS.values()))
    for row in evaluation.errors:
        cells = [("-" if result[row][key] is None else f"{result[row][key]:.1f}") for key in _HEADINGS]
        widths = [len(heading) + 3 for heading in _HEADINGS.values()]
        show(f"{row:<8}" + "".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True)))
    if (coverage := result["coverage_percent"]) is not None:
        show(f"The error radius holds {coverage:.0f}% of the twin's errors; it aims at 90%.")

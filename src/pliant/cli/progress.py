"""The progress of a fit on standard error: a bar on a terminal, and a line per tenth in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from pliant.twin.fitting import FitProgress


def _status(state: FitProgress) -> str:
    parts = [f"{state.done:4.0%}"]
    if state.seconds_left is not None:
        parts.append(f"at most {timedelta(seconds=round(state.seconds_left))} left")
    if state.best_error is not None:
        parts.append(f"validation {1e3 * state.best_error:.1f} mm")
    return ", ".join(parts)


@contextmanager
def fit_progress() -> Iterator[Callable[[FitProgress], None]]:
    console = Console(stderr=True, markup=False, highlight=False)
    console.print("Preparing. The first run also compiles the kernels.")
    columns = TextColumn("{task.description:<10}"), BarColumn(24), TextColumn("{task.fields[status]}")
    logged = -1

    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as bar:
        task = bar.add_task("starting", total=None, status="")

        def update(state: FitProgress) -> None:
            nonlocal logged
            bar.update(task, description=state.stage, total=1.0, completed=state.done, status=_status(state))
            if not console.is_terminal and int(10 * state.done) > logged:
                logged = int(10 * state.done)
                console.print(f"{state.stage:<10} {_status(state)}")

        yield update

"""The `pliant` command. Each subcommand parses its options, calls the library and prints the result.

Heavy imports wait until a subcommand runs, so that `--help` is fast.
"""

import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pliant._version import __version__
from pliant.cli.doctor import doctor
from pliant.cli.output import show_message
from pliant.cli.scratch import ensure_temporary_folder
from pliant.errors import InputError, PliantError, PliantWarning, RepairWarning


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Exits with 1 if it fails, 2 for bad input, 3 for a missed goal and 130 on Ctrl-C."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments == ["--version"]:
        print(f"pliant {__version__}")
        return
    try:
        with warnings.catch_warnings(), _clean_up_on_sigterm():
            warnings.simplefilter("always", PliantWarning)
            warnings.showwarning = _warning_printer()
            if arguments in (["doctor"], ["doctor", "--json"]):
                # Without the parser, which may be what is broken.
                doctor(json="--json" in arguments)
            else:
                ensure_temporary_folder(arguments)
                _parse_and_run(arguments)
            sys.stdout.flush()
    except PliantError as error:
        show_message("error", str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (MemoryError, RuntimeError) as error:
        # PyTorch may not have been imported.
        on_gpu = isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ()))
        if not (on_gpu or isinstance(error, MemoryError)):
            raise
        advice = "Give --device cpu, or less" if on_gpu else "Give less"
        show_message("error", f"The {'GPU' if on_gpu else 'machine'} ran out of memory. {advice} at a time.")
        sys.exit(1)
    except OSError as error:
        # Such as a full disk under the kernels' cache or the standard output.
        show_message("error", f"{error}. Check the free space and the permissions.")
        sys.exit(2)


def _warning_printer() -> Callable[..., None]:
    """A `showwarning` that prints each message once, since a command may load an episode several times."""
    shown: set[str] = set()

    def show_warning(message: Warning, *_: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            show_message("note" if isinstance(message, RepairWarning) else "warning", str(message))

    return show_warning


def commands_by_name() -> dict[str, Callable[..., None]]:
    """The subcommands, in the order of `--help`. Their signatures and docstrings define the options."""
    from pliant.cli.calibrate import calibrate
    from pliant.cli.check import check
    from pliant.cli.collect import collect
    from pliant.cli.demo import demo
    from pliant.cli.edit import edit
    from pliant.cli.eval import evaluate
    from pliant.cli.export import export
    from pliant.cli.fit import fit
    from pliant.cli.import_ import import_data
    from pliant.cli.new import new
    from pliant.cli.plan import plan
    from pliant.cli.predict import predict
    from pliant.cli.render import render
    from pliant.cli.score import score
    from pliant.cli.splat import splat
    from pliant.cli.synth import synth
    from pliant.cli.track import track
    from pliant.cli.view import view

    return {
        "demo": demo,
        "doctor": doctor,
        "check": check,
        "import": import_data,
        "calibrate": calibrate,
        "track": track,
        "splat": splat,
        "fit": fit,
        "new": new,
        "edit": edit,
        "predict": predict,
        "eval": evaluate,
        "render": render,
        "plan": plan,
        "collect": collect,
        "score": score,
        "view": view,
        "export": export,
        "synth": synth,
    }


def _parse_and_run(arguments: list[str]) -> None:
    import tyro

    tyro.extras.subcommand_cli_from_dict(
        commands_by_name(),
        prog="pliant",
        description="Fit digital twins of ropes, cloth and soft objects, and predict how they move.",
        args=_join_negative_values(arguments) or ["--help"],
        config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
    )


def _join_negative_values(arguments: list[str]) -> list[str]:
    """Rewrite `--up -z` as `--up=-z`, since the parser would take the value for an option."""
    joined = arguments[:1]
    for argument in arguments[1:]:
        if joined[-1] in ("--up", "--driven") and re.fullmatch(r"-([xyzXYZ]|[\d.]+,.*)", argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


@contextmanager
def _clean_up_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit`, so that temporary files and folders are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)

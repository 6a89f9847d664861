"""The `pliant` command: parse, call the library, show. Heavy imports wait until a command runs."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence

import tyro

from pliant._version import __version__
from pliant.cli import commands, pictures, uses, video
from pliant.cli.demo import demo
from pliant.cli.output import show_message
from pliant.errors import InputError, PliantError, PliantWarning

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "check": commands.check,
    "calibrate": video.calibrate,
    "track": video.track,
    "splat": pictures.splat,
    "fit": commands.fit,
    "predict": commands.predict,
    "eval": commands.evaluate,
    "render": pictures.render,
    "plan": uses.plan,
    "view": uses.view,
    "synth": video.synth,
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 1 for a rollout that diverged, 2 for bad input, 3 for a missed goal, 130 on Ctrl-C."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments == ["--version"]:
        print(f"pliant {__version__}")
        return
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", PliantWarning)
            warnings.showwarning = lambda message, *_: show_message("warning", str(message))
            tyro.extras.subcommand_cli_from_dict(
                _COMMANDS,
                prog="pliant",
                description="Fit digital twins of ropes, cloth and soft objects, and predict how they move.",
                args=arguments or ["--help"],
                config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
            )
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

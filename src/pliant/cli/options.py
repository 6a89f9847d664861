"""Options that several commands share, and the parsing of their numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from tyro.conf import Positional, UseAppendAction, arg

from pliant.errors import InputError

Inputs = Annotated[Positional[list[str]], arg(metavar="INPUT...")]
RobotPath = Annotated[str | None, arg(metavar="URDF_OR_MJCF")]
TwinPath = Annotated[Positional[str], arg(metavar="TWIN")]
CapturePath = Annotated[Positional[str], arg(metavar="CAPTURE")]
Prompts = Annotated[UseAppendAction[list[str]], arg(metavar="X,Y")]
# Takes both `--flag a b` and `--flag a --flag b`, as a list of lists.
Names = UseAppendAction[list[list[str]]]
Observe = Annotated[int | None, arg(metavar="K")]


@dataclass(frozen=True)
class Conventions:
    """The units and the up axis of the episodes, if they are not metres, seconds and z.

    Attributes:
        units: The unit of length: cm, mm, in, ft, or the metres in one unit. Give m to confirm an odd size.
        time_unit: The unit of time: ms, us, ns, or the seconds in one unit. Give s to confirm an odd rate.
        up: The up axis, such as y or -z, or a direction X,Y,Z. Give z to confirm an odd pose.
    """

    units: Annotated[str | None, arg(metavar="UNIT")] = None
    time_unit: Annotated[str | None, arg(metavar="UNIT")] = None
    up: Annotated[str | None, arg(metavar="AXIS")] = None


UNSTATED = Conventions()
Stated = Annotated[Conventions, arg(name="")]


@dataclass(frozen=True)
class ScaleOptions:
    """The scale and the table of a plain video file.

    Attributes:
        corner: A corner of a rectangle that lies flat on the table, in the first frame. Give all four.
        rectangle: Its size: A4 (the default), A3, A5, letter, or its two sides in metres, such as 0.6,0.4.
        board: In place of those, a ChArUco board on the table: its columns and rows, and the side of a square
            and of a marker in metres.
        dictionary: The ArUco dictionary of the board's markers. By default 4X4_50.
    """

    corner: Annotated[UseAppendAction[tuple[str, ...]], arg(metavar="X,Y")] = ()
    rectangle: Annotated[str | None, arg(metavar="SIZE")] = None
    board: Annotated[str | None, arg(metavar="COLUMNS,ROWS,SQUARE,MARKER")] = None
    dictionary: Annotated[str | None, arg(metavar="NAME")] = None


NO_SCALE = ScaleOptions()
Scale = Annotated[ScaleOptions, arg(name="")]


def numbers(option: str, text: str, *, whole: int = 0, count: int | None = None) -> list[float]:
    """Parse an option's `count` comma-separated numbers. The first `whole` of them must be integers."""
    try:
        values = [float(part) for part in text.strip("()[] ").split(",")]
        if count in (None, len(values)) and all(value.is_integer() for value in values[:whole]):
            return values
    except ValueError:
        pass
    raise InputError(
        f"--{option} is {text!r}. Give {count or 'the'} numbers with commas between, as --help shows."
    )


def parse_prompts(object: Sequence[str], hand: Sequence[str]) -> dict[str, Any]:
    """Parse --object and --hand into the keyword arguments of `pliant.track`."""
    return {
        name: [numbers(name, each) for each in given] for name, given in (("object", object), ("hand", hand))
    }

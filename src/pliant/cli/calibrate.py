"""`pliant calibrate`. The function's signature and docstring are the command line."""

from typing import Annotated

from tyro.conf import UseAppendAction, arg

import pliant
from pliant.cli.clicks import parse_board
from pliant.cli.options import CapturePath, numbers
from pliant.cli.output import show_rows
from pliant.cli.paths import require_outside
from pliant.errors import InputError


def calibrate(
    capture: CapturePath,
    output: Annotated[str, arg(aliases=["-o"], metavar="OUT.json")],
    board: Annotated[str | None, arg(metavar="COLUMNS,ROWS,SQUARE,MARKER")] = None,
    dictionary: str | None = None,
    tool: Annotated[UseAppendAction[list[str]], arg(metavar="FRAME,X,Y")] = [],  # noqa: B006
    scale: bool = False,
) -> None:
    """Estimate the poses of fixed cameras, and write a capture.json that has them.

    Args:
        capture: The capture: a folder with a capture.json.
        output: The new capture.json to write.
        board: A ChArUco board on the table: its number of columns and rows, and the side of a square and of
            a marker in metres.
        dictionary: The ArUco dictionary of the board's markers. By default 4X4_50.
        tool: A frame, and the pixel at which the first camera sees the gripper's tool centre in it. Three or
            more align the cameras with the robot. Without depth, a fourth number is the index of another
            camera, from 0.
        scale: Also use --tool to correct the scale of the depth and of the cameras' positions.
    """
    from pliant.perception import calibrate

    pattern = parse_board(board, dictionary)
    sightings = [numbers("tool", each, whole=1, count=4 if each.count(",") == 3 else 3) for each in tool]
    loaded = pliant.load_capture(capture)
    require_outside(loaded.path, output)
    if pattern is None and not tool and all(each.world_from_camera is not None for each in loaded.cameras):
        raise InputError(
            f"{loaded.label}: all of its cameras have poses, so nothing would change. Give --board or "
            "--tool, or remove their `world_from_camera`."
        )
    calibration = calibrate(loaded, board=pattern, tool=sightings, scale=scale)
    calibration.save(output)
    show_rows([("Saved", output), *calibration.facts])

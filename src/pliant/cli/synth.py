"""`pliant synth`. The function's signature and docstring are the command line."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from pliant.cli.output import show, show_rows
from pliant.errors import InputError


def synth(
    object: Positional[Literal["rope", "cloth", "solid", "dough", "shirt"]],
    output: Annotated[str, arg(aliases=["-o"], metavar="DIR")],
    episodes: int = 4,
    seconds: float = 4.0,
    cameras: int = 3,
    width: int = 320,
    height: int = 240,
    no_masks: bool = False,
    no_depth: bool = False,
    size: float = 1.0,
    stiffness: float = 1.0,
    friction: float = 0.5,
    seed: int = 0,
) -> None:
    """Generate RGB-D captures of an object that is manipulated on a table, with their true episodes.

    Args:
        object: The kind of object.
        output: The folder to write in. Episodes that it already has are kept.
        episodes: The number of episodes.
        seconds: The duration of each episode.
        cameras: The number of cameras, up to 4. With 0, only the true episodes are written.
        width: The width of the images, in pixels.
        height: The height of the images, in pixels.
        no_masks: Leave the true masks out of the captures.
        no_depth: Leave out the depth and the tools' poses, as in a phone's video of hands.
        size: A factor on the object's dimensions, from 0.5 to 2.
        stiffness: A factor on its Young's modulus, from 0.5 to 100.
        friction: Its coefficient of friction, from 0.1 to 1.5.
        seed: The seed of the initial poses, the motions and the sensor noise.
    """
    from pliant.synthetic import Specimen, synthesise

    if not output:
        raise InputError("The output folder's name is empty. Give the folder to write in.")
    written = synthesise(
        output,
        Specimen(object, size, stiffness, friction),
        episodes=episodes,
        seconds=seconds,
        cameras=cameras,
        size=(width, height),
        masks=not no_masks,
        depth=not no_depth,
        seed=seed,
        progress=lambda name: show(f"{name} is done.", sys.stderr),
    )
    folders = ["truth", *["captures"] * bool(cameras)]
    show_rows([(name, f"{len(written)} in {Path(output, name)}") for name in folders])

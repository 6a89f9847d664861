"""`pliant check`. The function's signature and docstring are the command line."""

from typing import Annotated

from tyro.conf import Positional, arg

import pliant
from pliant.cli.options import UNSTATED, Stated
from pliant.cli.output import show_inspection
from pliant.cli.paths import require_outside
from pliant.errors import InputError


def check(
    path: Annotated[Positional[str], arg(metavar="PATH")],
    preview: Annotated[str | None, arg(metavar="OUT.mp4")] = None,
    stated: Stated = UNSTATED,
) -> None:
    """Describe what a file or a folder holds, and report what looks wrong with it.

    Args:
        path: An episode, a folder of episodes, a twin, a capture, a video file or a file of splats.
        preview: For a capture, also write its video with the grippers drawn over it.
    """
    from pliant.data.capture.plain_video import is_video_file

    if preview is not None and is_video_file(path):
        raise InputError(f"{path}: is a video file, with no grippers to draw. Use `pliant track --preview`.")
    capture = None if preview is None else pliant.load_capture(path)
    if capture:
        require_outside(capture.path, preview)
    inspection = pliant.check(path, **vars(stated))
    if capture and preview:
        from pliant.perception.overlay import write_overlay

        write_overlay(preview, capture)
    show_inspection(inspection)

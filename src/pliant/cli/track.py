"""`pliant track`. The function's signature and docstring are the command line."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from tyro.conf import Positional, arg

import pliant
from pliant.cli.clicks import ClickedVideo, Clicks
from pliant.cli.inputs import track_with_progress
from pliant.cli.options import NO_SCALE, Prompts, Scale
from pliant.cli.output import show, show_rows
from pliant.cli.paths import captures_in, episode_paths, require_outside
from pliant.cli.workers import as_worker
from pliant.errors import InputError

if TYPE_CHECKING:
    from pliant.distributed import ProcessGroup


def track(
    captures: Annotated[Positional[list[str]], arg(metavar="CAPTURE...")],
    output: Annotated[str, arg(aliases=["-o"], metavar="OUT")],
    object: Prompts = [],  # noqa: B006
    hand: Prompts = [],  # noqa: B006
    masks: Literal["auto", "sam", "plain"] = "auto",
    points: int | None = None,
    structure: Literal["rope", "cloth", "solid"] | None = None,
    tracks: Annotated[str | None, arg(metavar="FILE.npz")] = None,
    preview: Annotated[str | None, arg(metavar="OUT.mp4")] = None,
    scale: Scale = NO_SCALE,
) -> None:
    """Track points on an object through colour or RGB-D video, and write them as an episode.

    Args:
        captures: Video files, folders with a capture.json, or folders of those. Under torchrun the workers
            share them.
        output: The episode to write, or a folder that gets one for each capture.
        object: A click on the object in the first camera's first frame, or a box X0,Y0,X1,Y1 around it, in
            pixels. It can be repeated.
        hand: A click on a hand, or a box around it. Clicks on separate hands give a gripper for each.
        masks: How to segment a capture that has no masks: sam uses SAM 2.1, plain uses no model, and auto
            uses SAM if it is available.
        points: The approximate number of points to start with: by default 1000, or 150 from colour alone.
        structure: What the object is, for colour alone. By default the one that explains the video best.
        tracks: Your own 2D tracks, to use with depth in place of optical flow.
        preview: Also write the video with the points and the gripper drawn over it.
    """
    with as_worker() as group:
        if preview is not None and Path(preview).suffix.lower() != ".mp4":
            raise InputError(f"--preview is {preview!r}, and is written as an MP4. End it in .mp4.")
        clicks = Clicks.parse(object, hand, scale)
        options = {"masks": masks, "points": points, "structure": structure, "tracks": tracks}
        loaded = [each for path in captures for each in captures_in(path) or [Path(path)]]
        if not loaded:
            raise InputError("No captures were given. Name at least one, or a folder of them.")
        is_single = loaded == [Path(captures[0])]
        is_folder = Path(output).is_dir() or output.endswith(("/", os.sep))
        is_file = Path(output).suffix.lower() == ".npz" or (is_single and not is_folder)
        if len(loaded) > 1 and is_file:
            raise InputError(f"{output}: is one file, and {len(loaded)} captures were given. Name a folder.")
        if len(loaded) > 1 and (clicks != Clicks() or tracks is not None or preview is not None):
            raise InputError(
                f"--object, --hand, --tracks and --preview are for one capture, and {len(loaded)} captures "
                "were given. Track each on its own, or give each its masks."
            )
        videos = [ClickedVideo(each, clicks) for each in loaded]
        paths = [output] if is_file else episode_paths(output, [video.capture for video in videos])
        for video, path in zip(videos, paths, strict=True) if group.leads else ():
            require_outside(video.capture.source, path, preview, tracks=tracks)
        _track_all(group, videos, paths, options, preview)


def _track_all(
    group: "ProcessGroup",
    videos: list[ClickedVideo],
    paths: list[str],
    options: dict[str, Any],
    preview: str | None,
) -> None:
    """The workers share the captures, and the leader writes each episode as soon as it is tracked."""
    from pliant.data.description import describe
    from pliant.perception.overlay import write_overlay

    captures, masked = [video.capture for video in videos], {}
    group.require_alike("captures", [(each.name, len(each), len(each.cameras)) for each in captures])
    remaining = group.of_leader(
        lambda: [index for index, path in enumerate(paths) if not (group.restarted and group.has_noted(path))]
    )
    # Workers wait for each other after every capture, so those of a similar size go together.
    remaining.sort(key=lambda index: -len(captures[index]) * len(captures[index].cameras))

    def attempt(index: int) -> "pliant.Episode | InputError":
        if len(paths) > 1:
            show(f"Tracking {captures[index].label}.", sys.stderr)
        try:
            recording = track_with_progress(videos[index], **options)
            if preview is not None:
                masked[index] = recording.views
            return recording.episode
        except InputError as error:
            return error

    failures = []
    for index, episode in zip(remaining, group.each(attempt, remaining), strict=True):
        if isinstance(episode, InputError):
            failures.append(str(episode))
        elif group.leads:
            episode.save(paths[index])
            if preview is not None:
                write_overlay(preview, captures[index], episode, masked.get(index))
            group.note(paths[index])
            show_rows([("saved", paths[index]), *(describe(episode) if len(paths) == 1 else ())])
    if failures:
        raise InputError("\n".join(failures))

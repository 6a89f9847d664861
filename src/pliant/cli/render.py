"""`pliant render`. The function's signature and docstring are the command line."""

from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

import pliant
from pliant.cli.clicks import ClickedVideo, Clicks
from pliant.cli.inputs import one_recording, whole_episode
from pliant.cli.option_checks import require_effective
from pliant.cli.options import NO_SCALE, UNSTATED, Names, Observe, Prompts, RobotPath, Scale, Stated, numbers
from pliant.cli.output import show_rows
from pliant.cli.paths import require_outside
from pliant.errors import InputError


def render(
    subject: Annotated[Positional[str], arg(metavar="TWIN_OR_PLY")],
    output: Annotated[str, arg(aliases=["-o"], metavar="OUT")],
    episode: Annotated[Positional[str | None], arg(metavar="EPISODE")] = None,
    capture: Annotated[str | None, arg(metavar="CAPTURE")] = None,
    camera: Annotated[Names, arg(metavar="NAME...")] = [],  # noqa: B006
    beside: bool = False,
    background: Annotated[str | None, arg(metavar="R,G,B")] = None,
    robot: RobotPath = None,
    base: Annotated[Prompts, arg(metavar="X,Y,Z,YAW")] = [],  # noqa: B006
    observe: Observe = None,
    object: Prompts = [],  # noqa: B006
    hand: Prompts = [],  # noqa: B006
    device: str = "auto",
    stated: Stated = UNSTATED,
    scale: Scale = NO_SCALE,
) -> None:
    """Render a twin under an episode's actions, a twin at rest, or a file of splats.

    Args:
        subject: A twin, or Gaussian splats as a .ply or a .splat.
        output: An .mp4, or a folder. A folder gets each camera's last frame as NAME.png, and all of an
            episode's frames in NAME/.
        episode: The episode or capture to predict. Only its first frames and its actions are read.
        capture: The capture or video file whose cameras to look through. By default the episode, if that is a
            capture, or else one camera that sees everything. Its images, if it has any, decide which way
            round a symmetric object starts.
        camera: The names of the cameras to use. By default all.
        beside: Put the recorded image to the left of each rendered one.
        background: Red, green and blue, from 0 to 255, to draw the object alone on. By default a twin is
            drawn in the capture's own scene, or on black if there are no images.
        robot: A robot to draw, with its tools on the episode's grippers.
        base: Where it stands, in metres and radians; by default at the origin. Give two for two such arms.
        observe: The number of initial frames that the twin sees. By default two, or 10 ms if that is more.
        object: A click on the object, or a box around it, as for `track`. For one capture that has no masks.
        hand: A click on a hand, or a box around it, as for `track`.
        device: cpu, cuda, cuda:N, or auto, which uses a GPU for the work that it does correctly and faster.
    """
    from pliant.cli.progress import fraction_progress
    from pliant.cli.robots import arms
    from pliant.data.camera import cameras_named
    from pliant.data.capture.plain_video import is_video_file
    from pliant.rendering.files import require_render_output
    from pliant.splats.files import is_splat_file

    require_effective({"--robot": robot, "--base": base}, {"--base": ("--robot",)}, {})
    colour = None if background is None else numbers("background", background, count=3)
    names = [name for names in camera for name in names]
    if episode is None and (object or hand):
        raise InputError("--object and --hand are clicks in a capture to predict. Give it as the episode.")
    is_video = require_render_output(output)
    placed = arms(robot, base) if robot else None
    loaded = pliant.load_splats(subject) if is_splat_file(subject) else pliant.load(subject, device=device)
    if is_video and capture is not None:
        require_outside(Path(capture), output)
    video: pliant.Capture | str | None = capture
    if capture is not None and is_video_file(capture):
        video = ClickedVideo(Path(capture), Clicks()).capture
    start = None
    if recordings := one_recording(episode, object, hand, stated, scale):
        if is_video:
            recordings.require_new(output, subject)
        if capture is None and isinstance(opened := recordings.opened[0], pliant.Capture):
            # A misspelt name should not wait for the tracking.
            cameras_named(opened.label, opened.cameras, names)
            video = opened
        # With splats nothing is tracked, since `render` refuses the episode.
        (start,) = recordings.for_twin(loaded) if isinstance(loaded, pliant.Twin) else recordings.opened
        if isinstance(start, pliant.Recording) and start.episode is not (whole := whole_episode(start)):
            start = whole
        elif capture is None and isinstance(start, pliant.Film):
            video = None
    with fraction_progress("drawing") as progress:
        pliant.render(
            loaded,
            output,
            start,
            capture=video,
            cameras=names,
            beside=beside,
            background=colour,
            robot=placed,
            observe=observe,
            device=device,
            progress=progress,
        )
    show_rows([("Saved", output)])

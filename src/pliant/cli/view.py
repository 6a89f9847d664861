"""`pliant view`. The function's signature and docstring are the command line."""

import sys
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

import pliant
from pliant._util.atomic import require_writable
from pliant.cli.inputs import one_recording
from pliant.cli.option_checks import require_effective
from pliant.cli.options import UNSTATED, Prompts, RobotPath, Stated
from pliant.cli.output import show
from pliant.cli.policies import SLOW_DEMONSTRATORS, OtherTwin, chosen_policy, is_task
from pliant.errors import InputError

_NEEDS = {"--object": ("EPISODE",), "--hand": ("EPISODE",)}


def view(
    subject: Annotated[Positional[str], arg(metavar="TWIN_OR_TASK")],
    episode: Annotated[Positional[str | None], arg(metavar="EPISODE")] = None,
    output: Annotated[str, arg(aliases=["-o"], metavar="DIR")] = ".",
    host: str = "127.0.0.1",
    port: int = 8080,
    twin: OtherTwin = None,
    robot: RobotPath = None,
    object: Prompts = [],  # noqa: B006
    hand: Prompts = [],  # noqa: B006
    device: str = "auto",
    stated: Stated = UNSTATED,
) -> None:
    """Show a twin in the browser, to drag and to play back, or a task with its robot to drive.

    Args:
        subject: A .twin file, or a task as for `score`.
        episode: An episode or a capture to start from and to play back. By default the twin at rest.
        output: The folder in which drags are saved as episodes, and twins with a changed material.
        host: The address to listen on. Anyone who can reach it can drag the twin and save episodes.
        port: The port to listen on. If it is taken, the next free one is used.
        twin: For a task, a .twin file in place of its own.
        robot: For a task, a URDF or an MJCF in place of its robot's.
        object: For a capture with no masks, a click on the object or a box, as for `track`.
        hand: The same for a hand.
        device: cpu, cuda, cuda:N, or auto for a GPU where it has proved right and faster.
    """
    options = {"EPISODE": episode, "--object": object, "--hand": hand, "--output": output}
    require_effective(options, _NEEDS, {})
    if is_task(subject):
        if episode or output != "." or device not in ("auto", "cpu"):
            raise InputError("A task has its own starts, and runs on the CPU. `pliant collect` saves them.")
        return _drive(subject, twin, robot, host, port)
    if robot or twin:
        raise InputError("--robot and --twin are for a task. Give one as the first argument.")
    if output != ".":
        require_writable(Path(output, "drag-000.npz"))
    opened = one_recording(episode, object, hand, stated)

    from pliant.cli.goals import load_start
    from pliant.viewer import Viewer

    loaded = pliant.load(subject, device=device)
    with Viewer(loaded, load_start(loaded, opened)[0], host=host, port=port, folder=output) as viewer:
        show(f"Open {viewer.url}, and stop with Ctrl-C.")
        sys.stdout.flush()
        viewer.run()
    return None


def _drive(path: str, twin: str | None, robot: str | None, host: str, port: int) -> None:
    from pliant.tasks import load_task
    from pliant.tasks.policies import run_forever

    task = load_task(path, twin=twin, robot=robot)
    with chosen_policy("viewer", task, None, host, port) as policy:
        run_forever(task, policy, SLOW_DEMONSTRATORS["viewer"])

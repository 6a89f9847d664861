"""`pliant demo`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

import pliant
from pliant._util.atomic import require_writable
from pliant.cli.demo_scenes import record
from pliant.cli.output import show, show_errors, show_rows

EPISODES, SECONDS, FIT_MINUTES = 2, 2.5, 2 / 3


def demo(
    output: Annotated[str, arg(aliases=["-o"], metavar="DIR")] = "pliant-demo",
    object: Literal["rope", "cloth", "solid"] = "cloth",
    episodes: int = EPISODES,
    seconds: float = SECONDS,
    steps: int | None = None,
) -> None:
    """Film a generated object, track it, fit a twin with splats, and predict the video of a new action.

    Args:
        output: The folder for the captures, the twin, the videos and the report.
        object: The kind of object.
        episodes: The number of episodes to fit on. One more is generated for the test.
        seconds: The duration of each episode.
        steps: The number of optimiser steps of the fit, which otherwise takes 40 seconds.
    """
    from pliant._util.arguments import require_whole

    require_whole("episodes", episodes, 1)
    if steps is not None:
        require_whole("steps", steps, 1)
    folder = Path(output)
    require_writable(report := folder / "report.html")

    from pliant.cli.progress import fit_progress
    from pliant.report import write_report
    from pliant.report.demo_videos import write_demo_videos
    from pliant.synthetic import Specimen

    show(
        f"Filming a {object} in MuJoCo, and tracking it. The first run also compiles the kernels.", sys.stderr
    )
    scene, notify = folder / f"{object}-{seconds:g}s", partial(show, stream=sys.stderr)
    *training, test = record(scene, Specimen(object), seconds, episodes + 1, notify)
    with fit_progress() as progress:
        twin = pliant.fit(
            training, model="springs", minutes=None if steps else FIT_MINUTES, steps=steps, progress=progress
        )
    twin.save(folder / f"{object}.twin")
    show_rows(twin.describe())
    show("Drawing.", sys.stderr)
    with ThreadPoolExecutor(1) as other_core:
        scoring = other_core.submit(twin.evaluate, test)
        exhibits, evaluation = write_demo_videos(folder, twin, training[0], test), scoring.result()
    show("")
    show_errors(evaluation)
    write_report(
        report,
        evaluation,
        title=f"A {object}, from video to video",
        material=twin.describe(),
        exhibits=exhibits,
        log=twin.log,
    )
    show("")
    show(f"Open {report} in a browser.")

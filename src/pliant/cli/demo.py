"""`pliant demo`."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import arg

import pliant
from pliant._util.atomic import require_writable
from pliant.cli.output import show, show_errors, show_rows

_IMAGE_SIZE = (640, 480)


def demo(
    output: Annotated[str, arg(aliases=["-o"], metavar="DIR")] = "pliant-demo",
    object: Literal["rope", "cloth", "solid"] = "cloth",
    episodes: int = 1,
    seconds: float = 2.5,
    steps: int | None = None,
) -> None:
    """Film a generated object with one colour camera, make its twin, and predict the video of a new action.

    Args:
        output: The folder for the captures, the twin, the videos and the report.
        object: The kind of object.
        episodes: The number of episodes to fit on. One more is generated for the test.
        seconds: The duration of each episode.
        steps: The number of optimiser steps of the fit, which otherwise takes 30 seconds for each episode.
    """
    from pliant._util.arguments import require_whole

    require_whole("episodes", episodes, 1)
    if steps is not None:
        require_whole("steps", steps, 1)
    folder = Path(output)
    require_writable(report := folder / "report.html")

    from pliant.cli.progress import fit_progress, fraction_progress
    from pliant.report import write_report
    from pliant.report.demo_videos import write_demo_videos
    from pliant.synthetic import Specimen, synthesise
    from pliant.twin.inputs import tracking_for

    show(f"Filming a {object} in MuJoCo.", sys.stderr)
    scene = folder / f"{object}-{seconds:g}s-color"
    truths = synthesise(
        scene,
        Specimen(object),
        episodes=episodes + 1,
        seconds=seconds,
        cameras=1,
        size=_IMAGE_SIZE,
        depth=False,
    )

    def tracked(name: str, **options: Any) -> pliant.Recording:
        show(f"Tracking {name}. The first run also compiles the kernels.", sys.stderr)
        with fraction_progress("tracking") as progress:
            return pliant.Recording(scene / "captures" / name, **options, progress=progress)

    training = [tracked(truth.name) for truth in truths[:-1]]
    with fit_progress() as progress:
        twin = pliant.fit(training, steps=steps, progress=progress)
    test = tracked(truths[-1].name, **tracking_for(twin.model))
    twin.save(folder / f"{object}.twin")
    show_rows(twin.describe())
    show("Drawing.", sys.stderr)
    exhibits, evaluation = write_demo_videos(folder, twin, training[0], test), twin.evaluate(test)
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

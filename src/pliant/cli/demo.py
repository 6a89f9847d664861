"""`pliant demo`."""

import sys
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from pliant.cli import commands
from pliant.cli.output import show
from pliant.data.atomic import require_writable
from pliant.errors import InputError

_TRAINING_EPISODES, _TEST_EPISODES = 8, 2


def demo(
    output: Annotated[str, arg(aliases=["-o"], metavar="DIR")] = "pliant-demo", steps: int = 400
) -> None:
    """Generate a swinging cable, fit a twin to it, and score the twin on new swings.

    Args:
        output: The folder for the episodes, the twin and the report.
        steps: Of the fit.
    """
    if steps < 1:
        raise InputError(f"`steps` is {steps}. Give a whole number of at least 1.")
    folder = Path(output)
    twin, report = str(folder / "cable.twin"), str(folder / "report.html")
    require_writable(report)

    from pliant.synthetic import CABLE_BENDING_STIFFNESS, generate_cable

    show("Swinging a cable in MuJoCo.", sys.stderr)
    paths = []
    for index, episode in enumerate(generate_cable(episodes=_TRAINING_EPISODES + _TEST_EPISODES)):
        paths.append(
            str(folder / ("train" if index < _TRAINING_EPISODES else "test") / f"{episode.name}.npz")
        )
        episode.save(paths[-1])
    commands.fit(paths[:_TRAINING_EPISODES], twin, steps=steps)
    show(f"The generated cable's true EI is {CABLE_BENDING_STIFFNESS:g} N m^2.")
    show("")
    commands.evaluate(twin, paths[_TRAINING_EPISODES:], report=report)
    show("")
    show(f"Open {report} in a browser.")

"""`pliant eval`. The function's signature and docstring are the command line."""

import json as json_format
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

import pliant
from pliant.cli.inputs import Recordings
from pliant.cli.options import NO_SCALE, UNSTATED, Inputs, Observe, Prompts, Scale, Stated, TwinPath
from pliant.cli.output import show_errors


def evaluate(
    twin: TwinPath,
    inputs: Inputs,
    observe: Observe = None,
    json: bool = False,
    report: Annotated[str | None, arg(metavar="OUT.html")] = None,
    object: Prompts = [],  # noqa: B006
    hand: Prompts = [],  # noqa: B006
    device: str = "auto",
    stated: Stated = UNSTATED,
    scale: Scale = NO_SCALE,
) -> None:
    """Score a twin's predictions against recordings, beside the still and carried baselines.

    On captures, the predicted video is scored too.

    Args:
        twin: A fitted twin.
        inputs: Episodes or captures, or folders of them.
        observe: The number of initial frames that the twin sees. By default two, or 10 ms if that is more.
        json: Print one JSON object in place of the table.
        report: Also write an HTML page with the errors, their growth over time and an animation.
        object: A click on the object, or a box around it, as for `track`. For one capture that has no masks.
        hand: A click on a hand, or a box around it, as for `track`.
        device: cpu, cuda, cuda:N, or auto, which uses a GPU for the work that it does correctly and faster.
    """
    recordings = Recordings(inputs, object, hand, stated, scale)
    if report is not None:
        recordings.require_new(report, twin)
    loaded = pliant.load(twin, device=device)
    evaluation = loaded.evaluate(recordings.for_twin(loaded), observe=observe)
    if report is not None:
        from pliant.report import write_report

        facts, edges = loaded.describe(), loaded.point_edges(evaluation.episodes)
        write_report(report, evaluation, title=Path(twin).name, material=facts, edges=edges, log=loaded.log)
    if json:
        print(json_format.dumps(evaluation.as_dict()))
    else:
        show_errors(evaluation)

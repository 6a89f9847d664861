"""`pliant predict`. The function's signature and docstring are the command line."""

from typing import Annotated

from tyro.conf import arg

import pliant
from pliant.cli.inputs import Recordings
from pliant.cli.options import NO_SCALE, UNSTATED, Inputs, Observe, Prompts, Scale, Stated, TwinPath
from pliant.cli.output import show
from pliant.cli.paths import episode_paths


def predict(
    twin: TwinPath,
    inputs: Inputs,
    output: Annotated[str, arg(aliases=["-o"], metavar="DIR")],
    observe: Observe = None,
    object: Prompts = [],  # noqa: B006
    hand: Prompts = [],  # noqa: B006
    device: str = "auto",
    stated: Stated = UNSTATED,
    scale: Scale = NO_SCALE,
) -> None:
    """Predict each episode from its first frames and its actions.

    Args:
        twin: A fitted twin.
        inputs: Episodes or captures, or folders of them.
        output: The folder to write in. Each prediction is an episode with the name of its input.
        observe: The number of initial frames that the twin sees. By default two, or 10 ms if that is more.
        object: A click on the object, or a box around it, as for `track`. For one capture that has no masks.
        hand: A click on a hand, or a box around it, as for `track`.
        device: cpu, cuda, cuda:N, or auto, which uses a GPU for the work that it does correctly and faster.
    """
    recordings = Recordings(inputs, object, hand, stated, scale)
    paths = episode_paths(output, recordings.opened)
    for path in paths:
        recordings.require_new(path, twin)
    loaded = pliant.load(twin, device=device)
    # All are predicted before any is written, so that bad input leaves nothing behind.
    predictions = [loaded.predict(episode, observe=observe) for episode in recordings.starts_for(loaded)]
    for path, prediction in zip(paths, predictions, strict=True):
        prediction.save(path)
    for path in paths:
        show(path)

"""`check`, `fit`, `predict` and `eval`. Their signatures and docstrings are the command line."""

import json as json_format
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import Positional, arg

import pliant
from pliant.cli.output import show, show_errors, show_message, show_rows
from pliant.cli.video import require_outside
from pliant.data.atomic import require_writable
from pliant.errors import InputError

if TYPE_CHECKING:
    from pliant.data.episode import Episode

Inputs = Annotated[Positional[list[str]], arg(metavar="INPUT...")]
TwinPath = Annotated[Positional[str], arg(metavar="TWIN")]
Observe = Annotated[int, arg(metavar="K")]


def check(
    path: Annotated[Positional[str], arg(metavar="PATH")],
    preview: Annotated[str | None, arg(metavar="OUT.mp4")] = None,
) -> None:
    """Say what a file or a folder holds, and what looks wrong with it.

    Args:
        path: An episode, a folder of episodes, a twin or a capture.
        preview: For a capture, also write its video with the grippers drawn over it.
    """
    capture = None if preview is None else pliant.load_capture(path)
    if capture:
        require_outside(capture.path, preview)
    inspection = pliant.check(path)
    if capture and preview:
        from pliant.perception.overlay import write_overlay

        write_overlay(preview, capture)
    show_rows(inspection.facts)
    for kind, messages in (("warning", inspection.warnings), ("note", inspection.notes)):
        for message in messages:
            show(f"{kind}: {message}")


def fit(
    inputs: Inputs,
    output: Annotated[str, arg(aliases=["-o"], metavar="OUT.twin")],
    model: Annotated[str, arg(metavar="NAME")] = "residual",
    minutes: float = 10.0,
    steps: int | None = None,
    seed: int = 0,
    structure: Literal["rope", "cloth", "solid"] | None = None,
    max_nodes: int = 400,
    detached: bool = False,
    leave_out: tuple[Literal["window", "gate"], ...] = (),
    resume: bool = False,
) -> None:
    """Fit a twin to recordings of one object. Ctrl-C saves the best twin so far.

    Args:
        inputs: Episodes, or folders of them.
        output: The twin to write.
        model: The kind of twin: residual (springs and a learned correction) or springs (faster).
        minutes: Wall time for the fit, which stops early once it has converged.
        steps: Replaces --minutes, for a fit that repeats bit for bit.
        seed: Of the validation split and of all that is random.
        structure: What the object is, if the recording's own shape misleads.
        max_nodes: A cloud of more points, with no edges or faces, is coarsened to this many nodes.
        detached: Train the network as its paper does, with no gradients through the physics.
        leave_out: Parts of the network, to see what they are worth.
        resume: Go on with the fit that the same command left unfinished.
    """
    episodes = pliant.load_episodes(inputs)
    _require_new(output, episodes)
    if Path(output).suffix.lower() == ".npz":
        raise InputError(f"{output}: ends in .npz, so it would be taken for an episode. End it in .twin.")
    checkpoint = Path(f"{output}.resume")

    from pliant.cli.progress import fit_progress

    try:
        with fit_progress() as progress:
            twin = pliant.fit(
                episodes,
                model=model,
                minutes=minutes,
                steps=steps,
                seed=seed,
                structure=structure,
                max_nodes=max_nodes,
                detached=detached,
                leave_out=leave_out,
                checkpoint=checkpoint,
                resume=resume,
                progress=progress,
            )
    except pliant.FitInterrupted as interruption:
        interruption.twin.save(output)
        show_rows(interruption.twin.describe())
        show_message("interrupted", f"saved the best twin so far to {output}. Add --resume to go on.")
        raise
    twin.save(output)
    checkpoint.unlink(missing_ok=True)
    show_rows([("Saved", output), *twin.describe()])


def predict(
    twin: TwinPath,
    inputs: Inputs,
    output: Annotated[str, arg(aliases=["-o"], metavar="DIR")],
    observe: Observe = 2,
) -> None:
    """Predict each episode from its first frames and its actions.

    Args:
        twin: A fitted twin.
        inputs: Episodes, or folders of them.
        output: The folder that gets an episode of the same name for each.
        observe: How many frames the twin is shown.
    """
    if not output:
        raise InputError("The output folder's name is empty. Give the folder to write in.")
    episodes = pliant.load_episodes(inputs)
    targets: dict[str, Episode] = {}
    for episode in episodes:
        # Some file systems ignore case.
        if (other := targets.setdefault(episode.name.casefold(), episode)) is not episode:
            raise InputError(
                f"{episode.label}: has the same name as {other.label}, so one prediction would replace the "
                "other. Predict them into different folders."
            )
    paths = [str(Path(output, f"{episode.name}.npz")) for episode in episodes]
    for path in paths:
        _require_new(path, episodes, twin)
    loaded = pliant.load(twin)
    # All are predicted before any is written, so that bad input leaves nothing behind.
    predictions = [loaded.predict(episode, observe=observe) for episode in episodes]
    for path, prediction in zip(paths, predictions, strict=True):
        prediction.save(path)
    for path in paths:
        show(path)


def evaluate(
    twin: TwinPath,
    inputs: Inputs,
    observe: Observe = 2,
    json: bool = False,
    report: Annotated[str | None, arg(metavar="OUT.html")] = None,
) -> None:
    """Score a twin on recordings, beside the still and carried baselines.

    Args:
        twin: A fitted twin.
        inputs: Episodes, or folders of them.
        observe: How many frames the twin is shown.
        json: Print one JSON object in place of the table.
        report: Also write a page with the error against horizon, and an animation.
    """
    episodes = pliant.load_episodes(inputs)
    if report is not None:
        _require_new(report, episodes, twin)
    loaded = pliant.load(twin)
    evaluation = loaded.evaluate(episodes, observe=observe)
    if report is not None:
        from pliant.report import write_report

        facts, edges = loaded.describe(), loaded.model.point_edges()
        write_report(report, evaluation, title=Path(twin).name, material=facts, edges=edges)
    if json:
        print(json_format.dumps(evaluation.as_dict()))
    else:
        show_errors(evaluation)


def _require_new(output: str, episodes: Iterable["Episode"], *others: str) -> None:
    """Refuse an output that cannot be written, or that would replace an input."""
    require_writable(output)
    if Path(output).exists():
        for source in (*(episode.source for episode in episodes), *others):
            if source and Path(source).exists() and Path(output).samefile(source):
                raise InputError(
                    f"{output}: is one of the inputs, and would be replaced. Choose another path."
                )

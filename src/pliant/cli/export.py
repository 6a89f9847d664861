"""`pliant export`. The function's signature and docstring are the command line."""

from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

import pliant
from pliant.cli.inputs import Recordings, one_recording, whole_episode
from pliant.cli.options import UNSTATED, Observe, Stated, TwinPath
from pliant.cli.output import show_rows
from pliant.cli.paths import require_new
from pliant.errors import InputError


def export(
    twin: TwinPath,
    inputs: Annotated[Positional[tuple[str, ...]], arg(metavar="INPUT...")] = (),
    *,
    output: Annotated[str, arg(aliases=["-o"], metavar="OUT")],
    observe: Observe = None,
    mass: float | None = None,
    stated: Stated = UNSTATED,
) -> None:
    """Export a twin as a MuJoCo model, or its predicted motion as USD, glTF or splats.

    Args:
        twin: A fitted twin.
        inputs: The episode or capture to predict. A MuJoCo model takes several: it gets the scene of the
            first, and is replayed on all, or with none, on a short test motion.
        output: A MuJoCo model (.xml), an animation (.usd, .usda, .usdc, .glb or .gltf), or a new folder that
            gets a .ply of splats for each frame.
        observe: The number of initial frames that the twin sees. By default two, or 10 ms if that is more.
        mass: The object's mass in kilograms, for a MuJoCo model of a twin that was fitted without one.
    """
    from pliant import export as formats
    from pliant.cli.progress import fraction_progress
    from pliant.export.gltf import GLTF_SUFFIXES
    from pliant.export.usd import USD_SUFFIXES
    from pliant.twin.inputs import tracking_for

    suffix = Path(output).suffix.lower()
    recordings = Recordings(inputs, [], [], stated) if inputs else one_recording(None, [], [], stated)
    writers = dict.fromkeys(USD_SUFFIXES, formats.write_usd) | dict.fromkeys(
        GLTF_SUFFIXES, formats.write_gltf
    )
    if suffix not in ("", ".xml", *writers) or not output:
        raise InputError(
            f"The output is {output!r}. End it in .xml, {', '.join(writers)}, or give a folder for splats."
        )
    if suffix != ".xml" and (mass is not None or (recordings and len(recordings.opened) > 1)):
        raise InputError(
            "An animation is of one episode, and has no --mass. Those are for a MuJoCo model (.xml)."
        )
    if recordings and suffix:
        recordings.require_new(output)
    require_new(output, twin)
    loaded, name = pliant.load(twin), Path(twin).stem
    if suffix == ".xml":
        episodes = (
            list(map(whole_episode, recordings.tracked(**tracking_for(loaded.model)))) if recordings else []
        )
        with fraction_progress("replaying") as progress:
            report = formats.write_mujoco(
                output, loaded, episodes, observe=observe, mass=mass, name=name, progress=progress
            )
        show_rows([("Saved", output), *report.describe()])
        return
    episode = recordings.starts_for(loaded)[0] if recordings else None
    if suffix:
        frames = writers[suffix](output, loaded, episode, observe=observe, name=name)
    else:
        frames = formats.write_splats(output, loaded, episode, observe=observe)
    show_rows([("Saved", output), ("Frames", f"{frames:,}")])

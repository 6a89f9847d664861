"""`pliant fit`. The function's signature and docstring are the command line."""

import glob
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

import pliant
from pliant.cli.constants import Assignments, Ranges, parsed_bounds, parsed_values
from pliant.cli.inputs import Recordings
from pliant.cli.options import NO_SCALE, UNSTATED, Inputs, Prompts, Scale, Stated
from pliant.cli.output import show_message, show_rows
from pliant.cli.paths import require_twin_output
from pliant.cli.workers import as_worker
from pliant.errors import InputError


def fit(
    inputs: Inputs,
    output: Annotated[str, arg(aliases=["-o"], metavar="OUT.twin")],
    model: Annotated[str | None, arg(metavar="NAME")] = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    mass: Annotated[float | None, arg(metavar="KG")] = None,
    fix: Assignments = [],  # noqa: B006
    bound: Ranges = [],  # noqa: B006
    start: Annotated[str | None, arg(metavar="OLD.twin")] = None,
    structure: Literal["rope", "cloth", "solid"] | None = None,
    max_nodes: int | None = None,
    shape: Annotated[str | None, arg(metavar="FILE")] = None,
    self_contact: Literal["auto", "on", "off"] = "auto",
    detached: bool = False,
    leave_out: tuple[Literal["window", "gate", "consistency", "coarse"], ...] = (),
    resume: bool = False,
    object: Prompts = [],  # noqa: B006
    hand: Prompts = [],  # noqa: B006
    no_splats: bool = False,
    use: tuple[Literal["depth", "tracks"], ...] = (),
    scene: Annotated[str | None, arg(metavar="SCENE.toml")] = None,
    device: str = "auto",
    stated: Stated = UNSTATED,
    scale: Scale = NO_SCALE,
) -> None:
    """Fit a twin to recordings of an object. Ctrl-C saves the best twin so far.

    Under torchrun the workers fit it together, and after a restart they go on where they were.

    Args:
        inputs: Episodes or captures, folders of them, or video files.
        output: The twin to write.
        model: The kind of twin: residual (physics and a learned correction; the default), springs (faster),
            particle-grid (learned alone, for a category of objects), splat-graph (learned from colour video),
            softbody (FEM, bones and actuators), continuum (a soft arm, with no scene), or auto to try those
            that suit and keep the best.
        minutes: Wall time for the fit, by default 10, or half a minute for each clip in colour alone. It
            stops early once it has converged.
        steps: In place of --minutes, for a fit that on the CPU repeats bit for bit.
        seed: Seeds the validation split and every other random choice.
        mass: The object's mass, for episodes that do not give it. Without one, the material is per kilogram.
        fix: Constants that you know, in SI units, such as bend=2e-3 friction=0.4. A stiffness needs the mass.
        bound: Their ranges, such as drag=0:0.5 or stretch=100: for a lower bound alone.
        start: A twin to continue with these recordings. It is left as it is.
        structure: What the object is, if the recording's own shape misleads.
        max_nodes: A cloud of more points, with no edges or faces, is coarsened to this many nodes.
            By default 400, or 150 for a shape that is completed from video or given. It also limits the nodes
            that a rope or a cloth gets between few markers.
        shape: A mesh or a point cloud of the object in metres, to use in place of the recording's own shape.
        self_contact: Whether the object touches itself. With auto it does on a table and among obstacles.
        detached: Train the network as its paper does, with no gradients through the physics.
        leave_out: Parts of the model to ablate.
        resume: Go on with the fit that the same command left unfinished.
        object: For a lone capture with no masks, a click on the object or a box, as for `track`.
        hand: A click on each hand.
        no_splats: Do not give the twin Gaussians from the first capture.
        use: What splat-graph may use besides the colour images.
        scene: The bodies, bones and actuators to fit with softbody, which is then the default, or with
            residual.
        device: cpu, cuda, cuda:N, or auto for a GPU where it has proved right and faster.
    """
    from pliant.cli.progress import fit_progress

    with as_worker() as group:
        from pliant.fitting.fit import chosen_recipe
        from pliant.geometry.shape import GivenShape
        from pliant.kernels.devices import device_named

        # Refused before any tracking.
        device_named(device)
        if shape is not None:
            GivenShape.read(shape)
        recordings = Recordings(inputs, object, hand, stated, scale)
        if group.leads:
            recordings.require_new(output)
        group.require_alike("inputs", [each.name for each in recordings.opened])
        group.of_leader(lambda: require_twin_output(output, source=Path(start) if start else None))
        earlier = None if start is None else pliant.load(start, device="cpu")
        fixed, bounds = parsed_values("--fix", fix), parsed_bounds("--bound", bound)
        checkpoint = Path(f"{output}.resume")
        if resume:
            group.of_leader(lambda: _require_unfinished(Path(output), checkpoint))
        recipe = chosen_recipe(model, recordings.opened, has_scene=scene is not None, start=earlier)
        on_video = recipe is not None and recipe.model.supports.video_start
        episodes = (
            recordings.filmed(depth=bool(use))
            if on_video
            else recordings.tracked(group, structure=structure, points=max_nodes)
        )

        try:
            with fit_progress() as progress:
                twin = pliant.fit(
                    episodes,
                    model=model,
                    minutes=minutes,
                    steps=steps,
                    seed=seed,
                    mass=mass,
                    fix=fixed,
                    bounds=bounds,
                    start=earlier,
                    structure=structure,
                    max_nodes=max_nodes,
                    shape=shape,
                    self_contact={"auto": None, "on": True, "off": False}[self_contact],
                    detached=detached,
                    leave_out=leave_out,
                    checkpoint=checkpoint,
                    resume=resume,
                    progress=progress,
                    splats=not no_splats,
                    use=use,
                    scene=scene,
                    device=device,
                )
        except pliant.FitInterrupted as interruption:
            if group.leads:
                interruption.twin.save(output)
            show_rows(interruption.twin.describe())
            show_message("interrupted", f"saved the best twin so far to {output}. Add --resume to go on.")
            raise
        except pliant.FitFailed as failure:
            kept = group.of_leader(partial(_keep_failed, failure.twin, Path(output), checkpoint))
            show_rows(failure.twin.describe())
            raise pliant.FitFailed(
                f"{failure} The twin is kept for inspection as {kept}.", failure.twin
            ) from None
        if group.leads:
            twin.save(output)
            checkpoint.unlink(missing_ok=True)
        show_rows([("Saved", output), *twin.describe()])


def _require_unfinished(output: Path, checkpoint: Path) -> None:
    # With --model auto, each model has a checkpoint of its own.
    if output.exists() and not any(checkpoint.parent.glob(f"{glob.escape(checkpoint.name)}*")):
        raise InputError(
            f"{output}: has no unfinished fit to resume ({checkpoint.name} does not exist), so it is left as "
            "it is. To fit anew, choose another output, or leave out --resume to replace it."
        )


def _keep_failed(twin: "pliant.Twin", output: Path, checkpoint: Path) -> Path:
    """Save it, but not over an earlier twin, which may be a good one."""
    path = output.with_name(f"{output.stem}.failed{output.suffix}") if output.exists() else output
    twin.save(path)
    checkpoint.unlink(missing_ok=True)
    return path

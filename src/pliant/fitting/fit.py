"""`fit`: from recordings to a twin. It goes through these steps, each in a file of its own:

1. `recipes/`: the model's recipe is chosen.
2. `dataset.py`: the recipe loads its data. Captures are tracked or reconstructed, and episodes are repaired.
3. `fit_model.py`: the recipe builds a problem (`objective.py`), and `trainer.py` solves it.
   For `--model auto`, `auto.py` does this for several recipes.
4. `verdict.py`: a twin that loses to a trivial baseline is a failure.
"""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from pliant._util.arguments import checked_mass, checked_minutes, require_whole
from pliant._util.atomic import require_writable
from pliant.data.capture.reader import Capture
from pliant.data.episode import Episode
from pliant.distributed import SINGLE_PROCESS, ProcessGroup, find_process_group
from pliant.errors import InputError, PliantWarning
from pliant.fitting.auto import fit_best
from pliant.fitting.budget import FitProgress
from pliant.fitting.dataset import Dataset, point_dataset
from pliant.fitting.fit_model import FitInterrupted, fit_model
from pliant.fitting.identification.unknowns import GivenConstants
from pliant.fitting.recipes import (
    AUTO,
    RECIPES,
    RESIDUAL_RECIPES,
    Recipe,
    recipe_named,
    require_fittable,
    require_known_settings,
)
from pliant.fitting.request import FitRequest
from pliant.fitting.verdict import require_success
from pliant.geometry.shape import GivenShape
from pliant.models import ModelSettings, device_for
from pliant.models.common.dataset_stats import mass_of
from pliant.solvers.projective.scene.builder import Scene
from pliant.solvers.projective.scene.scene_file import assembly_of
from pliant.tracking.recording import Film, Recording
from pliant.twin.animate import repainted
from pliant.twin.inputs import Input, Inputs, lacks_depth, listed
from pliant.twin.twin import Twin, load

_DEFAULT_MODEL = "residual"
_DEFAULT_MINUTES = 10.0
# For each clip in colour alone. Its tracking has already fitted the few constants that it shows.
_MINUTES_PER_CLIP = 0.5
# Rollouts in a training step, by which `device="auto"` judges whether a GPU pays.
_TYPICAL_BATCH = 16


def fit(
    episodes: Inputs,
    *,
    model: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    structure: str | None = None,
    max_nodes: int | None = None,
    shape: str | os.PathLike[str] | None = None,
    self_contact: bool | None = None,
    detached: bool = False,
    leave_out: Iterable[str] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: Callable[[FitProgress], None] | None = None,
    splats: bool = True,
    use: Iterable[str] = (),
    scene: Scene | str | os.PathLike[str] | None = None,
    device: str = "auto",
    distributed: bool = True,
    mass: float | None = None,
    fix: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    start: Twin | str | os.PathLike[str] | None = None,
) -> Twin:
    """Fit a twin to recordings of an object.

    Args:
        episodes: Episodes or captures. Some are held out at first, or the end of a single one, to
            measure the error. The last stages use them all.
            Captures are tracked, except for "splat-graph", which learns from their images.
        model: "residual", "springs", "particle-grid", "splat-graph", "softbody", "continuum", or "auto" for
            the best on validation. By default "residual", or with a `scene` "softbody". The backbone of
            "residual" is "softbody" with a `scene`, "continuum" for episodes with `controls`, and else
            "springs".
        minutes: Wall time for all stages together, by default 10, or half a minute for each clip in colour
            alone. A fit that has converged stops early.
        steps: In place of `minutes`. On the same CPU and versions, a fit then repeats bit for bit.
        seed: Seeds the validation split and every other random choice.
        structure: "rope", "cloth" or "solid"; None finds out from the recording.
        max_nodes: A cloud of more points, with no `edges` or `faces`, is coarsened to this many nodes.
            None gives 400, or 150 to a shape that is completed from scans or given. It also limits the nodes
            that a rope or a cloth gets between few markers.
        shape: A mesh or a point cloud of the object, in metres and in any pose. A closed surface is a solid,
            and an open one a cloth. It is remeshed, registered to the recordings, and stored in the twin.
        self_contact: Whether the object touches itself; None for where there is a table or an obstacle.
        detached: Train the network as its paper does, with no gradients through the physics.
        leave_out: Parts to ablate: "window" or "gate" of `residual`, and "consistency" or "coarse" of
            `splat-graph`.
        checkpoint: A file in which to keep the fit's state as it runs. It is left for the caller to remove.
        resume: Go on from `checkpoint`, with what was left of the budget.
        progress: Called after every step.
        splats: Whether the twin gets Gaussians from the first capture, if there is one.
        use: What `splat-graph` may use besides colour: "depth" and "tracks".
        scene: For "softbody" or "residual": a `pliant.softbody.Scene`, or the path of one in TOML.
        device: Where the fit and its twin run, as in `Twin.to`.
        distributed: Under torchrun, all workers make this same call, fit one twin together and get it. Only
            the first calls `progress` and has the `checkpoint`, from which a restart goes on by itself. With
            False, each fits on its own.
        mass: The object's mass in kilograms, for episodes that do not give it. Without it, `springs` and
            `residual` find it from measured wrenches, if the episodes have any.
        fix: Constants that are known, by their `Quantity.key` and in SI units. A stiffness needs the mass.
        bounds: The lowest and the highest value of others.
        start: A twin, or its file, to continue with these recordings. It keeps its mesh, and what its fit
            found is the prior of the constants. It is not changed.

    Raises:
        InputError: The episodes or the settings cannot be used. Faults that can be repaired are, with a
            `RepairWarning`.
        FitFailed: The twin, which it holds, loses to a trivial baseline on validation.
        FitInterrupted: On Ctrl-C after the first step, with the best twin so far.
    """
    group = find_process_group() if distributed else SINGLE_PROCESS
    with group.together():
        settings = ModelSettings(
            structure=structure,
            max_nodes=None if max_nodes is None else _checked_max_nodes(max_nodes),
            shape=None if shape is None else GivenShape.read(shape),
            self_contact=None if self_contact is None else bool(self_contact),
            detached=bool(detached),
            leave_out=(leave_out,) if isinstance(leave_out, str) else tuple(leave_out),
            use=(use,) if isinstance(use, str) else tuple(use),
            scene=None if scene is None else assembly_of(scene),
        )
        if resume and checkpoint is None:
            raise InputError("`resume` needs the `checkpoint` to resume from.")
        if checkpoint is not None and group.leads:
            require_writable(checkpoint)
        inputs = listed(episodes)
        earlier = start if start is None or isinstance(start, Twin) else load(start, device="cpu")
        if earlier:
            _require_no_new_object(settings, earlier, mass)
        recipe = chosen_recipe(model, inputs, has_scene=settings.scene is not None, start=earlier)
        if recipe:
            require_known_settings(recipe, settings)
        elif settings.use:
            raise InputError(
                f"`use` is a setting of `splat-graph`, which `{AUTO}` tries only for colour alone."
            )
        request = FitRequest(
            minutes=checked_minutes(minutes, steps, seed, _default_minutes(inputs, recipe, group)),
            steps=steps,
            seed=seed,
            settings=settings,
            checkpoint=checkpoint,
            resume=resume,
            progress=progress,
            group=group,
            device=device_for((recipe or RECIPES[_DEFAULT_MODEL]).model, device, batch=_TYPICAL_BATCH),
            splats=splats,
            mass=None if mass is None else checked_mass(mass),
            given=GivenConstants({} if fix is None else fix, {} if bounds is None else bounds),
            start=earlier,
        )
        name = recipe.name if recipe else AUTO
        group.require_alike("settings", (request.as_json(name), checkpoint is None, splats))
        group.require_alike("inputs", [isinstance(source, Episode | Recording) for source in inputs])

        if recipe:
            dataset = recipe.load(inputs, request, partial(require_fittable, recipe))
        else:
            dataset = point_dataset(inputs, request, lambda episode: None, needs_support=True)
        try:
            twin = fit_model(recipe, dataset, request) if recipe else fit_best(dataset, request)
        except FitInterrupted as interruption:
            _add_appearance(interruption.twin, dataset)
            raise
        _add_appearance(twin, dataset)
        if twin.appearance and dataset.appearance:
            twin.appearance = group.of_leader(
                lambda: repainted(twin, dataset.film) if dataset.film else None, patient=True
            )
        twin.appearance = twin.appearance or (earlier.appearance if earlier and splats else None)
    # Every worker has the same twin, so each comes to this verdict by itself.
    return require_success(twin)


def _default_minutes(inputs: Sequence[Input], recipe: Recipe | None, group: ProcessGroup) -> float:
    # A capture that another worker tracked is only an episode here.
    clips = sum(group.gather(sum(map(lacks_depth, inputs))))
    if clips < len(inputs) or (recipe and recipe.model.supports.video_start):
        return _DEFAULT_MINUTES
    return min(_DEFAULT_MINUTES, _MINUTES_PER_CLIP * len(inputs))


def _checked_max_nodes(max_nodes: int) -> int:
    require_whole("max_nodes", max_nodes, 2)
    return int(max_nodes)


def _require_no_new_object(settings: ModelSettings, start: Twin, mass: float | None) -> None:
    if given := [
        key
        for key, value in vars(settings).items()
        if value != getattr(ModelSettings(), key) and key != "use"
    ]:
        raise InputError(f"`{given[0]}` is decided by the twin to start from. Leave it out, or fit anew.")
    has_mass = start.model.supports.wrenches or any(
        each.key == "mass" for each in start.model.object.constants()
    )
    if mass is not None and not has_mass:
        raise InputError("`mass` is decided by the twin to start from. Leave it out, or fit anew.")
    if mass is not None and (own := mass_of(start.model)) and not math.isclose(own, mass, rel_tol=0.1):
        raise InputError(f"The twin to start from weighs {own:g} kg, and `mass` is {mass:g}. Leave it out.")


def chosen_recipe(
    model: str | None, inputs: Sequence[Input], *, has_scene: bool, start: Twin | None = None
) -> Recipe | None:
    """The recipe to fit with, or None if `auto` is to try several."""
    backbone = "softbody" if has_scene else "continuum" if any(map(_has_controls, inputs)) else "springs"
    if start:
        own, asked = start.model.name, str(start.settings.get("model"))
        # A backbone can get a network, and lose it.
        backbone = (start.model.object.physics or start.model).name
        choices = (backbone, "residual") if backbone in RESIDUAL_RECIPES else (own,)
        if model not in (None, *choices):
            raise InputError(f"The twin to start from is `{own}`, so `model` can be: {', '.join(choices)}.")
        model = model or (asked if asked in choices else own)
    elif has_scene and model in (None, AUTO):
        model = "softbody"
    elif model is None or (model == AUTO and backbone == "continuum"):
        model = _DEFAULT_MODEL
    elif model == AUTO and any(map(_suits_splat_graph, inputs)):
        model = "splat-graph"
    if model == "residual":
        return RESIDUAL_RECIPES[backbone]
    return None if model == AUTO else recipe_named(model)


def _has_controls(given: Input) -> bool:
    source = given.capture if isinstance(given, Film) else given
    return (
        "controls" in source.actions
        if isinstance(source, Capture)
        else getattr(source, "controls", None) is not None
    )


def _suits_splat_graph(given: Input) -> bool:
    """Whether it is colour alone, from several cameras that watch a robot."""
    capture: Any = given.capture if isinstance(given, Film) else given
    return lacks_depth(given) and len(capture.cameras) > 1 and "gripper_position" in capture.actions


def _add_appearance(twin: Twin, dataset: Dataset) -> None:
    """A twin is of use without Gaussians, so a failure here only warns."""
    try:
        if dataset.appearance:
            twin.add_looks(*dataset.appearance)
    except InputError as error:
        warnings.warn(f"The twin gets no splats. {error}", PliantWarning, stacklevel=3)

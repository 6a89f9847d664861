"""Builds the start, the goal and the limits from the flags of `pliant plan`."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from pliant import planning
from pliant._util.arguments import within
from pliant.cli.inputs import Recordings
from pliant.cli.options import numbers
from pliant.data.camera import cameras_named
from pliant.data.capture.reader import View
from pliant.data.episode import Episode
from pliant.data.repair import accept
from pliant.errors import InputError
from pliant.geometry.sampling import is_seen
from pliant.planning.limits import ANGULAR_SPEEDS, LINEAR_SPEEDS
from pliant.planning.start import repaired_start
from pliant.tracking.recording import Film
from pliant.twin.twin import Twin
from pliant.twin.video_start import initial_splats_for


def load_start(twin: Twin, recordings: Recordings | None) -> tuple[Episode | None, Film | None]:
    """The start as an episode, and its video if it is a capture."""
    if recordings is None:
        return None, None
    is_colour = twin.model.supports.video_start and recordings.lack_depth
    (given,) = (
        recordings.tracked()
        if twin.model.supports.video_start and not is_colour
        else recordings.for_twin(twin)
    )
    if isinstance(given, Episode):
        return given, None
    return (initial_splats_for(twin, given).episode if is_colour else given.episode), given


def limits(
    speed: float | None, turning: float | None, stretch: float | None, workspace: str | None
) -> list[planning.Cost]:
    """The limits that the flags ask for. The planner adds its defaults for the rest."""
    found: list[planning.Cost] = []
    if stretch is not None:
        found.append(planning.Stretch(within("--stretch", stretch, 0, 100)))
    if speed is not None or turning is not None:
        default = planning.Speed()
        linear = default.linear if speed is None else within("--speed", speed, *LINEAR_SPEEDS, "m/s")
        angular = (
            default.angular if turning is None else within("--turning", turning, *ANGULAR_SPEEDS, "rad/s")
        )
        found.append(planning.Speed(linear, angular))
    if workspace is not None:
        corners = numbers("workspace", workspace, count=6)
        found.append(planning.Workspace(corners[:3], corners[3:]))
    return found


def command_goal(text: str, places: Sequence[str], llm: str | None, endpoint: str | None) -> planning.Command:
    named = {}
    for each in places:
        name, _, position = each.rpartition("=")
        if not name.strip() or name.strip() in named:
            raise InputError(f"--place is {each!r}. Give NAME=X,Y,Z, and each name once.")
        named[name.strip()] = numbers("place", position)
    planning.Command(text, named)  # Refuses bad places before a model is loaded.
    model = (planning.Endpoint(endpoint, llm) if endpoint else planning.LocalModel(llm)) if llm else None
    return planning.Command(text, named, model)


def keypoint_goal(given: Sequence[str]) -> planning.Keypoints:
    rows = [numbers("keypoint", each, whole=1, count=4) for each in given]
    if len({row[0] for row in rows}) < len(rows):
        raise InputError("--keypoint names a point twice. Give each point one target.")
    return planning.Keypoints({int(row[0]): row[1:] for row in rows})


def recorded_goal(twin: Twin, recordings: Recordings, start: Episode | None) -> planning.Goal:
    """A goal from the last frame that shows at least half as many points as the best one.

    It is a `GoalPoints` if the points correspond to the start's, and otherwise a `GoalCloud`.
    """
    goal, _ = load_start(twin, recordings)
    assert goal is not None
    repair, _ = repaired_start(twin, goal)
    accept([repair])
    goal, model = repair.episode, twin.model
    counts = is_seen(goal.points).sum(1)
    points = goal.points[np.flatnonzero(2 * counts >= counts.max())[-1]]
    reference, order = model.object.rest_episode(), None
    if start is not None:
        repair, _ = repaired_start(twin, start)
        reference, order = repair.episode, repair.order
    if reference and reference.tracked and goal.tracked and reference.point_count == goal.point_count:
        is_same = np.array_equal(reference.points[0], goal.points[0], equal_nan=True)
        if is_same or (
            not model.supports.any_points
            and model.object.has_same_points(reference, 2)
            and model.object.has_same_points(goal, 2)
        ):
            # The repairs put the points in the twin's order, but a goal uses the start's.
            return planning.GoalPoints(points if order is None else points[np.argsort(order)])
    return planning.GoalCloud(points)


def mask_goal(path: str, film: Film | None, camera: str | None) -> planning.GoalImage:
    view = _first_view(film, camera)
    try:
        with Image.open(path) as image:
            if image.size != view.camera.size:
                raise ValueError(f"it is {image.size}, and the camera {view.camera.size}")
            values = np.asarray(image.convert("L") if image.mode not in ("1", "L", "P", "I;16") else image)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: is no mask for camera {view.camera.name!r} ({error}).") from error
    return planning.GoalImage(view.camera, values > values.max() / 2)


def generated_goal(text: str, function: str, film: Film | None, camera: str | None) -> planning.ImaginedGoal:
    view, (module, _, name) = _first_view(film, camera), function.partition(":")
    sys.path.insert(0, str(Path.cwd()))
    try:
        image_model = getattr(importlib.import_module(module), name)
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise InputError(f"--image-model is {function!r} ({error}). Give MODULE:FUNCTION.") from error
    finally:
        sys.path.pop(0)
    return planning.ImaginedGoal(text, view, image_model)


def _first_view(film: Film | None, camera: str | None) -> View:
    if film is None:
        raise InputError("--mask and --image-model need a capture as the start, for its camera.")
    capture = film.capture
    chosen = cameras_named(capture.label, capture.cameras, [camera] if camera else [capture.cameras[0].name])
    return film.views(0)[capture.cameras.index(chosen[0])]

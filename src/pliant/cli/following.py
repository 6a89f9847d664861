"""What `pliant plan` does with --follow."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from pliant import planning
from pliant.cli.options import Conventions, numbers
from pliant.cli.output import show_rows
from pliant.cli.progress import fraction_progress
from pliant.data.episode import Episode
from pliant.errors import RepairWarning
from pliant.planning.following.controller import actuated_simulation
from pliant.planning.following.open_loop import open_loop_plan
from pliant.planning.following.reference import chosen_point
from pliant.planning.visualisation import SceneRenderer, save_image
from pliant.twin.twin import Twin

# Of the trajectory, in its picture.
_DOTS = 400


def follow_file(
    twin: Twin,
    start: Episode | None,
    path: str,
    stated: Conventions,
    rate_limit: str | None,
    output: str,
    *,
    preview: bool,
    point: int | None,
    tolerance: float,
    **settings: Any,
) -> bool:
    """Plan for the trajectory at `path`, write the command's files, and say whether it is followed."""
    rates = None if rate_limit is None else numbers("rate-limit", rate_limit)
    first = actuated_simulation(twin, start, None)
    point = chosen_point(first, point)
    trajectory = planning.load_trajectory(path, point, **vars(stated))
    with warnings.catch_warnings(action="ignore", category=RepairWarning):
        # The start's repairs have just been reported.
        controller = planning.TrackingController(
            twin, start, trajectory, point=point, rate_limit=rates, **settings
        )
    video, picture = (Path(output).with_suffix(each) for each in (".mp4", ".goal.png"))
    renderer = SceneRenderer(
        first.scene, first.particles, trajectory.at(np.linspace(0, trajectory.duration, _DOTS))
    )
    image = renderer.picture(
        first.particles, first.tools.position[0, 0].numpy(), first.tools.closed[0, 0].numpy()
    )
    if preview:
        save_image(picture, image)
        show_rows([("Goal", str(picture)), ("Plan", "none, since --preview only draws the goal")])
        return True
    with fraction_progress("planning") as progress:
        result = open_loop_plan(controller, tolerance, progress)
    save_image(picture, image)
    result.episode.save(output)
    planning.save_video(video, result)
    distances = (
        f"{1e3 * result.distance:.1f} mm on average, and {1e3 * result.start_distance:.1f} if it kept still"
    )
    show_rows(
        [
            ("Goal", str(picture)),
            ("Saved", f"{output}, {video}"),
            ("Plan", f"point {point} follows {path} for {result.time[-1]:.1f} s"),
            ("Distance", f"{distances}: {'reached' if result.reached else 'NOT reached'}"),
        ]
    )
    return result.reached

"""A video's first frame as Gaussians, and the episode that they start."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from pliant.data.capture.reader import Capture
from pliant.data.episode import Episode
from pliant.data.origin import origin_of_cameras, shifted_episode
from pliant.data.schema import ACTION_KEYS
from pliant.errors import InputError
from pliant.geometry.sampling import subsample_randomly
from pliant.geometry.structure import Kind
from pliant.kernels.devices import HOST
from pliant.perception.images import reduced
from pliant.perception.stereo import with_stereo
from pliant.perception.table import place_cameras, slope_problem
from pliant.perception.table_by_color import SeenTable, find_table
from pliant.splats.gaussians import Splats
from pliant.splats.reconstruction import reconstruct
from pliant.splats.target import cut_to_mask
from pliant.tracking.color.surface import surface_splats
from pliant.tracking.color.video import WORKING_SIZE, first_shape
from pliant.tracking.recording import Film

# How many Gaussians become the episode's points, and how many pixels of a view are used.
POINTS = 1000
_MAX_PIXELS = 50_000
# Where the table is too plain to be found, it lies under all but this fraction of the Gaussians.
_UNDER_TABLE = 0.03
# A camera that points higher than this above the horizon looks upward.
_LEVEL = math.radians(3)


@dataclass(frozen=True, eq=False)
class InitialSplats:
    """The start of a rollout from video.

    Attributes:
        splats: The object in the first frame.
        episode: The video's clock and actions. Its points are some of the Gaussians, and NaN later on.
    """

    film: Film
    splats: Splats
    episode: Episode

    @classmethod
    def of(
        cls,
        film: Film,
        *,
        depth: bool,
        kind: Kind | None = None,
        steps: int | None = None,
        seed: int = 0,
        device: torch.device = HOST,
    ) -> Self:
        """Reconstruct the first frame, using its `depth` if asked, or if a single camera has it.

        The tracker finds the hands of a video that has no grippers, and the shape of an object that a single
        colour camera sees, as that `kind` if one is given. The rest is as in `splat`.
        """
        capture, is_single = film.capture, len(film.capture.cameras) == 1
        has_shape = not is_single or bool(capture.depth_cameras())
        tracked = None if has_shape and "gripper_position" in capture.actions else film.tracked_as(kind)
        splats, ground = (
            _reconstructed(film, depth or is_single, steps, seed, device)
            if has_shape
            else (tracked_splats(film), film.episode.ground)
        )
        actions = capture.actions
        if tracked:
            actions = actions | {
                key: value for key in ACTION_KEYS if (value := getattr(tracked, key)) is not None
            }
        time, centres = (tracked or capture).time, splats.centres.numpy()
        points = np.full((len(time), min(len(centres), POINTS), 3), np.nan, centres.dtype)
        points[0] = subsample_randomly(centres, POINTS)
        episode = Episode(
            name=capture.name,
            source=capture.label,
            time=time,
            points=points,
            world_from_camera=np.array([camera.pose for camera in capture.cameras]),
            ground=ground,
            mass=capture.mass,
            **actions,
        )
        return cls(film, splats, episode)

    @property
    def origin(self) -> np.ndarray:
        """(3,) m, zero unless the scene is far from the world's origin."""
        return origin_of_cameras(self.film.capture.cameras)

    def near_origin(self) -> Self:
        """With its `origin` subtracted, so that float32 can simulate and draw it."""
        if not (shift := -self.origin).any():
            return self
        return type(self)(
            self.film.shifted(shift), self.splats.shifted(shift), shifted_episode(self.episode, shift)
        )


def tracked_splats(film: Film) -> Splats:
    """The first frame of video in colour alone, with the shape that the tracker has given the object."""
    assert film.model
    shape = first_shape(film.capture, reduced(film.views(0)[0], WORKING_SIZE))
    return surface_splats(shape, film.model.structure)


def _reconstructed(
    film: Film, depth: bool, steps: int | None, seed: int, device: torch.device
) -> tuple[Splats, float | None]:
    """From several views or from depth, with the table's height in metres."""
    capture = film.capture
    uncut = [view for view in film.views(0) if view.mask is not None and view.mask.any()]
    if not depth:
        uncut = [replace(view, depth=None) for view in uncut]
    has_depth = any(view.depth is not None for view in uncut)
    if len(uncut) < 2 and not has_depth:
        raise InputError(
            f"{capture.label}, frame 0: {len(uncut)} of its cameras show the object. Without depth, two "
            "or more must. `--use depth` lets the model read it."
        )
    views, ground = [cut_to_mask(view, _MAX_PIXELS) for view in uncut], capture.ground
    _require_z_up(capture)
    try:
        if ground is None and has_depth:
            ground = place_cameras(capture)[1]
        elif ground is None and (table := find_table(uncut)):
            ground = _height_of(table)
        views = views if has_depth else with_stereo(views, ground)
    except InputError as error:
        raise InputError(f"{capture.label}, frame 0: {str(error).removesuffix('.')}.") from error
    splats = reconstruct(capture.label, views, math.inf, steps, seed, device=device)
    if ground is None and not has_depth:
        ground = float(np.quantile(splats.centres.numpy()[:, 2], _UNDER_TABLE))
    return splats, ground


def _require_z_up(capture: Capture) -> None:
    if all(camera.pose[2, 2] > math.sin(_LEVEL) for camera in capture.cameras):
        raise InputError(
            f"{capture.label}: by `world_from_camera` every camera looks upward. Give poses in a world with "
            "z up, or put them in the robot's frame with `pliant calibrate --tool`."
        )


def _height_of(table: SeenTable) -> float:
    if problem := slope_problem(table.normal[2]):
        raise InputError(problem)
    return float(table.point[2])

"""From camera images to a cloud of the object, with masks that Pliant makes itself."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeGuard

import numpy as np
import torch
from numpy.typing import ArrayLike

from pliant.data.capture.reader import View
from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.geometry.sampling import subsample_randomly
from pliant.perception.masks.finder import ObjectFinder
from pliant.planning.limits import Obstacles
from pliant.planning.scene import PlanningScene
from pliant.robot.capsules import gaps_to_capsules
from pliant.splats.gaussians import Splats
from pliant.splats.harmonics import CONSTANT
from pliant.twin.twin import Twin

Views = View | Sequence[View]
Clicks = Mapping[str, ArrayLike]
# Metres around a link's capsules and an obstacle, in which a point is taken to be theirs.
_LINK_MARGIN, _OBSTACLE_MARGIN = 0.01, 0.004
# A start keeps so many points of its cloud.
_START_POINTS = 4000


def are_views(observation: Any) -> TypeGuard[Views]:
    first = observation[0] if isinstance(observation, list | tuple) and observation else observation
    return isinstance(first, View)


class Sight:
    """Finds an object among the table and the obstacles of a `scene`. What else is known helps.

    Attributes:
        masks: By camera, (H, W) true on the object in the last images.
    """

    def __init__(
        self,
        scene: Episode,
        kind: str | None,
        splats: Splats | None,
        size: float | None,
        clicks: Clicks | None,
    ) -> None:
        colors = (0.5 + CONSTANT * splats.harmonics[:, 0].numpy(force=True)).clip(0, 1) if splats else None
        self._finder, self._is_solid = (
            ObjectFinder(scene.ground, colors=colors, size=size, clicks=clicks),
            kind == "solid",
        )
        self._obstacles = Obstacles.of(scene) if scene.has_obstacles else None
        self.masks: dict[str, np.ndarray] = {}

    @classmethod
    def of(cls, scene: PlanningScene, clicks: Clicks | None = None) -> Self:
        appearance = scene.geometry.appearance
        return cls(
            scene.start,
            scene.geometry.kind,
            appearance.splats if appearance else None,
            scene.geometry.size,
            clicks,
        )

    def cloud(
        self, views: Views, links: np.ndarray | None = None, expected: np.ndarray | None = None
    ) -> np.ndarray:
        """(n, 3) m, beside a robot's `links` (K, 7) m, and perhaps near where it is `expected` (m, 3) m."""
        views = [views] if isinstance(views, View) else list(views)
        if self._is_solid and all(getattr(view, "depth", None) is None for view in views):
            raise InputError("No view has `depth`, which alone shows the shape of a solid.")

        def is_clutter(points: np.ndarray) -> np.ndarray:
            found = np.zeros(len(points), bool)
            if links is not None and len(links):
                found |= gaps_to_capsules(points, links).min(0) < _LINK_MARGIN
            if self._obstacles:
                found |= self._obstacles.distance(torch.from_numpy(points)).numpy() < _OBSTACLE_MARGIN
            return found

        sighting = self._finder.find(views, is_clutter, expected)
        self.masks = {view.camera.name: mask for view, mask in zip(views, sighting.masks, strict=True)}
        return sighting.cloud


def look(twin: Twin, views: Views, *, ground: float, clicks: Clicks | None = None, **keys: Any) -> Episode:
    """A start to plan from, with the object as the cameras see it now.

    Args:
        twin: Its colours, if it was fitted on video, help to tell the object from other things.
        views: A `View` from each camera.
        ground: The table's height in metres.
        clicks: By camera, a pixel x and y on the object. They are needed only if it is not found without.
        keys: The other keys of `Episode.still`, such as obstacles and bare grippers.
    """
    if not are_views(views):
        raise InputError("`views` holds no `View`. Give one for each camera.")
    scene = Episode.still(np.eye(3), tracked=False, ground=ground, **keys)
    own = twin.model.object
    looks = own.gaussians or twin.appearance
    sight = Sight(
        scene, own.structure.kind if own.structure else None, looks.splats if looks else None, None, clicks
    )
    cloud = subsample_randomly(sight.cloud(views), _START_POINTS)
    poses = np.array([view.camera.pose for view in ([views] if isinstance(views, View) else views)])
    return dataclasses.replace(scene, points=np.array([cloud] * 2), world_from_camera=poses)

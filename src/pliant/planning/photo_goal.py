"""A goal given by showing it: camera images of the object as it should lie."""

import numpy as np

from pliant.errors import InputError
from pliant.models import PointMap
from pliant.planning.goals import GoalPoints
from pliant.planning.sight import Clicks, Sight, Views, are_views
from pliant.planning.simulation import Simulation
from pliant.planning.state_correction import registered_poses


class GoalPhoto(GoalPoints):
    """The twin as it is registered to those images. Of poses that they cannot tell apart, any will do.

    Args:
        views: A `View` from each camera.
        clicks: By camera, a pixel x and y on the object. They are needed only if it is not found without.
    """

    label = "as in the images"

    def __init__(self, views: Views, clicks: Clicks | None = None) -> None:
        if not are_views(views):
            raise InputError("`views` holds no `View`. Give one for each camera.")
        self._views, self._clicks = views, clicks
        # A cache shared with its copies, so that the controller registers it once.
        self._poses: list[np.ndarray] = []

    def prepare(self, simulation: Simulation) -> None:
        if not self._poses:
            cloud = Sight.of(simulation.scene, self._clicks).cloud(self._views)
            self._poses += registered_poses(simulation, cloud)
        self.points = np.array(self._poses)
        super().prepare(simulation)

    def _point_map(self, simulation: Simulation) -> PointMap:
        return PointMap()

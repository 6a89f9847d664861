"""What stays fixed during planning: the model, the table, the obstacles and the robot's tools."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pliant.data.episode import Episode
from pliant.geometry import quaternions as q
from pliant.models import Actions, Model, PointMap
from pliant.planning.local_frame import LocalFrame
from pliant.planning.motion import ToolMotion
from pliant.planning.object_geometry import ObjectGeometry

DEFAULT_TOOL_RADIUS = 0.01  # m, where none is given
# The gap between a spherical gripper and the object that it grasps.
_GRASP_GAP = 0.002  # m


@dataclass(frozen=True, eq=False)
class PlanningScene:
    """The constant part of a `Simulation`.

    Attributes:
        start: The observed frames, with the table, the obstacles and the loads.
        frame: The frame of the model's states, `geometry` and `local_start`. All else is in world
            coordinates.
        point_map: From the particles to the points of `start`, or the identity if that is not tracked.
        driven: The indices of the model's K driven points.
        clamps: (K,) the index of the tool that carries each driven point.
        offsets: (K, 3) m, each driven point in its tool's frame.
        given_radius: (H,) m of each tool as a sphere, and NaN where none is given.
        simulates_obstacles: Whether the model simulates contact with the start's obstacles.
        added_grippers: The number of grippers, at the end, that the user's start did not have.
    """

    model: Model
    start: Episode
    frame: LocalFrame
    local_start: Episode
    geometry: ObjectGeometry
    point_map: PointMap
    driven: tuple[int, ...]
    clamps: Tensor
    offsets: Tensor
    given_radius: np.ndarray
    simulates_obstacles: bool
    added_grippers: int

    @property
    def grippers(self) -> int:
        return self.start.gripper_count

    @property
    def tool_count(self) -> int:
        return len(self.given_radius)

    @property
    def ground(self) -> float | None:
        return self.start.ground

    @property
    def time_step(self) -> float:
        return self.model.time_step

    def steps_in(self, seconds: float) -> int:
        return max(1, int(np.ceil(seconds / self.time_step - 1e-3)))

    @cached_property
    def tool_radius(self) -> np.ndarray:
        """(H,) m, each tool's radius for collision checks."""
        return np.nan_to_num(self.given_radius, nan=DEFAULT_TOOL_RADIUS)

    @cached_property
    def closes_to_push(self) -> np.ndarray:
        """(G,). A tool whose shape is not given may have open fingers that straddle the object."""
        return np.isnan(self.given_radius[: self.grippers]) & (self.start.finger_capsules is None)

    def grasp_poses(self, places: Tensor, rotation: Tensor, particles: Tensor) -> Tensor:
        """(..., G, 3) m, where grippers with `rotation` (..., G, 4) grasp `places` (..., G, 3) m.

        A gripper without a radius is offset by its fitted grasp centre. A spherical one descends until it
        almost touches the `particles` (P, 3) m, since going lower would squeeze a rope out sideways.
        """
        centres = self.model.object.grasp_centres
        offsets = centres[np.minimum(np.arange(self.grippers), len(centres) - 1)]
        distance = places.new_tensor(
            self.given_radius[: self.grippers] + self.model.object.contact_radius + _GRASP_GAP
        )[:, None]
        horizontal_squared = (particles[:, :2] - places[..., None, :2]).square().sum(-1)
        heights = (
            (particles[:, 2] + (distance**2 - horizontal_squared).sqrt())
            .nan_to_num(-np.inf)
            .amax(-1, keepdim=True)
        )
        above = torch.cat([places[..., :2], heights], -1)
        return torch.where(distance.isnan(), places - q.rotate(rotation, places.new_tensor(offsets)), above)

    def actions(self, motion: ToolMotion) -> Actions:
        """The motion as the model's actions, in its frame and precision."""
        position, rotation = self.frame.to_local(motion.position), motion.rotation.to(self.frame.dtype)
        driven = position[:, :, self.clamps] + q.rotate(rotation[:, :, self.clamps], self.offsets)
        position, rotation, closed = (
            each[:, :, : self.grippers] for each in (position, rotation, motion.closed)
        )
        controls = motion.controls.to(self.frame.dtype) if motion.controls.numel() else None
        return Actions(self.driven, driven, position, rotation, closed, controls=controls)

    def driven_position(self, motion: ToolMotion) -> np.ndarray:
        """(B, T + 1, K, 3) m, the driven points under the motion."""
        return self.frame.to_world(self.actions(motion).driven_position).double().numpy()

    def points(self, particles: Tensor) -> np.ndarray:
        """(B, ..., N, 3) m, the start's N points for `particles` (B, ..., P, 3) m."""
        with torch.no_grad():
            return self.frame.mapped(self.point_map, particles).double().numpy()

"""What a kind of model can take as input, and the reason when an episode asks for more."""

import math
from dataclasses import dataclass

from pliant.data.episode import Episode


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The features that a kind of model supports.

    Attributes:
        any_points: Its particles are whatever points it is started from, so it models a category of objects.
        video_start: It can start from the first frame of a colour capture, with no depth and no tracks.
        gpu: `advance` can run on a GPU. States, actions and weights stay on the host.
        controls: It has actuators, and `needs_controls` if nothing else can move it.
        driven_points: It can move points along given paths.
        loads: It feels added masses, and `obstacles` static ones.
        obstacle_meshes: An obstacle may be a triangle mesh.
        fingers: It gives a gripper the shape of its fingers. If not, that stays a ball.
        wrenches: Its states have `wrenches`, and its physics is a `HasStats`, which keeps the mass.
        min_points: The fewest points that an episode may have.
        max_points: The most points.
        max_holds: The most grippers and driven points together.
    """

    any_points: bool = False
    video_start: bool = False
    gpu: bool = True
    controls: bool = False
    needs_controls: bool = False
    driven_points: bool = True
    loads: bool = True
    obstacles: bool = True
    obstacle_meshes: bool = False
    fingers: bool = False
    wrenches: bool = False
    min_points: int = 1
    max_points: float = math.inf
    max_holds: float = math.inf

    def unsupported_reason(self, episode: Episode) -> str | None:
        """Why no model of this kind can use `episode`, or None if one can."""
        count = episode.point_count
        if episode.controls is not None and not self.controls:
            return "it has `controls`, and the model has no actuators"
        if self.needs_controls and (episode.controls is None or not episode.tracked):
            return "it is not of tracked markers with `controls`"
        if (episode.gripper_count or episode.driven.size) and not self.max_holds:
            return "it has grippers or `driven` points, and a robot with no `scene` has only a fixed base"
        if episode.driven.size and not self.driven_points:
            return "it has `driven` points, and the model knows only grippers"
        if (episode.load_mass is not None and not self.loads) or (
            episode.has_obstacles and not self.obstacles
        ):
            return "it has loads or obstacles, which the model cannot see"
        if episode.obstacle_faces is not None and not self.obstacle_meshes:
            return "it has a mesh as an obstacle, and the model knows only spheres, capsules and boxes"
        if count < self.min_points:
            return "it has a single point" if count == 1 else f"it has under {self.min_points} points"
        if count > self.max_points:
            return f"it has {count:,} points, and the model takes {self.min_points} to {self.max_points:,}"
        if episode.gripper_count + len(episode.driven) > self.max_holds:
            return f"it has over {self.max_holds} grippers and driven points"
        return None

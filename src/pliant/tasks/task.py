"""`Task`: a twin, a robot and cameras on a table, with its starts and its success."""

import math
import os
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from pliant._util.arguments import require_whole, within
from pliant.errors import InputError, RepairWarning
from pliant.geometry.measures import apply_rigid_fit, unit
from pliant.models import Springs
from pliant.robot.action_layout import ActionLayout
from pliant.robot.arm import Arm
from pliant.robot.home import home_posture, require_reach
from pliant.robot.rig import Rig
from pliant.tasks.cameras import TaskCamera
from pliant.tasks.collisions import Collisions
from pliant.tasks.digest import digest_of
from pliant.tasks.imaging import Imager
from pliant.tasks.obstacles import Obstacle
from pliant.tasks.shape import ObjectShape
from pliant.tasks.starts import MAX_COORDINATE, PLAIN_LOOK, Starts
from pliant.tasks.success import Condition, Inside, Success, Through
from pliant.twin.twin import Twin, load

MAX_CAMERAS, MAX_OBSTACLES = 8, 50
# Actions per second.
_MAX_RATE = 200
# Draws of a pose before the starts are taken to be blocked.
_POSE_ATTEMPTS = 50


class Task:
    """What a policy is trained on and scored by. `load_task` reads one from a TOML file.

    Args:
        twin: A `springs` or `residual` twin, or the path of its file. Its physics is what is simulated.
        robot: An `Arm`, or two.
        start: The distribution of the starts.
        success: `Inside`, `Through`, `Folded`, or a function of the twin's nodes (P, 3) m that is true when
            the task is done.
        cameras: Each gives images to the observations.
        obstacles: Fixed things that the object can touch.
        instruction: The task in words, for a data set and for policies that read.
        actions: "tool" for the tools' poses, or "joints" for joint targets.
        rate: Actions per second.
        seconds: After which an episode has failed.
        table: Its height in metres. By default that in the first camera's capture, or zero.

    Attributes:
        action_names: What each number of an action, and of `observation.state`, is.
    """

    def __init__(
        self,
        twin: Twin | str | os.PathLike[str],
        robot: Arm | Sequence[Arm],
        start: Starts,
        success: Success | Callable[[np.ndarray], bool],
        *,
        cameras: Sequence[TaskCamera] = (),
        obstacles: Sequence[Obstacle] = (),
        instruction: str = "",
        actions: str = "tool",
        rate: int = 10,
        seconds: float = 12.0,
        table: float | None = None,
    ) -> None:
        require_whole("rate", rate, 1, _MAX_RATE)
        self.rate, self.seconds = int(rate), within("seconds", seconds, 1, 600, "s")
        if not (isinstance(success, Success) or callable(success)):
            raise InputError(f"`success` is {success!r}. Give `Inside`, `Through`, `Folded` or a function.")
        self.success = success if isinstance(success, Success) else Condition(success)
        (self.start,), self.instruction = _listed("start", start, Starts, 1, 1), str(instruction)
        self.cameras = _listed("cameras", cameras, TaskCamera, 0, MAX_CAMERAS)
        self.obstacles = _listed("obstacles", obstacles, Obstacle, 0, MAX_OBSTACLES)
        if len({camera.name.casefold() for camera in self.cameras}) < len(self.cameras):
            raise InputError("Two cameras have the same name. Rename one.")
        recorded = [each.capture.ground for each in self.cameras if each.capture and each.capture.ground]
        table = next(iter(recorded), 0.0) if table is None else table
        self.table = within("table", table, -MAX_COORDINATE, MAX_COORDINATE, "m")

        self.twin = twin if isinstance(twin, Twin) else load(twin, device="cpu")
        self.physics, self.shape = _physics_of(self.twin)
        self.rig = Rig.of(robot)
        for camera in self.cameras:
            camera.mount(self.rig)
        top = self.table + self.shape.flat[:, 2].max()
        self.home = home_posture(self.rig, self.start.position, self.table, top)
        corners = self.start.position + self.start.spread * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
        require_reach(self.rig, self.home, np.insert(corners, 2, top, 1), "The object can start")
        if isinstance(self.success, Inside | Through):
            goal = np.append(self.success.middle[:2], top)
            require_reach(self.rig, self.home, goal[None], "The goal is")
        Collisions(self.rig, self.obstacles).require_clear(self.home)
        self.layout = ActionLayout(self.rig, actions, self.home)
        self.action_names = self.layout.names
        if self.success.holds(self.shape, np.array([self.start_pose(seed) for seed in range(8)])).all():
            raise InputError("The object starts where the task is done already. Change `start` or `success`.")

    def steps_in(self, seconds: float) -> int:
        return math.ceil(seconds * self.rate - 1e-9)

    @cached_property
    def imager(self) -> Imager:
        return Imager(self.cameras, self.rig, self.obstacles, self.twin, self.shape, self.table)

    def overview(self, nodes: np.ndarray, joints: np.ndarray) -> np.ndarray:
        """(H, W, 3) RGB bytes of the whole scene, with the `nodes` (P, 3) m and the `joints` (J,)."""
        poses = self.rig.tree.poses(joints.astype(np.float64))
        (image,) = self._overview_imager.images(nodes.astype(np.float64), poses, PLAIN_LOOK).values()
        return image

    @cached_property
    def _overview_imager(self) -> Imager:
        middle, base = np.append(self.start.position, self.table), self.rig.arms[0].world_from_base[:3, 3]
        points = np.vstack(
            [base, *map(self.start_pose, range(4)), *(each.triangles[:, 0] for each in self.obstacles)]
        )
        ahead, size = unit((middle - base) * [1, 1, 0] + [1e-6, 0, 0]), np.linalg.norm(np.ptp(points, axis=0))
        eye = middle + size * (0.8 * ahead + 0.5 * np.cross(ahead, [0, 0, 1]) + [0, 0, 0.7])
        camera = TaskCamera(
            "overview",
            size=(480, 360),
            position=eye,
            look_at=(points.min(0) + points.max(0)) / 2 + [0, 0, 0.1 * size],
        )
        return Imager([camera], self.rig, self.obstacles, self.twin, self.shape, self.table)

    def start_pose(self, seed: int, shape: ObjectShape | None = None) -> np.ndarray:
        """(P, 3) m, the nodes of the start with that `seed`, clear of the obstacles."""
        shape, rng = shape or self.shape, np.random.default_rng([seed, 0])
        for _ in range(_POSE_ATTEMPTS):
            nodes = self.start.pose(shape, rng) + np.array([0, 0, self.table])
            surface = shape.surface(nodes)
            if not any(obstacle.touches(surface, shape.radius) for obstacle in self.obstacles):
                return nodes
        raise InputError("The object always starts in an obstacle. Move the start, or the obstacle.")

    def digest(self) -> str:
        """Changes with the settings, the twin, the robot and the success, as far as `digest_of` sees."""
        parts: list[Any] = [self.rate, self.seconds, self.table, self.instruction, self.action_names]
        parts += [each.numpy(force=True) for each in self.physics.state_dict().values()]
        structure = self.physics.structure
        parts += [structure.rest, structure.reference, structure.skin]
        parts += [*vars(self.start).values(), *vars(self.success).values()]
        for arm in self.rig.arms:
            parts += [arm.path.read_bytes(), arm.world_from_base, arm.joints, arm.lag, arm.speed]
            parts += [arm.grippers, arm.meshes]
        for camera in self.cameras:
            parts += [
                camera.name,
                camera.mount(self.rig)[0],
                camera.depth,
                camera.mask,
                camera.capture and camera.capture.name,
            ]
            parts += [camera.lens.size, camera.lens.K, camera.lens.distortion, camera.lens.pose]
        parts += [part for each in self.obstacles for part in (each.triangles, each.color)]
        parts += [self.twin.posterior.covariance, self.twin.appearance and len(self.twin.appearance.splats)]
        return digest_of(parts)


def _listed(name: str, given: Any, kind: type, least: int, most: int) -> list[Any]:
    items = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, kind) for each in items):
        raise InputError(f"`{name}` holds something other than `{kind.__name__}`.")
    if not least <= len(items) <= most:
        raise InputError(f"`{name}` has {len(items)}. Give {least} to {most}.")
    return items


def _physics_of(twin: Twin) -> tuple[Springs, ObjectShape]:
    own = twin.model.object
    if not (own.physics and own.physics.supports.fingers and (structure := own.structure)):
        raise InputError(
            f"A `{twin.model.name}` twin does not feel a robot's fingers. Fit `springs` or `residual`."
        )
    if own.physics is not twin.model:
        message = "The twin's network was trained with other tools, so a task runs its physics alone."
        warnings.warn(message, RepairWarning, stacklevel=3)
    is_cloth = structure.kind == "cloth"
    nodes = (
        apply_rigid_fit(structure.rest, structure.rest, structure.reference)
        if is_cloth
        else structure.reference
    )
    return cast(Springs, own.physics), ObjectShape.of(
        structure.kind, structure.skin, nodes, own.contact_radius
    )

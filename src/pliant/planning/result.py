"""A plan, as timed poses for a robot and as an episode."""

import csv
import dataclasses
import io
import math
import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pliant._util.arguments import within
from pliant._util.atomic import write_atomically
from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.planning.arms.joint_paths import resampled
from pliant.planning.motion import ToolMotion
from pliant.planning.scene import PlanningScene
from pliant.planning.tools import Course
from pliant.robot.action_layout import ActionLayout
from pliant.robot.rig import Rig


class ActiveStage(NamedTuple):
    """The `number` of the stage that is being worked on, and the `distance` in metres when it began."""

    number: int
    distance: float


@dataclass(frozen=True, eq=False)
class Plan:
    """A trajectory for G grippers, K driven points and A actuators at S instants, within every limit.

    Attributes:
        distance: The predicted distance from the goal at the end, in metres.
        start_distance: The distance at the start.
        reached: Whether `distance` is within the tolerance. If not, this is the best plan that was found.
        moves: The number of moves. A plan with none stands still for one step.
        last_stage: The `label` of the stage in which it ends, which is the goal's last unless one failed.
        markers: (n, 3) m, the points that show the goal in a picture.
        stages: By the step at which each begins.
    """

    distance: float
    start_distance: float
    reached: bool
    moves: int
    last_stage: str = field(repr=False)
    markers: np.ndarray = field(repr=False)
    scene: PlanningScene = field(repr=False)
    course: Course = field(repr=False)
    stages: dict[int, ActiveStage] = field(repr=False)
    rig: Rig | None = field(repr=False)

    @property
    def motion(self) -> ToolMotion:
        return self.course.motion

    def stage_at(self, step: int) -> ActiveStage:
        """A stage that the plan only expects to meet with its last move is not yet over."""
        return self.stages[max(each for each in self.stages if not each or each < step)]

    @property
    def time(self) -> np.ndarray:
        """(S,) s since the plan's start, in the twin's time steps."""
        return self.scene.time_step * np.arange(self.motion.steps + 1)

    @property
    def gripper_position(self) -> np.ndarray:
        """(S, G, 3) m, in the start's coordinates. A robot's is between its fingertips."""
        return self.motion.position[0, :, : self.scene.grippers].double().numpy()

    @property
    def gripper_rotation(self) -> np.ndarray:
        """(S, G, 4) quaternions (w, x, y, z), world from gripper."""
        return self.motion.rotation[0, :, : self.scene.grippers].double().numpy()

    @property
    def gripper_closed(self) -> np.ndarray:
        """(S, G) booleans, each from its instant until the next."""
        return self.motion.closed[0, :, : self.scene.grippers].numpy()

    @property
    def joint_names(self) -> list[str]:
        """A robot's J joints, each arm's from its base to its tool."""
        return [self._robot.tree.joints[joint] for joint in self._robot.arm_joints]

    @property
    def joint_positions(self) -> np.ndarray:
        """(S, J) rad or m."""
        return self.course.joints[:, self._robot.arm_joints]

    @property
    def gripper_opening(self) -> np.ndarray:
        """(S, G) m to command. It is zero while a robot's fingers hold something."""
        return self._robot.openings(self.course.joints)

    def actions(self, kind: str = "joints", rate: float = 10) -> np.ndarray:
        """(T, A), a robot's trajectory as the actions of a task, of its `kind` and at its `rate` in Hz."""
        layout = ActionLayout(self._robot, kind, self.course.joints[0])
        period = 1 / within("rate", rate, 1, 1000, "Hz")
        times = period * np.arange(1, math.ceil(self.time[-1] / period) + 1)
        return layout.of_joints(resampled(self.course.joints, self.time, times.clip(max=self.time[-1])))

    def save_joints(self, path: str | os.PathLike[str]) -> None:
        """Write a robot's trajectory as CSV: the time, its joints, and each hand's opening, in SI units."""
        layout, text = ActionLayout(self._robot, "joints", self.course.joints[0]), io.StringIO()
        rows = np.column_stack([self.time, layout.of_joints(self.course.joints)]).round(6)
        csv.writer(text).writerows([["time", *layout.names], *rows.tolist()])
        with write_atomically(path) as file:
            file.write(text.getvalue().encode())

    @property
    def _robot(self) -> Rig:
        if self.rig is None:
            raise InputError("The plan is for bare tools, and has no joints. Plan with a `robot`.")
        return self.rig

    @property
    def driven_position(self) -> np.ndarray:
        """(S, K, 3) m, the positions of the driven points."""
        return self.scene.driven_position(self.motion)[0]

    @property
    def controls(self) -> np.ndarray:
        """(S, A), the actuators' signals, in the units of the twin's training data."""
        return self.motion.controls[0].double().numpy()

    @property
    def particles(self) -> np.ndarray:
        """(S, P, 3) m, the twin's P particles as it predicts them."""
        return self.course.path[0].double().numpy()

    @cached_property
    def episode(self) -> Episode:
        """The plan as an episode, with its actions and the predicted points, to save or to replay."""
        return as_episode(self.scene, self.motion, self.course.path, "plan")


def as_episode(scene: PlanningScene, motion: ToolMotion, path: Tensor, name: str) -> Episode:
    """An episode of one `motion` and the particles' `path` (1, T + 1, P, 3) m under it."""
    start, time, actions = scene.start, scene.time_step * np.arange(motion.steps + 1), scene.actions(motion)
    actions = dataclasses.replace(actions, gripper_position=motion.position[:, :, : scene.grippers])
    points = scene.points(path)[0]
    if len(start.driven) == len(scene.driven):
        points[:, start.driven] = scene.driven_position(motion)[0]
    keys = ("gripper_position", "gripper_rotation", "gripper_closed", "controls")
    given = {key: getattr(actions, key) for key in keys if getattr(start, key) is not None}
    return dataclasses.replace(
        start,
        time=time,
        points=points,
        tracked=True,
        # Cancels the action delay that a rollout of this episode applies.
        gripper_time=time - scene.model.action_delay if given else None,
        load_position=start.load_position_at(start.frame_count - 1),
        name=name,
        source=None,
        # It was simulated, so its units and axes are known.
        stated=frozenset({"units", "time_unit", "up"}),
        **{key: each[0].numpy() for key, each in given.items()},
    )

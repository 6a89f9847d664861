"""What makes the moves: where its grippers can make contact, and how they get there and away again."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import pad

from pliant.errors import InputError
from pliant.geometry.sampling import on_top
from pliant.models import Model
from pliant.planning.costs import Limit
from pliant.planning.motion import ToolMotion
from pliant.planning.primitives import HOVER_HEIGHT, PUSH, STAY, MotionPrimitives, TrajectoryGenerator
from pliant.planning.simulation import Simulation
from pliant.robot.rig import Rig

# Metres within which a tool counts as above its contact, so that a replan does not restart the approach.
_APPROACH_TOLERANCE = 0.01


class ContactPose(NamedTuple):
    """A gripper's `position` (3,) m and its `rotation` (4,) where it begins a move."""

    position: np.ndarray
    rotation: np.ndarray


class Course(NamedTuple):
    """One move or several in full, at S instants.

    Attributes:
        motion: Of the tools.
        simulated: What the twin is given for it. That differs where a robot's fingers gather a cloth.
        path: (1, S, P, 3) m, the particles.
        joints: (S, J) of a robot, with its fingers where the material stops them. Bare tools have none.
        after: The simulation at the end.
    """

    motion: ToolMotion
    simulated: ToolMotion
    path: Tensor
    joints: np.ndarray
    after: Simulation

    @classmethod
    def of(cls, simulation: Simulation, motion: ToolMotion) -> Self:
        """Simulate a `motion` in which no joint moves."""
        path, after = simulation.run(motion)
        return cls(motion, motion, path, np.tile(simulation.joints, (motion.steps + 1, 1)), after)

    @classmethod
    def at(cls, simulation: Simulation) -> Self:
        """Of no duration."""
        tools = simulation.tools
        return cls(tools, tools, simulation.positions[:, None], simulation.joints[None], simulation)

    def between(self, start: int, stop: int) -> Self:
        """The instants from `start` to `stop`, inclusive. `after` is still that of the whole."""
        motion, simulated = (each.between(start, stop) for each in (self.motion, self.simulated))
        return type(self)(
            motion, simulated, self.path[:, start : stop + 1], self.joints[start : stop + 1], self.after
        )

    def then(self, later: Self) -> Self:
        return type(self)(
            ToolMotion.concatenate([self.motion, later.motion]),
            ToolMotion.concatenate([self.simulated, later.simulated]),
            torch.cat([self.path[:, :-1], later.path], 1),
            np.vstack([self.joints[:-1], later.joints]),
            later.after,
        )


class Effectors(ABC):
    """Bare tools, or a robot's hands.

    Attributes:
        limits: Those that every plan with them has.
        precision: Metres by which a move disturbs the object in ways that the twin does not show.
        rig: The robot that carries them, if any.
    """

    limits: Sequence[Limit] = ()
    precision = 0.0
    rig: Rig | None = None

    def adapt(self, model: Model) -> None:  # noqa: B027
        """Make a copy of the twin's model feel these tools."""

    def resumed(self, simulation: Simulation, course: Course) -> Course:
        """The same `course` of the tools, with the object as it is in the `simulation`."""
        path, after = simulation.run(course.simulated)
        return course._replace(path=path, after=self.at(after, course.joints[-1]))

    def at(self, simulation: Simulation, joints: np.ndarray) -> Simulation:
        """With the robot at `joints` (J,)."""
        return simulation

    def measured(self, simulation: Simulation, joints: ArrayLike) -> Simulation:
        """With the arms' `joints` as a user has read them."""
        raise InputError("`joints` is given, and there is no `robot`. Leave it out.")

    def capsules(self, simulation: Simulation) -> np.ndarray:
        """(K, 7) m around what a camera sees of them."""
        centres = simulation.tools.position[0, 0].double().numpy()
        return np.column_stack([centres, centres, simulation.scene.tool_radius])

    def graspable(self, simulation: Simulation) -> np.ndarray:
        """(P,) whether to try each particle."""
        return on_top(simulation.particles, simulation.scene.geometry.template.spacing)

    @abstractmethod
    def grasp(
        self, simulation: Simulation, gripper: int, particle: int, shift: np.ndarray
    ) -> ContactPose | None:
        """How to take a `particle` that is to move by `shift` (3,) m, if it can be taken."""

    @abstractmethod
    def push(self, simulation: Simulation, gripper: int, place: np.ndarray, shift: np.ndarray) -> ContactPose:
        """How to begin a push by `shift` (3,) m with the tool's centre at `place` (3,) m."""

    @abstractmethod
    def course(self, generator: TrajectoryGenerator, primitive: MotionPrimitives | None) -> Course | None:
        """One `primitive` with its approach, or with None a release alone. None if they cannot make it.

        Raises:
            DivergenceError: The twin has diverged.
        """


class BareTools(Effectors):
    """The start's own grippers and clamps, with no arm. They keep their orientation on the approach."""

    def grasp(self, simulation: Simulation, gripper: int, particle: int, shift: np.ndarray) -> ContactPose:
        scene, particles = simulation.scene, simulation.positions[0].detach()
        rotation = simulation.tools.rotation[0, 0, : scene.grippers]
        poses = scene.grasp_poses(particles[particle].expand(scene.grippers, 3), rotation, particles)
        return ContactPose(poses[gripper].double().numpy(), rotation[gripper].double().numpy())

    def push(self, simulation: Simulation, gripper: int, place: np.ndarray, shift: np.ndarray) -> ContactPose:
        return ContactPose(place, simulation.tools.rotation[0, 0, gripper].double().numpy())

    def course(self, generator: TrajectoryGenerator, primitive: MotionPrimitives | None) -> Course:
        simulation = generator.simulation
        if primitive is None:
            return Course.of(simulation, generator.release_motion(simulation.tools))
        parts = [*_approach(generator, primitive), generator.motion(primitive)]
        return Course.of(simulation, ToolMotion.concatenate(parts))


def _approach(generator: TrajectoryGenerator, primitive: MotionPrimitives) -> list[ToolMotion]:
    """To one primitive's contacts, if it has any: up, over the object and the obstacles, and down."""
    if (primitive.kinds == STAY).all():
        return []
    simulation, contact = generator.simulation, generator.at_contact(primitive)
    current, goal = simulation.tools.position, contact.position
    top = max(float(simulation.particles[:, 2].max()), generator.objective.obstacle_top)
    safe_height = goal.new_tensor(top + generator.scene.tool_radius + HOVER_HEIGHT / 2).maximum(
        goal[..., 2] + HOVER_HEIGHT
    )
    is_high = current[..., 2] > safe_height - _APPROACH_TOLERANCE
    height = torch.where(is_high, current[..., 2], safe_height)[..., None]
    is_aside = (goal - current)[..., :2].norm(dim=-1, keepdim=True) > _APPROACH_TOLERANCE
    waypoints = [torch.cat([each[..., :2], height], -1).where(is_aside, current) for each in (current, goal)]
    parts = [simulation.tools]
    for waypoint in (*map(generator.clipped, waypoints), goal):
        start, shift = parts[-1].hold(), pad(waypoint - parts[-1].hold().position, (0, 3))
        if waypoint is goal and (primitive.kinds == PUSH).any():
            # It closes in the air, where it catches nothing.
            start = replace(start, closed=contact.closed)
        if shift.abs().max() > 1e-6:
            parts.append(generator.timed(start, torch.cat([0 * shift, shift], 1)))
    return [*parts, parts[-1].hold(1)]

"""`RobotTools`: the hands of a robot as what makes the planner's moves."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from pliant._util.arguments import numbers
from pliant.data.episode import Episode
from pliant.data.schema import ACTION_KEYS
from pliant.errors import InputError
from pliant.geometry.measures import unit
from pliant.geometry.poses import pose_matrices, quaternions_of
from pliant.models import Model, Springs, copy_of
from pliant.planning.arms.grips import ABOVE_TABLE, Grip, Grips
from pliant.planning.arms.joint_paths import collides, resampled, solved, within_speeds
from pliant.planning.arms.pad_paths import PadPath, PadSamples, at_tips, letting_go, with_material
from pliant.planning.arms.reach import Reach
from pliant.planning.limits import Obstacles
from pliant.planning.motion import ToolMotion
from pliant.planning.primitives import HOVER_HEIGHT, PUSH, STAY, MotionPrimitives, TrajectoryGenerator
from pliant.planning.scene import DEFAULT_TOOL_RADIUS
from pliant.planning.simulation import Simulation
from pliant.planning.tools import ContactPose, Course, Effectors
from pliant.robot.arm import Arm
from pliant.robot.capsules import gaps_to_capsules
from pliant.robot.home import home_posture
from pliant.robot.overlaps import pairs_that_may_meet
from pliant.robot.pads import PAD_LENGTH
from pliant.robot.postures import pointing_down
from pliant.robot.rig import Rig
from pliant.twin.twin import Twin

Robot = Arm | Sequence[Arm] | Rig
# Metres between two hands at home, beyond the object's size, so that one can work while the other waits.
_ROOM_TO_WORK = 0.1
# The share of the speed limit at which the hands come down.
_DESCENT = 0.5
# Radians by which a measured joint may be past its limit.
_BEYOND_LIMITS = 0.05
# Metres by which the pleat of a pinch moves a cloth, as a mean over all of it.
_PINCH_PRECISION = 0.012
_HALF_TURN = np.diag([-1.0, -1.0, 1.0, 1.0])


class RobotTools(Effectors):
    """A `robot` at the table of a `start`. Each move leaves from its first posture, and returns there.

    The twin feels each hand as a grasp between its pads, and while it is shut as a ball.

    Attributes:
        rig: Its arms.
        first: The simulation at the start.
    """

    rig: Rig

    def __init__(self, robot: Robot, twin: Twin, start: Episode | None, observe: int | None) -> None:
        self.rig = rig = robot if isinstance(robot, Rig) else Rig.of(robot)
        # A network that corrects the physics was trained with other tools.
        model = copy_of(twin.model.object.physics or twin.model)
        self.adapt(model)
        simulation = Simulation.of(
            replace(twin, model=model),
            start and _without_tools(start),
            observe=observe,
            grippers=len(rig.hands),
            are_hands=True,
        )
        scene, particles = simulation.scene, simulation.particles
        if scene.ground is None or scene.tool_count > scene.grippers or simulation.tools.controls.numel():
            raise InputError(
                f"{scene.start.label}: a robot takes an object that lies free on a table. Give a start "
                "that has `ground`, and no driven points or controls."
            )
        apart = scene.geometry.size + _ROOM_TO_WORK
        home = home_posture(rig, particles.mean(0)[:2], scene.ground, particles[:, 2].max(), apart)
        if gaps_to_capsules(particles, rig.capsules(home[None])[0]).min() < 0:
            raise InputError("At the start the robot stands in the object. Give its `position`, or `--base`.")
        self._home, self._pairs = at_tips(rig, home), pairs_that_may_meet(rig, home)
        self._table, self.limits = scene.ground, [Reach(rig, home, scene.ground)]
        self.precision = _PINCH_PRECISION * (scene.geometry.kind == "cloth")
        self.first = self.at(simulation, home)

    def adapt(self, model: Model) -> None:
        if not (model.object.physics and (structure := model.object.structure)):
            return
        physics, hands = cast(Springs, model), self.rig.hands
        width = max(hand.half_width for hand in hands)
        across = max(hand.openings[-1] for hand in hands) if structure.kind == "solid" else 0.0
        physics.grippers.set_pads(
            (1.5 * width, max(width, 0.7 * across), PAD_LENGTH), swivels=structure.kind == "cloth"
        )
        physics.contact.set_balls(DEFAULT_TOOL_RADIUS)

    def at(self, simulation: Simulation, joints: np.ndarray) -> Simulation:
        """With the robot at `joints` (J,). A hand that holds something stays where the twin has it."""
        tools = simulation.tools
        moved = self._motion(at_tips(self.rig, joints[None]), tools.closed[0].numpy(), tools)
        return replace(simulation, tools=_where(tools.closed, tools, moved), joints=joints)

    def measured(self, simulation: Simulation, joints: ArrayLike) -> Simulation:
        given, whole, tree = (
            numbers("joints", joints, len(self.rig.arm_joints)),
            simulation.joints.copy(),
            self.rig.tree,
        )
        whole[self.rig.arm_joints] = given
        if (np.abs(whole - whole.clip(tree.lower, tree.upper)) > _BEYOND_LIMITS).any():
            raise InputError(
                f"`joints` is {given.tolist()}, beyond the robot's limits. Give radians or metres."
            )
        return self.at(simulation, whole.clip(tree.lower, tree.upper))

    def capsules(self, simulation: Simulation) -> np.ndarray:
        return self.rig.capsules(simulation.joints[None])[0]

    def graspable(self, simulation: Simulation) -> np.ndarray:
        if simulation.scene.geometry.kind == "cloth":
            return Grips(self.rig.hands[0], simulation).near_outline()
        return super().graspable(simulation)

    def grasp(
        self, simulation: Simulation, gripper: int, particle: int, shift: np.ndarray
    ) -> ContactPose | None:
        hand = self.rig.hands[gripper]
        if not (len(hand.finger_joints) and (aim := Grips(hand, simulation).aim(particle, shift))):
            return None
        pose = pointing_down(aim[0], math.atan2(aim[1][1], aim[1][0]))
        return ContactPose(
            aim[0] - pose[:3, :3] @ simulation.scene.model.object.grasp_centres[0], quaternions_of(pose)
        )

    def push(self, simulation: Simulation, gripper: int, place: np.ndarray, shift: np.ndarray) -> ContactPose:
        """With the side of the shut fingers, where the knuckles do not stand out."""
        # Only the pads may be beside the object, since the twin does not feel what is above them.
        tips = max(self._table + ABOVE_TABLE, simulation.particles[:, 2].max() - PAD_LENGTH)
        lowest = tips + self.rig.hands[gripper].between_tips(0.0)[2]
        pose = pointing_down(np.append(place[:2], max(place[2], lowest)), math.atan2(shift[0], -shift[1]))
        return ContactPose(pose[:3, 3], quaternions_of(pose))

    def course(self, generator: TrajectoryGenerator, primitive: MotionPrimitives | None) -> Course | None:
        start, rig, time_step = generator.simulation, self.rig, generator.scene.time_step
        if primitive is None:
            planned = Course.of(start, generator.release_motion(start.tools))
        else:
            planned = Course.of(generator.start_of(primitive), generator.motion(primitive))
        samples = _Move(rig, self._home, generator, primitive, planned).samples()
        if (joints := solved(rig, samples, start.joints)) is None:
            return None
        obstacles = [each for each in generator.objective.limits if isinstance(each, Obstacles)]
        if collides(rig, joints, self._pairs, obstacles, self._table):
            return None
        places = within_speeds(
            rig, joints, at_tips(rig, joints, samples.spans), generator.objective, time_step
        )
        joints, spans, steps = (
            resampled(each, np.arange(len(each)), places) for each in (joints, samples.spans, samples.steps)
        )
        motion = self._motion(
            at_tips(rig, joints, spans), samples.closed[np.ceil(places - 1e-6).astype(int)], start.tools
        )
        simulated, path = _at_steps(planned, steps)
        # Until it is carried, and once it has been let go, the twin sees the hands where they are.
        is_free = torch.from_numpy((steps == 0) & ~start.tools.closed.any().numpy())[None, :, None]
        simulated = _where(is_free, replace(motion, closed=motion.closed & ~is_free), simulated)
        if primitive is not None:
            last = int(is_free.sum()) - 1
            simulated = _with_sample(simulated, last, planned.simulated) if last >= 0 else simulated
        return Course(motion, simulated, path, joints, self.at(planned.after, joints[-1]))

    def _motion(self, pads: np.ndarray, closed: np.ndarray, like: ToolMotion) -> ToolMotion:
        """For the tips at `pads` (S, H, 4, 4) m. A tool's centre is a little behind them."""
        depths, tensor = (
            np.array([hand.between_tips(0.0) for hand in self.rig.hands]),
            like.position.new_tensor,
        )
        centres = pads[..., :3, 3] - np.matvec(pads[..., :3, :3], depths)
        rotations = quaternions_of(pads)
        # Neighbouring samples are interpolated, so their signs must agree.
        flips = np.sign(
            (rotations * np.vstack([like.rotation[0, :1].numpy(), rotations[:-1]])).sum(-1) + 1e-12
        )
        parts = (
            tensor(centres),
            tensor(rotations * flips.cumprod(0)[..., None]),
            torch.from_numpy(closed),
        )
        return ToolMotion(*parts, tensor(centres[:, 0, :0])).map(lambda each: each[None])


class _Move:
    """The pads' path for a `primitive` that the twin has `planned`, or for a release alone."""

    def __init__(
        self,
        rig: Rig,
        home: np.ndarray,
        generator: TrajectoryGenerator,
        primitive: MotionPrimitives | None,
        planned: Course,
    ) -> None:
        start, motion, objective = generator.simulation, planned.motion, generator.objective
        self._rig, self._home, self._start = rig, home, start
        self._particles = planned.path[0].double().numpy()
        # (T + 1, H, 4, 4) m, the twin's tools.
        self._tools = pose_matrices(motion.position[0].double().numpy(), motion.rotation[0].double().numpy())
        self._kinds = np.full(len(rig.hands), STAY) if primitive is None else primitive.kinds[0].numpy()
        held = start.tools.closed[0, 0].numpy()
        self._active = np.flatnonzero(held | (self._kinds != STAY))
        self._lets_go = generator.release or primitive is None
        self._last = motion.steps - (generator.release_steps if self._lets_go else 0)
        self._path = PadPath(rig, start.joints, held, objective, generator.scene.time_step)
        self._clear = max(self._particles[[0, -1], :, 2].max(), objective.obstacle_top) + HOVER_HEIGHT
        self._grips = {index: self._grip(index) for index in self._active.tolist()}

    def samples(self) -> PadSamples:
        if (self._kinds != STAY).any():
            self._approach()
        if self._last > 0:
            self._carry()
        if self._lets_go:
            self._leave()
        return self._path.samples()

    def _grip(self, index: int) -> Grip:
        hand, (first, last), scene = (
            self._rig.hands[index],
            self._tools[[0, self._last], index],
            self._start.scene,
        )
        if self._kinds[index] == STAY:
            tips = self._path.goal[index, :3, 3].copy()
            return Grip(tips, tips, float(hand.openings[-1]), 0.0)
        if self._kinds[index] == PUSH:
            # The pads are wider than the twin's ball.
            ahead = unit((last - first)[:3, 3]) * [1, 1, 0] * (hand.half_width - DEFAULT_TOOL_RADIUS)
            tips = first[:3, 3] - ahead - [0, 0, hand.between_tips(0.0)[2]]
            return Grip(tips, tips, 0.0, 0.0)
        place = first[:3, 3] + first[:3, :3] @ scene.model.object.grasp_centres[0]
        return Grips(hand, self._start).at(place, first[:3, 1])

    def _approach(self) -> None:
        path, new = self._path, np.flatnonzero(self._kinds != STAY).tolist()
        path.goal[new, 2, 3] = path.goal[new, 2, 3].clip(self._clear)
        path.move()
        for index in new:
            # The fingers are alike, so of the two ways round take that which is nearer to home on the way.
            is_reversed = self._tools[self._last // 2, index, :3, 1] @ self._home[index, :3, 1] < 0
            path.goal[index] = self._tools[0, index] @ (_HALF_TURN if is_reversed else np.eye(4))
            path.goal[index, :3, 3] = [*self._grips[index].entry[:2], self._clear]
            path.opening[index], path.closed[index] = self._grips[index].opening, self._kinds[index] == PUSH
        path.move()
        path.goal[new, :3, 3] = [self._grips[index].entry for index in new]
        path.move(_DESCENT)
        if not path.closed[new].all():
            path.wait()
            for index in new:
                path.goal[index, :3, 3], path.stall[index] = self._grips[index].hold, self._grips[index].span
            path.opening[new], path.closed[new] = 0.0, True
            path.move()
            path.wait()

    def _carry(self) -> None:
        tools, poses = self._tools[: self._last + 1], np.tile(self._path.goal, (self._last + 1, 1, 1, 1))
        for index, grip in self._grips.items():
            own = poses[:, index]
            own[:, :3, :3] = tools[:, index, :3, :3] @ tools[0, index, :3, :3].T @ own[:, :3, :3]
            if grip.material is None:
                own[:, :3, 3] += tools[:, index, :3, 3] - tools[0, index, :3, 3]
            else:
                own[:, :3, 3] = with_material(
                    grip, self._particles, tools[-1, index, :3, 3], self._start.scene.time_step
                )[: len(own)]
            own[:, 2, 3] = own[:, 2, 3].clip(min(own[0, 2, 3], (self._start.scene.ground or 0) + ABOVE_TABLE))
        self._path.follow(poses[1:], np.arange(1.0, len(poses)))

    def _leave(self) -> None:
        path = self._path
        path.wait()
        for index, grip in self._grips.items():
            edge = self._tools[self._last, index, :3, 3]
            path.opening[index], sweep = letting_go(grip, path.goal[index, :3, 3], edge)
            path.goal[index, :3, 3] += sweep
        path.closed[:], path.step = False, len(self._tools) - 1
        path.move()
        path.goal[self._active, 2, 3] = path.goal[self._active, 2, 3].clip(self._clear)
        path.move()
        path.goal, path.stall[:] = self._home.copy(), 0.0
        path.move()


def _without_tools(start: Episode) -> Episode:
    """The robot takes the place of the grippers that were recorded."""
    if not isinstance(start, Episode):
        return start
    keys: dict[str, Any] = dict.fromkeys(key for key in ACTION_KEYS if key != "controls")
    return dataclasses.replace(start, **keys)


def _where(chosen: torch.Tensor, first: ToolMotion, second: ToolMotion) -> ToolMotion:
    """The `first` for the tools and the samples that are `chosen` (1, S, H), and otherwise the `second`."""
    return replace(
        second,
        position=first.position.where(chosen[..., None], second.position),
        rotation=first.rotation.where(chosen[..., None], second.rotation),
        closed=first.closed.where(chosen, second.closed),
    )


def _at_steps(planned: Course, steps: np.ndarray) -> tuple[ToolMotion, torch.Tensor]:
    """Its motion and its particles (1, S, P, 3) m at `steps` (S,), which need not be whole."""
    before = torch.from_numpy(steps).long().clamp(max=planned.motion.steps - 1)

    def between(values: torch.Tensor) -> torch.Tensor:
        if not values.is_floating_point():
            return values[:, torch.from_numpy(steps).long()]
        shares = (torch.from_numpy(steps) - before).to(values).view(-1, *[1] * (values.ndim - 2))
        return torch.lerp(values[:, before], values[:, before + 1], shares)

    return planned.motion.map(between), between(planned.path)


def _with_sample(motion: ToolMotion, index: int, other: ToolMotion) -> ToolMotion:
    """With the first sample of the `other` at that `index`, where the twin's grasp begins."""
    chosen = (torch.arange(motion.steps + 1) == index)[None, :, None]
    return _where(chosen, other.between(0, 0), motion)

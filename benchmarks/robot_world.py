"""The stand-in for reality: a task's robot and object in MuJoCo, with nothing but friction to hold a grasp.

The robot has its own dynamics, position servos, a transport delay and a limited grip force. Its links touch
by the convex hulls of their collision meshes. Only the controller's inverse kinematics and the task's starts
and success are Pliant's.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np

from pliant.data.capture.reader import View
from pliant.geometry.poses import quaternions_of
from pliant.robot.looks import RobotLooks
from pliant.robot.rig import Rig
from pliant.synthetic import Specimen, World
from pliant.synthetic.mujoco_warnings import caught_warnings
from pliant.synthetic.skin import Skin, TexturedMesh, box_mesh
from pliant.synthetic.studio import Studio
from pliant.tasks import Obstacle, Task, TaskCamera
from pliant.tasks.shape import ObjectShape
from pliant.tasks.workcells import SETTLING_TIME, SUCCESS_TIME, Observations, observations_of

# Seconds: the transport delay, and the servos' time constant. The twin is told neither.
DELAY, _TIME_CONSTANT = 0.04, 0.07
# N m/rad and kg m^2 of the arm's joints, and of the fingers'.
_ARM, _FINGER = (3000.0, 1.0), (20.0, 0.004)
# N m on the fingers' motor. More would crush the toy.
_GRIP_TORQUE = {"rope": 0.2, "cloth": 1.0, "solid": 0.1}
_RUBBER_FRICTION = 1.5
_HULL_VERTICES = 48


class RobotScene:
    """A `rig` that starts at `home` (J,), the `specimen` and the `obstacles`.

    Attributes:
        target: (J,) what the servos are told.
    """

    def __init__(self, rig: Rig, home: np.ndarray, specimen: Specimen, obstacles: Sequence[Obstacle]) -> None:
        self.rig, self.home, self.obstacles = rig, home, obstacles
        self._bare = bare = World(specimen)
        spec = mujoco.MjSpec.from_string(
            specimen.mjcf(0, [box for each in obstacles for box in each.keys["boxes"]])
        )
        _add_robot(spec, rig, _GRIP_TORQUE[specimen.kind])
        self._model = model = spec.compile()
        self._data = mujoco.MjData(model)
        self._joints = np.array([model.joint(name).qposadr[0] for name in self.rig.tree.joints])
        self._looks, self._mesher = RobotLooks(self.rig), Skin(bare)
        # A real robot is not the colour that its description says.
        self._paint = (self._looks.colors * [0.8, 0.78, 0.7]).repeat(3, 0)
        self._walls = [
            box_mesh(box)._replace(colors=np.tile(each.color, (8, 1)))
            for each in obstacles
            for box in each.keys["boxes"]
        ]
        self._studios: dict[TaskCamera, Studio] = {}

    @property
    def nodes(self) -> np.ndarray:
        """(P, 3) m."""
        return self._data.flexvert_xpos.copy()

    @property
    def joints(self) -> np.ndarray:
        """(J,)."""
        return self._data.qpos[self._joints].copy()

    def lay(self, nodes: np.ndarray) -> None:
        """Start anew with the robot at home, and the object at `nodes` (P, 3) m."""
        model, data = self._model, self._data
        mujoco.mj_resetData(model, data)
        for joint in self.rig.robot.joints.values():
            if joint.type != "fixed":
                leader, multiplier, offset = joint.mimic or (joint.name, 1, 0)
                data.joint(joint.name).qpos = (
                    multiplier * self.home[self.rig.tree.joints.index(leader)] + offset
                )
        slides = model.jnt_qposadr[model.body_jntadr[model.flex_vertbodyid]][:, None] + np.arange(3)
        data.qpos[slides] = nodes + np.array([0, 0, 1e-4]) - self._bare.rest
        data.ctrl[:] = self.target = self.home
        self._under_way = deque([self.home] * round(DELAY / model.opt.timestep))
        self.has_diverged = np.zeros(1, bool)
        self.advance(SETTLING_TIME)

    def advance(self, seconds: float) -> None:
        model, data = self._model, self._data
        most = self.rig.speed * model.opt.timestep
        with caught_warnings():
            for _ in range(round(seconds / model.opt.timestep)):
                self._under_way.append(self.target)
                data.ctrl += (self._under_way.popleft() - data.ctrl).clip(-most, most)
                mujoco.mj_step(model, data)
        self.has_diverged[0] = data.warning.number.any()
        mujoco.mj_kinematics(model, data)
        mujoco.mj_flex(model, data)

    def views(self, cameras: Sequence[TaskCamera]) -> list[View]:
        """Through the `cameras`, by the renderer of the generated captures, with its noise."""
        poses, views = self.rig.tree.poses(self.joints), []
        # Each face has its own corners, so that it has one colour.
        corners = (
            self._looks.vertices(poses)[self._looks.faces].reshape(-1, 3) if cameras else np.empty((0, 3))
        )
        robot = TexturedMesh(corners, np.arange(len(corners)).reshape(-1, 3), corners, self._paint)
        for camera in cameras:
            link, mount = camera.mount(self.rig)
            if link or camera not in self._studios:
                lens = replace(camera.lens, world_from_camera=poses[link] @ mount, depth_scale=0.001)
                self._studios[camera] = Studio([lens], seed=round(10 * (self._data.time - SETTLING_TIME)))
            views += self._studios[camera].photograph(self._mesher(self.nodes), [robot, *self._walls])
        return views


class RobotWorld(RobotScene):
    """One scene of a `task` with the `specimen` in place of the twin. It can stand for `Workcells`.

    Attributes:
        shape: The specimen's.
    """

    def __init__(self, task: Task, specimen: Specimen, *, has_images: bool = False) -> None:
        super().__init__(task.rig, task.home, specimen, task.obstacles)
        self.task, self._has_images, bare = task, has_images, self._bare
        skin = bare.edges if specimen.kind == "rope" else bare.faces
        self.shape = ObjectShape.of(task.shape.kind, skin, bare.rest, specimen.parameters.radius)

    def reset(self, seeds: Sequence[int]) -> None:
        self.lay(self.task.start_pose(seeds[0], self.shape))
        self._steps_done, self.is_success = 0, np.zeros(1, bool)

    def command(self, actions: np.ndarray) -> np.ndarray:
        """Send `actions` (1, A) to the controller, and return the joint targets (J,)."""
        self.target = self.task.layout.joint_targets(actions, self.target[None])[0]
        return self.target

    def step(self, actions: np.ndarray) -> None:
        task = self.task
        self.command(actions)
        self.advance(1 / task.rate)
        is_done = task.success.holds(self.shape, self.nodes[None])[0] and not self.is_holding
        self._steps_done = (self._steps_done + 1) * is_done
        self.is_success[0] = self._steps_done >= SUCCESS_TIME * task.rate and not self.has_diverged[0]

    @property
    def is_holding(self) -> bool:
        """Whether the fingers are told to close further, or to stay shut, with the object at them."""
        rig = self.task.rig
        told, opening = rig.openings(self.target)[0], rig.openings(self.joints)[0]
        pads = rig.pad_poses(rig.tree.poses(self.joints))[0, :3, 3]
        is_near = np.linalg.norm(self.shape.surface(self.nodes) - pads, axis=1).min() < opening / 2 + 0.015
        return bool(is_near and told < max(opening - 0.004, 0.004))

    def observe(self) -> Observations:
        cameras = self.task.cameras if self._has_images else []
        images = {f"observation.images.{view.camera.name}": view.color for view in self.views(cameras)}
        return observations_of(self.task, self.joints[None], self.nodes[None], [images] if images else [])


def _add_robot(spec: mujoco.MjSpec, rig: Rig, grip_torque: float) -> None:
    bodies = {"": spec.worldbody}
    arm_joints = {rig.tree.joints[joint] for joint in rig.arm_joints}
    spec.compiler.degree = False
    for link in rig.tree.links[1:]:
        joint = rig.robot.links[link]
        pose, is_arm = joint.parent_from_joint, joint.name in arm_joints
        bodies[link] = body = bodies[joint.parent].add_body(
            pos=pose[:3, 3], quat=quaternions_of(pose), gravcomp=1
        )
        body.explicitinertial, body.mass, body.inertia = (
            True,
            1.0 if is_arm else 0.05,
            [1e-3 if is_arm else 2e-5] * 3,
        )
        if joint.type == "fixed":
            continue
        kind = mujoco.mjtJoint.mjJNT_HINGE if joint.type == "revolute" else mujoco.mjtJoint.mjJNT_SLIDE
        # A slide is taken as the end of a finger of 5 cm.
        lever = 1.0 if joint.type == "revolute" else 0.05
        stiffness, armature = np.array(_ARM if is_arm else _FINGER) / lever**2
        body.add_joint(name=joint.name, type=kind, axis=joint.axis, armature=armature)
        if joint.mimic:
            equality = spec.add_equality(
                type=mujoco.mjtEq.mjEQ_JOINT, name1=joint.name, name2=joint.mimic.leader
            )
            equality.objtype, equality.data[:5] = (
                mujoco.mjtObj.mjOBJ_JOINT,
                [joint.mimic.offset, joint.mimic.multiplier, 0, 0, 0],
            )
    for name in rig.tree.joints:
        lever = 1.0 if rig.robot.joints[name].type == "revolute" else 0.05
        stiffness = (_ARM if name in arm_joints else _FINGER)[0] / lever**2
        actuator = spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        actuator.set_to_position(kp=stiffness, kv=_TIME_CONSTANT * stiffness)
        if name not in arm_joints:
            actuator.forcerange = grip_torque / lever * np.array([-1, 1])
    for number, mesh in enumerate(rig.collision_meshes):
        if rig.tree.drives[rig.tree.links.index(mesh.link)].any():
            spec.add_mesh(name=f"hull{number}", uservert=mesh.vertices.ravel(), maxhullvert=_HULL_VERTICES)
            # The links touch everything but each other.
            geom = bodies[mesh.link].add_geom(
                type=mujoco.mjtGeom.mjGEOM_MESH, meshname=f"hull{number}", contype=1, conaffinity=0
            )
            # A contact's stiffness scales with a vertex's mass, so by default the fingers would sink in.
            geom.priority, geom.friction[0] = 1, _RUBBER_FRICTION
            geom.solref, geom.solimp[:3] = [2 * spec.option.timestep, 1], [0.999, 0.9999, 0.001]

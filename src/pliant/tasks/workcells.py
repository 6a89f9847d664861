"""A batch of episodes of one task: the robot follows its commands, and the twin answers to its touch."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pliant.data.episode import Episode
from pliant.errors import DivergenceError, InputError, PliantWarning
from pliant.geometry.poses import quaternions_of
from pliant.geometry.sampling import subsample_evenly
from pliant.models import Actions
from pliant.models.batch import joined
from pliant.models.springs import SpringState
from pliant.robot.capsules import gaps_to_capsules
from pliant.robot.hand import PAD_LENGTH
from pliant.robot.servo import Servo
from pliant.rollout.windows import Window, observation
from pliant.tasks.obstacles import episode_keys
from pliant.tasks.pinching import Pinches
from pliant.tasks.starts import Look
from pliant.tasks.task import Task

# Seconds: for the object to come to rest before an episode, and for which success must last.
SETTLING_TIME, SUCCESS_TIME = 0.3, 0.5
# Seconds. Contact and grasping are updated this often at least, and a twin of markers needs no more.
_LONGEST_STEP = 0.034
# Materials that are drawn from the posterior once, for the episodes to choose among.
_MATERIALS = 256
# The solver gets so many of the links' capsules, those nearest to the object, as judged by so many nodes.
_NEAR_LINKS, _PROBED_NODES = 8, 48

Observations = dict[str, np.ndarray]


class Workcells:
    """`count` scenes of a `task`, which share a material. Each is reset by a seed, on its own or with others.

    Attributes:
        joints: (B, J) now.
        steps: (B,) the actions since each was reset.
        is_success: (B,).
        has_diverged: (B,) whether the last action made the twin unstable. It then stays as it was.
    """

    def __init__(self, task: Task, count: int = 1) -> None:
        self.task, rig = task, task.rig
        self._substeps = math.ceil(1 / task.rate / _LONGEST_STEP)
        self._model = task.physics.retimed(1 / task.rate / self._substeps)
        self._materials = task.twin.posterior.plausible_materials(self._model, _MATERIALS)
        lags = np.array([arm.lag for arm in rig.arms])[rig.owners]
        self._servo = Servo(lags[:, 0], lags[:, 1], 1 / task.rate, self._substeps)
        self._pinches, self._state = Pinches(rig.hands, task.shape, count), list[SpringState]()
        self._probed = subsample_evenly(np.arange(len(task.shape.flat)), _PROBED_NODES)
        self.joints = np.tile(task.home, (count, 1))
        self._commands = self.joints[:, None].repeat(self._servo.memory, 1)
        self.steps, self._steps_done = np.zeros((2, count), int)
        self.is_success, self.has_diverged = np.zeros((2, count), bool)
        self._looks: dict[int, Look] = {}

    def _still_episode(self) -> Episode:
        task, hands = self.task, self.task.rig.hands
        # A bare tool's two shapes are stretched to as many as fingers have.
        most = max(len(hand.openings) for hand in hands)
        rows = [np.linspace(0, len(hand.openings) - 1, most).round().astype(int) for hand in hands]
        return Episode.still(
            task.shape.flat,
            ground=task.table,
            gripper_position=np.zeros((2, len(hands), 3)),
            gripper_closed=np.zeros((2, len(hands)), bool),
            finger_capsules=[hand.capsules[each] for hand, each in zip(hands, rows, strict=True)],
            finger_openings=[
                hand.openings[each] + 1e-9 * np.arange(most) for hand, each in zip(hands, rows, strict=True)
            ],
            **episode_keys(task.obstacles),
        )

    @property
    def nodes(self) -> np.ndarray:
        """(B, P, 3) m."""
        if not self._state:
            raise InputError("The environment has not started. Call `reset` first.")
        return self._state[0].positions.double().numpy()

    @property
    def is_over(self) -> np.ndarray:
        """(B,)."""
        return self.is_success | self.has_diverged | (self.steps >= self.task.steps_in(self.task.seconds))

    @torch.no_grad()
    def reset(self, seeds: Sequence[int], rows: np.ndarray | None = None) -> None:
        """Start the scenes in `rows`, by default all. The material changes only if all start anew."""
        task, count = self.task, len(self.joints)
        rows = np.arange(count) if rows is None else rows
        if len(rows) == count:
            if task.start.material:
                self._materials[np.random.default_rng([seeds[0], 1]).integers(_MATERIALS)]()
            half_width = max(hand.half_width for hand in task.rig.hands)
            self._model.grippers.set_pads(
                (1.5 * half_width, half_width, PAD_LENGTH), swivels=task.shape.kind == "cloth"
            )
        self.joints[rows], self._commands[rows] = task.home, task.home
        self.steps[rows], self._steps_done[rows], self.is_success[rows], self.has_diverged[rows] = (
            0,
            0,
            False,
            False,
        )
        self._pinches.reset(rows)
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            self._looks[row] = task.start.look(len(task.cameras), np.random.default_rng([seed, 2]))
        poses = np.array([task.start_pose(seed) for seed in seeds])
        scene = observation([Window.whole(self._still_episode(), 1)] * len(rows))
        state = self._model.state_at(poses, 0 * poses, scene)
        path = self.joints[rows, None].repeat(1 + round(SETTLING_TIME / self._model.time_step), 1)
        closed = np.zeros((*path.shape[:2], len(task.rig.hands)), bool)
        self._replace(rows, self._model.advance(state, self._actions(path, closed, poses))[1])

    @torch.no_grad()
    def step(self, actions: np.ndarray) -> None:
        """Apply `actions` (B, A), which have been checked, for one period."""
        task, nodes = self.task, self.nodes
        targets = task.layout.joint_targets(actions, self._commands[:, 0])
        self._commands = np.concatenate([targets[:, None], self._commands[:, :-1]], 1)
        path, closed = self._robot_motion(nodes)
        self.joints, rows, motion = (
            path[:, -1].copy(),
            np.arange(len(nodes)),
            self._actions(path, closed, nodes),
        )
        self.has_diverged[:] = False
        while len(rows):
            is_all = len(rows) == len(nodes)
            state, own = (each if is_all else each.select(rows.tolist()) for each in (self._state[0], motion))
            try:
                self._replace(rows, self._model.advance(state, own)[1])
                break
            except DivergenceError as error:
                warnings.warn(f"An episode has failed. {error}", PliantWarning, stacklevel=2)
                self.has_diverged[rows[error.rollout]] = True
                rows = np.delete(rows, error.rollout)
        is_done = task.success.holds(task.shape, self.nodes) & ~self._pinches.holding.any(1)
        self.steps, self._steps_done = self.steps + 1, (self._steps_done + 1) * is_done
        self.is_success = (self._steps_done >= SUCCESS_TIME * task.rate) & ~self.has_diverged

    def observe(self) -> Observations:
        """The observations of all scenes, each with a first axis of B."""
        task, nodes = self.task, self.nodes
        images = []
        if task.cameras:
            poses = task.rig.tree.poses(self.joints)
            images = [
                task.imager.images(nodes[row], poses[row], self._looks[row]) for row in range(len(nodes))
            ]
        return observations_of(task, self.joints, nodes, images)

    def _replace(self, rows: np.ndarray, state: SpringState) -> None:
        state = replace(state, reactions=state.reactions[:, :0])
        if len(rows) < len(self.joints):
            order = np.arange(len(self.joints))
            order[rows] = len(order) + np.arange(len(rows))
            state = joined([self._state[0], state]).select(order.tolist())
        self._state = [state]

    def _robot_motion(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The joints (B, T + 1, J) over the coming period, and whether each hand holds (B, T + 1, H)."""
        rig, pinches, joints = self.task.rig, self._pinches, self.joints
        most, arms = rig.speed * self._model.time_step, rig.arm_joints
        least = rig.openings(self._commands).min(1)
        pinches.measure(nodes, rig.pad_poses(rig.tree.poses(joints)), rig.openings(joints), least)
        path, closed = [joints], []
        for step in range(self._substeps):
            command = self._servo.acting(self._commands, step)
            change = self._servo.gains * (command - joints)
            # All joints of an arm slow down alike, so that its tool keeps to its path.
            for arm in range(len(rig.arms)):
                own = arms[rig.owners[arms] == arm]
                change[:, own] /= np.maximum(1, np.abs(change[:, own] / most[own]).max(1, keepdims=True))
            moved = joints + change.clip(-most, most)
            openings = np.maximum(rig.openings(moved), np.minimum(pinches.stall, rig.openings(joints)))
            closed.append(pinches.update(openings, rig.openings(command)))
            path.append(
                joints := rig.above_table(rig.with_openings(moved, openings), joints, self.task.table)
            )
        return np.stack(path, 1), np.stack([*closed, closed[-1]], 1)

    def _actions(self, path: np.ndarray, closed: np.ndarray, nodes: np.ndarray) -> Actions:
        """For the model, with the joints along `path` (B, T + 1, J) and the object at `nodes` (B, P, 3) m."""
        rig, tensor = self.task.rig, self._model.gravity.new_tensor
        poses = rig.tree.poses(path)
        pads = rig.pad_poses(poses)
        rotations = quaternions_of(pads)
        # The solver interpolates between the samples, so their signs must agree.
        rotations *= np.where((rotations * rotations[:, :1]).sum(-1, keepdims=True) < 0, -1, 1)
        position, links = tensor(pads[..., :3, 3]), self._links_near(rig.link_capsules(poses), nodes)
        tools = position, tensor(rotations), torch.from_numpy(closed), tensor(rig.openings(path))
        return Actions((), position[:, :, :0], *tools, links=None if links is None else tensor(links))

    def _links_near(self, capsules: np.ndarray, nodes: np.ndarray) -> np.ndarray | None:
        """Of `capsules` (B, T + 1, K, 7) m, the few that may touch the object, or None if none may."""
        gaps = gaps_to_capsules(nodes[:, self._probed], capsules[:, -1]).min(-1)
        travel = np.abs(capsules[:, -1] - capsules[:, 0]).max(-1)
        if (gaps - 2 * travel > 0.25 * self.task.shape.size).all():
            return None
        nearest = np.argsort(gaps, 1)[:, None, :_NEAR_LINKS, None]
        return np.take_along_axis(capsules, nearest, 2)


def observations_of(
    task: Task, joints: np.ndarray, nodes: np.ndarray, images: Sequence[dict[str, Any]]
) -> Observations:
    """From the `joints` (B, J), the `nodes` (B, P, 3) m, and each scene's `images` if there are cameras."""
    numbers = {"observation.state": task.layout.of_joints(joints), "joints": joints, "nodes": nodes}
    pictures = {key: np.stack([each[key] for each in images]) for key in (images[0] if images else ())}
    return {key: value.astype(np.float32) for key, value in numbers.items()} | pictures

"""A batch of episodes of one task: the robot follows its commands, and the twin answers to its touch."""

import math
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from pliant.data.episode import Episode
from pliant.errors import DivergenceError, InputError, PliantWarning
from pliant.geometry.poses import quaternions_of
from pliant.geometry.sampling import subsample_evenly
from pliant.kernels.compiling import thread_count
from pliant.kernels.torch_state import one_torch_thread
from pliant.models import Actions, Springs
from pliant.models.batch import joined
from pliant.models.springs import SpringState
from pliant.robot.capsules import gaps_to_capsules
from pliant.robot.pads import PAD_LENGTH
from pliant.rollout.windows import Window, observation
from pliant.tasks.drive import Drive
from pliant.tasks.obstacles import episode_keys
from pliant.tasks.starts import Look
from pliant.tasks.task import Task

# Seconds: for the object to come to rest before an episode, and for which success must last.
SETTLING_TIME, SUCCESS_TIME = 0.3, 0.5
# Seconds. The robot's pose, and whether its fingers hold, reach the twin at least this often.
_LONGEST_STEP = 0.034
# Materials that are drawn once, for the episodes to choose among.
_MATERIALS = 256
# A twin that was never fitted has no posterior. Each of its constants varies by up to this factor.
_UNFITTED_SPREAD = 1.5
# The solver gets so many of the links' capsules, those nearest to the object, as judged by so many nodes.
_NEAR_LINKS, _PROBED_NODES = 8, 48

Observations = dict[str, np.ndarray]


class Workcells:
    """`count` scenes of a `task`, which share a material. Each is reset by a seed, alone or with others.

    Attributes:
        steps: (B,) the actions since each was reset.
        is_success: (B,).
        has_diverged: (B,) whether the last action made the twin unstable. It then stays as it was.
    """

    def __init__(self, task: Task, count: int = 1) -> None:
        substeps = math.ceil(1 / task.rate / _LONGEST_STEP)
        self.task, self._drive = task, Drive(task, count, substeps)
        self._model = task.physics.retimed(1 / task.rate / substeps)
        self._materials = _materials(task, self._model)
        self._probed = subsample_evenly(np.arange(len(task.shape.flat)), _PROBED_NODES)
        self._surroundings = Window.whole(_still_episode(task), 1)
        self.steps, self._steps_done = np.zeros((2, count), int)
        self.is_success, self.has_diverged = np.zeros((2, count), bool)
        self._looks: dict[int, Look] = {}
        self._last_state: SpringState | None = None

    @property
    def _state(self) -> SpringState:
        if self._last_state is None:
            raise InputError("The environment has not started. Call `reset` first, with no `reset_mask`.")
        return self._last_state

    @property
    def nodes(self) -> np.ndarray:
        """(B, P, 3) m."""
        return self._state.positions.double().numpy()

    @property
    def joints(self) -> np.ndarray:
        """(B, J)."""
        return self._drive.joints

    @property
    def is_over(self) -> np.ndarray:
        """(B,)."""
        return self.is_success | self.has_diverged | (self.steps >= self.task.steps_in(self.task.seconds))

    @torch.no_grad()
    @one_torch_thread()
    def reset(self, seeds: Sequence[int], rows: np.ndarray | None = None) -> None:
        """Start the scenes in `rows`, by default all. The material changes only if all start anew."""
        task, model = self.task, self._model
        rows = np.arange(len(self.steps)) if rows is None else rows
        if len(rows) == len(self.steps):
            if task.start.material:
                self._materials[int(np.random.default_rng([seeds[0], 1]).integers(_MATERIALS))]()
            width = max(hand.half_width for hand in task.rig.hands)
            model.grippers.set_pads((1.5 * width, width, PAD_LENGTH), swivels=task.shape.kind == "cloth")
        self._drive.reset(rows)
        for counter in (self.steps, self._steps_done, self.is_success, self.has_diverged):
            counter[rows] = 0
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            self._looks[row] = task.start.look(len(task.cameras), np.random.default_rng([seed, 2]))
        poses = np.array([task.start_pose(seed) for seed in seeds])
        state = model.state_at(poses, 0 * poses, observation([self._surroundings] * len(rows)))
        waiting = self.joints[rows, None].repeat(1 + round(SETTLING_TIME / model.time_step), 1)
        holding = np.zeros((*waiting.shape[:2], len(task.rig.hands)), bool)
        self._replace(rows, model.advance(state, self._actions(waiting, holding, poses))[1])

    @torch.no_grad()
    @one_torch_thread()
    def step(self, actions: np.ndarray) -> None:
        """Apply `actions` (B, A), which have been checked, for one period."""
        task, nodes = self.task, self.nodes
        self._advance(self._actions(*self._drive.follow(actions, nodes), nodes))
        is_done = task.success.holds(task.shape, self.nodes) & ~self._drive.pinches.holding.any(1)
        self.steps, self._steps_done = self.steps + 1, (self._steps_done + 1) * is_done
        self.is_success = (self._steps_done >= SUCCESS_TIME * task.rate) & ~self.has_diverged

    @one_torch_thread()
    def observe(self) -> Observations:
        """The observations of all scenes, each with a first axis of B."""
        task, nodes, images = self.task, self.nodes, []
        if task.cameras:
            scenes = nodes, task.rig.tree.poses(self.joints), [self._looks[row] for row in range(len(nodes))]
            # Not the kernels' own pool, whose threads would wait for one another.
            with ThreadPoolExecutor(thread_count()) as pool:
                images = list((pool.map if len(nodes) > 1 else map)(task.imager.images, *scenes))
        return observations_of(task, self.joints, nodes, images)

    def _advance(self, motion: Actions) -> None:
        """A scene that diverges is left out, and the others go on."""
        self.has_diverged[:] = False
        state, rows = self._state, np.arange(len(self.steps))
        while len(rows):
            try:
                return self._replace(rows, self._model.advance(state, motion)[1])
            except DivergenceError as error:
                warnings.warn(f"An episode has failed. {error}", PliantWarning, stacklevel=2)
                self.has_diverged[rows[error.rollout]] = True
                kept = np.delete(np.arange(len(rows)), error.rollout).tolist()
                state, motion, rows = state.select(kept), motion.select(kept), rows[kept]
        return None

    def _replace(self, rows: np.ndarray, state: SpringState) -> None:
        state = replace(state, reactions=state.reactions[:, :0])
        if len(rows) < len(self.steps):
            order = np.arange(len(self.steps))
            order[rows] = len(order) + np.arange(len(rows))
            state = joined([self._state, state]).select(order.tolist())
        self._last_state = state

    def _actions(self, path: np.ndarray, holding: np.ndarray, nodes: np.ndarray) -> Actions:
        """For the model, from what `Drive.follow` returns and the object's `nodes` (B, P, 3) m."""
        rig, tensor = self.task.rig, self._model.gravity.new_tensor
        poses = rig.tree.poses(path)
        pads = rig.pad_poses(poses)
        rotations = quaternions_of(pads)
        # The solver interpolates between the samples, so their signs must agree.
        rotations *= np.where((rotations * rotations[:, :1]).sum(-1, keepdims=True) < 0, -1, 1)
        position, links = tensor(pads[..., :3, 3]), self._links_near(rig.link_capsules(poses), nodes)
        tools = position, tensor(rotations), torch.from_numpy(holding), tensor(rig.openings(path))
        return Actions((), position[:, :, :0], *tools, links=None if links is None else tensor(links))

    def _links_near(self, capsules: np.ndarray, nodes: np.ndarray) -> np.ndarray | None:
        """Of `capsules` (B, T + 1, K, 7) m, the few that may touch the object, or None if none may."""
        gaps = gaps_to_capsules(nodes[:, self._probed], capsules[:, -1]).min(-1)
        travel = np.abs(capsules[:, -1] - capsules[:, 0]).max(-1)
        if (gaps - 2 * travel > 0.25 * self.task.shape.size).all():
            return None
        return np.take_along_axis(capsules, np.argsort(gaps, 1)[:, None, :_NEAR_LINKS, None], 2)


def first_of(observations: Observations) -> Observations:
    """Those of a batch's first scene."""
    return {key: value[0] for key, value in observations.items()}


def observations_of(
    task: Task, joints: np.ndarray, nodes: np.ndarray, images: Sequence[Observations]
) -> Observations:
    """From the `joints` (B, J), the `nodes` (B, P, 3) m, and each scene's `images` if there are cameras."""
    numbers = {"observation.state": task.layout.of_joints(joints), "joints": joints, "nodes": nodes}
    pictures = {key: np.stack([each[key] for each in images]) for key in (images[0] if images else ())}
    return {key: value.astype(np.float32) for key, value in numbers.items()} | pictures


def _materials(task: Task, model: Springs) -> Sequence[Callable[[], None]]:
    """Functions that each give the `model` one material."""
    if task.twin.posterior.keys:
        return task.twin.posterior.plausible_materials(model, _MATERIALS)
    constants = model.log_constants()
    first = {name: value.detach().clone() for name, value in constants.items()}

    def scale(factors: np.ndarray) -> None:
        for (name, value), factor in zip(constants.items(), factors, strict=True):
            value.copy_(first[name] + math.log(factor))
        model.clamp_parameters()

    draws = _UNFITTED_SPREAD ** np.random.default_rng(0).uniform(-1, 1, (_MATERIALS, len(constants)))
    return [partial(scale, each) for each in draws]


def _still_episode(task: Task) -> Episode:
    """It carries the table, the obstacles and the pads' shapes to the model."""
    hands = task.rig.hands
    return Episode.still(
        task.shape.flat,
        ground=task.table,
        gripper_position=np.zeros((2, len(hands), 3)),
        gripper_closed=np.zeros((2, len(hands)), bool),
        finger_capsules=[hand.capsules for hand in hands],
        finger_openings=[hand.openings for hand in hands],
        **episode_keys(task.obstacles),
    )

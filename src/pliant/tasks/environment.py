"""A task as a Gymnasium environment, single or vectorised. It needs the `gym` extra."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pliant._util.arguments import require_whole
from pliant._util.extras import from_extra
from pliant.kernels.compiling import thread_count
from pliant.kernels.torch_state import one_torch_thread
from pliant.planning.environment import (
    checked_options,
    checked_render_mode,
    checked_reset_mask,
    use_one_thread_if_forked,
)
from pliant.tasks.backdrop import FAR
from pliant.tasks.imaging import OBSTACLE
from pliant.tasks.task import Task
from pliant.tasks.task_file import load_task
from pliant.tasks.workcells import Observations, Workcells, first_of

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = from_extra("gymnasium", "gym", "The environment")

# Of positions and joints, since Gymnasium wants finite bounds.
_BOUND = 1e4


class TaskEnv(gymnasium.Env):
    """A robot that does a task with the twin. `reset(seed=k)` gives the start k of `collect` and `score`.

    The reward is one at success, which ends the episode, and otherwise zero.

    Args:
        task: A `Task`, or as for `load_task` its file or name.
        render_mode: "rgb_array" for an overview of the scene, or None.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, task: Task | str | os.PathLike[str], render_mode: str | None = None) -> None:
        use_one_thread_if_forked()
        self.task = task if isinstance(task, Task) else load_task(task)
        self.render_mode, self._scenes = checked_render_mode(render_mode), Workcells(self.task)
        self.metadata = self.metadata | {"render_fps": self.task.rate}
        self.action_space, self.observation_space = _spaces_of(self.task)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observations, dict[str, Any]]:
        checked_options(options)
        super().reset(seed=seed)
        self._scenes.reset([int(self.np_random.integers(2**62)) if seed is None else seed])
        return first_of(self._scenes.observe()), {"is_success": False}

    def step(self, action: ArrayLike) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        self._scenes.step(self.task.layout.checked(action)[None])
        is_success, is_over = bool(self._scenes.is_success[0]), bool(self._scenes.is_over[0])
        return (
            first_of(self._scenes.observe()),
            float(is_success),
            is_success,
            is_over and not is_success,
            {"is_success": is_success},
        )

    def render(self) -> Any:
        return self.task.overview(self._scenes.nodes[0], self._scenes.joints[0]) if self.render_mode else None


class TaskVectorEnv(gymnasium.vector.VectorEnv):
    """`num_envs` copies of `TaskEnv`, simulated in batches. `reset` also takes a `reset_mask` (num_envs,).

    Args:
        num_envs: The number of copies.
        task: As for `TaskEnv`.
        materials: The number of batches, each of one material. A batch draws another when all its episodes
            start at once.
        render_mode: As for `TaskEnv`.
    """

    metadata = TaskEnv.metadata | {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int,
        task: Task | str | os.PathLike[str],
        *,
        materials: int = 4,
        render_mode: str | None = None,
    ) -> None:
        for name, value in (("num_envs", num_envs), ("materials", materials)):
            require_whole(name, value, 1, 65_536)
        self.task = task if isinstance(task, Task) else load_task(task)
        self.num_envs, self.render_mode = num_envs, checked_render_mode(render_mode)
        self.metadata = self.metadata | {"render_fps": self.task.rate}
        self._rows = np.array_split(np.arange(num_envs), min(materials, num_envs))
        self._batches = [Workcells(self.task, len(rows)) for rows in self._rows]
        self.single_action_space, self.single_observation_space = _spaces_of(self.task)
        self.action_space = gymnasium.vector.utils.batch_space(self.single_action_space, num_envs)
        self.observation_space = gymnasium.vector.utils.batch_space(self.single_observation_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observations, dict[str, Any]]:
        selected = checked_reset_mask(checked_options(options, "reset_mask"), self.num_envs)
        super().reset(seed=seed)
        self._restart(selected, None if seed is None else seed + np.arange(self.num_envs))
        return self._observations(), self._info()

    def step(
        self, actions: ArrayLike
    ) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        given, was_over = self.task.layout.checked(actions, self.num_envs), self._joined("is_over")
        going = [
            (batch, given[rows])
            for rows, batch in zip(self._rows, self._batches, strict=True)
            if not was_over[rows].all()
        ]
        # One batch's kernel runs while another's Python does.
        with one_torch_thread(), ThreadPoolExecutor(thread_count()) as pool:
            list(pool.map(lambda job: job[0].step(job[1]), going))
        self._restart(was_over, None)
        is_success = self._joined("is_success")
        return (
            self._observations(),
            is_success.astype(float),
            is_success,
            self._joined("is_over") & ~is_success,
            self._info(),
        )

    def render(self) -> Any:
        return (
            tuple(map(self.task.overview, self._joined("nodes"), self._joined("joints")))
            if self.render_mode
            else None
        )

    def _restart(self, selected: np.ndarray, seeds: np.ndarray | None) -> None:
        for rows, batch in zip(self._rows, self._batches, strict=True):
            if len(own := np.flatnonzero(selected[rows])):
                chosen = self.np_random.integers(2**62, size=len(own)) if seeds is None else seeds[rows[own]]
                batch.reset(chosen.tolist(), own)

    def _joined(self, name: str) -> np.ndarray:
        return np.concatenate([getattr(batch, name) for batch in self._batches])

    def _observations(self) -> Observations:
        parts = [batch.observe() for batch in self._batches]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def _info(self) -> dict[str, Any]:
        return {"is_success": self._joined("is_success"), "_is_success": np.ones(self.num_envs, bool)}


def _spaces_of(task: Task) -> tuple[gymnasium.spaces.Box, gymnasium.spaces.Dict]:
    """The action space and the observation space of a single environment."""
    box, layout = gymnasium.spaces.Box, task.layout
    shapes = {
        "observation.state": layout.low.shape,
        "joints": task.home.shape,
        "nodes": task.shape.flat.shape,
    }
    spaces: dict[str, Any] = {key: box(-_BOUND, _BOUND, shape) for key, shape in shapes.items()}
    for camera in task.cameras:
        shape = camera.lens.size[::-1]
        spaces[f"observation.images.{camera.name}"] = box(0, 255, (*shape, 3), np.uint8)
        if camera.depth:
            spaces[f"observation.depth.{camera.name}"] = box(0, FAR, shape)
        if camera.mask:
            spaces[f"observation.masks.{camera.name}"] = box(0, OBSTACLE, shape, np.uint8)
    return box(layout.low.astype(np.float32), layout.high.astype(np.float32)), gymnasium.spaces.Dict(spaces)


gymnasium.register("pliant/Task-v0", f"{__name__}:TaskEnv", vector_entry_point=f"{__name__}:TaskVectorEnv")

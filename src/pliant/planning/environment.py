"""A twin as a Gymnasium environment, single or vectorised. It needs the `gym` extra."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from pliant._util.arguments import require_whole
from pliant._util.extras import from_extra
from pliant._util.text import listing
from pliant.errors import InputError
from pliant.planning.environment_batch import EpisodeBatch
from pliant.planning.environment_task import OBSERVATION_BOUND, STEP_SECONDS

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = from_extra("gymnasium", "gym", "The environment")

_METADATA = {"render_modes": ["rgb_array"], "render_fps": round(1 / STEP_SECONDS)}
_IMPORTING_PROCESS = os.getpid()
_ALL = np.ones(1, bool)


class TwinEnv(gymnasium.Env):
    """The task of moving the twin from `start` to the goal in `costs`, with a random material per episode.

    A step lasts 0.1 s. `EnvironmentTask` gives the layout of actions and observations.
    `reset(options={"start": episode})` uses another start for that one episode.

    Args:
        twin: A twin, or the path of its file.
        costs: As for `plan`. The reward is minus their sum, minus the limits' violation in metres.
        start: The initial scene, as for `plan`.
        grippers: The number of grippers, if more than `start` has.
        controls: The actuators' lowest and highest values, as for `plan`.
        seconds: The time after which an episode is truncated. By default 6.
        tolerance: The distance from the goal in metres that counts as `is_success`, as for a plan's
            `reached`.
        randomise: Each material constant is scaled up or down by at most this factor. By default 1.5.
        device: As in `Twin.to`. By default the twin's own, and for a file "auto".
        render_mode: "rgb_array" or None.

    Attributes:
        origin: (3,) m, the origin of observed positions. It is zero unless the scene has large coordinates.
    """

    metadata = _METADATA

    def __init__(self, *task: Any, render_mode: str | None = None, **options: Any) -> None:
        use_one_thread_if_forked()
        self.render_mode = checked_render_mode(render_mode)
        self._worlds = EpisodeBatch(1, 1, None, *task, **options)
        self.action_space, self.observation_space = _spaces_of(self._worlds)
        self.origin = self._worlds.origin

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        start = checked_options(options, "start").get("start")
        super().reset(seed=seed)
        self._worlds.reset(self.np_random, _ALL, start)
        return self._worlds.observations[0].copy(), self._info()

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        worlds = self._worlds
        worlds.step(np.asarray(action)[None], _ALL)
        info = {key: each for key, each in self._info().items() if key != "material"}
        return (
            worlds.observations[0].copy(),
            float(worlds.rewards[0]),
            False,
            bool(worlds.is_truncated[0]),
            info,
        )

    def render(self) -> Any:
        return self._worlds.pictures()[0] if self.render_mode else None

    def _info(self) -> dict[str, Any]:
        return {key: each[0].copy() for key, each in self._worlds.info.items()}


class TwinVectorEnv(gymnasium.vector.VectorEnv):
    """`num_envs` copies of `TwinEnv`, simulated in batches.

    `reset` also takes the option `reset_mask` (num_envs,), which is true for the environments to reset.

    Args:
        materials: The number of materials shared by the episodes that start together. Each is one batch.
        max_episode_steps: The steps after which an episode is truncated, unless `seconds` is given and
            shorter.
    """

    metadata = _METADATA | {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int,
        *task: Any,
        materials: int = 4,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        for name, value in (("num_envs", num_envs), ("materials", materials)):
            require_whole(name, value, 1, 65_536)
        self.num_envs, self.render_mode = num_envs, checked_render_mode(render_mode)
        # As for `gymnasium.make`, -1 is no limit.
        max_steps = None if max_episode_steps == -1 else max_episode_steps
        self._worlds = EpisodeBatch(num_envs, materials, max_steps, *task, **options)
        self.single_action_space, self.single_observation_space = _spaces_of(self._worlds)
        self.action_space = gymnasium.vector.utils.batch_space(self.single_action_space, num_envs)
        self.observation_space = gymnasium.vector.utils.batch_space(self.single_observation_space, num_envs)
        self.origin = self._worlds.origin

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        given = checked_options(options, "start", "reset_mask")
        selected = checked_reset_mask(given, self.num_envs)
        super().reset(seed=seed)
        self._worlds.reset(self.np_random, selected, given.get("start"))
        return self._worlds.observations.copy(), self._info(selected, selected)

    def step(
        self, actions: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        worlds, was_truncated, none = self._worlds, self._worlds.is_truncated, np.zeros(self.num_envs, bool)
        worlds.step(actions, ~was_truncated)
        if was_truncated.any():
            worlds.reset(self.np_random, was_truncated)
        info = self._info(~none, was_truncated)
        return worlds.observations.copy(), worlds.rewards.copy(), none, worlds.is_truncated, info

    def render(self) -> Any:
        return tuple(self._worlds.pictures()) if self.render_mode else None

    def _info(self, reported: np.ndarray, were_reset: np.ndarray) -> dict[str, Any]:
        """In Gymnasium's form, in which `_key` (num_envs,) says for which environments `key` holds."""
        info: dict[str, np.ndarray] = {}
        for key, values in self._worlds.info.items():
            if (mask := were_reset if key == "material" else reported).any():
                info |= {key: values.copy(), f"_{key}": mask.copy()}
        return info


def _spaces_of(worlds: EpisodeBatch) -> tuple[gymnasium.spaces.Box, gymnasium.spaces.Box]:
    """The action space and the observation space of a single environment."""
    return (
        gymnasium.spaces.Box(-1, 1, (worlds.task.action_size,)),
        gymnasium.spaces.Box(-OBSERVATION_BOUND, OBSERVATION_BOUND, worlds.observations.shape[1:]),
    )


def use_one_thread_if_forked() -> None:
    """A forked worker has none of its parent's OpenMP threads, and PyTorch would wait for them."""
    if os.getpid() != _IMPORTING_PROCESS:
        torch.set_num_threads(1)


def checked_reset_mask(options: Mapping[str, Any], count: int) -> np.ndarray:
    """(count,) which environments to reset."""
    selected = np.asarray(options.get("reset_mask", np.ones(count, bool)))
    if not (selected.dtype == bool and selected.shape == (count,) and selected.any()):
        raise InputError(f"`reset_mask` is {selected}. Give {count} booleans, of which at least one is true.")
    return selected


def checked_render_mode(render_mode: str | None) -> str | None:
    if render_mode not in (None, "rgb_array"):
        raise InputError(f"`render_mode` is {render_mode!r}. Give 'rgb_array' or None.")
    return render_mode


def checked_options(options: Any, *known: str) -> Mapping[str, Any]:
    if not isinstance(options, Mapping | None):
        raise InputError(f"`options` is {type(options).__name__}. Give a dictionary of: {', '.join(known)}.")
    if unknown := [key for key in options or {} if key not in known]:
        raise InputError(f"`reset` has no option {unknown[0]!r}. It takes: {listing(known)}.")
    return options or {}


gymnasium.register("pliant/Twin-v0", f"{__name__}:TwinEnv", vector_entry_point=f"{__name__}:TwinVectorEnv")

"""A twin as a Gymnasium environment, single or vectorised. It needs the `gym` extra."""

import os
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from pliant.data.arguments import within
from pliant.data.episode import Episode
from pliant.data.extras import from_extra
from pliant.data.sampling import spread
from pliant.errors import DivergenceError, InputError, PliantWarning
from pliant.models import Model
from pliant.planning.costs import Costs, Rollout, listed
from pliant.planning.drawing import Stage
from pliant.planning.materials import material_names, with_material
from pliant.planning.motion import Motion
from pliant.planning.objective import Objective, started
from pliant.planning.planner import control_bounds
from pliant.planning.simulation import Simulation
from pliant.twin.twin import Twin, load

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = from_extra("gymnasium", "gym", "The environment")

_STEP, _SHOWN = 0.1, 32  # s, particles
_FARTHEST = 1e4
_METADATA = {"render_modes": ["rgb_array"], "render_fps": round(1 / _STEP)}


class _Worlds:
    """`count` copies of one task, in groups that share a material and are simulated as one batch."""

    def __init__(
        self,
        count: int,
        materials: int,
        twin: Twin | str | os.PathLike[str],
        costs: Costs,
        start: Episode | None = None,
        *,
        grippers: int | None = None,
        seconds: float = 6.0,
        tolerance: float = 0.02,
        randomise: float = 1.5,
        controls: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        twin = twin if isinstance(twin, Twin) else load(twin)
        costs = listed(costs)
        self._first = first = started(twin, start, costs, grippers)
        self._objective, self._bounds = Objective(costs, first), control_bounds(twin, first, controls)
        self._objective.require_kept(first)
        self._steps = first.scene.steps_in(_STEP)
        self._length = first.scene.steps_in(within("seconds", seconds, _STEP, 1e4))
        self._tolerance = within("tolerance", tolerance, 0, 100, "m")
        self._log_range = np.log(within("randomise", randomise, 1, 100))
        self._groups = np.array_split(np.arange(count), min(materials, count))
        self._shown = spread(np.arange(len(first.particles)), _SHOWN)
        self._simulations: list[Simulation] = []
        self._stage: Stage | None = None
        tools, scene = len(first.scene.radius), first.scene
        self.action_space = gymnasium.spaces.Box(-1, 1, (4 * tools + scene.grippers + self._bounds.shape[1],))
        size = self._seen(first, first.state.positions).shape[1]
        self.observation_space = gymnasium.spaces.Box(-_FARTHEST, _FARTHEST, (size,))

    @torch.no_grad()
    def reset(self, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        names = material_names(self._first.scene.model)
        factors = np.exp(rng.uniform(-self._log_range, self._log_range, (len(self._groups), len(names))))
        self._simulations = [
            self._first.with_model(self._model(dict(zip(names, own, strict=True)))).branch(len(group))
            for group, own in zip(self._groups, factors, strict=True)
        ]
        self._done = 0
        seen = np.vstack([self._seen(each, each.state.positions) for each in self._simulations])
        sizes = [len(group) for group in self._groups]
        return seen, self._info(np.zeros(len(seen), bool)) | {"material": factors.repeat(sizes, 0)}

    def _model(self, factors: dict[str, float]) -> Model:
        model = self._first.scene.model
        return with_material(model, factors) if factors and self._log_range else model

    @torch.no_grad()
    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, bool, dict[str, np.ndarray]]:
        """The observations, the rewards, whether the time is up, and the info."""
        if not self._simulations:
            raise InputError("The environment has not started. Call `reset` first.")
        given, shape = np.asarray(actions, np.float64), (self._groups[-1][-1] + 1, *self.action_space.shape)
        if given.shape != shape or not np.isfinite(given).all():
            raise InputError(f"The actions have shape {given.shape}. Give finite numbers of shape {shape}.")
        rows = []
        for index, (group, before) in enumerate(zip(self._groups, self._simulations, strict=True)):
            motion = self._motion(before, given[group].clip(-1, 1))
            try:
                path, self._simulations[index] = before.run(motion)
            except DivergenceError as error:
                warnings.warn(f"The episode is truncated. {error}", PliantWarning, stacklevel=3)
                motion, self._done = before.tools.held(1), self._length
                path = before.state.positions[:, None].expand(-1, 2, -1, -1)
            cost, excess = self._objective(Rollout(before.scene, path, motion))
            seen = self._seen(self._simulations[index], path[:, -2])
            rows.append((seen, -(cost + excess).double().numpy(), (excess > 0).numpy()))
        seen, rewards, broken = map(np.concatenate, zip(*rows, strict=True))
        self._done += self._steps
        return seen, rewards, self._done >= self._length, self._info(broken)

    def _motion(self, simulation: Simulation, actions: np.ndarray) -> Motion:
        tools, objective, scene = simulation.tools, self._objective, simulation.scene
        count, seconds = len(scene.radius), self._steps * scene.time_step
        rates, grips, levels = tools.position.new_tensor(actions).split(
            [4 * count, scene.grippers, self._bounds.shape[1]], 1
        )
        velocity, spin = rates.view(len(rates), count, 4).split([3, 1], -1)
        # A little under the limits, so that rounding does not break them.
        velocity = 0.999 * objective.linear * velocity / velocity.norm(dim=-1, keepdim=True).clamp(min=1)
        here = tools.position[:, 0]
        there = (here + seconds * velocity).maximum(objective.low).minimum(objective.high)
        closed = torch.cat([grips > 0, tools.closed[:, 0, scene.grippers :]], 1)[:, None]
        controls = torch.lerp(self._bounds[0], self._bounds[1], (levels + 1) / 2)[:, None]
        turn = 0.999 * objective.angular * seconds * spin[..., 0]
        return replace(tools, closed=closed, controls=controls).towards(there - here, turn, self._steps)

    def _seen(self, simulation: Simulation, earlier: torch.Tensor) -> np.ndarray:
        now, tools = simulation.state.positions, simulation.tools
        velocities = (now - earlier) / simulation.scene.time_step
        levels = tools.controls / self._bounds.abs().amax(0).clamp(min=1e-30)
        parts = (
            now[:, self._shown],
            velocities[:, self._shown],
            tools.position,
            tools.rotation,
            tools.closed,
            levels,
        )
        return torch.cat([each.flatten(1).float() for each in parts], 1).clamp(-_FARTHEST, _FARTHEST).numpy()

    def _info(self, broken: np.ndarray) -> dict[str, np.ndarray]:
        distances = torch.cat([self._objective.distance(each.state.positions) for each in self._simulations])
        distance = distances.double().numpy()
        return {"distance": distance, "is_success": distance <= self._tolerance, "broke_limit": broken}

    def pictures(self) -> list[np.ndarray]:
        if self._stage is None:
            first = self._first.state.positions[0]
            marks = np.vstack([goal.marks(first) for goal in self._objective.goals])
            self._stage = Stage(self._first.scene, self._first.particles, marks)
        return [
            self._stage.picture(particles.double().numpy(), tools[0].double().numpy(), closed[0].numpy())
            for each in self._simulations
            for particles, tools, closed in zip(
                each.state.positions, each.tools.position, each.tools.closed, strict=True
            )
        ]


class TwinEnv(gymnasium.Env):
    """Takes the twin from `start` towards the goal among `costs`, with a new material in each episode.

    Args:
        twin: Or the path of its file.
        costs: As for `plan`. The reward is minus their sum, and minus the metres by which limits are broken.
        start: As for `plan`, with `grippers` and `controls`.
        seconds: Until an episode is truncated.
        tolerance: Metres from the goal that count as `is_success`.
        randomise: Each constant of the material is scaled by up to this factor, either way.
    """

    metadata = _METADATA

    def __init__(self, *task: Any, render_mode: str | None = None, **options: Any) -> None:
        self._worlds, self.render_mode = _Worlds(1, 1, *task, **options), render_mode
        self.action_space, self.observation_space = self._worlds.action_space, self._worlds.observation_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        seen, info = self._worlds.reset(self.np_random)
        return seen[0], {key: each[0] for key, each in info.items()}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        seen, rewards, is_over, info = self._worlds.step(np.asarray(action)[None])
        return seen[0], float(rewards[0]), False, is_over, {key: each[0] for key, each in info.items()}

    def render(self) -> Any:
        return self._worlds.pictures()[0] if self.render_mode else None


class TwinVectorEnv(gymnasium.vector.VectorEnv):
    """`num_envs` of `TwinEnv`, which share so many `materials` and all end together."""

    metadata = _METADATA | {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}

    def __init__(
        self, num_envs: int, *task: Any, materials: int = 4, render_mode: str | None = None, **options: Any
    ) -> None:
        self.num_envs, self.render_mode = int(within("num_envs", num_envs, 1, 65_536)), render_mode
        own = _Worlds(self.num_envs, int(within("materials", materials, 1, 65_536)), *task, **options)
        self._worlds, self._is_over, batched = own, False, gymnasium.vector.utils.batch_space
        self.single_action_space, self.single_observation_space = own.action_space, own.observation_space
        self.action_space = batched(own.action_space, self.num_envs)
        self.observation_space = batched(own.observation_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        (seen, info), self._is_over = self._worlds.reset(self.np_random), False
        return seen, self._masked(info)

    def step(
        self, actions: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        never = np.zeros(self.num_envs, bool)
        if self._is_over:
            seen, info = self.reset()
            return seen, np.zeros(self.num_envs), never, never.copy(), info
        seen, rewards, self._is_over, info = self._worlds.step(actions)
        return seen, rewards, never, never | self._is_over, self._masked(info)

    def render(self) -> Any:
        return tuple(self._worlds.pictures()) if self.render_mode else None

    def _masked(self, info: dict[str, np.ndarray]) -> dict[str, Any]:
        return info | {f"_{key}": np.ones(self.num_envs, bool) for key in info}


gymnasium.register("pliant/Twin-v0", f"{__name__}:TwinEnv", vector_entry_point=f"{__name__}:TwinVectorEnv")

"""Rollouts until a goal is reached: by gradients, by CMA-ES and by PPO."""

import math
import time
import warnings
from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
import torch
from cmaes import CMA, SepCMA
from stable_baselines3 import PPO

from benchmarks.common import Options
from examples import gripper
from examples.descent import descend
from pliant import PliantWarning
from pliant.errors import DivergenceError

# Of the starting distance. All methods are counted until they come so near.
NEAR = 0.1
MOST_GRADIENTS = 30
# A rival stops after so many times the rollouts that the gradients cost.
PATIENCE = {"bridge": 200, "gripper": 30, "octopus": 20, "fish": 15}
SIGMAS, _LARGEST_FULL_MATRIX = (0.2, 0.6), 1000


def by_gradients(options: Options, name: str) -> dict[str, float]:
    """The `rollouts` until it is near, with a gradient at its measured `cost`, and how near it ends."""
    task = import_module(f"examples.{name}")
    task.miss(task.START.clone().requires_grad_()).backward()
    tries, distances, seconds = descend(task.miss, task.START, task.RATE), [], np.zeros(2)
    for _ in range(2 if options.quick else MOST_GRADIENTS):
        began = time.process_time()
        values, distance = next(tries)
        distances.append(distance)
        if min(distances) > NEAR * distances[0] or len(distances) < 3:
            middle = time.process_time()
            _miss(task, values)
            seconds += (middle - began, time.process_time() - middle) if len(distances) > 1 else 0
    ratios, cost = np.array(distances) / distances[0], float(seconds[0] / seconds[1])
    gradients = int(np.argmax(ratios <= max(NEAR, ratios.min())))
    return {
        "unknowns": task.START.numel(),
        "start": distances[0],
        "goal": distances[0] * max(NEAR, float(ratios.min())),
        "ratio": float(ratios.min()),
        "cost": cost,
        "rollouts": gradients * cost + 1,
    }


def by_rival(options: Options, name: str, sigma: float | None, ours: dict[str, float]) -> dict[str, float]:
    """CMA-ES with a first spread of `sigma`, or with None PPO. `reached` is whether it came as near."""
    most, best = 2 if options.quick else math.ceil(PATIENCE[name] * ours["rollouts"]), math.inf
    count = 0
    with warnings.catch_warnings(action="ignore", category=PliantWarning):
        tries = _ppo() if sigma is None else _cma(import_module(f"examples.{name}"), sigma)
        for distance in islice(tries, most):
            count, best = count + 1, min(best, distance)
            if best <= ours["goal"]:
                break
    return {"rollouts": count, "reached": best <= ours["goal"], "ratio": best / ours["start"]}


@torch.no_grad()
def _miss(task: ModuleType, values: torch.Tensor) -> float:
    try:
        return task.miss(values).item()
    except DivergenceError:
        return math.inf


def _cma(task: ModuleType, sigma: float) -> Iterator[float]:
    kind = CMA if task.START.numel() <= _LARGEST_FULL_MATRIX else SepCMA
    strategy = kind(task.START.numpy().ravel().copy(), sigma, seed=0)
    while True:
        told = []
        for _ in range(strategy.population_size):
            values = strategy.ask()
            told.append((values, _miss(task, torch.from_numpy(values.clip(-1, 1)).view_as(task.START))))
            yield told[-1][1]
        strategy.tell(told)


class _Gripping(gymnasium.Env):
    """It sees the ball, the palm, the time and its last action, and is paid for each step's progress."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (14,))
    action_space = gymnasium.spaces.Box(-1, 1, (7,))

    def __init__(self) -> None:
        self.misses: list[float] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self._state, self._steps = gripper.SIMULATOR.start(), 0
        return self._seen(np.zeros(7)), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        before = gripper.distance(self._state).item()
        self._state, self._steps = gripper.step(self._state, torch.tensor(action).double()), self._steps + 1
        after, is_over = gripper.distance(self._state).item(), self._steps == gripper.STEPS
        self.misses += [after] * is_over
        return self._seen(action), 100 * (before - after), is_over, False, {}

    def _seen(self, action: np.ndarray) -> np.ndarray:
        positions = self._state.positions.numpy()
        ball, palm = positions[gripper.BALL].mean(0), positions[gripper.SIMULATOR.assembly.pinned].mean(0)
        return np.r_[10 * ball, 10 * (palm - ball), self._steps / gripper.STEPS, action].astype(np.float32)


def _ppo() -> Iterator[float]:
    """Four episodes for each update, since the library's 2,048 steps would allow it only a few."""
    world = _Gripping()
    agent = PPO("MlpPolicy", world, n_steps=4 * gripper.STEPS, batch_size=gripper.STEPS, seed=0, device="cpu")
    while True:
        agent.learn(agent.n_steps, reset_num_timesteps=False)
        yield from world.misses
        world.misses.clear()

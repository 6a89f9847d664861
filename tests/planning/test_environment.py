from unittest.mock import Mock

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import pliant
from pliant.errors import DivergenceError
from pliant.planning import GoalPoints, Keypoints, Workspace
from pliant.planning.environment import TwinEnv, TwinVectorEnv
from pliant.planning.simulation import Simulation
from tests.tables import MODELS, ROPE_POINTS, lying, spring_twin, twin_and_start

GOAL = Keypoints({15: ROPE_POINTS[15] + [0, 0, 0.1]})
HOLDING = {"gripper_position": [[ROPE_POINTS[15] + [0, 0, 0.01]]] * 2, "gripper_radius": [0.01]}


@pytest.mark.parametrize("model", MODELS)
def test_gymnasiums_checker_passes(model):
    twin, start = twin_and_start(model)
    goal = GoalPoints(Simulation.of(twin, start).particles + 0.1)
    check_env(gymnasium.make("pliant/Twin-v0", twin=twin, costs=goal, start=start).unwrapped)


def test_lifting_is_rewarded_until_the_time_is_up():
    env = TwinEnv(spring_twin("rope"), GOAL, lying("rope", **HOLDING), seconds=0.5)
    with pytest.raises(pliant.InputError, match="Call `reset`"):
        env.step(np.zeros(5))
    env.reset(seed=0)
    steps = [env.step([0, 0, 0.5, 0, 1]) for _ in range(5)]
    assert np.all(np.diff([each[1] for each in steps]) > 0) and steps[-1][4]["is_success"]
    assert [each[3] for each in steps] == [False] * 4 + [True]
    with pytest.raises(pliant.InputError, match="finite"):
        env.step([np.nan] * 5)


def test_the_vector_has_several_materials_and_resets_itself():
    twin = spring_twin("rope")
    before = twin.material()
    env = gymnasium.make_vec(
        "pliant/Twin-v0",
        6,
        twin=twin,
        costs=GOAL,
        start=lying("rope", **HOLDING),
        materials=3,
        randomise=4,
        seconds=0.3,
    )
    assert isinstance(env, TwinVectorEnv)
    first, info = env.reset(seed=1)
    for _ in range(3):
        seen, _, _, truncated, _ = env.step(np.tile([0, 1, 1, 0, 1], (6, 1)))
    assert seen in env.observation_space and truncated.all() and len(np.unique(info["material"], axis=0)) == 3
    assert np.allclose(seen[0], seen[1], atol=1e-4) and np.abs(seen[0] - seen[2]).max() > 1e-3
    again, rewards, *_, later = env.step(env.action_space.sample())
    assert np.array_equal(again, first) and not rewards.any()
    assert not np.array_equal(later["material"], info["material"]) and twin.material() == before


def test_a_divergence_truncates_the_episode(monkeypatch):
    twin = spring_twin("rope")
    env = TwinEnv(twin, GOAL, lying("rope", **HOLDING), randomise=1)
    first, _ = env.reset(seed=0)
    monkeypatch.setattr(twin.model, "advance", Mock(side_effect=DivergenceError("", 0, 0)))
    with pytest.warns(pliant.PliantWarning, match="truncated"):
        seen, _, _, truncated, _ = env.step([0, 0, 1, 0, 0])
    assert truncated and np.array_equal(seen, first)


def test_a_start_outside_the_workspace_is_refused():
    with pytest.raises(pliant.InputError, match="`Workspace`"):
        TwinEnv(spring_twin("rope"), GOAL + Workspace((1, 1, 1), (2, 2, 2)), lying("rope", **HOLDING))

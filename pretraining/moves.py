"""Random motions of two grippers. A move on the table is aimed at the object as it lies."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.geometry.measures import unit
from pretraining.objects import SIZE, TIME_STEP, RandomObject, log_uniform

# A move on the table: the steps in which a gripper comes down, and those of the whole move.
_APPROACH, STEPS = 16, 150
# Metres: where a gripper waits that takes no part, and how far above its first contact one begins.
_AWAY, _HOVER = np.array([0.0, 0.0, 4 * SIZE]), 0.12 * SIZE
_UP = np.array([0.0, 0.0, 1.0])


class Move(NamedTuple):
    """S + 1 samples of `positions` (S + 1, 2, 3) m, `turns` (S + 1, 2, 3) rad and `closed` (S + 1, 2)."""

    positions: np.ndarray
    turns: np.ndarray
    closed: np.ndarray

    @property
    def rotations(self) -> np.ndarray:
        """(S + 1, 2, 4)."""
        return Rotation.from_rotvec(self.turns).as_quat(scalar_first=True)


def table_move(rng: np.random.Generator, thing: RandomObject, nodes: np.ndarray) -> Move:
    """Lift, fold, push or press the object at `nodes` (P, 3) m."""
    kind, is_plastic, radius = thing.model.structure.kind, thing.code[-1] > 0, thing.tool_radius
    moves = {
        "rope": [_carry, _carry, _carry, _push, _push],
        "cloth": [_carry, _fold],
        "solid": [_press, _press, _push]
        if is_plastic
        else [_carry, _carry, _push, _push, _push, _press][: 5 + rng.integers(2)],
    }[kind]
    move = moves[rng.integers(len(moves))]
    steps = round(min(log_uniform(rng, 1.0, 3.2) / TIME_STEP, STEPS))
    phase = np.sin(np.linspace(0, math.pi / 2, steps))[:, None, None] ** 2
    path, is_closed = (
        move(rng, thing.model.structure.kind, nodes, radius + thing.radius, phase),
        move in (_carry, _fold),
    )
    path[..., 2] = path[..., 2].clip(0.6 * radius)
    turn = (
        phase * rng.normal(0, [0.25, 0.25, 0.6]) * (is_closed and path.shape[1] == 1 and rng.random() < 0.35)
    )

    time = np.arange(STEPS + 1) - _APPROACH
    during = time.clip(0, steps - 1)
    hover = _HOVER * np.sin(((np.abs(time - during)) / _APPROACH).clip(0, 1) * math.pi / 2) ** 2
    positions, turns, closed = (
        np.tile(_AWAY, (STEPS + 1, 2, 1)),
        np.zeros((STEPS + 1, 2, 3)),
        np.zeros((STEPS + 1, 2), bool),
    )
    count = path.shape[1]
    positions[:, :count] = path[during] + hover[:, None, None] * _UP
    turns[:, :count], closed[:, :count] = turn[during], (is_closed & (time == during))[:, None]
    return Move(positions, turns, closed)


def air_move(rng: np.random.Generator, starts: np.ndarray, steps: int, *, is_rope: bool) -> Move:
    """One or two grippers hold the object from `starts` (G, 3) m on, and swing it."""
    time = TIME_STEP * np.arange(steps + 1)
    ramp = np.sin((time / 1.0).clip(max=1) * math.pi / 2)[:, None, None] ** 2

    def wander(scale: float, count: int) -> np.ndarray:
        rates = 2 * math.pi * np.exp(rng.uniform(math.log(0.15), math.log(1.3), (3, count, 3)))
        waves = np.sin(rates * time[:, None, None, None] + rng.uniform(0, 2 * math.pi, rates.shape))
        return ramp * scale * (waves * rng.random(rates.shape) * np.sqrt(2 / rates)).sum(1)

    path, turn = starts + wander(SIZE * rng.uniform(0.1, 0.5), 1), wander(rng.uniform(0, 0.8), len(starts))
    if len(starts) == 2:
        # Two grippers close in, so that they do not tear it.
        slack = rng.uniform(0.15, 0.55) if is_rope else rng.uniform(0, 0.12)
        path = path + ramp * slack * (starts.mean(0) - starts) + wander(0.5 * slack * SIZE, 2)
        span, longest = path[:, 1] - path[:, 0], np.linalg.norm(starts[1] - starts[0])
        path[:, 1] -= span * (1 - longest / np.linalg.norm(span, axis=1, keepdims=True)).clip(0)
        turn = turn * is_rope + is_rope * ramp * rng.normal(0, 0.6, (2, 3))
    positions, turns, closed = (
        np.tile(_AWAY, (steps + 1, 2, 1)),
        np.zeros((steps + 1, 2, 3)),
        np.zeros((steps + 1, 2), bool),
    )
    positions[:, : len(starts)], turns[:, : len(starts)], closed[:, : len(starts)] = path, turn, True
    if len(starts) == 2 and rng.random() < 0.15:
        # One lets go and leaves, so that half of the object falls and swings.
        release = rng.integers(steps // 2, steps)
        closed[release:, 1] = False
        positions[release:, 1] += (time[release:, None] - time[release]) ** 2 * _UP
    return Move(positions, turns, closed)


def _heading(rng: np.random.Generator) -> np.ndarray:
    return unit(rng.standard_normal(3) * [1, 1, 0])


def _above(nodes: np.ndarray, node: int, reach: float) -> np.ndarray:
    """(3,) m, a ball that touches the object from above that `node`."""
    near = np.linalg.norm((nodes - nodes[node])[:, :2], axis=1) < reach
    return np.append(nodes[node, :2], nodes[near, 2].max() + reach)


def _outermost(rng: np.random.Generator, nodes: np.ndarray, outward: np.ndarray, count: int) -> list[int]:
    """One node on the border in the direction `outward` (3,), or one on either side of it."""
    sideways = np.cross(_UP, outward) * rng.uniform(0.5, 1.2)
    return [int((nodes @ (outward + side * sideways)).argmax()) for side in ([0], [-1, 1])[count - 1]]


def _carry(
    rng: np.random.Generator, kind: str, nodes: np.ndarray, reach: float, phase: np.ndarray
) -> np.ndarray:
    """(S, G, 3) m along the `phase` (S, 1, 1) from 0 to 1: a lift or a drag, which may end in the air."""
    count = 1 + (rng.random() < 0.2)
    chosen = _outermost(rng, nodes, _heading(rng), count)
    if count == 1 and rng.random() < {"rope": 0.8, "cloth": 0.5, "solid": 0.85}[kind]:
        chosen = [rng.integers(len(nodes))]
    starts = np.array([_above(nodes, node, reach) for node in dict.fromkeys(chosen)])
    shift = SIZE * (
        rng.uniform(0.1, 0.9 if kind == "solid" else 0.6) * _heading(rng)
        + rng.uniform(0, 0.6) * (rng.random() < 0.25) * _UP
    )
    arc = SIZE * (rng.uniform(0, 0.45) * _UP + rng.uniform(0, 0.2) * (rng.random() < 0.4) * _heading(rng))
    return starts + phase * shift + np.sin(math.pi * phase) * arc


def _fold(
    rng: np.random.Generator, kind: str, nodes: np.ndarray, reach: float, phase: np.ndarray
) -> np.ndarray:
    outward = _heading(rng)
    chosen = dict.fromkeys(_outermost(rng, nodes, outward, 1 + (rng.random() < 0.45)))
    starts = np.array([_above(nodes, node, reach) for node in chosen])
    span = (nodes.mean(0) - starts.mean(0)) * [1, 1, 0] * rng.uniform(0.8, 1.9) + 0.04 * SIZE * _heading(rng)
    arc = rng.uniform(0.2, 0.55) * np.linalg.norm(span) * _UP
    return starts + phase * (span + rng.uniform(0.02, 0.1) * SIZE * _UP) + np.sin(math.pi * phase) * arc


def _push(
    rng: np.random.Generator, kind: str, nodes: np.ndarray, reach: float, phase: np.ndarray
) -> np.ndarray:
    aim, direction = nodes[rng.integers(len(nodes))], _heading(rng)
    aim = aim + rng.random() * (kind == "solid") * (nodes.mean(0) - aim)
    along = (nodes - aim) @ direction
    in_the_way = (
        np.linalg.norm((nodes - aim - along[:, None] * direction)[:, :2], axis=1) < reach + 0.1 * SIZE
    )
    start = aim + direction * (along[in_the_way].min(initial=0) - reach - 0.03 * SIZE)
    start[2] = rng.uniform(0.2, 0.6) * nodes[:, 2].max()
    swerve = rng.uniform(0, 0.15) * (rng.random() < 0.3) * _heading(rng)
    return start + SIZE * (
        phase * direction * rng.uniform(0.2, 0.9 if kind == "solid" else 0.5)
        + np.sin(math.pi * phase) * swerve
    )


def _press(
    rng: np.random.Generator, kind: str, nodes: np.ndarray, reach: float, phase: np.ndarray
) -> np.ndarray:
    start = _above(nodes, rng.choice(np.flatnonzero(nodes[:, 2] > 0.7 * nodes[:, 2].max())), reach)
    down, along = (2 * phase).clip(max=1), (2 * phase - 1).clip(0)
    return (
        start
        - down * rng.uniform(0.2, 0.55) * nodes[:, 2].max() * _UP
        + along * rng.uniform(0, 0.3) * SIZE * _heading(rng)
    )

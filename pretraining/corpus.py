"""Simulates random objects under random moves. Each object's takes are one file, named after its seed."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from pliant._util.atomic import write_atomically
from pliant.data.episode import Episode
from pliant.errors import DivergenceError
from pliant.geometry.structure import Kind
from pliant.models import Actions
from pliant.rollout.windows import Window, observation
from pretraining.moves import STEPS, Move, air_move, table_move
from pretraining.objects import SIZE, TIME_STEP, RandomObject, random_object

# Simulation steps in a stored frame, and its seconds.
_STRIDE = 2
FRAME_INTERVAL = _STRIDE * TIME_STEP
OBJECTS = 560
# Takes of one object. They are simulated as one batch, which fills the vector registers.
_TAKES = 16
# Moves in a take on the table. Each gives a take of its own, so that the later ones start from a used shape.
_MOVES = {"rope": 3, "cloth": 2, "solid": 1}
# Steps in the air: those that leave the first pose and are dropped, and those that are kept.
_WARM_UP, _AIR_STEPS = 70, 200
# The kinds in turn, each on the table or not.
SCENES: tuple[tuple[Kind, bool], ...] = (
    *[("rope", True), ("cloth", True), ("solid", True), ("solid", True), ("cloth", True)],
    *[("rope", False), ("solid", True), ("cloth", False)],
)


@dataclass(frozen=True)
class Takes:
    """N takes of T frames, of one object with P nodes.

    Attributes:
        nodes: (N, T, P, 3) m, in half precision.
        skin: (C, 2 or 3) the edges or triangles of its surface.
        radius: () m from those to the surface.
        code: As in `RandomObject`.
        on_table: (). The table is at z = 0.
        gripper_position, gripper_rotation, gripper_closed, gripper_radius: As in N episodes.
    """

    nodes: np.ndarray
    skin: np.ndarray
    radius: np.ndarray
    code: np.ndarray
    on_table: np.ndarray
    gripper_position: np.ndarray
    gripper_rotation: np.ndarray
    gripper_closed: np.ndarray
    gripper_radius: np.ndarray

    @classmethod
    def of(cls, seed: int, folder: Path) -> Self:
        """Simulated, unless the `folder` has them."""
        if not (path := folder / f"{seed:05d}.npz").exists():
            with write_atomically(path) as file:
                np.savez(file, **vars(_simulated(seed)))
        with np.load(path) as arrays:
            return cls(**{field.name: arrays[field.name] for field in fields(cls)})


@torch.no_grad()
def _simulated(seed: int) -> Takes:
    rng, (kind, on_table) = np.random.default_rng(seed), SCENES[seed % len(SCENES)]
    while True:
        thing = random_object(rng, kind, on_table=on_table)
        try:
            paths, moves = (_on_table if on_table else _in_air)(rng, thing)
        except DivergenceError:
            continue
        kept = slice(0 if on_table else _WARM_UP, None, _STRIDE)
        return Takes(
            nodes=paths[:, kept].astype(np.float16),
            skin=thing.model.structure.skin,
            radius=np.array(thing.radius),
            code=thing.code,
            on_table=np.array(on_table),
            gripper_position=np.array([move.positions[kept] for move in moves], np.float32),
            gripper_rotation=np.array([move.rotations[kept] for move in moves], np.float32),
            gripper_closed=np.array([move.closed[kept] for move in moves]),
            gripper_radius=np.full((len(moves), 2), thing.tool_radius),
        )


def _on_table(rng: np.random.Generator, thing: RandomObject) -> tuple[np.ndarray, list[Move]]:
    """The nodes (N, S + 1, P, 3) m, and the N moves."""
    rest = thing.model.structure.rest
    pose = rest - [*rest.mean(0)[:2], rest[:, 2].min() - thing.radius]
    poses, paths, moves = np.tile(pose, (_TAKES, 1, 1)), [], []
    for _ in range(_MOVES[thing.model.structure.kind]):
        # It is dropped if it was left in the air, and comes to rest.
        still = Move(np.full((41, 2, 3), 4 * SIZE), np.zeros((41, 2, 3)), np.zeros((41, 2), bool))
        poses = _roll_out(thing, poses, [still] * _TAKES, 0.0)[:, -1]
        moves += [table_move(rng, thing, nodes) for nodes in poses]
        paths.append(_roll_out(thing, poses, moves[-_TAKES:], 0.0))
        poses = paths[-1][:, STEPS]
    return np.vstack(paths), moves


def _in_air(rng: np.random.Generator, thing: RandomObject) -> tuple[np.ndarray, list[Move]]:
    """As `_on_table`, for a rope that is held by its ends or a cloth that hangs by its top."""
    structure, poses, moves = thing.model.structure, [], []
    for _ in range(_TAKES):
        is_rope, count = structure.kind == "rope", 1 + (rng.random() < 0.7)
        tilt = rng.uniform(-0.4, 0.4) + math.pi / 2 * (count == 1)
        turn = (
            Rotation.from_euler("y", tilt)
            if is_rope
            else Rotation.from_euler("zx", [math.pi / 2 * rng.integers(4), math.pi / 2])
        )
        poses.append(pose := turn.apply(structure.rest - structure.rest.mean(0)))
        directions = [[0, 0, 1]] if count == 1 else [[-1, 0, 1 - is_rope], [1, 0, 1 - is_rope]]
        starts = pose[(pose @ np.transpose(directions)).argmax(0)]
        moves.append(air_move(rng, starts, _WARM_UP + _AIR_STEPS, is_rope=is_rope))
    return _roll_out(thing, np.array(poses), moves, None), moves


def _roll_out(thing: RandomObject, poses: np.ndarray, moves: list[Move], ground: float | None) -> np.ndarray:
    """(N, S + 1, P, 3) m, from rest in the `poses` (N, P, 3) m."""
    starts = [
        Episode.still(
            pose,
            ground=ground,
            gripper_position=[move.positions[0]] * 2,
            gripper_radius=[thing.tool_radius] * 2,
        )
        for pose, move in zip(poses, moves, strict=True)
    ]
    state = thing.model.start(observation([Window.whole(start, 1) for start in starts]))[0]
    positions, rotations, closed = (
        torch.from_numpy(np.array([getattr(move, key) for move in moves]))
        for key in ("positions", "rotations", "closed")
    )
    actions = Actions((), positions[:, :, :0].float(), positions.float(), rotations.float(), closed)
    return torch.cat([state.positions[:, None], thing.model.advance(state, actions)[0]], 1).numpy()

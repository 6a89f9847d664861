"""Batches of takes as a user would record them: points on the surface that cameras see, or a few markers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pliant.fitting.camera_dropout import in_view
from pliant.geometry.measures import measures, unit
from pliant.models import Actions, Observation
from pretraining.corpus import FRAME_INTERVAL, Takes
from pretraining.objects import SIZE, log_uniform

# Points that are drawn on the surface, before cameras hide some.
_CANDIDATES = 400
# The most steps in a window.
_STEPS = 30


class Batch(NamedTuple):
    """B windows of T steps of `time_step` s, with their `points` (B, T, P, 3) m and `codes` (B, 8)."""

    observation: Observation
    actions: Actions
    points: Tensor
    codes: Tensor
    time_step: float


def random_batch(rng: np.random.Generator, objects: Sequence[Takes], size: int, columns: int) -> Batch:
    """Of `size` windows, padded to so many `columns` of points. The `objects` are all of one scene."""
    on_table, is_rope = bool(objects[0].on_table), objects[0].skin.shape[1] == 2
    is_solid, frames = objects[0].code[2] > 0, objects[0].nodes.shape[1]
    time_step = _time_step(rng, on_table=on_table, is_solid=is_solid)
    has_markers = not is_solid and rng.random() < (0.1 if on_table else 0.6)
    count = int(rng.integers(*((9, 25) if is_rope else (25, columns)))) if has_markers else columns
    # A rope in the air is often given by the markers in its clamps, with no grippers.
    clamped = (
        int(rng.integers(1, 3)) if has_markers and is_rope and not on_table and rng.random() < 0.8 else 0
    )
    # Most predictions start at rest, and most windows of a fit do not.
    first = 0 if on_table and rng.random() < 0.6 else int(rng.integers(frames // (2 if on_table else 4)))
    chosen = np.arange(first, frames - 1, time_step / FRAME_INTERVAL)[: _STEPS + 1]
    observed = np.arange(first - int(rng.choice([1, 1, 3])), first + 1).clip(0)

    takes = [objects[index] for index in rng.integers(len(objects), size=size)]
    picks = [_pick(rng, each, has_two_holds=bool(clamped)) for each in takes]
    paths = np.array(
        [
            _points(rng, each, _at(each.nodes[pick], np.r_[observed, chosen]), count, has_markers)
            for each, pick in zip(takes, picks, strict=True)
        ]
    )
    paths = np.pad(
        paths, ((0, 0), (0, 0), (0, 0 if clamped else columns - count), (0, 0)), constant_values=np.nan
    )
    seen, points = paths[:, : len(observed)].astype(np.float64), torch.from_numpy(paths[:, len(observed) :])
    noise = SIZE * 0.002 * rng.random((size, 1, 1, 1)) ** 2
    seen += noise * rng.standard_normal(seen.shape)

    def of_grippers(key: str) -> Tensor:
        values = np.array(
            [_at(getattr(each, key)[pick], chosen) for each, pick in zip(takes, picks, strict=True)]
        )
        return torch.from_numpy(values[:, :, : 0 if clamped else 2])

    driven = (*range(clamped), *range(count - clamped, count))
    radii = np.array([each.gripper_radius[0, : 0 if clamped else 2] for each in takes])
    observation = Observation(
        points=seen,
        time=np.tile(FRAME_INTERVAL * np.arange(1 - len(observed), 1), (size, 1)),
        tracked=True,
        driven=driven,
        grippers=radii.shape[1],
        ground=np.full(size, 0.0 if on_table else np.nan),
        load_position=np.zeros((size, 0, 3)),
        load_mass=np.zeros((size, 0)),
        gripper_radius=radii,
        obstacles=np.zeros((size, 0, 4)),
        obstacle_counts=(0, 0, 0),
        augment=True,
    )
    keys = ("gripper_position", "gripper_rotation", "gripper_closed")
    position, rotation, closed = map(of_grippers, keys)
    actions = Actions(driven, points[:, :, list(driven)], position, normalize(rotation, dim=-1), closed > 0.5)
    codes = torch.from_numpy(np.array([each.code for each in takes]))
    return Batch(observation, actions, points[:, 1:], codes, time_step)


def _time_step(rng: np.random.Generator, *, on_table: bool, is_solid: bool) -> float:
    """Seconds, over the range that `measure_scales` gives once an object is scaled to `SIZE`."""
    return log_uniform(rng, *((0.09, 0.18) if is_solid else (0.06, 0.16)) if on_table else (0.028, 0.046))


def _at(samples: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """The `samples` (T, ...) at fractional `frames`, by Catmull-Rom splines. Lines would jerk."""
    whole, t = np.divmod(frames, 1)
    weights = [-t * (1 - t) ** 2, 2 - 5 * t**2 + 3 * t**3, t + 4 * t**2 - 3 * t**3, -(t**2) * (1 - t)]
    around = samples[(whole.astype(int) + np.arange(-1, 3)[:, None]).clip(0, len(samples) - 1)]
    return np.einsum("kt,kt...->t...", np.array(weights, np.float32) / 2, around.astype(np.float32))


def _pick(rng: np.random.Generator, takes: Takes, *, has_two_holds: bool) -> int:
    return int(rng.choice(np.flatnonzero(takes.gripper_closed.all((1, 2)) | (not has_two_holds))))


def _points(
    rng: np.random.Generator, takes: Takes, nodes: np.ndarray, count: int, has_markers: bool
) -> np.ndarray:
    """(T, count, 3) m that move with the `nodes` (T, P, 3) m. A rope's markers are in order."""
    skin = takes.skin
    if has_markers and skin.shape[1] == 2:
        along = np.linspace(0, len(skin) - 1e-6, count)
        along[1:-1] += rng.uniform(-0.15, 0.15, count - 2) * along[1]
        if rng.random() < 0.6:
            along[[1, -2]] = along[[0, -1]] + rng.uniform(0.15, 1.0) * along[1] * np.array([1, -1])
        cells, weights = skin[along.astype(int)], np.column_stack([1 - along % 1, along % 1])
        return np.einsum("nk,tnki->tni", weights, nodes[:, cells]).astype(np.float32)
    areas = measures(nodes[0].astype(np.float64), skin)
    cells = skin[rng.choice(len(skin), _CANDIDATES, p=areas / areas.sum())]
    weights = rng.dirichlet(np.ones(skin.shape[1]), _CANDIDATES)
    first, offsets = np.einsum("nk,nki->ni", weights, nodes[0, cells]), np.zeros((_CANDIDATES, 3))
    if skin.shape[1] == 2:
        offsets = takes.radius * unit(rng.normal([0, 0, 0.8], 0.6, (_CANDIDATES, 3)))
    is_visible = np.ones(_CANDIDATES, bool)
    if takes.on_table and skin.shape[1] == 3 and rng.random() < 0.85:
        turns = rng.uniform(0, 2 * np.pi) + np.linspace(
            0, 2 * np.pi, rng.choice([1, 1, 2, 3, 4]), endpoint=False
        )
        views = unit(np.column_stack([np.cos(turns), np.sin(turns), rng.uniform(0.5, 1.5, len(turns))]))
        is_visible = np.any([in_view(first, view) for view in views], 0)
        is_visible &= (first[:, 2] > 2 * takes.radius) | (takes.code[2] == 0)
    kept = np.resize(np.flatnonzero(is_visible), count)
    return (np.einsum("nk,tnki->tni", weights[kept], nodes[:, cells[kept]]) + offsets[kept]).astype(
        np.float32
    )

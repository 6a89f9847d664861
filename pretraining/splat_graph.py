"""Rollouts that train `splat-graph`. Its clusters are means of the simulated surface, with no images."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pliant.geometry.measures import measures
from pliant.geometry.structure import KINDS
from pliant.models import Actions
from pliant.models.batch import joined
from pliant.models.common.grasp import FIRM_PADS
from pliant.models.common.vectors import length
from pliant.models.splat_graph.body import AXIS_LENGTH
from pliant.models.splat_graph.dynamics import ClusterDynamics
from pliant.models.splat_graph.hierarchy import Hierarchy, cluster_means
from pliant.models.splat_graph.network import NodeOutputs
from pliant.models.splat_graph.state import SplatState, initial_state
from pretraining.corpus import FRAME_INTERVAL, Takes
from pretraining.objects import SIZE

# Windows in a batch, the steps that one update differentiates through, and the most steps in a window.
_WINDOWS, _CHUNK, _STEPS = 12, 6, 36
_SURFACE_POINTS = 1200
# The share of the windows in which the network is not told the material, as before any fit.
_UNKNOWN_MATERIAL = 0.3
# The weight of the mismatch between the levels, beside the error of the fine one.
_CONSISTENCY = 0.1
# In spacings, the largest scatter of a reconstruction's clusters about the true surface.
_SCATTER = {"rope": 0.15, "cloth": 0.05, "solid": 0.06}
# The order of the updates: each kind, on the table or not. Captures are nearly always of a table.
TURNS = (
    *[("rope", True), ("cloth", True), ("solid", True)] * 2,
    ("rope", False),
    *[("rope", True), ("cloth", True), ("solid", True)] * 2,
    ("cloth", False),
)


def new_model() -> ClusterDynamics:
    model = ClusterDynamics(SIZE / 16)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name.startswith(("network", "robot", "grasp.swing")))
    # The simulated takes do not show how a cluster turns, so only a fit teaches its Gaussians to.
    model.network.node_head.weight.data[NodeOutputs._fields.index("roll")] = 0
    return model


def fuse(model: ClusterDynamics) -> None:
    """As for `particle-grid`. Each level of each kind is compiled for its own size."""
    model.predicted = torch.compile(model.predicted, dynamic=False)


@dataclass(frozen=True)
class _Clustered:
    """An object's `hierarchy` as it first lay, and the `means` (K, P) from its nodes to its clusters."""

    kind: str
    hierarchy: Hierarchy
    means: np.ndarray

    @classmethod
    def of(cls, rng: np.random.Generator, takes: Takes) -> Self:
        kind, nodes, skin = KINDS[takes.code[:3].argmax()], takes.nodes[0, 0].astype(np.float64), takes.skin
        areas, weights = measures(nodes, skin), np.zeros((_SURFACE_POINTS, len(nodes)))
        cells = skin[rng.choice(len(skin), _SURFACE_POINTS, p=areas / areas.sum())]
        np.put_along_axis(weights, cells, rng.dirichlet(np.ones(skin.shape[1]), _SURFACE_POINTS), 1)
        if kind == "solid" and rng.random() < 0.7:
            # No camera sees its underside.
            weights = weights[weights @ nodes[:, 2] > 2 * takes.radius]
        points = weights @ nodes
        hierarchy = Hierarchy.over(points, np.exp(rng.normal(0, 0.7, len(points))), kind)
        labels = KDTree(hierarchy.centres).query(points)[1]
        means = cluster_means(weights, np.ones(len(points)), labels)
        return cls(kind, replace(hierarchy, centres=means @ nodes), means.astype(np.float32))


def chunk_errors(
    model: ClusterDynamics, rng: np.random.Generator, objects: Sequence[Takes]
) -> Iterator[Tensor]:
    """Without end, the mean distance () m over the next steps of a rollout of `objects` of one scene."""
    clustered = cache(lambda index: _Clustered.of(rng, objects[index]))
    on_table, frames = bool(objects[0].on_table), objects[0].nodes.shape[1]
    while True:
        stride = int(rng.choice([1, 2, 2, 2, 2, 3, 3, 4] if on_table else [1, 2, 2]))
        first = int(rng.integers(1, 7 if on_table else frames // 2))
        chosen, dt = np.arange(first, frames, stride)[: _STEPS + 1], stride * FRAME_INTERVAL
        states, paths, moves = zip(
            *(
                _window(rng, objects[index], clustered(index), chosen)
                for index in rng.integers(len(objects), size=_WINDOWS)
            ),
            strict=True,
        )
        state, truth = joined(states), torch.stack(paths)
        actions = Actions((), truth[:, :, :0], *map(torch.stack, zip(*moves, strict=True)))
        reach = _reach(rng, state, truth, actions)
        for steps in np.array_split(np.arange(actions.steps), math.ceil(actions.steps / _CHUNK)):
            model.grasp.grippers.start_from(reach, FIRM_PADS)
            state = state.map(lambda tensor: tensor.detach().clone(memory_format=torch.contiguous_format))
            state, errors = replace(state, consistency_loss=0 * state.consistency_loss), []
            # As in the later steps, so that one compiled step serves all.
            state.centres.requires_grad_(), state.velocities.requires_grad_()
            pads = model.grasp.pads(state)
            for step in steps:
                state = model(state, actions, step, pads, dt)
                errors.append(length(state.centres - truth[:, step + 1]).mean())
            if not (error := torch.stack(errors).mean()) < SIZE:
                break
            mismatch = (state.consistency_loss * state.graph.fine.spacing.ravel()).mean() / (dt * len(steps))
            yield error + _CONSISTENCY * mismatch


def _window(
    rng: np.random.Generator, takes: Takes, thing: _Clustered, frames: np.ndarray
) -> tuple[SplatState, Tensor, list[Tensor]]:
    """One take's first state, its clusters (T, K, 3) m in those `frames`, and its grippers' three arrays."""
    take, hierarchy = rng.integers(len(takes.nodes)), thing.hierarchy
    scatter = (
        hierarchy.spacing * _SCATTER[thing.kind] * rng.random() * rng.standard_normal(hierarchy.centres.shape)
    )
    before, *path = thing.means @ takes.nodes[take, np.r_[frames[0] - 1, frames]].astype(np.float32) + scatter
    # A cloth that is folded was reconstructed when it lay flat.
    rest = hierarchy.centres + scatter if thing.kind == "cloth" and takes.on_table else path[0]
    state = initial_state(
        replace(hierarchy, centres=rest),
        (path[0][:, None] + AXIS_LENGTH * np.eye(4, 3, -1)).reshape(-1, 3),
        (path[0] - before) / FRAME_INTERVAL * (not takes.on_table),
        clearances=rest[:, 2]
        if thing.kind != "rope"
        else np.minimum(rest[:, 2], takes.radius + scatter[:, 2]),
        ground=0.0 if takes.on_table else np.nan,
        gripper_radius=takes.gripper_radius[take],
        weights=np.zeros((0, len(rest))),
        points=np.zeros((0, 3)),
        dtype=torch.float32,
    )
    is_told = (np.arange(len(takes.code)) < len(KINDS)) | (rng.random() > _UNKNOWN_MATERIAL)
    state = replace(state, material=torch.from_numpy(takes.code * is_told)[None])
    grippers = takes.gripper_position, takes.gripper_rotation, takes.gripper_closed
    return (
        state,
        torch.tensor(np.array(path)).float(),
        [torch.from_numpy(each[take, frames]) for each in grippers],
    )


def _reach(rng: np.random.Generator, state: SplatState, truth: Tensor, actions: Actions) -> float:
    """Metres, a radius of the grasp's region with which no gripper of the batch misses."""
    gaps = torch.cdist(actions.gripper_position, truth).amin(-1) * actions.gripper_closed
    return 1.3 * float(gaps.amax()) + float(state.graph.fine.spacing.mean()) * rng.uniform(0.2, 1.0)

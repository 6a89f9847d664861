"""The first guess of a rod's stiffness and rest shape, where either can stand in for the other.

A rod in a clamp may droop because it is soft, or because it is curved at rest. A rope on a table may lie in a
curve because friction holds it so, or because that is its shape. A search that starts from a straight rod
finds the soft explanation. So each of a range of stiffnesses EI is also tried with a curved rest shape:

- on a table, the reference pose;
- in a clamp, the shape that sags into that pose: a length l of rod is unbent by the angle M l / EI, where M
  is the moment of the weight beyond it.
"""

import math
from itertools import product

import numpy as np
import torch
from scipy.sparse.csgraph import breadth_first_order
from scipy.spatial.transform import Rotation

from pliant.fitting.objective import Objective
from pliant.fitting.stages import WindowStage
from pliant.geometry.graphs import adjacency, edge_keys
from pliant.geometry.measures import unit
from pliant.geometry.structure import Structure
from pliant.models import Springs
from pliant.solvers.springs.system import GRAVITY

# EI / (w L^3) for a weight w per length. A level rod's tip sinks by L / 8 at 1, and nearly hangs at 0.01.
_STIFFNESSES = np.geomspace(0.004, 2.0, 19)
# On a table fewer stiffnesses are tried, each with these values of `SpringMaterial`'s taper.
_TABLE_STIFFNESSES, _TAPERS = np.geomspace(0.001, 0.3, 5), (1.0, 0.5, 2.0)
# The windows on which they are compared.
_TRIAL = WindowStage(name="first guess", share=0.0, horizon=(2.0, 2.0), batch=16)


@torch.no_grad()
def initialise_rod(model: Springs, objective: Objective) -> None:
    """Give a rod on a table or in one clamp the first guess that predicts best. Any other object is left."""
    structure, on_table = model.structure, model.stats.table
    is_chain = (
        len(structure.edges) == len(structure.rest) - 1 and np.bincount(structure.edges.ravel()).max() == 2
    )
    if not is_chain or not (on_table or (len(structure.clamps) == 1 and not model.stats.driven)):
        return
    windows = objective.batch(np.random.default_rng(0), _TRIAL, math.inf if on_table else _TRIAL.horizon[0])
    straight, seen = (
        unit(np.diff(pose[structure.edges], axis=1)[:, 0]) for pose in (structure.rest, structure.reference)
    )
    scale = -GRAVITY[2] * structure.node_share.sum() ** 3

    def try_out(bend: float, is_curved: bool, taper: float) -> float:
        model.constants.set(bend=bend, **({"taper": taper} if on_table else {}))
        curved = seen if on_table else _unsagged(structure, bend)
        model.rest.change.copy_(torch.from_numpy(is_curved * (curved - straight)))
        # The floor on the damping follows the stiffness, and must not stay at that of an earlier trial.
        model.constants.set(bend_viscosity=model.constants.ranges["bend_viscosity"][1])
        model.clamp_parameters()
        total, count = objective.error_sum(model, [windows], list)
        return total / max(count, 1)

    tapers = _TAPERS if "taper" in model.fitted_constants() else _TAPERS[:1]
    stiffnesses = scale * (_TABLE_STIFFNESSES if on_table else _STIFFNESSES)
    trials = [
        (model.constants.value("bend").item(), False, 1.0),
        *product(stiffnesses, (False, True), tapers),
    ]
    try_out(*min(trials, key=lambda trial: try_out(*trial)))


def _unsagged(rod: Structure, bend: float) -> np.ndarray:
    """(E, 3) the edges' rest directions, if the reference pose is at equilibrium. `bend` is EI / density."""
    order = breadth_first_order(
        adjacency(len(rod.rest), rod.edges), rod.clamps[0, 1], return_predecessors=False
    )
    nodes, shares = rod.reference[order], rod.node_share[order]
    spans = unit(np.diff(nodes, axis=0))
    rest_axis = unit(rod.rest[order[1]] - rod.rest[order[0]])
    rest_from_world, directions = Rotation.align_vectors(rest_axis, _clamp_axis(spans))[0], []
    for index, span in enumerate(spans):
        moment = np.cross(shares[index:] @ (nodes[index:] - nodes[index]), GRAVITY)
        rest_from_world = rest_from_world * Rotation.from_rotvec(-moment * shares[index] / bend)
        directions.append(rest_from_world.apply(span))
    along = np.column_stack([order[:-1], order[1:]])
    by_edge = np.argsort(edge_keys(along))
    return (np.array(directions) * np.where(along[:, :1] < along[:, 1:], 1, -1))[by_edge]


def _clamp_axis(spans: np.ndarray) -> np.ndarray:
    """(3,) the tangent at the clamp, extrapolated from the first two of the edges' directions `spans`."""
    return unit(1.5 * spans[0] - 0.5 * spans[1])

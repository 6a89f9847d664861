"""An implicit, differentiable solver for a clamped rod that bends, twists and stretches, in float64.

It is the pseudo-rigid-body form of a Cosserat rod: n links, each with a stretch and three angles against the
link before. These *strains* q (n, 4) are the coordinates, so a stiff rod costs no more than a soft one:

    J^T (m (d^2x/dt^2 - g) - f) + K (q - q_rest) + D dq/dt = 0,    J = dx/dq.

The masses m are at points x that the links carry, and a table pushes those with f. K and D are diagonal, and
actuation changes the rest strains. Everything is in the axes of the base, where the straight rod lies along
z. `pliant.kernels.continuum` solves it.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import normalize, pad

from pliant.geometry import quaternions as q
from pliant.kernels.compiling import in_parallel
from pliant.kernels.continuum.chain import Chain
from pliant.kernels.continuum.newton import RodObjective, TablePlane, find_minimum
from pliant.kernels.continuum.stepping import HISTORY, RodRollout, roll_out, roll_out_adjoint

# The weight of 1 kg would press one point into a table by this share of a link's length.
_PENETRATION = 1e-3


class CarriedPoints(NamedTuple):
    """P points in each of B rollouts: the `links` (B, P) that carry them, at `places` (B, P, 3) m at rest."""

    links: np.ndarray
    places: np.ndarray


class ClampedRod(NamedTuple):
    """A rod whose links are `link_length` m long, under `gravity` (3,) m/s^2.

    Attributes:
        stiffness: (n, 4) K in J, and `viscosity` (n, 4) D in J s.
        points: Where the `masses` (B, P) kg are.
        floors: (B, P) m, the height over the base at which each of those touches a table; -inf for none.
    """

    link_length: float
    gravity: np.ndarray
    stiffness: Tensor
    viscosity: Tensor
    points: CarriedPoints
    masses: Tensor
    floors: np.ndarray

    def rollout(self, recent: Tensor, rest_strains: Tensor, step: float) -> Tensor:
        """The strains (B, HISTORY + T, n, 4): the `recent` ones, and those after steps of `step` s.

        `rest_strains` (B, T, n, 4) are those at the end of each step.
        """
        return _RodRollouts.apply(
            self, step, recent, rest_strains, self.stiffness, self.viscosity, self.masses
        )

    def equilibrium(self, rest_strains: Tensor) -> Tensor:
        """The strains (B, n, 4) at which it hangs still with those `rest_strains` (B, n, 4)."""
        # In a step of an hour, inertia and viscosity vanish.
        guess = rest_strains.detach()[:, None].expand(-1, HISTORY, -1, -1)
        return self.rollout(guess, rest_strains[:, None], 3600.0)[:, -1]


def link_frames(strains: Tensor, link_length: float) -> tuple[Tensor, Tensor]:
    """For `strains` (..., n, 4), each link's end (..., n, 3) m, and its axes (..., n, 3, 3) as rows."""
    turns = q.axes(normalize(pad(strains[..., 1:] / 2, (1, 0), value=1.0), dim=-1)).unbind(-3)
    axes = [turns[0]]
    for turn in turns[1:]:
        axes.append(turn @ axes[-1])
    stacked = torch.stack(axes, -3)
    return (link_length * (1 + strains[..., :1]) * stacked[..., 2, :]).cumsum(-2), stacked


def strains_through(
    points: CarriedPoints, targets: np.ndarray, prior: np.ndarray, spreads: np.ndarray, link_length: float
) -> np.ndarray:
    """Inverse kinematics: the strains (B, n, 4) that take `points` to `targets` (B, P, 3) m, or NaN for none.

    They minimise |x - target|^2 + |(q - prior) / spreads|^2, with `spreads` (4,) in strain per metre.
    """
    strains = np.array(prior, order="C")
    no_table = TablePlane(np.zeros(3), np.full(targets.shape[1], -np.inf), 0.0)
    for index, own in enumerate(strains):
        objective = _objective(points, index, len(own), link_length, no_table)
        objective.weights[:] = ~np.isnan(targets[index, :, 0])
        objective.pulls[:] = np.nan_to_num(targets[index])
        objective.diagonal[:] = spreads**-2.0
        objective.pushes[:] = objective.diagonal * own
        find_minimum(objective, own)
    return strains


def _objective(
    points: CarriedPoints, rollout: int, links: int, link_length: float, table: TablePlane
) -> RodObjective:
    count, carried = points.links.shape[1], (np.array(each[rollout], order="C") for each in points)
    chain = Chain._make([link_length, *carried, np.empty((links, 7)), np.empty((links, 7))])
    shapes = count, (count, 3), (links, 4), (links, 4), *[(count, 3)] * 3, (2, links, 4), (4 * links,) * 2
    return RodObjective(chain, table, *map(np.zeros, shapes))


class _RodRollouts(torch.autograd.Function):
    """The rollouts of a batch run on all cores, forwards and backwards."""

    @staticmethod
    def forward(ctx: Any, rod: ClampedRod, step: float, recent: Tensor, *inputs: Tensor) -> Tensor:
        rest_strains, stiffness, viscosity, masses = (
            np.array(each.detach().numpy(), order="C") for each in inputs
        )
        strains = np.concatenate([recent.detach().numpy(), rest_strains], 1)
        positions = np.empty((*strains.shape[:2], masses.shape[1], 3))
        constants = (each[None].repeat(len(masses), 0) for each in (stiffness, viscosity))
        batch = RodRollout._make([np.ascontiguousarray(strains), positions, rest_strains, *constants, masses])
        ctx.solve = rod, step, batch
        _for_each(roll_out, *ctx.solve)
        return torch.from_numpy(batch.strains.copy())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, loss_gradient: Tensor) -> tuple[Tensor | None, ...]:
        found = RodRollout(*map(np.zeros_like, ctx.solve[-1]))
        found.strains[:] = loss_gradient.numpy()
        _for_each(roll_out_adjoint, *ctx.solve, found)
        constants = found.stiffness.sum(0), found.viscosity.sum(0), found.masses
        return (
            None,
            None,
            *map(torch.from_numpy, (found.strains[:, :HISTORY], found.rest_strains, *constants)),
        )


def _for_each(kernel: Any, rod: ClampedRod, step: float, *batches: RodRollout) -> None:
    g = float(np.linalg.norm(rod.gravity))

    def run(index: int) -> None:
        rollout, *gradients = (RodRollout._make(each[index] for each in batch) for batch in batches)
        table = TablePlane(-rod.gravity / g, rod.floors[index].copy(), g / (_PENETRATION * rod.link_length))
        objective = _objective(rod.points, index, len(rollout.stiffness), rod.link_length, table)
        kernel(objective, rollout, rod.gravity, step, *gradients)

    in_parallel(run, range(len(rod.floors)))

"""How the fine clusters turn, which the Gaussians follow."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pliant.geometry import quaternions as q
from pliant.geometry.neighbour_lists import at_neighbours
from pliant.models.common.vectors import perpendicular
from pliant.models.splat_graph.hierarchy import NEAR_NEIGHBOURS
from pliant.models.splat_graph.state import SplatState

# A rope's edges are collinear, and leave its roll undetermined.
_REGULARISER = 0.5
# Radians per spacing, the fastest roll. It is that of a rope whose radius is a third of a spacing.
_MAX_ROLL = 3.0


def turned_axes(state: SplatState, centres: Tensor, roll: Tensor) -> Tensor:
    """(B, K, 3, 3) the clusters' axes at the new `centres` (B, K, 3) m, given the network's `roll` (B, K, 1).

    The rotation vector t that takes the near edges' directions a_j to b_j is the linearised least-squares
    one: (sum_j (I - a_j a_j') + _REGULARISER I) t = sum_j a_j x b_j. Rolling adds a multiple of z x move.
    """
    level, centres = state.graph.fine, centres.detach()
    with torch.no_grad():
        before = normalize(state.graph.spans @ state.rotations, dim=-1)
        after = normalize(
            at_neighbours(centres, level.neighbours[..., :NEAR_NEIGHBOURS]) - centres[:, :, None], dim=-1
        )
        diagonal = (NEAR_NEIGHBOURS + _REGULARISER) * torch.eye(3, device=after.device)
        turn = torch.linalg.solve_ex(diagonal - before.mT @ before, before.cross(after, -1).sum(2))[0]
        sideways = perpendicular(centres - state.centres)
    turn = turn + _MAX_ROLL * roll.tanh() * sideways / level.spacing
    return state.rotations @ q.axes(q.unit(pad(turn / 2, (1, 0), value=1.0)))

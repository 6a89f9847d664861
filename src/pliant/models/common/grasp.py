"""The grasp's fitted parameters. `pliant.kernels.springs.laws.grasp` has its equations.

A gripper that closes takes the material in an ellipsoid between its fingers, with a weight that falls
smoothly to zero at the ellipsoid's surface. So the grasp has gradients for its place and size, and it can
miss. Elastic pads then hold that material, and slip above a force.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pliant.data.held_part import LONGEST_DELAY
from pliant.models.common.fingers import Jaws
from pliant.models.common.grasp_estimation import GraspEstimate

# The pads' stiffness over the object's mass, in 1/s^2. The object's weight stretches a soft pad by 0.5 mm. A
# firm one acts as a rigid joint.
SOFT_PADS, FIRM_PADS = 2e4, 1e8
# N per kg of the object: a hundred times its weight, which is a few newtons to tens of them.
_SLIP_FORCE = 1e3
# Of the pads under the object's mass. With less, a lifted object bounces on them.
_DAMPING_RATIO = 0.7
# The pads resist rotation as if they were this many radii from the centre, when `swivel` is -1.
_LEVER = 2.0
# A grasp has half its strength with this share of the membership of a surface through its centre. That is a
# surface at 0.8 radii.
HALF_STRENGTH = 2e-6
# Metres that the pads may be off with no slip, since one pass of impulses leaves them a little stretched.
_STRETCH_TOLERANCE = 1e-3
# Metres, the radius that a fit starts from.
_FINGERTIP = 0.022
# In node spacings, the least that it starts from along a surface, where it cannot reach into the air.
_INITIAL_SPACINGS = 1.3
# In radii, where the region has half its strength, and so where the fingers' outer faces are put.
_HALF_STRENGTH_RADIUS = 0.8
# In node spacings. A smaller region could fall between the quadrature points of a cell.
_MIN_RADIUS = 0.4
# In radii from the centre, where a node's share is still enough to hold it.
FOOTPRINT = 0.6
# In node spacings, the farthest that a point of the surface is from a node.
CELL_MARGIN = 0.6
# A length (m) or a force (N/kg) that no rollout reaches.
UNREACHABLE = 1e6


class GraspValues(NamedTuple):
    """The `regions` (B, G, 9) and `pads` (B, G, 4) of `kernels.springs.laws.grasp`."""

    regions: Tensor
    pads: Tensor


class GraspModel(nn.Module):
    """How each of G grippers grasps. Lengths are in its own axes, and in node spacings.

    A gripper that held the same nodes in every recording is a fixture. If a rollout starts with those near
    their recorded offsets, it holds them there, so that the noise of one frame is not frozen into the grasp.
    A fixture never slips. Any further gripper acts as the last.

    Attributes:
        delay: () seconds by which the points lag the grippers.
        centre: (G, 3) of the ellipsoid.
        log_radii: (G, 3) of its semi-axes.
        log_size: (G,) of a factor on those that are `along_surface` (G, 3), which a search finds sooner than
            each of them. Recordings seldom show a miss, so across the surface the region is not fitted.
        log_stiffness: () of the pads' stiffness over the object's mass, in 1/s^2.
        log_slip_force: () of the force at which they slip, in N per kg of the object.
        swivel: () from -1, where the pads hold the nodes' frames firmly, to 0 and above, where those are
            free.
        fixture_nodes: (G, P) the nodes that a fixture holds. All false for another gripper.
        fixture_offsets: (G, P, 3) where it holds them.
        tolerance: (G,) how far from there it may find them, on average.
    """

    def __init__(self, count: int, nodes: int, spacing: float) -> None:
        super().__init__()
        count, self.spacing = max(count, 1), spacing
        self.delay = nn.Parameter(torch.zeros(()))
        self.centre = nn.Parameter(torch.zeros(count, 3))
        self.log_radii = nn.Parameter(
            torch.full((count, 3), math.log(max(_MIN_RADIUS, _FINGERTIP / spacing)))
        )
        self.log_size = nn.Parameter(torch.zeros(count))
        self.log_stiffness = nn.Parameter(torch.tensor(math.log(FIRM_PADS)))
        self.log_slip_force = nn.Parameter(torch.tensor(math.log(_SLIP_FORCE)))
        self.swivel = nn.Parameter(torch.tensor(-1.0))
        self.fixture_offsets = nn.Parameter(torch.zeros(count, nodes, 3))
        self.fixture_nodes: Tensor
        self.tolerance: Tensor
        self.along_surface: Tensor
        self.register_buffer("along_surface", torch.ones(count, 3))
        self.register_buffer("fixture_nodes", torch.zeros(count, nodes, dtype=torch.bool))
        self.register_buffer("tolerance", torch.zeros(count))

    @torch.no_grad()
    def initialise(self, delay: float, estimates: dict[int, GraspEstimate]) -> None:
        """Set the parameters from what `estimate_grasps` found."""
        self.delay.fill_(delay)
        for gripper, estimate in estimates.items():
            self.centre[gripper] = torch.from_numpy(estimate.centre / self.spacing)
            self.fixture_offsets[gripper] = torch.from_numpy(estimate.fixture_offsets / self.spacing)
            self.fixture_nodes[gripper] = torch.from_numpy(estimate.fixture_nodes)
            if estimate.fixture_nodes.any():
                self.tolerance[gripper] = max(0.4, 4 * estimate.deviation / self.spacing)
                # So wide that even the corners of a box of nodes have some weight.
                reach = 3 * np.abs(estimate.fixture_offsets[estimate.fixture_nodes] - estimate.centre).max(0)
            else:
                reach = np.full(3, min(2 * estimate.deviation, 2 * self.spacing))
            if estimate.fixture_nodes.any() or estimate.normal_axis is not None:
                reach = reach.clip(_INITIAL_SPACINGS * self.spacing)
            self.log_radii[gripper].clamp_(min=torch.from_numpy(np.log(reach / self.spacing + 1e-9)).float())
            if (axis := estimate.normal_axis) is not None:
                self.along_surface[gripper, axis] = 0
                self.log_radii[gripper, axis] = math.log(
                    max(_FINGERTIP, 3 * estimate.normal_deviation) / self.spacing
                )

    @torch.no_grad()
    def start_from(self, radius: float, stiffness: float) -> None:
        """Make each region a ball of `radius` m, with pads of `stiffness` 1/s^2."""
        self.log_radii.fill_(math.log(radius / self.spacing))
        self.log_stiffness.fill_(math.log(stiffness))

    @torch.no_grad()
    def set_pads(self, radii: tuple[float, float, float], *, swivels: bool) -> None:
        """Replace the recorded tools' grasps by that of known pads, with `radii` m about their centre."""
        for fitted in (self.centre, self.log_size, self.fixture_nodes):
            fitted.zero_()
        self.log_radii[:] = (torch.tensor(radii) / self.spacing).clamp(min=_MIN_RADIUS).log()
        self.log_stiffness.fill_(math.log(SOFT_PADS))
        self.log_slip_force.fill_(math.log(_SLIP_FORCE))
        self.swivel.fill_(0.0 if swivels else -1.0)

    def loosen(self) -> None:
        """Start from soft pads that swivel, as for a pinch on an object that lies on a table."""
        self.swivel.data.zero_()
        if not self.fixture_nodes.any():
            self.log_stiffness.data.fill_(math.log(SOFT_PADS))

    def clamp_parameters(self) -> None:
        self.log_radii.clamp_(-5, math.log(100))
        # Only along the surface could a small region fall between the quadrature points.
        smallest = self.log_radii.where(self.along_surface > 0, math.inf).amin(1)
        self.log_size.clamp_(-2, 2).clamp_(min=math.log(_MIN_RADIUS) - smallest)
        self.log_stiffness.clamp_(math.log(SOFT_PADS / 10), math.log(FIRM_PADS))
        self.log_slip_force.clamp_(math.log(1.0), math.log(UNREACHABLE))
        self.swivel.clamp_(-1, 1)
        self.delay.clamp_(-2 * LONGEST_DELAY, 2 * LONGEST_DELAY)

    def region(self, grippers: int) -> tuple[Tensor, Tensor]:
        """The centres (G, 3) m and the radii (G, 3) m of so many `grippers`."""
        rows = self._rows(grippers)
        radii = (self.log_radii + self.log_size[:, None] * self.along_surface).exp()
        centre, radii = (each.where(self.along_surface > 0, each.detach()) for each in (self.centre, radii))
        return centre[rows] * self.spacing, radii[rows] * self.spacing

    def region_between(self, grippers: int, jaws: Jaws | None) -> tuple[Tensor, Tensor]:
        """As `region`, (B or 1, G, 3). Along the axis on which the `jaws` close, it spans them."""
        centre, radii = (each[None] for each in self.region(grippers))
        if jaws is None:
            return centre, radii
        spans = jaws.axis & ~self.fixture_nodes[self._rows(grippers)].any(1)[:, None]
        radius = (jaws.half_width / _HALF_STRENGTH_RADIUS).clamp(min=_MIN_RADIUS * self.spacing)
        return jaws.middle.where(spans, centre), radius.where(spans, radii)

    def values(self, dimension: int, reach: Tensor, jaws: Jaws | None = None) -> GraspValues:
        """For a surface of `dimension` 1 or 2. Nodes within `reach` (B, G) m can be between the fingers."""
        centre, radii = self.region_between(reach.shape[1], jaws)
        radius, is_fixture = radii.log().mean(-1).exp(), self.fixture_nodes[self._rows(reach.shape[1])].any(1)
        # The integral of the membership over a line or a plane through the centre.
        capacity = 0.496 * radius if dimension == 1 else math.pi / 13 * radius**2
        stiffness = self.log_stiffness.exp()
        force = torch.where(is_fixture, UNREACHABLE, self.log_slip_force.exp())
        # However strong the pads are, material that is pulled out of the region is lost.
        max_stretch = torch.where(
            is_fixture, UNREACHABLE, torch.minimum(force / stiffness + _STRETCH_TOLERANCE, radius)
        )
        region = torch.cat(
            [centre, 1 / radii, torch.stack([1 / (HALF_STRENGTH * capacity), max_stretch], -1)], -1
        )
        lever = _LEVER * radius * (-self.swivel).relu()
        pads = stiffness, stiffness * lever**2, 2 * _DAMPING_RATIO * stiffness.rsqrt(), force
        return GraspValues(
            torch.cat([region.expand(len(reach), -1, -1), reach.detach()[..., None]], -1),
            torch.stack(torch.broadcast_tensors(*pads), -1),
        )

    def initial_anchors(self, offsets: Tensor) -> Tensor:
        """(B, G, P, 3) m for nodes at `offsets` in the grippers' axes: those, unless a fixture is found."""
        rows = self._rows(offsets.shape[1])
        nodes, recorded = self.fixture_nodes[rows], self.fixture_offsets[rows] * self.spacing
        if not nodes.any():
            return offsets
        # NaN for a gripper that is no fixture, which fails the test.
        misfit = ((offsets - recorded).detach().norm(dim=-1) * nodes).sum(-1) / nodes.sum(-1)
        is_found = misfit < self.tolerance[rows] * self.spacing
        return torch.where(
            is_found[..., None, None], torch.where(nodes[..., None], recorded, UNREACHABLE), offsets
        )

    @torch.no_grad()
    def held_nodes(self, anchors: Tensor, jaws: Jaws | None = None) -> Tensor:
        """(B, G, P) which nodes, at `anchors` (B, G, P, 3) m, stand for what closed grippers hold.

        They are the nearest to its centre and those within `FOOTPRINT`, if the region can reach one of
        that node's cells.
        """
        centre, radii = (each.to(anchors)[:, :, None] for each in self.region_between(anchors.shape[1], jaws))
        distance = ((anchors - centre) / radii).norm(dim=-1)
        is_near = ((anchors - centre) / (radii + CELL_MARGIN * self.spacing)).norm(dim=-1) <= 1
        return is_near & (distance <= distance.amin(-1, keepdim=True).clamp(min=FOOTPRINT))

    def _rows(self, grippers: int) -> Tensor:
        return torch.arange(grippers).clamp(max=len(self.centre) - 1)

"""What acts on the fine clusters from outside: gravity, their support and the robot.

A "spacing" is the typical distance between adjacent fine clusters.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from pliant.geometry import quaternions as q
from pliant.models.batch import Actions
from pliant.models.common.material_code import MATERIAL_WIDTH
from pliant.models.common.vectors import length
from pliant.models.splat_graph.state import SplatState

GRAVITY = 9.81  # m/s^2
ROBOT_CODE_WIDTH = 16
# Metres between the fingers of an open gripper whose opening is not given.
_DEFAULT_OPENING = 0.04
# In spacings from a gripper's surface, where its edges to the clusters have faded to nothing.
_GRAPH_REACH = 3.0
# In spacings, the horizontal distance within which a lower layer supports a cluster.
_LAYER_OVERLAP = 0.8
# In spacings, the height at which the support has fallen to 1 / e of the weight.
_SUPPORT_HEIGHT = 0.3
_EDGE_INPUTS = 11


@dataclass(frozen=True)
class GripperMotion:
    """The motion of G grippers during one step.

    Attributes:
        before, after: (B, G, 3) m, their positions at its start and its end.
        axes_before, axes_after: (B, G, 3, 3) their axes as rows.
        closed: (B, G).
        opening: (B, G) m between the fingers.
        radius: (B, G) m, as pushers.
    """

    before: Tensor
    after: Tensor
    axes_before: Tensor
    axes_after: Tensor
    closed: Tensor
    opening: Tensor
    radius: Tensor

    @classmethod
    def during(cls, actions: Actions, step: int, radius: Tensor) -> Self:
        now, closed = slice(step, step + 2), actions.gripper_closed[:, step]
        opening = _DEFAULT_OPENING * (~closed).to(radius)
        if actions.gripper_opening is not None:
            opening = actions.gripper_opening[:, step].where(
                ~actions.gripper_opening[:, step].isnan(), opening
            )
        ends = (
            *actions.gripper_position[:, now].unbind(1),
            *q.axes(actions.gripper_rotation[:, now]).unbind(1),
        )
        # Slices of longer actions have other strides, for which a fused step would be compiled anew.
        return cls(*(each.contiguous() for each in (*ends, closed, opening, radius)))

    def nearness(self, centres: Tensor, spacing: Tensor) -> Tensor:
        """(B, n, G) from one for `centres` (B, n, 3) m on a gripper at the step's end, to zero far away."""
        gaps = length(centres[:, :, None] - self.after[:, None])[..., 0] - self.radius[:, None]
        return (1 - gaps / (_GRAPH_REACH * spacing)).clamp(0, 1)


def floor_heights(state: SplatState, thickness: Tensor) -> Tensor:
    """(B, K, 1) m, the lowest that each centre can be: on the table, or `thickness` () m over a layer."""
    graph, centres = state.graph, state.centres.detach()
    heights = centres[..., 2]
    overlaps = torch.cdist(centres[..., :2], centres[..., :2]) < _LAYER_OVERLAP * graph.fine.spacing
    supports = overlaps & graph.apart & (heights[:, None] < heights[..., None] - 0.5 * thickness.detach())
    return graph.floor.maximum(heights[:, None].where(supports, -1e3).amax(-1) + thickness)[..., None]


def ground_contact(heights: Tensor, spacing: Tensor) -> Tensor:
    """(B, K, 1) exp(-(h / h_0)^2), for the `heights` h (B, K, 1) m and a share h_0 of the `spacing`."""
    return (-(heights / (_SUPPORT_HEIGHT * spacing)).square().clamp(max=20)).exp()


def environment_force(heights: Tensor, spacing: Tensor) -> Tensor:
    """(B, K, 3) gravity plus the support, in weights, at these `heights` (B, K, 1) m over the floors."""
    return pad(ground_contact(heights, spacing) - 1, (2, 0))


class RobotForce(nn.Module):
    """A learned force on each cluster from the grippers near it, and a code that describes that contact.

    An MLP encodes each edge from a gripper to a cluster as e, and a linear layer gives two gains from that:

        force = sum_grippers nearness (push n + drag slip),    code = sum_grippers nearness e,

    where n is the unit vector to the cluster, and `slip` the gripper's move relative to it, in spacings.
    """

    def __init__(self) -> None:
        super().__init__()
        self.edge, self.material = nn.Linear(_EDGE_INPUTS, 32), nn.Linear(MATERIAL_WIDTH, 32, bias=False)
        self.code, self.gains = nn.Linear(32, ROBOT_CODE_WIDTH), nn.Linear(ROBOT_CODE_WIDTH, 2)
        self.gains.weight.data.mul_(0.1)
        self.gains.bias.data.zero_()

    def forward(
        self,
        centres: Tensor,
        moves: Tensor,
        spacing: Tensor,
        grippers: GripperMotion,
        holds: Tensor,
        material: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The force (B, K, 3) in weights, and the code (B, K, ROBOT_CODE_WIDTH).

        Args:
            centres: (B, K, 3) m.
            moves: (B, K, 3) m, their velocities times the step.
            spacing: (B, 1, 1) m.
            grippers: Their motion in this step.
            holds: (B, K, G) the grasps' weights.
            material: (B, 1, MATERIAL_WIDTH).
        """
        offsets, unit = centres[:, :, None] - grippers.before[:, None], spacing[..., None]
        distances, travel = length(offsets), (grippers.after - grippers.before)[:, None] / unit
        normals, slip = offsets / distances, travel - moves[:, :, None] / unit
        radius, opening, closed = (
            each[:, None, :, None].to(centres)
            for each in (grippers.radius, grippers.opening, grippers.closed)
        )
        # The fingers lie along the gripper's y axis.
        along_fingers = (normals * grippers.axes_before[:, None, :, 1]).sum(-1, keepdim=True).abs()
        features = (
            ((distances - radius) / unit).clamp(-2, 2 * _GRAPH_REACH),
            2 * normals[..., 2:],
            (3 * (travel * normals).sum(-1, keepdim=True)).tanh(),
            (3 * (slip * normals).sum(-1, keepdim=True)).tanh(),
            (3 * length(slip)).tanh(),
            (3 * travel[..., 2:]).tanh(),
            (radius / unit).clamp(max=4),
            opening / _DEFAULT_OPENING,
            opening / _DEFAULT_OPENING * along_fingers,
            closed,
            holds[..., None],
        )
        hidden = (
            self.edge(torch.cat(torch.broadcast_tensors(*features), -1)) + self.material(material)[:, None]
        )
        codes, nearness = self.code(silu(hidden)), grippers.nearness(centres, spacing)[..., None]
        push, drag = (nearness * self.gains(silu(codes)).tanh()).split(1, -1)
        return (push * normals + drag * slip.clamp(-2, 2)).sum(2), (nearness * codes).sum(2)

"""The grasp of `pliant.models.common.grasp_anchors` on clusters, which are wider than a fingertip.

The fingers pinch a cluster's material straight below the tool centre, and not its centre. So an anchor also
has that pinched point, and the arm from it to the centre, about which the cluster may swing.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pliant.models.common.grasp import FIRM_PADS, GraspModel
from pliant.models.common.grasp_anchors import Anchors, Pads, point_holds
from pliant.models.splat_graph.forces import GripperMotion
from pliant.models.splat_graph.state import SplatState

# The region's initial radius: in spacings, the farthest that a surface is from a centre, plus metres for a
# fingertip.
_REGION_SPACINGS, _REGION_MARGIN = 0.8, 0.02


class ClusterHolds(NamedTuple):
    """The grasps during one step, of K clusters by G grippers.

    Attributes:
        weights: (B, K, G) from 0 to 1.
        targets: (B, K, G, 3) m, where each gripper would put each cluster at the step's end.
    """

    weights: Tensor
    targets: Tensor

    def moves_from(self, centres: Tensor) -> Tensor:
        """(B, K, 3) m from the `centres` to the weighted mean of their targets. Zero for one that is free."""
        weights = self.weights[..., None]
        return (weights * (self.targets - centres[:, :, None])).sum(2) / (weights.sum(2) + 1e-12)


class ClusterGrasp(nn.Module):
    """How grippers grasp clusters that are `spacing` metres apart.

    Attributes:
        grippers: The region and the pads, alike for all grippers.
        log_focus: () of the `focus` of `point_holds`.
        swing: () at zero a cluster is fixed in the gripper's axes, and at one only the pinched point is.
    """

    def __init__(self, spacing: float) -> None:
        super().__init__()
        self.grippers = GraspModel(1, 0, spacing)
        self.grippers.start_from(_REGION_SPACINGS * spacing + _REGION_MARGIN, FIRM_PADS)
        self.log_focus = nn.Parameter(torch.tensor(math.log(2.0)))
        self.swing = nn.Parameter(torch.tensor(0.5))

    @torch.no_grad()
    def clamp_parameters(self) -> None:
        self.grippers.clamp_parameters()
        self.log_focus.clamp_(math.log(0.3), math.log(100))
        self.swing.clamp_(0, 1)

    def pads(self, state: SplatState) -> Pads:
        return Pads.of(self.grippers, state.gripper_radius.shape[1])

    def holds(self, state: SplatState, grippers: GripperMotion, pads: Pads) -> tuple[ClusterHolds, Anchors]:
        """For the coming step, with new anchors for the grippers that have just closed."""
        present = anchor_values(state, grippers.before, grippers.axes_before)
        anchors = state.grasp.switched(grippers.closed, present)
        weights = point_holds(pads, anchors, focus=self.log_focus.exp())
        centres, pinches, arms = anchors.values.split(3, -1)
        fixed = grippers.after[:, :, None] + centres.lerp(pinches, self.swing) @ grippers.axes_after
        targets = fixed + self.swing * (arms[..., None, :] @ state.rotations[:, None].detach())[..., 0, :]
        return ClusterHolds(weights.mT, targets.transpose(1, 2)), anchors


def slipped(state: SplatState, grippers: GripperMotion, pads: Pads, holds: ClusterHolds) -> Anchors:
    """The anchors after the step that ended in `state`."""
    errors = (holds.targets - state.centres[:, :, None]).transpose(1, 2)
    present = anchor_values(state, grippers.after, grippers.axes_after)
    return state.grasp.slipped(pads, present, errors, holds.weights.mT)


def anchor_values(state: SplatState, tool_centres: Tensor, axes: Tensor) -> Tensor:
    """(B, G, K, 9) m for grippers at `tool_centres` (B, G, 3) m, with `axes` (B, G, 3, 3) as rows.

    They are each centre and its pinched point in the gripper's axes, and the arm in the cluster's axes.
    """
    offsets = state.centres[:, None] - tool_centres[:, :, None]
    vertical = offsets * offsets.new_tensor([0, 0, 1])
    arms = ((offsets - vertical)[..., None, :] @ state.rotations.mT[:, None].detach())[..., 0, :]
    return torch.cat([offsets @ axes.mT, vertical @ axes.mT, arms], -1)

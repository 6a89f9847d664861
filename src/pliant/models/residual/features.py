"""The network's inputs for each particle.

Vectors are in the axes of the twin's reference pose or in the particle's own, and positions are relative to
the attached particles. So they are invariant to translation and to rotation about z. They are normalised by
the object's size and by gravity, not by statistics of the data.
"""

import numpy as np
import torch
from torch import Tensor, nn

from pliant.geometry import quaternions as q
from pliant.kernels.residual.features import FeatureScales
from pliant.models.residual.base import size_of
from pliant.models.residual.network import mix
from pliant.models.springs import Springs, SpringState
from pliant.solvers.springs.system import GRAVITY

# Seven vectors in the scene's axes, four in the particle's, those axes themselves, and two scalars.
FEATURE_COUNT = 3 * (7 + 4 + 3) + 2


class ResidualFeatures(nn.Module):
    """Computes the inputs from the backbone's state. It has no parameters.

    In the scene's axes: the displacement from the reference pose, the position, its Laplacian, the velocity,
    the recent change of velocity, the change that an attachment is about to impose, and the last correction.
    In the particle's axes: the Laplacians of position and velocity, the velocity and its recent change. Then
    the particle's axes, whether it is attached, and how near it is to the table. The constant factors bring
    each to about unit size.

    Attributes:
        size: Metres across the object's reference pose.
    """

    def __init__(self, backbone: Springs, interval: float) -> None:
        super().__init__()
        reference = backbone.structure.reference - backbone.structure.reference.mean(0)
        self.size = size_of(backbone)
        self._length_scale = 0.15 * self.size
        # Pendulum speeds go with sqrt(g size).
        self._speed_scale = 0.25 * (-GRAVITY[2] * self.size) ** 0.5
        self._spacing, self._dt, self._interval = backbone.constants.spacing, backbone.time_step, interval
        self.reference: Tensor
        scaled = torch.tensor(reference[:, None] / self._length_scale, dtype=torch.float32)
        self.register_buffer("reference", scaled, persistent=False)

    def scales(self) -> FeatureScales:
        """For `pliant.kernels.residual.features`, which computes the same inputs."""
        scales = self._length_scale, self._spacing, self._speed_scale, self._dt, self._interval
        return FeatureScales(np.array(self.reference.numpy()[:, 0], order="C"), *map(float, scales))

    def forward(
        self,
        state: SpringState,
        held: Tensor,
        targets: Tensor,
        previous_positions: Tensor,
        last_acceleration: Tensor,
        scene_axes: Tensor,
        neighbours: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The features (P, B, FEATURE_COUNT), and each particle's own axes as rows (P, B, 3, 3).

        Args:
            state: Of the backbone.
            held: (B, P, 1) one for an attached particle, and zero for a free one.
            targets: (B, P, 3) m, where the attached particles go in the next step.
            previous_positions: (B, P, 3) m, one interval ago.
            last_acceleration: (B, P, 3) the last correction, as a share of its bound.
            scene_axes: (B, 3, 3) as rows.
            neighbours: (P, P) takes the mean over each particle's neighbours.
        """
        positions, velocities = state.positions, state.velocities
        # The origin is the mean of the attached particles, or of all if none is attached.
        origin_weights = (held + 1e-4) / (held + 1e-4).sum(1, keepdim=True)
        position = (positions - origin_weights.mT @ positions) / self._length_scale
        change = velocities - (positions - previous_positions) / self._interval
        action = ((targets - positions) / self._dt - velocities) * held
        speeds = torch.stack([velocities, 4 * change, 4 * action], -2) / self._speed_scale
        in_world = torch.cat([position[:, :, None], speeds, last_acceleration[:, :, None]], -2)
        in_scene = (in_world.flatten(1, 2) @ scene_axes.mT).view_as(in_world).transpose(0, 1)

        position, velocity, change, action_and_correction = in_scene.flatten(-2).split([3, 3, 3, 6], -1)
        motion = torch.cat([position * (self._length_scale / self._spacing), 3 * velocity], -1)
        laplacian = mix(neighbours, motion) - motion
        reference = self.reference - (origin_weights.mT @ self.reference[:, 0]).transpose(0, 1)

        # A solid's nodes have no frames, so they take the scene's axes.
        has_frames = state.frames.numel() > 0
        axes = q.axes(state.frames) if has_frames else scene_axes[:, None].expand(*held.shape[:2], 3, 3)
        axes_in_scene = (axes.flatten(1, 2) @ scene_axes.mT).view_as(axes).transpose(0, 1)
        vectors = torch.cat([laplacian, velocity, change], -1).unflatten(-1, (4, 1, 3))
        in_particle = (vectors * axes_in_scene[:, :, None]).sum(-1).flatten(-2)

        near_table = ((state.ground[:, None, None] - positions[..., 2:]) / self._spacing).clamp(-20, 0).exp()
        scalars = torch.cat([held, near_table], -1).transpose(0, 1)
        scene = (
            position - reference,
            position / 3,
            laplacian[..., :3],
            velocity,
            change,
            action_and_correction,
        )
        return torch.cat([*scene, in_particle, axes_in_scene.flatten(-2), scalars], -1), axes.transpose(0, 1)

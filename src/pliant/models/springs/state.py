"""The state of the `springs` model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pliant.kernels.springs.contact.surface import spatial_order
from pliant.kernels.springs.elements import POSE, RATE
from pliant.models.batch import Batched, Observation, State
from pliant.models.common.fingers import Jaws, jaws_at


@dataclass(frozen=True)
class GraspState(Batched):
    """What each of G grippers holds.

    Attributes:
        closed: (B, G) during the last step.
        anchors: (B, G, P, 8) as in `kernels.springs.laws.grasp`: each node's position and frame in the
            gripper's axes when it closed, and whether the node is between its fingers.
        opening: (B, G) m, of its fingers when it closed.
        is_new: True until the first step, before which the grippers' poses are not known.
    """

    closed: Tensor
    anchors: Tensor
    opening: Tensor
    is_new: bool = False


@dataclass(frozen=True)
class Surroundings(Batched):
    """What the object can touch besides the table.

    Attributes:
        gripper_radius, obstacles, obstacle_counts: As in `Observation`.
        mesh_vertices: (B, V, 3) m of fixed triangles, and `mesh_faces`, the bytes of their int64 (F, 3).
        finger_capsules: (B, G, M, K, 7) and `finger_openings` (B, G, M), as in `Observation`. K is 0 for
            balls.
        self_contact: Whether self-contact is on.
    """

    gripper_radius: Tensor
    obstacles: Tensor
    obstacle_counts: tuple[int, ...]
    mesh_vertices: Tensor
    mesh_faces: bytes
    finger_capsules: Tensor
    finger_openings: Tensor
    self_contact: bool

    @classmethod
    def of(cls, observation: Observation, tensor: Callable[[Any], Tensor], *, self_contact: bool) -> Self:
        """`tensor` converts an array."""
        batch, grippers = len(observation.points), observation.grippers
        vertices, faces = observation.obstacle_mesh or (np.empty((batch, 0, 3)), np.empty((0, 3), int))
        capsules, openings = observation.fingers or (
            np.empty((batch, grippers, 1, 0, 7)),
            np.zeros((batch, grippers, 1)),
        )
        # Collision detection is fast only if neighbours in space are neighbours in the list.
        order = spatial_order(vertices[0])
        return cls(
            gripper_radius=tensor(observation.gripper_radius),
            obstacles=tensor(observation.obstacles),
            obstacle_counts=observation.obstacle_counts,
            mesh_vertices=tensor(vertices[:, order]),
            mesh_faces=np.argsort(order)[faces].astype(np.int64).tobytes(),
            finger_capsules=tensor(capsules),
            finger_openings=tensor(openings),
            self_contact=self_contact,
        )


@dataclass(frozen=True)
class SpringState(State):
    """The motion of P nodes, and the scene that they are in.

    Attributes:
        motion: (B, 2, R, 4) the solver's poses and then their rates. The first P rows are nodes, as
            (0, x, y, z) in m and m/s. In a rope or a cloth, P rows of frames follow.
        heading: (B, 4) the rotation about z from the twin's reference pose to the scene.
        ground: (B,) m, the table's height, far below if there is none.
        added_mass: (B, P) loads, as shares of the object's mass.
        grasp: What the grippers hold.
        surroundings: Tools and obstacles.
        plastic: (B, E, V) how dents have changed the springs' values, or creases the beams'. Empty if
            elastic.
        reactions: The `wrenches`.
    """

    motion: Tensor
    heading: Tensor
    ground: Tensor
    added_mass: Tensor
    grasp: GraspState
    surroundings: Surroundings
    plastic: Tensor
    reactions: Tensor

    @property
    def positions(self) -> Tensor:
        return self.motion[:, POSE, : self.added_mass.shape[1], 1:]

    @property
    def jaws(self) -> Jaws | None:
        """Where the fingertips were when the grippers closed."""
        scene = self.surroundings
        return jaws_at(scene.finger_capsules, scene.finger_openings, self.grasp.opening)

    @property
    def wrenches(self) -> Tensor:
        return self.reactions

    @property
    def velocities(self) -> Tensor:
        """(B, P, 3) m/s."""
        return self.motion[:, RATE, : self.added_mass.shape[1], 1:]

    @property
    def frames(self) -> Tensor:
        """(B, P, 4) each node's rotation from the rest shape; (B, 0, 4) for a solid."""
        return self.motion[:, POSE, self.added_mass.shape[1] :]

    def changed_by(self, positions: Tensor, velocities: Tensor) -> Self:
        """With `positions` (B, P, 3) m and `velocities` (B, P, 3) m/s added to the nodes'."""
        frames = self.motion.shape[2] - positions.shape[1]
        return replace(
            self, motion=self.motion + pad(torch.stack([positions, velocities], 1), (1, 0, 0, frames))
        )

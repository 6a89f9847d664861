"""A twin's physics in MuJoCo's terms, and the interface that converts a model to them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from pliant.export.common import COLOR
from pliant.export.mujoco.mechanism import Mechanism, MechanismState

# Above this Poisson ratio, MuJoCo's linear tetrahedra suffer from volumetric locking.
MAX_POISSON = 0.45


@dataclass(frozen=True)
class Flex:
    """One of MuJoCo's deformable bodies.

    Attributes:
        cells: (C, 2, 3 or 4) vertex indices of its edges, triangles or tetrahedra.
        elasticity: The attributes of its `<elasticity>` element.
        self_collides: Whether it collides with itself.
        is_auxiliary: It only adds stiffness to another flex, so it is invisible and has no contacts.
    """

    cells: np.ndarray
    elasticity: dict[str, Any]
    self_collides: bool
    is_auxiliary: bool = False


class Tendons(NamedTuple):
    """A rope's `edges` (E, 2), with their axial `stiffness` (E,) N/m and `damping` (E,) N s/m."""

    edges: np.ndarray
    stiffness: np.ndarray
    damping: np.ndarray


class FlexState(NamedTuple):
    """The twin's state at one step, on the V vertices of the exported model.

    Attributes:
        vertices: (V, 3) m.
        velocities: (V, 3) m/s.
        rotations: (P, 4) quaternions of a rope's nodes from its rest shape, w first; (0, 4) for other kinds.
        held: (G, V) whether each gripper holds each vertex.
        pushes: (G,) whether each gripper collides with the object.
    """

    vertices: np.ndarray
    velocities: np.ndarray
    rotations: np.ndarray
    held: np.ndarray
    pushes: np.ndarray

    def shifted(self, shift: np.ndarray) -> "FlexState":
        """Translate by `shift` (3,) m."""
        return self._replace(vertices=self.vertices + shift)


@dataclass(kw_only=True)
class MujocoScene:
    """Everything that the MJCF needs to know of a twin and its surroundings.

    Attributes:
        rest: (V, 3) m, the vertices when free of stress.
        masses: (V,) kg, with any loads.
        flexes: The object's bodies. For a rope, the first is the rope and the others are auxiliary.
        tendons: A rope's stretch springs, or None for other kinds.
        radius: Metres from the vertices to the contact surface.
        drag: (V, 2) the air drag: linear in N s/m, and quadratic in N s^2/m^2, which acts on each axis alone.
        gravity: (3,) m/s^2.
        friction: Coulomb's coefficient, for all contacts.
        ground: The table's height in metres, or None.
        pinned: (F,) indices of the vertices that never move.
        driven: (D,) indices of the vertices that follow the actions.
        clamps: Runs of driven vertices that hold a rope's end rigidly, including its roll.
        gripper_radii: (G,) m.
        obstacles: Poses (O, 4, 3) and sizes (O, 4) m, as in `solvers.projective.contact.Obstacles`.
        mechanism: Its bones, tendons and controls.
        color: (3,) RGB from 0 to 1.
        lost: The twin's features that the export lacks, as text for the user.
    """

    rest: np.ndarray
    masses: np.ndarray
    flexes: list[Flex]
    tendons: Tendons | None = None
    radius: float
    drag: np.ndarray
    gravity: np.ndarray
    friction: float
    ground: float | None
    pinned: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    driven: np.ndarray
    clamps: list[list[int]] = field(default_factory=list)
    gripper_radii: np.ndarray
    obstacles: tuple[np.ndarray, np.ndarray]
    mechanism: Mechanism = field(default_factory=Mechanism)
    color: tuple[float, ...] = COLOR
    lost: list[str]

    @cached_property
    def unclamped_driven(self) -> np.ndarray:
        """The indices of the vertices that each follow a mocap body of their own, in order."""
        return np.setdiff1d(self.driven, [*self.pinned, *np.ravel(self.clamps)]).astype(np.int64)

    def shifted(self, shift: np.ndarray) -> Self:
        """Translate the object, the table and the obstacles by `shift` (3,) m."""
        poses, sizes = self.obstacles
        return replace(
            self,
            rest=self.rest + shift,
            ground=None if self.ground is None else self.ground + shift[2],
            obstacles=(poses + np.outer([0, 0, 0, 1], shift), sizes),
            mechanism=self.mechanism.shifted(shift),
        )


class FlexConverter(ABC):
    """Converts one kind of physical model, and its states, to MuJoCo's terms."""

    @abstractmethod
    def scene(self, state: Any, mass: float | None) -> MujocoScene:
        """The object in the surroundings of `state`. A `mass` in kg replaces that of the fit."""

    @abstractmethod
    def flex_state(self, state: Any) -> FlexState:
        """Convert a state whose batch size is 1."""

    def mechanism_state(self, state: Any) -> MechanismState | None:
        """The joints and the actuators in a state whose batch size is 1, if the model has any."""
        return None

    @abstractmethod
    def particles(self, state: Any, vertices: Tensor) -> Tensor:
        """Convert MuJoCo's `vertices` (T, V, 3) m back to the model's particles (T, P, 3) m."""


def is_chain(cells: np.ndarray) -> bool:
    """Whether `cells` are the edges of one rope with no branch or loop, in order from end to end."""
    return (
        cells.shape[1] == 2
        and np.array_equal(cells[1:, 0], cells[:-1, 1])
        and len(np.unique(cells)) == len(cells) + 1
    )


def as_float64(tensor: Tensor) -> np.ndarray:
    return tensor.double().numpy(force=True)

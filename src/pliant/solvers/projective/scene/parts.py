"""The validated parts of a scene, before meshing. The methods of `Scene` document their fields."""

from dataclasses import dataclass, field

import numpy as np

from pliant.solvers.projective.scene.meshes import Mesh
from pliant.solvers.projective.scene.shapes import Shape


@dataclass(frozen=True)
class BodySpec:
    """A solid, or a cloth if it has a `thickness`. `material` is a row of `Assembly.materials`."""

    source: Shape | Mesh
    size: float | None
    thickness: float | None
    material: tuple[float, ...]
    self_contact: bool


@dataclass(frozen=True)
class Region:
    """The nodes inside `shape`, of one `body` or, if that is None, of all."""

    shape: Shape
    body: str | None


@dataclass(frozen=True)
class Bone:
    """A region that moves rigidly, and the joint to its parent."""

    region: Region
    parent: str | None
    joint: str
    pivot: np.ndarray | None
    axis: np.ndarray | None
    limits: np.ndarray


@dataclass(frozen=True)
class Torque:
    """An actuator on the joint of a bone."""

    control: str
    bone: str
    axis: np.ndarray | None


@dataclass(frozen=True)
class Muscle:
    """Contractile fibres within `radius` m of the polyline `path` (K, 3) m."""

    control: str
    path: np.ndarray
    radius: float
    body: str | None


@dataclass(frozen=True)
class Chamber:
    """A pneumatic chamber, driven by pressure or by volume. An `axis` of None is its longest one."""

    control: str
    region: Region
    by_volume: bool
    hollow: bool
    reinforcement: float
    axis: np.ndarray | None


@dataclass(frozen=True)
class Tendon:
    """A cable along the polyline `path` (K, 3) m, which a control of that `sign` pulls."""

    control: str
    path: np.ndarray
    by_length: bool
    stiffness: float
    slack: float
    sign: int
    body: str | None


@dataclass
class Parts:
    """Everything that has been added to a scene.

    Attributes:
        strengths: The gain of each control, in the order of the controls.
        dynamics: The delay, lag, dead band and hysteresis of those controls that have any.
        masses: Pairs of kg and a position (3,) m.
        obstacles: Pairs of a pose and a size, from `as_obstacle`.
        markers: Positions (3,) m.
    """

    bodies: dict[str, BodySpec] = field(default_factory=dict)
    bones: dict[str, Bone] = field(default_factory=dict)
    strengths: dict[str, float] = field(default_factory=dict)
    dynamics: dict[str, tuple[float, ...]] = field(default_factory=dict)
    pins: list[Region] = field(default_factory=list)
    masses: list[tuple[float, np.ndarray]] = field(default_factory=list)
    torques: list[Torque] = field(default_factory=list)
    muscles: list[Muscle] = field(default_factory=list)
    chambers: list[Chamber] = field(default_factory=list)
    tendons: list[Tendon] = field(default_factory=list)
    obstacles: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    markers: list[np.ndarray] = field(default_factory=list)

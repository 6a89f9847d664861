"""The rigid links, the tendons and the controls of an exported twin.

Positions are in the world at rest, where every body has the world's axes.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from pliant.models.common.actuators import ActuatorConstants


@dataclass(frozen=True, kw_only=True)
class Link:
    """A rigid body.

    Attributes:
        parent: The name of an earlier link, or "world".
        origin: (3,) m, where its joints are.
        joints: The attributes of each `<joint>`.
        vertices: The indices of those that it carries.
        masses: (n,) kg of balls, which are centred at `places` (n, 3) m.
    """

    name: str
    parent: str
    origin: np.ndarray
    joints: list[dict[str, Any]]
    vertices: np.ndarray
    masses: np.ndarray
    places: np.ndarray


class Site(NamedTuple):
    """A point at `position` (3,) m on a link, on the body of a vertex, on a guide or on the "world"."""

    body: str
    position: np.ndarray


class Guide(NamedTuple):
    """A point within the flesh, which is the sum of `vertices` (k,) times `weights` (k,)."""

    vertices: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, kw_only=True)
class ControlDrive:
    """A tendon of length L. For the response u of its control, its tension in N is

        T = gain u + stiffness (L - L_rest - slack).

    Attributes:
        branches: Polylines through named sites, with positive weights. L is the weighted sum of the lengths.
        joints: Or else, L is the sum of these joints' positions times their coefficients. A ball or a free
            joint comes alone, and has a vector: the axis in its parent.
        side: 1 if it only pulls, -1 if it only pushes, and 0 if it does both.
        curve: b and c, with which T becomes gain (u + b u^2 + c u^3). It needs a shaft.
        is_visible: Whether it is drawn.
    """

    branches: list[tuple[float, list[str]]] = field(default_factory=list)
    joints: dict[str, Any] = field(default_factory=dict)
    gain: float = 0.0
    stiffness: float = 0.0
    slack: float = 0.0
    side: int = 0
    curve: tuple[float, float] = (0.0, 0.0)
    is_visible: bool = False


class HeldBack(NamedTuple):
    """The `share` of a response that trails it by a `lag` in seconds, or by a `play` in its own unit."""

    share: float
    lag: float = 0.0
    play: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Control:
    """Its response is its command less the `neutral` one, after a `delay` and a `lag` in seconds.

    Attributes:
        held_back: The parts of the response that come later still. They need drives on joints.
    """

    name: str
    drives: list[ControlDrive]
    neutral: float
    delay: float
    lag: float
    held_back: tuple[HeldBack, ...] = ()


class MechanismState(NamedTuple):
    """The state at the start, of A controls.

    Attributes:
        joints: By name, the position and the velocity, as in MuJoCo. A free joint's position is from rest.
        commands: (H, A) until now, `step` s apart.
        lagged: (A,) the commands after their delay and lag.
        held_back: For each control, the responses of its `Control.held_back`.
    """

    joints: dict[str, tuple[Any, Any]]
    commands: np.ndarray
    step: float
    lagged: np.ndarray
    held_back: list[list[float]]


@dataclass(frozen=True, kw_only=True)
class Mechanism:
    """What a twin has besides its flexes.

    Attributes:
        guides: By the names of their bodies.
        sites: By name. Those that begin with "marker" are drawn.
        cables: Drives that no control moves.
        size: Metres, of the object.
        stiffness: N/m, roughly what the object puts up against a drive.
    """

    links: list[Link] = field(default_factory=list)
    guides: dict[str, Guide] = field(default_factory=dict)
    sites: dict[str, Site] = field(default_factory=dict)
    cables: list[ControlDrive] = field(default_factory=list)
    controls: list[Control] = field(default_factory=list)
    size: float = 1.0
    stiffness: float = 1.0

    @property
    def carried(self) -> np.ndarray:
        """The indices of the vertices on links."""
        return np.array([vertex for link in self.links for vertex in link.vertices], np.int64)

    def shifted(self, shift: np.ndarray) -> Self:
        """Translate by `shift` (3,) m."""
        return replace(
            self,
            links=[
                replace(each, origin=each.origin + shift, places=each.places + shift) for each in self.links
            ],
            sites={name: Site(body, position + shift) for name, (body, position) in self.sites.items()},
        )


def controls_of(
    actuators: ActuatorConstants, names: list[str], drives: list[list[ControlDrive]]
) -> list[Control]:
    """The controls with those `names`, each with its `drives` and its fitted dynamics."""
    columns = (
        each.tolist() for each in (actuators.neutral, actuators.value("delay"), actuators.value("lag"))
    )
    return [
        Control(name=name, drives=own, neutral=neutral, delay=delay, lag=lag)
        for name, own, neutral, delay, lag in zip(names, drives, *columns, strict=True)
    ]


def starting_state(
    actuators: ActuatorConstants, memory: Tensor, step: float, joints: dict[str, tuple[Any, Any]]
) -> MechanismState:
    """From the `memory` (2 + H, A) of `ActuatorDynamics`, whose steps are `step` s long."""
    commands = (memory + actuators.neutral).numpy(force=True)
    return MechanismState(joints, commands[2:], step, commands[0], [[] for _ in commands[0]])


def lost_dynamics(actuators: ActuatorConstants, *names: str) -> list[str]:
    """As text, those of the constants with these `names` that any control has."""
    return [f"the actuators' {name.replace('_', ' ')}" for name in names if actuators.value(name).any()]

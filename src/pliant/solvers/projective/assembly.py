"""A scene as arrays, checked on construction because kernels index with them unchecked."""

import hashlib
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from pliant._util.arguments import numbers, within
from pliant.errors import InputError
from pliant.geometry.measures import measures, signed_measures
from pliant.solvers.projective.integrator import INTEGRATORS

# Larger scenes are refused. Memory and time grow with both, and the joints' block is dense.
MAX_NODES, MAX_LINKS = 20_000, 64
# In `Assembly.links`: a node that deforms freely, and one that is fixed to the world.
FLESH, PINNED = -1, 0
# A joint limit of this size stands for none.
UNLIMITED = 1e6
FITTED = (
    *("youngs", "poisson", "density", "damping", "stiffening", "friction"),
    *("strengths", "delay", "lag", "dead_band", "hysteresis"),
    *("routes", "tendon_stiffness", "slack", "reinforcement", "chamber_shifts"),
)


@dataclass(frozen=True, kw_only=True)
class WorldSettings:
    """What a scene's bodies are in, and how they are solved.

    Attributes:
        time_step: Seconds.
        integrator: "bdf2", "euler", which damps most, or "alpha", which hardly damps what the step resolves.
        gravity: (3,) m/s^2.
        ground: The table's height in metres, or None.
        friction: Coulomb's coefficient.
        skin: The contact thickness in metres. None for a twentieth of the median edge.
        water: Its density in kg/m^3, or zero for none. `drag` and `lift` are a flat plate's largest
            coefficients.
        smoothing: The share of a solid's stiffness that acts on the mean strain around each node. With none,
            steps are faster, and a coarse mesh is too stiff.
        tolerance: The acceleration in m/s^2 that a step may leave unbalanced, as a root mean square.
        iterations: The most that a step takes.
    """

    time_step: float = 0.01
    integrator: str = "bdf2"
    gravity: tuple[float, float, float] = (0.0, 0.0, -9.81)
    ground: float | None = None
    friction: float = 0.5
    skin: float | None = None
    water: float = 0.0
    drag: float = 1.0
    lift: float = 0.5
    smoothing: float = 2 / 3
    tolerance: float = 0.01
    iterations: int = 300

    def __post_init__(self) -> None:
        if not (isinstance(self.integrator, str) and self.integrator in INTEGRATORS):
            raise InputError(f"`integrator` is {self.integrator!r}. Choose from: {', '.join(INTEGRATORS)}.")
        object.__setattr__(self, "gravity", tuple(numbers("gravity", self.gravity, 3).tolist()))
        for name, (lowest, highest) in _RANGES.items():
            if not (getattr(self, name) is None and name in ("ground", "skin")):
                object.__setattr__(self, name, within(name, getattr(self, name), lowest, highest))
        object.__setattr__(self, "iterations", int(self.iterations))


_RANGES = {
    "time_step": (1e-5, 1),
    "ground": (-1e4, 1e4),
    "friction": (0, 10),
    "skin": (1e-7, 1),
    "water": (0, 2e4),
    "drag": (0, 10),
    "lift": (0, 10),
    "smoothing": (0, 0.9),
    "tolerance": (1e-12, 10),
    "iterations": (1, 100_000),
}


# For each array: its axes, and for indices the lowest value and the axis that they point into.
_LAYOUT: dict[str, tuple[str, tuple[int, str] | None]] = {
    "rest": ("N3", None),
    "bodies": ("N", (0, "B")),
    "links": ("N", (FLESH, "J+")),
    "masses": ("N", None),
    "meets_itself": ("B", (0, "2")),
    "tetrahedra": ("V4", (0, "N")),
    "keeps_volume": ("V", (0, "2")),
    "triangles": ("F3", (0, "N")),
    "thickness": ("F", None),
    "materials": ("B5", None),
    "parents": ("J", (0, "J+")),
    "turns": ("J", (0, "2")),
    "axes": ("J33", None),
    "pivots": ("J3", None),
    "limits": ("J2", None),
    "limit_axes": ("J3", None),
    "torque_links": ("T", (0, "J")),
    "torque_axes": ("T3", None),
    "torque_controls": ("T", (0, "A")),
    "fibre_tets": ("M", (0, "V")),
    "fibre_directions": ("M3", None),
    "fibre_controls": ("M", (0, "A")),
    "walls": ("W3", (0, "N")),
    "wall_chambers": ("W", (0, "C")),
    "by_volume": ("C", (0, "2")),
    "chamber_controls": ("C", (0, "A")),
    "reinforcement": ("C", None),
    "chamber_axes": ("C3", None),
    "tendon_controls": ("Z", (0, "A")),
    "tendon_signs": ("Z", None),
    "tendon_bodies": ("Z", (-1, "B")),
    "by_length": ("Z", (0, "2")),
    "tendon_stiffness": ("Z", None),
    "slack": ("Z", None),
    "routes": ("Q3", None),
    "route_tendons": ("Q", (0, "Z")),
    "strengths": ("A", None),
    "dynamics": ("A4", None),
    "obstacle_poses": ("O43", None),
    "obstacle_sizes": ("O4", None),
    "markers": ("K3", None),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Assembly:
    """N nodes in B bodies, with J links and A controls.

    Attributes:
        rest: (N, 3) m.
        bodies: (N,) the body of each node.
        links: (N,) that carry the nodes, from 1; or `PINNED`, or `FLESH`.
        masses: (N,) kg, point masses on the nodes.
        meets_itself: (B,) whether a body has self-collision.
        tetrahedra: (V, 4), and `keeps_volume` (V,), which is false inside a chamber.
        triangles: (F, 3) of cloth, with its `thickness` (F,) m.
        materials: (B, 5) Young's modulus in Pa, Poisson's ratio, the density in kg/m^3, the damping in s and
            the stiffening.
        parents, turns, axes: As in `BoneArrays`, with `pivots` (J, 3) m at rest.
        limits: (J, 2) rad or m along `limit_axes` (J, 3), or on a ball's angle where that is zero.
        torque_links: (T,) from 0, with unit `torque_axes` (T, 3) and `torque_controls` (T,).
        fibre_tets: (M,), with `fibre_controls` (M,). `fibre_directions` (M, 3) squared is the share of
            muscle.
        walls: (W, 3), facing out of their `wall_chambers` (W,).
        by_volume: (C,) whether `chamber_controls` (C,) set a chamber's volume, or its pressure.
        reinforcement: (C,) N/m, the hoop stiffness of the fibres around each unit `chamber_axes` (C, 3).
        tendon_controls: (Z,), which pull in the direction of `tendon_signs` (Z,).
        tendon_bodies: (Z,) that guide the tendons; -1 for whichever is nearest.
        by_length: (Z,) whether a control reels its tendon in, or sets its tension. One that is reeled in has
            a `tendon_stiffness` (Z,) N/m, and is `slack` (Z,) m longer than its route at rest.
        routes: (Q, 3) m, the waypoints of the `route_tendons` (Q,), in order.
        strengths: (A,) what one unit of each control gives.
        dynamics: (A, 4) each control's delay, lag, dead band and hysteresis.
        obstacle_poses, obstacle_sizes: As in `ObstacleTensors`.
        markers: (K, 3) m at rest.
        names: Of the bodies, and `control_names` of the controls.
        link_names: The bone of each link. A free root has two, its translation and its rotation.
        fit: What a fit may change.
    """

    world: WorldSettings
    rest: np.ndarray
    bodies: np.ndarray
    links: np.ndarray
    masses: np.ndarray
    meets_itself: np.ndarray
    tetrahedra: np.ndarray
    keeps_volume: np.ndarray
    triangles: np.ndarray
    thickness: np.ndarray
    materials: np.ndarray
    parents: np.ndarray
    turns: np.ndarray
    axes: np.ndarray
    pivots: np.ndarray
    limits: np.ndarray
    limit_axes: np.ndarray
    torque_links: np.ndarray
    torque_axes: np.ndarray
    torque_controls: np.ndarray
    fibre_tets: np.ndarray
    fibre_directions: np.ndarray
    fibre_controls: np.ndarray
    walls: np.ndarray
    wall_chambers: np.ndarray
    by_volume: np.ndarray
    chamber_controls: np.ndarray
    reinforcement: np.ndarray
    chamber_axes: np.ndarray
    tendon_controls: np.ndarray
    tendon_signs: np.ndarray
    tendon_bodies: np.ndarray
    by_length: np.ndarray
    tendon_stiffness: np.ndarray
    slack: np.ndarray
    routes: np.ndarray
    route_tendons: np.ndarray
    strengths: np.ndarray
    dynamics: np.ndarray
    obstacle_poses: np.ndarray
    obstacle_sizes: np.ndarray
    markers: np.ndarray
    names: list[str]
    control_names: list[str]
    link_names: list[str]
    fit: list[str]

    def __post_init__(self) -> None:
        sizes = {"B": len(self.names), "A": len(self.control_names), "J": len(self.link_names)}
        sizes |= {"J+": sizes["J"] + 1, "2": 2, "3": 3, "4": 4, "5": 5}
        for name, (axes, indices) in _LAYOUT.items():
            array = np.array(getattr(self, name), np.int64 if indices else np.float64, order="C")
            shape = [sizes.setdefault(axis, len(array)) for axis in axes]
            array = array if array.size else array.reshape(shape)
            if list(array.shape) != shape or not np.isfinite(array).all():
                raise InputError(f"The scene's `{name}` is malformed.")
            object.__setattr__(self, name, array)
        for name, (_, indices) in _LAYOUT.items():
            if (
                indices
                and ((getattr(self, name) < indices[0]) | (getattr(self, name) >= sizes[indices[1]])).any()
            ):
                raise InputError(f"The scene's `{name}` has an index out of range.")
        if not (3 <= len(self.rest) <= MAX_NODES and sizes["J"] <= MAX_LINKS):
            raise InputError(
                f"The scene has {len(self.rest):,} nodes and {sizes['J']} joints. The most are {MAX_NODES:,} "
                f"and {MAX_LINKS}: give a larger `size`."
            )
        used = np.unique(np.append(self.tetrahedra, self.triangles))
        if not (
            len(used) == len(self.rest)
            and (signed_measures(self.rest, self.tetrahedra) > 0).all()
            and (measures(self.rest, self.triangles) * self.thickness > 0).all()
            and (self.parents <= np.arange(sizes["J"])).all()
        ):
            raise InputError("The scene's elements or joints are malformed.")
        is_apart = np.diff(self.routes, axis=0).any(1) | (np.diff(self.route_tendons) != 0)
        if not (is_apart.all() and (np.bincount(self.route_tendons, minlength=sizes["Z"]) > 1).all()):
            raise InputError("The scene's tendons are malformed.")
        if not set(self.fit) <= set(FITTED):
            raise InputError("The scene's `fit` is malformed.")

    @property
    def element_bodies(self) -> np.ndarray:
        """(V + F,) the tetrahedra first."""
        return self.bodies[np.append(self.tetrahedra[:, 0], self.triangles[:, 0])]

    @property
    def pinned(self) -> np.ndarray:
        """(P,) nodes."""
        return np.flatnonzero(self.links == PINNED)

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """As JSON values and arrays."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in _LAYOUT}
        return values | {"world": vars(self.world)}, {name: getattr(self, name) for name in _LAYOUT}

    def digest(self) -> str:
        """A short hash that identifies the scene."""
        values, arrays = self.stored()
        return hashlib.sha256(
            b"".join([repr(values).encode(), *(each.tobytes() for each in arrays.values())])
        ).hexdigest()[:12]

    @classmethod
    def restore(cls, values: dict[str, Any], arrays: dict[str, Any]) -> "Assembly":
        given: dict[str, Any] = values | {"world": WorldSettings(**values["world"])}
        return cls(**given, **arrays)

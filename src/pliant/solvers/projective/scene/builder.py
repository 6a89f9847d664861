"""`Scene`: the builder that validates and collects the parts of a soft-body scene."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pliant._util.arguments import checked_flag, error_prefix, numbers, within
from pliant.errors import InputError
from pliant.geometry.measures import unit
from pliant.solvers import actuation
from pliant.solvers.projective.assembly import FITTED, UNLIMITED, Assembly, WorldSettings
from pliant.solvers.projective.material import RANGES
from pliant.solvers.projective.scene.assembling import build_assembly
from pliant.solvers.projective.scene.joints import JOINTS
from pliant.solvers.projective.scene.meshes import Mesh
from pliant.solvers.projective.scene.parts import (
    BodySpec,
    Bone,
    Chamber,
    Muscle,
    Parts,
    Region,
    Tendon,
    Torque,
)
from pliant.solvers.projective.scene.shapes import LENGTHS, Shape, as_obstacle, require_shape

Vector = Sequence[float]
_USUALLY_FITTED = ("youngs", "damping", "friction", *actuation.RANGES)


class Scene:
    """Soft bodies with their pins, bones, actuators and obstacles. Positions are in the rest pose, in m.

    A part that takes a `body` acts on that one alone, and otherwise on all. Actuators of the same name share
    a control, and the controls are in the order in which their names first appear.

    Args:
        fit: The names of the parameters that a fit may change.
        world: The fields of `WorldSettings`.
    """

    def __init__(self, *, fit: Sequence[str] = _USUALLY_FITTED, **world: Any) -> None:
        if not isinstance(fit, list | tuple):
            raise InputError(f"`fit` is {fit!r}. Give a list.")
        self._fit = [_choice("fit", name, FITTED) for name in fit]
        for name in world:
            _choice("A scene's setting", name, list(vars(WorldSettings())))
        self.world, self._parts = WorldSettings(**world), Parts()

    def solid(
        self,
        name: str,
        shape: Shape | Mesh,
        *,
        size: float | None = None,
        youngs: float = 1e5,
        poisson: float = 0.45,
        density: float = 1000.0,
        damping: float = 0.001,
        stiffening: float = 0.0,
        self_contact: bool = False,
    ) -> None:
        """Add an elastic solid, from a shape, a tetrahedral mesh or a closed surface.

        Args:
            size: The element size in m. By default there are about 2,000 tetrahedra.
            youngs: Young's modulus in Pa.
            poisson: Poisson's ratio.
            density: kg/m^3.
            damping: Seconds, the viscosity over the shear modulus.
            stiffening: At a strain s, the shear modulus is 1 + stiffening |s|^2 times that at rest.
            self_contact: Whether it collides with itself, which is slower. Different bodies always collide.
        """
        with error_prefix(f"Solid {name!r}"):
            source = shape if isinstance(shape, Mesh) else require_shape(shape)
            size = None if size is None else within("size", size, *LENGTHS)
            self._add_body(
                name, source, size, None, (youngs, poisson, density, damping, stiffening), self_contact
            )

    def cloth(
        self,
        name: str,
        shape: Mesh,
        *,
        thickness: float = 0.001,
        youngs: float = 1e6,
        poisson: float = 0.3,
        density: float = 300.0,
        damping: float = 0.001,
        self_contact: bool = False,
    ) -> None:
        """Add a shell of `thickness` m on a triangle mesh. The other arguments are as for `solid`."""
        with error_prefix(f"Cloth {name!r}"):
            if not (isinstance(shape, Mesh) and shape.cells.shape[1] == 3):
                raise InputError("Its `shape` must be a sheet, or a mesh of triangles.")
            thickness = within("thickness", thickness, *LENGTHS)
            self._add_body(name, shape, None, thickness, (youngs, poisson, density, damping, 0), self_contact)

    def pin(self, shape: Shape, *, body: str | None = None) -> None:
        """Fix the nodes in `shape`. They move only as the simulator's `pins` prescribe."""
        self._parts.pins.append(_region(shape, body))

    def mass(self, kilograms: float, *, at: Vector) -> None:
        """Attach a point mass to the nearest body."""
        self._parts.masses.append((within("kilograms", kilograms, 0, 1e6), numbers("at", at, 3)))

    def marker(self, at: Vector | Sequence[Vector]) -> None:
        """Add one or more points that move with the nearest body, and may lie off its surface.

        They correspond to the points of an episode.
        """
        is_many = isinstance(at, Sequence | np.ndarray) and len(at) > 0 and np.iterable(at[0])
        self._parts.markers += list(numbers("at", at, -1, 3)) if is_many else [numbers("at", at, 3)]

    def obstacle(self, shape: Shape) -> None:
        """Add a rigid box, sphere or capsule. It moves only as the simulator's `obstacles` prescribe."""
        self._parts.obstacles.append(as_obstacle(require_shape(shape)))

    def bone(
        self,
        name: str,
        shape: Shape,
        *,
        parent: str | None = None,
        joint: str = "free",
        pivot: Vector | None = None,
        axis: Vector | None = None,
        limits: Vector | float | None = None,
        body: str | None = None,
    ) -> None:
        """Make the nodes in `shape` one rigid piece.

        Args:
            parent: The bone on the other side of its joint, or None for the world.
            joint: "free" (for a root), "fixed", "revolute", "prismatic" or "ball".
            pivot: (3,) m, the centre of a revolute or ball joint.
            axis: (3,) the direction of a revolute or prismatic joint.
            limits: The joint's lowest and highest value in rad or m, or a ball joint's largest angle.
        """
        with error_prefix(f"Bone {name!r}"):
            needed = JOINTS[_choice("joint", joint, list(JOINTS))]
            for key, value in (("pivot", pivot), ("axis", axis)):
                if (value is None) == (key in needed):
                    raise InputError(f"A {joint} joint {'needs' if value is None else 'has no'} `{key}`.")
            if parent is not None and joint == "free":
                raise InputError("It has a `parent`, so give its `joint`. Only a root is free.")
            self._parts.bones[_unused_name(name, self._parts.bones)] = Bone(
                region=_region(shape, body),
                parent=None if parent is None else _checked_text("parent", parent),
                joint=joint,
                pivot=None if pivot is None else numbers("pivot", pivot, 3),
                axis=None if axis is None else _direction(axis),
                limits=_limits(joint, limits),
            )

    def torque(self, name: str, *, bone: str, axis: Vector | None = None, strength: float = 1.0) -> None:
        """Drive the joint of `bone` with `strength` N m or N per unit of control.

        A ball joint needs an `axis`.
        """
        with error_prefix(f"Torque {name!r}"):
            fields = _checked_text("bone", bone), None if axis is None else _direction(axis)
            self._parts.torques.append(Torque(self._control(name, strength), *fields))

    def muscle(
        self,
        name: str,
        *,
        path: Sequence[Vector],
        radius: float,
        strength: float = 1e5,
        body: str | None = None,
    ) -> None:
        """Add fibres within `radius` m of `path`, with an active stress of `strength` Pa per unit."""
        with error_prefix(f"Muscle {name!r}"):
            fields = (
                _path(path),
                within("radius", radius, *LENGTHS),
                None if body is None else _checked_text("body", body),
            )
            self._parts.muscles.append(Muscle(self._control(name, strength), *fields))

    def tendon(
        self,
        name: str,
        *,
        path: Sequence[Vector],
        by: str = "tension",
        strength: float = 1.0,
        stiffness: float = 1e4,
        slack: float = 0.0,
        reverse: bool = False,
        body: str | None = None,
    ) -> None:
        """Add a cable that is anchored at the ends of `path`, and slides through the material between them.

        It only pulls. Begin its `path` in a pin or a bone, where its motor is.

        Args:
            by: With "tension", each unit gives `strength` N. With "length", it reels in `strength` m.
            stiffness: N/m, of a tendon that is reeled in.
            slack: Metres that are reeled in before it pulls. Negative for pretension.
            reverse: It is pulled by negative commands, as is the second tendon on a pulley.
        """
        with error_prefix(f"Tendon {name!r}"):
            fields = (
                _path(path),
                _choice("by", by, ("tension", "length")) == "length",
                within("stiffness", stiffness, 1e-3, 1e10, "N/m"),
                within("slack", slack, -1e3, 1e3, "m"),
                -1 if checked_flag("reverse", reverse) else 1,
                None if body is None else _checked_text("body", body),
            )
            if slack and by == "tension":
                raise InputError(
                    'Only a tendon with `by = "length"` has `slack`. Give it a dead band instead.'
                )
            self._parts.tendons.append(Tendon(self._control(name, strength), *fields))

    def actuator(
        self,
        name: str,
        *,
        delay: float = 0.0,
        lag: float = 0.0,
        dead_band: float = 0.0,
        hysteresis: float = 0.0,
    ) -> None:
        """Say how the control `name` follows its commands. Without this it follows at once.

        Args:
            delay: Seconds, at most 1.
            lag: Seconds, the time constant of a first-order lag.
            dead_band: Commands smaller than this do nothing, and larger ones that much less.
            hysteresis: How far the response stays behind a command that moves, in the command's unit.
        """
        with error_prefix(f"Actuator {name!r}"):
            given = zip(actuation.RANGES.items(), (delay, lag, dead_band, hysteresis), strict=True)
            values = tuple(within(key, value, *limits) for (key, limits), value in given)
            self._parts.dynamics[_unused_name(name, self._parts.dynamics)] = values

    def chamber(
        self,
        name: str,
        shape: Shape,
        *,
        by: str = "pressure",
        hollow: bool = True,
        strength: float = 1.0,
        reinforcement: float = 0.0,
        axis: Vector | None = None,
        body: str | None = None,
    ) -> None:
        """A pneumatic chamber in a solid.

        Args:
            by: With "pressure", each unit gives `strength` Pa. With "volume", it adds that share of the
                volume.
            hollow: If False, the material inside stays and swells, so it needs no walls around it.
            reinforcement: N/m, the hoop stiffness of fibres that are wound around it, so that it lengthens
                without ballooning: one fibre's E A over their pitch. About 1e5 for thread.
            axis: (3,) the direction that they are wound around. By default the chamber's longest.
        """
        with error_prefix(f"Chamber {name!r}"):
            fields = (
                _region(shape, body),
                _choice("by", by, ("pressure", "volume")) == "volume",
                checked_flag("hollow", hollow),
                within("reinforcement", reinforcement, 0, 1e9, "N/m"),
                None if axis is None else _direction(axis),
            )
            self._parts.chambers.append(Chamber(self._control(name, strength), *fields))

    def assemble(self) -> Assembly:
        """Mesh the scene, and check that its parts fit together."""
        return build_assembly(self._parts, self.world, self._fit)

    def _add_body(
        self,
        name: str,
        source: Shape | Mesh,
        size: float | None,
        thickness: float | None,
        material: tuple,
        self_contact: bool,
    ) -> None:
        checked = tuple(
            within(key, value, *RANGES[key]) for key, value in zip(RANGES, material, strict=False)
        )
        body = BodySpec(source, size, thickness, checked, checked_flag("self_contact", self_contact))
        self._parts.bodies[_unused_name(name, self._parts.bodies)] = body

    def _control(self, name: str, strength: float) -> str:
        """Register the control `name` with its gain, and return the name."""
        strength = within("strength", strength, -1e9, 1e9)
        if self._parts.strengths.setdefault(_checked_text("name", name), strength) != strength:
            raise InputError(
                "It shares its control with an actuator of another `strength`. Give both the same."
            )
        return name


def _checked_text(key: str, value: Any) -> str:
    if not (isinstance(value, str) and value.isprintable() and 0 < len(value) <= 80):
        raise InputError(f"`{key}` must be a text of 1 to 80 printable characters.")
    return value


def _unused_name(name: str, known: dict) -> str:
    if _checked_text("name", name) in known:
        raise InputError("There are two of that name.")
    return name


def _choice(key: str, value: Any, choices: Sequence[str]) -> str:
    if not (isinstance(value, str) and value in choices):
        raise InputError(
            f"{key if ' ' in key else f'`{key}`'} cannot be {value!r}. Choose from: {', '.join(choices)}."
        )
    return value


def _region(shape: Shape, body: str | None) -> Region:
    return Region(require_shape(shape), None if body is None else _checked_text("body", body))


def _path(path: Sequence[Vector]) -> np.ndarray:
    points = numbers("path", path, -1, 3)
    if not (1 < len(points) <= 200 and np.diff(points, axis=0).any(1).all()):
        raise InputError("`path` needs 2 to 200 places, each apart from the last.")
    return points


def _direction(axis: Vector) -> np.ndarray:
    if not (vector := numbers("axis", axis, 3)).any():
        raise InputError("`axis` is zero. Give a direction.")
    return unit(vector)


def _limits(joint: str, limits: Any) -> np.ndarray:
    if limits is None:
        return np.array([-UNLIMITED, UNLIMITED])
    if joint == "ball":
        return np.array([-UNLIMITED, within("limits", limits, 0.01, 3, "rad")])
    if "axis" not in JOINTS[joint]:
        raise InputError(f"A {joint} joint has no `limits`.")
    low, high = numbers("limits", limits, 2)
    if not (low <= 0 <= high and low < high):
        raise InputError(
            "`limits` are from the rest pose, so give a lower and a higher one with zero between."
        )
    if joint == "revolute" and max(-low, high) > 2 * np.pi:
        raise InputError("`limits` look like degrees. Give radians.")
    return np.array([low, high])

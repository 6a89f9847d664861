"""What varies from one start of a task to the next."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import cumulative_trapezoid
from scipy.spatial.transform import Rotation

from pliant._util.arguments import checked_flag, numbers, within
from pliant.errors import InputError
from pliant.geometry.measures import unit
from pliant.tasks.shape import ObjectShape

# Metres. Further from the origin, float32 would show in the contacts.
MAX_COORDINATE = 50.0
# Of a cloth's size, the width of a wrinkle.
_WRINKLE_WIDTH = 0.12


class Look(NamedTuple):
    """How one episode looks to C cameras.

    Attributes:
        light: (3,) the unit vector towards it.
        gain: (3,) on red, green and blue.
        shadow: The share of the light that a shadow takes.
        camera_errors: (C, 4, 4) m, each camera's pose in the axes of its calibrated one.
    """

    light: np.ndarray
    gain: np.ndarray
    shadow: float
    camera_errors: np.ndarray


# Of one camera that is just where it should be.
PLAIN_LOOK = Look(unit(np.array([0.2, -0.3, 1.0])), np.ones(3), 0.2, np.eye(4)[None])


class Starts:
    """The distribution of a task's starts. Each spread is the half width of a uniform distribution.

    Args:
        position: (2,) m on the table, the middle of the object.
        spread: Metres along x and y, one number or two.
        yaw: Radians about the vertical. At zero the object's longer side is along x.
        yaw_spread: Radians.
        bend: Radians, the most that a wave turns a rope, or that a wrinkle tilts a cloth.
        material: Whether each episode draws its material from the fit's posterior. A twin that was not
            fitted has each constant scaled by up to 1.5.
        light: The spread of the brightness, as a share of it. The tint, the light's direction and the shadows
            vary in proportion.
        camera_shift: Metres, the spread of each camera's position.
        camera_turn: Radians, that of its orientation.
    """

    def __init__(
        self,
        position: ArrayLike,
        *,
        spread: ArrayLike = 0.03,
        yaw: float = 0.0,
        yaw_spread: float = 0.3,
        bend: float = 0.3,
        material: bool = True,
        light: float = 0.2,
        camera_shift: float = 0.005,
        camera_turn: float = 0.01,
    ) -> None:
        self.position = place("position", position, 2)
        spreads = spread if isinstance(spread, list | tuple | np.ndarray) else [spread] * 2
        self.spread = np.array([within("spread", each, 0, 2, "m") for each in numbers("spread", spreads, 2)])
        self.yaw = within("yaw", yaw, -2 * math.pi, 2 * math.pi, "rad")
        self.yaw_spread = within("yaw_spread", yaw_spread, 0, 3.15, "rad")
        self.bend, self.material = within("bend", bend, 0, 1.5, "rad"), checked_flag("material", material)
        self.light = within("light", light, 0, 0.9)
        self.camera_shift = within("camera_shift", camera_shift, 0, 0.2, "m")
        self.camera_turn = within("camera_turn", camera_turn, 0, 0.5, "rad")

    def pose(self, shape: ObjectShape, rng: np.random.Generator) -> np.ndarray:
        """(P, 3) m, random nodes on a table at z = 0. The draws do not depend on how the object is meshed."""
        shift, turn, waves = rng.uniform(-1, 1, 2), rng.uniform(-1, 1), rng.uniform(-1, 1, 4)
        nodes = shape.flat
        if shape.arc_length is not None:
            nodes = _wavy(shape, self.bend * waves[:2], math.pi * waves[2:])
        elif shape.kind == "cloth":
            nodes = _wrinkled(shape, self.bend * abs(waves[0]), math.pi * waves[1], 0.3 * waves[2])
        turned = Rotation.from_euler("z", self.yaw + self.yaw_spread * turn).apply(nodes)
        return turned + np.append(self.position + self.spread * shift, 0)

    def look(self, cameras: int, rng: np.random.Generator) -> Look:
        def spread(*shape: int) -> np.ndarray:
            return rng.uniform(-1, 1, shape)

        light = unit(PLAIN_LOOK.light + np.append(2.5 * self.light * spread(2), 0))
        gain = (1 + self.light * spread()) * (1 + 0.25 * self.light * spread(3))
        shadow, errors = (
            float(np.clip(PLAIN_LOOK.shadow + self.light * spread(), 0, 0.6)),
            np.tile(np.eye(4), (cameras, 1, 1)),
        )
        for error in errors:
            error[:3, :3] = Rotation.from_rotvec(self.camera_turn * spread(3)).as_matrix()
            error[:3, 3] = self.camera_shift * spread(3)
        return Look(light, gain, shadow, errors)


def place(name: str, value: ArrayLike, *shape: int) -> np.ndarray:
    """`numbers` that are metres in the scene."""
    array = numbers(name, value, *shape)
    if np.abs(array).max() > MAX_COORDINATE:
        raise InputError(
            f"`{name}` is {array.tolist()}. Give metres, within {MAX_COORDINATE:g} of the origin."
        )
    return array


def _wavy(shape: ObjectShape, amplitudes: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """A rope whose heading is the sum of two sine waves along it, so that it keeps its length."""
    along = np.linspace(0, 1, 200)
    heading = np.sin(math.pi * np.outer(along, [1.2, 2.2]) + phases) @ amplitudes
    path = cumulative_trapezoid(np.exp(1j * heading), shape.size * along, initial=0)
    nodes = np.interp(shape.flat[:, 0] / shape.size + 0.5, along, path - path.mean())
    return np.column_stack([nodes.real, nodes.imag, shape.flat[:, 2]])


def _wrinkled(shape: ObjectShape, slope: float, direction: float, offset: float) -> np.ndarray:
    """A cloth with one straight ridge across the `direction` rad, at an `offset` as a share of its size."""
    across = np.array([math.cos(direction), math.sin(direction), 0])
    along = shape.size * np.linspace(-1, 1, 400)
    local = (along / shape.size - offset) / _WRINKLE_WIDTH
    tilt = -slope * local * np.exp((1 - local**2) / 2)
    # Its profile as a curve of unit speed, so that nothing stretches.
    profile = cumulative_trapezoid(np.exp(1j * tilt) - 1, along, initial=0)
    moves = np.interp(shape.flat @ across, along, profile - profile.real.mean())
    return shape.flat + np.outer(moves.real, across) + np.outer(moves.imag.clip(0), [0, 0, 1])

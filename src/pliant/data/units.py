"""Units of length and time, and the choice of the up axis, as users name them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pliant._util.text import plain
from pliant.data.wrenches import WRENCH_KEYS, rotated_wrenches
from pliant.errors import InputError

GRAVITY = 9.81  # m/s^2
METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_WORDS = {
    "m": ("meter", "metre"),
    "cm": ("centimeter", "centimetre"),
    "mm": ("millimeter", "millimetre"),
    "in": ("inch", "inche"),
    "ft": ("foot", "feet"),
    "s": ("sec", "second"),
    "ms": ("msec", "millisecond"),
    "us": ("μs", "usec", "microsecond"),
    "ns": ("nsec", "nanosecond"),
}
_SPELLINGS = {word + end: unit for unit, words in _WORDS.items() for word in words for end in ("", "s")}


def unit_named(text: str) -> str:
    """Its symbol, if it is spelled out."""
    return _SPELLINGS.get(plain(text), plain(text))


def metres_per_unit(units: str | float) -> float:
    return _factor("--units", units, METRES, "metres")


def seconds_per_unit(time_unit: str | float) -> float:
    return _factor("--time-unit", time_unit, SECONDS, "seconds")


def turn_up(up: str | np.ndarray) -> np.ndarray:
    """(3, 3), the shortest rotation that takes an axis or a direction (3,) to z."""
    direction = _direction(up) if isinstance(up, str) else up
    across = np.cross(direction, [0, 0, 1])
    sine = np.linalg.norm(across)
    axis = across / sine if sine > 1e-12 else np.eye(3)[0]
    return Rotation.from_rotvec(axis * math.atan2(sine, direction[2])).as_matrix().round(15) + 0.0


def non_si_conventions(units: str | float | None, time_unit: str | float | None, up: str | None) -> set[str]:
    """The names of those that are given, and differ from metres, seconds and z up."""
    differs = {
        "units": units is not None and metres_per_unit(units) != 1,
        "time_unit": time_unit is not None and seconds_per_unit(time_unit) != 1,
        "up": up is not None and not np.array_equal(turn_up(up), np.eye(3)),
    }
    return {name for name in differs if differs[name]}


def in_si_units(
    fields: Mapping[str, Any], units: str | float | None, time_unit: str | float | None, up: str | None
) -> dict[str, Any]:
    """Those of an episode's `fields` that change in going to metres, seconds and z up."""
    scale = 1.0 if units is None else metres_per_unit(units)
    seconds = 1.0 if time_unit is None else seconds_per_unit(time_unit)
    turn = turn_up("z" if up is None else up)

    def placed(points: np.ndarray) -> np.ndarray:
        return (points * scale @ turn.T).astype(points.dtype)

    def turned(quaternions: np.ndarray) -> np.ndarray:
        result, known = quaternions.copy(), ~np.isnan(quaternions[..., 0])
        own = Rotation.from_quat(quaternions[known], scalar_first=True)
        result[known] = (Rotation.from_matrix(turn) * own).as_quat(scalar_first=True)
        return result

    def posed(poses: np.ndarray) -> np.ndarray:
        result = poses.copy()
        result[:, :3, :3], result[:, :3, 3] = turn @ poses[:, :3, :3], placed(poses[:, :3, 3])
        return result

    changes: dict[str, Any] = {}
    if seconds != 1:
        changes |= dict.fromkeys(("time", "gripper_time"), lambda clock: clock * seconds)
    if scale != 1 or not np.array_equal(turn, np.eye(3)):
        lengths = ("gripper_opening", "gripper_radius", "ground", "error_radius")
        # The fingers are in the gripper's axes, which turn with it.
        changes |= dict.fromkeys((*lengths, "finger_capsules", "finger_openings"), lambda each: each * scale)
        changes |= dict.fromkeys(("points", "gripper_position", "load_position", "obstacle_vertices"), placed)
        changes |= dict.fromkeys(WRENCH_KEYS, lambda wrenches: rotated_wrenches(wrenches, turn))
        changes |= {
            "gripper_rotation": turned,
            "world_from_camera": posed,
            "spheres": lambda rows: np.hstack([placed(rows[:, :3]), rows[:, 3:] * scale]),
            "capsules": lambda rows: np.hstack(
                [placed(rows[:, :3]), placed(rows[:, 3:6]), rows[:, 6:] * scale]
            ),
            "boxes": lambda rows: np.hstack([placed(rows[:, :3]), rows[:, 3:6] * scale, turned(rows[:, 6:])]),
        }
    return {key: change(fields[key]) for key, change in changes.items() if fields[key] is not None}


def axis_name(direction: np.ndarray) -> str:
    """The signed axis nearest to `direction` (3,), as `--up` takes it."""
    axis = int(np.abs(direction).argmax())
    return ("-" if direction[axis] < 0 else "") + "xyz"[axis]


def _direction(text: str) -> np.ndarray:
    name = plain(text).removeprefix("+")
    if name.removeprefix("-") in ("x", "y", "z"):
        return np.eye(3)["xyz".index(name[-1])] * (-1 if name[0] == "-" else 1)
    try:
        vector = np.array(name.split(","), np.float64).reshape(3)
        if 0 < np.abs(vector).max() < 1e9:
            return vector / np.abs(vector).max()
    except ValueError:
        pass
    raise InputError(f"--up is {text!r}. Give x, y, z, -x, -y or -z, or a direction as X,Y,Z.")


def _factor(option: str, unit: str | float, known: dict[str, float], base: str) -> float:
    try:
        if 1e-12 < (factor := known.get(unit_named(str(unit))) or float(str(unit))) < 1e12:
            return factor
    except ValueError:
        pass
    raise InputError(f"{option} is {unit!r}. Give {', '.join(known)}, or the {base} in one unit as a number.")

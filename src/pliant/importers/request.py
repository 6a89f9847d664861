"""The options of an import, and the transform to Pliant's world frame that follows from them."""

import math
import os
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pliant.data.units import SECONDS, metres_per_unit, turn_up, unit_named
from pliant.errors import InputError, PliantWarning

_LIST_OPTIONS = (
    *("driven", "markers", "gripper", "controls"),
    *("color", "depth", "closed", "joints", "episodes", "label"),
)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
# A value of `--closed` such as "finger>0.4": a name, a comparison and a number.
CLOSED_THRESHOLD = re.compile(r"(.+?)\s*([<>])\s*([-+]?\d*\.?\d+)")
_ANGLE_UNITS = ("rad", "deg", "normalized")


class WorldTransform(NamedTuple):
    """From a source's frame to the world: `scale` metres per unit, then the (3, 3) `rotation` to z up."""

    scale: float
    rotation: np.ndarray

    def points(self, points: np.ndarray) -> np.ndarray:
        """Transform points (..., 3) from the source's units to metres in the world."""
        with np.errstate(all="ignore"):
            return (points * self.scale) @ self.rotation.T

    def poses(self, poses: np.ndarray) -> np.ndarray:
        """Transform poses (..., 4, 4) from the source's frame to the world."""
        moved = poses.astype(np.float64)
        moved[..., :3, :3], moved[..., :3, 3] = (
            self.rotation @ poses[..., :3, :3],
            self.points(poses[..., :3, 3]),
        )
        return moved


Z_DOWN = WorldTransform(1.0, np.diag([1.0, -1.0, -1.0]))


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """The options of `import_data`, and the `notes` that a reader adds on what it chose or left out.

    `to_one_file` is not set by the user. It tells a reader that the output holds only one episode.
    """

    units: str | float | None = None
    up: str | None = None
    rate: float | None = None
    time_unit: str | None = None
    driven: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    mass: float | None = None
    ground: float | None = None
    gripper: tuple[str, ...] = ()
    gripper_start: float | None = None
    controls: tuple[str, ...] = ()
    controls_start: float | None = None
    closed: tuple[str, ...] = ()
    joints: tuple[str, ...] = ()
    color: tuple[str, ...] = ()
    depth: tuple[str, ...] = ()
    depth_scale: float | None = None
    world: str | None = None
    urdf: str | None = None
    calibration: str | None = None
    angles: str | None = None
    episodes: tuple[str, ...] = ()
    images: str | None = None
    video: bool = False
    label: tuple[str, ...] = ()
    to_one_file: bool = False
    notes: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        for name in _LIST_OPTIONS:
            entries = getattr(self, name)
            is_list = np.iterable(entries) and not isinstance(entries, str)
            object.__setattr__(self, name, tuple(map(str, entries if is_list else [entries])))
        for name in ("urdf", "calibration", "images"):
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, os.fspath(path))
        lowest = {"rate": 1e-6, "mass": 1e-12, "depth_scale": 1e-12}
        lowest |= dict.fromkeys(("ground", "gripper_start", "controls_start"), -1e12)
        for name, least in lowest.items():
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, int | float | np.number) and least <= value < 1e12
            ):
                raise InputError(
                    f"{flag(name)} is {value!r}. Give a {'positive' if least > 0 else 'finite'} number."
                )
        if self.time_unit is not None and unit_named(self.time_unit) not in SECONDS:
            raise InputError(f"--time-unit is {self.time_unit!r}. Choose from: {', '.join(SECONDS)}.")
        if self.angles not in (None, *_ANGLE_UNITS):
            raise InputError(f"--angles is {self.angles!r}. Choose from: {', '.join(_ANGLE_UNITS)}.")
        if len(self.control_logs) > 1:
            raise InputError("--controls names several files. Give one log, with a column for each actuator.")
        if self.controls_start is not None and not self.control_logs:
            raise InputError("--controls-start needs a log of commands as --controls.")
        # Validates `units` and `up`.
        self.world_transform("", 1.0 if self.units is None else None, "z" if self.up is None else None)

    @property
    def control_logs(self) -> list[str]:
        """The files among `controls`. A column's name may have a dot or a slash too."""
        return [
            name
            for name in self.controls
            if (suffix := Path(name).suffix.lower()) in TABLE_SUFFIXES or (suffix and os.path.isfile(name))  # noqa: PTH113
        ]

    @property
    def control_names(self) -> list[str]:
        """The columns among `controls`."""
        return [name for name in self.controls if name not in self.control_logs]

    def world_transform(
        self, label: str, scale: float | None = None, up: str | None = None
    ) -> WorldTransform:
        """Combine the `scale` and `up` axis that the source states, if any, with the options, which win."""
        is_missing = {
            "--units (m, cm, mm, in, ft, or the metres in one unit)": scale is None and self.units is None,
            "--up (the axis that points up: x, y, z, -x, -y or -z)": up is None and self.up is None,
        }
        if missing := [text for text, is_unknown in is_missing.items() if is_unknown]:
            what = " or ".join(
                noun
                for noun, is_unknown in zip(("unit", "up axis"), is_missing.values(), strict=True)
                if is_unknown
            )
            raise InputError(f"{label}: does not state its {what}. Add {' and '.join(missing)}.")
        transform = WorldTransform(
            metres_per_unit(scale or 0 if self.units is None else self.units), turn_up(self.up or up or "")
        )
        if scale is not None and not math.isclose(scale, transform.scale):
            warn_overridden(label, f"has {scale:g} m to the unit", "units")
        return transform

    def refuse(self, option: str, label: object, reason: str) -> None:
        """Refuse an `option`, if it was given, that does not apply to this source for that `reason`."""
        if getattr(self, option) not in (None, ()):
            raise InputError(f"{label}: {reason}, so {flag(option)} means nothing. Leave it out.")

    def frame_rate(self, label: str, stated: float | None) -> float:
        """Frames per second: `--rate` if it was given, or else the rate that the source has `stated`."""
        if stated is not None and not 1e-6 <= stated < 1e12:
            stated = None
        if (rate := self.rate or stated) is None:
            raise InputError(f"{label}: does not state its times. Add --rate, in frames per second.")
        if stated and not math.isclose(stated, rate, rel_tol=0.01):
            warn_overridden(label, f"has {stated:.5g} frames a second", "rate")
        return float(rate)


def flag(name: str) -> str:
    """The command-line flag of an option."""
    return "--" + name.replace("_", "-")


def warn_overridden(label: str, statement: str, option: str) -> None:
    """Warn that an `option` overrides what the source states."""
    warnings.warn(f"{label}: {statement}, but {flag(option)} is used.", PliantWarning, stacklevel=2)

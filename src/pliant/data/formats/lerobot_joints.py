"""From the columns of a LeRobot state to a URDF's joints."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from pliant.data.capture.manifest import with_known_keys
from pliant.data.formats.calibration import Calibration
from pliant.data.formats.request import Request
from pliant.data.formats.sources import field
from pliant.data.robot.urdf import MAX_BYTES, load_urdf
from pliant.data.text import listing, plain, read_bytes
from pliant.errors import InputError


class Joints:
    """A column is the joint of its name, or the one that the calibration's `joints` gives for it.

    Attributes:
        described: The `robot` entry for each capture, which gets a copy of the `urdf`.
    """

    def __init__(
        self, label: str, columns: list[str] | None, calibration: Calibration, request: Request
    ) -> None:
        self._label, self._columns, self._request = label, columns, request
        self._robot, self.urdf = load_urdf(str(request.urdf)), read_bytes(Path(str(request.urdf)), MAX_BYTES)
        if not isinstance(given := calibration.further.get("joints", {}), dict):
            raise InputError(f"{calibration.path}: `joints` must give a joint for each column's name.")
        self.described = calibration.robot()
        self.described |= {"urdf": "robot.urdf"} | (
            {"grippers": list(request.gripper)} if request.gripper else {}
        )
        self._given = {
            plain(column): (f"{calibration.path}: `joints`, {column!r}", own) for column, own in given.items()
        }

    def of(self, state: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Names (J,), and values (T, J) in radians and metres, from a `state` (T, columns)."""
        columns = self._columns or [str(index) for index in range(state.shape[1])]
        if len(columns) != state.shape[1]:
            raise InputError(
                f"{self._label}: names {len(columns)} columns of the state, which has {state.shape[1]}."
            )
        found = {index: own for index, column in enumerate(columns) if (own := self._joint(column))}
        if not found:
            raise InputError(
                f"{self._label}: none of {listing(columns)} is a joint of {self._robot.label}, which has "
                f'{listing(self._robot.movable())}. Say which is which in the calibration: "joints": '
                f'{{"{columns[0]}": "NAME"}}.'
            )
        if rest := [column for index, column in enumerate(columns) if index not in found]:
            self._request.notes.append(f"Left out what is no joint of the URDF: {listing(rest)}.")
        names, scales, offsets = zip(*found.values(), strict=True)
        return list(names), state[:, list(found)] * scales + offsets

    def _joint(self, column: str) -> tuple[str, float, float] | None:
        """Its name, and the scale and the offset that give its value."""
        label, given = self._given.get(plain(column), ("", {}))
        entries: dict[str, Any] = with_known_keys(
            label, {"joint": given} if isinstance(given, str) else given, ("joint", "scale", "offset")
        )
        known = {plain(name): name for name in self._robot.movable(mimics=True)}
        name = known.get(plain(str(entries.get("joint", column))).removesuffix(".pos"))
        if name is None and label:
            raise InputError(
                f"{label}: names no joint of the URDF. Choose from: {listing(known.values(), 30)}."
            )
        if name is None:
            return None
        offset = float(field(label, entries, "offset")) if "offset" in entries else 0.0
        if "scale" in entries:
            return name, float(field(label, entries, "scale")), offset
        if self._robot.joints[name].motion == "turn" and self._request.angles is None:
            raise InputError(
                f"{self._label}: does not state the unit of {column!r}. Add --angles rad or deg; or if it is "
                "normalised, give its `scale` and `offset` under `joints` in the calibration."
            )
        in_degrees = self._robot.joints[name].motion == "turn" and self._request.angles == "deg"
        return name, math.pi / 180 if in_degrees else 1.0, offset

"""Marker trajectories as a file has them, and the episode that they make."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pliant.data.checks import LONGEST_STEP
from pliant.data.episode import Episode
from pliant.data.formats.request import SECONDS, Axes, Request, overruled, unit_named
from pliant.data.text import listing, plain
from pliant.data.validation import QUATERNION_TOLERANCE
from pliant.errors import InputError


@dataclass(kw_only=True)
class Markers:
    """In the file's own units. What it does not state is None.

    Attributes:
        points: (T, N, 3), NaN where hidden, with their `names`.
        bodies: By name, poses (T, 7): a position, and a quaternion with w first.
        spare: The names of those that are unlabelled, or computed from others.
        time: (T,), of which each unit is so many `seconds`.
        frames: (T,) increasing numbers, at the `rate`.
        scale: Metres per unit.
    """

    label: str
    names: list[str]
    points: np.ndarray
    bodies: dict[str, np.ndarray] = field(default_factory=dict)
    spare: frozenset[str] = frozenset()
    time: np.ndarray | None = None
    seconds: float | None = None
    frames: np.ndarray | None = None
    rate: float | None = None
    scale: float | None = None
    up: str | None = None
    edges: np.ndarray | None = None
    driven: tuple[int, ...] = ()

    def clock(self, request: Request) -> np.ndarray:
        """(T,) s."""
        frames = np.arange(len(self.points)) if self.frames is None else self.frames - self.frames[0]
        # Times that were rounded until they repeat are of no use.
        if self.time is None or len(self.time) < 2 or not (np.diff(self.time) > 0).all():
            return frames / request.rate_of(self.label, self.rate)
        step = float(np.median(np.diff(self.time)))
        seconds = SECONDS[unit_named(request.time_unit)] if request.time_unit else self.seconds
        if seconds is None and step >= LONGEST_STEP and request.rate is None:
            raise InputError(
                f"{self.label}: its times are {step:.4g} apart, in no stated unit. Add --time-unit "
                f"({', '.join(SECONDS)}), or --rate in frames per second."
            )
        if seconds is None and step < LONGEST_STEP:
            seconds = 1.0
        usual = (self.time[-1] - self.time[0]) / max(1, (np.diff(self.time) / step).round().sum())
        if seconds and (
            request.rate is None or math.isclose(request.rate * usual * seconds, 1, rel_tol=0.02)
        ):
            return self.time * seconds
        if seconds:
            overruled(self.label, f"has {1 / usual / seconds:.5g} frames a second", "rate")
        return (self.time - self.time[0]) / usual / request.rate_of(self.label, None)


def episode_of(markers: Markers, request: Request, read_log: Callable[[Path, Request], Markers]) -> Episode:
    """`read_log` reads a file that is named as a gripper."""
    if not markers.names:
        raise InputError(
            f"{markers.label}: has a gripper's poses, but no markers on an object. Give it as --gripper with "
            "the table of markers, or write it into a capture with -o CAPTURE/actions.npz."
        )
    axes, time = request.axes(markers.label, markers.scale, markers.up), markers.clock(request)
    logs = [_gripper(markers, name, time, axes, request, read_log) for name in request.gripper]
    kept = chosen(markers.label, markers.names, request.markers, "--markers") or _on_the_object(
        markers, request
    )
    names, is_whole = [markers.names[index] for index in kept], kept == list(range(len(markers.names)))
    if names != [str(index) for index in range(len(names))]:
        request.notes.append(f"The points are, from 0: {listing(names, 24)}.")
    driven = chosen(markers.label, names, request.driven, "--driven") or markers.driven * is_whole
    return Episode(
        time=time,
        points=axes.points(markers.points[:, kept]).astype(markers.points.dtype),
        driven=np.array(driven, np.int64),
        edges=markers.edges if is_whole else None,
        ground=request.ground,
        mass=request.mass,
        source=markers.label,
        **on_one_clock(logs),
    )


def _on_the_object(markers: Markers, request: Request) -> list[int]:
    """All that are on no gripper, and of those the labelled ones if there are any."""
    tools = {plain(name) for name in request.gripper}
    free = [
        at
        for at, name in enumerate(markers.names)
        if not {plain(name), plain(name.partition(":")[0])} & tools
    ]
    kept = [at for at in free if markers.names[at] not in markers.spare] or free
    if rest := sorted(set(range(len(markers.names))) - set(kept)):
        request.notes.append(f"Left out the markers {listing(markers.names[at] for at in rest)}.")
    return kept


def actions_of(log: Markers, request: Request) -> dict[str, np.ndarray]:
    """A capture's actions, from a log of one tool's poses."""
    time = log.clock(request)
    time = time if request.gripper_start is None else time - time[0] + request.gripper_start
    return on_one_clock(
        [(time, _placed(log.label, _lone_tool(log), request.axes(log.label, log.scale, log.up)))]
    )


def chosen(label: str, names: Sequence[str], given: Sequence[str], option: str) -> list[int]:
    """The indices of markers that are `given` by name or by index, with or without commas between."""
    known = {plain(name): index for index, name in enumerate(names)}
    words = [word for text in given for word in ([text] if plain(text) in known else text.split(","))]
    found = []
    for word in filter(None, map(plain, words)):
        is_index = (
            word.removeprefix("-").isdecimal() and len(word) < 10 and -len(names) <= int(word) < len(names)
        )
        if word in known and is_index and known[word] != int(word):
            raise InputError(
                f"{label}: {option} {word} may be the marker of that name or that at index {word}. Count "
                f"from the end: {known[word] - len(names)} is the marker {word!r}."
            )
        if not (word in known or is_index):
            raise InputError(
                f"{label}: {option} names {word!r}. Give indices from 0 to {len(names) - 1}, or names from: "
                f"{listing(names, 24)}."
            )
        found.append(known[word] if word in known else int(word) % len(names))
    if len(set(found)) < len(found):
        raise InputError(f"{label}: {option} names one marker twice. List each once.")
    return found


def on_one_clock(logs: Sequence[tuple[np.ndarray, np.ndarray]]) -> dict:
    """The gripper keys, from each one's times (S,) s and its positions (S, 3) m or poses (S, 7)."""
    if not logs:
        return {}
    clock = np.unique(np.concatenate([time for time, _ in logs]))
    poses = np.full((len(clock), len(logs), 7), np.nan)
    for index, (time, own) in enumerate(logs):
        poses[np.searchsorted(clock, time), index] = own if own.shape[1] == 7 else _unturned(own)
    turns = {"gripper_rotation": poses[..., 3:]} if any(own.shape[1] == 7 for _, own in logs) else {}
    return {"gripper_time": clock, "gripper_position": poses[..., :3]} | turns


def _unturned(positions: np.ndarray) -> np.ndarray:
    return np.hstack([positions, np.eye(1, 4).repeat(len(positions), 0)])


def _gripper(
    markers: Markers,
    name: str,
    time: np.ndarray,
    axes: Axes,
    request: Request,
    read_log: Callable[[Path, Request], Markers],
) -> tuple[np.ndarray, np.ndarray]:
    own = dict(zip(markers.names, markers.points.swapaxes(0, 1), strict=True)) | markers.bodies
    if (poses := {plain(key): each for key, each in own.items()}.get(plain(name))) is not None:
        return time, _placed(markers.label, poses, axes)
    if not Path(name).suffix and "/" not in name:
        raise InputError(f"{markers.label}: --gripper {name!r} is no file, nor one of: {listing(own, 24)}.")
    log = read_log(Path(name), request)
    clock = log.clock(
        Request(
            time_unit=None if log.seconds else request.time_unit,
            rate=request.rate if log.time is None and not log.rate else None,
        )
    )
    if request.gripper_start is not None:
        clock = clock - clock[0] + request.gripper_start
    if clock[0] >= time[-1] or clock[-1] <= time[0]:
        raise InputError(
            f"{log.label}: runs from {clock[0]:.2f} to {clock[-1]:.2f} s, and the markers from {time[0]:.2f} "
            f"to {time[-1]:.2f}. Add --gripper-start, the time of its first pose on the markers' clock."
        )
    return clock, _placed(log.label, _lone_tool(log), axes._replace(scale=log.scale or axes.scale))


def _lone_tool(log: Markers) -> np.ndarray:
    tools = [*log.bodies.values()] or [*log.points.swapaxes(0, 1)]
    if len(tools) != 1:
        raise InputError(
            f"{log.label}: has {len(tools)} bodies or markers. Give each gripper a file of its own."
        )
    return tools[0]


def _placed(label: str, poses: np.ndarray, axes: Axes) -> np.ndarray:
    """Positions (S, 3) or poses (S, 7) in our world. A quaternion of zeros is a gap."""
    placed = np.hstack([axes.points(poses[:, :3]), poses[:, 3:]])
    if poses.shape[1] == 7:
        lengths = np.linalg.norm(poses[:, 3:], axis=1)
        known = lengths > 0
        if (np.abs(lengths[known] - 1) > QUATERNION_TOLERANCE).any():
            raise InputError(f"{label}: its quaternions are not of unit length. Check its columns.")
        turned = Rotation.from_matrix(axes.turn) * Rotation.from_quat(poses[known, 3:], scalar_first=True)
        placed[known, 3:], placed[~known] = turned.as_quat(scalar_first=True), np.nan
    return placed

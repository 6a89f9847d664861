"""Converts marker trajectories, from any motion-capture format, to an episode."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pliant._util.text import listing, plain
from pliant.data.episode import Episode
from pliant.data.plausibility.scale import LONGEST_STEP
from pliant.data.units import SECONDS, unit_named
from pliant.data.validation import QUATERNION_TOLERANCE
from pliant.errors import InputError
from pliant.importers.controls import with_controls
from pliant.importers.request import ImportOptions, WorldTransform, warn_overridden

# If a larger fraction of timestamps repeat the one before, they were rounded or belong to several markers.
# Fewer repeats are taken as duplicated frames.
MAX_REPEAT_FRACTION = 0.3


@dataclass(kw_only=True)
class Markers:
    """Marker trajectories in the file's own units. What the file does not state is None.

    Attributes:
        label: The file, for messages.
        points: (T, N, 3) positions of the markers in `names`, NaN where hidden.
        bodies: By rigid body, poses (T, 7) as a position and a quaternion with w first, or positions (T, 3).
        unread_rotations: The bodies whose rotation is in the file, in a convention that it does not state.
        auxiliary: The markers that are unlabelled, or computed from others.
        controls: (T, A) the actuators' commands.
        time: (T,) timestamps, in units of `seconds`.
        frames: (T,) increasing frame numbers, at `rate` frames per second.
        scale: Metres per unit.
        up: The axis that points up, as `--up` takes it.
        edges: (E, 2) indices of connected markers.
        driven: The indices of the markers that are clamped.
    """

    label: str
    names: list[str]
    points: np.ndarray
    bodies: dict[str, np.ndarray] = field(default_factory=dict)
    unread_rotations: frozenset[str] = frozenset()
    auxiliary: frozenset[str] = frozenset()
    controls: np.ndarray | None = None
    time: np.ndarray | None = None
    seconds: float | None = None
    frames: np.ndarray | None = None
    rate: float | None = None
    scale: float | None = None
    up: str | None = None
    edges: np.ndarray | None = None
    driven: tuple[int, ...] = ()

    def times(self, options: ImportOptions) -> np.ndarray:
        """(T,) s, from the timestamps if they are usable, or else from the frame numbers and the rate.

        An occasional repeated stamp is kept, and `Episode` drops that frame.
        """
        frames = np.arange(len(self.points)) if self.frames is None else self.frames - self.frames[0]
        if self.time is None or len(self.time) < 2:
            return frames / options.frame_rate(self.label, self.rate)
        seconds = SECONDS[unit_named(options.time_unit)] if options.time_unit else self.seconds
        if self.seconds and seconds != self.seconds:
            warn_overridden(self.label, f"has {self.seconds:g} s to the unit of time", "time_unit")
        steps, rate = np.diff(self.time), options.rate or self.rate
        is_unusable = (steps < 0).any() or (steps == 0).mean() > MAX_REPEAT_FRACTION
        if is_unusable and not rate:
            raise InputError(
                f"{self.label}: its times repeat or go back, as rounded ones do. Save them with all their "
                "digits, or add --rate in frames per second."
            )
        if is_unusable or (rate and self.frames is not None and not steps.all()):
            options.notes.append(f"The times in {self.label} repeat or go back, so its frames are counted.")
            return self.time[0] * (seconds or 0) + frames / options.frame_rate(self.label, self.rate)
        step = float(np.median(steps[steps > 0]))
        if seconds is None and step >= LONGEST_STEP and options.rate is None:
            raise InputError(
                f"{self.label}: its times are {step:.4g} apart, in no stated unit. Add --time-unit "
                f"({', '.join(SECONDS)}), or --rate in frames per second."
            )
        if seconds is None and step < LONGEST_STEP:
            seconds = 1.0
        period = (self.time[-1] - self.time[0]) / max(1, (steps / step).round().sum())
        if seconds and (
            options.rate is None or math.isclose(options.rate * period * seconds, 1, rel_tol=0.02)
        ):
            return self.time * seconds
        if seconds:
            warn_overridden(self.label, f"has {1 / period / seconds:.5g} frames a second", "rate")
        return (self.time - self.time[0]) / period / options.frame_rate(self.label, None)


def markers_to_episode(
    markers: Markers, options: ImportOptions, read_log: Callable[[Path, ImportOptions], Markers]
) -> Episode:
    """Build an episode from markers. `read_log` reads a file of poses that `--gripper` names."""
    if not (markers.names or options.markers or len(markers.bodies) > 1):
        raise InputError(
            f"{markers.label}: has a gripper's poses, but no markers on an object. Give it as --gripper with "
            "the table of markers, or write it into a capture with -o CAPTURE/actions.npz."
        )
    transform, time = (
        options.world_transform(markers.label, markers.scale, markers.up),
        markers.times(options),
    )
    files = {name: read_log(Path(name), options) for name in options.gripper if _is_file(markers, name)}
    _require_options_used(options, [markers, *files.values()], has_log=bool(files))
    logs = [
        _aligned_log(files[name], time, transform, options)
        if name in files
        else (time, _gripper_poses(markers, name, transform))
        for name in options.gripper
    ]
    markers, bodies = _with_bodies_as_points(markers)
    kept = select_markers(markers.label, markers.names, options.markers, "--markers") or _object_markers(
        markers, bodies, options
    )
    names, keeps_all = [markers.names[index] for index in kept], kept == list(range(len(markers.names)))
    if names != [str(index) for index in range(len(names))]:
        options.notes.append(f"The points are, from 0: {listing(names, 24)}.")
    driven = select_markers(markers.label, names, options.driven, "--driven") or markers.driven * keeps_all
    episode = Episode(
        time=time,
        points=transform.points(markers.points[:, kept]).astype(markers.points.dtype),
        driven=np.array(driven, np.int64),
        edges=markers.edges if keeps_all else None,
        ground=options.ground,
        mass=options.mass,
        source=markers.label,
        **_merge_gripper_logs(logs),
    )
    return episode if markers.controls is None else with_controls(episode, time, markers.controls)


def _require_options_used(options: ImportOptions, tables: Sequence[Markers], *, has_log: bool) -> None:
    if options.gripper_start is not None and not has_log:
        raise InputError(f"{tables[0].label}: --gripper-start needs a file of poses as --gripper.")
    if options.controls and not options.control_logs and tables[0].controls is None:
        raise InputError(
            f"{tables[0].label}: --controls {options.controls[0]!r} is no file, and only a long or a wide "
            "table with a heading has columns of commands. Give them as a log with a column of times."
        )
    if options.time_unit and not options.control_logs and all(table.time is None for table in tables):
        raise InputError(f"{tables[0].label}: has no times for --time-unit to apply to. Leave it out.")


def _with_bodies_as_points(markers: Markers) -> tuple[Markers, set[str]]:
    """Add each rigid body's origin as one more point. Also return the names of the added points."""
    taken = set(map(plain, markers.names))
    origins = {name: poses[:, None, :3] for name, poses in markers.bodies.items() if plain(name) not in taken}
    points = np.concatenate([markers.points, *origins.values()], axis=1)
    return replace(markers, names=[*markers.names, *origins], points=points), set(origins)


def _object_markers(markers: Markers, bodies: set[str], options: ImportOptions) -> list[int]:
    """The indices of the object's points, among those that are on no gripper.

    In order of preference: the labelled markers, several rigid bodies, the unlabelled markers, one body.
    """
    tools, names = {plain(name) for name in options.gripper}, markers.names
    free = [
        index for index, name in enumerate(names) if not {plain(name), plain(name.partition(":")[0])} & tools
    ]
    non_rigid, rigid = (
        [index for index in free if (names[index] in bodies) == is_body] for is_body in (False, True)
    )
    labelled = [index for index in non_rigid if names[index] not in markers.auxiliary]
    if not (kept := labelled or rigid * (len(rigid) > 1) or non_rigid or rigid):
        raise InputError(f"{markers.label}: all its markers are on grippers. Export the object's too.")
    if omitted := sorted(set(range(len(names))) - set(kept)):
        options.notes.append(f"Left out {listing(names[index] for index in omitted)}.")
    return kept


def log_to_actions(log: Markers, options: ImportOptions) -> dict[str, np.ndarray]:
    """A capture's actions, from a log of one gripper's poses, or of those that `--gripper` names."""
    _require_options_used(options, [log], has_log=True)
    time, transform = log.times(options), options.world_transform(log.label, log.scale, log.up)
    time = time if options.gripper_start is None else time - time[0] + options.gripper_start
    return _merge_gripper_logs(
        [(time, _gripper_poses(log, name, transform)) for name in options.gripper or [_only_gripper(log)]]
    )


def select_markers(label: str, names: Sequence[str], selection: Sequence[str], option: str) -> list[int]:
    """The indices of the markers in `selection`, which has names or indices, perhaps with commas between."""
    known = {plain(name): index for index, name in enumerate(names)}
    words = [word for text in selection for word in ([text] if plain(text) in known else text.split(","))]
    indices = []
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
        indices.append(known[word] if word in known else int(word) % len(names))
    if len(set(indices)) < len(indices):
        raise InputError(f"{label}: {option} names one marker twice. List each once.")
    return indices


def _merge_gripper_logs(logs: Sequence[tuple[np.ndarray, np.ndarray]]) -> dict:
    """Merge each gripper's times (S,) s and positions (S, 3) m or poses (S, 7) into `gripper_*` arrays.

    They share the union of all times, and a gripper is NaN where it has no sample.
    """
    if not logs:
        return {}
    clock = np.unique(np.concatenate([time for time, _ in logs]))
    poses = np.full((len(clock), len(logs), 7), np.nan)
    for index, (time, poses_of_log) in enumerate(logs):
        stamps, first_rows = np.unique(time, return_index=True)
        poses[np.searchsorted(clock, stamps), index] = (
            poses_of_log if poses_of_log.shape[1] == 7 else _with_identity_rotation(poses_of_log)
        )[first_rows]
    rotations = (
        {"gripper_rotation": poses[..., 3:]} if any(samples.shape[1] == 7 for _, samples in logs) else {}
    )
    return {"gripper_time": clock, "gripper_position": poses[..., :3]} | rotations


def _with_identity_rotation(positions: np.ndarray) -> np.ndarray:
    return np.hstack([positions, np.eye(1, 4).repeat(len(positions), 0)])


def _gripper_candidates(markers: Markers) -> dict[str, np.ndarray]:
    """By name, all that could be a gripper: positions (T, 3) or poses (T, 7)."""
    return dict(zip(markers.names, markers.points.swapaxes(0, 1), strict=True)) | markers.bodies


def _is_file(markers: Markers, name: str) -> bool:
    return plain(name) not in map(plain, _gripper_candidates(markers)) and bool(
        Path(name).suffix or "/" in name
    )


def _gripper_poses(markers: Markers, name: str, transform: WorldTransform) -> np.ndarray:
    """Positions (T, 3) m or poses (T, 7) in the world, of the marker or body that is a gripper."""
    tools = _gripper_candidates(markers)
    if (match := next((candidate for candidate in tools if plain(candidate) == plain(name)), None)) is None:
        raise InputError(f"{markers.label}: --gripper {name!r} is no file, nor one of: {listing(tools, 24)}.")
    if match in markers.unread_rotations:
        raise InputError(
            f"{markers.label}: does not state the convention of its gripper's rotation. Give a quaternion as "
            "qx, qy, qz and qw; or delete the rotation's columns if the gripper does not turn."
        )
    return _to_world(markers.label, tools[match], transform)


def _aligned_log(
    log: Markers, time: np.ndarray, transform: WorldTransform, options: ImportOptions
) -> tuple[np.ndarray, np.ndarray]:
    """The times (S,) s and world poses of a gripper with a file of its own, for markers at `time` (T,) s."""
    log_options = ImportOptions(
        time_unit=None if log.seconds else options.time_unit,
        rate=options.rate if log.time is None and not log.rate else None,
    )
    clock = log.times(log_options)
    options.notes.extend(log_options.notes)
    if options.gripper_start is not None:
        clock = clock - clock[0] + options.gripper_start
    if clock[0] >= time[-1] or clock[-1] <= time[0]:
        raise InputError(
            f"{log.label}: runs from {clock[0]:.2f} to {clock[-1]:.2f} s, and the markers from {time[0]:.2f} "
            f"to {time[-1]:.2f}. Add --gripper-start, the time of its first pose on the markers' clock."
        )
    transform = transform._replace(scale=log.scale or transform.scale)
    options.notes.append(
        f"The poses in {log.label} are taken in the markers' world, with {transform.scale:g} m to the unit, "
        f"and start {clock[0] - time[0]:+.3f} s from the markers."
    )
    return clock, _gripper_poses(log, _only_gripper(log), transform)


def _only_gripper(log: Markers) -> str:
    tools = [*log.bodies] or log.names
    if len(tools) != 1:
        raise InputError(
            f"{log.label}: has {len(tools)} bodies or markers. Give each gripper a file of its own."
        )
    return tools[0]


def _to_world(label: str, poses: np.ndarray, transform: WorldTransform) -> np.ndarray:
    """Transform positions (S, 3) or poses (S, 7) to the world. A quaternion of zeros marks a gap."""
    placed = np.hstack([transform.points(poses[:, :3]), poses[:, 3:]])
    if poses.shape[1] == 7:
        lengths = np.linalg.norm(poses[:, 3:], axis=1)
        known = lengths > 0
        if (np.abs(lengths[known] - 1) > QUATERNION_TOLERANCE).any():
            raise InputError(f"{label}: its quaternions are not of unit length. Check its columns.")
        rotated = Rotation.from_matrix(transform.rotation) * Rotation.from_quat(
            poses[known, 3:], scalar_first=True
        )
        placed[known, 3:], placed[~known] = rotated.as_quat(scalar_first=True), np.nan
    return placed

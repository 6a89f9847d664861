"""PGND's and PGRD's training clips, and PGND's recordings: metres with z down, and the table at zero."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pliant._util.text import read_bytes
from pliant.data.archive import open_archive
from pliant.data.camera import Camera
from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.importers.camera_folders import frame_files
from pliant.importers.draft import MAX_IMAGE_BYTES, CaptureDraft, DraftImage, color_images, image_size
from pliant.importers.request import Z_DOWN, ImportOptions
from pliant.importers.sources import (
    checked_array,
    checked_field,
    find_recordings,
    list_folder,
    load_array,
    numbered_entries,
)
from pliant.importers.tables.cells import Table, is_number

_RATE = 30.0  # Hz. The clips do not state it.
_DEPTH_SCALE = 0.001  # m per unit
# A gripper's opening runs from 0 to this in a recording, and to 1 in a clip. It is closed below half.
_WIDE_OPEN = 800
_MARGIN = 1.0  # s of robot poses kept on each side of the video, so that its ends can be interpolated


def read(source: Path, options: ImportOptions) -> Iterator[tuple[str, Episode | CaptureDraft]]:
    """Yield an episode for each training clip, or a capture for each recording."""

    def is_one(path: Path) -> bool:
        return (path / "traj.npz").is_file() or (path / "camera_0").is_dir()

    if source.is_file():
        source = source.parent
    recordings = find_recordings(source, is_one, "clip with a traj.npz, and no recording with a camera_0")
    clips = {name: path for name, path in recordings.items() if (path / "traj.npz").is_file()}
    videos = {name: path for name, path in recordings.items() if (path / "camera_0").is_dir()}
    if options.video and not videos:
        raise InputError(f"{source}: has training clips, but no video. Leave out --video.")
    if clips and not options.video:
        yield from ((name, _episode(path, options)) for name, path in clips.items())
    else:
        yield from ((name, _draft(path, options)) for name, path in videos.items())


def _episode(folder: Path, options: ImportOptions) -> Episode:
    with open_archive(path := folder / "traj.npz") as archive:
        arrays = {key: archive.read(key) for key in archive.layouts if key == "xyz"}
    points = checked_field(str(path), arrays, "xyz", -1, -1, 3, allow_nan=True)
    positions = _read_gripper_columns(folder / "eef_traj.txt", len(points), None, 3)
    count = positions.shape[1]
    axes = (
        _read_gripper_columns(file, len(points), count, 9)
        if (file := folder / "eef_rot.txt").exists()
        else None
    )
    opening = (
        _read_gripper_columns(file, len(points), count, 1)[..., 0]
        if (file := folder / "eef_gripper.txt").exists()
        else None
    )
    return Episode(
        time=np.arange(len(points)) / (options.rate or _RATE),
        points=Z_DOWN.points(points).astype(np.float32),
        ground=options.ground or 0.0,
        mass=options.mass,
        source=str(folder),
        **_gripper_keys(str(folder), positions, axes, opening),
    )


def _gripper_keys(
    label: str, positions: np.ndarray, axes: np.ndarray | None, opening: np.ndarray | None
) -> dict:
    """The `gripper_*` arrays from `positions` (S, G, 3) m, row-wise `axes` (S, G, 9) and `opening` (S, G)."""
    keys = {"gripper_position": Z_DOWN.points(positions)}
    if axes is not None:
        rotations = Z_DOWN.rotation @ axes.reshape(-1, 3, 3).mT
        if np.abs(rotations @ rotations.mT - np.eye(3)).max() > 0.05 or np.linalg.det(rotations).min() < 0:
            raise InputError(f"{label}: a gripper's axes are not those of a rotation.")
        keys["gripper_rotation"] = (
            Rotation.from_matrix(rotations).as_quat(scalar_first=True).reshape(len(axes), -1, 4)
        )
    return keys if opening is None else keys | {"gripper_closed": opening < 0.5}


def _read_matrix(path: Path) -> np.ndarray:
    """Read a text file of numbers, with spaces between."""
    table = Table(path, " ")
    widths = {len(row.cells) for row in table.rows()}
    if len(widths) != 1:
        raise InputError(f"{path}: is empty, or its rows differ in length.")
    return checked_array(f"{path}:", table.numbers(table.rows(), range(widths.pop()))[0], -1, -1)


def _read_gripper_columns(path: Path, frames: int, grippers: int | None, per_gripper: int) -> np.ndarray:
    """Read a file with one row for each frame, as (frames, grippers, per_gripper)."""
    matrix = _read_matrix(path)
    if len(matrix) != frames or matrix.shape[1] != per_gripper * (grippers or matrix.shape[1] // per_gripper):
        raise InputError(
            f"{path}: has shape {matrix.shape}. It needs {frames} rows, with {per_gripper} for each gripper."
        )
    return matrix.reshape(frames, -1, per_gripper)


def _draft(folder: Path, options: ImportOptions) -> CaptureDraft:
    """Read a recording. A processed one has its own calibration and robot log, and raw ones share them."""
    options.refuse("rate", folder, "has the time of each frame")
    shared = folder if (folder / "calibration").is_dir() else folder.resolve().parent
    intrinsics, rotations, translations = (
        load_array(shared / "calibration" / f"{name}.npy") for name in ("intrinsics", "rvecs", "tvecs")
    )
    count = len(intrinsics := checked_array(f"{shared}: `intrinsics`", intrinsics, -1, 3, 3))
    rotations, translations = (
        checked_array(f"{shared}: `rvecs` or `tvecs`", vectors.ravel(), 3 * count).reshape(-1, 3)
        for vectors in (rotations, translations)
    )
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(rotations.clip(-1e3, 1e3)).inv().as_matrix()
    poses[:, :3, 3:] = -poses[:, :3, :3] @ translations[..., None]
    stamps = _read_matrix(folder / "timestamps.txt")
    if stamps.shape[1] not in (count, 3 * count):
        raise InputError(f"{folder / 'timestamps.txt'}: has {stamps.shape[1]} columns for {count} cameras.")
    stamps = stamps[:, -count:]
    colors = [frame_files(folder / f"camera_{index}" / "rgb", ".jpg", ".png") for index in range(count)]
    # A recorder that is stopped may have written one more of either.
    frames, start = min(len(stamps), *map(len, colors)), stamps[0, 0]
    # A camera that had no new frame gives its last one again.
    new_frames = [
        np.flatnonzero(np.diff(np.maximum.accumulate(camera_stamps), prepend=-np.inf) > 0)
        for camera_stamps in stamps[:frames].T
    ]
    cameras = [
        Camera(
            name=f"camera_{index}",
            size=image_size(colors[index][0]),
            K=intrinsics[index],
            depth_scale=_DEPTH_SCALE,
            world_from_camera=Z_DOWN.poses(poses[index]),
            times=stamps[new_frames[index], index] - start,
        )
        for index in range(count)
    ]
    images = (
        image
        for index in range(count)
        for image in _camera_images(folder, cameras[index].name, colors[index], new_frames[index].tolist())
    )
    actions = _read_robot_log(shared / "robot", stamps[:frames, 0], by_frame=shared == folder)
    return CaptureDraft(
        label=str(folder),
        cameras=cameras,
        images=images,
        actions=actions,
        extra={"ground": options.ground or 0.0},
    )


def _camera_images(folder: Path, camera: str, colors: list[Path], frames: list[int]) -> Iterator[DraftImage]:
    yield from color_images(camera, (colors[frame] for frame in frames))
    for kind in ("depth", "mask"):
        paths = numbered_entries(folder / camera / kind, ".png")
        for index, frame in enumerate(frames):
            if frame in paths:
                yield DraftImage(camera, kind, index, read_bytes(paths[frame], MAX_IMAGE_BYTES))


def _read_robot_log(folder: Path, stamps: np.ndarray, *, by_frame: bool) -> dict[str, np.ndarray]:
    """Read gripper poses from files that are named by frame, or by time on the clock of `stamps` (T,) s."""
    if by_frame:
        paths = {
            stamps[frame]: path
            for frame, path in numbered_entries(folder, ".txt").items()
            if frame < len(stamps)
        }
    else:
        paths = {float(path.stem): path for path in list_folder(folder, "*.txt") if is_number(path.stem)}
    times = sorted(time for time in paths if stamps[0] - _MARGIN <= time <= stamps[-1] + _MARGIN)
    if not paths:
        return {}
    if not times:
        raise InputError(
            f"{folder}: has no pose between {stamps[0]:.3f} and {stamps[-1]:.3f} s, the video's times. "
            "Put this take's own robot folder there."
        )
    # NumPy writes a lone position as a column.
    logs = [log.T if log.shape == (3, 1) else log for log in (_read_matrix(paths[time]) for time in times)]
    if len({log.shape for log in logs}) > 1 or logs[0].shape not in [(rows, 3) for rows in (1, 2, 5, 9)]:
        raise InputError(
            f"{folder}: its files must all be one position, or have 3 columns and 2, 5 or 9 rows."
        )
    log, clock = np.array(logs), {"gripper_time": np.array(times) - stamps[0]}
    if log.shape[1] < 5:
        return clock | _gripper_keys(str(folder), log, None, None)
    arms = log[:, :-1].reshape(len(log), -1, 12)
    return clock | _gripper_keys(
        str(folder), arms[..., :3], arms[..., 3:], log[:, -1, : arms.shape[1]] / _WIDE_OPEN
    )

"""The folder layout of calibrated cameras that PhysTwin and SoMA share."""

from collections.abc import Iterator
from pathlib import Path

from pliant._util.text import read_json
from pliant.data.camera import Camera
from pliant.errors import InputError
from pliant.importers.draft import DraftImage, color_images
from pliant.importers.masks import InstanceMasks
from pliant.importers.pickles import load_pickle
from pliant.importers.request import WorldTransform
from pliant.importers.sources import checked_array, checked_field, numbered_entries


def read_cameras(folder: Path, transform: WorldTransform, depth_scale: float | None) -> list[Camera]:
    """Read the intrinsics in metadata.json and the world-from-camera poses in calibrate.pkl."""
    metadata, label = read_json(folder / "metadata.json"), str(folder / "metadata.json")
    intrinsics, (width, height) = (
        checked_field(label, metadata, "intrinsics", -1, 3, 3),
        checked_field(label, metadata, "WH", 2),
    )
    poses = checked_array(
        f"{folder / 'calibrate.pkl'}:", load_pickle(folder / "calibrate.pkl"), len(intrinsics), 4, 4
    )
    return [
        Camera(
            name=str(index), size=(width, height), K=matrix, depth_scale=depth_scale, world_from_camera=pose
        )
        for index, (matrix, pose) in enumerate(zip(intrinsics, transform.poses(poses), strict=True))
    ]


def frame_files(folder: Path, *suffixes: str) -> list[Path]:
    """The files of a folder in frame order. They must be numbered from 0, with no gaps."""
    paths = numbered_entries(folder, *suffixes)
    if (missing := next(frame for frame in range(len(paths) + 1) if frame not in paths)) < max(len(paths), 1):
        raise InputError(f"{folder}: has no frame {missing} (as {' or '.join(suffixes)}). Restore it.")
    return [paths[frame] for frame in range(len(paths))]


def _color_files(folder: Path, camera: str) -> list[Path]:
    """One camera's colour files: the PNGs, which are lossless, if it has any, or else the JPEGs."""
    directory = folder / "color" / camera
    return (
        frame_files(directory, ".png")
        if numbered_entries(directory, ".png")
        else frame_files(directory, ".jpg", ".jpeg")
    )


def read_images(folder: Path, camera: Camera, masks: InstanceMasks) -> Iterator[DraftImage]:
    """Yield one camera's colour images and masks."""
    colors = _color_files(folder, camera.name)
    yield from color_images(camera.name, colors)
    yield from masks.images(camera, len(colors))

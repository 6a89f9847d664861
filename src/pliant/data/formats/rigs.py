"""The folders of cameras that PhysTwin and SoMA share, and the points on their hands."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from pliant.data.camera import Camera
from pliant.data.formats.draft import MAX_IMAGE_BYTES, Shot, copied, pixels
from pliant.data.formats.pickles import load_pickle
from pliant.data.formats.request import Axes
from pliant.data.formats.sources import field, numbered, numbers
from pliant.data.text import read_bytes, read_json
from pliant.errors import InputError

_HANDS_APART, _MOST_HAND_POINTS = 0.08, 1000  # m


def cameras_of(folder: Path, axes: Axes, depth_scale: float | None) -> list[Camera]:
    about, label = read_json(folder / "metadata.json"), str(folder / "metadata.json")
    intrinsics, (width, height) = field(label, about, "intrinsics", -1, 3, 3), field(label, about, "WH", 2)
    poses = numbers(
        f"{folder / 'calibrate.pkl'}:", load_pickle(folder / "calibrate.pkl"), len(intrinsics), 4, 4
    )
    return [
        Camera(name=str(index), size=(width, height), K=own, depth_scale=depth_scale, world_from_camera=pose)
        for index, (own, pose) in enumerate(zip(intrinsics, axes.poses(poses), strict=True))
    ]


def frames_in(folder: Path, *suffixes: str) -> list[Path]:
    """Numbered from 0, with no gaps."""
    paths = numbered(folder, *suffixes)
    if (missing := next(frame for frame in range(len(paths) + 1) if frame not in paths)) < max(len(paths), 1):
        raise InputError(f"{folder}: has no frame {missing} (as {' or '.join(suffixes)}). Restore it.")
    return [paths[frame] for frame in range(len(paths))]


def colors_of(folder: Path, camera: str) -> list[Path]:
    """Where a frame is there in both forms, the lossless one."""
    own = folder / "color" / camera
    return frames_in(own, ".png") if numbered(own, ".png") else frames_in(own, ".jpg", ".jpeg")


def shots_of(folder: Path, camera: Camera, is_occluder: Callable[[str], bool]) -> Iterator[Shot]:
    """The colour, and the masks of all instances joined by their kind."""
    colors = colors_of(folder, camera.name)
    yield from copied(camera.name, "color", colors)
    info = folder / "mask" / f"mask_info_{camera.name}.json"
    labels = read_json(info) if info.exists() else {}
    if not isinstance(labels, dict):
        raise InputError(f"{info}: must give a label for each instance.")
    instances = numbered(folder / "mask" / camera.name)
    for kind in ("mask", "occluder"):
        paths = [
            numbered(own, ".png")
            for number, own in instances.items()
            if str(number) in labels and is_occluder(str(labels[str(number)])) == (kind == "occluder")
        ]
        for frame in range(len(colors)):
            if masks := [_mask(own[frame], camera) for own in paths if frame in own]:
                yield Shot(camera.name, kind, frame, np.logical_or.reduce(masks))


def _mask(path: Path, camera: Camera) -> np.ndarray:
    mask = pixels(path, read_bytes(path, MAX_IMAGE_BYTES), "RGB").max(-1) > 0
    if mask.shape[::-1] != camera.size:
        raise InputError(f"{path}: is not {camera.size[0]} x {camera.size[1]}, as its camera is.")
    return mask


def hands_of(label: str, points: np.ndarray) -> np.ndarray:
    """(T, G, 3) m, the centres of the one or two hands that `points` (T, K, 3) m are on."""
    if points.shape[1] > _MOST_HAND_POINTS:
        raise InputError(
            f"{label}: has {points.shape[1]:,} points on hands, and the limit is {_MOST_HAND_POINTS:,}."
        )
    if points.shape[1] > 1:
        # Hands that start side by side still part at some time.
        moments = points[np.linspace(0, len(points) - 1, 8).astype(int)]
        apart = np.linalg.norm(moments[:, :, None] - moments[:, None], axis=-1).max(0)
        tree = linkage(apart[np.triu_indices(len(apart), 1)], "single")
        if tree[-1, 2] > _HANDS_APART:
            hands = fcluster(tree, 2, "maxclust")
            return np.stack([points[:, hands == hand].mean(1) for hand in dict.fromkeys(hands)], 1)
    return points.mean(1, keepdims=True)

"""Writes the videos, the tables and the description of a LeRobot data set, version 3.0."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pliant._util.atomic import write_atomically
from pliant._util.extras import from_extra
from pliant.data.video import write_video
from pliant.tasks.task import Task

_CHUNK_SIZE = 1000
_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
# As in LeRobot: every other frame is a key frame, since training reads frames at random.
_KEY_FRAME_INTERVAL = "2"
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
# What pandas needs to take the column of texts for the table's index, which is how LeRobot looks a task up.
_TASK_AS_INDEX = {
    "index_columns": ["task"],
    "columns": [
        {
            "name": "task",
            "field_name": "task",
            "pandas_type": "unicode",
            "numpy_type": "object",
            "metadata": None,
        }
    ],
}


class Demonstration(NamedTuple):
    """One episode of T frames, from the `start` with that seed.

    Attributes:
        states, actions: (T, A).
        histograms: (C, 3, 256) the counts of each byte in each camera's red, green and blue.
    """

    start: int
    states: np.ndarray
    actions: np.ndarray
    histograms: np.ndarray


def require_pyarrow() -> Any:
    from_extra("pyarrow.parquet", "lerobot", "Writing a LeRobot data set")
    return from_extra("pyarrow", "lerobot", "Writing a LeRobot data set")


def video_keys(task: Task) -> list[str]:
    return [f"observation.images.{camera.name}" for camera in task.cameras]


def video_path(folder: Path, key: str, start: int) -> Path:
    """It is numbered by the `start`, so that it need not move."""
    chunk, file = divmod(start, _CHUNK_SIZE)
    return folder / _VIDEO_PATH.format(video_key=key, chunk_index=chunk, file_index=file)


def write_episode_video(
    folder: Path, key: str, start: int, images: Sequence[np.ndarray], rate: int
) -> np.ndarray:
    """Returns the histograms (3, 256)."""
    write_video(video_path(folder, key, start), images, rate, g=_KEY_FRAME_INTERVAL)
    pixels = np.array([image[::2, ::2] for image in images]).reshape(-1, 3)
    return np.array([np.bincount(channel, minlength=256) for channel in pixels.T])


def write_tables(folder: Path, task: Task, episodes: Sequence[Demonstration]) -> None:
    """All but the videos. `meta/info.json` comes last."""
    arrow, lengths = require_pyarrow(), np.array([len(each.actions) for each in episodes])
    frames, ends = np.concatenate([np.arange(length) for length in lengths]), lengths.cumsum()
    columns = {
        "action": np.vstack([each.actions for each in episodes]).astype(np.float32),
        "observation.state": np.vstack([each.states for each in episodes]).astype(np.float32),
        "timestamp": (frames / task.rate).astype(np.float32),
        "frame_index": frames,
        "episode_index": np.arange(len(episodes)).repeat(lengths),
        "index": np.arange(ends[-1]),
        "task_index": 0 * frames,
    }

    def write(name: str, arrays: dict[str, Any], metadata: dict[str, str] | None = None) -> None:
        with write_atomically(folder / name) as file:
            arrow.parquet.write_table(arrow.table(arrays, metadata=metadata), file)

    def as_column(array: np.ndarray) -> Any:
        return (
            array if array.ndim == 1 else arrow.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1])
        )

    write(
        _DATA_PATH.format(chunk_index=0, file_index=0),
        {key: as_column(each) for key, each in columns.items()},
    )
    write(
        "meta/tasks.parquet",
        {"task_index": [0], "task": [task.instruction]},
        {"pandas": json.dumps(_TASK_AS_INDEX)},
    )
    index: dict[str, Any] = {
        "episode_index": np.arange(len(episodes)),
        "tasks": [[task.instruction]] * len(episodes),
        "length": lengths,
        "dataset_from_index": ends - lengths,
        "dataset_to_index": ends,
    }
    index |= {
        f"{part}/{key}_index": 0 * lengths for part in ("data", "meta/episodes") for key in ("chunk", "file")
    }
    chunks, files = np.divmod([each.start for each in episodes], _CHUNK_SIZE)
    places = {
        "chunk_index": chunks,
        "file_index": files,
        "from_timestamp": 0.0 * lengths,
        "to_timestamp": lengths / task.rate,
    }
    index |= {f"videos/{key}/{name}": values for key in video_keys(task) for name, values in places.items()}
    by_episode = [
        _statistics(
            task, {key: values[end - length : end] for key, values in columns.items()}, each.histograms
        )
        for each, end, length in zip(episodes, ends, lengths, strict=True)
    ]
    index |= {
        f"stats/{key}/{name}": [each[key][name] for each in by_episode]
        for key, names in by_episode[0].items()
        for name in names
    }
    write("meta/episodes/chunk-000/file-000.parquet", index)
    statistics = _statistics(task, columns, np.sum([each.histograms for each in episodes], 0))
    for name, content in (("stats", statistics), ("info", _description(task, columns, len(episodes)))):
        with write_atomically(folder / "meta" / f"{name}.json") as file:
            file.write(json.dumps(content, indent=4).encode())


def _statistics(
    task: Task, columns: dict[str, np.ndarray], histograms: np.ndarray
) -> dict[str, dict[str, Any]]:
    """What LeRobot normalises by. An image's are (3, 1, 1), from 0 to 1."""
    found, count, levels = {}, len(columns["index"]), np.arange(256) / 255
    for key, column in columns.items():
        values = column.reshape(count, -1).astype(np.float64)
        found[key] = {
            "min": values.min(0),
            "max": values.max(0),
            "mean": values.mean(0),
            "std": values.std(0),
        }
        found[key] |= {name: np.quantile(values, share, axis=0) for name, share in _QUANTILES.items()}
    for key, counts in zip(video_keys(task), histograms, strict=True):
        shares = counts / counts.sum(1, keepdims=True)
        mean, bounds = shares @ levels, {"min": 1e-15, "max": 1 - 1e-12} | _QUANTILES
        image = {name: levels[(shares.cumsum(1) >= share).argmax(1)] for name, share in bounds.items()}
        image |= {"mean": mean, "std": np.sqrt((shares @ levels**2 - mean**2).clip(0))}
        found[key] = {name: values[:, None, None] for name, values in image.items()}
    return {
        key: {name: each.tolist() for name, each in own.items()} | {"count": [count]}
        for key, own in found.items()
    }


def _description(task: Task, columns: dict[str, np.ndarray], episodes: int) -> dict[str, Any]:
    features: dict[str, Any] = {
        key: {
            "dtype": str(column.dtype),
            "shape": column.shape[1:] or [1],
            "names": task.action_names if column.ndim > 1 else None,
        }
        for key, column in columns.items()
    }
    for key, camera in zip(video_keys(task), task.cameras, strict=True):
        width, height = camera.lens.size
        video = {
            "height": height,
            "width": width,
            "codec": "h264",
            "pix_fmt": "yuv420p",
            "is_depth_map": False,
            "fps": task.rate,
            "channels": 3,
        }
        info = {f"video.{name}": value for name, value in video.items()} | {"has_audio": False}
        features[key] = {
            "dtype": "video",
            "shape": [height, width, 3],
            "names": ["height", "width", "channels"],
            "info": info,
        }
    return {
        "codebase_version": "v3.0",
        "robot_type": "+".join(arm.path.stem for arm in task.rig.arms),
        "total_episodes": episodes,
        "total_frames": len(columns["index"]),
        "total_tasks": 1,
        "chunks_size": _CHUNK_SIZE,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "fps": task.rate,
        "splits": {"train": f"0:{episodes}"},
        "data_path": _DATA_PATH,
        "video_path": _VIDEO_PATH if task.cameras else None,
        "features": features,
    }

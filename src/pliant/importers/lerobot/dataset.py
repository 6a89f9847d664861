"""The files of a LeRobot data set: its features, its episodes and their tables."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from pliant._util.extras import from_extra
from pliant._util.text import listing, read_json, require_file
from pliant.data.schema import MAX_FRAMES
from pliant.errors import InputError
from pliant.importers.sources import checked_array, checked_field, list_folder, reader_errors, referenced_path

_STATE = "observation.state"
_KIND = "a Parquet table of LeRobot"
_PLACEHOLDER = re.compile(r"\{(\w+)(?::0(\d)d)?\}")


class LeRobotDataset:
    """The data set in a `folder`.

    Attributes:
        colors: The keys of its colour images.
        depths: The keys of its depth images.
    """

    def __init__(self, folder: Path) -> None:
        self._parquet = from_extra("pyarrow.parquet", "lerobot", "Reading a LeRobot data set")
        self.folder, self.label = folder, str(folder / "meta" / "info.json")
        self.info = read_json(self.label)
        self.features: Any = self.info.get("features") if isinstance(self.info, dict) else None
        if not (
            isinstance(self.features, dict)
            and all(isinstance(feature, dict) for feature in self.features.values())
        ):
            raise InputError(f"{self.label}: has no `features`.")
        if not (version := str(self.info.get("codebase_version"))).startswith(("v2.", "v3.")):
            raise InputError(f"{self.label}: is of version {version[:20]}, and versions 2 and 3 are read.")
        self._shares_files, self.fps = (
            version.startswith("v3"),
            float(checked_field(self.label, self.info, "fps")),
        )
        if self.fps <= 0:
            raise InputError(f"{self.label}: `fps` is {self.fps:g}.")
        images = [key for key, feature in self.features.items() if feature.get("dtype") in ("video", "image")]
        self.depths = [key for key in images if self._is_depth(key)]
        self.colors = [key for key in images if key not in self.depths]

    def _is_depth(self, key: str) -> bool:
        """Whether a feature is flagged as depth, or is named so and does not have three channels."""
        shape = self.features[key].get("shape")
        is_color = isinstance(shape, list) and 3 in shape
        return bool(self.feature_info(key).get("is_depth_map")) or ("depth" in key and not is_color)

    def feature_info(self, key: str) -> dict[str, Any]:
        """A feature's encoding settings, from either place in which LeRobot's versions keep them."""
        parts = [
            part for name in ("video_info", "info") if isinstance(part := self.features[key].get(name), dict)
        ]
        return {name.removeprefix("video."): value for part in parts for name, value in part.items()}

    def state_names(self) -> list[str] | None:
        """The names of the state's columns, or None if the data set has none."""
        if _STATE not in self.features:
            raise InputError(f"{self.label}: has no `{_STATE}`, only {listing(self.features)}.")
        names = self.features[_STATE].get("names")
        names = next(iter(names.values()), None) if isinstance(names, dict) else names
        return names if isinstance(names, list) and all(isinstance(name, str) for name in names) else None

    def episodes(self) -> dict[int, dict[str, Any]]:
        """By episode number, the indices and timestamps that locate it in the files."""
        rows = []
        if self._shares_files:
            for chunk in list_folder(self.folder / "meta" / "episodes"):
                for path in list_folder(chunk, "*.parquet"):
                    with reader_errors(path, _KIND), self._parquet.ParquetFile(path) as file:
                        keys = [
                            key
                            for key in file.schema_arrow.names
                            if key.endswith(("_index", "from_timestamp"))
                        ]
                        rows += file.read(keys).to_pylist()
        else:
            paths = (
                path
                for chunk in list_folder(self.folder / "data")
                for path in list_folder(chunk, "episode_*.parquet")
            )
            size = max(1, int(checked_field(self.label, self.info, "chunks_size")))
            indices = (
                int(digits) for path in paths if (digits := path.stem.removeprefix("episode_")).isdecimal()
            )
            rows = [{"episode_index": index, "episode_chunk": index // size} for index in indices]
        if not rows or not all(
            isinstance(row.get("episode_index"), int) and row["episode_index"] >= 0 for row in rows
        ):
            raise InputError(f"{self.folder}: lists no episodes. Download its meta and data folders whole.")
        return {row["episode_index"]: row for row in rows}

    def path(self, episode: dict[str, Any], video: str | None = None) -> Path:
        """The file of an episode's table, or of its `video` of that key."""
        prefix = "data/" if video is None else f"videos/{video}/"
        values = {key.removeprefix(prefix): value for key, value in episode.items()} | {"video_key": video}
        template = str(self.info.get("data_path" if video is None else "video_path"))
        name = _PLACEHOLDER.sub(lambda parts: str(values.get(parts[1])).zfill(int(parts[2] or 0)), template)
        require_file(path := referenced_path(self.folder, name, self.label))
        return path

    def rows(self, episode: dict[str, Any], *keys: str) -> Iterator[dict[str, Any]]:
        """Yield an episode's rows. They are read in small batches, since they may hold images."""
        compute = from_extra("pyarrow.compute", "lerobot", "Reading a LeRobot data set")
        with reader_errors(path := self.path(episode), _KIND), self._parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(4096 if _STATE in keys else 16, columns=["episode_index", *keys]):
                yield from batch.filter(
                    compute.equal(batch["episode_index"], episode["episode_index"])
                ).to_pylist()

    def log(self, episode: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """An episode's times (T,) s, and the robot's state (T, J) in the data set's units."""
        label = self.path(episode)
        rows = list(islice(self.rows(episode, "timestamp", _STATE), MAX_FRAMES + 1))
        if not 1 <= len(rows) <= MAX_FRAMES:
            raise InputError(
                f"{label}: has no rows of episode {episode['episode_index']}, or over {MAX_FRAMES:,}."
            )
        time = checked_array(f"{label}: `timestamp`", [row.get("timestamp") for row in rows], -1)
        return time, checked_array(f"{label}: `{_STATE}`", [row.get(_STATE) for row in rows], -1, -1)

    def command_log(self, episode: dict[str, Any]) -> list[np.ndarray]:
        """An episode's times (T,) s, its actions (T, J), and its states (T, J) in the same units."""
        if self.features.get("action", {}).get("names") != self.features.get(_STATE, {}).get("names"):
            raise InputError(f"{self.label}: its `action` and `{_STATE}` are not of the same joints.")
        (time, states), rows = self.log(episode), islice(self.rows(episode, "action"), MAX_FRAMES)
        label = f"{self.path(episode)}: `action`"
        return [time, checked_array(label, [row.get("action") for row in rows], -1, -1), states]

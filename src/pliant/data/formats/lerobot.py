"""LeRobot's data sets, of versions 2 and 3. They have joint values and video, and no calibration."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from pliant.data.camera import Camera
from pliant.data.capture.joint_log import NAMES, POSITIONS
from pliant.data.extras import from_extra
from pliant.data.formats.calibration import Calibration
from pliant.data.formats.draft import Draft, Shot, in_units, pixels
from pliant.data.formats.lerobot_joints import Joints
from pliant.data.formats.request import METRES, Request
from pliant.data.formats.sources import entries, field, inside, numbers, reading
from pliant.data.schema import MAX_FRAMES
from pliant.data.text import listing, read_json, require_file
from pliant.errors import InputError

_STATE, _KIND = "observation.state", "a Parquet table of LeRobot"
_PLACEHOLDER = re.compile(r"\{(\w+)(?::0(\d)d)?\}")
_LARGEST_CODE, _DEPTH_SCALE = 4095, 0.00025


def read(source: Path, request: Request) -> Iterator[tuple[str, Draft]]:
    data = _DataSet(source)
    if request.calibration is None or request.urdf is None:
        raise InputError(
            f"{source}: has joint values and video, but no geometry. Add --urdf, and --calibration with a "
            f"capture.json for some of the cameras {listing(map(_short, data.colors))}."
        )
    calibration = Calibration(request.calibration)
    rig = _rig(data, calibration, request)
    joints = Joints(data.label, data.state_names(), calibration, request)
    episodes = data.episodes()
    wanted = [word.strip() for text in request.episodes for word in text.split(",")] or list(
        map(str, episodes)
    )
    if unknown := [
        word for word in wanted if not word.isdecimal() or len(word) > 20 or int(word) not in episodes
    ]:
        raise InputError(f"{source}: --episodes names {unknown[0]!r}. Choose from: {listing(episodes)}.")
    for index in dict.fromkeys(map(int, wanted)):
        label, (time, state) = f"{source}, episode {index}", data.log(episodes[index])
        names, values = joints.of(state)
        yield (
            f"episode_{index:06d}",
            Draft(
                label=label,
                cameras=[replace(camera, times=time) for camera, _ in rig],
                shots=(
                    shot for own in rig for shot in _shots(data, episodes[index], len(time), *own, request)
                ),
                actions={"gripper_time": time, POSITIONS: values, NAMES: np.array(names)},
                further={"robot": joints.described, "ground": calibration.further.get("ground")},
                files={joints.described["urdf"]: joints.urdf},
            ),
        )


def _short(key: str) -> str:
    return key.rpartition(".")[2]


def _rig(data: "_DataSet", calibration: Calibration, request: Request) -> list[tuple[Camera, dict[str, str]]]:
    """The calibrated cameras, each with its features by kind."""
    rig, left_out = [], []
    for key in data.colors:
        if (camera := calibration.camera(key, _short(key))) is None:
            left_out.append(_short(key))
            continue
        own = [each for each in data.depths if re.sub(r"[._]?depths?", "", _short(each)) in (_short(key), "")]
        kinds = {"color": key} | ({"depth": own[0]} if own else {})
        rig.append((replace(camera, depth_scale=_DEPTH_SCALE if own else None), kinds))
    if not rig:
        raise InputError(f"{calibration.path}: names none of the cameras {listing(left_out)}.")
    if left_out:
        request.notes.append(f"Left out the cameras that the calibration lacks: {listing(left_out)}.")
    return rig


class _DataSet:
    def __init__(self, folder: Path) -> None:
        self._parquet = from_extra("pyarrow.parquet", "lerobot", "Reading a LeRobot data set")
        self.folder, self.label = folder, str(folder / "meta" / "info.json")
        self.info = read_json(self.label)
        self.features: Any = self.info.get("features") if isinstance(self.info, dict) else None
        if not (
            isinstance(self.features, dict) and all(isinstance(each, dict) for each in self.features.values())
        ):
            raise InputError(f"{self.label}: has no `features`.")
        if not (version := str(self.info.get("codebase_version"))).startswith(("v2.", "v3.")):
            raise InputError(f"{self.label}: is of version {version[:20]}, and versions 2 and 3 are read.")
        self._shares_files, self.fps = version.startswith("v3"), float(field(self.label, self.info, "fps"))
        if self.fps <= 0:
            raise InputError(f"{self.label}: `fps` is {self.fps:g}.")
        images = [key for key, own in self.features.items() if own.get("dtype") in ("video", "image")]
        self.depths = [key for key in images if self.about(key).get("is_depth_map") or "depth" in key]
        self.colors = [key for key in images if key not in self.depths]

    def about(self, key: str) -> dict[str, Any]:
        parts = [
            own for name in ("video_info", "info") if isinstance(own := self.features[key].get(name), dict)
        ]
        return {name.removeprefix("video."): value for own in parts for name, value in own.items()}

    def state_names(self) -> list[str] | None:
        if _STATE not in self.features:
            raise InputError(f"{self.label}: has no `{_STATE}`, only {listing(self.features)}.")
        names = self.features[_STATE].get("names")
        names = next(iter(names.values()), None) if isinstance(names, dict) else names
        return names if isinstance(names, list) and all(isinstance(each, str) for each in names) else None

    def episodes(self) -> dict[int, dict[str, Any]]:
        """By their number, what says where they are."""
        rows = []
        if self._shares_files:
            for chunk in entries(self.folder / "meta" / "episodes"):
                for path in entries(chunk, "*.parquet"):
                    with reading(path, _KIND), self._parquet.ParquetFile(path) as file:
                        keys = [
                            key
                            for key in file.schema_arrow.names
                            if key.endswith(("_index", "from_timestamp"))
                        ]
                        rows += file.read(keys).to_pylist()
        else:
            paths = (
                path
                for chunk in entries(self.folder / "data")
                for path in entries(chunk, "episode_*.parquet")
            )
            size = max(1, int(field(self.label, self.info, "chunks_size")))
            found = (
                int(digits) for path in paths if (digits := path.stem.removeprefix("episode_")).isdecimal()
            )
            rows = [{"episode_index": index, "episode_chunk": index // size} for index in found]
        if not rows or not all(
            isinstance(row.get("episode_index"), int) and row["episode_index"] >= 0 for row in rows
        ):
            raise InputError(f"{self.folder}: lists no episodes. Download its meta and data folders whole.")
        return {row["episode_index"]: row for row in rows}

    def path(self, episode: dict[str, Any], video: str | None = None) -> Path:
        """Of its table, or of its `video` of that key."""
        prefix = "data/" if video is None else f"videos/{video}/"
        values = {key.removeprefix(prefix): value for key, value in episode.items()} | {"video_key": video}
        template = str(self.info.get("data_path" if video is None else "video_path"))
        name = _PLACEHOLDER.sub(lambda parts: str(values.get(parts[1])).zfill(int(parts[2] or 0)), template)
        require_file(path := inside(self.folder, name, self.label))
        return path

    def rows(self, episode: dict[str, Any], *keys: str) -> Iterator[dict[str, Any]]:
        """A few at a time, since they may hold images."""
        compute = from_extra("pyarrow.compute", "lerobot", "Reading a LeRobot data set")
        with reading(path := self.path(episode), _KIND), self._parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(4096 if _STATE in keys else 16, columns=["episode_index", *keys]):
                yield from batch.filter(
                    compute.equal(batch["episode_index"], episode["episode_index"])
                ).to_pylist()

    def log(self, episode: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Seconds (T,), and the robot's state (T, J)."""
        label = self.path(episode)
        rows = list(islice(self.rows(episode, "timestamp", _STATE), MAX_FRAMES + 1))
        if not 1 <= len(rows) <= MAX_FRAMES:
            raise InputError(
                f"{label}: has no rows of episode {episode['episode_index']}, or over {MAX_FRAMES:,}."
            )
        time = numbers(f"{label}: `timestamp`", [row.get("timestamp") for row in rows], -1)
        return time, numbers(f"{label}: `{_STATE}`", [row.get(_STATE) for row in rows], -1, -1)


def _shots(
    data: _DataSet,
    episode: dict[str, Any],
    count: int,
    camera: Camera,
    kinds: dict[str, str],
    request: Request,
) -> Iterator[Shot]:
    for kind, key in kinds.items():
        is_video, made = data.features[key]["dtype"] == "video", 0
        images = (
            _decoded(data, episode, key, kind) if is_video else _stored(data, episode, key, kind, request)
        )
        for made, image in enumerate(islice(images, count), 1):
            yield Shot(camera.name, kind, made - 1, image)
        if made < count:
            raise InputError(
                f"{data.folder}: {key} has {made} of the {count} frames of episode "
                f"{episode['episode_index']}."
            )


def _stored(
    data: _DataSet, episode: dict[str, Any], key: str, kind: str, request: Request
) -> Iterator[bytes | np.ndarray]:
    scale = request.depth_scale or METRES.get(str(data.about(key).get("depth_unit")))
    if kind == "depth" and scale is None:
        raise InputError(
            f"{data.label}: does not state the unit of {key}. Add --depth-scale, in metres per unit."
        )
    for row in data.rows(episode, key):
        if not (isinstance(row.get(key), dict) and isinstance(content := row[key].get("bytes"), bytes)):
            raise InputError(f"{data.path(episode)}: does not hold the images of {key}.")
        if kind == "color":
            yield content
        elif (depth := pixels(f"{data.folder}: {key}", content)).ndim == 2 and depth.itemsize > 1:
            yield in_units(depth * float(scale or 1), _DEPTH_SCALE)
        else:
            raise InputError(f"{data.folder}: {key} has 8 bits, so it is only a picture of depth.")


def _decoded(data: _DataSet, episode: dict[str, Any], key: str, kind: str) -> Iterator[bytes | np.ndarray]:
    """From the episode's start in a video that may hold several."""
    path, metres = data.path(episode, key), _metres_by_code(data, key) if kind == "depth" else None
    # With the format named, a playlist in disguise cannot make FFmpeg open other files or hosts.
    with reading(path, "an MP4 video"), av.open(str(path.absolute()), format="mp4") as container:
        start = episode.get(f"videos/{key}/from_timestamp", 0.0)
        container.seek(int(start * av.time_base))
        for frame in container.decode(video=0):
            if frame.time < start - 0.5 / data.fps:
                continue
            if metres is None:
                Image.fromarray(frame.to_ndarray(format="rgb24")).save(
                    stream := io.BytesIO(), "JPEG", quality=95, subsampling=0
                )
                yield stream.getvalue()
            elif frame.format.components[0].bits == 12:
                rows = np.frombuffer(bytes(frame.planes[0]), "<u2").reshape(frame.height, -1)
                yield in_units(metres[rows[:, : frame.width]], _DEPTH_SCALE)
            else:
                raise InputError(
                    f"{path}: is {frame.format.name} and not of 12 bits, so it is only a picture of depth."
                )


def _metres_by_code(data: _DataSet, key: str) -> np.ndarray:
    """(4096,). The first and the last code stand for all that is out of range, so they are no reading."""
    label, about = f"{data.label}: {key}", data.about(key)
    near, far, shift = (float(field(label, about, name)) for name in ("depth_min", "depth_max", "shift"))
    if not 0 < near + shift < far + shift:
        raise InputError(f"{label}: `depth_min`, `depth_max` and `shift` make no range.")
    spaced = np.geomspace if about.get("use_log", True) else np.linspace
    return np.pad(spaced(near + shift, far + shift, _LARGEST_CODE + 1)[1:-1] - shift, 1)

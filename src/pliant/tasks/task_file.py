"""Tasks in TOML. Each table has the arguments of its class, and paths are relative to the file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pliant._util.arguments import error_prefix
from pliant._util.text import listing
from pliant._util.toml_tables import call_with_table, path_in, read_toml
from pliant.data.archive import open_archive
from pliant.errors import InputError
from pliant.importers.lerobot.dataset import LeRobotDataset
from pliant.robot.arm import Arm
from pliant.robot.servo import Lag, fit_lag
from pliant.tasks.cameras import TaskCamera
from pliant.tasks.obstacles import Obstacle
from pliant.tasks.starts import Starts
from pliant.tasks.success import Folded, Inside, Success, Through
from pliant.tasks.task import Task
from pliant.twin.from_dimensions import new
from pliant.twin.twin import Twin

VERSION = 1
SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("shipped").glob("*.toml"))}
_PATH_KEYS = ("path", "log", "capture", "mesh", "shape")
_TEXT_KEYS = (*_PATH_KEYS, "twin", "name", "link", "tools", "instruction")
_KEYS = ("twin", "robot", "camera", "obstacle", "start", "success")
_SETTINGS = ("instruction", "actions", "rate", "seconds", "table")
_SUCCESSES: dict[str, Callable[..., Success]] = {"inside": Inside, "through": Through, "folded": Folded}
# Episodes of a LeRobot data set that the lag is fitted on.
_LAG_EPISODES = 5


def load_task(
    path: str | os.PathLike[str],
    *,
    twin: Twin | str | os.PathLike[str] | None = None,
    robot: Arm | str | os.PathLike[str] | None = None,
) -> Task:
    """Read a task from a TOML file, or take one that ships: "rope-clip", "fold-cloth" or "toy-box".

    Args:
        path: The file, or one of those names.
        twin: In place of the file's.
        robot: In place of the file's: an `Arm`, or a URDF or an MJCF to stand where the file's robot does.
    """
    label = os.fspath(path)
    if label not in SHIPPED and not os.path.lexists(label):
        raise InputError(
            f"{label}: there is no such file. Give a TOML file, or one of: {', '.join(SHIPPED)}."
        )
    file = Path(label) if os.path.isfile(label) else SHIPPED.get(label, Path(label))  # noqa: PTH113
    table, folder = read_toml(file, _TEXT_KEYS), file.parent
    with error_prefix(str(file)):
        if (version := table.pop("version", VERSION)) != VERSION:
            raise InputError(f"Its `version` is {version!r}, and this Pliant reads {VERSION}.")
        if unknown := [key for key in table if key not in _KEYS + _SETTINGS]:
            raise InputError(f"There is no key {unknown[0]!r}. Choose from: {', '.join(_KEYS + _SETTINGS)}.")
        for key in ("start", "success") if twin is not None else ("twin", "start", "success"):
            if key not in table:
                raise InputError(f"`{key}` is missing.")

        def built(key: str, build: Callable[[dict[str, Any]], Any], default: tuple = ()) -> list[Any]:
            entries, items = table.get(key, list(default)), []
            for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
                with error_prefix(f"[[{key}]] {number}" if isinstance(entries, list) else f"[{key}]"):
                    if not isinstance(entry, dict):
                        raise InputError("Give a table.")
                    paths = {name: path_in(folder, name, entry[name]) for name in _PATH_KEYS if name in entry}
                    items.append(build(entry | paths))
            return items

        def one(key: str, build: Callable[[dict[str, Any]], Any]) -> Any:
            if len(items := built(key, build)) != 1:
                raise InputError(f"Give one [{key}].")
            return items[0]

        if twin is None:
            is_made = isinstance(table["twin"], dict)
            twin = one("twin", _new_twin) if is_made else path_in(folder, "twin", table["twin"])
        return Task(
            twin,
            robot if isinstance(robot, Arm) else built("robot", lambda entry: _arm(entry, robot), ({},)),
            one("start", lambda entry: call_with_table(Starts, entry)),
            one("success", _success),
            cameras=built("camera", lambda entry: call_with_table(TaskCamera, entry)),
            obstacles=built("obstacle", lambda entry: call_with_table(Obstacle, entry)),
            **{key: table[key] for key in _SETTINGS if key in table},
        )


def _new_twin(entry: dict[str, Any]) -> Twin:
    if missing := [key for key in ("kind", "mass") if key not in entry]:
        raise InputError(f"`{missing[0]}` is missing. Give the arguments of `pliant.new`, or a twin's path.")
    return new(**entry)


def _success(entry: dict[str, Any]) -> Success:
    if not isinstance(kind := entry.pop("kind", None), str) or kind not in _SUCCESSES:
        raise InputError(f"`kind` is {kind!r}. Choose from: {', '.join(_SUCCESSES)}.")
    return call_with_table(_SUCCESSES[kind], entry)


def _arm(entry: dict[str, Any], other: str | os.PathLike[str] | None) -> Arm:
    """With an `other` description, only the place of the file's robot is kept."""
    if other is not None:
        return Arm(
            other, **{key: entry[key] for key in ("position", "yaw", "world_from_base") if key in entry}
        )
    if log := entry.pop("log", None):
        if set(entry) & set(Lag._fields):
            raise InputError("The `log` gives the `delay` and the `time_constant`. Leave those out.")
        entry |= _logged_lag(log)._asdict()
    return call_with_table(Arm, entry)


def _logged_lag(path: Path) -> Lag:
    """From an .npz with the arguments of `fit_lag`, or the actions and states of a LeRobot data set."""
    if not path.is_dir():
        keys = ("time", "commanded", "measured")
        with open_archive(str(path)) as archive:
            if not set(keys) <= set(archive.layouts):
                raise InputError(f"{path}: has {listing(archive.layouts)}. Give {', '.join(keys)}.")
            logs = [[archive.read(key) for key in keys]]
    else:
        dataset = LeRobotDataset(path)
        logs = [dataset.command_log(episode) for episode in list(dataset.episodes().values())[:_LAG_EPISODES]]
    with error_prefix(str(path)):
        return Lag(*np.median([fit_lag(*log) for log in logs], 0).tolist())

"""Generates ground-truth episodes of the tabletop world, and captures of them."""

import dataclasses
import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pliant._util.atomic import write_atomically, write_folder
from pliant.data.camera import Camera
from pliant.data.capture.reader import View, is_capture
from pliant.data.capture.writer import write_capture
from pliant.data.episode import Episode
from pliant.data.episode_file import load_episode
from pliant.data.schema import ACTION_KEYS
from pliant.errors import InputError
from pliant.synthetic.script import MOVES, random_commands
from pliant.synthetic.skin import Skin, box_mesh, tool_mesh
from pliant.synthetic.specimen import Specimen
from pliant.synthetic.studio import Studio, ring_of_cameras
from pliant.synthetic.world import FRAME_RATE, World

MAX_SECONDS = 600
_IMAGE_SIZE = (320, 240)
_SETTINGS_FILE = "recipe.json"


class Observer:
    """Renders a `World` as RGB-D views with true masks, whenever it is called.

    Args:
        world: The world to look at.
        cameras: The cameras, such as those of `cameras_for`.
        seed: The seed of the sensor noise.
    """

    def __init__(self, world: World, cameras: Sequence[Camera], *, seed: int | list[int] = 0) -> None:
        self._world, self._mesher, self._studio = world, Skin(world), Studio(cameras, seed=seed)
        self._walls = [box_mesh(box) for box in world.boxes]

    def __call__(self, *, noisy: bool = True) -> list[View]:
        """Render the current state: a `View` for each camera, with sensor noise if `noisy`."""
        return self.photograph(self._world.points, self._world.gripper_position, noisy=noisy)

    def photograph(self, points: np.ndarray, grippers: np.ndarray, *, noisy: bool = True) -> list[View]:
        """Render the object's vertices at `points` (V, 3) m and the tools at `grippers` (G, 3) m."""
        tools = [tool_mesh(position, self._world.specimen.parameters.tool_radius) for position in grippers]
        return self._studio.photograph(self._mesher(points), tools + self._walls, noisy=noisy)


def simulate_episode(specimen: Specimen, *, seconds: float = 4.0, seed: int = 0, index: int = 0) -> Episode:
    """Simulate the true vertices at 30 Hz under random moves. `index` selects which move is first."""
    _check_episode(seconds, seed, index)
    moves = MOVES[specimen.kind]
    first_move = index % len(moves)
    grippers = specimen.parameters.grippers
    world = World(specimen, seed=[seed, index, 0], grippers=grippers)
    commands = random_commands(
        world, np.random.default_rng([seed, index, 1]), moves[first_move:] + moves[:first_move]
    )
    world.place(next(commands)[0])
    frames = []
    for _ in range(round(seconds * FRAME_RATE)):
        position, closed = next(commands)
        frames.append((world.points, world.gripper_position, world.gripper_rotation, [closed] * grippers))
        world.step(position, [closed] * grippers)
    points, positions, rotations, closures = map(np.array, zip(*frames, strict=True))
    return Episode(
        name=f"{specimen.kind}-{index:03d}",
        time=np.arange(len(points)) / FRAME_RATE,
        points=points,
        gripper_position=positions,
        gripper_rotation=rotations,
        gripper_closed=closures,
        gripper_radius=np.full(grippers, specimen.parameters.tool_radius),
        edges=world.edges if specimen.kind == "rope" else None,
        faces=world.faces if specimen.dimension == 2 else None,
        ground=0.0,
        mass=specimen.parameters.mass,
    )


def film(
    specimen: Specimen, episode: Episode, cameras: Sequence[Camera], *, seed: int | list[int] = 0
) -> Iterator[list[View]]:
    """Render each frame of a ground-truth `episode` through `cameras`."""
    observer = Observer(World(specimen), cameras, seed=seed)
    assert episode.gripper_position is not None
    return map(observer.photograph, episode.points, episode.gripper_position)


def cameras_for(specimen: Specimen, count: int, size: tuple[int, int] = (320, 240)) -> list[Camera]:
    """Place a ring of cameras around the table, far enough to keep the specimen in view as it moves.

    Args:
        specimen: The object to film.
        count: The number of cameras, from 1 to 4.
        size: The width and height of their images, in pixels.
    """
    return ring_of_cameras(count, size=size, distance=0.5 + 0.6 * specimen.extent)


def synthesise(
    folder: str | os.PathLike[str],
    specimen: Specimen,
    *,
    episodes: int = 4,
    seconds: float = 4.0,
    cameras: int = 3,
    size: tuple[int, int] = _IMAGE_SIZE,
    masks: bool = True,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
    first: int = 0,
    depth: bool = True,
) -> list[Episode]:
    """Simulate random manipulation of a specimen, and write the true episodes and their RGB-D captures.

    What the folder already holds is kept, so it serves as a cache. A folder that was made with other settings
    is refused.

    Args:
        folder: Episodes go into its `truth` subfolder, and captures into `captures`.
        specimen: The object.
        episodes: The number of episodes.
        seconds: The duration of each.
        cameras: The number of cameras, up to 4. With 0, no captures are written.
        size: The width and height of the images, in pixels.
        masks: Whether the captures include the true masks.
        seed: The seed of the initial poses, the motions and the sensor noise.
        progress: Called with the name of each episode when it is done.
        first: The index of the first episode to make, so that processes can share the work.
        depth: Whether the captures have depth and the tools' poses. Without, the tools stand for hands.

    Returns:
        The true episodes.
    """
    _check_episode(seconds, seed, episodes - 1)
    if not cameras and (tuple(size) != _IMAGE_SIZE or not masks or not depth):
        raise InputError("With 0 `cameras` there are no images to size or to mask. Leave those options out.")
    rig = cameras_for(specimen, cameras, size) if cameras else []
    settings = dataclasses.asdict(specimen) | {"seconds": seconds, "seed": seed}
    _claim_folder(
        Path(folder),
        settings | {"cameras": cameras, "image_size": list(size), "masks": masks, "depth": depth},
    )
    written = []
    for index in range(first, episodes):
        name = f"{specimen.kind}-{index:03d}"
        truth, capture = Path(folder, "truth", f"{name}.npz"), Path(folder, "captures", name)
        if not truth.exists():
            simulate_episode(specimen, seconds=seconds, seed=seed, index=index).save(truth)
        written.append(episode := load_episode(truth, warn=False))
        if rig and not is_capture(capture):
            frames = film(specimen, episode, rig, seed=[seed, index, 2])
            left_out: dict[str, Any] = dict.fromkeys(
                ["mask", "occluder"] * (not masks) + ["depth"] * (not depth)
            )
            frames = ([dataclasses.replace(view, **left_out) for view in views] for views in frames)
            actions = {
                key: value for key in ACTION_KEYS if depth and (value := getattr(episode, key)) is not None
            }
            with write_folder(capture) as temporary:
                write_capture(temporary, rig, FRAME_RATE, frames, actions)
        if progress:
            progress(name)
    return written


def _check_episode(seconds: float, seed: int, index: int) -> None:
    if not (math.isfinite(seconds) and 0.1 <= seconds <= MAX_SECONDS):
        raise InputError(f"`seconds` is {seconds}. Give 0.1 to {MAX_SECONDS}.")
    if seed < 0:
        raise InputError(f"`seed` is {seed}. Give one that is not negative.")
    if index < 0:
        raise InputError("No episodes were asked for. Ask for at least 1.")


def _claim_folder(folder: Path, settings: dict[str, object]) -> None:
    """Record the `settings` in a new or empty folder, or check that they match those recorded."""
    path = folder / _SETTINGS_FILE
    try:
        if path.exists():
            old = {"depth": True} | json.loads(path.read_bytes())
            if changed := [key for key, value in settings.items() if old[key] != value]:
                raise InputError(
                    f"{folder}: was made with `{changed[0]}` {old[changed[0]]}. Choose another folder."
                )
        elif folder.is_dir() and any(folder.iterdir()):
            raise InputError(f"{folder}: holds other files. Choose a new or empty folder.")
        else:
            with write_atomically(path) as file:
                file.write(json.dumps(settings).encode())
    except InputError:
        raise
    except (LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Choose another folder.") from error

"""Generated episodes: tracked video for training, and unseen episodes with their ground truth."""

import dataclasses
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

import pliant
from benchmarks.common import Options, code_version, generated, image_size
from pliant.data.capture.writer import write_capture
from pliant.data.schema import ACTION_KEYS
from pliant.geometry.registration.cells import CellLocator
from pliant.synthetic import Specimen, World, cameras_for
from pliant.synthetic.skin import Skin
from pliant.synthetic.tabletop import film
from pliant.synthetic.world import FRAME_RATE

# A prediction observes this many frames, and is scored over this many seconds.
OBSERVE, SECONDS = 2, 3.0
_POINTS = 1000


def training_truths(
    options: Options, specimen: Specimen, seed: int, count: int, cameras: int = 0
) -> list[pliant.Episode]:
    """The true vertices of episodes of 4 s, which the baselines that need common points are fitted on."""
    count, seconds = (min(count, 2), 0.5) if options.quick else (count, 4.0)
    return generated(options, specimen, seed, count, seconds, cameras)[1]


def tracked(
    options: Options, specimen: Specimen, seed: int, count: int, cameras: int
) -> list[pliant.Episode]:
    """Episodes of 4 s, tracked with the true masks."""
    count, seconds = (min(count, 2), 0.5) if options.quick else (count, 4.0)
    return tracked_captures(*generated(options, specimen, seed, count, seconds, cameras))


def tracked_captures(folder: Path, truths: list[pliant.Episode]) -> list[pliant.Episode]:
    """The captures that `generated` made, tracked once and kept."""
    paths = [
        folder / f"tracked-{_POINTS}-{code_version('perception')}" / f"{truth.name}.npz" for truth in truths
    ]
    for path in paths:
        if not path.exists():
            pliant.track(folder / "captures" / path.stem, points=_POINTS).save(path)
    return pliant.load_episodes(paths)


def tracked_at_half_rate(
    options: Options, specimen: Specimen, seed: int, count: int, cameras: int, points: int
) -> list[pliant.Episode]:
    """As `tracked`, from every second frame and with no video kept, for sets that would take hours."""
    count, seconds, cameras = (
        (min(count, 2), 0.8, min(cameras, 2)) if options.quick else (count, 4.0, cameras)
    )
    folder, truths = generated(options, specimen, seed, count, seconds)
    folder /= f"half-rate-{cameras}-{points}-{code_version('perception')}"
    rig = cameras_for(specimen, cameras, image_size(options, specimen))
    paths = [folder / f"{truth.name}.npz" for truth in truths]
    for index, (truth, path) in enumerate(zip(truths, paths, strict=True)):
        if not path.exists():
            sparse = dataclasses.replace(
                truth, time=truth.time[::2], points=truth.points[::2], **_actions(truth, slice(None, None, 2))
            )
            frames = film(specimen, sparse, rig, seed=[seed, index, 2])
            actions = _actions(truth, slice(None)) | {"gripper_time": truth.time}
            with tempfile.TemporaryDirectory() as video:
                write_capture(Path(video), rig, FRAME_RATE / 2, frames, actions)
                pliant.track(video, points=points).save(path)
    return pliant.load_episodes(paths)


def _actions(truth: pliant.Episode, frames: slice) -> dict[str, np.ndarray]:
    moving = ("gripper_position", "gripper_rotation", "gripper_closed")
    return {key: getattr(truth, key)[frames] for key in moving} | {"gripper_radius": truth.gripper_radius}


def unseen(
    options: Options, specimen: Specimen, seed: int, count: int, seconds: float = SECONDS
) -> list[pliant.Episode]:
    """True episodes that go on for `seconds` after the observed frames."""
    count = 1 if options.quick else count
    return generated(options, specimen, seed, count, seconds + OBSERVE / FRAME_RATE)[1]


def first_frames(
    options: Options, specimen: Specimen, truth: pliant.Episode, cameras: int, points: int = 1000
) -> pliant.Episode:
    """The tracked video of the observed frames, nothing seen after them, and the actions."""
    rig = cameras_for(specimen, cameras, image_size(options, specimen))
    with tempfile.TemporaryDirectory() as folder:
        write_capture(Path(folder), rig, FRAME_RATE, islice(film(specimen, truth, rig), OBSERVE), None)
        seen = pliant.track(folder, points=points)
    later = ((0, truth.frame_count - OBSERVE), (0, 0), (0, 0))
    actions = {key: getattr(truth, key) for key in ACTION_KEYS}
    return dataclasses.replace(
        seen, time=truth.time, points=np.pad(seen.points, later, constant_values=np.nan), **actions
    )


def with_true_future(specimen: Specimen, truth: pliant.Episode, start: pliant.Episode) -> pliant.Episode:
    """`start`, with each point moving on with the point of the true surface that it is nearest to."""
    skin, points = Skin(World(specimen)), start.points.copy()
    meshes, seen = [skin(vertices) for vertices in truth.points], ~np.isnan(points[OBSERVE - 1, :, 0])
    anchors = CellLocator(meshes[0].faces, meshes[OBSERVE - 1].vertices).locate(points[OBSERVE - 1, seen])
    points[OBSERVE:, seen] = anchors.on(np.array([mesh.vertices for mesh in meshes[OBSERVE:]]))
    return start.with_points(points)

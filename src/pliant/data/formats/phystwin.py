"""PhysTwin's cases: metres with z down, and the table at zero."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pliant.data.camera import Camera
from pliant.data.episode import Episode
from pliant.data.formats import rigs
from pliant.data.formats.draft import Draft, Shot, in_units
from pliant.data.formats.pickles import load_pickle
from pliant.data.formats.request import Z_DOWN, Request
from pliant.data.formats.sources import field, found_in, load_array, numbers
from pliant.data.text import plain, read_json

_TRACKS, _RATE, _DEPTH_SCALE = ("final_data.pkl", "track_process_data.pkl"), 30.0, 0.001


def read(source: Path, request: Request) -> Iterator[tuple[str, Episode | Draft]]:
    def is_case(path: Path) -> bool:
        return any((path / name).is_file() for name in (*_TRACKS, "calibrate.pkl"))

    for name, path in found_in(source, is_case, "case with a final_data.pkl or a calibrate.pkl").items():
        folder = path.parent if path.is_file() else path
        tracks = next((each for each in (path, *(folder / own for own in _TRACKS)) if each.is_file()), None)
        about = read_json(own) if (own := folder / "metadata.json").exists() else {}
        stated = float(field(str(own), about, "fps")) if isinstance(about, dict) and "fps" in about else None
        rate = request.rate_of(str(folder), stated or request.rate or _RATE)
        yield (
            name,
            _episode(tracks, rate, request)
            if tracks and not request.video
            else _draft(folder, rate, request),
        )


def _episode(path: Path, rate: float, request: Request) -> Episode:
    label, data = str(path), load_pickle(path)
    points = field(label, data, "object_points", -1, -1, 3, gaps=True)
    points[field(label, data, "object_visibilities", *points.shape[:2]) == 0] = np.nan
    hands = rigs.hands_of(label, field(label, data, "controller_points", len(points), -1, 3))
    return Episode(
        time=np.arange(len(points)) / rate,
        points=Z_DOWN.points(points),
        gripper_position=Z_DOWN.points(hands),
        ground=request.ground or 0.0,
        mass=request.mass,
        source=label,
    )


def _draft(folder: Path, rate: float, request: Request) -> Draft:
    cameras = rigs.cameras_of(folder, Z_DOWN, _DEPTH_SCALE)
    shots = (shot for camera in cameras for shot in _shots(folder, camera))
    return Draft(
        label=str(folder), cameras=cameras, fps=rate, shots=shots, further={"ground": request.ground or 0.0}
    )


def _shots(folder: Path, camera: Camera) -> Iterator[Shot]:
    yield from rigs.shots_of(folder, camera, lambda label: plain(label) == "hand")
    for frame, path in enumerate(rigs.frames_in(folder / "depth" / camera.name, ".npy")):
        depth = numbers(f"{path}:", load_array(path), *camera.size[::-1], gaps=True)
        yield Shot(camera.name, "depth", frame, in_units(depth, 1.0))

"""Digital twins of deformable objects, fitted to recordings.

A capture is video, an episode is an object's points and the actions over time, and a twin is a fitted model:

    capture --track--> episode --fit--> twin --> predict, evaluate, render, plan, export

    twin = pliant.fit(pliant.load_episodes("train/"))
    twin.save("cable.twin")
    future = pliant.load("cable.twin").predict(pliant.load_episode("test/swing.npz"))

Units are SI, z is up, and quaternions have w first. docs/concepts.md defines the terms, and
docs/reference/api.md lists everything that is public.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pliant._version import __version__
from pliant.errors import DivergenceError, InputError, PliantError, PliantWarning, RepairWarning

if TYPE_CHECKING:
    from pliant.data.camera import Camera
    from pliant.data.capture.reader import Capture, load_capture
    from pliant.data.episode import Episode
    from pliant.data.episode_file import load_episode, load_episodes
    from pliant.data.fingers import parallel_fingers, single_jaw
    from pliant.evaluation.evaluation import Evaluation
    from pliant.fitting.fit import fit
    from pliant.fitting.fit_model import FitInterrupted
    from pliant.fitting.verdict import FitFailed
    from pliant.importers import import_data
    from pliant.rendering.render import render
    from pliant.splats.files import load_splats, save_splats
    from pliant.splats.gaussians import Splats
    from pliant.splats.rasteriser import rasterise
    from pliant.splats.reconstruction import splat
    from pliant.tracking.recording import Film, Recording, track
    from pliant.tracking.video_file import load_video
    from pliant.twin.from_dimensions import new
    from pliant.twin.inspection import check
    from pliant.twin.obstacle_file import load_obstacle
    from pliant.twin.twin import Twin, load

__all__ = [
    "Camera",
    "Capture",
    "DivergenceError",
    "Episode",
    "Evaluation",
    "Film",
    "FitFailed",
    "FitInterrupted",
    "InputError",
    "PliantError",
    "PliantWarning",
    "Recording",
    "RepairWarning",
    "Splats",
    "Twin",
    "__version__",
    "check",
    "fit",
    "import_data",
    "load",
    "load_capture",
    "load_episode",
    "load_episodes",
    "load_obstacle",
    "load_splats",
    "load_video",
    "new",
    "parallel_fingers",
    "rasterise",
    "render",
    "save_splats",
    "single_jaw",
    "splat",
    "track",
]

# Imported on first use, since PyTorch and Numba take seconds to load.
_LAZY = {
    "data.camera": ("Camera",),
    "data.capture.reader": ("Capture", "load_capture"),
    "data.episode": ("Episode",),
    "data.episode_file": ("load_episode", "load_episodes"),
    "data.fingers": ("parallel_fingers", "single_jaw"),
    "importers": ("import_data",),
    "tracking.recording": ("Film", "Recording", "track"),
    "tracking.video_file": ("load_video",),
    "splats.files": ("load_splats", "save_splats"),
    "splats.gaussians": ("Splats",),
    "splats.rasteriser": ("rasterise",),
    "splats.reconstruction": ("splat",),
    "evaluation.evaluation": ("Evaluation",),
    "fitting.fit": ("fit",),
    "fitting.fit_model": ("FitInterrupted",),
    "fitting.verdict": ("FitFailed",),
    "twin.from_dimensions": ("new",),
    "twin.inspection": ("check",),
    "twin.obstacle_file": ("load_obstacle",),
    "rendering.render": ("render",),
    "twin.twin": ("Twin", "load"),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f"pliant.{module}"), name)
    raise AttributeError(f"module 'pliant' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)

"""The 3D error of twins from one colour camera, on generated video whose truth is known."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np

import pliant
from benchmarks.common import Options, code_version, fit_even_if_poor, generated
from benchmarks.result import Result, table
from pliant._util.atomic import write_folder
from pliant.data.capture.writer import write_capture
from pliant.geometry.registration.cells import CellLocator
from pliant.synthetic import Specimen, cameras_for
from pliant.synthetic.tabletop import film
from pliant.synthetic.world import FRAME_RATE

KINDS = ("rope", "cloth", "solid")
# Two episodes, so that each of an object's two scripted moves comes first once. Settings were chosen on seed
# 0.
EPISODES, SECONDS, SEED = 2, 2.4, 300
FITTED_SHARE, MINUTES, SIZE = 0.7, 0.5, (640, 480)
_QUICK_SIZE = (320, 240)


def measure(options: Options) -> Result:
    rows, over_still, over_depth = [], [], []
    for kind in KINDS[:1] if options.quick else KINDS:
        count, seconds, cameras = (1, 1.5, 1) if options.quick else (EPISODES, SECONDS, 3)
        folder, truths = generated(options, Specimen(kind), SEED, count, seconds, cameras)
        still, one, three = np.mean(
            [_errors(options, Specimen(kind), truth, folder) for truth in truths], axis=0
        )
        rows.append((kind.capitalize(), *(f"{1e3 * error:.1f}" for error in (still, one, three))))
        over_still.append(one / still)
        over_depth.append(one / three)
    columns = (
        "MDE over the last 30%, mm",
        "Still",
        "One colour camera",
        "Three depth cameras, and the tool's poses",
    )
    figures = {"generated_over_still": float(max(over_still)), "generated_over_depth": float(max(over_depth))}
    return Result(
        {"generated": table(columns, rows, budget=f"fits of {60 * MINUTES:g} s", scene_seeds=[SEED])}, figures
    )


def _errors(options: Options, specimen: Specimen, truth: pliant.Episode, folder: Path) -> list[float]:
    """Metres: of still, and of twins from both rigs that were fitted on the first frames. Masks are given."""
    count = round(FITTED_SHARE * truth.frame_count)
    size = _QUICK_SIZE if options.quick else SIZE
    whole, first_part = (
        color_capture(folder / f"color-{truth.name}-{frames}", specimen, truth, frames, size)
        for frames in (truth.frame_count, count)
    )
    code = code_version("tracking", "perception", "models", "fitting")
    cell = folder / f"errors-{truth.name}-{options.seed}-{code}.npy"
    if not cell.exists():
        budget = {"steps": 4, "max_nodes": 21} if options.quick else {"minutes": MINUTES}
        with warnings.catch_warnings(action="ignore", category=pliant.PliantWarning):
            twin = fit_even_if_poor(
                pliant.load_capture(first_part), seed=options.seed, splats=False, **budget
            )
            with_depth = pliant.track(folder / "captures" / truth.name)
            other = fit_even_if_poor(with_depth.frames(0, count), seed=options.seed, **budget)
            paths = twin.animate(pliant.load_capture(whole)), other.animate(with_depth)
        still = np.linalg.norm(truth.points[count:] - truth.points[0], axis=-1).mean()
        np.save(
            cell,
            [still, *(true_errors(each.structure.bulk, each.path, truth)[count:].mean() for each in paths)],
        )
    return np.load(cell).tolist()


def color_capture(
    folder: Path, specimen: Specimen, truth: pliant.Episode, frames: int, size: tuple[int, int]
) -> Path:
    """The first `frames` through one camera, with masks. It has no depth, and the tool stands for a hand."""
    if not folder.exists():
        cameras = cameras_for(specimen, 1, size)
        views = (
            [dataclasses.replace(view, depth=None)]
            for (view,) in film(specimen, truth.frames(0, frames), cameras)
        )
        with write_folder(folder) as temporary:
            write_capture(temporary, cameras, FRAME_RATE, views)
    return folder


def true_errors(cells: np.ndarray, path: np.ndarray, truth: pliant.Episode) -> np.ndarray:
    """(T,) m. Each true vertex is embedded in the first pose of a mesh, so errors of that pose count too."""
    places = CellLocator(cells, path[0]).locate(truth.points[0], extrapolate=True)
    return np.linalg.norm(places.on(path) - truth.points[: len(path)], axis=-1).mean(1)

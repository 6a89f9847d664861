"""A real pneumatic arm, with the default model and no scene, and with `softbody` and its outline."""

from pathlib import Path

import ezc3d
import numpy as np

import pliant
from benchmarks.baselines import BASELINES, score_baselines
from benchmarks.common import Options, cached_fit
from benchmarks.result import Result, table
from pliant.softbody import Box, Scene

MINUTES, OBSERVE = 5, 2
# Metres, the side of the mesh's cells.
SIZE = 0.01
BASE, TIP, SIDES = slice(0, 4), slice(4, 7), slice(4, 6)
# The frame at which each pressure, in mbar, comes on.
ONSETS = dict(zip(range(100, 451, 50), (59, 67, 79, 77, 155, 78, 50, 40), strict=True))
_PRESSED_FRAMES = 150


def measure(options: Options) -> Result:
    """Fitted on every second pressure. The highest of the others is beyond those."""
    episodes = pressure_steps(options)
    training, tests = episodes[::2], episodes[1::2]
    scene = outline(SIZE * (2 if options.quick else 1))
    twins = {
        "The default, with no scene": cached_fit(options, "arm", training, model="residual", minutes=MINUTES),
        "`softbody`": cached_fit(options, "arm", training, model="softbody", minutes=MINUTES, scene=scene),
    }
    errors = {
        label: [1e3 * each.mde for each in twin.evaluate(tests, observe=OBSERVE).errors["twin"]]
        for label, twin in twins.items()
    }
    default, softbody = (float(np.mean(each)) for each in errors.values())
    scores = [
        score_baselines(training, [test], OBSERVE, None, options.seed).millimetres("mde") for test in tests
    ]
    errors |= {BASELINES[key]: [each[key] for each in scores] for key in ("still", "ridge")}
    rows = [(label, *(f"{error:.1f}" for error in (*each, np.mean(each)))) for label, each in errors.items()]
    columns = "Tip error, mm", *(f"{mbar} mbar" for mbar in list(ONSETS)[1::2]), "Mean"
    return Result(
        {"arm": table(columns, rows, budget=f"fits of at most {MINUTES} minutes")},
        {"arm_mm": default, "arm_softbody_mm": softbody},
    )


def outline(size: float) -> Scene:
    """The published outline, upright, with an assumed chamber in the lobe that the arm bends away from.

    A weak reinforcement stands for whatever keeps the real chamber from bursting that outline's thin wall.
    """
    fitted = ["youngs", "damping", "stiffening", "strengths", "reinforcement", "delay", "lag"]
    scene = Scene(tolerance=0.2, iterations=1000, fit=fitted)
    near, far, hole = 0.01125, 0.0222, 0.0075
    cross = Box((-near, -far, 0), (near, far, 0.1)) | Box((-far, -near, 0), (far, near, 0.1))
    body = cross - Box((-hole, -hole, -1), (hole, hole, 1))
    scene.solid("arm", body, size=size, youngs=3e5, density=1070, stiffening=0.1)
    scene.pin(Box((-1, -1, 0), (1, 1, 0)))
    scene.chamber("air", Box((-hole, near, 0.005), (hole, far - 0.003, 0.095)), reinforcement=3e3)
    scene.actuator("air", lag=0.05)
    return scene


def pressure_steps(options: Options) -> list[pliant.Episode]:
    """One episode per pressure, cut 1.5 s after the onset, since the time of venting is not recorded."""
    paths = [options.cache / "arm" / f"{mbar}mbar{'-quick' * options.quick}.npz" for mbar in ONSETS]
    for path, (mbar, onset) in zip(paths, ONSETS.items(), strict=True):
        points = _markers(options.data / "originals" / "arm" / f"{mbar}mbar.c3d")
        frames = np.arange(onset - 5, onset + (10 if options.quick else _PRESSED_FRAMES))
        pressure = 100.0 * mbar * (frames[:, None] >= onset)
        pliant.Episode(time=frames / 100, points=points[frames][:, TIP], controls=pressure).save(path)
    return pliant.load_episodes(paths)


def _markers(path: Path) -> np.ndarray:
    """(T, 7, 3) m in the scene's axes.

    The file's x is up, and the first two markers of the tip are on its opposite sides.
    """
    x, y, z = ezc3d.c3d(str(path))["data"]["points"][:3].transpose(0, 2, 1)
    return np.stack([z[0, SIDES].mean() - z, y - y[0, SIDES].mean(), x - x[0, BASE].mean()], -1)

"""`softbody` on a real silicone beam and a real pneumatic arm."""

import dataclasses
from pathlib import Path

import ezc3d
import numpy as np
from scipy.optimize import curve_fit

import pliant
from benchmarks.common import Options, cached_fit, on_two_cores, print_table
from pliant.softbody import Box, Scene

MINUTES, SIZE = 5, 0.0075
# The finer mesh has eight times the elements, and is only a check.
FINER_MINUTES = 20
LOADS = ("load52", "load101")
TIP, ARM_BASE, ARM_TIP = slice(0, 3), slice(0, 4), slice(4, 7)
# The frame at which each pressure, in mbar, comes on.
ONSETS = dict(zip(range(100, 451, 50), (59, 67, 79, 77, 155, 78, 50, 40), strict=True))
_PRESSED_FRAMES = 150


def beam_scene(size: float) -> Scene:
    """Its modulus and its damping start from the library's defaults."""
    scene = Scene(
        time_step=0.005, integrator="alpha", tolerance=0.2, iterations=1000, fit=["youngs", "damping"]
    )
    scene.solid("beam", Box((-0.1, 0, 0), (0, 0.03, 0.03)), size=size, poisson=0.499, density=1070)
    scene.pin(Box((-0.1, 0, 0), (-0.1, 0.03, 0.03)))
    return scene


def arm_scene(size: float) -> Scene:
    """The published outline, upright, with an assumed chamber in the lobe that the arm bends away from."""
    scene = Scene(tolerance=0.2, iterations=1000, fit=["youngs", "damping", "strengths"])
    near, far, hole = 0.01125, 0.0222, 0.0075
    cross = Box((-near, -far, 0), (near, far, 0.1)) | Box((-far, -near, 0), (far, near, 0.1))
    scene.solid("arm", cross - Box((-hole, -hole, -1), (hole, hole, 1)), size=size, youngs=3e5, density=1070)
    scene.pin(Box((-1, -1, 0), (1, 1, 0)))
    scene.chamber("air", Box((-hole, near, 0.005), (hole, far - 0.003, 0.095)))
    return scene


def measure(options: Options) -> dict[str, float]:
    jobs = [("beam", SIZE / 2, FINER_MINUTES), ("beam", SIZE, MINUTES), ("arm", 0.01, MINUTES)]
    jobs = [(name, size * (1 + options.quick), minutes) for name, size, minutes in jobs]
    finer, beam, arm = on_two_cores(options, cell, jobs)
    print_table(("Beam", "Sag, mm", "Real", "Frequency, Hz", "Real", "Tip error, mm"), beam["rows"])
    print_table(("Arm, mbar", "Fitted on", "Tip error, mm", "Still"), arm["rows"])
    print_table(
        ("Fit", "Result"),
        [(name, each["fit"]) for name, each in {"beam": beam, "finer": finer, "arm": arm}.items()],
    )
    return {
        "sag_error_percent": beam["sag"],
        "frequency_error_percent": beam["frequency"],
        "youngs_kpa": beam["youngs"] / 1e3,
        "mesh_change_percent": 100 * abs(finer["youngs"] / beam["youngs"] - 1),
        "arm_tip_error_mm": arm["error"],
    }


def cell(options: Options, name: str, size: float, minutes: float) -> dict:
    is_beam = name == "beam"
    episodes = _beam_episodes(options) if is_beam else _arm_episodes(options)
    training = episodes[:1] if is_beam else episodes[::2]
    scene = (beam_scene if is_beam else arm_scene)(size)
    twin = cached_fit(options, name, training, model="softbody", minutes=minutes, scene=scene)
    values = ", ".join(f"{each.name} {each.text}" for each in twin.material())
    found = {"youngs": twin.material()[0].value, "fit": f"{twin.model.describe()}; {values}"}
    if minutes == FINER_MINUTES:
        return found
    predicted = [twin.predict(each) for each in episodes]
    return found | (_beam_scores if is_beam else _arm_scores)(episodes, predicted)


def ringing(episode: pliant.Episode) -> tuple[float, float]:
    """The tip's sag in metres and its frequency in Hz, from the damped cosine that fits it best."""
    time, heights = episode.time - episode.time[0], episode.points[:, TIP, 2].astype(float).mean(1)
    drops = heights[0] - heights
    spectrum = np.abs(np.fft.rfft(drops - drops.mean(), 2**14))
    guess = spectrum.argmax() / (2**14 * time[1])

    def cosine(
        time: np.ndarray, sag: float, size: float, decay: float, rate: float, phase: float
    ) -> np.ndarray:
        return sag - size * np.exp(-decay * time) * np.cos(2 * np.pi * rate * time + phase)

    found = curve_fit(cosine, time, drops, [drops.mean(), drops.mean(), 1.0, guess, 0.0], maxfev=20_000)[0]
    return float(found[0]), float(found[3])


def _beam_episodes(options: Options) -> list[pliant.Episode]:
    episodes = pliant.load_episodes([options.data / "beam" / f"{name}.npz" for name in ("gravity", *LOADS)])
    return [
        dataclasses.replace(each.frames(0, 60), source=each.source) if options.quick else each
        for each in episodes
    ]


def _tip_error(predicted: np.ndarray, real: np.ndarray) -> float:
    return 1e3 * float(np.linalg.norm(predicted - real, axis=-1)[2:].mean())


def _beam_scores(episodes: list[pliant.Episode], predicted: list[pliant.Episode]) -> dict:
    own, real = (np.array([ringing(each) for each in both]) for both in (predicted, episodes))
    rows = []
    for a, b, *pair in zip(predicted, episodes, own, real, strict=True):
        sags, rates = [f"{1e3 * each[0]:.1f}" for each in pair], [f"{each[1]:.2f}" for each in pair]
        rows.append((b.name, *sags, *rates, f"{_tip_error(a.points[:, TIP], b.points[:, TIP]):.1f}"))
    sag, frequency = 100 * np.abs(own / real - 1)[1:].max(0)
    return {"rows": rows, "sag": float(sag), "frequency": float(frequency)}


def _arm_episodes(options: Options) -> list[pliant.Episode]:
    """Each until 1.5 s after the onset. When it was vented is not recorded."""
    paths = [options.cache / "arm" / f"{mbar}mbar{'-quick' * options.quick}.npz" for mbar in ONSETS]
    for path, (mbar, onset) in zip(paths, ONSETS.items(), strict=True):
        points = _markers(options.data / "originals" / "arm" / f"{mbar}mbar.c3d")
        frames = np.arange(onset - 5, onset + (10 if options.quick else _PRESSED_FRAMES))
        pressure = 100.0 * mbar * (frames[:, None] >= onset)
        pliant.Episode(time=frames / 100, points=points[frames][:, ARM_TIP], controls=pressure).save(path)
    return pliant.load_episodes(paths)


def _markers(path: Path) -> np.ndarray:
    """(T, 7, 3) m in the scene's axes.

    The file's x is up, and the last marker is on the middle of the tip.
    """
    x, y, z = ezc3d.c3d(str(path))["data"]["points"][:3].transpose(0, 2, 1)
    return np.stack([z[0, -1] - z, y - y[0, -1], x - x[0, ARM_BASE].mean()], -1)


def _arm_scores(episodes: list[pliant.Episode], predicted: list[pliant.Episode]) -> dict:
    errors = np.array(
        [
            [_tip_error(each, b.points) for each in (a.points, b.points[0])]
            for a, b in zip(predicted, episodes, strict=True)
        ]
    )
    rows = [
        (str(mbar), "no" if index % 2 else "yes", *(f"{each:.1f}" for each in errors[index]))
        for index, mbar in enumerate(ONSETS)
    ]
    return {"rows": rows, "error": float(errors[1::2, 0].mean())}

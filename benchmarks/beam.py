"""`softbody` on a real silicone beam."""

import dataclasses

import numpy as np
from scipy.optimize import curve_fit

import pliant
from benchmarks.baselines import unfitted_twin
from benchmarks.common import Options, cached_fit, on_two_cores
from benchmarks.result import Cell, Result, table, value_table
from pliant.evaluation.metrics import still
from pliant.softbody import Box, Scene

MINUTES, FINER_MINUTES = 5, 20
# Metres, the side of the mesh's cells.
SIZE = 0.0075
LOADS = ("load52", "load101")
TIP = slice(0, 3)
_OBSERVE = 2


def beam_scene(size: float) -> Scene:
    """Its modulus and its damping start from the library's defaults."""
    scene = Scene(
        time_step=0.005, integrator="alpha", tolerance=0.2, iterations=1000, fit=["youngs", "damping"]
    )
    scene.solid("beam", Box((-0.1, 0, 0), (0, 0.03, 0.03)), size=size, poisson=0.499, density=1070)
    scene.pin(Box((-0.1, 0, 0), (-0.1, 0.03, 0.03)))
    return scene


def measure(options: Options) -> Result:
    # The finer mesh has eight times the elements, and is only a check.
    jobs = [(SIZE / 2, FINER_MINUTES), (SIZE, MINUTES)]
    on_two_cores(options, _prepare, jobs)
    finer, beam = (_twin(options, *job) for job in jobs)
    return _beam_result(options, beam, finer)


def _prepare(options: Options, size: float, minutes: float) -> None:
    _twin(options, size, minutes)


def _twin(options: Options, size: float, minutes: float) -> pliant.Twin:
    """Of the bare beam."""
    training, scene = _beam_episodes(options)[:1], beam_scene(size * (2 if options.quick else 1))
    return cached_fit(options, "beam", training, model="softbody", minutes=minutes, scene=scene)


def beam_baselines(options: Options) -> list[list[Cell]]:
    """The tip errors of still and of the unfitted model under each load. The other baselines need actions."""
    scene = beam_scene(SIZE * (2 if options.quick else 1)).assemble()
    unfitted = unfitted_twin(_beam_episodes(options)[:1], "softbody", scene=scene)
    return [
        [
            f"{_tip_error(points[:, TIP], episode.points[:, TIP]):.1f}"
            for points in (still(episode, _OBSERVE), unfitted.predict(episode).points)
        ]
        for episode in _beam_episodes(options)
    ]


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

    solution = curve_fit(cosine, time, drops, [drops.mean(), drops.mean(), 1.0, guess, 0.0], maxfev=20_000)
    return float(solution[0][0]), float(solution[0][3])


def _beam_episodes(options: Options) -> list[pliant.Episode]:
    episodes = pliant.load_episodes([options.data / "beam" / f"{name}.npz" for name in ("gravity", *LOADS)])
    return [
        dataclasses.replace(each.frames(0, 60), source=each.source) if options.quick else each
        for each in episodes
    ]


def _tip_error(predicted: np.ndarray, real: np.ndarray) -> float:
    """The mean distance in mm between two paths (T, N, 3) m, after the observed frames."""
    return 1e3 * float(np.linalg.norm(predicted - real, axis=-1)[_OBSERVE:].mean())


def _beam_result(options: Options, twin: pliant.Twin, finer: pliant.Twin) -> Result:
    rows, errors = [], []
    for episode, others in zip(_beam_episodes(options), beam_baselines(options), strict=True):
        predicted = twin.predict(episode)
        (sag, frequency), (real_sag, real_frequency) = ringing(predicted), ringing(episode)
        errors.append(100 * np.abs([sag / real_sag - 1, frequency / real_frequency - 1]))
        ring = f"{1e3 * sag:.1f}", f"{1e3 * real_sag:.1f}", f"{frequency:.2f}", f"{real_frequency:.2f}"
        tip_error = _tip_error(predicted.points[:, TIP], episode.points[:, TIP])
        rows.append((f"`{episode.name}`", *ring, f"{tip_error:.1f}", *others))
    # The first recording is the one that was fitted.
    sag_error, frequency_error = np.max(errors[1:], axis=0).tolist()
    youngs, finer_youngs = (fitted.material()[0].value for fitted in (twin, finer))
    mesh_change = 100 * abs(finer_youngs / youngs - 1)
    columns = (
        "Load",
        "Sag, mm",
        "Real sag",
        "Frequency, Hz",
        "Real frequency",
        "Tip error, mm",
        "Still",
        "Unfitted",
    )
    summary = {
        "Error of the sag, the worse load, %": f"{sag_error:.1f}",
        "Error of the frequency, the worse load, %": f"{frequency_error:.1f}",
        "Young's modulus, kPa": f"{youngs / 1e3:.0f}",
        "Its change on the finer mesh, %": f"{mesh_change:.1f}",
    }
    budget = f"a fit of {MINUTES} minutes"
    return Result(
        {
            "loads": table(columns, rows, budget=budget, cores=1),
            "material": value_table(
                summary, budget=f"{budget}, and {FINER_MINUTES} on the finer mesh", cores=1
            ),
        },
        {
            "sag_error_percent": sag_error,
            "frequency_error_percent": frequency_error,
            "youngs_kpa": youngs / 1e3,
            "mesh_change_percent": mesh_change,
        },
    )

"""What the benchmarks share: options, cached fits and scenes, and timing."""

import functools
import hashlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import pliant
from pliant.geometry.sampling import subsample_evenly
from pliant.synthetic import Specimen, synthesise

ROOT = Path(__file__).resolve().parent.parent
# The real recordings that have training and test clips, with the number of frames that a prediction observes.
RECORDINGS = {"cable1": 2, "cable2": 2, "cable3": 2, "harness1": 2, "cloth": 5}
_QUICK_STEPS = 4
_IMAGE_SIZE, _QUICK_IMAGE_SIZE = (320, 240), (160, 120)
# The packages whose code decides what a fit gives.
_FITTING_CODE = ("data", "geometry", "kernels", "solvers", "models", "rollout", "twin", "fitting")
_ONE_THREAD = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
_PRINT_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Options:
    """The command's arguments, and the `seed` of the fits in this repeat."""

    data: Path
    quick: bool
    cache: Path
    seed: int = 0


def held_out_clips(options: Options, recording: str) -> list[pliant.Episode]:
    """A real recording's test clips; two of them in the quick form."""
    return pliant.load_episodes(options.data / recording / "test")[: 2 if options.quick else None]


def fit_even_if_poor(episodes: Any, **settings: Any) -> pliant.Twin:
    """A twin that loses to a baseline is a result to report like any other."""
    try:
        return pliant.fit(episodes, **settings)
    except pliant.FitFailed as failure:
        return failure.twin


def fitted_twin(options: Options, recording: str, clips: int | None = None, **settings: Any) -> pliant.Twin:
    """A twin of `recording`'s training clips, or of an even sample of `clips` of them."""
    training = pliant.load_episodes(options.data / recording / "train")
    chosen = subsample_evenly(np.arange(len(training)), clips or len(training))
    episodes = [training[index] for index in chosen]
    return cached_fit(options, recording, episodes, **settings)


def cached_fit(
    options: Options, name: str, episodes: Sequence[pliant.Episode], **settings: Any
) -> pliant.Twin:
    """A twin of `episodes`, which were loaded from files. An interrupted fit resumes from its checkpoint."""
    settings |= {"seed": options.seed}
    settings |= {"steps": _QUICK_STEPS, "minutes": None} if options.quick else {}
    named = settings | ({"scene": settings["scene"].assemble().digest()} if "scene" in settings else {})
    digest = hashlib.sha256(repr((sorted(named.items()), code_version(*_FITTING_CODE))).encode())
    for episode in episodes:
        digest.update(Path(str(episode.source)).read_bytes())
    path = options.cache / f"{name}-{settings['model']}-{digest.hexdigest()[:12]}.twin"
    if not path.exists():
        print(f"Fitting {name} with {named}.", file=sys.stderr)
        checkpoint = path.with_suffix(".resume")
        twin = fit_even_if_poor(episodes, **settings, checkpoint=checkpoint, resume=checkpoint.exists())
        twin.save(path)
        checkpoint.unlink(missing_ok=True)
    return pliant.load(path)


@functools.cache
def code_version(*packages: str) -> str:
    """A hash of the source and the weights of these packages of Pliant, for cache keys."""
    sources = sorted(
        path
        for name in packages
        for pattern in ("*.py", "*.safetensors")
        for path in (Path(pliant.__file__).parent / name).rglob(pattern)
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def image_size(options: Options, specimen: Specimen) -> tuple[int, int]:
    """Of generated RGB-D video. In the quick form's smaller images a rope would be too thin to track."""
    return _QUICK_IMAGE_SIZE if options.quick and specimen.kind != "rope" else _IMAGE_SIZE


def generated(
    options: Options, specimen: Specimen, seed: int, episodes: int, seconds: float, cameras: int = 0
) -> tuple[Path, list[pliant.Episode]]:
    """The cached folder that `synthesise` fills, and its true episodes."""
    parts = (*vars(specimen).values(), seed, f"{seconds:.2f}", cameras, code_version("synthetic"))
    size = image_size(options, specimen) if cameras else _IMAGE_SIZE
    folder = options.cache / "-".join(map(str, parts if size == _IMAGE_SIZE else (*parts, *size)))
    return folder, synthesise(
        folder, specimen, episodes=episodes, seconds=seconds, cameras=cameras, size=size, seed=seed
    )


def grid_faces(side: int) -> np.ndarray:
    """(2 (side - 1)^2, 3), the triangles of a square grid whose nodes are numbered row by row."""
    corner = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    return np.vstack([corner + np.array([0, 1, side]), corner + np.array([1, side + 1, side])])


def on_two_cores(options: Options, work: Callable[..., Any], jobs: Sequence[tuple]) -> list[Any]:
    """`work(options, *job)` for each job, with one core each, so that every model has the same budget."""
    if options.quick:
        return [work(options, *job) for job in jobs]
    with (
        patch.dict(os.environ, _ONE_THREAD),
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool,
    ):
        return list(pool.map(functools.partial(work, options), *zip(*jobs, strict=True)))


def median_seconds(jobs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each job's median time after one warm-up. They alternate, so background load affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def peak_memory(*arguments: str | Path) -> int:
    """The peak resident memory, in bytes, of Python run with these arguments."""
    # A child inherits its parent's peak, so a small intermediate process starts it.
    done = subprocess.run(
        [sys.executable, "-c", _PRINT_PEAK_MEMORY, *arguments], check=True, stdout=subprocess.PIPE
    )
    return int(done.stdout) * (1 if sys.platform == "darwin" else 1024)


def rollout_rate(twin: pliant.Twin, clips: Sequence[pliant.Episode], rounds: int) -> float:
    """Simulated seconds per second through `predict`, one clip after another."""
    seconds = median_seconds({"all": lambda: [twin.predict(clip) for clip in clips]}, rounds)["all"]
    return float(sum(clip.time[-1] - clip.time[1] for clip in clips) / seconds)

"""Two workers against one, and a fit's memory against the size of its data set."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import pliant
from benchmarks.common import ROOT, Options, fit_even_if_poor, peak_memory
from benchmarks.result import Result, table, value_table
from pliant.distributed import SINGLE_PROCESS, ProcessGroup, find_process_group
from pliant.fitting.objective import Loss
from pliant.fitting.parallel import find_gradients
from pliant.fitting.point_objective import PointObjective
from pliant.fitting.recipes.residual import residual_stages
from pliant.fitting.split import split_of
from pliant.models import Model
from pliant.models.residual.model import Ablation

RECORDING = "cable1"
# The steps of each timed fit, the repeats of the timing, and the batches whose gradients are compared.
STEPS, ROUNDS, BATCHES = 80, 3, 5
# The clips in each episode of the memory test, which is 42 minutes and 41 MB long, and the fewest episodes.
CLIPS, EPISODES = 500, 4
_ONE_THREAD_ON_LOOPBACK = {
    **dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
_EAGER = "import sys, pliant; pliant.fit([*map(pliant.load_episode, sys.argv[2:])], steps=int(sys.argv[1]))"


def measure(options: Options) -> Result:
    clips = (options.data / RECORDING / "train").resolve()
    episodes = pliant.load_episodes(clips)
    steps, rounds = (4, 1) if options.quick else (STEPS, ROUNDS)
    # They alternate, so that background load affects both alike.
    runs = [
        # The quick form spares the start of a process.
        (_worker(clips, steps) if options.quick else _launch(1, clips, steps), _launch(2, clips, steps))
        for _ in range(rounds)
    ]
    one, two = np.median([[run["rate"] for run in pair] for pair in runs], axis=0)
    error = max(run["gradient_error"] for _, run in runs)
    tables = {
        "throughput": table(
            ("Per second", "One worker", "Two workers", "Speed-up"),
            [("Training windows", f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}")],
            budget=f"fits of {steps} steps, median of {rounds} rounds",
        ),
        "gradient": value_table({"Relative error of the two workers' gradient": f"{error:.1e}"}),
    }
    figures = {"speedup": float(two / one), "gradient_error": error}
    return Result(tables, figures) | _memory(options, episodes)


def _launch(workers: int, clips: Path, steps: int) -> dict[str, float]:
    """Run `_worker` in this many processes on loopback, and return what the first one prints."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = (
        f"-m torch.distributed.run --nproc-per-node {workers} --master-addr 127.0.0.1 --master-port {port}"
    )
    # The single worker is a plain process, so that it pays for nothing that it does not need.
    command = [
        sys.executable,
        *(torchrun.split() if workers > 1 else ()),
        "-m",
        __name__,
        str(clips),
        str(steps),
    ]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | _ONE_THREAD_ON_LOOPBACK, check=True, stdout=subprocess.PIPE
    )
    return json.loads(done.stdout.splitlines()[-1])


def _worker(clips: Path, steps: int) -> dict[str, float]:
    """Fit. The leader gives windows per second. A step's time includes communication and validation."""
    group, episodes = find_process_group(), pliant.load_episodes(clips)
    loss, windows, drawn, seconds, last = PointObjective.loss, 0, 0, 0.0, time.perf_counter()

    def counted(model: Model, batch: list) -> Loss:
        nonlocal drawn
        drawn += len(batch)
        return loss(model, batch)

    def after_step(_: object) -> None:
        """Only Adam's steps draw windows."""
        nonlocal windows, drawn, seconds, last
        now = time.perf_counter()
        windows, seconds, drawn, last = windows + drawn, seconds + (now - last) * (drawn > 0), 0, now

    with patch.object(PointObjective, "loss", staticmethod(counted)):
        twin = fit_even_if_poor(episodes, steps=steps, progress=after_step)
    windows = sum(group.gather(windows))
    errors = {"gradient_error": _gradient_error(twin, episodes, group)} if group.size > 1 else {}
    return {"rate": windows / seconds} | errors if group.leads else {}


def _gradient_error(twin: pliant.Twin, episodes: list[pliant.Episode], group: ProcessGroup) -> float:
    """The worst |g - g1| / |g1| over some batches, for the group's gradient g and one process's g1."""
    model, split = twin.model.train(), split_of(episodes, 0)
    parameters, stage = list(model.parameters()), residual_stages(model.object.physics, Ablation())[1][-1]

    def gradient(windows: list, group: ProcessGroup) -> torch.Tensor:
        model.zero_grad()
        assert find_gradients(lambda: PointObjective.loss(model, windows), parameters, group)
        return torch.cat([each.grad.double().ravel() for each in parameters if each.grad is not None])

    errors = []
    for seed in range(min(BATCHES, twin.summary["steps"] // 4)):
        batch = split.training.random_windows(
            np.random.default_rng(seed), group.size * stage.batch, stage.horizon[-1]
        )
        shared, single = gradient(list(group.share(batch)), group), gradient(batch, SINGLE_PROCESS)
        errors.append(float((shared - single).norm() / single.norm()))
    return max(errors)


def _memory(options: Options, clips: list[pliant.Episode]) -> Result:
    """A fit's peak memory on few and on many long episodes, each a clip played back and forth."""
    count, length, steps = (1, 2, "1") if options.quick else (EPISODES, CLIPS, "10")
    options.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.cache) as folder:
        paths = [Path(folder, f"{index:02}.npz") for index in range(10 * count)]
        for index, path in enumerate(paths):
            clip = clips[index % len(clips)]
            clip = clip.frames(0, 30) if options.quick else clip
            points = np.concatenate([clip.points[:-1], clip.points[:0:-1]] * (length // 2))
            clock = np.arange(len(points)) * clip.duration / (clip.frame_count - 1)
            pliant.Episode(time=clock, points=points, driven=clip.driven, edges=clip.edges).save(path)
        sets = paths[:count], paths
        fit = "-m", "pliant", "fit", "--steps", steps, "-o", f"{folder}/a.twin"
        fit += ("--model", "springs") * options.quick
        rows = {
            "The files": [sum(path.stat().st_size for path in each) for each in sets],
            "The peak of `pliant fit`": [peak_memory(*fit, *each) for each in sets],
        }
        if not options.quick:
            rows["The same with every episode in memory"] = [
                peak_memory("-c", _EAGER, steps, *each) for each in sets
            ]
    memory = table(
        ("MB", "Few episodes", "Ten times as many", "Ratio"),
        [
            (name, f"{few / 1e6:,.0f}", f"{many / 1e6:,.0f}", f"{many / few:.2f}")
            for name, (few, many) in rows.items()
        ],
        budget=f"fits of {steps} steps",
    )
    ratios = [many / few for few, many in rows.values()][1:]
    return Result({"memory": memory}, dict(zip(("memory_ratio", "eager_memory_ratio"), ratios, strict=False)))


if __name__ == "__main__":
    if measured := _worker(Path(sys.argv[1]), int(sys.argv[2])):
        print(json.dumps(measured))

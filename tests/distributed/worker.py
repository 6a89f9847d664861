"""What each worker of `test_workers.py` does, in a folder of its own as if on its own machine."""

import contextlib
import hashlib
import io
import itertools
import json
import os
import signal
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch

import pliant
from pliant.cli import main
from pliant.distributed import SINGLE_PROCESS, find_process_group
from pliant.fitting import budget, checkpoint, optimisers, point_objective
from pliant.fitting.parallel import find_gradients
from pliant.fitting.split import Split
from pliant.models import ModelSettings, Springs
from pliant.perception import depth_tracking
from tests.haste import haste

RANK = int(os.environ["RANK"])
FIT = "fit ../train --model springs --steps 12 -o"


@contextlib.contextmanager
def counted(owner, name, at=None, then=None):
    """Yields the arguments of each call so far. Before call number `at`, it calls `then`."""
    real, calls = getattr(owner, name), []

    def call(*given, **named):
        calls.append(given)
        if len(calls) == at:
            then()
        return real(*given, **named)

    with patch.object(owner, name, call):
        yield calls


def command(text, at=None, then=None):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        counted(optimisers.Adam, "step", at, then) as updates,
        counted(point_objective.PointObjective, "residuals") as candidates,
        counted(depth_tracking, "track_depth") as tracked,
    ):
        try:
            main(text.split())
        except SystemExit as stop:
            status = stop.code
    return {
        "status": status,
        "out": out.getvalue(),
        "err": err.getvalue(),
        "updates": len(updates),
        "candidates": len(candidates),
        "tracked": [given[0].name for given in tracked],
    }


def fitted(inputs, **settings):
    steps = []
    try:
        twin = pliant.fit(inputs, progress=steps.append, **settings)
    except pliant.FitFailed as failed:
        twin = failed.twin
    twin.save("own.twin")
    digest = hashlib.sha256(Path("own.twin").read_bytes()).hexdigest()
    return {"digest": digest, "summary": twin.summary, "reports": len(steps)}


def gradients(episodes):
    """The workers' windows differ in length and in number, so a mean of their own losses would not do."""
    group, split = find_process_group(), Split(episodes, 0)
    model = Springs.create(episodes, ModelSettings())
    batches = [
        split.training.random_windows(np.random.default_rng(k), 4 + 4 * k, 0.2 + 0.5 * k) for k in range(2)
    ]
    of_one, of_none = (torch.nn.Parameter(torch.ones(())) for _ in range(2))

    def gradient(windows, group, extra=0.0):
        model.zero_grad()
        parameters = [*model.parameters(), of_one, of_none]
        assert find_gradients(
            lambda: point_objective.PointObjective.loss(model, windows).plus(lambda: extra), parameters, group
        )
        return torch.cat([each.grad.ravel() for each in model.parameters() if each.grad is not None])

    def diverging():
        if RANK:
            raise pliant.DivergenceError("It diverged.")
        return point_objective.PointObjective.loss(model, batches[0])

    whole, *own = (gradient(windows, SINGLE_PROCESS) for windows in (batches[0] + batches[1], *batches))
    shared = gradient(batches[RANK], group, 3 * of_one if RANK else 0.0)
    return {
        "error": float((shared - whole).norm() / whole.norm()),
        "error of a plain mean": float((sum(own) / 2 - whole).norm() / whole.norm()),
        "of one": float(of_one.grad),
        "of none": of_none.grad,
        "with a divergence": find_gradients(diverging, list(model.parameters()), group),
    }


def failure(work):
    try:
        work()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def unbroken():
    episodes, videos = pliant.load_episodes("../train"), sorted(Path("../captures").iterdir())
    captures = [pliant.load_capture(each) for each in videos[:2]]
    found = {"gradients": gradients(episodes), "fit": command(f"{FIT} a.twin")}
    found["ctrl-c"] = command(f"{FIT} stopped.twin", 2 * RANK, partial(signal.raise_signal, signal.SIGINT))
    with haste(splat_steps=5):
        return found | other_fits(episodes, captures)


def other_fits(episodes, captures):
    found = {"auto": fitted([each.frames(0, 40) for each in episodes], model="auto", steps=8)}
    found["softbody"] = fitted(pliant.load_episodes("../beam.npz"), scene="../beam.toml", steps=2)
    found["splat-graph"] = fitted(captures, model="splat-graph", steps=2)
    with counted(depth_tracking, "track_depth") as tracked:
        found["captures"] = fitted(captures, model="springs", max_nodes=20, steps=2) | {
            "tracked": len(tracked)
        }
    with counted(point_objective, "recorded") as batches:
        fitted([each.frames(0, 40) for each in episodes], model="particle-grid", steps=1)
        found["windows"] = [[each.first for each in windows] for (windows,) in batches if len(windows) == 16]
    with patch.object(
        budget, "time", SimpleNamespace(monotonic=itertools.count(0, 0.8 / (1 + 9 * RANK)).__next__)
    ):
        found["minutes"] = fitted(episodes, model="springs", minutes=1)
    found["alone"] = fitted(episodes, model="springs", steps=1, seed=RANK, distributed=False)

    found["missing"] = command("fit only-here.npz -o b.twin")
    found["other episodes"] = failure(lambda: pliant.fit([episodes[0], episodes[1 + RANK]], steps=1))
    found["other settings"] = failure(lambda: pliant.fit(episodes, steps=1 + RANK))
    with counted(point_objective.PointObjective, "residuals", RANK, lambda: 1 / 0):
        found["fault"] = failure(lambda: pliant.fit(episodes, model="auto", steps=12))

    # A group of the caller's own, which torchrun's variables know nothing of.
    torch.distributed.init_process_group(
        "gloo", f"file://{Path('../group').resolve()}", rank=RANK, world_size=2
    )
    with patch.dict(os.environ, {"MASTER_ADDR": ""}):
        found["own group"] = fitted(episodes, model="springs", steps=2)
    torch.distributed.destroy_process_group()
    return found


def killed_once():
    is_first = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    found = {"track": command("track ../captures --points 50 -o tracks")}
    if is_first:
        Path("first.json").write_text(json.dumps(found))
    found["fit"] = command(
        f"{FIT} a.twin", 2 * RANK * is_first, partial(os.kill, os.getpid(), signal.SIGKILL)
    )
    if is_first:
        time.sleep(60)  # The leader has lost the other, and torchrun is about to end it.
    return found | {"stale": command(f"{FIT} stopped.twin")}


if __name__ == "__main__":
    os.chdir(f"machine{RANK}")
    warnings.simplefilter("ignore", pliant.PliantWarning)
    checkpoint.SECONDS_BETWEEN_SAVES = 0.0
    results = {"unbroken": unbroken, "killed_once": killed_once}[sys.argv[1]]()
    Path("results.json").write_text(json.dumps(results))

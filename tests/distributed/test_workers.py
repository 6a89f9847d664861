"""Two real processes over gloo on loopback. They are slow to start, so each launch does many things."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pliant
from tests.models.test_softbody import SCENE, recorded
from tests.solvers.projective.scenes import beam
from tests.videos import dome, filmed, rig

WORKER = str(Path(__file__).with_name("worker.py"))
# The workers import from `tests` too.
PATHS = str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])
LOOPBACK = {
    "PYTHONPATH": os.pathsep.join(PATHS),
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "MASTER_ADDR": "127.0.0.1",
    **dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"),
}
# Long enough to compile the kernels. It only ends a hang.
LIMIT = 1200


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def finish(processes):
    try:
        assert [each.wait(LIMIT) for each in processes] == [0] * len(processes)
    finally:
        for each in processes:
            each.terminate()


def results_in(folder, name="results.json"):
    """By check, what each worker found."""
    first, second = (json.loads((folder / f"machine{rank}" / name).read_text()) for rank in range(2))
    return {key: (first[key], second[key]) for key in first}


@pytest.fixture(scope="module")
def home(tmp_path_factory, recordings):
    folder = tmp_path_factory.mktemp("workers")
    for episode in recordings:
        episode.save(folder / "train" / f"{episode.name}.npz")
    recorded(beam(), steps=10).save(folder / "beam.npz")
    (folder / "beam.toml").write_text(SCENE)
    for name, frames in (("a", 4), ("b", 5), ("c", 2)):
        shifts = np.outer(np.arange(frames), [0.003, 0.001, 0])
        filmed(
            folder / "captures" / name,
            rig(2, size=(97, 72)),
            frames,
            actions={"gripper_position": shifts[:, None] + [0, 0, 0.07]},
            motion=lambda rest, frame, shifts=shifts: dome(rest) + shifts[frame],
        )
    recordings[0].save(folder / "machine0" / "only-here.npz")
    (folder / "machine1").mkdir()
    return folder


@pytest.fixture(scope="module")
def unbroken(home):
    variables = os.environ | LOOPBACK | {"WORLD_SIZE": "2", "MASTER_PORT": free_port()}
    command = [sys.executable, WORKER, "unbroken"]
    finish([subprocess.Popen(command, cwd=home, env=variables | {"RANK": str(rank)}) for rank in range(2)])
    return results_in(home)


@pytest.fixture(scope="module")
def restarted(home, unbroken, tmp_path_factory):
    """The folder of a real torchrun in which the second worker was killed. It began with stale files."""
    folder = tmp_path_factory.mktemp("restarted")
    for name in ("train", "captures"):
        (folder / name).symlink_to(home / name)
    for name in ("machine0/tracks", "machine1"):
        (folder / name).mkdir(parents=True)
    shutil.copy(home / "machine0/stopped.twin.resume", folder / "machine0")
    (folder / "machine0/tracks/a.npz").write_text("older")
    options = f"--nproc-per-node 2 --max-restarts 1 --master-addr 127.0.0.1 --master-port {free_port()}"
    command = [sys.executable, "-m", "torch.distributed.run", *options.split(), WORKER, "killed_once"]
    finish([subprocess.Popen(command, cwd=folder, env=os.environ | LOOPBACK)])
    return folder


def test_the_workers_gradient_is_that_of_their_batches_as_one(unbroken):
    for found in unbroken["gradients"]:
        assert found["error"] < 1e-5 and found["error of a plain mean"] > 0.01
        assert (found["of one"], found["of none"], found["with a divergence"]) == (1.5, None, None)


@pytest.mark.parametrize("fit", ["auto", "softbody", "splat-graph", "captures", "minutes", "own group"])
def test_all_workers_get_the_same_twin_and_one_reports(unbroken, fit):
    first, second = unbroken[fit]
    assert first["digest"] == second["digest"] and first["summary"]["workers"] == 2
    assert first["summary"]["validation_error"] is not None
    assert first["reports"] >= first["summary"]["steps"] > 0 == second["reports"]


def test_the_work_is_shared_out(unbroken, home, twin):
    first, second = unbroken["fit"]
    assert abs(first["candidates"] - second["candidates"]) <= 2 < second["candidates"]
    assert unbroken["windows"][0][-1] != unbroken["windows"][1][-1]
    assert [each["tracked"] for each in unbroken["captures"]] == [1, 1]
    comparison = unbroken["auto"][0]["summary"]["comparison"]
    assert len(comparison) > 1 and all(isinstance(each, float) for each in comparison.values())
    error = pliant.load(home / "machine0/a.twin").summary["validation_error"]
    assert error == pytest.approx(twin.summary["validation_error"], rel=0.3)


def test_one_worker_writes(unbroken, home):
    first, second = unbroken["fit"]
    assert "Saved" in first["out"] and "left" in first["err"]
    assert (second["status"], second["out"], second["err"]) == (0, "", "")
    assert {path.name for path in (home / "machine1").iterdir()} == {"own.twin", "results.json"}


def test_the_leader_s_clock_counts(unbroken):
    assert 50 < unbroken["minutes"][1]["summary"]["seconds"] < 70


def test_workers_can_fit_on_their_own(unbroken):
    first, second = unbroken["alone"]
    assert first["digest"] != second["digest"] and first["reports"] == second["reports"] == 1


def test_one_worker_s_error_ends_all(unbroken):
    first, second = unbroken["missing"]
    assert first["status"] == second["status"] == 2 and second["err"] == ""
    assert first["err"].startswith("error: only-here.npz: ") and first["err"].count("\n") == 1
    for what in ("episodes", "settings"):
        assert all(
            f"InputError: Workers 0 and 1 have different {what}" in each for each in unbroken[f"other {what}"]
        )
    assert unbroken["fault"] == (
        "PliantError: Worker 1 failed with ZeroDivisionError: division by zero",
        "ZeroDivisionError: division by zero",
    )


def test_ctrl_c_on_one_worker_stops_all_and_saves_the_best_twin(unbroken, home):
    first, second = unbroken["ctrl-c"]
    assert first["status"] == second["status"] == 130 and first["updates"] == second["updates"] == 2
    assert pliant.load(home / "machine0/stopped.twin").summary["interrupted"]


def test_a_killed_fit_goes_on_to_the_same_twin(restarted, unbroken, home):
    first, second = results_in(restarted)["fit"]
    assert first["updates"] == second["updates"] == unbroken["fit"][0]["updates"] - 1
    assert (restarted / "machine0/a.twin").read_bytes() == (home / "machine0/a.twin").read_bytes()
    assert not list(restarted.glob("machine*/*.resume"))


def test_a_restart_ignores_the_checkpoint_of_an_older_launch(restarted, unbroken):
    assert results_in(restarted)["stale"][0]["updates"] == unbroken["fit"][0]["updates"]


def test_captures_are_shared_out_and_not_tracked_again(restarted):
    before, after = (results_in(restarted, name)["track"] for name in ("first.json", "results.json"))
    assert [each["tracked"] for each in (*before, *after)] == [["b", "c"], ["a"], [], []]
    assert not (restarted / "machine1/tracks").exists()
    for episode in pliant.load_episodes([restarted / f"machine0/tracks/{name}.npz" for name in "abc"]):
        expected = pliant.track(restarted / "captures" / episode.name, points=50)
        np.testing.assert_array_equal(episode.points, expected.points)

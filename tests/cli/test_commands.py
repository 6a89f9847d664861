import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import pliant


@pytest.fixture
def folder(tmp_path, monkeypatch, recordings, twin):
    monkeypatch.chdir(tmp_path)
    for episode in recordings:
        episode.save(f"train/{episode.name}.npz")
    twin.save("cable.twin")
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_fit_gives_the_library_s_twin_and_prints_its_material(folder, run):
    status, out, err = run("fit", "train", "--model", "springs", "--steps", "12", "-o", "new/a.twin")
    assert status == 0
    assert (folder / "new/a.twin").read_bytes() == (folder / "cable.twin").read_bytes()
    assert [path.name for path in (folder / "new").iterdir()] == ["a.twin"]
    assert "Bending stiffness EI" in out and "N m^2 (" in out
    assert "left" in err and "left" not in out


def test_predict_writes_an_episode_per_input(folder, run, twin, recordings):
    assert (
        run("predict", "cable.twin", "train/swing0.npz", "train/swing3.npz", "-o", "out", "--observe", "3")[0]
        == 0
    )
    written = pliant.load_episodes("out")
    assert [each.name for each in written] == ["swing0", "swing3"]
    np.testing.assert_array_equal(written[1].time, recordings[3].time)
    np.testing.assert_array_equal(written[1].points, twin.predict(recordings[3], observe=3).points)


def test_eval_prints_a_table_or_json_and_writes_a_report(folder, run, twin, recordings):
    expected = twin.evaluate(recordings).as_dict()
    status, out, _ = run("eval", "cable.twin", "train", "--report", "report.html")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines()[2:5]}
    assert status == 0
    assert rows == {row: [f"{v:.1f}" for v in expected[row].values()] for row in ("twin", "still", "carried")}
    assert f"holds {expected['coverage_percent']:.0f}%" in out
    assert "Bending stiffness EI" in (folder / "report.html").read_text()
    assert json.loads(run("eval", "cable.twin", "train", "--json")[1]) == expected


@pytest.mark.parametrize(
    ("path", "text"), [("train", "5, with"), ("train/swing1.npz", "122"), ("cable.twin", "a rope of 9")]
)
def test_check_describes(folder, run, path, text):
    status, out, _ = run("check", path)
    assert status == 0 and text in out and "warning" not in out


def test_wrong_units_and_axes_are_refused(folder, run, recordings):
    points = recordings[0].points
    recordings[0].with_points(1000 * points).save("mm.npz")
    recordings[0].with_points(points[..., [0, 2, 1]] * [1, 1, -1]).save("y.npz")
    assert "millimetres" in run("check", "mm.npz")[1]
    status, _, err = run("predict", "cable.twin", "y.npz", "-o", "out")
    assert status == 2 and "error: y.npz" in err and "y-up" in err


BAD_ARRAYS = {
    "points": {"points": np.zeros((122, 9, 2))},
    "`time`": {"time": np.zeros(122)},
    "Infinite": {"points": np.full((122, 9, 3), np.inf)},
    "`driven`": {"driven": [9]},
    "`edges`": {"edges": np.array([None, 1], object)},
    "Did you mean `ground`": {"Ground": 0.0},
    "its 4 points span": {
        "points": np.arange(122 * 12.0).reshape(122, 4, 3) / 1e3,
        "driven": [0],
        "edges": [[0, 1]],
    },
}


@pytest.mark.parametrize("message", BAD_ARRAYS)
@pytest.mark.parametrize(
    "command",
    ["fit train -o new/a.twin", "predict cable.twin train -o new", "eval cable.twin train --report r.html"],
)
def test_a_bad_episode_exits_2_and_writes_nothing(folder, run, command, message):
    np.savez("train/zz.npz", **(dict(np.load("train/swing0.npz")) | BAD_ARRAYS[message]))
    before = contents(folder)
    status, out, err = run(*command.split())
    assert (status, out) == (2, "")
    assert "zz.npz" in err.splitlines()[-1] and message in err.splitlines()[-1]
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit missing -o a.twin", "missing"),
        ("fit train -o train", "is a folder"),
        ("fit train -o train/swing0.npz", "one of the inputs"),
        ("fit train -o a.twin --model magic", "Choose from: springs"),
        ("fit train -o a.npz", "End it in .twin"),
        ("fit train -o a.twin --model springs --leave-out gate", "no `leave_out`"),
        ("fit train -o a.twin --minutes -1", "`minutes`"),
        ("predict cable.twin train -o train", "one of the inputs"),
        ("predict cable.twin train train/swing0.npz -o out", "same name"),
        ("predict train/swing0.npz train -o out", "not a twin"),
        ("predict cable.twin -o out", "No episodes were given"),
        ("eval cable.twin train --report cable.twin", "one of the inputs"),
        ("eval cable.twin train --observe 0", "`observe`"),
        ("eval missing.twin train", "no such file"),
        ("check nothing", "nothing"),
        ("launch", "launch"),
    ],
)
def test_a_bad_command_exits_2_and_writes_nothing(folder, run, command, message):
    before = contents(folder)
    status, _, err = run(*command.split())
    assert status == 2 and message in err
    assert contents(folder) == before


def test_a_name_stays_text(folder, run, recordings):
    recordings[0].save("odd/[red]\x1b[2J.npz")
    assert "[red]\\x1b[2J.npz" in run("predict", "cable.twin", "odd", "-o", "out")[1]


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_fit_resumes(folder, run, stop):
    arguments = ["fit", "train", "--model", "springs", "--steps", "12", "-o"]
    with subprocess.Popen(
        [sys.executable, "-m", "pliant", *arguments, "a.twin"],
        stdout=subprocess.DEVNULL,
        # A test run in a shell's background would pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as fit:
        while not (folder / "a.twin.resume").exists():
            assert fit.poll() is None
            time.sleep(0.01)
        fit.send_signal(getattr(signal, stop))
    if stop == "SIGINT":
        assert fit.returncode == 130 and pliant.load("a.twin").summary["interrupted"]
    else:
        assert not (folder / "a.twin").exists()
    assert run(*arguments, "a.twin", "--resume")[0] == 0
    assert (folder / "a.twin").read_bytes() == (folder / "cable.twin").read_bytes()
    assert not (folder / "a.twin.resume").exists()


def test_help_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pliant", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "predict" in result.stdout and "tyro" in loaded
    assert not loaded & {"torch", "numba", "numpy", "scipy", "matplotlib", "mujoco"}

import numpy as np
import pytest
from PIL import Image

import pliant
from tests.videos import filmed, rig


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frames in (("all/a", 2), ("all/b", 3), ("c", 2)):
        filmed(tmp_path / name, rig(size=(97, 72)), frames)
    return tmp_path


def test_captures_and_folders_of_them_give_a_folder_of_episodes(folder, run):
    status, out, _ = run("track", "all", "c", "--points", "50", "-o", "out")
    assert status == 0 and len(out.splitlines()) == 3
    assert {each.name: each.frame_count for each in pliant.load_episodes("out")} == {"a": 2, "b": 3, "c": 2}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("track all -o a.npz", "Name a folder"),
        ("track all -o out --object 50,30", "for one capture"),
        ("track all all/a -o out", "same name"),
        ("track all missing -o out", "no capture.json"),
    ],
)
def test_a_bad_command_exits_2_and_writes_nothing(folder, run, command, message):
    before = set(folder.rglob("*"))
    status, _, err = run(*command.split())
    assert status == 2 and message in err and set(folder.rglob("*")) == before


def test_the_episodes_may_go_beside_their_captures_twice(folder, run):
    for _ in range(2):
        assert run("track", "all", "--points", "50", "-o", "all")[0] == 0
    assert sorted(each.name for each in folder.glob("all/*.npz")) == ["a.npz", "b.npz"]


def test_one_capture_gives_exactly_the_file_that_is_named(folder, run):
    assert run("track", "c", "--points", "50", "-o", "c.episode")[0] == 0
    assert (folder / "c.episode").is_file()


def test_a_capture_that_cannot_be_tracked_does_not_hold_up_the_others(folder, run):
    filmed(folder / "all/unmasked", rig(size=(97, 72)), 4, keep=("depth",))
    for image in folder.glob("all/unmasked/*/depth/*.png"):
        Image.fromarray(np.zeros((72, 97), np.uint16)).save(image)
    status, _, err = run("track", "all", "--points", "50", "-o", "out")
    assert status == 2 and "unmasked" in err.splitlines()[-1]
    assert sorted(each.name for each in folder.glob("out/*")) == ["a.npz", "b.npz"]

import shutil

import av
import numpy as np
import pytest

import pliant
from tests.videos import edit, filmed, rig


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    actions = {"gripper_position": np.full((4, 1, 3), [0.1, -0.1, 0.1])}
    return filmed(tmp_path_factory.mktemp("capture"), rig(), 4, keep=["depth"], actions=actions)


@pytest.fixture
def folder(tmp_path, monkeypatch, capture):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(capture, tmp_path / "capture")
    return tmp_path


def frames_of(path):
    with av.open(path) as video:
        return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def test_track_writes_an_episode_and_a_preview(folder, run):
    command = (
        "track capture --object 100,68 --object 90,80 --masks plain --points 100 -o a.npz --preview a.mp4"
    )
    status, out, err = run(*command.split())
    assert status == 0 and "model-free" in err and "tracked" in out
    expected = pliant.track("capture", object=[(100, 68), (90, 80)], masks="plain", points=100)
    np.testing.assert_array_equal(pliant.load_episode("a.npz").points, expected.points)
    assert frames_of("a.mp4").shape == (4, 480, 640, 3)


def test_check_draws_the_gripper_where_it_is(folder, run):
    status, out, _ = run("check", "capture", "--preview", "a.mp4")
    assert status == 0 and "200 x 150" in out and "at z = " in out
    x, y = ((rig()[0].project(np.array([0.1, -0.1, 0.1]))[0] + 0.5) * 3.2).astype(int)
    np.testing.assert_allclose(frames_of("a.mp4")[2, y, x], [255, 60, 200], atol=25)


def test_calibrate_writes_a_description_with_poses(folder, run):
    edit(folder / "capture", "front", world_from_camera=None)
    assert "another frame than the grippers" in run("calibrate", "capture", "-o", "new.json")[2]
    (folder / "capture/actions.npz").unlink()
    assert run("calibrate", "capture", "-o", "new.json")[0] == 0
    (folder / "new.json").replace(folder / "capture/capture.json")
    assert pliant.load_capture("capture").cameras[0].pose[2, 3] == pytest.approx(
        rig()[0].pose[2, 3], abs=2e-3
    )


def test_generated_video_is_tracked_and_fitted(folder, run, hasty):
    for command in (
        "synth rope -o made --episodes 1 --seconds 0.8 --cameras 2",
        "track made/captures/rope-000 -o a.npz",
        "fit a.npz made/captures --model springs --steps 3 -o a.twin",
        "predict a.twin made/captures/rope-000 -o predicted",
        "eval a.twin made/truth made/captures",
    ):
        assert run(*command.split())[0] == 0
    assert pliant.load("a.twin").model.structure.kind == "rope"
    assert (
        pliant.load_episode("predicted/rope-000.npz").points.shape
        == pliant.load_episode("a.npz").points.shape
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("track capture -o a.npz --masks plain --object 15,130 --preview a.mp4", "no object at 15,130"),
        ("track capture -o a.npz --object 100;68", "with commas"),
        ("track capture -o capture/actions.npz --object 100,68", "a part of the input"),
        ("track capture -o a.npz --object 100,68 --preview a.gif", "End it in .mp4"),
        ("track capture -o a.mp4 --object 100,68 --preview a.mp4", "another output"),
        ("track nothing -o a.npz", "no capture.json"),
        ("fit capture -o a.twin", "Click"),
        ("fit capture capture -o a.twin --object 100,68", "2 captures"),
        ("fit capture -o capture/a.twin --object 100;68", "with commas"),
        ("calibrate capture -o a.json --board 5,4,0.03,0.04", "markers smaller"),
        ("calibrate capture -o a.json --tool 9,1,1", "frame 9"),
        ("calibrate capture -o capture/capture.json", "a part of the input"),
        ("calibrate capture -o a.json --dictionary 5X5_100", "Give --board too"),
        ("calibrate capture -o a.json", "nothing would change"),
        ("splat capture -o a.ply --masks plain", "no click to make them from"),
        ("synth rope -o made --cameras 0 --width 64", "no images to size"),
        ("synth rope -o made --cameras 0 --no-masks", "no images to size"),
        ("synth rope -o made --cameras 5", "`cameras` is 5"),
        ("synth rope -o made --size 9", "`size` is 9"),
        ("synth rope -o made --episodes 0", "at least 1"),
    ],
)
def test_a_bad_command_exits_2_and_writes_nothing(folder, run, command, message):
    before = set(folder.rglob("*"))
    status, _, err = run(*command.split())
    assert status == 2 and message in err
    assert set(folder.rglob("*")) == before

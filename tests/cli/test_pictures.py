import json

import av
import numpy as np
import pytest
from PIL import Image

import pliant
from pliant.synthetic import Specimen, synthesise
from tests.cli.test_commands import contents
from tests.videos import filmed, rig


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Two RGB-D captures of a solid, and the twin of the first."""
    folder = tmp_path_factory.mktemp("solid")
    synthesise(folder, Specimen("solid"), episodes=2, seconds=0.8)
    twin = pliant.fit(pliant.load_capture(folder / "captures/solid-000"), model="springs", steps=4)
    twin.save(folder / "solid.twin")
    pliant.save_splats(folder / "splats.ply", twin.animate().splats(0))
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch, fitted):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "solid.twin").write_bytes((fitted / "solid.twin").read_bytes())
    (tmp_path / "splats.ply").write_bytes((fitted / "splats.ply").read_bytes())
    (tmp_path / "new").symlink_to(fitted / "captures/solid-001")
    (tmp_path / "new.npz").symlink_to(fitted / "truth/solid-001.npz")
    return tmp_path


def frames_of(path):
    with av.open(str(path)) as video:
        return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def overlap(path, mask):
    drawn = np.asarray(Image.open(path)).max(-1) > 30
    return (drawn & mask).sum() / (drawn | mask).sum()


def test_the_demo_ends_in_one_page_with_its_videos(tmp_path, run, monkeypatch, hasty):
    monkeypatch.setattr("pliant.cli.demo._IMAGE_SIZE", (320, 240))
    assert run("demo", "-o", str(tmp_path), "--object", "rope", "--seconds", "1.3", "--steps", "2")[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert page.count('<video src="data:video/mp4') == 4 and "Mask IoU" in page
    assert frames_of(tmp_path / "prediction.mp4").shape == (39, 240, 640, 3)
    assert Image.open(tmp_path / "prediction.webp").n_frames > 5


def test_eval_scores_the_video_of_a_capture(folder, run):
    result = json.loads(run("eval", "solid.twin", "new", "new.npz", "--json")[1])
    twin = result["twin"]
    assert twin["iou"] > 0.85 and twin["abs_rel"] < 0.02 and twin["psnr_db"] > 15 and twin["ssim"] > 0.5
    assert result["carried"]["iou"] < twin["iou"]
    assert ["iou" in each["twin"] for each in result["episodes"]] == [True, False]


def test_render_writes_every_frame_and_replaces_an_older_video(folder, run):
    command = (
        "render",
        "solid.twin",
        "new.npz",
        "--capture",
        "new",
        "--camera",
        "left",
        "--background=0,0,0",
        "-o",
        "out",
    )
    assert run(*command)[0] == 0
    (folder / "out/left/000000.png").rename("out/left/000099.png")
    (folder / "out/left/notes.txt").touch()
    assert run(*command)[0] == 0
    assert sorted(path.name for path in (folder / "out/left").iterdir())[-2:] == ["000023.png", "notes.txt"]
    view = pliant.load_capture("new").view(23, 1)
    assert overlap("out/left.png", view.mask) > 0.7
    Image.fromarray(view.color).save("out/left/000003.png")
    status, _, err = run(*command)
    assert status == 2 and "000003.png: is not from an earlier render" in err


def test_render_puts_the_recording_beside_a_video(folder, run):
    command = (
        "render",
        "solid.twin",
        "new",
        "--camera",
        "right",
        "front",
        "--beside",
        "--background",
        "255,0,0",
    )
    assert run(*command, "-o", "a.mp4")[0] == 0
    frames = frames_of("a.mp4").astype(int)
    assert frames.shape == (24, 480, 640, 3)
    assert np.abs(frames[-1, :240, :320] - pliant.load_capture("new").view(23, 2).color).mean() < 4
    np.testing.assert_allclose(frames[-1, 5, -5], [255, 0, 0], atol=6)


def test_splats_are_drawn_through_a_capture_that_has_only_its_description(folder, run):
    (folder / "rig").mkdir()
    (folder / "rig/capture.json").write_bytes((folder / "new/capture.json").read_bytes())
    assert run("render", "splats.ply", "--capture", "rig", "-o", "a")[0] == 0
    assert (
        run("render", "solid.twin", "--capture", "new", "--camera", "front", "--background=0,0,0", "-o", "b")[
            0
        ]
        == 0
    )
    assert sorted(path.name for path in (folder / "a").iterdir()) == ["front.png", "left.png", "right.png"]
    first, second = (np.asarray(Image.open(f"{name}/front.png"), int) for name in "ab")
    assert first.max() > 100 and np.abs(first - second).max() <= 2


def test_splat_leaves_out_cameras_and_check_reads_its_file(folder, run):
    filmed(folder / "dome", rig(4), 1)
    status, _, err = run("splat", "dome", "-o", "a.splat", "--skip", "left", "back", "--steps", "20")
    assert status == 0 and "fused depth of 2 views" in err
    assert f"{len(pliant.load_splats('a.splat')):,} Gaussians" in run("check", "a.splat")[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("splat new -o a.obj", "neither .ply nor .splat"),
        ("splat new -o a.ply --skip top", "has no camera 'top'. Choose from: front, left, right"),
        ("splat new -o a.ply --skip front left --skip right", "all of its cameras are skipped"),
        ("splat new -o a.ply --minutes 0", "`minutes` is 0"),
        ("render splats.ply new.npz -o out", "Splats alone do not move"),
        ("render solid.twin new --camera top -o out", "has no camera 'top'"),
        ("render solid.twin --capture new -o new", "is a capture"),
        ("render solid.twin --capture new -o new/left/color", "is a part of the capture"),
        ("render solid.twin -o a.png", "Give an .mp4, or a folder"),
        ("render solid.twin -o solid.twin", "is a file, not a folder"),
        ("render solid.twin --beside -o out", "give its capture"),
        ("render solid.twin --background 0,0,300 -o out", "from 0 to 255"),
        ("render solid.twin new.npz --observe 0 -o out", "`observe` is 0"),
        ("render solid.twin --observe 5 -o out", "no episode to observe"),
        ("render solid.twin --object 9,9 -o out", "Give it as the episode"),
        ("export solid.twin --observe 5 -o a.glb", "no episode to observe"),
        ("export solid.twin --observe 5 -o a.xml", "no episode to observe"),
        ("export solid.twin --observe 5 -o out", "no episode to observe"),
        ("demo --episodes 0", "`episodes` is 0"),
    ],
)
def test_a_bad_command_exits_2_and_writes_nothing(folder, run, command, message):
    before = contents(folder)
    status, out, err = run(*command.split())
    assert (status, out) == (2, "") and message in err and contents(folder) == before

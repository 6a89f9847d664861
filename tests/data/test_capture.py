import dataclasses
import json
import shutil
import tracemalloc
import unicodedata

import numpy as np
import pytest
from PIL import Image

import pliant
from pliant.data.video import write_video
from tests.videos import edit, filmed, rig, views_of

CAMERAS = rig(2, size=(64, 48))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    actions = {"gripper_position": np.zeros((12, 1, 3))}
    return filmed(tmp_path_factory.mktemp("capture"), CAMERAS, 12, actions=actions)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "my capture é")


def images(folder):
    return [[(each.color, each.depth, each.mask) for each in views] for views in pliant.load_capture(folder)]


def test_what_is_written_is_read(original):
    capture = pliant.load_capture(original)
    np.testing.assert_allclose(capture.time, np.arange(12) / 30)
    np.testing.assert_array_equal(capture.actions["gripper_time"], capture.time)
    for read, drawn in zip(capture, views_of(CAMERAS, 12), strict=True):
        np.testing.assert_array_equal(read[1].color, drawn[1].color)
        np.testing.assert_array_equal(read[1].mask, drawn[1].mask)
        np.testing.assert_allclose(read[1].depth, drawn[1].depth, atol=5.01e-4)
        np.testing.assert_allclose(read[1].camera.pose, CAMERAS[1].pose, atol=1e-12)


@pytest.mark.parametrize("name", ["{}.png", "frame_{:03d}.PNG", "cam2-{}.png"])
def test_numbers_may_be_unpadded_and_start_at_one(original, folder, name):
    for path in list(folder.rglob("*.png")):
        path.rename(path.with_name(name.format(int(path.stem) + 1)))
    (folder / "front/color/.DS_Store").touch()
    np.testing.assert_equal(images(folder), images(original))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_description_may_be_saved_as_people_do(original, folder, encoding):
    entries = json.loads((folder / "capture.json").read_text())
    front = entries["cameras"]["front"]
    front |= {"k": np.ravel(front.pop("K")).tolist(), "distortion": [0] * 5, "serial": "A1", "times": None}
    front["world_from_camera"] = np.round(front["world_from_camera"], 3).tolist()
    (folder / "capture.json").write_text(json.dumps(entries, indent=1), encoding, newline="\r\n")
    camera = pliant.load_capture(folder / "capture.json").cameras[0]
    np.testing.assert_array_equal(camera.K, CAMERAS[0].K)
    np.testing.assert_allclose(camera.pose[:3, :3] @ camera.pose[:3, :3].T, np.eye(3), atol=1e-12)


def test_colour_may_be_a_video_and_is_read_in_any_order(original, folder):
    frames = [views[0].color for views in pliant.load_capture(original)]
    shutil.rmtree(folder / "front/color")
    write_video(folder / "front/color.mp4", frames, 30)
    capture = pliant.load_capture(folder)
    assert len(capture) == 12
    for frame in (7, 11, 0, 7):
        assert np.abs(capture.view(frame, 0).color - np.float32(frames)).mean((1, 2, 3)).argmin() == frame


def test_cameras_on_their_own_clocks_are_matched_in_time(original, folder):
    edit(edit(folder, "front", times=5 + np.arange(12) / 30), "left", times=5 + (np.arange(12) - 2.1) / 30)
    capture = pliant.load_capture(folder)
    np.testing.assert_array_equal(capture.view(3, 1).depth, pliant.load_capture(original).view(5, 1).depth)


def test_reading_keeps_no_frames(tmp_path):
    capture = pliant.load_capture(filmed(tmp_path, rig(size=(96, 72)), 40))
    capture.views(0)
    tracemalloc.start()
    assert sum(1 for _ in capture) == 40
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 96 * 72 * 8


def test_a_lens_s_distortion_is_undone():
    (camera,) = rig(distortion=[-0.3, 0.1, 0.002, -0.001, 0.0])
    pixels = np.random.default_rng(0).random((50, 2)) * [199, 149]
    points = camera.lift(pixels, np.full(50, 0.7))
    np.testing.assert_allclose(camera.project(points)[0], pixels, atol=1e-4)
    assert np.abs(rig()[0].project(points)[0] - pixels).max() > 5
    assert np.isnan(camera.project(camera.pose[:3, 3] - camera.pose[None, :3, 2])[0]).all()


def replace_image(path, array):
    Image.fromarray(array).save(path)


POSE = CAMERAS[1].pose
FAULTS = {
    "'left', frame 3: .* 8 bits": lambda f: replace_image(
        f / "left/depth/000003.png", np.ones((48, 64), np.uint8)
    ),
    "'left': has depth images but no `depth_scale`": lambda f: edit(f, "left", depth_scale=None),
    "'left', frame 2: .* is 32 x 24": lambda f: replace_image(
        f / "left/mask/000002.png", np.ones((24, 32), bool)
    ),
    "'left': `K` puts the image's centre": lambda f: edit(f, "left", K=CAMERAS[1].K * [[2], [2], [1]]),
    "'left': `K` puts the image's centre at .15": lambda f: edit(
        f, "left", K=CAMERAS[1].K * [[0.5], [0.5], [1]]
    ),
    "'left': `K` .* transposed": lambda f: edit(f, "left", K=CAMERAS[1].K.T),
    "'left', frame 4: its color image is missing": lambda f: (f / "left/color/000004.png").unlink(),
    "'left', frame 11: its depth image is missing": lambda f: (f / "left/depth/000011.png").unlink(),
    "'left', frame 1: is both": lambda f: shutil.copy(f / "left/color/000001.png", f / "left/color/1.png"),
    "'left', frame 5: .* cannot be read": lambda f: (f / "left/color/000005.png").write_bytes(b"\x89PNG"),
    "'left': .* not rigid: it scales": lambda f: edit(f, "left", world_from_camera=POSE * [2, 2, 2, 1]),
    "'left': .* mirror image": lambda f: edit(f, "left", world_from_camera=POSE * [1, -1, 1, 1]),
    "'left': .* seems transposed": lambda f: edit(f, "left", world_from_camera=POSE.T),
    "'left': has 12 frames and 3 `times`": lambda f: edit(f, "left", times=[0, 1, 2]),
    "'left': .* do not overlap": lambda f: edit(f, "left", times=100 + np.arange(12)),
    "'left': `distortion` has 3": lambda f: edit(f, "left", distortion=[0.1, 0, 0]),
    "'left': .* cannot be read": lambda f: shutil.rmtree(f / "left"),
    "Did you mean `depth_scale`": lambda f: edit(f, "left", depthscale=0.001),
    "`fps` is missing": lambda f: edit(f, fps=None),
    "`fps` is 0": lambda f: edit(f, fps=0),
    "Upgrade Pliant": lambda f: edit(f, version=2),
    "must be that of a folder": lambda f: (f / "capture.json").write_text('{"cameras": {"../x": {}}}'),
    "is not JSON": lambda f: (f / "capture.json").write_text("{fps: 30}"),
    "count is 5, but that of `time` is 12": lambda f: np.savez(
        f / "actions.npz", gripper_position=np.zeros((5, 1, 3))
    ),
    "`points` is not one of": lambda f: np.savez(f / "actions.npz", points=np.zeros(3)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(folder, message):
    FAULTS[message](folder)
    with pytest.raises(pliant.InputError, match=message):
        images(folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_description_is_the_same_however_it_is_typed(tmp_path, encoding):
    camera = dataclasses.replace(rig(size=(40, 32))[0], name=unicodedata.normalize("NFD", "caméra"))
    path = filmed(tmp_path, [camera], 2) / "capture.json"
    own = {
        f" {key.upper().replace('_', ' ')}": value
        for key, value in json.loads(path.read_text())["cameras"][camera.name].items()
    }
    typed = {"Cameras": {"Caméra": own | {" DEPTH SCALE": "0,0005"}}, "FPS": "29,97", "Mass": "0,25"}
    path.write_bytes(
        json.dumps(typed, indent="\t", ensure_ascii=False).replace("\n", "\r\n\r\n").encode(encoding)
    )
    capture = pliant.load_capture(tmp_path)
    assert (capture.fps, capture.mass, capture.cameras[0].depth_scale, len(capture)) == (
        29.97,
        0.25,
        0.0005,
        2,
    )
    np.testing.assert_allclose(capture.cameras[0].pose, camera.pose, atol=1e-12)

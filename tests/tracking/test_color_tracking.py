"""One colour camera gives the mesh, its motion in depth, and the hands."""

import dataclasses
import json
import os
import struct
from importlib.util import find_spec

import mujoco
import numpy as np
import pytest
from PIL import Image

import pliant
from pliant.data.capture.reader import View
from pliant.data.capture.writer import write_capture
from pliant.export import write_gltf, write_mujoco
from pliant.geometry.measures import measures
from pliant.perception.fingertips import FingertipTracker
from pliant.perception.masks.hands import HandSplitter
from pliant.perception.masks.packing import PackedMasks
from pliant.synthetic.skin import TexturedMesh, tool_mesh
from pliant.synthetic.studio import Studio
from pliant.tracking import kept
from pliant.tracking.color.first_shape import FirstShape
from pliant.tracking.kept import KeptResults
from tests.hand_videos import CAMERA, CORNERS, FRAMES, backdrop, dragged, filmed, peeled, views_of
from tests.videos import FPS, REST, SHEET, rig, shifted

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")


def errors(episode, motion):
    """(T,) m, the mean distance from where the place of each node in the first frame has truly gone."""
    rest = episode.points[0] * [1, 1, 0]
    truth = np.array([motion(rest, frame) for frame in range(episode.frame_count)])
    return np.linalg.norm(episode.points - truth, axis=-1).mean(1)


def test_a_drag_is_not_taken_for_a_lift(tmp_path):
    episode = pliant.track(filmed(tmp_path, dragged), points=50, structure="cloth")
    assert errors(episode, dragged)[-1] < 0.01 and episode.gripper_position[-1, :, 2].max() < 0.03


def test_two_colour_cameras_follow_a_cloth_that_a_robot_lifts(tmp_path):
    cameras, frames = rig(2, size=(160, 120), distance=0.6), 16
    actions = {
        "gripper_position": np.array([peeled(CORNERS, frame) for frame in range(frames)]),
        "gripper_closed": np.ones((frames, 2), bool),
    }
    views = zip(*(views_of(peeled, camera, frames) for camera in cameras), strict=True)
    write_capture(tmp_path, cameras, FPS, views, actions)
    episode = pliant.track(tmp_path, points=30, structure="cloth")
    assert errors(episode, peeled)[-1] < 0.015
    assert episode.gripper_position == pytest.approx(actions["gripper_position"], abs=1e-6)


def test_a_lift_becomes_a_twin_that_is_drawn_in_its_scene_and_nothing_is_tracked_twice(tmp_path, run):
    clip, twin, tracks = filmed(tmp_path / "lift", peeled), tmp_path / "a.twin", tmp_path / "a.npz"
    assert run("track", str(clip), "--points", "50", "-o", str(tracks))[0] == 0
    episode = pliant.load_episode(tracks)
    assert episode.faces is not None and episode.edges is None
    assert measures(episode.points[0], episode.faces).sum() == pytest.approx(0.21**2, rel=0.08)
    assert errors(episode, peeled)[-1] < 0.02
    assert episode.gripper_closed[8:].all()
    assert np.linalg.norm(episode.gripper_position[-1] - peeled(CORNERS, FRAMES), axis=1).max() < 0.05

    status, _, notes = run("fit", str(clip), "--max-nodes", "50", "--steps", "2", "-o", str(twin))
    assert status == 0 and "Using the tracks that were kept" in notes
    loaded, capture = pliant.load(twin), pliant.load_capture(clip)
    assert errors(loaded.predict(episode), peeled)[-1] < 0.02

    status, _, notes = run("predict", str(twin), str(clip), "-o", str(tmp_path / "b.npz"))
    assert status == 0 and "Using the tracks that were kept" in notes

    # Another clip's mesh may have as many nodes, in nearly the same order.
    order = np.r_[np.roll(np.arange(4), 1), 4 : episode.point_count]
    other = dataclasses.replace(episode, faces=order[episode.faces])
    own = loaded.model.object
    assert own.has_same_points(episode, 2) and not own.has_same_points(other, 2)

    film = pliant.Recording(clip, points=50, keep=True)
    pliant.render(loaded, tmp_path / "scene", film)
    pliant.render(loaded, tmp_path / "alone", film, background=(255, 0, 0))
    scene, alone = (
        np.asarray(Image.open(tmp_path / name / "front.png")).astype(int) for name in ("scene", "alone")
    )
    last = capture.view(FRAMES - 1, 0)
    drawn = alone[..., 0] < 170
    assert (drawn & last.mask).sum() > 0.85 * ((drawn | last.mask) & ~last.occluder).sum()
    assert (alone[0, 0] == [255, 0, 0]).all() and np.abs(scene - last.color)[:20, :20].mean() < 3
    assert np.median(np.abs(scene - last.color)[last.occluder]) < 2
    assert np.abs(scene - last.color)[last.mask & drawn].mean() < 30

    write_mujoco(tmp_path / "a.xml", loaded, episode)
    red, _, blue = np.asarray(Image.open(tmp_path / "a.texture.png")).mean((0, 1))
    assert blue > 1.5 * red and mujoco.MjModel.from_xml_path(str(tmp_path / "a.xml")).ntex == 1

    write_gltf(tmp_path / "a.glb", loaded)
    data = (tmp_path / "a.glb").read_bytes()
    document = json.loads(data[20 : 20 + (length := struct.unpack_from("<I", data, 12)[0])])
    view = document["bufferViews"][document["meshes"][0]["primitives"][0]["attributes"]["COLOR_0"]]
    colors = np.frombuffer(data, "<f4", view["byteLength"] // 4, 28 + length + view["byteOffset"]).reshape(
        -1, 3
    )
    red, _, blue = colors.mean(0)
    assert blue > 1.5 * red and colors[:, 2].std() > 0.03


def test_kept_masks_serve_only_the_same_clicks_files_and_segmenter(tmp_path, monkeypatch):
    capture = pliant.load_capture(filmed(tmp_path, dragged, frames=2))
    KeptResults(capture, "clicks").keep_masks([[PackedMasks.of(view) for view in each] for each in capture])
    assert KeptResults(capture, "clicks").masks() and not KeptResults(capture, "others").masks()
    with monkeypatch.context() as patch:
        patch.setattr(kept, "find_spec", lambda name: None if find_spec(name) else name)
        assert not KeptResults(capture, "clicks").masks()
    os.utime(capture.files()[-1], (0, 0))
    assert not KeptResults(capture, "clicks").masks()


def mask_of(points):
    mask = np.zeros(CAMERA.size[::-1], bool)
    mask[tuple(CAMERA.project(points)[0].round().astype(int).T[::-1])] = True
    return mask


def balls(centres, radius):
    directions = np.random.default_rng(0).normal(size=(60_000 // len(centres), 3))
    return (
        centres[:, None] + radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    ).reshape(-1, 3)


def test_a_ball_and_a_rope_get_their_size_and_place_from_one_mask():
    blank, centre = np.zeros((240, 320, 3), np.uint8), np.array([[0.03, 0.02, 0.05]])
    ball = FirstShape(View(CAMERA, blank, mask=mask_of(balls(centre, 0.05))), 0.0)
    nodes = ball.structure("solid", 60).reference
    assert not ball.is_thin and np.abs((nodes.min(0) + nodes.max(0)) / 2 - centre).max() < 0.015
    assert np.ptp(nodes, axis=0) == pytest.approx([0.1] * 3, rel=0.15)

    angles = np.linspace(0, 2, 100)
    arc = np.column_stack([0.12 * np.cos(angles), 0.12 * np.sin(angles) - 0.05, 0 * angles + 0.006])
    rope = FirstShape(View(CAMERA, blank, mask=mask_of(balls(arc, 0.006))), 0.0)
    assert rope.is_thin and rope.radius("rope") == pytest.approx(0.006, abs=0.002)
    assert rope.structure("rope", 150).node_share.sum() == pytest.approx(0.24, rel=0.06)

    toy = FirstShape(View(CAMERA, blank, mask=rope.mask | mask_of(balls(arc[[50]], 0.016))), 0.0)
    assert (ball.kinds, rope.kinds, toy.kinds) == (["cloth", "solid"], ["rope"], ["rope", "solid"])


def test_the_cloth_behind_an_arm_belongs_to_its_shape():
    view = next(views_of(dragged))
    arm = np.zeros_like(view.mask)
    arm[:130, 150:175] = True
    shape = FirstShape(dataclasses.replace(view, mask=view.mask & ~arm, occluder=arm), 0.0)
    assert (shape.mask ^ view.mask).sum() < 0.1 * (view.mask & arm).sum()


def test_contact_lasts_from_the_arrival_of_a_finger_until_it_leaves():
    """It comes for 10 frames, takes the block along for 15, and backs away."""
    texture, tracker = backdrop((320, 240)), FingertipTracker(0.002)
    for frame in range(40):
        tip, block = (
            round(np.interp(frame, [0, 25, 40], [70, 145, 100])),
            round(np.interp(frame, [10, 25], [100, 145])),
        )
        color, (mask, hand) = np.full((240, 320, 3), 128, np.uint8), np.zeros((2, 240, 320), bool)
        mask[80:160, block : block + 80], hand[110:130, :tip] = True, True
        color[mask], color[hand] = np.roll(texture, block, 1)[mask], np.roll(texture[::-1], tip, 1)[hand]
        tracker.step(View(CAMERA, color, None, mask, hand), hand)
    pixels, in_contact = tracker.result(np.arange(40) / FPS)
    first, *_, last = np.flatnonzero(in_contact)
    assert abs(first - 10) <= 2 and abs(last - 25) <= 2 and in_contact[first:last].all()
    assert np.abs(pixels[20] - [129, 120]).max() < 5


def test_clicks_on_one_hand_give_one_and_hands_keep_their_order_when_they_meet():
    occluder = np.zeros((40, 100), bool)
    occluder[:20, 10:30] = occluder[:20, 60:80] = True
    assert len(HandSplitter([(15, 5), (25, 15)])(occluder)) == 1
    split = HandSplitter([(70, 5), (15, 5)])
    split(occluder)
    right, left = split(np.roll(occluder, 5, 1) | np.roll(occluder, -15, 1) | np.roll(occluder, 15, 1))
    assert right[5, 50:80].all() and left[5, 15:40].all() and not (left & right).any()


def test_two_clicked_hands_in_depth_are_two_grippers(tmp_path):
    studio, tips = Studio([CAMERA]), CORNERS + np.array([0, 0, 0.012])
    scene = TexturedMesh(dragged(REST, 0), SHEET["faces"], REST), [tool_mesh(tip, 0.012) for tip in tips]
    write_capture(tmp_path, [CAMERA], FPS, (studio.photograph(*scene) for _ in range(3)))
    episode = pliant.track(tmp_path, hand=CAMERA.project(tips[::-1])[0].tolist(), points=100)
    assert np.linalg.norm(episode.gripper_position[-1] - tips[::-1], axis=1).max() < 0.025


def changed(folder, change, frames=8, camera=CAMERA):
    views = ([change(view, frame)] for frame, view in enumerate(views_of(dragged, camera, frames)))
    write_capture(folder, [camera], FPS, views)
    return folder


def panned(view, frame):
    color = np.where((view.mask | view.occluder)[..., None], view.color, backdrop((320, 240)))
    return dataclasses.replace(view, color=np.roll(color, 2 * frame, 1))


def leaving(view, frame):
    color, shift = np.full_like(view.color, 128), 7 * frame
    color[:, shift:] = np.where(view.mask[..., None], view.color, 128)[:, : 320 - shift]
    return dataclasses.replace(view, color=color)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (panned, {}, "the camera has moved"),
        (leaving, {"frames": 32}, "the object leaves the image"),
        (
            lambda view, _: view,
            {"frames": 2, "camera": shifted(CAMERA, [0.3, 0, 0])},
            "past the edge of the image",
        ),
        (lambda view, _: dataclasses.replace(view, occluder=None), {"frames": 2}, "Click each hand"),
    ],
)
def test_video_that_cannot_be_tracked_is_refused_before_it_is_measured(tmp_path, change, options, message):
    with pytest.raises(pliant.InputError, match=message):
        pliant.track(changed(tmp_path, change, **options), progress=lambda _: pytest.fail("It began."))


def test_an_object_above_the_horizon_is_not_on_the_table(tmp_path):
    capture = pliant.load_capture(changed(tmp_path, lambda view, _: view, 2))
    level = np.array([[1.0, 0, 0, 0], [0, 0, 1, -0.6], [0, -1, 0, 0.3], [0, 0, 0, 1]])
    with pytest.raises(pliant.InputError, match="to lie on the table"):
        pliant.track(capture.with_cameras([dataclasses.replace(CAMERA, world_from_camera=level)]))

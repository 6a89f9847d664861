import dataclasses
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pliant
from pliant.perception.masks import sam
from pliant.perception.masks.prompts import HAND, OBJECT
from pliant.perception.masks.source import Masker
from pliant.perception.table import place_cameras
from tests.videos import REST, dome, edit, filmed, rig, sliding, tracking_errors, views_of

PLUSH = Path(__file__).parents[3] / "shared" / "data" / "plush"
CENTRE = (100, 68)


def masked(folder, marks, method="plain"):
    notes = []
    return list(Masker(pliant.load_capture(folder), 0.0, marks, method, notes.append)), notes


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize(
    "cameras", [rig(1), rig(3), rig(1, distortion=[-0.3, 0.1, 0, 0])], ids=["one", "three", "lens"]
)
def test_points_keep_their_place_on_a_moving_surface(tmp_path, cameras):
    episode = pliant.track(filmed(tmp_path, cameras, 16), points=300)
    assert 200 < episode.point_count < 600 and episode.ground == pytest.approx(0, abs=1e-3)
    assert np.nanmean(tracking_errors(episode)[-1]) < 0.003
    assert np.isnan(episode.points[-1, :, 0]).mean() < 0.2
    np.testing.assert_allclose(episode.world_from_camera, [each.pose for each in cameras], atol=1e-9)


def test_hidden_points_are_nan_and_come_back_and_new_surface_is_picked_up(tmp_path):
    def sweep(frame):
        return [-0.04 + 0.012 * frame, -0.15, 0.08]

    episode = pliant.track(filmed(tmp_path, rig(), 26, tool=sweep), points=300)
    seen, errors = ~np.isnan(episode.points[..., 0]), tracking_errors(episode)
    came_back, picked_up = seen[0] & ~seen.all(0) & seen[-1], ~seen[0] & seen[-1]
    assert came_back.sum() > 60 and picked_up.sum() > 20
    assert errors[-1, came_back].mean() < 0.004 and errors[-1, picked_up].mean() < 0.004


@pytest.mark.parametrize("marks", [[CENTRE], [(45, 25, 155, 125)]], ids=["click", "box"])
def test_masks_follow_from_one_camera_s_first_frame(tmp_path, marks):
    frames, notes = masked(filmed(tmp_path, rig(2), 10, keep=["depth"]), {OBJECT: marks})
    assert notes == ["Making masks with the model-free method."]
    for found, truth in zip(frames, views_of(rig(2), 10), strict=True):
        assert min(overlap(own.mask, true.mask) for own, true in zip(found, truth, strict=True)) > 0.85


def test_a_flat_object_is_told_from_the_table_by_colour(tmp_path):
    def flat(rest, frame):
        return rest + np.array([0.004 * frame, 0, 0.002])

    frames, _ = masked(filmed(tmp_path, rig(), 8, keep=["depth"], motion=flat), {OBJECT: [CENTRE]})
    assert overlap(frames[-1][0].mask, list(views_of(rig(), 8, motion=flat))[-1][0].mask) > 0.9


def test_a_passing_cover_is_not_taken_for_the_object(tmp_path):
    def still(rest, frame):
        return dome(rest)

    filmed(tmp_path, rig(), 12, keep=["depth"], motion=still)
    for frame in (4, 5, 6):
        for kind, value in (("color", (210, 160, 130)), ("depth", 300)):
            image = np.array(Image.open(path := tmp_path / f"front/{kind}/{frame:06d}.png"))
            image[:, 30:120] = value
            Image.fromarray(image).save(path)
    episode = pliant.track(tmp_path, object=[CENTRE], masks="plain", points=200)
    hidden = np.isnan(episode.points[..., 0]).mean(1)
    assert hidden[5] > 0.5 and hidden[-1] < 0.15
    assert np.nanmean(tracking_errors(episode, still)[-1]) < 0.003


def test_an_empty_supplied_mask_does_not_lose_the_object(tmp_path):
    filmed(tmp_path, rig(), 6)
    for frame in (1, 2, 4, 5):
        (tmp_path / f"front/mask/{frame:06d}.png").unlink()
    Image.new("1", (200, 150)).save(tmp_path / "front/mask/000003.png")
    assert pliant.track(tmp_path, masks="plain", points=100).frame_count == 6


def test_supplied_masks_win_and_the_rest_follow_from_them(tmp_path):
    filmed(tmp_path, rig(), 6)
    truth = [views[0].mask for views in pliant.load_capture(tmp_path)]
    assert masked(tmp_path, {OBJECT: [CENTRE]}, "auto")[1] == ["Using the capture's own masks."]
    with pytest.raises(pliant.InputError, match="`object` 5,5 is not on the capture's own mask"):
        masked(tmp_path, {OBJECT: [(5, 5)]}, "auto")
    with pytest.raises(pliant.InputError, match="`masks` 'plain' has none to make"):
        masked(tmp_path, {})
    for frame in (1, 2, 4, 5):
        (tmp_path / f"front/mask/{frame:06d}.png").unlink()
    frames, _ = masked(tmp_path, {})
    np.testing.assert_array_equal(frames[3][0].mask, truth[3])
    assert overlap(frames[5][0].mask, truth[5]) > 0.9


def test_without_the_extra_it_says_so_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    filmed(tmp_path, rig(), 2, keep=["depth"])
    assert (
        "model-free method, since the `sam` extra is not installed"
        in masked(tmp_path, {OBJECT: [CENTRE]}, "auto")[1][0]
    )
    with pytest.raises(pliant.InputError, match="`sam` extra"):
        masked(tmp_path, {OBJECT: [CENTRE]}, "sam")


def test_sam_finds_and_follows_the_object(tmp_path):
    try:
        frames, notes = masked(
            filmed(tmp_path, rig(), 7, keep=["depth"]), {OBJECT: [(45, 25, 155, 125)]}, "sam"
        )
    except sam.SamUnavailableError as error:
        pytest.skip(str(error))
    assert notes == ["Making masks with SAM 2.1."]
    for found, truth in zip(frames, views_of(rig(), 7), strict=True):
        assert overlap(found[0].mask, truth[0].mask) > 0.85


def test_a_hand_becomes_a_gripper_that_is_closed_while_it_touches(tmp_path):
    def pressing(frame):
        return np.array([0.002 * frame, 0, 0.082 + 0.012 * max(0, 6 - frame, frame - 14)])

    def beneath(rest, frame):
        return dome(rest) + np.array([0.002 * frame, 0, 0])

    filmed(tmp_path, rig(), 22, keep=["depth"], tool=pressing, motion=beneath)
    click = rig()[0].project(pressing(0))[0]
    episode = pliant.track(tmp_path, object=[(100, 85)], hand=[click], masks="plain", points=200)
    closed = episode.gripper_closed[:, 0]
    assert closed[6:15].all() and not closed[:3].any() and not closed[19:].any()
    path = np.array([pressing(frame) for frame in range(22)])
    assert np.linalg.norm(episode.gripper_position[:, 0] - path, axis=1).max() < 0.035
    moved = episode.gripper_position[14, 0] - episode.gripper_position[7, 0]
    np.testing.assert_allclose(moved, path[14] - path[7], atol=0.006)


def test_a_robot_s_actions_are_kept(tmp_path):
    actions = {"gripper_time": np.arange(9) / 50, "gripper_position": np.full((9, 1, 3), 0.1)}
    episode = pliant.track(
        filmed(tmp_path, rig(), 3, keep=["depth", "mask", "occluder"], actions=actions), points=50
    )
    np.testing.assert_equal({key: getattr(episode, key) for key in actions}, actions)


def test_a_user_s_own_tracks_lead_the_episode(tmp_path):
    filmed(tmp_path / "capture", rig(), 12)
    inner = np.flatnonzero(np.abs(REST[:, :2]).max(1) < 0.08)[::2]
    truth = np.array([sliding(REST, frame)[inner] for frame in range(12)])
    pixels = rig()[0].project(truth)[0]
    pixels[:4, 0] = pixels[:, 1] = np.nan
    np.savez(tmp_path / "tracks.npz", front=pixels)
    points = pliant.track(tmp_path / "capture", tracks=tmp_path / "tracks.npz", points=100).points[
        :, : len(inner)
    ]
    assert (
        np.isnan(points[:4, 0]).all() and not np.isnan(points[4:, 0]).any() and np.isnan(points[:, 1]).all()
    )
    assert np.nanmean(np.linalg.norm(points - truth, axis=-1)[-1]) < 0.0035
    for message, tracks in {
        "`back` is not a camera": {"back": pixels},
        "of shape": {"front": pixels[1:]},
        "holds no tracks": {},
        "few or no tracks inside": {"front": 4 * pixels},
        "ever on the object": {"front": pixels / 20},
    }.items():
        with pytest.raises(pliant.InputError, match=message):
            pliant.track(tmp_path / "capture", tracks=tracks)


def test_a_lost_object_ends_the_episode_with_a_warning(tmp_path):
    edit(filmed(tmp_path, rig(), 12), fps=4)
    for frame in range(5, 12):
        Image.new("1", (200, 150)).save(tmp_path / f"front/mask/{frame:06d}.png")
    with pytest.warns(pliant.PliantWarning, match="camera 'front', frame 5: the object is lost"):
        assert pliant.track(tmp_path, points=100).frame_count == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'front', frame 0: has no mask"),
        ({"object": [(15, 130)]}, "'front', frame 0: there is no object at 15,130"),
        ({"object": [(200, 20)]}, "'front', frame 0: `object` 200,20 is outside"),
        ({"object": [CENTRE], "hand": [(15, 130)]}, "there is no hand at 15,130"),
        ({"object": [(1, 2, 3)]}, "a click as X,Y"),
        ({"object": [CENTRE], "points": 5}, "`points` is 5"),
    ],
)
def test_bad_clicks_are_named(tmp_path, options, message):
    with pytest.raises(pliant.InputError, match=message):
        pliant.track(filmed(tmp_path, rig(), 2, keep=["depth"]), masks="plain", **options)


def test_colour_alone_needs_a_hand_or_grippers(tmp_path):
    with pytest.raises(pliant.InputError, match="shows no hand"):
        pliant.track(filmed(tmp_path, [dataclasses.replace(rig()[0], depth_scale=None)], 2, keep=["mask"]))


@pytest.mark.skipif(not PLUSH.is_dir(), reason="the real recordings are not beside the checkout")
def test_the_real_plush_is_found_with_no_model():
    capture, ground = place_cameras(pliant.load_capture(PLUSH))
    (view,) = next(iter(Masker(capture, ground, {OBJECT: [(180, 132)], HAND: [(220, 33)]}, "plain", print)))
    assert (
        view.mask[[55, 78, 155], [182, 183, 162]].all()
        and not view.mask[[135, 33, 200], [112, 220, 160]].any()
    )
    assert view.occluder[33, 220] and not view.occluder[60, 280]

"""Cameras, clocks and grippers that do not describe one scene are corrected or refused."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import pliant
from tests.videos import FPS, edit, filmed, rig, shifted, tracking_errors

FAR = np.array([500_000.0, 4_649_776.0, 120.0])


def test_a_camera_that_is_slightly_off_is_aligned_with_the_others(tmp_path):
    cameras = rig(3)
    edit(filmed(tmp_path, cameras, 3), "front", world_from_camera=shifted(cameras[0], [0.009, 0, 0.012]).pose)
    with pytest.warns(pliant.PliantWarning, match=r"aligned with '(left|right)'.* 'front' by 1\d mm\.$"):
        episode = pliant.track(tmp_path, points=200)
    assert np.nanmean(tracking_errors(episode)) < 0.002 and abs(episode.ground) < 0.001
    np.testing.assert_allclose(episode.world_from_camera[0, :3, 3], cameras[0].pose[:3, 3], atol=0.006)


@pytest.mark.parametrize(
    "changes",
    [
        {"depth_scale": 0.004},
        {"depth_scale": 0.00025},
        {"depth_scale": 0.0012},
        {"world_from_camera": shifted(rig(2)[1], [0, 0, 0.1]).pose},
        {"world_from_camera": shifted(rig(2)[1], [0.2, 0, 0]).pose},
    ],
    ids=["deep", "shallow", "a-fifth-deep", "raised", "along-the-table"],
)
def test_cameras_that_are_far_off_are_refused(tmp_path, changes):
    with pytest.raises(pliant.InputError, match=r"'front' and 'left' disagree.*`depth_scale`"):
        pliant.track(edit(filmed(tmp_path, rig(2), 2), "left", **changes), points=50)


def test_a_sloping_table_is_refused_unless_the_ground_is_given(tmp_path):
    tilt = np.eye(4)
    tilt[:3, :3] = Rotation.from_euler("x", 8, degrees=True).as_matrix()
    edit(filmed(tmp_path, rig(), 2), "front", world_from_camera=tilt @ rig()[0].pose)
    assert "slopes by 8.0 degrees" in pliant.check(tmp_path).warnings[0]
    with pytest.raises(pliant.InputError, match=r"slopes by 8\.0 degrees"):
        pliant.track(tmp_path, points=50)
    assert pliant.track(edit(tmp_path, ground=-0.7), points=50).ground == -0.7


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("another frame than the grippers", {"world_from_camera": None}),
        ("grippers stay .* from the object. Check `depth_scale`", {"depth_scale": 0.004}),
        ("does not overlap the video", {"times": [100, 100.1]}),
    ],
)
def test_grippers_of_another_frame_scale_or_clock_are_refused(tmp_path, message, changes):
    actions = {"gripper_time": np.arange(2) / FPS, "gripper_position": np.full((2, 1, 3), 0.05)}
    filmed(tmp_path, rig(), 2, actions=actions)
    with pytest.raises(pliant.InputError, match=message):
        pliant.track(edit(tmp_path, "front", **changes), points=50)


def test_a_camera_that_has_stopped_does_not_hold_the_points_back(tmp_path):
    filmed(tmp_path, rig(2), 10)
    for path in tmp_path.glob("left/*/00000[3-9].png"):
        path.unlink()
    edit(tmp_path, "left", times=np.arange(3) / FPS)
    with pytest.warns(pliant.PliantWarning, match="'left' has no image near 7 of the 10 frames"):
        episode = pliant.track(tmp_path, points=200)
    assert np.nanmean(tracking_errors(episode)[-1]) < 0.003


def test_tracks_far_from_the_origin_are_those_at_the_origin(tmp_path):
    capture = pliant.load_capture(filmed(tmp_path, rig(2), 4, keep=["depth", "mask", "occluder"]))
    near = pliant.track(capture, points=100)
    far = pliant.track(capture.with_cameras([shifted(each, FAR) for each in capture.cameras]), points=100)
    np.testing.assert_allclose(far.points - FAR, near.points, atol=1e-5)
    np.testing.assert_allclose(far.gripper_position - FAR, near.gripper_position, atol=1e-5)
    assert far.ground - FAR[2] == pytest.approx(near.ground, abs=1e-6)

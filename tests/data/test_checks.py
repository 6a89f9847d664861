import dataclasses
from pathlib import Path

import numpy as np
import pytest

from pliant.data.checks import describe, remarks, suspicions
from pliant.data.episode import Episode
from pliant.data.episode_file import load_episodes

pytestmark = pytest.mark.filterwarnings("error")

RECORDINGS = Path(__file__).resolve().parents[3] / "shared" / "data"
Y_UP_FROM_Z_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])

TIME = np.arange(100) / 50
T = TIME[:, None]
ALONG = np.linspace(0, 0.6, 12)


def scene(x, y, z, **fields):
    points = np.stack(np.broadcast_arrays(x, y, z, T + ALONG)[:3], axis=-1)
    return Episode(time=TIME, points=points, **fields)


def transformed(episode, matrix):
    keys = [key for key in ("points", "gripper_position") if getattr(episode, key) is not None]
    return dataclasses.replace(episode, **{key: getattr(episode, key) @ matrix.T for key in keys})


SWINGING = scene(0.3 * ALONG * np.sin(4 * T), 0.2 * ALONG * np.cos(3 * T), 1 - ALONG, driven=[0])
GRIPPED = dataclasses.replace(SWINGING, driven=[], gripper_position=SWINGING.points[:, :1])
DRAGGED = scene(0.05 * np.sin(8 * ALONG), 0.2 * T - ALONG, 0.003, driven=[0])
LIFTED = scene(0.2 * T - ALONG, 0.05 * np.sin(8 * ALONG + T), np.maximum(0.1 * T - ALONG, 0), driven=[0])
OTHER_Z_UP_SCENES = {
    "dragged and lifted along y": scene(0, 0.2 * T - ALONG, np.maximum(0.2 * T - ALONG, 0), driven=[0]),
    "dragged by a gripper": dataclasses.replace(DRAGGED, driven=[], gripper_position=DRAGGED.points[:, :1]),
    "on a known table": dataclasses.replace(DRAGGED, ground=0),
    "swinging in the plane y = 0": scene(0.2 * T + ALONG * np.sin(T), 0, -ALONG * np.cos(T), driven=[0]),
    "swinging without known holds": scene(ALONG * np.sin(T), 0, -ALONG * np.cos(T)),
    "falling in the plane y = 0": scene(ALONG, 0, -4.9 * T**2),
    "a beam clamped along -y": scene(0, -ALONG, -0.3 * ALONG**2 * (1 - np.cos(9 * T)), driven=[0, 1]),
}


@pytest.mark.parametrize("name", OTHER_Z_UP_SCENES)
def test_z_up_scenes_that_resemble_y_up_are_not_suspected(name):
    assert suspicions(OTHER_Z_UP_SCENES[name]) == []


@pytest.mark.parametrize("episode", [SWINGING, GRIPPED, DRAGGED, LIFTED])
def test_wrong_axes_and_units_are_named(episode):
    assert suspicions(episode) == []
    assert "y-up" in " ".join(suspicions(transformed(episode, Y_UP_FROM_Z_UP)))
    for scale in (100, 1000):
        (message,) = suspicions(transformed(episode, scale * np.eye(3)))
        assert "millimetres" in message


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"time": np.arange(100)}, "frame numbers"),
        ({"time": TIME * 1e3}, "milliseconds"),
        ({"time": TIME * 1e6}, "microseconds"),
        ({"time": TIME * 1e9}, "nanoseconds"),
        ({"gripper_time": TIME + 1.7e9}, "do not overlap"),
        ({"gripper_time": TIME * 1e3}, "milliseconds"),
        ({"gripper_position": GRIPPED.gripper_position * 1000}, "`gripper_position` looks like millimetres"),
        ({"ground": 0.9}, "under `ground`"),
    ],
)
def test_other_suspicions(fields, expected):
    (message,) = suspicions(dataclasses.replace(GRIPPED, **fields))
    assert expected in message


def test_one_wild_point_is_a_remark_not_a_suspicion():
    points = SWINGING.points.copy()
    points[40, 7, 0] += 50
    episode = SWINGING.with_points(points)
    assert suspicions(episode) == []
    (message,) = remarks(episode)
    assert "point 7 at frame 40" in message


def test_remarks_name_each_flaw():
    assert remarks(SWINGING) == remarks(GRIPPED) == []
    points, gripper = SWINGING.points.copy(), GRIPPED.gripper_position + 1
    points[:, 5] = points[9] = gripper[3] = np.nan
    flawed = Episode(
        time=TIME + (TIME > 1), points=points, driven=[0], gripper_position=gripper, gripper_time=TIME
    )
    text = " ".join(remarks(flawed))
    for expected in (
        "follows frame 50",
        "Nothing is seen in 1 frame: 9",
        "1 point is never seen: 5",
        "Driven points have gaps in 1 frame",
        "`gripper_position` has gaps in 1 sample",
        "covers 66%",
        "Gripper 0 stays",
    ):
        assert expected in text
    idle, passive = remarks(scene(ALONG, 0, 0))
    assert "Nothing moves" in idle
    assert "no actions" in passive


def test_describe():
    assert dict(describe(scene(ALONG, 0.1 * T, 0, driven=[0, 11], edges=[[0, 1]], ground=0, mass=0.02))) == {
        "frames": "100 over 1.98 s",
        "rate": "50 Hz, even",
        "points": "12, tracked",
        "unseen": "none",
        "size": "0.600 x 0.000 x 0.000 m",
        "actions": "2 driven points (0, 11)",
        "connectivity": "1 edge",
        "table": "at z = 0 m",
        "mass": "0.02 kg",
    }
    assert "uneven" in dict(describe(dataclasses.replace(SWINGING, time=TIME**2)))["rate"]


@pytest.mark.parametrize("seed", range(20))
def test_sparse_and_tiny_episodes_are_handled_without_numpy_warnings(seed):
    random = np.random.default_rng(seed)
    frames, count = random.choice([2, 5, 90]), random.choice([1, 3, 700])
    points = random.random((frames, count, 3))
    points[random.random((frames, count)) < random.choice([0.5, 0.99, 1])] = np.nan
    points[-1, -1] = 0
    holds = [{"driven": [count - 1]}, {"tracked": False, "gripper_position": np.ones((frames, 1, 3))}]
    episode = Episode(time=TIME[:frames], points=points, **holds[seed % 2])
    assert all("nan" not in text for text in [*dict(describe(episode)).values(), *remarks(episode)])
    assert all("millimetres" not in text for text in suspicions(episode))


@pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the real recordings are not in ../shared/data")
@pytest.mark.parametrize(
    "folder", ["cable1/test", "cable2/test", "cable3/test", "harness1/test", "cloth/test", "beam"]
)
def test_real_recordings_are_suspected_only_when_spoiled(folder):
    for episode in load_episodes(RECORDINGS / folder, warn=False):
        assert suspicions(episode) == []
        assert "millimetres" in " ".join(suspicions(transformed(episode, 1000 * np.eye(3))))
        if episode.driven.size or episode.gripper_count:
            assert "y-up" in " ".join(suspicions(transformed(episode, Y_UP_FROM_Z_UP)))

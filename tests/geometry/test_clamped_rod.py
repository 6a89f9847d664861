"""A rod with three markers in a gripper."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import pliant
from pliant.geometry.structure.clamps import GripperPoses, clamp_axes
from pliant.models import ModelSettings, Springs
from tests import scenes

MOUNT = Rotation.from_rotvec([0.4, 0.2, -0.9])


def recorded(seed, driven=(0, 1)):
    """A rod of 1 m that is curved at rest, in a turning gripper. With one driven node, it swivels there."""
    angles = np.linspace(0, 0.9, 13)
    shape = {"points": np.column_stack([np.sin(angles), 0 * angles, np.cos(angles) - 1]) / 0.9}
    script = scenes.at_rest(shape | {"edges": scenes.chain(13)}, 3.0, driven=list(driven))
    turns = Rotation.from_rotvec(scenes.wave(script.time, seed, 0.1) * [0, 1, 1])
    points = (shape["points"] @ turns.as_matrix().mT).astype(np.float32)
    model = scenes.springs(script, rests_as_seen=True, bend=2.0, stretch=5000.0, drag=1.0)
    points = scenes.simulate(model, script.with_points(points)).points
    return in_gripper(script.time, points[:, ::6], turns, f"rod{seed}")


def in_gripper(time, points, turns, name):
    return pliant.Episode(
        time=time,
        points=points,
        edges=scenes.chain(3),
        gripper_position=points[:, :1],
        gripper_rotation=(turns * MOUNT).as_quat(scalar_first=True)[:, None],
        name=name,
    )


def cantilever():
    """A rod of 1 m in a turning gripper, with the slope of a beam under a uniform load that varies."""
    time, along = np.arange(300) / 100, np.linspace(0, 1, 200, endpoint=False)[:, None] + 1 / 400
    load = [0, 0.9, 0] + scenes.wave(time, 1, 0.25) * [0, 1, 1]
    slopes = Rotation.from_rotvec(((1 - (1 - along) ** 3) * load[:, None]).reshape(-1, 3))
    curves = np.pad(slopes.apply([1 / 200, 0, 0]).reshape(300, 200, 3).cumsum(1), ((0, 0), (1, 0), (0, 0)))
    turns = Rotation.from_rotvec(scenes.wave(time, 2, 0.3))
    return in_gripper(time, curves[:, ::100] @ turns.as_matrix().mT, turns, "cantilever")


def test_the_direction_in_the_gripper_is_found():
    episodes = [cantilever()]
    structure = Springs.create(episodes, ModelSettings()).structure
    assert structure.clamps[:, :2].tolist() == [[0, 0]]
    assert structure.clamp_mounts[0, 1] @ MOUNT.inv().apply([1, 0, 0]) > np.cos(0.3)
    assert structure.node_share.sum() == pytest.approx(1, rel=0.01)

    episode = episodes[0]
    closed = np.array([[True], [False], [True]])
    grippers = GripperPoses.of(episode.gripper_position[:3], episode.gripper_rotation[:3], closed)
    markers = episode.points[:3] + np.array([0, 0, 0.2])[:, None, None]
    assert np.isfinite(clamp_axes(structure, markers, grippers)[:, 0, 0]).tolist() == [True, False, False]


def test_a_rod_that_swivels_has_no_clamp():
    swivelling = [recorded(seed, driven=(0,)) for seed in range(2)]
    assert not len(Springs.create(swivelling, ModelSettings()).structure.clamps)


def test_a_fit_predicts_the_tip_from_a_start_in_motion():
    """The rod is curved at rest, which the penalty on roughness must not straighten."""
    episodes = [recorded(seed) for seed in range(4)]
    twin, new = pliant.fit(episodes[:3], model="springs", steps=60), episodes[3].frames(100, 300)
    errors = np.linalg.norm(twin.predict(new).points[:, 2] - new.points[:, 2], axis=1)
    still = np.linalg.norm(new.points[1, 2] - new.points[:, 2], axis=1)
    assert errors.mean() < 0.15 * still.mean()

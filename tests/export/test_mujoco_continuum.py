"""A `continuum` twin in MuJoCo."""

import mujoco
import numpy as np
import pytest
import torch

import pliant
from pliant.export import write_mujoco
from tests.soft_arms import BASE, LENGTH, hanging_arm, recording

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")


def motion(episode):
    return np.linalg.norm(episode.points - episode.points[0], axis=-1).mean()


def test_the_file_alone_follows_the_commands_as_the_twin_does(tmp_path):
    arm = hanging_arm()
    episode = recording(arm, 0, 1.5)
    write_mujoco(tmp_path / "a.xml", pliant.Twin(arm), episode)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "a.xml"))
    data, markers = mujoco.MjData(model), []
    mujoco.mj_resetDataKeyframe(model, data, model.key("start").id)
    for before, after in zip(episode.controls[1:], episode.controls[2:], strict=False):
        data.ctrl[:] = (before + after) / 2
        mujoco.mj_step(model, data, 10)
        markers.append([data.site(f"marker{index}").xpos.copy() for index in range(3)])
    assert np.linalg.norm(markers - episode.points[2:], axis=-1).mean() < 0.05 * motion(episode)
    assert [model.actuator(index).name for index in range(model.nu)] == arm.control_names
    assert model.body_mass.sum() == pytest.approx(0.2, rel=1e-3)


@pytest.mark.parametrize("gap", [0.01, 0.025])
def test_an_arm_slides_on_the_table_as_in_the_twin(tmp_path, gap):
    arm = hanging_arm(axes=np.array([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]]))
    arm.slip.data[0] = -20
    episode = recording(arm, 0, 1.0, ground=BASE[2] - gap)
    assert write_mujoco(tmp_path / "a.xml", pliant.Twin(arm), episode).drift < 0.25 * motion(episode)


@pytest.mark.parametrize("part", ["growth", "creep", "friction", "hysteresis", "rest", "neutral", "load"])
def test_each_part_of_the_model_is_kept(tmp_path, part):
    arm, keys = hanging_arm(), {}
    plain = recording(arm, 1, 0.8)
    with torch.no_grad():
        arm.slip[0] = -20
        if part == "load":
            keys = {"load_mass": [0.1], "load_position": [BASE - [0, 0, LENGTH]]}
        elif part == "hysteresis":
            arm.actuators.coordinates[part] += 3
        elif part == "neutral":
            arm.actuators.neutral += 0.3
        else:
            getattr(arm.actuation, part).add_(0.6)
    episode = recording(arm, 1, 0.8, **keys)
    effect = np.linalg.norm(episode.points - plain.points, axis=-1).mean()
    assert write_mujoco(tmp_path / "a.xml", pliant.Twin(arm), episode).drift < 0.2 * effect


def test_a_replay_starts_with_the_commands_that_are_under_way(tmp_path):
    arm = hanging_arm()
    episode = recording(arm, 2, 1.2)
    report = write_mujoco(tmp_path / "a.xml", pliant.Twin(arm), episode, observe=40)
    assert report.drift < 0.1 * motion(episode)


def test_the_test_motion_works_the_controls(tmp_path):
    report = write_mujoco(tmp_path / "a.xml", pliant.Twin(hanging_arm()), mass=2.0)
    assert report.drift < 0.05 * motion(report.replays[0]) and motion(report.replays[0]) > 0.01
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "a.xml")).body_mass.sum() == pytest.approx(2, rel=1e-3)

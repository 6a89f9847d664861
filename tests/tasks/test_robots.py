"""A robot's description, its kinematics and its servo."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
import trimesh
from PIL import Image

import pliant
from pliant.robot.arm import DEFAULT_ARM
from pliant.robot.capsules import gaps_between_capsules, gaps_to_capsules
from pliant.robot.grippers import _is_closed
from pliant.robot.rig import Rig
from pliant.tasks import Arm, fit_lag

REAL = Path(__file__).resolve().parents[3] / "shared" / "data" / "originals" / "robots"
FOREARM = '<cylinder radius="0.03" length="0.2"/>'
# Two joints in one body, an anchor, a `ref`, a site for the tool, a prop, and fingers that a tendon drives.
MJCF = """<mujoco>
<compiler angle="radian"/><option integrator="implicitfast"/>
<default><default class="finger">
  <joint type="slide" range="0 0.03" damping="5"/><geom type="box" size="0.01 0.004 0.03"/>
</default></default>
<worldbody><geom type="plane" size="1 1 1"/>
  <body name="prop" pos="1 0 0"><freejoint/><geom size="0.02"/></body>
  <body name="column" pos="0 0 0.3"><geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.02"/>
    <joint name="pan" axis="0 0 1" ref="0.3"/><joint name="lift" type="slide" range="-0.2 0.2"/>
    <body name="palm" pos="0.3 0 0" euler="3.14159 0 0"><geom type="box" size="0.02 0.05 0.01"/>
      <joint name="wrist" pos="0.02 0 0" axis="0 1 0" range="-2 2"/><site name="tcp" pos="0 0 0.07"/>
      <body name="left" pos="0 0.004 0.04" childclass="finger"><joint name="a" axis="0 1 0"/><geom/></body>
      <body name="right" pos="0 -0.004 0.04" childclass="finger"><joint name="b" axis="0 -1 0"/><geom/></body>
</body></body></worldbody>
<tendon><fixed name="both"><joint joint="a" coef="0.5"/><joint joint="b" coef="0.5"/></fixed></tendon>
<equality><joint joint1="a" joint2="b"/></equality>
<actuator><position tendon="both" kp="200" ctrlrange="0 0.03"/></actuator></mujoco>"""


@pytest.fixture(scope="module")
def rig():
    return Rig([Arm()])


def with_mesh(folder, name, path=None, scale=1.0):
    """The default arm, whose forearm is the mesh that the URDF calls `name`."""
    if path:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        trimesh.creation.box(scale * np.array([0.05, 0.05, 0.2])).export(folder / path)
    (urdf := folder / "arm_description" / "urdf" / "arm.urdf").parent.mkdir(parents=True, exist_ok=True)
    urdf.write_text(DEFAULT_ARM.read_text().replace(FOREARM, f'<mesh filename="{name}"/>'))
    return urdf


def forearm_size(arm):
    (mesh,) = (each for each in arm.meshes.collision if each.link == "forearm")
    return np.ptp(mesh.vertices, axis=0)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("../meshes/Forearm.STL", "arm_description/meshes/forearm.stl"),
        ("package://arm_description/meshes/forearm.obj", "arm_description/meshes/forearm.obj"),
        ("package://other/forearm.dae", "other/forearm.dae"),
        ("package://renamed/meshes/forearm.stl", "arm_description/meshes/forearm.stl"),
    ],
)
def test_meshes_are_found(tmp_path, name, path):
    np.testing.assert_allclose(
        forearm_size(Arm(with_mesh(tmp_path, name, path))), [0.05, 0.05, 0.2], atol=1e-6
    )


def test_millimetres_are_scaled_and_a_missing_mesh_is_named(tmp_path):
    with pytest.warns(pliant.RepairWarning, match="millimetres"):
        arm = Arm(with_mesh(tmp_path, "forearm.stl", "arm_description/urdf/forearm.stl", 1000))
    np.testing.assert_allclose(forearm_size(arm), [0.05, 0.05, 0.2], atol=1e-6)
    with pytest.raises(
        pliant.InputError, match=r"'forearm'.*'package://gone/a\.stl' is missing.*ROS_PACKAGE_PATH"
    ):
        Arm(with_mesh(tmp_path, "package://gone/a.stl"))


def test_an_mjcf_moves_as_mujoco_moves_it(tmp_path):
    (path := tmp_path / "arm.mjcf").write_text(MJCF)
    rig, model = Rig([Arm(path)]), mujoco.MjModel.from_xml_string(MJCF)
    assert rig.tree.joints == ["pan", "lift", "wrist", "a"] and "prop" not in rig.tree.links
    data, joints = mujoco.MjData(model), np.array([1.0, 0.1, -0.7, 0.02])
    data.qpos[7:] = *joints, 0.02
    mujoco.mj_kinematics(model, data)
    poses = rig.tree.poses(joints)
    np.testing.assert_allclose(rig.tool_poses(poses)[0, :3, 3], data.site("tcp").xpos, atol=1e-9)
    np.testing.assert_allclose(
        poses[rig.tree.links.index("right"), :3, 3], data.body("right").xpos, atol=1e-4
    )
    assert rig.openings(joints)[0] == pytest.approx(0.04, abs=1e-3)


def test_the_jacobian_is_the_derivative_of_the_poses(rig):
    tree, joints = rig.tree, np.random.default_rng(0).uniform(0, 0.04, (1, 7)) + 0.5
    link = tree.links.index("right_finger")
    poses = tree.poses(joints)
    changes = (tree.poses(joints + 1e-7 * np.eye(7))[:, link, :3, 3] - poses[0, link, :3, 3]) / 1e-7
    np.testing.assert_allclose(tree.jacobian(poses, link, poses[:, link, :3, 3])[0, :3], changes.T, atol=1e-5)


def test_inverse_kinematics_reaches_a_pose_and_keeps_to_the_limits(rig):
    truth = np.array([[0.4, 0.5, 1.4, 0.3, 1.0, -0.5, 0.02]])
    target = rig.tool_poses(rig.tree.poses(truth))
    found = rig.inverse_kinematics(target, truth + 0.3 * (np.arange(7) < 6), 30)
    np.testing.assert_allclose(rig.tool_poses(rig.tree.poses(found)), target, atol=2e-3)
    target[..., 0, 3] = 5
    found = rig.inverse_kinematics(target, truth, 50)
    assert (found >= rig.tree.lower).all() and (found <= rig.tree.upper).all() and found[0, 2] < 0.5


def test_the_pads_are_where_the_fingers_are(rig):
    (hand,) = rig.hands
    assert hand.openings[[0, -1]] == pytest.approx([0, 0.09], abs=1e-3)
    np.testing.assert_allclose(np.sort(hand.tips_at(0.05)[:, 1]), [-0.029, 0.029], atol=1e-3)
    assert hand.half_width == pytest.approx(0.01, abs=1e-3)


@pytest.mark.skipif(not REAL.is_dir(), reason="the real robots are not beside the checkout")
@pytest.mark.parametrize(
    ("path", "stroke", "moving"),
    [("xarm7_with_gripper.urdf", 0.086, 2), ("so101/so101_new_calib.urdf", 0.1, 1)],
)
def test_real_grippers_have_their_strokes(path, stroke, moving):
    (hand,) = Rig([Arm(REAL / path)]).hands
    assert hand.openings[-1] == pytest.approx(stroke, abs=0.015)
    assert (np.abs(hand.tips_at(0.05) - hand.tips_at(0.0))[:, 1] > 0.01).sum() == moving


@pytest.mark.parametrize("held", [0.008, 0.0])
def test_fingers_that_wait_half_shut_are_not_yet_closed(held):
    opening = np.interp(
        np.arange(150), [0, 20, 50, 60, 120, 128, 150], [0.087, 0.039, 0.039, held, held, 0.03, 0.03]
    )
    closed = np.flatnonzero(_is_closed(opening, 0.087))
    assert 52 < closed[0] <= 60 and 120 <= closed[-1] < 127 and len(closed) == np.ptp(closed) + 1


def test_the_gap_between_capsules_is_the_least_over_their_points():
    first, second = np.random.default_rng(0).random((2, 50, 7))
    second[0, :6], second[1, 3:6] = first[0, :6] + 0.1, second[1, :3]
    points = np.linspace(second[:, :3], second[:, 3:6], 500, axis=1)
    sampled = gaps_to_capsules(points, first[:, None]).min((1, 2)) - second[:, 6]
    np.testing.assert_allclose(gaps_between_capsules(first, second), sampled, atol=1e-3)


def test_the_lag_is_recovered_from_a_log():
    fine, joint, path = np.arange(6000) / 1000, np.zeros(2), []
    commands = np.sin(np.outer(np.arange(120) / 20, [2, 5]))
    for step in range(len(fine)):
        path.append(joint)
        joint = joint + (commands[max(step - 70, 0) // 50] - joint) / 120
    lag = fit_lag(fine[::50], commands, np.array(path[::50]) + np.array([0, 0.02]))
    assert lag == pytest.approx((0.07, 0.12), abs=0.008)
    with pytest.raises(pliant.InputError, match="No joint moves"):
        fit_lag(fine[::50], 0 * commands, commands)


def test_render_draws_the_robot_on_the_gripper(tmp_path):
    twin = pliant.new("rope", 0.3, mass=0.02, nodes=8)
    points = np.linspace([0.3, 0, 0.004], [0.6, 0, 0.004], 8)
    tool = {"gripper_position": [[[0.45, 0.1, 0.1]]] * 4, "gripper_closed": [[False]] * 4}
    episode = pliant.Episode(time=np.arange(4) / 30, points=[points] * 4, ground=0.0, **tool)
    pose = np.array([[1.0, 0, 0, 0.45], [0, 0, 1, -1], [0, -1, 0, 0.1], [0, 0, 0, 1]])
    camera = pliant.Camera(
        name="side", size=(100, 100), K=[[200, 0, 50], [0, 200, 50], [0, 0, 1]], world_from_camera=pose
    )
    pliant.render(twin, tmp_path, episode, cameras=[camera], robot=DEFAULT_ARM)
    rows = np.flatnonzero(np.asarray(Image.open(tmp_path / "side.png"))[:60, 35:65].any((1, 2)))
    assert rows.min() == 0 and rows.max() == pytest.approx(50, abs=2)


def test_the_render_command_places_the_base(run, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(pliant, "render", lambda *_, robot, **__: drawn.extend(robot))
    pliant.new("rope", 0.3, mass=0.02, nodes=8).save(twin := tmp_path / "rope.twin")
    options = "render", str(twin), "-o", str(tmp_path / "out"), "--base", "0.1,0.2,0,0"
    assert "--robot" in run(*options)[2]
    assert run(*options, "--robot", str(DEFAULT_ARM))[0] == 0
    assert drawn[0].world_from_base[:3, 3].tolist() == [0.1, 0.2, 0]

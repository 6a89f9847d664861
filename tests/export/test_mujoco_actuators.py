"""The bones, joints and controls of a `softbody` twin in MuJoCo."""

import mujoco
import numpy as np
import pytest
import torch

import pliant
from pliant.export import write_mujoco
from pliant.export.mujoco.struts import chamber_struts, lengthening, volume_gradient
from pliant.models import ModelSettings, SoftBody
from pliant.softbody import Box, Scene, Simulator
from tests.solvers.projective.scenes import beam, finger, limb, tendon_arm

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")

WEIGHTLESS = {"gravity": (0, 0, 0)}
OVER_THE_ELBOW = [(0, 0.01, 0.015), (0.05, 0.01, 0.035), (0.1, 0.01, 0.015)]


def commanded(scene, height, lowest=-1.0, seconds=0.5):
    """A twin with markers, and an episode whose commands go to `height`, and then to `lowest` of it."""
    rest = scene.assemble().rest
    scene.marker(rest[np.argsort(rest @ [1, 0.01, 0.001])[[len(rest) // 2, -6, -3, -1]]])
    assembly, time = scene.assemble(), np.arange(round(50 * seconds)) / 50
    wave = np.sin(2 * np.pi * (time - time[1]).clip(0) / seconds)
    controls = np.outer((wave * abs(wave)).clip(lowest), np.broadcast_to(height, len(assembly.strengths)))
    points = np.full((len(time), *assembly.markers.shape), np.nan)
    points[:2] = assembly.markers
    episode = pliant.Episode(time=time, points=points, controls=controls)
    return pliant.Twin(SoftBody.create([episode], ModelSettings(scene=assembly)).eval()), episode


def exported(folder, twin, episode):
    """The report, the compiled model, and the drift as a share of the markers' motion."""
    report = write_mujoco(folder / "a.xml", twin, episode)
    motion = np.linalg.norm(twin.predict(episode).points[2:] - episode.points[0], axis=-1).mean()
    assert motion > 5e-5
    return report, mujoco.MjModel.from_xml_path(str(folder / "a.xml")), report.drift / motion


def with_tendon(scene, name, strength):
    scene.tendon(name, path=OVER_THE_ELBOW, strength=strength)
    return scene


def muscled():
    scene = beam(material={"damping": 0.02}, **WEIGHTLESS)
    scene.muscle("biceps", path=[(0, 0.015, 0.026), (0.09, 0.01, 0.024)], radius=0.008, strength=3e4)
    return scene


def pumped():
    scene = Scene(**WEIGHTLESS)
    scene.solid("finger", Box((0, 0, 0), (0.08, 0.024, 0.03)), size=0.012, damping=0.02, poisson=0.3)
    scene.pin(Box((0, -1, -1), (0, 1, 1)))
    scene.chamber("syringe", Box((0.008, 0.005, 0.013), (0.072, 0.019, 0.025)), by="volume")
    return scene


# Each scene, the height of its commands, their lowest share of that, and the drift that is allowed.
CASES = {
    "revolute": (lambda: limb("fixed", **WEIGHTLESS), 0.3, -1, 0.2),
    "free": (lambda: limb(**WEIGHTLESS), 0.5, -1, 0.2),
    "prismatic": (lambda: limb("fixed", "prismatic", **WEIGHTLESS), 0.5, -1, 0.2),
    "ball": (lambda: limb("fixed", "ball", **WEIGHTLESS), 0.3, -1, 0.2),
    "torque and tendon": (lambda: with_tendon(limb("fixed", **WEIGHTLESS), "elbow", 0.03), 0.3, -1, 0.2),
    "ball and tendon": (
        lambda: with_tendon(limb("fixed", "ball", **WEIGHTLESS), "elbow", 0.03),
        0.3,
        -1,
        0.35,
    ),
    "tension": (lambda: tendon_arm("tension", 1, **WEIGHTLESS), 1, -1, 0.15),
    "length": (lambda: tendon_arm("length", 0.005, tendon={"slack": 0.002}, **WEIGHTLESS), 1, -1, 0.22),
    "muscle": (muscled, 0.2, -1, 0.2),
    "pressure with rings": (lambda: finger(1e5, **WEIGHTLESS), 1e4, 0, 0.25),
}


@pytest.mark.parametrize("case", CASES)
def test_each_actuator_moves_mujoco_as_it_moves_the_twin(tmp_path, case):
    build, height, lowest, allowed = CASES[case]
    _, model, drift = exported(tmp_path, *commanded(build(), height, lowest))
    assert model.nu == 1 and drift < allowed


@pytest.mark.parametrize(
    ("joint", "limits", "kind", "reach"),
    [
        ("revolute", (-0.1, 0.2), "HINGE", 0.2),
        ("prismatic", (-0.01, 0.001), "SLIDE", 0.001),
        ("ball", 0.1, "BALL", 0.1),
    ],
)
def test_a_bone_has_its_mass_and_stops_at_its_limit(tmp_path, joint, limits, kind, reach):
    scene = limb("fixed", joint, limits, **WEIGHTLESS)
    _, model, _ = exported(tmp_path, *commanded(scene, 1.0, seconds=0.1))
    assert model.joint("bone_lower").type == getattr(mujoco.mjtJoint, f"mjJNT_{kind}")
    masses, links = Simulator(scene).masses.numpy(), scene.assemble().links
    assert model.body("bone_lower").mass == pytest.approx(masses[links == 2].sum())
    assert model.body_mass.sum() == pytest.approx(masses.sum())
    data = mujoco.MjData(model)
    data.ctrl[:] = 1.5
    mujoco.mj_step(model, data, 200)
    position = data.joint("bone_lower").qpos
    assert (2 * np.arccos(position[0]) if joint == "ball" else position[0]) == pytest.approx(reach, rel=0.03)


def test_a_chamber_takes_the_commanded_volume(tmp_path):
    scene = pumped()
    _, model, _ = exported(tmp_path, *commanded(scene, 0.2, 0, seconds=0.1))
    data, assembly = mujoco.MjData(model), scene.assemble()
    data.ctrl[:] = 0.1
    mujoco.mj_step(model, data, 50)
    nodes = assembly.rest.copy()
    for node in np.unique(assembly.walls):
        nodes[node] = data.body(f"v{node}").xpos
    before, after = (np.linalg.det(each[assembly.walls]).sum() for each in (assembly.rest, nodes))
    assert after / before - 1 == pytest.approx(0.1, rel=0.15)


def test_controls_keep_their_names_their_order_and_their_timing(tmp_path):
    name = '"><include file="x"/> é'
    scene = with_tendon(limb("fixed", **WEIGHTLESS), name, 1.0)
    scene.bone("world <", Box((0, 0, 0.04), (0.02, 0.02, 0.04)), joint="fixed")
    scene.actuator(name, delay=0.1, lag=0.05, dead_band=1e-3)
    report, model, drift = exported(tmp_path, *commanded(scene, [0, 0.5]))
    assert [model.actuator(index).name for index in range(model.nu)] == ["elbow", name]
    assert model.body("bone_world_<").mass > 0 and drift < 0.25
    assert "the actuators' dead band" in report.lost and not any("hysteresis" in each for each in report.lost)
    data, tensions = mujoco.MjData(model), []
    data.ctrl[1] = 0.5
    for _ in range(3):
        mujoco.mj_step(model, data, 25)
        tensions.append(-data.actuator_force[1])
    assert tensions == pytest.approx([0, 0, 0.5 * (1 - np.exp(-1))], abs=0.02)


def test_the_fitted_values_are_exported(tmp_path):
    twin, episode = commanded(tendon_arm("tension", 0.3, **WEIGHTLESS), 1)
    with torch.no_grad():
        twin.model.constants.log["strengths"] += 1
        twin.model.constants.log["youngs"] -= 0.3
    assert exported(tmp_path, twin, episode)[2] < 0.15


def test_a_replay_can_start_in_motion(tmp_path):
    scene = with_tendon(limb(**WEIGHTLESS), "wire", 1.0)
    scene.actuator("elbow", delay=0.06, lag=0.03)
    twin, episode = commanded(scene, [0.5, 0.2])
    episode = twin.predict(episode)
    report = write_mujoco(tmp_path / "a.xml", twin, episode, observe=10)
    points = twin.predict(episode, observe=10).points
    assert report.drift < 0.25 * np.linalg.norm(points[10:] - points[9], axis=-1).mean()


def test_struts_push_on_a_chamber_as_a_pressure_does():
    assembly = finger().assemble()
    pairs, weights = chamber_struts(assembly.rest, assembly.walls)
    forces = weights @ lengthening(assembly.rest, pairs)
    assert weights.min() > 0
    assert forces == pytest.approx(volume_gradient(assembly.rest, assembly.walls).ravel(), abs=1e-9)

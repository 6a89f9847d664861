"""Every kind of gradient against central differences."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from pliant import PliantWarning
from pliant.softbody import Box, Mesh, Scene, Simulator, Sphere
from tests.solvers.projective.scenes import ball_on_cloth, beam, cube, finger, limb, tendon_arm

EXACT = {"tolerance": 1e-9, "iterations": 3000}
STEPS = 4


def check(scene, names, *, velocity=(0, 0, 0), control=0.5, jitter=0.02, turn=(0, 0, 0), within=1e-3):
    assembly, rng = scene.assemble(), np.random.default_rng(0)
    plain, shape = Simulator(assembly), assembly.rest.shape
    material = vars(plain.material) | vars(plain.actuator_values)
    values = {name: each.clone() for name, each in material.items()} | {
        "added_mass": torch.full(shape[:1], 1e-4, dtype=torch.float64),
        "positions": torch.tensor(Rotation.from_rotvec(turn).apply(assembly.rest)),
        "velocities": torch.tensor(velocity + jitter * rng.normal(size=shape)),
        "controls": torch.tensor(control)
        .double()
        .reshape(-1, 1)
        .repeat(1, len(assembly.strengths))
        .expand(STEPS, -1)
        .clone(),
        "pins": torch.tensor(assembly.rest[assembly.pinned]).repeat(STEPS, 1, 1),
        "obstacles": torch.tensor(assembly.obstacle_poses[:, 3]).repeat(STEPS, 1, 1),
        "forces": torch.zeros(STEPS, *shape, dtype=torch.float64),
    }
    scales = {
        "positions": 0.01,
        "pins": 0.01,
        "obstacles": 0.01,
        "forces": 0.1,
        "velocities": 1,
        "controls": 1,
        "routes": 0.01,
        "slack": 0.01,
        "chamber_shifts": 0.01,
    }
    probe = torch.tensor(rng.normal(size=(STEPS, *shape)))

    def loss(given):
        simulator = Simulator(assembly, **{name: given[name] for name in (*material, "added_mass")})
        state = simulator.start(given["positions"], given["velocities"])
        moving = {name: given[name] for name in ("pins", "obstacles", "forces")}
        return (simulator.rollout(given["controls"], state, **moving).positions * probe).sum()

    leaves = [values[name].requires_grad_() for name in names.split()]
    for name, gradient in zip(names.split(), torch.autograd.grad(loss(values), leaves), strict=True):
        nudge = (
            1e-4 * torch.tensor(rng.uniform(-0.5, 1, gradient.shape)) * scales.get(name, 10 * values[name])
        )
        with torch.no_grad():
            up, down = (loss(values | {name: values[name] + sign * nudge}) for sign in (1, -1))
            assert abs(up - down) > 1e-13, name
            assert float((gradient * nudge).sum()) == pytest.approx(float(up - down) / 2, rel=within, abs=0)


@pytest.mark.parametrize("integrator", ["euler", "bdf2", "alpha"])
def test_flesh(integrator):
    scene = beam(0.03, {"youngs": 2e4}, integrator=integrator, **EXACT)
    check(scene, "youngs poisson density damping positions velocities pins forces added_mass")


def test_a_stiffening_material():
    check(beam(0.03, {"youngs": 2e3, "stiffening": 30}, **EXACT), "stiffening youngs velocities", jitter=0.3)


@pytest.mark.parametrize(
    ("by", "strength", "more"), [("tension", 1.0, ""), ("length", 0.004, " tendon_stiffness slack")]
)
def test_tendons(by, strength, more):
    check(tendon_arm(by, strength, **EXACT), "routes controls strengths youngs positions" + more)


def test_a_tendon_on_a_body_in_contact():
    check(
        tendon_arm("length", 0.004, ground=0.0, **EXACT),
        "routes controls slack friction",
        control=-0.5,
        within=0.02,
    )


def test_a_reinforced_chamber_and_its_place():
    check(
        finger(reinforcement=3e3, **EXACT),
        "chamber_shifts reinforcement controls youngs",
        control=5e3,
        jitter=0,
    )


def test_actuator_dynamics():
    scene = tendon_arm("tension", 1.0, **EXACT)
    scene.actuator("motor", delay=0.004, lag=0.01, dead_band=0.1, hysteresis=0.05)
    check(scene, "delay lag dead_band hysteresis controls", control=[0.9, 0.8, -0.3, 0.4])


def test_the_rest_pose_where_singular_values_coincide():
    check(beam(0.03, gravity=(0, 0, 0), **EXACT), "positions velocities pins forces", jitter=0)


def test_cloth_flat_and_curved():
    flat = Mesh.sheet((0, 0, 0), (0.1, 0, 0), (0, 0.1, 0), 0.03)
    curved = Mesh(flat.nodes + np.outer(3 * flat.nodes[:, 1] ** 2, [0, 0, 1]), flat.cells)
    for mesh in (flat, curved):
        scene = Scene(**EXACT)
        scene.cloth("sheet", mesh, youngs=1e5, thickness=0.004)
        scene.pin(Box((0, -1, -1), (0, 1, 1)))
        check(scene, "youngs poisson density damping positions velocities pins")


@pytest.mark.parametrize(
    ("root", "joint"), [("free", "revolute"), ("fixed", "prismatic"), ("fixed", "ball"), ("free", "ball")]
)
def test_bones(root, joint):
    check(
        limb(root, joint, **EXACT),
        "controls youngs density velocities forces" + " positions" * (joint != "ball"),
        jitter=0.2,
    )


@pytest.mark.parametrize(("joint", "limits"), [("revolute", (-0.02, 0.02)), ("ball", 0.02)])
def test_a_joint_at_its_limit(joint, limits):
    check(limb("free", joint, limits, **EXACT), "youngs velocities density", control=1.0)


def test_muscles_chambers_and_water():
    scene = beam(0.015, {"youngs": 3e4}, water=1000, **EXACT)
    scene.muscle("top", path=[(0, 0.015, 0.03), (0.09, 0.015, 0.03)], radius=0.012, strength=2e4)
    scene.chamber("bag", Box((0.015, 0, 0), (0.03, 0.03, 0.015)), by="volume", hollow=False, strength=0.3)
    scene.chamber("air", Box((0.06, 0, 0), (0.075, 0.03, 0.015)), hollow=False, strength=3e3)
    check(scene, "controls youngs poisson velocities positions", velocity=(0, 0.5, 0))


def test_sliding_and_sticking_on_the_table():
    scene = cube(ground=0.0005, friction=0.3, low=(0, 0, 0.001), **EXACT)
    check(scene, "friction youngs velocities positions", velocity=(0.5, 0.2, -0.1))
    check(scene, "youngs velocities positions", velocity=(0.01, 0, -0.1), jitter=0.002)


def test_bones_on_the_table():
    """On a corner, since how a flat bone shares its weight out is not determined."""
    scene = limb(ground=-0.0005, friction=0.3, **EXACT)
    check(scene, "friction controls velocities", velocity=(0.4, 0.2, 0), turn=(0.5, -0.4, 0))


def test_an_obstacle():
    scene = cube(friction=0.2, **EXACT)
    scene.obstacle(Sphere((0.017, 0.022, -0.0305), 0.03))
    # The moment at which a node grazes it has no gradient.
    check(scene, "obstacles friction youngs velocities positions", velocity=(0.2, 0.1, -0.1), within=3e-3)


def test_two_bodies():
    check(
        ball_on_cloth(friction=0.05, **EXACT), "friction youngs velocities positions", velocity=(0.1, 0, -0.1)
    )


def test_a_hollow_chamber():
    scene = cube(0.06, **EXACT)
    scene.chamber("air", Box((0.02,) * 3, (0.04,) * 3), strength=2e4)
    check(scene, "controls youngs poisson")


def test_a_body_that_meets_itself():
    scene = Scene(friction=0.1, **EXACT)
    clip = Box((0, 0, 0), (0.09, 0.02, 0.022)) - Box((0.01, -1, 0.01), (1, 1, 0.012))
    clip -= (
        Box((0.063, -1, 0.011), (1, 1, 1))
        | Box((0, -1, 0.011), (1, 0.004, 1))
        | Box((0, 0.017, 0.011), (1, 1, 1))
    )
    scene.solid("clip", clip, size=0.02, youngs=2e4, self_contact=True)
    scene.pin(Box((0, 0, 0), (1, 1, 0)))
    check(scene, "friction youngs velocities")


def test_the_adjoint_reports_its_convergence():
    youngs = torch.tensor(1e5, requires_grad=True)
    simulator = Simulator(beam(), youngs=youngs)
    simulator.rollout(3).positions[-1, :, 2].sum().backward()
    assert simulator.adjoints.converged.tolist() == [True] * 3
    assert youngs.grad > 0


def test_a_gradient_that_is_not_finite_is_reported():
    motion = Simulator(beam(0.03), youngs=torch.tensor(1e5, requires_grad=True)).rollout(1)
    with pytest.warns(PliantWarning, match="gradient is not finite"):
        motion.positions.backward(torch.full_like(motion.positions, torch.inf))

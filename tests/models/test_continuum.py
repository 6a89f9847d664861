"""The `continuum` model against closed forms and a known arm, and the network around it."""

import dataclasses
import warnings

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pliant
from benchmarks.common import fit_even_if_poor
from pliant import InputError
from pliant.models import Continuum, ModelSettings
from pliant.models.continuum.base_finding import control_scales, find_body
from pliant.models.continuum.resonance import ringing_frequency
from pliant.solvers.continuum import CarriedPoints, ClampedRod
from tests.soft_arms import BASE, DELAY, HANGING, LENGTH, hanging_arm, recording, wandering

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
SIDEWAYS = np.array([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]])


def error(twin, episode):
    return np.linalg.norm(twin.predict(episode).points - episode.points, axis=-1)[:, -1].mean()


def held(arm, seconds=3.0, **keys):
    time = np.arange(0, seconds, 0.01)
    points = np.tile(arm.body.markers, (len(time), 1, 1))
    return pliant.Episode(time=time, points=points, controls=np.zeros((len(time), 2)), **keys)


def coupled(episode):
    """As of a robot whose first motor also acts when the second pulls, which no pattern of strain can say."""
    late = np.vstack([np.zeros((7, 2)), episode.controls[:-7]])
    shifts = 0.05 * late.prod(1)[:, None, None] * np.array([0.2, 0.5, 1])[:, None] * [1, 0, 0]
    return dataclasses.replace(episode, points=episode.points + shifts)


@pytest.fixture(scope="module")
def takes():
    return [recording(hanging_arm(), seed, noise=1e-4) for seed in range(7)]


@pytest.fixture(scope="module")
def fitted(takes):
    return pliant.fit(map(coupled, takes[1:]), steps=330)


@pytest.mark.parametrize("floor", [-np.inf, -0.2])
def test_the_solver_has_exact_gradients(floor):
    torch.manual_seed(0)
    points = CarriedPoints(np.tile(np.arange(3), (2, 1)), np.tile([0.003, 0, 0.05], (2, 3, 1)))
    gravity, floors = np.array([3.0, 0, 9]), np.tile([-np.inf, -np.inf, floor], (2, 1))

    def rollout(recent, rest, stiffness, viscosity, masses):
        rod = ClampedRod(0.1, gravity, stiffness, viscosity, points, masses, floors)
        return rod.rollout(recent, rest, 0.02)

    inputs = [
        0.1 * torch.randn(2, 4, 3, 4),
        0.3 * torch.randn(2, 3, 3, 4),
        1 + torch.rand(3, 4),
        0.1 * torch.rand(3, 4),
        torch.rand(2, 3),
    ]
    assert torch.autograd.gradcheck(
        rollout, [each.double().requires_grad_() for each in inputs], eps=1e-4, atol=1e-3, rtol=1e-3
    )


def test_it_sags_under_its_weight_and_a_load_as_a_cantilever_does():
    arm = hanging_arm(0.2, SIDEWAYS)
    twin = pliant.Twin(arm).with_material(bending=0.5, damping=0.02)
    for load in (0.001, 0.1):
        episode = held(arm, 5, load_position=arm.body.markers[-1:], load_mass=[load])
        sag = BASE[2] - twin.predict(episode).points[-1, -1, 2]
        assert sag == pytest.approx(9.81 * LENGTH**3 / 0.5 * (0.2 / 8 + load / 3), rel=0.03)


@pytest.mark.parametrize("gap", [0.04, 0.01])
def test_it_comes_to_rest_on_a_table_in_its_way(gap):
    """The smaller gap is under the tube's radius, as for a thin arm that lies on the table."""
    arm = hanging_arm(0.2, SIDEWAYS)
    twin, episode = pliant.Twin(arm).with_material(bending=0.02, damping=0.02), held(arm)
    assert twin.predict(episode).points[-1, -1, 2] < BASE[2] - 0.15
    heights = twin.predict(dataclasses.replace(episode, ground=BASE[2] - gap)).points[..., 2]
    lowest = min(BASE[2] - gap + arm.body.radius, BASE[2])
    assert heights.min() > lowest - 0.002
    assert heights[-1, -1] == pytest.approx(lowest, abs=0.002)


@pytest.mark.parametrize(("axes", "height"), [(np.eye(3), 0.04), (HANGING, -LENGTH - 0.005)])
def test_a_table_that_an_arm_stands_on_or_hangs_close_over_changes_nothing(axes, height):
    arm = hanging_arm(axes=axes)
    np.testing.assert_allclose(recording(arm, 0, ground=BASE[2] + height).points, recording(arm, 0).points)


def test_it_rings_at_the_frequency_that_its_stiffness_was_taken_from():
    arm = hanging_arm()
    episode = held(arm)
    episode.controls[10:] = 0.3
    released = pliant.Twin(arm).with_material(damping=0.002).predict(episode)
    assert ringing_frequency([released], 2) == pytest.approx(3.0, rel=0.05)
    assert ringing_frequency([recording(arm, 0, noise=1e-3)], 0) is None


@pytest.mark.parametrize("axes", [HANGING, Rotation.from_rotvec([0.5, 0.2, 0]).as_matrix()])
def test_the_base_is_found_wherever_it_points(axes):
    body, _ = find_body([recording(hanging_arm(axes=axes), seed, noise=1e-4) for seed in range(2)])
    assert np.linalg.norm(body.base - BASE) < 0.15 * LENGTH


def test_a_control_that_stays_far_from_zero_rests_in_its_middle(takes):
    pulses = dataclasses.replace(
        takes[0], controls=np.column_stack([np.linspace(1000, 2000, 150), np.linspace(5, 60, 150)])
    )
    assert np.array(control_scales([pulses])).tolist() == [[1500, 0], [500, 60]]


def test_the_default_fit_finds_the_delay_and_its_network_the_coupling(fitted, takes):
    assert "on continuum" in fitted.model.describe()
    values = {each.key: each for each in fitted.material()}
    assert values["delay_control_0"].value + values["lag_control_0"].value == pytest.approx(
        DELAY + 0.03, abs=0.03
    )
    assert not any(-np.inf < each.low < 0 for key, each in values.items() if "control" in key)
    test, backbone = coupled(takes[0]), pliant.Twin(fitted.model.backbone)
    assert error(fitted, test) < 0.8 * error(backbone, test)
    assert error(fitted, test) < 0.1 * np.linalg.norm(test.points[:, -1] - test.points[0, -1], axis=-1).mean()


def test_a_twin_is_stored_whole_and_its_rollout_can_be_cut_anywhere(fitted, takes, tmp_path):
    fitted.save(tmp_path / "arm.twin")
    twin = pliant.load(tmp_path / "arm.twin")
    np.testing.assert_array_equal(twin.predict(takes[0]).points, fitted.predict(takes[0]).points)
    state, _, actions = twin.start(takes[0])
    first, middle = twin.model.advance(state, actions.between(0, 7))
    rest = twin.model.advance(middle, actions.between(7, 30))[0]
    whole = twin.model.advance(state, actions.between(0, 30))[0]
    assert torch.allclose(torch.cat([first, rest], 1), whole, atol=1e-6)


def test_a_fit_goes_on_from_a_twin_and_may_drop_the_network(fitted, takes):
    twin = pliant.fit(takes[:2], start=fitted, model="continuum", steps=2)
    assert twin.model.name == "continuum"
    assert twin.model.body.length == fitted.model.backbone.body.length
    with pytest.raises(InputError, match="can be: continuum, residual"):
        pliant.fit(takes[:2], start=fitted, model="springs", steps=2)


def test_a_start_in_motion_uses_the_earlier_commands(takes):
    arm = hanging_arm()
    later = recording(arm, 3).frames(60, 90)
    cut = pliant.Episode(time=later.time, points=later.points, controls=takes[3].controls[60:90])
    assert error(pliant.Twin(arm), later) < 0.6 * error(pliant.Twin(arm), cut)


def test_markers_may_be_hidden_at_the_start(takes):
    points = takes[0].points.copy()
    points[0, 2] = points[1, 1] = np.nan
    predicted = pliant.Twin(hanging_arm()).predict(dataclasses.replace(takes[0], points=points)).points
    assert np.abs(predicted - takes[0].points)[2:].max() < 0.003


def test_a_noisy_marker_beside_the_arm_stays_there_and_leaves_the_base_alone(takes):
    beside = BASE + np.array([0.06, 0, -0.2]) + 2e-4 * np.random.default_rng(0).standard_normal((150, 3))
    episodes = [dataclasses.replace(each, points=np.insert(each.points, 0, beside, 1)) for each in takes[:2]]
    model = Continuum.create(episodes, ModelSettings())
    assert model.body.length == pytest.approx(find_body(takes[:2])[0].length)
    model.actuation.patterns.data += 1
    predicted = pliant.Twin(model).predict(episodes[0]).points
    assert np.abs(predicted[:, 0] - beside).max() < 2e-3 < 0.02 < np.ptp(predicted[:, -1], axis=0).max()


def moving_only(control, **keys):
    arm, commands = hanging_arm(), 3e4 * wandering(control)[1] * (np.arange(2) == control)
    still = dataclasses.replace(
        held(arm, **keys), time=np.arange(300) / 100, controls=commands.repeat(2, 0) / 3e4
    )
    return dataclasses.replace(
        pliant.Twin(arm).predict(still), controls=commands.repeat(2, 0), name=f"only{control}"
    )


def test_with_one_take_for_each_control_all_are_learned():
    episodes = [moving_only(0), moving_only(1)]
    twin = pliant.fit(episodes, model="continuum", steps=120)
    assert max(error(twin, each) / np.ptp(each.points[:, -1], axis=0).max() for each in episodes) < 0.1


def test_a_control_that_was_idle_warns_and_a_later_fit_can_learn_it_and_the_mass():
    first, second = moving_only(0), moving_only(1, load_position=[BASE - [0, 0, LENGTH]], load_mass=[0.1])
    twin = fit_even_if_poor([first], model="continuum", steps=2)
    with pytest.warns(pliant.PliantWarning, match="its control 1 goes from .* against 0 to 0"):
        twin.predict(second)
    later = fit_even_if_poor([second], start=twin, steps=2).model
    assert later.actuators.ranges[1] > 1e3
    assert (twin.model.rod_material.mass_is, later.rod_material.mass_is) == ("assumed", "fitted")


def test_markers_that_are_not_on_one_arm_get_a_warning_and_unequal_controls_an_error(takes):
    two = np.hstack([takes[0].points, takes[1].points + np.array([0.1, 0, 0])])
    with pytest.warns(pliant.PliantWarning, match="do not move as on one arm"):
        find_body([dataclasses.replace(takes[0], points=two)])
    with warnings.catch_warnings(action="error"):
        find_body(takes[:1])
    with pytest.raises(InputError, match="take0 has 2, and take1 has 1"):
        find_body([takes[0], dataclasses.replace(takes[1], controls=takes[1].controls[:, :1])])


def test_a_robot_that_crawls_is_refused_and_a_slow_one_on_a_fixed_base_is_not():
    arm = hanging_arm()
    time = held(arm).time

    def tip_under(commands):
        episode = dataclasses.replace(held(arm), controls=commands)
        return dataclasses.replace(episode, points=pliant.Twin(arm).predict(episode).points[:, -1:])

    gait = tip_under(0.1 * np.column_stack([np.sin(14 * time), np.cos(14 * time)]))
    with pytest.raises(InputError, match="has no fixed base"):
        pliant.fit([gait.with_points(gait.points + np.outer(time, [0.08, 0, 0])[:, None])], steps=1)
    arm.actuators.initialise(np.ones(2), np.tile([DELAY, 1.0, 0, 0], (2, 1)))
    for commands in (gait.controls, np.outer(time > 0.1, [1.0, 0]), np.outer(time / 3, [1, 0])):
        assert find_body([tip_under(commands)])[0].length > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda each: {"controls": each.controls[:, :1]}, "1 `controls`, and the twin 2"),
        (lambda each: {"controls": None}, "tracked markers with `controls`"),
        (lambda each: {"points": each.points + 1}, "farther from the twin's base"),
        (lambda each: {"ground": BASE[2] - 0.9 * LENGTH}, "nearer to the table"),
        (lambda each: {"spheres": [[0, 0, 0, 0.1]]}, "obstacles"),
    ],
)
def test_what_it_cannot_predict_is_refused(takes, change, message):
    with pytest.raises(InputError, match=message):
        pliant.Twin(hanging_arm()).predict(dataclasses.replace(takes[0], **change(takes[0])))

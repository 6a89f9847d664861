"""The grasp of `springs`: what it takes, what it misses, when it slips, and what it still pushes."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pliant
from pliant.models.batch import joined
from tests.scenes import G, at_rest, chain, cloth, rope, simulate, springs, start_and_actions


def lifting(shape, start, seconds=1.0, closed=slice(5, None), **keys):
    """A gripper that closes at `start` above the object on a table, and rises by 0.1 m."""
    episode = at_rest(shape, seconds, rate=50, ground=0.0, **keys)
    rise = 0.1 * np.sin(np.pi / 2 * np.clip((episode.time - 0.15) / 0.6, 0, 1)) ** 2
    switch = np.zeros((episode.frame_count, 1), bool)
    switch[closed] = True
    path = np.asarray(start) + np.outer(rise, [0, 0, 1])
    return dataclasses.replace(episode, gripper_position=path[:, None], gripper_closed=switch)


def pinching(episode, radius=0.02, **constants):
    model = springs(episode, **{"clearance": 1e-9, "stretch": 500.0, "drag": 3.0} | constants)
    model.grippers.loosen()
    model.grippers.log_radii.data.fill_(np.log(radius / model.constants.spacing))
    model.contact.pushes_open.fill_(False)
    return model


@pytest.mark.parametrize(("height", "lifts"), [(0.0, True), (0.012, True), (0.021, False), (0.05, False)])
def test_it_takes_only_what_is_within_the_region(height, lifts):
    episode = lifting(cloth(6, 6, 0.04), [0.04, 0.08, height])
    highest = simulate(pinching(episode, bend=1e-4), episode).points[-1, :, 2].max()
    assert highest > 0.085 if lifts else highest < 1e-4


@pytest.mark.parametrize("share", [0.2, 0.5, 0.7])
def test_it_holds_a_rope_between_two_nodes(share):
    episode = lifting(rope(5, 0.4), [0.1 + 0.1 * share, 0, 0], seconds=1.5)
    first, second = simulate(pinching(episode, radius=0.025, bend=1e-3), episode).points[-1, 1:3]
    np.testing.assert_allclose(first + share * (second - first), episode.gripper_position[-1, 0], atol=2e-3)


def test_the_motion_is_continuous_in_the_place_of_the_grasp():
    """The same move from 11 places, one mesh spacing in all, and in one batch."""
    episode = lifting(cloth(6, 6, 0.04), [0.04, 0.08, 0], seconds=0.8)
    model = pinching(episode, bend=1e-3)
    state, actions = (each.select([0] * 11) for each in start_and_actions(model, episode, 39))
    shifts = torch.linspace(0, 0.04, 11)[:, None, None, None] * torch.tensor([1.0, 0, 0])
    with torch.no_grad():
        last = model.advance(
            state, dataclasses.replace(actions, gripper_position=actions.gripper_position + shifts)
        )[0][:, -1]
    changes = last.diff(dim=0).norm(dim=-1).mean(-1)
    assert 0 < changes.max() < 2.5 * changes.median()


@pytest.mark.parametrize(("weights", "slips"), [(1.3, False), (0.8, True)])
def test_a_hanging_rope_slips_if_it_outweighs_the_slip_force(weights, slips):
    hanging = {"points": np.linspace([0, 0, 0], [0, 0, -0.6], 13), "edges": chain(13)}
    episode = at_rest(hanging, seconds=0.3, gripper_position=np.tile([0, 0, -0.3], (32, 1, 1)))
    model = pinching(episode, radius=0.04, drag=1e-9, stretch=3000.0, stretch_viscosity=5.0)
    model.grippers.log_slip_force.data.fill_(np.log(weights * G))
    height = simulate(model, episode).points[:, :, 2].mean(1)
    # Coulomb friction at the slip force, of which a firm grasp has 98%.
    acceleration = (height[-1] - 2 * height[-9] + height[-17]) / 0.08**2
    assert acceleration == pytest.approx((0.98 * weights - 1) * G if slips else 0, abs=0.25)
    assert (height[0] - height[-1] > 0.05) == slips


def test_a_rope_that_slips_out_is_lost():
    episode = lifting(rope(9, 0.4), [0.4, 0, 0], seconds=1.6, driven=[0])
    away = np.outer(np.clip(episode.time - 0.8, 0, 1), [0.3, 0, 0])
    episode = dataclasses.replace(episode, gripper_position=episode.gripper_position + away[:, None])
    heights = simulate(pinching(episode, bend=1e-4, stretch=5000.0), episode).points[:, -1, 2]
    assert heights.max() > 0.04 and heights[-1] < 1e-3


def test_a_gripper_that_holds_one_end_pushes_the_other():
    angle = np.linspace(0, np.pi, 15)
    arch = {"points": 0.1 * np.column_stack([np.cos(angle), np.sin(angle), 0 * angle]), "edges": chain(15)}
    episode = at_rest(
        arch, seconds=1.2, rate=50, ground=0.0, gripper_radius=[0.015], gripper_position=np.zeros((62, 1, 3))
    )
    path = np.add([0.1, 0, 0], np.outer(np.clip(episode.time - 0.1, 0, 1), [-0.26, 0.04, 0]))
    episode = dataclasses.replace(episode, gripper_position=path[:, None])
    model = pinching(episode, bend=1e-5, skin=1e-3)
    model.stats = dataclasses.replace(model.stats, self_contact=False)
    last = simulate(model, episode).points[-1]
    assert np.linalg.norm(last[0] - path[-1]) < 0.01
    # That end lay at x = -0.1.
    assert last[10:, 0].min() < -0.13


def test_rollouts_that_grasp_at_different_times_share_a_batch():
    episodes = [lifting(cloth(), [0.08, 0, 0], closed=slice(3 + k, 25 + 4 * k)) for k in range(5)]
    model = pinching(episodes[0], bend=1e-3)
    starts = [start_and_actions(model, episode, 45) for episode in episodes]
    state, actions = map(joined, zip(*starts, strict=True))
    with torch.no_grad():
        alone = torch.cat([model.advance(*start)[0] for start in starts])
        first, middle = model.advance(state, actions.between(0, 6))
        together = torch.cat([first, model.advance(middle, actions.between(6, 45))[0]], 1)
    assert (alone[0] - alone[4]).abs().max() > 0.02
    assert (together - alone)[:, :30].abs().max() < 2e-4


@pytest.mark.parametrize("name", ["centre", "log_radii", "log_stiffness", "swivel"])
def test_gradients_of_the_grasp_match_finite_differences(name):
    episode = lifting(cloth(), [0.03, 0.1, 0.008], seconds=0.5)
    turn = Rotation.from_rotvec(np.outer(episode.time**2, [1.0, 0.5, 0])).as_quat(scalar_first=True)
    episode = dataclasses.replace(episode, gripper_rotation=turn[:, None])
    model = pinching(episode, radius=0.03, bend=1e-3).double()
    model.grippers.swivel.data.fill_(-0.3)
    model.gravity.zero_()
    state, actions = start_and_actions(model, dataclasses.replace(episode, ground=None), 24)
    rng, parameter = np.random.default_rng(0), getattr(model.grippers, name)
    weights, change = (torch.tensor(rng.normal(size=each)) for each in ((16, 3), parameter.shape))

    def loss(shift):
        parameter.data += shift
        value = (model.advance(state, actions)[0][0, -1] * weights).sum()
        parameter.data -= shift
        return value

    (gradient,) = torch.autograd.grad(loss(0.0), parameter)
    measured = (loss(1e-6 * change) - loss(-1e-6 * change)).item() / 2e-6
    assert abs(measured) > 1e-6
    assert (gradient * change).sum().item() == pytest.approx(measured, rel=1e-3)


def in_fingers(twin, centre, opening, fingers):
    """The heights (N,) after `fingers` have closed to `opening` at `centre`, and risen by 0.1 m."""
    rest = twin.model.structure.rest
    points = rest - [*rest.mean(0)[:2], rest[:, 2].min() - 0.002]
    episode = lifting({"points": points}, centre, closed=slice(7, None))
    openings = np.interp(episode.time, [0.02, 0.14], [fingers["finger_openings"].max(), opening])
    return twin.predict(dataclasses.replace(episode, gripper_opening=openings[:, None], **fingers)).points[
        -1, :, 2
    ]


@pytest.mark.parametrize(("height", "lifts"), [(0.015, True), (0.05, False)])
def test_the_reach_does_not_grow_with_the_spacing_of_the_nodes(height, lifts):
    twin = pliant.new("cloth", [0.5, 0.5], mass=0.03, nodes=49)
    rest = twin.model.structure.rest
    episode = lifting({"points": rest - rest.mean(0) + [0, 0, 0.002]}, [0, 0, height])
    assert (twin.predict(episode).points[-1, :, 2].max() > 0.05) == lifts


def test_fingers_lift_a_solid_that_is_as_wide_as_they_open():
    cube = pliant.new("solid", [0.07] * 3, mass=0.05, nodes=60)
    assert in_fingers(cube, [0, 0, 0.035], 0.064, pliant.parallel_fingers(0.09, 0.06)).min() > 0.07


@pytest.mark.parametrize(("beside", "lifts"), [(0.0, True), (0.016, False)])
def test_fingers_take_nothing_from_beyond_their_outer_faces(beside, lifts):
    cord, fingers = pliant.new("rope", [0.5, 0.004], mass=0.05), pliant.parallel_fingers(0.008, 0.05, 0.002)
    assert (in_fingers(cord, [0, beside, 0.003], 0.004, fingers).max() > 0.05) == lifts


@pytest.mark.parametrize("factor", [12.5, 1000])
def test_an_opening_that_is_not_in_metres_is_refused(factor):
    episode = lifting(rope(5, 0.4), [0, 0, 0])
    episode = dataclasses.replace(episode, **pliant.parallel_fingers(0.08, 0.05))
    with pytest.raises(pliant.InputError, match="gap in metres"):
        dataclasses.replace(episode, gripper_opening=np.full((episode.frame_count, 1), 0.08 * factor))

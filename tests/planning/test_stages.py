"""The targets that commands make, and their pictures."""

import functools

import numpy as np
import pytest
import torch
from scipy.spatial import ConvexHull

import pliant
from pliant import planning
from pliant.planning.arrows import arrow_paths
from pliant.planning.language.folds import LAYER_GAP
from pliant.planning.simulation import Simulation
from pliant.planning.topology import Crossed, Wrapped
from tests import scenes
from tests.tables import ROPE_POINTS, lying, spring_twin, twin_and_start

PLACES = {
    "red marker": (0.1, 0.2, 0),
    "green bin": (0, 0.3, 0.05),
    "slot": (0.2, -0.2, 0, 0, 1, 0),
    "bar": (0.1, 0.4, 0.21, 1, 0, 0),
    "rail": (0.1, -0.4, 0.21, 1, 0, 0),
}
# The bar, and a post on the red marker.
CAPSULES = np.array([[-0.1, 0.4, 0.2, 0.3, 0.4, 0.2, 0.01], [0.1, 0.2, 0, 0.1, 0.2, 0.1, 0.01]])
# The slot's, with a gap of 4 cm.
WALLS = np.array([[x, -0.2, 0.025, 0.08, 0.04, 0.05, 1, 0, 0, 0] for x in (0.14, 0.26)])


@functools.cache
def simulation(name):
    """A towel is 0.36 m by 0.24 m. A shirt is 0.36 m square, with a body that is 0.18 m wide."""
    if name in ("rope", "cloth", "solid"):
        return Simulation.of(spring_twin(name), lying(name, capsules=CAPSULES))
    shape = scenes.cloth(13, 9 if name == "towel" else 13, 0.03)
    x, y, _ = shape["points"].T
    kept = (np.abs(x - 0.18) < 0.1) | (y > 0.26) | (name == "towel")
    faces = (kept.cumsum() - 1)[shape["faces"][kept[shape["faces"]].all(1)]]
    start = pliant.Episode.still(shape["points"][kept] + [0, 0, 0.003], faces=faces, ground=0.0)
    return Simulation.of(pliant.Twin(scenes.springs(start, clearance=0.003, skin=0.003)), start)


def stages(name, text, start=None):
    command = planning.Command(text, PLACES)
    command.prepare(Simulation.of(spring_twin(name), start) if start else simulation(name))
    return command.stages()


def last_pose(name, text, start=None):
    return stages(name, text, start)[-1].points[0]


@pytest.mark.parametrize(
    ("text", "count", "size", "layers"),
    [
        ("fold it in half", 1, (0.18, 0.24), 2),
        ("fold it lengthwise", 1, (0.36, 0.12), 2),
        ("fold it widthwise, then lengthwise", 2, (0.18, 0.12), 4),
        ("turn it, then fold it lengthwise twice", 3, (0.06, 0.36), 4),
        ("fold it twice", 2, (0.18, 0.12), 4),
        ("fold it in thirds", 2, (0.12, 0.24), 3),
        ("fold both sides to the middle", 2, (0.18, 0.24), 2),
        ("fold the long edges to the middle", 2, (0.36, 0.12), 2),
        ("fold the far edge over by 6 cm", 1, (0.36, 0.18), 2),
        ("fold it in quarters, then unfold it", 3, (0.36, 0.24), 1),
    ],
)
def test_folds_give_their_size_and_layers(text, count, size, layers):
    found = stages("towel", text)
    pose = found[-1].points[0]
    assert len(found) == count and all(each.label for each in found)
    assert all(len(each.points) == 1 for each in found[:-1])
    assert np.ptp(pose, axis=0) == pytest.approx([*size, (layers - 1) * LAYER_GAP], abs=1e-3)


def test_what_is_folded_over_lies_on_top_in_reverse_order():
    now = simulation("towel").particles
    pose = last_pose("towel", "fold left over right, then far to near")
    corners = [
        np.linalg.norm(now[:, :2] - each, axis=1).argmin() for each in ([1, 0], [0, 0], [0, 1], [1, 1])
    ]
    np.testing.assert_allclose(pose[corners], [[0.36, 0, 0.003 + LAYER_GAP * k] for k in range(4)], atol=1e-4)
    flipped = last_pose("towel", "fold left over right, then far to near, then flip it to the left")
    np.testing.assert_allclose(flipped[corners], pose[corners[::-1]] - [0.18, 0, 0], atol=1e-4)


def test_corners_meet_at_the_centre_and_sleeves_fold_at_the_body():
    pose = last_pose("cloth", "fold the corners to the centre")
    np.testing.assert_allclose(pose[[0, 6, 42, 48]], [[0.12, 0.12, 0.003 + LAYER_GAP]] * 4, atol=1e-4)
    pose = last_pose("shirt", "fold the sleeves in")
    assert np.ptp(pose, axis=0)[:2] == pytest.approx([0.18, 0.36], abs=2e-3)


def test_a_cloth_hangs_on_the_capsule_at_its_bar():
    pose = last_pose("cloth", "hang it over the bar")
    radius = 0.01 + simulation("cloth").scene.model.object.contact_radius
    assert pose[:, 2].max() == pytest.approx(0.2 + radius, abs=1e-4)
    assert np.abs(pose[:, 1] - 0.4).max() == pytest.approx(radius, abs=1e-4) and pose[:, 2].min() < 0.11


def test_a_solid_turns_over_by_quarters_and_keeps_its_volume():
    now = simulation("solid").particles
    is_top = now[:, 2] > now[:, 2].max() - 1e-3
    on_side, over = (each.points[0] for each in stages("solid", "flip it to the right"))
    assert on_side[is_top, 0] == pytest.approx(0.08, abs=1e-4) and over[is_top, 2] == pytest.approx(
        0.003, abs=1e-4
    )
    assert last_pose("solid", "tip it towards me")[is_top, 1] == pytest.approx(-0.08, abs=1e-4)
    skin = simulation("solid").scene.model.object.contact_radius
    for text, height in (("flatten it", 0.6 * (0.08 + 2 * skin)), ("squash it to 3 cm", 0.03)):
        size = np.ptp(last_pose("solid", text), axis=0)
        assert (size[2] + 2 * skin, size.prod()) == pytest.approx((height, 0.08**3), rel=1e-3)


def test_a_turn_is_staged_so_that_its_sense_shows():
    now, (half, _) = simulation("solid").particles, stages("solid", "turn it 180 degrees clockwise")
    np.testing.assert_allclose(half.points[0][:, 1] - 0.04, 0.04 - now[:, 0], atol=1e-5)


@pytest.mark.parametrize("shape", ["U", "V", "L", "S", "C", "circle", "line"])
def test_shapes_keep_the_ropes_length(shape):
    goal = last_pose("rope", f"make it a {shape}")
    np.testing.assert_allclose(np.linalg.norm(np.diff(goal, axis=0), axis=1), 0.03, rtol=0.06)
    if shape in "UV":
        assert goal[[0, -1], 1].min() > goal[8, 1] + 0.1


def test_parts_go_where_they_are_sent():
    goal = last_pose("rope", "move the left end to the red marker")
    assert np.isnan(goal[1:]).all() and goal[0] == pytest.approx([0.1, 0.2, 0.003], abs=1e-6)
    goal = last_pose("rope", "move the left end to the red marker and the right end to the green bin")
    np.testing.assert_allclose(goal[[0, -1]], [[0.1, 0.2, 0.003], [0, 0.3, 0.053]], atol=1e-6)
    goal = last_pose("rope", "keep the left end still and lift the middle")
    assert goal[0] == pytest.approx(ROPE_POINTS[0]) and np.nanmax(goal[:, 2]) == pytest.approx(0.103)
    goal = last_pose("rope", "put the left end through the slot", lying("rope", boxes=WALLS))
    assert goal[4:12, 0] == pytest.approx(0.2) and goal[4, 1] < -0.29 < -0.11 < goal[11, 1]
    assert np.linalg.norm(last_pose("rope", "fold the right end over")[-1] - ROPE_POINTS[0]) < 0.08


def test_a_lifted_part_is_put_down_on_its_place():
    angles = np.linspace(0, 1.2, 16)
    raised = 0.45 / 1.2 * np.column_stack([np.sin(angles), 0 * angles, 1 - np.cos(angles)]) + [0, 0, 0.003]
    start = lying("rope", points=raised)
    assert last_pose("rope", "move the right end to the green bin", start)[-1] == pytest.approx(
        [0, 0.3, 0.053], abs=1e-3
    )
    assert last_pose("rope", "put it down", start)[-1, 2] == pytest.approx(0.003, abs=3e-3)


def test_a_folded_cloth_is_spread_where_its_lower_layer_lies():
    start = lying("cloth", points=last_pose("cloth", "fold the left edge over"))
    assert np.abs(last_pose("cloth", "unfold it", start) - simulation("cloth").particles).max() < 0.01


def test_stages_say_when_it_is_held_and_how_it_may_be_moved():
    found = stages("solid", "lift it, turn it, put it down, then push it left without grasping it")
    assert [each.held for each in found] == [True, True, False, False]
    assert [each.motions for each in found] == [None, None, None, ("push",)]
    assert stages("solid", "push it left")[0].motions is None


def test_rope_topology_has_its_own_goals():
    (crossed,) = stages("rope", "cross the right end over the left end")
    assert isinstance(crossed, Crossed) and crossed.end_over == 15
    one, other, either = (
        stages("rope", f"wrap it round the red marker {each}")[0]
        for each in ("clockwise", "anticlockwise", "")
    )
    assert isinstance(one, Wrapped) and one.turns == -other.turns and either.either_way and not one.either_way
    *knot, moved = stages("rope", "tie a knot and move it left")
    assert len(knot) > 1 and knot[-1].distance(torch.tensor(moved.points, dtype=torch.float32)) < 1e-3


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("towel", "fold the sleeves in", "no sleeves"),
        ("shirt", "turn it, then fold the sleeves in", "no sleeves"),
        ("towel", "fold it lengthwise, left to right", "is not lengthwise"),
        ("towel", "hang it over the bar", "no obstacle"),
        ("cloth", "hang it over the bar, then fold it", "what hangs"),
        ("cloth", "fold the left edge over by 50 cm", "miss the cloth"),
        ("solid", "squash it to 20 cm", "cannot be squashed"),
        ("rope", "wrap it around the bar", "upright post"),
        ("cloth", "hang it over the rail", "no obstacle at the rail.*`capsules`"),
        ("rope", "wrap it around the green bin", "no obstacle at the green bin"),
    ],
)
def test_what_the_scene_does_not_allow_is_refused(name, text, reason):
    with pytest.raises(pliant.InputError, match=f"cannot be done: .*{reason}"):
        stages(name, text)


@pytest.mark.parametrize(
    ("boxes", "reason"),
    [
        (None, "no walls at the slot.*`boxes`"),
        (WALLS + np.eye(10)[1], "no walls"),
        ([[0, 0, -0.05, 2, 2, 0.1, 1, 0, 0, 0]], "no walls"),
        (WALLS[:1], "only one wall"),
        ([[0.2, -0.2, 0.025, 0.2, 0.04, 0.05, 1, 0, 0, 0]], "in an obstacle"),
    ],
    ids=["none", "elsewhere", "a table", "one", "no gap"],
)
def test_a_slot_needs_a_wall_on_each_side(boxes, reason):
    start = lying("rope", boxes=None if boxes is None else np.array(boxes))
    with pytest.raises(pliant.InputError, match=f"cannot be done: .*{reason}"):
        stages("rope", "put it through the slot", start)


CUBE = np.array([[x, y, z] for x in (0.08, 0.12) for y in (0.18, 0.22) for z in (0, 0.1)])


@pytest.mark.parametrize(
    "post",
    [
        {"boxes": np.array([[0.1, 0.2, 0.05, 0.04, 0.04, 0.1, 1, 0, 0, 0]])},
        {"obstacle_vertices": CUBE, "obstacle_faces": ConvexHull(CUBE).simplices},
    ],
)
def test_a_post_may_have_any_shape(post):
    assert stages("rope", "wrap it round the red marker", lying("rope", **post))


def test_a_tipping_solid_has_one_arrow_over_its_top():
    now, pose = simulation("solid").particles, stages("solid", "flip it to the right")[0].points[0]
    (path,) = arrow_paths(now, pose, 0.14)
    assert path[-1, 0] - path[0, 0] > 0.08 and path[:, 2].max() > pose[:, 2].max()


def panels(image):
    """(count, height, width, 3) of a picture with one row, without its captions and legend."""
    return np.array(np.split(image[52:372, 8:].astype(int), image.shape[1] // 408, axis=1))


def shares(image):
    """The orange, the green and the cream pixels in each panel, as shares of the first panel's orange."""
    red, green, blue = np.moveaxis(panels(image), -1, 0)
    masks = [
        red > green + 70,
        green > np.maximum(red, blue) + 40,
        (green > blue + 25) & (red > green) & (red < green + 30),
    ]
    counts = np.array([(each & (blue < red + 70) & (green > 70)).sum((1, 2)) for each in masks]).T
    return counts / counts[0, 0]


def test_the_picture_has_a_panel_for_each_stage_and_shows_the_underside():
    command = planning.Command("flip it, flip it back, then fold the left edge to the middle")
    assert command.program is None
    image = planning.draw_goal(spring_twin("cloth"), lying("cloth"), command)
    assert [each.action for each in command.program] == ["flip", "flip", "fold"]
    np.testing.assert_allclose(shares(image), [[1, 0, 0], [0, 0, 1], [0, 1, 0], [0, 0.5, 0.25]], atol=0.12)


@pytest.mark.parametrize(
    ("model", "goal"),
    [
        ("springs", planning.GoalCloud(ROPE_POINTS + np.array([0, 0.1, 0]))),
        ("springs", planning.Keypoints({0: (0.1, 0.1, 0.05)})),
        ("particle-grid", planning.Command("move it to the %s \0", {"%s \0": (0, 0.2, 0)})),
    ],
)
def test_other_goals_and_models_are_drawn(model, goal):
    now, then = shares(planning.draw_goal(*twin_and_start(model), goal))
    assert now[1] == 0 and then[0] < 0.1 and then[1] > 0.1

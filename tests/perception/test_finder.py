"""`ObjectFinder` on ray-cast scenes of boxes on a table, and on real recordings."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest

import pliant
from pliant.data.camera import Camera
from pliant.data.capture.reader import View
from pliant.errors import InputError
from pliant.perception.masks.finder import ObjectFinder

REAL = Path(__file__).parents[3] / "shared" / "data"
RED, GREEN, BLUE, YELLOW = (190, 40, 40), (50, 150, 70), (40, 70, 190), (220, 200, 50)
WOOD, WHITE, GREY, BLACK = (180, 140, 95), (225, 225, 220), (130, 130, 130), (30, 30, 32)
EYES = {"front": (0.55, 0, 0.5), "left": (-0.1, -0.55, 0.5)}


class Box(NamedTuple):
    """The middle of its underside, its sides in metres, and its colour."""

    base: tuple
    sides: tuple
    color: tuple

    def corners(self):
        low = np.subtract(self.base, [self.sides[0] / 2, self.sides[1] / 2, 0])
        return low, low + self.sides

    def holds(self, points, margin=0.004):
        low, high = self.corners()
        return ((points > low - margin) & (points < high + margin)).all(-1)

    def top(self):
        low, high = self.corners()
        return np.random.default_rng(0).uniform([*low[:2], high[2]], high, (300, 3))


def cloth(x=0.0, y=0.0, color=RED):
    return Box((x, y, 0), (0.2, 0.2, 0.001), color)


def rope(x=0.0, y=0.0, color=RED):
    return Box((x, y, 0), (0.014, 0.4, 0.014), color)


def toy(x=0.0, y=0.0, color=RED):
    return Box((x, y, 0), (0.07, 0.07, 0.06), color)


def robot(x=-0.2, y=0.0, z=0.1):
    """A dark hand whose tip is at that place, under a white arm."""
    return [Box((x, y, z), (0.04, 0.04, 0.06), BLACK), Box((x, y, z + 0.06), (0.06, 0.06, 0.6), WHITE)]


def within(boxes):
    return lambda points: np.any([box.holds(points) for box in boxes], axis=0)


def camera_at(name, eye, size):
    forward = -np.divide(eye, np.linalg.norm(eye))
    right = np.cross(forward, [0, 0, 1]) / np.linalg.norm(forward[:2])
    pose = np.eye(4)
    pose[:3] = np.column_stack([right, np.cross(forward, right), forward, eye])
    intrinsics = [[size[0], 0, (size[0] - 1) / 2], [0, size[0], (size[1] - 1) / 2], [0, 0, 1]]
    return Camera(name=name, size=size, K=intrinsics, world_from_camera=pose)


def hit(box, origins, rays):
    """The distance along each ray to `box`, or infinity, and the axis of the face that it meets."""
    low, high = ((corner - origins) / (rays + 1e-9) for corner in box.corners())
    entries, exits = (np.moveaxis(each(low, high), -1, 0).copy() for each in (np.minimum, np.maximum))
    near = entries.max(0)
    return np.where((near < exits.min(0)) & (near > 0), near, np.inf), entries.argmax(0)


def photograph(own, others=(), table=WOOD, eyes=EYES, size=(160, 120), light=1.0):
    """Noisy views with hard shadows, flying pixels and holes in the depth, and the true masks of `own`."""
    rng, boxes, views, masks = np.random.default_rng(0), [*own, *others], [], []
    for name, eye in eyes.items():
        camera = camera_at(name, eye, size)
        rays = camera.rays @ camera.pose[:3, :3].T
        hits = [
            (-eye[2] / rays[..., 2], np.full(size[::-1], 2)),
            *(hit(box, np.array(eye), rays) for box in boxes),
        ]
        depths, faces = map(np.array, zip(*hits, strict=True))
        nearest, depth = depths.argmin(0), depths.min(0)
        points = eye + rays * (depth[..., None] - 1e-4)
        shade = np.array([0.75, 0.85, 1.0])[np.take_along_axis(faces, nearest[None], 0)[0]]
        for box in boxes:
            shade[(nearest == 0) & np.isfinite(hit(box, points, np.array([-0.4, 0.3, 1]))[0])] = 0.55
        shade *= light * (1 + 0.15 * points[..., 0].clip(-1, 1) + 0.03 * np.sin(90 * points[..., 1]))
        color = np.array([table, *(box.color for box in boxes)])[nearest] * shade[..., None]
        color = cv2.GaussianBlur(color, (0, 0), 0.5) + rng.normal(0, 2, color.shape)
        depth = cv2.GaussianBlur(depth, (0, 0), 0.4) * rng.normal(1, 0.0015, depth.shape)
        depth[rng.random(depth.shape) < 0.02] = 0
        views.append(View(camera, color.clip(0, 255).astype(np.uint8), depth.astype(np.float32)))
        masks.append((nearest > 0) & (nearest <= len(own)))
    return views, masks


def iou(sighting, truths):
    found, true = (np.concatenate([mask.ravel() for mask in masks]) for masks in (sighting.masks, truths))
    return (found & true).sum() / (found | true).sum()


@pytest.fixture(scope="module")
def scene():
    return photograph([toy()], robot())


@pytest.mark.parametrize(
    ("shape", "color", "table"),
    [(cloth, RED, WOOD), (cloth, WHITE, BLUE), (rope, YELLOW, GREY), (rope, BLACK, WHITE), (toy, WOOD, WOOD)],
)
def test_it_finds_the_object_by_itself_and_again_far_away(shape, color, table):
    finder = ObjectFinder(0.0)
    for place, arm in (((-0.05, -0.05), robot(-0.25, 0.1)), ((0.12, 0.06), robot(0.12, 0.06, 0.065))):
        own = shape(*place, color)
        views, truths = photograph([own], arm, table)
        sighting = finder.find(views, within(arm))
        assert iou(sighting, truths) > 0.85
        assert own.holds(sighting.cloud, 0.006).mean() > 0.99


def test_a_cloth_s_cloud_ends_at_its_outline():
    cloud = ObjectFinder(None).find(photograph([cloth()], robot())[0], within(robot())).cloud
    # A pixel is 5 mm wide.
    assert np.abs(np.quantile(cloud[:, :2], [0.002, 0.998], axis=0)) == pytest.approx(0.1, abs=0.004)


def test_the_pieces_that_the_robot_cuts_are_all_kept():
    own = [Box((0, y, 0), (0.014, 0.2, 0.014), color) for y, color in ((-0.1, RED), (0.1, GREEN))]
    eyes, finder, arm = {"front": EYES["front"]}, ObjectFinder(0.0), robot(0.03, 0, 0)
    finder.find(photograph(own, eyes=eyes)[0])
    views, truths = photograph(own, arm, eyes=eyes)
    assert cv2.connectedComponents(truths[0].view(np.uint8))[0] == 3
    assert iou(finder.find(views, within(arm)), truths) > 0.85


def test_an_unannounced_robot_that_touches_the_object_is_left_out():
    views, truths = photograph([cloth()], robot(0.05, 0.05, 0))
    assert iou(ObjectFinder(0.0, colors=[np.divide(RED, 255) * [0.8, 0.9, 1]]).find(views), truths) > 0.9


def test_an_object_of_the_robot_s_colour_is_found():
    views, truths = photograph([toy(color=WHITE)], robot())
    assert iou(ObjectFinder(0.0).find(views, within(robot())), truths) > 0.85


def test_the_back_of_a_folded_cloth_may_have_a_new_colour():
    finder, flap = ObjectFinder(0.0), Box((0, 0.05, 0.001), (0.2, 0.1, 0.002), BLUE)
    finder.find(photograph([cloth()])[0])
    views, truths = photograph([cloth(), flap])
    assert iou(finder.find(views), truths) > 0.9
    views, truths = photograph([flap])
    assert iou(finder.find(views, expected=flap.top()), truths) > 0.9


def test_each_clue_decides_between_two_objects():
    own = toy(0, -0.1)
    views, truths = photograph([own], [toy(0, 0.1, BLUE)])
    with pytest.raises(InputError, match=r"2 equally likely objects.*`clicks`"):
        ObjectFinder(0.0).find(views)
    click = views[1].camera.project(own.top().mean(0))[0]
    assert iou(ObjectFinder(0.0, clicks={"left": click}).find(views), truths) > 0.85
    assert iou(ObjectFinder(0.0, colors=np.array([[0.6, 0.2, 0.1]])).find(views), truths) > 0.85
    assert iou(ObjectFinder(0.0).find(views, expected=own.top()), truths) > 0.85
    views, truths = photograph([own], [rope(0.1, 0, BLUE)])
    assert iou(ObjectFinder(0.0, size=0.1).find(views), truths) > 0.85


def test_it_follows_the_object_past_a_look_alike_and_a_wrong_prediction():
    finder, twin = ObjectFinder(0.0), toy(0, 0.1)
    finder.find(photograph([toy(0, -0.1)], [twin])[0], expected=toy(0, -0.1).top())
    views, truths = photograph([toy(0.12, -0.05)], [twin], light=0.8)
    assert iou(finder.find(views, expected=toy(-0.2, -0.1).top()), truths) > 0.85


def test_a_wrist_camera_may_come_so_close_that_the_cloth_fills_most_of_its_image():
    finder = ObjectFinder(0.0)
    for eye in ((0.2, 0.1, 0.6), (0.03, 0, 0.23)):
        views, truths = photograph([cloth()], eyes={"wrist": eye})
        assert iou(finder.find(views), truths) > 0.9


def test_cameras_may_differ_in_white_balance(scene):
    views, truths = scene
    tinted = replace(views[0], color=(views[0].color * [0.55, 0.9, 1]).astype(np.uint8))
    assert iou(ObjectFinder(0.0).find([tinted, *views[1:]], within(robot())), truths) > 0.85


def test_a_failed_call_changes_nothing(scene):
    finder, empty = ObjectFinder(0.0), photograph([], robot())[0]
    for is_clutter in (None, within(robot())):
        with pytest.raises(InputError, match=r"Found no object.*`clicks`"):
            finder.find(empty, is_clutter)
    first = finder.find(scene[0])
    assert np.array_equal(first.cloud, ObjectFinder(0.0).find(scene[0]).cloud)
    with pytest.raises(InputError, match="has other colours"):
        finder.find(photograph([toy(color=GREEN)])[0])
    assert iou(finder.find(scene[0]), scene[1]) > 0.85


def test_a_given_mask_is_kept_and_points_the_other_cameras_to_the_object():
    views, truths = photograph([toy(0, -0.1)], [toy(0, 0.1)])
    sighting = ObjectFinder(0.0).find([replace(views[0], mask=255 * truths[0].view(np.uint8)), *views[1:]])
    assert np.array_equal(sighting.masks[0], truths[0]) and iou(sighting, truths) > 0.85


def test_without_depth_the_cloud_is_on_the_table():
    views, truths = photograph([cloth()], robot())
    flat = [replace(view, depth=None) for view in views]
    sighting = ObjectFinder(0.0).find(flat)
    assert iou(sighting, truths) > 0.9 and cloth().holds(sighting.cloud).mean() > 0.99
    assert iou(ObjectFinder(None).find([views[0], *flat[1:]]), truths) > 0.9
    with pytest.raises(InputError, match="Give depth, or `ground`"):
        ObjectFinder(None).find(flat)


def enlarged(image):
    return image.repeat(4, 0).repeat(4, 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda view: {"depth": (1000 * view.depth).round().astype(np.uint16)},
        lambda view: {"depth": np.where(view.depth > 0, view.depth, np.nan)[..., None]},
        lambda view: {"color": view.color / 255},
        lambda view: {"color": np.dstack([view.color, view.color[..., 0]])},
        lambda view: {"color": enlarged(view.color), "depth": enlarged(view.depth)},
    ],
)
def test_unambiguous_input_is_converted(scene, change):
    view = replace(scene[0][0], **change(scene[0][0]))
    sighting = ObjectFinder(0.0).find([view])
    assert sighting.masks[0].shape == view.color.shape[:2]
    assert toy().holds(sighting.cloud, 0.006).mean() > 0.98


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda view: {"color": view.color[:100]}, "'front': its image is 160 x 100"),
        (lambda view: {"color": view.color.transpose(2, 0, 1)}, "`color` has the shape"),
        (lambda view: {"color": view.color * np.nan}, "NaN"),
        (lambda view: {"depth": view.depth[::2, ::2]}, "aligned with the colour image"),
        (lambda view: {"depth": 1000 * view.depth}, "median depth"),
        (lambda view: {"depth": view.depth * np.nan}, "single reading"),
        (lambda view: {"depth": view.depth / 2}, "no table at the height"),
        (lambda view: {"mask": view.depth < 0}, "every mask is empty"),
        (lambda view: {"camera": replace(view.camera, world_from_camera=None)}, "world_from_camera"),
    ],
)
def test_bad_views_are_named(scene, change, message):
    with pytest.raises(InputError, match=message):
        ObjectFinder(0.0).find([replace(scene[0][0], **change(scene[0][0]))])


@pytest.mark.parametrize(
    ("clicks", "message"),
    [
        ({"front": (160, 5)}, "outside the image"),
        ({"top": (5, 5)}, "no camera 'top'"),
        ({"front": (20, 100)}, "'front': found no object at 20,100"),
        ({"front": (1, 2, 3)}, "rows of 2 numbers"),
        ((5, 5), "names no camera"),
    ],
)
def test_bad_clicks_are_named(scene, clicks, message):
    with pytest.raises(InputError, match=message):
        ObjectFinder(0.0, clicks=clicks).find(scene[0])


@pytest.mark.skipif(not REAL.is_dir(), reason="the real recordings are not beside the checkout")
def test_a_real_rope_is_found_from_colour_alone():
    views = pliant.load_capture(REAL / "rope-views").views(0)
    sighting = ObjectFinder(0.0).find([replace(view, mask=None) for view in views])
    assert iou(sighting, [view.mask for view in views]) > 0.8

"""A fingertip is placed next to the object, never inside it."""

from types import SimpleNamespace

import numpy as np
import pytest
import trimesh

import pliant
from pliant.perception.fingertips import Fingertip
from pliant.tracking.color.clearance import completed, pinch_start, pusher_starts
from pliant.tracking.color.hands import FINGER_RADIUS
from pliant.tracking.color.objective import MeshObjective
from tests.hand_videos import CAMERA

SIDES = np.array([0.2, 0.2, 0.08])


@pytest.fixture(scope="module")
def block():
    structure = pliant.new("solid", SIDES, mass=0.1, nodes=80).model.structure
    pose = structure.reference - structure.reference.mean(0)
    pose[:, 2] -= pose[:, 2].min()
    evidence = SimpleNamespace(cameras=[CAMERA], tracks=[])
    return MeshObjective(evidence, structure, 0.002), pose


def gaps(block, points):
    """Metres from the surface, negative inside."""
    planes = trimesh.convex.convex_hull(block[1])
    return np.einsum("pfi,fi->pf", points[:, None] - planes.triangles_center, planes.face_normals).max(1)


def pixels_along(start, end):
    return CAMERA.project(np.linspace(start, end, 20))[0]


def test_a_pinch_touches_the_surface_from_outside(block):
    start = pinch_start(*block, CAMERA.project(np.array([0.02, 0.0, 0.08]))[0])
    assert FINGER_RADIUS <= gaps(block, start[None])[0] < 2 * FINGER_RADIUS


def test_a_push_begins_at_the_side_and_never_from_the_top(block):
    starts = pusher_starts(*block, pixels_along([0.115, 0, 0.03], [0.02, 0, 0.03]), 0.0)
    assert len(starts) and (starts[:, 0] > 0.1).all() and (starts[:, 2] < 0.07).all()
    assert gaps(block, starts) == pytest.approx(FINGER_RADIUS + 0.002, abs=0.003)
    assert not len(pusher_starts(*block, pixels_along([0, -0.02, 0.09], [0.08, -0.02, 0.09]), 0.0))


def test_a_hand_that_leaves_across_the_object_does_not_pass_through_it(block):
    objective, pose = block
    path = np.full((20, 3), np.nan)
    path[:2] = [0.11, 0, 0.02]
    fingertip = Fingertip(pixels_along(path[0], [-0.05, 0, 0.02]), ~np.isnan(path[:, 0]))
    whole = completed(objective, fingertip, path, np.arange(20) / 30, np.tile(pose, (20, 1, 1)))
    assert (whole[:2] == path[:2]).all() and gaps(block, whole).min() > 0.8 * FINGER_RADIUS

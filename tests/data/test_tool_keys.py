"""The keys of format 2: fingers, an obstacle's mesh and wrenches."""

import dataclasses

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import pliant
from pliant.data.capture.actions import load_actions, moved_actions
from pliant.data.description import describe
from pliant.models import MODELS
from pliant.rollout.windows import layout

NAN = np.nan
BASE = {
    "time": np.arange(4) / 10,
    "points": np.ones((4, 3, 3)),
    "driven": [0],
    "gripper_position": np.ones((4, 1, 3)),
}
FINGERS = pliant.parallel_fingers(0.08, 0.05)
MESH = {"obstacle_vertices": np.eye(5, 3), "obstacle_faces": [[0, 1, 4]]}
WRENCH = np.tile([1, 2, 3, NAN, 5, NAN], (4, 1, 1))
WRENCHES = {"gripper_wrench": WRENCH, "clamp_wrench": WRENCH}


def episode(**keys):
    return pliant.Episode(**BASE | keys)


@pytest.mark.parametrize(("keys", "version"), [({}, 1), (FINGERS, 2), (MESH, 2), (WRENCHES, 2)])
def test_a_file_has_the_oldest_format_that_holds_it(keys, version, tmp_path):
    episode(**keys).save(tmp_path / "clip.npz")
    with np.load(tmp_path / "clip.npz") as plain:
        assert plain["version"] == version


FAULTS = {
    "without `finger_openings`": {"finger_capsules": FINGERS["finger_capsules"]},
    "without `gripper_position`": FINGERS | {"gripper_position": None},
    "its gripper count is 2": pliant.parallel_fingers(0.08, 0.05, grippers=2),
    "rising order": FINGERS | {"finger_openings": [[0.08, 0.0]]},
    "cannot be negative": FINGERS | {"finger_openings": [[-0.01, 0.0]]},
    "must be positive": FINGERS | {"finger_capsules": -FINGERS["finger_capsules"]},
    "opening 1, capsule 0.*same at every": FINGERS | {"finger_capsules": np.ones((1, 2, 1, 7)).cumsum(1)},
    "at most 32": FINGERS | {"finger_capsules": np.ones((1, 2, 33, 7))},
    "without `obstacle_vertices`": {"obstacle_faces": [[0, 1, 2]]},
    "`obstacle_vertices` has 5 vertices": MESH | {"obstacle_faces": [[0, 1, 5]]},
    "twice at face 0": MESH | {"obstacle_faces": [[0, 1, 1]]},
    "limit is 2,000": MESH | {"obstacle_faces": [[0, 1, 2]] * 2001},
    "NaN at vertex 0": MESH | {"obstacle_vertices": np.full((5, 3), NAN)},
    "without `driven`": {"clamp_wrench": WRENCH, "driven": None},
    "For a single clamp": {"clamp_wrench": WRENCH[:, 0]},
    "its frame count is 3": {"clamp_wrench": WRENCH[1:]},
    "Infinite": {"gripper_wrench": WRENCH * np.inf},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_key_is_refused(message):
    with pytest.raises(pliant.InputError, match=message):
        episode(**FAULTS[message])


def test_a_cloud_may_have_a_mesh_beside_it():
    assert dict(describe(episode(tracked=False, driven=None, **MESH)))["obstacle mesh"] == "1 triangle"


def test_units_and_axes_are_converted():
    converted = episode(**FINGERS, **MESH, **WRENCHES).converted(units="cm", up="y")
    assert_allclose(converted.obstacle_vertices[:3], [[0.01, 0, 0], [0, 0, 0.01], [0, -0.01, 0]], atol=1e-12)
    for key in FINGERS:
        assert_allclose(getattr(converted, key), FINGERS[key] / 100)
    for key in WRENCHES:
        assert_allclose(getattr(converted, key)[0, 0], [1, -3, 2, NAN, NAN, 5])


def test_frames_cut_the_clamps_wrenches_and_keep_the_grippers():
    rising = WRENCH.cumsum(0)
    part = episode(gripper_wrench=rising, clamp_wrench=rising).frames(1, 3)
    assert_array_equal(part.clamp_wrench, rising[1:3])
    assert_array_equal(part.gripper_wrench, rising)


def test_a_capture_s_actions_may_have_fingers_and_wrenches(tmp_path):
    np.savez(tmp_path / "actions.npz", gripper_position=np.ones((4, 1, 3)), gripper_wrench=WRENCH, **FINGERS)
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("z", 90, degrees=True).as_matrix()
    actions = moved_actions(load_actions(tmp_path / "actions.npz", BASE["time"]), turn)
    assert_allclose(actions["gripper_wrench"][0, 0], [-2, 1, 3, -5, NAN, NAN])
    assert_array_equal(actions["finger_capsules"], FINGERS["finger_capsules"])


def test_only_like_shapes_share_a_batch():
    kinds = [{}, FINGERS, pliant.single_jaw(0.05, 0.05), MESH, MESH | {"obstacle_faces": [[0, 1, 2]]}]
    assert len({layout(episode(**keys), None) for keys in kinds}) == len(kinds)
    elsewhere = dataclasses.replace(episode(**MESH, **WRENCHES), obstacle_vertices=np.eye(5, 3) + 1)
    assert layout(elsewhere, None) == layout(episode(**MESH), None)


def test_only_the_spring_models_take_a_mesh():
    given = episode(driven=None, **MESH)
    suited = {name for name, model in MODELS.items() if not model.supports.unsupported_reason(given)}
    assert suited == {"springs", "residual"}


def test_parallel_fingers_leave_their_opening_free():
    keys = pliant.parallel_fingers(0.08, 0.05, 0.01, pointing=(0, 0, 2), across=(1, 0, 0))
    assert_allclose(keys["finger_openings"], [[0, 0.08]])
    assert_allclose(keys["finger_capsules"][0, :, 1], [[x, 0, 0, x, 0, -0.05, 0.01] for x in (0.01, 0.05)])


def test_a_jaw_turns_about_its_hinge():
    keys = pliant.single_jaw(0.07, 0.06)
    fixed, jaw = keys["finger_capsules"][0].swapaxes(0, 1)
    assert not np.ptp(fixed, axis=0).any() and not np.ptp(jaw[:, 3:], axis=0).any()
    assert_allclose(np.linalg.norm(jaw[:, :3] - jaw[:, 3:6], axis=1), 0.06)
    assert_allclose(np.linalg.norm(jaw[:, :3] - jaw[0, :3], axis=1), keys["finger_openings"][0])


@pytest.mark.parametrize(
    "keys", [{"stroke": 80}, {"radius": 0}, {"across": (0, 0, 1)}, {"pointing": (0, 0, 0)}]
)
@pytest.mark.parametrize("shape", [pliant.parallel_fingers, pliant.single_jaw])
def test_impossible_fingers_are_refused(shape, keys):
    with pytest.raises(pliant.InputError, match=next(iter(keys))):
        shape(**{"stroke": 0.05, "length": 0.05} | keys)


def test_a_mesh_file_that_cannot_be_an_obstacle_is_refused(tmp_path):
    trimesh.creation.box((100, 100, 100)).export(tmp_path / "millimetres.obj")
    trimesh.creation.icosphere(4).export(tmp_path / "fine.ply")
    (tmp_path / "flat.obj").write_text("v 0 0 0\nv 0 0 0\nv 1 0 0\nf 1 2 3\n")
    faults = {
        "millimetres.obj": "`units`",
        "fine.ply": "Simplify",
        "flat.obj": "`obstacle_faces`",
        "no.stl": "",
    }
    for name, message in faults.items():
        with pytest.raises(pliant.InputError, match=f"{name}.*{message}"):
            pliant.load_obstacle(tmp_path / name)

"""Twins from dimensions, and twins with a changed material."""

import numpy as np
import pytest
import trimesh

import pliant
from tests.scenes import G, at_rest

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")


def values(twin):
    return {each.key or each.name: each.value for each in twin.material()}


def test_a_new_rod_sags_as_beam_theory_says():
    bend, mass, length = 0.02, 0.02, 0.3
    twin = pliant.new("rope", length, mass=mass, nodes=13, stretch=500, bend=bend, drag=20.0)
    assert values(twin)["length"] == pytest.approx(length) and values(twin)["bend"] == pytest.approx(bend)
    assert values(twin)["twist"] == pytest.approx(0.75 * bend)
    episode = at_rest({"points": twin.model.structure.reference}, 1.5, driven=[0, 1]).converted(up="z")
    free = length * 11 / 12
    sag = episode.points[0, -1, 2] - twin.predict(episode).points[-1, -1, 2]
    assert sag == pytest.approx(mass / length * G * free**4 / (8 * bend), rel=0.05)


@pytest.mark.parametrize(
    ("kind", "size", "constants", "measure"),
    [
        ("cloth", (0.4, 0.2), {"stretch": 50.0, "bend": 1e-5, "friction": 0.8}, ("area", 0.08)),
        ("solid", (0.1, 0.08, 0.06), {"youngs": 5e3, "poisson": 0.4}, ("volume", 4.8e-4)),
    ],
)
def test_a_new_object_has_its_size_and_constants_and_rests_on_the_table(
    kind, size, constants, measure, tmp_path
):
    pliant.new(kind, size, mass=0.1, nodes=60, **constants).save(tmp_path / "a.twin")
    twin = pliant.load(tmp_path / "a.twin")
    assert {key: values(twin)[key] for key in constants} == pytest.approx(constants, rel=1e-4)
    assert values(twin)[measure[0]] == pytest.approx(measure[1], rel=0.15)
    start = twin.model.object.rest_episode()
    episode = at_rest({"points": start.points[0]}, 0.3, ground=start.ground)
    assert np.abs(twin.predict(episode).points - episode.points).max() < 0.01


def test_a_new_solid_from_a_mesh(tmp_path):
    trimesh.creation.icosphere(radius=0.05).export(tmp_path / "ball.stl")
    twin = pliant.new("solid", shape=tmp_path / "ball.stl", mass=0.1, nodes=80)
    assert values(twin)["volume"] == pytest.approx(4 / 3 * np.pi * 0.05**3, rel=0.2)


def test_a_shape_in_millimetres_is_refused(tmp_path):
    trimesh.creation.box([60, 40, 30]).export(tmp_path / "box.stl")
    with pytest.raises(pliant.InputError, match=r"box\.stl: spans 60 units.*millimetres"):
        pliant.new("solid", shape=tmp_path / "box.stl", mass=0.1)


@pytest.mark.parametrize("radius", [0.004, 0.03])
def test_a_rope_has_the_radius_of_its_tube(tmp_path, radius):
    trimesh.creation.cylinder(radius, segment=[[0, 0, 0], [0.5, 0, 0]]).export(tmp_path / "tube.stl")
    constants = pliant.new("rope", shape=tmp_path / "tube.stl", mass=0.05).model.constants
    assert [constants.value(key).item() for key in ("clearance", "skin")] == pytest.approx([radius] * 2, 0.1)


@pytest.mark.parametrize(
    ("arguments", "keys", "message"),
    [
        (("string", 1.0), {}, "Choose from"),
        (("cloth", 1.0), {}, "its two sides"),
        (("rope",), {}, "Give either"),
        (("rope", -1.0), {}, "`size` is -1"),
        (("rope", 1.0), {"youngs": 1e6}, "no constant 'youngs'"),
        (("rope", 1.0), {"stretch": 1e12}, "can be .* N"),
    ],
)
def test_an_impossible_new_object_is_refused(arguments, keys, message):
    with pytest.raises(pliant.InputError, match=message):
        pliant.new(*arguments, mass=0.1, **keys)


def test_an_edit_changes_one_constant_and_leaves_the_original(twin, recordings):
    before = values(twin)
    stiffer = twin.with_material(bend=2 * before["bend"])
    assert values(stiffer) == pytest.approx(before | {"bend": 2 * before["bend"]}, rel=1e-4)
    assert (
        values(twin) == before
        and "Edited" in dict(stiffer.describe())
        and "Edited" not in dict(twin.describe())
    )
    assert np.abs(stiffer.predict(recordings[0]).points - twin.predict(recordings[0]).points).max() > 0.005


def test_a_constant_that_has_to_follow_an_edit_is_named():
    with pytest.warns(pliant.PliantWarning, match="twist stiffness GJ had to follow"):
        pliant.new("rope", 0.6, mass=0.036, bend=1e-4).with_material(bend=4e-3)


def test_a_heavier_twin_keeps_its_stiffness_and_moves_otherwise(twin, recordings):
    heavy = twin.with_material(mass=0.3)
    assert values(heavy) == pytest.approx(values(twin), rel=1e-4)
    assert np.abs(heavy.predict(recordings[0]).points - twin.predict(recordings[0]).points).max() > 0.005


def test_the_commands(run, recordings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = run(
        *[
            "new",
            "rope",
            "--size",
            "0.6",
            "0.01",
            "--mass",
            "0.04",
            "--set",
            "bend=2e-3",
            "drag=0.5",
            "--set",
            "friction=0.3",
            "-o",
            "a.twin",
        ]
    )
    assert status == 0 and "0.002 N m^2 (given)" in out and "is a guess" in out
    assert run(*["edit", "a.twin", "--set", "friction=0.9", "-o", "b.twin"])[0] == 0
    assert [values(pliant.load(name))["friction"] for name in ("a.twin", "b.twin")] == pytest.approx(
        [0.3, 0.9]
    )
    recordings[0].save("take.npz")
    assert (
        run(
            *[
                "fit",
                "take.npz",
                "--model",
                "springs",
                "--steps",
                "8",
                "--fix",
                "drag=0.9",
                "--bound",
                "bend=1e-3:",
                "-o",
                "c.twin",
            ]
        )[0]
        == 0
    )
    assert values(pliant.load("c.twin"))["drag"] == pytest.approx(0.9)
    assert run(*["fit", "take.npz", "--start", "c.twin", "--steps", "4", "-o", "d.twin"])[0] == 0
    refused = {
        "edit a.twin --set friction=0.9 -o a.twin": "would be lost",
        "fit take.npz --start c.twin -o c.twin": "would be lost",
        "edit a.twin -o e.twin": "nothing to change",
        "edit a.twin --set friction 0.9 -o e.twin": "with no space",
        "edit a.twin --set friction=0,9 -o e.twin": "Give a number",
        "edit a.twin --set mass=1 -o e.twin": "not one of the constants",
        "fit take.npz --bound drag=1 -o e.twin": "LOW:HIGH",
    }
    for command, message in refused.items():
        status, _, err = run(*command.split())
        assert status == 2 and message in " ".join(err.split()), command

import dataclasses
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import pliant
from pliant.twin.action_range import ActionRange
from pliant.viewer import Viewer
from pliant.viewer.session import DragSession
from tests.models.test_softbody import pneumatic, recorded, unfitted
from tests.planning.test_far import FAR, shifted
from tests.soft_arms import arm_twin
from tests.tables import MODELS, ROPE_POINTS, lying, spring_twin, twin_and_start

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def lifted(session, place, ticks=8):
    session.grab(place)
    session.drag(place + np.array([0, 0, 0.08]))
    for _ in range(ticks):
        session.tick()
    return session.simulation.particles


@pytest.mark.parametrize("model", MODELS)
def test_every_model_is_dragged_and_plays_the_drag_back(model):
    twin, start = twin_and_start(model)
    session = DragSession(twin, start)
    before = session.simulation.particles
    top = (before @ [1, 0, 1]).argmax()
    assert lifted(session, before[top])[top, 2] > before[top, 2] + 0.06
    episode = session.episode()
    assert episode.gripper_closed[:, 0].all()
    played = DragSession(twin, episode).prediction(episode)
    assert played.shape == (episode.frame_count, *before.shape)
    assert played[-1, top, 2] > before[top, 2] + 0.04


def test_a_saved_drag_replays_and_the_material_counts():
    twin = spring_twin("rope")
    session = DragSession(twin, lying("rope"))
    with pytest.raises(pliant.InputError, match="Nothing has been dragged or"):
        session.episode()
    limp = lifted(session, ROPE_POINTS[15], 20)
    session.release()
    for _ in range(60):
        session.tick()
    episode = session.episode()
    assert episode.duration == pytest.approx(21 / 30 + 1, abs=0.05) and not episode.gripper_closed[-1].any()
    np.testing.assert_allclose(twin.predict(episode).points[21], limp, atol=0.005)
    np.testing.assert_allclose(DragSession(twin, episode).prediction(episode)[21], limp, atol=0.005)
    session.set_material({"bend": 16e-3 / 0.45})
    session.reset()
    assert lifted(session, ROPE_POINTS[15], 20)[:, 2].mean() > 1.2 * limp[:, 2].mean()


def test_a_clamp_is_dragged_and_stays(twin, recordings):
    session, start = DragSession(twin, recordings[0]), recordings[0].points[1]
    played, predicted = session.prediction(recordings[0]), twin.predict(recordings[0]).points
    np.testing.assert_allclose(played[2:, 2:7], predicted[2:, 2:7], atol=1e-4)
    lifted(session, start[0].astype(float))
    session.release()
    session.tick()
    np.testing.assert_allclose(
        (session.simulation.particles - start)[[0, 1, 8], 2], [0.08, 0.08, 0], atol=0.005
    )


def test_an_actuator_that_the_fit_never_moved_stays_put():
    scene = pneumatic(1.0)
    scene.muscle("idle", path=[(0, 0.015, 0.03), (0.09, 0.015, 0.03)], radius=0.01)
    episode = recorded(scene, np.outer([0, 0, 1, 2], [1.0, 0]))
    twin = unfitted(episode, scene)
    twin.actions = ActionRange.of_all([episode])
    with Viewer(twin, port=0) as viewer:
        viewer.tick()
        assert [slider.disabled for slider in viewer._actuators] == [False, True]


def test_a_start_outside_the_fit_s_range_still_gets_its_slider():
    scene = pneumatic(1.0)
    episode = recorded(scene, np.outer([0, 0, 1, 2], [1.0]))
    twin = unfitted(episode, scene)
    twin.actions = ActionRange.of_all([episode])
    with Viewer(twin, dataclasses.replace(episode, controls=episode.controls + 3), port=0) as viewer:
        assert [(each.min, each.max, each.value) for each in viewer._actuators] == [(0, 3, 3)]


def test_a_soft_arm_is_driven_by_its_sliders_and_has_no_gripper():
    twin = arm_twin(neutral=1500)
    with Viewer(twin, port=0) as viewer:
        session, sliders = viewer.session, viewer._actuators
        shown = [(each.label, each.min, each.max, each.value) for each in sliders]
        assert shown == [(name, 1499, 1501, 1500) for name in twin.model.object.control_names]
        assert not viewer._tools
        before = session.simulation.particles
        np.testing.assert_allclose(lifted(session, before[-1], 2), before, atol=1e-3)
        sliders[0].value = 1500.5
        viewer._set_controls()
        for _ in range(12):
            viewer.tick()
        assert np.abs(viewer._object_view.mesh.vertices - before).max() > 0.02
        episode = session.episode()
        viewer._sliders["mass"].value = 0.4
        viewer._set_material()
        assert {each.key: each.value for each in session.twin.material()}["mass"] == pytest.approx(0.4)
    assert episode.controls[[0, -1], 0].tolist() == [1500, 1500.5] and not episode.gripper_count


def test_the_sliders_show_physical_values_and_the_changed_twin_is_saved(tmp_path):
    with Viewer(
        spring_twin("rope").with_material(mass=0.09), lying("rope"), port=0, folder=tmp_path
    ) as viewer:
        slider = viewer._sliders["bend"]
        assert (slider.label, slider.value) == ("bending stiffness EI, N m^2", pytest.approx(2e-4))
        slider.value = 3e-4
        viewer._set_material()
        viewer._save_twin()
    found = {each.key: each.value for each in pliant.load(tmp_path / "edited-000.twin").material()}
    assert found["bend"] == pytest.approx(3e-4)


def test_obstacles_that_the_model_cannot_feel_are_refused():
    twin, start = twin_and_start("particle-grid")
    with pytest.raises(pliant.InputError, match="would pass through them"):
        DragSession(twin, dataclasses.replace(start, spheres=[[1, 1, 0, 0.02]]))


def test_far_from_the_origin_the_browser_gets_the_same_scene():
    shown = []
    for shift in (np.zeros(3), FAR):
        twin, start = spring_twin("rope"), shifted(lying("rope"), shift)
        session = DragSession(twin, start)
        lifted(session, ROPE_POINTS[15] + shift)
        with Viewer(twin, session.episode(), port=0) as viewer:
            viewer._mode.value, viewer._playing.value, viewer._frame.value = "Playback", False, 8
            viewer.tick()
            ring_centres = viewer._object_view.mesh.vertices.reshape(-1, 8, 3).mean(1)
            shown.append((ring_centres, viewer._points.points, viewer._tools[0].position))
    assert shown[0][1][15, 2] > 0.06
    for near, far in zip(*shown, strict=True):
        np.testing.assert_allclose(far, near, atol=1e-3)


def test_an_address_that_cannot_be_had_is_refused():
    with pytest.raises(pliant.InputError, match="cannot listen"):
        Viewer(spring_twin("rope"), port=70_000)


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
@pytest.mark.parametrize("model", ["springs", "splat-graph"])
def test_in_a_browser(model, tmp_path):
    """`PLIANT_SCREENSHOTS` names a folder in which to keep the pictures."""
    twin, start = (spring_twin("cloth"), lying("cloth")) if model == "springs" else twin_and_start(model)
    session = DragSession(twin, start)
    lifted(session, session.simulation.particles[0], 20)
    shots = Path(os.environ.get("PLIANT_SCREENSHOTS", tmp_path))
    with Viewer(twin, session.episode(), port=0, folder=tmp_path) as viewer, sync_playwright() as driver:
        assert viewer.url.startswith("http://127.0.0.1:")
        flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = driver.chromium.launch(executable_path=CHROMIUM, args=flags).new_page(
            viewport={"width": 900, "height": 560}
        )
        page.set_default_timeout(120_000)
        page.goto(viewer.url)

        def until(condition):
            deadline = time.monotonic() + 40
            while not condition():
                assert time.monotonic() < deadline
                viewer.tick()
                page.wait_for_timeout(50)

        def shown(name):
            page.screenshot(path=shots / f"{model}-{name}.png")
            return np.asarray(Image.open(shots / f"{model}-{name}.png").convert("RGB"))[:, :540].astype(int)

        def coloured(name):
            """The pixels (n, 2) left of the panel that are not grey."""
            image = shown(name)
            return np.argwhere((np.ptp(image, axis=-1) > 60) & (np.arange(540) > 40))[:, ::-1]

        page.get_by_text("Save the last drag").wait_for()
        until(lambda: len(coloured("start")) > 300)
        pixels, before = coloured("start"), viewer.session.simulation.particles
        x, y = pixels[np.linalg.norm(pixels - [490, 280], axis=1).argmin()].tolist()
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x, y - 150, steps=4)
        until(lambda: (viewer.session.simulation.particles - before)[:, 2].max() > 0.08)
        # The gripper shows as a dark blue ball.
        until(lambda: (shown("dragged")[: y - 60] @ [-1, -1, 1] > 40).sum() > 10)
        page.mouse.up()
        page.get_by_text("Save the last drag").click()
        until((tmp_path / "drag-000.npz").exists)
        saved = pliant.load_episode(tmp_path / "drag-000.npz")
        assert np.ptp(saved.gripper_position[saved.gripper_closed, 2]) > 0.04

        page.get_by_role("slider").last.press("End")
        until(lambda: viewer.session.simulation.scene.model is not twin.model)
        page.locator("input[value='Drag it']").first.click()
        page.get_by_role("option", name="Playback").click()
        until(lambda: page.get_by_role("slider").first.get_attribute("aria-valuenow") not in "0123456")
        # The recording's points are blue.
        until(lambda: (shown("playback")[:, 40:] @ [-1, 0, 1] > 80).sum() > 50)
        assert len(coloured("playback")) > 300

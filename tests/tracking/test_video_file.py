"""A phone's video file becomes a calibrated capture, from clicks that are given, kept or asked for."""

import shutil
import urllib.error
import urllib.request
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import pliant
from pliant.cli.clicks import ClickedVideo, Clicks
from pliant.cli.paths import captures_in
from pliant.clicking.server import ClickServer
from pliant.data.capture.plain_video import PlainVideo
from pliant.data.capture.reader import View
from pliant.data.capture.writer import write_capture
from pliant.perception import Board
from pliant.perception.masks import source
from pliant.perception.masks.prompts import OBJECT
from pliant.perception.rectangle import camera_from_rectangle
from tests.hand_videos import CAMERA, backdrop, dragged, phone_video, views_of
from tests.videos import FPS, rig

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
SHEET = np.array([[0, 0, 0], [0.297, 0, 0], [0.297, 0.21, 0], [0, 0.21, 0]]) - [0.15, 0.12, 0]
CORNERS = CAMERA.project(SHEET)[0]


def assert_alike(found, true):
    """In what does not depend on where the world's origin is."""
    assert found.K[0, 0] / found.size[0] == pytest.approx(true.K[0, 0] / true.size[0], rel=0.04)
    assert found.pose[2, 3] == pytest.approx(true.pose[2, 3], rel=0.04)
    assert found.pose[2, :3] == pytest.approx(true.pose[2, :3], abs=0.03)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 1, 0, 3], [1, 3, 0, 2]])
@pytest.mark.parametrize("sheet", [SHEET, SHEET[:, [1, 0, 2]]], ids=["wide", "tall"])
def test_four_corners_in_any_order_give_the_camera(order, sheet):
    (camera,) = rig(size=(1920, 1080), distance=0.8)
    clicks = camera.project(sheet)[0][order] + np.random.default_rng(0).normal(0, 0.5, (4, 2))
    assert_alike(camera_from_rectangle(camera.size, clicks, (0.297, 0.21)), camera)


@pytest.mark.parametrize(("codec", "degrees", "suffix"), [("h264", 0, ".mp4"), ("hevc", -90, ".MOV")])
def test_a_large_shaky_video_with_an_uneven_clock_comes_out_upright_and_steady(
    tmp_path, codec, degrees, suffix
):
    (camera,) = rig(size=(720, 1280), distance=0.7)
    scene, times = backdrop(camera.size), [0, 17, 33, 70, 100, 160]
    images = [np.roll(scene, (3 * frame, -2 * frame), (0, 1)) for frame in range(len(times))]
    path = phone_video(tmp_path / f"take{suffix}", images, codec=codec, milliseconds=times, degrees=degrees)
    capture = pliant.load_video(path, corners=camera.project(SHEET)[0].tolist())
    assert (capture.name, capture.cameras[0].size, capture.click_scale) == ("take", (540, 960), 0.75)
    assert capture.time == pytest.approx([0, 0.033, 0.07, 0.1, 0.16], abs=1e-3)
    assert_alike(capture.cameras[0], camera)
    expected = cv2.resize(scene, (540, 960), interpolation=cv2.INTER_AREA).astype(int)
    assert np.abs(capture.view(4, 0).color - expected)[20:-20, 20:-20].mean() < 9


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_frames_are_turned_and_mirrored_as_a_player_shows_them(tmp_path, degrees, mirrored):
    scene = backdrop((96, 64))
    video = PlainVideo(phone_video(tmp_path / "a.mov", [scene] * 2, degrees=degrees, mirrored=mirrored))
    for image in (video.first, next(video.frames(96))[1]):
        assert np.abs(image.astype(int) - scene).mean() < 12


def test_check_describes_a_video_file_and_refuses_a_broken_one(tmp_path, run):
    path = phone_video(tmp_path / "My clip.MOV", [np.roll(backdrop((240, 320)), 4 * k, 1) for k in range(7)])
    _, facts, _ = run("check", str(path))
    assert "240 x 320" in facts and "7 over" in facts and "the camera has moved too much" in facts
    assert captures_in(str(tmp_path)) == [path]
    for name, content, message in (
        ("cut.mp4", path.read_bytes()[:-100], "cut short"),
        ("other.webm", bytes(range(100)), "convert it to an MP4"),
    ):
        (tmp_path / name).write_bytes(content)
        status, _, error = run("check", str(tmp_path / name))
        assert status == 2 and message in error


def test_a_board_gives_the_camera(tmp_path):
    (camera,), board = rig(size=(960, 720), distance=0.6), Board(5, 4, 0.05, 0.037)
    picture = board.pattern().generateImage((1100, 900), marginSize=50)
    on_table = np.array([[-0.125, 0.1, 0], [0.125, 0.1, 0], [0.125, -0.1, 0], [-0.125, -0.1, 0]])
    outer = np.float32([[50, 50], [1050, 50], [1050, 850], [50, 850]]) - 0.5
    warp = cv2.getPerspectiveTransform(outer, np.float32(camera.project(on_table)[0]))
    image = cv2.warpPerspective(cv2.GaussianBlur(picture, (0, 0), 1.2), warp, camera.size, borderValue=200)
    path = phone_video(tmp_path / "a.mp4", [np.dstack([image] * 3)] * 2)
    assert_alike(pliant.load_video(path, board=board).cameras[0], camera)


def corner_options(corners=CORNERS):
    return [f"--corner={x},{y}" for x, y in corners]


@pytest.mark.parametrize(
    ("shift", "options", "message"),
    [
        (0, [], "has no scale"),
        (0, corner_options()[:3], "Give four"),
        (0, [*corner_options(), "--rectangle", "297,210"], "in metres"),
        (0, [*corner_options(), "--rectangle", "0.6,0.1"], "no camera sees a rectangle"),
        (0, corner_options([(100, 100), (102, 101), (200, 100), (150, 200)]), "do not make a rectangle"),
        (0, ["--board", "5,4,0.05,0.037"], "does not show the board"),
        (4, corner_options(), "the camera has moved too much"),
    ],
)
def test_a_video_that_cannot_be_used_is_refused_with_advice(tmp_path, run, shift, options, message):
    path = phone_video(tmp_path / "a.mp4", [np.roll(backdrop(CAMERA.size), shift * k, 1) for k in range(7)])
    status, _, error = run("track", str(path), "--object", "160,120", *options, "-o", str(tmp_path / "a.npz"))
    assert status == 2 and message in error and len(error.splitlines()) == 1


def test_a_video_file_is_no_output(tmp_path, run):
    path = phone_video(tmp_path / "a.mp4", [backdrop(CAMERA.size)] * 2)
    before = path.read_bytes()
    status, _, error = run(
        "track", str(path), *corner_options(), "-o", str(tmp_path / "a.npz"), "--preview", str(path)
    )
    assert status == 2 and "part of the input" in error and path.read_bytes() == before


def test_clicks_are_kept_for_a_copy_and_new_ones_replace_them(tmp_path):
    path = phone_video(tmp_path / "a.mp4", [backdrop(CAMERA.size)] * 2)
    ClickedVideo(path, Clicks([[1.0, 2.0]], [[3.0, 4.0]], CORNERS.tolist())).keep()
    copy = tmp_path / "b.mp4"
    shutil.copy(path, copy)
    assert ClickedVideo(copy, Clicks()).marks == {"object": [[1, 2]], "hand": [[3, 4]]}
    assert ClickedVideo(copy, Clicks([[5.0, 6.0]])).marks == {"object": [[5, 6]], "hand": []}


def test_the_hands_clicks_are_kept_for_a_capture_with_only_the_object_s_masks(tmp_path):
    write_capture(
        tmp_path, [CAMERA], FPS, ([replace(view, occluder=None)] for view in views_of(dragged, frames=2))
    )
    ClickedVideo(tmp_path, Clicks(hand=[[3.0, 4.0]])).keep()
    assert ClickedVideo(tmp_path, Clicks()).marks["hand"] == [[3, 4]]


@pytest.fixture(scope="module")
def large_video(tmp_path_factory):
    """The path and the corners of a full HD video of a faint square on a plain table."""
    image = np.full((1080, 1920, 3), 200, np.uint8)
    image[400:800, 800:1200], image[580:620, 980:1020] = 180, 0
    path = phone_video(tmp_path_factory.mktemp("video") / "a.mp4", [image] * 2)
    return path, rig(size=(1920, 1080), distance=0.8)[0].project(SHEET)[0].tolist()


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        ((800, 400, 1200, 800), None),
        ((100, 100, 500, 500), "no object at 100,100,500,500, only a plain surface"),
        ((1000, 600), "1000,600 selects only a small patch"),
        ((2000, 600), "2000,600 is outside the image of 1920 x 1080"),
    ],
)
def test_clicks_on_no_object_are_refused_in_the_file_s_own_pixels(large_video, monkeypatch, mark, message):
    def start(view, prompts):
        """As SAM does: a box is filled, and a click selects the print under it."""
        prompt, labels = prompts[OBJECT], np.zeros(view.color.shape[:2], np.uint8)
        box = prompt.clicks[0] + [[-10], [10]] if prompt.box is None else prompt.box
        left, top, right, bottom = box.ravel().astype(int)
        labels[top:bottom, left:right] = OBJECT
        return labels

    monkeypatch.setattr(source, "_segmenter_factory", lambda *_: (lambda: SimpleNamespace(start=start), ""))
    capture = pliant.load_video(large_video[0], corners=large_video[1])
    with pytest.raises(pliant.InputError, match=message) if message else nullcontext():
        assert pliant.Film(capture, object=[mark]).views(0)[0].mask[300, 500]


def test_the_page_is_on_loopback_under_a_secret_path():
    with ClickServer(backdrop((64, 48)), [], [], needs_scale=False) as server:
        assert server.url.startswith("http://127.0.0.1:")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert opener.open(f"{server.url}frame.png").read().startswith(b"\x89PNG")
        for url, body, code in (
            (server.url[:-2] + "/frame.png", None, 404),
            (f"{server.url}done", b"[", 400),
        ):
            with pytest.raises(urllib.error.HTTPError, match=str(code)):
                opener.open(url, body)


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium is installed")
def test_the_page_shows_masks_and_returns_the_clicks_in_the_frame_s_pixels(tmp_path, monkeypatch):
    def boxed(view, prompts):
        """In place of SAM, which has its own test and is slow."""
        left, top, right, bottom = prompts[OBJECT].box.astype(int)
        labels = np.zeros(view.color.shape[:2], np.uint8)
        labels[top:bottom, left:right] = OBJECT
        return labels

    monkeypatch.setattr(ClickServer, "_segmenter", SimpleNamespace(start=boxed))
    small = next(views_of(dragged))
    color, mask = (each.repeat(5, 0).repeat(5, 1) for each in (small.color, small.mask))
    view = View(CAMERA.resized((1600, 1200)), color, mask=mask)
    (top, left), (bottom, right) = np.argwhere(view.mask).min(0), np.argwhere(view.mask).max(0)
    corners = view.camera.project(SHEET)[0]
    with ClickServer(view.color, [], [], needs_scale=True) as server, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM).new_page(
            viewport={"width": 1000, "height": 800}
        )
        page.goto(server.url)
        expect(page.get_by_role("status")).to_contain_text("Drag a box")
        canvas = page.locator("canvas").bounding_box()

        def at(x, y):
            return canvas["x"] + (x + 0.5) * canvas["width"] / 1600, canvas["y"] + (y + 0.5) * canvas[
                "height"
            ] / 1200

        page.get_by_text("Done").click()
        expect(page.get_by_role("status")).to_contain_text("Click the object")
        page.mouse.move(*at(left, top))
        page.mouse.down()
        page.mouse.move(*at(right, bottom))
        page.mouse.up()
        expect(page.get_by_role("status")).to_contain_text("Drag a box")
        red, _, blue, _ = page.evaluate(
            "[...document.querySelector('canvas').getContext('2d').getImageData(640, 500, 1, 1).data]"
        )
        assert red > blue and view.color[625, 800, 0] < view.color[625, 800, 2]
        page.get_by_label("Corners").check()
        for corner in [(5, 5), *corners]:
            page.mouse.click(*at(*corner))
        page.screenshot(path=tmp_path / "page.png")
        page.get_by_text("Done").click()
        expect(page.get_by_role("status")).to_contain_text("close this page")
        clicks = server.wait()
    assert np.abs(np.subtract(clicks["object"], [[left, top, right, bottom]])).max() < 3
    assert np.abs(clicks["corners"] - corners).max() < 3 and clicks["rectangle"] == "A4"

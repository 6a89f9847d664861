import dataclasses
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import pliant
from pliant.cli import main
from pliant.fitting.dataset import Dataset
from pliant.fitting.fit_model import fit_model
from pliant.fitting.image_objective import ImageObjective
from pliant.fitting.image_targets import ImageTargets
from pliant.fitting.recipes import RECIPES
from pliant.fitting.request import FitRequest
from pliant.geometry.registration import tracking
from pliant.models import ModelSettings, SplatGraph
from pliant.splats import reconstruction
from pliant.twin.video_start import initial_splats_for
from tests import hand_videos
from tests.videos import dome, filmed, rig

pytestmark = pytest.mark.filterwarnings("ignore::pliant.PliantWarning")
FRAMES = 14
SHIFTS = np.outer(np.linspace(0, 1, FRAMES) ** 2, [0.07, 0.03, 0])
TOOL = SHIFTS + np.array([0, 0, 0.08])


def dragged(folder, keep):
    """A gripper slides a stiff dome by its top."""
    actions = {"gripper_position": TOOL[:, None], "gripper_radius": np.array([0.02])}
    scene = {"motion": lambda rest, frame: dome(rest) + SHIFTS[frame], "tool": TOOL.__getitem__}
    return filmed(
        folder, rig(3, size=(97, 72)), FRAMES, keep=("mask", "occluder", *keep), actions=actions, **scene
    )


@pytest.fixture(scope="module", autouse=True)
def brief_reconstructions():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reconstruction, "_FEWEST_STEPS", 40)
        patch.setattr(reconstruction, "_STEPS_PER_VIEW", 1)
        yield


@pytest.fixture(scope="module", autouse=True)
def shared_registrations():
    """Many fits here start from the same splats. A mesh is posed once in each cloud."""
    register, poses = tracking.register_globally, {}

    def once(template, cloud, ground):
        key = template.structure.kind, template.structure.reference.tobytes(), cloud.tobytes(), ground
        if key not in poses:
            poses[key] = register(template, cloud, ground)
        return poses[key].copy()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracking, "register_globally", once)
        yield


@pytest.fixture(scope="module")
def home(tmp_path_factory, brief_reconstructions):
    folder = tmp_path_factory.mktemp("color")
    dragged(folder / "color", ()), dragged(folder / "rgbd", ("depth",))
    main(["fit", str(folder / "color"), "--model", "auto", "--steps", "12", "-o", str(folder / "a.twin")])
    return folder


@pytest.fixture
def folder(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in home.iterdir():
        (tmp_path / path.name).symlink_to(path)
    return tmp_path


def test_a_twin_from_colour_alone_predicts_the_video_better_than_still(folder, run):
    result = json.loads(run("eval", "a.twin", "color", "--json", "--report", "a.html")[1])
    assert result["model"] == "splat-graph" and result["twin"]["mde_mm"] is None
    assert (
        result["twin"]["psnr_db"] > result["still"]["psnr_db"] + 1
        and "Mask IoU" in (folder / "a.html").read_text()
    )
    result = json.loads(run("eval", "a.twin", "rgbd", "--json")[1])
    assert result["twin"]["mde_mm"] < 0.7 * result["still"]["mde_mm"] and result["twin"]["abs_rel"] < 0.03


def test_a_prediction_reads_the_first_frame_alone_and_can_be_drawn(folder, run):
    shutil.copytree("color", "spoilt")
    for path in (path for path in (folder / "spoilt").glob("*/*/*.png") if path.stem != "000000"):
        path.write_bytes(b"")
    assert run("predict", "a.twin", "color", "spoilt", "-o", "out")[0] == 0
    first, second = pliant.load_episodes("out", warn=False)
    assert np.array_equal(first.points, second.points) and np.isfinite(first.points).all()
    assert run("render", "a.twin", "color", "--camera", "left", "--background=0,0,0", "-o", "frames")[0] == 0
    drawn, view = (
        np.asarray(Image.open("frames/left.png")).max(-1) > 30,
        pliant.load_capture("color").view(FRAMES - 1, 1),
    )
    assert (drawn & view.mask).sum() > 0.7 * (drawn | view.mask).sum()
    assert run("render", "a.twin", "-o", "rest")[0] == 0 and "Gaussians" in run("check", "a.twin")[1]


def test_depth_and_tracks_are_used_only_when_asked_for(folder, monkeypatch):
    losses, loss = [], ImageObjective.loss
    monkeypatch.setattr(ImageObjective, "loss", lambda *given: losses.append(loss(*given)) or losses[-1])

    def learned(capture, **options):
        losses.clear()
        twin = pliant.fit(pliant.load_capture(capture), model="splat-graph", steps=2, **options)
        return twin.model.body.splats.centres, losses[0].total

    plain, ignored = learned("color"), learned("rgbd")
    assert all(map(torch.equal, plain, ignored))
    assert not torch.equal(learned("rgbd", use="depth")[0], plain[0])
    assert not torch.equal(learned("rgbd", use="tracks")[1], plain[1])


def test_pictures_alone_teach_it_where_the_points_go(folder):
    take = initial_splats_for(pliant.load("a.twin"), pliant.load_capture("color"))
    truth, settings = take.episode.points[0] + SHIFTS[:, None], ModelSettings(structure="cloth")
    untrained = pliant.Twin(SplatGraph.of_splats(take.splats, take.episode, settings))
    fitted = fit_model(
        RECIPES["splat-graph"], Dataset.of_videos([take]), FitRequest(1, 20, 0, settings, None, False, None)
    )
    before, after = (
        np.linalg.norm(each.predict(take).points - truth, axis=-1).mean() for each in (untrained, fitted)
    )
    assert after < 0.7 * before


def test_hidden_pixels_do_not_count(folder):
    take = initial_splats_for(pliant.load("a.twin"), pliant.load_capture("color"))
    shot = ImageTargets(take.film, 1, depth=False).at(0)[0]
    spoilt = dataclasses.replace(
        shot.view, color=np.where(shot.view.occluder[..., None], 255, shot.view.color)
    )
    assert (shot.view.occluder & (shot.view.mask > 0)).any()
    assert float(type(shot)(spoilt).image_error(take.splats)) == pytest.approx(
        float(shot.image_error(take.splats)), rel=0.03
    )
    unhidden = dataclasses.replace(spoilt, occluder=np.zeros_like(spoilt.occluder))
    assert type(shot)(unhidden).image_error(take.splats) > 1.1 * shot.image_error(take.splats)


def test_a_camera_that_has_lost_the_object_is_left_out(folder):
    shutil.copytree("color", "lost")
    Image.new("L", (97, 72)).save("lost/left/mask/000001.png")
    shots = ImageTargets(pliant.Film("lost"), 2, depth=False)
    assert (len(shots.at(0)), len(shots.at(1))) == (3, 2)


def test_a_fit_on_several_captures_resumes_to_the_same_twin(folder):
    first = initial_splats_for(pliant.load("a.twin"), pliant.load_capture("color"))
    second = dataclasses.replace(first, episode=dataclasses.replace(first.episode, name="second"))

    def fitted(checkpoint, resume=False, progress=None, **settings):
        request = FitRequest(1, 3, 0, ModelSettings(**settings), checkpoint, resume, progress)
        return fit_model(RECIPES["splat-graph"], Dataset.of_videos([first, second]), request)

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(pliant.FitInterrupted):
        fitted("a.resume", progress=interrupt)
    whole, resumed = fitted(None), fitted("a.resume", resume=True)
    assert len(whole.summary["training_episodes"]) == len(whole.summary["validation_episodes"]) == 1
    assert all(map(torch.equal, whole.model.parameters(), resumed.model.parameters()))
    for part in ("consistency", "coarse"):
        other = fitted(None, leave_out=(part,))
        assert not all(map(torch.equal, whole.model.parameters(), other.model.parameters()))


def test_eval_tracks_with_the_one_camera_that_has_depth(folder, run):
    shutil.copytree("rgbd", "mixed")
    for name in ("left", "right"):
        shutil.rmtree(f"mixed/{name}/depth")
    result = json.loads(run("eval", "a.twin", "mixed", "--json")[1])
    assert result["observe"] == 1 and result["twin"]["mde_mm"] < result["still"]["mde_mm"]


def test_video_that_is_upside_down_is_refused(folder):
    capture = pliant.load_capture("color")
    with pytest.raises(pliant.InputError, match="every camera looks upward"):
        pliant.fit(capture.moved(np.diag([1.0, -1, -1, 1])), model="splat-graph")


def test_one_colour_camera_and_hands_are_enough(tmp_path, run):
    clip, twin = hand_videos.filmed(tmp_path / "lift", hand_videos.peeled), tmp_path / "a.twin"
    assert (
        run(
            "fit",
            str(clip),
            "--model",
            "splat-graph",
            "--structure",
            "cloth",
            "--steps",
            "2",
            "-o",
            str(twin),
        )[0]
        == 0
    )
    assert run("predict", str(twin), str(clip), "-o", str(tmp_path / "out"))[0] == 0
    points = pliant.load_episodes(tmp_path / "out", warn=False)[0].points
    truth = hand_videos.peeled(points[0] * [1, 1, 0], len(points) - 1)
    twin_error, still_error = (
        np.linalg.norm(each - truth, axis=-1).mean() for each in (points[-1], points[0])
    )
    assert twin_error < 0.7 * still_error


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit color -o b.twin --model splat-graph --use depth", "has no depth images"),
        ("fit color -o b.twin --model splat-graph --leave-out gate", "choose from: consistency, coarse"),
        ("fit rgbd -o b.twin --model splat-graph --max-nodes 9", "has no `max_nodes`"),
        ("fit color -o b.twin --model auto --max-nodes 9", "has no `max_nodes`"),
        ("predict a.twin color -o out --observe 14", "`observe` is 14"),
    ],
)
def test_a_bad_command_exits_2(folder, run, command, message):
    status, out, err = run(*command.split())
    assert (status, out) == (2, "") and message in err

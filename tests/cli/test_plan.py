import av
import numpy as np
import pytest
from PIL import Image

import pliant
from tests.soft_arms import arm_twin, circle
from tests.tables import ROPE_POINTS, lying, spring_twin

QUICK = ("--samples", "16", "--iterations", "1", "--moves", "1")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spring_twin("rope").save("rope.twin")
    lying("rope").save("start.npz")
    lying("rope", points=ROPE_POINTS + np.array([0.08, 0, 0])).save("goal.npz")


def test_it_writes_an_episode_a_video_and_the_goal(run):
    said = "--say", "move the right end to the Märker", "--place", "Märker=0.5,0.05,0"
    status, out, _ = run("plan", "rope.twin", "start.npz", "-o", "out.npz", *said, *QUICK)
    assert status == 0 and '"place": "Märker"' in out and ": reached" in out
    episode = pliant.load_episode("out.npz")
    assert episode.points[-1, -1] == pytest.approx([0.5, 0.05, 0.003], abs=0.01)
    with av.open("out.mp4") as video:
        assert video.streams.video[0].frames == episode.frame_count
    picture = np.asarray(Image.open("out.goal.png")).astype(int)
    assert (picture[..., 1] > picture[..., 0] + 80).any() and (
        picture[..., 0] > picture[..., 2] + 80
    ).sum() > 500


def test_a_recording_is_a_goal_and_a_preview_plans_nothing(run, tmp_path):
    assert run("plan", "rope.twin", "start.npz", "-o", "a.npz", "--goal", "goal.npz", "--preview")[0] == 0
    assert (tmp_path / "a.goal.png").exists() and not (tmp_path / "a.npz").exists()
    assert run("plan", "rope.twin", "start.npz", "-o", "a.npz", "--goal", "goal.npz", *QUICK)[0] == 0
    assert pliant.load_episode("a.npz").points[-1, 0, 0] == pytest.approx(0.08, abs=0.015)


def test_a_goal_out_of_reach_exits_with_3(run):
    limits = "--keypoint", "15,0.45,0,2", "--workspace", "0,-1,0,1,1,0.2", "--hold"
    status, out, _ = run("plan", "rope.twin", "start.npz", "-o", "out.npz", *limits, *QUICK)
    assert status == 3 and "NOT reached" in out and pliant.load_episode("out.npz").gripper_closed[-1].all()


def test_a_mask_and_an_image_model_give_goals(run, tmp_path):
    assert (
        run("synth", "rope", "-o", "world", "--episodes", "1", "--seconds", "0.1", "--cameras", "2")[0] == 0
    )
    truth, capture = pliant.load_episode("world/truth/rope-000.npz"), "world/captures/rope-000"
    pliant.Twin(pliant.models.Springs.create([truth], pliant.models.ModelSettings())).save("own.twin")
    Image.fromarray(np.roll(pliant.load_capture(capture).view(0, 0).mask, 20, 1)).save("mask.png")
    (tmp_path / "painter.py").write_text(
        "import numpy as np\ndef edit(image, text): return np.roll(image, 20, 1)\n"
    )
    centres = []
    for goal in (("--mask", "mask.png"), ("--say", "aside", "--image-model", "painter:edit")):
        assert run("plan", "own.twin", capture, "-o", "out.npz", *goal, "--preview")[0] == 0
        picture = np.asarray(Image.open("out.goal.png")).astype(int)
        green = picture[..., 1] > picture[..., 0] + 80
        # The two routes are given the same goal, which is not where the rope lies.
        assert green.sum() > 500 and (picture[..., 0] > picture[..., 1] + 60).sum() > 200
        centres.append(np.argwhere(green).mean(0))
    assert np.linalg.norm(centres[0] - centres[1]) < 0.05 * len(picture)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o out.npz", "in one way"),
        ("-o out.mp4 --goal goal.npz", "Give an .npz"),
        ("-o goal.npz --goal goal.npz", "would be replaced"),
        ("-o out.npz --say dance", "Try such as"),
        ("-o out.npz --say dance --place 1,2,3", "NAME=X,Y,Z"),
        ("-o out.npz --mask mask.png", "need a capture"),
        ("-o out.npz --goal goal.npz --speed 0", "`--speed`"),
        ("-o out.npz --goal goal.npz --speed 20", "`--speed`"),
        ("-o out.npz --goal goal.npz --camera front", "--camera needs --mask or --image-model"),
        ("-o out.npz --goal goal.npz --place a=1,2,3", "--place needs --say"),
        ("-o out.npz --say lift --image-model a:b --place a=1,2,3", "--place has no effect"),
        ("-o out.npz --goal goal.npz --workspace=", "--workspace is ''"),
        ("-o out.npz --say lift --llm=", "--llm is empty"),
        ("-o out.npz --keypoint 3,0,0,0 --keypoint 3,0,0.1,0", "names a point twice"),
        ("-o out.npz --keypoint 15,450,50,3", "Give the goal in metres"),
        ("-o out.npz --goal goal.npz --controls 0,1", "no actuators"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(run, tmp_path, arguments, message):
    status, _, error = run("plan", "rope.twin", "start.npz", *arguments.split())
    assert status == 2 and message in error and not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plan rope.twin -o out.npz --goal goal.npz --object 5,5", "--object needs START"),
        ("view rope.twin --hand 5,5", "--hand needs EPISODE"),
        ("view rope.twin -o start.npz", "is a file, not a folder"),
    ],
)
def test_an_option_that_cannot_be_obeyed_is_refused(run, arguments, message):
    status, _, error = run(*arguments.split())
    assert status == 2 and message in error


def test_a_soft_arm_follows_a_table(run, tmp_path):
    arm_twin().save("arm.twin")
    time, path = circle(seconds=0.6)
    np.savetxt("path.csv", np.column_stack([time, 1000 * path]), delimiter=",", header="t,x,y,z", comments="")
    command = "plan", "arm.twin", "--follow", "path.csv", "-o", "out.npz"
    status, out, _ = run(*command, "--units", "mm", "--rate-limit", "3")
    assert status == 0 and "point 2 follows" in out and (tmp_path / "out.mp4").exists()
    saved = pliant.load_episode("out.npz")
    assert np.abs(saved.controls).max() > 0.1 and np.linalg.norm(saved.points[-1, 2] - path[-1]) < 0.004
    assert run("plan", "arm.twin", "--follow", "out.npz", "-o", "again.npz", "--preview")[0] == 0
    for extra, message in [
        ((), "in metres"),
        (("--samples", "8"), "no effect"),
        (("--point", "0", "--say", "x"), "one way"),
    ]:
        status, _, error = run(*command, *extra)
        assert status == 2 and message in error

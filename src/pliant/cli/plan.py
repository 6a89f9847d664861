"""`pliant plan`. The function's signature and docstring are the command line."""

import json
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import Positional, arg

import pliant
from pliant._util.atomic import require_writable
from pliant._util.text import counted
from pliant.cli.inputs import one_recording
from pliant.cli.option_checks import require_effective
from pliant.cli.options import UNSTATED, Prompts, RobotPath, Stated, TwinPath, numbers
from pliant.cli.output import show_rows
from pliant.cli.paths import require_new
from pliant.errors import InputError, RepairWarning

if TYPE_CHECKING:
    from pliant.planning import Goal

OUT_OF_REACH = 3  # exit status
_USUAL_BATCH = 64
_NEEDS = {
    "--place": ("--say",),
    "--llm": ("--say",),
    "--image-model": ("--say",),
    "--endpoint": ("--llm",),
    "--camera": ("--mask", "--image-model"),
    "--base": ("--robot",),
    "--object": ("START",),
    "--hand": ("START",),
    "--point": ("--follow",),
    "--rate-limit": ("--follow",),
}
_EXCLUDES = {"--image-model": ("--llm", "--place"), "--robot": ("--controls",), "--follow": ("--robot",)}


def plan(
    twin: TwinPath,
    output: Annotated[str, arg(aliases=["-o"], metavar="OUT.npz")],
    start: Annotated[Positional[str | None], arg(metavar="START")] = None,
    say: Annotated[str | None, arg(metavar="COMMAND")] = None,
    goal: Annotated[str | None, arg(metavar="EPISODE")] = None,
    keypoint: Annotated[Prompts, arg(metavar="INDEX,X,Y,Z")] = [],  # noqa: B006
    mask: Annotated[str | None, arg(metavar="PNG")] = None,
    follow: Annotated[str | None, arg(metavar="FILE")] = None,
    point: Annotated[int | None, arg(metavar="INDEX")] = None,
    rate_limit: Annotated[str | None, arg(metavar="RATE")] = None,
    place: Annotated[Prompts, arg(metavar="NAME=X,Y,Z")] = [],  # noqa: B006
    llm: Annotated[str | None, arg(metavar="MODEL")] = None,
    endpoint: Annotated[str | None, arg(metavar="URL")] = None,
    image_model: Annotated[str | None, arg(metavar="MODULE:FUNCTION")] = None,
    camera: Annotated[str | None, arg(metavar="NAME")] = None,
    preview: bool = False,
    robot: RobotPath = None,
    base: Annotated[Prompts, arg(metavar="X,Y,Z,YAW")] = [],  # noqa: B006
    grippers: int | None = None,
    hold: bool = False,
    workspace: Annotated[str | None, arg(metavar="X,Y,Z,X,Y,Z")] = None,
    speed: float | None = None,
    turning: float | None = None,
    stretch: float | None = None,
    controls: Annotated[str | None, arg(metavar="LOW,HIGH")] = None,
    tolerance: float = 0.01,
    moves: int | None = None,
    samples: int | None = None,
    iterations: int | None = None,
    polish: int = 0,
    seconds: float | None = None,
    seed: int = 0,
    object: Prompts = [],  # noqa: B006
    hand: Prompts = [],  # noqa: B006
    device: str = "auto",
    stated: Stated = UNSTATED,
) -> None:
    """Plan how a robot takes the object to a goal, or along a path. Exits with 3 if the plan falls short.

    Args:
        twin: A .twin file.
        output: The plan as an episode. Its video goes to OUT.mp4, and the goal's picture to OUT.goal.png.
        start: An episode or a capture, whose first two frames are read, or 10 ms if that is more. By
            default the twin at rest.
        say: The goal in words, such as "fold the cloth in half".
        goal: An episode or a capture whose last frame is the goal.
        keypoint: Where one of the start's points should go, in metres. It can be repeated.
        mask: An image of where the object should be, as the start's --camera would see it.
        follow: A trajectory for actuators to follow: an episode, or a table with a time and x, y and z.
        point: Which of the start's points follows it. By default the tip.
        rate_limit: The most that a control may change in a second, for all or for each; by default its range.
        place: A name for --say. A slot has three more numbers, which point through it. It can be repeated.
        llm: A language model to read --say, in place of the grammar: a name on the Hugging Face Hub, a
            folder, or a model at --endpoint.
        endpoint: An OpenAI-compatible API. Its key is read from PLIANT_LLM_KEY.
        image_model: Your function from an image and --say to the goal's image, in place of the grammar.
        camera: The start's camera for --mask and --image-model. By default its first.
        preview: Only draw the goal.
        robot: A URDF or an MJCF, whose joints the plan then moves. They go to OUT.joints.csv.
        base: Where it stands, in metres and radians; by default at the origin. Give two for two such arms.
        grippers: The number of bare grippers to plan for, if more than the start has.
        hold: Do not let go at the goal.
        workspace: Two corners of the box that the tools must stay in.
        speed: The tools' speed limit in m/s; by default 0.4.
        turning: Their angular speed limit in rad/s; by default 1.5. With 0 they never turn.
        stretch: The object's maximum strain; by default 0.15, where the tools could tear it.
        controls: The actuators' range. By default that of the fit.
        tolerance: The distance from the goal, in metres, that counts as reached.
        moves: The most grasps, pushes or periods of actuation; by default six for each step of the goal.
        samples: The number of rollouts in each MPPI iteration; by default 32 to 128, by the kind of object.
        iterations: The number of MPPI iterations for each move; by default 2 to 6, likewise.
        polish: The number of gradient steps after them.
        seconds: The duration of each carry. By default what the speed limits need.
        seed: The seed of the search's random numbers.
        object: For a capture with no masks, a click on the object or a box, as for `track`.
        hand: The same for a hand.
        device: cpu, cuda, cuda:N, or auto for a GPU where it has proved right and faster.
    """
    if Path(output).suffix.lower() != ".npz":
        raise InputError(f"The output is {output!r}. Give an .npz; the video and the picture go beside it.")
    options: dict[str, str | list[str] | None] = {
        "START": start,
        "--say": say,
        "--goal": goal,
        "--mask": mask,
        "--follow": follow,
        "--point": None if point is None else str(point),
        "--rate-limit": rate_limit,
        "--place": place,
        "--llm": llm,
        "--endpoint": endpoint,
        "--image-model": image_model,
        "--camera": camera,
        "--controls": controls,
        "--robot": robot,
        "--base": base,
        "--object": object,
        "--hand": hand,
    }
    require_effective(options, _NEEDS, _EXCLUDES)
    if sum(map(bool, (say, goal, keypoint, mask, follow))) != 1:
        raise InputError("Give the goal in one way: --say, --goal, --keypoint, --mask or --follow.")
    if follow:
        of_tools = {"grippers": grippers, "workspace": workspace, "speed": speed, "turning": turning}
        of_search = {"moves": moves, "samples": samples, "iterations": iterations, "seconds": seconds}
        others = {"stretch": stretch, "hold": hold or None, "polish": polish or None, "seed": seed or None}
        if unused := [name for name, value in (of_tools | of_search | others).items() if value is not None]:
            raise InputError(f"--{unused[0]} has no effect with --follow. Give only one of them.")
    video, picture, table = (Path(output).with_suffix(each) for each in (".mp4", ".goal.png", ".joints.csv"))
    saved = [output, str(video), *[str(table)] * bool(robot)]
    start_recording = one_recording(
        start, object, hand, stated if start or not (goal or follow) else UNSTATED
    )
    goal_recording = one_recording(goal, [], [], UNSTATED if goal is None else stated)
    for path in (*saved, str(picture)):
        require_writable(path)
        require_new(path, twin, mask or follow or twin)
        for each in filter(None, (start_recording, goal_recording)):
            each.require_new(path)

    from pliant import planning
    from pliant.cli import goals, robots
    from pliant.cli.progress import fraction_progress
    from pliant.models import device_for, set_device
    from pliant.planning.settings import PlannerSettings
    from pliant.planning.visualisation import save_image

    settings: dict[str, Any] = {
        "tolerance": tolerance,
        "moves": moves,
        "samples": samples,
        "iterations": iterations,
        "polish": polish,
        "seconds": seconds,
        "seed": seed,
        "controls": controls and tuple(numbers("controls", controls, count=2)),
    }
    PlannerSettings(**settings)
    limits = goals.limits(speed, turning, stretch, workspace)
    arms = robots.arms(robot, base) if robot else None
    loaded = pliant.load(twin, device=device)
    episode, film = goals.load_start(loaded, start_recording)
    if follow:
        from pliant.cli.following import follow_file

        chosen = {"point": point, "tolerance": tolerance, "controls": settings["controls"]}
        if not follow_file(loaded, episode, follow, stated, rate_limit, output, preview=preview, **chosen):
            sys.exit(OUT_OF_REACH)
        return
    goal_cost: Goal
    if image_model:
        goal_cost = goals.generated_goal(str(say), image_model, film, camera)
    elif say is not None:
        goal_cost = goals.command_goal(say, place, llm, endpoint)
    elif mask:
        goal_cost = goals.mask_goal(mask, film, camera)
    else:
        goal_cost = (
            goals.recorded_goal(loaded, goal_recording, episode)
            if goal_recording
            else goals.keypoint_goal(keypoint)
        )
    with warnings.catch_warnings():
        if not preview:
            # Planning reports the same repairs.
            warnings.simplefilter("ignore", RepairWarning)
        goal_image = planning.draw_goal(loaded, episode, goal_cost)
    rows = [("Goal", str(picture))]
    if isinstance(goal_cost, planning.Command) and goal_cost.program:
        rows[:0] = [("Understood", json.dumps(x.as_dict(), ensure_ascii=False)) for x in goal_cost.program]
    if preview:
        save_image(picture, goal_image)
        show_rows([*rows, ("Plan", "none, and its options are unused, since --preview only draws the goal")])
        return
    goal_cost.held = hold
    if device == "auto":
        # Choose again for the search's batch, on which a GPU may be faster than on one rollout.
        set_device(loaded.model, device_for(loaded.model, device, batch=samples or _USUAL_BATCH))
    with fraction_progress("planning") as progress:
        result = planning.plan(
            loaded,
            episode,
            [goal_cost, *limits],
            robot=arms,
            grippers=grippers,
            progress=progress,
            **settings,
        )
    save_image(picture, goal_image)
    result.episode.save(output)
    planning.save_video(video, result)
    if robot:
        result.save_joints(table)
    outcome = "reached" if result.reached else "NOT reached"
    if not result.reached and result.last_stage:
        outcome += f", at the step {result.last_stage!r}"
    if not (result.reached or result.moves):
        outcome += ", since no move that was tried gains on it within the limits"
    show_rows(
        [
            *rows,
            ("Saved", ", ".join(saved)),
            ("Plan", f"{counted(result.moves, 'move')} in {result.time[-1]:.1f} s"),
            (
                "Distance",
                f"{1e3 * result.distance:.1f} mm remain of {1e3 * result.start_distance:.1f}: {outcome}",
            ),
        ]
    )
    if not result.reached:
        sys.exit(OUT_OF_REACH)

"""`pliant import`. The function's signature and docstring are the command line."""

from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

import pliant
from pliant.cli.options import Names
from pliant.cli.output import show, show_inspection, show_rows
from pliant.errors import InputError

NameList = Annotated[Names, arg(metavar="NAME...", help_behavior_hint="")]
Text = str | None
Number = float | None
# The most imported captures that are checked, since a check reads their video.
_MAX_CHECKED = 3


def import_data(
    format: Annotated[Positional[str], arg(metavar="FORMAT")],
    source: Annotated[Positional[str], arg(metavar="SOURCE")],
    output: Annotated[Text, arg(aliases=["-o"], metavar="OUT")] = None,
    units: Annotated[Text, arg(metavar="UNIT")] = None,
    up: Annotated[Text, arg(metavar="AXIS")] = None,
    rate: Number = None,
    time_unit: Annotated[Text, arg(metavar="UNIT")] = None,
    driven: NameList = [],  # noqa: B006
    markers: NameList = [],  # noqa: B006
    mass: Number = None,
    ground: Number = None,
    gripper: NameList = [],  # noqa: B006
    gripper_start: Number = None,
    controls: NameList = [],  # noqa: B006
    controls_start: Number = None,
    closed: NameList = [],  # noqa: B006
    joints: NameList = [],  # noqa: B006
    color: NameList = [],  # noqa: B006
    depth: NameList = [],  # noqa: B006
    depth_scale: Number = None,
    world: Annotated[Text, arg(metavar="FRAME")] = None,
    urdf: Annotated[Text, arg(metavar="FILE")] = None,
    calibration: Annotated[Text, arg(metavar="FILE.json")] = None,
    angles: Literal["rad", "deg", "normalized"] | None = None,
    episodes: NameList = [],  # noqa: B006
    images: Annotated[Text, arg(metavar="DIR")] = None,
    video: bool = False,
    label: NameList = [],  # noqa: B006
) -> None:
    """Convert recordings in another format to episodes or captures, and check them.

    Args:
        format: csv, c3d, rosbag, lerobot, colmap, nerfstudio, phystwin, pgnd, soma or deform.
        source: The file or folder to read, or a folder of several.
        output: An .npz for one episode, or else a folder. Without it, a bag's topics are listed.
        units: The unit of length, if the file does not say: m, cm, mm, in, ft, or the metres in one unit.
        up: The axis that points up, if the file does not say: x, y, z, -x, -y, -z, or a direction X,Y,Z.
        rate: The frames per second, if the file has no times.
        time_unit: The unit of a table's times, if it is not clear: s, ms, us or ns.
        driven: The markers whose motion is the action, by name or by index from 0.
        markers: The markers to keep, in that order. By default all.
        mass: The object's mass in kilograms.
        ground: The table's height in metres, once z is up.
        gripper: Where each gripper's pose comes from. With markers: a table of poses, a marker or a rigid
            body. In a bag: a topic of poses, a tf frame, or none. With --urdf: a link.
        gripper_start: The time of a table's first pose on the markers' clock, in seconds.
        controls: A soft robot's commands: columns of the markers' table, or a log with a column of times.
            Names after the log select and order its columns.
        controls_start: The time of that log's first row on the markers' clock, in seconds.
        closed: When each gripper is closed: a joint and a threshold like 'finger>0.4', or a bag's topic of
            booleans, or of numbers with a threshold.
        joints: The topics of joint states to read, if a bag has those of several robots.
        color: A bag's topics of colour images. By default all.
        depth: The depth topic for each colour topic, or none. For LeRobot: aligned, if the depth is already
            registered to the colour, or none.
        depth_scale: The metres in one unit of depth, if that is not the format's own.
        world: The tf frame to use as the world.
        urdf: The URDF of the robot whose joints were recorded.
        calibration: A capture.json with the cameras, and optionally the robot's pose.
        angles: The unit of a LeRobot arm's joints, if their values do not show it. normalized is -100 to 100.
        episodes: The indices of the LeRobot episodes to import. By default all.
        images: The folder of a COLMAP model's images.
        video: Import PhysTwin's or PGND's video as captures, in place of its tracks as episodes.
        label: The labels of the object in SoMA's or PhysTwin's masks, if there are several candidates.
    """
    options = {name: value for name, value in locals().items() if name not in ("format", "source", "output")}
    options |= {name: sum(value, []) for name, value in options.items() if isinstance(value, list)}  # noqa: RUF017
    if output is None:
        if format.lower() != "rosbag":
            raise InputError("Give -o, with an .npz for one episode or else a folder.")
        from pliant.importers.request import flag
        from pliant.importers.ros.bag import open_bag

        if given := [
            name for name, value in options.items() if value not in (None, []) and value is not False
        ]:
            raise InputError(
                f"Without -o a bag's topics are listed, and {flag(given[0])} means nothing. Add -o."
            )
        with open_bag(Path(source)) as bag:
            show_rows(bag.describe() or [("No topics", "")])
        return
    imported = pliant.import_data(format, source, output, **options)
    for note in imported.notes:
        show(f"note: {note}")
    show(f"Saved {output}.")
    _show_checks(imported.paths)


def _show_checks(paths: list[Path]) -> None:
    from pliant.twin.inspection import check_episodes

    if paths and paths[0].is_file():
        show_inspection(check_episodes(pliant.load_episodes(paths, warn=False)))
        return
    for path in paths[:_MAX_CHECKED]:
        if len(paths) > 1:
            show(f"{path}:")
        try:
            show_inspection(pliant.check(path))
        except InputError as error:
            # What it lacks, such as its cameras' poses, can be added to it.
            show(f"warning: it cannot be tracked yet. {error}")
    if len(paths) > _MAX_CHECKED:
        show(f"There are {len(paths) - _MAX_CHECKED} more, which `pliant check` can look at.")

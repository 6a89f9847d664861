"""ROS 1 and ROS 2 bags, read with no ROS installed."""

from collections.abc import Iterator
from pathlib import Path

from pliant.data.formats.calibration import Calibration
from pliant.data.formats.draft import Draft
from pliant.data.formats.request import Request
from pliant.data.formats.ros.bag import open_bag
from pliant.data.formats.ros.cameras import cameras_of, shots_of
from pliant.data.formats.ros.frames import Frames
from pliant.data.formats.ros.robot import RobotLog
from pliant.data.formats.ros.streams import streams_of
from pliant.data.formats.sources import found_in


def read(source: Path, request: Request) -> Iterator[tuple[str, Draft]]:
    def is_bag(path: Path) -> bool:
        return (path / "metadata.yaml").is_file() or path.suffix in (".bag", ".mcap", ".db3")

    calibration = Calibration(request.calibration)
    for name, path in found_in(
        source, is_bag, "bag (.bag, .mcap, .db3, or a folder with a metadata.yaml)"
    ).items():
        with open_bag(path) as bag:
            streams, frames = streams_of(bag, request), Frames(bag, request.notes)
            robot = RobotLog(bag, frames, request, calibration)
            world = frames.world(request, streams[0].color.frame, robot.frames)
            streams, cameras = cameras_of(bag, streams, frames, world, request, calibration)
            start = int(streams[0].stamps[0])
            request.notes.append(f"Time 0 is the stamp {start // 10**9}.{start % 10**9:09d} s.")
            actions = robot.actions(world, streams[0].stamps)
            yield (
                name,
                Draft(
                    label=bag.label,
                    cameras=cameras,
                    shots=shots_of(bag, streams, cameras),
                    actions=actions,
                    further={"ground": calibration.further.get("ground")},
                ),
            )

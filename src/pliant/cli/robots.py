"""The robot that `--robot` and `--base` describe."""

from collections.abc import Sequence

from pliant.cli.options import numbers
from pliant.robot.arm import Arm


def arms(robot: str, bases: Sequence[str]) -> list[Arm]:
    places = [numbers("base", each, count=4) for each in bases] or [[0.0] * 4]
    return [Arm(robot, position=each[:3], yaw=each[3]) for each in places]

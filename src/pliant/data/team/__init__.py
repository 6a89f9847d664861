"""The processes that torchrun starts for one job. A process on its own is a team of one."""

from pliant.data.team.launch import find_team
from pliant.data.team.team import ALONE, LostWorkerError, Team

__all__ = ["ALONE", "LostWorkerError", "Team", "find_team"]

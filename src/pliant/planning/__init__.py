"""Decide what a robot should do, with any twin.

found = planning.plan(twin, start, planning.Command("fold the cloth in half"))
found.episode.save("plan.npz")
"""

from pliant.planning.controller import Controller
from pliant.planning.costs import Cost, Effort, Goal, Limit, Rollout
from pliant.planning.drawing import save_video
from pliant.planning.goals import GoalCloud, GoalImage, GoalPoints, Keypoints
from pliant.planning.imagined import ImaginedGoal
from pliant.planning.language.command import Command
from pliant.planning.language.models import Endpoint, LocalModel
from pliant.planning.limits import Obstacles, Speed, Stretch, Workspace
from pliant.planning.planner import plan
from pliant.planning.plans import Plan
from pliant.planning.preview import draw_goal

__all__ = [
    "Command",
    "Controller",
    "Cost",
    "Effort",
    "Endpoint",
    "Goal",
    "GoalCloud",
    "GoalImage",
    "GoalPoints",
    "ImaginedGoal",
    "Keypoints",
    "Limit",
    "LocalModel",
    "Obstacles",
    "Plan",
    "Rollout",
    "Speed",
    "Stretch",
    "Workspace",
    "draw_goal",
    "plan",
    "save_video",
]

"""A robot in the twin: tasks with cameras, demonstrations, and the scores of policies.

    task = tasks.load_task("fold-cloth", twin="cloth.twin", robot="xarm7.urdf")
    tasks.collect(task, tasks.Expert(task), "demonstrations", episodes=50)
    print(tasks.score(task, my_policy, starts=20))

One step: an action becomes joint targets, the joints follow with their lag and limits and stay above the
table, the pads and links move as capsules through the twin's physics, and the cameras draw the result.

Files
-----
A description   task, task_file, shipped/, starts, success, obstacles, cameras, shape
One step        workcells, drive, collisions, pinching, environment (Gymnasium)
Images          imaging, backdrop, color_matching
Policies        policies (running), policy_names, motions, expert, planned, lerobot_policy, lerobot_worker
Results         collecting, lerobot_files, scoring
"""

from pliant.robot.arm import Arm
from pliant.robot.servo import fit_lag
from pliant.tasks.cameras import TaskCamera
from pliant.tasks.collecting import collect
from pliant.tasks.expert import Expert
from pliant.tasks.lerobot_policy import LeRobotPolicy
from pliant.tasks.obstacles import Obstacle
from pliant.tasks.planned import PlannerPolicy
from pliant.tasks.scoring import score
from pliant.tasks.starts import Starts
from pliant.tasks.success import Folded, Inside, Through
from pliant.tasks.task import Task
from pliant.tasks.task_file import load_task

__all__ = [
    "Arm",
    "Expert",
    "Folded",
    "Inside",
    "LeRobotPolicy",
    "Obstacle",
    "PlannerPolicy",
    "Starts",
    "Task",
    "TaskCamera",
    "Through",
    "collect",
    "fit_lag",
    "load_task",
    "score",
]

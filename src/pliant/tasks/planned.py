"""`PlannerPolicy`: demonstrations from the planner."""

from typing import Any

import numpy as np

from pliant.data.episode import Episode
from pliant.geometry.registration.cells import BarycentricPoints
from pliant.geometry.sampling import subsample_evenly
from pliant.planning import GoalPoints, plan
from pliant.planning.settings import PlannerSettings
from pliant.tasks.motions import Script, Steps
from pliant.tasks.obstacles import episode_keys
from pliant.tasks.task import Task
from pliant.twin.twin import Twin

_WAYPOINTS = 16


class PlannerPolicy(Script):
    """Plans one move after another towards the task's success, each from the true `nodes` as they then are.

    The planner moves a bare tool. The robot grasps where that does, and takes the object the same way.

    Args:
        task: One whose success is `Inside`, `Through` or `Folded`.
        moves: The most grasps in an episode.
        settings: The other settings of `pliant.planning.plan`.
    """

    def __init__(self, task: Task, *, moves: int = 3, **settings: Any) -> None:
        super().__init__(task)
        PlannerSettings(moves=moves, **settings)
        task.success.target(task.shape, task.shape.flat)
        self._moves, self._settings = moves, settings

    def run(self) -> Steps:
        task, structure = self.task, self.task.physics.structure
        target = task.success.target(self.shape, self.nodes)
        points = BarycentricPoints(structure.point_nodes, structure.point_weights)
        for _ in range(self._moves):
            if task.success.holds(self.shape, self.nodes[None])[0]:
                return
            start = Episode.still(points.on(self.nodes), ground=task.table, **episode_keys(task.obstacles))
            goal = GoalPoints(points.on(target))
            found = plan(Twin(task.physics), start, goal, moves=1, release=True, **self._settings)
            if not len(held := np.flatnonzero(found.gripper_closed[:, 0])):
                return
            path, particles = found.gripper_position[held, 0], found.particles[held[0]]
            yield from self.pick(particles[np.linalg.norm(particles - path[0], axis=1).argmin()])
            yield from self.carry(*self.tips + subsample_evenly(path, _WAYPOINTS) - path[0])
            yield from self.release()

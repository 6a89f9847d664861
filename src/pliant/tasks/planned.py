"""`PlannerPolicy`: demonstrations from the planner."""

from typing import Any

from pliant._util.text import counted
from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.geometry.registration.cells import BarycentricPoints
from pliant.planning import Controller, GoalPoints
from pliant.planning.settings import PlannerSettings
from pliant.tasks.motions import Script, Steps
from pliant.tasks.obstacles import episode_keys
from pliant.tasks.policies import GiveUp
from pliant.tasks.task import Task
from pliant.twin.twin import Twin


class PlannerPolicy(Script):
    """Plans one move after another towards the task's success, each from the true `nodes` as they then are.

    Args:
        task: One whose success is `Inside`, `Through` or `Folded`.
        moves: The most moves in an episode.
        settings: The other settings of `pliant.planning.plan`.
    """

    def __init__(self, task: Task, *, moves: int = 3, **settings: Any) -> None:
        super().__init__(task)
        PlannerSettings(moves=moves, **settings)
        task.success.target(task.shape, task.shape.flat)
        self._moves, self._settings = moves, settings

    def run(self) -> Steps:
        task, structure = self.task, self.task.physics.structure
        points = BarycentricPoints(structure.point_nodes, structure.point_weights)
        goal = GoalPoints(points.on(task.success.target(self.shape, self.nodes)))
        # Left to itself, the planner would look for a home above the object, wherever that has gone.
        rig, made = task.rig.starting_at(task.home), 0
        while not task.success.holds(self.shape, self.nodes[None])[0]:
            if made == self._moves:
                raise GiveUp(f"The planner did not do it in {counted(made, 'move')}.")
            start = Episode.still(points.on(self.nodes), ground=task.table, **episode_keys(task.obstacles))
            try:
                controller = Controller(
                    Twin(task.physics), start, goal, robot=rig, release=True, **self._settings
                )
                found = controller.step(joints=self.joints[rig.arm_joints])
            except InputError as error:
                raise GiveUp(f"The planner could not plan. {error}") from error
            if not found.moves:
                raise GiveUp("The planner found no move that brings the goal nearer.")
            yield from self.play(found.actions(task.layout.kind, task.rate))
            made += 1

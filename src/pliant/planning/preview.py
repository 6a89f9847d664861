"""A goal as a picture, to check before a robot moves."""

import numpy as np
import torch

from pliant.data.episode import Episode
from pliant.planning.costs import Costs
from pliant.planning.drawing import Stage
from pliant.planning.language.command import Command
from pliant.planning.objective import Objective
from pliant.planning.simulation import Simulation
from pliant.twin.twin import Twin


@torch.no_grad()
def draw_goal(twin: Twin, start: Episode | None, costs: Costs, *, observe: int = 2) -> np.ndarray:
    """(H, W, 3) RGB bytes: the start as seen from the near side, the goal as green dots, and named places."""
    simulation = Simulation.of(twin, start, observe=observe)
    goals = Objective(costs, simulation).goals
    marks = np.vstack([goal.marks(simulation.state.positions[0]) for goal in goals])
    commands = [goal for goal in goals if isinstance(goal, Command)]
    places = {name: place.position for goal in commands for name, place in goal.places.items()}
    stage = Stage(simulation.scene, np.vstack([simulation.particles, *places.values()]), marks)
    return stage.labelled(stage.picture(simulation.particles, np.empty((0, 3)), np.empty(0)), places)

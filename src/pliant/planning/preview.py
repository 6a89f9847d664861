"""A goal as a picture, to check before a robot moves: the object now, and beside it after each stage."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.spatial import KDTree

from pliant.data.episode import Episode
from pliant.planning.arrows import arrow_paths
from pliant.planning.cloud_goals import GoalCloud
from pliant.planning.costs import Costs, Goal
from pliant.planning.dragging import dragged
from pliant.planning.goals import GoalPoints, Keypoints
from pliant.planning.language.command import Command
from pliant.planning.objective import PlanObjective
from pliant.planning.panels import Panel, PanelRenderer, side_by_side
from pliant.planning.simulation import Simulation
from pliant.planning.topology import Wrapped
from pliant.twin.twin import Twin


@torch.no_grad()
def draw_goal(twin: Twin, start: Episode | None, costs: Costs, *, observe: int | None = None) -> np.ndarray:
    """Draw the object as it is now, and then a captioned panel for each stage of the goal.

    Every panel has the same view from the near (-y) side. The goal is green, the outline of the step before
    is grey, and arrows show what moves. Cream marks a cloth's underside, a solid's top and one end of a rope.
    A legend below the panels says so.

    Args:
        twin: A twin of any model.
        start: As for `plan`.
        costs: As for `plan`. Only the goals are drawn.
        observe: The number of frames of `start` that are read, as for `plan`.

    Returns:
        (height, width, 3) RGB bytes.
    """
    simulation = Simulation.of(twin, start, observe=observe)
    goals = PlanObjective(costs, simulation).goals
    panels = [
        Panel("Now", simulation.particles),
        *(each for goal in goals for each in _panels(goal, simulation)),
    ]
    commands = [goal for goal in goals if isinstance(goal, Command)]
    places = {name: place for goal in commands for name, place in goal.places.items()}
    pictures = PanelRenderer(simulation.scene, panels, places).pictures()
    return side_by_side(pictures, [each.caption for each in panels], simulation.scene.geometry.kind)


def _panels(goal: Goal, simulation: Simulation) -> Iterator[Panel]:
    before, stages = simulation.particles, goal.stages()
    for number, stage in enumerate(stages, 1):
        caption = f"{number}. {stage.label or 'Goal'}" if len(stages) > 1 else stage.label or "Goal"
        particles = simulation.positions.new_tensor(before)
        if isinstance(stage, GoalCloud):
            # A cloud does not say which part goes where, so a shape would claim too much.
            yield Panel(caption, None, before, stage.markers(particles))
            continue
        pose = stage.target_positions(particles).double().numpy()
        dots = None
        if isinstance(stage, GoalPoints):
            points, targets = (each.double().numpy() for each in stage.pairs(particles))
            pose = _with_free_parts_dragged(simulation, before, pose, points)
            dots = targets if isinstance(stage, Keypoints) else None
        # An arrow would end on a wrap's small loop, and hide it.
        arrows = (
            [] if isinstance(stage, Wrapped) else arrow_paths(before, pose, simulation.scene.geometry.size)
        )
        yield Panel(caption, pose, before, dots, arrows)
        before = pose


def _with_free_parts_dragged(
    simulation: Simulation, before: np.ndarray, pose: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """(P, 3) m, with the particles at the `points` (n, 3) m as in `pose`, and the rest following them."""
    scene = simulation.scene
    is_led = KDTree(points).query(before)[0] < 0.01 * scene.geometry.template.spacing
    if not is_led.any() or is_led.sum() < len(points):
        is_led[KDTree(before).query(points)[1]] = True
    return dragged(scene.geometry, before, np.where(is_led[:, None], pose, np.nan), scene.ground)

"""The search for one move: MPPI, a look at the move after it, and a test under other materials."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from pliant.models import Model, copy_of
from pliant.models.batch import joined
from pliant.planning.costs import Rollout
from pliant.planning.initial_guesses import initial_guesses, warm_start
from pliant.planning.motion import ToolMotion
from pliant.planning.mppi import Candidate, Mppi
from pliant.planning.objective import PlanObjective
from pliant.planning.primitives import MAX_CARRY_SECONDS, STAY, TrajectoryGenerator
from pliant.planning.settings import PlannerSettings, control_bounds
from pliant.planning.simulation import Simulation
from pliant.planning.tools import Effectors
from pliant.twin.twin import Twin

# The default duration of a move with actuators, and how long a hanging object is watched for swinging.
ACTUATION_SECONDS = 1.0
# The best primitives that are offered to the planner, which takes the first that can be made.
_MAX_CANDIDATES = 8
# A look ahead tries so many second moves after each first one. Of the first ones, this share are the best
# by themselves, and the others are as unlike those as can be.
_SECOND_MOVES, _GREEDY_SHARE = 8, 0.5
# Metres. Breaking a limit under another material counts as ending so much further from the goal.
_BROKEN_LIMIT = 0.05


class MoveSearch:
    """Finds moves for one twin and its `tools`, with one random number generator across its searches."""

    def __init__(self, twin: Twin, first: Simulation, tools: Effectors, settings: PlannerSettings) -> None:
        self._twin, self._tools, self._settings = twin, tools, settings
        self._samples, self._iterations = settings.budget(first)
        self._rng = np.random.default_rng(settings.seed)
        self._materials = _plausible_models(twin, first.scene.model, tools, settings.materials)

    def generator(self, simulation: Simulation, objective: PlanObjective) -> TrajectoryGenerator:
        scene, settings = simulation.scene, self._settings
        release = settings.release
        if release is None:
            release = scene.ground is not None and not any(goal.held for goal in objective.goals)
        bounds = control_bounds(self._twin, simulation, settings.controls)
        seconds = settings.seconds or (ACTUATION_SECONDS if bounds.numel() else None)
        return TrajectoryGenerator(
            simulation, objective, bounds, release=release and scene.grippers > 0, seconds=seconds
        )

    def begin(self, generator: TrajectoryGenerator, remaining: ToolMotion | None = None) -> Mppi | None:
        """A search with its initial guesses scored and no iteration run, or None if there is no guess."""
        starts = initial_guesses(generator, self._tools, self._samples, self._rng)
        if remaining is not None and (earlier := warm_start(generator, remaining)):
            # Commit to a grasp that is being approached, or replanning could switch grasps for ever.
            starts = joined([earlier, starts]) if starts and (earlier.kinds == STAY).all() else earlier
        if starts is None:
            return None
        if generator.seconds is None and not generator.release:
            # An object that stays held may swing, so give every sample the same duration.
            generator.seconds = min(
                MAX_CARRY_SECONDS, max(1.0, 1.3 * float(generator.min_duration(starts).median()))
            )
        return Mppi(generator, starts, self._samples, self._rng)

    def refine(self, search: Mppi, report: Callable[[float], None]) -> list[Candidate]:
        """Its best moves, in the order of their mean cost over the plausible materials."""
        for done in range(1, self._iterations + 1):
            report(done / (self._iterations + 2))
            search.iterate()
        for _ in range(self._settings.polish):
            search.polish()
        found = search.best_candidates(_MAX_CANDIDATES)
        if len(found) < 2 or not self._materials:
            return found
        primitives, own = (
            joined([each.primitive for each in found]),
            torch.tensor([each.score for each in found]),
        )
        scores = [
            search.scores_under(model, primitives).minimum(own + _BROKEN_LIMIT) for model in self._materials
        ]
        return [found[index] for index in (own + sum(scores)).argsort()]

    def look_ahead(self, search: Mppi) -> list[tuple[Candidate, float]]:
        """First moves, each with the goals' cost in metres after the best second one, the lowest first."""
        generator, branches = search.generator, []
        firsts = _varied(search.best_candidates(), max(2, self._samples // _SECOND_MOVES))
        for first in firsts:
            # One step of rest, so that states from rollouts of different lengths make one batch.
            after = first.after()
            branches.append(replace(after.run(after.tools.hold(1))[1], tools=generator.simulation.tools))
        seconds = [
            replace(guesses, origin=guesses.origin + index)
            for index, branch in enumerate(branches)
            if (
                guesses := initial_guesses(
                    self.generator(branch, generator.objective), self._tools, _SECOND_MOVES, self._rng
                )
            )
        ]
        if not seconds:
            return []
        together = replace(
            branches[0],
            state=joined([each.state for each in branches]),
            tools=joined([each.tools for each in branches]),
        )
        later = Mppi(self.generator(together, generator.objective), joined(seconds), self._samples, self._rng)
        best = {int(each.primitive.origin): each.after() for each in reversed(later.feasible())}
        costs = {
            index: generator.objective.goal_cost(Rollout(end.scene, end.positions[:, None], end.tools))
            for index, end in best.items()
        }
        return [(firsts[index], costs[index]) for index in sorted(costs, key=costs.__getitem__)]


def _varied(candidates: list[Candidate], count: int) -> list[Candidate]:
    """The first few, and then by farthest-point sampling of where they leave the object."""
    if len(candidates) <= count:
        return candidates
    ends = torch.stack([each.positions for each in candidates])
    chosen = list(range(int(_GREEDY_SHARE * count)))
    nearest = (ends[:, None] - ends[chosen]).norm(dim=-1).mean(-1).amin(1)
    while len(chosen) < count:
        chosen.append(int(nearest.argmax()))
        nearest = nearest.minimum((ends - ends[chosen[-1]]).norm(dim=-1).mean(-1))
    return [candidates[index] for index in chosen]


@torch.no_grad()
def _plausible_models(twin: Twin, model: Model, tools: Effectors, count: int) -> list[Model]:
    """Copies of the `model` with materials from the fit's posterior, if it has one."""
    models = [copy_of(model) for _ in range(count if twin.posterior.keys else 0)]
    for index, each in enumerate(models):
        twin.posterior.plausible_materials(each, count)[index]()
        tools.adapt(each)
    return models

"""Smaller windows for an object that is dear to simulate, so that a time budget still buys many steps."""

from pliant.models import Model
from pliant.models.stages import SearchStage, Stage
from pliant.twin.fitting.budget import Budget
from pliant.twin.fitting.course import Course
from pliant.twin.fitting.split import VALIDATION_HORIZON

# In updates, the cost of one validation of the unfitted model. A fitted one is stiffer, and so slower.
_VALIDATION_COST = 1.2
_FEWEST_GENERATIONS = 6
# Seconds. Rather than get shorter than this, windows get fewer.
_SHORT_HORIZON = 0.3
SMALL_BATCH, _SMALL_BATCH_COST = 2, 0.25
_LEAST_EFFORT = 1e-3


def affordable_horizon(model: Model, course: Course, budget: Budget) -> float:
    """Seconds that a validation window may last, found by doubling."""
    horizon = VALIDATION_HORIZON / 64 if budget.timed and course.shortens_validation else VALIDATION_HORIZON
    while horizon < VALIDATION_HORIZON:
        began = budget.seconds
        course.error(model, course.validation_batches(horizon))
        if 2 * (budget.seconds - began) > _VALIDATION_COST * budget.total / model.stages()[-1].updates:
            break
        horizon *= 2
    return horizon


def window_size(stage: Stage, progress: float, effort: float) -> tuple[int, float]:
    """The batch and the horizon in seconds that take about `effort`, up to 1, of a whole step's time."""
    whole = stage.horizon[0] * (stage.horizon[1] / stage.horizon[0]) ** progress
    if effort == 1 or effort * whole >= _SHORT_HORIZON:
        return stage.batch, effort * whole
    return SMALL_BATCH, min(1.0, effort / _SMALL_BATCH_COST) * whole


def next_effort(stage: Stage, effort: float, step_seconds: float, stage_seconds: float) -> float:
    allowed = stage_seconds / (_FEWEST_GENERATIONS if isinstance(stage, SearchStage) else stage.updates)
    return min(1.0, max(_LEAST_EFFORT, effort * min(1.5, allowed / max(step_seconds, 1e-9))))

"""The training loop. It runs a problem's stages within a budget.

    for each stage, from the best parameters so far and with its share of the remaining budget:
        until it has converged, or that share is spent:
            take one step of its optimiser
            now and then validate, and remember the best parameters

The budget decides when a stage stops, and how fast Adam's learning rate falls. It never changes the loss or
the validation. A stage of Adam whose validation error stops falling cools down: it runs the rest of its
schedule in half as many steps as it has taken. One that blows up goes back to its best parameters, with half
the learning rates.

A stage `on_all` also trains on the held-out recordings. Their error then looks too good, and so the factor by
which it fell is kept as the `optimism` of all later validations.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant._util.array_groups import section, sections
from pliant.distributed import ProcessGroup
from pliant.fitting.budget import Budget, FitProgress
from pliant.fitting.identification.least_squares import LeastSquares
from pliant.fitting.identification.levenberg_marquardt import LevenbergMarquardt
from pliant.fitting.objective import FitProblem, Loss
from pliant.fitting.optimisers import Adam, CmaEs, Optimiser
from pliant.fitting.parallel import as_tensors, broadcast_parameters, on_host
from pliant.fitting.point_objective import PointObjective
from pliant.fitting.stages import GradientStage, IdentificationStage, SearchStage, Stage, WindowStage
from pliant.models import Model
from pliant.twin.training_log import TrainingLog

_VALIDATIONS_PER_STAGE = 20
_MAX_STEPS_UNVALIDATED = 100
# The largest share of a time budget that validation may take.
_VALIDATION_LOAD = 0.15
# Time kept back for the error radius and the baselines after the last stage, counted in validations.
_CLOSING_VALIDATIONS = 5
# The intervals take about as long as this many steps of identification, which is kept back for them. They may
# also overrun their stage by this share of the whole budget.
_INTERVAL_STEPS, _GRACE = 2, 0.1
# Early stopping: a stage has converged once the later half of its steps, and at least `_PATIENCE` of them,
# lowered the validation score by less than the fraction `_MIN_GAIN`.
_PATIENCE = 400
_MIN_GAIN = 0.005
# A small validation set favours some early step by chance. So later parameters replace the best ones unless
# their score is worse by more than this fraction.
_TOLERANCE = 0.02
# Adam goes on with all the data for at most this share of the steps that it took before.
_FINAL_STEPS = 0.25
# A validation score of this many times the best is a blow-up, from which Adam does not come back.
_BLOW_UP = 2.0


@dataclass
class StageProgress:
    """Where in a stage the fit is. `start` and `end` are in the budget's unit, and the rest in steps."""

    stage: int = 0
    start: float = 0.0
    end: float = 0.0
    most_steps: int | None = None
    error_before: float | None = None
    step: int = 0
    has_converged: bool = False
    validated_at: int = 0
    validated_progress: float = 0.0
    improved_at: int = 0
    score_to_beat: float | None = None
    # The step and the progress at which the cooldown began, once the stage has converged.
    cooldown_step: int | None = None
    cooldown_progress: float = 0.0
    blow_ups: int = 0


@dataclass(frozen=True)
class BestParameters:
    """The `parameters` to keep, their validation `error` in metres, and the lowest `score` so far.

    score = error * exp(regulariser), which ranks parameters as the training loss does.
    """

    score: float
    error: float
    parameters: dict[str, Tensor]
    optimism: float = 1.0

    @property
    def held_out_error(self) -> float:
        """Metres, as if no stage had trained on the held-out recordings."""
        return self.error * self.optimism

    def arrays(self) -> dict[str, Any]:
        return on_host(self.parameters) | {"/figures": np.array([self.score, self.error, self.optimism])}

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray]) -> "BestParameters":
        score, error, optimism = arrays.pop("/figures").tolist()
        return cls(score, error, as_tensors(arrays), optimism)


class Trainer:
    """Solves a `FitProblem`. Under torchrun each worker runs one, and all decide from the same numbers.

    Attributes:
        findings: What identification found besides the constants: the `posterior` around their `measures`,
            and the `typicality`, which is the cross-validated error on all episodes over that on the held-out
            ones.
    """

    def __init__(self, problem: FitProblem, budget: Budget, seed: int, group: ProcessGroup) -> None:
        self.problem, self.budget, self.group, self._seed = problem, budget, group, seed
        self._objective = problem.objective
        self._stages = [stage for phase in problem.phases for stage in phase.stages]
        self._models = [phase.model for phase in problem.phases for _ in phase.stages]
        self.model, self.validation = self._models[0], self._objective.validation_batches()
        self.best = BestParameters(math.inf, math.inf, self._copy_parameters())
        self.log = TrainingLog()
        self.findings: dict[str, Any] = {}
        # The result of the first phase, once a second has started.
        self._first_phase: BestParameters | None = None
        self._cursor = StageProgress()
        self._optimiser: Optimiser | None = None
        self._step_seconds = self._validation_seconds = self._overrun = 0.0
        self._validated_seconds = -math.inf

    def compile(self) -> None:
        """Run every kernel that the fit will need, so that compiling them takes none of the budget."""
        stage, model = next(
            (stage, model)
            for stage, model in zip(self._stages[::-1], self._models[::-1], strict=True)
            if isinstance(stage, GradientStage)
        )
        # Creating PyTorch's first optimiser takes a second of imports.
        self._optimiser_for(self._stages.index(stage))
        for size in {1, stage.batch} if self.budget.timed else ():
            batch = self._objective.batch(
                np.random.default_rng(0), dataclasses.replace(stage, batch=size), 0.0
            )
            self._objective.loss(model, batch).value().backward()
            with torch.no_grad():
                self._objective.loss(model, batch)

    def run(self, after_step: Callable[[FitProgress], None]) -> None:
        """Run all stages, or those that are left after `restore`."""
        if not self._optimiser:
            self._validate()
            self._enter_stage(0)
        while self._optimiser:
            stage, cursor, began = self._stages[self._cursor.stage], self._cursor, self.budget.tick()
            if (progress := self._progress(stage)) >= 1:
                self._finish_stage(stage)
                self._enter_stage(cursor.stage + 1)
                continue
            rng = self._step_rng(stage)
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            report = self._optimiser.step(rng, progress)
            self._step_seconds = self.budget.tick() - began
            if not cursor.step:
                self.log.stages.append((self.budget.steps, stage.name))
            cursor.step, cursor.has_converged = cursor.step + 1, report.has_converged
            self.budget.steps += 1
            self.log.add_loss(self.budget.steps, float(report.loss))
            self.log.diverged += report.diverged
            self.log.dropped_gradients += report.dropped_gradients
            if not stage.on_all and self._validation_is_due(progress):
                score = self._validate(always_keep=isinstance(stage, IdentificationStage))
                self._check_convergence(score, progress)
                if isinstance(stage, GradientStage) and score > _BLOW_UP * self.best.score:
                    self.model.load_state_dict(self.best.parameters)
                    cursor.blow_ups += 1
                    self._optimiser = self._optimiser_for(cursor.stage)
            after_step(self.budget.progress(stage.name, self.best_error))

    def outcome(self) -> tuple[Model, BestParameters, BestParameters | None]:
        """The model to keep, its validation, and that of the first phase if there are two."""
        first_phase = (self._first_phase or self.best) if len(self.problem.phases) > 1 else None
        model, best = self.model, self.best
        if first_phase and not best.held_out_error < (1 - _MIN_GAIN) * first_phase.held_out_error:
            model, best = self._models[0], first_phase
        model.load_state_dict(best.parameters)
        model.zero_grad()
        return model.eval(), best, first_phase

    @property
    def best_error(self) -> float | None:
        return self.best.held_out_error if self.best.error < math.inf else None

    def save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """All that `restore` needs, between two steps."""
        assert self._optimiser
        spent = {"steps": self.budget.steps, "seconds": self.budget.seconds}
        header = {
            "cursor": vars(self._cursor),
            "spent": spent,
            "log": vars(self.log),
            "findings": self.findings,
        }
        kept = {
            "current": on_host(self.model.state_dict()),
            "best": self.best.arrays(),
            "optimiser": self._optimiser.save(),
        }
        return header, sections(**kept, first_phase=self._first_phase.arrays() if self._first_phase else {})

    def restore(self, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self._cursor = StageProgress(**header["cursor"])
        self.log, self.findings = TrainingLog.from_json(header["log"]), dict(header["findings"])
        self.model = self._models[self._cursor.stage]
        self.model.load_state_dict(as_tensors(section(arrays, "current")))
        self.best = BestParameters.of(section(arrays, "best"))
        self._first_phase = BestParameters.of(stored) if (stored := section(arrays, "first_phase")) else None
        self._optimiser = self._optimiser_for(self._cursor.stage)
        self._optimiser.restore(section(arrays, "optimiser"))
        self.budget.start(**header["spent"])

    def _optimiser_for(self, index: int) -> Optimiser:
        model, stage, objective, group = self._models[index], self._stages[index], self._objective, self.group
        unknowns = self.problem.unknowns
        if isinstance(stage, IdentificationStage):
            assert unknowns and isinstance(objective, PointObjective)
            batches = objective.residual_batches(model, on_all=stage.on_all)
            return LevenbergMarquardt(
                LeastSquares(unknowns, objective, batches, group, self._out_of_time), stage, group
            )

        training = next(each.training or objective for each in self.problem.phases if each.model is model)

        def draw_loss(rng: np.random.Generator) -> Callable[[], Loss]:
            assert isinstance(stage, WindowStage)
            batch = training.batch(rng, stage, stage.horizon_at(self._cursor.step))
            return lambda: training.loss(model, batch).plus(self.problem.regulariser)

        if isinstance(stage, SearchStage):
            return CmaEs(model, stage, draw_loss, self._seed, group, self._out_of_time)
        assert isinstance(stage, GradientStage)
        slowed = stage.slowed(0.5**self._cursor.blow_ups)
        return Adam(model, slowed, draw_loss, unknowns.project if unknowns else model.clamp_parameters, group)

    def _step_rng(self, stage: Stage) -> np.random.Generator:
        """Seeded by stage and step, so that a resumed fit draws the same batches."""
        worker = [self.group.rank] if isinstance(stage, GradientStage) and not self.group.leads else []
        return np.random.default_rng([self._seed, self._cursor.stage, self._cursor.step, *worker])

    def _enter_stage(self, index: int) -> None:
        """Go on from the best parameters, with this stage's share of what is left."""
        self.model.load_state_dict(self.best.parameters)
        if index == len(self._stages):
            self._optimiser = None
            return
        stage, before, start = self._stages[index], self._cursor, self.budget.spent
        if self._models[index] is not self.model:
            self.model, self._first_phase = self._models[index], self.best
            self._validate(always_keep=True)
        most_steps = None if stage.most_steps == math.inf else int(stage.most_steps)
        if stage.on_all and isinstance(stage, GradientStage):
            # What did not help on the held-out recordings is not continued blindly.
            to_beat = self._first_phase.error if self._first_phase else before.error_before or math.inf
            most_steps = (
                math.ceil(_FINAL_STEPS * before.step) if self.best.error < (1 - _MIN_GAIN) * to_beat else 0
            )
        shares = [each.share for each in self._stages[index:]]
        end = start + (self.budget.total - start) * shares[0] / sum(shares)
        if stage.on_all and isinstance(stage, IdentificationStage) and not self.budget.timed:
            most_steps = most_steps if end - start >= _INTERVAL_STEPS else 0
        error = self.best.error if self.best.error < math.inf else None
        self._cursor = StageProgress(index, start, end, most_steps, error)
        self._optimiser = self._optimiser_for(index)

    def _finish_stage(self, stage: Stage) -> None:
        cursor, before, is_identification = self._cursor, self.best, isinstance(stage, IdentificationStage)
        if stage.on_all and cursor.step:
            self._validate(always_keep=True, is_held_out=False)
            if self.best.error < (math.inf if is_identification else (1 + _TOLERANCE) * before.error):
                optimism = (
                    max(1.0, before.held_out_error / self.best.error) if before.error < math.inf else 1.0
                )
                self.best = dataclasses.replace(self.best, optimism=optimism)
            else:
                self.best = before
                self.model.load_state_dict(before.parameters)
        elif cursor.step > cursor.validated_at:
            self._validate(always_keep=is_identification)
        if isinstance(self._optimiser, LevenbergMarquardt) and (cursor.step or self.budget.timed):
            self._overrun = _GRACE * self.budget.total
            found, self._overrun = self._optimiser.findings(), 0.0
            if "left_out" in found:
                found = {
                    "typicality": self._typicality(*found["left_out"]),
                    "identified_error": self.best_error or 0.0,
                }
            self.findings |= found
            self.budget.tick()

    def _typicality(self, left_out_total: float, left_out_count: int) -> float:
        total, count = self._validation_sum()
        if not 0 < total < math.inf:
            return 1.0
        ratio = (total + left_out_total) / (count + left_out_count) / (total / count)
        # One Newton step undoes only part of an overfit, so easier episodes are only half believed.
        return max(ratio, math.sqrt(ratio))

    def _progress(self, stage: Stage) -> float:
        """The stage's progress from 0 to 1: by its budget, or by its steps if those end it sooner."""
        cursor, kept_back = self._cursor, 0.0
        if self.budget.timed:
            kept_back = self._validation_seconds * (1 + _CLOSING_VALIDATIONS * (stage is self._stages[-1]))
            if stage.on_all and isinstance(stage, IdentificationStage) and cursor.step:
                kept_back += (_INTERVAL_STEPS + 1) * self._step_seconds
        end = cursor.end - kept_back
        if cursor.has_converged or cursor.most_steps == 0 or end <= cursor.start:
            return 1.0
        progress = max(
            (self.budget.spent - cursor.start) / (end - cursor.start),
            cursor.step / (cursor.most_steps or math.inf),
        )
        if cursor.cooldown_step:
            cooled = 2 * (cursor.step - cursor.cooldown_step) / cursor.cooldown_step
            return max(progress, cursor.cooldown_progress + (1 - cursor.cooldown_progress) * cooled)
        return progress

    def _out_of_time(self) -> bool:
        return self.budget.timed and self.budget.own_seconds() > self._cursor.end + self._overrun

    def _validation_is_due(self, progress: float) -> bool:
        cursor, since = self._cursor, self.budget.seconds - self._validated_seconds
        if self.budget.timed and self._validation_seconds > _VALIDATION_LOAD * since:
            return False
        return (
            isinstance(self._optimiser, LevenbergMarquardt)
            or cursor.step - cursor.validated_at >= _MAX_STEPS_UNVALIDATED
            or progress - cursor.validated_progress >= 1 / _VALIDATIONS_PER_STAGE
        )

    def _validation_sum(self) -> tuple[float, int]:
        """`Objective.error_sum` over all workers' shares."""
        sums = self.group.gather(
            self._objective.error_sum(self.model.eval(), self.validation, self.group.share)
        )
        self.model.train()
        totals, counts = zip(*sums, strict=True)
        return sum(totals), sum(counts)

    def _validate(self, *, always_keep: bool = False, is_held_out: bool = True) -> float:
        """Score the current parameters, and keep them if they are the best.

        Identification's are always kept: a few constants overfit less than a small validation set misleads.
        """
        began = self.budget.tick()
        broadcast_parameters(self.model, self.group)
        total, count = self._validation_sum()
        error = total / count if count else math.inf
        with torch.no_grad():
            score = error * self.group.of_leader(lambda: math.exp(self.problem.regulariser()))
        if always_keep or score < self.best.score * (1 + _TOLERANCE):
            lowest = score if always_keep else min(score, self.best.score)
            self.best = BestParameters(lowest, error, self._copy_parameters(), self.best.optimism)
        if is_held_out:
            self.log.add_validation(self.budget.steps, error * self.best.optimism)
        self._validated_seconds = self.budget.tick()
        self._validation_seconds = self._validated_seconds - began
        return score

    def _check_convergence(self, score: float, progress: float) -> None:
        cursor = self._cursor
        cursor.validated_at, cursor.validated_progress = cursor.step, progress
        if score < (cursor.score_to_beat or math.inf):
            cursor.improved_at, cursor.score_to_beat = cursor.step, (1 - _MIN_GAIN) * score
        elif not cursor.cooldown_step and cursor.step - cursor.improved_at >= max(
            _PATIENCE, cursor.improved_at
        ):
            cursor.cooldown_step, cursor.cooldown_progress = cursor.step, progress

    def _copy_parameters(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.model.state_dict().items()}

"""Identifies the constants: a few batches of random starts, and then Levenberg-Marquardt steps.

With the gradient g and the Gauss-Newton Hessian H of the loss and the prior, a step solves

    (H + lambda diag(1 / scale^2)) dx = -g

for several dampings lambda. They are all tried in one batch, and the best is taken.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from pliant.distributed import ProcessGroup
from pliant.fitting.identification.cross_validation import left_out_errors
from pliant.fitting.identification.intervals import posterior_of
from pliant.fitting.identification.least_squares import LeastSquares, Linearisation, NoLoss
from pliant.fitting.optimisers import StepReport
from pliant.fitting.stages import IdentificationStage

# Starts in one batch, the present vector included. It fills whole registers.
_STARTS = 32
# Each later batch of starts lies about the best so far, and is narrower by this factor.
_NARROWING = 0.6
# Each trial's factor on the damping and on the step, from the most cautious. Reweighting overrates the
# curvature, so double steps are tried too.
_TRIALS = ((25, 1), (5, 1), (1, 1), (0.2, 1), (1, 2), (0.04, 1), (0.2, 2))
_SERIAL_TRIALS = ((5, 1), (0.2, 1), (0.2, 2))
_INITIAL_DAMPING, _DAMPING_RANGE = 0.05, (0.01, 10.0)
# No coordinate moves by more than this many of its scales in one step.
_MAX_STEP = 1.2
# Losses this near are a tie, which the more cautious trial wins. So what hardly matters hardly moves.
_TIE = 0.001
# It has converged after this many steps in a row that each gained less than this share of the error.
_PATIENCE, _MIN_GAIN = 3, 0.004
# Most steps vary only this many constants, those that matter most. Every so many steps, all are varied.
_MOST_VARIED, _SCREENING_PERIOD = 15, 4


class LevenbergMarquardt:
    """An optimiser for an `IdentificationStage`. All workers hold the same state."""

    def __init__(self, problem: LeastSquares, stage: IdentificationStage, group: ProcessGroup) -> None:
        self._problem, self._unknowns, self._stage, self._group = problem, problem.unknowns, stage, group
        self._steps, self._stalled, self._damping = 0, 0, _INITIAL_DAMPING
        # The last linearisation, and each constant's curvature when it was last varied.
        self._last: Linearisation | None = None
        self._influence = np.zeros(len(self._unknowns.constants))

    def step(self, rng: np.random.Generator, progress: float) -> StepReport:
        x = self._unknowns.read()
        if not len(x):
            return StepReport(has_converged=True)
        try:
            is_search = self._steps < self._stage.searches
            x, report = self._search(x, rng) if is_search else self._iterate(x)
            self._steps += 1
        except NoLoss:
            report = StepReport(has_converged=True)
        self._unknowns.write(x)
        return report

    def findings(self) -> dict[str, Any]:
        """At the end: the `posterior` and `measures` if it was on all data, else `left_out` errors."""
        x = self._unknowns.read()
        found: dict[str, Any] = {}
        with suppress(NoLoss):
            if self._stage.on_all and len(x):
                found["posterior"] = posterior_of(self._problem, self._last, self._group).as_json()
                found["measures"] = {each.key: each.measure() for each in self._unknowns.constants}
            elif self._last:
                found["left_out"] = left_out_errors(self._problem, self._last, self._damping, self._group)
        self._unknowns.write(x)
        return found

    def save(self) -> dict[str, np.ndarray]:
        counters = np.array([self._steps, self._stalled, self._damping])
        return {"counters": counters, "influence": self._influence} | (vars(self._last) if self._last else {})

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        steps, stalled, self._damping = saved["counters"].tolist()
        self._steps, self._stalled, self._influence = int(steps), int(stalled), saved["influence"].copy()
        self._last = Linearisation(saved["gradients"], saved["hessians"]) if "hessians" in saved else None

    def _search(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, StepReport]:
        spreads = np.array([each.search for each in self._unknowns.constants]) * _NARROWING**self._steps
        changes = rng.standard_normal((_STARTS // 2, len(x))).clip(-2, 2) * spreads
        starts = [x, *map(self._unknowns.write, [*(x + changes), *(x - changes[1:])])]
        losses = self._losses(starts, needs_first=False)
        best = int(losses.argmin())
        return starts[best], StepReport(losses[best], diverged=int(np.isinf(losses).any()))

    def _iterate(self, x: np.ndarray) -> tuple[np.ndarray, StepReport]:
        unknowns, iteration = self._unknowns, self._steps - self._stage.searches
        count = _MOST_VARIED if iteration % _SCREENING_PERIOD and not self._stage.on_all else len(x)
        free = np.sort(np.argsort(-self._influence, kind="stable")[:count])
        # The differences change sides, so that their bias does not build up.
        self._last = self._problem.linearise(x, free, np.full(len(x), (-1) ** iteration))
        self._influence[free] = (self._last.hessian.diagonal() * unknowns.scales**2)[free]

        is_parallel = unknowns.model.object.variant_batch(unknowns.model).is_parallel
        trials, last = _TRIALS if is_parallel else _SERIAL_TRIALS, self._last
        vectors = [x, *self._group.of_leader(lambda: self._trial_vectors(x, last, free, trials))]
        losses = self._losses(vectors)
        best = int(np.argmax(losses <= losses.min() + _TIE))
        self._damping = float(
            np.clip(self._damping * (trials[best - 1][0] ** 0.5 if best else 5), *_DAMPING_RANGE)
        )
        self._stalled = 0 if losses[best] < losses[0] - _MIN_GAIN else self._stalled + 1
        has_converged = self._stalled >= (1 if self._stage.on_all else _PATIENCE)
        return vectors[best], StepReport(
            losses[best], int(np.isinf(losses).any()), has_converged=has_converged
        )

    def _trial_vectors(
        self, x: np.ndarray, near: Linearisation, free: np.ndarray, trials: tuple[tuple[float, int], ...]
    ) -> list[np.ndarray]:
        unknowns, scales = self._unknowns, self._unknowns.scales
        gradient, hessian = near.gradient + unknowns.prior_gradient(x), near.hessian + unknowns.prior_hessian
        # A constant that is pressed against a bound stays there, so that the others do not count on it.
        downhill = -0.01 * np.sign(gradient) * scales
        moves = [unknowns.write(x + np.eye(len(x))[index] * downhill)[index] - x[index] for index in free]
        free = free[np.abs(moves) > 0.5 * np.abs(downhill[free])]
        vectors = []
        for damping, length in trials:
            damped, step = hessian + np.diag(self._damping * damping / scales**2), np.zeros(len(x))
            step[free] = -length * np.linalg.solve(damped[np.ix_(free, free)], gradient[free])
            vectors.append(unknowns.write(x + step / max(1.0, np.abs(step / scales).max() / _MAX_STEP)))
        return vectors

    def _losses(self, vectors: list[np.ndarray], *, needs_first: bool = True) -> np.ndarray:
        losses = self._problem.losses(vectors, needs_first=needs_first) + [
            self._unknowns.prior_loss(x) for x in vectors
        ]
        return self._group.of_leader(lambda: np.nan_to_num(losses, nan=math.inf, posinf=math.inf))

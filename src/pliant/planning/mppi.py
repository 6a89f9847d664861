"""Multi-start model predictive path integral (MPPI) search for one move, with gradient refinement.

After Williams et al., "Information Theoretic MPC for Model-Based Reinforcement Learning", ICRA 2017, without
its control-cost term. Each start has a fixed contact and a mean U of the knots (KNOTS, 6 H + A). Iteration i
samples

    U_k = U + 0.8^i r_k (L e_k) S,    e_k ~ N(0, I),    r_k ~ Uniform(0.3, 1),    and one U_k = U,

where L L' is the correlation exp(-|m - n| / 2) between knots m and n, and S is the diagonal noise scale in m,
rad and normalised controls. The start's best sample so far joins these. From the rollouts' costs J_k in m,

    U <- sum_k a_k U_k,    a = softmax(-(J_k - J_min) / lambda),    lambda = 0.25 median_k(J_k - J_min),

over the samples that satisfy the limits. If none does, the violations take the place of the costs. The worst
start is dropped after each iteration, and the others share its samples.
"""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pliant.errors import DivergenceError
from pliant.models import Model
from pliant.planning.carries import FOLD_RATIO
from pliant.planning.costs import Rollout
from pliant.planning.primitives import KNOTS, MotionPrimitives, TrajectoryGenerator
from pliant.planning.simulation import Simulation

# lambda over the median of J_k - J_min, so that the search ignores the costs' scale. Lower is greedier.
_TEMPERATURE = 0.25
# The factor on the noise per iteration. Lower converges sooner and explores less.
_NOISE_DECAY = 0.8
# More starts try more grasps, with fewer samples for each.
_MAX_STARTS, _MIN_SAMPLES_PER_START = 4, 8
# A sample that violates a limit scores this times (1 + violation), so it ranks after every feasible one.
_INFEASIBLE = 1e30
# The line search's step lengths, from 2 to 1/64 noise scales.
_STEP_LENGTHS = 2.0 ** -torch.arange(-1, 7)
# A batch is rerun without each sample that diverges, and given up after this many.
_MAX_DIVERGED = 8
# A cloth fold's regulariser: the cost per metre of deviation from an initial guess, and the cost in metres of
# the heuristic's second grasp. Higher values trust the heuristic more than the twin.
_DEVIATION_WEIGHT, _GRASP_RANK_COST = 0.6, 0.006
# The share of the noise for a fold, since that regulariser rejects all but small deviations.
_FOLD_NOISE = 0.25
# L. Correlating neighbouring knots makes the sampled paths smooth.
_NOISE_CHOLESKY = np.linalg.cholesky(np.exp(-np.abs(np.subtract.outer(*[np.arange(KNOTS)] * 2)) / 2))


class Candidate(NamedTuple):
    """A feasible primitive and its `score`: the `row` of a `batch` that came to the `ends`."""

    score: float
    batch: MotionPrimitives
    ends: Simulation
    row: int

    @property
    def primitive(self) -> MotionPrimitives:
        return self.batch.select([self.row])

    @property
    def positions(self) -> Tensor:
        """(P, 3) m, the particles after it."""
        return self.ends.positions[self.row]

    def after(self) -> Simulation:
        return self.ends.select([self.row])


class Mppi:
    """The state of one search. Each start has its own mean, since two grasps cannot be averaged.

    Attributes:
        best: The best primitive of each remaining start, in order of `scores`.
        scores: Their costs, lowest first.
        is_regularised: True for a cloth fold, whose samples are penalised for leaving the initial guesses.
            The twin folds most easily along its mesh's edges, and a free search would exploit that.
    """

    def __init__(
        self, generator: TrajectoryGenerator, starts: MotionPrimitives, samples: int, rng: np.random.Generator
    ) -> None:
        self.generator, self._samples, self._rng = generator, samples, rng
        self._history: list[Candidate] = []
        self.is_regularised = _is_cloth_fold(generator, starts)
        self._noise_gain = _FOLD_NOISE if self.is_regularised else 1.0
        self.best, self.scores, self._means = starts, self._score(starts), starts.knots
        self._keep_best(min(_MAX_STARTS, samples // _MIN_SAMPLES_PER_START))

    def iterate(self) -> None:
        """Sample, roll out, update the means, and drop the worst start."""
        count, per_start = len(self.scores), self._samples // len(self.scores)
        shape = (count, per_start, *self._means.shape[1:])
        noise = _NOISE_CHOLESKY @ self._rng.standard_normal(shape)
        noise *= self._rng.uniform(0.3, 1, (count, per_start, 1, 1))
        noise[:, 0] = 0
        scale = self._noise_gain * self.best.noise_scale[:, None]
        knots = self._means[:, None] + scale * self._means.new_tensor(noise)
        candidates = replace(
            self.best.select(torch.arange(count).repeat_interleave(per_start)), knots=knots.flatten(0, 1)
        )
        scores = self._score(candidates).view(count, per_start)
        # Elitism: include the best so far, so that a poor batch does not pull the mean away from it.
        knots = torch.cat([knots, self.best.knots[:, None]], 1)
        scores = torch.cat([scores, self.scores[:, None]], 1)
        weights = torch.stack([_weights(row) for row in scores]).to(knots)
        self._means = (weights[..., None, None] * knots).sum(1)
        self.scores, winners = scores.min(1)
        self.best = replace(self.best, knots=knots[torch.arange(count), winners])
        self._noise_gain *= _NOISE_DECAY
        self._keep_best(count - 1)

    def polish(self) -> None:
        """One gradient step on the best primitive: U <- U - alpha S^2 grad J / |S grad J|.

        Every alpha in `_STEP_LENGTHS` is tried in one batch. A step that improves the score replaces all the
        starts.
        """
        if self.scores[0].isinf():
            return
        best = self.best.select([0])
        with torch.enable_grad():
            knots = best.knots.clone().requires_grad_()
            cost = self._evaluate(self.generator, replace(best, knots=knots))[0][0]
            gradient = torch.autograd.grad(cost, knots, allow_unused=True)[0] if cost.requires_grad else None
        if gradient is None or not (torch.isfinite(gradient).all() and gradient.any()):
            return
        direction = -best.noise_scale * gradient / (best.noise_scale * gradient).norm() * best.noise_scale
        lengths = _STEP_LENGTHS.to(direction)[:, None, None]
        candidates = replace(best.select([0] * len(lengths)), knots=best.knots + lengths * direction)
        score, winner = self._score(candidates).min(0)
        if score < self.scores[0]:
            self.best, self.scores = candidates.select(winner[None]), score[None]
            self._means = self.best.knots

    def feasible(self) -> list[Candidate]:
        """All that were tried and kept the limits, the best first."""
        return sorted(self._history, key=lambda each: each.score)

    def best_candidates(self, count: int | None = None) -> list[Candidate]:
        """Up to `count` of those, with the best of each distinct contact first."""
        ranked = self.feasible()
        best = {int(each.batch.rank[each.row]): index for index, each in reversed(list(enumerate(ranked)))}
        firsts = set(best.values())
        return [ranked[index] for index in sorted(range(len(ranked)), key=lambda each: each not in firsts)][
            :count
        ]

    def scores_under(self, model: Model, primitives: MotionPrimitives) -> Tensor:
        """(B,) the scores of `primitives` with a copy of the model that has another material."""
        generator = copy.copy(self.generator)
        generator.simulation = generator.simulation.with_model(model)
        return self._scored(generator, primitives)[0]

    def _keep_best(self, count: int) -> None:
        kept = self.scores.argsort()[: max(count, 1)]
        self.best, self.scores, self._means = self.best.select(kept), self.scores[kept], self._means[kept]

    def _evaluate(
        self, generator: TrajectoryGenerator, primitives: MotionPrimitives
    ) -> tuple[Tensor, Tensor, Simulation]:
        """Roll out the primitives. Returns their costs (B,), the limits' violations (B,), and their ends."""
        motion = generator.motion(primitives)
        particles, ends = generator.start_of(primitives).run(motion)
        cost, violation = generator.objective(Rollout(generator.scene, particles, motion))
        return cost + self._deviation_cost(primitives) if self.is_regularised else cost, violation, ends

    def _deviation_cost(self, primitives: MotionPrimitives) -> Tensor:
        """(B,) m, 0.6 deviation + 0.006 sqrt(rank). The deviation is from the guessed knots, as a mean."""
        deviations = self.generator.offsets(primitives.knots - primitives.guessed)[..., :3].norm(dim=-1)
        return _DEVIATION_WEIGHT * deviations.mean((1, 2)) + _GRASP_RANK_COST * primitives.rank.sqrt()

    def _score(self, primitives: MotionPrimitives) -> Tensor:
        scores, candidates = self._scored(self.generator, primitives)
        self._history += candidates
        return scores

    def _scored(
        self, generator: TrajectoryGenerator, primitives: MotionPrimitives
    ) -> tuple[Tensor, list[Candidate]]:
        """(B,) the cost if feasible, at least `_INFEASIBLE` if not, and infinity if the rollout diverges."""
        scores = torch.full((len(primitives.knots),), torch.inf, dtype=torch.float64)
        stable = list(range(len(scores)))
        while stable and len(scores) - len(stable) <= _MAX_DIVERGED:
            try:
                cost, violation, ends = self._evaluate(generator, batch := primitives.select(stable))
            except DivergenceError as error:
                del stable[error.rollout]
                continue
            scores[stable] = torch.where(violation > 0, _INFEASIBLE * (1 + violation.double()), cost.double())
            kept = enumerate(scores[stable].tolist())
            return scores, [Candidate(score, batch, ends, row) for row, score in kept if score < _INFEASIBLE]
        return scores, []


def _is_cloth_fold(generator: TrajectoryGenerator, starts: MotionPrimitives) -> bool:
    geometry = generator.scene.geometry
    if geometry.kind != "cloth" or not generator.release or generator.control_bounds.numel():
        return False
    return bool(generator.offsets(starts.knots[0, -1])[:, :3].norm(dim=-1).max() > FOLD_RATIO * geometry.size)


def _weights(scores: Tensor) -> Tensor:
    """The MPPI weights a_k of the feasible samples, or if there is none, of all that did not diverge."""
    is_used = scores < (_INFEASIBLE if scores.min() < _INFEASIBLE else torch.inf)
    if is_used.sum() < 2:
        return (torch.arange(len(scores)) == scores.argmin()).double()
    # Unlike a standard deviation, the median keeps outliers from flattening the weights.
    gaps = scores - scores.min()
    median = gaps[is_used].quantile(0.5) + 1e-12
    return torch.where(is_used, -gaps / (_TEMPERATURE * median), -torch.inf).softmax(0)

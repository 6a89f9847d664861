"""Pliant's spring solver on a `SpringProblem`, called as the `springs` model calls it."""

import math

import numpy as np
import torch

from benchmarks.spring_problem import SpringProblem
from pliant.kernels.devices import HOST
from pliant.kernels.springs.contact.capacity import ContactCapacity
from pliant.kernels.springs.elements import POSE, RATE, ROWS_PER_ELEMENT, VALUES_PER_ELEMENT, ElementArrays
from pliant.kernels.springs.layout import KernelPath
from pliant.kernels.springs.problem import RolloutProblem
from pliant.kernels.springs.topology import Topology
from pliant.solvers.springs.autograd import rollout
from pliant.solvers.springs.system import NO_FLOOR

SUBSTEPS_PER_STEP = 20


class PliantSprings:
    """`batch` rollouts of `problem`. Packing, copies and autograd are all inside the timed calls."""

    def __init__(
        self,
        problem: SpringProblem,
        batch: int = 1,
        path: KernelPath | None = None,
        device: torch.device = HOST,
    ) -> None:
        self._device = device
        count, substeps = len(problem.positions), math.gcd(problem.substeps, SUBSTEPS_PER_STEP)
        steps = problem.substeps // substeps
        self._timing, self._path = (steps, substeps, problem.dt), path
        none = ElementArrays(*(np.empty((0, columns), np.int64) for columns in ROWS_PER_ELEMENT))
        self._topology = Topology(
            none._replace(nodes=np.arange(count)[:, None], springs=problem.edges), count
        )

        start = np.zeros((batch, 2, count, 4), np.float32)
        start[:, POSE, :, 1:], start[:, RATE, :, 1:] = problem.positions, problem.velocities
        self._start = torch.tensor(start, requires_grad=True)
        nodes = np.broadcast_arrays(
            *problem.gravity, 1 / problem.mass, math.exp(-problem.drag * problem.dt), NO_FLOOR, 0.5, 0.0
        )
        springs = (problem.rest_length, problem.stiffness, problem.damping, 0 * problem.rest_length)
        empty = ElementArrays(*(torch.empty(1, 0, size) for size in VALUES_PER_ELEMENT))
        self._values = empty._replace(
            nodes=torch.tensor(np.stack(nodes, -1)[None], dtype=torch.float32, requires_grad=True),
            springs=torch.tensor(np.stack(springs, -1)[None], requires_grad=True),
            holds=empty.holds.expand(1, steps, -1, -1),
            frame_holds=empty.frame_holds.expand(1, steps, -1, -1),
        )

    def forward(self) -> np.ndarray:
        """(N, 3) m, the first rollout's final positions."""
        with torch.no_grad():
            return self._final_positions()[0].numpy()

    def forward_backward(self) -> np.ndarray:
        """(E,) m^3/N, the gradient of the summed squared final positions with respect to stiffness."""
        final = self._final_positions()
        inputs = (self._values.springs, self._values.nodes, self._start)
        return torch.autograd.grad(final.square().sum() / len(final), inputs)[0][0, :, 1].numpy()

    def _final_positions(self) -> torch.Tensor:
        start, *values = (each.to(self._device) for each in (self._start, *self._values))
        problem = RolloutProblem(start, self._topology, ElementArrays(*values), None, *self._timing)
        capacity = None if self._device == HOST else ContactCapacity()
        return rollout(problem, path=self._path, capacity=capacity).path[:, -1].cpu()

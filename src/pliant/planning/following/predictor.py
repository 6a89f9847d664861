"""The twin beside a robot: it is given the commands that were sent, and predicts one point under new ones."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from pliant.geometry.sampling import interpolation_weights
from pliant.planning.motion import ToolMotion
from pliant.planning.simulation import Simulation


class Schedule(NamedTuple):
    """B sequences of `commands` (B, K, A). Each is held from its time in `starts` (K,) s until the next."""

    starts: np.ndarray
    commands: np.ndarray

    def sampled(self, times: np.ndarray, step: float) -> np.ndarray:
        """(B, T, A), the means over `step` s around `times` (T,) s, so that a short command counts too."""
        edges = np.concatenate([[-np.inf], self.starts[1:], [np.inf]])
        return np.diff(((edges - times[:, None]) / step).clip(-0.5, 0.5)) @ self.commands

    def then(self, later: "Schedule") -> "Schedule":
        """This one sequence before each of the `later` ones."""
        own = self.commands.repeat(len(later.commands), 0)
        return Schedule(np.append(self.starts, later.starts), np.concatenate([own, later.commands], 1))


@dataclass(frozen=True, eq=False)
class PointPredictor:
    """The `simulation` after so many `steps`, and the commands that were `sent` and that it has yet to get.

    Times are seconds since the start. Any tools stay still.
    """

    simulation: Simulation
    point: int
    sent: Schedule
    steps: int = 0

    @classmethod
    def of(cls, simulation: Simulation, point: int) -> Self:
        return cls(
            simulation, point, Schedule(np.array([-np.inf]), simulation.tools.controls.double().numpy())
        )

    @property
    def command(self) -> np.ndarray:
        """(A,), the last that was sent."""
        return self.sent.commands[0, -1]

    def after_sending(self, command: np.ndarray, time: float) -> Self:
        return replace(self, sent=self.sent.then(Schedule(np.array([time]), command[None, None])))

    def advanced(self, time: float) -> Self:
        """After all the steps that no command from `time` on can affect."""
        step = self.simulation.scene.time_step
        if (steps := int(time / step - 0.5)) <= self.steps:
            return self
        _, simulation = self.simulation.run(self._motion(self.sent, steps - self.steps)[1])
        first = np.searchsorted(self.sent.starts, step * (steps - 0.5), "right") - 1
        sent = Schedule(self.sent.starts[first:], self.sent.commands[:, first:])
        return replace(self, simulation=simulation, sent=sent, steps=steps)

    def paths(self, later: Schedule, times: np.ndarray) -> np.ndarray:
        """(B, T, 3) m, the point at the rising `times` (T,) s under each of the `later` sequences."""
        scene = self.simulation.scene
        clock, motion = self._motion(
            self.sent.then(later), scene.steps_in(times[-1] - self.steps * scene.time_step)
        )
        particles, _ = self.simulation.branch(len(later.commands)).run(motion)
        point_map = scene.point_map.select(torch.tensor([self.point]), particles)
        path = scene.frame.mapped(point_map, particles)[:, :, 0].double().numpy()
        return interpolation_weights(times, clock) @ path

    def _motion(self, schedule: Schedule, steps: int) -> tuple[np.ndarray, ToolMotion]:
        """The times (T + 1,) s of the next `steps`, and the motion at them."""
        step, tools = self.simulation.scene.time_step, self.simulation.tools
        clock = step * (self.steps + np.arange(steps + 1))
        controls = tools.controls.new_tensor(schedule.sampled(clock, step))
        return clock, replace(tools.select([0] * len(controls)).hold(steps), controls=controls)

"""The planner's settings, and the range of the actuators that they allow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from pliant._util.arguments import require_whole, within
from pliant.errors import InputError
from pliant.planning.objective import DEFAULT_TOLERANCE
from pliant.planning.simulation import Simulation
from pliant.twin.twin import Twin

MOVES_PER_STAGE = 6
# MPPI's samples and iterations. A cloth or a solid on a table costs ten times as much to roll out as a rope.
_BUDGET, _ROPE_BUDGET, _COSTLY_BUDGET = (64, 6), (128, 4), (32, 2)


@dataclass(frozen=True, kw_only=True)
class PlannerSettings:
    """The search's budget, and what the robot may do.

    Attributes:
        tolerance: The distance from the goal, in metres, that counts as reached.
        moves: The maximum number of moves, by default six for each stage of the goal. Each is a grasp with
            its carry, a push, or a period of actuation.
        samples: The number of rollouts in each MPPI iteration. By default 32 to 128, by the kind of object.
        iterations: The number of MPPI iterations for each move. By default 2 to 6, likewise.
        polish: The number of gradient steps after them.
        materials: How many more materials the best moves are tried with, drawn from the fit's posterior.
        release: Whether to let go after each move. By default true on a table, unless the goal is `held`.
        seconds: The duration of each carry. By default what the speed limits need, and 1 for actuators.
        controls: The actuators' lowest and highest values, each one number or (A,). By default their range in
            the twin's training data.
        seed: The seed of the search's random numbers.
    """

    tolerance: float = DEFAULT_TOLERANCE
    moves: int | None = None
    samples: int | None = None
    iterations: int | None = None
    polish: int = 0
    materials: int = 2
    release: bool | None = None
    seconds: float | None = None
    controls: tuple[ArrayLike, ArrayLike] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        within("tolerance", self.tolerance, 0, 100, "m")
        if self.seconds is not None:
            within("seconds", self.seconds, 0.3, 30)
        if not (self.release is None or isinstance(self.release, bool)):
            raise InputError(f"`release` is {self.release!r}. Give True, False or None.")
        for name, (lowest, highest) in {
            "moves": (1, 100),
            "samples": (2, 4096),
            "iterations": (0, 1000),
        }.items():
            if (value := getattr(self, name)) is not None:
                require_whole(name, value, lowest, highest)
        for name, highest in {"polish": 1000, "materials": 64, "seed": 2**32}.items():
            require_whole(name, getattr(self, name), 0, highest)

    def budget(self, simulation: Simulation) -> tuple[int, int]:
        """The samples and the iterations."""
        scene, default = simulation.scene, _BUDGET
        if scene.ground is not None and scene.grippers:
            default = _ROPE_BUDGET if scene.geometry.kind == "rope" else _COSTLY_BUDGET
        return self.samples or default[0], default[1] if self.iterations is None else self.iterations


def neutral_controls(twin: Twin, count: int) -> np.ndarray:
    """(A,), the values of the twin's `count` controls at rest."""
    rest = twin.model.object.rest_episode()
    return np.zeros(count) if rest is None or rest.controls is None else rest.controls[0].astype(np.float64)


def fitted_controls(twin: Twin, count: int) -> np.ndarray:
    """(2, A), the lowest and the highest value of each control, in the fit or at rest."""
    recorded = np.reshape(twin.actions.controls if twin.actions else (), (-1, count, 2))
    values = np.vstack([neutral_controls(twin, count), *recorded.transpose(0, 2, 1)])
    return np.array([values.min(0), values.max(0)])


def control_bounds(twin: Twin, simulation: Simulation, given: tuple[ArrayLike, ArrayLike] | None) -> Tensor:
    """(2, A), the lowest and the highest value of each control."""
    current = simulation.tools.controls[0, 0]
    if not len(current):
        if given is not None:
            raise InputError("`controls` is given, and the twin has no actuators. Leave it out.")
        return current.new_zeros(2, 0)
    if given is None:
        if not np.ptp(fitted := fitted_controls(twin, len(current)), axis=0).any():
            raise InputError("The twin's fit never used its actuators. Give their range as `controls`.")
        given = fitted[0], fitted[1]
    try:
        bounds = np.array([np.broadcast_to(each, len(current)) for each in given], np.float64)
    except (TypeError, ValueError):
        bounds = np.empty(0)
    if not (len(bounds) == 2 and np.isfinite(bounds).all() and (bounds[0] <= bounds[1]).all()):
        raise InputError(
            f"`controls` is {given!r}. Give the lowest and the highest, each as 1 or {len(current)} numbers."
        )
    tensor = current.new_tensor(bounds)
    if ((current < tensor[0]) | (current > tensor[1])).any():
        raise InputError(
            f"The start's controls, {current.tolist()}, are out of their range. Widen `controls`."
        )
    return tensor

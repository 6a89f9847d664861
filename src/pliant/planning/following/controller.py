"""Closed-loop tracking of a reference trajectory by an object's actuators."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from pliant._util.arguments import within
from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.kernels.torch_state import one_torch_thread
from pliant.planning.following.disturbance import Disturbance
from pliant.planning.following.horizon import Horizon, probes, step_responses
from pliant.planning.following.predictor import PointPredictor, Schedule
from pliant.planning.following.reference import ReferenceTrajectory, chosen_point
from pliant.planning.settings import control_bounds, neutral_controls
from pliant.planning.simulation import Simulation
from pliant.twin.twin import Twin

# Seconds of the first step response, and by which the default horizon outlasts that response's rise.
_RESPONSE_SECONDS, _BEYOND_RISE = 1.5, 0.45
# The share of its largest value at which a response has risen: 1 - 1/e.
_RISEN = 0.63
# In sizes of the object. A point that moves less than the first is not actuated, and a position that is
# farther off than the second is in other units or coordinates.
_LEAST_REACH, _FARTHEST = 1e-4, 3.0
# Seconds between two steps. More means that the clock is not in seconds, or that the loop has stopped.
_LONGEST_PAUSE = 5.0


class TrackingController:
    """Makes a point follow a trajectory with the twin's actuators. Call `step` in each control period.

    Args:
        twin: A twin with `controls`.
        start: An episode whose first frames show the robot at the first step, with its commands until then,
            and any loads that are known. None is the twin at rest.
        trajectory: It begins at the first step. One that you assign later begins at the next.
        point: The index of one of the start's points. By default the tip, which is farthest from the base.
        period: The seconds between steps.
        horizon: The seconds that it plans ahead. By default 0.45 more than the point takes to respond.
        controls: The actuators' lowest and highest values, as for `plan`. By default those of the fit.
        rate_limit: The most that a control may change in a second, as one number or (A,). By default its
            whole range.
        observe: The number of frames of `start` that are read, as for `plan`.
    """

    @torch.no_grad()
    def __init__(
        self,
        twin: Twin,
        start: Episode | None,
        trajectory: ReferenceTrajectory,
        *,
        point: int | None = None,
        period: float = 0.05,
        horizon: float | None = None,
        controls: tuple[ArrayLike, ArrayLike] | None = None,
        rate_limit: ArrayLike | None = None,
        observe: int | None = None,
    ) -> None:
        self.period = period = within("period", period, 1e-3, 1, "s")
        horizon = None if horizon is None else within("horizon", horizon, 2 * period, 10, "s")
        self.first = actuated_simulation(twin, start, observe)
        self._predictor = predictor = PointPredictor.of(self.first, chosen_point(self.first, point))
        bounds = control_bounds(twin, self.first, controls).double().numpy()
        rates = np.ptp(bounds, axis=0) if rate_limit is None else _checked_rates(rate_limit, bounds.shape[1])

        times = np.linspace(0, _RESPONSE_SECONDS, 76)
        paths = predictor.paths(Schedule(np.zeros(1), probes(predictor.command[None], bounds)), times)
        sizes = np.linalg.norm(step_responses(paths), axis=-1).max(0)
        # The median passes over the overshoot.
        if (reach := float(np.median(sizes[len(sizes) // 2 :]))) < _LEAST_REACH * self._size:
            raise InputError(
                f"The controls do not move point {self.point} within their range. Choose another."
            )
        rise = float(times[(sizes > _RISEN * reach).argmax()])
        if horizon is not None and horizon < rise:
            raise InputError(
                f"`horizon` is {horizon:g} s, and the point takes {rise:.2f} s to respond. Raise it."
            )
        seconds = horizon or max(rise + _BEYOND_RISE, 3 * period)
        self._horizon = Horizon(seconds, period, bounds, rates, neutral_controls(twin, len(rates)), reach)
        self._plan = np.tile(predictor.command, (len(self._horizon.starts), 1))
        self._disturbance, self._position = Disturbance(paths[0, 0], reach), paths[0, 0]
        # The last step's time since the first, and the first's on the user's clock.
        self._now, self._zero = -period, 0.0
        self.trajectory = trajectory

    @property
    def point(self) -> int:
        """The index of the point that follows the trajectory."""
        return self._predictor.point

    @property
    def rate_limit(self) -> np.ndarray:
        """(A,), the most that each control changes in a second."""
        return self._horizon.rates.copy()

    @property
    def position(self) -> np.ndarray:
        """(3,) m, the estimate of that point at the last step."""
        return self._position.copy()

    @property
    def trajectory(self) -> ReferenceTrajectory:
        """The reference."""
        return self._trajectory

    @trajectory.setter
    def trajectory(self, trajectory: ReferenceTrajectory) -> None:
        if not isinstance(trajectory, ReferenceTrajectory):
            raise InputError(f"Expected a `ReferenceTrajectory` and got {type(trajectory).__name__}.")
        self._require_near("The trajectory", trajectory.positions)
        self._trajectory = trajectory
        self._began: float | None = None

    @torch.no_grad()
    @one_torch_thread()
    def step(self, points: ArrayLike | None = None, *, time: float | None = None) -> np.ndarray:
        """The command (A,) to send now, and to hold until the next step.

        Args:
            points: (N, 3) m, the start's points as they are now, or (3,) the followed one alone. If that is
                NaN, or with None, the prediction is not corrected.
            time: Seconds on any clock, such as `time.monotonic()`. By default one period has passed.

        Raises:
            InputError: The points or the time cannot be right. The controller's state is then unchanged.
        """
        observed, horizon = self._observed(points), self._horizon
        now, zero = self._clock(time)
        elapsed, began = now - self._now, now if self._began is None else self._began
        predictor, plan = self._predictor.advanced(now), horizon.shifted(self._plan, elapsed)
        paths = predictor.paths(
            Schedule(now + horizon.starts, probes(plan, horizon.bounds)), now + horizon.times
        )
        if observed is not None:
            self._disturbance = self._disturbance.updated(paths[0, 0], observed, elapsed)
        paths = self._disturbance.corrected(paths)
        errors = paths[0] - self._trajectory.at(now - began + horizon.times)
        self._plan = horizon.improved(plan, errors, step_responses(paths), predictor.command, elapsed)
        self._predictor, self._position = predictor.after_sending(self._plan[0], now), paths[0, 0]
        self._now, self._zero, self._began = now, zero, began
        return self._plan[0].copy()

    @property
    def _size(self) -> float:
        return self.first.scene.geometry.size

    def _clock(self, time: float | None) -> tuple[float, float]:
        """This step's seconds since the first, and the first's time on the user's clock."""
        if time is None:
            return self._now + self.period, self._zero
        time = within("time", time, -1e12, 1e12, "s")
        if self._now < 0:
            return 0.0, time
        if not 0 < (elapsed := time - self._zero - self._now) <= _LONGEST_PAUSE:
            raise InputError(
                f"`time` is {elapsed:.4g} after the last step's. Give seconds that rise, on one clock from "
                f"the first step on. After a pause of over {_LONGEST_PAUSE:g} s, make a new controller."
            )
        return time - self._zero, self._zero

    def _observed(self, points: ArrayLike | None) -> np.ndarray | None:
        if points is None:
            return None
        count = self.first.scene.start.point_count
        try:
            given = np.asarray(points, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"`points` must be numbers ({error}).") from error
        if given.shape not in ((count, 3), (3,)):
            raise InputError(
                f"`points` has the shape {given.shape}. Give ({count}, 3), or (3,) for one point."
            )
        observed = given if given.ndim == 1 else given[self.point]
        if np.isnan(observed).any():
            return None
        self._require_near("The observed point", observed[None])
        return observed

    def _require_near(self, what: str, positions: np.ndarray) -> None:
        if (distance := np.linalg.norm(positions - self._position, axis=1).min()) > _FARTHEST * self._size:
            raise InputError(
                f"{what} is {distance:.3g} m from the twin's point {self.point}, and the object is "
                f"{self._size:.2g} m across. Give it in metres, in the start's coordinates."
            )


def actuated_simulation(twin: Twin, start: Episode | None, observe: int | None) -> Simulation:
    """As `Simulation.of`, for a twin that its controls move."""
    if isinstance(twin, Twin) and not twin.model.object.control_names:
        raise InputError("The twin has no actuators to follow a trajectory with. Plan to a goal instead.")
    simulation = Simulation.of(twin, start, observe=observe)
    if not simulation.tools.controls.numel():
        raise InputError(
            f"{simulation.scene.start.label}: has no `controls`. Give the commands at the start."
        )
    return simulation


def _checked_rates(given: ArrayLike, count: int) -> np.ndarray:
    try:
        rates = np.broadcast_to(np.asarray(given, np.float64), count)
    except (TypeError, ValueError):
        rates = np.zeros(count)
    if not ((rates > 0) & np.isfinite(rates)).all():
        raise InputError(f"`rate_limit` is {given!r}. Give 1 or {count} positive numbers.")
    return rates

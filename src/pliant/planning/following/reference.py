"""The trajectory that a point is to follow, and the choice of that point."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from pliant._util.arguments import numbers, require_whole
from pliant.errors import InputError
from pliant.geometry.sampling import is_seen
from pliant.planning.simulation import Simulation


class ReferenceTrajectory:
    """Where a point should be over time. It is linear between its samples, and stays at the last.

    Args:
        time: (S,) s, rising. It counts from the first.
        positions: (S, 3) m, in the start's coordinates. A row with NaN is left out.
    """

    def __init__(self, time: ArrayLike, positions: ArrayLike) -> None:
        try:
            clock, places = np.array(time, np.float64), np.array(positions, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"A trajectory's `time` and `positions` must be numbers ({error}).") from error
        if clock.ndim != 1 or places.shape != (len(clock), 3):
            raise InputError(
                f"A trajectory has `time` of shape {clock.shape} and `positions` of shape {places.shape}. "
                "Give (S,) seconds and (S, 3) metres."
            )
        if not (np.isfinite(clock).all() and (np.diff(clock) > 0).all()):
            raise InputError("A trajectory's `time` repeats, goes back or is not finite. Give rising times.")
        if not (known := ~np.isnan(places).any(1)).any():
            raise InputError("A trajectory has no position. Give at least one that is not NaN.")
        self.time, self.positions = clock[known] - clock[0], numbers("positions", places[known], -1, 3)

    @property
    def duration(self) -> float:
        """Seconds."""
        return float(self.time[-1])

    def at(self, times: ArrayLike) -> np.ndarray:
        """(T, 3) m at `times` (T,) s."""
        return np.column_stack([np.interp(np.asarray(times), self.time, each) for each in self.positions.T])


def chosen_point(simulation: Simulation, point: int | None) -> int:
    """The index of one of the start's points. By default the tip, which is farthest from the fixed base."""
    scene = simulation.scene
    if not scene.start.tracked:
        raise InputError(f"{scene.start.label}: is not tracked, so no point can be followed. Give markers.")
    points = scene.points(simulation.positions)[0]
    if point is not None:
        require_whole("point", point, -len(points))
        if point >= len(points) or not is_seen(points[point]):
            raise InputError(
                f"`point` is {point}. Give one of the start's {len(points)} that the twin knows."
            )
        return int(point) % len(points)
    structure, fixed = scene.model.object.structure, scene.model.object.fixed_particles
    if structure is None or not len(fixed):
        raise InputError("The twin has no fixed base, and so no tip. Choose a `point`.")
    # At rest, since a bent arm may have its tip near its base.
    rest = scene.points(
        scene.frame.to_world(simulation.state.positions.new_tensor(structure.reference[None]))
    )
    base = structure.reference[fixed] + scene.frame.origin
    return int(np.nanargmax(cdist(rest[0], base).min(1)))

"""A soft robot's tip follows recorded paths, in open and in closed loop, with another twin as the robot."""

import dataclasses
import time
from collections.abc import Sequence

import numpy as np
import torch

import pliant
from benchmarks.common import Options, held_out_clips
from benchmarks.result import Result, table
from pliant import planning
from pliant._util.text import counted
from pliant.planning.following.predictor import PointPredictor, Schedule
from pliant.planning.simulation import Simulation

_CLIPS, _QUICK_SECONDS = 4, 0.4
_PERIOD = 0.05  # s
_LOADS = (0.0, 0.1)  # kg
# The standard deviation of an observed coordinate, in metres.
_NOISE = 0.0005
# Seconds in which the tip is led from rest to a clip's first frame. They are not scored.
_LEAD_IN = 1.0


class Plant:
    """A twin that plays the robot. It starts at rest, and a `load` in kg hangs from its `point`."""

    def __init__(self, twin: pliant.Twin, point: int, load: float = 0.0) -> None:
        start = twin.model.object.rest_episode()
        assert start is not None
        if load:
            start = dataclasses.replace(
                start, load_mass=np.array([load]), load_position=start.points[0, [point]]
            )
        self._predictor, self._now = PointPredictor.of(Simulation.of(twin, start), point), 0.0

    @torch.no_grad()
    def hold(self, command: np.ndarray, seconds: float) -> np.ndarray:
        """(3,) m, the point after the `command` (A,) has been held for `seconds`."""
        held, predictor = Schedule(np.array([self._now]), command[None, None]), self._predictor
        position = predictor.paths(held, np.array([self._now + seconds]))[0, 0]
        self._predictor = predictor.after_sending(command, self._now).advanced(self._now + seconds)
        self._now += seconds
        return position


def tracking(options: Options, twin: pliant.Twin, plant: pliant.Twin) -> Result:
    """The `twin` controls the `plant` along the tip paths of the trunk's test clips."""
    clips = held_out_clips(options, "trunk")[: 1 if options.quick else _CLIPS]
    return tracking_of(clips, twin, plant, _QUICK_SECONDS if options.quick else np.inf, options.seed)


def tracking_of(
    clips: Sequence[pliant.Episode], twin: pliant.Twin, plant: pliant.Twin, seconds: float, seed: int
) -> Result:
    """As `tracking`, for the first `seconds` of any `clips`."""
    rng, step_times = np.random.default_rng(seed), []
    errors: dict[tuple[float, str], list[np.ndarray]] = {}
    for clip in clips:
        stay = planning.ReferenceTrajectory([0], clip.points[:1, 0])
        at_rest = planning.TrackingController(twin, None, stay)
        tip, clock = at_rest.point, clip.time - clip.time[0]
        kept, lead_in = clock <= seconds, min(_LEAD_IN, seconds)
        reference = planning.ReferenceTrajectory(
            np.append(0, lead_in + clock[kept]), np.vstack([at_rest.position, clip.points[kept, tip]])
        )
        times = _PERIOD * np.arange(1, int(reference.duration / _PERIOD) + 1)
        wanted = reference.at(times)
        blind = planning.TrackingController(twin, None, reference, period=_PERIOD)
        planned = [blind.step() for _ in times]
        for load in _LOADS:
            robots = [Plant(plant, tip, load) for _ in range(2)]
            paths = {"open": [robots[0].hold(each, _PERIOD) for each in planned], "closed": []}
            controller, seen = planning.TrackingController(twin, None, reference, period=_PERIOD), None
            for _ in times:
                began = time.perf_counter()
                command = controller.step(seen)
                step_times.append(time.perf_counter() - began)
                paths["closed"].append(robots[1].hold(command, _PERIOD))
                seen = paths["closed"][-1] + _NOISE * rng.standard_normal(3)
            for loop, path in paths.items():
                distances = np.linalg.norm(path - wanted, axis=1)
                errors.setdefault((load, loop), []).append(distances[times > lead_in])
    means = {key: 1e3 * float(np.concatenate(each).mean()) for key, each in errors.items()}
    median, slow = 1e3 * np.percentile(step_times, [50, 95])
    rows = [
        [
            f"{1e3 * load:.0f} g" if load else "None",
            *(f"{means[load, loop]:.1f}" for loop in ("open", "closed")),
        ]
        for load in _LOADS
    ]
    figures = {f"tracking_{loop}_loop_{1e3 * load:.0f}g_mm": mean for (load, loop), mean in means.items()}
    return Result(
        {
            "tip-tracking": table(
                ("Unknown load", "Open loop (mm)", "Closed loop (mm)", "Step (ms), median / 95th percentile"),
                [[*row, f"{median:.0f} / {slow:.0f}"] for row in rows],
                budget=f"{counted(len(clips), 'clip')} at {1 / _PERIOD:.0f} Hz",
            )
        },
        figures | {"tracking_step_ms": float(median)},
    )

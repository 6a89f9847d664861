"""The soft solver's speed, memory and exactness."""

import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import torch
from scipy.spatial.distance import pdist

from benchmarks.common import Options, median_seconds
from benchmarks.result import Result, table
from examples.skeleton import figure
from pliant.softbody import Box, Scene, Simulator
from pliant.solvers.projective.assembly import Assembly

YOUNGS, POISSON, DAMPING = 1e5, 0.45, 0.001
# The solver's tolerances to time, and the one whose motion counts as exact.
TOLERANCES, CONVERGED = (0.01, 0.1, 0.3, 1.0), 1e-5
# The figure `realtime` is that of the fastest tolerance within this error.
ALLOWED_PERCENT = 1.0
# Each solver is compared with its own converged motion.
MUJOCO_TOLERANCES = (1e-8, 1e-12)
# The slope in degrees, and the friction coefficient. The last block sticks.
SLOPES = ((20, 0.1), (30, 0.3), (30, 0.55), (45, 0.8), (30, 0.6))


def cantilever(size: float = 0.01, **world: float) -> Assembly:
    """3,000 tetrahedra, which swing down by about half their length."""
    scene = Scene(**world)
    material = {"youngs": YOUNGS, "poisson": POISSON, "damping": DAMPING}
    scene.solid("bar", Box((0, 0, 0), (0.2, 0.06, 0.05)), size=size, **material)
    scene.pin(Box((0, 0, 0), (0, 1, 1)))
    return scene.assemble()


def speed(options: Options) -> Result:
    bar, steps, rounds = (cantilever(0.05), 3, 1) if options.quick else (cantilever(), 100, 3)

    def simulator(tolerance: float, youngs: float | torch.Tensor = YOUNGS) -> Simulator:
        return Simulator(
            replace(bar, world=replace(bar.world, tolerance=tolerance, iterations=5000)), youngs=youngs
        )

    exact, rows = simulator(CONVERGED).rollout(steps).positions.numpy(), []

    def percent(path: np.ndarray, exact: np.ndarray) -> float:
        """The largest error of a node, in percent of the largest displacement."""
        return 100 * float(
            np.linalg.norm(path - exact, axis=-1).max() / np.linalg.norm(exact - bar.rest, axis=-1).max()
        )

    for tolerance in TOLERANCES:
        solver = simulator(tolerance)
        seconds = median_seconds({"": lambda solver=solver: solver.rollout(steps)}, rounds)[""]
        rollout, backward_seconds = solver.rollout(steps), []
        for _ in range(rounds):
            youngs = torch.full((len(bar.tetrahedra),), YOUNGS, requires_grad=True)
            loss = simulator(tolerance, youngs).rollout(steps).positions[..., 2].square().mean()
            began = time.perf_counter()
            loss.backward()
            backward_seconds.append(time.perf_counter() - began)
        realtime, iterations = steps * bar.world.time_step / seconds, rollout.convergence.iterations.mean()
        rows.append(
            (
                tolerance,
                realtime,
                percent(rollout.positions.numpy(), exact),
                iterations,
                np.median(backward_seconds) / seconds,
            )
        )
    cells = [
        (f"Tolerance {tolerance:g}", f"{rate:.2f}", f"{error:.2f}", f"{iterations:.0f}", f"{backward:.2f}")
        for tolerance, rate, error, iterations, backward in rows
    ]
    (path, seconds), (exact, _) = (_in_mujoco(bar, tolerance, steps) for tolerance in MUJOCO_TOLERANCES)
    rate = steps * bar.world.time_step / seconds
    cells.append(("MuJoCo's flex, on the same mesh", f"{rate:.2f}", f"{percent(path, exact):.2f}", "", ""))
    columns = "Solver", "Simulated s per s", "Error, %", "Iterations", "Backward time over forward"
    best = max((row for row in rows if row[2] <= ALLOWED_PERCENT), key=lambda row: row[1], default=rows[0])
    figures = {
        "realtime": best[1],
        "speed_over_mujoco": best[1] / rate,
        "motion_error_percent": best[2],
        "backward_ratio": float(max(row[4] for row in rows)),
    }
    return Result({"solver": table(columns, cells, cores=1)}, figures)


def _in_mujoco(bar: Assembly, tolerance: float, steps: int) -> tuple[np.ndarray, float]:
    """The same mesh as a flex: its nodes (T, N, 3) m, and the seconds that they took."""

    def text(array: np.ndarray) -> str:
        return " ".join(map(str, array.ravel().tolist()))

    mass = Simulator(bar).masses.sum().item()
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <size memory="500M"/>
          <option timestep="{bar.world.time_step}" integrator="discrete" solver="CG" jacobian="sparse"
                  tolerance="{tolerance}" iterations="1000">
            <flag contact="disable"/>
          </option>
          <worldbody>
            <flexcomp name="bar" type="direct" dim="3" radius="1e-4" mass="{mass}"
                      point="{text(bar.rest)}" element="{text(bar.tetrahedra)}">
              <elasticity young="{YOUNGS}" poisson="{POISSON}" damping="{DAMPING}"/>
              <contact selfcollide="none"/>
              <pin id="{text(bar.pinned)}"/>
            </flexcomp>
          </worldbody>
        </mujoco>""")
    data, path, began = mujoco.MjData(model), [], time.perf_counter()
    for _ in range(steps):
        mujoco.mj_step(model, data)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_flex(model, data)
        path.append(data.flexvert_xpos.copy())
    return np.array(path), time.perf_counter() - began


def memory(options: Options) -> dict[str, float]:
    """The peak memory of a short and a long gradient, each in a new process with the kernels cached."""
    size, lengths = (0.05, (1, 2)) if options.quick else (0.01, (20, 200))
    _peak_megabytes(0.05, 1)
    # Starting Python is most of the quick form's work, so there the two share a process.
    tasks_each = 2 if options.quick else 1
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=tasks_each) as pool:
        short, long = pool.map(_peak_megabytes, [size] * 2, lengths)
    return {"memory_ratio": long / short, "memory_short_mb": short, "memory_long_mb": long}


def _peak_megabytes(size: float, steps: int) -> float:
    """The peak of a rollout and its gradient, less the memory after the imports. Linux only."""

    def status(key: str) -> float:
        return float(Path("/proc/self/status").read_text().partition(key)[2].split()[0]) / 1e3

    before, bar = status("VmRSS:"), cantilever(size)
    youngs = torch.full((len(bar.tetrahedra),), YOUNGS, requires_grad=True)
    Simulator(bar, youngs=youngs).rollout(steps).positions[-1, :, 2].mean().backward()
    return status("VmHWM:") - before


def bone_error(options: Options) -> float:
    """The largest relative change of a distance within a bone, as the example's figure falls."""
    simulator = Simulator(figure())
    path = simulator.rollout(3 if options.quick else 100, simulator.start(velocities=(0, 0.3, 0))).positions
    rest, links = simulator.assembly.rest, simulator.assembly.links
    bones = [links == link for link in np.unique(links[links > 0])]
    return max(
        float(np.abs(pdist(now[bone]) / pdist(rest[bone]) - 1).max())
        for now in path.numpy()
        for bone in bones
    )


def friction_error() -> float:
    """Percent of Coulomb's acceleration, or for a block that should stick, of that with no friction."""
    errors = []
    for degrees, friction in SLOPES:
        down, into = 9.81 * math.sin(math.radians(degrees)), 9.81 * math.cos(math.radians(degrees))
        scene = Scene(gravity=(0.8 * down, 0.6 * down, -into), ground=0.0, friction=friction)
        scene.solid("block", Box((0, 0, 0), (0.1, 0.1, 0.04)), size=0.02, youngs=1e6)
        simulator = Simulator(scene)
        centres = (simulator.masses / simulator.masses.sum() @ simulator.rollout(50).positions).numpy()
        acceleration = float(np.linalg.norm(centres[49] - 2 * centres[29] + centres[9])) / 0.2**2
        coulomb = max(0.0, down - friction * into)
        errors.append(100 * abs(acceleration - coulomb) / (coulomb or down))
    return max(errors)

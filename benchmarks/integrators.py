"""Three integrators on the same stiff cloth: what each costs, and how far it is from the converged motion.

The cloth is a square of springs that resist tension only. It is held by two corners and let go from
horizontal. All three are plain scalar loops, so their times compare the methods and not their tuning.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from numpy import ndarray
from scipy.linalg import solveh_banded

from benchmarks.common import grid_faces
from benchmarks.result import Result, table
from pliant.geometry.graphs import unique_edges

SIZE, SECONDS, GRAVITY = 0.3, 0.4, np.array([0, 0, -9.81])  # m, s, m/s^2
# Newton's method stops once no node moves by more than this many metres, or after so many iterations.
NEWTON_TOLERANCE, NEWTON_ITERATIONS = 1e-5, 30


class Cloth(NamedTuple):
    """One kilogram: `start` (N, 3) m, `inverse_mass` (N,), `edges` (E, 2), `rest` (E,) m, `stiffness` N/m."""

    start: ndarray
    inverse_mass: ndarray
    edges: ndarray
    rest: ndarray
    stiffness: float


def square_cloth(side: int, stretch: float) -> Cloth:
    """`stretch` is the modulus over the density, in m^2/s^2."""
    start = np.mgrid[:side, :side, :1].reshape(3, -1).T * (SIZE / (side - 1))
    inverse_mass, edges = np.full(side**2, float(side**2)), unique_edges(grid_faces(side))
    inverse_mass[[0, side - 1]] = 0
    rest = np.linalg.norm(start[edges[:, 1]] - start[edges[:, 0]], axis=1)
    return Cloth(np.ascontiguousarray(start), inverse_mass, edges, rest, stretch / SIZE**2)


@numba.njit(cache=True)
def _span(x: ndarray, i: int, j: int) -> tuple[tuple[float, float, float], float]:
    span = (x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2])
    return span, math.sqrt(span[0] ** 2 + span[1] ** 2 + span[2] ** 2)


@numba.njit(cache=True)
def _small_steps(cloth: Cloth, steps: int, is_xpbd: bool) -> ndarray:
    """Semi-implicit Euler, or XPBD with one Gauss-Seidel pass per step (Macklin et al., 2019)."""
    dt, w = SECONDS / steps, cloth.inverse_mass
    x, v, compliance = cloth.start.copy(), np.zeros_like(cloth.start), 1 / (cloth.stiffness * dt**2)
    for _ in range(steps):
        for i in range(len(x)):
            for axis in range(3):
                v[i, axis] += dt * GRAVITY[axis] * (w[i] > 0)
                x[i, axis] += dt * v[i, axis]
        for e in range(len(cloth.rest)):
            i, j = cloth.edges[e, 0], cloth.edges[e, 1]
            span, length = _span(x, i, j)
            impulse = max(length - cloth.rest[e], 0) / ((compliance + is_xpbd * (w[i] + w[j])) * length * dt)
            for axis in range(3):
                v[i, axis] += w[i] * impulse * span[axis]
                v[j, axis] -= w[j] * impulse * span[axis]
                if is_xpbd:
                    x[i, axis] += dt * w[i] * impulse * span[axis]
                    x[j, axis] -= dt * w[j] * impulse * span[axis]
    return x


@numba.njit(cache=True)
def _newton_system(cloth: Cloth, x: ndarray, inertial: ndarray, dt: float) -> tuple[ndarray, ndarray]:
    """The lower band of the Hessian, and the gradient, of |x - inertial|_M^2 / (2 dt^2) + elastic energy."""
    inertia = 1 / ((cloth.inverse_mass + 1e-9) * dt**2)
    band = np.zeros((3 * (cloth.edges[:, 1] - cloth.edges[:, 0]).max() + 3, x.size))
    band[0], gradient = inertia.repeat(3), inertia[:, None] * (x - inertial)
    for e in range(len(cloth.rest)):
        i, j = cloth.edges[e, 0], cloth.edges[e, 1]
        span, length = _span(x, i, j)
        ratio = cloth.rest[e] / length
        for a in range(3 if ratio < 1 else 0):
            gradient[i, a] -= cloth.stiffness * (1 - ratio) * span[a]
            gradient[j, a] += cloth.stiffness * (1 - ratio) * span[a]
            for b in range(3):
                entry = cloth.stiffness * ((1 - ratio) * (a == b) + ratio * span[a] * span[b] / length**2)
                band[3 * (j - i) + a - b, 3 * i + b] -= entry
                if a >= b:
                    band[a - b, 3 * i + b] += entry
                    band[a - b, 3 * j + b] += entry
    return band, gradient


def _implicit_euler(cloth: Cloth, steps: int) -> ndarray:
    """Newton's method with a banded Cholesky factorisation."""
    dt, x, v = SECONDS / steps, cloth.start, np.zeros_like(cloth.start)
    for _ in range(steps):
        new = inertial = x + dt * (v + dt * GRAVITY * (cloth.inverse_mass > 0)[:, None])
        for _ in range(NEWTON_ITERATIONS):
            band, gradient = _newton_system(cloth, new, inertial, dt)
            change = solveh_banded(band, gradient.ravel(), lower=True, check_finite=False).reshape(-1, 3)
            new = new - change
            if np.abs(change).max() < NEWTON_TOLERANCE:
                break
        x, v = new, (new - x) / dt
    return x


def compare(side: int, stretch: float) -> Result:
    cloth = square_cloth(side, stretch)
    # Gershgorin's bound for six springs at a node, as the product takes it.
    stable = math.ceil(SECONDS * math.sqrt(12 * cloth.stiffness * side**2) / (2 * 0.85))
    # This compiles its loop. BLAS's threads then spin for a while, and are quiet again after the next line.
    _implicit_euler(cloth, 1)
    converged = _small_steps(cloth, 4 * stable, False)
    methods: list[tuple[str, Callable[[int], ndarray], tuple[int, ...]]] = [
        ("Explicit", lambda steps: _small_steps(cloth, steps, False), (stable,)),
        ("XPBD", lambda steps: _small_steps(cloth, steps, True), (stable // 2, stable // 8, stable // 32)),
        ("Implicit Euler", lambda steps: _implicit_euler(cloth, steps), (160, 40)),
    ]
    rows = [("Converged", "", "", "", _largest_strain(cloth, converged))]
    for name, integrate, step_counts in methods:
        for steps in step_counts:
            began = time.perf_counter()
            end = integrate(steps)
            milliseconds = 1e3 * (time.perf_counter() - began)
            error = 1e3 * np.linalg.norm(end - converged, axis=1).mean()
            rows.append(
                (
                    name,
                    f"{steps / SECONDS:,.0f}",
                    f"{milliseconds:.1f}",
                    f"{error:.1f}",
                    _largest_strain(cloth, end),
                )
            )
    columns = ("Integrator", "Steps per s", "Time, ms", "Error, mm", "Largest strain")
    return Result({"integrators": table(columns, rows)}, {})


def _largest_strain(cloth: Cloth, x: ndarray) -> str:
    lengths = np.linalg.norm(x[cloth.edges[:, 1]] - x[cloth.edges[:, 0]], axis=1)
    return f"{(lengths / cloth.rest).max() - 1:.1%}"

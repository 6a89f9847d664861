"""Finds the moduli with which MuJoCo's tetrahedra deform as the twin's do.

The twin averages strain and volume around each node. MuJoCo's plain linear tetrahedra lock, so with the same
moduli a coarse mesh is several times too stiff. Both are linearised at rest, to stiffness matrices K. A
factor on Young's modulus and a bound on Poisson's ratio then minimise

    sum_loads |K_mujoco^-1 f - K_twin^-1 f|^2 / |K_twin^-1 f|^2.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares
from scipy.sparse.linalg import splu

from pliant.export.mujoco.scene import MAX_POISSON, as_float64
from pliant.solvers.projective.assembly import FLESH, Assembly
from pliant.solvers.projective.cables import cables_of
from pliant.solvers.projective.elements import from_blocks
from pliant.solvers.projective.step_energy import StepEnergy

# 1/s^2. The loads act for about a second, which bounds the motion of what nothing holds.
_INERTIA = 1.0
# The weight of staying near the twin's own moduli, which decides where the loads do not.
_PRIOR = 0.01


def equivalent_solid(
    energy: StepEnergy, young: np.ndarray, poisson: np.ndarray, loads: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """For each body's `young` (B,) Pa and `poisson` (B,), those that match under the `loads` (N, 3)."""
    assembly, elements, coefficients = energy.assembly, energy.elements, energy.coefficients
    basis, highest = _free_motions(assembly), min(poisson.max(), MAX_POISSON)
    forces = basis.T @ np.reshape(loads, (len(loads), -1)).T
    if not (len(elements.flesh) and forces.any()):
        return young, poisson.clip(max=highest)
    forces, strains = forces[:, forces.any(0)], [each @ basis for each in _strains(energy)]
    dilation, plain = strains[0] + strains[1] + strains[2], slice(len(elements.flesh))
    masses = as_float64(coefficients.masses)[: len(assembly.rest)].repeat(3)
    rings = cables_of(energy.scene).ring_lengthening @ basis
    common = _form(basis, _INERTIA * masses) + _form(rings, as_float64(energy.actuators.ring_stiffness))

    def response(shear: np.ndarray, volumes: sparse.csr_array, bulk: np.ndarray) -> np.ndarray:
        """(3 N, L) to the loads, with the energy sum shear |sym F|^2 + bulk volumes^2 / 2."""
        rows = [_form(each[: len(shear)], (2 if row < 3 else 1) * shear) for row, each in enumerate(strains)]
        return basis @ splu(sparse.csc_array(sum(rows, common + _form(volumes, bulk)))).solve(forces)

    mesh, count = elements.mesh, dilation.shape[0]
    groups = sparse.csr_array((mesh.group_shares, mesh.group_tets, mesh.group_starts))[: len(assembly.rest)]
    groups.resize(len(assembly.rest), count)
    shear, bulk = from_blocks(as_float64(coefficients.tets))[:count, 0], as_float64(coefficients.bulk)
    wanted = response(shear, groups @ dilation, bulk[: len(assembly.rest)])
    bodies, volumes = assembly.element_bodies[elements.flesh], elements.volumes[elements.flesh]

    def errors(unknowns: np.ndarray) -> np.ndarray:
        ratio = poisson.clip(max=unknowns[1])[bodies]
        shear = np.exp(unknowns[0]) * young[bodies] * volumes / (2 * (1 + ratio))
        found = response(shear, dilation[plain], 2 * shear * ratio / (1 - 2 * ratio))
        return np.append(
            (found - wanted) / np.linalg.norm(wanted, axis=0), _PRIOR * (unknowns - [0, highest])
        )

    bounds = [-5, 0], [1, MAX_POISSON]
    log_factor, ratio = least_squares(errors, [-0.5, highest / 2], bounds=bounds, diff_step=1e-4, xtol=1e-3).x
    return young * np.exp(log_factor), poisson.clip(max=ratio)


def _form(rows: sparse.csr_array, weights: np.ndarray) -> sparse.csr_array:
    """The Hessian of sum weights rows^2 / 2."""
    return rows.T @ (rows * weights[:, None]).tocsr()


def _strains(energy: StepEnergy) -> list[sparse.csr_array]:
    """The three stretches and the three shears (T, 3 N), of each tetrahedron of flesh and then each patch."""
    elements, mesh = energy.elements, energy.elements.mesh
    tets = energy.assembly.tetrahedra[elements.flesh]
    starts = np.append(4 * np.arange(len(tets)), tets.size + mesh.patch_starts.astype(np.int64))
    nodes, shape = np.append(tets, mesh.patch_nodes), (len(starts) - 1, energy.assembly.rest.size)
    gradients = np.vstack([elements.shape_gradients[0].reshape(-1, 3), mesh.patch_shape_gradients])

    def derivative(component: int, axis: int) -> sparse.csr_array:
        return sparse.csr_array((gradients[:, axis], 3 * nodes + component, starts), shape)

    shears = [derivative(a, b) + derivative(b, a) for a, b in ((0, 1), (1, 2), (2, 0))]
    return [derivative(axis, axis) for axis in range(3)] + shears


def _free_motions(assembly: Assembly) -> sparse.csr_array:
    """(3 N, D) the nodes' displacements for each degree of freedom of the solids' flesh and of the joints."""
    flesh = np.intersect1d(np.flatnonzero(assembly.links == FLESH), assembly.tetrahedra)
    columns = [
        sparse.eye_array(assembly.rest.size, format="csc")[:, (3 * flesh[:, None] + np.arange(3)).ravel()]
    ]
    for row, projector in enumerate(assembly.axes):
        moved = {row + 1}
        for link, parent in enumerate(assembly.parents, 1):
            moved |= {link} if parent in moved else set()
        is_moved, (values, vectors) = np.isin(assembly.links, list(moved))[:, None], np.linalg.eigh(projector)
        for axis in vectors.T[values > 0.5]:
            motion = np.cross(axis, assembly.rest - assembly.pivots[row]) if assembly.turns[row] else axis
            columns.append(sparse.csc_array((is_moved * motion).reshape(-1, 1)))
    return sparse.hstack(columns, "csr")

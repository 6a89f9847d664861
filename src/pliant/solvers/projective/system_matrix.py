"""The constant system matrix of projective dynamics, factored once for all three axes.

    A = M / w + sum_elements 2 (shear + viscosity) B B^T + sum_hinges k c c^T

B (1/m) holds an element's shape-function gradients and c a hinge's stencil. Volume terms, muscles and
cables are left to L-BFGS. The factor covers the flesh. The joints get a small dense block, from the Schur
complement of A.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from pliant.errors import InputError
from pliant.kernels.projective.arrays import SparseFactor
from pliant.kernels.projective.kinematics import FRAME_ROWS, JACOBIAN, PIVOT, pose_bones
from pliant.solvers.projective.assembly import FLESH, Assembly
from pliant.solvers.projective.elements import elements_of
from pliant.solvers.projective.material import MaterialCoefficients

# The contacts' Delassus operator is dense, so its cost is quadratic in their number.
MAX_CONTACTS = 3000
# Entries of A^-1 that are kept between steps: 160 MB.
_MAX_CACHED_ENTRIES = 20_000_000
# Takes a vector to the matrix of its cross product with rows.
_CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).reshape(3, 9)


class SystemMatrix:
    """A for the integrator's `step_weight` w (s^2). Pinned nodes and bones are eliminated from its factor."""

    def __init__(self, assembly: Assembly, coefficients: MaterialCoefficients, step_weight: float) -> None:
        self._elements, self._count = elements_of(assembly), len(coefficients.masses)
        matrix = _assembled(assembly, coefficients, step_weight)
        self._free = free = np.flatnonzero(assembly.links == FLESH)
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
        # SciPy refuses an empty matrix, which a scene of bones alone has.
        self._lu = splu(matrix[free][:, free].tocsc(), **options) if len(free) else None
        lower = sparse.tril(self._lu.L, -1, "csc") if self._lu else sparse.csc_array((0, 0))
        order = free[np.argsort(self._lu.perm_c)] if self._lu else free
        nodes, starts, rows = (each.astype(np.uint32) for each in (order, lower.indptr, order[lower.indices]))
        self.factor = SparseFactor(
            nodes, starts, rows, lower.data, 1 / self._lu.U.diagonal() if self._lu else np.empty(0)
        )
        self._columns: dict[int, np.ndarray] = {}
        self._inverse: tuple[bytes, np.ndarray] = b"", np.empty((0, 0))

        # A bone's nodes are linear in its three axes and its pivot, and so is the flesh that follows them.
        skeleton = self._elements.skeleton
        lift = np.zeros((self._count, len(skeleton.parents), 4))
        lift[skeleton.nodes, skeleton.owners - 1] = np.pad(skeleton.arms, ((0, 0), (0, 1)), constant_values=1)
        self._lift = lift.reshape(self._count, -1)
        self._lift -= self._solve(matrix @ self._lift)
        self._schur = self._lift.T @ (matrix @ self._lift)
        sizes, directions = np.linalg.eigh(assembly.axes)
        self._joints, column = np.nonzero(sizes > 0.5)
        self._directions = directions[self._joints, :, column]
        carries = np.eye(len(skeleton.parents) + 1)
        for joint, parent in enumerate(skeleton.parents):
            carries[:, joint + 1] += carries[:, parent]
        self._carries = carries[1 + self._joints, 1:, None, None]

    def joint_motions(self, x: np.ndarray, frames: np.ndarray, motions: np.ndarray) -> None:
        """Pose the bones in the table `x`, and fill `motions` (n, R, 4): Z of `kernels.projective.lbfgs`.

        A joint moves every link below it, and the flesh follows statically. The motions are orthonormalised
        under A, so Z^T Z is the joints' part of the inverse.
        """
        skeleton, joints = self._elements.skeleton, self._joints
        pose_bones(skeleton, frames, x)
        rates = (self._directions[:, None] @ frames[1 + joints, JACOBIAN : JACOBIAN + 3, 1:])[:, 0]
        turns, link_frames = skeleton.turns[joints, None], np.repeat(frames[None, 1:, :4, 1:], len(joints), 0)
        link_frames[:, :, PIVOT] -= frames[1 + joints, None, PIVOT, 1:]
        # How each degree of freedom changes the axes and the pivot of every link below its joint.
        changes = link_frames @ ((rates * turns) @ _CROSS).reshape(-1, 1, 3, 3)
        changes[:, :, PIVOT] += (rates * (1 - turns))[:, None]
        changes = (changes * self._carries).reshape(len(joints), -1, 3)
        stiffness = changes.reshape(len(joints), -1) @ (self._schur @ changes).reshape(len(joints), -1).T
        # Two joints may do the same, as in a gimbal.
        stiffness.flat[:: len(joints) + 1] *= 1 + 1e-10
        # The inverse Cholesky factor of the joints' stiffness orthonormalises their motions.
        mixing = lapack.dtrtri(lapack.dpotrf(stiffness, lower=True)[0], lower=True)[0]
        motions[..., 0] = 0
        motions[..., 1:] = self._lift @ (mixing @ changes.reshape(len(joints), -1)).reshape(changes.shape)
        rows = len(x) - len(skeleton.parents) + joints
        np.add.at(
            motions[..., 1:].swapaxes(0, 1), rows, (mixing[..., None] * self._directions).swapaxes(0, 1)
        )

    def new_frames(self) -> np.ndarray:
        return np.zeros((len(self._elements.skeleton.parents) + 1, FRAME_ROWS, 4))

    @property
    def freedoms(self) -> int:
        """The joints' degrees of freedom."""
        return len(self._joints)

    def delassus(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """J A^-1 J^T (C, C) m/N, for J given by `rows` and `weights` (C, k), with the bones fixed."""
        if not len(rows):
            return np.empty((0, 0))
        if len(rows) > MAX_CONTACTS:
            raise InputError(
                f"A step has {len(rows):,} contacts, and the most are {MAX_CONTACTS:,}. Give a coarser mesh."
            )
        nodes, slots = np.unique(rows, return_inverse=True)
        if nodes.tobytes() != self._inverse[0]:
            if len(self._columns) * self._count > _MAX_CACHED_ENTRIES:
                self._columns = {
                    node: self._columns[node] for node in nodes.tolist() if node in self._columns
                }
            if missing := [node for node in nodes.tolist() if node not in self._columns]:
                loads = np.zeros((self._count, len(missing)), order="F")
                loads[missing, np.arange(len(missing))] = 1
                self._columns.update(zip(missing, self._solve(loads).T.copy(), strict=True))
            self._inverse = nodes.tobytes(), np.array([self._columns[node][nodes] for node in nodes.tolist()])
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        sums = sparse.csr_array((weights.ravel(), slots.ravel(), starts), (len(rows), len(nodes)))
        return sums @ (sums @ self._inverse[1]).T

    def _solve(self, loads: np.ndarray) -> np.ndarray:
        displacements = np.zeros_like(loads)
        if self._lu and loads.size:
            displacements[self._free] = self._lu.solve(loads[self._free])
        return displacements


def _assembled(
    assembly: Assembly, coefficients: MaterialCoefficients, step_weight: float
) -> sparse.csr_array:
    elements, hinges = elements_of(assembly), coefficients.hinges.numpy(force=True)
    parts = [
        (
            elements.mesh.stencil_rows[: len(hinges)],
            elements.mesh.stencil_shapes[: len(hinges), :4, None],
            hinges,
        )
    ]
    for cells, shape_gradients, blocks in zip(
        (assembly.tetrahedra[elements.flesh], assembly.triangles),
        elements.shape_gradients,
        (coefficients.tets / (1 - assembly.world.smoothing), coefficients.triangles),
        strict=True,
    ):
        parts.append(
            (cells, shape_gradients, 2 * blocks.numpy(force=True)[:, :2].sum(1).ravel()[: len(cells)])
        )
    matrix = sparse.diags_array(coefficients.masses.numpy(force=True) / step_weight).tocsr()
    for cells, shape_gradients, stiffness in parts:
        slots = cells.repeat(cells.shape[1], 1).ravel(), np.tile(cells, cells.shape[1]).ravel()
        matrix += sparse.csr_array(
            ((stiffness[:, None, None] * shape_gradients @ shape_gradients.mT).ravel(), slots), matrix.shape
        )
    return matrix

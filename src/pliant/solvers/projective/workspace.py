"""The arrays that the compiled solve works in. They are kept, since making them outlasts a short solve."""

from functools import cached_property

import numpy as np

from pliant.kernels.lanes import WIDTH
from pliant.kernels.projective import arrays
from pliant.kernels.projective.arrays import (
    BAND_BLOCK,
    LBFGS_PAIRS,
    BandedFactor,
    ContactRows,
    EnergyConstants,
)
from pliant.kernels.projective.minimise import TABLES, StepWorkspace
from pliant.solvers.projective.rest_hessian import NO_FACTOR, banded_factor
from pliant.solvers.projective.step_energy import StepEnergy
from pliant.solvers.projective.system_matrix import SystemMatrix


class SolveWorkspace:
    """For the solves of one `energy`, one at a time, with the integrator's `step_weight` w (s^2)."""

    def __init__(self, energy: StepEnergy, step_weight: float) -> None:
        self._energy, self._step_weight = energy, step_weight
        self.elements = elements = energy.elements
        self.matrix = SystemMatrix(energy.assembly, energy.coefficients, step_weight)
        mesh, rows, size = (
            elements.mesh,
            len(energy.coefficients.masses),
            self.matrix.freedoms + 2 * LBFGS_PAIRS,
        )
        blocks = len(mesh.tet_rows)
        shapes = (blocks, 9), (blocks, 11), (blocks, 6), (len(mesh.triangle_rows), 3), *[(blocks, 1)] * 3
        self._strains = arrays.StrainCache._make(
            [
                *(np.empty((*shape, WIDTH)) for shape in shapes),
                np.empty((3, rows + 3 * len(elements.patch_centres) + 1, 4)),
                np.zeros((4, len(mesh.point_starts) - 1, 4)),
            ]
        )
        self._lbfgs = arrays.InverseHessian._make(
            map(np.empty, [(size, rows, 4), (size, size), (4, LBFGS_PAIRS, LBFGS_PAIRS), size])
        )
        self._tables, self._frames = np.empty((TABLES, rows, 4)), self.matrix.new_frames()
        self._curvature, self._unwarped = (
            np.empty((3 * len(elements.skeleton.parents),) * 2),
            _warped_solve(NO_FACTOR),
        )

    @cached_property
    def _warped(self) -> arrays.WarpedSolve:
        return _warped_solve(banded_factor(self._energy, self._step_weight))

    def for_solve(
        self, constants: EnergyConstants, contacts: ContactRows, x: np.ndarray, seed: np.ndarray
    ) -> StepWorkspace:
        """`x` and `seed` are as in `StepWorkspace`. What the last solve left in it is lost."""
        matrix, lbfgs, count, size = self.matrix, self._lbfgs, len(contacts.rows), len(self._lbfgs.basis)
        for each in (self._tables, *lbfgs[1:]):
            each.fill(0)
        if matrix.freedoms:
            matrix.joint_motions(x, self._frames, lbfgs.basis[: matrix.freedoms])
        response = map(np.empty, [(count, 3, size), (count, 3, size), (3, count), (count, 6)])
        return StepWorkspace(
            mesh=self.elements.mesh,
            constants=constants,
            strains=self._strains,
            skeleton=self.elements.skeleton,
            factor=matrix.factor,
            # The contacts' sweeps need the scalar matrix.
            warped=self._unwarped if count else self._warped,
            contacts=contacts,
            lbfgs=lbfgs,
            response=arrays.ContactResponse._make(response),
            x=x,
            frames=self._frames,
            tables=self._tables,
            z=np.zeros(seed.shape),
            seed=seed,
            curvature=self._curvature,
        )


def _warped_solve(factor: BandedFactor) -> arrays.WarpedSolve:
    values = np.empty(factor.blocks.shape[2] + (len(factor.blocks) - 1) * BAND_BLOCK, np.float32)
    return arrays.WarpedSolve(
        factor, np.empty((len(factor.order), 9)), values, np.empty(BAND_BLOCK, np.float32)
    )

"""The Hessian K of a step at rest, as a banded Cholesky factor, for `pliant.kernels.projective.warping`.

    K = M / w + sum_elements 2 (shear + viscosity) |sym dF|^2 + sum_groups bulk dU^2 + sum_rings stiffness
    dL^2

as a quadratic form in a displacement, with the terms of `pliant.kernels.projective.tetrahedra` and `cables`.
Soft robots are slender, so with the nodes in order along them the band is narrow.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cholesky_banded, solve_triangular
from scipy.sparse.csgraph import reverse_cuthill_mckee

from pliant.kernels.projective.arrays import BAND_BLOCK, BandedFactor
from pliant.solvers.projective.assembly import FLESH, Assembly
from pliant.solvers.projective.cables import cables_of
from pliant.solvers.projective.elements import elements_of, from_blocks
from pliant.solvers.projective.step_energy import StepEnergy

# A larger band takes longer to read than the iterations that it saves.
_MAX_ENTRIES = 16_000_000
NO_FACTOR = BandedFactor(
    np.empty(0, np.uint32), np.empty(0, np.int64), np.empty((0, BAND_BLOCK, BAND_BLOCK), np.float32)
)


@dataclass(frozen=True, eq=False)
class _Linearisation:
    """What K is made of, whatever the material.

    Attributes:
        order: (n,) the nodes of flesh, and `elements` (n,) one around each.
        terms: (T, 3 n), each row a strain, or a change of volume or of length, from their displacements.
        strained: How many elements have strains. Each has six rows, which lie that far apart.
        bandwidth: The farthest that an entry of K is from its diagonal.
    """

    order: np.ndarray
    elements: np.ndarray
    terms: sparse.csr_array
    strained: int
    bandwidth: int


def banded_factor(energy: StepEnergy, step_weight: float) -> BandedFactor:
    """`NO_FACTOR` for a scene with cloth or bones, or one that is too thick."""
    # A chamber's shift changes the mesh too little to matter here.
    if not (parts := _linearisation(energy.scene)):
        return NO_FACTOR
    coefficients, rings = energy.coefficients, energy.actuators.ring_stiffness.numpy(force=True)
    shear = 2 * from_blocks(coefficients.tets.numpy(force=True))[: parts.strained, :2].sum(1)
    weights = np.concatenate([*[shear] * 3, *[shear / 2] * 3, coefficients.bulk.numpy(force=True), rings])
    inertia = coefficients.masses.numpy(force=True)[parts.order].repeat(3) / step_weight
    lower = sparse.tril(parts.terms.T @ (sparse.diags_array(weights) @ parts.terms), format="coo")
    band = np.zeros((parts.bandwidth + 1, -(-len(inertia) // BAND_BLOCK) * BAND_BLOCK), order="F")
    band[lower.row - lower.col, lower.col] = lower.data
    band[0] += np.pad(inertia, (0, band.shape[1] - len(inertia)), constant_values=1)
    try:
        band = cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
    except LinAlgError:  # A free body so stiff that its mass is lost in rounding.
        return NO_FACTOR
    return BandedFactor(parts.order.astype(np.uint32), parts.elements, _substitution_blocks(band))


def _substitution_blocks(band: np.ndarray) -> np.ndarray:
    """`BandedFactor.blocks`, from L in LAPACK's lower band storage."""
    width = (-(-(len(band) - 1) // BAND_BLOCK) + 1) * BAND_BLOCK
    rows, columns = np.ogrid[width - BAND_BLOCK : width, :width]
    # A row of zeros stands for what is outside the band, and columns of them for what is before the matrix.
    padded = np.pad(band, ((0, 1), (width - BAND_BLOCK, 0)))
    diagonals = np.where((columns <= rows) & (rows - columns < len(band)), rows - columns, len(band))
    blocks = np.empty((band.shape[1] // BAND_BLOCK, BAND_BLOCK, width), np.float32)
    for index, block in enumerate(blocks):
        earlier, own = np.hsplit(padded[diagonals, index * BAND_BLOCK + columns], [width - BAND_BLOCK])
        inverse = solve_triangular(own, np.eye(BAND_BLOCK), lower=True, check_finite=False)
        block[:] = np.hstack([-inverse @ earlier, inverse])
    # Denormal numbers would slow every product down.
    blocks[np.abs(blocks) < 1e-20] = 0
    return blocks


@lru_cache(maxsize=8)
def _linearisation(assembly: Assembly) -> _Linearisation | None:
    free = np.flatnonzero(assembly.links == FLESH)
    if len(assembly.triangles) or len(assembly.parents) or not len(free):
        return None
    elements, count = elements_of(assembly), len(assembly.rest)
    mesh, tets, patches = elements.mesh, assembly.tetrahedra[elements.flesh], len(elements.patch_centres)
    starts = np.append(4 * np.arange(len(tets)), tets.size + mesh.patch_starts)
    nodes = np.append(tets, mesh.patch_nodes)
    gradients = np.vstack([elements.shape_gradients[0].reshape(-1, 3), mesh.patch_shape_gradients])

    def derivative(component: int, axis: int) -> sparse.csr_array:
        """Of that component of the displacement along that axis, in each tetrahedron and patch."""
        return sparse.csr_array(
            (gradients[:, axis], 3 * nodes + component, starts), (len(starts) - 1, 3 * count)
        )

    stretches = [derivative(axis, axis) for axis in range(3)]
    shears = [derivative(a, b) + derivative(b, a) for a, b in ((0, 1), (1, 2), (2, 0))]
    groups = sparse.csr_array(
        (mesh.group_shares, mesh.group_tets, mesh.group_starts),
        (len(mesh.group_starts) - 1, from_blocks(mesh.tet_rows).shape[0]),
    )
    volumes = groups[:, : len(starts) - 1] @ (stretches[0] + stretches[1] + stretches[2])
    terms = sparse.vstack([*stretches, *shears, volumes, cables_of(assembly).ring_lengthening], "csr")

    touched = abs(terms) @ sparse.kron(sparse.eye_array(count), np.ones((3, 1)), "csc")[:, free]
    order, reach = _narrow_order(sparse.csr_array(touched.T @ touched), assembly.rest[free])
    if 3 * len(free) * 3 * (reach + 1) > _MAX_ENTRIES:
        return None
    around = np.zeros(count, np.int64)
    around[tets] = np.arange(len(tets))[:, None]
    around[elements.patch_centres] = len(tets) + np.arange(patches)
    columns = (3 * free[order, None] + np.arange(3)).ravel()
    return _Linearisation(free[order], around[free[order]], terms[:, columns], len(starts) - 1, 3 * reach + 2)


def _narrow_order(coupling: sparse.csr_array, places: np.ndarray) -> tuple[np.ndarray, int]:
    """The best of a few orders of the nodes at `places` (n, 3), and how far apart it leaves coupled ones."""
    rows, columns = coupling.nonzero()
    orders = [reverse_cuthill_mckee(coupling, symmetric_mode=True)]
    orders += [np.lexsort(np.roll(places.round(9), shift, 1).T) for shift in range(3)]
    reaches = [int(np.abs(ranks[rows] - ranks[columns]).max(initial=0)) for ranks in map(np.argsort, orders)]
    return orders[np.argmin(reaches)], min(reaches)

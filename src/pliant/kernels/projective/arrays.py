"""The arrays of one implicit step.

A table is (R, 4), with a vector in the last three places of each row: first the nodes, then the joints.
Tetrahedra and triangles are in blocks of W lanes, as on the `elements` path of
`pliant.kernels.springs.tables`.
"""

from typing import NamedTuple

from numpy import ndarray

# A contact's mode.
OPEN, STICKS, SLIDES = 0, 1, 2
# The memory of L-BFGS: pairs of a step and its change of gradient. More make each iteration slower.
LBFGS_PAIRS = 8
# The rows of a `BandedFactor` that are substituted at once.
BAND_BLOCK = 32


class MeshArrays(NamedTuple):
    """The elements at rest. B counts blocks of W lanes.

    Attributes:
        tet_rows: (B, 4, 8), and `tet_shapes` (B, 9, 8) 1/m, the inverse of the matrix of their rest edges.
        triangle_rows: (B, 3, 8), and `triangle_shapes` (B, 4, 8) 1/m, likewise.
        stencil_rows: (S, 4) of hinges and fibres, and `stencil_shapes` (S, 5), c_i and l0 of `energy`.
        group_starts: (G + 1,) into `group_tets` and `group_shares` m^3, which sum to each group's volume.
        patch_starts: (P + 1,) into `patch_nodes` and `patch_shape_gradients` (n, 3) 1/m; see `smoothing`.
        cable_starts: (Z + 1,) into the cables' q points, and `point_starts` (q + 1,) into `point_nodes`.
    """

    tet_rows: ndarray
    tet_shapes: ndarray
    triangle_rows: ndarray
    triangle_shapes: ndarray
    stencil_rows: ndarray
    stencil_shapes: ndarray
    group_starts: ndarray
    group_tets: ndarray
    group_shares: ndarray
    patch_starts: ndarray
    patch_nodes: ndarray
    patch_shape_gradients: ndarray
    cable_starts: ndarray
    point_starts: ndarray
    point_nodes: ndarray


class EnergyConstants(NamedTuple):
    """The coefficients of one step's objective. The same record holds a loss's gradients by them.

    Attributes:
        inertia: (R,) N/m, M / w.
        tets: (B, 3, 8) J: the shear modulus, the viscosity over the time step, and the shear modulus times
            the stiffening, each times the volume.
        triangles: (B, 3, 8) J: the first two of those, and then the area modulus times the volume.
        bulk: (G,) Pa/m^3. A group's pressure is `base_pressure` (G,) Pa less this times its volume.
        stencils: (S,) J, the stiffness k of each hinge and fibre.
        cables: (Z, 3) the tension in N, the stiffness in N/m and the slack length in m.
        cable_weights: Of the `point_nodes`.
        load: A table, N or N m: M y / w + f.
        previous: A table, m: x at the step's start.
    """

    inertia: ndarray
    tets: ndarray
    triangles: ndarray
    bulk: ndarray
    base_pressure: ndarray
    stencils: ndarray
    cables: ndarray
    cable_weights: ndarray
    load: ndarray
    previous: ndarray


class StrainCache(NamedTuple):
    """Per-element results that one pass leaves for the next.

    Attributes:
        deformations: (B, 9, 8) the deformation gradients F.
        rotations: (B, 11, 8) the results of `nearest_rotation`.
        old_tets: (B, 6, 8) and `old_triangles` (B, 3, 8), F^T F at the step's start.
        ratios: (B, 1, 8) det F, or its differential.
        tensions: (B, 1, 8) J, the energy's derivatives by det F, and `tension_changes` their differentials.
        extended: (3, R + 3 P + 1, 4) scratch for the extended tables of `smoothing`.
        cable_points: (4, q, 4) tables of `cables`.
    """

    deformations: ndarray
    rotations: ndarray
    old_tets: ndarray
    old_triangles: ndarray
    ratios: ndarray
    tensions: ndarray
    tension_changes: ndarray
    extended: ndarray
    cable_points: ndarray


class BoneArrays(NamedTuple):
    """J links after the world, which is link 0. Each follows its parent, and has one of the last J rows.

    Attributes:
        parents: (J,).
        turns: (J,) whether its row is a rotation vector or a translation, in the parent's axes.
        axes: (J, 3, 3) projects its row onto the directions that are free.
        offsets: (J, 3) m, from the parent's pivot to its own, at rest.
        nodes: (n,) those that links carry, their `owners` (n,), and their `arms` (n, 3) m from the pivots.
    """

    parents: ndarray
    turns: ndarray
    axes: ndarray
    offsets: ndarray
    nodes: ndarray
    owners: ndarray
    arms: ndarray


class SparseFactor(NamedTuple):
    """The sparse factor L D L^T of the system matrix for the n nodes of flesh, indexed by table rows.

    Attributes:
        order: (n,) of elimination.
        starts: (n + 1,) of L's columns in `rows` and `values`, without the diagonal.
        scales: (n,) 1 / D.
    """

    order: ndarray
    starts: ndarray
    rows: ndarray
    values: ndarray
    scales: ndarray


class BandedFactor(NamedTuple):
    """The Cholesky factor L of the rest Hessian of n nodes of flesh, with three rows for each.

    Attributes:
        order: (n,) of those nodes, and `elements` (n,) a tetrahedron or patch that turns as each does.
        blocks: (b, BAND_BLOCK, w) float32. For a block of rows [E, D] of L, with D on the diagonal, it is
            D^-1 [-E, I]. So forward substitution is one product with the last w values.
    """

    order: ndarray
    elements: ndarray
    blocks: ndarray


class WarpedSolve(NamedTuple):
    """A `factor`, which is empty where it is not used, and the columns of its nodes' `rotations` (n, 9).

    `values` (w + (b - 1) BAND_BLOCK,) and `own` (BAND_BLOCK,) are scratch, in float32.
    """

    factor: BandedFactor
    rotations: ndarray
    values: ndarray
    own: ndarray


class ContactRows(NamedTuple):
    """C gaps, each its offset plus a weighted sum of rows. The first H are holds, which also pull.

    Attributes:
        rows, weights: (C, k), the rows of the constraint Jacobian J.
        offsets: (C, 4) m, `normals` (C, 4) and `forces` (C, 4) N, as tables.
        friction: (C,) Coulomb's coefficient.
        compliance: (H,) m/N, of the holds.
        delassus: (C, C) m/N, J A^-1 J^T: the change of each gap under a unit force at another.
        modes: (C,) `OPEN`, `STICKS` or `SLIDES`.
        slides: (C, 4) the friction force over the distance slid (N/m), and then the direction of sliding.
    """

    rows: ndarray
    weights: ndarray
    offsets: ndarray
    normals: ndarray
    friction: ndarray
    compliance: ndarray
    delassus: ndarray
    forces: ndarray
    modes: ndarray
    slides: ndarray


class InverseHessian(NamedTuple):
    """The estimate H = scale A^-1 + basis^T mixing basis of the inverse Hessian; see `lbfgs`.

    Attributes:
        basis: (K, R, 4). First the joints' motions with the flesh that follows, orthonormal under A. Then for
            each L-BFGS pair its step s, and the projective solve of its change of gradient y.
        mixing: (K, K).
        pairs: (4, PAIRS, PAIRS) the small matrices of the compact form, and scratch.
        coordinates: (K,) the basis times the current gradient.
    """

    basis: ndarray
    mixing: ndarray
    pairs: ndarray
    coordinates: ndarray


class ContactResponse(NamedTuple):
    """The gaps' response to contact forces under an `InverseHessian`.

    Attributes:
        basis_gaps: (C, 3, K) J times the basis, and `mixed` (C, 3, K) that times the mixing matrix.
        gaps: (3, C) m after the coming step, without the basis's part.
        blocks: (C, 6) m/N. Per contact: as a table row, its response to a unit normal force; then its normal
            and its tangential compliance.
    """

    basis_gaps: ndarray
    mixed: ndarray
    gaps: ndarray
    blocks: ndarray

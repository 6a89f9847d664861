"""Corotated tetrahedra: the energy's gradient, Hessian-vector products, and gradients by the constants.

For the deformation gradient F, with R its nearest rotation and C0 = F^T F at the step's start, an element has
the energy (J)

    shear |F - R|^2 + stiffening |F - R|^4 / 2 + viscosity |F^T F - C0|^2 / 4

`shear` is mu V and `viscosity` is mu V tau / h, for the shear modulus mu (Pa), the rest volume V (m^3), the
damping time tau (s) and the time step h (s). `stiffening` is the material's times mu V. With the scene's
`smoothing` alpha, a tetrahedron keeps 1 - alpha of all three, and the nodal patches of `smoothing.py` take
the rest.

Volume is preserved by groups of tetrahedra: those around a node, or a chamber. A constraint per tetrahedron
would outnumber the degrees of freedom and lock the mesh. A group of volume U = sum_e share_e det F_e adds

    bulk U^2 / 2 - base_pressure U

which for flesh is lambda (U - U0)^2 / (2 U0) up to a constant, with Lame's lambda (Pa).

A matrix is a tuple of three columns, and a symmetric one the tuple (xx, yy, zz, xy, yz, zx).
"""

from numpy import ndarray

from pliant.kernels.algebra import Real, cross, dot, if_positive, sqrt
from pliant.kernels.compiling import inlined, subroutine
from pliant.kernels.projective.arrays import EnergyConstants, MeshArrays, StrainCache
from pliant.kernels.projective.rows import clear
from pliant.kernels.projective.smoothing import add_extended, extend
from pliant.kernels.springs.tables import add_corner_spans, any_positive, corner_spans, set_values, values_of

# Of Newton's method in `nearest_rotation`.
_MAX_ITERATIONS, _TOLERANCE = 30, 1e-8
# Where two singular values cancel, no rotation is nearest.
_DEGENERATE = 1e-9
# In `StrainCache.extended`.
_INPUT, _OUTPUT, _PREVIOUS = 0, 1, 2


@inlined
def _deformation_gradient(table: ndarray, mesh: MeshArrays, e: int) -> tuple:
    """F = (edges now) (edges at rest)^-1. Of a displacement, it is the differential of F."""
    (a, b, c), m = corner_spans(table, mesh.tet_rows, e), values_of(mesh.tet_shapes, e, "rrrrrrrrr")
    return a * m[0] + b * m[3] + c * m[6], a * m[1] + b * m[4] + c * m[7], a * m[2] + b * m[5] + c * m[8]


@inlined
def _add_stress(table: ndarray, mesh: MeshArrays, e: int, stress: tuple) -> None:
    """The transpose of `_deformation_gradient`: add the nodal gradients for a `stress` dE/dF."""
    (x, y, z), m = stress, values_of(mesh.tet_shapes, e, "rrrrrrrrr")
    spans = x * m[0] + y * m[1] + z * m[2], x * m[3] + y * m[4] + z * m[5], x * m[6] + y * m[7] + z * m[8]
    add_corner_spans(table, mesh.tet_rows, e, spans)


@inlined
def _add_scaled(a: tuple, factor: Real, b: tuple) -> tuple:
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


@inlined
def _scaled(factor: Real, a: tuple) -> tuple:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inlined
def _double_dot(a: tuple, b: tuple) -> Real:
    return dot(a[0], b[0]) + dot(a[1], b[1]) + dot(a[2], b[2])


@inlined
def _cofactors(a: tuple, b: tuple) -> tuple:
    """The cofactor matrix d(det F)/dF if both are F. It is bilinear, which gives its differential."""
    return cross(a[1], b[2]), cross(a[2], b[0]), cross(a[0], b[1])


@inlined
def _gram(a: tuple, b: tuple) -> tuple:
    """The upper half of a^T b."""
    return (
        dot(a[0], b[0]),
        dot(a[1], b[1]),
        dot(a[2], b[2]),
        dot(a[0], b[1]),
        dot(a[1], b[2]),
        dot(a[2], b[0]),
    )


@inlined
def _add_symmetric(s: tuple, sign: float, t: tuple) -> tuple:
    return _add_scaled(s[:3], sign, t[:3]) + _add_scaled(s[3:], sign, t[3:])


@inlined
def _times_symmetric(a: tuple, s: tuple) -> tuple:
    x, y, z = a
    return x * s[0] + y * s[3] + z * s[5], x * s[3] + y * s[1] + z * s[4], x * s[5] + y * s[4] + z * s[2]


@inlined
def nearest_rotation(f: tuple) -> tuple:
    """The columns of the rotation R nearest to `f`, and two scalars for `_rotation_differential`.

    The sum t = tr(R^T F) of the singular values, with the smallest negative if F is inverted, is the largest
    root of the quartic

        ((t^2 - i1) / 2)^2 - 2 t det F - i2 = 0,    i1 = |F|^2,    i2 = |cof F|^2

    Newton's method finds it from above, and R = dt/dF, so no decomposition is needed. See Lin, Chitalu and
    Komura, "Isotropic ARAP Energy Using Cauchy-Green Invariants" (2022).
    """
    cofactors, gram = _cofactors(f, f), _gram(f, f)
    i1, i2 = gram[0] + gram[1] + gram[2], _double_dot(cofactors, cofactors)
    determinant, trace = dot(f[0], cofactors[0]), sqrt(i1 + sqrt(i2 * 12.0))
    for _ in range(_MAX_ITERATIONS):
        pair_sum = (trace * trace - i1) * 0.5
        derivative = trace * pair_sum - determinant
        correction = if_positive(
            derivative - _DEGENERATE, (pair_sum * pair_sum - i2 - determinant * trace * 2.0) / derivative, 0.0
        )
        trace = trace - correction * 0.5
        if not any_positive(correction - _TOLERANCE):
            break
    pair_sum = (trace * trace - i1) * 0.5
    derivative = trace * pair_sum - determinant
    scale = 1.0 / if_positive(derivative - _DEGENERATE, derivative, _DEGENERATE)
    rotation = _add_scaled(
        _add_scaled(_scaled(pair_sum + i1, f), trace, cofactors), -1.0, _times_symmetric(f, gram)
    )
    return _scaled(scale, rotation), pair_sum, scale


@inlined
def _rotation_differential(f: tuple, projection: tuple, change: tuple) -> tuple:
    """The differential of R for a `change` of F."""
    x, y, z, pair_sum, scale = projection
    skew = cross(x, change[0]) + cross(y, change[1]) + cross(z, change[2])
    stretched = f[0] * dot(f[0], skew) + f[1] * dot(f[1], skew) + f[2] * dot(f[2], skew)
    spin = (skew * pair_sum + stretched) * scale
    return cross(spin, x), cross(spin, y), cross(spin, z)


@inlined
def _group_volume(mesh: MeshArrays, ratios: ndarray, group: int) -> float:
    volume = 0.0
    for entry in range(mesh.group_starts[group], mesh.group_starts[group + 1]):
        volume += mesh.group_shares[entry] * ratios[mesh.group_tets[entry]]
    return volume


@subroutine
def _tensions(
    mesh: MeshArrays, constants: EnergyConstants, ratios: ndarray, base_weight: float, tensions: ndarray
) -> None:
    """The volume energy's derivatives by det F. With a `base_weight` of zero, their differentials."""
    clear(tensions)
    inputs, outputs = ratios.reshape(ratios.size), tensions.reshape(tensions.size)
    for group in range(len(constants.bulk)):
        tension = (
            constants.bulk[group] * _group_volume(mesh, inputs, group)
            - base_weight * constants.base_pressure[group]
        )
        for entry in range(mesh.group_starts[group], mesh.group_starts[group + 1]):
            outputs[mesh.group_tets[entry]] += mesh.group_shares[entry] * tension


@subroutine
def store_previous_tets(mesh: MeshArrays, constants: EnergyConstants, strains: StrainCache) -> None:
    """Store F^T F at the step's start."""
    extend(mesh, constants.previous, strains.extended[_PREVIOUS])
    for e in range(len(mesh.tet_rows)):
        f = _deformation_gradient(strains.extended[_PREVIOUS], mesh, e)
        set_values(strains.old_tets, e, _gram(f, f))


@inlined
def _extended(mesh: MeshArrays, strains: StrainCache, table: ndarray) -> tuple[ndarray, ndarray]:
    """The extended `table`, and one of zeros for the results."""
    extend(mesh, table, strains.extended[_INPUT])
    clear(strains.extended[_OUTPUT])
    return strains.extended[_INPUT], strains.extended[_OUTPUT]


@subroutine
def add_tet_gradient(
    mesh: MeshArrays, constants: EnergyConstants, strains: StrainCache, x: ndarray, residual: ndarray
) -> None:
    """Add the energy's gradient at `x` to `residual`."""
    inputs, outputs = _extended(mesh, strains, x)
    for e in range(len(mesh.tet_rows)):
        f = _deformation_gradient(inputs, mesh, e)
        set_values(strains.deformations, e, f)
        set_values(strains.rotations, e, nearest_rotation(f))
        set_values(strains.ratios, e, (dot(f[0], cross(f[1], f[2])),))
    _tensions(mesh, constants, strains.ratios, 1.0, strains.tensions)
    for e in range(len(mesh.tet_rows)):
        f, rotation = values_of(strains.deformations, e, "vvv"), values_of(strains.rotations, e, "vvvrr")[:3]
        shear, viscosity, stiffening = values_of(constants.tets, e, "rrr")
        strain_change = _add_symmetric(_gram(f, f), -1.0, values_of(strains.old_tets, e, "rrrrrr"))
        elastic = _add_scaled(f, -1.0, rotation)
        stress = _add_scaled(
            _scaled((shear + stiffening * _double_dot(elastic, elastic)) * 2.0, elastic),
            viscosity,
            _times_symmetric(f, strain_change),
        )
        _add_stress(
            outputs, mesh, e, _add_scaled(stress, values_of(strains.tensions, e, "r")[0], _cofactors(f, f))
        )
    add_extended(mesh, residual, outputs)


@subroutine
def _volume_differentials(mesh: MeshArrays, strains: StrainCache, z: ndarray) -> None:
    for e in range(len(mesh.tet_rows)):
        f = values_of(strains.deformations, e, "vvv")
        set_values(strains.ratios, e, (_double_dot(_cofactors(f, f), _deformation_gradient(z, mesh, e)),))


@subroutine
def add_tet_hessian_product(
    mesh: MeshArrays, constants: EnergyConstants, strains: StrainCache, z: ndarray, residual: ndarray
) -> None:
    """Add the Hessian times `z`, at the x of the last `add_tet_gradient`."""
    inputs, outputs = _extended(mesh, strains, z)
    _volume_differentials(mesh, strains, inputs)
    _tensions(mesh, constants, strains.ratios, 0.0, strains.tension_changes)
    for e in range(len(mesh.tet_rows)):
        f, change = values_of(strains.deformations, e, "vvv"), _deformation_gradient(inputs, mesh, e)
        shear, viscosity, stiffening = values_of(constants.tets, e, "rrr")
        projection = values_of(strains.rotations, e, "vvvrr")
        d_rotation, elastic = (
            _rotation_differential(f, projection, change),
            _add_scaled(f, -1.0, projection[:3]),
        )
        shear = shear + stiffening * _double_dot(elastic, elastic)
        strain_change = _add_symmetric(_gram(f, f), -1.0, values_of(strains.old_tets, e, "rrrrrr"))
        viscous = _add_scaled(
            _times_symmetric(change, strain_change),
            1.0,
            _times_symmetric(f, _add_symmetric(_gram(f, change), 1.0, _gram(change, f))),
        )
        stress = _add_scaled(_scaled(shear * 2.0, _add_scaled(change, -1.0, d_rotation)), viscosity, viscous)
        stress = _add_scaled(stress, stiffening * _double_dot(elastic, change) * 4.0, elastic)
        stress = _add_scaled(stress, values_of(strains.tension_changes, e, "r")[0], _cofactors(f, f))
        cofactors = _add_scaled(_cofactors(f, change), 1.0, _cofactors(change, f))
        _add_stress(outputs, mesh, e, _add_scaled(stress, values_of(strains.tensions, e, "r")[0], cofactors))
    add_extended(mesh, residual, outputs)


@subroutine
def tet_constant_gradients(
    mesh: MeshArrays, constants: EnergyConstants, strains: StrainCache, z: ndarray, gradients: EnergyConstants
) -> None:
    """-z^T d(grad E)/d(constant) for the tetrahedra's constants. Call `add_tet_gradient` first."""
    ratios = strains.ratios.reshape(strains.ratios.size)
    for group in range(len(constants.bulk)):
        gradients.bulk[group] = -_group_volume(mesh, ratios, group)
    inputs, outputs = _extended(mesh, strains, z)
    _volume_differentials(mesh, strains, inputs)
    for group in range(len(constants.bulk)):
        gradients.base_pressure[group] = _group_volume(mesh, ratios, group)
        gradients.bulk[group] *= gradients.base_pressure[group]
    for e in range(len(mesh.tet_rows)):
        f, change = values_of(strains.deformations, e, "vvv"), _deformation_gradient(inputs, mesh, e)
        elastic = _add_scaled(f, -1.0, values_of(strains.rotations, e, "vvvrr")[:3])
        viscous = _times_symmetric(
            f, _add_symmetric(_gram(f, f), -1.0, values_of(strains.old_tets, e, "rrrrrr"))
        )
        d_shear = _double_dot(elastic, change) * -2.0
        set_values(
            gradients.tets,
            e,
            (d_shear, -_double_dot(viscous, change), d_shear * _double_dot(elastic, elastic)),
        )
        d_previous = _times_symmetric(
            _deformation_gradient(strains.extended[_PREVIOUS], mesh, e),
            _add_symmetric(_gram(f, change), 1.0, _gram(change, f)),
        )
        _add_stress(outputs, mesh, e, _scaled(values_of(constants.tets, e, "rrr")[1], d_previous))
    add_extended(mesh, gradients.previous, outputs)

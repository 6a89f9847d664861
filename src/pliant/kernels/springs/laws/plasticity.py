"""Perfect plasticity by return mapping: the rest shape follows the strain past the yield point.

A spring of length l and yield strain y keeps its rest length within reach of l:

    l0 <- clamp(l0, (1 - y) l, (1 + y) l)

That is stored once a step. Each substep uses it too, without storing it, so the force never exceeds the yield
force, however fast the spring is loaded.

A beam (see `beam.py`) has the bending strain a - b and the twist strain 2 r . a - t0, both in metres. Where
one exceeds the yield value, the rest half edges are rotated towards each other, or the rest twist t0 is
moved, by the excess. That leaves a crease.
"""

from pliant.kernels.algebra import Quaternion, Real, Vector, dot, if_positive, sqrt
from pliant.kernels.compiling import inlined
from pliant.kernels.springs.laws import TINY
from pliant.kernels.springs.laws.rotation import (
    add_quaternions,
    inverse,
    relative_rotation,
    relative_rotation_adjoint,
    rotate,
    rotate_adjoint,
)
from pliant.kernels.springs.laws.spring import measure, spring, spring_adjoint

# A spring's yield strain; or a beam's yield angle (rad) times half its length (m).
YIELD_VALUES = "r"


@inlined
def _excess(strain: Real, limit: Real) -> Real:
    """strain - clamp(strain, -limit, limit)."""
    return if_positive(strain - limit, strain - limit, if_positive(strain + limit, 0.0, strain + limit))


@inlined
def _excess_adjoint(strain: Real, limit: Real, d_excess: Real) -> tuple[Real, Real]:
    d_above, d_below = if_positive(strain - limit, d_excess, 0.0), if_positive(strain + limit, 0.0, d_excess)
    return d_above + d_below, d_below - d_above


@inlined
def yield_spring(span: Vector, rest_length: Real, yield_strain: Real) -> Real:
    """The new rest length."""
    length = sqrt(dot(span, span) + TINY)
    return rest_length + _excess(length - rest_length, length * yield_strain)


@inlined
def yield_spring_adjoint(span: Vector, rest_length: Real, yield_strain: Real, d_result: Real) -> tuple:
    length = sqrt(dot(span, span) + TINY)
    d_stretch, d_limit = _excess_adjoint(length - rest_length, length * yield_strain, d_result)
    return span * ((d_stretch + d_limit * yield_strain) / length), d_result - d_stretch, d_limit * length


@inlined
def plastic_spring(span: Vector, span_rate: Vector, values: tuple, yield_strain: Real) -> Vector:
    """The force of `spring`, from the rest length that it would have if the step ended now."""
    rest_length = yield_spring(span, values[0], yield_strain)
    return spring(measure(span), span_rate, (rest_length, values[1], values[2], values[3]))


@inlined
def plastic_spring_adjoint(
    span: Vector, span_rate: Vector, values: tuple, yield_strain: Real, d_force: Vector
) -> tuple:
    yielded = (yield_spring(span, values[0], yield_strain), values[1], values[2], values[3])
    by_force, d_span_rate, d_yielded = spring_adjoint(measure(span), span_rate, yielded, d_force)
    by_flow, d_rest_length, d_yield = yield_spring_adjoint(span, values[0], yield_strain, d_yielded[0])
    return by_force + by_flow, d_span_rate, (d_rest_length, d_yielded[1], d_yielded[2], d_yielded[3]), d_yield


@inlined
def _bent(frame: Quaternion, half_edge: Vector, change: Vector) -> Vector:
    """A rest `half_edge` after a `change` in world axes, scaled back to its length."""
    moved = half_edge + rotate(inverse(frame), change)
    return moved * sqrt((dot(half_edge, half_edge) + TINY) / (dot(moved, moved) + TINY))


@inlined
def _bent_adjoint(frame: Quaternion, half_edge: Vector, change: Vector, d_result: Vector) -> tuple:
    moved = half_edge + rotate(inverse(frame), change)
    before, after = dot(half_edge, half_edge) + TINY, dot(moved, moved) + TINY
    scale = sqrt(before / after)
    d_log_scale = dot(d_result, moved) * scale
    d_moved = d_result * scale - moved * (d_log_scale / after)
    d_inverse, d_change = rotate_adjoint(inverse(frame), change, d_moved)
    return inverse(d_inverse), d_moved + half_edge * (d_log_scale / before), d_change


@inlined
def yield_beam(frames: tuple[Quaternion, Quaternion], rest: tuple, limit: Real) -> tuple:
    """The new `rest`: the two half edges and the twist."""
    first_half, second_half, rest_twist = rest
    a, b = rotate(frames[0], first_half), rotate(frames[1], second_half)
    size = sqrt(dot(a - b, a - b) + TINY)
    flow = (a - b) * (_excess(size, limit) * 0.5 / size)
    twist = dot(relative_rotation(frames[0], frames[1])[1], a) * 2.0 - rest_twist
    return (
        _bent(frames[0], first_half, -flow),
        _bent(frames[1], second_half, flow),
        rest_twist + _excess(twist, limit),
    )


@inlined
def yield_beam_adjoint(
    frames: tuple[Quaternion, Quaternion], rest: tuple, limit: Real, d_result: tuple
) -> tuple:
    first_half, second_half, rest_twist = rest
    a, b = rotate(frames[0], first_half), rotate(frames[1], second_half)
    size = sqrt(dot(a - b, a - b) + TINY)
    share = _excess(size, limit) * 0.5 / size
    flow = (a - b) * share
    axis = relative_rotation(frames[0], frames[1])[1]

    first_by_flow, d_first_half, d_first_flow = _bent_adjoint(frames[0], first_half, -flow, d_result[0])
    second_by_flow, d_second_half, d_second_flow = _bent_adjoint(frames[1], second_half, flow, d_result[1])
    d_flow = d_second_flow - d_first_flow
    d_share = dot(d_flow, a - b) / size
    d_size, limit_by_bending = _excess_adjoint(size, limit, d_share * 0.5)
    d_difference = d_flow * share + (a - b) * ((d_size - d_share * share) / size)
    d_twist, limit_by_twist = _excess_adjoint(dot(axis, a) * 2.0 - rest_twist, limit, d_result[2])

    d_relative = (size * 0.0, a * (d_twist * 2.0))
    first_by_twist, second_by_twist = relative_rotation_adjoint(frames[0], frames[1], d_relative)
    first_by_a, half_by_a = rotate_adjoint(frames[0], first_half, d_difference + axis * (d_twist * 2.0))
    second_by_b, half_by_b = rotate_adjoint(frames[1], second_half, -d_difference)
    d_frames = (
        add_quaternions(add_quaternions(first_by_flow, first_by_twist), first_by_a),
        add_quaternions(add_quaternions(second_by_flow, second_by_twist), second_by_b),
    )
    d_rest = (d_first_half + half_by_a, d_second_half + half_by_b, d_result[2] - d_twist)
    return d_frames, d_rest, limit_by_bending + limit_by_twist

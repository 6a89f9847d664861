"""Unit quaternions as (w, vector)."""

from pliant.kernels.algebra import Quaternion, Vector, cross, dot
from pliant.kernels.compiling import inlined


@inlined
def rotate(rotation: Quaternion, point: Vector) -> Vector:
    w, axis = rotation
    arm = cross(axis, point) * 2.0
    return point + arm * w + cross(axis, arm)


@inlined
def rotate_adjoint(rotation: Quaternion, point: Vector, d_result: Vector) -> tuple[Quaternion, Vector]:
    w, axis = rotation
    arm = cross(axis, point) * 2.0
    d_product = (d_result * w + cross(d_result, axis)) * 2.0
    d_axis = cross(arm, d_result) + cross(point, d_product)
    return (dot(d_result, arm), d_axis), d_result + cross(d_product, axis)


@inlined
def turn_between(start: Quaternion, end: Quaternion) -> Quaternion:
    """The rotation, in world axes, that takes `start` to `end`."""
    return (
        end[0] * start[0] + dot(end[1], start[1]),
        end[1] * start[0] - start[1] * end[0] + cross(start[1], end[1]),
    )


@inlined
def turn_between_adjoint(
    start: Quaternion, end: Quaternion, d_turn: Quaternion
) -> tuple[Quaternion, Quaternion]:
    d_w, d_axis = d_turn
    return (
        (d_w * end[0] + dot(d_axis, end[1]), end[1] * d_w - d_axis * end[0] + cross(end[1], d_axis)),
        (
            d_w * start[0] - dot(d_axis, start[1]),
            start[1] * d_w + d_axis * start[0] + cross(d_axis, start[1]),
        ),
    )

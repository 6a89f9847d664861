"""The loops that sum the forces of springs, beams and tetrahedra into a state's LOAD table.

Each adjoint reads the gradient of that table, and adds to those of the poses, the rates and the values.
"""

from numpy import ndarray

from pliant.kernels.algebra import Vector
from pliant.kernels.compiling import inlined, subroutine
from pliant.kernels.springs.elements import LOAD, POSE, RATE
from pliant.kernels.springs.laws.beam import BEAM_VALUES, beam, beam_adjoint
from pliant.kernels.springs.laws.plasticity import YIELD_VALUES, plastic_spring, plastic_spring_adjoint
from pliant.kernels.springs.laws.spring import SPRING_VALUES, measure, spring, spring_adjoint
from pliant.kernels.springs.laws.volume import VOLUME_VALUES, volume, volume_adjoint
from pliant.kernels.springs.tables import (
    add_at,
    add_corner_spans,
    add_to_values,
    corner_spans,
    quaternion_at,
    span_to,
    subtract_at,
    values_of,
    vector_at,
)


@inlined
def _add_span(table: ndarray, rows: ndarray, e: int, column: int, amount: Vector) -> None:
    """The adjoint of `span_to`."""
    add_at(table, rows, e, column, amount)
    subtract_at(table, rows, e, 0, amount)


@inlined
def _add_force_pair(table: ndarray, rows: ndarray, e: int, force: Vector) -> None:
    """Add `force` to the first row, and its reaction to the second."""
    add_at(table, rows, e, 0, force)
    subtract_at(table, rows, e, 1, force)


@inlined
def _spring_force(pose: ndarray, rate: ndarray, rows: ndarray, values: ndarray, e: int) -> Vector:
    measured = measure(span_to(pose, rows, e, 1))
    return spring(measured, span_to(rate, rows, e, 1), values_of(values, e, SPRING_VALUES))


@inlined
def add_spring_forces(state: ndarray, rows: ndarray, values: ndarray) -> None:
    if not len(rows):
        return
    pose, rate, load = state[POSE], state[RATE], state[LOAD]
    # Software pipelining: each force is added one spring late, to hide its square root and division.
    force = _spring_force(pose, rate, rows, values, 0)
    for e in range(1, len(rows)):
        upcoming = _spring_force(pose, rate, rows, values, e)
        _add_force_pair(load, rows, e - 1, force)
        force = upcoming
    _add_force_pair(load, rows, len(rows) - 1, force)


@inlined
def spring_forces_adjoint(
    state: ndarray, rows: ndarray, values: ndarray, d_state: ndarray, d_values: ndarray
) -> None:
    if not len(rows):
        return
    pose, rate = state[POSE], state[RATE]
    d_pose, d_rate, d_load = d_state[POSE], d_state[RATE], d_state[LOAD]
    # Each spring is measured one iteration early, for the same reason.
    upcoming = measure(span_to(pose, rows, 0, 1))
    for e in range(len(rows)):
        measured, upcoming = upcoming, measure(span_to(pose, rows, min(e + 1, len(rows) - 1), 1))
        params, d_force = values_of(values, e, SPRING_VALUES), -span_to(d_load, rows, e, 1)
        d_span, d_span_rate, d_params = spring_adjoint(measured, span_to(rate, rows, e, 1), params, d_force)
        add_to_values(d_values, e, d_params)
        _add_span(d_pose, rows, e, 1, d_span)
        _add_span(d_rate, rows, e, 1, d_span_rate)


@inlined
def _plastic_arguments(state: ndarray, rows: ndarray, values: ndarray, yields: ndarray, e: int) -> tuple:
    spans = span_to(state[POSE], rows, e, 1), span_to(state[RATE], rows, e, 1)
    return spans[0], spans[1], values_of(values, e, SPRING_VALUES), values_of(yields, e, YIELD_VALUES)[0]


@subroutine
def add_plastic_spring_forces(state: ndarray, rows: ndarray, values: ndarray, yields: ndarray) -> None:
    load = state[LOAD]
    for e in range(len(rows)):
        _add_force_pair(load, rows, e, plastic_spring(*_plastic_arguments(state, rows, values, yields, e)))


@subroutine
def plastic_spring_forces_adjoint(
    state: ndarray,
    rows: ndarray,
    values: ndarray,
    yields: ndarray,
    d_state: ndarray,
    d_values: ndarray,
    d_yields: ndarray,
) -> None:
    d_pose, d_rate, d_load = d_state[POSE], d_state[RATE], d_state[LOAD]
    for e in range(len(rows)):
        span, span_rate, params, yield_strain = _plastic_arguments(state, rows, values, yields, e)
        d_span, d_span_rate, d_params, d_yield = plastic_spring_adjoint(
            span, span_rate, params, yield_strain, -span_to(d_load, rows, e, 1)
        )
        add_to_values(d_values, e, d_params)
        add_to_values(d_yields, e, d_yield)
        _add_span(d_pose, rows, e, 1, d_span)
        _add_span(d_rate, rows, e, 1, d_span_rate)


@inlined
def _beam_arguments(state: ndarray, rows: ndarray, values: ndarray, e: int) -> tuple:
    pose, rate = state[POSE], state[RATE]
    return (
        span_to(pose, rows, e, 1),
        span_to(rate, rows, e, 1),
        (quaternion_at(pose, rows, e, 2), quaternion_at(pose, rows, e, 3)),
        (vector_at(rate, rows, e, 2), vector_at(rate, rows, e, 3)),
        values_of(values, e, BEAM_VALUES),
    )


@inlined
def add_beam_forces(state: ndarray, rows: ndarray, values: ndarray) -> None:
    load = state[LOAD]
    for e in range(len(rows)):
        force, first_torque, second_torque = beam(*_beam_arguments(state, rows, values, e))
        _add_force_pair(load, rows, e, force)
        add_at(load, rows, e, 2, first_torque)
        add_at(load, rows, e, 3, second_torque)


@inlined
def beam_forces_adjoint(
    state: ndarray, rows: ndarray, values: ndarray, d_state: ndarray, d_values: ndarray
) -> None:
    d_pose, d_rate, d_load = d_state[POSE], d_state[RATE], d_state[LOAD]
    for e in range(len(rows)):
        span, span_rate, frames, spins, params = _beam_arguments(state, rows, values, e)
        d_loads = (-span_to(d_load, rows, e, 1), vector_at(d_load, rows, e, 2), vector_at(d_load, rows, e, 3))
        d_span, d_span_rate, d_frames, d_spins, d_params = beam_adjoint(
            span, span_rate, frames, spins, params, d_loads
        )
        add_to_values(d_values, e, d_params)
        _add_span(d_pose, rows, e, 1, d_span)
        _add_span(d_rate, rows, e, 1, d_span_rate)
        add_at(d_pose, rows, e, 2, d_frames[0])
        add_at(d_pose, rows, e, 3, d_frames[1])
        add_at(d_rate, rows, e, 2, d_spins[0])
        add_at(d_rate, rows, e, 3, d_spins[1])


@inlined
def add_volume_forces(state: ndarray, rows: ndarray, values: ndarray) -> None:
    pose, load = state[POSE], state[LOAD]
    for e in range(len(rows)):
        a, b, c = corner_spans(pose, rows, e)
        add_corner_spans(load, rows, e, volume(a, b, c, values_of(values, e, VOLUME_VALUES)))


@inlined
def volume_forces_adjoint(
    state: ndarray, rows: ndarray, values: ndarray, d_state: ndarray, d_values: ndarray
) -> None:
    pose, d_pose, d_load = state[POSE], d_state[POSE], d_state[LOAD]
    for e in range(len(rows)):
        a, b, c = corner_spans(pose, rows, e)
        d_a, d_b, d_c, d_params = volume_adjoint(
            a, b, c, values_of(values, e, VOLUME_VALUES), corner_spans(d_load, rows, e)
        )
        add_to_values(d_values, e, d_params)
        add_corner_spans(d_pose, rows, e, (d_a, d_b, d_c))

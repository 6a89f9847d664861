"""The loads of springs, beams and volumes, and their adjoint. Thread e takes the e-th of each kind."""

import warp as wp

from pliant.kernels.gpu.structs import GpuElementRows, GpuElementValues
from pliant.kernels.gpu.tables import (
    Indices,
    State,
    Table,
    Values,
    add_at,
    add_corner_spans,
    add_quaternion_at,
    add_span,
    add_to_values,
    corner_spans,
    quaternion_at,
    span_to,
    vector_at,
)
from pliant.kernels.gpu.transpile import kernel, reader_of, to_warp, tuple_func
from pliant.kernels.springs.elements import LOAD, POSE, RATE
from pliant.kernels.springs.laws import beam, plasticity, spring, volume

_measure, _spring, _spring_adjoint = map(to_warp, (spring.measure, spring.spring, spring.spring_adjoint))
_plastic_spring, _plastic_spring_adjoint = map(
    to_warp, (plasticity.plastic_spring, plasticity.plastic_spring_adjoint)
)
_beam, _beam_adjoint = map(to_warp, (beam.beam, beam.beam_adjoint))
_volume, _volume_adjoint = map(to_warp, (volume.volume, volume.volume_adjoint))
_spring_values, _beam_values, _volume_values = map(
    reader_of, (spring.SPRING_VALUES, beam.BEAM_VALUES, volume.VOLUME_VALUES)
)


@tuple_func
def _beam_arguments(pose: Table, rate: Table, rows: Indices, params: Values) -> tuple:
    return (
        span_to(pose, rows, 1),
        span_to(rate, rows, 1),
        (quaternion_at(pose, rows[2]), quaternion_at(pose, rows[3])),
        (vector_at(rate, rows[2]), vector_at(rate, rows[3])),
        _beam_values(params),
    )


@kernel
def add_loads(state: State, rows: GpuElementRows, values: GpuElementValues) -> None:
    b, e = wp.tid()
    pose, rate, load = state[POSE, b], state[RATE, b], state[LOAD, b]
    if e < rows.spring_yields.shape[0]:
        ends, elastic = rows.springs[e], _spring_values(values.springs[b, e])
        pull = _plastic_spring(
            span_to(pose, ends, 1), span_to(rate, ends, 1), elastic, values.spring_yields[b, e, 0]
        )
        add_span(load, ends, 1, -pull)
    elif e < rows.springs.shape[0]:
        ends = rows.springs[e]
        measured = _measure(span_to(pose, ends, 1))
        add_span(
            load, ends, 1, -_spring(measured, span_to(rate, ends, 1), _spring_values(values.springs[b, e]))
        )
    if e < rows.beams.shape[0]:
        ends = rows.beams[e]
        span, span_rate, frames, spins, params = _beam_arguments(pose, rate, ends, values.beams[b, e])
        force, first_torque, second_torque = _beam(span, span_rate, frames, spins, params)
        add_span(load, ends, 1, -force)
        add_at(load, ends[2], first_torque)
        add_at(load, ends[3], second_torque)
    if e < rows.volumes.shape[0]:
        corners = rows.volumes[e]
        u, v, w = corner_spans(pose, corners)
        add_corner_spans(load, corners, _volume(u, v, w, _volume_values(values.volumes[b, e])))


@kernel
def add_loads_adjoint(
    state: State, rows: GpuElementRows, values: GpuElementValues, d_state: State, d_values: GpuElementValues
) -> None:
    b, e = wp.tid()
    pose, rate = state[POSE, b], state[RATE, b]
    d_pose, d_rate, d_load = d_state[POSE, b], d_state[RATE, b], d_state[LOAD, b]
    if e < rows.spring_yields.shape[0]:
        ends, elastic = rows.springs[e], _spring_values(values.springs[b, e])
        limit, d_force = values.spring_yields[b, e, 0], -span_to(d_load, ends, 1)
        d_span, d_span_rate, d_elastic, d_limit = _plastic_spring_adjoint(
            span_to(pose, ends, 1), span_to(rate, ends, 1), elastic, limit, d_force
        )
        add_to_values(d_values.springs[b, e], d_elastic)
        d_values.spring_yields[b, e, 0] += d_limit
        add_span(d_pose, ends, 1, d_span)
        add_span(d_rate, ends, 1, d_span_rate)
    elif e < rows.springs.shape[0]:
        ends = rows.springs[e]
        measured, d_force = _measure(span_to(pose, ends, 1)), -span_to(d_load, ends, 1)
        d_span, d_span_rate, d_spring = _spring_adjoint(
            measured, span_to(rate, ends, 1), _spring_values(values.springs[b, e]), d_force
        )
        add_to_values(d_values.springs[b, e], d_spring)
        add_span(d_pose, ends, 1, d_span)
        add_span(d_rate, ends, 1, d_span_rate)
    if e < rows.beams.shape[0]:
        ends = rows.beams[e]
        span, span_rate, frames, spins, params = _beam_arguments(pose, rate, ends, values.beams[b, e])
        d_loads = (-span_to(d_load, ends, 1), vector_at(d_load, ends[2]), vector_at(d_load, ends[3]))
        d_span, d_span_rate, d_frames, d_spins, d_beam = _beam_adjoint(
            span, span_rate, frames, spins, params, d_loads
        )
        add_to_values(d_values.beams[b, e], d_beam)
        add_span(d_pose, ends, 1, d_span)
        add_span(d_rate, ends, 1, d_span_rate)
        for end in range(2):
            add_quaternion_at(d_pose, ends[2 + end], d_frames[end])
            add_at(d_rate, ends[2 + end], d_spins[end])
    if e < rows.volumes.shape[0]:
        corners = rows.volumes[e]
        u, v, w = corner_spans(pose, corners)
        d_u, d_v, d_w, d_volume = _volume_adjoint(
            u, v, w, _volume_values(values.volumes[b, e]), corner_spans(d_load, corners)
        )
        add_to_values(d_values.volumes[b, e], d_volume)
        add_corner_spans(d_pose, corners, (d_u, d_v, d_w))

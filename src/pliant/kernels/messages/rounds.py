"""Rounds of messages that move the K nodes of a graph, with E edges each, beside G pushers.

Arrays of one sample. Each `d_` array holds the gradient by the array of that name.
    tape: (R + 1, K, 3) m, the nodes before each of R rounds and after the last.
    moved: (R, K, 3) m, the nodes after each round's messages, before any contact.
    neighbours: (K, E) indices.
    edges: (K, E, 7) five gains, and two knots in metres.
    nodes: (K, 12), whose columns are named below.
    contacts: (K, G, 2) the gain of each pusher, and its reach in metres.
    pushers: (R, G, 3) m, their centres in each round.
"""

import math
from typing import Any

from numpy import float32, ndarray

from pliant.kernels.compiling import inlined, kernel, subroutine

# The columns of `nodes`. `START` and `TARGET` take three each.
MOMENTUM, ANCHOR, SINK, FRICTION, HOLD, FLOOR, START, TARGET = 0, 1, 2, 3, 4, 5, 6, 9
# The columns of `edges` after the gains of the four rectified units.
SMOOTHING, FIRST_KNOT, SECOND_KNOT = 4, 5, 6
# m^2, added to a squared distance so that it has a gradient at zero.
SOFTENING = 1e-10

Vector = tuple[float32, float32, float32]
_ZERO, _ONE = float32(0), float32(1)


@inlined
def _between(start: ndarray, end: ndarray) -> tuple[Vector, Any]:
    """The unit vector from `start` to `end`, and their distance in metres."""
    x, y, z = end[0] - start[0], end[1] - start[1], end[2] - start[2]
    distance = math.sqrt(x * x + y * y + z * z + float32(SOFTENING))
    inverse = _ONE / distance
    return (x * inverse, y * inverse, z * inverse), distance


@inlined
def _dot(a: Vector, b: Vector) -> float32:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _plus(a: Vector, factor: float32, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inlined
def _add_to(total: ndarray, factor: float32, vector: Vector) -> None:
    for axis in range(3):
        total[axis] += factor * vector[axis]


@inlined
def _span_adjoint(
    direction: Vector, distance: float32, size: float32, slope: float32, d_out: Vector
) -> Vector:
    """The gradient by a span, of the vector size(distance) direction, whose size has that `slope`."""
    ratio = size / distance
    return _plus(
        _plus((_ZERO, _ZERO, _ZERO), ratio, d_out), (slope - ratio) * _dot(d_out, direction), direction
    )


@inlined
def _rectified(edge: ndarray, distance: float32) -> tuple[int, int, float32, float32]:
    """The columns of the two units that are active, and by how much the `distance` exceeds their knots."""
    first, second = distance - edge[FIRST_KNOT], distance - edge[SECOND_KNOT]
    return int(first <= 0), 2 + int(second <= 0), first, second


@inlined
def _lag(free: ndarray, now: ndarray, index: int, other: int) -> Vector:
    """How much farther the `other` node has come from its `free` prediction than this one."""
    return (
        now[other, 0] - free[other, 0] - now[index, 0] + free[index, 0],
        now[other, 1] - free[other, 1] - now[index, 1] + free[index, 1],
        now[other, 2] - free[other, 2] - now[index, 2] + free[index, 2],
    )


@inlined
def _messages(free: ndarray, now: ndarray, index: int, neighbours: ndarray, edges: ndarray) -> Vector:
    total = _ZERO, _ZERO, _ZERO
    for slot in range(len(neighbours)):
        edge, other = edges[slot], neighbours[slot]
        direction, distance = _between(now[index], now[other])
        first, second, first_excess, second_excess = _rectified(edge, distance)
        total = _plus(total, edge[first] * first_excess + edge[second] * second_excess, direction)
        total = _plus(total, edge[SMOOTHING], _lag(free, now, index, other))
    return total


@inlined
def _messages_adjoint(
    free: ndarray,
    now: ndarray,
    index: int,
    neighbours: ndarray,
    edges: ndarray,
    d_total: Vector,
    d_free: ndarray,
    d_now: ndarray,
    d_edges: ndarray,
) -> None:
    d_own, smoothing = (_ZERO, _ZERO, _ZERO), _ZERO
    for slot in range(len(neighbours)):
        edge, d_edge, other = edges[slot], d_edges[slot], neighbours[slot]
        direction, distance = _between(now[index], now[other])
        first, second, first_excess, second_excess = _rectified(edge, distance)
        size, d_size = edge[first] * first_excess + edge[second] * second_excess, _dot(d_total, direction)
        d_span = _span_adjoint(direction, distance, size, edge[first] + edge[second], d_total)
        d_span = _plus(d_span, edge[SMOOTHING], d_total)
        d_edge[first] += d_size * first_excess
        d_edge[second] += d_size * second_excess
        d_edge[SMOOTHING] += _dot(d_total, _lag(free, now, index, other))
        d_edge[FIRST_KNOT] -= d_size * edge[first]
        d_edge[SECOND_KNOT] -= d_size * edge[second]
        _add_to(d_now[other], _ONE, d_span)
        _add_to(d_free[other], -edge[SMOOTHING], d_total)
        d_own, smoothing = _plus(d_own, -_ONE, d_span), smoothing + edge[SMOOTHING]
    _add_to(d_now[index], _ONE, d_own)
    _add_to(d_free[index], smoothing, d_total)


@inlined
def _pushed(point: ndarray, contacts: ndarray, pushers: ndarray) -> Vector:
    total = point[0], point[1], point[2]
    for pusher in range(len(pushers)):
        direction, distance = _between(pushers[pusher], point)
        total = _plus(total, contacts[pusher, 0] * max(contacts[pusher, 1] - distance, _ZERO), direction)
    return total


@inlined
def _pushed_adjoint(
    point: ndarray,
    contacts: ndarray,
    pushers: ndarray,
    d_total: Vector,
    d_contacts: ndarray,
    d_pushers: ndarray,
) -> Vector:
    """The gradient by the `point`."""
    d_point = d_total
    for pusher in range(len(pushers)):
        direction, distance = _between(pushers[pusher], point)
        gain, depth = contacts[pusher, 0], contacts[pusher, 1] - distance
        if depth > 0:
            d_span, d_size = (
                _span_adjoint(direction, distance, gain * depth, -gain, d_total),
                _dot(d_total, direction),
            )
            d_contacts[pusher, 0] += d_size * depth
            d_contacts[pusher, 1] += d_size * gain
            _add_to(d_pushers[pusher], -_ONE, d_span)
            d_point = _plus(d_point, _ONE, d_span)
    return d_point


@inlined
def _slip(point: Vector, node: ndarray) -> tuple[Vector, Any, float32, float32]:
    """The horizontal move since the step began, its length, the depth under the floor, and the share kept."""
    slip = point[0] - node[START], point[1] - node[START + 1], _ZERO
    length, depth = math.sqrt(_dot(slip, slip) + float32(SOFTENING)), max(node[FLOOR] - point[2], _ZERO)
    return slip, length, depth, length / (length + node[FRICTION] * depth)


@inlined
def _on_floor(point: Vector, node: ndarray) -> Vector:
    slip, _, depth, kept = _slip(point, node)
    return _plus((node[START], node[START + 1], point[2] + depth), kept, slip)


@inlined
def _on_floor_adjoint(point: Vector, node: ndarray, d_out: Vector, d_node: ndarray) -> Vector:
    """The gradient by the `point`."""
    slip, length, depth, kept = _slip(point, node)
    if depth <= 0:
        return d_out
    d_kept, inverse = _dot(d_out, slip), kept / length
    d_resistance, d_length = -d_kept * kept * inverse, d_kept * (_ONE - kept) * inverse
    d_slip = _plus((kept * d_out[0], kept * d_out[1], _ZERO), d_length / length, slip)
    d_depth = d_resistance * node[FRICTION] + d_out[2]
    d_node[FRICTION] += d_resistance * depth
    d_node[FLOOR] += d_depth
    d_node[START] += d_out[0] - d_slip[0]
    d_node[START + 1] += d_out[1] - d_slip[1]
    return d_slip[0], d_slip[1], d_out[2] - d_depth


@subroutine
def _rounds(
    tape: ndarray,
    moved: ndarray,
    neighbours: ndarray,
    edges: ndarray,
    nodes: ndarray,
    contacts: ndarray,
    pushers: ndarray,
) -> None:
    for done in range(len(moved)):
        free, before, now, after = tape[0], tape[max(done - 1, 0)], tape[done], tape[done + 1]
        for index in range(len(nodes)):
            node, point = nodes[index], moved[done, index]
            messages = _messages(free, now, index, neighbours[index], edges[index])
            for axis in range(3):
                own = now[index, axis]
                point[axis] = own + messages[axis] + node[MOMENTUM] * (own - before[index, axis])
                point[axis] += node[ANCHOR] * (free[index, axis] - own)
            point[2] -= node[SINK]
            lying = _on_floor(_pushed(point, contacts[index], pushers[done]), node)
            for axis in range(3):
                after[index, axis] = lying[axis] + node[HOLD] * (node[TARGET + axis] - lying[axis])


@subroutine
def _rounds_adjoint(
    tape: ndarray,
    moved: ndarray,
    neighbours: ndarray,
    edges: ndarray,
    nodes: ndarray,
    contacts: ndarray,
    pushers: ndarray,
    d_tape: ndarray,
    d_edges: ndarray,
    d_nodes: ndarray,
    d_contacts: ndarray,
    d_pushers: ndarray,
) -> None:
    for done in range(len(moved) - 1, -1, -1):
        earlier = max(done - 1, 0)
        for index in range(len(nodes)):
            node, d_node, d_after = nodes[index], d_nodes[index], d_tape[done + 1, index]
            pushed = _pushed(moved[done, index], contacts[index], pushers[done])
            lying, loose = _on_floor(pushed, node), _ONE - node[HOLD]
            for axis in range(3):
                d_node[HOLD] += d_after[axis] * (node[TARGET + axis] - lying[axis])
                d_node[TARGET + axis] += d_after[axis] * node[HOLD]
            d_lying = loose * d_after[0], loose * d_after[1], loose * d_after[2]
            d_pushed = _on_floor_adjoint(pushed, node, d_lying, d_node)
            d_moved = _pushed_adjoint(
                moved[done, index],
                contacts[index],
                pushers[done],
                d_pushed,
                d_contacts[index],
                d_pushers[done],
            )
            _messages_adjoint(
                tape[0],
                tape[done],
                index,
                neighbours[index],
                edges[index],
                d_moved,
                d_tape[0],
                d_tape[done],
                d_edges[index],
            )
            for axis in range(3):
                own = tape[done, index, axis]
                d_node[MOMENTUM] += d_moved[axis] * (own - tape[earlier, index, axis])
                d_node[ANCHOR] += d_moved[axis] * (tape[0, index, axis] - own)
            d_node[SINK] -= d_moved[2]
            _add_to(d_tape[done, index], _ONE + node[MOMENTUM] - node[ANCHOR], d_moved)
            _add_to(d_tape[earlier, index], -node[MOMENTUM], d_moved)
            _add_to(d_tape[0, index], node[ANCHOR], d_moved)


# From the first entry of the tape to its last, and from the gradient by the last to all others.
rounds, rounds_adjoint = kernel(_rounds), kernel(_rounds_adjoint)

"""The iterations of one sample. The inner loops run over its J keys, which fill the vector registers.

Arrays, for P particles that move among N points in all:
    tape: (R + 1, N, 3) m, the points before each of R iterations and after the last.
    keys: (J,) indices into the points.
    rest: (P, 2, J) m, two rest lengths for each pair.
    weights: (P, 4, J), for a pair that is longer than the first or shorter, and then for the second.
    gains: (P,) the factor on each particle's move.
    floors: (P,) m, the lowest that each may go.
    at_keys: (3, J) room for the keys' positions.
    by_key: (5, J) room for the gradient by those, for the distances, and for the gradient by the excesses.
"""

import math

from numpy import float32, ndarray

from pliant.kernels.compiling import inlined, kernel, reduction, subroutine

# The heavy-ball momentum. It speeds the iterations up, and stays stable for gains up to 1 + MOMENTUM.
MOMENTUM = 0.5
# m^2, added to a squared distance so that a particle may be its own key.
SOFTENING = 1e-8

Vector = tuple[float32, float32, float32]


@inlined
def _gather(points: ndarray, keys: ndarray, at_keys: ndarray) -> None:
    for key in range(len(keys)):
        for axis in range(3):
            at_keys[axis, key] = points[keys[key], axis]


@reduction
def _move(point: ndarray, at_keys: ndarray, rest: ndarray, weights: ndarray) -> Vector:
    """sum_j e_j (k_j - x) / d_j in metres, where e_j is the weighted excess of the distance d_j."""
    x = y = z = float32(0)
    for key in range(at_keys.shape[1]):
        dx, dy, dz = at_keys[0, key] - point[0], at_keys[1, key] - point[1], at_keys[2, key] - point[2]
        distance = math.sqrt(dx * dx + dy * dy + dz * dz + float32(SOFTENING))
        first, second = distance - rest[0, key], distance - rest[1, key]
        excess = weights[0, key] * max(first, float32(0)) + weights[1, key] * min(first, float32(0))
        excess += weights[2, key] * max(second, float32(0)) + weights[3, key] * min(second, float32(0))
        strain = excess / distance
        x, y, z = x + strain * dx, y + strain * dy, z + strain * dz
    return x, y, z


@reduction
def _move_adjoint(
    point: ndarray,
    at_keys: ndarray,
    rest: ndarray,
    weights: ndarray,
    d_move: Vector,
    by_key: ndarray,
) -> Vector:
    """The gradient by the `point`. It adds to the first three rows of `by_key`, and fills the other two."""
    x = y = z = float32(0)
    (ux, uy, uz), px, py, pz = d_move, point[0], point[1], point[2]
    for key in range(at_keys.shape[1]):
        dx, dy, dz = at_keys[0, key] - px, at_keys[1, key] - py, at_keys[2, key] - pz
        distance = math.sqrt(dx * dx + dy * dy + dz * dz + float32(SOFTENING))
        first, second, inverse = distance - rest[0, key], distance - rest[1, key], float32(1) / distance
        w0, w1, w2, w3 = weights[0, key], weights[1, key], weights[2, key], weights[3, key]
        first_slope, second_slope = w0 if first > 0 else w1, w2 if second > 0 else w3
        strain = (first_slope * first + second_slope * second) * inverse
        d_excess = (ux * dx + uy * dy + uz * dz) * inverse
        along = d_excess * (first_slope + second_slope - strain) * inverse
        gx, gy, gz = strain * ux + along * dx, strain * uy + along * dy, strain * uz + along * dz
        by_key[0, key] += gx
        by_key[1, key] += gy
        by_key[2, key] += gz
        by_key[3, key], by_key[4, key] = distance, d_excess
        x, y, z = x - gx, y - gy, z - gz
    return x, y, z


@inlined
def _excess_adjoint(
    by_key: ndarray, rest: ndarray, weights: ndarray, d_rest: ndarray, d_weights: ndarray
) -> None:
    """Add the gradients by the rest lengths and the weights. One loop with so many outputs stays scalar."""
    for length in range(2):
        for key in range(rest.shape[1]):
            excess, d_excess = by_key[3, key] - rest[length, key], by_key[4, key]
            longer, shorter = weights[2 * length, key], weights[2 * length + 1, key]
            d_weights[2 * length, key] += d_excess * max(excess, float32(0))
            d_weights[2 * length + 1, key] += d_excess * min(excess, float32(0))
            d_rest[length, key] -= d_excess * (longer if excess > 0 else shorter)


@subroutine
def _iterate(
    tapes: ndarray,
    keys: ndarray,
    rest: ndarray,
    weights: ndarray,
    gains: ndarray,
    floors: ndarray,
    at_keys: ndarray,
) -> None:
    """Fill the `tapes`, whose entries all begin as the first. All but `at_keys` lead with the batch."""
    for sample in range(len(tapes)):
        tape = tapes[sample]
        for done in range(len(tape) - 1):
            before, now, after = tape[max(done - 1, 0)], tape[done], tape[done + 1]
            _gather(now, keys[sample], at_keys)
            for index in range(gains.shape[1]):
                move = _move(now[index], at_keys, rest[sample, index], weights[sample, index])
                for axis in range(3):
                    inertia = MOMENTUM * (now[index, axis] - before[index, axis])
                    after[index, axis] = now[index, axis] + inertia + gains[sample, index] * move[axis]
                after[index, 2] = max(after[index, 2], floors[sample, index])


@subroutine
def _iterate_adjoint(
    tapes: ndarray,
    keys: ndarray,
    rest: ndarray,
    weights: ndarray,
    gains: ndarray,
    floors: ndarray,
    at_keys: ndarray,
    by_key: ndarray,
    d_tapes: ndarray,
    d_rest: ndarray,
    d_weights: ndarray,
) -> None:
    """From the gradient in the last entry of `d_tapes`, to those in its first, `d_rest` and `d_weights`."""
    for sample in range(len(tapes)):
        tape, d_tape = tapes[sample], d_tapes[sample]
        for done in range(len(tape) - 2, -1, -1):
            d_before, d_now, d_after = d_tape[max(done - 1, 0)], d_tape[done], d_tape[done + 1]
            _gather(tape[done], keys[sample], at_keys)
            by_key[:] = 0
            for index in range(gains.shape[1]):
                if tape[done + 1, index, 2] <= floors[sample, index]:
                    d_after[index, 2] = 0
                gain, own = gains[sample, index], d_after[index]
                d_move, pair = (
                    (gain * own[0], gain * own[1], gain * own[2]),
                    (rest[sample, index], weights[sample, index]),
                )
                d_point = _move_adjoint(tape[done, index], at_keys, pair[0], pair[1], d_move, by_key)
                _excess_adjoint(by_key, pair[0], pair[1], d_rest[sample, index], d_weights[sample, index])
                for axis in range(3):
                    d_now[index, axis] += (1 + MOMENTUM) * own[axis] + d_point[axis]
                    d_before[index, axis] -= MOMENTUM * own[axis]
            for key in range(keys.shape[1]):
                for axis in range(3):
                    d_now[keys[sample, key], axis] += by_key[axis, key]


iterate = kernel(_iterate)
iterate_adjoint = kernel(_iterate_adjoint)
